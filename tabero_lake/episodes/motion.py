"""Which recorded numbers are commands, and how several steps of them become one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy

from tabero_lake.errors import Unsupported
from tabero_lake.model.actions import ActionKind

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals

Cell = tuple[str, int]  # a field's path, and one of its columns
# How far each value may wander while the robot counts as still: rad, m, rad and opening.
STILL = {"joints": 0.002, "ee_position": 0.001, "ee_rotvec": 0.005, "gripper_opening": 0.02}
TOUCH_PIXELS = 0.1  # the mean displacement of a finger's markers that shows a touch
_POSE_AND_GRIPPER = 7


def cells_of(signals: Signals, signal: str) -> list[Cell]:
    """Where each column of a signal is recorded."""
    if not (binding := signals.bound(signal)):
        return []
    fields = signals.fields_of(signal)
    cells = [(field.path, column) for field in fields for column in range(math.prod(field.shape[1:]))]
    return cells if binding.joined else cells[binding.columns or slice(None)]


class Motion:
    """The cells of every arm's action and gripper command. Reading no field, it tells deltas from targets."""

    def __init__(self, signals: Signals) -> None:
        self._signals, holders = signals, (signals, *signals.arms.values())
        self._held = {cell for holder in holders for cell in cells_of(holder, "gripper_command")}
        self._summed: set[Cell] = set()
        self._turns: list[tuple[list[Cell], ActionKind]] = []
        self.actions: set[Cell] = set()
        self.deltas: set[Cell] = set()
        for holder in holders:
            cells, kind = cells_of(holder, "action"), holder.action_form
            self.actions.update(cells)
            if kind and not kind.relative:
                self._held.update(cells)
            elif kind and kind.space == "pose":
                self._summed.update(cells[:3])
                self._turns.append((cells[3:6], kind))
                self._held.update(cells[6:_POSE_AND_GRIPPER])
                self.deltas.update(cells[:6])
            elif kind:
                moving = set(cells) - self._held
                self._summed.update(moving if kind.space == "joints" else ())
                self.deltas.update(moving)
        self.commands = self.actions | self._held

    def merged(self, values: np.ndarray, cells: Sequence[Cell], edges: np.ndarray) -> np.ndarray:
        """One row for each interval of the rows of these cells: deltas composed, and all else the last."""
        merged, unknown = values[edges[1:] - 1], set(cells) - self._held - self._summed
        summed = [column for column, cell in enumerate(cells) if cell in self._summed]
        merged[:, summed] = np.add.reduceat(values[: edges[-1], summed], edges[:-1], dtype=float)
        for turn, kind in self._turns:
            if len(turn) == 3 and set(turn) <= set(cells):
                columns, radians = [cells.index(cell) for cell in turn], (kind.scale or (1, 1))[1]
                merged[:, columns] = _composed(values[:, columns] * radians, edges, kind.rotation) / radians
                unknown -= set(turn)
        if unknown:
            episode, (path, column) = self._signals._episode, min(unknown)
            raise Unsupported(
                f"{episode.label}: {path} cannot be resampled, as column {column} is not known to hold targets or "
                f"deltas; say which with `tabero-lake signals {episode.collection} --set action={path}:KIND`, "
                "where KIND is absolute or joint_positions for targets, and delta_pose, delta_euler, libero_delta "
                "or joint_deltas for changes. joint_deltas means radians, not a normalised command"
            )
        return merged


def _composed(turns: np.ndarray, edges: np.ndarray, form: str) -> np.ndarray:
    """Each interval's turns about the world's axes, as one turn."""
    rotation, euler = scipy.spatial.transform.Rotation, form == "euler_xyz"
    finite = np.isfinite(turns).all(axis=1)
    total = rotation.identity(len(edges) - 1)
    for offset in range(np.diff(edges).max()):
        rows = np.minimum(edges[:-1] + offset, len(turns) - 1)
        inside = (edges[:-1] + offset < edges[1:]) & finite[rows]
        step = np.where(inside[:, None], turns[rows], 0).astype(float)
        total = (rotation.from_euler("xyz", step) if euler else rotation.from_rotvec(step)) * total
    sound = np.logical_and.reduceat(finite[: edges[-1]], edges[:-1])
    return np.where(sound[:, None], total.as_euler("xyz") if euler else total.as_rotvec(), np.nan)
