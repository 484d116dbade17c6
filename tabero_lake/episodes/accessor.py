"""`.tabero` on Datasets and DataArrays: what xarray lacks for episodes that are joined along `frame`.

Importing this module registers it. It needs only coordinates, so it also serves the catalog's Datasets.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial, partialmethod
from typing import Any, Generic, NamedTuple, TypeVar

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from tabero_lake.errors import EpisodeIndexError, UsageError
from tabero_lake.runtime.cluster import batches
from tabero_lake.store.dimensions import EPISODE, FRAME

EPISODE_ROW, STEP, PHASE = "episode_row", "step", "phase"
_CHUNK_VALUES = 2**21

Data = TypeVar("Data", xr.Dataset, xr.DataArray)
Kernel = Callable[[np.ndarray], np.ndarray]


class Runs(NamedTuple):
    """Each stretch of frames that belongs to one episode: its row of the episode table, and its place."""

    rows: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, data: xr.Dataset | xr.DataArray) -> Runs:
        if "frame_index" not in data.coords or data["frame_index"].dims != (FRAME,) or not data.sizes[FRAME]:
            raise UsageError("expected some frames of a lake's Dataset, with their coordinates")
        # One episode's Dataset has neither coordinate, and in a collection's the index is the row.
        key = next((name for name in (EPISODE_ROW, "episode_index") if name in data.coords), None)
        rows = data[key].to_numpy() if key else np.zeros(data.sizes[FRAME], np.int64)
        starts = np.flatnonzero(np.concatenate([[True], rows[1:] != rows[:-1]]))
        return cls(rows[starts], starts, np.diff(starts, append=len(rows)))


@xr.register_dataset_accessor("tabero")
@xr.register_dataarray_accessor("tabero")
class Episodes(Generic[Data]):
    """Operations that keep episodes apart. They are lazy unless the values are in memory already."""

    def __init__(self, data: Data) -> None:
        self._data: Data = data

    def sel(self, episodes: Any) -> Data:
        """Some episodes with their frames: by their rows of the episode table, or by a mask with a value for each.

        The coordinate `episode` then holds those rows, and `frame_start` follows the new order.
        """
        runs = self._runs()
        rows = _chosen_rows(episodes, runs.rows)
        found = pd.Index(runs.rows).get_indexer(rows)
        if (found < 0).any():
            raise EpisodeIndexError(f"there is no frame of the episode in row {rows[found < 0][0]}")
        if len(set(found)) < len(found):
            raise UsageError("an episode can be chosen only once")
        lengths = runs.lengths[found]
        starts = np.cumsum(lengths) - lengths
        frames = np.repeat(runs.starts[found] - starts, lengths) + np.arange(lengths.sum())
        chosen = _along_episode(self._data, rows).isel({FRAME: frames})
        places = {"frame_start": (EPISODE, starts), "num_frames": (EPISODE, lengths)}
        return chosen.assign_coords({name: place for name, place in places.items() if name in chosen.coords})

    def shift(self, frames: int = 1) -> Data:
        """Each frame gets the value from `frames` earlier in its episode (later, if negative), or NaN."""
        return self._by_frame(partial(_shift, _whole("frames", frames)))

    def diff(self, frames: int = 1) -> Data:
        """The change since `frames` earlier in the episode. It keeps every frame, with NaN at each start."""
        return self._by_frame(partial(_diff, _whole("frames", frames)))

    def rolling(self, frames: int, *, min_periods: int | None = None, center: bool = False) -> Rolling[Data]:
        """Windows that stop at an episode's ends, as in `rolling(5).mean()`. The options are xarray's."""
        _whole("frames", frames, 1)
        return Rolling(self, {FRAME: frames, "min_periods": min_periods, "center": center})

    def padded(self, fill_value: Any = np.nan) -> Data:
        """Along (episode, step) in place of `frame`, with `fill_value` after each episode's end."""
        steps = int(self._runs().lengths.max())
        return self._by_episode(partial(_pad, steps, fill_value), STEP, np.arange(steps))

    def phase(self, points: int = 101, *, method: str = "linear") -> Data:
        """Along (episode, phase): each episode stretched so that its first frame is at 0 and its last at 1.

        `method` is "linear", or "nearest", which suits rotations, flags and pictures.
        """
        _whole("points", points, 2)
        if method not in ("linear", "nearest"):
            raise UsageError(f"method is 'linear' or 'nearest'; found {method!r}")
        return self._by_episode(partial(_stretch, points, method), PHASE, np.linspace(0, 1, points))

    def _runs(self) -> Runs:
        runs = Runs.of(self._data)
        if len(np.unique(runs.rows)) < len(runs.rows):
            raise UsageError("the frames of each episode must lie together; reorder the result instead")
        return runs

    def _even_runs(self) -> Runs:
        runs = self._runs()
        steps = np.delete(np.diff(self._data["frame_index"].to_numpy()), runs.starts[1:] - 1)
        if len(np.unique(steps)) > 1:
            raise UsageError(
                "these frames have gaps within an episode; work on whole ones, and select from the result"
            )
        return runs

    def _by_frame(self, kernel: Kernel) -> Data:
        lengths = self._even_runs().lengths

        def apply(array: xr.DataArray) -> xr.DataArray:
            if FRAME not in array.dims or array.dtype.kind not in "biufc":
                return array
            ordered = array.variable.transpose(FRAME, ...)
            result = xr.Variable(ordered.dims, _each_episode(kernel, ordered, lengths, None), array.attrs)
            return xr.DataArray(result.transpose(*array.dims), array.coords, name=array.name)

        data = self._data
        if isinstance(data, xr.DataArray):
            return apply(data)
        return data.assign({name: apply(array).variable for name, array in data.items()})

    def _by_episode(self, kernel: Kernel, dim: str, labels: np.ndarray) -> Data:
        runs, data = self._even_runs(), self._data
        if dim in data.dims or dim in data.coords or (isinstance(data, xr.Dataset) and dim in data):
            raise UsageError(f"the name {dim!r} is taken; rename that variable first")
        coords: dict[Hashable, Any] = {EPISODE: runs.rows, dim: labels, "num_frames": (EPISODE, runs.lengths)}
        for name, coord in data.coords.items():
            if coord.dims == (FRAME,) and name not in (FRAME, "frame_index"):
                values = coord.to_numpy()
                if pd.Index(np.repeat(values[runs.starts], runs.lengths)).equals(pd.Index(values)):
                    coords[name] = (EPISODE, values[runs.starts], coord.attrs)

        def apply(variable: xr.Variable) -> xr.Variable:
            ordered: xr.Variable = variable.transpose(FRAME, ...)
            values = _each_episode(kernel, ordered, runs.lengths, len(labels))
            return xr.Variable((EPISODE, dim, *ordered.dims[1:]), values, variable.attrs)

        if isinstance(data, xr.DataArray):
            others = {name: coord for name, coord in data.coords.items() if FRAME not in coord.dims}
            return xr.DataArray(apply(data.variable), others | coords, name=data.name)
        rest = _along_episode(data.drop_dims(FRAME), runs.rows).drop_vars("frame_start", errors="ignore")
        changed = {name: apply(array.variable) for name, array in data.items() if FRAME in array.dims}
        return rest.assign_coords(coords).assign(changed)


class Rolling(Generic[Data]):
    """Has xarray's reductions: `mean`, `sum`, `min`, `max`, `std`, `var`, `median` and `count`."""

    def __init__(self, episodes: Episodes[Data], options: dict[str, Any]) -> None:
        self._episodes: Episodes[Data] = episodes
        self._options = options

    def _reduce(self, how: str, **options: Any) -> Data:
        return self._episodes._by_frame(partial(_roll, self._options, how, options))

    mean = partialmethod(_reduce, "mean")
    sum = partialmethod(_reduce, "sum")
    min = partialmethod(_reduce, "min")
    max = partialmethod(_reduce, "max")
    std = partialmethod(_reduce, "std")
    var = partialmethod(_reduce, "var")
    median = partialmethod(_reduce, "median")
    count = partialmethod(_reduce, "count")


def in_whole_episodes(variable: xr.Variable, groups: Sequence[Sequence[int]]) -> da.Array:
    """A variable whose first axis is `frame`, with a Dask chunk for each group of episode lengths."""
    return (
        variable.to_base_variable()
        .chunk({FRAME: tuple(map(sum, groups)), **dict.fromkeys(variable.dims[1:], -1)})
        .data
    )


def _each_episode(kernel: Kernel, variable: xr.Variable, lengths: np.ndarray, steps: int | None) -> Any:
    """The kernel's results joined along `frame`, or stacked if each has `steps` rows."""
    join = np.stack if steps else np.concatenate
    if variable._in_memory:
        return _apply(kernel, join, variable.to_numpy(), lengths)
    row = variable.shape[1:]
    rows = _CHUNK_VALUES // max(1, math.prod(row))
    groups = batches(lengths.tolist(), np.maximum(lengths, steps or 0), rows)
    leading = tuple(map(len if steps else sum, groups))
    dtype = kernel(np.zeros((2,) + (1,) * len(row), variable.dtype)).dtype
    axes = tuple(range(variable.ndim))
    result = da.blockwise(
        partial(_apply, kernel, join),
        (0, -1, *axes[1:]) if steps else axes,
        *(in_whole_episodes(variable, groups), axes),
        *(da.from_array(lengths, (tuple(map(len, groups)),)), (0,)),
        new_axes={-1: steps} if steps else None,
        adjust_chunks={0: leading},
        align_arrays=False,
        token="episodes" + getattr(kernel, "func", kernel).__name__,
        meta=np.empty((0,) * (variable.ndim + bool(steps)), dtype),
    )
    # `to_zarr` needs chunks of one size.
    return result.rechunk({0: max(leading)})


def _apply(kernel: Kernel, join: Any, values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return join([kernel(episode) for episode in np.split(values, np.cumsum(lengths)[:-1])])


def _inexact(values: np.ndarray) -> np.ndarray:
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)


def _shift(frames: int, values: np.ndarray) -> np.ndarray:
    shifted = np.roll(_inexact(values), frames, axis=0)
    shifted[slice(frames) if frames >= 0 else slice(frames, None)] = np.nan
    return shifted


def _diff(frames: int, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return values - _shift(frames, values)
    # Clocks in nanoseconds are too large for a float, though their differences are not.
    exact = values.astype(np.int64)
    return (exact - np.roll(exact, frames, axis=0)) + _shift(frames, np.zeros(values.shape))


def _roll(window: dict[str, Any], how: str, options: dict[str, Any], values: np.ndarray) -> np.ndarray:
    # Missing frames after the end change no result, and let a window be longer than its episode.
    frames = _pad(len(values) + window[FRAME], np.nan, values)
    array = xr.DataArray(frames, dims=(FRAME, *map(str, range(1, values.ndim))))
    return getattr(array.rolling(**window), how)(**options).to_numpy()[: len(values)]


def _pad(steps: int, fill_value: Any, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "biufc" and not isinstance(fill_value, str):
        dtype = np.result_type(values.dtype, np.min_scalar_type(fill_value))
        dtype = np.result_type(dtype, np.float32) if dtype.kind == "f" else dtype
    else:
        dtype = np.dtype(object)
    padded = np.full((steps, *values.shape[1:]), fill_value, dtype)
    padded[: len(values)] = values[:steps]
    return padded


def _stretch(points: int, method: str, values: np.ndarray) -> np.ndarray:
    places = np.arange(points) * (len(values) - 1) / (points - 1)
    if method == "nearest" or values.dtype.kind not in "biufc":
        return values[np.rint(places).astype(int)]
    before, after = (
        _inexact(values[np.floor(places).astype(int)]),
        _inexact(values[np.ceil(places).astype(int)]),
    )
    share = (places % 1).reshape(-1, *(1,) * (values.ndim - 1))
    with np.errstate(invalid="ignore"):
        return np.where(share == 0, before, before + share * (after - before)).astype(before.dtype)


def _chosen_rows(episodes: Any, present: np.ndarray) -> np.ndarray:
    if isinstance(episodes, pd.Series) and pd.api.types.is_bool_dtype(episodes):
        # The table may have been sorted, and its index still tells each value's row.
        if not episodes.index.is_monotonic_increasing and not np.array_equal(
            np.sort(episodes.index), np.sort(present)
        ):
            raise UsageError(
                "the mask's index does not hold the rows of these episodes; take it from their table"
            )
        episodes = episodes.sort_index().fillna(False).to_numpy(bool)
    chosen = np.atleast_1d(np.asarray(episodes))
    if chosen.ndim > 1 or (chosen.size and chosen.dtype.kind not in "biu"):
        raise UsageError(
            f"episodes are chosen by rows of the table, or by a mask; found {type(episodes).__name__}"
        )
    if chosen.dtype != bool:
        return chosen.astype(np.int64)
    if len(chosen) != len(present):
        raise UsageError(f"the mask has {len(chosen)} values, for {len(present)} episodes")
    rows = np.sort(present)
    if isinstance(episodes, xr.DataArray) and (dim := episodes.dims[0]) in episodes.indexes:
        labels = episodes[dim].to_numpy()
        if not np.array_equal(np.sort(labels), rows):
            raise UsageError(
                f"the mask's {dim} does not hold the rows of these episodes; group by {EPISODE_ROW!r}"
            )
        rows = labels
    return rows[chosen]


def check_episodes_uncut(data: xr.Dataset | xr.DataArray, needed: int = 0) -> None:
    """Without an index, a place along `episode` is a row of the table only while none is left out."""
    if EPISODE not in data.dims or EPISODE in data.indexes:
        return
    frames = data["num_frames"].to_numpy() if {"frame_start", "num_frames"} <= set(data.coords) else None
    moved = frames is not None and not np.array_equal(data["frame_start"], np.cumsum(frames) - frames)
    if moved or needed > data.sizes[EPISODE]:
        raise UsageError(
            "choose episodes together with their frames by `.tabero.sel`, not along episode alone"
        )


def _along_episode(data: Data, rows: np.ndarray) -> Data:
    """The variables along `episode`, for these rows of the table."""
    if EPISODE not in data.dims:
        return data
    check_episodes_uncut(data, rows.max(initial=-1) + 1)
    if EPISODE not in data.indexes:
        data = data.assign_coords({EPISODE: np.arange(data.sizes[EPISODE])})
    return data.sel({EPISODE: rows})


def _whole(name: str, value: object, least: int | None = None) -> int:
    if not isinstance(value, int | np.integer) or (least is not None and value < least):
        limit = "" if least is None else f" from {least}"
        raise UsageError(f"{name} must be a whole number{limit}; found {value!r:.60}")
    return int(value)
