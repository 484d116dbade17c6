"""Eden's recorder terms, in HDF5 or NPZ. It records joints and root poses, but no end-effector pose."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from tabero_lake.model import axes
from tabero_lake.model.bindings import Binding, Bindings, Traits
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.physics.agreement import within_panda_fingers
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    Shape,
    array_cameras,
    present,
    rate_from_timestamps,
)
from tabero_lake.sources.adapters.scene import names_a_panda
from tabero_lake.sources.container import Attributes

_JOINTS = "state/qpos"
_STATE = (_JOINTS, "state/dofs_vel", "state/pos", "state/quat")
_STEP_RESULTS = {
    "reward": Meaning("Reward at the end of the step"),
    "done": Meaning("The episode ended with this step"),
    "terminated": Meaning("The task ended the episode"),
    "timeout": Meaning("The time limit ended the episode"),
    "timestamp": Meaning("Time since the reset, at the end of the step", "s"),
}


class Eden(Adapter):
    name = "eden"
    action_path = "action"

    def recognises(self, paths: Collection[str], file_attrs: Attributes) -> bool:
        configured = "env_cfg" in file_attrs.get("/data", {})
        return (
            configured
            or _JOINTS in paths
            or any(path.startswith("initial_state/entities/") for path in paths)
        )

    def facts(self, demo: Demo) -> Facts:
        return super().facts(demo) | {
            "fps": rate_from_timestamps(demo, "timestamp"),
            "robot": "panda" if _is_one_panda(demo) else None,
            "action_kind": "unknown",
            "image_orientation": "upright",
        }

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        size = row_shape[-1] if row_shape else 0
        if path == "action":
            return Meaning("Raw action of all action terms", "", (Axis("action_component"),))
        if path.startswith("obs/"):
            return Meaning("Observation that the step's action was chosen from")
        if not path.startswith(("state/", "initial_state/entities/")):
            return _STEP_RESULTS.get(path)
        match path.rsplit("/", 1)[1]:
            case "qpos":
                return Meaning("Generalised positions", "rad or m", (_numbered("qpos", size),))
            case "dofs_vel":
                return Meaning(
                    "Velocities of the degrees of freedom", "rad/s or m/s", (_numbered("dofs_vel", size),)
                )
            case "pos":
                return Meaning("Root position", "m", (_per_entity(axes.XYZ, size),))
            case "quat":
                return Meaning("Root quaternion", "1", (_per_entity(axes.QUATERNION["wxyz"], size),))
        return None

    def traits(self, facts: Facts) -> Traits:
        return Traits(extra_row="extra_first", robot_type="eden")

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        panda = facts["robot"] == "panda"
        # Sensors are also read after the reset, so they may have one row more.
        sensors = {
            path: field._replace(role="frame")
            for path, field in fields.items()
            if path.startswith("sensor/") and field.shape[:1] == (facts["num_frames"] + 1,)
        }
        return (
            array_cameras({**fields, **sensors})
            | {"state": _state(fields)}
            | present(
                fields,
                joints=Binding(_JOINTS, slice(0, 7) if panda else None),
                fingers=[
                    Binding(_JOINTS, slice(7, 9), evidence="a Panda, by env_cfg or by the fingers' travel")
                ]
                if panda
                else [],
                action=Binding("action"),
                timestamps=Binding("timestamp"),
                reward=Binding("reward"),
                terminal=[Binding("terminated"), Binding("done")],
            )
        )


def _state(fields: Mapping[str, Field]) -> Binding | str:
    if missing := [path.replace("/", ".") for path in _STATE if path not in fields]:
        return f"the state needs {', '.join(missing)}; record with all parts of the StateRecorder on"
    joints, velocities, positions, quaternions = (math.prod(fields[path].shape[1:]) for path in _STATE)
    if positions % 3 or positions // 3 * 4 != quaternions:
        return (
            "state.pos and state.quat must hold 3 and 4 values for each entity; "
            f"found {positions} and {quaternions}"
        )
    roots = ["root"] if positions == 3 else [f"root{entity}" for entity in range(positions // 3)]
    labels = (
        *(f"qpos_{index}" for index in range(joints)),
        *(f"dofs_vel_{index}" for index in range(velocities)),
        *(f"{root}_pos_{axis}" for root in roots for axis in "xyz"),
        *(f"{root}_quat_{axis}" for root in roots for axis in "wxyz"),
    )
    return Binding(_JOINTS, joined=_STATE[1:], labels=labels)


def _is_one_panda(demo: Demo) -> bool:
    """Nine positions of one entity, of which the last two stay within a finger's travel."""
    if demo.shape(_JOINTS)[1:] != (9,) or demo.shape("state/pos")[1:] not in ((), (3,)):
        return False
    return names_a_panda(str(demo.attr("env_cfg", "/data"))) or within_panda_fingers(
        demo.matrix(_JOINTS)[:, 7:]
    )


def _numbered(name: str, size: int) -> Axis:
    return Axis(name, tuple(f"{name}_{index}" for index in range(size)))


def _per_entity(axis: Axis, size: int) -> Axis:
    labels = axis.labels or ()
    if size == len(labels):
        return axis
    entities = range(size // len(labels))
    return Axis(
        f"entity_{axis.name}", tuple(f"root{entity}_{label}" for entity in entities for label in labels)
    )
