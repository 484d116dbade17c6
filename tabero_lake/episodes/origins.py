"""What shows that two episodes are variants of one demo: the same motion, a part of it, or the same start."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, in_runs
from tabero_lake.model.values import unpack
from tabero_lake.store.episode import read_together
from tabero_lake.store.records import read_notes

_FRAMES_PER_TASK = 250_000  # only narrow fields are read
_FEWEST_ROWS = 3  # distinct ones; less is no evidence
_RUN = 8  # rows that are sought together where single rows repeat, as a keyboard's do
_MOST_CANDIDATES = 64
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Origin(NamedTuple):
    rows: np.ndarray  # a hash of each row of its actions, or else of its joints
    start: str | None  # a digest of its initial state

    @property
    def motion(self) -> str | None:
        return xxhash.xxh3_128_hexdigest(self.rows.tobytes()) if len(self.rows) else None


def origins_of(selection: Tracks) -> list[Origin]:
    return in_runs(selection.runner, _origins, selection, "Finding variants", _FRAMES_PER_TASK)


def _origins(episodes: list[Track]) -> list[Origin]:
    """From the recorded values, so that no correction hides a variant. Each array is read once for them all."""
    stored = [episode.stored for episode in episodes]
    motions = read_together(zip(stored, map(_motion_path, episodes), strict=True))
    paths = [
        sorted(
            field.path
            for field in each.record.layout
            if field.role == "episode" and field.dtype.kind in "biuf"
        )
        for each in stored
    ]
    initial = iter(
        read_together((each, path) for each, own in zip(stored, paths, strict=True) for path in own)
    )
    starts: list[dict[str, Any]] = [{path: next(initial) for path in own} for own in paths]
    for folder in {each.storage.folder for each in stored}:
        without = [n for n, each in enumerate(stored) if not paths[n] and each.storage.folder == folder]
        for number, attrs in zip(
            without, read_notes(folder, [stored[n].record.attrs for n in without]), strict=True
        ):
            if (packed := attrs.get("", {}).get("init_state")) and (
                state := np.asarray(unpack(packed))
            ).dtype.kind == "f":
                starts[number] = {"init_state": state}
    return [
        Origin(_row_hashes(motion), _digest(start)) for motion, start in zip(motions, starts, strict=True)
    ]


def shortened(motions: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    """Pairs in which the first is cut from the second: at its ends, or if its rows tell that, anywhere."""
    distinct = [len(np.unique(rows)) for rows in motions]
    telling = [n for n, rows in enumerate(motions) if distinct[n] >= max(_FEWEST_ROWS, len(rows) / 2)]
    for part, whole in _candidates(motions, telling):
        if np.isin(motions[part], motions[whole]).all():
            yield part, whole
    repeating = [
        n
        for n, rows in enumerate(motions)
        if _FEWEST_ROWS <= distinct[n] < len(rows) / 2 and len(rows) >= _RUN
    ]
    for part, whole in _candidates(list(map(_runs, motions)), repeating) if repeating else ():
        if motions[part].tobytes() in motions[whole].tobytes():
            yield part, whole


def _candidates(tokens: Sequence[np.ndarray], parts: list[int]) -> Iterator[tuple[int, int]]:
    """Each of these parts, with the longer ones that have its rarest token."""
    own = [np.unique(each) for each in tokens]
    every = np.concatenate([*own, np.empty(0, np.uint64)])
    order = np.argsort(every, kind="stable")
    every, owners = every[order], np.repeat(np.arange(len(own)), list(map(len, own)))[order]
    for part in parts:
        first, last = np.searchsorted(every, own[part]), np.searchsorted(every, own[part], "right")
        rarest = np.argmin(last - first)
        for whole in owners[first[rarest] : last[rarest]][:_MOST_CANDIDATES].tolist():
            if len(tokens[whole]) > len(tokens[part]):
                yield part, whole


def _motion_path(episode: Track) -> str | None:
    fields = episode.kind.fields
    names = (*map(episode.signals.field_of, ("action", "joints")), "actions", "action")
    usable = (fields[name] for name in names if name in fields and name)
    return next((field.path for field in usable if field.per_frame and field.dtype.kind in "biuf"), None)


def _as_single(values: np.ndarray) -> np.ndarray:
    """A tool that writes a demo again may change its type; adding zero turns -0.0 into 0.0."""
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32) + np.float32(0)


def _row_hashes(values: np.ndarray | None) -> np.ndarray:
    if values is None or not values.size:
        return np.empty(0, np.uint64)
    return _hashed(_as_single(values).reshape(len(values), -1).view(np.uint32).T)


def _runs(rows: np.ndarray) -> np.ndarray:
    return _hashed(np.lib.stride_tricks.sliding_window_view(rows, _RUN).T) if len(rows) >= _RUN else rows[:0]


def _hashed(columns: np.ndarray) -> np.ndarray:
    hashes = np.full(columns.shape[1], len(columns), np.uint64)
    for column in columns:
        hashes = (hashes ^ column) * _ODD
        hashes ^= hashes >> np.uint64(29)
    return hashes


def _digest(arrays: dict[str, np.ndarray]) -> str | None:
    digest = xxhash.xxh3_128()
    for name, values in arrays.items():
        digest.update(name.encode(errors="replace") + _as_single(values).tobytes())
    return digest.hexdigest() if arrays else None
