"""Isaac Lab's recorder: `obs` is before each step, and `states` after it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tabero_lake.model import axes
from tabero_lake.model.bindings import Binding, Bindings
from tabero_lake.model.fields import Field, Meaning
from tabero_lake.model.values import json_object
from tabero_lake.physics import rotations
from tabero_lake.physics.kinematics import panda_pose
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    Shape,
    array_cameras,
    nested,
    positive,
    present,
    width,
)
from tabero_lake.sources.adapters.scene import ROBOT_JOINTS, scene_meaning
from tabero_lake.sources.container import Attributes

_QUATERNION = "obs/eef_quat"
_FINGERS = "obs/gripper_pos"
_AMBIGUOUS = (
    "a file of format_version 1 holds xyzw quaternions if it was recorded so, but wxyz outside root_pose if it "
    "was converted, and this one's joints do not tell which"
)


class IsaacLab(Adapter):
    name = "isaaclab"

    def recognises(self, paths: Collection[str], file_attrs: Attributes) -> bool:
        settings = json_object(file_attrs.get("/data", {}).get("env_args"))
        # Type 2 alone is robomimic's mark for any Gym environment.
        named = settings.get("type") == 2 and str(settings.get("env_name")).startswith("Isaac")
        return named or any(
            path.startswith(("states/articulation/", "initial_state/articulation/")) for path in paths
        )

    def facts(self, demo: Demo) -> Facts:
        settings = demo.settings("env_args")
        environment = str(settings.get("env_name") or "")
        step, decimation = (positive(nested(settings, "sim_args", key)) for key in ("dt", "decimation"))
        order = "xyzw" if demo.attr("format_version", "/") == 1 else "wxyz"
        joints, columns = demo.shape(ROBOT_JOINTS)[1:], demo.shape("actions")[1:]
        named_panda = any(word in environment.lower() for word in ("franka", "panda"))
        panda = joints == (9,) and (named_panda or demo.shape(_FINGERS)[1:] == (2,))
        kind, pose_columns = "unknown", None
        if "IK-Rel" in environment and columns in ((6,), (7,)):
            kind, pose_columns = "ik_rel", 6
        elif "IK-Abs" in environment and columns == (8,):
            kind, pose_columns = "absolute_pose", 7
        commanded = columns == (pose_columns + 1,) if pose_columns else panda and _ends_in_a_switch(demo)
        pose_form = order if demo.shape(_QUATERNION)[1:] == (4,) else None
        return super().facts(demo) | {
            "fps": round(1 / (step * decimation), 6) if step and decimation else None,
            "robot": "panda" if panda else None,
            "root_pose_order": order,
            "pose_form": _order_by_kinematics(demo, panda) if pose_form == "xyzw" else pose_form,
            "action_kind": kind,
            "gripper_convention": "positive_open" if commanded else None,
            "image_orientation": "upright",
        }

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        panda, order = facts["robot"] == "panda", facts["pose_form"]
        joints = (axes.PANDA_JOINT,) if panda else ()
        match path:
            case "actions" | "obs/actions":
                when = "Action" if path == "actions" else "Previous action"
                if facts["action_kind"] == "ik_rel":
                    axis = axes.action(*(*axes.DELTA, "gripper")[: row_shape[0] if row_shape else 0])
                    return Meaning(
                        f"{when}: relative pose in the controller's units; gripper +1 is open", "", (axis,)
                    )
                if facts["action_kind"] == "absolute_pose" and order in axes.POSE:
                    axis = axes.action(*axes.POSE[order].labels or (), "gripper")
                    return Meaning(f"{when}: absolute target pose; gripper +1 is open", "m, 1", (axis,))
                return Meaning(when)
            case "obs/eef_pos":
                return Meaning("End-effector position", "m", (axes.XYZ,))
            case "obs/eef_quat":
                return Meaning(
                    "End-effector quaternion", "1", (axes.QUATERNION[order],) if order in axes.POSE else ()
                )
            case "obs/gripper_pos":
                return Meaning("Finger joint positions", "m" if panda else "", (axes.FINGER,))
            case "obs/joint_pos":
                return Meaning("Joint positions relative to the default pose", "rad or m", joints)
            case "obs/joint_vel":
                return Meaning("Joint velocities", "rad/s or m/s", joints)
        return scene_meaning(path, row_shape, facts["root_pose_order"], panda)

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        panda, order, kind = facts["robot"] == "panda", facts["pose_form"], facts["action_kind"]
        if kind == "absolute_pose" and facts["root_pose_order"] == "xyzw":
            kind = {"xyzw": "absolute_pose_xyzw", "wxyz": kind}.get(order, "unknown")
        arm = slice(0, 7 if panda else width(fields, ROBOT_JOINTS) - width(fields, _FINGERS))
        found = present(
            fields,
            joints=Binding(ROBOT_JOINTS, arm, "after_step"),
            ee_position=Binding("obs/eef_pos"),
            action=Binding("actions", None, "" if kind == "unknown" else kind),
        )
        if order:
            found["ee_rotation"] = _AMBIGUOUS if order == "ambiguous" else Binding(_QUATERNION, None, order)
        if panda:
            found |= present(fields, fingers=Binding(_FINGERS))
        if facts["gripper_convention"]:
            found["gripper_command"] = Binding("actions", slice(-1, None), "closed=-1,open=1")
        return found | array_cameras(fields)


def _ends_in_a_switch(demo: Demo) -> bool:
    return len(demo.shape("actions")) == 2 and bool(np.isin(demo.read("actions")[:, -1:], (-1, 1)).all())


def _order_by_kinematics(demo: Demo, panda: bool) -> str:
    """The reading of obs/eef_quat that agrees with a Panda's forward kinematics."""
    if not panda or demo.shape(ROBOT_JOINTS)[0] != demo.shape(_QUATERNION)[0]:
        return "ambiguous"
    joints, recorded = demo.read(ROBOT_JOINTS)[:-1, :7], demo.read(_QUATERNION)[1:]
    finite = np.isfinite(joints).all(axis=1) & np.isfinite(recorded).all(axis=1)
    if not finite.any():
        return "ambiguous"
    expected = rotations.to_wxyz(panda_pose(joints[finite])[1])
    readings = {"wxyz": recorded[finite], "xyzw": np.roll(recorded[finite], 1, axis=1)}
    agreeing = [
        name for name, read in readings.items() if np.median(np.abs(np.sum(read * expected, axis=1))) > 0.999
    ]
    return agreeing[0] if len(agreeing) == 1 else "ambiguous"
