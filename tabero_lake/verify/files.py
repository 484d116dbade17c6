"""Every stored file, with its checksum and the episodes that depend on it."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tabero_lake.errors import DamagedLake
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import digest, digest_file, read_json
from tabero_lake.store.damage import files_of
from tabero_lake.store.groups import Group
from tabero_lake.store.records import Note
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import ResultEntry, group_of


class Expected(NamedTuple):
    """A whole file and its checksum, or the notes in one. With None, only its presence can be checked."""

    folder: Location
    file: str
    content: str | tuple[Note, ...] | None
    episodes: tuple[int, ...] = ()
    zipped: bool = False  # the checksum is that of its content before gzip


def fault_of(expected: Expected) -> str | None:
    file = expected.folder / expected.file
    try:
        if expected.content is None:
            return None if file.exists() else "is missing"
        if isinstance(expected.content, str):
            with file.open() as stream:
                found = digest(gzip.decompress(stream.read())) if expected.zipped else digest_file(stream)
            return None if found == expected.content else "is corrupt"
        for note in expected.content:
            note.read(expected.folder)
    except (FileNotFoundError, DamagedLake, gzip.BadGzipFile, EOFError, zlib.error):
        return "is corrupt" if file.exists() else "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    return None


def faults_of(batch: list[Expected]) -> list[str | None]:
    """Worker side."""
    return batch[0].folder.each(fault_of, batch)


def group_files(folder: Location, group: str) -> Iterator[Expected]:
    yield from (Expected(folder, *file) for file in Group(folder, group).files.values())


def result_files(folder: Location, entry: ResultEntry) -> Iterator[Expected]:
    """A table, and what it holds: a Zarr group, or the files that its rows name."""
    yield Expected(folder, entry.file, entry.checksum)
    yield from (Expected(folder, *file) for file in files_of(folder, entry).items() if file[0] != entry.file)
    if entry.holds and not group_of(entry):
        from tabero_lake.store.episode_table import read_table

        for row in read_table(folder, entry).dropna(subset="file").to_dict("records"):
            yield Expected(folder, row["file"], row.get("checksum"), (row["episode_index"],))


def run_files(folder: Location, entry: ResultEntry) -> Iterator[Expected]:
    """A run's table, its list of attempts, and their logs, which are named by their checksums."""
    yield from (Expected(folder, *file) for file in files_of(folder, entry).items())
    yield Expected(folder, entry.holds[0], entry.about["attempts"])
    for attempt in read_json(folder / entry.holds[0], entry.about["attempts"]):
        if log := attempt["log"]:
            yield Expected(folder, log, log.rpartition("/")[2].partition(".")[0], zipped=True)


def version_files(snapshot: Snapshot) -> Iterator[Expected]:
    folder = snapshot.folder
    yield from (Expected(folder, *file) for file in snapshot.table_files().items())
    yield from (Expected(folder, *file) for file in dict.fromkeys(snapshot.group.files.values()))
    records = snapshot.stored_records
    notes = defaultdict(list)
    for note in (*(s.extras for s in records.sources.values()), *(e.attrs for e in records.episodes)):
        notes[note.file].append(note)
    yield from (Expected(folder, file, tuple(held)) for file, held in notes.items())
    yield from (Expected(folder, v.file, v.digest) for e in records.episodes for v in e.videos.values())


def episodes_in(snapshot: Snapshot, file: str) -> tuple[int, ...]:
    """The episodes that lose something with this file."""
    records = snapshot.stored_records
    if keys := [key for key, each in snapshot.group.files.items() if each.path == file]:
        return tuple(sorted({index for key in keys for index in snapshot.episodes_in(key)}))
    return tuple(
        index
        for index, record in enumerate(records.episodes)
        if file in (record.attrs.file, records.sources[record.source].extras.file)
        or any(video.file == file for video in record.videos.values())
    )
