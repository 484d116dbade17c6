"""Worker side: compares episodes with their recordings, value by value.

It shares no reading or placing code with ingest: h5py's and NumPy's ordinary interfaces read the
recording, and zarr-python reads the lake.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr

from tabero_lake.errors import DamagedLake
from tabero_lake.sources.container import READ_ERRORS
from tabero_lake.sources.opening import open_container
from tabero_lake.sources.values import from_stored
from tabero_lake.store.checksums import digest_file
from tabero_lake.store.episode import Episode
from tabero_lake.verify.problems import Problem

_BLOCK_BYTES = 8 * 2**20


def compare(episodes: list[Episode]) -> tuple[int, list[Problem]]:
    """Episodes of one file. Returns how many could be compared, and the differences."""
    first, path = episodes[0], episodes[0].source.path
    indices = tuple(episode.index for episode in episodes)
    if not Path(path).is_file():
        return 0, [Problem(first.collection, "warning", path, "is gone, so it was not compared", indices)]
    try:
        with closing(
            _Npz(path) if zipfile.is_zipfile(path) and not h5py.is_hdf5(path) else _Hdf5(path)
        ) as recording:
            present = [episode for episode in episodes if recording.has(episode.record.demo)]
            differences = list(_differences(recording, present))
    except (*READ_ERRORS, DamagedLake) as error:
        return 0, [Problem(first.collection, "error", path, f"could not be compared: {error}", indices)]
    problems = [
        Problem(
            first.collection, "error", path, f"{episode.record.demo}: {text}".lstrip(": "), (episode.index,)
        )
        for episode, text in differences
    ]
    if gone := tuple(episode.index for episode in episodes if episode not in present):
        problems.append(Problem(first.collection, "warning", path, "no longer holds some of its demos", gone))
    return len(present), problems


def _differences(recording: "_Hdf5 | _Npz", episodes: list[Episode]) -> Iterator[tuple[Episode, str]]:
    contents = {episode: recording.contents(episode.record.demo) for episode in episodes}
    for episode, (arrays, attrs) in contents.items():
        for path in sorted(set(arrays) ^ {field.path for field in episode.fields.values()}):
            yield episode, f"field {path} is only in the {'recording' if path in arrays else 'lake'}"
        stored = episode.attrs()
        for owner, name in ((owner, name) for owner, named in attrs.items() for name in named):
            if name not in stored.get(owner, {}) or not _same_attribute(
                attrs[owner][name], stored[owner][name]
            ):
                yield episode, f"attribute {name!r} of {owner or 'the demo'} differs from the lake's"
        for name, video in episode.videos.items():
            if Path(video.source).is_file():
                with Path(video.source).open("rb") as file:
                    if digest_file(file) != video.digest:
                        yield episode, f"video {name} differs from {video.source}"
    for path, array in episodes[0].file_arrays().items() if episodes else ():
        if _first_difference(recording.outside(path), array) is not None:
            yield episodes[0], f"array {path} differs from the lake's"

    for path, variable in episodes[0].storage.variables.items() if episodes else ():
        rows = _StoredRows(variable.array.location.url)
        for episode in episodes:
            if variable.name in episode and path in contents[episode][0]:
                recorded = contents[episode][0][path]()
                if difference := _field_difference(episode, variable.name, recorded, rows):
                    yield episode, f"field {path} {difference}"


def _field_difference(episode: Episode, name: str, recorded: Any, rows: "_StoredRows") -> str | None:
    field = episode.fields[name]
    shape = (0,) if recorded.shape is None else recorded.shape + recorded.dtype.shape
    if (shape, recorded.dtype.base) != (field.shape, field.dtype):
        return f"is {recorded.dtype} {shape} in the recording and {field.dtype} {field.shape} in the lake"
    first = episode.first_row(field.path)
    one_row = episode.storage.variables[field.path].placement == "episode" or not shape
    for block in ([slice(None)] if one_row else field.blocks()) if field.nbytes else ():
        expected = np.asarray(recorded[block] if shape else recorded[()], recorded.dtype.base)
        padded = (
            rows.get(first, first + 1)[0, ...]
            if one_row
            else rows.get(first + block.start, first + block.stop)
        )
        corner: Any = (*(slice(size) for size in expected.shape), *[0] * (padded.ndim - expected.ndim), ...)
        if (row := _first_difference(expected, from_stored(padded[corner], field.type))) is not None:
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
    if isinstance(value, np.ndarray | np.generic):
        return _comparable(value.tolist())
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    return (
        value.encode(errors="surrogateescape")
        if isinstance(value, str)
        else value
        if isinstance(value, bytes)
        else repr(value)
    )


def _same_attribute(recorded: Any, stored: Any) -> bool:
    # References are kept as paths, and empty attributes as None.
    plain = isinstance(stored, list | str | None) and "HDF5" in repr(recorded)
    return plain or isinstance(recorded, h5py.Empty) or _comparable(recorded) == _comparable(stored)


class _StoredRows:
    """Reads ahead, since zarr-python is slow on many small reads."""

    def __init__(self, url: str) -> None:
        self._array = zarr.open_array(url, mode="r")
        self._start, self._rows = 0, np.empty(0)

    def get(self, start: int, stop: int) -> np.ndarray:
        if not self._start <= start <= stop <= self._start + len(self._rows):
            ahead = (
                _BLOCK_BYTES * self._array.shape[0] // max(1, self._array.size * self._array.dtype.itemsize)
            )
            self._start, self._rows = (
                start,
                np.asarray(self._array[start : max(stop, start + min(ahead, 16384))]),
            )
        return self._rows[start - self._start : stop - self._start]


class _Hdf5:
    def __init__(self, path: str) -> None:
        # The file may have changed since its ingest, so its links and sizes are checked again.
        self._guard = open_container(path)
        self._file = h5py.File(path, "r", driver="stdio", locking=False)

    def close(self) -> None:
        self._file.close()
        self._guard.close()

    def has(self, demo: str) -> bool:
        return demo in self._guard.demos

    def contents(self, demo: str) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """A function that opens each array, and the attributes, by path."""
        self._guard.tree(demo)
        arrays, attrs = {}, {path: dict(self._file[path].attrs) for path in ("/", "/data") if demo}
        pending = [("", self._file[f"/data/{demo}" if demo else "/"])]
        for path, node in pending:
            attrs[path] = dict(node.attrs)
            if isinstance(node, h5py.Group):
                pending += [(f"{path}/{name}".lstrip("/"), child) for name, child in node.items()]
            elif isinstance(node, h5py.Dataset):
                arrays[path] = partial(self._file.__getitem__, f"/data/{demo}/{path}" if demo else path)
        return arrays, attrs

    def outside(self, path: str) -> np.ndarray:
        self._guard.outside()
        return np.asarray(self._file[path][()])


class _Npz:
    def __init__(self, path: str) -> None:
        self._file = np.load(path, allow_pickle=False)

    def close(self) -> None:
        self._file.close()

    def has(self, demo: str) -> bool:
        return not demo or any(key.startswith(f"{demo}/") for key in self._file.files)

    def contents(self, demo: str) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        prefix = f"{demo}/" if demo else ""
        keys = [key for key in self._file.files if key.startswith(prefix)]
        arrays = {key.removeprefix(prefix): partial(self._file.__getitem__, key) for key in keys}
        if (packed := arrays.pop("__attrs__", None)) is None:
            return arrays, {}
        text = packed()
        return arrays, {"": json.loads(text.item() if text.dtype.kind == "U" else text.tobytes())}

    def outside(self, path: str) -> np.ndarray:
        return self._file[path[1:]]
