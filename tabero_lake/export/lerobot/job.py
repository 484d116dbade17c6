"""A LeRobot export from start to end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes.spills import gather
from tabero_lake.episodes.splits import TRAIN
from tabero_lake.episodes.tracks import for_each
from tabero_lake.errors import warn
from tabero_lake.export.carried import LEROBOT, Carried, format_of, with_own_time
from tabero_lake.export.lerobot import metadata
from tabero_lake.export.lerobot.options import LeRobotOptions
from tabero_lake.export.lerobot.softvtbench import softvtbench
from tabero_lake.export.lerobot.standard import standard
from tabero_lake.export.lerobot.versions import VERSIONS, Row
from tabero_lake.export.lerobot.writing import Tally, Writer, timestamps
from tabero_lake.export.pictures import Shot
from tabero_lake.export.plan import Plan, planned
from tabero_lake.export.provenance import provenance
from tabero_lake.export.staging import Kind
from tabero_lake.export.summary import ExportSummary
from tabero_lake.export.survey import listed
from tabero_lake.physics.statistics import as_lists
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track
    from tabero_lake.episodes.tracks import Tracks

# Pushing to the Hub, or pulling from it, leaves the last three.
_ENTRIES = frozenset({"meta", "data", "videos", "images", "README.md", ".gitattributes", ".cache"})
_KIND = Kind("a LeRobot dataset", "meta/info.json", _ENTRIES)
_TIME_TOLERANCE = 1e-4


def export(
    runner: Runner, selection: Tracks, folder: Location, options: LeRobotOptions, force: bool
) -> ExportSummary:
    repo_id = options.repo_id or f"local/{selection.names[0]}"
    options = replace(options, repo_id=repo_id)
    layout = partial(softvtbench, options)
    if options.layout == "standard":
        layout = partial(standard, with_own_time(selection, options))
    with planned(runner, selection, folder, _KIND, options, layout, force=force, needs_rate=True) as plan:
        assert plan.fps
        stage, version, tasks = plan.stage, VERSIONS[options.codebase_version], _tasks(plan)
        videos = _videos(plan, options)
        writer = Writer(
            options, plan.fps, {task: number for number, task in enumerate(tasks)}, videos, _annotations(plan)
        )
        _warn_if_too_long(plan, options.codebase_version == "v2.1", bool(videos))
        runs = plan.runs(sum(one.nbytes for one in writer.stored(plan.features).values()))

        # The numbers come first, so that a refusal does not wait for the videos.
        written = [episode for run in plan.write(runs, writer.frames, "Writing frames") for episode in run]
        footage: list[dict[str, Any]] = [{}] * len(plan.entries)
        if videos:
            footage = stage.map(runner, writer.film, plan.entries, "Writing videos")
        cameras = [episode["stills"] | filmed for episode, filmed in zip(written, footage, strict=True)]
        rows = [
            Row(one.number, one.first_frame, one.length, written[one.number]["tasks"]) for one in plan.entries
        ]
        stage.map(
            runner,
            writer.describe,
            [(run.number, rows[run.span], cameras[run.span]) for run in runs],
            "Describing",
        )

        statistics = gather(runner, writer.stored(plan.features), plan.spills(runs))
        counted = [episode for run in runs if run.counted for episode in cameras[run.span]]
        for key in cameras[0]:
            statistics[key] = sum((Tally.from_json(one[key]["tally"]) for one in counted), Tally()).statistics
        info = metadata.info(plan, options, writer.declared(plan.features), len(tasks), footage)
        info |= version.finish(stage, tasks, len(plan.entries), len(runs), videos)
        if modality := metadata.modality(plan, options, videos):
            stage.write_json("meta/modality.json", modality)
        notes = tuple(_notes(plan))
        copied = {
            "videos_copied_unchanged": {key: sum(one[key]["copied"] for one in footage) for key in videos}
        }
        stage.write_json("meta/stats.json", as_lists(statistics))
        stage.write_json("meta/provenance.json", provenance(selection, options, plan, notes) | copied)
        stage.write_json(_KIND.marker, info)
    return plan.summary(folder, f"LeRobot {options.codebase_version}", options.layout, repo_id, notes)


def _videos(plan: Plan, options: LeRobotOptions) -> list[str]:
    """The other pictures are PNGs within the data files, as softvtbench wants and as some datasets came."""
    if options.layout != "standard":
        return []
    keeps_stills = format_of(plan.entries[0].episode) == LEROBOT and not options.reencode
    views = plan.first.pictures.items()
    return [key for key, view in views if isinstance(view, Shot) and (view.camera.video or not keeps_stills)]


def _annotations(plan: Plan) -> list[str]:
    first = plan.entries[0].episode
    return (
        [key for key in Carried(first, LEROBOT).annotations if key in plan.features]
        if format_of(first)
        else []
    )


def _tasks(plan: Plan) -> list[str]:
    """Every text that a frame refers to. A dataset's own table comes first, so that its numbers stay."""
    carried = [entry.episode for entry in plan.entries if format_of(entry.episode)]
    sources = {episode.stored.source.extras.digest: episode for episode in carried}
    tables = [Carried(episode, LEROBOT).document("tasks") for episode in sources.values()]
    own = [table[number] for table in tables for number in sorted(table, key=int)]
    used = [text for texts in for_each(plan.runner, _own_texts, carried, "Listing tasks") for text in texts]
    return list(dict.fromkeys([*own, *(entry.task for entry in plan.entries), *used]))


def _own_texts(episode: Track) -> list[str]:
    return Carried(episode, LEROBOT).texts()


def _notes(plan: Plan) -> Iterator[str]:
    yield from plan.conversion_notes()
    if deep := [key for key, one in plan.features.items() if one.is_numeric and len(one.shape) > 1]:
        yield (
            f"LeRobot trains on features with several axes, such as {deep[0]}, but its tools that split, delete "
            "episodes, recompute statistics or resume recording fail on them; for those, export with --flatten"
        )
    if len(plan.splits) > 1 and (train := plan.splits.get(TRAIN)):
        yield (
            f"LeRobot loads all splits unless it is told otherwise; train with episodes=list(range({len(train)})). "
            "The statistics are of those episodes"
        )


def _warn_if_too_long(plan: Plan, checks_steps: bool, has_videos: bool) -> None:
    """Timestamps are float32, which after 17 minutes is coarser than the readers' default tolerance."""
    fps = plan.fps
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
