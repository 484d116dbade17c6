"""Which found file is which known source, and which of its demos the collection has already."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

import numpy as np

from tabero_lake.ingest.scan import Scan, ScannedDemo
from tabero_lake.ingest.seen import Seen
from tabero_lake.model.values import to_stored
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.sources import files
from tabero_lake.sources.container import READ_ERRORS
from tabero_lake.sources.opening import open_container
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import SourceRecord
from tabero_lake.store.snapshot import Snapshot

_COMPARED_BYTES = 256 * 2**20


class Match(NamedTuple):
    scan: Scan
    known: SourceRecord | None = None
    twin: str | None = None  # the path of another file that has, or has had, this very content
    overwritten: SourceRecord | None = None  # the source that was at this path, and now is nowhere
    intact: frozenset[str] = frozenset()  # the demos that hold the very values of their episodes


class Identities:
    def __init__(self, base: Snapshot | None, seen: Seen, runner: Runner) -> None:
        self._seen, self._runner = seen, runner
        self.sources = [each for each in base.records.sources.values() if not each.is_former] if base else []
        self._by_content = {source.digest: source for source in self.sources}
        self._by_path = {source.path: source for source in self.sources}
        self._episodes: dict[str, dict[str, StoredEpisode]] = defaultdict(dict)
        for episode in base.episodes if base else ():
            self._episodes[episode.record.file_key][episode.record.demo] = episode
        self._intact: dict[tuple[str, str], set[str]] = {}  # by a file's path and a source's key

    def match(self, scans: list[Scan]) -> list[Match]:
        claims = self._claims(scans)
        self._compare((scans[number], source) for number, source in claims.items())
        claimed = {source.key for source in claims.values()}
        now_at = {source.key: scans[number].found.resolved for number, source in claims.items()}
        holders = {
            each: now_at.get(source.key, source.path) for source in self.sources for each in source.earlier
        }
        holders |= {source.digest: now_at.get(source.key, source.path) for source in self.sources}
        holders |= {scans[number].digest: scans[number].found.resolved for number in claims}
        matches = []
        for number, scan in enumerate(scans):
            path, known = scan.found.resolved, claims.get(number)
            former = self._by_path.get(path)
            matches.append(
                Match(
                    scan,
                    known,
                    None if known else holders.get(scan.digest),
                    former if former and former.key not in claimed else None,
                    frozenset(self._intact[path, known.key] if known else ()),
                )
            )
            holders.setdefault(scan.digest, path)
        return matches

    def _claims(self, scans: list[Scan]) -> dict[int, SourceRecord]:
        claims: dict[int, SourceRecord] = {}
        claimed = set()

        def claim(number: int, source: SourceRecord | None) -> None:
            if source and number not in claims and source.key not in claimed:
                claims[number] = source
                claimed.add(source.key)

        # A file that has grown keeps its episodes, even if a backup has the content that they came from.
        for number, source in self._continued(scans):
            claim(number, source)
        by_both = {(source.path, source.digest): source for source in self.sources}
        for number, scan in enumerate(scans):
            claim(number, by_both.get((scan.found.resolved, scan.digest)))
        # Otherwise content comes before path: a file that was moved aside for a new recording keeps them.
        content_now = {scan.found.resolved: scan.digest for scan in scans}
        for number, scan in enumerate(scans):
            held = self._by_content.get(scan.digest)
            if held and (
                content_now.get(held.path, held.digest) != held.digest or not files.exists(held.path)
            ):
                claim(number, held)
        for number, scan in enumerate(scans):
            if scan.digest not in self._by_content:
                claim(number, self._by_path.get(scan.found.resolved))
        return claims

    def _continued(self, scans: list[Scan]) -> list[tuple[int, SourceRecord]]:
        """Changed files that hold some of their source's episodes, and contradict none."""
        changed = [(n, scan) for n, scan in enumerate(scans) if scan.digest not in self._by_content]
        pairs = [(n, source) for n, scan in changed if (source := self._by_path.get(scan.found.resolved))]
        for number, scan in changed:
            # Of two equal files, the one that was taken for the copy may be the one that grows.
            source = self._by_content.get(self._seen.last_digest(scan.found.resolved) or "")
            if source and {demo.name for demo in scan.demos} > {*self._episodes[source.key], *source.dropped}:
                pairs.append((number, source))
        self._compare((scans[number], source) for number, source in pairs)
        return [
            (number, source)
            for number, source in pairs
            if (intact := self._intact[scans[number].found.resolved, source.key])
            and intact == {demo.name for demo in scans[number].demos} & self._episodes[source.key].keys()
        ]

    def _compare(self, pairs: Iterable[tuple[Scan, SourceRecord]]) -> None:
        tasks = []
        for scan, source in pairs:
            if (scan.found.resolved, source.key) in self._intact:
                continue
            self._intact[scan.found.resolved, source.key] = set()
            held = self._episodes[source.key]
            alike = [
                held[demo.name] for demo in scan.demos if demo.name in held and _alike(demo, held[demo.name])
            ]
            sizes = [sum(field.nbytes for field in episode.fields.values()) for episode in alike]
            tasks += [Comparison(scan.found.resolved, run) for run in batches(alike, sizes, _COMPARED_BYTES)]
        for task, same in zip(tasks, self._runner.map(same_values, tasks, "Comparing"), strict=True):
            for episode in compress(task.episodes, same):
                self._intact[task.path, episode.record.file_key].add(episode.record.demo)


def _alike(demo: ScannedDemo, episode: StoredEpisode) -> bool:
    """The same arrays, whatever they are taken to mean."""
    ours, theirs = (
        {(f.path, f.shape, f.type, f.role) for f in each} for each in (demo.layout, episode.record.layout)
    )
    return demo.num_frames == episode.num_frames and ours == theirs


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
