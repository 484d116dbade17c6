"""What windows, samples and mixes share: they are sequences of dicts that are read in batches."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import LakeError, UsageError, unknown_name
from tabero_lake.model.text import listed

Batch = dict[str, np.ndarray]


class SampleIndexError(LakeError, IndexError):
    pass


def _items(values: np.ndarray) -> list[Any]:
    """PyTorch collates neither NumPy's boolean scalars nor its arrays of text."""
    if values.dtype.kind in "OSUT":
        return values.tolist()
    if values.dtype == bool:
        return [values[number, ...] for number in range(len(values))]
    return list(values)


class Batches:
    """A map-style dataset for PyTorch's `DataLoader`. It holds no thread or connection, so it can be
    pickled or forked at any time, and it stays on the versions that it opened.

    Items come in consecutive groups, such as episodes, of the given sizes.
    """

    _item = "sample"

    _selections: list[Tracks]  # that it reads

    def __init__(self, sizes: Sequence[int] | np.ndarray) -> None:
        self._offsets = np.concatenate([[0], np.cumsum(sizes)])

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __getitem__(self, index: Any) -> dict[str, Any]:
        """An integer gives one item; a slice or a list of integers, a batch with one more leading axis."""
        if hasattr(index, "__index__") and not getattr(index, "ndim", 0):
            return self.__getitems__([operator.index(index)])[0]
        if isinstance(index, tuple):
            raise UsageError(
                f"{self._item}s have one axis, so not {index!r:.40}; for a batch, index with a list"
            )
        indices = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        return self._read(self._checked(indices))

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """The `DataLoader`'s batched fetch."""
        batch = self._read(self._checked(indices))
        columns = map(_items, batch.values())
        return list(map(dict, map(zip, repeat(tuple(batch)), zip(*columns, strict=True))))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (self[index] for index in range(len(self)))

    def _read(self, indices: np.ndarray) -> Batch:
        raise NotImplementedError

    def _treatments(self) -> dict[str, str]:
        """What is done to each name."""
        raise NotImplementedError

    def _history(self) -> dict[str, int]:
        """By name, the steps before the present."""
        return dict.fromkeys(self._treatments(), 0)

    def _outputs(self, given: str | Iterable[str] | None) -> list[str]:
        names = self._treatments()
        for name in (name for name in listed(given) if name not in names):
            raise UsageError(f"outputs=: {unknown_name('name', name, names)}")
        return (
            [name for name in names if name.startswith("signal.action")] if given is None else listed(given)
        )

    def _checked(self, wanted: Any) -> np.ndarray:
        indices, total = np.asarray(wanted), len(self)
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise SampleIndexError(
                f"{self._item} indices must be integers along one axis; found {indices.dtype} {indices.shape}"
            )
        if (outside := indices[(indices < -total) | (indices >= total)]).size:
            raise SampleIndexError(f"{self._item} {outside[0]} is out of range: there are {total}")
        return indices.astype(np.int64) % total

    def _split(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each item's group, and its number there."""
        groups = self._offsets.searchsorted(indices, "right") - 1
        return groups, indices - self._offsets[groups]

    def _split_one(self, index: int) -> tuple[int, int]:
        groups, numbers = self._split(self._checked([operator.index(index)]))
        return int(groups[0]), int(numbers[0])
