"""Which MP4s belong to which episode: those that a dataset declares, or those that are named after a demo."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from tabero_lake.errors import Refusal, warn
from tabero_lake.runtime.video import VideoReader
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


def count_frames(video: VideoSource) -> int:
    """0 if it cannot be read."""
    with suppress(Refusal, OSError), files.place(video.path).open() as file, VideoReader(file) as reader:
        return reader.info.frames
    return 0


def pairings(
    homes: list[str],
    adapter: Adapter,
    episodes: Mapping[int, Recorded],
    in_order: bool = False,
    frames_of: Callable[[VideoSource], int] = count_frames,
) -> Iterator[Pairing]:
    """For each episode of one source that should have videos. `homes` are where it and its copies were found.

    `in_order` is the user's word that the demos were stored in the order of their videos.
    """
    if files.is_spooled(homes[0]):
        return
    if homes[0].endswith(".zip") or not files.is_file(homes[0]):
        yield from _declared(homes, episodes)
        return
    tasks: dict[tuple[str, ...], dict[int, Recorded]] = defaultdict(dict)
    for index, record in episodes.items():
        tasks[tuple(adapter.video_folder_names(Path(homes[0]), record.facts))][index] = record
    for names, records in tasks.items():
        if names and (folder := _video_folder(homes, names)):
            yield from _by_number(folder, records, in_order, frames_of)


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
            warn(f"{home}: its videos were not looked at, and count as missing: {error}")
            found |= {index: found[index] for index in episodes}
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


def _by_number(
    folder: str, episodes: Mapping[int, Recorded], in_order: bool, frames_of: Callable[[VideoSource], int]
) -> Iterator[Pairing]:
    """Tabero's replay numbers the successes as they end, while the videos keep their source demo's number."""
    by_number, names = _list_videos(folder)
    matches = {index: _DEMO_NUMBER.fullmatch(record.demo) for index, record in episodes.items()}
    numbers = {index: int(match[1]) for index, match in matches.items() if match}
    count = max(numbers.values(), default=-1) + 1
    successes = sorted(number for number, videos in by_number.items() if not names.isdisjoint(videos))
    failure = marked = min(by_number.keys() - set(successes), default=count)
    if max(successes, default=0) >= count:
        # The videos of failed replays may have been deleted.
        failure = min(marked, next((k for k, number in enumerate(successes) if k != number), count))
    replayed = all(record.short_attrs.keys() <= _REPLAY_ATTRIBUTES for record in episodes.values())
    shifted = successes != sorted(numbers.values()) and successes != list(range(count))
    videos, guessed = [by_number[number] for number in successes], False
    if shifted and len(successes) == count and (replayed or marked < count):
        by_number, guessed = dict(enumerate(videos)), True
    elif shifted and replayed and max(successes, default=0) > failure < count:
        by_number, guessed = {number: each for number, each in by_number.items() if number <= failure}, True
    if guessed or replayed:
        steps = {number: episodes[index].num_frames for index, number in numbers.items()}
        by_number = _by_length(by_number, videos, steps, guessed and not in_order, cache(frames_of))
    for index in episodes:
        yield Pairing(index, by_number.get(numbers.get(index, -1), {}), names)


def _by_length(
    by_number: dict[int, Named],
    videos: list[Named],
    steps: dict[int, int],
    guessed: bool,
    frames_of: Callable[[VideoSource], int],
) -> dict[int, Named]:
    """A length that only one demo and one replay's videos have settles their pairing."""

    def length(named: Named) -> int:
        return next(filter(None, map(frames_of, named.values())), 0)

    of_length = defaultdict(list)
    for each in videos:
        of_length[length(each)].append(each)
    filmed, recorded = Counter(map(length, videos)), Counter(steps.values())
    misfits = [n for n in steps if n in by_number and length(by_number[n]) != steps[n]]
    swapped = not {steps[n] for n in misfits}.isdisjoint(length(by_number[n]) for n in misfits)
    # Otherwise some videos are cut or run over, and might have another demo's length by chance.
    telling = filmed <= recorded or recorded <= filmed
    if not guessed and not (swapped and telling):
        return by_number
    found = {}
    for number, frames in sorted(steps.items()):
        own = by_number.get(number, {})
        if telling and filmed[frames] == recorded[frames] and (swapped or filmed[frames] == 1):
            own = of_length[frames].pop(0)
        sure = telling and filmed[frames] == recorded[frames] == 1
        found[number] = {name: video._replace(guessed=not sure) for name, video in own.items()}
    return found
