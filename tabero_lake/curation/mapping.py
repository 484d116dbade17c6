"""Runs a user's function over episodes, and stores what it returns."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

from tabero_lake.curation.annotating import columns_of
from tabero_lake.curation.calling import Call, Failure, Returned, fingerprint, function_name, run_calls
from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.selection import Selection
from tabero_lake.errors import LakeError, UsageError, warn
from tabero_lake.runtime.cluster import batches
from tabero_lake.store import derived, labels
from tabero_lake.store.job import Job
from tabero_lake.store.results import COMPUTED_BY
from tabero_lake.store.state import COMPUTED, DERIVED, State

_FRAMES_PER_TASK = 10_000
_KEYS = ["collection", "episode_index", "episode_id"]


def map_episodes(
    selection: Selection, function: Callable[[Episode], Any], store: bool, errors: str, missing_only: bool
) -> pd.DataFrame:
    if not callable(function):
        raise UsageError(f"map takes a function of an episode; found {function!r:.60}")
    if errors not in ("raise", "skip"):
        raise UsageError(f'errors is "raise" or "skip"; found {errors!r:.40}')
    if missing_only and not store:
        raise UsageError("missing_only completes stored values, so it needs store=True")
    episodes, call = list(selection), Call(function, errors == "skip", None)
    identity = fingerprint(function) if store else ""
    with selection.repository.job() as job:
        job.protect(selection.scope.pins.values())
        known: list[dict[str, Any] | None] = [None] * len(episodes)
        if store:
            _check_storable(job, episodes)
            call = call._replace(
                folders={name: job.collection_folder(name) / job.id / "parts" for name in selection.pins}
            )
            known = _stored_values(job, episodes, identity) if missing_only else known
        pending = [episode for episode, values in zip(episodes, known, strict=True) if values is None]
        runs = batches(pending, (episode.num_frames for episode in pending), _FRAMES_PER_TASK)
        label = f"Mapping {function_name(function)}"
        try:
            returned = [
                each for run in selection.runner.map(partial(run_calls, call), runs, label) for each in run
            ]
        except Failure as failure:
            raise failure.explained(function) from None
        fresh = iter(returned)
        scalars = _table([next(fresh).scalars if values is None else values for values in known])
        if clash := set(_KEYS) & set(scalars):
            raise UsageError(
                f"{function_name(function)} returns {clash.pop()}, which names the episode; rename it"
            )
        _report(function, pending, returned, store)
        if store:
            done = [pair for pair in zip(pending, returned, strict=True) if not pair[1].failure]
            _store(job, selection, done, identity)
            for folder in (call.folders or {}).values():
                folder.remove()
    return pd.concat([selection.table[_KEYS], scalars], axis=1)


def _check_storable(job: Job, episodes: list[Episode]) -> None:
    current = {
        name: set(job.snapshot(name).revisions) for name in {episode.collection for episode in episodes}
    }
    for episode in episodes:
        if episode.cut:
            raise UsageError(
                "values are stored for whole episodes; map before trimming, resampling or `during`"
            )
        if (episode.id, episode.revision) not in current[episode.collection]:
            raise LakeError(
                f"{episode.label} has changed or was dropped since it was selected; select it again"
            )


def _stored_values(job: Job, episodes: list[Episode], function: str) -> list[dict[str, Any] | None]:
    """The scalars of each episode for which all that this very function returned is stored and current."""
    found: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    wanted: dict[tuple[str, str], list[str]] = {}
    for name in {episode.collection for episode in episodes}:
        pinned = job.pinned(name)
        for kind in (kind for kind in pinned.kinds if kind.startswith((COMPUTED, DERIVED))):
            if (table := pinned.results(kind)) is not None and COMPUTED_BY in table:
                table = table.dropna(subset=COMPUTED_BY).astype(object)
                for row in table.where(table.notna(), None).to_dict("records"):
                    if (by := json.loads(row[COMPUTED_BY]))[0] == function:
                        wanted[name, row["episode_id"]] = by[1]
                        found[name, row["episode_id"]][kind] = row.get(kind.removeprefix(COMPUTED))

    def scalars(key: tuple[str, str]) -> dict[str, Any] | None:
        if key not in wanted or not set(wanted[key]) <= found[key].keys():
            return None
        return {
            kind.removeprefix(COMPUTED): found[key][kind] for kind in wanted[key] if kind.startswith(COMPUTED)
        }

    return [scalars((episode.collection, episode.id)) for episode in episodes]


def _table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        type_ = labels.common_type(
            name, {labels.type_of(value) for value in values if value is not None} or {"number"}
        )
        columns[name] = pd.Series(values, dtype="float64" if type_ == "number" else labels.DTYPES[type_])
    return pd.DataFrame(columns, index=range(len(rows)))


def _report(
    function: Callable[..., Any], episodes: list[Episode], returned: list[Returned], store: bool
) -> None:
    name = function_name(function)
    if failed := [
        (episode, each.failure) for episode, each in zip(episodes, returned, strict=True) if each.failure
    ]:
        warn(
            f"{name} failed on {len(failed)} episodes, now skipped, such as {failed[0][0].label}: {failed[0][1]}"
        )
    if not store and any(each.arrays for each in returned) and not any(each.scalars for each in returned):
        warn(f"{name} returns only per-frame arrays, which are kept only with store=True")


def _store(job: Job, selection: Selection, done: list[tuple[Episode, Returned]], function: str) -> None:
    columns = columns_of(job, selection)
    arrays = {name: DERIVED + name for _, each in done for name in each.arrays}
    # None stands for an absent array as well as for an absent scalar.
    given = {
        name: None
        for _, each in done
        for name, value in each.scalars.items()
        if value is not None or name not in arrays
    }
    scalars = {name: columns.computed(name) for name in given}
    if both := scalars.keys() & arrays.keys():
        raise UsageError(f"{both.pop()} is a scalar for some episodes and an array for others")
    _check_spellings(job, list(arrays.values()))
    makers = [
        json.dumps(
            [
                function,
                [
                    *(COMPUTED + scalars[name] for name in each.scalars if name in scalars),
                    *map(arrays.get, each.arrays),
                ],
            ]
        )
        for _, each in done
    ]
    table, episodes = _table([each.scalars for _, each in done]), [episode for episode, _ in done]
    packed = {
        (collection, kind): _packed(job, selection, collection, name, done, makers)
        for collection in {episode.collection for episode in episodes}
        for name, kind in arrays.items()
        if any(name in each.arrays and episode.collection == collection for episode, each in done)
    }

    def change(state: State) -> None:
        for name, column in scalars.items():
            frame = pd.DataFrame({column: table[name], COMPUTED_BY: makers})
            job.store_results(state, COMPUTED + column, episodes, frame)
        for (collection, kind), group in packed.items():
            derived.publish(job, state, collection, kind, group)

    if scalars or packed:
        _warn_if_mixed(
            job, {COMPUTED + name for name in scalars.values()} | set(arrays.values()), episodes, function
        )
        job.commit(change)


def _warn_if_mixed(job: Job, kinds: set[str], episodes: list[Episode], function: str) -> None:
    replaced = {(episode.collection, episode.id) for episode in episodes}
    for kind in sorted(kinds):
        others = [
            id_
            for name in job.state.collections
            if (table := job.results(name, kind)) is not None and COMPUTED_BY in table
            for id_, by in table[["episode_id", COMPUTED_BY]].dropna().itertuples(index=False)
            if (name, id_) not in replaced and json.loads(by)[0] != function
        ]
        if others:
            name = kind.removeprefix(COMPUTED)
            warn(f"{len(others)} other episodes keep a {name} from a different function; map those too")


def _check_spellings(job: Job, kinds: list[str]) -> None:
    stored = [kind for entry in job.state.collections.values() for kind in entry.results]
    spellings: dict[str, str] = {}
    for kind in (*stored, *kinds):
        if (other := spellings.setdefault(kind.casefold(), kind)) != kind:
            raise UsageError(f"{kind} differs from {other} only in letter case, which some disks ignore")


def _packed(
    job: Job,
    selection: Selection,
    collection: str,
    name: str,
    done: list[tuple[Episode, Returned]],
    makers: list[str],
) -> derived.Packed:
    """The new arrays, with the stored ones of the episodes that were not computed now."""
    pinned, kind = job.pinned(collection), DERIVED + name
    indices = {id_: index for index, (id_, _) in enumerate(pinned.snapshot.revisions)}
    rows: list[Any] = derived.derived_rows(pinned).get(kind) or [None] * len(indices)
    earlier = pinned.results(kind)
    by = (
        earlier[COMPUTED_BY].tolist()
        if earlier is not None and COMPUTED_BY in earlier
        else [None] * len(rows)
    )
    for (episode, each), maker in zip(done, makers, strict=True):
        if episode.collection == collection:
            rows[indices[episode.id]], by[indices[episode.id]] = each.arrays.get(name), maker
    packed = derived.pack(job, selection.runner, pinned.snapshot, kind, rows)
    return packed._replace(table=packed.table.assign(**{COMPUTED_BY: pd.Series(by, dtype="string")}))
