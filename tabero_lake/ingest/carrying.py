"""What goes with copied episodes: their labels, results and derived arrays. A cache is built again instead."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

from tabero_lake.model.bindings import DERIVED
from tabero_lake.model.views import OF_VIEW
from tabero_lake.runtime.cluster import Runner
from tabero_lake.store import derived, labels, results
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.job import Job
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import CACHE, HISTORY, LABELS, Pin, State, VersionEntry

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
        history = history[
            history["episode_id"].map(results.episode_of).isin({episode.id for episode in episodes})
        ]
        if len(history) and not (there and _within(history, labels.latest_history(job, job.state, name))):
            yield partial(labels.merge_history, job, name=name, changes=history)

    revisions = set(snapshot.revisions)
    alike = [episode.index for episode in episodes if (episode.id, episode.revision) in revisions]
    keys = {origin.snapshot.revisions[index] for index in alike}
    for kind in (OF_VIEW + kind for kind in origin.view_kinds):
        if (table := origin.stored(kind)) is not None and "added" not in origin.pin.results[kind].about:
            pairs = zip(table["episode_id"].map(results.episode_of), table["revision"], strict=True)
            rows = table[[key in keys for key in pairs]]
            yield from _carried(job, runner, kind, origin, there, rows, snapshot)
    for kind in origin.kinds:
        if kind == LABELS or kind.startswith(CACHE) or (table := origin.results(kind)) is None:
            continue
        yield from _carried(job, runner, kind, origin, there, table.iloc[alike], snapshot)


def _carried(
    job: Job,
    runner: Runner,
    kind: str,
    origin: Pinned,
    there: Pinned | None,
    rows: pd.DataFrame,
    snapshot: Snapshot,
) -> Iterator[Change]:
    if not len(rows := rows[results.filled(rows)]):
        return
    theirs = there.stored(kind) if there else None
    entry = origin.pin.results.get(kind) or origin.pin.version.last_results[kind]
    about = {key: said for key, said in entry.about.items() if key in ("units", "kind", "rule")}
    is_array = kind.removeprefix(OF_VIEW).startswith(DERIVED)
    same = _within(rows.drop(columns=["episode_index", derived.FIRST_ROW], errors="ignore"), theirs)
    if not is_array:
        yield from [] if same else [partial(_store, job, snapshot.name, kind, rows, about)]
    elif not (there and same and there.pin.results[kind].about["content"] == snapshot.content):
        # The group is packed anew, from the copied rows and those that the other lake has of other episodes.
        version = VersionEntry(0, job.id, "", len(snapshot.table), 0)
        holder = Pinned(snapshot, Pin(version, there.pin.results if there else {}, False))
        arrays = derived.derived_rows(origin, kind, rows)
        packed = derived.repacked(job, runner, holder, kind, rows, arrays, about)  # type: ignore[arg-type]
        yield partial(derived.publish, job, collection=snapshot.name, name=kind, packed=packed)


def _within(rows: pd.DataFrame, table: pd.DataFrame | None) -> bool:
    if table is None or not set(rows) <= set(table):
        return False
    ours, theirs = (
        set(pd.util.hash_pandas_object(each[list(rows)].astype(str), index=False)) for each in (rows, table)
    )
    return ours <= theirs


def _store(job: Job, name: str, kind: str, rows: pd.DataFrame, about: dict[str, Any], state: State) -> None:
    entry = job.write_results(state, name, kind, results.merged(rows, job.latest_results(state, name, kind)))
    entry.about = about | entry.about
