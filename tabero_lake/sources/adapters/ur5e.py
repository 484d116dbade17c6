"""The UR5e DemoRecorder: one episode per file, under either of two sets of field names."""

from collections.abc import Collection, Mapping
from typing import Any

from tabero_lake.model import axes
from tabero_lake.model.bindings import CAMERA, Binding, Bindings, Traits
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.model.values import scalar
from tabero_lake.sources.adapters.base import (
    Adapter,
    Demo,
    Facts,
    Shape,
    array_cameras,
    camera_meaning,
    present,
    rate_from_timestamps,
    truth,
)
from tabero_lake.sources.container import Attributes

_TIMES = ("timestamp", "timestamps")
_POSES = ("tcp_pose_ur", "tcp_poses")
_GRIPPERS = ("gripper_state", "gripper_states")
_IMAGES = ("image_primary", "images")
_JOINT = Axis("ur_joint", ("shoulder_pan", "shoulder_lift", "elbow", "wrist_1", "wrist_2", "wrist_3"))
_MEANINGS = {
    **dict.fromkeys(_TIMES, Meaning("Wall-clock time", "s")),
    **dict.fromkeys(_POSES, Meaning("Tool position and axis-angle", "m, rad", (axes.POSE_AXIS_ANGLE,))),
    **dict.fromkeys(_GRIPPERS, Meaning("Gripper, from 0 (closed) to 1 (open)", "1")),
    **dict.fromkeys(_IMAGES, camera_meaning()),
    "joint_positions": Meaning("Joint positions", "rad", (_JOINT,)),
    "commanded_action": Meaning("Command, in the recorder's own convention"),
}


class Ur5e(Adapter):
    name = "ur5e"
    action_path = "joint_positions"
    whole_file = True

    def recognises(self, paths: Collection[str], file_attrs: Attributes) -> bool:
        return any(pose in paths for pose in _POSES) or (
            "joint_positions" in paths and any(t in paths for t in _TIMES)
        )

    def facts(self, demo: Demo) -> Facts:
        facts = super().facts(demo)
        language = _single_value(demo, "language_instruction")
        return facts | {
            "language": language if isinstance(language, str) and language.strip() else facts["language"],
            "success": facts["success"]
            if facts["success"] is not None
            else truth(_single_value(demo, "success")),
            "fps": rate_from_timestamps(demo, _TIMES[0]) or rate_from_timestamps(demo, _TIMES[1]),
            "robot": "ur5e",
            "pose_form": "axis_angle",
            "action_kind": "unknown",
            "gripper_convention": "one_open",
            "image_orientation": "upright",
        }

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        return _MEANINGS.get(path)

    def traits(self, facts: Facts) -> Traits:
        return Traits(state="pos_euler")

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        cameras = array_cameras(fields)
        if CAMERA + "images" in cameras and CAMERA + "image_primary" not in cameras:
            # One name for the one camera, so that files of both kinds can share an export.
            cameras[CAMERA + "image_primary"] = cameras.pop(CAMERA + "images")
        return cameras | present(
            fields,
            joints=Binding("joint_positions"),
            ee_position=[Binding(path, slice(0, 3), "base") for path in _POSES],
            ee_rotation=[Binding(path, slice(3, 6), "axis_angle") for path in _POSES],
            gripper_opening=[Binding(path, None, "closed=0,open=1") for path in _GRIPPERS],
            action=Binding("commanded_action"),
            timestamps=[Binding(path, None, "wall_clock") for path in _TIMES],
        )


def _single_value(demo: Demo, path: str) -> Any:
    """A field that holds one value, once or repeated for every frame."""
    found = {scalar(item) for item in demo.read(path).flat} if path in demo.tree.arrays else set()
    return found.pop() if len(found) == 1 else None
