"""Exact statistics of columns of numbers, and of pictures."""

import math
from collections.abc import Mapping

import numpy as np

Statistics = dict[str, np.ndarray]

NEARLY_CONSTANT = 1e-4
QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
_CACHED_VALUES = 2**16


def by_column(values: np.ndarray) -> np.ndarray:
    """(frames, ...) as a new array (columns, frames)."""
    return np.array(values.reshape(len(values), -1).T, order="C")


def describe(columns: np.ndarray) -> Statistics:
    """Statistics of each row of (columns, frames), which is sorted in place. Quantiles are linear."""
    columns.sort(axis=1)
    count = columns.shape[1]
    mean, std = np.empty((2, len(columns)))
    step = max(1, _CACHED_VALUES // count)
    for start in range(0, len(columns), step):
        rows = slice(start, start + step)
        values = columns[rows].astype(float)
        mean[rows] = values.mean(axis=1)
        values -= mean[rows, None]
        std[rows] = np.sqrt(np.einsum("ij,ij->i", values, values) / count)
    result = {
        "min": columns[:, 0].astype(float),
        "max": columns[:, -1].astype(float),
        "mean": mean,
        "std": std,
    }
    for name, share in QUANTILES.items():
        position = share * (count - 1)
        low, high = (columns[:, rank(position)].astype(float) for rank in (math.floor, math.ceil))
        result[name] = low + (high - low) * (position % 1)
    return result


def shaped(statistics: Statistics, shape: tuple[int, ...], count: int) -> Statistics:
    """In the feature's own shape, with at least one axis, and with the number of frames."""
    return {name: values.reshape(shape or 1) for name, values in statistics.items()} | {
        "count": np.array([count])
    }


def describe_histogram(levels: np.ndarray, counts: np.ndarray, frames: int) -> Statistics:
    """Statistics of pictures in which each channel has its row of `counts` of these ascending levels."""
    total = int(counts[0].sum())
    running = counts.cumsum(axis=1)

    def at(rank: int) -> np.ndarray:
        return levels[(running <= rank).sum(axis=1)]

    mean = (counts * levels).sum(axis=1) / total
    std = np.sqrt((counts * (levels - mean[:, None]) ** 2).sum(axis=1) / total)
    result = {"min": at(0), "max": at(total - 1), "mean": mean, "std": std}
    for name, share in QUANTILES.items():
        position = share * (total - 1)
        low, high = at(math.floor(position)), at(math.ceil(position))
        result[name] = low + (high - low) * (position % 1)
    return shaped(result, (len(counts), 1, 1), frames)


def as_lists(statistics: Mapping[str, Statistics]) -> dict[str, dict[str, list]]:
    return {key: {name: values.tolist() for name, values in one.items()} for key, one in statistics.items()}
