"""Exact statistics of exported values.

A quantile needs all values of a column at once. So each writing task spills its values column by column,
and later tasks each gather a block of columns from all the spills.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.errors import warn

if TYPE_CHECKING:
    from tabero_lake.cluster import Runner
    from tabero_lake.export.clips import Feature
    from tabero_lake.export.staging import Stage

Statistics = dict[str, np.ndarray]

QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
NEARLY_CONSTANT = 1e-4
BLOCK_BYTES = 64 * 2**20
_CACHED_VALUES = 2**16


@dataclass(frozen=True)
class Spill:
    """A file with a feature's values from one task: `rows` values of a column, then the next column."""

    path: Path
    rows: int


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


def describe_histogram(counts: np.ndarray, frames: int) -> Statistics:
    """Statistics, from 0 to 1, of pictures whose channels have the histograms (3, 256)."""
    levels = np.arange(256) / 255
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
    return shaped(result, (3, 1, 1), frames)


def as_lists(statistics: Mapping[str, Statistics]) -> dict[str, dict[str, list]]:
    return {key: {name: values.tolist() for name, values in one.items()} for key, one in statistics.items()}


class Spiller:
    """Collects the numeric columns of one task's episodes."""

    def __init__(self, features: Mapping[str, Feature], rows: int) -> None:
        self._columns = {
            key: np.empty((math.prod(feature.shape), rows), feature.dtype)
            for key, feature in features.items()
            if feature.is_numeric
        }
        self._rows = 0

    def add(self, values: Mapping[str, np.ndarray]) -> None:
        for key, columns in self._columns.items():
            length = len(values[key])
            columns[:, self._rows : self._rows + length] = values[key].reshape(length, -1).T
        self._rows += length

    def save(self, stage: Stage, task: int) -> dict[str, Spill]:
        spills = {}
        for number, (key, columns) in enumerate(self._columns.items()):
            spills[key] = Spill(stage.scratch / f"spill-{task}-{number}", self._rows)
            with stage.writing(spills[key].path) as temporary:
                temporary.write_bytes(columns.data)
        return spills


def gather(
    runner: Runner, features: Mapping[str, Feature], spills: Sequence[Mapping[str, Spill]]
) -> dict[str, Statistics]:
    """Statistics of every spilled feature over all tasks."""
    blocks, rows = [], 0
    for key in spills[0]:
        files = [task[key] for task in spills]
        rows = sum(file.rows for file in files)
        dtype, width = np.dtype(features[key].dtype), math.prod(features[key].shape)
        step = max(1, BLOCK_BYTES // (rows * dtype.itemsize))
        for first in range(0, width, step):
            blocks.append((key, partial(_describe_block, files, dtype, first, min(step, width - first))))
    results = runner.map(operator.call, [block for _, block in blocks], label="Statistics")
    statistics = {}
    for key in spills[0]:
        parts = [result for (owner, _), result in zip(blocks, results, strict=True) if owner == key]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        statistics[key] = shaped(joined, features[key].shape, rows)
        _warn_if_constant(key, features[key], joined)
    return statistics


def _describe_block(files: Sequence[Spill], dtype: np.dtype, first: int, width: int) -> Statistics:
    columns = np.empty((width, sum(file.rows for file in files)), dtype)
    start = 0
    for file in files:
        with file.path.open("rb") as stream:
            stream.seek(first * file.rows * dtype.itemsize)
            for column in columns[:, start : start + file.rows]:
                if stream.readinto(column) != column.nbytes:
                    raise OSError(f"{file.path} was cut short during the export; run it again")
        start += file.rows
    return describe(columns)


def _warn_if_constant(key: str, feature: Feature, statistics: Statistics) -> None:
    """Trainers divide by the standard deviation, or by the span from q01 to q99."""
    if feature.names is None:
        return
    spread = np.minimum(statistics["std"], statistics["q99"] - statistics["q01"])
    flat = [
        f"{column} ({name})"
        for column, name in enumerate(feature.names)
        if spread[column] < NEARLY_CONSTANT and not name.startswith("pad")
    ]
    if flat:
        warn(
            f"{key} is nearly constant in {'column' if len(flat) == 1 else 'columns'} {', '.join(flat)}: the "
            f"standard deviation or q99 - q01 is under {NEARLY_CONSTANT:g}, so normalising will blow up any "
            "other value; leave such columns out of the normalisation"
        )
