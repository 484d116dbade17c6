"""Fixed-length windows of episodes: samples whose names all take the same run of frames."""

import operator
from collections.abc import Iterable, Mapping

import numpy as np

from tabero_lake.episodes.agreement import one_rate
from tabero_lake.episodes.reader import Grid, reader, sampled
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import LakeError, UsageError
from tabero_lake.model.clocks import MOST_OFFSETS
from tabero_lake.model.text import names_in
from tabero_lake.training.indexing import Batch, Batches

MASK = "mask"


class Windows(Batches):
    """A random-access sequence of dicts of (length, ...) arrays, numbered by episode and then by first frame."""

    _item = "window"

    def __init__(
        self, selection: Tracks, fields: str | Iterable[str], length: int, stride: int, pad: bool, align: str
    ) -> None:
        if isinstance(fields, Mapping):
            raise UsageError("windows take a list of names; for offsets of their own, use `samples`")
        self.length, self._stride, self._pad = operator.index(length), operator.index(stride), pad
        if length < 1 or stride < 1:
            raise UsageError(f"windows need a length and stride of 1 or more; found {length} and {stride}")
        if MASK in (names := names_in(fields)) and pad:
            raise UsageError(
                f"with pad=True the key {MASK!r} holds the padding mask, so it cannot be a field"
            )
        selection, shortest = selection.not_empty().aligning(align), 1 if pad else length
        if pad and length > max(MOST_OFFSETS, selection.frames.max()):
            raise UsageError(f"a window is padded to at most {MOST_OFFSETS:,} frames; found {length:,}")
        if (longest := selection.frames.max()) >= shortest:
            selection = selection[selection.frames >= shortest]
            one_rate(selection)
            grid = Grid(selection)
            self._readers = {name: reader(selection, grid, name) for name in names}
            self._starts, self._stops = sampled(self._readers.values())
            longest = (self._stops - self._starts).max()
        if longest < shortest:
            raise LakeError(
                f"no episode reaches {length} frames: the longest has {longest}; shorten it or pass pad=True"
            )
        super().__init__(np.maximum(0, (self._stops - self._starts - shortest) // stride + 1))
        self._selections, self._indices = [selection], selection.table["episode_index"].to_numpy(np.int64)

    def __repr__(self) -> str:
        return f"<Windows: {len(self)} of {self.length} frames, with {', '.join(self._readers)}>"

    def locate(self, index: int) -> tuple[int, int]:
        """A window's `episode_index` and first frame."""
        place, number = self._split_one(index)
        return int(self._indices[place]), int(self._starts[place]) + number * self._stride

    def _treatments(self) -> dict[str, str]:
        return dict.fromkeys(self._readers, f"at the offsets 0 to {self.length - 1}")

    def _read(self, indices: np.ndarray) -> Batch:
        places, numbers = self._split(indices)
        frames = wanted = (self._starts[places] + numbers * self._stride)[:, None] + np.arange(self.length)
        if self._pad:
            frames = np.minimum(wanted, self._stops[places, None] - 1)
        read = {
            name: each.read(places.repeat(self.length), frames.ravel())
            for name, each in self._readers.items()
        }
        batch = {name: rows.reshape(*frames.shape, *rows.shape[1:]) for name, rows in read.items()}
        return batch | {MASK: frames == wanted} if self._pad else batch
