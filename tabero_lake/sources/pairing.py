"""Which MP4s belong to which episode: those that a dataset declares, or those that are named after a demo."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tabero_lake.errors import warn
from tabero_lake.sources import files
from tabero_lake.sources.adapters.base import Adapter, Facts
from tabero_lake.sources.container import READ_ERRORS, VideoSource
from tabero_lake.sources.opening import open_container

FAILED = "failed_"
_FILE_NAME = re.compile(r"(?:videos|tactile_outputs)/((?i:demo|failed))_([0-9]+)_(\w{1,100})\.(?i:mp4)")
_DEMO_NUMBER = re.compile(r"demo_([0-9]+)")
_REPLAY_ATTRIBUTES = {"num_samples", "success", "seed"}

Named = dict[str, VideoSource]


class Pairing(NamedTuple):
    episode: int
    found: Named
    expected: set[str]


class Recorded(Protocol):
    """What pairing needs to know of an episode."""

    @property
    def demo(self) -> str: ...
    @property
    def num_frames(self) -> int: ...
    @property
    def facts(self) -> Facts: ...
    @property
    def short_attrs(self) -> dict[str, Any]: ...


def pairings(homes: list[str], adapter: Adapter, episodes: Mapping[int, Recorded]) -> Iterator[Pairing]:
    """For each episode of one source that should have videos. `homes` are where it and its copies were found."""
    if homes[0].endswith(".zip") or not files.is_file(homes[0]):
        yield from _declared(homes, episodes)
        return
    tasks: dict[tuple[str, ...], dict[int, Recorded]] = defaultdict(dict)
    for index, record in episodes.items():
        tasks[tuple(adapter.video_folder_names(Path(homes[0]), record.facts))][index] = record
    for names, records in tasks.items():
        if names and (folder := _video_folder(homes, names)):
            yield from _by_number(folder, records)


def _declared(homes: list[str], episodes: Mapping[int, Recorded]) -> Iterator[Pairing]:
    """A copy of the dataset may have videos that the first one lacks."""
    found: dict[int, dict[str, VideoSource | None]] = defaultdict(dict)
    for home in homes:
        try:
            with open_container(home) as container:
                for index, record in episodes.items():
                    for name, video in container.videos(record.demo, record.num_frames).items():
                        found[index][name] = found[index].get(name) or video
        except READ_ERRORS as error:
            warn(f"{home}: its videos were not looked at: {error}")
    for index, videos in found.items():
        yield Pairing(index, {name: video for name, video in videos.items() if video}, set(videos))


def _video_folder(homes: list[str], names: tuple[str, ...]) -> str | None:
    # replayed_demos/ or the file may be a symbolic link, with the videos beside either end of it.
    beside = [files.parent(path) for home in homes for path in (home, files.resolved(home))]
    tops = dict.fromkeys(
        f"{top}/video_datasets" for folder in beside for top in (files.parent(folder), folder)
    )
    folders = [f"{top}/{name}" for top in tops for name in names if "/" not in name]
    # Where only other tasks have videos, this task's are missing.
    return next(filter(files.exists, folders), None) or next(
        (folder for folder in folders if files.exists(files.parent(folder))), None
    )


def _list_videos(folder: str) -> tuple[dict[int, Named], set[str]]:
    """Each number's videos by name, and the names that any demo of the task has."""
    by_number: dict[int, Named] = defaultdict(dict)
    for file, (_, stamp) in sorted(files.listing(folder).items(), key=lambda item: (item[0][0] != "v", item)):
        if match := _FILE_NAME.fullmatch(file):
            kind = "depth" if match[3].endswith("_depth") else "rgb"
            name = FAILED * (match[1].lower() == "failed") + match[3]
            by_number[int(match[2])][name] = VideoSource(f"{folder}/{file}", stamp, kind=kind)
    names = {name for videos in by_number.values() for name in videos if not name.startswith(FAILED)}
    return dict(by_number), names


def _by_number(folder: str, episodes: Mapping[int, Recorded]) -> Iterator[Pairing]:
    """Tabero's replay numbers only the successes in its HDF5, while the videos keep their source demo's number."""
    by_number, names = _list_videos(folder)
    matches = {index: _DEMO_NUMBER.fullmatch(record.demo) for index, record in episodes.items()}
    numbers = {index: int(match[1]) for index, match in matches.items() if match}
    count = max(numbers.values(), default=-1) + 1
    successes = sorted(number for number, videos in by_number.items() if not names.isdisjoint(videos))
    failure = min(by_number.keys() - set(successes), default=count)
    replayed = all(record.short_attrs.keys() <= _REPLAY_ATTRIBUTES for record in episodes.values())
    shifted = successes != sorted(numbers.values()) and successes != list(range(count))
    if shifted and len(successes) == count and (replayed or failure < count):
        warn(
            f"{folder}: failed replays have shifted the numbers, so the k-th video is paired with demo k; that "
            "holds if the replay ran one environment"
        )
        by_number = dict(enumerate(by_number[number] for number in successes))
    elif shifted and replayed and max(successes, default=0) > failure < count:
        warn(
            f"{folder}: replay {failure} failed, and {len(successes)} videos do not fit {count} demos, so those "
            f"after it are not paired; complete the folder"
        )
        by_number = {number: videos for number, videos in by_number.items() if number <= failure}
    for index in episodes:
        yield Pairing(index, by_number.get(numbers.get(index, -1), {}), names)
