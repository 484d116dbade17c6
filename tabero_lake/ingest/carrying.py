"""What goes with copied episodes: their labels, splits, results and derived arrays. A cache is built again instead."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tabero_lake.episodes.splits import SPLIT
from tabero_lake.errors import UsageError
from tabero_lake.ingest.merging import Merge
from tabero_lake.model.columns import QUALITY, RANK, SCORE_COLUMNS
from tabero_lake.model.corrections import BINDING
from tabero_lake.model.views import OF_VIEW
from tabero_lake.runtime.cluster import Runner
from tabero_lake.store import derived, labels, results
from tabero_lake.store.episode_table import read_table
from tabero_lake.store.history import HISTORY_COLUMNS
from tabero_lake.store.job import Job
from tabero_lake.store.lineage import READS
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.results import STORED, episode_of
from tabero_lake.store.state import CACHE, COMPUTED, HISTORY, LABELS, SPLITS, Pin, State, is_derived
from tabero_lake.store.view import LakeView

# A part of a commit.
Change = Callable[[State], None]
_DESCRIPTION = ("units", "kind", "rule")
_SCORES = ("score", OF_VIEW + "score")


def carried_results(
    job: Job, runner: Runner, origin: Pinned, merge: Merge, now: LakeView
) -> Iterator[Change]:
    """Nothing is yielded for what the other lake has already, or has newer. `now` is the first lake."""
    name, there = merge.snapshot.name, job.ahead(merge.snapshot)
    for kind, add in ((HISTORY, _add_history), (SPLITS, _add_splits)):
        # A set keeps the labels that it was frozen with, and its episodes' collection gets today's.
        of_today = name in now.state.collections and (kind == SPLITS or origin.pin.frozen)
        held = now.state.collections[name].results if of_today else origin.pin.results
        if (rows := results.read_kind(origin.snapshot.folder, kind, held)) is not None:
            rows, theirs = (
                _renamed(rows, merge),
                results.read_kind(there.snapshot.folder, kind, there.pin.results),
            )
            if len(_lacking(_respelled(rows, job.state), theirs)):
                yield partial(add, job, name, rows)
    for kind, rows, about in _results(origin, merge):
        if kind.startswith(OF_VIEW) and "added" in about:
            continue
        rows, about = (
            _newer(_holding(rows, merge), there.stored(kind)),
            {key: about[key] for key in _DESCRIPTION if key in about},
        )
        if len(rows) and is_derived(kind):
            packed = derived.repacked(
                job, runner, there, kind, rows, derived.derived_rows(origin, kind, rows), about
            )
            yield partial(derived.publish, job, collection=name, name=kind, packed=packed)
        elif len(rows):
            yield partial(_store, job, name, kind, rows, about)


def frozen_results(job: Job, runner: Runner, origin: Pinned, merge: Merge, owner: str) -> Iterator[Change]:
    """All that a set has of one collection, as it has it."""
    name = merge.snapshot.name
    if entry := origin.pin.results.get(HISTORY):
        history = _respelled(_renamed(read_table(origin.snapshot.folder, entry), merge), job.state)
        yield from [lambda state: labels.write_history(job, state, name, history, owner)] * bool(len(history))
    empty = Pinned(merge.snapshot, Pin(job.version_entry(merge.snapshot, 0), {}, False))
    for kind, rows, about in _results(origin, merge):
        packed = derived.Packed(rows, [], about)
        if is_derived(kind):
            packed = derived.repacked(
                job, runner, empty, kind, rows, derived.derived_rows(origin, kind, rows), about, owner
            )
        if packed.holds or not is_derived(kind):
            yield partial(_freeze, job, name, kind, packed, owner)


def _results(origin: Pinned, merge: Merge) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Each kind's rows for the episodes that are equal there, under the ids and revisions that those have."""
    for kind in (*origin.kinds, *(OF_VIEW + kind for kind in origin.view_kinds)):
        if kind == LABELS or kind.startswith(CACHE):
            continue
        if (table := origin.stored(kind) if kind.startswith(OF_VIEW) else origin.results(kind)) is None:
            continue
        keys = zip(table["episode_id"].map(episode_of), table["revision"], strict=True)
        revisions = pd.Series([merge.revisions.get(key) for key in keys], table.index, "string")
        rows = table.assign(revision=revisions)[revisions.notna().to_numpy() & results.filled(table)]
        if len(rows):
            entry = origin.pin.results.get(kind) or origin.pin.version.last_results[kind]
            yield kind, _renamed(rows, merge), dict(entry.about)


def _renamed(rows: pd.DataFrame, merge: Merge) -> pd.DataFrame:
    def key_there(key: str) -> str | None:
        index = merge.places.get(id_ := episode_of(key))
        return None if index is None else merge.snapshot.records.episodes[index].id + key.removeprefix(id_)

    keys = pd.Series(list(map(key_there, rows["episode_id"])), rows.index, "string")
    return rows.assign(episode_id=keys)[keys.notna().to_numpy()]


def _holding(rows: pd.DataFrame, merge: Merge) -> pd.DataFrame:
    """Those that read no signal which is read otherwise there."""
    facts = dict(zip(merge.snapshot.table["episode_id"], merge.snapshot.binding_facts, strict=True))
    reads = {
        text: {name: then for name, then in json.loads(text).items() if name.startswith(BINDING)}
        for text in rows[READS].dropna().unique()
    }
    holds = [
        all(facts[episode_of(key)].get(name, "") == then for name, then in reads.get(text, {}).items())
        for key, text in zip(rows["episode_id"], rows[READS].fillna(""), strict=True)
    ]
    return rows[np.array(holds, bool)]


def _newer(rows: pd.DataFrame, theirs: pd.DataFrame | None) -> pd.DataFrame:
    if theirs is None or rows.empty:
        return rows
    held = results.looked_up(theirs, list(zip(rows["episode_id"], rows["revision"], strict=True)))
    newer = rows[STORED].to_numpy(object) > held[STORED].to_numpy(object, na_value="")
    if "safe" in rows and "safe" in held:
        # Measuring without a rule gives no verdict, which is no news to a lake that has one.
        newer &= (
            rows["safety_rule"].notna().to_numpy() & rows["safe"].notna().to_numpy()
            | held["safe"].isna().to_numpy()
        )
    return rows[newer]


def _lacking(rows: pd.DataFrame, theirs: pd.DataFrame | None) -> pd.DataFrame:
    if theirs is None:
        return rows
    keys = HISTORY_COLUMNS[:4] if "label" in rows else ["way", "episode_id", SPLIT]
    return rows[~pd.MultiIndex.from_frame(rows[keys]).isin(pd.MultiIndex.from_frame(theirs[keys]))]


def _respelled(history: pd.DataFrame, state: State) -> pd.DataFrame:
    """SQL ignores the case of a column's name, so a label takes the spelling that it has there."""
    if "label" not in history:
        return history
    spellings = {name.lower(): name for name in labels.label_types(state)}
    computed = labels.own_columns(state) - spellings.keys()
    for name in (name for name in history["label"].unique() if name.lower() in computed):
        raise UsageError(
            f"{name} is a label here and computed by `map` in the other lake; `forget` it there first"
        )
    return history.assign(label=history["label"].map(lambda name: spellings.get(name.lower(), name)))


def _spare_scores(job: Job, state: State, column: str, what: str, cure: str) -> None:
    """A lake that is older than `score` may have a column of its own under one of those names."""
    if column.lower() not in SCORE_COLUMNS:
        return
    for name in state.collections:
        if any(
            table is not None and column.lower() in table
            for table in (job.latest_results(state, name, kind) for kind in _SCORES)
        ):
            raise UsageError(
                f"{column} is {what} here, and would hide what `score` stored for {name} in the other lake; "
                f"keep its values under another name, and {cure} first"
            )


def _add_history(job: Job, name: str, changes: pd.DataFrame, state: State) -> None:
    for label in labels.latest_labels(changes)[1]:
        _spare_scores(job, state, label, "a label", f"take it off with `annotate --unset {label}`")
    history = labels.latest_history(job, state, name)
    labels.write_history(
        job, state, name, pd.concat([history, _lacking(_respelled(changes, state), history)])
    )


def _add_splits(job: Job, name: str, rows: pd.DataFrame, state: State) -> None:
    theirs = job.latest_results(state, name, SPLITS)
    job.write_results(state, name, SPLITS, pd.concat([theirs, _lacking(rows, theirs)]))


def _store(job: Job, name: str, kind: str, rows: pd.DataFrame, about: dict[str, Any], state: State) -> None:
    column = kind.removeprefix(OF_VIEW).removeprefix(COMPUTED)
    others = [*labels.label_types(state)] + [
        each.removeprefix(OF_VIEW).removeprefix(COMPUTED)
        for each in state.collections[name].results
        if each != kind
    ]
    for other in (each for each in others if each.lower() == column.lower() and COMPUTED in kind):
        if other != column or other in labels.label_types(state):
            raise UsageError(
                f"{column} is computed by `map` here, and the other lake has {other}; `forget` one of them"
            )
    if COMPUTED in kind:
        _spare_scores(job, state, column, "computed by `map`", "`forget` it")
    elif RANK in rows and QUALITY in labels.own_columns(state):
        rows = rows.drop(columns=QUALITY, errors="ignore")
    theirs = job.latest_results(state, name, kind)
    entry = job.write_results(state, name, kind, results.merged(_newer(rows, theirs), theirs))
    entry.about = about | entry.about


def _freeze(job: Job, name: str, kind: str, packed: derived.Packed, owner: str, state: State) -> None:
    written = job.write_results(state, name, kind, packed.table, owner)
    state.sets[owner].pins[name].results[kind] = replace(written, holds=packed.holds, about=packed.about)
