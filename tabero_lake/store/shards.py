"""Zarr v3 arrays that are chunked and sharded along their first axis only.

We encode and decode shards here rather than through zarr-python: it is several times faster on small
reads, safe after a fork, and raises on a missing shard. Stock readers open the same files.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, blosc

from tabero_lake.errors import DamagedLake
from tabero_lake.model.values import TEXT
from tabero_lake.runtime.location import Location

CHUNK_BYTES = 64 * 2**10
CHUNK_ROWS = 256
SHARD_BYTES = 32 * 2**20
SHARD_ROWS = 8192
_LEVEL = 1
_ABSENT = 2**64 - 1

# Blosc's own threads share one global lock; Dask and our readers bring their own.
blosc.use_threads = False


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    type: str  # a Zarr data type
    chunk: int  # rows
    shard: int  # rows, a multiple of `chunk`

    @classmethod
    def sized(
        cls,
        shape: tuple[int, ...],
        type_: str,
        item_bytes: int,
        chunk: int = CHUNK_ROWS,
        shard: int = SHARD_ROWS,
    ) -> "ArraySpec":
        """At most `chunk` and `shard` rows; powers of two, so that arrays of different widths share boundaries."""
        row_bytes = max(1, math.prod(shape[1:]) * item_bytes)

        def rows(budget: int, most: int) -> int:
            return min(most, 1 << max(0, (budget // row_bytes).bit_length() - 1))

        return cls(shape, type_, rows(CHUNK_BYTES, chunk), rows(SHARD_BYTES, shard))

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> "ArraySpec":
        shard = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        chunk = metadata["codecs"][0]["configuration"]["chunk_shape"][0]
        return cls(tuple(metadata["shape"]), metadata["data_type"], chunk, shard)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(object) if self.type == TEXT else np.dtype(self.type).newbyteorder("<")

    @property
    def fill(self) -> Any:
        return {"O": "", "f": np.nan, "c": complex(np.nan, np.nan), "b": False}.get(self.dtype.kind, 0)

    @property
    def shards(self) -> int:
        return -(-self.shape[0] // self.shard) if math.prod(self.shape) else 0

    def key(self, shard: int) -> str:
        return f"c.{shard}" + ".0" * (len(self.shape) - 1)

    def metadata(self, dims: Iterable[str], attrs: dict[str, Any]) -> dict[str, Any]:
        row = [max(1, size) for size in self.shape[1:]]
        as_bytes = {"name": "bytes", "configuration": {"endian": "little"}}
        item_bytes = 1 if self.type == TEXT else self.dtype.itemsize
        compression = {
            "cname": "zstd",
            "clevel": _LEVEL,
            "shuffle": "shuffle",
            "typesize": item_bytes,
            "blocksize": 0,
        }
        sharding = {
            "chunk_shape": [self.chunk, *row],
            "codecs": [
                {"name": "vlen-utf8", "configuration": {}} if self.type == TEXT else as_bytes,
                {"name": "blosc", "configuration": compression},
                {"name": "crc32c"},
            ],
            "index_codecs": [as_bytes, {"name": "crc32c"}],
            "index_location": "start",
        }
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": self.type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [self.shard, *row]}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": {"f": "NaN", "c": ["NaN", "NaN"]}.get(self.dtype.kind, self.fill),
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "dimension_names": list(dims),
            "attributes": attrs,
        }

    def blank(self, rows: int) -> np.ndarray:
        return np.full((rows, *self.shape[1:]), self.fill, self.dtype)


def encode_shard(spec: ArraySpec, rows: np.ndarray) -> bytes:
    """A shard that begins with `rows`. A chunk of nothing but the fill value takes no space."""
    index = np.full((spec.shard // spec.chunk, 2), _ABSENT, "<u8")
    offset = index.nbytes + 4
    blank = spec.blank(spec.chunk)
    empty = blank.tobytes()
    pieces = []
    for number, start in enumerate(range(0, len(rows), spec.chunk)):
        chunk = np.ascontiguousarray(rows[start : start + spec.chunk], spec.dtype)
        if len(chunk) < spec.chunk:
            chunk = np.concatenate([chunk, blank[len(chunk) :]])
        if spec.type != TEXT and chunk.tobytes() == empty:
            continue
        plain = VLenUTF8().encode(chunk) if spec.type == TEXT else chunk
        pieces.append(_sealed(blosc.compress(plain, b"zstd", _LEVEL, blosc.SHUFFLE, 0)))
        index[number] = offset, len(pieces[-1])
        offset += len(pieces[-1])
    return b"".join([_sealed(index.tobytes()), *pieces])


class StoredArray:
    """Reads only the chunks that it is asked for, and raises DamagedLake rather than return a wrong value."""

    def __init__(self, location: Location, spec: ArraySpec) -> None:
        self.location = location
        self.spec = spec
        self.shape, self.dtype, self.ndim = spec.shape, spec.dtype, len(spec.shape)

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        rows = np.empty(((self.shape[0] if stop is None else stop) - start, *self.shape[1:]), self.dtype)
        self.read_into([(start, rows)])
        return rows

    def read_into(self, requests: Iterable[tuple[int, np.ndarray]]) -> None:
        """Fill each contiguous target with the rows from its start. A chunk is read once, however often needed."""
        size, per_shard = self.spec.chunk, self.spec.shard // self.spec.chunk
        needs: dict[int, dict[int, list[tuple[int, np.ndarray]]]] = defaultdict(lambda: defaultdict(list))
        for start, target in requests:
            for chunk in range(start // size, (start + len(target) - 1) // size + 1) if target.size else ():
                first = max(start, chunk * size)
                part = target[first - start : (chunk + 1) * size - start]
                needs[chunk // per_shard][chunk % per_shard].append((first - chunk * size, part))

        scratch = np.empty((size, *self.shape[1:]), self.dtype)
        for shard, chunks in needs.items():
            file = self.location / self.spec.key(shard)
            try:
                encoded = _read_chunks(file, per_shard, sorted(chunks))
            except FileNotFoundError:
                raise DamagedLake(
                    f"shard {file} is missing: it was deleted, or `gc` has freed this version; "
                    "`tabero-lake verify` names the episodes affected"
                ) from None
            for chunk, parts in chunks.items():
                whole = len(parts) == 1 and len(parts[0][1]) == size
                decoded = parts[0][1] if whole else scratch
                self._decode(encoded.get(chunk), decoded)
                for first, part in () if whole else parts:
                    part[...] = decoded[first : first + len(part)]

    def _decode(self, encoded: np.ndarray | None, target: np.ndarray) -> None:
        if encoded is None:
            target[...] = self.spec.fill
        elif self.spec.type == TEXT:
            target[...] = VLenUTF8().decode(blosc.decompress(encoded)).reshape(target.shape)
        else:
            # Given memoryviews, numcodecs skips checks that take as long as decoding a small chunk.
            blosc.decompress(encoded.data, target.data)


def _read_chunks(file: Location, per_shard: int, chunks: list[int]) -> dict[int, np.ndarray]:
    """Chunks that lie end to end are fetched in one request."""
    index = _shard_index(file, per_shard)
    runs: list[tuple[int, int]] = []
    places = {}
    for chunk in chunks:
        offset, length = index[chunk].tolist()
        if offset == _ABSENT:
            continue
        if not runs or sum(runs[-1]) != offset:
            runs.append((offset, 0))
        places[chunk] = len(runs) - 1, runs[-1][1], length
        runs[-1] = runs[-1][0], runs[-1][1] + length
    fetched = [np.frombuffer(piece, np.uint8) for piece in file.read_ranges(runs)]
    return {
        chunk: _unsealed(fetched[run][at : at + length], length, file)
        for chunk, (run, at, length) in places.items()
    }


@lru_cache(maxsize=2048)
def _shard_index(file: Location, per_shard: int) -> np.ndarray:
    """Safe to cache: a published shard never changes."""
    length = 16 * per_shard + 4
    (piece,) = file.read_ranges([(0, length)])
    return _unsealed(np.frombuffer(piece, np.uint8), length, file).view("<u8").reshape(-1, 2)


def _sealed(data: bytes) -> bytes:
    return data + google_crc32c.value(data).to_bytes(4, "little")


def _unsealed(data: np.ndarray, length: int, file: Location) -> np.ndarray:
    if len(data) != length or google_crc32c.value(data[:-4]) != int.from_bytes(data[-4:].tobytes(), "little"):
        raise DamagedLake(f"shard {file} is corrupt; `tabero-lake verify` names the episodes affected")
    return data[:-4]
