"""Fixed-length windows of episodes: samples whose names all take the same run of frames."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tabero_lake.episodes.selection import Selection
from tabero_lake.errors import LakeError, UsageError, warn
from tabero_lake.training.batches import array_reader
from tabero_lake.training.indexing import Batch, Batches
from tabero_lake.training.pictures import Fit, Pictures, is_camera
from tabero_lake.training.samples import read_at
from tabero_lake.training.timeline import Timeline

MASK = "mask"


class Windows(Batches):
    """A random-access sequence of dicts of (length, ...) arrays, numbered by episode and then by first frame."""

    _item = "window"

    def __init__(self, selection: Selection, fields: list[str], length: int, stride: int, pad: bool) -> None:
        if not fields or length < 1 or stride < 1:
            raise UsageError(
                f"windows need a field, and a length and stride of 1 or more; found {length} and {stride}"
            )
        if pad and MASK in fields:
            raise UsageError(
                f"with pad=True the key {MASK!r} holds the padding mask, so it cannot be a field"
            )
        self.length, self._stride, self._pad = length, stride, pad
        frames, shortest = selection.table["num_frames"].to_numpy(np.int64), 1 if pad else length
        if frames.max() < shortest:
            raise LakeError(
                f"no episode reaches {length} frames: the longest has {frames.max()}; shorten it or pass pad=True"
            )
        self._timeline = timeline = Timeline(selection[frames >= shortest])
        super().__init__((timeline.frames - shortest) // stride + 1)
        self._timelines = [timeline]
        self._readers = {
            name: Pictures(timeline, name, Fit())
            if is_camera(timeline, name)
            else array_reader(timeline, name, strict=False)
            for name in fields
        }

    def __repr__(self) -> str:
        return f"<Windows: {len(self)} of {self.length} frames, with {', '.join(self._readers)}>"

    def locate(self, index: int) -> tuple[int, int]:
        """A window's `episode_index` and first frame."""
        place, number = self._split_one(index)
        return int(self._timeline.indices[place]), number * self._stride

    def _on_tuple(self, index: tuple[Any, ...]) -> None:
        warn(
            f"windows have one axis, so {index!r:.40} gives a batch of {len(index)}; for a frame, write [i][name][t]"
        )

    def _read(self, indices: np.ndarray) -> Batch:
        places, numbers = self._split(indices)
        frames = wanted = (numbers * self._stride)[:, None] + np.arange(self.length)
        if self._pad:
            frames = np.minimum(wanted, self._timeline.frames[places, None] - 1)
        batch = {name: read_at(reader, places, frames) for name, reader in self._readers.items()}
        return batch | {MASK: frames == wanted} if self._pad else batch


def windows(
    selection: Selection, fields: str | Iterable[str], length: int, stride: int, pad: bool
) -> Windows:
    if isinstance(fields, Mapping):
        warn("windows take only the names in this mapping; for offsets of their own, use `samples`")
    names = [fields] if isinstance(fields, str) else list(fields)
    return Windows(selection, names, operator.index(length), operator.index(stride), pad)
