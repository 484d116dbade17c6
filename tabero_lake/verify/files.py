"""Every stored file, with its checksum and the episodes that depend on it."""

import gzip
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tabero_lake.errors import DamagedLake
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import digest, digest_file, read_json
from tabero_lake.store.groups import checksums_file
from tabero_lake.store.placement import rows_shape
from tabero_lake.store.records import Note
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import ResultEntry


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
    for key, checksum in read_json(checksums_file(folder / group)).items():
        yield Expected(folder, f"{group}/{key}", checksum)


def result_files(folder: Location, entry: ResultEntry) -> Iterator[Expected]:
    """A table, and what it holds: Zarr groups, and the files that its rows name."""
    yield Expected(folder, entry.file, entry.checksum)
    groups = [path for path in entry.holds if f"{path}.checksums.json" in entry.holds]
    for group in groups:
        yield from group_files(folder, group)
    if entry.holds and not groups:
        from tabero_lake.store.results import read_table

        for row in read_table(folder, entry).dropna(subset="file").to_dict("records"):
            yield Expected(folder, row["file"], row.get("checksum"), (row["episode_index"],))


def run_files(folder: Location, entry: ResultEntry) -> Iterator[Expected]:
    """A run's table, its list of attempts, and their logs, which are named by their checksums."""
    yield Expected(folder, entry.file, entry.checksum)
    yield Expected(folder, entry.holds[0], entry.about["attempts"])
    for attempt in read_json(folder / entry.holds[0], entry.about["attempts"]):
        if log := attempt["log"]:
            yield Expected(folder, log, log.rpartition("/")[2].partition(".")[0], zipped=True)


def version_files(snapshot: Snapshot) -> Iterator[Expected]:
    folder = snapshot.folder
    for file, checksum in snapshot.manifest.checksums.items():
        yield Expected(folder, f"{snapshot.home}/{file}", checksum)
    yield from group_files(folder, snapshot.manifest.data)
    records = snapshot.stored_records
    notes = defaultdict(list)
    for note in (*(s.extras for s in records.sources.values()), *(e.attrs for e in records.episodes)):
        notes[note.file].append(note)
    yield from (Expected(folder, file, tuple(held)) for file, held in notes.items())
    yield from (Expected(folder, v.file, v.digest) for e in records.episodes for v in e.videos.values())


def episodes_in(snapshot: Snapshot, file: str) -> tuple[int, ...]:
    """The episodes that lose something with this file."""
    records = snapshot.stored_records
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
