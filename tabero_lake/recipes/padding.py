"""Brings the samples of several robots to the same names and shapes."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

IS_PAD, MASK, PART = "_is_pad", "_mask", "part"


class Slot(NamedTuple):
    """The room for one name of a sample."""

    steps: tuple[int, ...]  # its time axis, if it has one
    row: tuple[int, ...]
    dtype: str
    timed: bool = True  # it comes with NAME_is_pad
    history: int = 0  # the steps before the present


def padded(
    batch: dict[str, np.ndarray], slots: Mapping[str, Slot], size: int, history: Mapping[str, int]
) -> dict[str, np.ndarray]:
    """With zeros for the names, steps and columns that `size` samples lack, and a mask for each name.

    `history` has the samples' own steps before the present, which has one place for all.
    """
    batch = dict(batch)
    for name, (steps, row, dtype, timed, before) in slots.items():
        values = np.full((size, *steps, *row), "" if dtype == "object" else 0, dtype)
        is_pad, mask = np.ones((size, *steps), bool), np.zeros((size, *row[: len(row) == 1]), bool)
        if (own := batch.get(name)) is not None:
            corner = tuple(map(slice, own.shape))
            if steps:
                corner = (
                    corner[0],
                    slice(first := before - history[name], first + own.shape[1]),
                    *corner[2:],
                )
            values[corner] = own
            mask[corner[:1] + corner[-1:] * (len(row) == 1)] = batch.get(name + MASK, True)
            is_pad[corner[: is_pad.ndim]] = batch.get(name + IS_PAD, False)
        batch |= {name: values, name + MASK: mask} | ({name + IS_PAD: is_pad} if timed else {})
    return batch
