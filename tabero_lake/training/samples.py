"""Training samples: each name at its own offsets from a frame."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from tabero_lake.episodes import names
from tabero_lake.episodes.columns import Column
from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.motion import Motion
from tabero_lake.episodes.selection import Selection
from tabero_lake.errors import Unsupported, UsageError, unknown_name
from tabero_lake.model.actions import Part
from tabero_lake.model.fields import picture_kind
from tabero_lake.physics.statistics import Statistics
from tabero_lake.training.batches import Reader, array_reader, labels_of
from tabero_lake.training.cache import CachedPictures
from tabero_lake.training.conventions import warn_of_conventions
from tabero_lake.training.indexing import Batch, Batches
from tabero_lake.training.normalising import Scaler, check_mode
from tabero_lake.training.pictures import Fit, Pictures, is_camera
from tabero_lake.training.relative import Relative, column_labels
from tabero_lake.training.statistics import statistics_of
from tabero_lake.training.timeline import Timeline

IS_PAD = "_is_pad"
STATE, ACTION = "signal.state", "signal.action"
MOST_OFFSETS, FARTHEST_OFFSET = 10_000, 10**9
_BOOKKEEPING = ("task", "episode_index", "frame_index")
_RELATIVE_TO = "relative_to"  # the entry that marks the statistics of relative chunks

Offsets = int | Iterable[int]


@dataclass
class _Key:
    reader: Reader
    offsets: np.ndarray  # with no axis for an integer
    deltas: list[int]  # the columns that are zero in padding
    relative: Relative | None = None
    state: Reader | None = None  # of what it is relative to
    scaler: Scaler | None = None


class Samples(Batches):
    """One sample for each frame, numbered by episode and then by frame. Get them from `Selection.samples`."""

    def __init__(self, timeline: Timeline, keys: dict[str, _Key], rate: float | None) -> None:
        super().__init__(timeline.frames)
        self._timeline, self._keys, self.fps = timeline, keys, rate
        self._timelines = [timeline]
        self._tasks = timeline.selection.table["language"].fillna("").to_numpy(object)

    def __repr__(self) -> str:
        return f"<Samples: {len(self)} from {len(self._timeline)} episodes, with {', '.join(self._keys)}>"

    @cached_property
    def statistics(self) -> dict[str, Statistics]:
        """By name, of the values before they are normalised. Where no name is, of all that hold numbers."""
        used = {name: key.scaler.statistics for name, key in self._keys.items() if key.scaler}
        return used or {name: self._measure(name) for name, key in self._keys.items() if _is_numbers(key)}

    def unnormalize(self, name: str, values: Any, state: Any = None) -> np.ndarray:
        """Values of a name, such as a policy's output, back in their own units. Leading axes are free.

        A relative chunk stays relative, unless `state` gives the current state, in its own units.
        """
        key, values = self._key_for(name, values)
        values = key.scaler.inverse(values) if key.scaler else values
        if state is None:
            return values
        if not key.relative or not key.state:
            raise UsageError(f"{name} is not relative, so it takes no state")
        state, leading = np.asarray(state), values.shape[: -1 - key.offsets.ndim]
        if state.shape != (expected := (*leading, *key.state.field.shape[1:])):
            raise UsageError(f"values of {values.shape} need a state of {expected}; found {state.shape}")
        return key.relative.inverse(values, state[..., None, :] if key.offsets.ndim else state)

    def normalize(self, name: str, values: Any) -> np.ndarray:
        """Values of a name, such as a live observation, scaled as in the samples."""
        key, values = self._key_for(name, values)
        return key.scaler(values) if key.scaler else values

    def episode(self, index: int) -> Episode:
        """The episode that a sample is from."""
        return self._timeline.episode(self._split_one(index)[0])

    def conventions(self) -> dict[str, object]:
        """What must agree for two sets of samples to mean the same."""
        meanings = {name: key.reader.field.meaning for name, key in self._keys.items()}
        return {"the rate": self.fps and float(f"{self.fps:.2g}")} | {
            f"the meaning of {name}": (
                meanings[name],
                key.offsets.tolist(),
                key.relative,
                key.scaler and key.scaler.mode,
            )
            for name, key in self._keys.items()
        }

    def _read(self, indices: np.ndarray) -> Batch:
        places, now = self._split(indices)
        last, batch = self._timeline.frames[places, None] - 1, {}
        for name, key in self._keys.items():
            wanted = now[:, None] + key.offsets
            frames = np.minimum(np.maximum(wanted, 0), last)
            values, padded = read_at(key.reader, places, frames), frames != wanted
            if key.deltas:
                sample, step = padded.nonzero()
                values[sample[:, None], step[:, None], key.deltas] = 0
            if key.relative and key.state and len(places):
                values = key.relative(values, key.state.read(places, now))
            if key.scaler:
                values = key.scaler(values)
            batch[name], batch[name + IS_PAD] = (
                (values, padded) if key.offsets.ndim else (values[:, 0], padded[:, 0])
            )
        return batch | dict(
            zip(_BOOKKEEPING, (self._tasks[places], self._timeline.indices[places], now), strict=True)
        )

    def _key_for(self, name: str, values: Any) -> tuple[_Key, np.ndarray]:
        if name not in self._keys:
            raise UsageError(unknown_name("name", name, self._keys))
        values, row = np.asarray(values), self._keys[name].reader.field.shape[1:]
        if values.shape[values.ndim - len(row) :] != row:
            raise UsageError(f"a frame of {name} is {row}, so values cannot be {values.shape}")
        return self._keys[name], values

    def _measure(self, name: str) -> Statistics:
        key = self._keys[name]
        if not key.relative:
            return statistics_of(self._timeline, name, partial(_each_frame, name))
        rows = partial(_relative_rows, name, key.offsets, key.relative)
        found = statistics_of(self._timeline, name, rows, key.offsets.size)
        return found | {_RELATIVE_TO: np.array(key.relative.reference)}


def samples(
    selection: Selection,
    offsets: Mapping[str, Offsets],
    *,
    image_size: int | tuple[int, int] | None = None,
    letterbox: bool = False,
    cached: bool = False,
    normalize: Mapping[str, str] | None = None,
    statistics: Mapping[str, Mapping[str, Any]] | None = None,
    relative: bool | Mapping[str, str] = False,
    relative_frame: str = "base",
) -> Samples:
    """See `Selection.samples`."""
    fit, wanted = Fit.of(image_size, letterbox), _checked_offsets(offsets)
    references = {ACTION: STATE} if relative is True else _among(wanted, "relative", relative or {})
    modes = _among(wanted, "normalize", normalize or {})
    for mode in modes.values():
        check_mode(mode)
    if statistics is not None and not (modes and isinstance(statistics, Mapping)):
        raise UsageError(
            "statistics= takes another's `samples.statistics`, and needs normalize= to say how to use them"
        )
    timeline = Timeline(selection)
    rate, keys = timeline.one_rate(), {}
    for name, steps in wanted.items():
        if is_camera(timeline, name):
            keys[name] = _Key(Pictures(timeline, name, fit), steps, [])
            continue
        keys[name] = key = _Key(array_reader(timeline, name, strict=True), steps, _deltas(timeline, name))
        if (fit.size or cached) and picture_kind(key.reader.field):
            raise UsageError(
                f"{name} is a field as recorded; to resize or cache it, ask for its signal.camera.NAME"
            )
    for name in (*modes, *_among(wanted, "relative", references)):
        if not _is_numbers(keys[name]):
            raise UsageError(f"{name} holds pictures or text, so it is neither normalised nor made relative")
    for name, state in references.items():
        if keys[name].deltas:
            raise Unsupported(f"{name} holds deltas, which are relative already; leave out relative=")
        reader = keys[state].reader if state in keys else array_reader(timeline, state, strict=True)
        targets, present = _labels(timeline, name, keys[name].reader), _labels(timeline, state, reader)
        keys[name].relative = Relative.of(name, targets, state, present, relative_frame)
        keys[name].state = reader
    warn_of_conventions([timeline], wanted)
    found = Samples(timeline, keys, rate)
    for name, mode in modes.items():
        if statistics is not None and name not in statistics:
            raise UsageError(
                f"the statistics are of {', '.join(map(str, statistics)):.200}, and not of {name}"
            )
        measured = found._measure(name) if statistics is None else statistics[name]
        _check_transform(name, keys[name].relative, measured)
        field = keys[name].reader.field
        keys[name].scaler = Scaler(name, mode, measured, field.shape[1:], labels_of(field))
    for name, key in keys.items():
        if cached and isinstance(key.reader, Pictures) and not key.reader.is_depth:
            key.reader = CachedPictures(timeline, name, fit, key.reader.field)
    return found


def read_at(reader: Reader, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """`frames` has a row for each place."""
    rows = reader.read(places.repeat(frames.shape[1]), frames.ravel())
    return rows.reshape(*frames.shape, *rows.shape[1:])


def _checked_offsets(offsets: Mapping[str, Any]) -> dict[str, np.ndarray]:
    if not isinstance(offsets, Mapping) or not offsets or not all(isinstance(name, str) for name in offsets):
        raise UsageError(
            f"samples take offsets by name, as in {{'{STATE}': 0, '{ACTION}': range(16)}}; found {offsets!r:.60}"
        )
    checked = {}
    for name, given in offsets.items():
        if name in _BOOKKEEPING or (name.endswith(IS_PAD) and name.removesuffix(IS_PAD) in offsets):
            raise UsageError(f"samples hold a {name!r} of their own, so it cannot be asked for")
        many = isinstance(given, Iterable) and getattr(given, "ndim", None) != 0
        steps = list(islice(given, MOST_OFFSETS + 1)) if many else [given]
        if not 0 < len(steps) <= MOST_OFFSETS or not all(
            isinstance(step, int | np.integer)
            and not isinstance(step, bool)
            and abs(int(step)) <= FARTHEST_OFFSET
            for step in steps
        ):
            raise UsageError(
                f"the offsets of {name} are a whole number of frames, or 1 to {MOST_OFFSETS:,} of them; "
                f"found {given!r:.60}"
            )
        checked[name] = np.array(steps if many else steps[0], np.int64)
    return checked


def _among(known: Mapping[str, object], option: str, given: Any) -> dict[str, str]:
    if not isinstance(given, Mapping) or not all(
        isinstance(each, str) for pair in given.items() for each in pair
    ):
        example = STATE if option == "relative" else "quantile"
        raise UsageError(
            f"{option}= takes a mapping such as {{'{ACTION}': '{example}'}}; found {given!r:.60}"
        )
    for name in given:
        if name not in known:
            raise UsageError(f"{option}=: {unknown_name('name', name, known)}")
    return dict(given)


def _deltas(timeline: Timeline, name: str) -> list[int]:
    """The columns of a name that are known to hold motion, so that zero means standing still."""
    found = {}
    for model in timeline.models():
        if name in model.fields:
            path = model.fields[name].path
            columns = [column for field, column in Motion(model.whole.signals).deltas if field == path]
        else:
            columns = [
                at for part in _parts(model, name) if part.relative for at in range(part.start, part.stop)
            ]
        found[tuple(sorted(columns))] = model.label
    if len(found) > 1:
        first, second, *_ = found.values()
        raise Unsupported(
            f"{name} holds deltas in other columns in {first} than in {second}; select one convention with where="
        )
    return list(next(iter(found)))


def _parts(episode: Episode, name: str) -> tuple[Part, ...]:
    return names.read_signal(episode, name).parts if names.is_signal(name) else ()


def _labels(timeline: Timeline, name: str, reader: Reader) -> tuple[str, ...]:
    return column_labels(_parts(timeline.episode(0), name), labels_of(reader.field))


def _check_transform(name: str, rule: Relative | None, statistics: Any) -> None:
    """Statistics that do not say otherwise are of absolute values, as those of `stats` are."""
    if not isinstance(statistics, Mapping):
        return
    given, needed = str(statistics.get(_RELATIVE_TO, "")), rule.reference if rule else ""
    if given != needed:
        theirs, ours = (f"relative to {each:.100}" if each else "absolute" for each in (given, needed))
        raise UsageError(
            f"the statistics of {name} are of values that are {theirs}, but these are {ours}; leave out "
            "statistics=, or pass the `.statistics` of samples with the same relative options"
        )


def _is_numbers(key: _Key) -> bool:
    return key.reader.field.dtype.kind in "biuf" and not isinstance(key.reader, Pictures | CachedPictures)


def _each_frame(name: str, episode: Episode) -> Column:
    return Column(episode[name])


def _relative_rows(name: str, offsets: np.ndarray, rule: Relative, episode: Episode) -> Column:
    """Every row of every chunk, but for padding."""
    wanted = np.arange(episode.num_frames)[:, None] + offsets
    frames = wanted.clip(0, episode.num_frames - 1)
    return Column(rule(episode[name][frames], episode[rule.state])[frames == wanted])
