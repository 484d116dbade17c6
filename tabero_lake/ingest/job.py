"""One ingest, from the user's paths to a published version."""

import math
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from tabero_lake.errors import DamagedLake, UsageError, unknown_name, warn
from tabero_lake.ingest import naming
from tabero_lake.ingest.arrays import Contents, write_arrays
from tabero_lake.ingest.comparing import with_marks
from tabero_lake.ingest.discover import Discovery, discover, from_memory
from tabero_lake.ingest.draft import DROPPED, Base, Draft, Options
from tabero_lake.ingest.dropping import dropped_records, with_digests
from tabero_lake.ingest.identity import Match, match
from tabero_lake.ingest.mending import Lost, beyond_reach, lost_in, spool_again
from tabero_lake.ingest.receipts import Receipts
from tabero_lake.ingest.report import IngestReport, NothingIngested, Outcome
from tabero_lake.ingest.said import with_said
from tabero_lake.ingest.scan import CHANGED_WHILE_READ, EMPTY, Scan
from tabero_lake.ingest.scanning import scan_sources, stamp_now
from tabero_lake.ingest.seen import Seen
from tabero_lake.ingest.videos import attach_videos
from tabero_lake.ingest.write import Rejections
from tabero_lake.model.text import listed, natural_key
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.files import PathLike
from tabero_lake.sources.adapters import ADAPTERS
from tabero_lake.sources.container import demo_order
from tabero_lake.sources.files import absolute, default_name, exists
from tabero_lake.sources.spool import discard_spools
from tabero_lake.store import damage
from tabero_lake.store.job import Job
from tabero_lake.store.records import Records, SourceRecord
from tabero_lake.store.repository import Repository
from tabero_lake.store.restoring import restore_older
from tabero_lake.store.snapshot import Manifest, Snapshot
from tabero_lake.store.state import DATA, EXPORTS, LABELS, check_name, safe_name


def ingest(
    repository: Repository,
    runner: Runner,
    paths: Any,
    name: str | None,
    options: Options,
    signals: naming.Named,
) -> IngestReport:
    """`paths` may also be episodes, each a dict, which are taken one at a time."""
    paths, episodes = _paths_or_episodes(paths)
    _check_options(options)
    given = [absolute(path) for path in paths]
    if name is None and not given:
        raise UsageError("name the collection for these episodes, as in lake.ingest(episodes, 'mine')")
    name = safe_name(default_name(given[0])) if name is None else name
    check_name(name, "collection", ())
    found = discover(given, [(repository.root / folder).url for folder in (DATA, EXPORTS)])
    if given and not found.candidates:
        raise NothingIngested(IngestReport(name, None, 0, 0, _file_outcomes(found, [], {}), ()))
    with repository.job(create=True) as job:
        runner.check_visible(path for path in given if exists(path))
        report = _Ingest(job, repository, name, options).run(found if given else episodes, signals)
    _warn_about(report)
    if odd := re.search(r"[#?*{}]|::|%[0-9a-fA-F]{2}", repository.root.url):
        warn(
            f"Intake reads the root's path as a URL, and cannot open the catalog while that holds {odd[0]!r}"
        )
    return report


class _Ingest:
    def __init__(self, job: Job, repository: Repository, name: str, options: Options) -> None:
        self._job, self._repository, self._name, self._options = job, repository, name, options
        self._runner = repository.runner
        self._folder = job.collection_folder(name)
        self._base = job.snapshot(name) if name in job.state.collections else None
        self._seen, self._receipts = Seen(job.root, name), Receipts(job, name)

    def run(self, given: Discovery | Iterable[Any], named: naming.Named) -> IngestReport:
        job, base = self._job, self._base
        earlier = base.manifest if base else Manifest("", 0, {})
        named = naming.tidied(named, set(earlier.variables))
        # Saying the same again must not undo what some episodes were told since.
        new = {
            name: text for name, text in named.items() if text is None or text != earlier.signals.get(name)
        }
        told = naming.with_named(earlier, new, job.id)
        before = self._before()
        held = {source.path for source in before.records.sources.values()}
        found = (
            given
            if isinstance(given, Discovery)
            else from_memory(given, self._folder / job.id, told.signals.values(), held)
        )
        options = self._options._replace(framing=self._options.framing._replace(signals=told.signals))
        scanned = scan_sources(found.candidates, before, options, self._seen, self._receipts, self._runner)
        scans = [scan for scan in scanned if isinstance(scan, Scan)]
        matches = match(before.records, before.episodes, scans, self._options.replace, self._runner)
        draft, manifest = self._write(before, matches)
        discard_spools(self._folder / job.id)
        draft.records.dropped |= {
            id_: replace(each, file_key="", demo="")
            for id_, each in dropped_records(draft.replaced, before.records, job.id, self._runner).items()
        }
        told = with_said(told, before.records, draft.records, named, job.id)
        videos = attach_videos(draft, self._folder, job.id, self._runner)

        version, sources = (
            job.state.collections[self._name].current if base else None,
            before.records.live_sources,
        )
        mended = base and (manifest != earlier or not base.table_files().keys().isdisjoint(before.damaged))
        if manifest and (draft.changes_records or told != earlier or mended):
            snapshot = job.write_snapshot(self._name, draft.records, manifest.named_as(told))
            naming.check_named(job, self._repository, snapshot, named)
            if base:
                naming.check_replaced(base, snapshot)
            version, sources = job.publish_version(snapshot), list(draft.records.sources.values())
            self._warn_about_episodes(draft, snapshot)
        if base:
            self._finish_mending(before.damaged)
        self._receipts.discard()
        if version:
            self._remember(scans, sources)
        for scan in scans:
            for gap in scan.gaps:
                warn(f"{scan.found.path}: {gap}")
        for outcome in draft.notices:
            warn(str(outcome))
        files = _file_outcomes(
            found, [*(each for each in scanned if isinstance(each, Outcome)), *draft.files], videos
        )
        number, episodes, frames = (
            (version.number, version.episodes, version.frames) if version else (None, 0, 0)
        )
        places = {outcome.file: place for place, outcome in enumerate(files)}
        demos = sorted(draft.demos, key=lambda demo: (places[demo.file], demo_order(demo.demo or "")))
        report = IngestReport(self._name, number, episodes, frames, files, tuple(demos))
        taken = any(
            each.status in ("ingested", "unchanged") or each.reason == DROPPED for each in (*demos, *files)
        )
        if not taken and not draft.notices:
            raise NothingIngested(report)
        return report

    def _before(self) -> Base:
        if not (base := self._base):
            return Base(Records(), [], ())
        job, entry = self._job, self._job.state.collections[self._name]
        tables = {each.file: each.checksum for each in (entry.shown, entry.results.get(LABELS)) if each}
        records = with_digests(with_marks(base, self._runner), job, self._name, self._runner)
        return Base(records, base.episodes, damage.damaged(job.root, self._name, base.files() | tables))

    def _write(self, before: Base, matches: list[Match]) -> tuple[Draft, Manifest | None]:
        """Damage inside an array shows only when it is read; we then plan again without that demo."""
        base, rejections = self._base, Rejections()
        while True:
            draft = Draft(before, self._job.id, self._options, self._seen, rejections)
            draft.add(matches)
            lost = self._mendable(draft)
            if not draft.changes_arrays and not lost:
                return draft, base.manifest if base else None
            mended = {index for indices in lost.values() for index in indices}
            spool_again(mended, draft.records, self._folder / self._job.id, self._runner)
            contents = Contents(draft.records, draft.stored, base, lost)
            manifest, rejected = write_arrays(
                self._folder, self._job.id, contents, self._runner, self._receipts
            )
            rejected |= _changed_meanwhile(draft, mended)
            if not rejected:
                return draft, manifest
            if rejected.keys() <= rejections.keys():
                raise DamagedLake(
                    f"{self._name!r} cannot be mended from {min(rejected)[0]}: {rejected[min(rejected)]}"
                )
            rejections |= rejected
            (self._folder / manifest.data).remove()

    def _mendable(self, draft: Draft) -> Lost:
        lost = lost_in(self._base, draft.damaged) if self._base and draft.damaged else {}
        if gone := beyond_reach(lost, draft.records, self._folder / self._job.id):
            some = ", ".join(map(str, sorted(gone)[:8])) + ", ..." * (len(gone) > 8)
            reason = f"it is gone or has changed, so the damage to episodes {some} stays; "
            reason += "ingest them from where they now lie, or drop them"
            draft.files.append(Outcome(gone[min(gone)], None, "refused", reason))
        return {key: indices for key, indices in lost.items() if gone.keys().isdisjoint(indices)}

    def _finish_mending(self, damaged: Collection[str]) -> None:
        job, name = self._job, self._name
        entry = job.state.collections[name]
        if any(each and each.file in damaged for each in (entry.shown, entry.results.get(LABELS))):
            job.commit(partial(job.mend_tables, names=[name]))
        restore_older(self._repository, name, bool(damaged))

    def _remember(self, scans: list[Scan], sources: list[SourceRecord]) -> None:
        recorded = {(source.path, source.stamp) for source in sources}
        for scan in scans:
            if (scan.found.resolved, scan.stamp) in recorded:
                self._seen.forget(scan.found.resolved)
            else:
                self._seen.remember(scan.found.resolved, scan.stamp, scan.digest)
        # The version is published, and these only save time.
        with suppress(OSError):
            self._seen.save()

    def _warn_about_episodes(self, draft: Draft, snapshot: Snapshot) -> None:
        found = [
            index for index, record in enumerate(draft.records.episodes) if record.source in draft.found_at
        ]
        rows = [snapshot.rows[index] for index in found]
        if faulty := [row for row in rows if row["video_status"] not in (None, "ok")]:
            warn(f"videos are missing or cannot be used in {_some(faulty)}: {faulty[0]['video_note']}")
        labels = [draft.records.episodes[index].short_attrs.get("success", "") for index in found]
        odd = [
            (row, label)
            for row, label in zip(rows, labels, strict=True)
            if row["success"] is None and label != ""
        ]
        if odd:
            warn(
                f"success is neither true nor false, and counts as missing, in {_some([row for row, _ in odd])}: "
                f"{odd[0][1]!r}"
            )
        for path, (name, _) in snapshot.manifest.unaligned.items():
            apart = [
                row
                for row, record in zip(snapshot.rows, snapshot.records.episodes, strict=True)
                if record.revision == self._job.id
                and any(field.path == path and not field.per_frame for field in record.layout)
            ]
            if apart:
                warn(
                    f"field {path} has no row per frame in {_some(apart)}; the joined Dataset has those as {name}"
                )
        for option, column, value in (
            ("--fps", "fps", self._options.fps),
            ("--task", "language", self._options.task),
        ):
            if value and (own := [row for row in rows if row[column] != value]):
                warn(
                    f"{option} fills in only what is not recorded, so it is ignored in {_some(own)}: {own[0][column]!r}"
                )


def _changed_meanwhile(draft: Draft, mended: set[int]) -> Rejections:
    read = {
        record.source
        for index, (record, stored) in enumerate(zip(draft.records.episodes, draft.stored, strict=True))
        if not stored or index in mended
    }
    sources = (draft.records.sources[key] for key in read)
    return {(each.path, None): CHANGED_WHILE_READ for each in sources if stamp_now(each.path) != each.stamp}


def _some(rows: list[dict[str, Any]]) -> str:
    first = f"episode {rows[0]['episode_index']}"
    return first if len(rows) == 1 else f"{len(rows)} episodes, such as {first}"


def _paths_or_episodes(given: Any) -> tuple[Sequence[PathLike], Iterable[Any]]:
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    items = iter(given if several else [given] if isinstance(given, Mapping) else listed(given))
    if isinstance(first := next(items, ""), Mapping):
        return [], chain([first], items)
    paths = [first, *items] if isinstance(first, str | os.PathLike) else [first]
    if odd := [each for each in paths if not isinstance(each, str | os.PathLike)]:
        raise UsageError(f"expected paths, or episodes that are dicts; found {type(odd[0]).__name__}")
    if "" in paths:
        raise UsageError("name a file or folder to ingest; found an empty path or none")
    return paths, ()


def _check_options(options: Options) -> None:
    if options.source is not None and options.source not in ADAPTERS:
        raise UsageError(unknown_name("source format", options.source, ADAPTERS))
    if options.fps is not None and not 0 < options.fps < math.inf:
        raise UsageError(f"--fps must be a positive number; found {options.fps}")
    if options.task is not None and not options.task.strip():
        raise UsageError("--task must not be empty")


def _file_outcomes(
    found: Discovery, recordings: list[Outcome], videos: dict[str, Outcome]
) -> tuple[Outcome, ...]:
    unpaired = [
        Outcome(video.path, None, "skipped", "a video that belongs to no ingested demo")
        for video in found.videos
        if video.resolved not in videos
    ]
    outcomes = [*found.outcomes, *recordings, *videos.values(), *unpaired]
    return tuple(sorted(outcomes, key=lambda outcome: natural_key(outcome.file)))


def _warn_about(report: IngestReport) -> None:
    for outcome in (outcome for outcome in report.files if outcome.reason == EMPTY):
        warn(str(outcome))
    if refused := report.refused:
        others = f" (and {len(refused) - 1} more)" if len(refused) > 1 else ""
        warn(f"refused {refused[0]}{others}")
