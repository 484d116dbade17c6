"""Which scanned demo is which episode. Content comes first, and the place only tells a revision from a new demo."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from tabero_lake.ingest.evidence import Evidence, Place, description
from tabero_lake.ingest.scan import Scan
from tabero_lake.sources.adapters import ADAPTERS
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import DroppedRecord, Records, SourceRecord


class Verdict(NamedTuple):
    """What a demo is: the `same` as an episode, a `revision` of it, a `dropped` one, a `repeat` of one, or `new`."""

    kind: Literal["same", "revision", "dropped", "repeat", "new"]
    episode: StoredEpisode | None = None  # for a new demo, the one that was in its place
    dropped: DroppedRecord | None = None
    original: Place | None = None  # of a repeat of a demo that comes in this very ingest
    rewrite: bool = False  # its arrays must be read from the file, though it is the same


class Recogniser:
    """Ask it which source each file is, and then once for the `verdicts`."""

    def __init__(self, records: Records, evidence: Evidence, is_gone: Callable[[SourceRecord], bool]) -> None:
        self._evidence, self._sources, self._is_gone = evidence, records.sources, is_gone
        self._dropped_in: dict[str, dict[str, DroppedRecord]] = defaultdict(dict)
        for each in (each for each in records.dropped.values() if each.file_key):
            self._dropped_in[each.file_key][each.demo] = each
        self._keys: dict[str, str] = {}  # by a file's path, the source that it is
        self._found: dict[Place, Verdict] = {}
        self._taken: dict[str, Place] = {}  # by the id of an episode or a dropped one

    def shared(self, scan: Scan) -> set[str]:
        """The keys of the sources of which this file holds a demo, with the same instruction."""
        keys = set()
        for place in _places(scan):
            equals, dropped = self._evidence.equals(place), self._evidence.equal_dropped(place)
            keys |= {each.record.file_key for each in equals if self._fits(place, each, False)}
            keys |= {each.file_key for each in dropped if self._fits(place, each, False)}
        return keys

    def continuing(self, pairs: list[tuple[Scan, SourceRecord]]) -> list[bool]:
        """For each file, whether it still holds a demo of that source, as it was or revised."""
        evidence = self._evidence

        def holds(place: Place, source: SourceRecord) -> bool:
            equals, dropped = (
                evidence.equals(place),
                evidence.moving_alike(place)[1] + evidence.equal_dropped(place),
            )
            keys = [each.record.file_key for each in equals] + [each.file_key for each in dropped]
            return source.key in keys or bool(keys and source.repeats)

        found = [any(holds(place, source) for place in _places(scan)) for scan, source in pairs]
        unsure = [
            []
            if known
            else [(place, each) for place in _places(scan) for each in self._forebears(place, source.key)]
            for known, (scan, source) in zip(found, pairs, strict=True)
        ]
        evidence.compare(pair for own in unsure for pair in own)
        return [
            known or any(evidence.continues(*pair) for pair in own)
            for known, own in zip(found, unsure, strict=True)
        ]

    def verdicts(
        self, keys: dict[str, str], is_vacant: Callable[[SourceRecord], bool]
    ) -> dict[Place, Verdict]:
        """`keys` has each file's source, or "". A vacant source no longer lies where it lay."""
        self._keys = keys
        self._settle(partial(self._in_place, exactly=True))
        self._evidence.look_at(self._open())
        self._settle(partial(self._moved, is_vacant=is_vacant, exactly=True))
        self._settle(partial(self._in_place, exactly=False))
        self._settle(partial(self._moved, is_vacant=is_vacant, exactly=False))
        self._settle(self._repeated)
        self._evidence.compare(
            (place, each) for place in self._open() for each in self._forebears(place, keys[place[0]])
        )
        self._settle(self._revised)
        for path, key in keys.items():
            self._settle_changed_drops(path, key)
        self._settle(partial(self._new, firsts=defaultdict(list)))
        return self._found

    def _open(self) -> list[Place]:
        return [
            place for place in self._evidence.demos if place[0] in self._keys and place not in self._found
        ]

    def _settle(self, judge: Callable[[Place, str], Verdict | None]) -> None:
        for place in self._open():
            if verdict := judge(place, self._keys[place[0]]):
                self._give(place, verdict)

    def _give(self, place: Place, verdict: Verdict) -> None:
        self._found[place] = verdict
        if held := verdict.episode if verdict.kind in ("same", "revision") else verdict.dropped:
            self._taken.setdefault(held.id, place)

    def _fits(self, place: Place, other: StoredEpisode | DroppedRecord, exactly: bool) -> bool:
        """In all that is said of them, or at least in their instruction, which augmented datasets vary."""
        scan, demo = self._evidence.demos[place]
        if isinstance(other, DroppedRecord):
            described, language = other.description, other.language
        else:
            described = description(other.record, other.source.format) if exactly else ""
            language = other.record.facts.get("language")
        if exactly:
            return described == description(demo, scan.format)
        return not language or demo.facts.get("language") in (None, "", language)

    def _same(self, place: Place, episode: StoredEpisode) -> Verdict:
        return Verdict("same", episode, rewrite=self._evidence.needs_reading(place, episode))

    def _in_place(self, place: Place, key: str, exactly: bool) -> Verdict | None:
        episode, dropped = self._evidence.of_file[key].get(place[1]), self._dropped_in[key].get(place[1])
        if episode and episode.id not in self._taken and episode in self._evidence.equals(place):
            return self._same(place, episode) if not exactly or self._fits(place, episode, True) else None
        if dropped and dropped.id not in self._taken and dropped in self._evidence.equal_dropped(place):
            return (
                Verdict("dropped", dropped=dropped)
                if not exactly or self._fits(place, dropped, True)
                else None
            )
        return None

    def _moved(
        self, place: Place, key: str, is_vacant: Callable[[SourceRecord], bool], exactly: bool
    ) -> Verdict | None:
        for episode in sorted(
            self._evidence.equals(place), key=lambda episode: episode.record.file_key != key
        ):
            if episode.id in self._taken or not (episode.source.is_former or is_vacant(episode.source)):
                continue
            # Within its own file a demo may have been renumbered without its videos.
            by_number = episode.record.file_key == key and not ADAPTERS[episode.source.format].numbering
            if self._fits(place, episode, exactly) and (
                by_number or self._evidence.look_alike(place, episode)
            ):
                return self._same(place, episode)
        own = (each for each in self._evidence.equal_dropped(place) if key and each.file_key == key)
        dropped = next(
            (each for each in own if each.id not in self._taken and self._fits(place, each, exactly)), None
        )
        return Verdict("dropped", dropped=dropped) if dropped else None

    def _repeated(self, place: Place, key: str) -> Verdict | None:
        """Two equal demos of one file stay two episodes, as they were recorded."""
        for episode in self._evidence.equals(place):
            elsewhere = self._taken.get(episode.id, [episode.source.path])[0] != place[0]
            if (
                elsewhere
                and self._fits(place, episode, True)
                and self._evidence.look_alike(place, episode, wholly=True)
            ):
                return Verdict("repeat", episode)
        dropped = (each for each in self._evidence.equal_dropped(place) if self._fits(place, each, False))
        return next((Verdict("dropped", dropped=each) for each in dropped), None)

    def _forebears(self, place: Place, key: str) -> list[StoredEpisode]:
        """The episodes that it may continue: that in its place, also as a copy, and one of its file that is alike."""
        alike = (each for each in self._evidence.moving_alike(place)[0] if each.record.file_key == key)
        repeats = self._sources[key].repeats if key else {}
        copied = self._evidence.by_id.get(repeats.get(place[1], ""))
        orphan = copied if copied and (copied.source.is_former or self._is_gone(copied.source)) else None
        found = (self._evidence.of_file[key].get(place[1]), orphan, next(alike, None))
        return [each for each in found if each and each.id not in self._taken]

    def _revised(self, place: Place, key: str) -> Verdict | None:
        for episode in (
            each for each in self._forebears(place, key) if self._evidence.continues(place, each)
        ):
            return Verdict("revision", episode)
        own = (each for each in self._evidence.moving_alike(place)[1] if key and each.file_key == key)
        return next((Verdict("dropped", dropped=each) for each in own if each.id not in self._taken), None)

    def _settle_changed_drops(self, path: str, key: str) -> None:
        """Where a dropped demo cannot be compared, its neighbours tell. Format 2 kept no digests of it at all."""
        if not (left := [each for each in self._dropped_in[key].values() if each.id not in self._taken]):
            return
        places = [place for place in self._evidence.demos if place[0] == path]
        known = {place: found for place in places if (found := self._found.get(place)) and found.episode}
        renumbered = any(
            found.episode and found.episode.record.demo != place[1] for place, found in known.items()
        )
        mended = not renumbered and any(found.kind == "revision" for found in known.values())
        # New demos come last, so one that stands before a known one was there before.
        earlier = places[: places.index([*known][-1])] if renumbered else []
        for dropped in (each for each in left if mended or not each.content):
            own = [(path, dropped.demo)] * ((path, dropped.demo) in self._evidence.demos)
            if place := next((each for each in (*own, *earlier) if each not in self._found), None):
                self._give(place, Verdict("dropped", dropped=dropped))

    def _new(self, place: Place, key: str, firsts: dict[str, list[Place]]) -> Verdict:
        evidence = self._evidence
        if values := evidence.values(place):
            scan, demo = evidence.demos[place]
            equals = firsts[values + description(demo, scan.format)]
            for other in (each for each in equals if each[0] != place[0]):
                if evidence.look_alike(place, other, wholly=True):
                    return Verdict("repeat", original=other)
            equals.append(place)
        episode = evidence.of_file[key].get(place[1])
        return Verdict(
            "new",
            episode if episode and episode.id not in self._taken and not episode.source.is_former else None,
        )


def _places(scan: Scan) -> list[Place]:
    return [(scan.found.resolved, demo.demo) for demo in scan.demos]
