"""Reads a camera's pictures, from a video or an array, as far as they are asked for."""

from __future__ import annotations

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from tabero_lake.errors import Unsupported
from tabero_lake.recipes.cameras import Camera
from tabero_lake.store.episode import StoredEpisode

_BLOCK_BYTES = 16 * 2**20
_MOST_PIXELS = 2**26


@dataclass(frozen=True)
class Footage(Camera):
    """`frames` and `take` give upright pictures, RGB ones as uint8."""

    stored: StoredEpisode
    read: Callable[[int, int], np.ndarray]  # recorded rows of its field
    shown: np.ndarray  # the recorded frames that are in view

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one picture."""
        return self._form[0]

    @property
    def dtype(self) -> np.dtype:
        return self._form[1]

    @property
    def height(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    @property
    def length(self) -> int:
        """How many frames it has pictures for, before its lag."""
        return self.stored.videos[self.video].frames if self.video else self.stored.num_frames

    def rows(self, recorded: np.ndarray) -> np.ndarray:
        """Where the pictures of these recorded frames are kept."""
        return np.clip(recorded + self.binding.lag, 0, self.length - 1) + (
            self.binding.timing == "extra_first"
        )

    def frames(self) -> Iterator[np.ndarray]:
        """One picture per step."""
        wanted, counts = np.unique(self.rows(self.shown), return_counts=True)
        return (
            each
            for one, count in zip(self._pictures(wanted), counts, strict=True)
            for each in repeat(one, count)
        )

    def take(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        return self.at(self.shown[np.asarray(indices, int)])

    def at(self, recorded: np.ndarray) -> np.ndarray:
        wanted, order = np.unique(self.rows(recorded), return_inverse=True)
        pictures = np.empty((len(wanted), *self.shape), self.dtype)
        for target, picture in zip(pictures, self._pictures(wanted), strict=True):
            target[...] = picture
        return pictures if np.array_equal(order, np.arange(len(wanted))) else pictures[order]

    @cached_property
    def _form(self) -> tuple[tuple[int, ...], np.dtype]:
        if self.video:
            video = self.stored.videos[self.video]
            return video.shape, video.dtype
        encoded = self.binding.storage.startswith("encoded")
        first = self.converted(self._decoded(self.read(0, 1)[0], 0)[None] if encoded else self.read(0, 0))
        return first.shape[1:], first.dtype

    def _pictures(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """`rows` ascend."""
        if self.video:
            for picture in self.stored.video_frames(self.video, rows.tolist()):
                yield self.converted(picture[None])[0]
            return
        block = max(1, _BLOCK_BYTES // (math.prod(self.shape) * self.dtype.itemsize))
        for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
            for start in run[::block].tolist():
                stored = self.read(start, min(int(run[-1]) + 1, start + block))
                if not self.binding.storage.startswith("encoded"):
                    yield from self.converted(stored)
                    continue
                for row, encoded in enumerate(stored, start):
                    (picture,) = self.converted(self._decoded(encoded, row)[None])
                    if picture.shape != self.shape:
                        raise self._fault(row, f"is {picture.shape}, but the first is {self.shape}")
                    yield picture

    def _decoded(self, encoded: Any, row: int) -> np.ndarray:
        from PIL import Image

        try:
            formats = ("JPEG", "PNG", "TIFF") if self.kind == "depth" else ("JPEG", "PNG")
            with Image.open(io.BytesIO(bytes(encoded)), formats=formats) as image:
                if image.width * image.height > _MOST_PIXELS:
                    raise self._fault(row, f"is past the limit of {_MOST_PIXELS:,} pixels")
                if self.binding.storage == "encoded_float32":
                    return np.asarray(image.convert("RGBA")).view("<f4")
                if self.kind == "depth":
                    return np.atleast_3d(np.asarray(image, np.uint16 if "I;16" in image.mode else None))
                if image.mode[0] == "I":
                    cure = f"--set camera.{self.name}={self.field}:{self.binding.form},encoded,depth"
                    raise self._fault(
                        row, f"has 16 bits, which no colour holds; use `tabero-lake signals NAME {cure}`"
                    )
                return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        except (OSError, TypeError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise self._fault(row, "is not a whole JPEG or PNG") from None

    def _fault(self, row: int, problem: str) -> Unsupported:
        return Unsupported(f"{self.stored.label}: the picture in row {row} of {self.field} {problem}")
