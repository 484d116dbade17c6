"""ManiSkill's trajectories. Observations and states have one row more than steps, and the last is the extra."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tabero_lake.model import axes
from tabero_lake.model.bindings import CAMERA, Binding, Bindings, Traits
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.model.robots import PANDA
from tabero_lake.model.values import json_object
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    Shape,
    nested,
    on_arm,
    positive,
    present,
    truth,
    width,
)
from tabero_lake.sources.adapters.datasets import described, mapping
from tabero_lake.sources.container import META, SIDECAR, Tree

_BODY = (*axes.POSITION, *axes.WXYZ, *(axes.TWIST.labels or ()))
_PANDA = re.compile(r"env_states/articulations/panda(?:_wristcam)?(?:-agent-([0-9]+))?")
_PANDA_COLUMNS = len(_BODY) + 2 * 9
_FETCH, _STICK = "env_states/articulations/fetch", "env_states/articulations/panda_stick"
_PICTURE = re.compile(r"obs/sensor_data/([^/]+)/(rgb|depth)")
_TOOL = "obs/extra/tcp_pose"


class ManiSkill(Adapter):
    name = "maniskill"

    def num_frames(self, tree: Tree) -> int:
        """With several robots, the actions are a group."""
        steps = (
            header for path, header in tree.arrays.items() if path.split("/")[0] in ("actions", "terminated")
        )
        return next((header.shape[0] for header in steps if header.shape), super().num_frames(tree))

    def facts(self, demo: Demo) -> Facts:
        environment = mapping(described(demo, SIDECAR).get("env_info"))
        own = _episodes(demo.file_attrs.get(META, {}).get(SIDECAR, "")).get(demo.name, {})
        flags = demo.read("success").ravel().tolist() if demo.shape("success") else []
        pandas = [path for path in demo.tree.arrays if _is_panda(path, demo.shape(path))]
        texts = {"env_id": environment.get("env_id"), "control_mode": own.get("control_mode")}
        return super().facts(demo) | {
            **{name: text if isinstance(text, str) else None for name, text in texts.items()},
            "success": truth(own.get("success", flags[-1] if flags else None)),
            "fps": positive(nested(environment, "env_kwargs", "sim_config", "control_freq")),
            "robot": PANDA if pandas else None,
            "image_orientation": "upright",
        }

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        if _PICTURE.fullmatch(path) and path.endswith("/depth"):
            return Meaning("Depth", "mm")
        if path.startswith("env_states/actors/"):
            return Meaning(
                "Position, quaternion and velocities", "m, 1, m/s, rad/s", (Axis("body_state", _BODY),)
            )
        if path.startswith("env_states/articulations/") and len(row_shape) == 1:
            joints = range((row_shape[0] - len(_BODY)) // 2)
            labels = (*_BODY, *(f"{name}_{joint}" for name in ("qpos", "qvel") for joint in joints))
            return Meaning(
                "The root's state, then joint positions and velocities", "", (Axis("articulation", labels),)
            )
        return (
            Meaning("Tool position and quaternion", "m, 1", (axes.POSE["wxyz"],)) if path == _TOOL else None
        )

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        mode = facts["control_mode"] or ""
        # Delta modes are scaled to -1..1, by limits that only the robot's code has.
        kind = "relative" if "delta" in mode else "joint_positions" if mode == "pd_joint_pos" else ""
        gripper = _gripper_column(fields) if mode else None
        # Zero is standing still in a delta, but may open a gripper, so that column must be known.
        known = facts["robot"] or (kind == "relative" and (gripper is not None or _STICK in fields))
        found = present(
            fields,
            state=[Binding("obs")]
            if width(fields, "obs")
            else []
            if facts["robot"]
            else [Binding("obs/agent/qpos")],
            action=Binding("actions", None, kind if known else ""),
            reward=Binding("rewards"),
            terminal=Binding("terminated"),
        )
        if group := sorted(path for path in fields if path.startswith("actions/")):
            found["action"] = Binding(group[0], joined=tuple(group[1:]), evidence="one action for each robot")
        if width(fields, _TOOL) == 7:
            found["ee_position"] = Binding(_TOOL, slice(0, 3), "world")
            found["ee_rotation"] = Binding(_TOOL, slice(3, 7), "wxyz")
        pandas = sorted(path for path, field in fields.items() if _is_panda(path, field.shape))
        for number, path in enumerate(pandas):
            own: Bindings = {"joints": Binding(path, slice(13, 20)), "fingers": Binding(path, slice(20, 22))}
            found |= on_arm(f"robot{number}" if pandas[1:] else "", own)
        if gripper is not None:
            found["gripper_command"] = Binding("actions", gripper, "closed=-1,open=1")
        for path, field in fields.items():
            if (match := _PICTURE.fullmatch(path)) and len(field.shape) == 4:
                found[f"{CAMERA}{match[1]}_{match[2]}"] = Binding(path, None, "upright")
        return found

    def traits(self, facts: Facts) -> Traits:
        return Traits(extra_row="extra_last")


def _gripper_column(fields: Mapping[str, Field]) -> slice | None:
    """A Panda's is its last. A Fetch's is followed by three of its head and torso, and two of its base."""
    if sum(_is_panda(path, field.shape) for path, field in fields.items()) == 1 and width(fields, "actions"):
        return slice(-1, None)
    return slice(-6, -5) if _FETCH in fields and width(fields, "actions") > 6 else None


def _is_panda(path: str, shape: Shape) -> bool:
    return bool(_PANDA.fullmatch(path)) and shape[1:] == (_PANDA_COLUMNS,)


@lru_cache(2)
def _episodes(sidecar: str) -> dict[str, dict[str, Any]]:
    listed = json_object(sidecar).get("episodes")
    return {
        f"traj_{each.get('episode_id')}": each
        for each in map(mapping, listed if isinstance(listed, list) else ())
    }
