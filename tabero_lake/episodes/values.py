"""The one way to store a computed value: find what still holds, compute the rest, and keep it with what it read."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from tabero_lake.episodes.identity import identity
from tabero_lake.episodes.portions import Portion
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Reads, Tracks, in_runs, with_reads
from tabero_lake.model.views import OF_VIEW
from tabero_lake.recipes.bound import OWN
from tabero_lake.store.episode_table import concat_tables
from tabero_lake.store.job import Job
from tabero_lake.store.lineage import READS, SHARED_TEXT
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.results import COMPUTED_BY, filled, looked_up
from tabero_lake.store.state import CACHE, ResultEntry, State
from tabero_lake.store.view import LakeView

Result = TypeVar("Result")


class Target(NamedTuple):
    """Rows to be stored in one table. They are indexed by their episodes' positions in the selection."""

    collection: str
    owner: str  # a set or an earlier version; "" is the current one
    kind: str
    rows: pd.DataFrame


def held(job: LakeView, tracks: Tracks, kind: str) -> pd.DataFrame:
    """A row for each episode: the stored values of its very frames, if all that they read is still so."""
    parts = []
    for portion in tracks.portions:
        facts, found = portion.facts(_own_names(tracks)), None
        for pinned in _holders(job, portion):
            whole = [
                key if view is None else ("", "")
                for key, view in zip(portion.keys, portion.views, strict=True)
            ]
            for table, keys in (
                (pinned.stored(kind), whole),
                (pinned.stored(OF_VIEW + kind), portion.view_keys),
            ):
                if table is not None and filled(rows := looked_up(table, keys)).any():
                    rows = rows[filled(rows) & ~facts.stale(rows)]
                    found = (
                        rows
                        if found is None
                        else concat_rows([found, rows.drop(found.index, errors="ignore")])
                    )
        parts += [] if found is None else [found.set_axis(portion.positions[found.index])]
    found = concat_rows(parts).reindex(range(len(tracks)))
    return found.assign(
        **{
            name: pd.array([None] * len(found), SHARED_TEXT)
            for name in (COMPUTED_BY, READS)
            if name not in found
        }
    )


def made_by(rows: pd.DataFrame) -> list[str | None]:
    """The function behind each row."""
    return [None if pd.isna(text) else json.loads(text)[0] for text in rows[COMPUTED_BY]]


def compute(
    tracks: Tracks,
    positions: Sequence[int] | np.ndarray,
    work: Callable[[list[Track]], list[Result]],
    label: str,
    **options: int,
) -> tuple[list[Result], list[Reads]]:
    """`work` on Dask, over runs of the episodes at these positions. Also the names that each one read."""
    chosen = (tracks[int(position)] for position in positions)
    done = in_runs(tracks.runner, partial(with_reads, work), chosen, label, **options)
    return [result for result, _ in done], [reads for _, reads in done]


def noted(tracks: Tracks, reads: Mapping[int, Reads]) -> pd.Series:
    """By position: those names, each with what it now is."""
    found = {}
    for portion in tracks.portions:
        facts = portion.facts(_own_names(tracks))
        for number, position in enumerate(portion.positions.tolist()):
            if position in reads:
                found[position] = facts.noted(number, reads[position])
    return pd.Series(found, dtype=SHARED_TEXT)


def materialise(
    job: Job,
    tracks: Tracks,
    kind: str,
    function: str,
    work: Callable[[list[Track]], list[dict[str, Any]]],
    types: Mapping[str, str],
    label: str,
) -> tuple[pd.DataFrame, np.ndarray]:
    """A row of `types` for each episode, and the positions of those that had to be computed and are not yet stored."""
    known = held(job, tracks, kind)
    missing = np.flatnonzero([each != function for each in made_by(known)])
    values, reads = compute(tracks, missing, work, label)
    fresh = pd.DataFrame(values, missing, list(types)).astype(types)
    fresh = signed(fresh, function, [kind]).assign(
        **{READS: noted(tracks, dict(zip(missing, reads, strict=True)))}
    )
    both = concat_rows([known.drop(missing), fresh]).sort_index()
    return both.reindex(columns=[*types, COMPUTED_BY, READS]).astype(types), missing


def signed(rows: pd.DataFrame, function: str, kinds: list[str]) -> pd.DataFrame:
    return rows.assign(**{COMPUTED_BY: pd.array([json.dumps([function, kinds])] * len(rows), "string")})


def targets(job: Job, tracks: Tracks, kind: str, rows: pd.DataFrame) -> list[Target]:
    """Where rows go: to their collection if they hold there, and to a set that was not frozen with such values."""
    found: dict[tuple[str, str, str], list[pd.DataFrame]] = {}
    for portion in tracks.portions:
        for owner, own_kind, keyed in _targets(job, portion, kind, rows):
            if len(keyed):
                found.setdefault((portion.collection, owner, own_kind), []).append(keyed)
    return [Target(*key, concat_rows(parts).drop_duplicates("episode_id")) for key, parts in found.items()]


def store(job: Job, state: State, chosen: list[Target]) -> list[ResultEntry]:
    """Within a commit."""
    return [job.store_results(state, each.collection, each.kind, each.rows, each.owner) for each in chosen]


def was_frozen_with(pinned: Pinned, kind: str) -> bool:
    entries = (pinned.pin.results.get(each) for each in (kind, OF_VIEW + kind))
    return any(entry and not entry.about.get("added") for entry in entries)


def others(job: Job, chosen: list[Target], function: str, collections: set[str] | None = None) -> int:
    """How many other episodes keep a value of these kinds from another function."""
    replaced = {(each.collection, each.kind, id_) for each in chosen for id_ in each.rows["episode_id"]}
    return len(
        {
            (name, id_)
            for kind in {each.kind for each in chosen if not each.owner}
            for name in job.state.collections.keys() & (collections or job.state.collections)
            if (table := job.pinned(name).stored(kind)) is not None and COMPUTED_BY in table
            for id_, by in zip(table["episode_id"], made_by(table), strict=True)
            if by not in (None, function) and (name, kind, id_) not in replaced
        }
    )


def concat_rows(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    if not (parts := [part for part in parts if len(part)]):
        return pd.DataFrame()
    return (
        parts[0]
        if len(parts) == 1
        else concat_tables(parts).set_axis(np.concatenate([part.index for part in parts]))
    )


def _own_names(tracks: Tracks) -> dict[str, str]:
    return {OWN + name: identity(given) for name, given in tracks.own_names.items()}


def _holders(job: LakeView, portion: Portion) -> list[Pinned]:
    """As they are now, which may be later than the selection."""
    name, state = portion.collection, job.state
    frozen = state.sets.get(portion.part.name) if portion.part.frozen else None
    found = [job.open_pin(name, frozen.pins[name])] if frozen and name in frozen.pins else []
    kept = state.collections[name].versions if name in state.collections else []
    found += [job.pinned(name)] if kept else []
    return found + [
        job.pinned(name, each.id) for each in kept[:-1] if each.id == portion.pinned.snapshot.version
    ]


def _targets(
    job: Job, portion: Portion, kind: str, rows: pd.DataFrame
) -> Iterator[tuple[str, str, pd.DataFrame]]:
    given = np.isin(portion.positions, rows.index)
    own = rows.loc[portion.positions[given]]

    def keyed(keys: list[tuple[str, str]]) -> pd.DataFrame:
        table = pd.DataFrame(keys, columns=["episode_id", "revision"])[given].set_axis(own.index)
        return pd.concat([table, own], axis=1)

    plain, viewed, name = keyed(portion.keys), keyed(portion.view_keys), portion.collection
    whole = np.array([view is None for view in portion.views], bool)[given]
    holds = _hold_now(job, portion, given, own)
    if portion.part.frozen and COMPUTED_BY in own and holds.any():
        # Trying another function on an old set must not replace what the collection has now.
        holds &= _functions(job.pinned(name), kind) <= set(made_by(own))
    yield "", kind, plain[whole & holds]
    yield "", OF_VIEW + kind, viewed[~whole & holds]
    if kind.startswith(CACHE):
        # It is no part of a table, so it may join a set or an earlier version, and lives as long as they do.
        yield (
            portion.part.name if portion.part.frozen else portion.pinned.snapshot.version,
            kind,
            plain[~holds],
        )
    elif portion.part.frozen and not was_frozen_with(portion.part.pins[name], kind):
        yield portion.part.name, OF_VIEW + kind, viewed


def _functions(pinned: Pinned, kind: str) -> set[str | None]:
    """Those behind its values of this kind. An earlier format did not say which."""
    tables = [
        table[filled(table)] for each in (kind, OF_VIEW + kind) if (table := pinned.stored(each)) is not None
    ]
    return {each for table in tables for each in made_by(table.reindex(columns=[COMPUTED_BY]))}


def _hold_now(job: Job, portion: Portion, given: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
    """Which of these rows would hold for the collection as it now is."""
    if portion.collection not in job.state.collections:
        return np.zeros(len(rows), bool)
    now = job.pinned(portion.collection)
    if not portion.part.frozen and now.pin == portion.pinned.pin:
        return np.ones(len(rows), bool)
    places = {key: index for index, key in enumerate(now.snapshot.revisions)}
    indices = np.array([places.get(key, -1) for key in portion.keys], int)[given]
    views = [view for view, kept in zip(portion.views, given, strict=True) if kept]
    table, part = now.table.iloc[indices].reset_index(drop=True), portion.part._replace(frozen=None)
    facts = Portion(part, now, indices, table, [None] * len(views), views).facts()
    return (indices >= 0) & ~facts.stale(rows.reset_index(drop=True))
