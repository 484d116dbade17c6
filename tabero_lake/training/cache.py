"""The picture cache: each camera's frames, resized, as JPEGs that decode one at a time.

One camera at one size is one kind of result. An episode's row names a file, which starts with an entry for each
recorded frame (its JPEG's offset, length and CRC-32C) and goes on with the JPEGs.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import google_crc32c
import numpy as np
import pandas as pd
from PIL import Image

from tabero_lake.episodes import values
from tabero_lake.episodes.reader import Grid, Reader, reader, resize_quickly
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, each_of
from tabero_lake.errors import Conflict, DamagedLake, Unsupported, UsageError
from tabero_lake.model.bindings import CAMERA, SIGNAL
from tabero_lake.model.text import listed
from tabero_lake.physics.pictures import encode
from tabero_lake.recipes.pictures import Fit
from tabero_lake.runtime.cluster import batches
from tabero_lake.runtime.location import Location, Piece
from tabero_lake.runtime.shared import SharedRows
from tabero_lake.store import damage
from tabero_lake.store.checksums import digest
from tabero_lake.store.job import Job
from tabero_lake.store.lineage import READS
from tabero_lake.store.results import KEYS, filled
from tabero_lake.store.state import CACHE, DATA, State, safe_name

QUALITY = 90
# An interrupted build loses at most this much of each worker's work.
FRAMES_PER_COMMIT = 5_000
_ENTRY = np.dtype("<u8, <u4, <u4")
_COLUMNS = {"file": "string", "bytes": "Int64", "checksum": "string"}


@dataclass(frozen=True)
class Cached:
    """`built` of the `videos`, one for each episode and camera, were missing."""

    cameras: tuple[str, ...]
    videos: int
    built: int
    bytes: int


class CachedPictures(Reader):
    """A file's entries are fetched once, into a file that all workers share, so a picture takes one request."""

    is_picture = True

    def __init__(self, selection: Tracks, grid: Grid, name: str, fit: Fit, plain: Reader) -> None:
        self._grid, self.field, self.bounds, self.example = grid, plain.field, plain.bounds, plain.example
        files, _ = _build(selection, name, fit._replace(size=(self.field.shape[1], self.field.shape[2])))
        self._data = selection.repository.root / DATA
        # Bytes in one array, which forked workers share without copying.
        paths = [path.encode() for path in selection.table["collection"] + "/" + files["file"]]
        self._files, self._owners = np.unique(paths, return_inverse=True)
        self._counts = np.ones(len(self._files), np.int64)
        last = grid.recorded(np.arange(len(selection)), self.bounds.high - 1)
        np.maximum.at(self._counts, self._owners, np.where(self.bounds.high > self.bounds.low, last + 1, 0))
        self._entries = SharedRows(self._counts, _ENTRY)

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        owners = self._owners[places]
        files = {owner: self._data / self._files[owner].decode() for owner in np.unique(owners).tolist()}
        wanted = self._entries.starts[owners] + self._grid.recorded(places, frames)
        numbers, firsts, order = np.unique(wanted, return_index=True, return_inverse=True)
        lacking = self._entries.lacking(owners)
        heads = [(files[owner], 0, int(self._counts[owner]) * _ENTRY.itemsize) for owner in lacking]
        for owner, head in zip(lacking, self._pieces(heads), strict=True):
            self._entries.keep(owner, np.frombuffer(head, _ENTRY))
        entries = self._entries.rows[numbers].tolist()
        # A damaged entry must not ask for more than a machine can give.
        pieces = [
            (files[owner], offset % 2**48, length % 2**27)
            for owner, (offset, length, _) in zip(owners[firsts].tolist(), entries, strict=True)
        ]
        jpegs, rows = self._pieces(pieces), self.empty(len(places))
        # `Image.open` takes a sixth of the time, only to find this: 8 bits, the size and three colours.
        form, image = struct.pack(">BHHB", 8, *rows.shape[1:]), Image.new("RGB", rows.shape[2:0:-1])
        for row, number in zip(rows, order.tolist(), strict=True):
            if form not in (jpeg := jpegs[number]) or google_crc32c.value(jpeg) != entries[number][2]:
                raise _damaged(pieces[number][0])
            image.frombytes(jpeg, "jpeg", "RGB", "")
            row[...] = image
        return rows

    def _pieces(self, pieces: list[Piece]) -> list[bytes]:
        try:
            found = self._data.read_pieces(pieces)
        except FileNotFoundError as error:
            raise _damaged(error.filename) from None
        for piece, (file, _, length) in zip(found, pieces, strict=True):
            if len(piece) != length:
                raise _damaged(file)
        return found


def cache(selection: Tracks, fit: Fit, cameras: str | Iterable[str] | None) -> Cached:
    """See `Lake.cache`."""
    if fit.size is None:
        raise UsageError("the cache needs an image size")
    holders: dict[str, list[int]] = {}
    for places, example in zip(selection.kinds, selection.examples, strict=True) if cameras is None else ():
        for camera in example.signals.cameras.values():
            if camera.kind not in ("depth", "depth_video"):
                holders.setdefault(camera.name, []).extend(places)
    for name in listed(cameras):
        holders[name := name.removeprefix(SIGNAL + CAMERA)] = list(range(len(selection)))
        if reader(selection, Grid(selection), SIGNAL + CAMERA + name, fit).is_depth:
            raise UsageError(f"{name} shows depths, which a JPEG cannot hold")
    if not holders:
        raise Unsupported("these episodes have no camera to cache")
    done = [
        _build(selection[sorted(places)], SIGNAL + CAMERA + name, fit) for name, places in holders.items()
    ]
    sizes = pd.concat([files.drop_duplicates("file")["bytes"] for files, _ in done])
    return Cached(tuple(holders), len(sizes), sum(built for _, built in done), int(sizes.sum()))


def _cached_as(selection: Tracks, name: str) -> tuple[str, str]:
    """A cache's name, and the name that it is built from. A video shares the cache of its camera, if that is it."""
    name = selection[0].recipe(name).name
    if name.startswith(SIGNAL + CAMERA):
        return name.removeprefix(SIGNAL + CAMERA), name
    video = selection[0].camera(name)
    assert video
    cameras = (each.camera(SIGNAL + CAMERA + video.name) for each in selection.examples)
    same = all(each and (each.video, each.binding) == (video.video, video.binding) for each in cameras)
    return (video.name, SIGNAL + CAMERA + video.name) if same else (name, name)


def _build(selection: Tracks, name: str, fit: Fit) -> tuple[pd.DataFrame, int]:
    """A row for each episode, and how many files were missing. Views share the files of their recordings."""
    assert fit.size
    camera, name = _cached_as(selection, name)
    about = {"camera": camera, "height": fit.size[0], "width": fit.size[1], "letterbox": fit.letterbox}
    plain = (
        camera
        if safe_name(camera) == camera.lower()
        else f"{safe_name(camera)}-{digest(camera.encode())[:8]}"
    )
    kind = f"{CACHE}{plain}.{fit.size[0]}x{fit.size[1]}" + "-letterbox" * fit.letterbox
    recordings = selection.viewed([None] * len(selection)) if any(selection.views) else selection

    lost: set[str] = set()

    def found() -> pd.DataFrame:
        view = selection.repository.view()
        rows = values.held(view, recordings, kind).reindex(columns=[*_COLUMNS, READS])
        for collection, own in rows.dropna(subset="file").groupby(selection.table["collection"]):
            lost.update(
                damage.damaged(
                    view.root, str(collection), dict(zip(own["file"], own["checksum"], strict=True))
                )
            )
        return rows.assign(file=rows["file"].mask(rows["file"].isin(lost)))

    first = ~selection.table.duplicated(["collection", "episode_id"]).to_numpy()
    if not (missing := np.flatnonzero((files := found())["file"].isna().to_numpy() & first).tolist()):
        _keep_for_sets(recordings, kind, about, files)
        return files, 0
    weights = [selection[place].length for place in missing]
    with selection.repository.job() as job:
        folders = {collection: job.collection_folder(collection) for collection in selection.pins}
        for number, wave in enumerate(
            batches(missing, weights, FRAMES_PER_COMMIT * selection.runner.workers)
        ):
            work = partial(each_of, partial(_write, name, fit, folders, f"{job.id}/{kind}/{number}"))
            rows, reads = values.compute(selection, wave, work, f"Caching {camera}", frames_per_task=1)
            table = pd.DataFrame(rows, wave).astype(_COLUMNS)
            table[READS] = values.noted(recordings, dict(zip(wave, reads, strict=True)))
            job.commit(partial(_publish, job, about, lost, values.targets(job, recordings, kind, table)))
    if (files := found())["file"].isna().any():
        raise Conflict(f"another job changed the episodes or {kind} while it was built; run this again")
    _keep_for_sets(recordings, kind, about, files)
    return files, len(missing)


def _keep_for_sets(recordings: Tracks, kind: str, about: dict[str, Any], files: pd.DataFrame) -> None:
    """A set holds the files that it trains on, also those that were built for its collection."""
    view, lacking = recordings.repository.view(), []
    for portion in (
        each for each in recordings.portions if each.part.frozen and each.part.name in view.state.sets
    ):
        held = view.open_pin(
            portion.collection, view.state.sets[portion.part.name].pins[portion.collection]
        ).stored(kind)
        rows = files.loc[portion.positions].assign(**pd.DataFrame(portion.keys, portion.positions, KEYS[2:]))
        if len(
            rows := rows[~rows["file"].isin([] if held is None else held["file"])].drop_duplicates(
                "episode_id"
            )
        ):
            lacking.append(values.Target(portion.collection, portion.part.name, kind, rows.astype(_COLUMNS)))
    if lacking:
        with (
            suppress(OSError),
            recordings.repository.job(uses_workers=False) as job,
        ):  # the lake may be read-only
            job.commit(partial(_publish, job, about, None, lacking))


def _publish(
    job: Job, about: dict[str, Any], lost: set[str] | None, targets: list[values.Target], state: State
) -> None:
    for collection, owner, kind, rows in targets:
        if lost is not None and (earlier := job.latest_results(state, collection, kind, owner)) is not None:
            # Where another job was first, its files stay, as it may be training on them.
            same = set(
                earlier.loc[
                    filled(earlier) & ~earlier["file"].isin(lost), ["episode_id", "revision", READS]
                ].itertuples(index=False)
            )
            rows = rows[
                [key not in same for key in rows[["episode_id", "revision", READS]].itertuples(index=False)]
            ]
        entry = job.store_results(state, collection, kind, rows, owner)
        table = job.latest_results(state, collection, kind, owner)
        assert table is not None
        entry.holds = sorted({file.rpartition("/")[0] for file in table["file"].dropna()})
        entry.about |= about | {"episodes": int(table["file"].count()), "bytes": int(table["bytes"].sum())}


def _write(name: str, fit: Fit, folders: dict[str, Location], folder: str, episode: Track) -> dict[str, Any]:
    camera, fit = episode.camera(name), fit._replace(resize=resize_quickly)
    assert camera
    camera = replace(camera, shown=np.arange(min(camera.length, episode.length)))
    jpegs = [encode(fit(picture), "JPEG", quality=QUALITY) for picture in camera.frames()]
    offsets = accumulate(map(len, jpegs), initial=len(jpegs) * _ENTRY.itemsize)
    entries = [(next(offsets), len(jpeg), google_crc32c.value(jpeg)) for jpeg in jpegs]
    file, data = f"{folder}/{episode.index}.jpegs", b"".join([np.array(entries, _ENTRY).tobytes(), *jpegs])
    (folders[episode.collection] / file).replace(data)
    return {"file": file, "bytes": len(data), "checksum": digest(data)}


def _damaged(file: object) -> DamagedLake:
    return DamagedLake(
        f"{file} of the picture cache is missing or corrupt; run `tabero-lake verify`, and make the samples again"
    )
