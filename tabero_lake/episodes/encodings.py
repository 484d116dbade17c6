"""States and actions in the encodings of Open X-Embodiment. The gripper is 1 when open and 0 when closed."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.columns import Column, Rows, floats, following, numbered, side_by_side
from tabero_lake.errors import Unsupported
from tabero_lake.model.actions import ACTION_KINDS, Part
from tabero_lake.model.bindings import NO_GRIPPER
from tabero_lake.physics.rotations import TURN, from_rotvec

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

    from tabero_lake.episodes.signals import Signals

STATE_ENCODINGS = ("pos_euler", "pos_quat", "joint", "none")
ACTION_ENCODINGS = ("eef_pos", "joint_pos")
ACTION_SOURCES = ("commanded", "achieved")

XYZ = ("x", "y", "z")
AXIS_ANGLE = ("axis_angle_x", "axis_angle_y", "axis_angle_z")
POSE = (*XYZ, *AXIS_ANGLE)
RELATIVE_COMMAND = (*(f"delta_{name}" for name in POSE), "gripper")
LIBERO_ACTION = ACTION_KINDS["libero_delta"].description + "; gripper -1 open, +1 closed"
POSITION = Part("position", 0, 3, "m")
POSE_PARTS = (POSITION, Part("rotation", 3, 6, "rad", "axis_angle"))
_EULER_PARTS = (POSITION, Part("rotation", 3, 6, "rad", "euler_xyz"))
_EULER = ("roll", "pitch", "yaw")
_DELTAS = tuple(f"delta_{name}" for name in (*XYZ, *_EULER))
# Episodes start within half a turn of these Euler angles. That puts the cut between branches where tools
# seldom point, and not at a roll of pi, which is straight down.
_USUAL_ANGLES = np.array([-3, 0, 1]) * np.pi / 8
_JOINTS = 7
_NO_MOTION = 1e-4


def has_only_joints(signals: Signals) -> bool:
    """For the recorders that always write a pose, its absence is a fault to report."""
    arms = signals.each_arm
    lacks_pose = all(arm.has("joints") for arm in arms) and not all(arm.has("ee_position") for arm in arms)
    return lacks_pose and not signals.traits.state


def state(signals: Signals, rows: Rows, encoding: str) -> Column:
    """8 values for each arm."""
    return side_by_side({arm.arm: _state(arm, rows, encoding) for arm in signals.each_arm})


def _state(signals: Signals, rows: Rows, encoding: str) -> Column:
    if encoding == "joint":
        joints, names, parts = _padded_joints(signals)
        blocks, meaning = [joints], "joint angles, padded with zeros"
    elif encoding == "pos_quat":
        blocks = [signals.ee_position, _unflipped(signals.ee_rotation.as_quat())]
        names, meaning = (*XYZ, "quat_x", "quat_y", "quat_z", "quat_w"), "position, xyzw quaternion"
        parts = (POSITION, Part("rotation", 3, 7, "1", "xyzw"))
    else:
        angles = np.unwrap(_euler(signals.ee_rotation), axis=0)
        angles += TURN * np.round((_USUAL_ANGLES - angles[:1]) / TURN)
        blocks = [signals.ee_position, angles, np.zeros(len(angles))]
        names, meaning = (*XYZ, *_EULER, "pad"), "position, extrinsic xyz Euler angles, a zero"
        parts = (*_EULER_PARTS, Part("padding", 6, 7))
    opening = np.ones(len(blocks[0])) if signals.no_gripper else signals.gripper_opening
    return floats(
        rows.observed(np.column_stack([*blocks, opening])),
        f"{encoding}: {meaning}, gripper opening from 0 (closed) to 1",
        (*names, "gripper"),
        (*parts, Part("gripper", 7, 8, "1")),
    )


def pose_and_fingers(signals: Signals, rows: Rows) -> Column:
    values = rows.observed(np.column_stack([signals.ee_position, signals.ee_rotvec, signals.fingers]))
    names, parts = (*POSE, *numbered("finger", 2)), (*POSE_PARTS, Part("gripper", 6, 8, "m"))
    return floats(values, "position, axis-angle, both fingers in metres", names, parts)


def action(signals: Signals, rows: Rows, encoding: str, source: str | None) -> tuple[Column, dict[str, str]]:
    """The action of each arm, and the conventions that led to it."""
    arms = signals.each_arm
    known = encoding == "eef_pos" and all(arm.action_form and arm.action_form.space == "pose" for arm in arms)
    source = source or ("commanded" if known else "achieved")
    done = {arm.arm: _action(arm, rows, encoding, source) for arm in arms}
    conventions = {
        key: "; ".join(dict.fromkeys(said[key] for _, said in done.values()))
        for key in ("action_source", "action_motion", "action_gripper")
    }
    if any(arm.no_gripper for arm in arms):
        conventions["no_gripper"] = f"{NO_GRIPPER}, so its gripper columns are always 1 (open)"
    return side_by_side({arm: column for arm, (column, _) in done.items()}), conventions


def _action(signals: Signals, rows: Rows, encoding: str, source: str) -> tuple[Column, dict[str, str]]:
    names, units = _DELTAS, "metres, and extrinsic xyz Euler angles of R_target R_current^-1 in radians"
    kind = signals.action_form
    parts: tuple[Part, ...] = _EULER_PARTS
    if encoding == "joint_pos":
        joints, names, parts = _padded_joints(signals)
        motion, units = (
            rows.observed(following(joints) - joints),
            "joint changes in radians, padded with zeros",
        )
        origin = "the next frame's joints minus this frame's; zero on the last"
    elif source == "achieved":
        position, rotation = signals.ee_position, signals.ee_rotation
        later = following(np.arange(len(position)))
        motion = _delta(position, rotation, position[later], rotation[later])
        motion[-1] = 0
        motion, origin = rows.observed(motion), "from this frame's pose to the next; zero on the last"
    elif not kind or kind.space != "pose":
        raise Unsupported("the meaning of the recorded action is unknown; use --action-source achieved")
    elif not kind.relative:
        position, rotation = signals.action_target
        current = rows.observed(signals.ee_position), signals.ee_rotation[rows.observation]
        motion = _delta(*current, rows.acted(position), rotation[rows.action])
        origin = "from this frame's pose to the recorded target"
    elif kind.scale:
        command, (metres, radians) = rows.acted(signals.action), kind.scale
        turn = command[:, 3:6] * radians
        turn = turn if kind.rotation == "euler_xyz" else _euler(from_rotvec(turn))
        motion = np.column_stack([command[:, :3] * metres, turn])
        origin = f"the recorded goal, scaled by {metres} m and {radians} rad"
    else:
        motion, origin = rows.acted(signals.action)[:, :6], "the recorded command, unchanged"
        names, parts = RELATIVE_COMMAND[:6], tuple(part._replace(unit="") for part in POSE_PARTS)
        units = "the IK-Rel controller's own units, with an axis-angle rotation"
    if signals.no_gripper:
        gripper, grip = np.ones(len(motion)), f"always 1, as {NO_GRIPPER}"
    elif signals.has("gripper_command"):
        gripper, grip = rows.acted(signals.gripper_command), "the recorded command"
    else:
        gripper = np.heaviside(rows.observed(following(signals.gripper_opening)) - signals.open_from, 1)
        grip = f"whether the gripper is at least {signals.open_from:.1%} open in the next frame"
    column = floats(
        np.column_stack([motion, gripper]),
        f"{encoding}: {units}; gripper 1 open, 0 closed",
        (*names, "gripper"),
        (*(part._replace(relative=True) for part in parts), Part("gripper", len(names), len(names) + 1, "1")),
    )
    return column, {"action_source": source, "action_motion": origin, "action_gripper": grip}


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


def _delta(position: np.ndarray, rotation: Rotation, target: np.ndarray, aim: Rotation) -> np.ndarray:
    return np.column_stack([target.astype(float) - position, _euler(aim * rotation.inv())])


def _euler(rotation: Rotation) -> np.ndarray:
    with warnings.catch_warnings():
        # At a pitch of 90 degrees the angles are not unique, but they still give the right rotation.
        warnings.filterwarnings("ignore", "Gimbal lock")
        return rotation.as_euler("xyz")


def _unflipped(quaternions: np.ndarray) -> np.ndarray:
    """q and -q are one rotation; keep the first frame's sign, so that the values do not jump."""
    flips = np.sum(quaternions[1:] * quaternions[:-1], axis=1) < 0
    return quaternions * np.cumprod([1, *np.where(flips, -1, 1)])[:, None]


def _padded_joints(signals: Signals) -> tuple[np.ndarray, tuple[str, ...], tuple[Part, ...]]:
    joints = signals.joints.astype(float)
    count = joints.shape[1]
    if count > _JOINTS:
        raise Unsupported(
            f"the joint encodings hold {_JOINTS} joints, but {signals.field_of('joints')} has {count}; "
            "name the arm's columns with `tabero-lake signals NAME --set 'joints=FIELD[START:STOP]'`"
        )
    names = numbered("joint", count) + numbered("pad", _JOINTS - count)
    parts = (Part("joints", 0, count, "rad"), Part("padding", count, _JOINTS))[: 1 + (count < _JOINTS)]
    return np.pad(joints, ((0, 0), (0, _JOINTS - count))), names, parts
