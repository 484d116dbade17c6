"""The next version's episodes: the earlier ones, with what the scanned files add or revise."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tabero_lake.ingest.evidence import Place, description
from tabero_lake.ingest.identity import Match
from tabero_lake.ingest.recognising import Verdict
from tabero_lake.ingest.report import REVISED, Outcome, Status
from tabero_lake.ingest.scan import Scan, ScannedDemo
from tabero_lake.ingest.schema import Admission
from tabero_lake.ingest.seen import Seen
from tabero_lake.ingest.write import Rejections
from tabero_lake.sources import files
from tabero_lake.sources.logs.framing import Framing
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.records import EpisodeRecord, Note, Records, SourceRecord, episode_id
from tabero_lake.store.rows import episode_row, is_of_split, lacking_splits

DROPPED = "it was dropped; --restore brings it back"
# A file gets the first of these that any of its demos has.
_TELLING: tuple[Status, ...] = ("ingested", "refused", "unchanged", "skipped")
_GIVEN = ("fps", "task")


class Options(NamedTuple):
    source: str | None
    fps: float | None
    task: str | None
    restore: bool = False
    replace: bool = False
    videos_in_order: bool = False
    framing: Framing = Framing()


class Base(NamedTuple):
    """The collection before an ingest."""

    records: Records
    episodes: list[StoredEpisode]
    damaged: Collection[str]  # files, from its folder


class Draft:
    def __init__(
        self, base: Base, version: str, options: Options, seen: Seen, rejections: Rejections
    ) -> None:
        self.earlier, self.damaged, self.seen = base.records, base.damaged, seen
        self._version, self._options, self._rejections = version, options, rejections
        self.records = base.records.copy()
        # For each episode, where the lake has its arrays; None if they must be read from its file.
        self.stored: list[StoredEpisode | None] = list(base.episodes)
        self.replaced: list[StoredEpisode] = []  # by --replace
        self.found_at: dict[str, str] = {}  # by source key
        self.copies: dict[str, list[str]] = {}  # likewise: where other files have its content
        self.files: list[Outcome] = []
        self.demos: list[Outcome] = []
        self.notices: list[Outcome] = []  # those of `files` that deserve a warning
        self._admission = Admission(self.earlier.layouts()[0])
        self._indices = {record.id: index for index, record in enumerate(self.earlier.episodes)}
        self._of_source: dict[str, list[int]] = defaultdict(list)
        for index, record in enumerate(self.earlier.episodes):
            self._of_source[record.source].append(index)
        self._vouched: set[int] = set()  # the episodes that a file was seen to hold
        self._added: dict[Place, str] = {}  # ids
        self._keys: dict[str, str] = {}  # by path, what a file's new ids start with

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

        def lasting(records: Records) -> tuple[object, ...]:
            sources = {key: replace(source, stamp="") for key, source in records.sources.items()}
            return sources, records.episodes, records.dropped

        return lasting(self.records) != lasting(self.earlier)

    def add(self, matches: list[Match]) -> None:
        taken = [match for match in matches if not match.twin and self._add_file(match)]
        for match in taken:
            if match.known and match.scan.extras and (lost := self._set_apart(match.known)):
                at = next(n for n, each in enumerate(self.files) if each.file == match.scan.found.path)
                stay = f"it no longer holds some demos, and their episodes ({lost}) stay"
                if self.files[at].status != "refused" and self.records.sources[match.known.key].complete:
                    reason = "; ".join(filter(None, (self.files[at].reason, stay)))
                    self.files[at] = replace(self.files[at], reason=reason, left_behind=lost)
            if match.overwritten:
                self._set_apart(match.overwritten)
                self.records.sources.pop(match.overwritten.key, None)
        sources = self.records.live_sources
        by_content = {each: source for source in sources for each in source.earlier}
        by_content |= {source.digest: source for source in sources}
        for match in matches:
            if match.twin:
                self._add_twin(match, by_content.get(match.scan.digest))
        self.records.forget_unused_sources()

    def revise(self, index: int, **changes: Any) -> None:
        self.records.episodes[index] = replace(
            self.records.episodes[index], revision=self._version, **changes
        )

    def _set_apart(self, source: SourceRecord) -> int:
        """The episodes that a file no longer holds keep its record as it was."""
        left = [index for index in self._of_source[source.key] if index not in self._vouched]
        self.records.keep_apart(left, source, self._version)
        return len(left)

    def _add_twin(self, match: Match, original: SourceRecord | None) -> None:
        """A copy adds nothing, and fares as its original did."""
        file, reason = match.scan.found.path, f"the same content as {match.twin}"
        held = (each for source in self.earlier.sources.values() for each in (source.digest, *source.earlier))
        if original is None and match.scan.digest in held:
            reason = (
                f"an earlier state of {match.twin}, whose demos are now replaced; ingest it again to add it"
            )
            self._report(match, "skipped", reason, notice=True)
        elif original and match.overwritten:
            self._report(match, "skipped", f"it now has {reason}, so it adds nothing", notice=True)
        elif original and original.digest != match.scan.digest:
            self._report(match, "unchanged", f"an earlier state of {match.twin}")
        elif original and original.complete:
            given = {name: getattr(self._options, name) for name in (*_GIVEN, "videos_in_order")}
            new = [name for name, said in given.items() if said and said != getattr(original, name)]
            new += Framing.of(original.framing).changes(Framing.of(match.scan.framing or original.framing))
            if new:
                option = f"--{new[0].replace('_', '-')}"
                self._report(
                    match, "refused", f"{reason}, so {option} would be lost; ingest that file with it"
                )
                return
            self._report(match, "unchanged", reason)
        else:
            self._report(match, "refused", f"{reason}, which could not be ingested whole")
        if original and original.digest == match.scan.digest and not match.overwritten:
            self.demos += self._unchanged_demos(file, original)
            self.copies.setdefault(original.key, []).append(file)

    def _report(self, match: Match, status: Status, reason: str, notice: bool = False) -> None:
        if lost := len(self._of_source[match.overwritten.key]) if match.overwritten else 0:
            stay = f"the recording that was at this path is gone, and its episodes ({lost}) stay"
            forgotten = [
                f"give --{name} again if {said!r} still holds"
                for name in _GIVEN
                if not match.twin
                and (said := getattr(match.overwritten, name))
                and not getattr(self._options, name)
            ]
            reason = "; ".join(filter(None, (reason, *forgotten, stay)))
        self.files.append(Outcome(match.scan.found.path, None, status, reason, left_behind=lost))
        self.notices += self.files[-1:] if notice else []

    def _unchanged_demos(self, file: str, source: SourceRecord) -> list[Outcome]:
        episodes = self.records.episodes
        ids = {
            episodes[n].demo: episodes[n].id
            for n in self._of_source[source.key]
            if episodes[n].source == source.key
        }
        dropped = {
            each.demo: each.id for each in self.records.dropped.values() if each.file_key == source.key
        }
        return [
            Outcome(file, demo, "unchanged", "", self._indices[id_])
            if id_ in self._indices
            else Outcome(file, demo, "skipped", DROPPED)
            for demo, id_ in (dropped | source.repeats | ids).items()
        ]

    def _add_file(self, match: Match) -> bool:
        """Whether it is a source of the collection now."""
        scan, known = match.scan, match.known
        if reason := self._rejections.get((scan.found.resolved, None)):
            self.files.append(Outcome(scan.found.path, None, "refused", reason))
            return False

        self._keys |= {scan.found.resolved: _key(scan)} if scan.extras else {}
        source = self._source(match)
        if scan.extras is None:
            outcomes = [
                self._with_options(each, source) for each in self._unchanged_demos(scan.found.path, source)
            ]
        else:
            self._forget_places(source.key)
            outcomes = [self._add_demo(scan, source, demo, match.verdicts[demo.demo]) for demo in scan.demos]
        statuses: set[Status] = {outcome.status for outcome in (*outcomes, *scan.left_out)}
        if is_source := bool(known or any(outcome.status != "refused" for outcome in outcomes)):
            revised = any(outcome.reason == REVISED for outcome in outcomes)
            earlier = (*known.earlier, known.digest) if known and not revised else ()
            self.records.sources[source.key] = replace(
                source,
                complete="refused" not in statuses,
                earlier=tuple(each for each in earlier if each != source.digest),
            )
            self.found_at[source.key] = scan.found.path

        status: Status = min(statuses, key=_TELLING.index) if statuses else "unchanged"
        reason = f"moved from {known.path}" if known and known.path != source.path else ""
        if known and known.extras.digest != source.extras.digest and status == "unchanged":
            status, reason = "ingested", "what it holds outside its demos changed"
        if status == "refused":
            self.files.append(Outcome(scan.found.path, None, status))
        else:
            self._report(match, status, reason)
        self.demos += outcomes + scan.left_out
        return is_source

    def _forget_places(self, key: str) -> None:
        """A dropped demo that the file still holds gets its place back. One without a digest has nothing else."""
        for each in [each for each in self.records.dropped.values() if each.file_key == key and each.content]:
            self.records.dropped[each.id] = replace(each, file_key="", demo="")

    def _source(self, match: Match) -> SourceRecord:
        scan, known, options = match.scan, match.known, self._options
        if known is None:
            assert scan.extras is not None
            key = self._keys[scan.found.resolved]
            while key in self.records.sources:
                key += "+"
            known = SourceRecord(key, "", "", "", scan.format, scan.extras)
        return replace(
            known,
            path=scan.found.resolved,
            digest=scan.digest,
            stamp=scan.stamp,
            format=scan.format or known.format,
            forced=known.forced or options.source is not None,
            videos_in_order=known.videos_in_order or options.videos_in_order,
            extras=self._note(known.extras, scan.extras or known.extras),
            fps=options.fps or known.fps,
            task=options.task or known.task,
            repeats={} if scan.extras else known.repeats,
            framing=scan.framing if scan.extras else known.framing,
        )

    def _note(self, old: Note, new: Note) -> Note:
        return old if old.digest == new.digest and old.file not in self.damaged else new

    def _add_demo(self, scan: Scan, source: SourceRecord, demo: ScannedDemo, verdict: Verdict) -> Outcome:
        file, old = scan.found.path, verdict.episode
        if (dropped := verdict.dropped) and not self._options.restore:
            if self.earlier.dropped[dropped.id].file_key == source.key:
                self.records.dropped[dropped.id] = replace(dropped, demo=demo.demo)
            else:
                source.repeats[demo.demo] = dropped.id
            return Outcome(file, demo.demo, "skipped", DROPPED)
        original = old.id if old else dropped.id if dropped else self._added.get(verdict.original or ("", ""))
        if (verdict.kind == "repeat" or dropped) and original in self._indices:
            source.repeats[demo.demo] = original
            self._tell(self._indices[original], demo.facts)
            return Outcome(file, demo.demo, "unchanged", "", self._indices[original])
        if old and scan.gaps and (lost := _lost(old.record, demo)) and verdict.kind != "new":
            return Outcome(file, demo.demo, "refused", f"it has lost {lost}, so its episode stays as it was")
        if old and verdict.kind == "same" and not verdict.rewrite:
            return self._keep(file, source, demo, old)
        if reason := self._rejections.get((source.path, demo.demo)) or self._admission.objection(demo.layout):
            return Outcome(file, demo.demo, "refused", reason)
        if old and verdict.kind == "same":
            self.stored[old.index] = None
            return self._keep(file, source, demo, old)

        id_ = (
            old.id
            if old and verdict.kind == "revision"
            else dropped.id
            if dropped
            else self._new_id(scan, demo)
        )
        described = demo.num_frames, demo.layout, demo.facts, demo.short_attrs, demo.attrs
        record = EpisodeRecord(
            "",
            "",
            self._version,
            *described,
            bindings=demo.bindings,
            own_id=id_,
            mark=demo.mark,
            said=demo.said,
        )
        if old and (verdict.kind == "revision" or self._options.replace):
            index, reason = old.index, REVISED
            self.replaced += [old] * (verdict.kind == "new")
            del self._indices[old.id]
        else:
            index, reason = len(self.stored), "it was dropped, and is back" if dropped else ""
            self.records.episodes.append(record)
            self.stored.append(None)
        if old and verdict.kind == "revision":
            record = replace(record, told=old.record.told, other_ids=old.record.other_ids)
        self.records.episodes[index], self.stored[index] = record.placed(source.key, demo.demo), None
        self.records.dropped.pop(id_, None)
        self._indices[id_], self._added[source.path, demo.demo] = index, id_
        self._vouch(index, source)
        return Outcome(file, demo.demo, "ingested", reason, index)

    def _keep(self, file: str, source: SourceRecord, demo: ScannedDemo, episode: StoredEpisode) -> Outcome:
        """The same values, perhaps in another place. Only a change to what is said of them is a new revision."""
        index, earlier = episode.index, self.earlier.episodes[episode.index]
        same_layout = set(earlier.layout) == set(demo.layout)
        self._vouch(index, source)
        self.records.episodes[index] = replace(
            earlier.placed(source.key, demo.demo),
            layout=earlier.layout if same_layout else demo.layout,
            facts=demo.facts,
            short_attrs=demo.short_attrs,
            attrs=self._note(earlier.attrs, demo.attrs),
            bindings=demo.bindings,
            told=self.records.episodes[index].told,
            # What it brought along still holds when it moves to a file that says nothing.
            said=demo.said if demo.said or earlier.file_key == source.key else earlier.said,
        )
        if earlier.file_key != source.key:
            given = {name: said for name in _GIVEN if (said := getattr(episode.source, name))}
            self._tell(
                index, earlier.facts, {name: said for name, said in given.items() if name not in earlier.told}
            )
        before = description(earlier, episode.source.format), earlier.bindings
        if not same_layout or before != (description(demo, source.format), demo.bindings):
            self.revise(index)
            return Outcome(file, demo.demo, "ingested", "its attributes changed", index)
        return self._with_options(Outcome(file, demo.demo, "unchanged", "", index), source)

    def _tell(self, index: int, facts: dict[str, Any], given: dict[str, Any] | None = None) -> None:
        """An episode keeps what another place of its demo says of its split."""
        record = self.records.episodes[index]
        if told := lacking_splits(record, facts) | (given or {}):
            self.records.episodes[index] = replace(record, told=record.told | told)

    def _vouch(self, index: int, source: SourceRecord) -> None:
        self._vouched.add(index)
        if index >= len(self.earlier.episodes) or self.earlier.episodes[index].source != source.key:
            self._of_source[source.key].append(index)

    def _with_options(self, outcome: Outcome, source: SourceRecord) -> Outcome:
        """--fps, --task and --source may change an episode whose demo has not."""
        if (index := outcome.episode_index) is None or (
            record := self.records.episodes[index]
        ).source != source.key:
            return outcome
        earlier = self.earlier.episodes[index]
        was = self.earlier.sources[earlier.source]
        # Another value for its own file replaces what it has brought from elsewhere.
        changed = [
            name for name in _GIVEN if was.key == source.key and getattr(was, name) != getattr(source, name)
        ]
        told = {name: said for name, said in record.told.items() if name not in changed}
        self.records.episodes[index] = replace(record, told=told)
        before, after = (
            episode_row(replace(record, told=earlier.told, said=earlier.said), was),
            episode_row(self.records.episodes[index], source),
        )
        changes = [
            f"{name} from {before[name]!r} to {after[name]!r}"
            for name in after
            if name != "source_file"
            and not is_of_split(name)
            and before[name] is not after[name]
            and before[name] != after[name]
        ]
        if not changes:
            return outcome
        self.revise(index)
        return replace(outcome, status="ingested", reason=f"it changed its {' and '.join(changes)}")

    def _new_id(self, scan: Scan, demo: ScannedDemo) -> str:
        """From the file as it now is, so that no lake gives this id to another demo."""
        key = self._keys[scan.found.resolved]
        while (id_ := episode_id(key, demo.demo)) in self._indices or id_ in self.earlier.dropped:
            key += "+"
        return id_


def _key(scan: Scan) -> str:
    if scan.found.path.startswith(files.MEMORY):
        return f"memory-{scan.digest[:12]}"
    stem = (
        Path(scan.found.path).stem if files.is_file(scan.found.path) else files.default_name(scan.found.path)
    )
    digest = Framing.of(scan.framing).mixed_into(scan.digest) if scan.framing else scan.digest
    return f"{stem.encode(errors='replace').decode()}-{digest[:8]}"


def _lost(earlier: EpisodeRecord, demo: ScannedDemo) -> str | None:
    """What a dataset that lacks files no longer gives."""
    if earlier.facts.get("language") and not demo.facts.get("language"):
        return "its instruction"
    return min({field.path for field in earlier.layout} - {field.path for field in demo.layout}, default=None)
