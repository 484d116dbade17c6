"""LeRobot datasets, and GR00T's variant of them. They name their columns, but state no units."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tabero_lake.model.bindings import CAMERA, Binding, Bindings, Traits
from tabero_lake.model.fields import Field, Meaning
from tabero_lake.sources.adapters.base import Adapter, Demo, Facts, nested, positive, present
from tabero_lake.sources.adapters.datasets import (
    described,
    exported_bindings,
    exported_facts,
    labelled,
    mapping,
)

_STATE = "observation.state"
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
            "_pictures": [
                key
                for key, feature in features.items()
                if feature.get("dtype") == "image" and not nested(feature, "info", "is_depth_map")
            ],
            "_arms": _arms(demo),
        }
        if any(feature.get("dtype") == "video" for feature in features.values()):
            facts["video_pairing"] = _pairing(demo, fps)
        if demo.shape("next.success"):
            facts["success"] = bool((demo.read("next.success") > 0).any())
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
        for key in (key for key in facts["_pictures"] if key in fields):
            found[CAMERA + re.sub(r"^observation\.(images\.)?", "", key)] = Binding(
                key, None, "upright,encoded"
            )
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
                    doubt=f"modality.json gives no unit for {columns}, so radians are taken from its range",
                )
                if in_radians
                else f"modality.json puts the arm in {columns}, whose values are not radians"
            )
        return found if facts["_arms"] or _STATE not in fields else found | {"joints": _UNSTATED}

    def traits(self, facts: Facts) -> Traits:
        return Traits(verbatim=True)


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
