"""Tabero and SoftVTBench: tactile and FEM recordings of a Panda, with MP4s beside the HDF5."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tabero_lake.model import axes
from tabero_lake.model.bindings import Binding, Bindings, Traits
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.sources.adapters.base import Adapter, Demo, Facts, Shape, array_cameras, present, width
from tabero_lake.sources.adapters.scene import scene_meaning
from tabero_lake.sources.container import Attributes

_FILE_NAME = re.compile(r"(?P<suite>.+?)_task(?P<task>[0-9]+)(?:_(?P<words>.*?))??(?:_replayed)?(?:_demo)?")
_NODES = re.compile(r"states/deformable_object/([^/]+)/nodal_pos_w")
_POSE = "obs/eef_pose"

_FORCES = tuple(f"force_{side}_{axis}" for side in ("left", "right") for axis in "xyz")
_ACTION_AXES = {
    7: axes.action(*axes.POSITION, *axes.ROTVEC, "gripper"),
    8: axes.action(*axes.POSITION, *axes.WXYZ, "gripper"),
    13: axes.action(*axes.POSITION, *axes.ROTVEC, "gripper", *_FORCES),
}
_POSES = {
    "axis_angle": Meaning(
        "End-effector position, axis-angle and gripper",
        "m, rad",
        (Axis("pose_and_gripper", (*axes.POSITION, *axes.ROTVEC, "gripper")),),
    ),
    "wxyz": Meaning("End-effector position and quaternion", "m, 1", (axes.POSE["wxyz"],)),
}
_COMMAND = Meaning(
    "Absolute pose command; a gripper value above 0 is open",
    "m, 1",
    (Axis("command_component", (*axes.POSITION, *axes.WXYZ, "gripper")),),
)
_FORCE_AXES = (Axis("history"), axes.FINGER, axes.XYZ)
_MARKER_AXES = (
    axes.FINGER,
    Axis("marker_state", ("reference", "current")),
    Axis("marker"),
    Axis("uv", ("u", "v")),
)
# Under obs/, and as copies under soft_extras/.
_OBSERVATIONS = {
    "actions": _COMMAND,
    "actions_raw": _COMMAND,
    "arm_joint_pos": Meaning("Arm joint positions", "rad", (axes.ARM_JOINT,)),
    "gripper_pos": Meaning("Finger joint positions; their signs may differ", "m", (axes.FINGER,)),
    "gripper_width": Meaning("Width of the gripper's opening", "m"),
    "gripper_close_norm": Meaning("How far the scripted expert closes the gripper", "1"),
    "gripper_net_force": Meaning(
        "Net force in each finger's frame; history 0 is the newest", "N", _FORCE_AXES
    ),
    "gripper_net_force_raw": Meaning("Net force before any fallback", "N", _FORCE_AXES),
    "gripper_net_force_source": Meaning("Flag for where the net force came from"),
    "gripper_marker_motion": Meaning("Marker positions in a 320 x 240 tactile image", "pixel", _MARKER_AXES),
    "fem_bbox_dims": Meaning("Size of the soft object's bounding box", "m", (axes.XYZ,)),
}
_DEFORMATIONS = {"fem_deformation_max": "Largest", "fem_deformation_rms": "RMS"}


class Tabero(Adapter):
    name = "tabero"
    default_fps = 20.0

    def recognises(self, paths: Collection[str], file_attrs: Attributes) -> bool:
        marks = ("obs/gripper_marker_motion", "obs/fem_deformation_", "soft_extras/")
        return any(path.startswith(marks) for path in paths) or (
            _POSE in paths and "obs/arm_joint_pos" in paths
        )

    def facts(self, demo: Demo) -> Facts:
        facts = super().facts(demo)
        named = match.groupdict() if (match := _FILE_NAME.fullmatch(demo.file.stem)) else {}
        task = demo.attr("task_id") if demo.attr("task_id") is not None else named.get("task")
        assets = [match[1] for path in demo.tree.arrays if (match := _NODES.fullmatch(path))]
        series = [f"{group}/{name}" for group in ("obs", "soft_extras") for name in reversed(_DEFORMATIONS)]
        used = [path for path in series if path in demo.tree.arrays][:2]
        absolute = demo.shape("actions")[1:] in [(columns,) for columns in _ACTION_AXES]
        return facts | {
            "suite": demo.text("task_suite") or named.get("suite"),
            "task_id": int(float(str(task)))
            if re.fullmatch(r"[0-9]{1,9}(\.0)?", str(task).strip())
            else None,
            "language": facts["language"] or (named.get("words") or "").replace("_", " ").strip() or None,
            "asset_name": demo.text("asset_name") or (assets[0] if len(assets) == 1 else None),
            "fem_metric_id": next(
                (str(name) for path in used if (name := demo.attr("metric_id", path))), None
            ),
            "robot": "panda",
            "pose_form": _pose_form(demo),
            "action_kind": "absolute_pose" if absolute else "unknown",
            "gripper_convention": "positive_open",
            "image_orientation": "upright",
        }

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        group, _, name = path.partition("/")
        if path in ("actions", "soft_extras/actions_13d"):
            axis = _ACTION_AXES.get(row_shape[0]) if row_shape else None
            return Meaning("Absolute target pose, gripper and forces", "m, rad, N", (axis,) if axis else ())
        if path == _POSE:
            return _POSES.get(facts["pose_form"], Meaning("End-effector pose"))
        if group not in ("obs", "soft_extras"):
            return scene_meaning(path, row_shape, "wxyz", panda=True)
        if name in _DEFORMATIONS:
            units = "% of the bounding-box diagonal" if facts["fem_metric_id"] else ""
            return Meaning(f"{_DEFORMATIONS[name]} deformation of the soft object", units)
        return _OBSERVATIONS.get(name)

    def traits(self, facts: Facts) -> Traits:
        return Traits(state="pose_finger", task_per_file=True)

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        def either(name: str, convention: str = "") -> list[Binding]:
            return [Binding(f"{group}/{name}", None, convention) for group in ("obs", "soft_extras")]

        commands = ("obs/actions", "soft_extras/actions_raw")
        found = present(
            fields,
            joints=either("arm_joint_pos"),
            fingers=Binding("obs/gripper_pos"),
            gripper_command=[Binding(path, slice(-1, None), "closed=-1,open=1") for path in commands],
            action=Binding(
                "actions", None, "absolute_pose" if width(fields, "actions") in _ACTION_AXES else ""
            ),
            markers=either("gripper_marker_motion"),
            net_force=either("gripper_net_force"),
            fem_max=either("fem_deformation_max"),
            fem_rms=either("fem_deformation_rms"),
            fem_bbox=either("fem_bbox_dims"),
        )
        if "fingers" not in found:
            in_pose = [Binding(_POSE, slice(6, 7), "closed=0,open=0.04")] * (
                facts["pose_form"] == "axis_angle"
            )
            found |= present(
                fields, gripper_opening=[*either("gripper_width", "closed=0,open=0.08"), *in_pose]
            )
        if form := facts["pose_form"]:
            found["ee_position"] = Binding(_POSE, slice(0, 3))
            found["ee_rotation"] = Binding(_POSE, slice(3, 7 if form == "wxyz" else 6), form)
        nodes = {match[1]: path for path in fields if (match := _NODES.fullmatch(path))}
        if facts["asset_name"] in nodes:
            found["fem_nodes"] = Binding(nodes[facts["asset_name"]])
        elif nodes:
            found["fem_nodes"] = (
                f"asset_name is {facts['asset_name']!r}, and the scene holds {', '.join(nodes)}"
            )
        return found | array_cameras(fields)

    def video_folder_names(self, file: Path, facts: Facts) -> list[str]:
        named = _FILE_NAME.fullmatch(file.stem)
        names = [f"{named['suite']}_task{named['task']}"] if named else []
        names.append(f"{facts['suite']}_task{facts['task_id']}")
        return [name for name in names if "/" not in name]

    def video_folder(self, file: Path, facts: Facts) -> Path | None:
        names = self.video_folder_names(file, facts)
        # replayed_demos/ or the file may be a symbolic link, with the videos beside either end of it.
        homes = [home for path in (file, file.resolve()) for home in (path.parent.parent, path.parent)]
        folders = [home / "video_datasets" / name for home in homes for name in names if "/" not in name]
        existing = [folder for folder in folders if folder.is_dir()]
        # Where only other tasks have videos, this task's are missing.
        return next(iter(existing or [folder for folder in folders if folder.parent.is_dir()]), None)


def _pose_form(demo: Demo) -> str | None:
    """Both forms have seven columns; in one, the last four have unit length."""
    if demo.shape(_POSE)[1:] != (7,):
        return None
    pose = demo.read(_POSE).astype(float)
    finite = np.isfinite(pose).all(axis=1)
    if not finite.any():
        return None
    # Faulty rows must not change the reading of all the others.
    error = np.median(np.abs(np.linalg.norm(pose[finite, 3:], axis=1) - 1))
    if error >= 1e-3:
        return "axis_angle"
    if error > 1e-5 and demo.shape("obs/gripper_pos") == (len(pose), 2):
        # A steady turn of one radian is nearly of unit length too, but its last column follows the finger.
        finger = demo.read("obs/gripper_pos")[finite, 0]
        if np.allclose(np.abs(pose[finite, 6]), np.abs(finger), atol=1e-4):
            return "axis_angle"
    return "wxyz"
