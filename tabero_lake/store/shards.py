"""Zarr v3 arrays that are sharded along their first axis only.

We encode and decode shards here rather than through zarr-python: it is several times faster on small
reads, safe after a fork, and raises on a missing shard. Stock readers open the same files.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numcodecs import VLenBytes, VLenUTF8, blosc

from tabero_lake.errors import DamagedLake
from tabero_lake.model.values import BYTES, TEXT
from tabero_lake.runtime.location import Location
from tabero_lake.store.listings import LISTING, listed_files

CHUNK_BYTES = 64 * 2**10
CHUNK_ROWS = 256
SHARD_BYTES = 32 * 2**20
SHARD_ROWS = 8192
# A sensor's stream has many rows for each frame.
STREAM_CHUNK_ROWS, STREAM_SHARD_ROWS = 2048, 32768
_LEVEL = 1
_COMPRESSED = (b"\xff\xd8\xff", b"\x89PNG", b"\0\0\0\1")  # JPEG, PNG and video gain next to nothing
_VARIABLE_LENGTH = {TEXT: VLenUTF8(), BYTES: VLenBytes()}
# An append writes each array's last shard again, so a shard is no longer than it takes to reach both of these.
_APPENDED_BYTES, _APPENDED_FRAMES = 2**18, 1024
_ABSENT = 2**64 - 1

# A first row, and values from there on. They may be narrower than the array, and then are its leading corner.
Block = tuple[int, np.ndarray]
# Where in a chunk, and the part of a block that lies there.
_Part = tuple[tuple[slice, ...], np.ndarray]

# Blosc's own threads share one global lock; Dask and our readers bring their own.
blosc.use_threads = False


class ArraySpec(NamedTuple):
    shape: tuple[int, ...]
    type: str  # a Zarr data type
    chunk: int  # rows
    shard: int  # rows, a multiple of `chunk`
    tile: tuple[int, ...] = ()  # a chunk's other axes, if it holds only part of each row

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

    def for_appends(self, item_bytes: int, *, per_episode: bool = False) -> "ArraySpec":
        fitting = _APPENDED_BYTES // max(1, math.prod(self.shape[1:]) * item_bytes)
        rows = max(self.chunk, 1 if per_episode else _APPENDED_FRAMES, 1 << max(0, fitting.bit_length() - 1))
        return self._replace(shard=min(self.shard, rows))

    def continuing(self, earlier: "ArraySpec | None") -> "ArraySpec":
        """With the shards of an earlier array that differs in nothing else but its length, so that those serve."""
        if earlier is None or self.tile or earlier.shape[1:] != self.shape[1:]:
            return self
        longer = earlier._replace(shape=self.shape)
        return longer if longer._replace(shard=self.shard) == self else self

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> "ArraySpec":
        shard = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        chunk, *tile = metadata["codecs"][0]["configuration"]["chunk_shape"]
        spec = cls(tuple(metadata["shape"]), metadata["data_type"], chunk, shard)
        return spec if spec.chunk_shape == (chunk, *tile) else spec._replace(tile=tuple(tile))

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(object) if self.type in _VARIABLE_LENGTH else np.dtype(self.type).newbyteorder("<")

    @property
    def fill(self) -> Any:
        if self.type == BYTES:
            return b""
        return {"O": "", "f": np.nan, "c": complex(np.nan, np.nan), "b": False}.get(self.dtype.kind, 0)

    @property
    def shards(self) -> int:
        return -(-self.shape[0] // self.shard) if math.prod(self.shape) else 0

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (self.chunk, *(self.tile or (max(1, size) for size in self.shape[1:])))

    @property
    def grid(self) -> tuple[int, ...]:
        """How many chunks lie along each of a row's axes; empty if a chunk holds whole rows."""
        if not self.tile:
            return ()
        return tuple(-(-size // step) for size, step in zip(self.shape[1:], self.tile, strict=True))

    @property
    def chunks_per_shard(self) -> int:
        return self.shard // self.chunk * math.prod(self.grid)

    def key(self, shard: int) -> str:
        return f"c.{shard}" + ".0" * (len(self.shape) - 1)

    def path(self, name: str, shard: int) -> str:
        """The shard's key in a group that has this array under `name`."""
        return f"{name}/{self.key(shard)}"

    def rows_at(self, path: str) -> range:
        """The rows of the shard with that key. The last shard's reach past the array's end."""
        shard = int(path.rpartition("/")[2].split(".")[1])
        return range(shard * self.shard, (shard + 1) * self.shard)

    def metadata(self, dims: Iterable[str], attrs: dict[str, Any]) -> dict[str, Any]:
        row = [count * step for count, step in zip(self.grid, self.tile, strict=True)] or self.chunk_shape[1:]
        as_bytes = {"name": "bytes", "configuration": {"endian": "little"}}
        codec = _VARIABLE_LENGTH.get(self.type)
        item_bytes = 1 if codec else self.dtype.itemsize
        compression = {
            "cname": "zstd",
            "clevel": _LEVEL,
            "shuffle": "shuffle",
            "typesize": item_bytes,
            "blocksize": 0,
        }
        sharding = {
            "chunk_shape": list(self.chunk_shape),
            "codecs": [
                {"name": codec.codec_id, "configuration": {}} if codec else as_bytes,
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
            "fill_value": {"f": "NaN", "c": ["NaN", "NaN"], "O": ""}.get(self.dtype.kind, self.fill),
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "dimension_names": list(dims),
            "attributes": attrs,
        }

    def blank(self, rows: int) -> np.ndarray:
        return np.full((rows, *self.shape[1:]), self.fill, self.dtype)

    def parts(self, blocks: Iterable[Block]) -> dict[int, list[_Part]]:
        """Cuts blocks into views, by the number of the chunk that each lies in."""
        size, grid, ndim = self.chunk, self.grid, len(self.shape)
        per_row = math.prod(grid)
        parts: dict[int, list[_Part]] = defaultdict(list)
        for start, values in blocks:
            if not values.size:
                continue
            if values.ndim < ndim:
                values = values[(..., *[None] * (ndim - values.ndim))]
            for number, columns in self._tiles(values, grid) if grid else [(0, values)]:
                corner = tuple(map(slice, columns.shape[1:]))
                for chunk in range(start // size, (start + len(values) - 1) // size + 1):
                    first = max(start, chunk * size)
                    part = columns[first - start : (chunk + 1) * size - start]
                    rows = slice(first - chunk * size, first - chunk * size + len(part))
                    parts[chunk * per_row + number].append(((rows, *corner), part))
        return parts

    def _tiles(self, values: np.ndarray, grid: tuple[int, ...]) -> Iterator[tuple[int, np.ndarray]]:
        starts = [range(0, size, step) for size, step in zip(values.shape[1:], self.tile, strict=True)]
        for corner in product(*starts):
            number, index = 0, [slice(None)]
            for first, step, count in zip(corner, self.tile, grid, strict=True):
                number = number * count + first // step
                index.append(slice(first, first + step))
            yield number, values[tuple(index)]


def encode_shard(spec: ArraySpec, rows: np.ndarray) -> bytes:
    """A shard that begins with `rows`."""
    return encode_blocks(spec, [(0, rows)], {})


def encode_blocks(spec: ArraySpec, blocks: Iterable[Block], encoded: dict[int, bytes]) -> bytes:
    """A shard of these blocks, and of chunks that are `encoded` already. A chunk of fill values takes no space."""
    blank = np.full(spec.chunk_shape, spec.fill, spec.dtype)
    empty = blank.tobytes()
    pieces, codec = dict(encoded), _VARIABLE_LENGTH.get(spec.type)
    for number, parts in spec.parts(blocks).items():
        if parts[0][1].shape == blank.shape:
            chunk = np.ascontiguousarray(parts[0][1], blank.dtype)
        else:
            chunk = blank.copy()
            for place, part in parts:
                chunk[place] = part
        plain = codec.encode(chunk) if codec else chunk
        if codec or chunk.tobytes() != empty:
            level = 0 if spec.type == BYTES and chunk.flat[0].startswith(_COMPRESSED) else _LEVEL
            pieces[number] = _sealed(blosc.compress(plain, b"zstd", level, blosc.SHUFFLE, 0))
    index = np.full((spec.chunks_per_shard, 2), _ABSENT, "<u8")
    offset, numbers = index.nbytes + 4, sorted(pieces)
    for number in numbers:
        index[number] = offset, len(pieces[number])
        offset += len(pieces[number])
    return b"".join([_sealed(index.tobytes()), *(pieces[number] for number in numbers)])


class StoredArray:
    """Reads only the chunks that it is asked for, and raises DamagedLake rather than return a wrong value."""

    def __init__(
        self,
        location: Location,
        spec: ArraySpec,
        held: Container[int] | None = None,
        listed_in: tuple[Location, str] | None = None,
    ) -> None:
        """`held` are the shards that have a file, if some have none because no episode has rows in them.

        `listed_in` is its group's folder and path, unless all its shards lie in `location`.
        """
        self.location, self.spec, self.listed_in = location, spec, listed_in
        self.held = range(spec.shards) if held is None else held
        self.shape, self.dtype, self.ndim = spec.shape, spec.dtype, len(spec.shape)
        self._chunk_shape, self._chunks_per_shard = spec.chunk_shape, spec.chunks_per_shard

    def read(
        self, start: int = 0, stop: int | None = None, row_shape: tuple[int, ...] | None = None
    ) -> np.ndarray:
        """With `row_shape`, only that leading corner of each row."""
        count = (self.shape[0] if stop is None else stop) - start
        rows = np.empty((count, *(self.shape[1:] if row_shape is None else row_shape)), self.dtype)
        self.read_into([(start, rows)])
        return rows

    def read_into(self, requests: Iterable[Block]) -> None:
        """Fill each target with the rows from its start. A chunk is read once, however often needed."""
        per_shard = self._chunks_per_shard
        needs: dict[int, dict[int, list[_Part]]] = defaultdict(dict)
        for number, parts in self.spec.parts(requests).items():
            needs[number // per_shard][number % per_shard] = parts
        self.location.each(lambda shard: self._read_shard(shard, needs[shard]), needs)

    def _read_shard(self, shard: int, chunks: dict[int, list[_Part]]) -> None:
        encoded, scratch = self._fetch(shard, sorted(chunks)), np.empty(self._chunk_shape, self.dtype)
        for chunk, parts in chunks.items():
            if chunk not in encoded:
                for _, part in parts:
                    part[...] = self.spec.fill
            elif len(parts) == 1 and _is_like(parts[0][1], scratch):
                self._decode(encoded[chunk], parts[0][1])
            else:
                self._decode(encoded[chunk], scratch)
                for place, part in parts:
                    part[...] = scratch[place]

    def file(self, shard: int) -> Location:
        if not self.listed_in:
            return self.location / self.spec.key(shard)
        folder, group = self.listed_in
        key = self.spec.path(self.location.url.rpartition("/")[2], shard)
        return folder / listed_files(folder / (group + LISTING))[key].path

    def leading_chunks(self, shard: int, rows: int) -> dict[int, bytes]:
        """The chunks of a shard's first rows, checked but still encoded, to be written again as they are."""
        count = rows // self.spec.chunk * math.prod(self.spec.grid)
        found = self._fetch(shard, list(range(count))) if count else {}
        return {number: _sealed(chunk.tobytes()) for number, chunk in found.items()}

    def _fetch(self, shard: int, chunks: list[int]) -> dict[int, np.ndarray]:
        if shard not in self.held:
            if not 0 <= shard < self.spec.shards:
                raise IndexError(f"{self.location} has only {self.shape[0]} rows")
            return {}
        file = self.file(shard)
        try:
            # One request, where the index would only lead to all the rest of the file.
            rows = min(self.spec.shard, self.shape[0] - shard * self.spec.shard)
            if not file.is_local and len(chunks) >= -(-rows // self.spec.chunk) * math.prod(self.spec.grid):
                return _whole_shard(file, self._chunks_per_shard, chunks)
            return _read_chunks(file, self._chunks_per_shard, chunks)
        except FileNotFoundError:
            raise DamagedLake(
                f"shard {file} is missing: it was deleted, or `gc` has freed this version; "
                "`tabero-lake verify` names the episodes affected"
            ) from None

    def _decode(self, encoded: np.ndarray, target: np.ndarray) -> None:
        if codec := _VARIABLE_LENGTH.get(self.spec.type):
            target[...] = codec.decode(blosc.decompress(encoded)).reshape(target.shape)
        else:
            # Given memoryviews, numcodecs skips checks that take as long as decoding a small chunk.
            blosc.decompress(encoded.data, target.data)


def take_runs(read: Callable[[int, int], np.ndarray], rows: np.ndarray, gap: int) -> np.ndarray:
    """Ascending rows through `read(start, stop)`. With `gap` a stored chunk's rows, only their chunks are read."""
    first, last = int(rows[0]), int(rows[-1])
    if last - first + 1 == len(rows):
        return read(first, last + 1)
    # Close rows are read together, but not so many that the rows between them would fill the memory.
    breaks = (np.diff(rows) > gap) | (np.diff(rows // (64 * gap)) > 0)
    runs = np.split(rows, np.flatnonzero(breaks) + 1)
    return np.concatenate([read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs])


def _is_like(part: np.ndarray, chunk: np.ndarray) -> bool:
    return part.shape == chunk.shape and part.dtype == chunk.dtype and part.flags.c_contiguous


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


def _whole_shard(file: Location, per_shard: int, chunks: list[int]) -> dict[int, np.ndarray]:
    data = np.frombuffer(file.read(), np.uint8)
    places = _index_in(data[: 16 * per_shard + 4], per_shard, file)[chunks].tolist()
    return {
        chunk: _unsealed(data[offset : offset + length], length, file)
        for chunk, (offset, length) in zip(chunks, places, strict=True)
        if offset != _ABSENT
    }


@lru_cache(maxsize=2048)
def _shard_index(file: Location, per_shard: int) -> np.ndarray:
    """Safe to cache: a published shard never changes."""
    (piece,) = file.read_ranges([(0, 16 * per_shard + 4)])
    return _index_in(np.frombuffer(piece, np.uint8), per_shard, file)


def _index_in(head: np.ndarray, per_shard: int, file: Location) -> np.ndarray:
    return _unsealed(head, 16 * per_shard + 4, file).view("<u8").reshape(-1, 2)


def _sealed(data: bytes) -> bytes:
    return data + google_crc32c.value(data).to_bytes(4, "little")


def _unsealed(data: np.ndarray, length: int, file: Location) -> np.ndarray:
    if len(data) != length or google_crc32c.value(data[:-4]) != int.from_bytes(data[-4:].tobytes(), "little"):
        raise DamagedLake(f"shard {file} is corrupt; `tabero-lake verify` names the episodes affected")
    return data[:-4]
