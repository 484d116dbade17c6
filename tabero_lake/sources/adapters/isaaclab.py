"""Isaac Lab's recorder: `obs` is before each step, and `states` after it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tabero_lake.model import axes
from tabero_lake.model.bindings import NO_GRIPPER, Binding, Bindings
from tabero_lake.model.fields import Field, Meaning
from tabero_lake.model.robots import PANDA
from tabero_lake.model.values import json_object
from tabero_lake.physics import agreement
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    Shape,
    array_cameras,
    encoded_pictures,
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

_POSITION, _QUATERNION = "obs/eef_pos", "obs/eef_quat"
_ROOT = "states/articulation/robot/root_pose"
_AMBIGUOUS = (
    "Isaac Lab 3 records xyzw quaternions, but a converted file keeps wxyz outside root_pose and a merged one "
    "loses its format_version, and this one's joints do not tell which"
)
_LINKAGE = (
    f"its gripper seems to have more joints than {FINGERS} shows, so the arm's are unknown; they may be "
    f"{ROBOT_JOINTS.replace('/', '.')}[:6]:after_step"
)
_ORDER_EVIDENCE = {
    "kinematics": "only this order agrees with a Panda's kinematics",
    "base": "the robot's base is upright only in this order",
    "version": "the file has no format_version",
}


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
        name, actions, panda = environment(demo), demo.matrix("actions"), _is_panda(demo)
        columns, position = actions.shape[1], demo.matrix(_POSITION, len(actions))
        kind, pose_columns = "unknown", None
        if "IK-Rel" in name and columns in (6, 7):
            kind, pose_columns = "ik_rel", 6
        elif "IK-Abs" in name and columns == 8:
            # A merged file keeps the first file's name for all its demos.
            far = position.shape[1] == 3 and not agreement.is_near(
                actions[:, :3], position, agreement.NEAR_POSITION
            )
            kind, pose_columns = "unknown" if far else "absolute_pose", 7
        switch = panda and columns > 0 and agreement.is_switch(actions[:, -1])
        commanded = columns == pose_columns + 1 if pose_columns else switch
        root_order, order, told_by = _quaternion_orders(demo, panda)
        cups = demo.matrix(FINGERS)
        three_states = cups.any() and np.isin(cups, (-1, 0, 1)).all()
        return (
            super().facts(demo)
            | encoded_pictures(demo)
            | {
                "fps": simulator_rate(demo),
                "robot": PANDA if panda else None,
                "root_pose_order": root_order,
                "pose_form": order if demo.shape(_QUATERNION)[1:] == (4,) else None,
                "action_kind": kind,
                "gripper_convention": "positive_open" if commanded else None,
                "image_orientation": "upright",
                "_frame": _frame(demo, root_order),
                "_order_by": told_by,
                "_linkage": not panda and _has_linkage(demo),
                "_suction": bool(cups.size and ("suction" in name.lower() or three_states)),
            }
        )

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        panda, order = facts["robot"] == PANDA, facts["pose_form"]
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
            case "obs/gripper_pos" if facts["_suction"]:
                return Meaning("State of each suction cup: -1 is open, 0 closing and 1 closed", "1")
            case "obs/gripper_pos":
                return Meaning("Finger joint positions", "m" if panda else "", (axes.FINGER,))
            case "obs/joint_pos":
                return Meaning("Joint positions relative to the default pose", "rad or m", joints)
            case "obs/joint_vel":
                return Meaning("Joint velocities", "rad/s or m/s", joints)
        return scene_meaning(path, row_shape, facts["root_pose_order"], panda)

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        panda, order, kind = facts["robot"] == PANDA, facts["pose_form"], facts["action_kind"]
        if kind == "absolute_pose" and facts["root_pose_order"] != "wxyz":
            kind = {"xyzw": "absolute_pose_xyzw", "wxyz": kind}.get(order, "unknown")
        finger_joints = 2 if panda else 0 if facts["_suction"] else width(fields, FINGERS)
        named = Binding(
            "actions",
            None,
            "" if kind == "unknown" else kind,
            evidence="the environment's name and its width",
        )
        found = present(
            fields,
            joints=scene_joints(fields, finger_joints),
            ee_position=Binding(_POSITION, frame=facts["_frame"]),
            action=named,
        )
        if "joints" in found and finger_joints and facts["_linkage"]:
            found["joints"] = _LINKAGE
        if order == "ambiguous":
            found["ee_rotation"] = _AMBIGUOUS
        elif order:
            found["ee_rotation"] = Binding(
                _QUATERNION, None, order, evidence=_ORDER_EVIDENCE[facts["_order_by"]]
            )
        if panda:
            found |= present(
                fields, fingers=Binding(FINGERS, evidence="a Panda, by its name or its kinematics")
            )
        elif facts["_suction"]:
            found["gripper_opening"] = Binding(
                FINGERS, slice(0, 1), "closed=1,open=-1", evidence="a suction cup"
            )
        elif FINGERS in fields:
            found["gripper_opening"] = f"the robot is not a Panda, so the ends of {FINGERS} are unknown"
        elif kind == "ik_rel" and width(fields, "actions") == 6:
            found["gripper_opening"] = NO_GRIPPER
        if facts["gripper_convention"]:
            found["gripper_command"] = Binding("actions", slice(-1, None), "closed=-1,open=1")
        return found | array_cameras(fields, encoded=facts["_encoded"])


def _frame(demo: Demo, order: str) -> str:
    """An environment may observe in either frame, but they are one if the base is unturned at the origin."""
    root = demo.matrix(_ROOT)[:1].ravel()
    unmoved = {"wxyz": (0, 0, 0, 1, 0, 0, 0), "xyzw": (0, 0, 0, 0, 0, 0, 1)}.get(order, ())
    return "base" if len(root) == len(unmoved) == 7 and np.allclose(root, unmoved, atol=1e-3) else ""


def _has_linkage(demo: Demo) -> bool:
    """Whether too many joints are left for an arm without the fingers, or the last of them moves with those."""
    joints = demo.matrix(ROBOT_JOINTS)
    fingers = demo.matrix(FINGERS, len(joints))
    if not (fingers.size and (arm := joints.shape[1] - fingers.shape[1]) > 0 and len(joints) > 1):
        return False
    last, finger = np.abs(joints[:-1, arm - 1]), np.abs(fingers[1:, 0])
    return arm > 7 or bool(np.ptp(finger) > 0 and np.allclose(last, finger, atol=0.02 * np.ptp(finger)))


def _is_panda(demo: Demo) -> bool:
    """Seven joints and two fingers do not prove one."""
    joints = demo.matrix(ROBOT_JOINTS)
    if joints.shape[1] != 9 or names_a_panda(environment(demo)):
        return joints.shape[1] == 9
    position = demo.matrix(_POSITION, len(joints))
    return (
        position.shape[1] == 3
        and agreement.within_panda_fingers(joints[:, 7:])
        and agreement.moves_like_a_panda(joints[:-1, :7], position[1:])
    )


def _quaternion_orders(demo: Demo, panda: bool) -> tuple[str, str, str]:
    """That of root poses, that of obs/eef_quat, and what told the latter."""
    marked = demo.attr("format_version", "/") == 1
    root = demo.matrix(_ROOT)[:1, 3:].ravel().astype(float)
    known = root.shape == (4,) and abs(np.linalg.norm(root) - 1) < 1e-3
    bases = {"wxyz": root, "xyzw": np.roll(root, 1)} if known else {}
    joints = demo.matrix(ROBOT_JOINTS)
    recorded = demo.matrix(_QUATERNION, len(joints))[1:]
    # A pose is given in the base's frame or in the world's.
    agreeing = {
        (order, frame)
        for order, read in ({"wxyz": recorded, "xyzw": np.roll(recorded, 1, axis=1)}).items()
        for frame, base in {"base": None, **bases}.items()
        if panda and recorded.shape[1] == 4
        if agreement.panda_rotation_error(joints[:-1, :7], read, base) < agreement.SAME_ROTATION
    }
    if len(orders := {order for order, _ in agreeing}) == 1:
        if marked or orders == {"xyzw"}:
            return "xyzw", orders.pop(), "kinematics"
        converted = ("wxyz", "xyzw") in agreeing and ("wxyz", "wxyz") not in agreeing
        return "ambiguous" if converted else "wxyz", "wxyz", "kinematics"
    if marked:
        return "xyzw", "ambiguous", ""
    # Only files with sim_args can be from Isaac Lab 3. A base that stands upright turns about z alone.
    upright = {order for order, base in bases.items() if np.abs(base[1:3]).max() < 0.03}
    if known and upright != {"wxyz"} and simulator_rate(demo):
        return "ambiguous", "ambiguous", ""
    return "wxyz", "wxyz", "base" if upright == {"wxyz"} else "version"
