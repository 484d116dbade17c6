"""The safety series of a Dataset that does not say which lake it came from, such as a saved copy.

Signals that a user named are unknown there, so each is taken from the variable that usually holds it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

import dask.array as da
import numpy as np
import xarray as xr

from tabero_lake.episodes.accessor import Runs, in_whole_episodes
from tabero_lake.errors import MissingSignal, UsageError, warn
from tabero_lake.physics.deformation import asset_of
from tabero_lake.runtime.cluster import batches
from tabero_lake.store.dimensions import FRAME

Kernel = Callable[[np.ndarray], np.ndarray]
_CHUNK_VALUES = 2**22
# The last part of each signal's usual variables, and the shape of a frame. None is the axis that may be padded.
_USUAL: dict[str, tuple[str, tuple[int | None, ...]]] = {
    "markers": (".gripper_marker_motion", (2, 2, None, 2)),
    "net_force": (".gripper_net_force", (None, 2, 3)),
    "fem_bbox": (".fem_bbox_dims", (3,)),
    "fem_nodes": (".nodal_pos_w", (None, 3)),
}


def measure(ds: xr.Dataset, signal: str, variable: str | None, kernel: Kernel, columns: int) -> da.Array:
    """(frame, column). Each frame takes the first of the variables that is not filled there."""
    ending, shape = _USUAL[signal]
    names = sorted(str(name) for name in ds.data_vars if str(name).endswith(ending))
    names = [variable] if variable else [name for name in names if signal != "fem_nodes" or asset_of(name)]
    if not names:
        raise MissingSignal(f"the dataset has no variable that ends in {ending}")
    warn(f"this Dataset does not say which lake it came from, so {signal} is read from {names[0]}")
    lengths, results = Runs.of(ds).lengths, []
    for name in names:
        found = ds[name].variable
        fits = found.dims[:1] == (FRAME,) and found.ndim == 1 + len(shape)
        if not fits or any(size not in (None, has) for size, has in zip(shape, found.shape[1:], strict=True)):
            expected = ", ".join([FRAME, *(str(size or "n") for size in shape)])
            raise UsageError(
                f"{name} must be ({expected}), but is {dict(found.sizes)}; select from the result instead"
            )
        groups = batches(lengths.tolist(), lengths, _CHUNK_VALUES // math.prod(found.shape[1:]))
        blocks = in_whole_episodes(found, groups).blocks
        each = partial(_of_episodes, signal, kernel, columns)
        pieces = [
            blocks[number].map_blocks(
                each,
                group,
                drop_axis=range(1, found.ndim),
                new_axis=1,
                chunks=(sum(group), columns),
                meta=np.empty((0, 0)),
            )
            for number, group in enumerate(groups)
        ]
        results.append(da.concatenate(pieces))
    if signal == "fem_nodes":
        return da.stack(results).rechunk({0: -1}).map_blocks(_only_object, drop_axis=0, meta=np.empty((0, 0)))
    return reduce(lambda first, later: da.where(da.isnan(first), later, first), results)


def _of_episodes(
    signal: str, kernel: Kernel, columns: int, rows: np.ndarray, lengths: list[int]
) -> np.ndarray:
    result, shape = np.full((len(rows), columns), np.nan), _USUAL[signal][1]
    for stop, length in zip(np.cumsum(lengths), lengths, strict=True):
        values = rows[stop - length : stop]
        if np.isnan(values).all():
            continue
        if signal == "net_force":
            values = values[:, 0]
        elif None in shape:
            axis = 1 + shape.index(None)
            real = ~np.isnan(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).all(axis=1)
            values = values.take(range(np.flatnonzero(real)[-1] + 1), axis)
        result[stop - length : stop] = kernel(values).reshape(length, columns)
    return result


def _only_object(series: np.ndarray) -> np.ndarray:
    if (np.isfinite(series).sum(axis=0) > 1).any():
        raise UsageError("a scene holds several soft objects; give asset= one of them")
    return np.fmax.reduce(series)
