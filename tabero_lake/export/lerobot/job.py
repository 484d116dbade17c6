"""A LeRobot export from start to end."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes.columns import Feature
from tabero_lake.episodes.spills import gather
from tabero_lake.errors import warn
from tabero_lake.export.lerobot.options import LeRobotOptions
from tabero_lake.export.lerobot.softvtbench import softvtbench
from tabero_lake.export.lerobot.standard import standard
from tabero_lake.export.lerobot.tables import BOOKKEEPING
from tabero_lake.export.lerobot.versions import FILES_PER_CHUNK, VERSIONS
from tabero_lake.export.lerobot.writing import Batch, Footage, Tally, timestamps, write_data, write_videos
from tabero_lake.export.plan import Plan, planned
from tabero_lake.export.staging import Kind
from tabero_lake.export.summary import ExportSummary
from tabero_lake.export.survey import listed
from tabero_lake.physics.statistics import as_lists
from tabero_lake.runtime.cluster import Runner

if TYPE_CHECKING:
    from tabero_lake.episodes.selection import Selection

# Pushing to the Hub, or pulling from it, leaves the last three.
_ENTRIES = frozenset({"meta", "data", "videos", "images", "README.md", ".gitattributes", ".cache"})
_KIND = Kind("a LeRobot dataset", "meta/info.json", _ENTRIES)
_ROBOTS = {"tabero": "panda", "libero": "panda", "eden": "eden"}
_TIME_TOLERANCE = 1e-4


def export(
    runner: Runner, selection: Selection, folder: Path, options: LeRobotOptions, force: bool
) -> ExportSummary:
    repo_id = options.repo_id or f"local/{selection.names[0]}"
    options = replace(options, repo_id=repo_id)
    layout = partial(standard if options.layout == "standard" else softvtbench, options)
    version = VERSIONS[options.codebase_version]
    with planned(runner, selection, folder, _KIND, options, layout, force=force, needs_rate=True) as plan:
        target, entries = plan.target, plan.entries
        features = target.features | BOOKKEEPING
        cameras = [key for key, feature in features.items() if feature.is_picture]
        videos = cameras if options.layout == "standard" else []
        _warn_if_too_long(plan, options.codebase_version == "v2.1", bool(videos))

        footage: list[dict[str, Footage]] = [{}] * len(entries)
        if videos:
            film = partial(write_videos, target, version, options.reencode)
            footage = runner.map(film, entries, label="Writing videos")
        batches = [
            Batch(
                number, run, [{key: one.tally for key, one in footage[entry.number].items()} for entry in run]
            )
            for number, run in enumerate(
                plan.files(sum(features[key].nbytes for key in features.keys() - videos))
            )
        ]
        written = runner.map(partial(write_data, target, version), batches, label="Writing frames")
        statistics = gather(runner, features, [spills for spills, _ in written])
        statistics |= {
            key: sum((tallies[key] for _, tallies in written), Tally()).statistics for key in cameras
        }

        info = _info(plan, options, footage) | version.finish(plan, len(batches), videos)
        copied = {key: sum(episode[key].copied for episode in footage) for key in videos}
        target.stage.write_json("meta/stats.json", as_lists(statistics))
        target.stage.write_json("meta/provenance.json", plan.provenance | {"videos_copied_unchanged": copied})
        target.stage.write_json("meta/info.json", info)
    title = f"LeRobot {options.codebase_version}"
    return ExportSummary(
        folder, title, options.layout, repo_id, len(entries), plan.frames, target.fps, tuple(target.features)
    )


def _info(plan: Plan, options: LeRobotOptions, footage: list[dict[str, Footage]]) -> dict[str, Any]:
    version, fps = VERSIONS[options.codebase_version], plan.target.fps
    rate = int(fps) if fps and fps % 1 == 0 else fps
    features = {key: _declared(feature) for key, feature in (plan.target.features | BOOKKEEPING).items()}
    for key in footage[0]:
        height, width, channels = features[key]["shape"]
        features[key]["dtype"] = "video"
        features[key]["info"] = {
            "video.height": height,
            "video.width": width,
            "video.codec": "h264",
            "video.pix_fmt": Counter(episode[key].pixel_format for episode in footage).most_common(1)[0][0],
            "video.is_depth_map": False,
            "video.fps": rate,
            "video.channels": channels,
            "has_audio": False,
        }
    rows = (entry.episode.row for entry in plan.entries)
    robots = {_ROBOTS.get(row["source_format"], row.get("robot")) for row in rows}
    return {
        "codebase_version": options.codebase_version,
        "robot_type": options.robot_type or (robots.pop() if len(robots) == 1 else None),
        "fps": rate,
        "total_episodes": len(plan.entries),
        "total_frames": plan.frames,
        "total_tasks": len(plan.tasks),
        "splits": {"train": f"0:{len(plan.entries)}"},
        "chunks_size": FILES_PER_CHUNK,
        "data_path": version.data_path,
        "video_path": version.video_path if footage[0] else None,
        "features": features,
    }


def _declared(feature: Feature) -> dict[str, Any]:
    if feature.is_picture:
        return {"dtype": "image", "shape": feature.shape, "names": ["height", "width", "channels"]}
    dtype = feature.dtype if feature.is_numeric else "string"
    return {"dtype": dtype, "shape": feature.shape or (1,), "names": feature.names}


def _warn_if_too_long(plan: Plan, checks_steps: bool, has_videos: bool) -> None:
    """Timestamps are float32, which after 17 minutes is coarser than the readers' default tolerance."""
    fps = plan.target.fps
    assert fps
    longest = max(entry.length for entry in plan.entries)
    times = timestamps(longest, fps)
    late = has_videos & (np.abs(times - np.arange(longest) / fps) >= _TIME_TOLERANCE)
    late[1:] |= checks_steps & (np.abs(np.diff(times) - 1 / fps) > _TIME_TOLERANCE)
    if long := [entry.episode for entry in plan.entries if late[: entry.length].any()]:
        warn(
            f"{listed(long)}: too long for LeRobot's float32 timestamps to stay within its default "
            f"tolerance; open the dataset with tolerance_s={0.25 / fps:.3g}"
        )
