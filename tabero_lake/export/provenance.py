"""Where an export came from. It holds no root and no time of its own, so that it is the same anywhere."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any, TypeVar

from tabero_lake.episodes.origin import origin
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.export.options import Options
from tabero_lake.export.plan import Plan
from tabero_lake.model.actions import Part

Value = TypeVar("Value")
_TACTILE = {("motion", 5): "markers", ("force", 3): "net_force"}
_WRENCH = re.compile(r"^observation[./]tactile[._](?:(\w+)_)?wrench$")
_KINDS: dict[tuple[Any, ...], str] = {
    (("joints", "rad", "", False),): "joint_positions",
    (("joints", "rad", "", True),): "joint_deltas",
    (("position", "m", "", True), ("rotation", "rad", "euler_xyz", True)): "delta_euler",
}
_STATES = ("observation.state", "observation/state", "state")


def source_name(episode: Track) -> str:
    """Without the folders above it, which tell of the user's machine. A TFDS folder is named by its version."""
    path = PurePosixPath(episode.row["source_file"])
    return f"{path.parent.name}/{path.name}" if re.fullmatch(r"\d+\.\d+\.\d+", path.name) else path.name


def source(episode: Track) -> dict[str, Any]:
    return {
        "collection": episode.collection,
        "episode_index": int(episode.index),
        "episode_id": episode.id,
        "revision": episode.revision,
        **({"recorded_frames": str(episode.view)} if episode.view else {}),
        **({"corrections": dict(episode.stored.named)} if episode.stored.named else {}),
        "source_file": source_name(episode),
        **{name: episode.row[name] for name in ("source_demo", "source_format", "success")},
    }


def provenance(selection: Tracks, options: Options, plan: Plan, notes: Sequence[str]) -> dict[str, Any]:
    distinct: dict[tuple[tuple[str, str], ...], int] = {}
    sources = [
        {
            "exported_index": entry.number,
            "exported_frames": entry.length,
            **({"first_frame": first} if (first := entry.episode.usable.start) > 0 else {}),
            "split": entry.split,
            **source(entry.episode),
            "conventions": distinct.setdefault(tuple(finding.conventions.items()), len(distinct)),
        }
        for entry, finding in zip(plan.entries, plan.findings, strict=True)
    ]
    timing = sole(dict(used)["observation"] for used in distinct)
    facts = {
        "robot": sole(episode.row["robot"] for episode in plan.episodes),
        "observation_timing": timing and timing.replace(" its ", "_"),
    }
    return origin(selection) | {
        "options": asdict(options),
        "notes": list(notes),
        "fps": plan.fps,
        "statistics_of": plan.trained,
        "features": {key: feature.meaning for key, feature in plan.features.items() if feature.meaning},
        "columns": {key: feature.names for key, feature in plan.features.items() if feature.names},
        # With these two, ingesting the export finds its signals.
        "signals": dict(_signals(plan)),
        "facts": {name: value for name, value in facts.items() if value},
        "conventions": [dict(used) for used in distinct],
        "episodes": sources,
    }


def sole(values: Iterable[Value]) -> Value | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _actions(parts: Sequence[Part]) -> Iterator[tuple[str, str]]:
    """Each arm's, where its columns are all of one known kind."""
    for arm, group in groupby(parts, lambda part: part.arm):
        own, prefix = list(group), f"{arm}." * bool(arm)
        moving = tuple(
            (part.role, part.unit, part.form, part.relative)
            for part in own
            if part.role not in ("gripper", "padding")
        )
        columns = f"action[{own[0].start}:{own[-1].stop}]"
        if own[0].role == "base":
            yield "base_command", columns
        elif kind := _KINDS.get(moving):
            yield f"{prefix}action", f"{columns}:{kind}"
            for part in (part for part in own if part.ends):
                yield (
                    f"{prefix}gripper_command",
                    "action[{}]:closed={:g},open={:g}".format(part.start, *part.ends or ()),
                )


def _signals(plan: Plan) -> Iterator[tuple[str, str]]:
    """All episodes agree with the first on the meaning of their features."""
    recorded = plan.episodes[0].signals
    if (
        plan.first.conventions.get("action_source") == "as recorded"
        and not recorded.arms
        and "action" in plan.features
    ):
        if (binding := recorded.bound("action")) and binding.form:
            yield "action", f"action:{binding.form}" + f",turn={binding.turn:g}" * bool(binding.turn)
        grippers = recorded.action_grippers if binding else {}
        for place, ends in grippers.items():
            if ends and len(grippers) == 1:
                yield "gripper_command", f"action[{place}]:closed={ends[0]:g},open={ends[1]:g}"
    elif action := plan.first.columns.get("action"):
        yield from _actions(action.parts)
    for key, column in plan.first.columns.items():
        if "tactile" in key and (signal := _TACTILE.get((key.rsplit("_", 1)[-1], column.values.ndim))):
            yield signal, key
        if column.values.shape[1:] == (6,) and (wrench := _WRENCH.search(key)):
            yield f"{wrench[1]}.wrench" if wrench[1] else "wrench", key
        # Arms of different lengths have different parts.
        if any(finding.features[key].names != column.names for finding in plan.findings):
            continue
        for part in column.parts:
            arm, columns = f"{part.arm}." * bool(part.arm), f"{key}[{part.start}:{part.stop}]"
            match key in _STATES, part.role, part.unit:
                case True, "position", "m":
                    yield f"{arm}ee_position", columns + f":{part.frame}" * (part.frame in ("base", "world"))
                case True, "rotation", _:
                    yield f"{arm}ee_rotation", f"{columns}:{part.form}"
                case True, "joints", "rad":
                    yield f"{arm}joints", columns
                case True, "gripper", "1":
                    yield f"{arm}gripper_opening", f"{columns}:closed=0,open=1"
                case False, "gripper", _ if key == "action" and "gripper 1 open, 0 closed" in column.meaning:
                    yield f"{arm}gripper_command", f"{columns}:closed=0,open=1"
