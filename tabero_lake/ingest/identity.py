"""Which found file is which known source."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tabero_lake.ingest.evidence import Evidence
from tabero_lake.ingest.recognising import Recogniser, Verdict
from tabero_lake.ingest.scan import Scan
from tabero_lake.runtime.cluster import Runner
from tabero_lake.sources import files
from tabero_lake.sources.logs.framing import Framing
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import Records, SourceRecord


class Match(NamedTuple):
    scan: Scan
    known: SourceRecord | None = None
    twin: str | None = None  # the path of another file that has, or has had, this very content
    overwritten: SourceRecord | None = None  # the source that was at this path, and now is nowhere
    verdicts: Mapping[str, Verdict] = {}  # by demo


def match(
    records: Records, stored: Sequence[StoredEpisode], scans: list[Scan], replace: bool, runner: Runner
) -> list[Match]:
    sources = records.live_sources
    by_path = {source.path: source for source in sources}
    content_now = {scan.found.resolved: scan.digest for scan in scans}

    @cache
    def is_gone(path: str, digest: str) -> bool:
        return content_now.get(path, digest) != digest or not files.exists(path)

    def is_vacant(source: SourceRecord) -> bool:
        return is_gone(source.path, source.digest)

    recogniser = Recogniser(
        records, Evidence(records, stored, [scan for scan in scans if scan.extras], runner), is_vacant
    )
    claims = _claims(sources, scans, recogniser, replace, is_vacant)
    claimed = {source.key for source in claims.values()}
    now_at = {source.key: scans[number].found.resolved for number, source in claims.items()}
    holders = {each: now_at.get(source.key, source.path) for source in sources for each in source.earlier}
    holders |= {source.digest: now_at.get(source.key, source.path) for source in sources}
    holders |= {scans[number].digest: scans[number].found.resolved for number in claims}
    matches = []
    for number, scan in enumerate(scans):
        path, known = scan.found.resolved, claims.get(number)
        former = by_path.get(path)
        overwritten = former if former and former.key not in claimed else None
        # A file that has gone back to an earlier state of its own was opened, and is judged by its demos.
        twin = None if known or holders.get(scan.digest) == path else holders.get(scan.digest)
        matches.append(Match(scan, known, twin, overwritten))
        holders.setdefault(scan.digest, path)

    opened = [each for each in matches if each.scan.extras and not each.twin]
    keys = {each.scan.found.resolved: each.known.key if each.known else "" for each in opened}
    # A source that is claimed by its digest, and so not opened, holds all that it held.
    reopened = set(keys.values())
    verdicts = recogniser.verdicts(
        keys,
        lambda source: source.key in reopened if source.key in claimed else is_vacant(source),
    )
    return [
        each._replace(
            verdicts={
                demo.demo: _unless_reframed(
                    verdicts[each.scan.found.resolved, demo.demo], each, demo.demo, stored
                )
                for demo in each.scan.demos
            }
        )
        if not each.twin
        else each
        for each in matches
    ]


def _unless_reframed(verdict: Verdict, file: Match, demo: str, stored: Sequence[StoredEpisode]) -> Verdict:
    """Labels count frames, so they must not pass to an episode whose frames are other moments."""
    reframed = file.known and Framing.of(file.known.framing).changes(Framing.of(file.scan.framing))
    if file.known and reframed and verdict.kind == "dropped":
        # It was replaced by other frames, which now give way to it in turn.
        place = file.known.key, demo
        return Verdict(
            "new", next((each for each in stored if (each.record.file_key, each.record.demo) == place), None)
        )
    return Verdict("new", verdict.episode) if reframed and verdict.kind == "revision" else verdict


def _claims(
    sources: list[SourceRecord],
    scans: list[Scan],
    recogniser: Recogniser,
    replace: bool,
    is_gone: Callable[[SourceRecord], bool],
) -> dict[int, SourceRecord]:
    claims: dict[int, SourceRecord] = {}
    claimed = set()
    by_key, by_path = {each.key: each for each in sources}, {each.path: each for each in sources}
    by_content = {source.digest: source for source in sources}

    def claim(number: int, source: SourceRecord | None) -> None:
        if source and number not in claims and source.key not in claimed:
            claims[number] = source
            claimed.add(source.key)

    changed = [(number, scan) for number, scan in enumerate(scans) if scan.digest not in by_content]
    at_old_paths = [
        (number, source) for number, scan in changed if (source := by_path.get(scan.found.resolved))
    ]
    # A file that has grown keeps its episodes, even if a backup has the content that they came from.
    continuing = recogniser.continuing([(scans[number], source) for number, source in at_old_paths])
    for (number, source), continues in zip(at_old_paths, continuing, strict=True):
        claim(number, source if continues else None)
    by_both = {(source.path, source.digest): source for source in sources}
    for number, scan in enumerate(scans):
        claim(number, by_both.get((scan.found.resolved, scan.digest)))
    # Then come files that were moved, as they were or changed.
    for number, scan in enumerate(scans):
        claim(number, held if (held := by_content.get(scan.digest)) and is_gone(held) else None)
    for number, scan in changed:
        # A file that merges several is none of them, since it would hand one's --task to its new demos.
        gone = [by_key[key] for key in recogniser.shared(scan) if key in by_key and is_gone(by_key[key])]
        if len(gone) == 1:
            claim(number, gone[0])
    for number, source in at_old_paths if replace else ():
        claim(number, source)
    return claims
