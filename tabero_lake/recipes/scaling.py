"""Scales each column by its statistics, and back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tabero_lake.errors import UsageError, unknown_name
from tabero_lake.physics.statistics import NEARLY_CONSTANT

# The two statistics that each mode takes.
MODES = {"mean_std": ("mean", "std"), "min_max": ("min", "max"), "quantile": ("q01", "q99")}
_LISTED = 8


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise UsageError(unknown_name("normalisation", mode, MODES))


class Scaler:
    """Nothing is clipped, so the inverse gives every value back."""

    def __init__(
        self,
        name: str,
        mode: str,
        statistics: Mapping[str, Any],
        shape: tuple[int, ...],
        labels: tuple[str, ...],
    ) -> None:
        try:
            self.statistics = {key: np.asarray(values) for key, values in statistics.items()}
            first, second = (self.statistics[key].astype(float) for key in MODES[mode])
            fits = first.shape == second.shape == (shape or (1,)) and np.isfinite([first, second]).all()
        except (AttributeError, KeyError, TypeError, ValueError):
            fits = False
        if not fits:
            raise UsageError(
                f"the statistics of {name} need finite {' and '.join(MODES[mode])}, each {shape or (1,)}"
            )
        ranged = mode != "mean_std"
        centre, spread = ((first + second) / 2, second - first) if ranged else (first, second)
        flat = spread < NEARLY_CONSTANT
        self.mode = mode
        self._centre = centre.reshape(shape)
        self._scale = np.where(flat, 1, spread / 2 if ranged else spread).reshape(shape)
        # Single precision is faster. The centre is in two parts, as rounding it would shift a narrow column.
        rough = self._centre.astype(np.float32)
        self._single = rough, (self._centre - rough).astype(np.float32), (1 / self._scale).astype(np.float32)
        self.flat = _listed(flat, labels) if flat.any() else ""  # the columns that are centred and not scaled

    def __call__(self, values: np.ndarray) -> np.ndarray:
        rough, rest, factor = self._single
        scaled = np.asarray(values - rough)
        scaled -= rest
        scaled *= factor
        return scaled.astype(np.float32, copy=False)

    def inverse(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(values * self._scale + self._centre)


def _listed(flat: np.ndarray, labels: tuple[str, ...]) -> str:
    columns = np.flatnonzero(flat)
    if flat.ndim > 1 or len(columns) > _LISTED:
        return f"{len(columns)} of {math.prod(flat.shape)} columns"
    named = (f"{column} ({labels[column]})" if labels else str(column) for column in columns)
    return f"column{'s' * (len(columns) > 1)} {', '.join(named)}"
