"""ALOHA, Mobile ALOHA and ACT: one episode per HDF5 file, of two arms with six joints and a gripper each."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tabero_lake.model.bindings import CAMERA, Binding, Bindings, Traits
from tabero_lake.model.fields import Attributes, Axis, Field, Meaning
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    Shape,
    array_cameras,
    on_arm,
    present,
    width,
)

_POSITIONS = "observations/qpos"
_BASE = "base_action"
_IMAGES = "observations/images/"
_ARMS = {"left": 0, "right": 7}
_JOINTS = ("waist", "shoulder", "elbow", "forearm_roll", "wrist_angle", "wrist_rotate", "gripper")
_AXES = (Axis("aloha_joint", tuple(f"{arm}_{joint}" for arm in _ARMS for joint in _JOINTS)),)
_MEANINGS = {
    "action": Meaning("The leader arms' positions; a gripper is 0 closed and 1 open", "rad, 1", _AXES),
    _POSITIONS: Meaning("Joint positions; a gripper is 0 closed and 1 open", "rad, 1", _AXES),
    "observations/qvel": Meaning("Joint velocities", "", _AXES),
    "observations/effort": Meaning("Joint efforts", "", _AXES),
    _BASE: Meaning("The base's velocity", "m/s, rad/s", (Axis("base_velocity", ("linear", "angular")),)),
}


class Aloha(Adapter):
    name = "aloha"
    action_path = "action"
    whole_file = True

    def recognises(self, paths: Collection[str], file_attrs: Attributes) -> bool:
        return _POSITIONS in paths

    def facts(self, demo: Demo) -> Facts:
        return super().facts(demo) | {"image_orientation": "upright", "_stock": _in_stock_units(demo)}

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        return _MEANINGS.get(path) if facts["_stock"] else None

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        found = array_cameras(fields) | present(fields, state=Binding(_POSITIONS), action=Binding("action"))
        for path, field in fields.items():
            if path.startswith(_IMAGES) and len(field.shape) < 3:
                camera = CAMERA + path.removeprefix(_IMAGES)
                found[camera] = (
                    f"{path} holds JPEGs whose colour order is not stored; name it with --signal (or `signals --set`) "
                    f"{camera}={path}:upright,bgr for the stock recorder, or upright,rgb for ordinary JPEGs"
                )
        if not facts["_stock"]:
            return found | {
                "joints": f"{_POSITIONS} does not hold ALOHA's 14 columns of radians and openings"
            }
        evidence = "ALOHA's layout, and the values lie in its ranges"
        for arm, first in _ARMS.items():
            gripper = slice(first + 6, first + 7)
            own: Bindings = {
                "joints": Binding(_POSITIONS, slice(first, first + 6), evidence=evidence),
                "gripper_opening": Binding(_POSITIONS, gripper, "closed=0,open=1", evidence=evidence),
            }
            if width(fields, "action") >= 14:
                own["gripper_command"] = Binding("action", gripper, "closed=0,open=1")
                own["action"] = Binding("action", slice(first, first + 7), "joint_positions")
            found |= on_arm(arm, own)
        if width(fields, "action") == 14 and width(fields, _BASE) == 2:
            found["base_command"] = Binding(_BASE)
            found["action"] = Binding(
                "action", joined=(_BASE,), evidence="Mobile ALOHA commands its base too"
            )
        elif width(fields, "action") == 14:
            found["action"] = Binding("action", None, "joint_positions")
        return found

    def traits(self, facts: Facts) -> Traits:
        return Traits(verbatim=True, robot_type="aloha" * facts["_stock"])


def _in_stock_units(demo: Demo) -> bool:
    """Other robots borrow the layout, with degrees, or with grippers in other units."""
    if demo.shape(_POSITIONS)[1:] != (14,):
        return False
    positions = demo.read(_POSITIONS)
    return not ((np.abs(positions) > 2 * np.pi).any() or (np.abs(positions[:, 6::7] - 0.5) > 1).any())
