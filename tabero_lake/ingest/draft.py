"""The next version's episodes: the earlier ones, with what the scanned files add or replace."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tabero_lake.ingest.identity import Match
from tabero_lake.ingest.report import Outcome, Status
from tabero_lake.ingest.scan import Scan, ScannedDemo
from tabero_lake.ingest.schema import Admission
from tabero_lake.ingest.seen import Seen
from tabero_lake.ingest.write import Rejections
from tabero_lake.sources import files
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import EpisodeRecord, Records, SourceRecord
from tabero_lake.store.rows import episode_row
from tabero_lake.store.snapshot import Snapshot

DROPPED = "it was dropped; --restore brings it back"
# A file gets the first of these that any of its demos has.
_TELLING: tuple[Status, ...] = ("ingested", "refused", "unchanged", "skipped")


class Options(NamedTuple):
    source: str | None
    fps: float | None
    task: str | None
    restore: bool = False


class Draft:
    def __init__(
        self, base: Snapshot | None, version: str, options: Options, seen: Seen, rejections: Rejections
    ) -> None:
        self.base, self.seen = base, seen
        self._version, self._options, self._rejections = version, options, rejections
        self._earlier = base.records if base else Records()
        self.records = Records(dict(self._earlier.sources), list(self._earlier.episodes))
        # For each episode, where the lake has its arrays; None if they must be read from its file.
        self.stored: list[StoredEpisode | None] = list(base.episodes) if base else []
        self.found_at: dict[str, str] = {}  # by source key
        self.copies: dict[str, list[str]] = {}  # likewise: where other files have its content
        self.files: list[Outcome] = []
        self.demos: list[Outcome] = []
        self.notices: list[Outcome] = []  # those of `files` that deserve a warning
        self._admission = Admission(self._earlier.layouts()[0])
        self._indices: dict[str, dict[str, int]] = {}
        for index, record in enumerate(self._earlier.episodes):
            self._indices.setdefault(record.file_key, {})[record.demo] = index

    @property
    def changes_arrays(self) -> bool:
        """A field whose meaning has changed counts, since the arrays carry it."""
        return any(
            stored is None or stored.record.layout is not record.layout
            for stored, record in zip(self.stored, self.records.episodes, strict=True)
        )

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
                self._add_file(match)
        sources = [source for source in self.records.sources.values() if not source.is_former]
        by_content = {each: source for source in sources for each in source.earlier}
        by_content |= {source.digest: source for source in sources}
        for match in matches:
            if match.twin:
                self._add_twin(match, by_content.get(match.scan.digest))
        self.records.forget_unused_sources()

    def _add_twin(self, match: Match, original: SourceRecord | None) -> None:
        """A copy adds nothing, and fares as its original did."""
        file, reason = match.scan.found.path, f"the same content as {match.twin}"
        if original is None and any(
            match.scan.digest in each.earlier for each in self._earlier.sources.values()
        ):
            reason = (
                f"an earlier state of {match.twin}, whose demos are now replaced; ingest it again to add it"
            )
            self._report(match, "skipped", reason, notice=True)
        elif original and match.overwritten:
            self._report(match, "skipped", f"it now has {reason}, so it adds nothing")
        elif original and original.digest != match.scan.digest:
            self._report(match, "unchanged", f"an earlier state of {match.twin}")
        elif original and original.complete:
            given = ((self._options.fps, original.fps), (self._options.task, original.task))
            ignored = any(new and new != old for new, old in given)
            advice = "; --fps and --task take effect only when that file is ingested"
            self._report(match, "unchanged", reason + advice * ignored, notice=ignored)
        else:
            self._report(match, "refused", f"{reason}, which could not be ingested whole")
        if original and original.digest == match.scan.digest and not match.overwritten:
            self.demos += self._unchanged_demos(file, original)
            self.copies.setdefault(original.key, []).append(file)

    def _report(self, match: Match, status: Status, reason: str, notice: bool = False) -> None:
        lost = len(self._indices.get(match.overwritten.key, ())) if match.overwritten else 0
        if lost:
            reason = f"{reason}; the recording that was at this path is gone, and its episodes ({lost}) stay"
        self.files.append(Outcome(match.scan.found.path, None, status, reason))
        self.notices += self.files[-1:] if lost or notice else []

    def _unchanged_demos(self, file: str, source: SourceRecord) -> list[Outcome]:
        indices, episodes = self._indices.get(source.key, {}), self.records.episodes
        return [
            Outcome(file, demo, "unchanged", "", index)
            for demo, index in indices.items()
            if episodes[index].source == source.key
        ] + [Outcome(file, demo, "skipped", DROPPED) for demo in source.dropped]

    def _add_file(self, match: Match) -> None:
        scan, known = match.scan, match.known
        if reason := self._rejections.get((scan.found.resolved, None)):
            self.files.append(Outcome(scan.found.path, None, "refused", reason))
            return

        source = self._source(scan, known)
        if scan.extras is None:
            outcomes = self._unchanged_demos(scan.found.path, source)
        else:
            outcomes = [self._add_demo(scan, source, demo, demo.name in match.intact) for demo in scan.demos]
        statuses: set[Status] = {outcome.status for outcome in (*outcomes, *scan.left_out)}
        if known or "ingested" in statuses:
            if known:
                source = self._succeed(known, source, outcomes)
                outcomes = [self._with_new_options(outcome, known, source) for outcome in outcomes]
                statuses |= {outcome.status for outcome in outcomes}
            # The latest claim on a path comes last, where matching looks first.
            self.records.sources.pop(source.key, None)
            self.records.sources[source.key] = replace(source, complete="refused" not in statuses)
            self.found_at[source.key] = scan.found.path

        status: Status = min(statuses, key=_TELLING.index) if statuses else "unchanged"
        reason = f"moved from {known.path}" if known and known.path != source.path else ""
        if known and known.extras != source.extras and status == "unchanged":
            status, reason = "ingested", "what it holds outside its demos changed"
        if status == "refused":
            self.files.append(Outcome(scan.found.path, None, status))
        else:
            self._report(match, status, reason)
        self.demos += outcomes + scan.left_out

    def _succeed(self, known: SourceRecord, source: SourceRecord, outcomes: list[Outcome]) -> SourceRecord:
        """The file's new record. Episodes that it lacks, or whose demos are now refused, keep the old one."""
        indices = self._indices.get(known.key, {})
        taken = {outcome.demo for outcome in outcomes if outcome.episode_index is not None}
        if (source.format, source.extras) != (known.format, known.extras):
            left = [index for demo, index in indices.items() if demo not in taken]
            self.records.keep_apart(left, known, self._version)
        for key in {self.records.episodes[index].source for index in indices.values()} - {known.key}:
            self.records.sources[key] = replace(self.records.sources[key], path=source.path)
        before = len(self._earlier.episodes)
        replaced = any(self.stored[index] is None for index in indices.values() if index < before)
        earlier = () if replaced else (*known.earlier, known.digest)
        return replace(
            source,
            earlier=tuple(each for each in earlier if each != source.digest),
            dropped=tuple(demo for demo in known.dropped if demo not in taken),
        )

    def _with_new_options(self, outcome: Outcome, known: SourceRecord, source: SourceRecord) -> Outcome:
        """--fps, --task and --source may change an episode whose demo has not."""
        if outcome.status != "unchanged" or (index := outcome.episode_index) is None:
            return outcome
        record = self.records.episodes[index]
        before, after = (episode_row(record, each) for each in (replace(known, path=source.path), source))
        changes = [
            f"{name} from {before[name]!r} to {after[name]!r}"
            for name in after
            if before[name] is not after[name] and before[name] != after[name]
        ]
        if not changes:
            return outcome
        self.revise(index)
        return replace(outcome, status="ingested", reason=f"it changed its {' and '.join(changes)}")

    def revise(self, index: int, **changes: Any) -> None:
        self.records.episodes[index] = replace(
            self.records.episodes[index], revision=self._version, **changes
        )

    def _source(self, scan: Scan, known: SourceRecord | None) -> SourceRecord:
        if known is None:
            assert scan.extras is not None
            key = f"{_stem(scan.found.path).encode(errors='replace').decode()}-{scan.digest[:8]}"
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

    def _add_demo(self, scan: Scan, source: SourceRecord, demo: ScannedDemo, intact: bool) -> Outcome:
        file, index = scan.found.path, self._indices.get(source.key, {}).get(demo.name)
        if demo.name in source.dropped and not self._options.restore:
            return Outcome(file, demo.name, "skipped", DROPPED)
        if index is not None and scan.gaps and (lost := _lost(self.records.episodes[index], demo)):
            return Outcome(file, demo.name, "refused", f"it has lost {lost}, so its episode stays as it was")
        if intact and index is not None:
            earlier = self.records.episodes[index]
            same_layout = set(earlier.layout) == set(demo.layout)
            before = (earlier.source, earlier.attrs.digest, earlier.facts, earlier.bindings)
            if same_layout and before == (source.key, demo.attrs.digest, demo.facts, demo.bindings):
                return Outcome(file, demo.name, "unchanged", "", index)
            self.revise(
                index,
                source=source.key,
                layout=earlier.layout if same_layout else demo.layout,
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
            reason = "it was dropped, and is back" if demo.name in source.dropped else ""
            return Outcome(file, demo.name, "ingested", reason, len(self.stored) - 1)
        self.records.episodes[index], self.stored[index] = record, None
        return Outcome(file, demo.name, "ingested", "it changed, and replaces its episode", index)


def _stem(path: str) -> str:
    return Path(path).stem if files.is_file(path) else files.default_name(path)


def _lost(earlier: EpisodeRecord, demo: ScannedDemo) -> str | None:
    """What a dataset that lacks files no longer gives."""
    if earlier.facts.get("language") and not demo.facts.get("language"):
        return "its instruction"
    return min({field.path for field in earlier.layout} - {field.path for field in demo.layout}, default=None)
