"""The features that `--on` names, scaled and perhaps projected, in which a graph's neighbours are near."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes.features import Spread, joined, read_features
from tabero_lake.episodes.tracks import for_each
from tabero_lake.errors import Unsupported
from tabero_lake.neighbours.exact import one_thread
from tabero_lake.runtime.cluster import Runner

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track

_SAMPLE_EPISODES = 128
_SAMPLE_FRAMES = 4096
_SAMPLE_VALUES = 2**24
_DIMS = (32, 64, 128, 256)
_LEAST_VARIANCE = 0.99


@dataclass(frozen=True, eq=False)
class Embedding:
    """`widths` gives each name's values in a frame. Without a `basis`, nothing is projected."""

    widths: dict[str, int]
    scales: list[float]
    mean: np.ndarray | None = None
    basis: np.ndarray | None = None
    variance_kept: float = 1.0

    def __call__(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        points = joined(parts, self.scales)
        if self.basis is not None and self.mean is not None:
            with one_thread():
                points = np.subtract(points, self.mean, dtype=np.float64) @ self.basis
        return points.astype(np.float32)

    @property
    def dims(self) -> int:
        return sum(self.widths.values()) if self.basis is None else self.basis.shape[1]

    @property
    def record(self) -> dict[str, Any]:
        return {
            "widths": self.widths,
            "scales": self.scales,
            "dims": self.dims,
            "variance_kept": self.variance_kept,
        }

    @property
    def arrays(self) -> dict[str, Any]:
        return {} if self.basis is None else {"projection_mean": self.mean, "projection_basis": self.basis}

    @classmethod
    def restored(cls, record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Embedding:
        projection = arrays.get("projection_mean"), arrays.get("projection_basis")
        return cls(dict(record["widths"]), list(record["scales"]), *projection, record["variance_kept"])


def fit(
    episodes: Sequence[Track], names: Sequence[str], dims: int | None, seed: int, runner: Runner
) -> tuple[Embedding, float]:
    """The embedding, from a seeded sample of frames, and the spread of that sample in it."""
    rng = np.random.default_rng(seed)
    parts = _sample([episodes[number] for number in rng.permutation(len(episodes))], names, seed, runner)
    widths = {name: part.shape[1] for name, part in zip(names, parts, strict=True)}
    scales = [1 / Spread.of(part).rms for part in parts] if len(parts) > 1 else [1.0]
    points = joined(parts, scales).astype(np.float64)
    width = points.shape[1]
    choices = [dims] if dims else [count for count in _DIMS if 2 * count < width]
    embedding = Embedding(widths, scales)
    if choices and choices[0] < width:
        with one_thread():
            mean, basis, kept = _principal_axes(rng.permutation(points), choices[-1], rng)
        for count in (min(count, basis.shape[1]) for count in choices):
            if dims or kept[count - 1] >= _LEAST_VARIANCE:
                embedding = Embedding(widths, scales, mean, basis[:, :count].copy(), float(kept[count - 1]))
                break
    return embedding, Spread.of(embedding(parts)).rms


def _sample(episodes: Sequence[Track], names: Sequence[str], seed: int, runner: Runner) -> list[np.ndarray]:
    """Frames of each name, from the first of these episodes that have them all, in their usual widths."""
    notes = []
    for start in range(0, len(episodes), _SAMPLE_EPISODES):
        some = episodes[start : start + _SAMPLE_EPISODES]
        read = partial(_some_frames, names=names, episodes=len(some), seed=seed)
        results = for_each(runner, read, some, "Sampling")
        notes += [result for result in results if isinstance(result, str)]
        if usable := [result for result in results if not isinstance(result, str)]:
            widths = [tuple(part.shape[1] for part in parts) for parts in usable]
            usual = Counter(widths).most_common(1)[0][0]
            alike = [parts for parts, own in zip(usable, widths, strict=True) if own == usual]
            return [np.concatenate(pieces) for pieces in zip(*alike, strict=True)]
    raise Unsupported(f"no selected episode has usable features for --on. One of them: {notes[0]}")


def _some_frames(episode: Track, names: Sequence[str], episodes: int, seed: int) -> list[np.ndarray] | str:
    try:
        parts = [read_features(episode, name) for name in names]
    except Unsupported as error:
        return str(error)
    frames = min(_SAMPLE_FRAMES, _SAMPLE_VALUES // sum(part.shape[1] for part in parts))
    chosen = np.random.default_rng([seed, episode.index]).permutation(episode.num_frames)
    return [part[chosen[: max(2, frames // episodes)]] for part in parts]


def _principal_axes(
    points: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the axes as columns, and the share of variance that the first 1, 2, ... of them keep.

    A randomised SVD finds them. The share is measured on a quarter of the points that it never saw.
    """
    held_out, seen = np.split(points, [len(points) // 4])
    mean = seen.mean(axis=0)
    seen, held_out = seen - mean, held_out - mean
    span = rng.normal(size=(points.shape[1], min(count + 16, *seen.shape)))
    for _ in range(3):
        span = np.linalg.qr(seen.T @ np.linalg.qr(seen @ span)[0])[0]
    basis = span @ np.linalg.svd(seen @ span, full_matrices=False)[2][:count].T
    kept = np.square(held_out @ basis).sum(axis=0).cumsum() / (np.square(held_out).sum() or np.inf)
    return mean, basis, np.minimum(kept, 1)
