"""Chunks of absolute actions, made relative to the current state."""

from __future__ import annotations

import re
from collections.abc import Container
from dataclasses import dataclass
from itertools import groupby
from textwrap import shorten
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.model.actions import Part
from tabero_lake.model.agreement import difference
from tabero_lake.model.fields import Meaning
from tabero_lake.physics import rotations
from tabero_lake.physics.rotations import TURN
from tabero_lake.recipes.recipe import Recipe, numbered

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

FRAMES = ("base", "tool")
Columns = tuple[int, ...]
_MOVING = ("position", "rotation", "joints", "unknown")
# What a label's last telling word says of a column whose kind nobody has named.
_ROLES = {
    **dict.fromkeys(("gripper", "grip", "finger", "fingers", "jaw", "suction"), "gripper"),
    **dict.fromkeys(("force", "torque", "fx", "fy", "fz", "tx", "ty", "tz"), "force"),
    **dict.fromkeys(("vel", "velocity"), "base"),
}
_UNTELLING = re.compile(
    r"left|right|pos|position|qpos|joint|width|open|opening|close|closed|closedness|state|cmd|command|target|value|\d+"
)


class Vector(NamedTuple):
    """A state or an action, as far as its columns are known."""

    name: str
    parts: tuple[Part, ...]
    labels: tuple[str, ...]

    @classmethod
    def pair(
        cls, action: tuple[str, Recipe], state: tuple[str, Recipe], own: Container[str]
    ) -> tuple[Vector, Vector]:
        """A state that a user has cut out as one of their `own` names, with other labels and the action's width,
        says column by column what the action is relative to."""
        targets, present = cls.of(*action), cls.of(*state)
        unknown = all(part.role == "unknown" for part in (*targets.parts, *present.parts))
        if (
            state[0] in own
            and unknown
            and set(present.labels).isdisjoint(targets.labels)
            and state[1].shape == action[1].shape
        ):
            labels = targets.labels or numbered("column", action[1].width)
            return targets._replace(labels=labels), present._replace(labels=labels)
        return targets, present

    @classmethod
    def of(cls, name: str, recipe: Recipe) -> Vector:
        parts = (
            part._replace(relative=part.relative or part.start in recipe.deltas) for part in recipe.parts
        )
        return cls(name, tuple(parts), recipe.labels if len(recipe.shape or ()) == 1 else ())

    def __str__(self) -> str:
        return f"{self.name} ({shorten(' '.join(self.labels), 120, placeholder=' ...') or 'no labels'})"

    def columns(self) -> list[tuple[Part, str]]:
        """Each column's part and label. The recorder's own label comes before one of ours."""
        found = []
        theirs = [label for part in self.parts for label in part.labels]
        for part in self.parts or [Part("unknown", 0, len(self.labels))]:
            own = [f"{part.arm}_" * (theirs.count(one) > 1) + one for one in part.labels]
            for label in own or self.labels[part.columns] or [""] * (part.stop - part.start):
                role = _role_of(label) if part.role in ("unknown", "joints") else None
                found.append((part._replace(role=role or part.role), label))  # type: ignore[arg-type]
        return found


class Pair(NamedTuple):
    """Columns of the action and of the state that hold the same thing, and what each side knows of it."""

    own: Columns
    other: Columns
    target: Part
    present: Part


@dataclass(frozen=True)
class Relative:
    """Columns of the action are paired with the state's by their labels, or else by their kinds.

    A gripper, a force and a base's velocity stay as they are.
    """

    state: str
    in_tool_frame: bool
    pairs: tuple[Pair, ...]

    @classmethod
    def of(cls, action: Vector, state: Vector, frame: str) -> Relative:
        if frame not in FRAMES:
            raise UsageError(f"relative_frame is {' or '.join(map(repr, FRAMES))}; found {frame!r:.60}")
        if any(part.relative and part.role in _MOVING for part in action.parts):
            raise Unsupported(f"{action.name} holds deltas, which are relative already; leave out `relative`")
        if not (pairs := _pairs(action.columns(), state.columns())):
            raise Unsupported(
                f"{action} cannot be relative to {state}: both must hold the same joints, or a position and a "
                "rotation. `tabero-lake signals` names those, and signal.action_delta is relative frame by frame"
            )
        for pair in pairs:
            target, present = (
                Meaning(units=part.unit, frame=part.frame) for part in (pair.target, pair.present)
            )
            if pair.target.role != "rotation" and (found := difference(target, present)):
                raise Unsupported(
                    f"{action.name} is {found.first} and {state.name} {found.second}, so one cannot be relative to "
                    "the other; use signal.action and signal.state, which are converted alike"
                )
        found_rule = cls(state.name, frame == "tool", tuple(pairs))
        if frame == "tool" and 2 * len(found_rule._poses) != len(pairs):
            raise Unsupported(
                f"the tool's frame needs positions and rotations alone, but {action} and {state} are not known to "
                "hold those; name ee_position and ee_rotation with `tabero-lake signals`"
            )
        return found_rule

    @property
    def reference(self) -> str:
        return self.state + " in the tool's frame" * self.in_tool_frame

    def wrapping(self, actions: np.ndarray, states: np.ndarray) -> int | None:
        """A column of unknown kind that jumps as only an angle does, in one episode's rows of the two."""
        for pair in (pair for pair in self.pairs if pair.target.role == "unknown"):
            targets = actions[:, pair.own].astype(float)
            before, after = (
                np.vstack([targets[:-1], states[:, pair.other]]),
                np.vstack([targets[1:], targets]),
            )
            # An angle, an axis-angle or a quaternion: its columns, and how far apart its two spellings lie.
            for width, apart in ((1, TURN), (1, 360), (3, TURN), (4, 2)):
                for first in range(len(pair.own) - width + 1):
                    one, other = (each[:, first : first + width] for each in (before, after))
                    sizes, steps = np.linalg.norm(other, axis=1), np.linalg.norm(other - one, axis=1)
                    could_be = np.abs(sizes - 1) < 0.01 if width == 4 else sizes <= 1.01 * apart
                    if could_be.all() and _is_rare_jump(steps, apart):
                        return pair.own[first]
        return None

    def __call__(self, chunks: np.ndarray, states: np.ndarray) -> np.ndarray:
        """`chunks` are (sample, step, column) or have no steps, and `states` are (sample, column)."""
        return self._changed(chunks, states[:, None] if chunks.ndim > 2 else states, back=False)

    def inverse(self, chunks: np.ndarray, states: np.ndarray) -> np.ndarray:
        """`states` broadcast against `chunks`, but for their columns."""
        return self._changed(chunks, states, back=True)

    @property
    def _poses(self) -> list[tuple[Pair, Pair]]:
        positions, turns = (
            [pair for pair in self.pairs if pair.target.role == role] for role in ("position", "rotation")
        )
        return [(one, turn) for one in positions for turn in turns if one.target.arm == turn.target.arm]

    def _changed(self, chunks: np.ndarray, states: np.ndarray, back: bool) -> np.ndarray:
        result, states = chunks.astype(float), states.astype(float)
        for pair in self.pairs if chunks.size and not self.in_tool_frame else ():
            values, now = result[..., pair.own], states[..., pair.other]
            if pair.target.role == "rotation":
                result[..., pair.own] = _turned(pair, values, now, back)
            elif back:
                result[..., pair.own] = values + now
            else:
                is_angle = (pair.target.role, pair.target.unit) == ("joints", "rad")
                result[..., pair.own] = _joint_changes(values - now) if is_angle else values - now
        for position, turn in self._poses if chunks.size and self.in_tool_frame else ():
            rows, now = (
                np.broadcast_to(each, (*result.shape[:-1], each.shape[-1])).reshape(-1, each.shape[-1])
                for each in (result, states)
            )
            form, tool, origin = turn.target.form, _present(turn, now[:, turn.other]), now[:, position.other]
            moved, given = rows[:, position.own], rotations.from_form(form, rows[:, turn.own])
            moved = origin + tool.apply(moved) if back else tool.inv().apply(moved - origin)
            turned = rotations.to_form(form, (tool if back else tool.inv()) * given)
            turned = _beside(turn, turned, now[:, turn.other]) if back else turned
            result[..., position.own + turn.own] = np.hstack([moved, turned]).reshape(*result.shape[:-1], -1)
        return result.astype(np.result_type(chunks.dtype, np.float32))


def _role_of(label: str) -> str | None:
    """Of "Gripper" and "left_gripper.pos" it is a gripper, but not of "gripper_x" or "gripper_roll"."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", label)]
    telling = [word for word in words if not _UNTELLING.fullmatch(word)]
    if {"force", "torque"} & set(telling):
        return "force"
    return _ROLES.get(telling[-1]) if telling else None


def _pairs(targets: list[tuple[Part, str]], present: list[tuple[Part, str]]) -> list[Pair]:
    """None at all, unless every column that moves has its partner."""
    labels = [label for _, label in present]
    pairs: list[Pair] = []
    kinds = {(part.role, part.arm): part for part, _ in targets if part.role in _MOVING}
    for kind, part in kinds.items():
        own, like = (
            tuple(at for at, (each, _) in enumerate(side) if (each.role, each.arm) == kind)
            for side in (targets, present)
        )
        partners = {
            labels.index(label): at for at in own if labels.count(label := targets[at][1]) == 1 and label
        }
        if part.role == "rotation" and like:
            pairs.append(Pair(own, like, part, present[like[0]][0]))
        elif len(partners) == len(own) and part.role != "unknown":
            theirs = present[min(partners)][0]
            pairs.append(Pair(own, tuple(partners), part, part if theirs.role == "unknown" else theirs))
        elif len(partners) == len(own):
            # The action's columns are what the state's of the same labels are.
            for theirs, group in groupby(sorted(partners), lambda at: present[at][0]):
                other = tuple(group)
                if theirs.role == "rotation" and len(other) != rotations.WIDTHS[theirs.form]:
                    return []
                pairs += [Pair(tuple(map(partners.__getitem__, other)), other, theirs, theirs)]
        elif part.role != "unknown" and len(like) == len(own) and not partners:
            pairs.append(Pair(own, like, part, present[like[0]][0]))
        else:
            return []
    return [pair for pair in pairs if pair.target.role in _MOVING]


def _is_rare_jump(steps: np.ndarray, apart: float) -> bool:
    """Smooth motion has no steps between the small ones and those of a whole turn."""
    jumps = np.abs(steps - apart) < 0.1 * apart
    return bool(jumps.any() and (steps[~jumps] < 0.25 * apart).all())


def _joint_changes(changes: np.ndarray) -> np.ndarray:
    """A joint whose angle is written anew at pi has not turned all the way round."""
    if not (np.abs(changes) > np.pi).any():
        return changes
    if changes.ndim < 3:
        return rotations.unwrapped(changes)
    return rotations.unwrapped(np.diff(changes, axis=1, prepend=0)).cumsum(axis=1)


def _present(pair: Pair, now: np.ndarray) -> Rotation:
    """The tool's rotation, as the action would ask for it."""
    found = rotations.from_form(pair.present.form, now.reshape(-1, now.shape[-1]))
    return found * rotations.about_z(turn) if (turn := pair.target.turn - pair.present.turn) else found


def _as_target(pair: Pair, now: np.ndarray) -> np.ndarray:
    if (pair.target.form, pair.target.turn) == (pair.present.form, pair.present.turn):
        return now
    return rotations.to_form(pair.target.form, _present(pair, now)).reshape(*now.shape[:-1], -1)


def _beside(pair: Pair, values: np.ndarray, now: np.ndarray) -> np.ndarray:
    return rotations.beside(pair.target.form, values, _as_target(pair, now))


def _turned(pair: Pair, values: np.ndarray, now: np.ndarray, back: bool) -> np.ndarray:
    """Angles are subtracted, as trainers do it, but on one branch. Other forms cannot be, and are divided."""
    if (form := pair.target.form) in ("axis_angle", "euler_xyz"):
        return values + _as_target(pair, now) if back else _beside(pair, values, now) - _as_target(pair, now)
    now = np.broadcast_to(now, (*values.shape[:-1], now.shape[-1]))
    tool = _present(pair, now)
    turn = rotations.from_form(form, values.reshape(-1, values.shape[-1])) * (tool if back else tool.inv())
    found = rotations.to_form(form, turn).reshape(values.shape)
    return _beside(pair, found, now) if back else found
