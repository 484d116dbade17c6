"""Stores labels. A change is applied to the latest commit, so two writers never undo each other."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabero_lake.curation.columns import Columns
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, view_of
from tabero_lake.errors import UsageError, warn
from tabero_lake.model.columns import RANGE
from tabero_lake.model.ranges import parse_ranges, ranges_text
from tabero_lake.model.text import check_column_name
from tabero_lake.model.views import subject
from tabero_lake.runtime import cells
from tabero_lake.runtime.files import is_unicode
from tabero_lake.store import labels
from tabero_lake.store.episode_table import read_table
from tabero_lake.store.history import HISTORY_COLUMNS, latest_changes, type_of
from tabero_lake.store.job import Job
from tabero_lake.store.results import episode_of
from tabero_lake.store.state import HISTORY, State

MAX_TEXT = 32_000  # a spreadsheet's cell holds no more


class Typed(str):
    """Text from a command line, which is read as the label's type."""


class Change(NamedTuple):
    position: int  # in the selection
    label: str
    value: Any
    adds: bool = False  # to the frame ranges that the label holds


@dataclass(frozen=True)
class Annotated:
    """How many `episodes` and `values` changed, how many of those values `replaced` another, and which `labels`."""

    episodes: int
    values: int
    replaced: int
    labels: tuple[str, ...]


def columns_of(job: Job, selection: Tracks) -> Columns:
    return Columns(job, (name for snapshot in selection.snapshots.values() for name in snapshot.table))


def annotate(job: Job, selection: Tracks, values: Mapping[str, Any], frames: str | None) -> Annotated:
    if not values and frames is None:
        raise UsageError("give a label and its value, such as keep=False")
    if not len(selection):
        warn("the selection is empty, so nothing is labelled")
    columns, changes = columns_of(job, selection), []
    for name, given in values.items():
        label = columns.label(name)
        if label.startswith(RANGE) and given is not None:
            changes += [
                Change(place, label, range_value(selection, place, given)) for place in range(len(selection))
            ]
        else:
            value = _checked(label, given, columns.types.get(label))
            changes += [Change(place, label, value) for place in range(len(selection))]
    if frames is not None:
        label = columns.label(RANGE + check_column_name(frames).removeprefix(RANGE))
        for place, episode in enumerate(selection):
            span = [view_of(episode).start, view_of(episode).stop]
            changes.append(Change(place, label, json.dumps([span]), adds=True))
    return store(job, selection, changes)


def range_value(selection: Tracks, position: int, given: Any) -> str | None:
    episode = selection[position]
    try:
        ranges, (first, end) = (
            parse_ranges(given, episode.length),
            view_of(episode).stretch or (0, episode.length),
        )
        for start, stop in (each for each in ranges if each[0] < first or each[1] > end):
            raise UsageError(f"ranges count recorded frames, and {start}:{stop} lies outside this stretch")
        return ranges_text(ranges)
    except UsageError as error:
        raise UsageError(f"{episode.label}: {error}") from None


def store(job: Job, selection: Tracks, changes: list[Change]) -> Annotated:
    names, ids = selection.table["collection"].tolist(), selection.table["episode_id"].tolist()
    by_collection = defaultdict(list)
    for change in changes:
        if isinstance(change.value, str) and len(change.value) > MAX_TEXT:
            raise UsageError(f"a value of {change.label} is past the limit of {MAX_TEXT:,} characters")
        if isinstance(change.value, str) and not is_unicode(change.value):
            raise UsageError(f"{change.label}: {change.value!a:.60} is not Unicode text; decode it first")
        by_collection[names[change.position]].append(change)
    made: dict[str, list[list[Any]]] = {}

    def apply(state: State) -> None:
        for name, own in by_collection.items():
            history = labels.latest_history(job, state, name)
            latest = latest_changes(history)
            # Another machine's clock may be ahead, and this change must still be the latest.
            after = [
                datetime.fromisoformat(each) + timedelta(microseconds=1) for each in latest["time"].iloc[-1:]
            ]
            time = max([datetime.now(UTC), *after]).isoformat(timespec="microseconds")
            held = {(id_, label): rest for _, id_, label, *rest in latest.astype(object).to_numpy().tolist()}
            made[name] = []
            for position, label, value, adds in own:
                # Ranges are frames of the recording, whichever stretch they are given through.
                view, is_range = selection.views[position], label.startswith(RANGE)
                key = subject(ids[position], None if is_range else view)
                earlier, _, seen = held.get((key, label), ("null", None, None))
                revision = None
                if is_range:
                    value = _ranges(selection[position], json.loads(earlier), value, adds)
                    revision = value and selection[position].revision
                if (text := json.dumps(value)) != earlier or (revision and revision != seen):
                    held[key, label] = [text, earlier, revision]
                    made[name].append([time, key, label, text, earlier, revision])
            if made[name]:
                added = pd.DataFrame(made[name], columns=HISTORY_COLUMNS, dtype="string")
                labels.write_history(job, state, name, pd.concat([history, added], ignore_index=True))

    if changes:
        job.commit(apply)
    rows = [(name, *row) for name, own in made.items() for row in own]
    return Annotated(
        episodes=len({(name, id_) for name, _, id_, *_ in rows}),
        values=len(rows),
        replaced=sum(earlier != "null" for *_, earlier, _ in rows),
        labels=tuple(dict.fromkeys(row[3] for row in rows)),
    )


def subjects(selection: Tracks) -> list[str]:
    return list(map(subject, selection.table["episode_id"], selection.views))


def _ranges(episode: Track, earlier: str | None, given: str | None, adds: bool) -> str | None:
    """Through a stretch, only the ranges within it are replaced."""
    first, end = view_of(episode).stretch or (0, math.inf)
    kept = [each for each in json.loads(earlier or "[]") if adds or each[0] < first or each[1] > end]
    return ranges_text(parse_ranges(f"{kept} {given or ''}", episode.length))


def history(selection: Tracks, dropped_too: bool) -> pd.DataFrame:
    """In the order in which the lake learnt of the changes."""
    tables = [pd.DataFrame(columns=["collection", *HISTORY_COLUMNS], dtype="string")]
    for name, pinned in selection.scope.pins.items():
        if entry := pinned.pin.results.get(HISTORY):
            changes = read_table(pinned.snapshot.folder, entry).assign(collection=name)
            own = {
                key
                for key, of in zip(subjects(selection), selection.table["collection"], strict=True)
                if of == name
            }
            keys, recordings = changes["episode_id"], changes["episode_id"].map(episode_of)
            tables.append(changes if dropped_too else changes[keys.isin(own) | recordings.isin(own)])
    table = pd.concat(tables, ignore_index=True).drop(columns="revision")
    plain = {
        name: pd.Series([json.loads(text) for text in table[name]], dtype=object)
        for name in ("value", "earlier")
    }
    return table.assign(**plain, time=pd.to_datetime(table["time"], utc=True))


def _checked(label: str, value: Any, type_: str | None) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, Typed):
        try:
            value = cells.parsed(str(value), type_ or cells.argument_type(value), ".")
        except cells.BadCell as error:
            raise UsageError(f"{label}: {error}") from None
    finite = isinstance(value, int | float) and abs(value) < (2**63 if isinstance(value, int) else math.inf)
    if not (finite or isinstance(value, str)):
        raise UsageError(
            f"{label} must be true, false, a finite number or text; found {value!r:.60}. For a value that differs "
            f"by episode give a table, and for frames use the label {RANGE}{label}"
        )
    if label == "language" and not str(value).strip():
        raise UsageError("language must not be empty; None takes a corrected instruction back")
    if type_ and len({kind.replace("integer", "number") for kind in (type_, type_of(value))}) > 1:
        raise UsageError(f"{label} holds {type_} values, so it cannot take {value!r:.60}; use another label")
    return value
