"""Makes versions without some episodes, and remembers which."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import DamagedLake, UsageError
from tabero_lake.ingest.arrays import Contents, write_arrays
from tabero_lake.ingest.comparing import stored_contents, with_marks
from tabero_lake.ingest.evidence import description
from tabero_lake.ingest.mending import beyond_reach, lost_in, spool_again
from tabero_lake.runtime.cluster import Runner
from tabero_lake.sources.spool import discard_spools
from tabero_lake.store import damage, derived
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.job import Job
from tabero_lake.store.records import DroppedRecord, Records
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.view import LakeView


@dataclass(frozen=True)
class Dropped:
    """By collection: the `episode_ids` that were taken out, and the number of the version without them."""

    episode_ids: dict[str, tuple[str, ...]]
    versions: dict[str, int]


def drop(job: Job, selection: Tracks) -> Dropped:
    check_whole(selection, "drop")
    for part in (part for part in selection.scope.parts if part.frozen):
        raise UsageError(f"{part.name!r} is a frozen set, which never changes; drop from its collections")
    gone = {}
    for name, ids in selection.table.groupby("collection", sort=False)["episode_id"]:
        chosen, held = set(ids), [record.id for record in job.snapshot(name).records.episodes]
        if chosen.issuperset(held):
            raise UsageError(
                f"that would drop every episode of {name!r}; choose some with a condition, or remove the "
                f"collection with `tabero-lake rm {name}`"
            )
        # A selection that was made earlier may hold episodes that are dropped already.
        if present := tuple(id_ for id_ in held if id_ in chosen):
            gone[name] = present
    snapshots = [_without(job, job.snapshot(name), set(ids), selection.runner) for name, ids in gone.items()]

    arrays = [each for snapshot in snapshots for each in derived.realigned(job, selection.runner, snapshot)]
    state = job.commit(*(partial(job.store_version, snapshot=each) for each in snapshots), *arrays)
    return Dropped(gone, {name: state.collections[name].current.number for name in gone})


def check_whole(selection: Tracks, verb: str) -> None:
    if any(selection.views):
        raise UsageError(
            f"`{verb}` takes whole episodes, and these are trimmed, resampled or cut to a range; pass the "
            "selection as it was before that. An export can write such a view"
        )


def dropped_records(
    episodes: list[StoredEpisode], marked: Records, job: str, runner: Runner
) -> dict[str, DroppedRecord]:
    """`marked` are the records of the version that these episodes are in."""
    return {
        episode.id: DroppedRecord(
            episode.id,
            *(("", "") if episode.source.is_former else (episode.source.key, episode.record.demo)),
            marked.episodes[episode.index].mark,
            content.values if content else "",
            job,
            description=description(episode.record, episode.source.format),
            language=episode.record.facts.get("language"),
            videos=tuple(
                video.digest for video in episode.videos.values() if not video.span and video.frames
            ),
        )
        for episode, content in zip(episodes, stored_contents(episodes, runner), strict=True)
    }


def with_digests(records: Records, job: Job, name: str, runner: Runner) -> Records:
    """Format 2 knew a dropped demo only by its place. A set or an earlier version may still have its values."""
    pins = [pin for each, pin in job.state.pins() if each == name and not pin.current]
    pins += [frozen.pins[name] for frozen in job.state.sets.values() if name in frozen.pins]
    for pin in pins:
        if not (unknown := {id_ for id_, each in records.dropped.items() if not each.mark}):
            break
        with suppress(DamagedLake):
            snapshot = LakeView(job.root, job.state, job.rules).snapshot_of(name, pin.version)
            if not unknown.isdisjoint(snapshot.table["episode_id"]):
                held = [each for each in snapshot.episodes if each.id in unknown]
                for id_, each in dropped_records(held, with_marks(snapshot, runner), "", runner).items():
                    was = records.dropped[id_]
                    records.dropped[id_] = replace(
                        each, file_key=was.file_key, demo=was.demo, job=was.job, copied=was.copied
                    )
    return records


def _without(job: Job, base: Snapshot, ids: set[str], runner: Runner) -> Snapshot:
    records = with_marks(base, runner)
    records.dropped |= dropped_records(
        [each for each in base.episodes if each.id in ids], records, job.id, runner
    )
    kept = [episode for episode in base.episodes if episode.id not in ids]
    records.episodes = [records.episodes[episode.index] for episode in kept]
    records.forget_unused_sources()
    # Those that share a damaged shard with a dropped one are read from their recordings.
    lost = lost_in(base, damage.damaged(job.root, base.name, dict(base.group.files.values())))
    folder = job.collection_folder(base.name)
    unread = {index for own in lost.values() for index in own}
    unread -= beyond_reach(lost, base.records, folder / job.id).keys()
    spool_again(unread & {episode.index for episode in kept}, base.records, folder / job.id, runner)
    stored = [None if episode.index in unread else episode for episode in kept]
    contents = Contents(records, stored, base, [key for key, own in lost.items() if not own])
    manifest, rejected = write_arrays(folder, job.id, contents, runner)
    discard_spools(folder / job.id)
    for (path, _), why in rejected.items():
        raise DamagedLake(f"a damaged shard of {base.name!r} cannot be made again from {path}: {why}")
    return job.write_snapshot(base.name, records, manifest.named_as(base.manifest))
