"""Named arrays that may still lie in the lake."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tabero_lake.store.shards import StoredArray

# A question that needs part of an array reads and keeps all of it, unless it is larger than this.
_KEPT_BYTES = 128 * 2**20
_BLOCK_BYTES = 16 * 2**20


class Table:
    """Each array is an attribute. A stored one is read on first use, and then kept."""

    __slots__ = ("__dict__", "_stored")  # so that vars() holds only arrays

    def __init__(self, **arrays: np.ndarray | StoredArray) -> None:
        self._stored = {name: array for name, array in arrays.items() if isinstance(array, StoredArray)}
        vars(self).update({name: array for name, array in arrays.items() if name not in self._stored})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._stored:
            raise AttributeError(f"{type(self).__name__} has no array {name!r}")
        vars(self)[name] = self._stored[name].read()
        return vars(self)[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._stored]

    def source(self, name: str) -> Any:
        """The array or, if that is not read yet, its place in the lake. Both have a shape and a dtype."""
        return vars(self).get(name, self._stored.get(name))

    def rows(self, name: str, start: int, stop: int) -> np.ndarray:
        return (
            self._stored[name].read(start, stop) if self._is_large(name) else getattr(self, name)[start:stop]
        )

    def take(self, name: str, rows: Any) -> np.ndarray:
        if not self._is_large(name):
            return getattr(self, name)[rows]
        array = self._stored[name]
        wanted, places = np.unique(np.ravel(rows), return_inverse=True)
        values = np.empty((len(wanted), *array.shape[1:]), array.dtype)
        starts = np.flatnonzero(np.diff(wanted, prepend=-2) != 1)
        array.read_into(zip(wanted[starts].tolist(), np.split(values, starts[1:]), strict=False))
        return values[places.reshape(np.shape(rows))]

    def _is_large(self, name: str) -> bool:
        array = self.source(name)
        return isinstance(array, StoredArray) and math.prod(array.shape) * array.dtype.itemsize > _KEPT_BYTES


def blocks(array: np.ndarray | StoredArray) -> Iterator[np.ndarray]:
    """All rows, a few at a time. Nothing is kept."""
    step = max(1, _BLOCK_BYTES // max(1, math.prod(array.shape[1:]) * array.dtype.itemsize))
    for start in range(0, array.shape[0], step):
        stop = min(start + step, array.shape[0])
        yield array.read(start, stop) if isinstance(array, StoredArray) else array[start:stop]
