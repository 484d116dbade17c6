"""One collection of another lake, with copied episodes added. They keep their ids and revisions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tabero_lake.errors import LakeError
from tabero_lake.ingest.arrays import Contents, write_arrays
from tabero_lake.ingest.comparing import with_marks
from tabero_lake.ingest.partners import Partner, partners
from tabero_lake.ingest.schema import Admission
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import read_checked
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.job import Job
from tabero_lake.store.records import EpisodeRecord, Note, NoteWriter, Records, SourceRecord, packed_notes
from tabero_lake.store.rows import lacking_splits
from tabero_lake.store.snapshot import Manifest, Snapshot

_NOTE_BYTES = 16 * 2**20
_NOTES_PER_TASK = 1024
_VIDEOS_PER_TASK = 16


class Merge:
    """Making one writes `snapshot`: the new version, or the one before if that lacks nothing.

    With `aside`, it is a version of these episodes alone, for the set of that name.
    """

    def __init__(
        self,
        job: Job,
        origin: Snapshot,
        indices: list[int],
        runner: Runner,
        restore: bool = False,
        aside: str = "",
    ) -> None:
        self._job, self._origin, self._folder = job, origin, job.collection_folder(origin.name)
        self._home = f"{job.id}/{aside}".removesuffix("/")
        self.base = job.snapshot(origin.name) if origin.name in job.state.collections and not aside else None
        self._earlier = with_marks(self.base, runner) if self.base else Records()
        self._records, self._stored = self._earlier.copy(), list(self.base.episodes) if self.base else []
        self._written: dict[int, StoredEpisode] = {}  # by their index in the other lake
        # By its id here, the index of each episode that the other lake then has.
        self.places: dict[str, int] = {}
        # By id and revision here, the revision of its equal there.
        self.revisions: dict[tuple[str, str], str] = {}
        self.counts: Counter[str] = Counter()

        episodes = [origin.episodes[index] for index in indices]
        found = (
            partners(episodes, origin, self.base, self._earlier, runner)
            if self.base
            else [Partner()] * len(episodes)
        )
        for episode, partner in zip(episodes, found, strict=True):
            self.counts[self._place(episode, partner, restore)] += 1
        self._check_fits()
        self.snapshot = self._write(runner, aside)

    def holds_as_they_are(self, episodes: Sequence[StoredEpisode]) -> bool:
        return all(
            (each.id, each.revision) in self.revisions
            and dict(self.snapshot.episodes[self.places[each.id]].named) == dict(each.named)
            for each in episodes
        )

    def _write(self, runner: Runner, aside: str) -> Snapshot:
        told = self.base.manifest if self.base else Manifest("", 0, {})
        ours = self._origin.manifest
        for signal in {**ours.signals, **ours.exceptions, **ours.named_in}:
            told = self._with_newer_word(told, signal)
        if self.base and not self._written:
            same = (told.signals, told.exceptions) == (
                self.base.manifest.signals,
                self.base.manifest.exceptions,
            )
            if same and self._records == self._earlier:
                return self.base
            manifest = self.base.manifest
        else:
            self._bring_files(runner)
            contents = Contents(self._records, self._stored, self.base)
            manifest, _ = write_arrays(self._folder, self._home, contents, runner, named_as=ours)
        return self._job.write_snapshot(self._origin.name, self._records, manifest.named_as(told), aside)

    def _with_newer_word(self, told: Manifest, signal: str) -> Manifest:
        """What was said last of a signal holds: for the collection, and for each episode that is equal in both."""
        ours = self._origin.manifest
        dates, own_dates = told.dates(signal), ours.dates(signal)
        usual, own_usual = told.signals.get(signal, ""), ours.signals.get(signal, "")
        texts, own_texts = told.excepted(signal), ours.excepted(signal)
        new_texts, new_dates = dict(texts), dict(dates)
        # Format 2 kept no dates, and there the copied word holds.
        if own_dates.get(None, "") > dates.get(None, "") or (own_usual and None not in dates):
            if usual and usual != own_usual:
                # The newer word was not said of the episodes that only the other lake has.
                known = {id_ for each in self._origin.records.episodes for id_ in (each.id, *each.other_ids)}
                for index in set(range(len(self._earlier.episodes))) - set(self.places.values()):
                    record = self._records.episodes[index]
                    if known.isdisjoint((record.id, *record.other_ids)):
                        new_texts.setdefault(record.id, usual)
                        new_dates.setdefault(record.id, dates.get(None, ""))
            signals = {key: text for key, text in (told.signals | {signal: own_usual}).items() if text}
            told, new_dates[None] = replace(told, signals=signals), own_dates.get(None, "")
        for id_, _ in self.revisions:
            index = self.places[id_]
            there = self._records.episodes[index].id
            own_date, date = (
                own_dates.get(id_, own_dates.get(None, "")),
                dates.get(there, dates.get(None, "")),
            )
            replaced = index in self._written and there in texts
            if own_date > date or replaced or (id_ in own_texts and not date):
                new_texts[there], new_dates[there] = own_texts.get(id_, own_usual), own_date
            elif there not in texts and date > own_date:
                new_texts[there] = usual
        return told.excepting(signal, new_texts).dating(signal, new_dates)

    def _place(self, episode: StoredEpisode, partner: Partner, restore: bool) -> str:
        theirs, dropped = partner.episode, partner.dropped
        # A drop that only came along from here is undone by what was done here since.
        if dropped and not restore and not (dropped.copied and episode.revision > dropped.job):
            return "dropped"
        self.places[episode.id] = index = theirs.index if theirs else len(self._stored)
        if theirs:
            there, ours = self._records.episodes[index], episode.record
            other_ids = tuple(id_ for id_ in dict.fromkeys((*there.other_ids, ours.id)) if id_ != there.id)
            told = there.told | lacking_splits(there, ours.facts | ours.told)
            self._records.episodes[index] = replace(there, told=told, other_ids=other_ids)
        if theirs and partner.is_equal:
            self.revisions[episode.id, episode.revision] = theirs.revision
            return "unchanged"
        if theirs and (
            theirs.revision != theirs.record.copied
            or theirs.revision > episode.revision
            or theirs.id != episode.id
        ):
            return "kept"
        self._records.dropped.pop(dropped.id if dropped else "", None)
        self._records.episodes[index : index + 1], self._stored[index : index + 1] = (
            [episode.record],
            [episode],
        )
        self._written[index], self.revisions[episode.id, episode.revision] = episode, episode.revision
        return "replaced" if theirs else "added"

    def _check_fits(self) -> None:
        admission = Admission(self._earlier.layouts()[0])
        for episode in self._written.values() if self.base else ():
            if objection := admission.objection(episode.record.layout):
                where = f"collection {self._origin.name!r} of {self._job.root}"
                raise LakeError(f"{episode.label} does not fit {where}: {objection.partition(';')[0]}")

    def _bring_files(self, runner: Runner) -> None:
        """Attributes and videos, with the records that point to them."""
        sources = list({each.source.key: each.source for each in self._written.values()}.values())
        records = [episode.record for episode in self._written.values()]
        notes = self._bring_notes(runner, [*(s.extras for s in sources), *(r.attrs for r in records)])
        videos = []
        for index, record in zip(self._written, records, strict=True):
            before = self._earlier.episodes[index].videos if index < len(self._earlier.episodes) else {}
            held = {video.digest: video.file for video in before.values()}
            moved = {}
            for name, video in record.videos.items():
                file = (
                    held.get(video.digest) or f"{self._home}/videos/{index}/{video.file.rpartition('/')[2]}"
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
            (self._origin.folder, run, self._folder, f"{self._home}/attrs/{number}.jsonl.gz")
            for number, run in enumerate(runs)
        ]
        copies = runner.map(_copy_notes, tasks, "Copying attributes")
        return dict(zip(notes, (note for run in copies for note in run), strict=True))

    def _take_sources(self, sources: list[SourceRecord]) -> None:
        ours = {record.id: record for record in self._origin.records.episodes}
        held = {record.id for record in self._records.episodes}
        lacking = {
            record.file_key
            for record in ours.values()
            if record.id not in held and record.id not in self.places
        }
        for source in sources:
            whole, theirs = source.key not in lacking, self._earlier.sources.get(source.key)
            # Ingesting the file into that lake must add the demos that were left out.
            source = replace(
                source, complete=source.complete and whole, earlier=source.earlier if whole else ()
            )
            own = [index for index, each in enumerate(self._records.episodes) if each.source == source.key]
            others = [
                n for n in own if n not in self._written and not _same_state(self._records.episodes[n], ours)
            ]
            if theirs and _bearing(theirs) != _bearing(source):
                if source.digest in theirs.earlier or any(self._is_newer_there(n, ours) for n in others):
                    self._records.keep_apart(set(own) - set(others), source, self._job.id)
                    continue
                self._records.keep_apart(others, theirs, self._job.id)
            self._records.sources[source.key] = source
        taken = {source.key for source in sources}
        # Format 2 did not date its drops, and its jobs of one second have no order.
        at_latest = self._origin.version.partition("-")[0] + "-z"
        for id_, dropped in self._origin.records.dropped.items():
            if dropped.file_key in taken and id_ not in held:
                self._records.dropped.setdefault(
                    id_, replace(dropped, copied=True, job=dropped.job or at_latest)
                )
        self._records.forget_unused_sources()

    def _is_newer_there(self, index: int, ours: dict[str, EpisodeRecord]) -> bool:
        record = self._records.episodes[index]
        return (
            record.revision != record.copied
            or record.id not in ours
            or record.revision > ours[record.id].revision
        )


def _same_state(theirs: EpisodeRecord, ours: dict[str, EpisodeRecord]) -> bool:
    own = ours.get(theirs.id)
    return bool(own and (theirs.source, theirs.demo, theirs.revision) == (own.source, own.demo, own.revision))


def _bearing(source: SourceRecord) -> tuple[object, ...]:
    """What a source's record says of its episodes."""
    return source.format, source.digest, source.fps, source.task, source.framing


class _File(NamedTuple):
    source: Location
    checksum: str
    target: Location


def _copy_files(files: list[_File]) -> None:
    files[0].target.each(lambda file: file.target.write(read_checked(file.source, file.checksum)), files)


def _copy_notes(task: tuple[Location, list[Note], Location, str]) -> list[Note]:
    folder, notes, target, file = task
    writer = NoteWriter(target, file)
    copies = [writer.add_packed(packed) for packed in packed_notes(folder, notes)]
    writer.close()
    return copies
