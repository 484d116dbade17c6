"""Users' own arrays. Each name is a Zarr group, and a result that says where each episode's rows are."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tabero_lake.errors import Conflict, DamagedLake, UsageError, warn
from tabero_lake.model.bindings import DERIVED
from tabero_lake.model.views import OF_VIEW
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location
from tabero_lake.store import damage
from tabero_lake.store.dimensions import EPISODE, FRAME
from tabero_lake.store.groups import Group, GroupWriter
from tabero_lake.store.job import Job
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.scratch import Rows, write_rows
from tabero_lake.store.shards import ArraySpec, StoredArray
from tabero_lake.store.snapshot import Snapshot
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
        array = _group(folder, entry).arrays[name.removeprefix(OF_VIEW)]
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
    try:
        stored = Derived.open(pinned.snapshot.folder, name, pinned.pin.results[name])
    except DamagedLake as error:
        warn(f"{name} counts as missing until `map` runs again, since {error}")
        return [None] * len(table)
    return [
        DerivedRows(stored, first) if first >= 0 else None for first in table[FIRST_ROW].fillna(-1).tolist()
    ]


class Held(NamedTuple):
    """What a stored group still has."""

    group: Group | None
    spans: list[tuple[int, int]]  # the rows that have values
    lost: set[int]  # shards
    is_whole: bool

    @classmethod
    def of(cls, job: Job, holder: Pinned, name: str) -> Held:
        if not (entry := holder.pin.results.get(name)):
            return cls(None, [], set(), True)
        try:
            group, own = _group(holder.snapshot.folder, entry), name.removeprefix(OF_VIEW)
            paths = damage.damaged(job.root, holder.snapshot.name, dict(group.files.values()))
        except DamagedLake:
            return cls(None, [], set(), False)
        spec, spans = group.arrays[own].spec, []
        lost = {shard for shard in range(spec.shards) if group.files[spec.path(own, shard)].path in paths}
        with suppress(DamagedLake):
            starts, counts, known = (
                group.arrays[each].read() for each in ("frame_start", "num_frames", "computed")
            )
            spans = list(zip(starts[known].tolist(), (starts + counts)[known].tolist(), strict=True))
        return cls(group, spans, lost, not paths)

    def sound(self, holder: Pinned, name: str, table: pd.DataFrame) -> np.ndarray:
        """Which rows of its table lead to values that can be read."""
        firsts = table[FIRST_ROW].to_numpy(np.int64, na_value=-1)
        if not self.group or not self.lost:
            return (firsts >= 0) & bool(self.group)
        counts = (table[ROWS] if ROWS in table else holder.snapshot.table["num_frames"]).to_numpy(
            np.int64, na_value=1
        )
        counts = np.ones_like(counts) if holder.pin.results[name].about.get("kind") == PER_EPISODE else counts
        size = self.group.arrays[name.removeprefix(OF_VIEW)].spec.shard
        shards = map(range, firsts // size, -(-(firsts + counts) // size))
        return (firsts >= 0) & np.array(list(map(self.lost.isdisjoint, shards)), bool)


class Packed(NamedTuple):
    """A group that is written, and not yet published."""

    table: pd.DataFrame
    holds: list[str]
    about: dict[str, Any]
    mends: bool = False  # the earlier group is damaged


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

    from tabero_lake.store.results import KEYS, STORED, aligned, dated, filled, merged

    of_views, snapshot = name.startswith(OF_VIEW), holder.snapshot
    earlier = holder.stored(name) if of_views else holder.results(name)
    held, table = Held.of(job, holder, name), table if STORED in table else dated(table, earlier, job.id)
    table = table.assign(values=pd.Series(list(values), table.index, object))
    if earlier is not None:
        places = derived_rows(holder, name, earlier) if held.group else [None] * len(earlier)
        sound = filled(earlier) & held.sound(holder, name, earlier)
        both = merged(table, earlier.assign(values=pd.Series(places, earlier.index, object))[sound])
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
    writer = GroupWriter(job.collection_folder(snapshot.name), path, held.group)
    _write(runner, writer, name.removeprefix(OF_VIEW), rows, lengths, about, held)
    starts, known = np.cumsum(lengths) - lengths, np.array([each is not None for each in rows])
    ids = table["episode_id"].to_numpy(object)
    coordinates = {"frame_start": starts, "num_frames": lengths, "episode_id": ids, "computed": known}
    for coordinate, column in coordinates.items():
        writer.add(coordinate, [EPISODE], column)
    checksum = writer.finish({"coordinates": " ".join(coordinates)})
    table = table.drop(columns=["values", *KEYS[:2]], errors="ignore").assign(**{FIRST_ROW: starts})[known]
    about = about | {"checksum": checksum, "content": snapshot.content}
    return Packed(table, [path], about, not held.is_whole)


def lined_up(job: Job, runner: Runner, holder: Pinned, name: str) -> Packed | None:
    """The same values along the frames of `holder`, without stale or lost ones; None if they lie so already."""
    entry, table = holder.pin.results[name], holder.results(name)
    if table is None or (
        entry.about["content"] == holder.snapshot.content and Held.of(job, holder, name).is_whole
    ):
        return None
    about = {key: said for key, said in entry.about.items() if key in ("units", "kind")}
    return repacked(job, runner, holder, name, table.iloc[:0], [], about)


def realigned(job: Job, runner: Runner, snapshot: Snapshot) -> Iterator[Callable[[State], None]]:
    """For a version that is not yet published: the changes that lay its collection's arrays along its frames."""
    holder = job.ahead(snapshot)
    for name in (kind for kind in holder.pin.results if kind.startswith(DERIVED)):
        if packed := lined_up(job, runner, holder, name):
            yield partial(publish, job, collection=snapshot.name, name=name, packed=packed)


def publish(job: Job, state: State, collection: str, name: str, packed: Packed, owner: str = "") -> None:
    """Within a commit. The group replaces the earlier one, so that must be the one that the job has seen."""
    seen = job.state.holder(collection, owner)[0].get(name) if collection in job.state.collections else None
    held, version = state.holder(collection, owner)
    if (now := held.get(name)) and now.holds[:1] not in (packed.holds, seen and seen.holds[:1]):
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
    held: Held,
) -> None:
    present = [each for each in rows if each]
    if len(shapes := {each.row_shape for each in present}) > 1:
        raise UsageError(
            f"a frame of {name} would have the shapes {' and '.join(map(str, sorted(shapes)[:2]))} in one "
            "collection; give it one shape, or remove the stored one with `tabero-lake forget`"
        )
    dtype = np.result_type(*{each.dtype for each in present})
    spec = ArraySpec.sized((int(lengths.sum()), *shapes.pop()), dtype.name, dtype.itemsize)
    earlier = held.group.arrays[name] if held.group else None
    spec = spec.for_appends(dtype.itemsize, per_episode=about.get("kind") == PER_EPISODE)
    spec = spec.continuing(earlier.spec if earlier else None)
    kept = _unchanged(earlier, spec, held, rows, lengths) if earlier else set()
    for shard in kept:
        writer.keep(spec.path(name, shard))
    writer.wrote(write_rows(writer.location, {name: (spec, lengths, rows)}, runner, kept))
    leading = EPISODE if about.get("kind") == PER_EPISODE else FRAME
    dims = [leading, *(f"{name}_dim{axis}" for axis in range(len(spec.shape) - 1))]
    writer.declare(name, spec, dims, {key: about[key] for key in ("units", "kind") if key in about})


def _unchanged(
    earlier: StoredArray, spec: ArraySpec, held: Held, rows: Sequence[Rows | None], lengths: np.ndarray
) -> set[int]:
    """The shards in which no episode's rows have come, gone or moved."""
    if (
        earlier.spec._replace(shape=spec.shape) != spec
        or earlier.shape[1:] != spec.shape[1:]
        or not held.spans
    ):
        return set()
    ends, stayed, changed = np.cumsum(lengths).tolist(), set(), set()
    for each, start, end in zip(rows, [0, *ends], ends, strict=False):
        if isinstance(each, DerivedRows) and (each.of.array.location, each.first_row) == (
            earlier.location,
            start,
        ):
            stayed.add((start, end))
        elif each:
            changed.add((start, end))
    changed |= stayed.symmetric_difference(held.spans)
    touched = {shard for start, end in changed for shard in range(start // spec.shard, -(-end // spec.shard))}
    return set(range(min(spec.shards, earlier.spec.shards))) - touched - held.lost


def _group(folder: Location, entry: ResultEntry) -> Group:
    return Group(folder, entry.holds[0], entry.about["checksum"])
