"""LeRobot datasets, and GR00T's variant of them. They name their columns, but state no units."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tabero_lake.model.bindings import CAMERA, Binding, Bindings, Traits
from tabero_lake.model.corrections import video_name
from tabero_lake.model.fields import Field, Meaning, picture_kind
from tabero_lake.sources.adapters.base import Adapter, Demo, Facts, nested, positive, present
from tabero_lake.sources.adapters.datasets import (
    described,
    exported_bindings,
    exported_facts,
    labelled,
    mapping,
)

OUTCOME_COLUMNS = ("next.success", "success")
_STATE = "observation.state"
_LEAST_SIDE = 16  # of a column of bytes that is taken for pictures
_UNSTATED = "LeRobot does not say what the columns of observation.state hold, or in which units"


class LeRobot(Adapter):
    name = "lerobot"
    numbering = ("index", "episode_index", "task_index")

    def facts(self, demo: Demo) -> Facts:
        info, number = described(demo, "info.json"), int(demo.name.removeprefix("episode_"))
        features = {key: mapping(each) for key, each in mapping(info.get("features")).items()}
        robot, fps = info.get("robot_type"), positive(info.get("fps"))
        facts = super().facts(demo) | {
            "fps": fps,
            "robot": robot if isinstance(robot, str) and robot else None,
            "action_kind": "unknown",
            "source_split": _split(mapping(info.get("splits")), number),
            "_pictures": (pictures := [key for key in features if features[key].get("dtype") == "image"]),
            "_depths": [key for key in pictures if _shows_depth(demo, key, features[key])],
            "_arms": _arms(demo),
        }
        if any(feature.get("dtype") == "video" for feature in features.values()):
            facts["video_pairing"] = _pairing(demo, fps)
        if outcome := next(filter(demo.shape, OUTCOME_COLUMNS), None):
            facts["success"] = bool((demo.read(outcome) > 0).any())
        exported = exported_facts(demo, None, number)
        return facts | {name: value for name, value in exported.items() if name != "fps"}

    def meaning_in(self, demo: Demo, path: str, facts: Facts) -> Meaning | None:
        if path == "timestamp":
            return Meaning("Time within the episode", "s")
        names = nested(described(demo, "info.json"), "features", path, "names")
        return labelled(names) if len(demo.shape(path)) == 2 else None

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        found = present(
            fields,
            state=[Binding(_STATE), Binding("state")],
            action=[Binding("action"), Binding("actions")],
            timestamps=Binding("timestamp"),
            reward=Binding("next.reward"),
            terminal=Binding("next.done"),
        )
        for key, field in fields.items():
            if key in facts["_pictures"]:
                depth = ",depth" * (key in (facts["_depths"] or ()))
                found[CAMERA + video_name(key)] = Binding(key, None, f"upright,encoded{depth}")
            elif picture_kind(field) == "rgb" and min(field.shape[1:3]) >= _LEAST_SIDE:
                found[CAMERA + video_name(key)] = Binding(key, None, "upright")
        if exported := exported_bindings(fields, facts):
            return found | exported
        for arm, path, start, stop, in_radians in facts["_arms"]:
            signal = f"{arm}.joints" if len(facts["_arms"]) > 1 else "joints"
            columns = f"{path}[{start}:{stop}]"
            found[signal] = (
                Binding(
                    path,
                    slice(start, stop),
                    evidence=f"modality.json names {arm}_arm, and its values lie within a turn in radians",
                )
                if in_radians
                else f"modality.json puts the arm in {columns}, whose values are not radians"
            )
        return found if facts["_arms"] or _STATE not in fields else found | {"joints": _UNSTATED}

    def traits(self, facts: Facts) -> Traits:
        return Traits(verbatim=True)


def _shows_depth(demo: Demo, key: str, feature: dict[str, Any]) -> bool:
    """Older datasets do not say so, but only depth comes as a grey PNG of 16 bits, or as a TIFF."""
    if nested(feature, "info", "is_depth_map") or nested(feature, "info", "video.is_depth_map"):
        return True
    first = demo.read(key)[0] if key in demo.tree.arrays else None
    start = first[:26].tobytes() if isinstance(first, np.ndarray) else b""
    return start.startswith((b"II*", b"MM\0*")) or (start[1:4], start[24:]) == (b"PNG", b"\x10\0")


def _split(splits: dict[str, Any], number: int) -> str | None:
    for name, text in splits.items():
        if (match := re.fullmatch(r"([0-9]+):([0-9]+)", str(text))) and int(match[1]) <= number < int(
            match[2]
        ):
            return name
    return None


def _pairing(demo: Demo, fps: float | None) -> str:
    """Row t has frame t. Readers that go by time, as GR00T's does, take a later one if the times start late."""
    times = demo.read("timestamp").ravel()[:1].tolist() if demo.shape("timestamp") else []
    late = fps and times and times[0] * fps > 0.5
    return "by_row_not_time" if late else "by_row"


def _arms(demo: Demo) -> list[list[Any]]:
    """Each arm of modality.json: its name, its field and columns, and whether those can be radians."""
    arms = []
    for name, part in mapping(described(demo, "modality.json").get("state")).items():
        part = mapping(part)
        path, start, stop = str(part.get("original_key") or _STATE), part.get("start"), part.get("end")
        match, shape = re.fullmatch(r"(\w+)_arm", name), demo.shape(path)
        if not match or part.get("rotation_type") or not isinstance(start, int) or not isinstance(stop, int):
            continue
        if len(shape) == 2 and 0 <= start < stop <= shape[1]:
            in_radians = not (np.abs(demo.read(path)[:, start:stop]) > 2 * np.pi).any()
            arms.append([match[1], path, start, stop, in_radians])
    return arms
