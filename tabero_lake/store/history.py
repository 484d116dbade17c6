"""The history of labels is their record. The table of their latest values follows from it."""

import json
from typing import Any

import pandas as pd

from tabero_lake.errors import UsageError

# `value` and `earlier` are JSON. `revision` is kept for frame ranges, which belong to the frames as they were.
HISTORY_COLUMNS = ["time", "episode_id", "label", "value", "earlier", "revision"]
# It dates a table that was written out. A stretch counts those of its recording and of all that is cut from it.
CHANGES = "label_changes"
DTYPES = {"boolean": "boolean", "integer": "Int64", "number": "Float64", "text": "string"}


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


def latest_changes(history: pd.DataFrame) -> pd.DataFrame:
    """Rows stand in the order in which this lake learnt of them, and the latest in time holds."""
    return history.sort_values("time", kind="stable").drop_duplicates(["episode_id", "label"], keep="last")


def latest_labels(history: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """A row for each episode or stretch that was ever labelled, and the type of each label."""
    latest = latest_changes(history)
    by_label = dict(list(latest[latest["value"] != "null"].groupby("label")))
    columns, types = {}, {}
    for label in (label for label in history["label"].unique() if label in by_label):
        values = json.loads(f"[{','.join(by_label[label]['value'])}]")
        types[label] = common_type(label, set(map(type_of, values)))
        columns[label] = pd.Series(values, by_label[label]["episode_id"].tolist(), DTYPES[types[label]])
    columns[CHANGES] = history["episode_id"].astype(object).value_counts()
    return pd.DataFrame(columns).rename_axis("episode_id").reset_index(), types
