"""Makes versions without some episodes, and remembers which."""

from dataclasses import dataclass

from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import UsageError
from tabero_lake.ingest.arrays import Contents, write_arrays
from tabero_lake.ingest.comparing import stored_contents, with_marks
from tabero_lake.runtime.cluster import Runner
from tabero_lake.store import derived
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.job import Job
from tabero_lake.store.records import DroppedRecord, Records
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import State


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

    def change(state: State) -> None:
        for snapshot in snapshots:
            job.store_version(state, snapshot)
        for publish in arrays:
            publish(state)

    state = job.commit(change) if snapshots else job.state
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
        )
        for episode, content in zip(episodes, stored_contents(episodes, runner), strict=True)
    }


def _without(job: Job, base: Snapshot, ids: set[str], runner: Runner) -> Snapshot:
    records = with_marks(base, runner)
    records.dropped |= dropped_records(
        [each for each in base.episodes if each.id in ids], records, job.id, runner
    )
    kept = [episode for episode in base.episodes if episode.id not in ids]
    records.episodes = [records.episodes[episode.index] for episode in kept]
    records.forget_unused_sources()
    manifest, _ = write_arrays(
        job.collection_folder(base.name), job.id, Contents(records, kept, base), runner
    )
    return job.write_snapshot(base.name, records, manifest.named_as(base.manifest))
