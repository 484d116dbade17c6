"""Exact statistics over a whole export, in bounded memory.

A quantile needs all values of a column at once. So each writing task spills its values column by column,
and later tasks each gather a block of columns from all the spills. Half of the tactile markers never move,
so columns that are constant are neither spilled nor sorted.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tabero_lake.episodes.columns import Feature
from tabero_lake.errors import LakeError, warn
from tabero_lake.export.staging import Stage
from tabero_lake.export.statistics import Statistics, describe, shaped
from tabero_lake.runtime.cluster import Runner

NEARLY_CONSTANT = 1e-4
BLOCK_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Spill:
    """A file with one task's values of a feature: whether each column varies, the first row, and then all
    `rows` values of each column that varies."""

    path: Path
    rows: int
    width: int
    dtype: np.dtype

    def header(self) -> tuple[np.ndarray, np.ndarray]:
        with self.path.open("rb") as file:
            return np.fromfile(file, bool, self.width), np.fromfile(file, self.dtype, self.width)

    def read(self, columns: np.ndarray, into: np.ndarray) -> None:
        varies, first_row = self.header()
        places = np.cumsum(varies) - 1
        with self.path.open("rb", buffering=0) as file:
            for column, target in zip(columns, into, strict=True):
                if not varies[column]:
                    target[:] = first_row[column]
                    continue
                file.seek(varies.nbytes + first_row.nbytes + places[column] * target.nbytes)
                if file.readinto(target) != target.nbytes:
                    raise LakeError(f"{self.path} was cut short during the export; run it again")


class Spiller:
    """Collects the numeric columns of one task's episodes."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self._parts: dict[str, list[np.ndarray]] = {
            key: [] for key, one in features.items() if one.is_numeric
        }

    def add(self, values: Mapping[str, np.ndarray]) -> None:
        for key, parts in self._parts.items():
            parts.append(values[key].reshape(len(values[key]), -1))

    def save(self, stage: Stage, task: int) -> dict[str, Spill]:
        spills = {}
        for number, (key, parts) in enumerate(self._parts.items()):
            first_row = parts[0][0]
            varies = np.any([(part != first_row).any(axis=0) for part in parts], axis=0)
            columns = np.empty((varies.sum(), sum(map(len, parts))), first_row.dtype)
            start = 0
            for part in parts:
                columns[:, start : start + len(part)] = part.T[varies]
                start += len(part)
            path = stage.scratch / f"spill-{task}-{number}"
            with stage.writing(path) as temporary, temporary.open("wb") as file:
                file.writelines([varies.tobytes(), first_row.tobytes(), columns.data])
            spills[key] = Spill(path, start, len(first_row), first_row.dtype)
        return spills


def gather(
    runner: Runner, features: Mapping[str, Feature], spills: Sequence[Mapping[str, Spill]]
) -> dict[str, Statistics]:
    """Statistics of every spilled feature over all tasks."""
    blocks, rows = [], 0
    for key in spills[0]:
        files = [task[key] for task in spills]
        rows = sum(file.rows for file in files)
        dtype, width = files[0].dtype, files[0].width
        step = max(1, BLOCK_BYTES // (rows * dtype.itemsize))
        for first in range(0, width, step):
            blocks.append((key, partial(_describe_block, files, np.arange(first, min(first + step, width)))))
    results = runner.map(operator.call, [block for _, block in blocks], label="Statistics")
    statistics = {}
    for key in spills[0]:
        parts = [result for (owner, _), result in zip(blocks, results, strict=True) if owner == key]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        statistics[key] = shaped(joined, features[key].shape, rows)
        _warn_if_constant(key, features[key], joined)
    return statistics


def _describe_block(files: Sequence[Spill], block: np.ndarray) -> Statistics:
    first_row = files[0].header()[1]
    varies = np.any([(moves | (row != first_row))[block] for moves, row in map(Spill.header, files)], axis=0)
    columns = np.empty((varies.sum(), sum(file.rows for file in files)), first_row.dtype)
    start = 0
    for file in files:
        file.read(block[varies], columns[:, start : start + file.rows])
        start += file.rows
    statistics = describe(first_row[block, None])
    for name, values in describe(columns).items():
        statistics[name][varies] = values
    return statistics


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
