"""Which scanned demo is which episode. Content comes first, and the place only tells a revision from a new demo."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from tabero_lake.ingest import comparing
from tabero_lake.ingest.comparing import Look, Recorded, Succession
from tabero_lake.ingest.scan import Scan, ScannedDemo
from tabero_lake.runtime.cluster import Runner
from tabero_lake.sources.adapters import ADAPTERS
from tabero_lake.sources.pairing import pairings
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import DroppedRecord, EpisodeRecord, Records, SourceRecord

Place = tuple[str, str]  # a file's resolved path, and a demo's name


class Verdict(NamedTuple):
    """What a demo is: the `same` as an episode, a `revision` of it, a `dropped` one, a `repeat` of one, or `new`."""

    kind: Literal["same", "revision", "dropped", "repeat", "new"]
    episode: StoredEpisode | None = None  # for a new demo, the one that was in its place
    dropped: DroppedRecord | None = None
    original: Place | None = None  # of a repeat of a demo that comes in this very ingest
    rewrite: bool = False  # its arrays must be read from the file, though it is the same


def description(demo: ScannedDemo | EpisodeRecord, format_: str) -> tuple[Any, ...]:
    """All that is said of a demo besides its arrays, but for what follows from its place."""
    facts = {
        name: each for name, each in demo.facts.items() if not name.startswith(("mask_", "source_split"))
    }
    return (
        repr(sorted(facts.items())),
        repr(demo.short_attrs),
        ADAPTERS[format_].numbering or demo.attrs.digest,
    )


class Recogniser:
    def __init__(
        self, records: Records, stored: Sequence[StoredEpisode], scans: list[Scan], runner: Runner
    ) -> None:
        self._records, self._runner = records, runner
        self._demos = {
            (scan.found.resolved, demo.demo): (scan, demo) for scan in scans for demo in scan.demos
        }
        marks = {demo.mark for _, demo in self._demos.values()}
        alike = [episode for episode in stored if records.episodes[episode.index].mark in marks]
        files = Counter(mark for mark, _ in {(demo.mark, scan.digest) for scan, demo in self._demos.values()})
        known = {each.mark for each in records.episodes} | {each.mark for each in records.dropped.values()}
        wanted = [
            place for place, (_, demo) in self._demos.items() if demo.mark in known or files[demo.mark] > 1
        ]
        contents = comparing.recorded_contents(list(map(self._recorded, wanted)), runner)
        self._contents = {place: each for place, each in zip(wanted, contents, strict=True) if each}
        self._stored = dict(zip(alike, comparing.stored_contents(alike, runner), strict=True))

        self._equal: dict[str, list[StoredEpisode]] = defaultdict(list)
        for episode, content in self._stored.items():
            self._equal[content.values if content else ""].append(episode)
        self._dropped: dict[str, list[DroppedRecord]] = defaultdict(list)
        for each in records.dropped.values():
            self._dropped[each.content].append(each)
        self._dropped_at = {(each.file_key, each.demo): each for each in records.dropped.values()}
        self._of_file: dict[str, dict[str, StoredEpisode]] = defaultdict(dict)
        # What a file holds now comes last, and so stands before what it once held under the same name.
        for episode in sorted(stored, key=lambda episode: not episode.source.is_former):
            self._of_file[episode.record.file_key][episode.record.demo] = episode
        self._continued: dict[tuple[Place, StoredEpisode], bool] = {}
        self._looks: dict[Place | StoredEpisode, Look] = {}

    def shared(self, scan: Scan) -> Counter[str]:
        """By the key of a source, how many of its demos this file holds."""
        values = [self._values((scan.found.resolved, demo.demo)) for demo in scan.demos]
        keys = [{each.record.file_key for each in self._equal.get(value, ())} for value in values if value]
        keys += [{each.file_key for each in self._dropped.get(value, ())} for value in values if value]
        return Counter(key for own in keys for key in own)

    def continuing(self, pairs: list[tuple[Scan, SourceRecord]]) -> list[bool]:
        """For each file, whether it still holds a demo of that source, as it was or revised."""
        shared = [self.shared(scan) for scan, _ in pairs]
        found = [
            bool(each[source.key] or (each and source.repeats))
            for each, (_, source) in zip(shared, pairs, strict=True)
        ]
        places = [
            [] if known else list(self._successions(*pair)) for known, pair in zip(found, pairs, strict=True)
        ]
        self._compare(each for own in places for each in own)
        return [
            known or any(self._continued[each] or self._is_damaged_self(*each) for each in own)
            for known, own in zip(found, places, strict=True)
        ]

    def verdicts(
        self, claims: list[tuple[Scan, SourceRecord | None]], is_vacant: Callable[[SourceRecord], bool]
    ) -> dict[Place, Verdict]:
        """`claims` has each file with the source that it is. A vacant source no longer lies where it lay."""
        keys = {scan.found.resolved: source.key if source else "" for scan, source in claims}
        places = [place for place in self._demos if place[0] in keys]
        found: dict[Place, Verdict] = {}
        taken: set[object] = set()

        def settle(judge: Callable[[Place, str], Verdict | None]) -> None:
            for place in (place for place in places if place not in found):
                if verdict := judge(place, keys[place[0]]):
                    found[place] = verdict
                    taken.add(verdict.episode if verdict.kind in ("same", "revision") else verdict.dropped)

        def in_place(place: Place, key: str) -> Verdict | None:
            episode, dropped = self._of_file[key].get(place[1]), self._dropped_at.get((key, place[1]))
            if episode and (episode in self._equals(place) or self._is_damaged_self(place, episode)):
                return self._same(place, episode)
            return (
                Verdict("dropped", dropped=dropped)
                if dropped and dropped in self._dropped_like(place)
                else None
            )

        def moved(place: Place, key: str) -> Verdict | None:
            for episode in sorted(self._equals(place), key=lambda episode: episode.record.file_key != key):
                source = episode.source
                free = source.is_former or source.key in claimed or is_vacant(source)
                # Within its own file a demo may have been renumbered without its videos.
                by_number = episode.record.file_key == key and not ADAPTERS[episode.source.format].numbering
                if free and episode not in taken and (by_number or self._looks_like(place, episode)):
                    return self._same(place, episode)
            return None

        def repeated(place: Place, key: str) -> Verdict | None:
            """Two equal demos of one file stay two episodes, as they were recorded."""
            for episode in (
                each for each in self._equals(place) if homes.get(each, each.source.path) != place[0]
            ):
                if self._is_copy(place, episode, description(episode.record, episode.source.format)):
                    return Verdict("repeat", episode)
            return next((Verdict("dropped", dropped=each) for each in self._dropped_like(place)), None)

        def revised(place: Place, key: str) -> Verdict | None:
            episode, dropped = self._of_file[key].get(place[1]), self._dropped_at.get((key, place[1]))
            if episode and episode not in taken and self._continued[place, episode]:
                return Verdict("revision", episode)
            # Format 2 knew a dropped demo only by its place, which holds until the file is renumbered.
            if dropped and dropped not in taken:
                same = dropped.mark == self._demos[place][1].mark if dropped.mark else key not in renumbered
                return Verdict("dropped", dropped=dropped) if same else None
            return None

        def new(place: Place, key: str) -> Verdict:
            for other in (other for other in firsts[self._values(place)] if other[0] != place[0]):
                if self._is_copy(
                    place, other, description(self._demos[other][1], self._demos[other][0].format)
                ):
                    return Verdict("repeat", original=other)
            firsts[self._values(place)] += [place] * bool(self._values(place))
            episode = self._of_file[key].get(place[1])
            return Verdict(
                "new", episode if episode and episode not in taken and not episode.source.is_former else None
            )

        claimed, firsts = set(keys.values()), defaultdict[str, list[Place]](list)
        settle(in_place)
        self._look_at([place for place in places if place not in found])
        settle(moved)
        homes = {each.episode: place[0] for place, each in found.items() if each.episode}
        renumbered = {
            keys[path]
            for (path, demo), each in found.items()
            if each.episode and each.episode.record.demo != demo
        }
        settle(repeated)
        pairs = (each for scan, source in claims if source for each in self._successions(scan, source))
        self._compare(
            (place, episode) for place, episode in pairs if place not in found and episode not in taken
        )
        settle(revised)
        settle(new)
        return found

    def _values(self, place: Place) -> str:
        return self._contents[place].values if place in self._contents else ""

    def _equals(self, place: Place) -> list[StoredEpisode]:
        return self._equal.get(self._values(place), []) if place in self._contents else []

    def _dropped_like(self, place: Place) -> list[DroppedRecord]:
        return self._dropped.get(self._values(place), []) if place in self._contents else []

    def _is_damaged_self(self, place: Place, episode: StoredEpisode) -> bool:
        """An episode that cannot be read whole is known by its mark."""
        damaged = episode in self._stored and not self._stored[episode]
        return damaged and self._records.episodes[episode.index].mark == self._demos[place][1].mark

    def _same(self, place: Place, episode: StoredEpisode) -> Verdict:
        return Verdict("same", episode, rewrite=self._stored[episode] != self._contents.get(place))

    def _is_copy(self, place: Place, other: Place | StoredEpisode, described: tuple[Any, ...]) -> bool:
        scan, demo = self._demos[place]
        adds_nothing = self._looks.get(place, {}).keys() <= self._looks.get(other, {}).keys()
        return description(demo, scan.format) == described and adds_nothing and self._looks_like(place, other)

    def _looks_like(self, place: Place, other: Place | StoredEpisode) -> bool:
        return comparing.look_alike(self._looks.get(place, {}), self._looks.get(other, {}))

    def _look_at(self, places: list[Place]) -> None:
        """The videos of these demos and of their equals, where they have both."""
        counts = Counter(map(self._values, places))
        wanted = {
            place
            for place in places
            if self._values(place) and (self._equals(place) or counts[self._values(place)] > 1)
        }
        scans = {place[0]: self._demos[place][0] for place in wanted}
        subjects: dict[Place | StoredEpisode, Any] = {}
        with warnings.catch_warnings(action="ignore"):  # they come when the videos are taken
            for path, scan in scans.items():
                for number, videos, _ in pairings(
                    [scan.found.path], ADAPTERS[scan.format], dict(enumerate(scan.demos))
                ):
                    if videos and (place := (path, scan.demos[number].demo)) in wanted:
                        subjects |= {place: videos} | {each: each for each in self._equals(place)}
        self._looks |= zip(subjects, comparing.looks(list(subjects.values()), self._runner), strict=True)

    def _successions(self, scan: Scan, source: SourceRecord) -> Iterator[tuple[Place, StoredEpisode]]:
        held = self._of_file[source.key]
        return (
            ((scan.found.resolved, demo.demo), held[demo.demo]) for demo in scan.demos if demo.demo in held
        )

    def _compare(self, pairs: Iterable[tuple[Place, StoredEpisode]]) -> None:
        unknown = [pair for pair in pairs if pair not in self._continued]
        successions = [
            Succession(
                self._recorded(place), episode, _neighbour(episode, self._of_file[episode.record.file_key])
            )
            for place, episode in unknown
        ]
        self._continued |= zip(unknown, comparing.are_continued(successions, self._runner), strict=True)

    def _recorded(self, place: Place) -> Recorded:
        scan, demo = self._demos[place]
        return Recorded(
            *place, scan.format, tuple(field.with_frames(demo.num_frames) for field in demo.layout)
        )


def _neighbour(episode: StoredEpisode, of_file: Mapping[str, StoredEpisode]) -> StoredEpisode | None:
    return next((each for each in of_file.values() if each is not episode), None)
