"""Labels. Their history is the record; the table of latest values is made from it in the same commit."""

from __future__ import annotations

import json
from typing import Any

import pandas as pd
from msgspec.structs import replace

from tabero_lake.errors import Conflict, UsageError
from tabero_lake.store.job import Job
from tabero_lake.store.state import HISTORY, LABELS, State

# `value` and `earlier` are JSON. `revision` is kept for frame ranges, which belong to the frames as they were.
HISTORY_COLUMNS = ["time", "episode_id", "label", "value", "earlier", "revision"]
# It dates a table that was written out. A stretch counts those of its recording and of all that is cut from it.
CHANGES = "label_changes"
DTYPES = {"boolean": "boolean", "integer": "Int64", "number": "Float64", "text": "string"}
# So that these mean the same in every lake, however a first value is spelled.
FIXED_TYPES = {"success": "boolean", "language": "text", "keep": "boolean", "note": "text"}


def type_of(value: Any) -> str:
    return {bool: "boolean", int: "integer", float: "number"}.get(type(value), "text")


def common_type(name: str, types: set[str]) -> str:
    if types == {"integer", "number"}:
        return "number"
    if len(types) > 1:
        raise UsageError(
            f"{name} would hold both {' and '.join(sorted(types))} values; a column has one type"
        )
    return next(iter(types))


def label_types(state: State) -> dict[str, str]:
    """The type of each label that the lake has, in any collection."""
    entries = [entry.results[LABELS] for entry in state.collections.values() if LABELS in entry.results]
    types: dict[str, str] = {}
    for name, type_ in (item for entry in entries for item in entry.about["types"].items()):
        types[name] = common_type(name, {type_, types.get(name, type_)})
    return types | FIXED_TYPES


def latest_history(job: Job, state: State, name: str) -> pd.DataFrame:
    if name not in state.collections:
        raise Conflict(f"collection {name!r} was removed during this job")
    found = job.latest_results(state, name, HISTORY)
    return pd.DataFrame(columns=HISTORY_COLUMNS, dtype="string") if found is None else found


def latest_changes(history: pd.DataFrame) -> pd.DataFrame:
    return history.drop_duplicates(["episode_id", "label"], keep="last")


def merge_history(job: Job, state: State, name: str, changes: pd.DataFrame) -> None:
    """Within a commit: add changes that were made in another lake. For each label, the latest one holds."""
    history = latest_history(job, state, name)
    merged = pd.concat([history, changes[HISTORY_COLUMNS]]).drop_duplicates(HISTORY_COLUMNS[:4])
    if len(merged) > len(history):
        write_history(job, state, name, merged.sort_values("time", kind="stable"))


def write_history(job: Job, state: State, name: str, history: pd.DataFrame) -> None:
    """Within a commit. The order of the rows is the order of the changes."""
    latest = latest_changes(history)
    latest = latest[latest["value"] != "null"]
    columns, types = {}, {}
    for label, rows in latest.groupby("label", sort=False):
        values = json.loads(f"[{','.join(rows['value'])}]")
        types[label] = common_type(label, set(map(type_of, values)))
        columns[label] = pd.Series(values, rows["episode_id"].tolist(), DTYPES[types[label]])
    job.write_results(state, name, HISTORY, history.astype("string"))
    columns[CHANGES] = history["episode_id"].astype(object).value_counts()
    table = pd.DataFrame(columns).rename_axis("episode_id").reset_index()
    written = job.write_results(state, name, LABELS, table)
    state.collections[name].results[LABELS] = replace(written, about={"types": types})
    label_types(state)
