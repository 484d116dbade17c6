"""The safety measures for each frame, as lazy xarray objects.

Each function takes the Dataset of a collection, a selection or an episode, or the catalog's. The values come from
that Dataset, and the lake says which of its variables holds each signal, as it does for the safety job. A
`variable` is read as it is instead. Dask and
xarray are imported on use, because workers import this package and need neither.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tabero_lake.episodes.signals import readable
from tabero_lake.episodes.track import Track
from tabero_lake.errors import MissingSignal, UsageError, unknown_name
from tabero_lake.model import axes
from tabero_lake.model.fields import Axis
from tabero_lake.physics import tactile
from tabero_lake.physics.deformation import METRIC_ID, aligned_deformation, asset_of, bbox_change
from tabero_lake.runtime.cluster import batches
from tabero_lake.store.dimensions import FIELD_SHAPE, FRAME

if TYPE_CHECKING:
    import dask.array as da
    import xarray as xr

_CHUNK_VALUES = 2**22
# The shape of a frame of each signal. None is the axis that may be padded.
_SHAPES: dict[str, tuple[int | None, ...]] = {
    "markers": (2, 2, None, 2),
    "net_force": (None, 2, 3),
    "fem_bbox": (3,),
    "fem_nodes": (None, 3),
}


class _Measure(NamedTuple):
    signal: str
    kernel: Callable[[np.ndarray], np.ndarray]
    columns: int
    free_axis: int | None = None  # of the field, from its end: the one that a user may have cut
    from_first_frame: bool = False
    variable: str | None = None  # read as it is, in place of the signal
    added: bool = False  # the user added that variable, so every episode has it


def deformation(ds: xr.Dataset, *, asset: str | None = None) -> xr.Dataset:
    """The `rms` and `max` node displacement after rigid alignment to the episode's first frame.

    Both are in percent of that frame's bounding-box diagonal. Each episode uses the soft object that it has;
    where a scene holds several, `asset` must name one.
    """
    import xarray as xr

    from tabero_lake.episodes.accessor import check_episodes_uncut

    frames = _Frames(ds)
    assets = {found: str(name) for name in ds.data_vars if (found := asset_of(str(name)))}
    if asset is not None and asset not in assets:
        raise UsageError(unknown_name("asset", asset, assets))
    for episode in frames.examples if asset is None else ():
        held = [name for name in assets.values() if name in episode.fields or frames.is_added(name)]
        if len(held) > 1 and "fem_nodes" not in episode.stored.named:
            raise UsageError(f"a scene holds several soft objects; give asset= one of {', '.join(assets)}")
    if FIELD_SHAPE in ds.coords:
        check_episodes_uncut(ds)
    variable = None if asset is None else assets[asset]
    added = variable is not None and frames.is_added(variable)
    values = frames.measure(_Measure("fem_nodes", _aligned, 2, -2, True, variable, added))
    attrs = {"units": "%", "metric_id": METRIC_ID}
    series = {name: (FRAME, values[:, column], attrs) for column, name in enumerate(("rms", "max"))}
    return xr.Dataset(series, frames.coords())


def bbox_delta(ds: xr.Dataset, *, variable: str | None = None) -> xr.DataArray:
    """The Euclidean change of the soft object's bounding-box size since the episode's first frame."""
    import xarray as xr

    frames = _Frames(ds, variable)
    values = frames.measure(_Measure("fem_bbox", bbox_change, 1, from_first_frame=True, variable=variable))
    return xr.DataArray(values[:, 0], frames.coords(), FRAME, "bbox_delta", {"units": "m"})


def marker_displacement(ds: xr.Dataset, *, variable: str | None = None) -> xr.DataArray:
    """The mean length of each finger's marker displacements."""
    import xarray as xr

    frames = _Frames(ds, variable)
    values = frames.measure(_Measure("markers", tactile.finger_marker_displacement, 2, -2, variable=variable))
    dims = FRAME, axes.FINGER.name
    return xr.DataArray(values, frames.coords(axes.FINGER), dims, "marker_displacement", {"units": "pixel"})


def contact_forces(ds: xr.Dataset, *, variable: str | None = None) -> xr.Dataset:
    """The `squeeze`, the `applied_force` and whether there is `contact`, from the newest force reading."""
    import xarray as xr

    frames = _Frames(ds, variable)
    values = frames.measure(_Measure("net_force", _forces, 5, -3, variable=variable))
    series = {
        "squeeze": (FRAME, values[:, 0], {"units": "N"}),
        "applied_force": ((FRAME, axes.XYZ.name), values[:, 1:4], {"units": "N"}),
        "contact": (FRAME, values[:, 4] == 1),
    }
    return xr.Dataset(series, frames.coords(axes.XYZ))


def _aligned(nodes: np.ndarray) -> np.ndarray:
    return np.column_stack(aligned_deformation(nodes))


def _forces(forces: np.ndarray) -> np.ndarray:
    return np.column_stack(
        [tactile.squeeze(forces), tactile.applied_force(forces), tactile.in_contact(forces)]
    )


class _Frames:
    """The frames of a Dataset, and the episodes that they came from. A `variable` is read without asking those."""

    def __init__(self, ds: xr.Dataset, variable: str | None = None) -> None:
        from tabero_lake.episodes.accessor import Runs
        from tabero_lake.episodes.datasets import origin_of
        from tabero_lake.episodes.joined import Kinds

        self._ds, self._runs, self._origin = ds, Runs.of(ds), [] if variable else origin_of(ds)
        rows, starts, _ = self._runs
        self._numbers = ds["frame_index"].to_numpy()
        kinds = Kinds(self._origin)
        if (
            rows.max() >= len(kinds.of)
            or (np.maximum.reduceat(self._numbers, starts) >= kinds.frames[rows]).any()
        ):
            # Its frames come from no known episodes, or from several Datasets.
            self._origin, kinds = [], Kinds([])
        self.examples = [kinds.examples[kind] for kind in np.unique(kinds.of[rows])] if kinds.examples else []
        self._others = kinds.examples

    def is_added(self, name: str) -> bool:
        return not any(name in episode.fields for episode in self._others)

    def coords(self, *labelled: Axis) -> dict[str, Any]:
        ds, coords = self._ds, {}
        for name, labels in labelled:
            # A user may have put them in another order.
            own = name in ds.indexes and sorted(ds.indexes[name]) == sorted(labels or ())
            coords[name] = ds[name].variable if own else np.array(labels, object)
        return {
            str(name): coord.variable for name, coord in ds.coords.items() if coord.dims == (FRAME,)
        } | coords

    def measure(self, measure: _Measure) -> da.Array:
        """(frame, column), in chunks of whole episodes; NaN where an episode lacks the signal."""
        import dask
        import dask.array as da

        from tabero_lake.episodes.accessor import in_whole_episodes

        rows, starts, lengths = self._runs
        numbers = self._numbers
        if measure.from_first_frame and numbers[starts].any():
            raise UsageError(
                "this measure compares with each episode's first frame, which the selection lacks; "
                "pass whole episodes, and select from the result"
            )
        variables = self._variables(measure) if self.examples else self._given_variable(measure)
        width = sum(math.prod(variable.shape[1:]) for variable in variables.values())
        groups = batches(lengths.tolist(), lengths, _CHUNK_VALUES // max(1, width))
        places = da.from_array(
            np.column_stack([np.repeat(rows if self.examples else range(len(rows)), lengths), numbers]),
            (tuple(map(sum, groups)), 2),
        )
        arguments: list[Any] = [dask.delayed(self._origin, traverse=False), None, places, ("t", "p")]
        for name, variable in variables.items():
            arguments += [
                in_whole_episodes(variable, groups),
                ("t", *(f"{name}{n}" for n in variable.dims[1:])),
            ]
        return da.blockwise(
            partial(_measure_chunk, measure, list(variables)),
            ("t", "c"),
            *arguments,
            new_axes={"c": measure.columns},
            align_arrays=False,
            concatenate=True,
            token=f"measure_{measure.signal}",
            meta=np.empty((0, 0)),
        ).rechunk({0: max(map(sum, groups))})

    def _given_variable(self, measure: _Measure) -> dict[str, xr.Variable]:
        """Without its lake, nothing says which variable holds a signal, or how that was corrected."""
        if not (name := measure.variable):
            option = "asset=NAME" if measure.signal == "fem_nodes" else "variable=NAME"
            raise MissingSignal(
                f"this Dataset no longer says which lake it came from, so pass {option} to say what holds "
                f"{measure.signal}; or pass the Dataset as it was opened, and select from the result"
            )
        if name not in self._ds:
            raise MissingSignal(unknown_name("variable", name, map(str, self._ds.data_vars)))
        found, shape = self._ds[name].variable, _SHAPES[measure.signal]
        sizes = zip_longest(shape, found.shape[1:], fillvalue=0)
        if found.dims[:1] != (FRAME,) or any(
            size != has and not (size is None and has) for size, has in sizes
        ):
            raise _misshapen(name, [size or "n" for size in shape], found)
        return {name: found}

    def _variables(self, measure: _Measure) -> dict[str, xr.Variable]:
        """Those along `frame` that hold the signal in some episode."""
        found = {}
        if not any(measure.variable or episode.signals.has(measure.signal) for episode in self._others):
            raise MissingSignal(
                f"the dataset has no {measure.signal}; name its field with "
                f"`tabero-lake signals {self._others[0].collection} --set {measure.signal}=FIELD`"
            )
        for episode in self.examples:
            if not (name := measure.variable or episode.signals.field_of(measure.signal)):
                continue
            if name not in self._ds and name not in episode.fields:
                continue  # the signal is computed from other names, which the lake has
            if name not in self._ds:
                raise MissingSignal(f"the dataset has no {name}, which holds the signal {measure.signal}")
            variable, field = self._ds[name].variable, episode.fields.get(name)
            if field and (
                not field.per_frame or episode.stored.storage.variables[field.path].placement != "frame"
            ):
                continue
            own = field.shape[1:] if field else variable.shape[1:]
            least = [1 if axis - len(own) == measure.free_axis else size for axis, size in enumerate(own)]
            sizes = zip(variable.shape[1:], least, strict=False)
            if (
                variable.dims[:1] != (FRAME,)
                or variable.ndim <= len(own)
                or any(has < needs for has, needs in sizes)
            ):
                raise _misshapen(name, own, variable)
            found[name] = variable
        return found


def _misshapen(name: str, row: Sequence[object], found: xr.Variable) -> UsageError:
    expected = ", ".join([FRAME, *map(str, row)])
    return UsageError(
        f"{name} must be ({expected}), but is {dict(found.sizes)}; select from the result instead"
    )


def _unpadded(signal: str, values: np.ndarray) -> np.ndarray:
    """Of one episode that has the variable."""
    if None not in (shape := _SHAPES[signal]):
        return values
    if signal == "net_force":
        return values[:, 0]
    axis = 1 + shape.index(None)
    real = ~np.isnan(np.moveaxis(values, axis, 0)).reshape(values.shape[axis], -1).all(axis=1)
    return values.take(range(np.flatnonzero(real)[-1] + 1), axis)


def _given(episode: Track, frames: np.ndarray, arrays: dict[str, np.ndarray]) -> Track:
    """The whole episode, with these frames of some fields taken from a Dataset."""
    whole = Track(episode.stored, episode.whole.row.copy(), episode.whole.derived)
    for name, given in arrays.items():
        if field := whole.fields.get(name):
            corner: tuple[Any, ...] = (slice(None), *map(slice, field.shape[1:]))
            given = given[corner + (0,) * (given.ndim - len(corner))]
        if not np.array_equal(frames, np.arange(whole.num_frames)):
            rows = np.full((whole.num_frames, *given.shape[1:]), np.nan, np.result_type(given, np.float32))
            # A measure may need the first frame, and a correction any other.
            needed = whole.num_frames if whole.stored.named else 1
            if field and field.shape[1:] == given.shape[1:]:
                rows[:needed] = whole.read(name, 0, needed)
            rows[frames], given = given, rows
        if not field or field.per_frame:
            whole.held[name] = given
    return whole


def _measure_chunk(
    measure: _Measure, names: list[str], origin: Sequence[Track], places: np.ndarray, *blocks: np.ndarray
) -> np.ndarray:
    result = np.full((len(places), measure.columns), np.nan)
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(places[:, 0])) + 1, len(places)]):
        arrays = {name: block[start:stop] for name, block in zip(names, blocks, strict=True)}
        if not len(origin):
            if not np.isnan(padded := arrays[names[0]]).all():
                result[start:stop] = measure.kernel(_unpadded(measure.signal, padded)).reshape(
                    stop - start, -1
                )
            continue
        episode = origin[int(places[start, 0])]
        frames = episode.recorded_frames[places[start:stop, 1]]
        given = _given(episode, frames, arrays)
        if measure.variable:
            known = measure.added or measure.variable in given.fields
            values = given.held.get(measure.variable) if known else None
        else:
            values = readable(given.signals, measure.signal).get(measure.signal)
        if values is not None:
            result[start:stop] = measure.kernel(values).reshape(len(values), -1)[frames]
    return result
