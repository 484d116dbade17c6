"""`signal.state` and `signal.action`: each recorder's usual state and action, as LeRobot exports hold them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes import encodings
from tabero_lake.episodes.columns import Column, Rows, floats, numbered
from tabero_lake.episodes.encodings import POSE, XYZ
from tabero_lake.errors import Unsupported
from tabero_lake.physics.kinematics import PANDA_FINGER_TRAVEL
from tabero_lake.physics.rotations import continuous, nearest_branch, rotvec_from_wxyz

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals

_FORCES = tuple(f"force_{finger}_{axis}" for finger in ("left", "right") for axis in XYZ)
_WIDTH_WITH_QUATERNION = 8
_EDEN_STATE = ("state.qpos", "state.dofs_vel", "state.pos", "state.quat")
# No finger travels this far, in metres, so a few levels that are larger are a command.
_WIDEST_FINGER = 0.5


def action(episode: Episode, signals: Signals, rows: Rows) -> tuple[Column, dict[str, str]]:
    source = episode.row["source_format"]
    if source == "ur5e":
        return encodings.action(signals, rows, "eef_pos", None)
    return _recorded_action(signals, rows, source), {"action_source": "as recorded"}


def state(episode: Episode, signals: Signals, rows: Rows) -> tuple[Column, dict[str, str]]:
    source = episode.row["source_format"]
    if source == "ur5e":
        return encodings.state(signals, rows, "pos_euler"), {}
    if source == "libero":
        return encodings.libero_state(signals, rows), {}
    conventions = {}
    if source == "eden":
        whole = _eden_state(episode)
    elif encodings.has_only_joints(signals, source):
        whole = _with_opening(
            signals, signals.joints, "joint angles", numbered("joint", signals.joints.shape[1])
        )
    else:
        rotvec, conventions["state_rotation"] = _rotvec(signals, source)
        if signals.has("fingers") or source == "tabero":
            whole = pose_and_finger(episode, signals, rotvec)
        else:
            whole = _with_opening(
                signals, np.hstack([signals.ee_position, rotvec]), "position, axis-angle", POSE
            )
    return Column(rows.observed(whole.values), whole.meaning, whole.names), conventions


def _with_opening(signals: Signals, values: np.ndarray, meaning: str, names: tuple[str, ...]) -> Column:
    if not signals.has("gripper_opening"):
        return floats(values, meaning, names)
    values = np.column_stack([values, signals.gripper_opening])
    return floats(values, f"{meaning}, gripper opening from 0 (closed) to 1", (*names, "gripper"))


def _rotvec(signals: Signals, source: str) -> tuple[np.ndarray, str]:
    """Trainers subtract the state from an absolute action, so both must lie on one branch."""
    if source != "tabero" or signals.action_kind != "absolute_pose":
        return continuous(signals.ee_rotvec), "axis-angle, continuous over time"
    action = signals.action
    quaternions = action.shape[1] == _WIDTH_WITH_QUATERNION
    target = continuous(rotvec_from_wxyz(action[:, 3:7])) if quaternions else action[:, 3:6]
    return nearest_branch(signals.ee_rotvec, target), "axis-angle, on the branch of the action's rotation"


def _eden_state(episode: Episode) -> Column:
    if missing := [field for field in _EDEN_STATE if field not in episode]:
        raise Unsupported(
            f"the state needs {', '.join(missing)}; record with all parts of the StateRecorder on"
        )
    parts = [episode.read(field).reshape(episode.num_frames, -1) for field in _EDEN_STATE]
    joints, velocities, positions, quaternions = (part.shape[1] for part in parts)
    if positions % 3 or positions // 3 * 4 != quaternions:
        raise Unsupported(
            "state.pos and state.quat must hold 3 and 4 values for each entity; "
            f"found {positions} and {quaternions}"
        )
    roots = ["root"] if positions == 3 else [f"root{entity}" for entity in range(positions // 3)]
    names = (
        *numbered("qpos", joints),
        *numbered("dofs_vel", velocities),
        *(f"{root}_pos_{axis}" for root in roots for axis in "xyz"),
        *(f"{root}_quat_{axis}" for root in roots for axis in "wxyz"),
    )
    meaning = f"{joints} qpos, {velocities} dofs_vel, {positions} pos, {quaternions} quat (wxyz)"
    return floats(np.hstack(parts), meaning, names)


def _recorded_action(signals: Signals, rows: Rows, source: str) -> Column:
    """Its meaning tells actions of different units apart, even where their widths agree."""
    values = rows.acted(signals.action).reshape(len(rows), -1)
    width, kind = values.shape[1], signals.action_kind
    names, meaning = numbered("action", width), f"the action of the {source} recorder, in its own units"
    if kind == "absolute_pose" and width in (7, 8, 13):
        names, rotation = (*POSE, "gripper", *_FORCES)[:width], "axis-angle"
        if width == _WIDTH_WITH_QUATERNION:
            order = "xyzw" if str(signals.bindings["action"]).endswith("xyzw") else "wxyz"
            names, rotation = (*XYZ, *(f"quat_{axis}" for axis in order), "gripper"), f"{order} quaternion"
        levels = np.unique(values[:, names.index("gripper")])
        is_command = len(levels) <= 3 and (np.abs(levels) > _WIDEST_FINGER).any()
        gripper = "a two-valued gripper command" if is_command else "one finger's position in metres"
        meaning = f"absolute target position and {rotation}, and {gripper}"
    elif kind in ("libero_delta", "ik_rel") and width == 7:
        names = encodings.RELATIVE_COMMAND
        meaning = {
            "libero_delta": encodings.LIBERO_ACTION,
            "ik_rel": "a relative command in the IK-Rel controller's units; gripper +1 open, -1 closed",
        }[kind]
    return floats(values, meaning, names)


def pose_and_finger(episode: Episode, signals: Signals, rotvec: np.ndarray) -> Column:
    in_pose = episode.row["source_format"] == "tabero" and episode.row["pose_form"] == "axis_angle"
    if signals.has("fingers"):
        finger = signals.fingers[:, 0]
    else:
        finger = (
            episode.read("obs.eef_pose")[:, 6] if in_pose else signals.gripper_opening * PANDA_FINGER_TRAVEL
        )
    # Recorders differ in the sign that they give a finger.
    values = np.column_stack([signals.ee_position, rotvec, np.abs(finger)])
    return floats(values, "position, axis-angle, first finger in metres", (*POSE, "gripper"))
