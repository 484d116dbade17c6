"""Worker side: writes whole shards, so that no file has two writers."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tabero_lake.errors import DamagedLake
from tabero_lake.ingest.discover import stamp
from tabero_lake.ingest.scan import CHANGED_WHILE_READ, read_failure
from tabero_lake.ingest.schema import Column
from tabero_lake.model.fields import Field, Layout
from tabero_lake.model.values import to_stored
from tabero_lake.runtime.location import Location
from tabero_lake.sources.container import READ_ERRORS, Container
from tabero_lake.sources.opening import open_container
from tabero_lake.store.checksums import Checksums, write_checked
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.placement import rows_shape, unpadded
from tabero_lake.store.shards import StoredArray, encode_shard

# Why a demo cannot be ingested, by its file and its name. The name None stands for the whole file.
Rejections = dict[tuple[str, str | None], str]


class Segment(NamedTuple):
    """An episode's rows in a shard, and where to get them: from the lake if `stored`, else from its file."""

    episode_index: int
    first_row: int
    rows: int
    layout: Layout
    stored: StoredEpisode | None
    file: str
    stamp: str
    demo: str


class ShardTask(NamedTuple):
    """One shard of each of several arrays that have the same boundaries."""

    group: Location
    shard: int
    columns: list[Column]
    earlier: dict[str, StoredArray]  # arrays whose rows outside `segments` stay where they are
    segments: list[Segment]


class CopyTask(NamedTuple):
    source: Location
    group: Location
    checksums: Checksums


def run_tasks(tasks: list[ShardTask | CopyTask]) -> tuple[Checksums, Rejections]:
    checksums: Checksums = {}
    rejections: Rejections = {}
    with closing(_LatestFile()) as files:
        for task in tasks:
            written, rejected = (
                _ShardWriter(task, files).run() if isinstance(task, ShardTask) else (_copy(task), {})
            )
            checksums |= written
            rejections |= rejected
    return checksums, rejections


def _copy(task: CopyTask) -> Checksums:
    for key in task.checksums:
        try:
            (task.group / key).copy_from(task.source / key)
        except FileNotFoundError:
            raise DamagedLake(f"shard {task.source / key} is missing; run `tabero-lake verify`") from None
    return task.checksums


class _LatestFile:
    """Keeps one recording open, for the next shard to go on where the last one stopped."""

    def __init__(self) -> None:
        self._open: dict[str, Container] = {}

    def get(self, path: str) -> Container:
        if path not in self._open:
            self.close()
            self._open[path] = open_container(path)
        return self._open[path]

    def close(self) -> None:
        if self._open:
            self._open.popitem()[1].close()


class _ShardWriter:
    def __init__(self, task: ShardTask, files: _LatestFile) -> None:
        self._task, self._files = task, files
        spec = task.columns[0].spec
        self._start = task.shard * spec.shard
        self._stop = min(self._start + spec.shard, spec.shape[0])
        self._buffers = [self._initial_rows(column) for column in task.columns]

    def run(self) -> tuple[Checksums, Rejections]:
        rejections: Rejections = {}
        for (file, expected), run in groupby(
            self._task.segments, lambda segment: (segment.file, segment.stamp)
        ):
            segments = list(run)
            for segment in segments:
                if segment.stored:
                    self._fill(segment, partial(_read_stored, segment.stored))
            if new := [segment for segment in segments if not segment.stored]:
                rejections |= self._fill_from_file(file, expected, new)
        if rejections:
            return {}, rejections
        checksums = {}
        for column, rows in zip(self._task.columns, self._buffers, strict=True):
            key = f"{column.name}/{column.spec.key(self._task.shard)}"
            checksums[key] = write_checked(self._task.group / key, encode_shard(column.spec, rows))
        return checksums, {}

    def _initial_rows(self, column: Column) -> np.ndarray:
        rows = column.spec.blank(self._stop - self._start)
        if earlier := self._task.earlier.get(column.name):
            earlier.read_into([(self._start, rows[: max(0, earlier.shape[0] - self._start)])])
            for segment in self._task.segments:
                rows[self._place(segment)] = column.spec.fill
        return rows

    def _place(self, segment: Segment) -> slice:
        first = segment.first_row - self._start
        return slice(max(0, first), min(first + segment.rows, self._stop - self._start))

    def _fill_from_file(self, file: str, expected_stamp: str, segments: list[Segment]) -> Rejections:
        rejections: Rejections = {}
        try:
            container = self._files.get(file)
            for segment in segments:
                try:
                    self._fill(segment, partial(container.read, segment.demo))
                except _FieldError as error:
                    rejections[file, segment.demo] = str(error)
            if stamp(file) != expected_stamp:
                return {(file, None): CHANGED_WHILE_READ}
        except READ_ERRORS as error:
            return {(file, None): f"{CHANGED_WHILE_READ} ({read_failure(error)})"}
        return rejections

    def _fill(self, segment: Segment, read: Callable[[str, slice], np.ndarray]) -> None:
        place = self._place(segment)
        skipped = self._start + place.start - segment.first_row
        own_rows = slice(skipped, skipped + place.stop - place.start)
        fields: dict[str | None, Field] = {field.path: field for field in segment.layout}
        for column, rows in zip(self._task.columns, self._buffers, strict=True):
            if column.path is None:
                rows[place] = (
                    segment.episode_index
                    if column.name == "episode_index"
                    else np.arange(own_rows.start, own_rows.stop)
                )
            elif field := fields.get(column.path):
                try:
                    values = read(field.path, slice(None) if column.placement == "episode" else own_rows)
                    shape = rows_shape(values.shape, column.placement, rows.ndim)
                    unpadded(rows[place], shape)[...] = to_stored(values, field.type).reshape(shape)
                except READ_ERRORS as error:
                    if segment.stored:
                        raise
                    raise _FieldError(f"field {field.path} is {read_failure(error)}") from None


class _FieldError(Exception):
    pass


def _read_stored(episode: StoredEpisode, path: str, rows: slice) -> np.ndarray:
    return episode.read(episode.storage.variables[path].name, rows.start, rows.stop)
