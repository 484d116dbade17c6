"""Reads a camera's pictures, from a video or an array, as far as they are asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from tabero_lake.episodes import codings
from tabero_lake.errors import Unsupported
from tabero_lake.model.fields import KEY_FRAME, VIDEO_CODECS, needs_developing
from tabero_lake.recipes.cameras import Camera
from tabero_lake.recipes.recipe import BadRows
from tabero_lake.store.episode import StoredEpisode

_BLOCK_BYTES = 16 * 2**20


@dataclass(frozen=True)
class Footage(Camera):
    """`frames` and `take` give upright pictures, RGB ones as uint8."""

    stored: StoredEpisode
    read: Callable[[int, int], np.ndarray]  # recorded rows of its field
    shown: np.ndarray  # the recorded frames that are in view
    latest: Callable[[np.ndarray], np.ndarray] | None = None  # of a stream: the row of each recorded frame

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
        return (
            self.stored.videos[self.video].frames
            if self.video and not self.latest
            else self.stored.num_frames
        )

    @property
    def has_plain_files(self) -> bool:
        """Whether each row is a JPEG or a PNG that any decoder shows as it is meant."""
        raw = "compressedDepth" in self._encoding or needs_developing(self._encoding.partition(";")[0])
        return self.binding.storage == "encoded" and not raw

    def rows(self, recorded: np.ndarray) -> np.ndarray:
        """Where the pictures of these recorded frames are kept."""
        frames = np.clip(recorded + self.binding.lag, 0, self.length - 1)
        return self.latest(frames) if self.latest else frames + (self.binding.timing == "extra_first")

    def frames(self) -> Iterator[np.ndarray]:
        """One picture per step."""
        if (np.diff(rows := self.rows(self.shown)) < 0).any():  # its stamps go backwards
            return (
                picture
                for block in np.array_split(rows, len(rows) // 32 + 1)
                for picture in self.of_rows(block)
            )
        wanted, counts = np.unique(rows, return_counts=True)
        return (
            each
            for one, count in zip(self._pictures(wanted), counts, strict=True)
            for each in repeat(one, count)
        )

    def take(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        return self.at(self.shown[np.asarray(indices, int)])

    def at(self, recorded: np.ndarray) -> np.ndarray:
        return self.of_rows(self.rows(recorded))

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        wanted, order = np.unique(rows, return_inverse=True)
        pictures = np.empty((len(wanted), *self.shape), self.dtype)
        for target, picture in zip(pictures, self._pictures(wanted), strict=True):
            target[...] = picture
        return pictures if np.array_equal(order, np.arange(len(wanted))) else pictures[order]

    @cached_property
    def _form(self) -> tuple[tuple[int, ...], np.dtype]:
        if self.video:
            video = self.stored.videos[self.video]
            return video.shape, video.dtype
        if self._encoding in VIDEO_CODECS:
            first = next(self._of_packets(self._keys[:1] if len(self._keys) else np.zeros(1, int)))[None]
        elif self.binding.storage.startswith("encoded"):
            first = self.converted(self._decoded(self.read(0, 1)[0], 0)[None])
        else:
            first = self._of_arrays(self.read(0, 0))
        return first.shape[1:], first.dtype

    @cached_property
    def _encoding(self) -> str:
        return field.encoding if (field := self.stored.fields.get(str(self.field))) else ""

    @cached_property
    def _keys(self) -> np.ndarray:
        topic = self.stored.fields[str(self.field)].path.rpartition("/")[0]
        return np.flatnonzero(self.stored.read(self.stored.storage.variables[f"{topic}/{KEY_FRAME}"].name))

    def _of_arrays(self, stored: np.ndarray) -> np.ndarray:
        raw = needs_developing(self._encoding) and self.kind != "depth"
        return self.converted(codings.developed(stored, self._encoding) if raw else stored)

    def _of_packets(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        try:
            for picture in codings.video_pictures(self._encoding, self.read, self._keys, rows):
                yield self.converted(picture[None])[0]
        except ValueError as error:
            raise Unsupported(f"{self.stored.label}: the video in {self.field} is damaged: {error}") from None

    def _like_the_first(self, picture: np.ndarray, row: int) -> np.ndarray:
        if picture.shape != self.shape:
            raise self._fault(row, f"is {picture.shape}, but the first is {self.shape}")
        return picture

    def _pictures(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """`rows` ascend."""
        if self.video:
            for picture in self.stored.video_frames(self.video, rows.tolist()):
                yield self.converted(picture[None])[0]
            return
        if self._encoding in VIDEO_CODECS:
            yield from map(self._like_the_first, self._of_packets(rows), rows)
            return
        block = max(1, _BLOCK_BYTES // (math.prod(self.shape) * self.dtype.itemsize))
        for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
            for start in run[::block].tolist():
                stored = self.read(start, min(int(run[-1]) + 1, start + block))
                if not self.binding.storage.startswith("encoded"):
                    yield from self._of_arrays(stored)
                    continue
                for row, encoded in enumerate(stored, start):
                    yield self._like_the_first(self.converted(self._decoded(encoded, row)[None])[0], row)

    def _decoded(self, encoded: Any, row: int) -> np.ndarray:
        bayer = self._encoding.partition(";")[0]
        try:
            if "compressedDepth" in self._encoding:
                return codings.compressed_depth(bytes(encoded), self._encoding)
            picture = self.decoded(bytes(encoded), keeps_grey=needs_developing(bayer))
        except BadRows as error:
            raise self._fault(row, str(error)) from None
        except (OSError, TypeError, ValueError, SyntaxError):
            raise self._fault(row, "is not a whole JPEG or PNG") from None
        return codings.developed(picture[None, ..., None], bayer)[0] if picture.ndim == 2 else picture

    def _fault(self, row: int, problem: str) -> Unsupported:
        return Unsupported(f"{self.stored.label}: the picture in row {row} of {self.field} {problem}")
