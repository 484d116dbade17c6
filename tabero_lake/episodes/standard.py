"""`signal.state` and `signal.action`: each recorder's usual state and action, as LeRobot exports hold them."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes import encodings
from tabero_lake.episodes.columns import Column, Rows, floats, numbered, side_by_side
from tabero_lake.episodes.encodings import POSE, POSE_PARTS, POSITION, XYZ
from tabero_lake.episodes.motion import cells_of
from tabero_lake.errors import MissingSignal
from tabero_lake.model.actions import ActionKind, Part
from tabero_lake.physics.rotations import continuous, nearest_branch, rotvec_from_wxyz

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals

_FORCES = tuple(f"force_{finger}_{axis}" for finger in ("left", "right") for axis in XYZ)
# No finger travels this far, in metres, so a few levels that are larger are a command.
_WIDEST_FINGER = 0.5


def state(episode: Episode, signals: Signals, rows: Rows) -> tuple[Column, dict[str, str]]:
    """The state, and the conventions that led to it."""
    if "state" in signals.bindings:
        values = rows.observed(signals.state)
        fields = signals.fields_of("state")
        widths = [math.prod(field.shape[1:]) for field in fields] if fields[1:] else values.shape[1:]
        meaning = ", ".join(
            f"{n} {field.path.rsplit('/', 1)[-1]}" for n, field in zip(widths, fields, strict=True)
        )
        parts = _state_parts(signals, values.shape[1])
        meaning += "".join(
            f"; columns {part.start}:{part.stop} are {part.role} ({part.unit})" for part in parts if part.unit
        )
        return _typed(signals, Column(values, meaning, _labels(signals, "state", values.shape[1]), parts)), {}
    if signals.traits.state == "pos_euler":
        return encodings.state(signals, rows, "pos_euler"), {}
    if signals.traits.state == "pose_fingers":
        return encodings.pose_and_fingers(signals, rows), {}
    columns, conventions = {}, {}
    for arm in signals.each_arm:
        if encodings.has_only_joints(signals):
            count = arm.joints.shape[1]
            joints = floats(
                arm.joints, "joint angles", numbered("joint", count), (Part("joints", 0, count, "rad"),)
            )
            columns[arm.arm] = _with_opening(arm, joints)
            continue
        try:
            rotvec, conventions["state_rotation"] = _rotvec(arm)
        except MissingSignal as error:
            if signals.traits.state:
                raise
            raise MissingSignal(
                f"{error}. A state can also be made of `joints`, or be `state=FIELD`"
            ) from None
        if arm.has("fingers") or (arm.traits.state == "pose_finger" and arm.finger_travel):
            columns[arm.arm] = pose_and_finger(episode, arm, rotvec)
        else:
            pose = floats(np.hstack([arm.ee_position, rotvec]), "position, axis-angle", POSE, POSE_PARTS)
            columns[arm.arm] = _with_opening(arm, pose)
    for arm in signals.each_arm:
        if isinstance(reason := arm.bindings.get("gripper_opening"), str) and not arm.no_gripper:
            conventions["no_gripper"] = (
                f"the state leaves the gripper out, as {reason}; name gripper_opening with `tabero-lake signals`"
            )
    whole = side_by_side(columns)
    return replace(whole, values=rows.observed(whole.values)), conventions


def action(episode: Episode, signals: Signals, rows: Rows) -> tuple[Column, dict[str, str]]:
    """The action, and the conventions that led to it. Its meaning tells actions of different units apart."""
    if signals.traits.state == "pos_euler":
        return encodings.action(signals, rows, "eef_pos", None)
    source, arms = episode.row["source_format"], signals.arms.values()
    if arms and all(arm.has("action") for arm in arms):
        column = side_by_side({arm.arm: _recorded_action(arm, source) for arm in arms})
        # The arms may leave columns out, such as those of a base.
        if signals.has("action") and signals.action.shape != column.values.shape:
            column = _recorded_action(signals, source)
        elif signals.has("action") and signals.traits.verbatim:
            column = replace(
                column, values=signals.action, names=_labels(signals, "action", len(column.values.T))
            )
    else:
        column = _recorded_action(signals, source)
    return _typed(signals, replace(column, values=rows.acted(column.values))), {
        "action_source": "as recorded"
    }


def pose_and_finger(episode: Episode, signals: Signals, rotvec: np.ndarray) -> Column:
    values = np.column_stack([signals.ee_position, rotvec, signals.finger])
    parts = (*POSE_PARTS, Part("gripper", 6, 7, "m"))
    return floats(values, "position, axis-angle, first finger in metres", (*POSE, "gripper"), parts)


def _state_parts(signals: Signals, width: int) -> tuple[Part, ...]:
    """Of a dataset's own vector. Until a unit or a joint action is named, labels pair it with its action."""
    holders, cells = (signals, *signals.arms.values()), cells_of(signals, "state")
    bindings = [one.bound(name) for one in holders for name in ("joints", "ee_position", "action")]
    by_joints = any(one.action_form and one.action_form.space == "joints" for one in holders)
    known = []
    for arm in holders if by_joints or any(binding and binding.unit for binding in bindings) else ():
        roles = {"joints": Part("joints", 0, 0, "rad"), "ee_position": POSITION}
        if (turn := arm.bound("ee_rotation")) and turn.form != "matrix":
            unit = "1" if turn.form in ("wxyz", "xyzw") else "rad"
            roles["ee_rotation"] = Part("rotation", 0, 0, unit, turn.form)
        for signal, part in roles.items():
            if (own := cells_of(arm, signal)) and set(own) <= set(cells):
                start = cells.index(own[0])
                known.append(part._replace(start=start, stop=start + len(own), arm=arm.arm))
    parts, end = [], 0
    for part in sorted(known, key=lambda part: part.start):
        if part.start >= end:
            parts += [Part("unknown", end, part.start), part]
            end = part.stop
    return tuple(part for part in (*parts, Part("unknown", end, width)) if part.stop > part.start)


def _with_opening(signals: Signals, arm: Column) -> Column:
    if not signals.has("gripper_opening"):
        return arm
    width = arm.values.shape[1]
    return floats(
        np.column_stack([arm.values, signals.gripper_opening]),
        f"{arm.meaning}, gripper opening from 0 (closed) to 1",
        (*(arm.names or ()), "gripper"),
        (*arm.parts, Part("gripper", width, width + 1, "1")),
    )


def _rotvec(signals: Signals) -> tuple[np.ndarray, str]:
    """Trainers subtract the state from an absolute action, so both must lie on one branch."""
    kind = signals.action_form
    if signals.traits.state != "pose_finger" or not kind or signals.action_kind != "absolute_pose":
        return continuous(signals.ee_rotvec), "axis-angle, continuous over time"
    target = signals.action[:, 3:6]
    if kind.rotation != "axis_angle":
        wxyz = np.roll(signals.action[:, 3:7], int(kind.rotation == "xyzw"), axis=1)
        target = continuous(rotvec_from_wxyz(wxyz))
    return nearest_branch(signals.ee_rotvec, target), "axis-angle, on the branch of the action's rotation"


def _typed(signals: Signals, column: Column) -> Column:
    return (
        column
        if signals.traits.verbatim
        else floats(column.values, column.meaning, column.names, column.parts)
    )


def _labels(signals: Signals, signal: str, width: int) -> tuple[str, ...]:
    """The dataset's own names for the columns, or numbers."""
    binding = signals.bound(signal)
    assert binding is not None
    own = [field.axes[-1].labels or () for field in signals.fields_of(signal) if len(field.axes) == 1]
    labels = binding.labels or tuple(label for each in own for label in each)[binding.columns or slice(None)]
    return labels if len(labels) == width else numbered(signal, width)


def _recorded_action(signals: Signals, source: str) -> Column:
    values, kind = signals.action, signals.action_form
    width, grippers = values.shape[1], signals.action_grippers
    if kind and kind.space == "pose" and (column := _pose_action(signals, kind)):
        return replace(column, names=_labels(signals, "action", width)) if signals.traits.verbatim else column
    meaning = kind.description if kind else f"the action of the {source} recorder, in its own units"
    # An action is likely to share the unit of the joints, so it must not pass for one beside other joints.
    joints, binding = (signals.each_arm[0].bound("joints"), signals.bound("action"))
    if not kind and joints and joints.unit and binding and not binding.unit:
        meaning += f", beside joints in {joints.unit}; if it shares that unit, name it with action=FIELD:{joints.unit}"
    meaning += "".join(
        f"; column {at} is a gripper's, {_polarity(ends)}" for at, ends in sorted(grippers.items())
    )
    motion = Part("unknown", 0, 0, relative=kind.relative if kind else None)
    if kind and kind.space == "joints":
        motion = Part("joints", 0, 0, "rad", relative=kind.relative)
    elif binding and binding.unit:
        # Once converted, it must not be paired by its labels with a state that is not.
        motion = motion._replace(role="joints")
    edges = sorted({0, width, *grippers, *(at + 1 for at in grippers)})
    parts = tuple(
        Part("gripper", start, stop, "1") if start in grippers else motion._replace(start=start, stop=stop)
        for start, stop in pairwise(edges)
    )
    return Column(values, meaning, _labels(signals, "action", width), parts)


def _pose_action(signals: Signals, kind: ActionKind) -> Column | None:
    """A pose, then perhaps a gripper, then perhaps each finger's force. None for any other width."""
    values, quaternion = signals.action, kind.rotation in ("wxyz", "xyzw")
    at, width = 6 + quaternion, values.shape[1]
    if width not in (at, at + 1) and (kind.relative or width != 7 + len(_FORCES) or quaternion):
        return None
    rotation = Part("rotation", 3, at, "1" if quaternion else "rad", kind.rotation)
    parts = [part._replace(relative=kind.relative) for part in (POSITION, rotation)]
    if kind.scale != (1, 1):
        units = [f"{size} {part.unit}" for size, part in zip(kind.scale or (), parts, strict=False)] or [
            "",
            "",
        ]
        parts = [part._replace(unit=unit) for part, unit in zip(parts, units, strict=True)]
    turn = {"axis_angle": POSE[3:], "euler_xyz": ("roll", "pitch", "yaw")}.get(kind.rotation)
    pose = (*XYZ, *(turn or (f"quat_{axis}" for axis in kind.rotation)))
    names = (*(f"delta_{name}" if kind.relative else name for name in pose), "gripper", *_FORCES)[:width]
    meaning = kind.description
    if not kind.relative:
        meaning += f" and {kind.rotation} quaternion" if quaternion else " and axis-angle"
    if width > at:
        ends, levels = signals.action_grippers.get(at), np.unique(values[:, at])
        in_metres = not kind.relative and not (len(levels) <= 3 and (np.abs(levels) > _WIDEST_FINGER).any())
        if kind.gripper and (not ends or (ends[0] < ends[1]) == (kind.gripper[0] < kind.gripper[1])):
            ends = kind.gripper
        if kind.relative:
            meaning += f"; gripper {_polarity(ends)}"
        else:
            meaning += ", and " + (
                "one finger's position in metres" if in_metres else "a two-valued gripper command"
            )
            meaning += f", {_polarity(ends)}" if ends and ends[0] > ends[1] else ""
        parts += [Part("gripper", at, at + 1, "m" if in_metres else "1"), Part("force", at + 1, width, "N")]
    return Column(values, meaning, names, tuple(part for part in parts if part.stop > part.start))


def _polarity(ends: tuple[float, float] | None) -> str:
    return f"{ends[1]:+g} open, {ends[0]:+g} closed" if ends else "of unknown polarity"
