"""Reads demos and episodes on the workers, to tell which are the same and which one continues another."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from tabero_lake.errors import DamagedLake
from tabero_lake.model.fields import Field
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location
from tabero_lake.runtime.video import VideoReader
from tabero_lake.sources import files
from tabero_lake.sources.adapters import ADAPTERS
from tabero_lake.sources.container import READ_ERRORS, VideoSource
from tabero_lake.sources.opening import open_container
from tabero_lake.store.content import Content, Read, as_bytes, content_of, marked_field, marks_of, reader_of
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import Records
from tabero_lake.store.snapshot import Snapshot

Item = TypeVar("Item")
Result = TypeVar("Result")
Look = dict[str, np.ndarray]  # by camera, a thumbnail of its middle picture
_TASK_BYTES = 256 * 2**20
_TASK_FRAMES = 200_000
_SETTLED = 0.05  # of its range; an array that moves less in its second half has come to rest
_THUMBNAIL, _OTHER_PICTURE = (16, 16), 24  # encoding again moves no block of a thumbnail by that many levels


class Recorded(NamedTuple):
    """A demo in a file."""

    path: str
    demo: str
    format: str
    fields: tuple[Field, ...]
    job: Location | None  # the folder that has its spool


class Succession(NamedTuple):
    """A demo in the place of an episode, and another episode of that file."""

    new: Recorded
    old: StoredEpisode
    neighbour: StoredEpisode | None


def with_marks(snapshot: Snapshot, runner: Runner) -> Records:
    """Its records, where those of an earlier format have gained their marks."""
    records, unmarked = snapshot.records.copy(), [each for each in snapshot.episodes if not each.record.mark]
    marks = runner.in_batches(
        marks_of, unmarked, _TASK_FRAMES, "Comparing", (each.num_frames for each in unmarked)
    )
    for episode, mark in zip(unmarked, marks, strict=True):
        records.episodes[episode.index] = replace(episode.record, mark=mark)
    return records


def stored_contents(episodes: Sequence[StoredEpisode], runner: Runner) -> list[Content | None]:
    """None for one that is damaged."""
    return _in_tasks(runner, _stored_contents, episodes, [each.fields.values() for each in episodes])


def recorded_contents(demos: Sequence[Recorded], runner: Runner) -> list[Content | None]:
    """None for one that cannot be read. Writing it will meet the same error, and report it."""
    return _in_tasks(runner, _recorded_contents, demos, [each.fields for each in demos])


def are_continued(pairs: Sequence[Succession], runner: Runner) -> list[bool]:
    return _in_tasks(runner, _are_continued, pairs, [each.new.fields for each in pairs])


def looks(subjects: Sequence[StoredEpisode | Mapping[str, VideoSource]], runner: Runner) -> list[Look]:
    return runner.in_batches(_looks, subjects, 32, "Comparing videos")


def look_alike(first: Look, second: Look) -> bool:
    """Augmented datasets repeat a demo's arrays with other pictures. Cameras that only one has do not count."""
    return all(
        np.abs(first[name] - second[name]).max() < _OTHER_PICTURE for name in first.keys() & second.keys()
    )


def _in_tasks(
    runner: Runner,
    work: Callable[[list[Item]], list[Result]],
    items: Sequence[Item],
    fields: Sequence[Iterable[Field]],
) -> list[Result]:
    sizes = [sum(field.nbytes for field in own) for own in fields]
    limit = min(_TASK_BYTES, max(_TASK_BYTES // 16, sum(sizes) // (2 * runner.workers)))
    return runner.in_batches(work, items, limit, "Comparing", sizes)


def _stored_contents(episodes: list[StoredEpisode]) -> list[Content | None]:
    def content(episode: StoredEpisode) -> Content | None:
        with suppress(DamagedLake):
            numbering = ADAPTERS[episode.source.format].numbering
            return content_of(episode.fields.values(), reader_of(episode), numbering)
        return None

    return episodes[0].storage.folder.each(content, episodes)


def _from_files(demos: Sequence[Recorded], work: Callable[[int, Read], Result]) -> list[Result | None]:
    found: list[Result | None] = [None] * len(demos)
    for path, job in {demo.path: demo.job for demo in demos}.items():
        with suppress(*READ_ERRORS), open_container(path, job) as container:
            for number, demo in (each for each in enumerate(demos) if each[1].path == path):
                with suppress(*READ_ERRORS, DamagedLake):
                    found[number] = work(number, partial(container.read, demo.demo))
    return found


def _recorded_contents(demos: list[Recorded]) -> list[Content | None]:
    return _from_files(
        demos, lambda n, read: content_of(demos[n].fields, read, ADAPTERS[demos[n].format].numbering)
    )


def _are_continued(pairs: list[Succession]) -> list[bool]:
    return list(
        map(bool, _from_files([pair.new for pair in pairs], lambda n, read: _continues(pairs[n], read)))
    )


def _continues(pair: Succession, read: Read) -> bool:
    """Whether the demo starts with all the episode's arrays, or with one that no other recording would have."""
    new, stored, keeps_all = {field.path: field for field in pair.new.fields}, reader_of(pair.old), True
    motion = (marked := marked_field(pair.old.record.layout)) and marked.path
    for old in sorted(pair.old.fields.values(), key=lambda field: field.nbytes):
        if old.path in ADAPTERS[pair.new.format].numbering:
            continue
        if not (old.path in new and _starts_with(new[old.path], read, old, stored)):
            keeps_all = False
        elif (
            old.role != "episode"
            and old.shape
            and old.nbytes
            and _is_its_own(old, stored, pair.neighbour, old.path == motion)
        ):
            return True
    return keeps_all


def _starts_with(longer: Field, read: Read, field: Field, stored: Read) -> bool:
    alike = (longer.type, longer.shape[1:], len(longer.shape)) == (
        field.type,
        field.shape[1:],
        len(field.shape),
    )
    return (
        alike
        and longer.shape[:1] >= field.shape[:1]
        and all(
            as_bytes(read(field.path, rows), field.type) == as_bytes(stored(field.path, rows), field.type)
            for rows in field.blocks()
        )
    )


def _is_its_own(field: Field, stored: Read, neighbour: StoredEpisode | None, is_motion: bool) -> bool:
    """Unrelated recordings share constants, clocks, flags, and how an untouched scene settles."""
    values = stored(field.path, field.blocks()[0])
    rows = values.reshape(len(values), -1)
    if len({as_bytes(row, field.type) for row in rows}) < (2 if rows.shape[1] > 1 else 3):
        return False
    if rows.dtype.kind == "f" and len(rows) > 5 and not is_motion:
        with np.errstate(all="ignore"):
            if np.ptp(rows[len(rows) // 2 :], axis=0).max() < _SETTLED * np.ptp(rows, axis=0).max():
                return False
    if rows.shape[1] == 1 and rows.dtype.kind in "iuf":
        steps = np.diff(rows[:, 0].astype(float))
        if np.allclose(steps, steps[0], rtol=0.01, atol=0):
            return False
    theirs = (
        next((each for each in neighbour.fields.values() if each.path == field.path), None)
        if neighbour
        else None
    )
    if not (neighbour and theirs and theirs.shape and theirs.shape[0]):
        return True
    common = slice(0, min(len(values), theirs.shape[0]))
    return as_bytes(reader_of(neighbour)(field.path, common), theirs.type) != as_bytes(
        values[common], field.type
    )


def _looks(subjects: list[StoredEpisode | Mapping[str, VideoSource]]) -> list[Look]:
    found: list[Look] = [{} for _ in subjects]
    for look, subject in zip(found, subjects, strict=True):
        for name in subject.videos if isinstance(subject, StoredEpisode) else subject:
            with suppress(*READ_ERRORS, DamagedLake):
                stored = isinstance(subject, StoredEpisode)
                source: VideoSource | None = None if stored else subject[name]  # type: ignore[index]
                file = files.place(source.path).open() if source else subject.open_video(name)  # type: ignore[union-attr]
                with file, VideoReader(file) as reader:
                    frames = (
                        reader.between(source.span) if source and source.span else range(reader.info.frames)
                    )
                    if not source and (video := subject.videos[name]).span:  # type: ignore[union-attr]
                        # A cut may end with frames that only serve the decoder.
                        frames = frames[: video.frames]
                    picture = Image.fromarray(next(reader.frames([frames[len(frames) // 2]])))
                look[name] = np.asarray(picture.resize(_THUMBNAIL, Image.Resampling.BOX), np.int16)
    return found
