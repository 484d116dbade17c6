"""Worker side: writes whole shards, so that no file has two writers. It holds real values only, never padding."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from tabero_lake.ingest.receipts import Receipt
from tabero_lake.ingest.scan import CHANGED_WHILE_READ, read_failure
from tabero_lake.ingest.schema import Column
from tabero_lake.model.fields import Field
from tabero_lake.model.values import from_stored, to_stored
from tabero_lake.runtime.location import Location
from tabero_lake.sources.container import READ_ERRORS, Container
from tabero_lake.sources.opening import open_container
from tabero_lake.store.checksums import Checksums, digest
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.placement import rows_shape
from tabero_lake.store.shards import Block, StoredArray, encode_blocks

GROUP = "data.zarr"

# Why a demo cannot be ingested, by its file and its name. The name None stands for the whole file.
Rejections = dict[tuple[str, str | None], str]


class Segment(NamedTuple):
    """An episode's rows in a shard, and where to get them: from a lake if `stored`, else from its file."""

    episode_index: int
    at: int  # the first of them, in the shard
    rows: slice  # as the episode counts them
    num_frames: int
    layout: int
    stored: StoredEpisode | None
    file: str
    demo: str


class ShardTask(NamedTuple):
    """One shard of each of several arrays that have the same boundaries."""

    job: Location
    shard: int
    columns: list[Column]
    fields: list[dict[int, Field]]  # what each column holds of each layout
    kept: int  # this many leading rows are as in the `earlier` arrays
    earlier: dict[str, StoredArray]
    segments: list[Segment]  # the other rows
    cost: float  # about the bytes that it reads
    receipt: Receipt | None = None


def run_tasks(tasks: list[ShardTask]) -> tuple[Checksums, Rejections]:
    """The checksums are those of the shards that were written."""
    checksums: Checksums = {}
    rejections: Rejections = {}
    with closing(_LatestFile()) as files:
        for task in tasks:
            if taken := task.receipt and task.receipt.take():
                checksums |= taken[1]
            else:
                writer = _ShardWriter(task, files)
                rejections |= writer.read()
                checksums |= {} if rejections else writer.write()
    return {path.removeprefix(f"{GROUP}/"): checksum for path, checksum in checksums.items()}, rejections


class _LatestFile:
    """Keeps one recording open, for the next shard to go on where the last one stopped."""

    def __init__(self) -> None:
        self._open: dict[str, Container] = {}

    def get(self, path: str, job: Location) -> Container:
        if path not in self._open:
            self.close()
            self._open[path] = open_container(path, job)
        return self._open[path]

    def close(self) -> None:
        if self._open:
            self._open.popitem()[1].close()


class _Wanted(NamedTuple):
    """One field of one segment."""

    column: Column
    field: Field
    at: int
    rows: slice  # of the field as it was recorded
    shape: tuple[int, ...]  # as rows of the column


class _ShardWriter:
    def __init__(self, task: ShardTask, files: _LatestFile) -> None:
        self._task, self._files = task, files
        self._blocks: dict[str, list[Block]] = {column.name: [] for column in task.columns}

    def read(self) -> Rejections:
        self._read_stored()
        rejections: Rejections = {}
        for segment in self._task.segments:
            self._count(segment)
            if not segment.stored and (segment.file, None) not in rejections:
                rejections |= self._read_recorded(segment)
        return rejections

    def write(self) -> Checksums:
        """Of shards with the same bytes only the first gets a file, which the group's writer then shares."""
        task, checksums, distinct = self._task, Checksums(), dict[str, tuple[str, bytes]]()
        for path, data in task.job.each(self._encode, task.columns):
            checksums[path] = digest(data)
            distinct.setdefault(checksums[path], (path, data))
        task.job.each(lambda file: (task.job / file[0]).write(file[1]), distinct.values())
        if task.receipt:
            task.receipt.leave({path: checksum for checksum, (path, _) in distinct.items()}, checksums)
        return checksums

    def _encode(self, column: Column) -> tuple[str, bytes]:
        task = self._task
        kept = task.earlier[column.name].leading_chunks(task.shard, task.kept) if task.kept else {}
        path = f"{GROUP}/{column.name}/{column.spec.key(task.shard)}"
        return path, encode_blocks(column.spec, self._blocks.pop(column.name), kept)

    def _wanted(self, segment: Segment) -> Iterator[_Wanted]:
        for column, fields in zip(self._task.columns, self._task.fields, strict=True):
            if field := fields.get(segment.layout):
                own = rows_shape(field.with_frames(segment.num_frames).shape, column.placement)
                shape = (segment.rows.stop - segment.rows.start, *own[1:])
                rows = slice(None) if column.placement == "episode" else segment.rows
                if all(shape):
                    yield _Wanted(column, field, segment.at, rows, shape)

    def _add(self, wanted: _Wanted, values: np.ndarray) -> None:
        stored = to_stored(values, wanted.field.type).reshape(wanted.shape)
        self._blocks[wanted.column.name].append((wanted.at, stored))

    def _count(self, segment: Segment) -> None:
        for column, fields in zip(self._task.columns, self._task.fields, strict=True):
            if column.path is None and not fields:
                rows = np.arange(segment.rows.start, segment.rows.stop)
                values = rows if column.name == "frame_index" else np.full_like(rows, segment.episode_index)
                self._blocks[column.name].append((segment.at, values))

    def _read_recorded(self, segment: Segment) -> Rejections:
        for wanted in self._wanted(segment):
            try:
                container = self._files.get(segment.file, self._task.job)
            except READ_ERRORS as error:
                return {(segment.file, None): f"{CHANGED_WHILE_READ} ({read_failure(error)})"}
            try:
                self._add(wanted, container.read(segment.demo, wanted.field.path, wanted.rows))
            except READ_ERRORS as error:
                return {(segment.file, segment.demo): f"field {wanted.field.path} is {read_failure(error)}"}
        return {}

    def _read_stored(self) -> None:
        """Each array is asked once for the rows of all episodes, which on S3 is one request."""
        requests: dict[StoredArray, list[tuple[_Wanted, Block]]] = defaultdict(list)
        for segment in self._task.segments:
            if not (episode := segment.stored):
                continue
            for wanted in self._wanted(segment):
                name, placement, array = episode.storage.variables[wanted.field.path]
                if placement == wanted.column.placement:
                    first = episode.first_row(wanted.field.path) + segment.rows.start
                    requests[array].append((wanted, (first, np.empty(wanted.shape, array.dtype))))
                else:
                    self._add(wanted, episode.read(name, wanted.rows.start, wanted.rows.stop))
        if requests:
            next(iter(requests)).location.each(
                lambda array: array.read_into(block for _, block in requests[array]), requests
            )
        for array, found in requests.items():
            for wanted, (_, values) in found:
                own = values if array.dtype.hasobject else from_stored(values, wanted.field.type)
                self._blocks[wanted.column.name].append((wanted.at, own))
