"""The command that lists episodes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tabero_lake.cli.common import Output, lake_options, where_option
from tabero_lake.cli.text import columns, count

if TYPE_CHECKING:
    from tabero_lake import Lake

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


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@where_option
@click.option("--out", metavar="FILE", help="Write every column to a .csv, .parquet or .json file.")
@lake_options
def episodes(lake: Lake, output: Output, names: tuple[str, ...], where: str | None, out: str | None) -> None:
    """List episodes, with their latest results.

    The main columns are shown; --json and --out give all, and --where can use all.
    """
    from tabero_lake.errors import warn
    from tabero_lake.runtime.tables import json_rows, write_table

    table = lake.episodes(names or None, where=where)
    if table.empty:
        warn(f"the selection is empty: no episode meets {where!r}")
    total = count(len(table), "episode")
    if out:
        write_table(table, out)
    shown = table[[name for name in _SHOWN if name in table and table[name].notna().any()]]
    listing = (
        columns(list(shown), (row.values() for row in json_rows(shown)), 50) + "\n" if len(table) else ""
    )
    data = {"count": len(table), "episodes": json_rows(table) if output.as_json else None}
    output.show(data, f"Wrote {total} to {out}" if out else listing + total)


COMMANDS = [episodes]
