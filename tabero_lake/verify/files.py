"""Every stored file, with its checksum and the episodes that depend on it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tabero_lake.errors import DamagedLake
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import digest_file, read_json
from tabero_lake.store.groups import checksums_file
from tabero_lake.store.placement import rows_shape
from tabero_lake.store.records import Note
from tabero_lake.store.snapshot import Snapshot


class Expected(NamedTuple):
    """A whole file and its checksum, or the notes in one."""

    folder: Location
    file: str
    content: str | tuple[Note, ...]


def fault_of(expected: Expected) -> str | None:
    file = expected.folder / expected.file
    try:
        if isinstance(expected.content, str):
            with file.open() as stream:
                return None if digest_file(stream) == expected.content else "is corrupt"
        for note in expected.content:
            note.read(expected.folder)
    except (FileNotFoundError, DamagedLake):
        return "is corrupt" if file.exists() else "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    return None


def faults_of(batch: list[Expected]) -> list[str | None]:
    """Worker side."""
    return [fault_of(expected) for expected in batch]


def group_files(folder: Location, group: str) -> Iterator[Expected]:
    for key, checksum in read_json(checksums_file(folder / group)).items():
        yield Expected(folder, f"{group}/{key}", checksum)


def version_files(snapshot: Snapshot) -> Iterator[Expected]:
    folder = snapshot.folder
    for file, checksum in snapshot.manifest.checksums.items():
        yield Expected(folder, f"{snapshot.home}/{file}", checksum)
    yield from group_files(folder, snapshot.manifest.data)
    records = snapshot.records
    notes = defaultdict(list)
    for note in (*(s.extras for s in records.sources.values()), *(e.attrs for e in records.episodes)):
        notes[note.file].append(note)
    yield from (Expected(folder, file, tuple(held)) for file, held in notes.items())
    yield from (Expected(folder, v.file, v.digest) for e in records.episodes for v in e.videos.values())


def episodes_in(snapshot: Snapshot, file: str) -> tuple[int, ...]:
    """The episodes that lose something with this file."""
    records = snapshot.records
    if not file.startswith(f"{snapshot.manifest.data}/"):
        return tuple(
            index
            for index, record in enumerate(records.episodes)
            if file in (record.attrs.file, records.sources[record.source].extras.file)
            or any(video.file == file for video in record.videos.values())
        )
    name, _, key = file.removeprefix(f"{snapshot.manifest.data}/").rpartition("/")
    if key == "zarr.json":
        return ()
    array = snapshot.group.arrays[name]
    low = int(key.split(".")[1]) * array.spec.shard
    spans = {}
    for episode in snapshot.episodes:
        variables = episode.storage.variables
        if field := next((f for f in episode.fields.values() if variables[f.path].array is array), None):
            rows = rows_shape(field.shape, variables[field.path].placement)[0]
            spans[episode.index] = episode.first_row(field.path), rows
        elif name in ("episode_index", "frame_index"):
            spans[episode.index] = episode.frame_start, episode.num_frames
    return tuple(
        n for n, (start, rows) in spans.items() if max(start, low) < min(start + rows, low + array.spec.shard)
    )
