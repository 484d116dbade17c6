"""What reading shows of scanned demos: the episodes that have their values, their pictures, and what they continue."""

import json
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tabero_lake.ingest import comparing
from tabero_lake.ingest.comparing import Look, Recorded, Succession
from tabero_lake.ingest.scan import Scan, ScannedDemo
from tabero_lake.runtime.cluster import Runner
from tabero_lake.sources.adapters import ADAPTERS
from tabero_lake.sources.pairing import pairings
from tabero_lake.store.checksums import digest
from tabero_lake.store.content import mark
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import DroppedRecord, EpisodeRecord, Records
from tabero_lake.store.rows import is_of_split

Place = tuple[str, str]  # a file's resolved path, and a demo's name


def description(demo: ScannedDemo | EpisodeRecord, format_: str) -> str:
    """A digest of all that is said of a demo besides its arrays, but for what follows from its place."""
    facts = sorted(item for item in demo.facts.items() if not is_of_split(item[0]))
    return digest(
        json.dumps([facts, demo.short_attrs, ADAPTERS[format_].numbering or demo.attrs.digest]).encode()
    )


class Evidence:
    def __init__(
        self, records: Records, stored: Sequence[StoredEpisode], scans: list[Scan], runner: Runner
    ) -> None:
        self._runner = runner
        self.demos = {(scan.found.resolved, demo.demo): (scan, demo) for scan in scans for demo in scan.demos}
        self._marked: dict[str, list[StoredEpisode]] = defaultdict(list)
        self._dropped: dict[str, list[DroppedRecord]] = defaultdict(list)
        self.of_file: dict[str, dict[str, StoredEpisode]] = defaultdict(dict)
        # What a file holds now comes last, and so stands before what it once held under the same name.
        for episode in sorted(stored, key=lambda episode: not episode.source.is_former):
            self.of_file[episode.record.file_key][episode.record.demo] = episode
        self.by_id = {episode.id: episode for episode in stored}
        for episode in stored:
            self._marked[records.episodes[episode.index].mark].append(episode)
        for dropped in records.dropped.values():
            self._dropped[dropped.mark].append(dropped)

        files = Counter(each for each, _ in {(demo.mark, scan.digest) for scan, demo in self.demos.values()})
        known = {each for each in files if each in self._marked or each in self._dropped or files[each] > 1}
        wanted = [place for place, (_, demo) in self.demos.items() if demo.mark in known]
        alike = sorted(
            (one for each in known for one in self._marked.get(each, ())), key=lambda one: one.index
        )
        self._contents = dict(
            zip(wanted, comparing.recorded_contents(list(map(self._recorded, wanted)), runner), strict=True)
        )
        self._stored = dict(zip(alike, comparing.stored_contents(alike, runner), strict=True))
        self._equal: dict[tuple[str, str], list[StoredEpisode]] = defaultdict(list)
        for episode, content in self._stored.items():
            self._equal[records.episodes[episode.index].mark, content.values if content else ""].append(
                episode
            )
        self._continued: dict[tuple[Place, StoredEpisode], bool] = {}
        self._looks: dict[Place | StoredEpisode, Look] = {}

    def values(self, place: Place) -> str:
        """Empty where no other demo can have them."""
        return content.values if (content := self._contents.get(place)) else ""

    def equals(self, place: Place) -> list[StoredEpisode]:
        """An episode that is too damaged to be read whole is known by its mark."""
        own = self.demos[place][1].mark
        return [
            each
            for values in {self.values(place): None, "": None}
            for each in self._equal.get((own, values), ())
        ]

    def equal_dropped(self, place: Place) -> list[DroppedRecord]:
        held = self._dropped.get(self.demos[place][1].mark, ())
        return [each for each in held if each.content and each.content == self.values(place)]

    def moving_alike(self, place: Place) -> tuple[list[StoredEpisode], list[DroppedRecord]]:
        """Those that have its mark, unless that says nothing but its length."""
        demo = self.demos[place][1]
        if demo.mark in ("", mark(demo.num_frames, None)):
            return [], []
        return self._marked.get(demo.mark, []), self._dropped.get(demo.mark, [])

    def needs_reading(self, place: Place, episode: StoredEpisode) -> bool:
        """Its equal in the lake is damaged, or has other numbers."""
        return not self._stored[episode] or self._stored[episode] != self._contents.get(place)

    def continues(self, place: Place, episode: StoredEpisode) -> bool:
        return self._continued[place, episode]

    def compare(self, pairs: Iterable[tuple[Place, StoredEpisode]]) -> None:
        """Find out, for `continues`."""
        unknown = [pair for pair in dict.fromkeys(pairs) if pair not in self._continued]
        successions = [
            Succession(self._recorded(place), each, self._neighbour(each)) for place, each in unknown
        ]
        self._continued |= zip(unknown, comparing.are_continued(successions, self._runner), strict=True)

    def look_alike(self, place: Place, other: Place | StoredEpisode, *, wholly: bool = False) -> bool:
        """`wholly` also asks that the other has each of its cameras."""
        own, theirs = self._looks.get(place, {}), self._looks.get(other, {})
        return comparing.look_alike(own, theirs) and (not wholly or own.keys() <= theirs.keys())

    def look_at(self, places: list[Place]) -> None:
        """For `look_alike`: the videos of those of these demos that have an equal, and of their equals."""
        counts = Counter(map(self.values, places))
        wanted = {
            place
            for place in places
            if self.equals(place) or (self.values(place) and counts[self.values(place)] > 1)
        }
        subjects: dict[Place | StoredEpisode, Any] = {}
        with warnings.catch_warnings(action="ignore"):  # they come when the videos are taken
            for path, scan in {place[0]: self.demos[place][0] for place in sorted(wanted)}.items():
                for number, videos, _ in pairings(
                    [scan.found.path], ADAPTERS[scan.format], dict(enumerate(scan.demos))
                ):
                    if videos and (place := (path, scan.demos[number].demo)) in wanted:
                        subjects |= {place: videos} | {each: each for each in self.equals(place)}
        self._looks |= zip(subjects, comparing.looks(list(subjects.values()), self._runner), strict=True)

    def _recorded(self, place: Place) -> Recorded:
        scan, demo = self.demos[place]
        fields = tuple(field.with_frames(demo.num_frames) for field in demo.layout)
        return Recorded(*place, scan.format, fields, scan.spooled_in)

    def _neighbour(self, episode: StoredEpisode) -> StoredEpisode | None:
        return next(
            (each for each in self.of_file[episode.record.file_key].values() if each is not episode), None
        )
