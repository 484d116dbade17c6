"""Users' own arrays. Each name is a Zarr group, and a result that says where each episode's rows are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tabero_lake.errors import Conflict, UsageError
from tabero_lake.model.views import OF_VIEW
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location
from tabero_lake.store.dimensions import EPISODE, FRAME
from tabero_lake.store.groups import Group, GroupWriter
from tabero_lake.store.job import Job
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.scratch import Rows, write_rows
from tabero_lake.store.shards import ArraySpec, StoredArray
from tabero_lake.store.state import ResultEntry, State

if TYPE_CHECKING:
    import pandas as pd

FIRST_ROW, ROWS = "first_row", "rows"
PER_EPISODE = "episode"  # the kind of an array that has one row for each episode


class Derived(NamedTuple):
    array: StoredArray
    units: str
    kind: str  # of an action, or PER_EPISODE

    @classmethod
    def open(cls, folder: Location, name: str, entry: ResultEntry) -> Derived:
        array = Group(folder / entry.holds[0], entry.about["checksum"]).arrays[name.removeprefix(OF_VIEW)]
        return cls(array, entry.about.get("units", ""), entry.about.get("kind", ""))


class DerivedRows(NamedTuple):
    of: Derived
    first_row: int
    span: range | None = None  # the recorded frames that it has rows for, unless that is all

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.of.array.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.of.array.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.of.array.read(self.first_row + start, self.first_row + stop)


def derived_rows(pinned: Pinned, name: str, table: pd.DataFrame | None) -> list[DerivedRows | None]:
    """For each row of a table of this name, where its values lie."""
    if table is None or name not in pinned.pin.results:
        return []
    stored = Derived.open(pinned.snapshot.folder, name, pinned.pin.results[name])
    return [
        DerivedRows(stored, first) if first >= 0 else None for first in table[FIRST_ROW].fillna(-1).tolist()
    ]


class Packed(NamedTuple):
    """A group that is written, and not yet published."""

    table: pd.DataFrame
    holds: list[str]
    about: dict[str, Any]


def repacked(
    job: Job,
    runner: Runner,
    holder: Pinned,
    name: str,
    table: pd.DataFrame,
    values: Sequence[Rows | None],
    about: dict[str, Any],
    owner: str = "",
) -> Packed:
    """A group of these values, a row of `table` for each, and of those that `holder` has of other episodes.

    Those of whole episodes lie along its version's `frame` axis; those of views lie end to end. None clears one.
    """
    import pandas as pd

    from tabero_lake.store.results import KEYS, aligned, filled, merged

    of_views, snapshot = name.startswith(OF_VIEW), holder.snapshot
    earlier = holder.stored(name) if of_views else holder.results(name)
    table = table.assign(values=pd.Series(list(values), table.index, object))
    if earlier is not None:
        earlier = earlier.assign(values=pd.Series(derived_rows(holder, name, earlier), earlier.index, object))
        both = merged(table, earlier[filled(earlier)])
        theirs = holder.pin.results[name].about
        if len(both) > len(table) and (
            odd := [key for key in ("units", "kind") if theirs.get(key) != about.get(key)]
        ):
            raise UsageError(
                f"{name.removeprefix(OF_VIEW)} is stored with the {odd[0]} {theirs.get(odd[0])!r} for other episodes; "
                "give the same, map them all, or remove it with `tabero-lake forget`"
            )
        table = both
    if of_views:
        lengths = table[ROWS].to_numpy(np.int64, na_value=0)
    else:
        table, lengths = aligned(table, snapshot), snapshot.table["num_frames"].to_numpy(np.int64)
    rows: list[Any] = [each if isinstance(each, tuple) else None for each in table["values"]]
    if not any(rows):
        return Packed(table, [], about)
    lengths = np.ones_like(lengths) if about.get("kind") == PER_EPISODE else lengths
    path = f"{job.id}/{owner}{'.' * bool(owner)}{name}.zarr"
    writer = GroupWriter(job.collection_folder(snapshot.name) / path)
    _write(runner, writer, name.removeprefix(OF_VIEW), rows, lengths, about)
    starts, known = np.cumsum(lengths) - lengths, np.array([each is not None for each in rows])
    ids = table["episode_id"].to_numpy(object)
    coordinates = {"frame_start": starts, "num_frames": lengths, "episode_id": ids, "computed": known}
    for coordinate, column in coordinates.items():
        writer.add(coordinate, [EPISODE], column)
    writer.finish({"coordinates": " ".join(coordinates)})
    table = table.drop(columns=["values", *KEYS[:2]], errors="ignore").assign(**{FIRST_ROW: starts})[known]
    about = about | {"checksum": writer.checksums["zarr.json"], "content": snapshot.content}
    return Packed(table, [path, f"{path}.checksums.json"], about)


def publish(job: Job, state: State, collection: str, name: str, packed: Packed, owner: str = "") -> None:
    """Within a commit. The group replaces the earlier one, so that must be the one that the job has seen."""
    seen = job.state.holder(collection, owner)[0].get(name) if collection in job.state.collections else None
    held, version = state.holder(collection, owner)
    if (now := held.get(name)) and now.holds not in (packed.holds, seen and seen.holds):
        raise Conflict(f"another job has stored {name} for {collection!r} meanwhile; run this one again")
    if not packed.holds:  # no episode has it any longer
        held.pop(name, None)
        return
    about = packed.about
    if about["content"] == job.snapshot_of(collection, version).content:
        about = about | {"content": state.collections[collection].content}
    written = job.write_results(state, collection, name, packed.table, owner)
    lasting = {key: written.about[key] for key in ("reads", "added") if key in written.about}
    held[name] = replace(written, holds=packed.holds, about=lasting | about)


def _write(
    runner: Runner,
    writer: GroupWriter,
    name: str,
    rows: Sequence[Rows | None],
    lengths: np.ndarray,
    about: dict[str, Any],
) -> None:
    present = [each for each in rows if each]
    if len(shapes := {each.row_shape for each in present}) > 1:
        raise UsageError(
            f"a frame of {name} would have the shapes {' and '.join(map(str, sorted(shapes)[:2]))} in one "
            "collection; give it one shape, or remove the stored one with `tabero-lake forget`"
        )
    dtype = np.result_type(*{each.dtype for each in present})
    spec = ArraySpec.sized((int(lengths.sum()), *shapes.pop()), dtype.name, dtype.itemsize)
    writer.checksums |= write_rows(writer.location, {name: (spec, lengths, rows)}, runner)
    leading = EPISODE if about.get("kind") == PER_EPISODE else FRAME
    dims = [leading, *(f"{name}_dim{axis}" for axis in range(len(spec.shape) - 1))]
    writer.declare(name, spec, dims, {key: about[key] for key in ("units", "kind") if key in about})
