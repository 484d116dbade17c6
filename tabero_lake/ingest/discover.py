"""Finds the files below the paths that a user gave."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tabero_lake.ingest.report import Outcome, Status
from tabero_lake.model.text import natural_key

RECORDING_SUFFIXES = (".hdf5", ".h5", ".hdf", ".he5", ".npz")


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


def stamp(path: str) -> str:
    """Changes whenever the file is written to, even if its modification time is put back."""
    status = Path(path).stat()
    return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def discover(paths: Sequence[Path], own_folders: Sequence[str]) -> Discovery:
    found = Discovery()
    visited = set(map(os.path.realpath, own_folders)) - {os.path.realpath(path) for path in paths}
    files = {file for path in paths for file in _walk(path, visited, found.outcomes)}
    given = set(paths)
    if not files and not found.outcomes:
        found.outcomes += [Outcome(str(path), None, "skipped", "the folder holds no files") for path in paths]
    seen: dict[str, Path] = {}
    for file in sorted(files, key=lambda file: (natural_key(str(file)), file)):
        named, resolved = file in given, os.path.realpath(file)
        entry = Found(str(file), resolved, named or file.suffix.lower() in RECORDING_SUFFIXES)
        if reason := _junk(file):
            found.outcomes.append(Outcome(entry.path, None, "skipped", reason))
        elif not file.is_file():
            status: Status = "refused" if entry.expected else "skipped"
            found.outcomes.append(Outcome(entry.path, None, status, _why_not_a_file(file)))
        elif seen.setdefault(resolved, file) != file:
            found.outcomes.append(Outcome(entry.path, None, "skipped", f"another path to {seen[resolved]}"))
        elif file.suffix.lower() == ".mp4":
            found.videos.append(entry)
        else:
            found.candidates.append(entry)
    return found


def _walk(path: Path, visited: set[str], outcomes: list[Outcome]) -> Iterator[Path]:
    """Follows symbolic links, and enters each real folder once."""
    if not path.is_dir():
        yield path
        return
    if (resolved := os.path.realpath(path)) in visited:
        return
    visited.add(resolved)
    try:
        children = sorted(path.iterdir(), key=lambda child: (natural_key(child.name), child))
    except OSError as error:
        outcomes.append(Outcome(str(path), None, "refused", f"cannot list the folder: {error.strerror}"))
        return
    for child in children:
        if child.is_dir() and (child.name.startswith(".") or child.name == "__MACOSX"):
            outcomes.append(Outcome(str(child), None, "skipped", "a hidden folder"))
        else:
            yield from _walk(child, visited, outcomes)


def _why_not_a_file(path: Path) -> str:
    if path.exists():
        return "not a regular file"
    return "a broken link" if path.is_symlink() else "it does not exist"


def _junk(file: Path) -> str | None:
    if file.name.startswith("._"):
        return "macOS metadata"
    if file.name.lower().endswith((".tmp.npz", ".tmp", ".part", ".incomplete", ".crdownload")):
        return "a temporary file of an unfinished write"
    return None
