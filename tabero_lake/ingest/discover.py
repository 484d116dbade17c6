"""Finds the recordings and datasets below the paths that a user gave."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tabero_lake.errors import Refusal
from tabero_lake.ingest.report import Outcome, Status
from tabero_lake.model.text import natural_key
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.location import Location
from tabero_lake.sources import files
from tabero_lake.sources.logs.parts import LOG_NAME
from tabero_lake.sources.memory import spool_episode

RECORDING_SUFFIXES = (".hdf5", ".h5", ".hdf", ".he5", ".npz", ".zarr.zip")


class Found(NamedTuple):
    """`path` is as it was found, which is where its name and its videos are; `resolved` identifies it."""

    path: str
    resolved: str
    expected: bool  # named by the user or by its suffix as a recording, so failing to read it is an error


@dataclass
class Discovery:
    candidates: list[Found] = field(default_factory=list)
    videos: list[Found] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)


def discover(paths: Sequence[PathLike], own_folders: Sequence[str]) -> Discovery:
    found, given = Discovery(), [os.fspath(path) for path in paths]
    visited = set(map(files.resolved, own_folders)) - set(map(files.resolved, given))
    below = {
        file
        for path in given
        for file in (_objects if files.is_remote(path) else _walk)(path, visited, found.outcomes)
    }
    if not below and not found.outcomes:
        found.outcomes += [Outcome(path, None, "skipped", "the folder holds no files") for path in given]
    datasets = _datasets(below)
    loose = {file for file in below if not _is_member(file, datasets)}
    loose -= {files.sidecar(file) for file in loose} - set(given)
    loose -= _later_parts(loose)
    seen: dict[str, str] = {}
    named = {*given, *datasets}
    for path in sorted(loose | set(datasets), key=lambda path: (natural_key(path), path)):
        expected = path in named or path.lower().endswith(RECORDING_SUFFIXES) or bool(LOG_NAME.search(path))
        entry = Found(path, files.resolved(path), expected)
        if reason := _junk(Path(path).name):
            found.outcomes.append(Outcome(path, None, "skipped", reason))
        elif path not in datasets and (reason := _why_not_a_file(path)):
            status: Status = "refused" if entry.expected else "skipped"
            found.outcomes.append(Outcome(path, None, status, reason))
        elif seen.setdefault(entry.resolved, path) != path:
            found.outcomes.append(Outcome(path, None, "skipped", f"another path to {seen[entry.resolved]}"))
        else:
            (found.videos if path.lower().endswith(".mp4") else found.candidates).append(entry)
    return found


def from_memory(
    episodes: Iterable[Any], job: Location, signals: Collection[str], held: Collection[str]
) -> Discovery:
    """Each episode is spooled as it comes, and is then a source of its own, whose path is its digest."""
    found, seen = Discovery(), Counter[str]()
    for number, episode in enumerate(episodes):
        place = f"{files.MEMORY}{number}"
        try:
            path = spool_episode(episode, job, signals)
        except Refusal as error:
            found.outcomes.append(Outcome(place, None, "refused", str(error)))
            continue
        seen[path] += 1
        # Two rollouts may fail in the very same way. Unless they say which they are, they are two trials.
        is_trial = "success" in episode and not {"seed", "episode"} & episode.keys()
        if seen[path] > 1 and is_trial and path not in held:
            path = spool_episode({**episode, "repeat": seen[path]}, job, signals)
        elif seen[path] > 1:
            found.outcomes.append(Outcome(place, None, "skipped", "the same episode as an earlier one"))
            continue
        found.candidates.append(Found(place, path, True))
    return found


def _later_parts(paths: set[str]) -> set[str]:
    """The files that are read with the first part of a split log."""
    taken: set[str] = set()
    for log in sorted(map(files.resolved, filter(LOG_NAME.search, paths)), key=natural_key):
        taken.update(() if log in taken else files.companions(log))
    return {path for path in paths if files.resolved(path) in taken} if taken else taken


def _datasets(paths: Iterable[str]) -> dict[str, files.Dataset]:
    """Many programs write a features.json, so that one counts only beside a dataset_info.json or a shard."""
    paths = set(paths)
    with_shards = {
        files.parent(path) for path in paths if ".tfrecord" in path or path.endswith("/dataset_info.json")
    }
    marked = (
        (path.removesuffix(f"/{kind.mark}"), kind)
        for kind in reversed(files.DATASETS)
        for path in paths
        if path.endswith(f"/{kind.mark}")
    )
    return {
        folder: kind
        for folder, kind in marked
        if kind is not files.RLDS or folder in with_shards
        if kind is not files.ROSBAG or files.is_marked(folder, kind)
    }


def _is_member(path: str, datasets: dict[str, files.Dataset]) -> bool:
    folder = path
    while datasets and (folder := folder.rpartition("/")[0]):
        if folder in datasets:
            return bool(datasets[folder].members.fullmatch(path[len(folder) + 1 :]))
    return False


def _walk(path: str, visited: set[str], outcomes: list[Outcome]) -> Iterator[str]:
    """Follows symbolic links, and enters each real folder once."""
    if not Path(path).is_dir():
        yield path
        return
    if (resolved := os.path.realpath(path)) in visited:
        return
    visited.add(resolved)
    try:
        children = list(os.scandir(path))
    except OSError as error:
        outcomes.append(Outcome(path, None, "refused", f"cannot list the folder: {error.strerror}"))
        return
    yield from (child.path for child in children if child.is_file(follow_symlinks=False))
    others = [child for child in children if not child.is_file(follow_symlinks=False)]
    for child in sorted(others, key=lambda child: (natural_key(child.name), child.name)):
        if _is_hidden(child.name) and Path(child.path).is_dir():
            outcomes.append(Outcome(child.path, None, "skipped", "a hidden folder"))
        else:
            yield from _walk(child.path, visited, outcomes)


def _objects(url: str, own_folders: set[str], outcomes: list[Outcome]) -> Iterator[str]:
    if files.is_file(url):
        yield url
        return
    if not (names := files.listing(url)):
        outcomes.append(Outcome(url, None, "refused", "it does not exist"))
    inner = tuple(f"{folder}/" for folder in own_folders if folder.startswith(f"{url}/"))
    yield from (path for name in names if not (path := f"{url}/{name}").startswith(inner))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _why_not_a_file(path: str) -> str | None:
    if files.is_remote(path) or Path(path).is_file():
        return None
    if Path(path).exists():
        return "not a regular file"
    return "a broken link" if Path(path).is_symlink() else "it does not exist"


def _junk(name: str) -> str | None:
    if name.startswith("._"):
        return "macOS metadata"
    if name.lower().endswith((".tmp.npz", ".tmp", ".part", ".incomplete", ".crdownload")):
        return "a temporary file of an unfinished write"
    return None
