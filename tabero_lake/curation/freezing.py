"""Freezes a selection: its table as it stands, and the versions and results behind it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import pandas as pd
from msgspec.structs import replace

from tabero_lake.curation import splits
from tabero_lake.episodes.scope import VIEW, view_to_json
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Conflict, LakeError, UsageError
from tabero_lake.model.bindings import DERIVED
from tabero_lake.model.text import listed
from tabero_lake.model.views import OF_VIEW
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.results import write_table
from tabero_lake.store.state import CACHE, SETS, Pin, SetEntry, State

SPLIT = "split"
Columns = str | Iterable[str] | None


def freeze(
    selection: Tracks,
    name: str,
    shares: Mapping[str, float] | None,
    seed: int,
    group_by: Columns,
    stratify: Columns,
    hold_out: str | None,
) -> None:
    table = selection.not_empty().table
    about: dict[str, Any] = {"from": selection.names, "where": selection.condition}
    if not shares and (group_by or stratify):
        raise UsageError(
            "group_by and stratify shape the splits; give those too, as in --split train=0.9,val=0.1"
        )
    with selection.repository.job() as job:
        job.protect(selection.scope.pins.values())
        _check_new(job.state, name)
        pins = _pins(selection)
        if shares or hold_out is not None:
            groups = listed(group_by)
            # Where whole tasks stay together, no task can be in every split.
            strata = listed(stratify) if stratify is not None or groups else [splits.TASK]
            shares = dict(shares or {"train": 1.0})
            assigned = splits.assign(selection, shares, operator.index(seed), groups, strata, hold_out)
            if not any(part.frozen for part in selection.scope.parts):
                table = table.rename(
                    columns={column: f"attr_{column}" for column in table if column.lower() == SPLIT}
                )
            table = table.assign(**{SPLIT: pd.array(assigned, "string")})
            about |= {"splits": {key: float(share) for key, share in shares.items()}, "seed": int(seed)}
            about |= {"group_by": groups, "stratify": strata, "hold_out": hold_out}
        if any(selection.views):
            table = table.assign(**{VIEW: pd.array(list(map(view_to_json, selection.views)), "string")})
        folder = job.own(f"{SETS}/{name}")
        written = replace(
            write_table(folder, "episodes.parquet", table), file=f"{job.id}/episodes.parquet", about=about
        )
        created = datetime.now(UTC).isoformat(timespec="seconds")

        def change(state: State) -> None:
            if name in state.sets and state.sets[name].table == written:
                return  # S3 took our earlier attempt, and its answer was lost.
            _check_new(state, name)
            for collection, pin in pins.items():
                _check_kept(state, selection.pins[collection], pin)
            state.sets[name] = SetEntry(written, pins, created, len(table), int(table["num_frames"].sum()))

        job.commit(change)


def _check_new(state: State, name: str) -> None:
    state.check_free(name, "set")
    if name in state.sets:
        raise LakeError(
            f"the set {name!r} exists, and never changes; choose another name, or `tabero-lake rm {name}`"
        )


def _pins(selection: Tracks) -> dict[str, Pin]:
    pins = {}
    for name, pinned in selection.pins.items():
        arrays = [
            {
                kind: entry.holds
                for kind, entry in part.pins[name].pin.results.items()
                if kind.removeprefix(OF_VIEW).startswith(DERIVED)
            }
            for part in selection.scope.parts
            if name in part.pins
        ]
        if any(each != arrays[0] for each in arrays):
            raise UsageError(f"these sets hold different derived arrays of {name!r}; freeze one at a time")
        # What an earlier set had gained is frozen in this one.
        results = {
            kind: replace(entry, about={key: value for key, value in entry.about.items() if key != "added"})
            for kind, entry in pinned.pin.results.items()
            if not kind.startswith(CACHE)
        }
        pins[name] = replace(pinned.pin, results=results)
    return pins


def _check_kept(state: State, pinned: Pinned, pin: Pin) -> None:
    name, folder = pinned.snapshot.name, pinned.snapshot.folder
    versions = list(state.collections[name].versions) if name in state.collections else []
    versions += [frozen.pins[name].version for frozen in state.sets.values() if name in frozen.pins]
    files = [
        file for entry in (*pin.results.values(), *pin.version.last_results.values()) for file in entry.files
    ]
    if pin.version.id not in [version.id for version in versions] or not all(
        (folder / file).exists() for file in files
    ):
        raise Conflict(
            f"`gc` or `rm` has freed what this selection saw of {name!r}; select again, then freeze"
        )
