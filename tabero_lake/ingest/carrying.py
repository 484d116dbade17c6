"""What goes with copied episodes: their labels, results and derived arrays. A cache is built again instead."""

from collections.abc import Callable, Iterator
from functools import partial

import pandas as pd

from tabero_lake.runtime.cluster import Runner
from tabero_lake.store import derived, labels, results
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.job import Job
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import CACHE, DERIVED, HISTORY, LABELS, State

# A part of a commit.
Change = Callable[[State], None]


def carried_results(
    job: Job, runner: Runner, origin: Pinned, episodes: list[StoredEpisode], snapshot: Snapshot
) -> Iterator[Change]:
    """Nothing is yielded for what `snapshot`'s lake has already."""
    name = snapshot.name
    there = job.pinned(name) if name in job.state.collections else None
    if entry := origin.pin.results.get(HISTORY):
        history = results.read_table(origin.snapshot.folder, entry)
        history = history[history["episode_id"].isin({episode.id for episode in episodes})]
        if len(history) and not (there and _within(history, labels.latest_history(job, job.state, name))):
            yield partial(labels.merge_history, job, name=name, changes=history)

    revisions = set(snapshot.revisions)
    alike = [episode.index for episode in episodes if (episode.id, episode.revision) in revisions]
    for kind in origin.kinds:
        if kind in (LABELS, HISTORY) or kind.startswith(CACHE) or (table := origin.results(kind)) is None:
            continue
        rows = table.iloc[alike]
        if not len(rows := rows[results.filled(rows)]):
            continue
        if kind.startswith(DERIVED):
            yield from _derived(job, runner, kind, origin, there, rows, snapshot)
        elif not (there and _within(rows.drop(columns="episode_index"), there.results(kind))):
            yield partial(_store, job, name, kind, rows)


def _within(rows: pd.DataFrame, table: pd.DataFrame | None) -> bool:
    if table is None or not set(rows) <= set(table):
        return False
    ours, theirs = (
        set(pd.util.hash_pandas_object(each[list(rows)].astype(str), index=False)) for each in (rows, table)
    )
    return ours <= theirs


def _store(job: Job, name: str, kind: str, rows: pd.DataFrame, state: State) -> None:
    job.write_results(state, name, kind, results.merged(rows, job.latest_results(state, name, kind)))


def _derived(
    job: Job,
    runner: Runner,
    kind: str,
    origin: Pinned,
    there: Pinned | None,
    rows: pd.DataFrame,
    snapshot: Snapshot,
) -> Iterator[Change]:
    """The group is packed anew, from the copied rows and those that the other lake has of other episodes."""
    checksum = origin.pin.results[kind].about["checksum"]
    theirs = there.results(kind) if there else None
    found = {}
    if there and theirs is not None:
        about = there.pin.results[kind].about
        in_step = (about.get("copied"), about["content"]) == (checksum, snapshot.content)
        if in_step and results.covered(rows) <= results.covered(theirs):
            return
        found = dict(zip(there.snapshot.revisions, derived.derived_rows(there)[kind], strict=True))
    ours = derived.derived_rows(origin)[kind]
    found |= {origin.snapshot.revisions[index]: ours[index] for index in rows["episode_index"]}
    packed = derived.pack(job, runner, snapshot, kind, [found.get(key) for key in snapshot.revisions])
    described = results.merged(rows, theirs).drop(columns=["collection", "episode_index", derived.FIRST_ROW])
    table = packed.table.merge(described, how="left", on=["episode_id", "revision"])
    packed = derived.Packed(table, packed.holds, packed.about | {"copied": checksum})
    yield partial(derived.publish, job, collection=snapshot.name, name=kind, packed=packed)
