"""The next version's episodes: the earlier ones, with what the scanned files add or replace."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tabero_lake.ingest.identity import Match
from tabero_lake.ingest.report import Outcome, Status
from tabero_lake.ingest.scan import Scan, ScannedDemo
from tabero_lake.ingest.schema import Admission
from tabero_lake.ingest.write import Rejections
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import EpisodeRecord, Records, SourceRecord
from tabero_lake.store.rows import episode_row
from tabero_lake.store.snapshot import Snapshot

# A file gets the first of these that any of its demos has.
_TELLING: tuple[Status, ...] = ("ingested", "refused", "unchanged", "skipped")


class Options(NamedTuple):
    source: str | None
    fps: float | None
    task: str | None


class Draft:
    """`intact` are the episodes whose demos are known to hold the same values as before."""

    def __init__(
        self, base: Snapshot | None, version: str, options: Options, intact: set[int], rejections: Rejections
    ) -> None:
        self.base = base
        self._version, self._options, self._intact, self._rejections = version, options, intact, rejections
        self._earlier = base.records if base else Records()
        self.records = Records(dict(self._earlier.sources), list(self._earlier.episodes))
        # For each episode, where the lake has its arrays; None if they must be read from its file.
        self.stored: list[StoredEpisode | None] = list(base.episodes) if base else []
        self.found_at: dict[str, str] = {}  # by source key
        self.files: list[Outcome] = []
        self.demos: list[Outcome] = []
        self._admission = Admission(self._earlier.layouts()[0])
        self._indices: dict[str, dict[str, int]] = {}
        for index, record in enumerate(self._earlier.episodes):
            self._indices.setdefault(record.source, {})[record.demo] = index

    @property
    def changes_arrays(self) -> bool:
        return any(stored is None for stored in self.stored)

    @property
    def changes_records(self) -> bool:
        """A file that was merely touched is no reason for a new version."""

        def lasting(records: Records) -> dict[str, SourceRecord]:
            return {key: replace(source, stamp="") for key, source in records.sources.items()}

        return self.records.episodes != self._earlier.episodes or lasting(self.records) != lasting(
            self._earlier
        )

    def add(self, matches: list[Match]) -> None:
        for match in matches:
            if not match.twin:
                self._add_file(match.scan, match.known)
        by_content = {source.digest: source for source in self.records.sources.values()}
        for match in matches:
            if match.twin:
                self._add_twin(match, by_content.get(match.scan.digest))

    def _add_twin(self, match: Match, original: SourceRecord | None) -> None:
        """A copy adds nothing, and fares as its original did."""
        file, reason = match.scan.found.path, f"the same content as {match.twin}"
        self.demos += self._unchanged_demos(file, original) if original else []
        if original and original.complete:
            self.files.append(Outcome(file, None, "unchanged", reason))
        else:
            self.files.append(Outcome(file, None, "refused", f"{reason}, which could not be ingested whole"))

    def _unchanged_demos(self, file: str, source: SourceRecord) -> list[Outcome]:
        indices = self._indices.get(source.key, {})
        return [Outcome(file, demo, "unchanged", "", index) for demo, index in indices.items()]

    def _add_file(self, scan: Scan, known: SourceRecord | None) -> None:
        if reason := self._rejections.get((scan.found.resolved, None)):
            self.files.append(Outcome(scan.found.path, None, "refused", reason))
            return

        source = self._source(scan, known)
        indices = self._indices.get(source.key, {})
        outcomes = [
            self._add_demo(scan, source, demo, indices.get(demo.name)) for demo in scan.demos
        ] + scan.left_out
        if scan.extras is None:
            outcomes = self._unchanged_demos(scan.found.path, source)
        statuses: set[Status] = {outcome.status for outcome in outcomes}
        if known or "ingested" in statuses:
            # The latest claim on a path comes last, where matching looks first.
            self.records.sources.pop(source.key, None)
            self.records.sources[source.key] = replace(source, complete="refused" not in statuses)
            self.found_at[source.key] = scan.found.path
        for index in indices.values() if known else ():
            record = self.records.episodes[index]
            if episode_row(record, replace(known or source, path=source.path)) != episode_row(record, source):
                self.revise(index)
        moved = f"moved from {known.path}" if known and known.path != source.path else ""
        status: Status = min(statuses, key=_TELLING.index) if statuses else "unchanged"
        self.files.append(Outcome(scan.found.path, None, status, moved if status != "refused" else ""))
        self.demos += outcomes

    def revise(self, index: int, **changes: Any) -> None:
        self.records.episodes[index] = replace(
            self.records.episodes[index], revision=self._version, **changes
        )

    def _source(self, scan: Scan, known: SourceRecord | None) -> SourceRecord:
        if known is None:
            assert scan.extras is not None
            key = f"{Path(scan.found.path).stem.encode(errors='replace').decode()}-{scan.digest[:8]}"
            while key in self.records.sources:
                key += "+"
            known = SourceRecord(key, "", "", "", scan.format, scan.extras)
        same_extras = scan.extras is None or scan.extras.digest == known.extras.digest
        return replace(
            known,
            path=scan.found.resolved,
            digest=scan.digest,
            stamp=scan.stamp,
            format=scan.format or known.format,
            forced=known.forced or self._options.source is not None,
            extras=known.extras if same_extras else scan.extras or known.extras,
            fps=self._options.fps or known.fps,
            task=self._options.task or known.task,
        )

    def _add_demo(self, scan: Scan, source: SourceRecord, demo: ScannedDemo, index: int | None) -> Outcome:
        file = scan.found.path
        if index in self._intact and index is not None:
            earlier = self.records.episodes[index]
            if earlier.attrs.digest == demo.attrs.digest and earlier.facts == demo.facts:
                return Outcome(file, demo.name, "unchanged", "", index)
            self.revise(
                index,
                facts=demo.facts,
                short_attrs=demo.short_attrs,
                attrs=demo.attrs,
                bindings=demo.bindings,
            )
            return Outcome(file, demo.name, "ingested", "its attributes changed", index)

        if reason := self._rejections.get((source.path, demo.name)) or self._admission.objection(demo.layout):
            return Outcome(file, demo.name, "refused", reason)
        record = EpisodeRecord(
            source.key,
            demo.name,
            self._version,
            demo.num_frames,
            demo.layout,
            demo.facts,
            demo.short_attrs,
            demo.attrs,
            bindings=demo.bindings,
        )
        if index is None:
            self.records.episodes.append(record)
            self.stored.append(None)
            self._indices.setdefault(source.key, {})[demo.name] = len(self.stored) - 1
            return Outcome(file, demo.name, "ingested", "", len(self.stored) - 1)
        self.records.episodes[index], self.stored[index] = record, None
        return Outcome(file, demo.name, "ingested", "it changed, and replaces its episode", index)
