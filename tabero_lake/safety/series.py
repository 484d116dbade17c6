"""The safety measures for each frame, as lazy xarray objects.

Each function takes a collection's Dataset or one episode's. Dask and xarray are imported on use, because
workers import this package and need neither.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.errors import MissingSignal, UsageError, unknown_name
from tabero_lake.physics import tactile
from tabero_lake.physics.deformation import METRIC_ID, aligned_deformation, asset_of, bbox_change
from tabero_lake.runtime.cluster import batches
from tabero_lake.store.dimensions import EPISODE, FIELD_SHAPE, FRAME, IRREGULAR_FIELD, SHAPE_AXIS

if TYPE_CHECKING:
    import dask.array as da
    import xarray as xr

_CHUNK_VALUES = 2**22


def deformation(ds: xr.Dataset, *, asset: str | None = None) -> xr.Dataset:
    """The `rms` and `max` node displacement after rigid alignment to the episode's first frame.

    Both are in percent of that frame's bounding-box diagonal. Each episode uses the soft object that it has;
    where a scene holds several, `asset` must name one.
    """
    import dask.array as da
    import xarray as xr

    fields = {found: str(name) for name in ds.data_vars if (found := asset_of(str(name)))}
    if not fields:
        raise MissingSignal("the dataset has no FEM nodes (states.deformable_object.<asset>.nodal_pos_w)")
    if asset is not None and asset not in fields:
        raise UsageError(unknown_name("asset", asset, fields))
    episodes, lengths = _episodes(ds)
    chosen = fields.values() if asset is None else [fields[asset]]
    counts = {name: _row_lengths(ds, name, episodes) for name in chosen}
    if (np.sum([count > 0 for count in counts.values()], axis=0) > 1).any():
        raise UsageError(f"a scene holds several soft objects; give asset= one of {', '.join(fields)}")

    each = [_by_episode(_aligned, 2, _field(ds, name, (None, 3)), lengths, counts[name]) for name in counts]
    values = functools.reduce(da.fmax, each)
    attrs = {"units": "%", "metric_id": METRIC_ID}
    series = {name: (FRAME, values[:, column], attrs) for column, name in enumerate(("rms", "max"))}
    return xr.Dataset(series, _frame_coords(ds))


def bbox_delta(ds: xr.Dataset) -> xr.DataArray:
    """The Euclidean change of the soft object's bounding-box size since the episode's first frame."""
    import xarray as xr

    sizes = _observation(ds, "fem_bbox_dims", (3,))
    _, lengths = _episodes(ds)
    values = _by_episode(bbox_change, 1, sizes, lengths, np.full_like(lengths, 3))[:, 0]
    return xr.DataArray(values, _frame_coords(ds), FRAME, "bbox_delta", {"units": "m"})


def marker_displacement(ds: xr.Dataset) -> xr.DataArray:
    """The mean length of each finger's marker displacements."""
    markers = _observation(ds, "gripper_marker_motion", (2, 2, None, 2))
    series = _by_frame(tactile.finger_marker_displacement, markers, axes=3)
    return series.rename("marker_displacement").assign_attrs(units="pixel")


def contact_forces(ds: xr.Dataset) -> xr.Dataset:
    """The `squeeze`, the `applied_force` and whether there is `contact`, from the newest force reading."""
    import xarray as xr

    forces = _observation(ds, "gripper_net_force", (None, 2, 3))
    newest = forces.isel({forces.dims[1]: 0}, drop=True)
    applied = _by_frame(tactile.applied_force, newest, axes=2, kept=1)
    return xr.Dataset(
        {
            "squeeze": _by_frame(tactile.squeeze, newest, axes=2).assign_attrs(units="N"),
            "applied_force": applied.assign_attrs(units="N"),
            "contact": _by_frame(tactile.in_contact, newest, axes=2, dtype=bool),
        }
    )


def _field(ds: xr.Dataset, name: str, row_shape: tuple[int | None, ...]) -> xr.DataArray:
    field = ds[name]
    fits = field.dims[:1] == (FRAME,) and field.ndim == 1 + len(row_shape)
    if not fits or any(
        size not in (None, found) for size, found in zip(row_shape, field.shape[1:], strict=True)
    ):
        expected = ", ".join([FRAME, *(str(size or "n") for size in row_shape)])
        raise UsageError(
            f"{name} must be ({expected}), but is {dict(field.sizes)}; select from the result instead"
        )
    return field.drop_attrs(deep=False)


def _observation(ds: xr.Dataset, name: str, row_shape: tuple[int | None, ...]) -> xr.DataArray:
    """The field under obs, or its copy for the episodes that have only that."""
    names = [full for full in (f"obs.{name}", f"soft_extras.{name}") if full in ds]
    if not names:
        raise MissingSignal(f"the dataset has neither obs.{name} nor soft_extras.{name}")
    field = _field(ds, names[0], row_shape)
    if len(names) > 1 and _is_irregular(ds, names[0]) and ds[names[1]].shape == field.shape:
        return field.fillna(field.copy(data=ds[names[1]].data))
    return field


def _is_irregular(ds: xr.Dataset, name: str) -> bool:
    return FIELD_SHAPE in ds.coords and name in ds.indexes[IRREGULAR_FIELD]


def _frame_coords(ds: xr.Dataset) -> dict[str, xr.Variable]:
    return {str(name): coord.variable for name, coord in ds.coords.items() if coord.dims == (FRAME,)}


def _episodes(ds: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The index and the length of each run of frames that belongs to one episode."""
    import dask.array as da

    if "frame_index" not in ds.coords or ds["frame_index"].dims != (FRAME,) or not ds.sizes[FRAME]:
        raise UsageError("expected the frames of Collection.dataset() or Collection.episode()")
    frames = da.asarray(ds["frame_index"].data).rechunk(_CHUNK_VALUES)
    episodes = da.zeros_like(frames)
    if "episode_index" in ds.coords:
        episodes = da.asarray(ds["episode_index"].data).rechunk(_CHUNK_VALUES)
    starts = da.concatenate([np.array([True]), episodes[1:] != episodes[:-1]])
    places, indices, firsts = da.compute(da.flatnonzero(starts), episodes[starts], frames[starts])
    if firsts.any():
        raise UsageError(
            "this measure compares with each episode's first frame, which the selection lacks; "
            "pass whole episodes, and select from the result"
        )
    return indices, np.diff(places, append=ds.sizes[FRAME])


def _row_lengths(ds: xr.Dataset, name: str, episodes: np.ndarray) -> np.ndarray:
    """Each episode's true size of the field's second axis, without padding; -1 where it lacks the field."""
    if not _is_irregular(ds, name):
        return np.full_like(episodes, ds[name].shape[1])
    starts = np.atleast_1d(ds["frame_start"])
    unbroken = np.array_equal(starts, np.cumsum(ds["num_frames"].values) - ds["num_frames"].values)
    if not unbroken or episodes.max() >= ds.sizes.get(EPISODE, 0):
        raise UsageError(f"{name} differs between episodes, so select along frame only, not along episode")
    return ds[FIELD_SHAPE].sel({IRREGULAR_FIELD: name, SHAPE_AXIS: "size1"}).values[episodes]


def _aligned(nodes: np.ndarray) -> np.ndarray:
    return np.column_stack(aligned_deformation(nodes))


def _by_episode(
    kernel: Callable[[np.ndarray], np.ndarray],
    columns: int,
    field: xr.DataArray,
    lengths: np.ndarray,
    row_lengths: np.ndarray,
) -> da.Array:
    """(frame, column): the kernel's result for each episode, in chunks of whole episodes."""
    import dask.array as da

    runs = batches(lengths.tolist(), lengths, _CHUNK_VALUES // math.prod(field.shape[1:]))
    chunks = tuple(map(sum, runs))
    rows = da.asarray(field.data).rechunk((chunks, *field.shape[1:]))
    shapes = da.from_array(np.column_stack([lengths, row_lengths]), (tuple(map(len, runs)), 2))
    return da.blockwise(
        functools.partial(_apply_to_episodes, kernel, columns),
        "tc",
        *(rows, "tnx"[: rows.ndim], shapes, "ts"),
        new_axes={"c": columns},
        adjust_chunks={"t": chunks},
        align_arrays=False,
        concatenate=True,
        meta=np.empty((0, 0)),
    )


def _apply_to_episodes(
    kernel: Callable[[np.ndarray], np.ndarray], columns: int, rows: np.ndarray, shapes: np.ndarray
) -> np.ndarray:
    result = np.full((len(rows), columns), np.nan)
    for stop, (length, row_length) in zip(np.cumsum(shapes[:, 0]), shapes, strict=True):
        if row_length > 0:
            frames = slice(stop - length, stop)
            result[frames] = kernel(rows[frames, :row_length]).reshape(length, columns)
    return result


def _by_frame(
    kernel: Callable[[np.ndarray], np.ndarray],
    field: xr.DataArray,
    axes: int,
    kept: int = 0,
    dtype: type = float,
) -> xr.DataArray:
    """The kernel consumes the field's last `axes`, and returns the last `kept` of them."""
    import xarray as xr

    return xr.apply_ufunc(
        kernel,
        field.chunk(dict.fromkeys(field.dims[1:], -1)),
        input_core_dims=[field.dims[-axes:]],
        output_core_dims=[field.dims[field.ndim - kept :]],
        dask="parallelized",
        output_dtypes=[dtype],
        keep_attrs=False,
    )
