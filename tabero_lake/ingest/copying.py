"""Puts episodes and sets into another lake, in one commit. Where both lakes have a value, the newer one holds."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import pandas as pd
from msgspec.structs import replace

from tabero_lake.episodes.scope import Part
from tabero_lake.episodes.splits import SPLIT
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import LakeError, UsageError, warn
from tabero_lake.ingest.carrying import Change, carried_results, frozen_results
from tabero_lake.ingest.dropping import check_whole
from tabero_lake.ingest.merging import Merge
from tabero_lake.store.episode_table import read_table, write_table
from tabero_lake.store.job import Job
from tabero_lake.store.repository import Repository
from tabero_lake.store.snapshot import TABLE
from tabero_lake.store.state import DATA, SETS, Pin, SetEntry, State


@dataclass(frozen=True)
class Copied:
    """What became of the selected episodes, and each collection's version in the other lake afterwards.

    `kept` are newer in that lake, or were ingested or changed there, and stay as they are. `dropped` were dropped
    there. `sets` are those that it now has.
    """

    root: str
    versions: dict[str, int]
    added: int = 0
    replaced: int = 0
    unchanged: int = 0
    kept: int = 0
    dropped: int = 0
    sets: tuple[str, ...] = ()


def copy(selection: Tracks, target: Repository, *, restore: bool = False) -> Copied:
    sets = _whole_sets(selection)
    if target.root == selection.repository.root:
        raise UsageError(f"{target.root} is this very lake; copy to another root")
    runner, now = selection.runner, selection.repository.view()
    with target.job(create=True) as job:
        new_sets = [part for part in sets if not _has_set(job.state, part, target)]
        merges = {
            name: Merge(job, selection.snapshots[name], sorted(set(indices)), runner, restore)
            for name, indices in selection.table.groupby("collection", sort=False)["episode_index"]
        }
        changes: list[Change] = []
        for name, merge in merges.items():
            changes += [partial(job.store_version, snapshot=merge.snapshot)] * (
                merge.snapshot is not merge.base
            )
            changes += carried_results(job, runner, selection.pins[name], merge, now)
        changes += [_carried_set(job, selection, part, merges) for part in new_sets]
        state = job.commit(*changes)
    counts = sum((merge.counts for merge in merges.values()), Counter[str]())
    if counts["kept"]:
        warn(
            f"{counts['kept']} of the episodes were ingested or changed in {target.root}, or are newer there, and stay "
            "as they are"
        )
    versions = {name: state.collections[name].current.number for name in selection.pins}
    return Copied(target.root.url, versions, **counts, sets=tuple(part.name for part in sets))


def _whole_sets(selection: Tracks) -> list[Part]:
    parts = selection.scope.parts
    if len(selection) == len(set(selection.places)) == len(whole := Tracks(selection.scope)) and (
        selection.views == whole[selection.places].views
    ):
        return [part for part in parts if part.frozen]
    check_whole(selection, "copy")
    if (
        any(part.frozen for part in parts)
        and SPLIT in selection.table
        and selection.table[SPLIT].nunique() > 1
    ):
        raise UsageError(
            f"a part of {selection.title} would arrive without its splits; copy it whole, or first freeze that part"
        )
    return []


def _identity(frozen: SetEntry) -> str:
    """The job that froze it, in whichever lake."""
    return frozen.table.about.get("id") or frozen.table.file.partition("/")[0]


def _has_set(state: State, part: Part, target: Repository) -> bool:
    assert part.frozen
    state.check_free(part.name, "set")
    if (theirs := state.sets.get(part.name)) and _identity(theirs) != _identity(part.frozen):
        raise LakeError(
            f"{target.root} has another set called {part.name!r}; remove that, or freeze this one under another name"
        )
    return bool(theirs)


def _carried_set(job: Job, selection: Tracks, part: Part, merges: dict[str, Merge]) -> Change:
    frozen, runner = part.frozen, selection.runner
    assert frozen
    table = read_table(selection.repository.root / DATA / SETS / part.name, frozen.table)
    pins, changes = {}, list[Change]()
    for name, pinned in part.pins.items():
        rows, merge = table["collection"] == name, merges[name]
        episodes = [pinned.snapshot.episodes[index] for index in table.loc[rows, "episode_index"]]
        if not merge.holds_as_they_are(episodes):
            # The collection there has moved on, so the set gets a version of its own.
            merge = Merge(
                job, pinned.snapshot, sorted({each.index for each in episodes}), runner, aside=part.name
            )
        there = [merge.snapshot.episodes[merge.places[each.id]] for each in episodes]
        table.loc[rows, "episode_index"] = [each.index for each in there]
        table.loc[rows, "episode_id"] = pd.array([each.id for each in there], "string")
        pins[name] = merge.snapshot
        changes += frozen_results(job, runner, pinned, merge, part.name)
    job.own(f"{SETS}/{part.name}")
    written = write_table(job.root / DATA / SETS / part.name, f"{job.id}/{TABLE}", table)
    written = replace(written, about=frozen.table.about | {"id": _identity(frozen)})

    def change(state: State) -> None:
        state.check_free(part.name, "set")
        if part.name in state.sets:
            raise LakeError(f"the set {part.name!r} has come to {job.root} meanwhile; run the command again")
        held = {}
        for name, snapshot in pins.items():
            listed = (each for each in state.collections[name].versions if each.id == snapshot.version)
            version = next(listed, None) or job.version_entry(
                snapshot, state.collections[name].current.number
            )
            held[name] = Pin(replace(version, last_results={}), {}, False)
        state.sets[part.name] = SetEntry(written, held, frozen.created, frozen.episodes, frozen.frames)
        for each in changes:
            each(state)

    return change
