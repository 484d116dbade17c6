"""`signal.state` and `signal.action`: each recorder's usual state and action, as LeRobot exports hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import groupby, pairwise, product

import numpy as np

from tabero_lake.errors import MissingSignal, Unsupported
from tabero_lake.model.actions import ActionKind, Part, polarity
from tabero_lake.physics.rotations import continuous, nearest_branch
from tabero_lake.recipes import encodings
from tabero_lake.recipes.bound import Bound, Cell
from tabero_lake.recipes.encodings import AXIS_ANGLE_PART, POSE, POSITION, XYZ
from tabero_lake.recipes.parts import observed_cells, parts_of, recorded_unit
from tabero_lake.recipes.recipe import (
    Input,
    Recipe,
    following,
    indexed,
    made,
    numbered,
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
        _check_state_is_converted(signals)
        parts = parts_of(signals, signals.cells("state"), converted=True)
        meaning = ", ".join(
            f"{len(list(cells))} {_stem(signals, name)}"
            for name, cells in groupby(signals.cells("state"), lambda cell: cell[0])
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
            labels = numbered("joint", joints.width)
            arms[arm.arm] = _with_opening(arm, [joints], "joint angles", labels, (arm.joint_part,))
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
            arms[arm.arm] = _with_opening(
                arm, pose, "position, axis-angle", POSE, (arm.position, AXIS_ANGLE_PART)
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
            found = _with_other_columns(signals, recorded_action(signals, peek), peek)
        elif whole and (
            signals.binding("action").corrections or (signals.traits.verbatim and not _corrected(arms))
        ):
            labels = _labels(signals, "action", whole.width) if signals.traits.verbatim else found.labels
            found = whole.described(found.meaning.description, labels, found.parts)
    else:
        found = recorded_action(signals, peek)
    return _typed(signals, following(found, ahead)), {"action_source": "as recorded"}


def pose_and_finger(signals: Bound, rotvec: Recipe) -> Recipe:
    blocks = [signal(signals, "ee_position"), rotvec, signal(signals, "finger")]
    parts = (signals.position, AXIS_ANGLE_PART, Part("gripper", 6, 7, "m"))
    return vector(blocks, "position, axis-angle, first finger in metres", (*POSE, "gripper"), parts)


def _corrected(arms: Iterable[Bound]) -> bool:
    return any(arm.binding("action").corrections for arm in arms)


def _stem(signals: Bound, name: str) -> str:
    return field.path.rsplit("/", 1)[-1] if (field := signals.kind.fields.get(name)) else name


def _with_other_columns(signals: Bound, whole: Recipe, peek: Peek) -> Recipe:
    """An action that holds more than its arms', with the parts of those that lie in it."""
    cells, base = signals.cells("action"), signals.cells("base_command")
    known: list[tuple[list[Cell], tuple[Part, ...]]] = [
        (base, (Part("base", 0, len(base), "m/s, rad/s", relative=True),))
    ]
    for arm in signals.arms.values():
        known += [
            (
                arm.cells("action"),
                tuple(one._replace(arm=arm.arm) for one in recorded_action(arm, peek).parts),
            )
        ]
    known = sorted(
        (one for one in known if one[0] and set(one[0]) <= set(cells)), key=lambda one: cells.index(one[0][0])
    )
    if [cell for own, _ in known for cell in own] != cells:
        return whole
    parts = tuple(part.moved(cells.index(own[0])) for own, own_parts in known for part in own_parts)
    return whole.described("each arm's action, and the velocity of the base", whole.labels, parts)


def _check_state_is_converted(signals: Bound) -> None:
    """A state shares its action's unit, so one must not be converted without the other."""
    in_degrees = any((own := each.bound("action")) and own.unit == "degrees" for each in signals.holders)
    if in_degrees and not any(arm.has("joints") for arm in signals.holders):
        joints = f"joints={signals.field_of('state')}[START:STOP]"
        raise Unsupported(
            f"{signals.label}: the action is converted from degrees, and the state may be in degrees too. Name its "
            f"joints with `tabero-lake signals {signals.kind.collection} --set '{joints}:degrees'`, or without "
            ":degrees if they are in radians"
        )


def _check_action_is_converted(signals: Bound) -> None:
    binding, kind = signals.binding("action"), signals.action_form
    if binding.unit or (kind and (signals.is_named("action") or kind.scale != (1, 1))):
        return
    spaces = {"joints": ("joints", "rad", "joint_positions"), "ee_position": ("pose", "m", "absolute_pose")}
    for arm, name in product(signals.each_arm, spaces):
        space, fixed, usual = spaces[name]
        seen = arm.bound(name)
        if seen and (unit := recorded_unit(name, seen)) != fixed and (not kind or kind.space == space):
            word = {"deg": ["degrees"], "mm": ["millimetres"]}.get(unit, [])
            raise Unsupported(
                f"{signals.label}: {arm.key(name)} is converted from {unit}, and the action may be in that unit too. "
                f"Say what it holds, as with {signals.option('action', binding.form or usual, *word)}; "
                + (
                    f"leave out {word[0]} if it is in {fixed}"
                    if word
                    else f"add scale= unless it is in {fixed}"
                )
                + ", and say absolute or relative to keep it as it is"
            )


def _with_opening(
    signals: Bound, blocks: list[Recipe], meaning: str, labels: tuple[str, ...], parts: tuple[Part, ...]
) -> Recipe:
    if signals.no_gripper or not (signals.has("gripper_opening") or signals.said("gripper_opening")):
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
        return rotvec.then(continuous, unwraps="axis_angle"), "axis-angle, continuous over time"
    target = signal(signals, "action").then(indexed, np.s_[:, 3 : 6 + (kind.rotation != "axis_angle")])
    if kind.rotation != "axis_angle":
        target = target.then(signed_rotvecs, kind.rotation).then(continuous, unwraps="axis_angle")
    on_branch = made(rotvec.name, nearest_branch, rotvec, Input(target, guides=True), shape=(3,))
    return on_branch, "axis-angle, on the branch of the action's rotation"


def _typed(signals: Bound, recipe: Recipe) -> Recipe:
    return recipe if signals.traits.verbatim else single(recipe)


def _labels(signals: Bound, name: str, width: int) -> tuple[str, ...]:
    """The dataset's own names for the columns, or numbers."""
    labels = signals.labels(name)
    return labels if len(labels) == width else numbered(name, width)


def recorded_action(signals: Bound, peek: Peek) -> Recipe:
    values, kind, source = signal(signals, "action"), signals.action_form, signals.kind.facts["source_format"]
    width, grippers, cells = values.width, signals.action_grippers, signals.cells("action")
    if kind and not kind.space and not kind.relative and set(cells) <= observed_cells(signals):
        parts = parts_of(signals, cells, converted=False)
        return values.described("what was reached, as a target", _labels(signals, "action", width), parts)
    _check_action_is_converted(signals)
    if kind and kind.space == "pose" and (pose := _pose_action(signals, values, kind, peek)):
        labels = _labels(signals, "action", width) if signals.traits.verbatim else pose.labels
        return pose.described(pose.meaning.description, labels, pose.parts)
    meaning = kind.description if kind else f"the action of the {source} recorder, in its own units"
    meaning += "".join(
        f"; column {at} is a gripper's, {polarity(ends)}" for at, ends in sorted(grippers.items())
    )
    motion = Part("unknown", 0, 0, relative=kind.relative if kind else None)
    if kind and kind.space == "joints":
        motion = Part("joints", 0, 0, "rad", relative=kind.relative)
    elif signals.binding("action").unit:
        motion = motion._replace(role="joints", unit="rad")
    base = [at for at, cell in enumerate(cells) if cell in signals.cells("base_command")]
    edges = sorted({0, width, *(at + end for at in (*grippers, *base) for end in (0, 1))})
    labels = signals.labels("action")
    parts = tuple(
        Part("gripper", start, stop, "1", ends=grippers[start])
        if start in grippers
        else Part("base", start, stop, relative=True)
        if start in base
        else motion._replace(start=start, stop=stop, labels=labels[start:stop])
        for start, stop in pairwise(edges)
    )
    return values.described(meaning, _labels(signals, "action", width), parts)


def _pose_action(signals: Bound, values: Recipe, kind: ActionKind, peek: Peek) -> Recipe | None:
    """A pose, then perhaps a gripper, then perhaps each finger's force. None for any other width."""
    quaternion = kind.rotation in ("wxyz", "xyzw")
    at, width = 6 + quaternion, values.width
    if width not in (at, at + 1) and (kind.relative or width != 7 + len(_FORCES) or quaternion):
        return None
    about_z = signals.binding("action").turn
    rotation = Part("rotation", 3, at, "1" if quaternion else "rad", kind.rotation, turn=about_z)
    position = POSITION if kind.relative else signals.position
    parts = [part._replace(relative=kind.relative) for part in (position, rotation)]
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
        meaning += f", turned by {about_z:g} degrees about the tool's z axis" * bool(about_z)
    if width > at:
        ends = signals.action_grippers.get(at)
        levels = np.unique(peek(values)[:, at] if peek and not kind.relative else [])
        in_metres = not kind.relative and not (len(levels) <= 3 and (np.abs(levels) > _WIDEST_FINGER).any())
        if kind.gripper and (not ends or (ends[0] < ends[1]) == (kind.gripper[0] < kind.gripper[1])):
            ends = kind.gripper
        if kind.relative:
            meaning += f"; gripper {polarity(ends)}"
        else:
            meaning += ", and " + (
                "one finger's position in metres" if in_metres else "a two-valued gripper command"
            )
            meaning += f", {polarity(ends)}" if ends and ends[0] > ends[1] else ""
        gripper = (
            Part("gripper", at, at + 1, "m") if in_metres else Part("gripper", at, at + 1, "1", ends=ends)
        )
        parts += [gripper, Part("force", at + 1, width, "N")]
    return values.described(meaning, names, tuple(part for part in parts if part.stop > part.start))
