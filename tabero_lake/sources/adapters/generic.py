"""Any other file of demo_N groups. robomimic's standard fields are known; its user names any others."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from tabero_lake.model import axes
from tabero_lake.model.bindings import NO_GRIPPER, Binding, Bindings
from tabero_lake.model.fields import Field, Meaning
from tabero_lake.model.robots import PANDA
from tabero_lake.physics.agreement import NEAR_POSITION, is_near, within_panda_fingers
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    array_cameras,
    encoded_pictures,
    nested,
    on_arm,
    positive,
    present,
    width,
)
from tabero_lake.sources.container import Attributes

_ROBOT_FIELD = re.compile(r"(?:next_)?obs/(robot[0-9])_(joint_pos|eef_pos|eef_quat|gripper_qpos)")
_MEANINGS = {
    "joint_pos": Meaning("Arm joint positions", "rad"),
    "eef_pos": Meaning("End-effector position in the world", "m", (axes.XYZ,)),
    "eef_quat": Meaning("End-effector quaternion", "1", (axes.QUATERNION["xyzw"],)),
    "gripper_qpos": Meaning("Finger joint positions"),
}
_USUAL_SCALE = [0.05, 0.05, 0.05, 0.5, 0.5, 0.5]


class Generic(Adapter):
    name = "generic"

    def recognises(self, paths: Collection[str], file_attrs: Attributes) -> bool:
        return True

    def facts(self, demo: Demo) -> Facts:
        facts = super().facts(demo)
        arms = _arms(demo.tree.arrays)
        return (
            facts
            | encoded_pictures(demo)
            | {
                "language": facts["language"] or robosuite_instruction(demo),
                "fps": robosuite_rate(demo),
                "action_kind": "unknown",
                "observation_timing": None,
            }
            | (_robomimic_facts(demo, arms) if arms else {})
        )

    def meaning_in(self, demo: Demo, path: str, facts: Facts) -> Meaning | None:
        match, per_frame = _ROBOT_FIELD.fullmatch(path), demo.shape(path)[:1] == demo.shape("actions")[:1]
        return _MEANINGS[match[2]] if match and per_frame else None

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        per_frame = {path: field for path, field in fields.items() if field.per_frame}
        found = array_cameras(fields, encoded=facts["_encoded"]) | present(
            per_frame, action=Binding("actions"), reward=Binding("rewards"), terminal=Binding("dones")
        )
        arms = _arms(per_frame)
        for number, arm in enumerate(arms):
            found |= on_arm(arm if arms[1:] else "", _robomimic_arm(per_frame, facts, arms, number))
        return found


def _arms(paths: Collection[str]) -> list[str]:
    return sorted({match[1] for path in paths if (match := _ROBOT_FIELD.fullmatch(path))})


def _robomimic_facts(demo: Demo, arms: list[str]) -> Facts:
    settings = nested(demo.settings("env_args"), "env_kwargs")
    robots = nested(settings, "robots")
    named = all(robot == "Panda" for robot in (robots if isinstance(robots, list) else [robots]))
    fingers = [demo.matrix(f"obs/{arm}_gripper_qpos") for arm in arms]
    panda = named and all(each.shape[1] == 2 and within_panda_fingers(each) for each in fingers)
    # robosuite 1.5 nests each arm's controller.
    controller = nested(settings, "controller_configs")
    controller = nested(controller, "body_parts", "right") or controller
    kind = "unknown"
    if nested(controller, "type") == "OSC_POSE" and demo.shape("actions")[1:] in (
        (6 * len(arms),),
        (7 * len(arms),),
    ):
        delta = (
            nested(controller, "control_delta") is not False
            and nested(controller, "input_type") != "absolute"
        )
        usual = nested(controller, "output_max") == _USUAL_SCALE and demo.shape("actions")[1] == 7 * len(arms)
        in_world = nested(controller, "input_ref_frame") in (None, "world")
        # Scripts rewrite actions as absolute ones and keep the settings, which the data then contradicts.
        position = demo.matrix(f"obs/{arms[0]}_eef_pos", len(demo.matrix("actions")))
        near = position.shape[1] == 3 and is_near(demo.matrix("actions")[:, :3], position, NEAR_POSITION)
        if near:
            kind = "absolute_pose"
        elif delta:
            kind = "libero_delta" if usual and in_world else "relative"
    quaternions = all(demo.shape(f"obs/{arm}_eef_quat")[1:] == (4,) for arm in arms)
    return {
        "robot": PANDA if panda else None,
        "action_kind": kind,
        "pose_form": "xyzw" if quaternions else None,
    }


def _robomimic_arm(
    fields: Mapping[str, Field], facts: Mapping[str, Any], arms: list[str], number: int
) -> Bindings:
    stem, evidence = f"obs/{arms[number]}_", "robomimic's standard name"
    found = present(
        fields,
        joints=Binding(f"{stem}joint_pos", evidence=evidence),
        ee_position=Binding(f"{stem}eef_pos", None, "world", evidence=evidence),
        ee_rotation=Binding(f"{stem}eef_quat", None, "xyzw", evidence=evidence),
    )
    if facts["robot"] == PANDA:
        found |= present(
            fields, fingers=Binding(f"{stem}gripper_qpos", evidence="a Panda, by env_args and its travel")
        )
    elif f"{stem}gripper_qpos" in fields:
        found["gripper_opening"] = "the robot is not known to be a Panda, so its fingers' ends are unknown"
    if (kind := facts["action_kind"]) != "unknown" and "actions" in fields:
        each, evidence = width(fields, "actions") // len(arms), "the OSC_POSE controller in env_args"
        stop = each * (number + 1)
        found["action"] = Binding(
            "actions", slice(stop - each, stop) if arms[1:] else None, kind, evidence=evidence
        )
        if each == 7:
            found["gripper_command"] = Binding(
                "actions", slice(stop - 1, stop), "closed=1,open=-1", evidence=evidence
            )
        elif not width(fields, f"{stem}gripper_qpos"):
            found["gripper_opening"] = NO_GRIPPER
    return found


def robosuite_instruction(demo: Demo) -> str | None:
    words = demo.settings("problem_info").get("language_instruction")
    text = " ".join(map(str, words)) if isinstance(words, list) else words
    return text if isinstance(text, str) and text.strip() else None


def robosuite_rate(demo: Demo) -> float | None:
    rates = (
        nested(demo.settings("env_args"), "env_kwargs", "control_freq"),
        demo.settings("env_info").get("control_freq"),
    )
    return positive(rates[0]) or positive(rates[1])
