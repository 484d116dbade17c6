"""Freezes a selection: its table as it stands, and the versions and results behind it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import pandas as pd
from msgspec.structs import replace

from tabero_lake.curation import splits
from tabero_lake.curation.remembering import remember
from tabero_lake.episodes.scope import VIEW, view_to_json
from tabero_lake.episodes.splits import SPLIT
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Conflict, LakeError, UsageError
from tabero_lake.model.text import listed
from tabero_lake.store.episode_table import write_table
from tabero_lake.store.snapshot import TABLE
from tabero_lake.store.state import DATA, SETS, SPLITS, Pin, SetEntry, State, is_derived

_NOTE_CHARACTERS = 2000
Columns = str | Iterable[str] | None


def freeze(
    selection: Tracks,
    name: str,
    shares: Mapping[str, float] | None,
    seed: int,
    group_by: Columns,
    stratify: Columns,
    hold_out: str | None,
    note: str | None = None,
) -> None:
    table = selection.not_empty().decided().table
    if not isinstance(note, str | None) or len(note or "") > _NOTE_CHARACTERS:
        raise UsageError(f"a note is text of up to {_NOTE_CHARACTERS:,} characters")
    parts = selection.scope.listing.parts[selection.places]
    about: dict[str, Any] = {
        "from": [part.name for number, part in enumerate(selection.scope.parts) if number in parts],
        "where": selection.condition,
        "chosen": [step.text for step in selection.steps],
        "note": note,
    }
    remembered = None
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
            splits.check_shares(shares)
            about |= {
                "splits": {key: float(share) for key, share in shares.items()},
                "seed": operator.index(seed),
            }
            about |= {"group_by": groups, "stratify": strata, "hold_out": hold_out}
            assigned, remembered = splits.assign(job, selection, about)
            if not any(part.frozen for part in selection.scope.parts):
                table = table.rename(
                    columns={column: f"attr_{column}" for column in table if column.lower() == SPLIT}
                )
            table = table.assign(**{SPLIT: pd.array(assigned, "string")})
        if any(selection.views):
            table = table.assign(**{VIEW: pd.array(list(map(view_to_json, selection.views)), "string")})
        job.own(f"{SETS}/{name}")
        written = replace(write_table(job.root / DATA / SETS / name, f"{job.id}/{TABLE}", table), about=about)
        created = datetime.now(UTC).isoformat(timespec="seconds")
        frozen = SetEntry(written, pins, created, len(table), int(table["num_frames"].sum()))

        def change(state: State) -> None:
            _check_new(state, name)
            if gone := pins.keys() - state.collections.keys():
                raise Conflict(
                    f"`rm` has freed what this selection saw of {min(gone)!r}; select again, then freeze"
                )
            state.sets[name] = frozen
            if remembered is not None:
                remember(job, state, remembered)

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
            {kind: entry.holds[:1] for kind, entry in part.pins[name].pin.results.items() if is_derived(kind)}
            for part in selection.scope.parts
            if name in part.pins
        ]
        if any(each != arrays[0] for each in arrays):
            raise UsageError(f"these sets hold different derived arrays of {name!r}; freeze one at a time")
        # What an earlier set had gained is frozen in this one.
        results = {
            kind: replace(entry, about={key: value for key, value in entry.about.items() if key != "added"})
            for kind, entry in pinned.pin.results.items()
            if kind != SPLITS
        }
        pins[name] = replace(pinned.pin, results=results)
    return pins
