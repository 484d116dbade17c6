"""`signal.state` and `signal.action`: each recorder's usual state and action, as LeRobot exports hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import groupby, pairwise

import numpy as np

from tabero_lake.errors import MissingSignal
from tabero_lake.model.actions import ActionKind, Part
from tabero_lake.physics.rotations import continuous, nearest_branch
from tabero_lake.recipes import encodings
from tabero_lake.recipes.bound import Bound
from tabero_lake.recipes.encodings import POSE, POSE_PARTS, POSITION, XYZ
from tabero_lake.recipes.recipe import (
    Input,
    Recipe,
    indexed,
    made,
    numbered,
    shifted,
    side_by_side,
    single,
    vector,
)
from tabero_lake.recipes.signals import signal, signed_rotvecs

# Gives all the recorded rows of a recipe. It may settle what columns mean, but never what they hold.
Peek = Callable[[Recipe], np.ndarray] | None
_FORCES = tuple(f"force_{finger}_{axis}" for finger in ("left", "right") for axis in XYZ)
# No finger travels this far, in metres, so a few levels that are larger are a command.
_WIDEST_FINGER = 0.5


def state(signals: Bound) -> tuple[Recipe, dict[str, str]]:
    """The state, and the conventions that led to it."""
    if signals.said("state") is not None:
        own = signal(signals, "state")
        parts = _state_parts(signals, own.width)
        meaning = ", ".join(
            f"{len(list(cells))} {_stem(signals, name)}"
            for name, cells in groupby(signals.cells("state"), lambda cell: cell[0])
        )
        meaning += "".join(
            f"; columns {part.start}:{part.stop} are {part.role} ({part.unit})" for part in parts if part.unit
        )
        meaning += f"; in {unit}" if (unit := signals.binding("state").units) else ""
        return _typed(signals, own.described(meaning, _labels(signals, "state", own.width), parts)), {}
    if signals.traits.state == "pos_euler":
        return encodings.state(signals, "pos_euler"), {}
    if signals.traits.state == "pose_fingers":
        return encodings.pose_and_fingers(signals), {}
    arms, conventions = {}, {}
    for arm in signals.each_arm:
        if encodings.has_only_joints(signals):
            joints = signal(arm, "joints")
            parts = (Part("joints", 0, joints.width, "rad"),)
            arms[arm.arm] = _with_opening(
                arm, [joints], "joint angles", numbered("joint", joints.width), parts
            )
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
            arms[arm.arm] = pose_and_finger(arm, rotvec)
        else:
            pose = [signal(arm, "ee_position"), rotvec]
            arms[arm.arm] = _with_opening(arm, pose, "position, axis-angle", POSE, POSE_PARTS)
    for arm in signals.each_arm:
        if isinstance(reason := arm.said("gripper_opening"), str) and not arm.no_gripper:
            conventions["no_gripper"] = (
                f"the state leaves the gripper out, as {reason}; name gripper_opening with `tabero-lake signals`"
            )
    return side_by_side(arms), conventions


def action(signals: Bound, ahead: int, peek: Peek = None) -> tuple[Recipe, dict[str, str]]:
    """The action `ahead` frames on, and the conventions that led to it. Its meaning tells units apart."""
    if signals.traits.state == "pos_euler":
        return encodings.action(signals, "eef_pos", None, ahead)
    arms = signals.arms.values()
    if arms and all(arm.has("action") for arm in arms):
        found = side_by_side({arm.arm: recorded_action(arm, peek) for arm in arms})
        whole = signal(signals, "action") if signals.has("action") else None
        # The arms may leave columns out, such as those of a base.
        if whole and whole.width != found.width:
            found = recorded_action(signals, peek)
        elif whole and (
            signals.binding("action").corrections or (signals.traits.verbatim and not _corrected(arms))
        ):
            labels = _labels(signals, "action", whole.width) if signals.traits.verbatim else found.labels
            found = whole.described(found.meaning.description, labels, found.parts)
    else:
        found = recorded_action(signals, peek)
    return _typed(signals, shifted(found, ahead)), {"action_source": "as recorded"}


def pose_and_finger(signals: Bound, rotvec: Recipe) -> Recipe:
    blocks = [signal(signals, "ee_position"), rotvec, signal(signals, "finger")]
    parts = (*POSE_PARTS, Part("gripper", 6, 7, "m"))
    return vector(blocks, "position, axis-angle, first finger in metres", (*POSE, "gripper"), parts)


def _corrected(arms: Iterable[Bound]) -> bool:
    return any(arm.binding("action").corrections for arm in arms)


def _stem(signals: Bound, name: str) -> str:
    return field.path.rsplit("/", 1)[-1] if (field := signals.kind.fields.get(name)) else name


def _state_parts(signals: Bound, width: int) -> tuple[Part, ...]:
    """Of a dataset's own vector. Until a unit or a joint action is named, labels pair it with its action."""
    holders, cells = (signals, *signals.arms.values()), signals.cells("state")
    bindings = [one.bound(name) for one in holders for name in ("joints", "ee_position", "action")]
    by_joints = any(one.action_form and one.action_form.space == "joints" for one in holders)
    known = []
    for arm in holders if by_joints or any(binding and binding.unit for binding in bindings) else ():
        roles = {"joints": Part("joints", 0, 0, "rad"), "ee_position": POSITION}
        if (turn := arm.bound("ee_rotation")) and turn.form != "matrix":
            unit = "1" if turn.form in ("wxyz", "xyzw") else "rad"
            roles["ee_rotation"] = Part("rotation", 0, 0, unit, turn.form)
        for name, part in roles.items():
            if (own := arm.cells(name)) and set(own) <= set(cells):
                start = cells.index(own[0])
                known.append(part._replace(start=start, stop=start + len(own), arm=arm.arm))
    parts, end = [], 0
    for part in sorted(known, key=lambda part: part.start):
        if part.start >= end:
            parts += [Part("unknown", end, part.start), part]
            end = part.stop
    return tuple(part for part in (*parts, Part("unknown", end, width)) if part.stop > part.start)


def _with_opening(
    signals: Bound, blocks: list[Recipe], meaning: str, labels: tuple[str, ...], parts: tuple[Part, ...]
) -> Recipe:
    if not signals.has("gripper_opening"):
        return vector(blocks, meaning, labels, parts)
    return vector(
        [*blocks, signal(signals, "gripper_opening")],
        f"{meaning}, gripper opening from 0 (closed) to 1",
        (*labels, "gripper"),
        (*parts, Part("gripper", len(labels), len(labels) + 1, "1")),
    )


def _rotvec(signals: Bound) -> tuple[Recipe, str]:
    """Trainers subtract the state from an absolute action, so both must lie on one branch."""
    kind, rotvec = signals.action_form, signal(signals, "ee_rotvec")
    if signals.traits.state != "pose_finger" or not kind or signals.action_kind != "absolute_pose":
        return rotvec.then(continuous, unwraps=True), "axis-angle, continuous over time"
    target = signal(signals, "action").then(indexed, np.s_[:, 3 : 6 + (kind.rotation != "axis_angle")])
    if kind.rotation != "axis_angle":
        target = target.then(signed_rotvecs, kind.rotation).then(continuous, unwraps=True)
    on_branch = made(rotvec.name, nearest_branch, rotvec, Input(target, guides=True), shape=(3,))
    return on_branch, "axis-angle, on the branch of the action's rotation"


def _typed(signals: Bound, recipe: Recipe) -> Recipe:
    return recipe if signals.traits.verbatim else single(recipe)


def _labels(signals: Bound, name: str, width: int) -> tuple[str, ...]:
    """The dataset's own names for the columns, or numbers."""
    fields = signals.kind.fields
    own = {source: field.axes[0].labels for source, field in fields.items() if len(field.axes) == 1}
    found = tuple(labels[at] for source, at in signals.cells(name) if (labels := own.get(source)))
    labels = signals.binding(name).labels or found
    return labels if len(labels) == width else numbered(name, width)


def recorded_action(signals: Bound, peek: Peek) -> Recipe:
    values, kind, source = signal(signals, "action"), signals.action_form, signals.kind.facts["source_format"]
    width, grippers = values.width, signals.action_grippers
    if kind and kind.space == "pose" and (pose := _pose_action(signals, values, kind, peek)):
        labels = _labels(signals, "action", width) if signals.traits.verbatim else pose.labels
        return pose.described(pose.meaning.description, labels, pose.parts)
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
    return values.described(meaning, _labels(signals, "action", width), parts)


def _pose_action(signals: Bound, values: Recipe, kind: ActionKind, peek: Peek) -> Recipe | None:
    """A pose, then perhaps a gripper, then perhaps each finger's force. None for any other width."""
    quaternion = kind.rotation in ("wxyz", "xyzw")
    at, width = 6 + quaternion, values.width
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
        ends = signals.action_grippers.get(at)
        levels = np.unique(peek(values)[:, at] if peek and not kind.relative else [])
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
    return values.described(meaning, names, tuple(part for part in parts if part.stop > part.start))


def _polarity(ends: tuple[float, float] | None) -> str:
    return f"{ends[1]:+g} open, {ends[0]:+g} closed" if ends else "of unknown polarity"
