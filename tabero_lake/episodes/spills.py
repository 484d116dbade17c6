"""Exact statistics over many episodes, in bounded memory.

A quantile needs all values of a column at once. So each task spills its values column by column,
and later tasks each gather a block of columns from all the spills. Half of the tactile markers never move,
so columns that are constant are neither spilled nor sorted.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np

from tabero_lake.episodes.columns import Feature
from tabero_lake.errors import LakeError, warn
from tabero_lake.model.agreement import is_padding
from tabero_lake.physics.statistics import NEARLY_CONSTANT, Statistics, describe, shaped
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location

BLOCK_BYTES = 24 * 2**20


class Spill(NamedTuple):
    """A file with one task's `rows` values of each feature. It starts with each feature's header (whether each
    column varies, and the first row), and goes on with each column that varies."""

    file: Location
    rows: int


class Spiller:
    """Collects the numeric features of one task's episodes."""

    def __init__(self, features: Mapping[str, Feature]) -> None:
        self._features = _numeric(features)
        self._parts: dict[str, list[np.ndarray]] = {key: [] for key in self._features}

    def add(self, values: Mapping[str, np.ndarray]) -> None:
        for key, parts in self._parts.items():
            parts.append(np.asarray(values[key], self._features[key].dtype).reshape(len(values[key]), -1))

    def write(self, file: BinaryIO) -> None:
        varying = {}
        for key, parts in self._parts.items():
            varying[key] = np.any([(part != parts[0][0]).any(axis=0) for part in parts], axis=0)
            file.writelines([varying[key].tobytes(), parts[0][0].tobytes()])
        for key, parts in self._parts.items():
            columns = np.empty((varying[key].sum(), sum(map(len, parts))), parts[0].dtype)
            start = 0
            for part in parts:
                columns[:, start : start + len(part)] = part.T[varying[key]]
                start += len(part)
            file.write(columns.ravel().data)


def gather(runner: Runner, features: Mapping[str, Feature], spills: Sequence[Spill]) -> dict[str, Statistics]:
    """Statistics over all spills. `features` are those that the spillers were given, in the same order."""
    features, rows = _numeric(features), sum(spill.rows for spill in spills)
    blocks = []
    for key, feature in features.items():
        step = max(1, BLOCK_BYTES // (rows * np.dtype(feature.dtype).itemsize))
        blocks += [(key, slice(first, first + step)) for first in range(0, math.prod(feature.shape), step)]
    results = runner.map(partial(_describe_block, features, spills), blocks, label="Statistics")
    statistics = {}
    for key, feature in features.items():
        parts = [result for (owner, _), result in zip(blocks, results, strict=True) if owner == key]
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        statistics[key] = shaped(joined, feature.shape, rows)
        _warn_if_constant(key, feature, joined)
    return statistics


class _Header(NamedTuple):
    varies: np.ndarray
    first_row: np.ndarray
    offset: int  # of the first column that varies


def _numeric(features: Mapping[str, Feature]) -> dict[str, Feature]:
    return {key: feature for key, feature in features.items() if feature.is_numeric}


def _read(spill: Spill, offset: int, size: int) -> bytes:
    data = spill.file.read_ranges([(offset, size)])[0] if size else b""
    if len(data) != size:
        raise LakeError(f"{spill.file} was cut short while statistics were computed; run it again")
    return data


def _header(features: Mapping[str, Feature], spill: Spill, key: str, block: slice) -> _Header:
    data = _read(spill, 0, sum(math.prod(one.shape) + one.nbytes for one in features.values()))
    place, offset = 0, len(data)
    for name, feature in features.items():
        width = math.prod(feature.shape)
        varies = np.frombuffer(data, bool, width, place)
        first_row = np.frombuffer(data, feature.dtype, width, place + width)
        offset += int(varies[: block.start if name == key else None].sum()) * spill.rows * first_row.itemsize
        if name == key:
            break
        place += width + feature.nbytes
    return _Header(varies[block], first_row[block], offset)


def _describe_block(
    features: Mapping[str, Feature], spills: Sequence[Spill], block: tuple[str, slice]
) -> Statistics:
    headers = [_header(features, spill, *block) for spill in spills]
    first_row = headers[0].first_row
    varies = np.any([one.varies | (one.first_row != first_row) for one in headers], axis=0)
    columns = np.empty((varies.sum(), sum(spill.rows for spill in spills)), first_row.dtype)
    start = 0
    for spill, header in zip(spills, headers, strict=True):
        part, spilled = columns[:, start : start + spill.rows], header.varies[varies]
        data = _read(spill, header.offset, int(spilled.sum()) * spill.rows * columns.itemsize)
        part[spilled] = np.frombuffer(data, columns.dtype).reshape(-1, spill.rows)
        part[~spilled] = header.first_row[varies][~spilled, None]
        start += spill.rows
    statistics = describe(first_row[:, None].copy())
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
        if spread[column] < NEARLY_CONSTANT and not is_padding(name)
    ]
    if flat:
        warn(
            f"{key} is nearly constant in {'column' if len(flat) == 1 else 'columns'} {', '.join(flat)}: the "
            f"standard deviation or q99 - q01 is under {NEARLY_CONSTANT:g}, so normalising will blow up any "
            "other value; leave such columns out of the normalisation"
        )
