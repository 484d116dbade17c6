"""Worker side: compares episodes with their recordings, value by value.

It shares no placing code with ingest, as zarr-python reads the lake.
"""

import math
from collections.abc import Iterator
from contextlib import closing
from functools import cache
from typing import Any, BinaryIO, NamedTuple

import h5py
import numpy as np
import zarr

from tabero_lake.errors import DamagedLake, Refusal
from tabero_lake.model.values import from_stored
from tabero_lake.model.videos import Video
from tabero_lake.runtime.video import VideoReader
from tabero_lake.sources import files
from tabero_lake.sources.container import READ_ERRORS, Attributes, demo_order
from tabero_lake.store.checksums import digest, digest_file
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.listings import LISTING, stock_address
from tabero_lake.store.shards import StoredArray
from tabero_lake.verify.problems import Problem, Severity
from tabero_lake.verify.recordings import Contents, Recording, open_recording

LOST_DEMOS = "no longer holds some of its demos"
_AHEAD_BYTES = 64 * 2**20  # over all fields


class Batch(NamedTuple):
    """Episodes of one file. Its first batch names all the demos that the lake has of it, and checks the rest."""

    episodes: list[StoredEpisode]
    all_demos: set[str] | None


def compare(batch: Batch) -> tuple[int, list[Problem]]:
    """Returns how many episodes could be compared, and the differences."""
    first = batch.episodes[0]
    path = first.source.path

    def problem(severity: Severity, message: str, episodes: list[StoredEpisode]) -> Problem:
        return Problem(
            first.collection, severity, path, message, tuple(episode.index for episode in episodes)
        )

    if not files.exists(path):
        return 0, [problem("warning", "is gone, so it was not compared", batch.episodes)]
    try:
        with closing(open_recording(path, first.source.framing)) as recording:
            present = [episode for episode in batch.episodes if episode.record.demo in recording.demos]
            problems = [
                problem("error", f"{episode.record.demo}: {text}".lstrip(": "), [episode])
                for episode, text in _differences(recording, present)
            ]
            if batch.all_demos is not None:
                problems += [
                    problem("error", text, []) for text in _file_differences(recording.outside(), first)
                ]
                if others := sorted(recording.demos - batch.all_demos - {""}, key=demo_order):
                    listed = ", ".join(others[:5]) + ", ..." * (len(others) > 5)
                    problems.append(problem("warning", f"holds demos that the lake lacks: {listed}", []))
    except (*READ_ERRORS, DamagedLake) as error:
        return 0, [problem("error", f"could not be compared: {error}", batch.episodes)]
    if gone := [episode for episode in batch.episodes if episode not in present]:
        problems.append(problem("warning", LOST_DEMOS, gone))
    return len(present), problems


def _file_differences(recorded: Contents, episode: StoredEpisode) -> Iterator[str]:
    stored = episode.file_arrays()
    yield from _one_sided(set(recorded.arrays), set(stored))
    for path in sorted(recorded.arrays.keys() & stored.keys()):
        array = recorded.arrays[path]()
        if array.shape is not None and _first_difference(np.asarray(array[()]), stored[path]) is not None:
            yield f"field {path} differs from the lake's"
    yield from _attribute_differences(recorded.attrs, _stored_attributes(episode, of_file=True))


def _differences(recording: Recording, episodes: list[StoredEpisode]) -> Iterator[tuple[StoredEpisode, str]]:
    """Episode by episode, as a dataset is quick to read only in that order."""
    stored_rows = cache(_StoredRows)
    with closing(_Videos()) as videos:
        for episode in episodes:
            try:
                arrays, attrs = recording.demo(episode.record.demo)
            except Refusal as error:
                yield episode, f"could not be compared: {error}"
                continue
            texts = [
                *_one_sided(set(arrays), {field.path for field in episode.fields.values()}),
                *_attribute_differences(attrs, _stored_attributes(episode, of_file=False)),
                *videos.differences(episode),
            ]
            share = _AHEAD_BYTES // max(8, len(episode.storage.variables))
            for name, field in episode.fields.items():
                if field.path in arrays:
                    rows = stored_rows(episode.storage.variables[field.path].array, share)
                    if difference := _field_difference(episode, name, arrays[field.path](), rows):
                        texts.append(f"field {field.path} {difference}")
            yield from ((episode, text) for text in texts)


def _one_sided(recorded: set[str], stored: set[str]) -> Iterator[str]:
    for path in sorted(recorded ^ stored):
        yield f"field {path} is only in the {'recording' if path in recorded else 'lake'}"


def _stored_attributes(episode: StoredEpisode, of_file: bool) -> Attributes:
    return {owner: named for owner, named in episode.attrs().items() if owner.startswith("/") == of_file}


def _attribute_differences(recorded: Attributes, stored: Attributes) -> Iterator[str]:
    for owner in sorted(recorded.keys() | stored.keys()):
        theirs, ours = recorded.get(owner, {}), stored.get(owner, {})
        for name in sorted(theirs.keys() | (ours.keys() - {"hdf5_enum"})):
            if name not in theirs or name not in ours or not _same_attribute(theirs[name], ours[name]):
                yield f"attribute {name!r} of {owner or 'the demo'} differs from the lake's"


class _Videos:
    """Keeps each camera's joined source open for the next episode."""

    def __init__(self) -> None:
        self._joined: dict[str, tuple[str, VideoReader, BinaryIO]] = {}

    def differences(self, episode: StoredEpisode) -> Iterator[str]:
        for name, video in episode.videos.items():
            if files.is_file(video.source) and not self._same(episode, name, video):
                yield f"video {name} differs from {video.source}"

    def _same(self, episode: StoredEpisode, name: str, video: Video) -> bool:
        if not video.span:
            with files.place(video.source).open() as file:
                return digest_file(file) == video.digest
        try:
            source = self._reader(name, video.source)
            theirs = source.between(video.span)
        except Refusal:
            return not video.frames
        if len(theirs) != video.frames or not theirs:
            return len(theirs) == video.frames
        with VideoReader(episode.open_video(name)) as stored:
            return _content(source, theirs) == _content(stored, range(video.frames))

    def _reader(self, name: str, path: str) -> VideoReader:
        if name in self._joined and self._joined[name][0] != path:
            self._joined.pop(name)[2].close()
        if name not in self._joined:
            file = files.place(path).open()
            self._joined[name] = path, VideoReader(file), file
        return self._joined[name][1]

    def close(self) -> None:
        for _, _, file in self._joined.values():
            file.close()


def _content(reader: VideoReader, frames: range) -> list[str]:
    """Equal packets and an equal first picture make all pictures equal."""
    return [
        *(digest(bytes(packet)) for packet in reader.packets(frames)),
        digest(next(reader.frames(frames)).tobytes()),
    ]


def _field_difference(episode: StoredEpisode, name: str, recorded: Any, rows: "_StoredRows") -> str | None:
    field = episode.fields[name]
    shape = (0,) if recorded.shape is None else recorded.shape + recorded.dtype.shape
    if (shape, recorded.dtype.base) != (field.shape, field.dtype):
        return f"is {recorded.dtype} {shape} in the recording and {field.dtype} {field.shape} in the lake"
    first = episode.first_row(field.path)
    one_row = episode.storage.variables[field.path].placement == "episode" or not shape
    for block in ([slice(None)] if one_row else field.blocks()) if field.nbytes else ():
        expected = np.asarray(recorded[block] if shape else recorded[()], recorded.dtype.base)
        found = (
            rows.get(first, first + 1, expected.shape)[0, ...]
            if one_row
            else rows.get(first + block.start, first + block.stop, expected.shape[1:])
        )
        if (row := _first_difference(expected, from_stored(found, field.type))) is not None:
            return f"differs at row {row + (block.start or 0)}"
    return None


def _first_difference(expected: np.ndarray, found: np.ndarray) -> int | None:
    expected, found = np.atleast_1d(expected, found)
    if expected.shape != found.shape:
        return 0
    if not expected.dtype.hasobject and expected.tobytes() == found.tobytes():
        return None
    for row, pair in enumerate(zip(expected, found, strict=True)):
        if _comparable(pair[0]) != _comparable(pair[1]):
            return row
    return None


def _comparable(value: Any) -> Any:
    """Equal values give equal results: NaN equals NaN, and text equals its UTF-8."""
    if isinstance(value, np.ndarray) and (value.ndim, value.dtype) == (1, np.uint8):
        return value.tobytes()
    if isinstance(value, np.ndarray | np.generic):
        return _comparable(value.tolist())
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return value if isinstance(value, bytes) else repr(value)


def _same_attribute(recorded: Any, stored: Any) -> bool:
    # References are kept as the paths that they point to, and empty attributes as None.
    if isinstance(recorded, h5py.Empty):
        return stored is None
    reference = not isinstance(recorded, str | bytes) and "<HDF5 " in repr(recorded)
    return reference or _comparable(recorded) == _comparable(stored)


class _StoredRows:
    """Reads ahead, since zarr-python is slow on many small reads."""

    def __init__(self, array: StoredArray, ahead_bytes: int) -> None:
        url, options = array.location.url, None
        if array.listed_in:
            folder, group = array.listed_in
            url, options = stock_address(folder.url, group + LISTING, url.rpartition("/")[2])
        self._array = zarr.open_array(url, mode="r", storage_options=options)
        # A text may be an encoded picture.
        item_bytes = 2**14 if self._array.dtype.kind in "OT" else self._array.dtype.itemsize
        self._ahead = min(16384, ahead_bytes // max(1, math.prod(self._array.shape[1:]) * item_bytes))
        self._start, self._rows = 0, np.empty(0)

    def get(self, start: int, stop: int, sizes: tuple[int, ...]) -> np.ndarray:
        """These rows without their padding: `sizes` are those of a row."""
        corner: Any = (*map(slice, sizes), *[0] * (self._array.ndim - 1 - len(sizes)))
        if 4 * (stop - start) >= self._ahead:
            return np.asarray(self._array[start:stop, *corner])
        if not self._start <= start <= stop <= self._start + len(self._rows):
            self._start, self._rows = start, np.asarray(self._array[start : start + self._ahead])
        return self._rows[start - self._start : stop - self._start, *corner]
