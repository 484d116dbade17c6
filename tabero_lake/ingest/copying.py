"""Puts episodes into another lake, or tops an earlier copy up. They keep their ids and revisions."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import LakeError, UsageError, warn
from tabero_lake.ingest.arrays import Contents, write_arrays
from tabero_lake.ingest.carrying import Change, carried_results
from tabero_lake.ingest.dropping import check_whole
from tabero_lake.ingest.schema import Admission
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import read_checked
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.job import Job
from tabero_lake.store.records import EpisodeRecord, Note, NoteWriter, Records, SourceRecord, episode_id
from tabero_lake.store.repository import Repository
from tabero_lake.store.snapshot import Manifest, Snapshot
from tabero_lake.store.state import State

_NOTE_BYTES = 16 * 2**20
_NOTES_PER_TASK = 1024
_VIDEOS_PER_TASK = 16


@dataclass(frozen=True)
class Copied:
    """What became of the selected episodes, and each collection's version in the other lake afterwards.

    `kept` were ingested or changed in that lake and stay as they are there. `dropped` were dropped there.
    """

    root: str
    versions: dict[str, int]
    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    kept: int = 0
    dropped: int = 0


def copy(selection: Tracks, target: Repository, *, restore: bool = False) -> Copied:
    check_whole(selection, "copy")
    if target.root == selection.repository.root:
        raise UsageError(f"{target.root} is this very lake; copy to another root")
    runner = selection.runner
    with target.job(create=True) as job:
        merges = [
            _Merge(job, selection.snapshots[name], sorted(set(indices)), restore)
            for name, indices in selection.table.groupby("collection", sort=False)["episode_index"]
        ]
        changes: list[Change] = []
        for merge in merges:
            snapshot = merge.write(runner)
            changes += [partial(job.store_version, snapshot=snapshot)] if snapshot is not merge.base else []
            changes += carried_results(job, runner, selection.pins[snapshot.name], merge.arrived, snapshot)

        def change(state: State) -> None:
            for each in changes:
                each(state)

        state = job.commit(change) if changes else job.state
    counts = sum((merge.counts for merge in merges), Counter[str]())
    if counts["kept"]:
        warn(
            f"{counts['kept']} of the episodes were ingested or changed in {target.root}, and stay as they are there"
        )
    versions = {name: state.collections[name].current.number for name in selection.pins}
    return Copied(target.root.url, versions, **counts)


class _Merge:
    """One collection of the other lake, with the selected episodes added. Planning it writes nothing."""

    def __init__(self, job: Job, origin: Snapshot, indices: list[int], restore: bool) -> None:
        self._job, self._origin, self._folder = job, origin, job.collection_folder(origin.name)
        self.base = job.snapshot(origin.name) if origin.name in job.state.collections else None
        self._earlier = self.base.records if self.base else Records()
        self._records = Records(dict(self._earlier.sources), list(self._earlier.episodes))
        self._stored = list(self.base.episodes) if self.base else []
        self._written: dict[int, StoredEpisode] = {}  # by their index in the other lake
        self.arrived: list[StoredEpisode] = []  # all that the other lake then has
        self.counts: Counter[str] = Counter()

        places = {record.id: index for index, record in enumerate(self._earlier.episodes)}
        dropped = {(key, demo) for key, source in self._earlier.sources.items() for demo in source.dropped}
        for episode in (origin.episodes[index] for index in indices):
            if (episode.record.file_key, episode.record.demo) in dropped and not restore:
                self.counts["dropped"] += 1
            else:
                self.counts[self._place(episode, places.get(episode.id))] += 1
                self.arrived.append(episode)
        self._check_fits()

    def write(self, runner: Runner) -> Snapshot:
        """The new version, or the one before if that lacks nothing."""
        ours, theirs = self._origin.manifest.signals, self.base.manifest.signals if self.base else {}
        for signal in (signal for signal in ours if theirs.get(signal, ours[signal]) != ours[signal]):
            warn(
                f"the copy of {self._origin.name} had {signal}={theirs[signal]}, which is now {ours[signal]}"
            )
        told = replace(self.base.manifest if self.base else Manifest("", 0, {}), signals=theirs | ours)
        for name in {**told.exceptions, **self._origin.manifest.exceptions}:
            told = told.excepting(name, self._told_apart(name, told.excepted(name)))
        if self.base and not self._written:
            if told == self.base.manifest:
                return self.base
            manifest = self.base.manifest
        else:
            self._bring_files(runner)
            contents = Contents(self._records, self._stored, self.base)
            manifest, _ = write_arrays(
                self._folder, self._job.id, contents, runner, named_as=self._origin.manifest
            )
        return self._job.write_snapshot(self._origin.name, self._records, manifest.named_as(told))

    def _told_apart(self, signal: str, theirs: dict[str, str]) -> dict[str, str]:
        """What single episodes were told here goes with their values. What they were told only there stays."""
        revisions, ours = (
            {each.id: each.revision for each in self._records.episodes},
            self._origin.manifest.excepted(signal),
        )
        same = [each.id for each in self.arrived if revisions[each.id] == each.record.revision]
        for id_ in [id_ for id_ in same if theirs.get(id_, ours.get(id_)) != ours.get(id_)][:1]:
            outcome = (
                f"is now {ours[id_] or 'as recorded'}" if id_ in ours else "stays, though it is not so here"
            )
            warn(
                f"episodes such as {id_} had {signal}={theirs[id_] or 'as recorded'} in the copy, which {outcome}"
            )
        return {id_: ours[id_] for id_ in same if id_ in ours}

    def _place(self, episode: StoredEpisode, index: int | None) -> str:
        if index is None:
            self._written[len(self._stored)] = episode
            self._records.episodes.append(episode.record)
            self._stored.append(episode)
            return "added"
        theirs = self._earlier.episodes[index]
        if theirs.revision == episode.record.revision:
            return "unchanged"
        if theirs.revision != theirs.copied:
            return "kept"
        self._written[index] = self._stored[index] = episode
        self._records.episodes[index] = episode.record
        return "replaced"

    def _check_fits(self) -> None:
        admission = Admission(self._earlier.layouts()[0])
        by_content = {each.digest: each for each in self._earlier.sources.values() if not each.is_former}
        where = f"collection {self._origin.name!r} of {self._job.root}"
        for episode in self._written.values():
            if self.base and (objection := admission.objection(episode.record.layout)):
                raise LakeError(f"{episode.label} does not fit {where}: {objection.partition(';')[0]}")
            twin = by_content.get(episode.source.digest)
            if twin and episode.record.file_key not in self._earlier.sources:
                raise LakeError(
                    f"{where} has the demos of {episode.source.path} under other ids, from {twin.path}, so a copy "
                    "would double them; leave that file out with a condition, or copy to another root"
                )

    def _bring_files(self, runner: Runner) -> None:
        """Attributes and videos, with the records that point to them."""
        keys = {
            key: None for each in self._written.values() for key in (each.record.file_key, each.record.source)
        }
        sources = [self._origin.records.sources[key] for key in keys]
        records = [episode.record for episode in self._written.values()]
        notes = self._bring_notes(runner, [*(s.extras for s in sources), *(r.attrs for r in records)])
        videos = []
        for index, record in zip(self._written, records, strict=True):
            before = self._earlier.episodes[index].videos if index < len(self._earlier.episodes) else {}
            held = {video.digest: video.file for video in before.values()}
            moved = {}
            for name, video in record.videos.items():
                file = (
                    held.get(video.digest) or f"{self._job.id}/videos/{index}/{video.file.rpartition('/')[2]}"
                )
                moved[name] = video._replace(file=file)
                if video.digest not in held:
                    videos.append(_File(self._origin.folder / video.file, video.digest, self._folder / file))
            self._records.episodes[index] = replace(
                record, attrs=notes[record.attrs], videos=moved, copied=record.revision
            )
        runner.map(_copy_files, batches(videos, [1] * len(videos), _VIDEOS_PER_TASK), "Copying videos")
        self._take_sources([replace(source, extras=notes[source.extras]) for source in sources])

    def _bring_notes(self, runner: Runner, notes: list[Note]) -> dict[Note, Note]:
        notes = sorted(set(notes))
        runs = batches(
            notes, (max(note.length, _NOTE_BYTES // _NOTES_PER_TASK) for note in notes), _NOTE_BYTES
        )
        tasks = [
            (self._origin.folder, run, self._folder, f"{self._job.id}/attrs/{number}.jsonl.gz")
            for number, run in enumerate(runs)
        ]
        copies = runner.map(_copy_notes, tasks, "Copying attributes")
        return dict(zip(notes, (note for run in copies for note in run), strict=True))

    def _take_sources(self, sources: list[SourceRecord]) -> None:
        ours = {record.id: record for record in self._origin.records.episodes}
        held = {record.id for record in self._records.episodes}
        lacking = {record.file_key for record in ours.values() if record.id not in held}
        others: dict[str, list[int]] = {}
        for index, record in enumerate(self._records.episodes):
            if not _same_state(record, ours.get(record.id)):
                others.setdefault(record.source, []).append(index)
        for source in sources:
            theirs = self._earlier.sources.get(source.key)
            if theirs and _bearing(theirs) != _bearing(source):
                self._records.keep_apart(others.get(source.key, ()), theirs, self._job.id)
            dropped = dict.fromkeys((*(theirs.dropped if theirs else ()), *source.dropped))
            whole = source.key not in lacking
            self._records.sources[source.key] = replace(
                source,
                # Ingesting the file into that lake must add the demos that were left out.
                complete=source.complete and whole,
                earlier=source.earlier if whole else (),
                dropped=tuple(demo for demo in dropped if episode_id(source.key, demo) not in held),
            )
        self._records.forget_unused_sources()


def _same_state(theirs: EpisodeRecord, ours: EpisodeRecord | None) -> bool:
    return ours is not None and (theirs.source, theirs.revision) == (ours.source, ours.revision)


def _bearing(source: SourceRecord) -> tuple[object, ...]:
    """What a source's record says of its episodes."""
    return source.format, source.extras.digest, source.fps, source.task


class _File(NamedTuple):
    source: Location
    checksum: str
    target: Location


def _copy_files(files: list[_File]) -> None:
    files[0].target.each(lambda file: file.target.write(read_checked(file.source, file.checksum)), files)


def _copy_notes(task: tuple[Location, list[Note], Location, str]) -> list[Note]:
    folder, notes, target, file = task
    writer = NoteWriter(target, file)
    copies = [writer.add_packed(packed) for packed in folder.each(lambda note: note.packed(folder), notes)]
    writer.close()
    return copies
