"""One ingest, from the user's paths to a published version."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tabero_lake.errors import UsageError, unknown_name, warn
from tabero_lake.ingest import naming
from tabero_lake.ingest.arrays import write_arrays
from tabero_lake.ingest.discover import Discovery, Found, discover, stamp
from tabero_lake.ingest.draft import Draft, Options
from tabero_lake.ingest.identity import Comparison, Match, match_sources, same_values
from tabero_lake.ingest.report import IngestReport, NothingIngested, Outcome
from tabero_lake.ingest.scan import EMPTY, Scan, ScanTask, scan_files
from tabero_lake.ingest.schema import build_schema
from tabero_lake.ingest.videos import attach_videos
from tabero_lake.ingest.write import Rejections
from tabero_lake.model.text import natural_key
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.files import PathLike
from tabero_lake.sources.adapters import ADAPTERS
from tabero_lake.sources.container import demo_order
from tabero_lake.store.job import Job
from tabero_lake.store.repository import Repository
from tabero_lake.store.snapshot import Manifest, Snapshot
from tabero_lake.store.state import DATA, EXPORTS, check_name, safe_name

_FILES_PER_SCAN = 64
_COMPARED_BYTES = 256 * 2**20


def ingest(
    repository: Repository,
    runner: Runner,
    paths: Sequence[PathLike],
    name: str | None,
    options: Options,
    signals: naming.Named,
) -> IngestReport:
    _check_arguments(paths, options)
    given = [Path(os.path.abspath(Path(path).expanduser())) for path in paths]  # noqa: PTH100 (links stay)
    if name is None:
        name = safe_name(given[0].name if given[0].is_dir() else given[0].stem)
    check_name(name, "collection", ())
    found = discover(given, [(repository.root / folder).url for folder in (DATA, f"{EXPORTS}/graph")])
    if not found.candidates:
        raise NothingIngested(IngestReport(name, None, 0, 0, _file_outcomes(found, [], {}), ()))
    with repository.job(create=True) as job:
        runner.check_visible(path for path in given if path.exists())
        report = _Ingest(job, runner, name, options).run(found, signals)
    if not any(outcome.status in ("ingested", "unchanged") for outcome in (*report.demos, *report.files)):
        raise NothingIngested(report)
    _warn_about(report)
    if odd := re.search(r"[#?*{}]|::|%[0-9a-fA-F]{2}", repository.root.url):
        warn(
            f"Intake reads the root's path as a URL, and cannot open the catalog while that holds {odd[0]!r}"
        )
    return report


class _Ingest:
    def __init__(self, job: Job, runner: Runner, name: str, options: Options) -> None:
        self._job, self._runner, self._name, self._options = job, runner, name, options
        self._folder = job.collection_folder(name)
        self._base = job.snapshot(name) if name in job.state.collections else None
        self._sources = list(self._base.records.sources.values()) if self._base else []

    def run(self, found: Discovery, named: naming.Named) -> IngestReport:
        job, base = self._job, self._base
        signals = naming.merged(base.manifest.signals if base else {}, named)
        scanned = self._scan(found.candidates)
        matches = match_sources([scan for scan in scanned if isinstance(scan, Scan)], self._sources)
        draft, manifest = self._write(matches, self._intact_episodes(matches))
        videos = attach_videos(draft, self._folder, job.id, self._runner)

        version = job.state.collections[self._name].current if base else None
        if manifest and (draft.changes_records or signals != manifest.signals):
            snapshot = job.write_snapshot(self._name, draft.records, replace(manifest, signals=signals))
            naming.check_named(snapshot, named)
            version = job.publish_version(snapshot)
            self._warn_about_episodes(draft, snapshot)
        files = _file_outcomes(
            found, [*(each for each in scanned if isinstance(each, Outcome)), *draft.files], videos
        )
        number, episodes, frames = (
            (version.number, version.episodes, version.frames) if version else (None, 0, 0)
        )
        places = {outcome.file: place for place, outcome in enumerate(files)}
        demos = sorted(draft.demos, key=lambda demo: (places[demo.file], demo_order(demo.demo or "")))
        return IngestReport(self._name, number, episodes, frames, files, tuple(demos))

    def _scan(self, candidates: list[Found]) -> list[Scan | Outcome]:
        """A file is opened only if its content is new, or if an earlier ingest refused part of it."""
        settled = [s for s in self._sources if s.complete and self._options.source in (None, s.format)]
        by_path = {source.path: source for source in settled}
        results: dict[Found, Scan | Outcome] = {}
        for found in candidates:
            if (source := by_path.get(found.resolved)) and source.stamp == stamp(found.resolved):
                results[found] = Scan(found, source.stamp, source.digest)
        unread = [found for found in candidates if found not in results]
        per_task = min(_FILES_PER_SCAN, math.ceil(len(unread) / (8 * self._runner.workers)))
        digests = frozenset(source.digest for source in settled)
        forced = {source.path: source.format for source in self._sources if source.forced}
        tasks = [
            ScanTask(
                {found: self._options.source or forced.get(found.resolved) for found in files},
                digests,
                self._folder,
                f"{self._job.id}/attrs/{number}.jsonl.gz",
            )
            for number, files in enumerate(batches(unread, [1] * len(unread), per_task))
        ]
        for task, scans in zip(tasks, self._runner.map(scan_files, tasks, "Scanning"), strict=True):
            results |= zip(task.files, scans, strict=True)
        return [results[found] for found in candidates]

    def _intact_episodes(self, matches: list[Match]) -> set[int]:
        """Episodes of reopened files whose demos have the same arrays as before."""
        episodes = {(e.record.source, e.record.demo): e for e in self._base.episodes} if self._base else {}
        intact: set[int] = set()
        tasks = []
        for scan, known, _ in matches:
            alike = [
                episode
                for demo in (scan.demos if known else ())
                if known
                and (episode := episodes.get((known.key, demo.name)))
                and (episode.num_frames, episode.record.layout) == (demo.num_frames, demo.layout)
            ]
            sizes = [sum(field.nbytes for field in episode.fields.values()) for episode in alike]
            tasks += [Comparison(scan.found.resolved, run) for run in batches(alike, sizes, _COMPARED_BYTES)]
        for task, same in zip(tasks, self._runner.map(same_values, tasks, "Comparing"), strict=True):
            intact |= {
                episode.index for episode, unchanged in zip(task.episodes, same, strict=True) if unchanged
            }
        return intact

    def _write(self, matches: list[Match], intact: set[int]) -> tuple[Draft, Manifest | None]:
        """Damage inside an array shows only when it is read; we then plan again without that demo."""
        base, data = self._base, f"{self._job.id}/data.zarr"
        earlier_names = {path: name for path, (name, _) in base.manifest.variables.items()} if base else {}
        rejections: Rejections = {}
        while True:
            draft = Draft(base, self._job.id, self._options, intact, rejections)
            draft.add(matches)
            if not draft.changes_arrays:
                return draft, base.manifest if base else None
            schema = build_schema(draft.records, earlier_names)
            if not (rejected := write_arrays(self._folder / data, schema, draft, self._runner)):
                variables = {c.path: (c.name, c.placement) for c in schema.columns if c.path is not None}
                return draft, Manifest(data, schema.frame_chunk, variables)
            rejections |= rejected
            (self._folder / data).remove()

    def _warn_about_episodes(self, draft: Draft, snapshot: Snapshot) -> None:
        found = [
            index for index, record in enumerate(draft.records.episodes) if record.source in draft.found_at
        ]
        rows = [snapshot.rows[index] for index in found]
        if faulty := [row for row in rows if row["video_status"] not in (None, "ok")]:
            warn(f"videos are missing, failed or do not fit in {_some(faulty)}: {faulty[0]['video_note']}")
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
        for option, column, value in (
            ("--fps", "fps", self._options.fps),
            ("--task", "language", self._options.task),
        ):
            if value and (own := [row for row in rows if row[column] != value]):
                warn(
                    f"{option} fills in only what is not recorded, so it is ignored in {_some(own)}: {own[0][column]!r}"
                )


def _some(rows: list[dict[str, Any]]) -> str:
    first = f"episode {rows[0]['episode_index']}"
    return first if len(rows) == 1 else f"{len(rows)} episodes, such as {first}"


def _check_arguments(paths: Sequence[PathLike], options: Options) -> None:
    if not paths or "" in paths:
        raise UsageError("name a file or folder to ingest; found an empty path or none")
    for path in (path for path in paths if "://" in os.fspath(path)):
        raise UsageError(
            f"recordings must be on a local or shared disk; found a {os.fspath(path).split('://')[0]}:// URL"
        )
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
