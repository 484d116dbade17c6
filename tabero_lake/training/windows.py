"""Fixed-length windows of episodes, for training straight from the lake."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tabero_lake.episodes.selection import Selection
from tabero_lake.errors import LakeError, UsageError
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.training.batches import Runs, batch_reader

MASK = "mask"


class WindowIndexError(LakeError, IndexError):
    pass


class Windows:
    """A random-access sequence of dicts of arrays, numbered by episode and then by first frame.

    It serves as a map-style dataset for PyTorch's `DataLoader`. It holds no open file, thread or
    connection, so it can be pickled or forked at any time, and it stays on the version that it opened.
    """

    def __init__(
        self, episodes: Sequence[StoredEpisode], fields: Sequence[str], length: int, stride: int, pad: bool
    ) -> None:
        if not fields or length < 1 or stride < 1:
            raise UsageError(
                f"windows need a field, and a length and stride of 1 or more; found {length} and {stride}"
            )
        if pad and MASK in fields:
            raise UsageError(
                f"with pad=True the key {MASK!r} holds the padding mask, so it cannot be a field"
            )
        self.length = length
        self._stride, self._pad = stride, pad
        longest = max(episode.num_frames for episode in episodes)
        shortest = 1 if pad else length
        if longest < shortest:
            raise LakeError(
                f"no episode reaches {length} frames: the longest has {longest}; shorten it or pass pad=True"
            )
        episodes = [episode for episode in episodes if episode.num_frames >= shortest]
        self._indices = np.array([episode.index for episode in episodes])
        self._frames = np.array([episode.num_frames for episode in episodes])
        self._offsets = np.concatenate([[0], np.cumsum((self._frames - shortest) // stride + 1)])
        self._readers = {name: batch_reader(episodes, name) for name in fields}

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __repr__(self) -> str:
        return f"<Windows: {len(self)} of {self.length} frames, with {', '.join(self._readers)}>"

    def __getitem__(self, index: Any) -> dict[str, np.ndarray]:
        """An integer gives (length, ...) arrays; a slice or a sequence of integers, (batch, length, ...)."""
        if isinstance(index, slice):
            return self._read(np.arange(*index.indices(len(self))))
        if np.ndim(index) == 0:
            return {name: values[0] for name, values in self._read(np.array([operator.index(index)])).items()}
        return self._read(np.asarray(index))

    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, np.ndarray]]:
        """The `DataLoader`'s batched fetch."""
        batch = self[indices]
        return [{name: values[number] for name, values in batch.items()} for number in range(len(indices))]

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        return (self[index] for index in range(len(self)))

    def locate(self, index: int) -> tuple[int, int]:
        """A window's `episode_index` and first frame."""
        runs = self._runs(np.array([operator.index(index)]))
        return int(self._indices[runs.places[0]]), runs.firsts[0]

    def _runs(self, indices: np.ndarray) -> Runs:
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise WindowIndexError(
                f"window indices must be integers along one axis; found {indices.dtype} {indices.shape}"
            )
        total = len(self)
        if (outside := indices[(indices < -total) | (indices >= total)]).size:
            raise WindowIndexError(f"window {outside[0]} is out of range: there are {total}")
        indices = indices.astype(np.int64) % total
        places = np.searchsorted(self._offsets, indices, "right") - 1
        firsts = (indices - self._offsets[places]) * self._stride
        return Runs(
            places.tolist(), firsts.tolist(), np.minimum(self.length, self._frames[places] - firsts).tolist()
        )

    def _read(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        runs = self._runs(indices)
        batch = {name: reader.read(runs, self.length) for name, reader in self._readers.items()}
        if self._pad:
            batch[MASK] = np.arange(self.length) < np.array(runs.counts, int)[:, None]
        return batch


def windows(
    selection: Selection, fields: str | Iterable[str], length: int, stride: int, pad: bool
) -> Windows:
    names = [fields] if isinstance(fields, str) else list(fields)
    episodes = [episode.stored for episode in selection]
    return Windows(episodes, names, operator.index(length), operator.index(stride), pad)
