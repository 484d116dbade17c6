"""Users' own per-frame arrays. Each name is a Zarr group, and a result that says where each episode's rows are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from tabero_lake.errors import Conflict, UsageError
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import write_checked
from tabero_lake.store.dimensions import EPISODE, FRAME
from tabero_lake.store.groups import Group, GroupWriter
from tabero_lake.store.shards import SHARD_BYTES, ArraySpec, StoredArray, encode_shard
from tabero_lake.store.state import DERIVED, State

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake.store.job import Job
    from tabero_lake.store.pinned import Pinned
    from tabero_lake.store.snapshot import Snapshot

FIRST_ROW = "first_row"


class FrameRows(Protocol):
    """One episode's values, wherever they now lie."""

    @property
    def row_shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def read(self, start: int, stop: int) -> np.ndarray: ...


class DerivedRows(NamedTuple):
    array: StoredArray
    first_row: int

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.array.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.array.read(self.first_row + start, self.first_row + stop)


def derived_rows(pinned: Pinned) -> dict[str, list[DerivedRows | None]]:
    """For each name, each episode's rows, or None where they are missing or stale."""
    found = {}
    for name, entry in pinned.pin.results.items():
        if name.startswith(DERIVED) and (table := pinned.results(name)) is not None:
            array = Group(pinned.snapshot.folder / entry.holds[0], entry.about["checksum"]).arrays[name]
            firsts = table[FIRST_ROW].fillna(-1).tolist()
            found[name] = [DerivedRows(array, first) if first >= 0 else None for first in firsts]
    return found


class Packed(NamedTuple):
    """A group that is written, and not yet published."""

    table: pd.DataFrame
    holds: list[str]
    about: dict[str, Any]


def pack(job: Job, runner: Runner, snapshot: Snapshot, name: str, rows: Sequence[FrameRows | None]) -> Packed:
    """Have workers write `rows`, an item for each episode of `snapshot`, along that version's `frame` axis."""
    import pandas as pd

    present = [each for each in rows if each]
    if len(shapes := {each.row_shape for each in present}) > 1:
        raise UsageError(
            f"a frame of {name} would have the shapes {' and '.join(map(str, sorted(shapes)[:2]))} in "
            f"{snapshot.name}; give it one shape, or remove the stored one with `tabero-lake forget`"
        )
    lengths = snapshot.table["num_frames"].to_numpy(np.int64)
    ends, dtype = np.cumsum(lengths), np.result_type(*{each.dtype for each in present})
    starts = ends - lengths
    spec = ArraySpec.sized((int(ends[-1]), *shapes.pop()), dtype.name, dtype.itemsize)
    path = f"{job.id}/{name}.zarr"
    writer = GroupWriter(job.collection_folder(snapshot.name) / path)
    tasks = []
    for shard in range(spec.shards):
        low, high = shard * spec.shard, (shard + 1) * spec.shard
        inside = range(np.searchsorted(ends, low, "right"), np.searchsorted(starts, high))
        tasks.append((shard, [(int(starts[n]), int(ends[n]), each) for n in inside if (each := rows[n])]))
    runs = batches(tasks, [spec.shard * dtype.itemsize * math.prod(spec.shape[1:])] * len(tasks), SHARD_BYTES)
    for checksums in runner.map(partial(_write_shards, writer.location, name, spec), runs, "Storing"):
        writer.checksums |= checksums
    writer.declare(name, spec, [FRAME, *(f"{name}_dim{axis}" for axis in range(len(spec.shape) - 1))], {})
    ids, revisions = zip(*snapshot.revisions, strict=True)
    known = np.array([each is not None for each in rows])
    coordinates = {
        "frame_start": starts,
        "num_frames": lengths,
        "episode_id": np.array(ids, object),
        "computed": known,
    }
    for coordinate, values in coordinates.items():
        writer.add(coordinate, [EPISODE], values)
    writer.finish({"coordinates": " ".join(coordinates)})
    table = pd.DataFrame({"episode_id": ids, "revision": revisions, FIRST_ROW: starts})[known]
    about = {"checksum": writer.checksums["zarr.json"], "content": snapshot.content}
    return Packed(table, [path, f"{path}.checksums.json"], about)


def publish(job: Job, state: State, collection: str, name: str, packed: Packed) -> None:
    """Within a commit. The group replaces the earlier one, so that must be the one that the job has seen."""
    seen, now = (
        each.collections[collection].results.get(name) if collection in each.collections else None
        for each in (job.state, state)
    )
    if now and now.holds not in (packed.holds, seen and seen.holds):
        raise Conflict(f"another job has stored {name} for {collection!r} meanwhile; run this one again")
    written = job.write_results(state, collection, name, packed.table)
    state.collections[collection].results[name] = replace(written, holds=packed.holds, about=packed.about)


def _write_shards(
    group: Location, name: str, spec: ArraySpec, shards: list[tuple[int, list[tuple[int, int, FrameRows]]]]
) -> dict[str, str]:
    checksums = {}
    for shard, episodes in shards:
        low = shard * spec.shard
        values = spec.blank(min(spec.shard, spec.shape[0] - low))
        for start, end, rows in episodes:
            first, last = max(start, low), min(end, low + len(values))
            values[first - low : last - low] = rows.read(first - start, last - start)
        key = f"{name}/{spec.key(shard)}"
        checksums[key] = write_checked(group / key, encode_shard(spec, values))
    return checksums
