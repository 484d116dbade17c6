"""Which found file is which known source, and which of its demos the collection has already."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tabero_lake.ingest.scan import Scan
from tabero_lake.model.values import to_stored
from tabero_lake.sources.container import READ_ERRORS
from tabero_lake.sources.opening import open_container
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import SourceRecord


class Match(NamedTuple):
    scan: Scan
    known: SourceRecord | None = None
    twin: str | None = None  # the path of another file with this very content


def match_sources(scans: list[Scan], sources: list[SourceRecord]) -> list[Match]:
    by_both = {(source.path, source.digest): source for source in sources}
    by_content = {source.digest: source for source in sources}
    by_path = {source.path: source for source in sources}
    content_now = {scan.found.resolved: scan.digest for scan in scans}
    claims = {
        n: by_both[key]
        for n, scan in enumerate(scans)
        if (key := (scan.found.resolved, scan.digest)) in by_both
    }
    claimed = {source.key for source in claims.values()}

    def claim(number: int, source: SourceRecord | None) -> None:
        if source and number not in claims and source.key not in claimed:
            claims[number] = source
            claimed.add(source.key)

    # Content comes before path: a file that was moved aside for a new recording keeps its episodes.
    for number, scan in enumerate(scans):
        source = by_content.get(scan.digest)
        if source and (
            content_now.get(source.path, source.digest) != source.digest or not Path(source.path).exists()
        ):
            claim(number, source)
    for number, scan in enumerate(scans):
        if scan.digest not in by_content:
            claim(number, by_path.get(scan.found.resolved))

    holders = {digest: source.path for digest, source in by_content.items()}
    holders |= {scans[number].digest: scans[number].found.resolved for number in claims}
    matches = []
    for number, scan in enumerate(scans):
        twin = None if number in claims else holders.get(scan.digest)
        holders.setdefault(scan.digest, scan.found.resolved)
        matches.append(Match(scan, claims.get(number), twin))
    return matches


class Comparison(NamedTuple):
    path: str
    episodes: list[StoredEpisode]


def same_values(task: Comparison) -> list[bool]:
    """Worker side: whether each demo of a changed file still holds its episode's values, bit for bit."""
    try:
        with open_container(task.path) as container:
            return [
                all(
                    _identical(
                        container.read(episode.record.demo, field.path, rows),
                        episode.read(name, rows.start, rows.stop),
                        field.type,
                    )
                    for name, field in episode.fields.items()
                    for rows in field.blocks()
                )
                for episode in task.episodes
            ]
    except READ_ERRORS:
        # Writing them will meet the same error, and report it.
        return [False] * len(task.episodes)


def _identical(found: np.ndarray, stored: np.ndarray, type_: str) -> bool:
    found, stored = to_stored(found, type_), to_stored(stored, type_)
    return found.tolist() == stored.tolist() if found.dtype.hasobject else found.tobytes() == stored.tobytes()
