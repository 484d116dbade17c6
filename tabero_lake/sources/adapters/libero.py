"""LIBERO: one file per task. Each observation is recorded after its action."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tabero_lake.model import axes
from tabero_lake.model.bindings import Binding, Bindings, Traits
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    Shape,
    array_cameras,
    camera_meaning,
    present,
)
from tabero_lake.sources.adapters.generic import robosuite_instruction, robosuite_rate
from tabero_lake.sources.container import Attributes

_MEANINGS = {
    "actions": Meaning(
        "Controller goal, where 1 is 0.05 m or 0.5 rad; gripper -1 is open",
        "1",
        (axes.action(*axes.DELTA, "gripper"),),
    ),
    "states": Meaning("Flattened MuJoCo state", "", (Axis("state_component"),)),
    "robot_states": Meaning(
        "Fingers, end-effector position and quaternion", "", (Axis("robot_state_component"),)
    ),
    "rewards": Meaning("Reward"),
    "dones": Meaning("1 on the last step"),
    "obs/joint_states": Meaning("Arm joint positions", "rad", (axes.ARM_JOINT,)),
    "obs/gripper_states": Meaning("Finger joint positions, of opposite signs", "m", (axes.FINGER,)),
    "obs/ee_pos": Meaning("End-effector position in the world", "m", (axes.XYZ,)),
    "obs/ee_ori": Meaning("End-effector axis-angle; the angle may exceed pi", "rad", (axes.AXIS_ANGLE,)),
    "obs/ee_states": Meaning("End-effector position and axis-angle", "m, rad", (axes.POSE_AXIS_ANGLE,)),
}


class Libero(Adapter):
    name = "libero"
    default_fps = 20.0

    def recognises(self, paths: Collection[str], file_attrs: Attributes) -> bool:
        companions = {
            "obs/gripper_states",
            "obs/ee_pos",
            "obs/ee_states",
            "problem_info",
            "macros_image_convention",
        }
        return "obs/joint_states" in paths and not companions.isdisjoint(
            [*paths, *file_attrs.get("/data", {})]
        )

    def facts(self, demo: Demo) -> Facts:
        facts = super().facts(demo)
        if facts["success"] is None and demo.shape("rewards") and (rewards := demo.read("rewards")).size:
            facts["success"] = bool(rewards.flat[-1] == 1)
        folders = [demo.file.parent.name, Path(str(demo.attr("bddl_file_name", "/data"))).parent.name]
        upright = demo.attr("macros_image_convention", "/data") == "opencv"
        return facts | {
            "suite": next((name for name in folders if name.startswith("libero_")), None),
            "language": facts["language"] or robosuite_instruction(demo),
            "default_fps": robosuite_rate(demo),
            "robot": "panda",
            "pose_form": "axis_angle",
            "action_kind": "libero_delta" if demo.shape("actions")[1:] == (7,) else "unknown",
            "gripper_convention": "negative_open",
            "image_orientation": "upright" if upright else "upside_down",
            "observation_timing": "after_action",
        }

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        if path in ("obs/agentview_rgb", "obs/eye_in_hand_rgb"):
            return camera_meaning(f"Camera image, stored {facts['image_orientation'].replace('_', ' ')}")
        return _MEANINGS.get(path)

    def traits(self, facts: Facts) -> Traits:
        return Traits(state="pose_fingers", task_per_file=True)

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        known = facts["action_kind"] == "libero_delta"
        return array_cameras(fields, facts["image_orientation"]) | present(
            fields,
            joints=Binding("obs/joint_states"),
            ee_position=[Binding("obs/ee_pos"), Binding("obs/ee_states", slice(0, 3))],
            ee_rotation=[
                Binding("obs/ee_ori", None, "axis_angle"),
                Binding("obs/ee_states", slice(3, 6), "axis_angle"),
            ],
            fingers=Binding("obs/gripper_states"),
            # -1 opens, and so does anything under 0.5, as in the graph's spec and in OpenVLA.
            gripper_command=[Binding("actions", slice(6, 7), "closed=1,open=0")] if known else [],
            action=Binding("actions", None, "libero_delta" if known else ""),
            reward=Binding("rewards"),
            terminal=Binding("dones"),
        )
