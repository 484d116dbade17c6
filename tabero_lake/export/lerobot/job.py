"""A LeRobot export from start to end."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tabero_lake.episodes.splits import TRAIN
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, for_each
from tabero_lake.errors import Unsupported
from tabero_lake.export.carried import LEROBOT, Carried, format_of, with_own_time
from tabero_lake.export.clips import Losses
from tabero_lake.export.interfaces import write_interfaces
from tabero_lake.export.lerobot import metadata, tables
from tabero_lake.export.lerobot.options import LeRobotOptions
from tabero_lake.export.lerobot.softvtbench import softvtbench
from tabero_lake.export.lerobot.standard import standard
from tabero_lake.export.lerobot.tally import Tally
from tabero_lake.export.lerobot.versions import VERSIONS, Row
from tabero_lake.export.lerobot.writing import Writer, timestamps
from tabero_lake.export.pictures import Shot
from tabero_lake.export.plan import Plan, Run, planned
from tabero_lake.export.provenance import provenance
from tabero_lake.export.staging import Kind
from tabero_lake.export.summary import ExportSummary
from tabero_lake.export.survey import listed
from tabero_lake.physics.statistics import as_lists
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location

# Pushing to the Hub, or pulling from it, leaves the last three.
_ENTRIES = frozenset({"meta", "data", "videos", "images", "README.md", ".gitattributes", ".cache"})
_KIND = Kind("a LeRobot dataset", "meta/info.json", _ENTRIES)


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
        numbers = {task: number for number, task in enumerate(tasks)}
        own = Carried(plan.episodes[0], LEROBOT)
        annotations = [key for key in own.annotations if key in plan.features]
        writer = Writer(options, plan.fps, numbers, videos, annotations, _flattens(own, options))
        _check_lengths(plan, options.tolerance_s, options.is_v2, bool(videos))
        further = _tables(plan, options)
        runs = plan.runs(sum(one.nbytes for one in writer.stored(plan.features).values()))

        # The numbers come first, so that a refusal does not wait for the videos.
        written = [episode for run in plan.write(runs, writer.frames, "Writing frames") for episode in run]
        footage = _film(plan, writer) if videos else [{}] * len(plan.entries)
        cameras = [episode["stills"] | filmed for episode, filmed in zip(written, footage, strict=True)]
        types = tables.note_types([episode["notes"] for episode in written])
        rows = [
            Row(one.number, one.first_frame, one.length, told["tasks"], told["notes"], types)
            for one, told in zip(plan.entries, written, strict=True)
        ]
        # The v2.1 reader makes a dataset's statistics of those of its episodes.
        described = bool(plan.trained) or not options.is_v2
        parts = [(run.number, described, rows[run.span], cameras[run.span]) for run in runs]
        stage.map(runner, writer.describe, parts, "Describing")

        if plan.trained:
            stage.write_json("meta/stats.json", _statistics(plan, writer, runs, cameras))
        for name, content in further.items():
            with stage.opened(stage.folder / name) as file:
                file.write(content)
        info = metadata.info(plan, options, writer.declared(plan.features), len(tasks), footage)
        info |= version.finish(stage, tasks, len(plan.entries), len(runs), videos)
        if modality := metadata.modality(plan, options, videos):
            stage.write_json("meta/modality.json", modality)
        notes = (
            *_notes(plan, writer),
            *write_interfaces(selection, plan, writer.declared(plan.features), "meta", options),
        )
        copied = {
            "videos_copied_unchanged": {key: sum(one[key]["copied"] for one in footage) for key in videos}
        }
        stage.write_json("meta/provenance.json", provenance(selection, options, plan, notes) | copied)
        stage.write_json(_KIND.marker, info)
    return plan.summary(folder, f"LeRobot {options.codebase_version}", options.layout, repo_id, notes)


def _videos(plan: Plan, options: LeRobotOptions) -> list[str]:
    """The other pictures are within the data files, as softvtbench wants, as depths need and as some datasets came."""
    if options.layout != "standard":
        return []
    keeps_stills = format_of(plan.episodes[0]) == LEROBOT and not options.reencode

    def is_filmed(view: Shot) -> bool:
        if view.camera.kind == "depth":
            return bool(view.quantisation) and not options.is_v2 and not view.is_resized
        return bool(view.camera.video) or not keeps_stills

    return [key for key, view in plan.first.pictures.items() if isinstance(view, Shot) and is_filmed(view)]


def _flattens(own: Carried, options: LeRobotOptions) -> bool:
    """By default where LeRobot's own tools, which are for v3.0, would fail on a shape that is ours to choose."""
    if options.flatten is not None:
        return options.flatten
    return options.layout == "standard" and not (options.is_v2 or own.is_foreign)


def _film(plan: Plan, writer: Writer) -> list[dict[str, Any]]:
    """A camera has one codec in info.json, and LeRobot joins its videos without decoding them. So where they
    differ, those that were copied are encoded too."""
    footage = plan.stage.map(plan.runner, writer.film, plan.entries, "Writing videos")
    if mixed := [key for key in writer.videos if len({tuple(one[key]["form"]) for one in footage}) > 1]:
        again = replace(writer, videos=mixed, options=replace(writer.options, reencode=True))
        copied = [one for one in plan.entries if any(footage[one.number][key]["copied"] for key in mixed)]
        filmed = plan.stage.map(plan.runner, again.film, copied, "Encoding copies")
        for entry, one in zip(copied, filmed, strict=True):
            footage[entry.number] |= one
    return footage


def _statistics(plan: Plan, writer: Writer, runs: list[Run], cameras: list[dict[str, Any]]) -> dict[str, Any]:
    statistics = plan.statistics(writer.stored(plan.features), runs)
    counted = [episode for run in runs if run.counted for episode in cameras[run.span]]
    for key in cameras[0]:
        statistics[key] = writer.statistics(
            sum((Tally.from_json(one[key]["tally"]) for one in counted), Tally())
        )
    if writer.options.is_v2:
        # Only GR00T reads this version's file, and it indexes every entry by column.
        for named in statistics.values():
            del named["count"]
    return as_lists(statistics)


def _datasets(plan: Plan) -> list[Track]:
    """An episode of each dataset that was ingested."""
    return list({one.stored.source.extras.digest: one for one in plan.episodes if format_of(one)}.values())


def _tables(plan: Plan, options: LeRobotOptions) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for episode in _datasets(plan) if options.layout == "standard" else ():
        for name, content in Carried(episode, LEROBOT, Losses(options.leave_out)).tables().items():
            if found.setdefault(name, content) != content:
                raise Unsupported(
                    f"{episode.label} has another {name} than the episodes before it; export their datasets "
                    f"apart, or add --leave-out {name}, and likewise the columns that refer to it"
                )
    return found


def _tasks(plan: Plan) -> list[str]:
    """Every text that a frame refers to. A dataset's own table comes first, so that its numbers stay."""
    carried = list(filter(format_of, plan.episodes))
    theirs = [Carried(episode, LEROBOT).document("tasks") for episode in _datasets(plan)]
    own = [table[number] for table in theirs for number in sorted(table, key=int)]
    used = [text for texts in for_each(plan.runner, _own_texts, carried, "Listing tasks") for text in texts]
    return list(dict.fromkeys([*own, *(entry.task for entry in plan.entries), *used]))


def _own_texts(episode: Track) -> list[str]:
    return Carried(episode, LEROBOT).texts()


def _notes(plan: Plan, writer: Writer) -> Iterator[str]:
    yield from plan.notes()
    features = writer.stored(plan.features).items()
    if deep := [key for key, one in features if one.is_numeric and len(one.shape) > 1]:
        yield (
            f"LeRobot trains on features with several axes, such as {deep[0]}, but its tools that split, delete "
            "episodes, recompute statistics or resume recording fail on them; for those, export with --flatten"
        )
    if len(plan.splits) > 1 and (train := plan.splits.get(TRAIN)):
        yield (
            f"LeRobot loads all splits unless it is told otherwise; train with episodes=list(range({len(train)})). "
            "The statistics are of those episodes"
        )


def _check_lengths(plan: Plan, tolerance: float, checks_steps: bool, has_videos: bool) -> None:
    """Timestamps are float32, which is too coarse for v2.1 after 17 minutes, and for videos after 34."""
    fps = plan.fps
    assert fps
    longest = max(entry.length for entry in plan.entries)
    times = timestamps(longest, fps)
    late = has_videos & (np.abs(times - np.arange(longest) / fps) >= tolerance)
    late[1:] |= checks_steps & (np.abs(np.diff(times) - 1 / fps) > tolerance)
    if long := [entry.episode for entry in plan.entries if late[: entry.length].any()]:
        raise Unsupported(
            f"{listed(long)}: after {late.argmax() / fps / 60:.0f} minutes, LeRobot's float32 timestamps are too "
            f"coarse for its reader; export parts with --during, or add --tolerance-s {0.25 / fps:.3g} and open "
            "the dataset with that tolerance_s"
        )
