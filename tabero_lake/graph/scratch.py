"""Arrays that one task of a build leaves for a later one, so that only their places pass through the client."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import Checksums, write_checked
from tabero_lake.store.shards import SHARD_BYTES, ArraySpec, StoredArray, encode_shard

_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Spilled:
    """Rows in a scratch file. `shift` is added on reading, which renumbers them for the whole graph."""

    file: Location
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    shift: int = 0

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def rows(self, start: int, stop: int) -> Spilled:
        return replace(
            self, offset=self.offset + start * self.row_bytes, shape=(stop - start, *self.shape[1:])
        )

    def read(self) -> np.ndarray:
        size = self.shape[0] * self.row_bytes
        data = self.file.read_ranges([(self.offset, size)])[0] if size else b""
        values = np.frombuffer(data, self.dtype).reshape(self.shape)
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


@dataclass(frozen=True)
class _Shard:
    key: str
    spec: ArraySpec
    pieces: list[Spilled]


def write_joined(
    group: Location, arrays: Mapping[str, Sequence[Spilled]], runner: Runner
) -> tuple[dict[str, StoredArray], Checksums]:
    """Write each array's pieces end to end into a Zarr group, shard by shard on Dask."""
    specs = {name: _spec(pieces) for name, pieces in arrays.items()}
    shards = [shard for name, pieces in arrays.items() for shard in _shards(name, specs[name], pieces)]
    sizes = [sum(piece.shape[0] * piece.row_bytes for piece in shard.pieces) for shard in shards]
    tasks = [(group, batch) for batch in batches(shards, sizes, SHARD_BYTES)]
    checksums = {key: value for some in runner.map(_write, tasks, "Writing") for key, value in some.items()}
    return {name: StoredArray(group / name, spec) for name, spec in specs.items()}, checksums


def _spec(pieces: Sequence[Spilled]) -> ArraySpec:
    rows, first = sum(piece.shape[0] for piece in pieces), pieces[0]
    chunk = max(1, min(rows, _CHUNK_BYTES // max(1, first.row_bytes)))
    chunks = max(1, min(SHARD_BYTES // _CHUNK_BYTES, -(-rows // chunk)))
    return ArraySpec((rows, *first.shape[1:]), first.dtype.name, chunk, chunk * chunks)


def _shards(name: str, spec: ArraySpec, pieces: Sequence[Spilled]) -> Iterator[_Shard]:
    bounds = np.cumsum([0, *(piece.shape[0] for piece in pieces)]).tolist()
    for shard in range(spec.shards):
        start, stop = shard * spec.shard, (shard + 1) * spec.shard
        within = [
            piece.rows(max(start, first) - first, min(stop, end) - first)
            for piece, first, end in zip(pieces, bounds, bounds[1:], strict=False)
            if first < stop and start < end
        ]
        yield _Shard(f"{name}/{spec.key(shard)}", spec, within)


def _write(task: tuple[Location, list[_Shard]]) -> Checksums:
    group, shards = task
    return {
        shard.key: write_checked(
            group / shard.key,
            encode_shard(shard.spec, np.concatenate([each.read() for each in shard.pieces])),
        )
        for shard in shards
    }
