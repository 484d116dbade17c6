"""A LeRobot dataset's info.json, and the modality.json that GR00T reads."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from tabero_lake.episodes.columns import Feature
from tabero_lake.export.carried import LEROBOT, Carried
from tabero_lake.export.lerobot.options import LeRobotOptions
from tabero_lake.export.lerobot.tables import RECORDS
from tabero_lake.export.lerobot.versions import FILES_PER_CHUNK, VERSIONS
from tabero_lake.export.pictures import Shot
from tabero_lake.export.plan import Plan
from tabero_lake.export.provenance import sole
from tabero_lake.model.actions import Part
from tabero_lake.sources.adapters.datasets import mapping
from tabero_lake.sources.lerobot import UNFLATTENED


def info(
    plan: Plan,
    options: LeRobotOptions,
    features: Mapping[str, Feature],
    tasks: int,
    footage: Sequence[Mapping[str, Any]],
) -> dict[str, Any]:
    version, fps = VERSIONS[options.codebase_version], plan.fps
    rate = int(fps) if fps and fps % 1 == 0 else fps
    declared = {key: _declared(feature) for key, feature in features.items()}
    theirs = Carried(plan.episodes[0], LEROBOT).document("info.json")
    for key, feature in plan.features.items():
        if len(feature.shape) > len(features[key].shape) > 0:
            declared[key]["info"] = {UNFLATTENED: feature.shape}
    for key, own in _entries(theirs, "features").items():
        # A dataset may group its names, as in {"motors": [...]}.
        if (
            key in declared
            and not features[key].is_picture
            and own.get("shape") == list(declared[key]["shape"])
        ):
            declared[key]["names"] = own.get("names")
    for key in footage[0]:
        height, width, channels = features[key].shape
        codec, pixel_format = footage[0][key]["form"][:2]
        declared[key]["dtype"] = "video"
        declared[key]["info"] = {
            "video.height": height,
            "video.width": width,
            "video.codec": codec,
            "video.pix_fmt": pixel_format,
            "video.is_depth_map": False,
            "video.fps": rate,
            "video.channels": channels,
            "has_audio": False,
        }
    for key, view in plan.first.pictures.items():
        if isinstance(view, Shot) and view.has_depths:
            info = declared[key].setdefault("info", {})
            info.pop("video.is_depth_map", None)
            # Without a unit, LeRobot returns the values as they are.
            info |= {"is_depth_map": True} | ({"depth_unit": view.unit} if view.unit else {})
            if key in footage[0]:
                info |= {f"video.{name}": value for name, value in json.loads(view.quantisation).items()}
    return {
        "codebase_version": options.codebase_version,
        "robot_type": options.robot_type
        or sole(finding.conventions.get("robot") for finding in plan.findings),
        "fps": rate,
        "total_episodes": len(plan.entries),
        "total_frames": plan.frames,
        "total_tasks": tasks,
        "splits": {name: f"{numbers.start}:{numbers.stop}" for name, numbers in plan.splits.items()},
        "chunks_size": FILES_PER_CHUNK,
        "data_path": version.data_path,
        "video_path": version.video_path if footage[0] else None,
        "features": declared,
        **({"tools": theirs["tools"]} if "tools" in theirs else {}),
    }


def modality(plan: Plan, options: LeRobotOptions, videos: Sequence[str]) -> dict[str, Any] | None:
    """GR00T reads only v2.1. A dataset's own file is kept in v3.0 too, for the way back."""
    own = Carried(plan.episodes[0], LEROBOT).document("modality.json")
    if not own and not options.is_v2:
        return None
    names = {entry.get("original_key"): name for name, entry in _entries(own, "video").items()}
    found: dict[str, Any] = {
        "state": _slices(plan, "observation.state", "state"),
        "action": _slices(plan, "action", "actions"),
        "annotation": {"human.action.task_description": {"original_key": "task_index"}},
    } | own
    if options.vision_only and "action" in plan.features:
        width = plan.features["action"].shape[0]
        found["action"] = {
            part: one for part, one in _entries(found, "action").items() if one.get("start", 0) < width
        }
    video = {names.get(key, key.removeprefix("observation.images.")): {"original_key": key} for key in videos}
    return found | {"video": video}


def _entries(document: Mapping[str, Any], key: str) -> dict[str, dict[str, Any]]:
    """Home-made writers leave all sorts of things in these files."""
    return {name: one for name, one in mapping(document.get(key)).items() if isinstance(one, dict)}


def _declared(feature: Feature) -> dict[str, Any]:
    if feature.is_picture:
        return {"dtype": "image", "shape": feature.shape, "names": ["height", "width", "channels"]}
    dtype = feature.dtype if feature.is_numeric else "language" if feature.kind in RECORDS else "string"
    return {"dtype": dtype, "shape": feature.shape or (1,), "names": feature.names}


def _slices(plan: Plan, usual: str, other: str) -> dict[str, dict[str, Any]]:
    """Runs of columns, such as the left arm's joints and its gripper."""
    if (key := usual if usual in plan.features else other) not in plan.features:
        return {}
    width = (plan.features[key].shape or (1,))[0]
    slices: dict[str, dict[str, Any]] = {}
    for part in plan.first.columns[key].parts or [Part("unknown", 0, width)]:
        name = f"{part.arm}_" * bool(part.arm) + ("values" if part.role == "unknown" else part.role)
        bounds: dict[str, Any] = {"start": part.start, "end": part.stop}
        slices[f"{name}_{part.start}" if name in slices else name] = bounds | (
            {} if key == usual else {"original_key": key}
        )
    return slices
