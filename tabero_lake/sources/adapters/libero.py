"""LIBERO: one file per task. Its own recorder observes after each action, and OpenVLA's before."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tabero_lake.model import axes
from tabero_lake.model.bindings import Binding, Bindings, Traits
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.model.robots import PANDA
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    Shape,
    array_cameras,
    camera_meaning,
    instruction_in,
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
_TIMING = {
    "after_action": "LIBERO's own recorder, which observes after each action",
    "before_action": "regenerated, as it has no attributes, so observed before each action",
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
            "suite": next(
                (name.removesuffix("_no_noops") for name in folders if name.startswith("libero_")), None
            ),
            "language": facts["language"] or _prompt(demo.file) or robosuite_instruction(demo),
            "default_fps": robosuite_rate(demo),
            "robot": PANDA,
            "pose_form": "axis_angle",
            "action_kind": "libero_delta" if demo.shape("actions")[1:] == (7,) else "unknown",
            "gripper_convention": "negative_open",
            "image_orientation": "upright" if upright else "upside_down",
            "observation_timing": "before_action" if _is_regenerated(demo) else "after_action",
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
            ee_position=[
                Binding("obs/ee_pos", None, "world"),
                Binding("obs/ee_states", slice(0, 3), "world"),
            ],
            ee_rotation=[
                Binding("obs/ee_ori", None, "axis_angle"),
                Binding("obs/ee_states", slice(3, 6), "axis_angle"),
            ],
            fingers=Binding("obs/gripper_states"),
            # -1 opens, and so does anything under 0.5, as in the graph's spec and in OpenVLA.
            gripper_command=[Binding("actions", slice(6, 7), "closed=1,open=0")] if known else [],
            action=Binding(
                "actions",
                None,
                "libero_delta" if known else "",
                evidence=_TIMING[facts["observation_timing"]],
            ),
            reward=Binding("rewards"),
            terminal=Binding("dones"),
        )


def _prompt(file: Path) -> str | None:
    """LIBERO and OpenVLA prompt with the file's name, which `problem_info` may word otherwise."""
    words = instruction_in(file.stem.removesuffix("_demo")) if file.stem.endswith("_demo") else None
    return words if words and words.count(" ") >= 2 else None


def _is_regenerated(demo: Demo) -> bool:
    """OpenVLA's script writes no attributes. An original that lost them still closes in the command's own row."""
    if demo.file_attrs.get("/data") or demo.tree.attrs.get(""):
        return False
    actions = demo.matrix("actions")
    fingers = demo.matrix("obs/gripper_states", len(actions))
    if actions.shape[1] != 7 or not fingers.size:
        return True
    closing, travel = actions[:, 6] > 0.5, -np.diff(np.abs(fingers[:, 0].astype(float)))
    first = int(closing.argmax())
    return not (first >= 2 and travel[first - 1] > 2e-4 + 4 * abs(travel[first - 2]))
