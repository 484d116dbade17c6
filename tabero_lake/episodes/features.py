"""Names as points: a flat row of numbers for each frame, between which a search measures distances."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tabero_lake.errors import Unsupported, warn
from tabero_lake.model.bindings import CAMERA, SIGNAL, VIDEO

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track

MOST_VALUES = 2**16
THUMBNAIL = 16
_NOTES_SHOWN = 5


def read_features(episode: Track, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Raises Unsupported, naming the episode, unless the name has finite numbers for each of these frames."""
    subject = f"{episode.label}: {name}"
    if field := episode.kind.fields.get(name):
        if not field.per_frame:
            raise Unsupported(f"{subject} does not have a row for each frame")
        _check_width(subject, field.shape)
    if not episode.num_frames:
        raise Unsupported(f"{episode.label} has no frames")
    if camera := episode.camera(name):
        wanted = np.arange(episode.num_frames)[start:stop]
        blocks = np.split(wanted, range(64, len(wanted), 64))
        values = np.stack([_thumbnail(picture) for block in blocks for picture in camera.take(block)])
    else:
        values = episode.take(name, range(episode.num_frames)[start:stop])
    return _as_features(subject, values, start)


def given_features(name: str, values: np.ndarray, first_frame: int = 0) -> np.ndarray:
    """Of a user's own array, whose rows stand for the frames of a name."""
    if name.startswith((SIGNAL + CAMERA, VIDEO)) and values.ndim > 2 and values.size:
        values = np.stack([_thumbnail(picture) for picture in values])
    return _as_features(f"the query's {name}", values, first_frame)


def _as_features(subject: str, values: np.ndarray, first_frame: int = 0) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise Unsupported(f"{subject} does not hold real numbers")
    _check_width(subject, values.shape)
    rows = values.reshape(len(values), -1).astype(np.result_type(values.dtype, np.float32), copy=False)
    # Beyond this, squared distances overflow.
    usable = np.abs(rows) < 1e18
    if not usable.all():
        frame = usable.all(axis=1).argmin()
        fault = "too large to compare" if np.isfinite(rows[frame]).all() else "not finite"
        raise Unsupported(f"{subject} is {fault} at frame {first_frame + frame}")
    return rows


def read_alike(episode: Track, widths: Mapping[str, int]) -> list[np.ndarray]:
    """The features of several names, each of which must have its given number of values in a frame."""
    parts = [read_features(episode, name) for name in widths]
    for part, (name, width) in zip(parts, widths.items(), strict=True):
        if part.shape[1] != width:
            raise Unsupported(f"{episode.label}: {name} has {part.shape[1]} values a frame, not {width}")
    return parts


def has_widths(episode: Track, widths: Mapping[str, int]) -> bool:
    """An episode that has not is left out of a search, so it need not agree with the others."""
    try:
        return all(read_features(episode, name, 0, 1).shape[1] == width for name, width in widths.items())
    except Unsupported:
        return False


def joined(parts: Sequence[np.ndarray], scales: Sequence[float]) -> np.ndarray:
    if len(parts) == 1 and scales[0] == 1:
        return parts[0]
    return np.hstack([part.astype(np.float64) * scale for part, scale in zip(parts, scales, strict=True)])


class Spread(NamedTuple):
    """How far frames lie from their mean. Those of two sets of frames merge into that of both."""

    frames: int
    mean: np.ndarray
    squares: float

    @classmethod
    def of(cls, rows: np.ndarray) -> Spread:
        mean = rows.mean(axis=0, dtype=np.float64)
        return cls(len(rows), mean, float(np.square(rows - mean).sum()))

    @classmethod
    def merged(cls, spreads: Iterable[Spread]) -> Spread:
        return reduce(cls._with, spreads)

    @property
    def rms(self) -> float:
        """The root mean square distance from the mean; 1 if nothing varies, so that it can always divide."""
        rms = math.sqrt(self.squares / self.frames)
        return rms if rms > 1e-12 * np.abs(self.mean).max() else 1.0

    def _with(self, other: Spread) -> Spread:
        frames, step = self.frames + other.frames, other.mean - self.mean
        between = float(step @ step) * self.frames * other.frames / frames
        return Spread(
            frames, self.mean + step * (other.frames / frames), self.squares + other.squares + between
        )


def warn_of(fate: str, notes: Sequence[str]) -> None:
    """One warning for all the episodes that met this fate, with the first few notes."""
    if notes:
        more = [f"and {len(notes) - _NOTES_SHOWN} more"] if len(notes) > _NOTES_SHOWN else []
        subject = "1 episode is" if len(notes) == 1 else f"{len(notes)} episodes are"
        warn("\n  ".join([f"{subject} {fate}:", *notes[:_NOTES_SHOWN], *more]))


def _check_width(subject: str, shape: Sequence[int]) -> None:
    if not 0 < (width := math.prod(shape[1:])) <= MOST_VALUES:
        raise Unsupported(
            f"{subject} has {width:,} values a frame, and a search takes 1 to {MOST_VALUES:,}; "
            "store a smaller embedding with `map`, and name that"
        )


def _thumbnail(picture: np.ndarray) -> np.ndarray:
    """The means of a grid of cells."""
    for axis in (0, 1):
        edges = np.linspace(0, picture.shape[axis], min(THUMBNAIL, picture.shape[axis]) + 1).astype(int)
        sizes = np.diff(edges).reshape(-1, *[1] * (picture.ndim - axis - 1)).astype(np.float32)
        picture = np.add.reduceat(picture, edges[:-1], axis=axis, dtype=np.float32) / sizes
    return picture
