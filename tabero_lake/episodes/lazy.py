"""Arrays that read only the rows that are asked for, as xarray and Dask take them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Protocol

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.slicing import normalize_index
from dask.tokenize import tokenize
from xarray.backends import BackendArray
from xarray.core import indexing

from tabero_lake.errors import UsageError

# As in `xarray.open_dataset`: None for no Dask, {} for the usual sizes, or sizes for all or some dimensions.
Chunks = Mapping[Hashable, Any] | int | str | None
Places = range | np.ndarray

_BLOCK_BYTES = 32 * 2**20


class Source(Protocol):
    """Where an array's rows come from."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def take(self, rows: np.ndarray) -> np.ndarray:
        """`rows` ascend, without repeats, and there is at least one."""


def take_runs(read: Callable[[int, int], np.ndarray], rows: np.ndarray, gap: int) -> np.ndarray:
    """Ascending rows through `read(start, stop)`. With `gap` a stored chunk's rows, only their chunks are read."""
    first, last = int(rows[0]), int(rows[-1])
    if last - first + 1 == len(rows):
        return read(first, last + 1)
    # Close rows are read together, but not so many that the rows between them would fill the memory.
    breaks = (np.diff(rows) > gap) | (np.diff(rows // (64 * gap)) > 0)
    runs = np.split(rows, np.flatnonzero(breaks) + 1)
    return np.concatenate([read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs])


class View:
    """Some places along each axis of a source. Narrowing it reads nothing; indexing it reads."""

    def __init__(self, source: Source, places: tuple[Places | int, ...] | None = None) -> None:
        self._source = source
        self._places = tuple(map(range, source.shape)) if places is None else places
        self.shape = tuple(len(each) for each in self._places if not isinstance(each, int))
        self.dtype, self.ndim = source.dtype, len(self.shape)

    def narrowed(self, key: tuple[Any, ...]) -> View:
        """`key` has an integer, a slice or a list for each axis, and they act independently."""
        keys = iter(key)
        places = (each if isinstance(each, int) else _narrowed(each, next(keys)) for each in self._places)
        return View(self._source, tuple(places))

    def __getitem__(self, key: Any) -> np.ndarray:
        key = key if isinstance(key, tuple) else (key,)
        return self.narrowed(key + (slice(None),) * (self.ndim - len(key))).read()

    def read(self) -> np.ndarray:
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        first, *inner = self._places
        order = None
        if isinstance(first, np.ndarray):
            rows, order = np.unique(first, return_inverse=True)
        elif isinstance(first, int):
            rows = np.array([first])
        else:
            rows = np.arange(first.start, first.stop, first.step)
            if first.step < 0:
                rows, order = rows[::-1], np.arange(len(rows))[::-1]

        blocks = self._blocks(rows, inner)
        values = next(blocks)
        if len(values) < len(rows):
            blocks, filled = chain([values], blocks), 0
            values = np.empty((len(rows), *values.shape[1:]), values.dtype)
            for block in blocks:
                values[filled : filled + len(block)] = block
                filled += len(block)
        return (values if order is None else values[order]).reshape(self.shape)

    def _blocks(self, rows: np.ndarray, inner: list[Places | int]) -> Iterator[np.ndarray]:
        """Each block is narrowed as it arrives, so memory follows the result and not the whole rows."""
        source = self._source
        step = max(1, _BLOCK_BYTES // (math.prod(source.shape[1:]) * source.dtype.itemsize))
        for start in range(0, len(rows), step):
            block = source.take(rows[start : start + step])
            for axis, places in enumerate(inner, 1):
                if not (isinstance(places, range) and places == range(source.shape[axis])):
                    block = block.take(np.atleast_1d(places), axis)
            yield block


def _narrowed(places: Places, key: Any) -> Places | int:
    if isinstance(key, slice):
        return places[key]
    if np.ndim(key) == 0:
        return int(places[key])
    key = np.asarray(key, np.int64)
    if isinstance(places, range):
        return places.start + places.step * np.where(key < 0, key + len(places), key)
    return places[key]


class _Backend(BackendArray):
    def __init__(self, source: Source) -> None:
        self._view, self.shape, self.dtype = View(source), source.shape, source.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        if isinstance(key, indexing.VectorizedIndexer):
            return indexing.explicit_indexing_adapter(
                key, self.shape, indexing.IndexingSupport.OUTER, self._read
            )
        return self._read(key.tuple)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        # A lazily indexed array leaves the bounds of a list to its backend.
        for places, size in zip(key, self.shape, strict=True):
            if (
                isinstance(places, np.ndarray)
                and places.size
                and not -size <= places.min() <= places.max() < size
            ):
                raise IndexError(f"an index is out of bounds for an axis of size {size}")
        return self._view[key]


class _DaskArray(da.Array):
    """A selection from it is a new array of just that part.

    Dask itself would read whole chunks and cut them down, unless frames are selected first, and would leave
    chunks of uneven sizes, which `to_zarr` refuses.
    """

    _origin: tuple[View, tuple[int, ...], str, str]

    @classmethod
    def of(cls, view: View, sizes: tuple[int, ...], label: str, token: str) -> da.Array:
        meta = np.empty((0,) * view.ndim, view.dtype)
        plain = da.from_array(view, sizes, f"{label}-{token}", asarray=False, meta=meta, getitem=_get)
        array = cls(plain.dask, plain.name, plain.chunks, meta=meta)
        array._origin = view, sizes, label, token
        return array

    def __getitem__(self, key: Any) -> da.Array:
        view, sizes, label, token = self._origin
        parts = key if isinstance(key, tuple) else (key,)
        lists = [part for part in parts if not isinstance(part, int | np.integer | slice | type(...))]
        plain = len(lists) < 2 and all(
            isinstance(part, list | np.ndarray) and np.ndim(part) == 1 for part in lists
        )
        # Assigning to a Dask array changes it in place, and its name with it.
        if not plain or self.name != f"{label}-{token}":
            return super().__getitem__(key)
        parts = normalize_index(parts, self.shape)
        if all(isinstance(part, slice) and part == slice(None) for part in parts):
            return self
        kept = tuple(
            size for size, part in zip(sizes, parts, strict=True) if isinstance(part, slice) or np.ndim(part)
        )
        return self.of(view.narrowed(parts), kept, label, tokenize(token, parts))

    def copy(self) -> da.Array:
        view, sizes, label, token = self._origin
        return self.of(view, sizes, label, token) if self.name == f"{label}-{token}" else super().copy()


def _get(view: View, key: tuple[slice, ...], *_: Any) -> np.ndarray:
    """Not one of Dask's own getters, so that it merges no later indexing into the read under NumPy's rules."""
    return view[key]


@dataclass(frozen=True)
class Lazy:
    """A variable that is still to be read. `rows` is its usual Dask chunk; `token` stands for its values."""

    source: Source
    dims: tuple[str, ...]
    attrs: Mapping[str, Any]
    rows: int = 1
    token: object = None

    def variable(self, name: str, chunks: Chunks) -> xr.Variable:
        shape, dtype = self.source.shape, self.source.dtype
        usual = dict(zip(self.dims, (self.rows, *(max(1, size) for size in shape[1:])), strict=True))
        if chunks is None:
            data = indexing.LazilyIndexedArray(_Backend(self.source))
            return xr.Variable(self.dims, data, dict(self.attrs), {"preferred_chunks": usual})
        sizes = tuple(usual.values())
        if chunks != {}:
            asked = chunks if isinstance(chunks, Mapping) else dict.fromkeys(self.dims, chunks)
            wanted = tuple(asked.get(dim) or size for dim, size in usual.items())
            if not all(
                size == "auto" or (isinstance(size, int | np.integer) and size >= -1) for size in wanted
            ):
                raise UsageError(
                    f"chunks are None, a size, 'auto', or those by dimension; found {chunks!r:.60}"
                )
            measured = np.dtype("S64") if dtype.hasobject else dtype
            cut = da.core.normalize_chunks(wanted, shape, dtype=measured, previous_chunks=sizes)
            sizes = tuple(max(1, *each) for each in cut)
        array = _DaskArray.of(View(self.source), sizes, f"read_{name}", tokenize(self.token, name, sizes))
        return xr.Variable(self.dims, array, dict(self.attrs))
