"""A set as stock readers see it: its table, and a Dataset of its own frames for which next to nothing is copied.

One listing lays the arrays of its collections end to end, and a small group says which of those rows are the set's.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import xarray as xr

from tabero_lake.episodes.datasets import selection_dataset
from tabero_lake.episodes.scope import Part, Scope
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.runtime.cluster import Runner
from tabero_lake.store.dimensions import EPISODE, FRAME
from tabero_lake.store.episode_table import write_table
from tabero_lake.store.groups import GroupWriter
from tabero_lake.store.job import Job
from tabero_lake.store.listings import File
from tabero_lake.store.placement import rows_shape
from tabero_lake.store.repository import Repository
from tabero_lake.store.shards import SHARD_ROWS, STREAM_SHARD_ROWS, StoredArray
from tabero_lake.store.snapshot import TABLE
from tabero_lake.store.state import DATA, SET_GROUPS, SETS, State

LEFT_OUT = "left_out"
_STORED = "stored_"  # before a leading dimension, that of all the collections' rows
# A variable that cannot be pointed at is copied, if it is narrow or small.
_COPIED_ROW_BYTES, _COPIED_BYTES = 1024, 64 * 2**20


def show_set(job: Job, state: State, name: str) -> None:
    """Within a commit."""
    frozen, parent = state.sets[name], f"{SETS}/{name}"
    part = Part(name, {each: job.open_pin(each, pin) for each, pin in frozen.pins.items()}, frozen)
    tracks = Tracks(Scope(Repository(job.root, Runner(workers=1), job.rules), [part]))
    job.own(parent)
    with warnings.catch_warnings(action="ignore"):  # they are for whoever reads it
        if not frozen.data:
            with suppress(UsageError, Unsupported):  # its fields have no common type
                folder = job.file(parent, "frames")
                frozen.chunks = _Frames(tracks, job, f"{parent}/{folder}").write()
                frozen.data = folder
        file = job.file(parent, f"shown.{TABLE}")
        frozen.shown = write_table(job.root / DATA / parent, file, tracks.table, frozen.shown, frozen.table)


class _Frames:
    def __init__(self, tracks: Tracks, job: Job, folder: str) -> None:
        self._tracks, self._dataset = tracks, selection_dataset(tracks, chunks=None)
        self._data, self._rows = (
            GroupWriter(job.root / DATA, f"{folder}/{part}", as_folder=False) for part in SET_GROUPS
        )
        self._examples = tracks.examples

    def write(self) -> dict[str, int]:
        """Returns the rows of a Dask chunk along each leading dimension."""
        dataset, left_out = self._dataset, []
        for name, variable in dataset.variables.items():
            is_field = name in dataset.data_vars
            if not (is_field and self._point_at(str(name), variable)) and not self._copy(
                str(name), variable, is_field
            ):
                left_out.append(str(name))
        attrs = {"coordinates": " ".join(str(name) for name in dataset.coords if name not in dataset.dims)}
        self._data.finish(attrs | ({LEFT_OUT: " ".join(left_out)} if left_out else {}))
        self._rows.finish({})
        chunks: dict[str, int] = {}
        for snapshot in self._tracks.snapshots.values():
            for dim, rows in snapshot.chunks.items():
                chunks |= (
                    {dim: min(rows, chunks.get(dim, rows))} if _STORED + dim in self._rows.arrays else {}
                )
        return chunks

    def _point_at(self, name: str, variable: xr.Variable) -> bool:
        arrays = self._arrays(name, variable)
        if not arrays or len({array.spec._replace(shape=array.shape[1:]) for array in arrays.values()}) > 1:
            return False
        dim, spec = str(variable.dims[0]), next(iter(arrays.values())).spec
        starts, total = self._starts(dim, arrays)
        for collection, array in arrays.items():
            shards = self._tracks.snapshots[collection].group.files
            for shard in (shard for shard in range(array.spec.shards) if shard in array.held):
                path, checksum = shards[f"{name}/{spec.key(shard)}"]
                key = f"{name}/{spec.key(starts[collection] // spec.shard + shard)}"
                self._data.files[key] = File(f"{collection}/{path}", checksum)
        # The shape may cut off padding that only other episodes need.
        whole = spec._replace(shape=(total, *spec.shape[1:]))
        self._data.declare(name, whole, [_STORED + dim, *map(str, variable.dims[1:])], variable.attrs)
        self._data.arrays[name]["shape"] = [total, *variable.shape[1:]]
        if _STORED + dim not in self._rows.arrays:
            self._rows.add(_STORED + dim, [dim], np.concatenate(list(self._row_numbers(name, dim, starts))))
        return True

    def _arrays(self, name: str, variable: xr.Variable) -> dict[str, StoredArray]:
        """By collection, the array that holds the variable's very rows. Empty unless each that has the field does."""
        dim, found = variable.dims[0], {}
        for example in (each for each in self._examples if name in each.fields):
            field, group = example.fields[name], self._tracks.snapshots[example.collection].group
            _, placement, array = example.stored.storage.variables[field.path]
            leading = {"frame": FRAME, "stream": group.metadata[name]["dimension_names"][0]}.get(
                placement, EPISODE
            )
            fits = (
                leading == dim and array.ndim == variable.ndim and _boundary(leading) % array.spec.shard == 0
            )
            if array is not group.arrays[name] or not fits or not _is_as_recorded(example, name):
                return {}
            found[example.collection] = array
        return found

    def _starts(self, dim: str, arrays: dict[str, StoredArray]) -> tuple[dict[str, int], int]:
        """Each collection's first row, which lies on a boundary of every array's shards, and the rows of all."""
        starts, total = {}, 0
        for collection, pinned in self._tracks.pins.items():
            usual = {FRAME: pinned.pin.version.frames, EPISODE: pinned.pin.version.episodes}
            rows = usual.get(dim, arrays[collection].shape[0] if collection in arrays else 0)
            starts[collection], total = total, total + math.ceil(rows / _boundary(dim)) * _boundary(dim)
        return starts, total

    def _row_numbers(self, name: str, dim: str, starts: dict[str, int]) -> Iterator[np.ndarray]:
        for track in self._tracks:
            first, stored = starts[track.collection], track.stored
            if dim == FRAME:
                yield first + stored.frame_start + track.recorded_frames
            elif dim == EPISODE:
                yield np.array([first + stored.index])
            elif (field := track.fields.get(name)) and field.clock and track.view:
                yield first + stored.first_row(field.path) + track.rows_in_view(name)
            elif field:
                yield first + stored.first_row(field.path) + np.arange(rows_shape(field.shape, "stream")[0])

    def _copy(self, name: str, variable: xr.Variable, is_field: bool) -> bool:
        row_bytes = variable.nbytes // max(1, len(variable))
        fits = row_bytes <= _COPIED_ROW_BYTES or variable.nbytes <= _COPIED_BYTES
        is_text = all(
            each.fields[name].type.startswith("text") for each in self._examples if name in each.fields
        )
        if is_field and not (fits and (variable.dtype.kind in "biufc" or is_text)):
            return False
        try:
            dims = list(map(str, variable.dims))
            self._data.add_rows(
                name, dims, variable.shape, variable.dtype, partial(_rows, variable), variable.attrs
            )
        except Unsupported:  # such as deltas that cannot be composed
            del self._data.arrays[name]
            return False
        return True


def _boundary(dim: str) -> int:
    return SHARD_ROWS if dim in (FRAME, EPISODE) else STREAM_SHARD_ROWS


def _rows(variable: xr.Variable, rows: slice) -> np.ndarray:
    values = variable[rows].to_numpy()
    if values.dtype != object:
        return values
    return np.vectorize(lambda each: each.decode() if isinstance(each, bytes) else each, [object])(values)


def _is_as_recorded(episode: Track, name: str) -> bool:
    """A view composes some fields, and cuts those that have a row more than frames."""
    if not episode.view or episode.fields[name].role == "episode":
        return True
    if not episode.fields[name].per_frame:
        return name not in episode.kind.extra
    with suppress(Unsupported):
        recipe = episode.recipe(name)
        return recipe.holder == "field" or (
            episode.view.step == 1 and not (recipe.merge and recipe.merge.outcome)
        )
    return False
