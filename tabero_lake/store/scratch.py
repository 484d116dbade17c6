"""Arrays that one task leaves for a later one, so that only their places pass through the client, and their shards."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import Checksums, write_checked
from tabero_lake.store.groups import coarse_spec
from tabero_lake.store.shards import SHARD_BYTES, ArraySpec, StoredArray, encode_shard


class Rows(Protocol):
    """Some rows, wherever they now lie."""

    @property
    def row_shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def read(self, start: int, stop: int) -> np.ndarray: ...


class Spilled(NamedTuple):
    """Rows in a scratch file. `shift` is added on reading, which renumbers them for the whole graph."""

    file: Location
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    shift: int = 0

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.shape[1:]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def rows(self, start: int, stop: int) -> Spilled:
        return self._replace(
            offset=self.offset + start * self.row_bytes, shape=(stop - start, *self.row_shape)
        )

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        part = self.rows(start, self.shape[0] if stop is None else stop)
        size = part.shape[0] * self.row_bytes
        data = self.file.read_ranges([(part.offset, size)])[0] if size else b""
        values = np.frombuffer(data, self.dtype).reshape(part.shape)
        return values + self.dtype.type(self.shift) if self.shift else values


Spill = Callable[[np.ndarray], Spilled]


@contextmanager
def spilling(file: Location) -> Iterator[Spill]:
    """Gives a function that appends an array to the file."""
    with file.open("wb") as opened:

        def spill(values: np.ndarray) -> Spilled:
            place = Spilled(file, opened.tell(), values.shape, values.dtype)
            opened.write(values.tobytes())
            return place

        yield spill


def write_joined(
    group: Location, arrays: Mapping[str, Sequence[Spilled]], runner: Runner
) -> tuple[dict[str, StoredArray], Checksums]:
    """Write each array's pieces end to end into a Zarr group."""
    laid = {
        name: (_spec(pieces), np.array([piece.shape[0] for piece in pieces]), pieces)
        for name, pieces in arrays.items()
    }
    stored = {name: StoredArray(group / name, spec) for name, (spec, _, _) in laid.items()}
    return stored, write_rows(group, laid, runner)


def write_rows(
    group: Location,
    arrays: Mapping[str, tuple[ArraySpec, np.ndarray, Sequence[Rows | None]]],
    runner: Runner,
    kept: Container[int] = (),
) -> Checksums:
    """Each array is pieces of these lengths, where None is fill values. Dask writes its shards but those `kept`."""
    shards = []
    for name, (spec, lengths, pieces) in arrays.items():
        ends = np.cumsum(lengths)
        starts = ends - lengths
        for shard in (shard for shard in range(spec.shards) if shard not in kept):
            low, high = shard * spec.shard, (shard + 1) * spec.shard
            inside = range(np.searchsorted(ends, low, "right"), np.searchsorted(starts, high))
            within = [(int(starts[n]), int(ends[n]), each) for n in inside if (each := pieces[n])]
            shards.append((spec.path(name, shard), spec, range(low, min(high, spec.shape[0])), within))
    sizes = [
        len(rows) * math.prod(spec.shape[1:]) * np.dtype(spec.dtype).itemsize for _, spec, rows, _ in shards
    ]
    written = runner.map(partial(_write, group), batches(shards, sizes, SHARD_BYTES), "Writing")
    return {key: checksum for some in written for key, checksum in some.items()}


def _spec(pieces: Sequence[Spilled]) -> ArraySpec:
    rows, first = sum(piece.shape[0] for piece in pieces), pieces[0]
    return coarse_spec((rows, *first.row_shape), first.dtype.name, first.dtype.itemsize)


def _write(
    group: Location, shards: list[tuple[str, ArraySpec, range, list[tuple[int, int, Rows]]]]
) -> Checksums:
    checksums = {}
    for key, spec, rows, pieces in shards:
        values = spec.blank(len(rows))
        for start, end, piece in pieces:
            first, last = max(start, rows.start), min(end, rows.stop)
            values[first - rows.start : last - rows.start] = piece.read(first - start, last - start)
        checksums[key] = write_checked(group / key, encode_shard(spec, values))
    return checksums
