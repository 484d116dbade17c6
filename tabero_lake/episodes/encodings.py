"""States and actions in the encodings of Open X-Embodiment. The gripper is 1 when open and 0 when closed."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.columns import Column, Rows, floats, following, numbered
from tabero_lake.errors import Unsupported
from tabero_lake.physics.rotations import from_rotvec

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
LIBERO_ACTION = "LIBERO's goal, where 1 is 0.05 m or 0.5 rad; gripper -1 open, +1 closed"
_EULER = ("roll", "pitch", "yaw")
_DELTAS = tuple(f"delta_{name}" for name in (*XYZ, *_EULER))
_JOINTS = 7
# What a command of 1 asks of LIBERO's controller.
_LIBERO_METRES, _LIBERO_RADIANS = 0.05, 0.5
_NO_MOTION = 1e-4


def has_only_joints(signals: Signals, source: str) -> bool:
    """For the recorders that always write a pose, its absence is a fault to report."""
    may_lack_pose = source not in ("tabero", "libero", "ur5e")
    return may_lack_pose and signals.has("joints") and not signals.has("ee_position")


def state(signals: Signals, rows: Rows, encoding: str) -> Column:
    if encoding == "joint":
        joints, names = _padded_joints(signals)
        parts, meaning = [joints], "joint angles, padded with zeros"
    elif encoding == "pos_quat":
        parts = [signals.ee_position, _unflipped(signals.ee_rotation.as_quat())]
        names, meaning = (*XYZ, "quat_x", "quat_y", "quat_z", "quat_w"), "position, xyzw quaternion"
    else:
        parts = [signals.ee_position, _euler(signals.ee_rotation), np.zeros(len(signals.ee_position))]
        names, meaning = (*XYZ, *_EULER, "pad"), "position, extrinsic xyz Euler angles, a zero"
    values = rows.observed(np.column_stack([*parts, signals.gripper_opening]))
    return floats(values, f"{encoding}: {meaning}, gripper opening from 0 (closed) to 1", (*names, "gripper"))


def libero_state(signals: Signals, rows: Rows) -> Column:
    values = rows.observed(np.column_stack([signals.ee_position, signals.ee_rotvec, signals.fingers]))
    return floats(values, "position, axis-angle, both fingers in metres", (*POSE, *numbered("finger", 2)))


def action(signals: Signals, rows: Rows, encoding: str, source: str | None) -> tuple[Column, dict[str, str]]:
    """The action, and the conventions that led to it."""
    known = signals.action_kind != "unknown" and encoding == "eef_pos"
    source = source or ("commanded" if known else "achieved")
    names, units = _DELTAS, "metres, and extrinsic xyz Euler angles of R_target R_current^-1 in radians"
    if encoding == "joint_pos":
        joints, names = _padded_joints(signals)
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
    elif signals.action_kind == "absolute_pose":
        position, rotation = signals.action_target
        current = rows.observed(signals.ee_position), signals.ee_rotation[rows.observation]
        motion = _delta(*current, rows.acted(position), rotation[rows.action])
        origin = "from this frame's pose to the recorded target"
    elif signals.action_kind == "libero_delta":
        command = rows.acted(signals.action)
        turn = _euler(from_rotvec(command[:, 3:6] * _LIBERO_RADIANS))
        motion = np.column_stack([command[:, :3] * _LIBERO_METRES, turn])
        origin = f"the recorded goal, scaled by {_LIBERO_METRES} m and {_LIBERO_RADIANS} rad"
    elif signals.action_kind == "ik_rel":
        motion, origin = rows.acted(signals.action)[:, :6], "the recorded command, unchanged"
        names = RELATIVE_COMMAND[:6]
        units = "the IK-Rel controller's own units, with an axis-angle rotation"
    else:
        raise Unsupported("the meaning of the recorded action is unknown; use --action-source achieved")
    if signals.has("gripper_command"):
        gripper, grip = rows.acted(signals.gripper_command), "the recorded command"
    else:
        gripper = np.heaviside(rows.observed(following(signals.gripper_opening)) - signals.open_from, 1)
        grip = f"whether the gripper is at least {signals.open_from:.1%} open in the next frame"
    meaning = f"{encoding}: {units}; gripper 1 open, 0 closed"
    column = floats(np.column_stack([motion, gripper]), meaning, (*names, "gripper"))
    return column, {"action_source": source, "action_motion": origin, "action_gripper": grip}


def purposeful(actions: np.ndarray) -> np.ndarray:
    """The rows that are not no-ops: those that move, or change the gripper command of the last row kept."""
    # Written so that a row with NaN is kept, and then refused by name.
    still = np.linalg.norm(actions[:, :-1], axis=1) < _NO_MOTION
    kept: list[int] = []
    for row, gripper in enumerate(actions[:, -1]):
        if not still[row] or (kept and gripper != actions[kept[-1], -1]):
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


def _padded_joints(signals: Signals) -> tuple[np.ndarray, tuple[str, ...]]:
    joints = signals.joints.astype(float)
    count = joints.shape[1]
    if count > _JOINTS:
        raise Unsupported(
            f"the joint encodings hold {_JOINTS} joints, but {signals.field_of('joints')} has {count}; "
            "name the arm's columns with `tabero-lake signals NAME --set 'joints=FIELD[START:STOP]'`"
        )
    names = numbered("joint", count) + numbered("pad", _JOINTS - count)
    return np.pad(joints, ((0, 0), (0, _JOINTS - count))), names
