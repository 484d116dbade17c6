"""The command that lists episodes."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from tabero_lake.cli.common import (
    Output,
    during_option,
    lake_options,
    names_argument,
    selected,
    where_option,
)
from tabero_lake.cli.text import count, cut, fitted
from tabero_lake.errors import UsageError, unknown_name, warn

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake import Lake, Selection

_WIDEST, _WIDEST_ASKED = 50, 300
_SHOWN = (
    "collection",
    "episode_index",
    "source_demo",
    "suite",
    "task_id",
    "num_frames",
    "success",
    "safe",
    "language",
)
_SHOWN_OF_RUN = ("run", "episode_index", "suite", "task", "episode", "seed", "condition", "success", "d_peak")


@click.command()
@names_argument
@where_option
@during_option
@click.option("--columns", "chosen", metavar="A,B", multiple=True, help="Only these columns.")
@click.option(
    "--sort", metavar="A,-B", multiple=True, help="Order by these columns; with a minus, largest first."
)
@click.option("--limit", metavar="N", type=click.IntRange(min=0), help="Only the first N episodes.")
@click.option("--out", metavar="FILE", help="Write the table to a .csv, .parquet or .json file.")
@lake_options
def episodes(
    lake: Lake,
    output: Output,
    names: tuple[str, ...],
    where: str | None,
    during: str | None,
    chosen: tuple[str, ...],
    sort: tuple[str, ...],
    limit: int | None,
    out: str | None,
) -> None:
    """List episodes, with their latest results.

    The main columns are shown; --json and --out give all, and --where and --sort can use all. With --columns, --out
    still keeps collection, episode_id and the labels, so that `annotate --from` can read the file back.
    """
    from tabero_lake.model.views import START, STOP, STRETCH
    from tabero_lake.runtime.tables import json_rows, write_table

    table = (
        selected(lake, names, where, during).episodes()
        if during
        else lake.episodes(list(names) or None, where=where)
    )
    found, is_run = len(table), "collection" not in table
    labels = [] if is_run else [name for name in _labels(lake.select(names or None)) if name in table]
    columns = [_column(table, word) for word in _words(chosen)]
    ascending = {_column(table, word.removeprefix("-")): not word.startswith("-") for word in _words(sort)}
    if table.empty:
        warn(f"the selection is empty: no episode meets {where!r}")
    for name, rising in reversed(ascending.items()):
        table = _sorted(table, name, rising)
    table = table.iloc[:limit]
    total = (f"{len(table):,} of " if len(table) < found else "") + count(found, "episode")

    def only(names: Iterable[str]) -> pd.DataFrame:
        return table[list(dict.fromkeys(names))]

    if out:
        keys = (
            []
            if is_run
            else ["collection", "episode_id", *(name for name in (START, STOP, STRETCH) if name in table)]
        )
        write_table(only([*keys, *columns, *labels]) if columns else table, out)
        text = f"Wrote {total} to {out}"
    elif table.empty or output.as_json:
        text = total
    else:
        main = _SHOWN_OF_RUN if is_run else _SHOWN
        usual = [
            *main[:2],
            *ascending,
            *(name for name in labels if name not in (*main, "label_changes")),
            *main[2:],
        ]
        shown = only(columns or (name for name in usual if name in table and table[name].notna().any()))
        text = f"{_listing(shown, as_asked=bool(columns))}\n{total}"
    rows = json_rows(only(columns) if columns else table) if output.as_json else None
    output.show({"count": len(table), "episodes": rows}, text)


def _sorted(table: pd.DataFrame, name: str, ascending: bool) -> pd.DataFrame:
    """One "n/a" makes a column text. Its numbers still go by size, and before its words."""
    import pandas as pd

    table = table.sort_values(name, ascending=ascending, kind="stable")
    if not pd.api.types.is_string_dtype(table[name].dtype):
        return table
    return table.sort_values(
        name,
        ascending=ascending,
        kind="stable",
        key=lambda texts: pd.to_numeric(texts, errors="coerce").astype(float),
    )


def _words(options: Iterable[str]) -> list[str]:
    return [word.strip() for option in options for word in option.split(",")]


def _column(table: pd.DataFrame, word: str) -> str:
    """As in --where, case does not matter."""
    if found := [name for name in (word, *table) if name in table and name.lower() == word.lower()]:
        return found[0]
    raise UsageError(unknown_name("column", word, table))


def _labels(selection: Selection) -> list[str]:
    from tabero_lake.api.selection import tracks_of
    from tabero_lake.store.results import KEYS
    from tabero_lake.store.state import LABELS

    tables = (pinned.results(LABELS) for pinned in tracks_of(selection).scope.pins.values())
    names = (name for table in tables if table is not None for name in table)
    return [name for name in names if name not in KEYS]


def _listing(table: pd.DataFrame, as_asked: bool) -> str:
    """If a terminal is too narrow, the columns that never change go on a line of their own."""
    from tabero_lake.runtime.tables import json_rows

    rows = json_rows(table)
    columns = {name: [row[name] for row in rows] for name in table}
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    if as_asked:
        return fitted(columns, room, _WIDEST_ASKED)
    usual = fitted(columns, None, _WIDEST)
    if not room or max(map(len, usual.splitlines())) <= room:
        return usual
    same = [name for name, values in columns.items() if len(set(values)) == 1 and name != "episode_index"]
    shared = ", ".join(cut(f"{name}={columns.pop(name)[0]}", room) for name in same)
    return "\n".join(
        [fitted(columns, room, _WIDEST), *textwrap.wrap(f"All have {shared}" if same else "", room)]
    )
