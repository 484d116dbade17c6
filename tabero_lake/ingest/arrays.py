"""Plans and writes a version's Zarr group. A shard that the lake has already is not written again."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np

from tabero_lake.ingest.receipts import Receipt, Receipts
from tabero_lake.ingest.schema import Column, Extent, Schema, build_schema
from tabero_lake.ingest.write import GROUP, Rejections, Segment, ShardTask, run_tasks
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store import dimensions as dim
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.groups import GroupWriter
from tabero_lake.store.placement import Placement
from tabero_lake.store.records import Records
from tabero_lake.store.shards import StoredArray
from tabero_lake.store.snapshot import Manifest, Snapshot

_TASK_BYTES = 48 * 2**20
_RUN_BYTES = 16 * 2**20  # smaller tasks go to a worker together
_START_BYTES = 192 * 2**20  # starting workers takes as long as writing about half of this
_OPEN_BYTES = 16 * 2**10  # opening one small array takes as long as reading this much


class Contents(NamedTuple):
    """The episodes of the next version."""

    records: Records
    stored: Sequence[StoredEpisode | None]  # where a lake has each one's arrays; None if its file does
    base: Snapshot | None  # the version before
    lost: Collection[str] = ()  # the keys of its shards that must be made again from the recordings


class _Family(NamedTuple):
    """Arrays whose shards hold the same rows of the same episodes."""

    dimension: str
    shard_rows: int
    extends_earlier: bool
    stream: str | None  # streams that share an axis now may not have done so before


def write_arrays(
    folder: Location,
    job: str,
    contents: Contents,
    runner: Runner,
    receipts: Receipts | None = None,
    named_as: Manifest | None = None,
) -> tuple[Manifest, Rejections]:
    """The group is complete only if nothing was rejected. `named_as` stands in where there is no earlier version."""
    base = contents.base
    specs = {name: array.spec for name, array in base.group.arrays.items()} if base else {}
    schema = build_schema(contents.records, base.manifest if base else named_as, specs)
    plan = _Plan(folder / job, schema, contents, receipts)
    writer = GroupWriter(folder, f"{job}/{GROUP}", base.group if base else None)
    rejections: Rejections = {}
    chains = [list(tasks) for _, tasks in groupby(plan.tasks(), _chain)]
    costs = [sum(task.cost for task in tasks) for tasks in chains]
    # One source is scanned without workers, and a little work is done before they would have started.
    episodes = zip(contents.records.episodes, contents.stored, strict=True)
    new = {record.source for record, stored in episodes if not stored}
    alone = len(new) == 1 and folder.is_local and sum(costs) <= _START_BYTES
    runs = batches(chains, costs, _START_BYTES if alone else _RUN_BYTES)
    for checksums, rejected in runner.map(
        run_tasks, [list(chain.from_iterable(run)) for run in runs], "Writing"
    ):
        writer.wrote(checksums)
        rejections |= rejected
    for key in plan.unchanged:
        writer.keep(key)
    checksum = (
        "" if rejections else _describe(writer, schema, folder.url.rpartition("/")[2], contents.records)
    )

    def placed(unaligned: bool) -> dict[str, tuple[str, Placement]]:
        return {
            column.path: (column.name, column.placement)
            for column in schema.columns
            if column.path is not None and (column.name in schema.unaligned) == unaligned
        }

    manifest = Manifest(
        f"{job}/{GROUP}",
        schema.frame_chunk,
        placed(False),
        data_checksum=checksum,
        sparse=plan.sparse,
        unaligned=placed(True),
    )
    return manifest, rejections


def _chain(task: ShardTask) -> object:
    """NPZ has no random access, so one worker writes in turn the shards that begin in the same episode."""
    first = task.segments[0] if task.segments else None
    return first.episode_index if first and not first.stored and first.file.endswith(".npz") else object()


class _Plan:
    def __init__(self, job: Location, schema: Schema, contents: Contents, receipts: Receipts | None) -> None:
        self._job, self._schema, self._contents, self._receipts = job, schema, contents, receipts
        self._earlier = {c.name: array for c in schema.columns if (array := _same_form(c, contents.base))}
        # The episodes that have kept their arrays and their number. A copied one comes from another folder.
        self._stayed = [
            each
            if each and contents.base and (each.storage.folder, each.index) == (contents.base.folder, n)
            else None
            for n, each in enumerate(contents.stored)
        ]
        self.unchanged: list[str] = []  # the keys of the earlier group's shards that serve as they are
        self.sparse: dict[str, list[int]] = {}

    def tasks(self) -> Iterator[ShardTask]:
        families: dict[_Family, list[Column]] = defaultdict(list)
        for column in self._schema.columns:
            if column.spec.shards:
                own = column.name if column.placement == "stream" else None
                family = _Family(column.dims[0], column.spec.shard, column.name in self._earlier, own)
                families[family].append(column)
        for family, columns in families.items():
            yield from self._family_tasks(family, columns)

    def _family_tasks(self, family: _Family, columns: list[Column]) -> Iterator[ShardTask]:
        holders: dict[int, list[tuple[Column, float]]] = defaultdict(list)
        for column in columns:
            sizes = self._schema.extents[column.name].shard_bytes(column.spec)
            held = np.flatnonzero(sizes).tolist()
            self.sparse |= {column.name: held} if len(held) < len(sizes) else {}
            for shard in held:
                holders[shard].append((column, sizes[shard]))

        along = self._along(columns[0])
        ends, total = along.starts + along.rows, columns[0].spec.shape[0]
        moved = (along.rows > 0) & (along.starts != self._earlier_starts(columns[0], along))
        earlier_total = self._earlier[columns[0].name].shape[0] if family.extends_earlier else 0
        for shard, held_by in sorted(holders.items()):
            low, high = shard * family.shard_rows, (shard + 1) * family.shard_rows
            inside = np.arange(np.searchsorted(ends, low, "right"), np.searchsorted(along.starts, high))
            lost = [each for each in held_by if _key(each[0], shard) in self._contents.lost]
            yield from self._shard_tasks(shard, lost, along, inside, 0, from_files=True)
            if not (held_by := [each for each in held_by if each not in lost]):
                continue
            if not moved[inside].any() and min(high, total) == min(high, earlier_total):
                self.unchanged += [_key(column, shard) for column, _ in held_by]
                continue
            kept = max(
                0, int(along.starts[inside[moved[inside]]].min(initial=min(total, earlier_total))) - low
            )
            kept -= kept % max(column.spec.chunk for column, _ in held_by)
            yield from self._shard_tasks(shard, held_by, along, inside, kept)

    def _shard_tasks(
        self,
        shard: int,
        held_by: list[tuple[Column, float]],
        along: Extent,
        inside: np.ndarray,
        kept: int,
        from_files: bool = False,
    ) -> Iterator[ShardTask]:
        if not held_by:
            return
        low, high = (held_by[0][0].spec.shard * number for number in (shard, shard + 1))
        segments = [
            self._segment(along, n, low, low + kept, high)
            for n in inside.tolist()
            if along.rows[n] and along.starts[n] + along.rows[n] > low + kept
        ]
        segments = [segment._replace(stored=None) for segment in segments] if from_files else segments
        span = (segments[0].episode_index, segments[-1].episode_index + 1) if segments else (0, 0)
        costs = {
            column.name: size
            + np.ptp(np.searchsorted(self._schema.extents[column.name].episodes, span)) * _OPEN_BYTES
            for column, size in held_by
        }
        for batch in batches([column for column, _ in held_by], list(costs.values()), _TASK_BYTES):
            yield self._task(shard, batch, kept, segments, sum(costs[column.name] for column in batch))

    def _along(self, column: Column) -> Extent:
        """All the episodes along the column's first axis, with or without its field."""
        if column.placement == "stream":
            return self._schema.extents[column.name]
        frames = self._schema.extents["frame_index"]
        if column.placement == "frame":
            return frames
        return frames._replace(starts=frames.episodes, rows=np.ones_like(frames.rows))

    def _earlier_starts(self, column: Column, along: Extent) -> np.ndarray:
        """Each episode's first row in the earlier array, or -1 if its values are not there."""

        def start(stored: StoredEpisode | None) -> int:
            if stored is None or column.name not in self._earlier:
                return -1
            if column.placement == "stream":
                # Another layout may have another clock.
                same = (
                    column.path
                    or stored.record.layout is self._contents.records.episodes[stored.index].layout
                )
                return stored.stream_starts.get(str(column.rows_of), -1) if same else -1
            return stored.frame_start if column.placement == "frame" else stored.index

        return np.array([start(self._stayed[n]) for n in along.episodes.tolist()])

    def _segment(self, along: Extent, place: int, shard_start: int, low: int, high: int) -> Segment:
        index, start, rows = (int(each[place]) for each in (along.episodes, along.starts, along.rows))
        record, first = self._contents.records.episodes[index], max(start, low)
        return Segment(
            index,
            first - shard_start,
            slice(first - start, min(rows, high - start)),
            record.num_frames,
            int(self._schema.layout_of[index]),
            self._contents.stored[index],
            self._contents.records.sources[record.source].path,
            record.demo,
        )

    def _task(
        self, shard: int, columns: list[Column], kept: int, segments: list[Segment], cost: float
    ) -> ShardTask:
        layouts = {segment.layout for segment in segments}
        held = [self._schema.fields.get(column.name, {}) for column in columns]
        fields = [{number: each[number] for number in layouts if number in each} for each in held]
        if all(column.path is not None for column in columns):
            wanted = {number for each in fields for number in each}
            segments = [segment for segment in segments if segment.layout in wanted]
        earlier = {column.name: self._earlier[column.name] for column in columns if kept}
        task = ShardTask(self._job, shard, columns, fields, kept, earlier, segments, cost)
        return task._replace(receipt=self._receipt(task))

    def _receipt(self, task: ShardTask) -> Receipt | None:
        records, base = self._contents.records, self._contents.base
        if self._receipts is None or all(segment.stored for segment in task.segments):
            return None
        sources = [records.sources[records.episodes[each.episode_index].source] for each in task.segments]
        return self._receipts.of(
            base and base.version,
            task.shard,
            task.kept,
            [(column.path, column.name, column.placement, column.spec) for column in task.columns],
            [sorted((n, field.shape, field.type) for n, field in each.items()) for each in task.fields],
            [segment._replace(stored=None) for segment in task.segments],
            [(source.digest, source.stamp, source.framing) for source in sources],
        )


def _key(column: Column, shard: int) -> str:
    return f"{column.name}/{column.spec.key(shard)}"


def _same_form(column: Column, base: Snapshot | None) -> StoredArray | None:
    """The earlier version's array, if only its length differs."""
    if base is None or (array := base.group.arrays.get(column.name)) is None:
        return None
    if base.group.metadata[column.name]["attributes"].get(dim.ROWS_OF) != column.attrs.get(dim.ROWS_OF):
        return None
    placed_alike = column.path is None or (column.name, column.placement) in (
        tuple(placed.get(column.path, ())) for placed in (base.manifest.variables, base.manifest.unaligned)
    )
    alike = (
        array.shape[1:] == column.spec.shape[1:]
        and array.spec._replace(shape=column.spec.shape) == column.spec
    )
    return array if placed_alike and alike else None


def _describe(writer: GroupWriter, schema: Schema, collection: str, records: Records) -> str:
    for column in schema.columns:
        writer.declare(column.name, column.spec, column.dims, column.attrs)
    frames = schema.frames
    writer.add("num_frames", [dim.EPISODE], frames)
    writer.add("frame_start", [dim.EPISODE], np.cumsum(frames) - frames)
    labels = dict(schema.labels)
    coordinates = [*dim.COORDINATES, *(each.name for each in schema.columns if dim.ROWS_OF in each.attrs)]
    if schema.irregular:
        axes = max(
            1, *(len(field.shape) for name in schema.irregular for field in schema.fields[name].values())
        )
        writer.add_rows(
            dim.FIELD_SHAPE,
            [dim.EPISODE, dim.IRREGULAR_FIELD, dim.SHAPE_AXIS],
            (len(frames), len(schema.irregular), 1 + axes),
            np.dtype(np.int64),
            partial(_true_shapes, schema, axes),
            {
                "long_name": "True shapes of filled or padded fields; -1 marks a field or an axis that is absent"
            },
        )
        labels[dim.IRREGULAR_FIELD] = tuple(schema.irregular)
        labels[dim.SHAPE_AXIS] = ("ndim", *(f"size{axis}" for axis in range(axes)))
        coordinates.append(dim.FIELD_SHAPE)
    for name, values in labels.items():
        writer.add(name, [name], np.array(values, object))
    coordinates += writer.add_origins(
        collection, [record.id for record in records.episodes], int(frames.sum())
    )
    return writer.finish({"coordinates": " ".join(coordinates)})


def _true_shapes(schema: Schema, axes: int, episodes: slice) -> np.ndarray:
    """(episode, irregular field, shape axis): the number of a field's axes, and then their sizes."""
    layouts, layout_of = np.unique(schema.layout_of[episodes], return_inverse=True)
    places = {number: place for place, number in enumerate(layouts.tolist())}
    by_layout = np.full((len(layouts), len(schema.irregular), 1 + axes), -1)
    for column, name in enumerate(schema.irregular):
        for number, field in schema.fields[name].items():
            if number in places:
                by_layout[places[number], column, : 1 + len(field.shape)] = len(field.shape), *field.shape
    shapes = by_layout[layout_of]
    # In a layout, the first size of a per-frame field is -1.
    per_frame = (shapes[..., 0] > 0) & (shapes[..., 1] < 0)
    np.copyto(shapes[..., 1], schema.frames[episodes, None], where=per_frame)
    return shapes
