"""Which episodes form a task or a suite, and the order of tasks and demos."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import pandas as pd

from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import UsageError, unknown_name
from tabero_lake.model.text import natural_key

SUITES = {"long": "libero_10", "object": "libero_object", "spatial": "libero_spatial", "goal": "libero_goal"}


@dataclass(frozen=True)
class Task:
    """`rows` are positions in the episode table, in the order of the graph's demos."""

    name: str
    rows: list[int]


def group_tasks(selection: Tracks, task_by: Sequence[str]) -> list[Task]:
    """Tasks, collection after collection. A task never spans collections."""
    table = selection.table
    for column in task_by:
        if column not in table:
            raise UsageError(f"--task-by names an {unknown_name('column', column, table.columns)}")
    collections = {name: position for position, name in enumerate(table["collection"].unique())}
    columns = dict.fromkeys(
        ["collection", "source_format", "source_file", "source_demo", "language", *task_by]
    )
    records = table[list(columns)].to_dict("records")
    recorders = table.drop_duplicates(["collection", "source_format"]).index
    task_per_file = {
        (records[row]["collection"], records[row]["source_format"]): selection[
            row
        ].signals.traits.task_per_file
        for row in recorders.tolist()
    }
    groups: dict[tuple[Any, ...], Task] = {}
    for row, record in enumerate(records):
        if task_by:
            values = [record[column] for column in task_by]
            name = ", ".join(str(value) for value in values if not pd.isna(value))
        elif task_per_file[record["collection"], record["source_format"]]:
            values, name = [record["source_file"]], PurePath(record["source_file"]).stem
        else:
            name = "" if pd.isna(record["language"]) else record["language"]
            values = [name]
        key = (collections[record["collection"]], *map(_value_order, values))
        groups.setdefault(key, Task(name or record["collection"], [])).rows.append(row)
    for task in groups.values():
        task.rows.sort(
            key=lambda row: [natural_key(records[row][part]) for part in ("source_file", "source_demo")]
        )
    return [groups[key] for key in sorted(groups)]


def suites_of(table: pd.DataFrame) -> list[str]:
    return sorted(table["suite"].dropna().unique())


def match_suites(asked: Sequence[str], present: Sequence[str]) -> list[str]:
    """The suites of `present` that were asked for, by name or by the spec's short name."""
    matched = []
    for name in asked:
        spellings = {name.casefold(), SUITES.get(name.casefold())}
        found = [suite for suite in present if suite.casefold() in spellings]
        if not found:
            meant = f" ({SUITES[name.casefold()]})" if name.casefold() in SUITES else ""
            have = f"their suites are {', '.join(present)}" if present else "none of them records a suite"
            raise UsageError(f"no selected episode is in the suite {name!r}{meant}; {have}")
        matched += found
    return sorted(set(matched))


def _value_order(value: Any) -> tuple[int, Any]:
    if pd.isna(value):
        return 0, 0
    return (1, value) if isinstance(value, int | float) else (2, str(value))
