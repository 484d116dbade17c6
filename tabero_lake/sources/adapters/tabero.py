"""Tabero and SoftVTBench: tactile and FEM recordings, with MP4s beside the HDF5.

Two recorders write this layout, SoftVTBench's collector and Tabero's own, and only the data tells them apart.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tabero_lake.model import axes
from tabero_lake.model.bindings import Binding, Bindings, Traits
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.model.robots import PANDA
from tabero_lake.physics import agreement
from tabero_lake.physics.deformation import METRIC_ID
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    Shape,
    array_cameras,
    encoded_pictures,
    instruction_in,
    present,
    width,
)
from tabero_lake.sources.adapters.scene import (
    FINGERS,
    ROBOT_JOINTS,
    environment,
    names_a_panda,
    scene_joints,
    scene_meaning,
    simulator_rate,
)
from tabero_lake.sources.container import Attributes

_FILE_NAME = re.compile(
    r"(?P<suite>.+?)_task(?P<task>[0-9]+)(?:_(?P<words>.*?))??(?:_replayed|_recorded)?(?:_demo)?"
)
_NODES = re.compile(r"states/deformable_object/([^/]+)/nodal_pos_w")
_POSE, _INPUT = "obs/eef_pose", "obs/actions"
_GROUPS = ("obs", "soft_extras")
_SWITCH = "closed=-1,open=1"
_UR10E_FINGER = (0.025, -0.03)  # closed and open
_PERCENT = "% of the bounding-box diagonal"
# `actions_raw` has no original: the format calls it only "mostly equivalent" to `obs/actions`.
_COPIES = (
    ("soft_extras/actions_13d", "actions"),
    ("soft_extras/actions_7d2", "actions_binary"),
    ("soft_extras/", "obs/"),
)

_FORCES = tuple(f"force_{side}_{axis}" for side in ("left", "right") for axis in "xyz")
_ACTION_AXES = {
    7: axes.action(*axes.POSITION, *axes.ROTVEC, "gripper"),
    8: axes.action(*axes.POSITION, *axes.WXYZ, "gripper"),
    13: axes.action(*axes.POSITION, *axes.ROTVEC, "gripper", *_FORCES),
}
_POSES = {
    "axis_angle": Meaning(
        "End-effector position, axis-angle and gripper",
        "m, rad",
        (Axis("pose_and_gripper", (*axes.POSITION, *axes.ROTVEC, "gripper")),),
    ),
    "wxyz": Meaning("End-effector position and quaternion", "m, 1", (axes.POSE["wxyz"],)),
}
_COMMAND = Meaning(
    "Absolute pose command; a gripper value above 0 is open",
    "m, 1",
    (Axis("command_component", (*axes.POSITION, *axes.WXYZ, "gripper")),),
)
_BINARY_ACTION = Meaning(
    "Absolute target pose; gripper +1 is open and -1 closed",
    "m, rad, 1",
    (Axis("binary_action_component", _ACTION_AXES[7].labels),),
)
_FORCE_AXES = (Axis("history"), axes.FINGER, axes.XYZ)
_MARKER_AXES = (
    axes.FINGER,
    Axis("marker_state", ("reference", "current")),
    Axis("marker"),
    Axis("uv", ("u", "v")),
)
# Under obs/, and as copies under soft_extras/.
_OBSERVATIONS = {
    "actions": _COMMAND,
    "actions_raw": _COMMAND,
    "arm_joint_pos": Meaning("Arm joint positions", "rad", (axes.ARM_JOINT,)),
    "gripper_pos": Meaning("Finger joint positions; their signs may differ", "m", (axes.FINGER,)),
    "gripper_width": Meaning("Width of the gripper's opening", "m"),
    "gripper_close_norm": Meaning("How far the scripted expert closes the gripper", "1"),
    "gripper_net_force": Meaning(
        "Net force in each finger's frame; history 0 is the newest", "N", _FORCE_AXES
    ),
    "gripper_net_force_raw": Meaning("Net force before any fallback", "N", _FORCE_AXES),
    "gripper_net_force_source": Meaning("Flag for where the net force came from"),
    "gripper_marker_motion": Meaning("Marker positions in a 320 x 240 tactile image", "pixel", _MARKER_AXES),
    "fem_bbox_dims": Meaning("Size of the soft object's bounding box", "m", (axes.XYZ,)),
    "fem_kabsch_max_pct": Meaning("Largest node displacement after rigid alignment", _PERCENT),
    "fem_kabsch_rms_pct": Meaning("RMS node displacement after rigid alignment", _PERCENT),
    "actions_7d2": _BINARY_ACTION,
    "eef_axis_angle": Meaning("End-effector axis-angle", "rad", (axes.AXIS_ANGLE,)),
    "finger_force": Meaning("Contact force of each finger", "N", (axes.FINGER,)),
    "gripper_binary": Meaning("Two-valued gripper state, whose values are not documented"),
    "applied_torque": Meaning("Applied joint efforts", "N m or N", (axes.PANDA_JOINT,)),
    "computed_torque": Meaning("Joint efforts before clipping", "N m or N", (axes.PANDA_JOINT,)),
}
_DEFORMATIONS = {"fem_deformation_max": "Largest", "fem_deformation_rms": "RMS"}


class Tabero(Adapter):
    name = "tabero"
    default_fps = 20.0

    def recognises(self, paths: Collection[str], file_attrs: Attributes) -> bool:
        marks = ("obs/gripper_marker_motion", "obs/fem_deformation_", "soft_extras/")
        return any(path.startswith(marks) for path in paths) or (
            _POSE in paths and "obs/arm_joint_pos" in paths
        )

    def facts(self, demo: Demo) -> Facts:
        facts = super().facts(demo)
        named = match.groupdict() if (match := _FILE_NAME.fullmatch(demo.file.stem)) else {}
        task = demo.attr("task_id") if demo.attr("task_id") is not None else named.get("task")
        assets = [match[1] for path in demo.tree.arrays if (match := _NODES.fullmatch(path))]
        series = [f"{group}/{name}" for group in _GROUPS for name in reversed(_DEFORMATIONS)]
        used = [path for path in series if path in demo.tree.arrays][:2]
        declared = next((str(name) for path in used if (name := demo.attr("metric_id", path))), None)
        aligned = any(demo.shape(f"{group}/fem_kabsch_rms_pct") for group in _GROUPS)
        kind, given = _action_kind(demo), demo.matrix(_INPUT)
        gripper = demo.matrix("actions")[:, 7 if demo.shape("actions")[1:] == (8,) else 6 :][:, :1]
        return (
            facts
            | encoded_pictures(demo)
            | {
                "suite": demo.text("task_suite") or named.get("suite"),
                "task_id": int(float(str(task)))
                if re.fullmatch(r"[0-9]{1,9}(\.0)?", str(task).strip())
                else None,
                "language": facts["language"] or instruction_in(named.get("words") or ""),
                "fps": simulator_rate(demo),
                "robot": _robot(demo),
                "asset_name": demo.text("asset_name") or (assets[0] if len(assets) == 1 else None),
                "fem_metric_id": METRIC_ID if aligned else declared,
                "pose_form": _pose_form(demo),
                "action_kind": kind,
                "gripper_convention": "positive_open",
                "image_orientation": "upright",
                "_previous": bool(given.size and not given[0].any() and not _is_collected(demo)),
                "_switch": bool(gripper.size and agreement.is_switch(gripper)),
                "_declared": declared,
            }
        )

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        group, _, name = path.partition("/")
        panda = facts["robot"] == PANDA
        if path == "actions" and facts["action_kind"] == "joint_positions":
            return Meaning("Target joint positions, and the gripper", "rad, 1")
        if path == "actions" and facts["action_kind"] == "unknown":
            return Meaning("The controller's input")
        if path in ("actions", "soft_extras/actions_13d"):
            axis = _ACTION_AXES.get(row_shape[0]) if row_shape else None
            return Meaning("Absolute target pose, gripper and forces", "m, rad, N", (axis,) if axis else ())
        if path == "actions_binary":
            return _BINARY_ACTION
        if path == _INPUT and facts["_previous"]:
            return Meaning("Previous action: the controller's input of the step before, and zeros at first")
        if path == _POSE:
            return _POSES.get(facts["pose_form"], Meaning("End-effector pose"))
        if group not in _GROUPS:
            return scene_meaning(path, row_shape, "wxyz", panda)
        if name in _DEFORMATIONS:
            unit = _PERCENT if facts["_declared"] == METRIC_ID else facts["_declared"] or ""
            return Meaning(f"{_DEFORMATIONS[name]} deformation of the soft object", unit)
        if name == "arm_joint_pos" and not panda:
            return Meaning("Arm joint positions", "rad")
        return _OBSERVATIONS.get(name)

    def traits(self, facts: Facts) -> Traits:
        return Traits(state="pose_finger", task_per_file=True, copies=_COPIES)

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        kind = facts["action_kind"]
        why = {
            "absolute_pose": "its width, and a position that is not far from the pose",
            "joint_positions": "its values lie near the joints",
            "unknown": "it is not seen to lie near the pose or the joints; if it is relative, name it with ik_rel",
        }
        found = present(
            fields,
            joints=[*_either("arm_joint_pos"), scene_joints(fields, 2)],
            gripper_command=_commands(fields, facts),
            action=Binding("actions", None, "" if kind == "unknown" else kind, evidence=why[kind]),
            markers=_either("gripper_marker_motion"),
            net_force=_either("gripper_net_force"),
            fem_max=_deformation("max"),
            fem_rms=_deformation("rms"),
            fem_bbox=_either("fem_bbox_dims"),
        )
        if form := facts["pose_form"]:
            unit = f"columns 3 to 6 {'have' if form == 'wxyz' else 'lack'} unit length"
            found["ee_position"] = Binding(_POSE, slice(0, 3), "base")
            found["ee_rotation"] = Binding(_POSE, slice(3, 7 if form == "wxyz" else 6), form, evidence=unit)
        nodes = {match[1]: path for path in fields if (match := _NODES.fullmatch(path))}
        if facts["asset_name"] in nodes:
            found["fem_nodes"] = Binding(
                nodes[facts["asset_name"]], evidence="asset_name, or the only soft object"
            )
        elif nodes:
            found["fem_nodes"] = (
                f"asset_name is {facts['asset_name']!r}, and the scene holds {', '.join(nodes)}"
            )
        return found | _gripper(fields, facts) | array_cameras(fields, encoded=facts["_encoded"])

    def video_folder_names(self, file: Path, facts: Facts) -> list[str]:
        named = _FILE_NAME.fullmatch(file.stem)
        names = [f"{named['suite']}_task{named['task']}"] if named else []
        names.append(f"{facts['suite']}_task{facts['task_id']}")
        return [name for name in names if "/" not in name]


def _either(name: str, convention: str = "", **more: Any) -> list[Binding]:
    return [Binding(f"{group}/{name}", None, convention, **more) for group in _GROUPS]


def _deformation(measure: str) -> list[Binding]:
    aligned, older = f"fem_kabsch_{measure}_pct", f"fem_deformation_{measure}"
    evidence = f"in percent, while the unit of {older} is not documented"
    return [*_either(aligned, evidence=evidence), *_either(older)]


def _commands(fields: Mapping[str, Field], facts: Mapping[str, Any]) -> list[Binding]:
    """Where an open or close command may be, best first. Thirteen columns end in a force instead."""
    last, at = slice(-1, None), 7 if width(fields, "actions") == 8 else 6
    inputs = [path for path in (_INPUT, "soft_extras/actions_raw") if width(fields, path) != 13]
    same_step = [Binding(path, last, _SWITCH) for path in (*inputs, "actions_binary")]
    own = [Binding("actions", slice(at, at + 1), _SWITCH, evidence="it is -1 or +1 throughout")] * facts[
        "_switch"
    ]
    if not facts["_previous"] or _INPUT not in inputs:
        return [*same_step, *own]
    late = Binding(
        _INPUT, last, f"{_SWITCH},previous", evidence="its first row is zeros, so it is a step late"
    )
    return [*own, *same_step[1:], late]


def _gripper(fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
    if facts["robot"] == "ur10e":
        finger = Binding(
            FINGERS, slice(0, 1), ends=_UR10E_FINGER, evidence="a UR10e, by name and finger travel"
        )
        return present(fields, gripper_opening=finger)
    if facts["robot"] != PANDA:
        return {"gripper_opening": "the robot is not a Panda, so the ends of its fingers' travel are unknown"}
    if FINGERS in fields:
        return {"fingers": Binding(FINGERS, evidence="a Panda, by its name or its joints and finger travel")}
    in_pose = [Binding(_POSE, slice(6, 7), "closed=0,open=0.04")] * (facts["pose_form"] == "axis_angle")
    return present(
        fields, gripper_opening=[*_either("gripper_width", "closed=0,open=0.08"), *in_pose], finger=in_pose
    )


def _is_collected(demo: Demo) -> bool:
    return any(path.startswith("soft_extras/") for path in demo.tree.arrays)


def _robot(demo: Demo) -> str | None:
    name = environment(demo)
    if "ur10e" in name.lower():
        (closed, opened), finger = _UR10E_FINGER, demo.matrix(FINGERS)[:, :1]
        return (
            "ur10e"
            if np.count_nonzero((finger > closed + 0.005) | (finger < opened - 0.005)) <= finger.size / 4
            else None
        )
    seven = demo.shape("obs/arm_joint_pos")[1:] in ((), (7,)) and demo.shape(ROBOT_JOINTS)[1:] in ((), (9,))
    return (
        PANDA
        if names_a_panda(name) or (seven and agreement.within_panda_fingers(demo.matrix(FINGERS)))
        else None
    )


def _action_kind(demo: Demo) -> str:
    """Seven or eight columns may as well be joints or a relative pose."""
    actions = demo.matrix("actions")
    steps, columns = actions.shape
    if columns not in _ACTION_AXES:
        return "unknown"
    pose = demo.matrix(_POSE, steps)
    if columns == 13 or (pose.shape[1] < 3 and _is_collected(demo)):
        return "absolute_pose"
    if pose.shape[1] >= 3 and agreement.is_near(actions[:, :3], pose[:, :3], agreement.NEAR_POSITION):
        return "absolute_pose"
    for path in ("obs/arm_joint_pos", ROBOT_JOINTS):
        joints = demo.matrix(path, steps)[:, : columns - 1]
        if joints.shape[1] == columns - 1 and agreement.is_near(
            actions[:, :-1], joints, agreement.NEAR_JOINTS
        ):
            return "joint_positions"
    return "unknown"


def _pose_form(demo: Demo) -> str | None:
    """Both forms have seven columns; in one, the last four have unit length."""
    if (pose := demo.matrix(_POSE).astype(float)).shape[1] != 7:
        return None
    finite = np.isfinite(pose).all(axis=1)
    if not finite.any():
        return None
    # Faulty rows must not change the reading of all the others.
    error = np.median(np.abs(np.linalg.norm(pose[finite, 3:], axis=1) - 1))
    if error >= 1e-3:
        return "axis_angle"
    if error > 1e-5 and (fingers := demo.matrix(FINGERS, len(pose))).shape[1] == 2:
        # A steady turn of one radian is nearly of unit length too, but its last column follows the finger.
        finger = fingers[finite, 0]
        if np.allclose(np.abs(pose[finite, 6]), np.abs(finger), atol=1e-4):
            return "axis_angle"
    return "wxyz"
