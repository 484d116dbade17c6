"""The replay buffers of diffusion_policy (Push-T, its real robot) and of UMI, told by their arrays' names."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tabero_lake.model import axes
from tabero_lake.model.bindings import CAMERA, Binding, Bindings, Traits
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    Shape,
    array_cameras,
    on_arm,
    present,
    rate_from_timestamps,
    width,
)

_UMI_ARM = re.compile(r"(robot[0-9]+)_eef_pos")
_UMI_PARTS = ("eef_pos", "eef_rot_axis_angle", "gripper_width")
_POSE = Meaning("Position and axis-angle", "m, rad", (axes.POSE_AXIS_ANGLE,))
_MEANINGS = {
    "timestamp": Meaning("Wall-clock time", "s"),
    "robot_eef_pose": _POSE,
    "robot_joint": Meaning("Joint positions", "rad"),
    "robot_eef_pos": Meaning("Tool position", "m", (axes.XYZ,)),
    "robot_eef_rot_axis_angle": Meaning("Tool rotation", "rad", (axes.AXIS_ANGLE,)),
    "robot_gripper_width": Meaning("Width of the gripper's opening", "m"),
    "robot_demo_start_pose": _POSE,
    "robot_demo_end_pose": _POSE,
}
_PUSH_T = {
    "state": Meaning(
        "The agent's position, and the block's position and angle",
        "pixel, rad",
        (Axis("push_t_state", ("agent_x", "agent_y", "block_x", "block_y", "block_angle")),),
    ),
    "action": Meaning("The agent's target, from 0 to 512", "pixel", (axes.action("x", "y"),)),
}


class ReplayBuffer(Adapter):
    name = "replay_buffer"

    def facts(self, demo: Demo) -> Facts:
        push_t = "n_contacts" in demo.tree.arrays and (demo.shape("state")[1:], demo.shape("action")[1:]) == (
            (5,),
            (2,),
        )
        return super().facts(demo) | {
            "fps": rate_from_timestamps(demo, "timestamp"),
            "action_kind": "unknown",
            "image_orientation": "upright",
            "_push_t": push_t,
            "_brightest": {
                path: _brightest(demo, path) for path in demo.tree.arrays if _is_floats(demo, path)
            },
        }

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        return (_PUSH_T if facts["_push_t"] else _MEANINGS).get(re.sub(r"^robot[0-9]+_", "robot_", path))

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        found = array_cameras(fields) | present(
            fields,
            state=Binding("state"),
            action=Binding("action", None, "absolute" * facts["_push_t"]),
            joints=Binding("robot_joint"),
            timestamps=Binding("timestamp", None, "wall_clock"),
        )
        for path, level in facts["_brightest"].items():
            name, evidence = CAMERA + path.replace("/", "_"), f"its first picture reaches {level:.3g}"
            found[name] = (
                Binding(path, None, "upright,0..255" if level > 2 else "upright,0..1", evidence=evidence)
                if level > 0
                else f"{path} starts black; name it with {name}={path}:upright,0..255, or with 0..1"
            )
        if width(fields, "robot_eef_pose") == 6:
            found["ee_position"] = Binding("robot_eef_pose", slice(0, 3), "base")
            found["ee_rotation"] = Binding("robot_eef_pose", slice(3, 6), "axis_angle")
        return found | _umi(fields, found)

    def traits(self, facts: Facts) -> Traits:
        return Traits(verbatim=True)


def _is_floats(demo: Demo, path: str) -> bool:
    """Whether it holds colour pictures as floats."""
    shape, named = demo.shape(path), re.search("img|image|rgb|camera", path)
    return bool(
        named and len(shape) == 4 and shape[0] and shape[3] == 3 and demo.tree.arrays[path].dtype.kind == "f"
    )


def _brightest(demo: Demo, path: str) -> float:
    return float(np.nan_to_num(demo.container.read(demo.name, path, slice(0, 1))).max(initial=0))


def _umi(fields: Mapping[str, Field], found: Bindings) -> Bindings:
    arms = [match[1] for path in sorted(fields) if (match := _UMI_ARM.fullmatch(path))]
    bindings: Bindings = {}
    for arm in arms:
        position, rotation, opening = (f"{arm}_{part}" for part in _UMI_PARTS)
        own = present(
            fields, ee_position=Binding(position), ee_rotation=Binding(rotation, None, "axis_angle")
        )
        if opening in fields:
            own["gripper_opening"] = f"{opening} is in metres, and the buffer does not say how wide it opens"
        bindings |= on_arm(arm if arms[1:] else "", own)
    paths = [f"{arm}_{part}" for arm in arms for part in _UMI_PARTS]
    if paths and all(path in fields for path in paths):
        names = (*axes.POSITION, *axes.ROTVEC, "gripper_width")
        joined: dict[str, Any] = {
            "joined": tuple(paths[1:]),
            "labels": tuple(f"{arm}_{name}" for arm in arms for name in names),
            "evidence": "UMI records no action, and trains on each arm's position, rotation and width",
        }
        whole = {
            "state": Binding(paths[0], **joined),
            "action": Binding(paths[0], None, "absolute", **joined),
        }
        bindings |= {signal: binding for signal, binding in whole.items() if signal not in found}
    return bindings
