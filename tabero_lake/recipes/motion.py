"""Which recorded numbers are commands, and how several steps of them become one."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

import numpy as np

from tabero_lake.model.actions import ActionKind
from tabero_lake.model.bindings import DERIVED
from tabero_lake.model.views import OF_VIEW
from tabero_lake.physics.rotations import from_form, to_form
from tabero_lake.recipes.bound import Bound, Cell
from tabero_lake.recipes.parts import observed_cells
from tabero_lake.recipes.recipe import BadRows, Merge

# How far each value may wander while the robot counts as still: rad, m, rad and opening.
STILL = {"joints": 0.002, "ee_position": 0.001, "ee_rotvec": 0.005, "gripper_opening": 0.02}
TOUCH_PIXELS = 0.1  # the mean displacement of a finger's markers that shows a touch
SUCCEEDED = "next.success"  # LeRobot's field for the steps that reach the goal
_POSE_AND_GRIPPER = 7


def _last(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return values[edges[1:] - 1]


def _total(operation: np.ufunc, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return operation.reduceat(values, edges[:-1])


LAST = Merge(_last, False)
OUTCOMES = {
    "reward": Merge(partial(_total, np.add), True),
    "terminal": Merge(partial(_total, np.logical_or), True),
}


class Motion:
    """The cells of every arm's action and gripper command. Reading no field, it tells deltas from targets."""

    def __init__(self, signals: Bound) -> None:
        self._collection, holders = signals.kind.collection, signals.holders
        self._held = {cell for holder in holders for cell in holder.cells("gripper_command")}
        self._summed: set[Cell] = set()
        self._turns: list[tuple[list[Cell], ActionKind]] = []
        self.actions: set[Cell] = set()
        self._velocities = set(signals.cells("base_command"))
        self.deltas: set[Cell] = set(self._velocities)
        self._observed: set[Cell] = set()
        for holder in holders:
            cells, kind = holder.cells("action"), holder.action_form
            # Where the poses that were reached serve as the action, they stay observations.
            if kind and not kind.relative and cells and _is_state(signals, cells):
                self._observed.update(cells)
                continue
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
        self.commands = self.actions | self._held | self._velocities

    def merge(self, cells: Sequence[Cell]) -> Merge | None:
        """For the rows of these cells: deltas are composed, velocities averaged, and all else is the last."""
        if self._observed and set(cells) <= self._observed:
            return None
        averaged = [column for column, cell in enumerate(cells) if cell in self._velocities]
        summed = [column for column, cell in enumerate(cells) if cell in self._summed]
        turns = [
            ([cells.index(cell) for cell in turn], kind)
            for turn, kind in self._turns
            if len(turn) == 3 and set(turn) <= set(cells)
        ]
        turned = {cells[column] for columns, _ in turns for column in columns}
        if not (unknown := set(cells) - self._held - self._summed - self._velocities - turned):
            still = (*summed, *(column for columns, _ in turns for column in columns))
            return Merge(partial(_merged, summed, averaged, turns), still=still)
        name, column = min(unknown)
        return unknown_commands(self._collection, name, f"column {column}")


def _is_state(signals: Bound, cells: list[Cell]) -> bool:
    shifted = any((action := holder.bound("action")) and action.corrections for holder in signals.holders)
    return not shifted and set(cells) <= observed_cells(signals)


def is_called_an_action(name: str) -> bool:
    """Its name is all that speaks of it, and is reason enough not to take it for an observation."""
    return bool({"action", "actions"} & set(re.split(r"[\W_]", name.lower())))


def unknown_commands(collection: str, name: str, what: str = "it") -> Merge:
    cure = f"`tabero-lake signals {collection} --set action={name}:KIND`"
    cure = "the `kinds` of `map`" if name.removeprefix(OF_VIEW).startswith(DERIVED) else cure
    problem = (
        f"{name} cannot be resampled, as {what} is not known to hold targets or deltas; say which "
        f"with {cure}, where KIND is absolute or "
        "joint_positions for targets, and delta_pose, delta_euler, libero_delta or joint_deltas for changes. "
        "joint_deltas means radians, not a normalised command"
    )
    return Merge(partial(_refused, problem))


def command_fields(signals: Bound) -> set[str]:
    """The names that hold what was commanded in a step, or what came of it."""
    outcomes = (cell for signal in OUTCOMES for cell in signals.cells(signal))
    return {SUCCEEDED, *(name for name, _ in (*Motion(signals).commands, *outcomes))}


def field_merge(signals: Bound, name: str, resampled: bool) -> Merge | None:
    """A field that holds commands or outcomes is combined as its signals are, and its other columns picked."""
    parts = [
        ([column for _, column in cells], outcome)
        for signal, outcome in OUTCOMES.items()
        if (cells := [cell for cell in signals.cells(signal) if cell[0] == name])
    ]
    if name == SUCCEEDED:
        parts.append(([0], OUTCOMES["terminal"]))
    motion = Motion(signals)
    # What a stream measured stays an observation, even if a later row of it serves as the action.
    measured = observed_cells(signals) if signals.kind.fields[name].clock else set()
    cells = sorted(cell for cell in motion.commands - measured if cell[0] == name)
    if resampled and cells and (merge := motion.merge(cells)):
        parts.append(([column for _, column in cells], merge))
    after, outcome = signals.observation_timing == "after_action", any(each.outcome for _, each in parts)
    still = tuple(columns[at] for columns, merge in parts for at in merge.still)
    return Merge(partial(_by_column, parts, after), outcome, still) if parts else None


def _by_column(
    parts: list[tuple[list[int], Merge]], after_action: bool, values: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    rows = values.reshape(len(values), -1)
    merged = rows[edges[1:] - 1 if after_action else edges[:-1]]
    for columns, merge in parts:
        merged[:, columns] = merge.function(rows[:, columns], edges)
    return merged.reshape(-1, *values.shape[1:])


def _merged(
    summed: list[int],
    averaged: list[int],
    turns: list[tuple[list[int], ActionKind]],
    values: np.ndarray,
    edges: np.ndarray,
) -> np.ndarray:
    merged = _last(values, edges)
    merged[:, summed] = np.add.reduceat(values[:, summed], edges[:-1], dtype=float)
    merged[:, averaged] = np.add.reduceat(values[:, averaged], edges[:-1]) / np.diff(edges)[:, None]
    for columns, kind in turns:
        radians = (kind.scale or (1, 1))[1]
        merged[:, columns] = _composed(values[:, columns] * radians, edges, kind.rotation) / radians
    return merged


def _refused(problem: str, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    raise BadRows(problem)


def _composed(turns: np.ndarray, edges: np.ndarray, form: str) -> np.ndarray:
    """Each interval's turns about the world's axes, as one turn."""
    finite = np.isfinite(turns).all(axis=1)
    total = from_form(form, np.zeros((len(edges) - 1, 3)))
    for offset in range(np.diff(edges).max()):
        rows = np.minimum(edges[:-1] + offset, len(turns) - 1)
        inside = (edges[:-1] + offset < edges[1:]) & finite[rows]
        total = from_form(form, np.where(inside[:, None], turns[rows], 0)) * total
    sound = np.logical_and.reduceat(finite[: edges[-1]], edges[:-1])
    return np.where(sound[:, None], to_form(form, total), np.nan)
