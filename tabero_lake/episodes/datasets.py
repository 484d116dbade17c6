"""Lazy xarray views of stored groups and episodes."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.selection import Selection
from tabero_lake.model.axes import IMAGE
from tabero_lake.store.dimensions import FRAME, Dimensions, variable_attrs
from tabero_lake.store.groups import Group
from tabero_lake.store.shards import StoredArray

_VIDEO_CHUNK_BYTES = 64 * 2**20


def selection_dataset(selection: Selection, names: str | Iterable[str] | None = None) -> xr.Dataset:
    (pinned,) = selection.scope.pins.values()
    return group_dataset(pinned.snapshot.group, pinned.snapshot.chunks)


def group_dataset(group: Group, chunks: Mapping[str, int]) -> xr.Dataset:
    """What `xarray.open_zarr` gives, except that reading a missing shard raises."""
    attrs = dict(group.attrs)
    coordinates = attrs.pop("coordinates", "").split()
    variables = {}
    for name, array in group.arrays.items():
        dims = group.metadata[name]["dimension_names"]
        rows = chunks.get(dims[0], array.spec.shard)
        stored = _Rows(partial(_stored_rows, array), array.shape, array.dtype)
        values = array.read() if dims == [name] else _lazy(stored, rows, name, array.location.url)
        variables[name] = xr.Variable(dims, values, dict(group.metadata[name]["attributes"]))
    return xr.Dataset(variables, attrs=attrs).set_coords(coordinates)


def episode_dataset(episode: Episode, names: str | Iterable[str] | None = None) -> xr.Dataset:
    """The episode's own fields, in their own shapes and types, and its videos."""
    attrs = episode.attrs()
    dimensions = Dimensions(episode.fields)
    variables = {}
    for name, field in episode.fields.items():
        array = episode.stored.storage.variables[field.path].array
        if field.shape:
            rows = _Rows(partial(_field_rows, episode, name), field.shape, field.dtype)
            values: Any = _lazy(rows, array.spec.shard, name, (array.location.url, episode.index))
        else:
            values = episode.read(name)
        leading = (FRAME,) if field.per_frame else ()
        dims = leading + dimensions.of(name, field.shape[len(leading) :], field.axes)
        variables[name] = xr.Variable(
            dims, values, variable_attrs(field.path, field.meaning) | attrs.get(field.path, {})
        )

    for suffix, video in episode.videos.items():
        if video.frames:
            name = f"video.{suffix}" if video.status == "ok" else f"unaligned_video.{suffix}"
            shape = (video.frames, video.height, video.width, 3)
            frames = _Rows(partial(_video_frames, episode, suffix), shape, np.dtype("uint8"))
            values = _lazy(frames, max(1, _VIDEO_CHUNK_BYTES // int(np.prod(shape[1:]))), name, video.digest)
            leading = (FRAME,) if video.status == "ok" else ()
            dims = leading + dimensions.of(name, shape[len(leading) :], IMAGE)
            variables[name] = xr.Variable(dims, values, {"codec": video.codec, "status": video.status})

    coords = {dim: np.array(labels, object) for dim, labels in dimensions.labels.items()}
    frame_index = {"frame_index": (FRAME, np.arange(episode.num_frames))}
    return xr.Dataset(variables, coords | frame_index, attrs[""])


class _Rows:
    """An array for Dask, whose rows come from a function of an ascending range."""

    def __init__(self, read: Callable[[range], np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._read = read
        self.shape, self.dtype, self.ndim = shape, dtype, len(shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        first, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(first, list | np.ndarray):
            return np.stack([self[(row, *rest)] for row in first]) if len(first) else self[(slice(0), *rest)]
        rows = range(self.shape[0])[first]
        if isinstance(rows, int):
            return self._read(range(rows, rows + 1))[(0, *rest, ...)]
        step = 1 if rows.step > 0 else -1
        values = self._read(rows[::step]) if rows else np.empty((0, *self.shape[1:]), self.dtype)
        return values[(slice(None, None, step), *rest)]


def _stored_rows(array: StoredArray, rows: range) -> np.ndarray:
    if rows.step == 1:
        return array.read(rows.start, rows.stop)
    values = np.empty((len(rows), *array.shape[1:]), array.dtype)
    array.read_into((row, values[place : place + 1]) for place, row in enumerate(rows))
    return values


def _field_rows(episode: Episode, name: str, rows: range) -> np.ndarray:
    return episode.read(name, rows.start, rows[-1] + 1)[:: rows.step]


def _video_frames(episode: Episode, suffix: str, rows: range) -> np.ndarray:
    return np.stack(list(episode.stored.video_frames(suffix, rows)))


def _lazy(array: _Rows, rows: int, name: str, identity: object) -> da.Array:
    """Dask merges a slice into the read, so a slice fetches only the stored chunks that it needs."""
    return da.from_array(
        array,
        chunks=(rows, *(max(1, size) for size in array.shape[1:])),
        name=f"{name}-{tokenize(identity, rows)}",
        asarray=False,
        meta=np.empty((0,) * array.ndim, array.dtype),
    )
