"""Plans and writes a version's Zarr group. Shards that have not changed are linked, not written again."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tabero_lake.ingest.draft import Draft
from tabero_lake.ingest.schema import Column, Schema
from tabero_lake.ingest.write import CopyTask, Rejections, Segment, ShardTask, run_tasks
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store import dimensions as dim
from tabero_lake.store.groups import GroupWriter
from tabero_lake.store.shards import StoredArray
from tabero_lake.store.snapshot import Snapshot

_TASK_BYTES = 48 * 2**20
_OPEN_BYTES = 16 * 2**10  # opening one small array takes as long as reading this much
_COPIES_PER_TASK = 256


class _Family(NamedTuple):
    """Arrays whose shards hold the same rows of the same episodes."""

    dimension: str
    shard_rows: int
    extends_earlier: bool


def write_arrays(group: Location, schema: Schema, draft: Draft, runner: Runner) -> Rejections:
    """The group is complete only if nothing was rejected."""
    writer = GroupWriter(group)
    rejections: Rejections = {}
    chains = [list(chain) for _, chain in groupby(_plan(group, schema, draft), _chain)]
    for checksums, rejected in runner.map(run_tasks, chains, "Writing"):
        writer.checksums |= checksums
        rejections |= rejected
    if not rejections:
        _describe(writer, schema)
    return rejections


def _chain(task: ShardTask | CopyTask) -> object:
    """NPZ has no random access, so one worker writes in turn the shards that begin in the same episode."""
    first = task.segments[0] if isinstance(task, ShardTask) and task.segments else None
    return first.episode_index if first and not first.stored and first.file.endswith(".npz") else object()


def _plan(group: Location, schema: Schema, draft: Draft) -> Iterator[ShardTask | CopyTask]:
    families: dict[_Family, list[Column]] = defaultdict(list)
    earlier = {column.name: array for column in schema.columns if (array := _same_form(column, draft.base))}
    for column in schema.columns:
        if column.spec.shards:
            families[_Family(column.dims[0], column.spec.shard, column.name in earlier)].append(column)

    unchanged = []
    for family, columns in families.items():
        counts = schema.rows[family.dimension]
        ends = np.cumsum(counts)
        starts = ends - counts
        to_write = counts > 0
        if family.extends_earlier:
            to_write &= starts != _earlier_starts(columns[0], draft)
        total, earlier_total = (
            int(ends[-1]),
            earlier[columns[0].name].shape[0] if family.extends_earlier else 0,
        )
        for shard in range(columns[0].spec.shards):
            low, high = shard * family.shard_rows, (shard + 1) * family.shard_rows
            inside = np.arange(np.searchsorted(ends, low, "right"), np.searchsorted(starts, high))
            segments = [
                _segment(draft, n, int(starts[n]), int(counts[n])) for n in inside[to_write[inside]].tolist()
            ]
            if not segments and min(high, total) == min(high, earlier_total):
                unchanged += [f"{column.name}/{column.spec.key(shard)}" for column in columns]
                continue
            costs = [
                _bytes(column, min(high, total) - low) + len(segments) * _OPEN_BYTES for column in columns
            ]
            for batch in batches(columns, costs, _TASK_BYTES):
                kept = {column.name: earlier[column.name] for column in batch if family.extends_earlier}
                yield ShardTask(group, shard, batch, kept, segments)

    for keys in batches(unchanged, [1] * len(unchanged), _COPIES_PER_TASK):
        assert draft.base is not None
        yield CopyTask(
            draft.base.group.location, group, {key: draft.base.group.checksums[key] for key in keys}
        )


def _same_form(column: Column, base: Snapshot | None) -> StoredArray | None:
    """The earlier version's array, if only its length differs."""
    if base is None or (array := base.group.arrays.get(column.name)) is None:
        return None
    placed_alike = column.path is None or tuple(base.manifest.variables.get(column.path, ())) == (
        column.name,
        column.placement,
    )
    alike = (
        array.shape[1:] == column.spec.shape[1:]
        and array.spec._replace(shape=column.spec.shape) == column.spec
    )
    return array if placed_alike and alike else None


def _earlier_starts(column: Column, draft: Draft) -> np.ndarray:
    """Each episode's first row in the earlier array, or -1 if its values are not there."""
    if column.placement == "stream":
        return np.array(
            [stored.stream_starts.get(str(column.path), -1) if stored else -1 for stored in draft.stored]
        )
    along_frame = column.placement == "frame"
    return np.array(
        [(stored.frame_start if along_frame else stored.index) if stored else -1 for stored in draft.stored]
    )


def _segment(draft: Draft, index: int, first_row: int, rows: int) -> Segment:
    record = draft.records.episodes[index]
    source = draft.records.sources[record.source]
    return Segment(
        index, first_row, rows, record.layout, draft.stored[index], source.path, source.stamp, record.demo
    )


def _bytes(column: Column, rows: int) -> int:
    return rows * math.prod(column.spec.shape[1:]) * column.item_bytes


def _describe(writer: GroupWriter, schema: Schema) -> None:
    for column in schema.columns:
        writer.declare(column.name, column.spec, column.dims, column.attrs)
    frames = schema.rows[dim.FRAME]
    writer.add("num_frames", [dim.EPISODE], frames)
    writer.add("frame_start", [dim.EPISODE], np.cumsum(frames) - frames)
    labels = dict(schema.labels)
    coordinates = list(dim.COORDINATES)
    if schema.irregular:
        width = max(shapes.shape[1] for shapes in schema.irregular.values())
        padded = [
            np.pad(shapes, [(0, 0), (0, width - shapes.shape[1])], constant_values=-1)
            for shapes in schema.irregular.values()
        ]
        about = {
            "long_name": "True shapes of filled or padded fields; -1 marks a field or an axis that is absent"
        }
        writer.add(
            dim.FIELD_SHAPE,
            [dim.EPISODE, dim.IRREGULAR_FIELD, dim.SHAPE_AXIS],
            np.stack(padded, axis=1),
            about,
        )
        labels[dim.IRREGULAR_FIELD] = tuple(schema.irregular)
        labels[dim.SHAPE_AXIS] = ("ndim", *(f"size{axis}" for axis in range(width - 1)))
        coordinates.append(dim.FIELD_SHAPE)
    for name, values in labels.items():
        writer.add(name, [name], np.array(values, object))
    writer.finish({"coordinates": " ".join(coordinates)})
