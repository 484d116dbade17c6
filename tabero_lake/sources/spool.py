"""A source that can be read only once, and from its start, as columns in a job's scratch space."""

import json
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash

from tabero_lake.errors import LakeError
from tabero_lake.model.fields import Attributes, Field, layout_from_json, layout_to_json
from tabero_lake.model.values import numpy_type, objects
from tabero_lake.runtime.location import Location
from tabero_lake.sources.container import Container, Header, Tree
from tabero_lake.sources.tables import TEXT, Form, common_form, distinct_rows, joined

_SPOOLS = "spools"
_INDEX = "index.json"
_FILE_BYTES = 16 * 2**20


def spool_of(job: Location, source: str) -> Location:
    return job / _SPOOLS / xxhash.xxh3_128_hexdigest(ascii(source).encode())


def discard_spools(job: Location) -> None:
    # Where deleting is denied, gc frees them later.
    with suppress(LakeError):
        (job / _SPOOLS).remove()


class Placed(bytes):
    """Bytes that lie just so in a file on a disk. A spool points at them, and makes no copy."""

    file: str
    offset: int


class _Piece(NamedTuple):
    """Some rows in a file. Texts and runs of bytes follow the offsets at which they lie."""

    start: int
    rows: int
    form: Form
    file: int
    offset: int
    longest: int
    same: str | None  # the text of every item, which then takes no space
    source: str  # the file in which its items lie; it then has only an offset and a length for each


@dataclass
class Column:
    pieces: list[_Piece] = field(default_factory=list)
    rows: int = 0
    order: list[int] | None = None  # in which its last axis is read

    @cached_property
    def form(self) -> Form:
        """Ask only once it is whole."""
        forms = [piece.form for piece in self.pieces]
        return common_form(forms, sum(piece.rows for piece in self.pieces) == self.rows)

    @property
    def same(self) -> str | None:
        """The one text that it holds throughout."""
        texts = {piece.same for piece in self.pieces}
        return texts.pop() if len(texts) == 1 else None

    def field(self, path: str) -> Field:
        dtype, longest = numpy_type(self.form.type), max(piece.longest for piece in self.pieces)
        item_bytes = max(64, 1 << longest.bit_length()) if dtype.hasobject else dtype.itemsize
        return Field(path, (self.rows, *self.form.shape), self.form.type, "other", item_bytes, self.form.huge)


@dataclass
class SpooledDemo:
    frames: int | None
    rows: dict[str, tuple[int, int]]  # its part of each column
    attrs: Attributes
    said: dict[str, Any] = field(default_factory=dict)


@dataclass
class _Index:
    columns: dict[str, Column]
    layout: list[dict[str, Any]]
    demos: dict[str, SpooledDemo]
    recorder: str | None
    attrs: Attributes
    gaps: list[str]


class Spool:
    """Memory holds at most one of its files."""

    def __init__(self, folder: Location, columns: dict[str, Column] | None = None) -> None:
        self.folder, self.columns = folder, columns or {}
        self._file, self._size, self._buffer = 0, 0, list[Any]()

    def append(self, path: str, values: np.ndarray, start: int | None = None) -> None:
        """Rows before `start` that were never given are missing. `values` must stay as they are until `flush`."""
        column, form = self.columns.setdefault(path, Column()), Form.of(values)
        start, offset, same, longest = column.rows if start is None else start, self._size, None, 0
        source = ""
        if not values.dtype.hasobject:
            self._buffer.append(np.ascontiguousarray(values).reshape(-1).view(np.uint8))
            self._size += values.nbytes
        elif form.type == TEXT and values.size and (distinct_rows(values) == values.flat[0]).all():
            same, longest = values.flat[0], len(values.flat[0])
        elif len(sources := {getattr(each, "file", "") for each in values.flat}) == 1 and all(sources):
            places = np.array([(each.offset, len(each)) for each in values.flat], "<i8")
            source, longest = sources.pop(), int(places[:, 1].max())
            self._buffer.append(places.tobytes())
            self._size += places.nbytes
        else:
            items = [each.encode() for each in values.flat] if form.type == TEXT else list(values.flat)
            sizes = [0, *map(len, items)]
            longest = max(sizes)
            self._buffer += [np.cumsum(sizes, dtype="<i8").tobytes(), *items]
            self._size += 8 * len(sizes) + sum(sizes)
        column.pieces.append(_Piece(start, len(values), form, self._file, offset, longest, same, source))
        column.rows = start + len(values)
        if self._size >= _FILE_BYTES:
            self.flush()

    def flush(self) -> None:
        """Only then can the rows be read."""
        if self._size:
            (self.folder / str(self._file)).write(b"".join(self._buffer))
            self._file, self._size, self._buffer = self._file + 1, 0, []

    def finish(
        self,
        fields: list[Field],
        demos: dict[str, SpooledDemo],
        recorder: str | None,
        attrs: Attributes,
        gaps: list[str],
    ) -> None:
        self.flush()
        columns = {each.path: self.columns[each.path] for each in fields}
        index = _Index(columns, layout_to_json(tuple(fields)), demos, recorder, attrs, gaps)
        # Python's JSON keeps an attribute that is NaN.
        (self.folder / _INDEX).write(json.dumps(msgspec.to_builtins(index)).encode())

    def read(self, path: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        column, parts = self.columns[path], []
        stop = column.rows if stop is None else stop
        first = max(0, bisect_right(column.pieces, start, key=lambda piece: piece.start) - 1)
        for piece in column.pieces[first:]:
            if piece.start >= stop:
                break
            low, high = max(start, piece.start), min(stop, piece.start + piece.rows)
            if low < high:
                values = self._read_piece(piece, low - piece.start, high - piece.start)
                parts.append((slice(low - start, high - start), values))
        if parts or start < stop:
            values = joined(stop - start, parts, column.form)
        else:
            values = np.empty((0, *column.form.shape), numpy_type(column.form.type))
        return values if column.order is None else values[..., column.order]

    def _read_piece(self, piece: _Piece, start: int, stop: int) -> np.ndarray:
        shape, dtype = (stop - start, *piece.form.shape), numpy_type(piece.form.type)
        items = int(np.prod(piece.form.shape))

        def data(offset: int, size: int) -> bytes:
            return (
                (self.folder / str(piece.file)).read_ranges([(piece.offset + offset, size)])[0]
                if size
                else b""
            )

        if piece.same is not None:
            return np.full(shape, piece.same, object)
        if not dtype.hasobject:
            size = items * dtype.itemsize
            return np.frombuffer(data(start * size, (stop - start) * size), dtype).reshape(shape)
        if piece.source:
            places = np.frombuffer(data(16 * start * items, 16 * (stop - start) * items), "<i8")
            return objects(Location(piece.source).read_ranges(places.reshape(-1, 2).tolist()), dtype).reshape(
                shape
            )
        ends = np.frombuffer(data(8 * start * items, 8 * ((stop - start) * items + 1)), "<i8").tolist()
        whole = data(8 * (piece.rows * items + 1) + ends[0], ends[-1] - ends[0])
        runs = [whole[low - ends[0] : high - ends[0]] for low, high in pairwise(ends)]
        return objects([run.decode() for run in runs] if piece.form.type == TEXT else runs, dtype).reshape(
            shape
        )


@lru_cache(maxsize=4)
def _read_index(folder: Location) -> _Index:
    """Every task opens the spool anew, and a finished one never changes."""
    return msgspec.convert(json.loads((folder / _INDEX).read()), _Index)


class SpoolContainer(Container):
    def __init__(self, folder: Location) -> None:
        super().__init__()
        self._index = index = _read_index(folder)
        self._spool = Spool(folder, index.columns)
        self.demos, self.recorder = list(index.demos), index.recorder
        for gap in index.gaps:
            self.report(gap)

    def tree(self, demo: str) -> Tree:
        own = self._index.demos[demo]
        tree = Tree(attrs=own.attrs, frames=own.frames, said=own.said)
        for whole in (each for each in layout_from_json(self._index.layout) if each.path in own.rows):
            start, stop = own.rows[whole.path]
            tree.fields[whole.path] = part = whole._replace(shape=(stop - start, *whole.shape[1:]))
            tree.add(whole.path, Header(part.shape, part.dtype))
        return tree

    def outside(self) -> Tree:
        return Tree(attrs=self._index.attrs)

    def read(self, demo: str | None, path: str, rows: slice = slice(None)) -> np.ndarray:
        wanted = range(*self._index.demos[str(demo)].rows[path])[rows]
        return self._spool.read(path, wanted.start, wanted.stop)

    def close(self) -> None:
        pass
