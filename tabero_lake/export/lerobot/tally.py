"""The statistics of a camera, from a fixed sample of its frames: 16 of each episode, evenly spaced."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from tabero_lake.physics.statistics import Statistics, describe_histogram

_SAMPLED_FRAMES = 16
_COLOURS = np.arange(256) / 255
_DEPTH_STEPS = 2**10  # in a depth's mantissa, which keeps it to 0.1% and the levels few


@dataclass
class Tally:
    """How often each channel has each level. Colours run from 0 to 1, and depths keep their unit."""

    levels: np.ndarray = field(default_factory=lambda: np.empty(0))
    counts: np.ndarray = field(default_factory=lambda: np.zeros((1, 0), np.int64))
    frames: int = 0

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Tally":
        levels = np.array(stored[0].split(), float) if stored[0] else _COLOURS
        return cls(levels, np.array(stored[1].split(), np.int64).reshape(-1, len(levels)), stored[2])

    def to_json(self) -> list[Any]:
        """As text, which takes a tenth of the memory of a list, for each camera of each episode."""
        levels = self.levels.tolist() if len(self.counts) == 1 else []
        return [" ".join(map(str, levels)), " ".join(map(str, self.counts.ravel().tolist())), self.frames]

    def __add__(self, other: "Tally") -> "Tally":
        levels = np.union1d(self.levels, other.levels)
        counts = np.zeros((len(other.counts), len(levels)), np.int64)
        for each in (self, other):
            counts[:, np.searchsorted(levels, each.levels)] += each.counts
        return Tally(levels, counts, self.frames + other.frames)

    def add(self, frame: np.ndarray) -> None:
        if frame.shape[2] == 1:
            mantissa, exponent = np.frexp(frame.astype(np.float32))
            levels, counts = np.unique(
                np.ldexp(np.rint(mantissa * _DEPTH_STEPS) / _DEPTH_STEPS, exponent), return_counts=True
            )
        else:
            levels, counts = _COLOURS, np.array(Image.fromarray(frame).histogram())
        total = self + Tally(levels, counts.reshape(-1, len(levels)), 1)
        self.levels, self.counts, self.frames = total.levels, total.counts, total.frames

    def watch(self, frames: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
        sampled = sample(length)
        for number, frame in enumerate(frames):
            if number in sampled:
                self.add(frame)
            yield frame

    @property
    def statistics(self) -> Statistics:
        return describe_histogram(self.levels, self.counts, self.frames)


def sample(length: int) -> list[int]:
    count = min(length, _SAMPLED_FRAMES)
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]
