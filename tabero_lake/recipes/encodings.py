"""States and actions in the encodings of Open X-Embodiment. The gripper is 1 when open and 0 when closed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from tabero_lake.errors import Unsupported
from tabero_lake.model.actions import ACTION_KINDS, Part
from tabero_lake.model.bindings import NO_GRIPPER
from tabero_lake.physics.rotations import TURN, from_form, from_xyzw, to_form, unwrapped
from tabero_lake.recipes.bound import Bound
from tabero_lake.recipes.recipe import (
    FRAME_NUMBER,
    Input,
    Recipe,
    columns_of,
    constant,
    following,
    indexed,
    made,
    numbered,
    put_at,
    shifted,
    side_by_side,
    undone_by,
    vector,
)
from tabero_lake.recipes.signals import signal

STATE_ENCODINGS = ("pos_euler", "pos_quat", "joint", "none")
ACTION_ENCODINGS = ("eef_pos", "joint_pos")
ACTION_SOURCES = ("commanded", "achieved")

XYZ = ("x", "y", "z")
AXIS_ANGLE = ("axis_angle_x", "axis_angle_y", "axis_angle_z")
POSE = (*XYZ, *AXIS_ANGLE)
RELATIVE_COMMAND = (*(f"delta_{name}" for name in POSE), "gripper")
LIBERO_ACTION = ACTION_KINDS["libero_delta"].description + "; gripper -1 open, +1 closed"
POSITION = Part("position", 0, 3, "m")
AXIS_ANGLE_PART = Part("rotation", 3, 6, "rad", "axis_angle")
_EULER_PART = Part("rotation", 3, 6, "rad", "euler_xyz")
_EULER = ("roll", "pitch", "yaw")
_DELTAS = tuple(f"delta_{name}" for name in (*XYZ, *_EULER))
# Episodes start within half a turn of these Euler angles. That puts the cut between branches where tools
# seldom point, and not at a roll of pi, which is straight down.
_USUAL_ANGLES = np.array([-3, 0, 1]) * np.pi / 8
_POSE_6D = (*XYZ, *(f"r{row}{column}" for row in "12" for column in "123"))
_IN_6D, _6D_PART = "position, the first two rows of the rotation matrix", Part("rotation", 3, 9, "1", "6d")
_JOINTS = 7
_NO_MOTION = 1e-4


def has_only_joints(signals: Bound) -> bool:
    """For the recorders that always write a pose, its absence is a fault to report."""
    arms = signals.each_arm
    lacks_pose = all(arm.has("joints") for arm in arms) and not all(arm.has("ee_position") for arm in arms)
    return lacks_pose and not signals.traits.state


def state(signals: Bound, encoding: str) -> Recipe:
    """8 values for each arm, or 10 in "pos_6d"."""
    return side_by_side({arm.arm: _state(arm, encoding) for arm in signals.each_arm})


def _state(signals: Bound, encoding: str) -> Recipe:
    if encoding == "joint":
        joints, names, parts = _padded_joints(signals)
        blocks, meaning = [joints], "joint angles, padded with zeros"
    elif encoding == "pos_6d":
        blocks, names, meaning = [_pose(signals).then(_as_6d, shape=(9,))], _POSE_6D, _IN_6D
        parts = (signals.position, _6D_PART)
    elif encoding == "pos_quat":
        blocks = [
            signal(signals, "ee_position"),
            signal(signals, "ee_rotation").then(_unflipped, unwraps="xyzw"),
        ]
        names, meaning = (*XYZ, "quat_x", "quat_y", "quat_z", "quat_w"), "position, xyzw quaternion"
        parts = (signals.position, Part("rotation", 3, 7, "1", "xyzw"))
    else:
        angles = signal(signals, "ee_rotation").then(_continuous_euler, shape=(3,), unwraps="euler_xyz")
        blocks = [signal(signals, "ee_position"), angles, constant(0.0)]
        names, meaning = (*XYZ, *_EULER, "pad"), "position, extrinsic xyz Euler angles, a zero"
        parts = (signals.position, _EULER_PART, Part("padding", 6, 7))
    return vector(
        [*blocks, constant(1.0) if signals.no_gripper else signal(signals, "gripper_opening")],
        f"{encoding}: {meaning}, gripper opening from 0 (closed) to 1",
        (*names, "gripper"),
        (*parts, Part("gripper", len(names), len(names) + 1, "1")),
    )


def pose_and_fingers(signals: Bound) -> Recipe:
    blocks = [signal(signals, name) for name in ("ee_position", "ee_rotvec", "fingers")]
    names = (*POSE, *numbered("finger", 2))
    parts = (signals.position, AXIS_ANGLE_PART, Part("gripper", 6, 8, "m"))
    return vector(blocks, "position, axis-angle, both fingers in metres", names, parts)


def action(signals: Bound, encoding: str, source: str | None, ahead: int) -> tuple[Recipe, dict[str, str]]:
    """The action of each arm, and the conventions that led to it. Commands are those `ahead` frames on."""
    arms = signals.each_arm
    # A command in its controller's own units is no move in metres.
    known = all((kind := arm.action_form) and kind.space == "pose" and kind.scale for arm in arms)
    source = source or ("commanded" if known and encoding != "joint_pos" else "achieved")
    done = {arm.arm: _action(arm, encoding, source, ahead) for arm in arms}
    conventions = {
        key: "; ".join(dict.fromkeys(said[key] for _, said in done.values()))
        for key in ("action_source", "action_motion", "action_gripper")
    }
    return side_by_side({arm: own for arm, (own, _) in done.items()}), conventions


def _action(signals: Bound, encoding: str, source: str, ahead: int) -> tuple[Recipe, dict[str, str]]:
    names, units = _DELTAS, "metres, and extrinsic xyz Euler angles of R_target R_current^-1 in radians"
    kind = signals.action_form
    parts: tuple[Part, ...] = (POSITION, _EULER_PART)
    if encoding == "joint_pos":
        joints, names, parts = _padded_joints(signals)
        motion = made(joints.name, _joint_change, Input(joints, 1), joints, shape=joints.shape)
        units = "joint changes in radians, padded with zeros"
        origin = "the next frame's joints minus this frame's; zero on the last"
    elif source == "achieved" and encoding == "pos_6d":
        motion, origin = shifted(_pose(signals), 1), "the next frame's pose"
    elif source == "achieved":
        pose = _pose(signals)
        motion = made(pose.name, _achieved, pose, Input(pose, 1), Input(FRAME_NUMBER, (0, 1)), shape=(6,))
        origin = "from this frame's pose to the next; zero on the last"
    elif not kind or kind.space != "pose":
        raise Unsupported("the meaning of the recorded action is unknown; use --action-source achieved")
    elif not kind.relative:
        target = following(signal(signals, "action_target"), ahead)
        motion = (
            target if encoding == "pos_6d" else made(target.name, _delta, _pose(signals), target, shape=(6,))
        )
        origin = "from this frame's pose to the recorded target"
    elif kind.scale:
        command = following(signal(signals, "action"), ahead)
        motion = command.then(partial(_goal, *kind.scale, kind.rotation), shape=(6,))
        origin = "the recorded goal, scaled by {} m and {} rad".format(*kind.scale)
        if encoding == "pos_6d":
            motion = made(motion.name, _aimed_at, _pose(signals), motion, shape=(7,))
    elif encoding == "pos_6d":
        raise Unsupported("the action is in its controller's own units, so only the achieved target is known")
    else:
        motion = following(signal(signals, "action"), ahead).then(indexed, np.s_[:, :6], shape=(6,))
        origin = "the recorded command, unchanged"
        names = RELATIVE_COMMAND[:6]
        parts = tuple(part._replace(unit="") for part in (POSITION, AXIS_ANGLE_PART))
        units = "the IK-Rel controller's own units, with an axis-angle rotation"
    if signals.no_gripper:
        gripper, grip = constant(1.0), f"always 1, as {NO_GRIPPER}"
    elif signals.has("gripper_command"):
        gripper, grip = following(signal(signals, "gripper_command"), ahead), "the recorded command"
    else:
        gripper = shifted(signal(signals, "gripper_opening"), 1).then(_reaches, signals.open_from)
        grip = f"whether the gripper is at least {signals.open_from:.1%} open in the next frame"
    parts = tuple(part._replace(relative=True) for part in parts)
    if encoding == "pos_6d":
        motion, names, units = motion.then(_as_6d, shape=(9,)), _POSE_6D, f"target {_IN_6D}"
        parts = (signals.position, _6D_PART)
    found = vector(
        [motion, gripper],
        f"{encoding}: {units}; gripper 1 open, 0 closed",
        (*names, "gripper"),
        (*parts, Part("gripper", len(names), len(names) + 1, "1")),
    )
    return found, {"action_source": source, "action_motion": origin, "action_gripper": grip}


def purposeful(actions: np.ndarray, grippers: Sequence[int] = (-1,)) -> np.ndarray:
    """The rows that are not no-ops: those that move, or change the gripper command of the last row kept."""
    # Written so that a row with NaN is kept, and then refused by name.
    still = np.linalg.norm(np.delete(actions, grippers, axis=1), axis=1) < _NO_MOTION
    kept: list[int] = []
    commands = actions[:, grippers].tolist()
    for row, command in enumerate(commands):
        if not still[row] or (kept and command != commands[kept[-1]]):
            kept.append(row)
    return np.array(kept, int)


def _pose(signals: Bound) -> Recipe:
    return columns_of(signal(signals, "ee_position"), signal(signals, "ee_rotation"))


@undone_by(lambda values, _: np.hstack([values[:, :3], from_form("6d", values[:, 3:]).as_quat()]))
def _as_6d(pose: np.ndarray) -> np.ndarray:
    return np.hstack([pose[:, :3], to_form("6d", from_xyzw(pose[:, 3:]))])


def _first_delta(target: np.ndarray, pose: np.ndarray, _: np.ndarray) -> np.ndarray:
    return _delta(pose, target[:1])


@undone_by(_first_delta, of=(1,))
def _aimed_at(pose: np.ndarray, delta: np.ndarray) -> np.ndarray:
    turned = from_form("euler_xyz", delta[:, 3:]) * from_xyzw(pose[:, 3:])
    return np.hstack([pose[:, :3] + delta[:, :3], turned.as_quat()])


@undone_by(lambda delta, pose, _: _aimed_at(pose, delta[:1]), of=(1,))
def _delta(pose: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each is a position and an xyzw quaternion."""
    turn = from_xyzw(target[:, 3:]) * from_xyzw(pose[:, 3:]).inv()
    return np.hstack([target[:, :3] - pose[:, :3], _euler(turn)])


def _achieved(pose: np.ndarray, later: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return np.where(frames[:, :1] == frames[:, 1:], 0, _delta(pose, later))


def _ungoal(metres: float, radians: float, form: str, goal: np.ndarray, command: np.ndarray) -> np.ndarray:
    turn = goal[:, 3:] if form == "euler_xyz" else from_form("euler_xyz", goal[:, 3:]).as_rotvec()
    return put_at(np.s_[:, :6], np.hstack([goal[:, :3] / metres, turn / radians]), command)


@undone_by(_ungoal)
def _goal(metres: float, radians: float, form: str, command: np.ndarray) -> np.ndarray:
    turn = command[:, 3:6] * radians
    return np.hstack(
        [command[:, :3] * metres, turn if form == "euler_xyz" else _euler(from_form("axis_angle", turn))]
    )


def _reaches(least: float, opening: np.ndarray) -> np.ndarray:
    return np.heaviside(opening - least, 1)


def _joint_change(later: np.ndarray, joints: np.ndarray) -> np.ndarray:
    return unwrapped(later - joints)


def _euler(rotation: Any) -> np.ndarray:
    return to_form("euler_xyz", rotation)


def _continuous_euler(quaternions: np.ndarray) -> np.ndarray:
    angles = np.unwrap(_euler(from_xyzw(quaternions)), axis=0)
    return angles + TURN * np.round((_USUAL_ANGLES - angles[:1]) / TURN)


def _unflipped(quaternions: np.ndarray) -> np.ndarray:
    """q and -q are one rotation; keep the first frame's sign, so that the values do not jump."""
    flips = np.sum(quaternions[1:] * quaternions[:-1], axis=1) < 0
    return quaternions * np.cumprod([1, *np.where(flips, -1, 1)])[:, None]


def _padded_joints(signals: Bound) -> tuple[Recipe, tuple[str, ...], tuple[Part, ...]]:
    joints = signal(signals, "joints")
    count = joints.width
    if count > _JOINTS:
        raise Unsupported(
            f"the joint encodings hold {_JOINTS} joints, but {signals.field_of('joints')} has {count}; "
            "name the arm's columns with `tabero-lake signals NAME --set 'joints=FIELD[START:STOP]'`"
        )
    names = numbered("joint", count) + numbered("pad", _JOINTS - count)
    parts = (signals.joint_part, Part("padding", count, _JOINTS))[: 1 + (count < _JOINTS)]
    return columns_of(joints, constant(0.0, _JOINTS - count)), names, parts
