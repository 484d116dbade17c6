"""Collections, selections and episodes as lazy xarray Datasets."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from tabero_lake.episodes import joined
from tabero_lake.episodes.accessor import EPISODE_ROW
from tabero_lake.episodes.agreement import check_names
from tabero_lake.episodes.joined import Joined, Kinds
from tabero_lake.episodes.lazy import Chunks, Lazy
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Unsupported, UsageError, warn
from tabero_lake.model.axes import IMAGE
from tabero_lake.model.bindings import VIDEO
from tabero_lake.model.text import names_in
from tabero_lake.store.dimensions import (
    COLLECTION,
    EPISODE,
    EPISODE_ID,
    FIELD_SHAPE,
    FRAME,
    IRREGULAR_FIELD,
    SHAPE_AXIS,
    Dimensions,
    variable_attrs,
)
from tabero_lake.store.listings import LISTING
from tabero_lake.store.shards import StoredArray, take_runs
from tabero_lake.store.snapshot import Snapshot

Names = str | Iterable[str] | None

_ORIGIN = "tabero_lake"
_USUAL: Chunks = {}
_CHUNK_BYTES, _CHUNK_ROWS = 16 * 2**20, 2048


class _Rows(NamedTuple):
    take: Callable[[np.ndarray], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class _Origin:
    """The episodes behind a Dataset. It lies in the encoding of `frame_index`, which arithmetic and `where` keep."""

    episodes: Tracks | list[Track]

    def __deepcopy__(self, _: object) -> _Origin:
        return self

    def of(self, dataset: xr.Dataset) -> xr.Dataset:
        dataset.variables["frame_index"].encoding[_ORIGIN] = self
        return dataset


def collection_dataset(selection: Tracks, names: Names = None, *, chunks: Chunks = _USUAL) -> xr.Dataset:
    """`selection` is all of one collection or set. A collection's fields come as in the catalog."""
    (part,) = selection.scope.parts
    if part.frozen or names is not None:
        return selection_dataset(selection, names, chunks=chunks)
    snapshot = part.pins[part.name].snapshot
    return _Origin(selection).of(_stored_dataset(snapshot, chunks))


def selection_dataset(selection: Tracks, names: Names = None, *, chunks: Chunks = _USUAL) -> xr.Dataset:
    """These episodes as one lazy Dataset, joined along `frame`; by default, of all their recorded fields."""
    table = selection.not_empty().table
    frames = table["num_frames"].to_numpy(np.int64)
    ends = np.cumsum(frames)
    if names is None and _is_a_collection(selection):
        (snapshot,) = selection.snapshots.values()
        dataset = _stored_dataset(snapshot, chunks)
    else:
        dataset = _joined_dataset(selection, () if names is None else names_in(names), ends, chunks)
    by_episode = {
        EPISODE_ROW: np.arange(len(table)),
        "collection": table["collection"].to_numpy(object),
        "episode_index": table["episode_index"].to_numpy(np.int64),
    }
    if table["episode_index"].duplicated().any():
        # Grouping by it would merge episodes.
        del by_episode["episode_index"]
    sources = {
        name: _Rows(partial(_of_episode, values, ends), (int(ends[-1]),), values.dtype)
        for name, values in by_episode.items()
    }
    sources["frame_index"] = _Rows(partial(_frame_index, ends - frames, ends), (int(ends[-1]),), ends.dtype)
    coords = {
        name: Lazy(source, (FRAME,), {}).coordinate()
        for name, source in sources.items()
        if name not in dataset.variables
    }
    # Coordinates along `episode` would multiply the rows of `to_dataframe`, so they come only with company.
    if names is None or EPISODE in dataset.dims:
        coords["frame_start"] = xr.Variable(EPISODE, ends - frames)
        coords["num_frames"] = xr.Variable(EPISODE, frames)
        if EPISODE_ID not in dataset.variables:
            coords[EPISODE_ID] = xr.Variable(EPISODE, table[EPISODE_ID].to_numpy(object))
    if "episode_index" not in by_episode and EPISODE_ROW not in coords:
        raise UsageError(
            f"a field is called {EPISODE_ROW}, as a coordinate must be; name the other variables"
        )
    return _Origin(selection).of(dataset.assign_coords(coords))


def episode_dataset(episode: Track, names: Names = None, *, chunks: Chunks = _USUAL) -> xr.Dataset:
    """One episode's names in their own shapes and types; by default, its recorded fields and its videos."""
    videos = {suffix: video for suffix, video in episode.videos.items() if video.frames}
    usual = [*episode.fields, *(VIDEO + suffix for suffix, video in videos.items() if video.status == "ok")]
    listed = usual if names is None else list(names_in(names))
    attrs, dimensions, token = episode.stored.attrs(), Dimensions(listed), tokenize(pickle.dumps(episode))
    variables, clocks = {}, {}
    for name in listed:
        field = episode.describe(name)
        leading = (FRAME,) if field.per_frame else ()
        if field.clock:
            leading = (dimensions.of_stream(name, [field.clock], np.array(field.shape[0])),)
            clocks[leading[0]] = episode.kind.sources[field.clock], field.shape[:1]
        dims = leading + dimensions.of(name, field.shape[len(leading) :], field.axes)
        if name in episode.fields:
            about = variable_attrs(field.path, field.meaning) | attrs.get(field.path, {})
        elif name.startswith(VIDEO):
            about = {"codec": videos[name.removeprefix(VIDEO)].codec, "status": "ok"}
        else:
            about = variable_attrs("", field.meaning)
        if field.shape:
            source = _Rows(partial(joined.take, episode, name), field.shape, field.dtype)
            variables[name] = Lazy(source, dims, about, _chunk_rows(source), token).variable(name, chunks)
        else:
            variables[name] = xr.Variable(dims, episode.read(name), about)

    for suffix, video in videos.items():
        if names is None and video.status != "ok":
            name, shape = f"unaligned_{VIDEO}{suffix}", (video.frames, *video.shape)
            source = _Rows(partial(_video_frames, episode, suffix), shape, video.dtype)
            about = {"codec": video.codec, "status": video.status}
            dims = dimensions.of(name, shape, IMAGE if shape[3:] == (3,) else ())
            lazy = Lazy(source, dims, about, _chunk_rows(source), token)
            variables[name] = lazy.variable(name, chunks)

    coords = _labels(dimensions) | {"frame_index": (FRAME, np.arange(episode.num_frames))}
    for dim, (name, rows) in clocks.items():
        times = _Rows(partial(joined.take, episode, name), rows, np.dtype(np.int64))
        coords[dimensions.stream_coordinates(dim)[0]] = Lazy(times, (dim,), {"units": "ns"}).coordinate()
    return _Origin([episode]).of(xr.Dataset(variables, coords, attrs[""]))


def origin_of(dataset: xr.Dataset) -> Tracks | list[Track]:
    """The episodes that a Dataset was made from, by their rows; none if it no longer says."""
    if origin := dataset.variables["frame_index"].encoding.get(_ORIGIN):
        return origin.episodes
    if str(source := dataset.encoding.get("source")).endswith(("/data.zarr", f"/data.zarr{LISTING}")):
        # It came from the catalog, through stock readers.
        return origin_of(xr.open_dataset(str(source), engine="tabero_lake"))
    return []


def _stored_dataset(snapshot: Snapshot, chunks: Chunks) -> xr.Dataset:
    """What `xarray.open_zarr` gives, except that reading a missing shard raises."""
    group = snapshot.group
    attrs = dict(group.attrs)
    coordinates = attrs.pop("coordinates", "").split()
    dims = {name: tuple(metadata["dimension_names"]) for name, metadata in group.metadata.items()}
    # A slice reads no more of a large chunk than of a small one, so they can be larger than the catalog's.
    fitting = min(_chunk_rows(array) for name, array in group.arrays.items() if dims[name][0] == FRAME)
    rows = snapshot.chunks | {FRAME: max(snapshot.chunks[FRAME], fitting)}
    variables = {}
    for name, array in group.arrays.items():
        about = group.metadata[name]["attributes"]
        if dims[name] == (name,):
            variables[name] = xr.Variable(name, array.read(), dict(about))
            continue
        source = _Rows(partial(take_runs, array.read, gap=array.spec.chunk), array.shape, array.dtype)
        if name == COLLECTION and name in coordinates:  # it has no shards
            source = source._replace(take=partial(np.full_like, fill_value=snapshot.name, dtype=object))
        lazy = Lazy(source, dims[name], about, rows.get(dims[name][0], array.spec.shard), array.location.url)
        variables[name] = lazy.coordinate() if name in coordinates else lazy.variable(name, chunks)
    return xr.Dataset(variables, attrs=attrs).set_coords(coordinates)


def _joined_dataset(
    selection: Tracks, names: tuple[str, ...], ends: np.ndarray, chunks: Chunks
) -> xr.Dataset:
    kinds = Kinds(selection, names)
    listed = names or list(dict.fromkeys(name for episode in kinds.examples for name in episode.fields))
    dimensions, token = Dimensions([*listed, EPISODE_ROW, "collection"]), tokenize(pickle.dumps(selection))
    # A field is as it was recorded, and has labels and units only where all its episodes agree on them.
    computed = [name for name in names if not any(name in each.kind.fields for each in kinds.examples)]
    check_names(kinds.examples, computed)
    variables, irregular, streams = {}, {}, dict[str, Joined]()
    for name in listed:
        source = Joined.of(selection, name, kinds, ends)
        _check_filling(source, asked=bool(names))
        if shapes := source.true_shapes(ends):
            irregular[name] = shapes
        leading = {"frame": FRAME, "stream": None}.get(source.placement, EPISODE)
        meaning = source.meaning
        leading = leading or dimensions.of_stream(name, source.clocks, source.ends)
        dims = (leading, *dimensions.of(name, source.shape[1:], meaning.axes))
        streams |= {leading: source} if all(source.clocks) else {}
        path = next((each.fields[name].path for each in kinds.examples if name in each.fields), "")
        lazy = Lazy(source, dims, variable_attrs(path, meaning), _chunk_rows(source), token)
        variables[name] = lazy.variable(name, chunks)
    coords = _labels(dimensions) | _field_shapes(irregular)
    for dim, source in streams.items():
        time, episode = dimensions.stream_coordinates(dim)
        indices = selection.table["episode_index"].to_numpy(np.int64)
        whose = _Rows(partial(_of_episode, indices, source.ends), source.shape[:1], indices.dtype)
        coords[time] = Lazy(source.times, (dim,), {"units": "ns"}).coordinate()
        # Grouping by an index that two episodes have would merge them.
        coords |= {episode: Lazy(whose, (dim,), {}).coordinate()} if len(set(indices)) == len(indices) else {}
    return xr.Dataset(variables, coords)


def _check_filling(source: Joined, asked: bool) -> None:
    """NaN shows that there is no value, but 0, false and black would pass for one."""
    selection, name = source.selection, source.name
    lacking = [place for place, kind in enumerate(source.kinds) if source.fields[kind] is None]
    if not lacking or not (asked or any(name in selection[place].fields for place in lacking)):
        return
    first = selection[lacking[0]].label
    problem = (
        f"{len(lacking)} of {len(selection)} episodes lack {name}, or its row per frame, such as {first}"
    )
    if asked and source.dtype.kind in "biu":
        raise Unsupported(
            f"{problem}, and {source.dtype} has no value that says so; leave them out with where="
        )
    warn(f"{problem}; it is filled there")


def _field_shapes(irregular: dict[str, list[tuple[int, ...] | None]]) -> dict[str, Any]:
    """The coordinates that a stored collection has for its filled or padded variables."""
    if not irregular:
        return {}
    width = max(1, *(len(shape or ()) for shapes in irregular.values() for shape in shapes))
    table = [
        [
            (-1,) * (width + 1) if shape is None else (len(shape), *shape, *(-1,) * (width - len(shape)))
            for shape in shapes
        ]
        for shapes in irregular.values()
    ]
    return {
        FIELD_SHAPE: ((EPISODE, IRREGULAR_FIELD, SHAPE_AXIS), np.array(table).swapaxes(0, 1)),
        IRREGULAR_FIELD: np.array(list(irregular), object),
        SHAPE_AXIS: np.array(["ndim", *(f"size{axis}" for axis in range(width))], object),
    }


def _is_a_collection(selection: Tracks) -> bool:
    """All its episodes, whole and in order, so that its stored arrays serve as they are."""
    table = selection.table
    if len(selection.pins) > 1 or any(selection.views):
        return False
    (pinned,) = selection.pins.values()
    return np.array_equal(table["episode_index"], np.arange(pinned.pin.version.episodes))


def _labels(dimensions: Dimensions) -> dict[str, Any]:
    return {dim: np.array(labels, object) for dim, labels in dimensions.labels.items()}


def _chunk_rows(source: _Rows | Joined | StoredArray) -> int:
    """A power of two, so that variables of different widths share boundaries."""
    fitting = _CHUNK_BYTES // max(1, math.prod(source.shape[1:]) * source.dtype.itemsize)
    return min(_CHUNK_ROWS, 1 << max(0, fitting.bit_length() - 1))


def _of_episode(values: np.ndarray, ends: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return values[np.searchsorted(ends, frames, "right")]


def _frame_index(starts: np.ndarray, ends: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return frames - _of_episode(starts, ends, frames)


def _video_frames(episode: Track, suffix: str, rows: np.ndarray) -> np.ndarray:
    return np.stack(list(episode.stored.video_frames(suffix, rows.tolist())))
