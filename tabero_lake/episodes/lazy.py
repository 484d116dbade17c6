"""Arrays that read only the rows that are asked for, as xarray and Dask take them."""

from __future__ import annotations

import math
import uuid
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import dask.array as da
import numpy as np
import xarray as xr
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


class _Backend(BackendArray):
    def __init__(self, source: Source) -> None:
        self._source, self.shape, self.dtype = source, source.shape, source.dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        if isinstance(key, indexing.VectorizedIndexer):
            return indexing.explicit_indexing_adapter(
                key, self.shape, indexing.IndexingSupport.OUTER, self._read
            )
        return self._read(key.tuple)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        """`key` has an integer, a slice or an array for each axis, and they act independently."""
        rows, *inner = places = [_places(part, size) for part, size in zip(key, self.shape, strict=True)]
        shape = [
            len(each)
            for each, part in zip(places, key, strict=True)
            if not isinstance(part, int | np.integer)
        ]
        if 0 in shape:
            return np.empty(shape, self.dtype)
        if isinstance(rows, range) and rows.step > 0:
            return self._take(np.arange(rows.start, rows.stop, rows.step), inner).reshape(shape)
        ascending, order = np.unique(rows, return_inverse=True)
        return self._take(ascending, inner)[order].reshape(shape)

    def _take(self, rows: np.ndarray, inner: list[Places]) -> np.ndarray:
        """Block by block, so that memory follows the result and not the whole rows."""
        step = max(1, _BLOCK_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize))
        if len(rows) > step:
            values = np.empty((len(rows), *map(len, inner)), self.dtype)
            for start in range(0, len(rows), step):
                values[start : start + step] = self._take(rows[start : start + step], inner)
            return values
        values = self._source.take(rows)
        for axis, places in enumerate(inner, 1):
            if not (isinstance(places, range) and places == range(self.shape[axis])):
                values = values.take(places, axis)
        return values


def _places(key: Any, size: int) -> Places:
    if isinstance(key, slice):
        return range(size)[key]
    places = np.atleast_1d(key)
    if places.size and not -size <= places.min() <= places.max() < size:
        raise IndexError(f"an index is out of bounds for an axis of size {size}")
    return places % max(1, size)


class _Reader:
    """A lazily indexed variable as Dask reads it. `sizes` are those of its chunks, with -1 for a whole axis."""

    def __init__(self, variable: xr.Variable, sizes: tuple[int, ...]) -> None:
        self.variable, self.sizes = variable, sizes
        self.shape, self.dtype, self.ndim = variable.shape, variable.dtype, variable.ndim

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        return self.variable[key].to_numpy()

    def chunked(self, name: str) -> da.Array:
        meta = np.empty((0,) * self.ndim, self.dtype)
        # With a getter that is not its own, Dask merges no other indexing into the read.
        return da.from_array(self, self.sizes, name, asarray=False, getitem=_get, meta=meta)


def _get(reader: _Reader, key: tuple[slice, ...], *_: Any) -> np.ndarray:
    return reader[key]


class _Variable(xr.Variable):
    """While nothing has been computed from it, a selection gives a new Dask array of just that part.

    Dask itself would read whole chunks and cut them down, unless frames are selected first, and would leave
    chunks of uneven sizes, which `to_zarr` refuses.
    """

    __slots__ = ()

    def isel(self, indexers: Any = None, missing_dims: Any = "raise", **more: Any) -> Any:
        data: Any = self._data
        keys = indexers or more
        # Dask keeps what an array is read from under this key; any computation gives it another name.
        source = f"original-{data.name}" if isinstance(data, da.Array) else None
        reader = source and data.dask.layers.get(source, {}).get(source)
        if not keys or not isinstance(reader, _Reader) or not all(map(_is_plain, keys, keys.values())):
            return super().isel(indexers, missing_dims, **more)
        whole = xr.Variable(self.dims, reader.variable._data, fastpath=True)
        part = whole.isel(indexers, missing_dims, **more)
        name = f"{data.name.rpartition('-')[0]}-{tokenize(data.name, self.dims, keys)}"
        sizes = tuple(reader.sizes[self.get_axis_num(dim)] for dim in part.dims)
        return _Variable(part.dims, _Reader(part, sizes).chunked(name), self.attrs, self.encoding)


def _is_plain(dim: Hashable, key: Any) -> bool:
    """It is in memory, and selects along its own dimension alone."""
    own = getattr(key, "dims", ()) in ((), (dim,)) and not isinstance(key, tuple)
    return own and getattr(key, "chunks", None) is None


class _Unread(xr.Variable):
    """`xarray.open_dataset` names Dask arrays by a URL and its options, which stay the same as a lake changes."""

    __slots__ = ()

    def chunk(self, *given: Any, **options: Any) -> Any:
        if name := (passed := options.get("from_array_kwargs") or {}).get("name"):
            options["from_array_kwargs"] = passed | {"name": f"{name}{uuid.uuid4().hex[:8]}"}
        return self.to_base_variable().chunk(*given, **options)


class _Coordinate(xr.Variable):
    """Like an index, it never becomes a Dask array, since xarray cannot group by one."""

    __slots__ = ()

    def chunk(self, *_: Any, **__: Any) -> Any:
        return self.copy(deep=False)


@dataclass(frozen=True)
class Lazy:
    """A variable that is still to be read. `rows` is its usual Dask chunk; `token` stands for its values."""

    source: Source
    dims: tuple[str, ...]
    attrs: Mapping[str, Any]
    rows: int = 1
    token: object = None

    def coordinate(self) -> xr.Variable:
        return _Coordinate(self.dims, indexing.LazilyIndexedArray(_Backend(self.source)), dict(self.attrs))

    def variable(self, name: str, chunks: Chunks) -> xr.Variable:
        data = indexing.LazilyIndexedArray(_Backend(self.source))
        preferred = dict(zip(self.dims, (self.rows, *(max(1, size) for size in data.shape[1:])), strict=True))
        lazy = _Unread(self.dims, data, dict(self.attrs), {"preferred_chunks": preferred})
        if chunks is None:
            return lazy
        sizes = self._sizes(chunks if isinstance(chunks, Mapping) else dict.fromkeys(self.dims, chunks))
        array = _Reader(lazy, sizes).chunked(f"read_{name}-{tokenize(self.token, name, sizes)}")
        return _Variable(self.dims, array, lazy.attrs)

    def _sizes(self, asked: Mapping[Any, Any]) -> tuple[int, ...]:
        """Stored rows are whole, so "auto" is the usual size, as is a dimension that is not named."""
        sizes: list[int] = []
        for dim in self.dims:
            size = asked.get(dim, "auto")
            if size is None or (isinstance(size, str) and size == "auto"):
                size = -1 if sizes else self.rows
            if not isinstance(size, int | np.integer) or not (size == -1 or size > 0):
                raise UsageError(
                    f"chunks are None, a size, 'auto', or those by dimension; found {size!r:.60}"
                )
            sizes.append(int(size))
        return tuple(sizes)
