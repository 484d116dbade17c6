"""The LeRobot layout `standard`: each recorder's usual state, its action, its cameras and tactile tensors."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export import encodings, fields
from tabero_lake.export.clips import Clip, Column, Rows, floats, numbered
from tabero_lake.export.encodings import POSE, XYZ
from tabero_lake.export.lerobot.tables import BOOKKEEPING
from tabero_lake.export.pictures import View, camera_named, convention_of, unusable_pictures
from tabero_lake.kinematics import PANDA_FINGER_TRAVEL
from tabero_lake.rotations import continuous, nearest_branch, rotvec_from_wxyz

if TYPE_CHECKING:
    from tabero_lake.export.lerobot.options import LeRobotOptions
    from tabero_lake.sources.signals import Signals
    from tabero_lake.store.episode import Episode

_FORCES = tuple(f"force_{finger}_{axis}" for finger in ("left", "right") for axis in XYZ)
_WIDTH_WITH_QUATERNION = 8
_EDEN_STATE = ("state.qpos", "state.dofs_vel", "state.pos", "state.quat")
# No finger travels this far, in metres, so a few levels that are larger are a command.
_WIDEST_FINGER = 0.5


def standard(options: LeRobotOptions, episode: Episode) -> Clip:
    signals, source = episode.signals, episode.row["source_format"]
    rows = Rows.of(signals, episode.num_frames, options.align)
    state, conventions = _state(episode, signals, rows)
    if source == "ur5e":
        action, derivation = encodings.action(signals, rows, "eef_pos", None)
    else:
        action, derivation = _recorded_action(signals, rows, source), {"action_source": "as recorded"}
    columns = {"observation.state": state, "action": action}
    if not options.vision_only:
        columns |= fields.tactile(signals, rows, "observation.tactile.")
    if source == "ur5e" and signals.has("timestamps"):
        clock = rows.observed(signals.timestamps).astype(float)
        # Readers round to float32, which leaves a wall-clock time no seconds.
        columns["measured_time"] = Column(clock - clock[0], "clock seconds since the episode's first frame")
    views = _views(options, episode, signals, rows)
    columns |= included(options, episode, rows, {*columns, *views})
    conventions |= derivation | {"pairing": rows.pairing} | convention_of(views)
    omissions = _omissions(episode, signals, columns) if options.cameras is True else []
    return Clip(len(rows), columns, dict(views), conventions, omissions)


def included(
    options: LeRobotOptions, episode: Episode, rows: Rows, taken: Container[str]
) -> dict[str, Column]:
    return fields.included(episode, rows, options.include, taken, _feature_name)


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


def _feature_name(name: str, field: str) -> str:
    """LeRobot takes a name with `image` for a camera, and gives `observation*` and `action*` to policies."""
    if "image" in name or "/" in name or name in BOOKKEEPING:
        raise UsageError(f"--include: LeRobot reserves the name {name!r}, and any with 'image' or '/' in it")
    if name:
        return name
    reserved = field in BOOKKEEPING or field.startswith(("observation", "action", "task"))
    return ("source." if reserved else "") + field.replace("image", "img")


def _state(episode: Episode, signals: Signals, rows: Rows) -> tuple[Column, dict[str, str]]:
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


def _omissions(episode: Episode, signals: Signals, columns: dict[str, Column]) -> list[str]:
    meanings = {column.meaning for column in columns.values()}
    return unusable_pictures(episode, signals) + [
        f"a video cannot hold depth, so {camera.name} is left out; add it with --include {camera.field}"
        for camera in signals.cameras.values()
        if camera.kind == "depth" and fields.meaning_of(str(camera.field)) not in meanings
    ]


def _views(options: LeRobotOptions, episode: Episode, signals: Signals, rows: Rows) -> dict[str, View]:
    if isinstance(options.cameras, bool):
        kinds = () if not options.cameras else ("rgb",) if options.vision_only else ("rgb", "tactile")
        cameras = [camera for camera in signals.cameras.values() if camera.kind in kinds]
    else:
        cameras = [camera_named(episode, name) for name in options.cameras]
    views = {}
    for camera in cameras:
        if camera.kind == "depth":
            raise Unsupported(
                f"a video cannot hold the depths of {camera.name}; use --include {camera.field}"
            )
        # The name becomes a folder.
        key = "observation.images." + re.sub(r"[^\w.-]", "_", camera.name)
        if key in views:
            raise Unsupported(f"two cameras would both be named {key}; choose one with --camera")
        views[key] = View(camera, rows.observation, options.image_size)
    return views
