"""Pairs MP4s with their demos by number, and copies them into the lake still encoded."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tabero_lake.errors import warn
from tabero_lake.ingest.discover import stamp
from tabero_lake.ingest.draft import Draft
from tabero_lake.ingest.report import Outcome
from tabero_lake.ingest.scan import CHANGED_WHILE_READ
from tabero_lake.model.videos import Video
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.runtime.video import VideoInfo, VideoReader
from tabero_lake.sources import limits
from tabero_lake.sources.adapters import ADAPTERS
from tabero_lake.sources.container import DEMO_NAME, Refusal
from tabero_lake.store.checksums import digest

FAILED = "failed_"
_FILE_NAME = re.compile(r"(demo|failed)_([0-9]+)_(\w{1,100})\.mp4", re.IGNORECASE)
_VIDEOS_PER_TASK = 16


class _Copy(NamedTuple):
    episode: int
    name: str
    source: str
    steps: int
    earlier: Video | None
    folder: Location
    file: str


def attach_videos(draft: Draft, folder: Location, version: str, runner: Runner) -> dict[str, Outcome]:
    """Update the draft's episodes. Returns what became of each video, by its resolved path."""
    outcomes, copies = {}, []
    listing = cache(_list_videos)
    folders: dict[tuple[object, ...], Path | None] = {}
    expected: dict[int, set[str]] = {}
    for index, record in enumerate(draft.records.episodes):
        if record.source not in draft.found_at or not (demo := DEMO_NAME.fullmatch(record.demo)):
            continue
        if (task := (record.source, record.facts.get("suite"), record.facts.get("task_id"))) not in folders:
            adapter = ADAPTERS[draft.records.sources[record.source].format]
            folders[task] = adapter.video_folder(Path(draft.found_at[record.source]), record.facts)
        if (video_folder := folders[task]) is None:
            continue
        by_demo, expected[index] = listing(video_folder)
        listed = by_demo.get(int(record.demo.split('_')[1]), {})
        _forget_mended_failures(draft, index, listed)
        for name, source in listed.items():
            if source in outcomes:
                warn(
                    f"{source} fits demos of two files, and is paired with both; keep one file per task folder"
                )
            outcomes[source] = Outcome(source, None, "unchanged")
            earlier = record.videos.get(name)
            if earlier is None or (earlier.source, earlier.stamp) != (source, stamp(source)):
                file = f"{version}/videos/{index}/{name}.mp4"
                copies.append(_Copy(index, name, source, record.num_frames, earlier, folder, file))

    runs = batches(copies, [1] * len(copies), _VIDEOS_PER_TASK)
    results = [result for run in runner.map(_copy_all, runs, "Copying videos") for result in run]
    for copy, result in zip(copies, results, strict=True):
        if isinstance(result, str):
            outcomes[copy.source] = Outcome(copy.source, None, "refused", result)
            continue
        record = draft.records.episodes[copy.episode]
        videos = record.videos | {copy.name: result}
        if copy.earlier and copy.earlier.digest == result.digest:
            # It was moved, so results stay current.
            draft.records.episodes[copy.episode] = replace(record, videos=videos)
        else:
            draft.revise(copy.episode, videos=videos)
            outcomes[copy.source] = Outcome(
                copy.source, None, "ingested", "" if result.status == "ok" else result.status
            )
    for index, names in expected.items():
        record = draft.records.episodes[index]
        if (missing := _missing(names, record.videos)) != record.missing_videos:
            draft.revise(index, missing_videos=missing)
    return outcomes


def _forget_mended_failures(draft: Draft, index: int, listed: Collection[str]) -> None:
    """A replay that was run again with success takes the place of the failed one."""
    videos = draft.records.episodes[index].videos
    kept = {name: video for name, video in videos.items() if not name.startswith(FAILED)}
    if kept != videos and listed and not any(name.startswith(FAILED) for name in listed):
        draft.revise(index, videos=kept)


def _missing(expected: set[str], held: Collection[str]) -> tuple[str, ...]:
    def stream(name: str) -> str:
        return name.removeprefix(FAILED).replace("_tactile_rgb", "_markers_rgb")

    if not expected and not held:
        return ("all videos",)
    return tuple(sorted(set(map(stream, expected)) - set(map(stream, held))))


def _list_videos(folder: Path) -> tuple[dict[int, dict[str, str]], set[str]]:
    """Each demo's videos by name, and the names that any demo of the task has."""
    by_demo: dict[int, dict[str, str]] = defaultdict(dict)
    names = set()
    for file in (*sorted(folder.glob("videos/*")), *sorted(folder.glob("tactile_outputs/*"))):
        if (match := _FILE_NAME.fullmatch(file.name)) and file.is_file():
            failed = match[1].lower() == "failed"
            by_demo[int(match[2])][FAILED * failed + match[3]] = os.path.realpath(file)
            if not failed:
                names.add(match[3])
    return by_demo, names


def _copy_all(copies: list[_Copy]) -> list[Video | str]:
    """Worker side. A text says why a video was refused."""
    return [_copy(copy) for copy in copies]


def _copy(copy: _Copy) -> Video | str:
    try:
        before = stamp(copy.source)
        if Path(copy.source).stat().st_size > limits.VIDEO_BYTES:
            return f"past the limit of {limits.VIDEO_BYTES:,} bytes in one video"
        data = Path(copy.source).read_bytes()
        if stamp(copy.source) != before:
            return CHANGED_WHILE_READ
    except OSError as error:
        return f"unreadable: {error.strerror}"
    if copy.earlier and copy.earlier.digest == digest(data):
        # One that was merely touched is no reason for a new version.
        moved = copy.earlier.source != copy.source
        return copy.earlier._replace(source=copy.source, stamp=before) if moved else copy.earlier
    try:
        with VideoReader(io.BytesIO(data)) as reader:
            info = reader.info
        status = "ok" if info.frames == copy.steps else "wrong_length"
    except Refusal:
        info, status = VideoInfo(0, 0, 0, "", None), "unreadable"
    (copy.folder / copy.file).write(data)
    status = "failed" if copy.name.startswith(FAILED) else status
    return Video(status, *info, copy.file, digest(data), copy.source, before)
