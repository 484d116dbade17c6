"""The commands that add to what was recorded: map, annotate, freeze and forget."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import (
    Output,
    during_option,
    job_options,
    lake_options,
    names_argument,
    pairs,
    selected,
    view_options,
    viewed,
    where_option,
)
from tabero_lake.cli.text import columns, count
from tabero_lake.errors import UsageError
from tabero_lake.runtime.files import TABLE, check_suffix

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake import Lake

_SHOWN_ROWS = 20


def _show_table(output: Output, key: str, table: pd.DataFrame, out: str | None = None) -> None:
    from tabero_lake.runtime.tables import json_rows, write_table

    if out:
        write_table(table, out)
    text = columns(list(table), (row.values() for row in json_rows(table.tail(_SHOWN_ROWS))), 50)
    more = f"\nThe last {_SHOWN_ROWS} of {len(table):,} rows; --json and --out give all" * (
        len(table) > _SHOWN_ROWS
    )
    output.show({key: json_rows(table)}, f"Wrote {count(len(table), 'row')} to {out}" if out else text + more)


@click.command("map")
@names_argument
@click.option(
    "--function", required=True, metavar="FILE:NAME", help="A function of an episode, as in slip.py:slip."
)
@where_option
@during_option
@click.option("--store", is_flag=True, help="Keep scalars as columns, and per-frame arrays as derived.NAME.")
@click.option("--missing-only", is_flag=True, help="With --store, compute only what is missing or stale.")
@click.option("--unit", multiple=True, metavar="ARRAY=UNIT", help="The unit of an array.")
@click.option(
    "--kind", multiple=True, metavar="ARRAY=KIND", help="Its kind of action, or episode for one vector."
)
@click.option("--skip-errors", is_flag=True, help="Leave out the episodes on which the function raises.")
@click.option("--out", metavar="FILE", help="Write the scalars to a .csv, .parquet or .json file.")
@job_options
def map_(
    lake: Lake,
    output: Output,
    names: tuple[str, ...],
    function: str,
    where: str | None,
    during: str | None,
    skip_errors: bool,
    unit: tuple[str, ...],
    kind: tuple[str, ...],
    out: str | None,
    **options: Any,
) -> None:
    """Run your own function on every episode.

    The file is run as a module, so code under `if __name__ == "__main__"` is left out.
    """
    import runpy
    import sys
    from pathlib import Path

    from tabero_lake.errors import unknown_name

    file, _, name = function.rpartition(":")
    if not file:
        raise UsageError(f"expected FILE:NAME, as in slip.py:slip; found {function!r}")
    check_suffix(out, *TABLE)
    selection = selected(lake, names, where, during)
    sys.path.append(str(Path(file).resolve().parent))  # for the modules beside it
    defined = {key: value for key, value in runpy.run_path(file).items() if callable(value)}
    if name not in defined:
        raise UsageError(f"{file}: {unknown_name('function', name, defined)}")
    options |= {"units": pairs(unit, "ARRAY=UNIT"), "kinds": pairs(kind, "ARRAY=KIND")}
    table = selection.map(defined[name], errors="skip" if skip_errors else "raise", **options)
    _show_table(
        output,
        "episodes",
        table.map(lambda cell: str(cell.tolist()) if getattr(cell, "ndim", 0) else cell),
        out,
    )


@click.command()
@names_argument
@where_option
@during_option
@click.option("--set", "given", multiple=True, metavar="LABEL=VALUE", help="May be repeated.")
@click.option("--unset", multiple=True, metavar="LABEL", help="Take a label off; its history stays.")
@click.option(
    "--range", "ranges", multiple=True, metavar="NAME=A:B", help="Label frames A up to B, as in grasp=10:40."
)
@click.option(
    "--from", "file", metavar="FILE", help="Take labels from a CSV, workbook, Parquet or JSON file."
)
@click.option("--encoding", metavar="NAME", help="Of a CSV file that is not Unicode, such as cp1252.")
@click.option(
    "--overwrite", is_flag=True, help="With --from, take the table as it is, however old it may be."
)
@click.option("--history", is_flag=True, help="List every change, with its time and earlier value.")
@click.option("--out", metavar="FILE", help="With --history, write it to a .csv, .parquet or .json file.")
@lake_options
def annotate(
    lake: Lake,
    output: Output,
    names: tuple[str, ...],
    where: str | None,
    during: str | None,
    given: tuple[str, ...],
    unset: tuple[str, ...],
    ranges: tuple[str, ...],
    file: str | None,
    encoding: str | None,
    overwrite: bool,
    history: bool,
    out: str | None,
) -> None:
    """Label episodes, or ranges of their frames.

    \b
      tabero-lake annotate soft --where "num_frames < 50" --set keep=false
      tabero-lake annotate --from labels.csv
    """
    from pathlib import Path

    from tabero_lake.curation.annotating import Typed

    values: dict[str, Any] = {name: Typed(text) for name, text in pairs(given, "LABEL=VALUE").items()}
    for name, text in (pair for each in ranges for pair in pairs((each,), "NAME=A:B").items()):
        values[f"range_{name}"] = f"{values.get(f'range_{name}', '')} {text}"
    values |= dict.fromkeys(unset)
    if bool(values) + (file is not None) + history != 1 or (out and not history):
        raise UsageError(
            "give labels with --set, --range or --unset, or a file with --from, or ask for --history"
        )
    if during and not values:
        raise UsageError("--during goes with --set, --range or --unset; a file names its stretches itself")
    if history:
        _show_table(
            output, "changes", lake.label_history(names or None, where=where).astype({"time": str}), out
        )
        return
    if file is not None:
        done = lake.annotate(
            Path(file), within=names or None, where=where, encoding=encoding, overwrite=overwrite
        )
    elif not names and where is None:
        raise UsageError("name a collection, or give --where; to label every episode, give --where true")
    elif during:
        done = lake.annotate(selected(lake, names, where, during), values)
    else:
        done = lake.annotate(names or None, values, where=where)
    changed = f"Changed {count(done.values, 'value')} of {', '.join(done.labels)} in {count(done.episodes, 'episode')}"
    replaced = f"; {done.replaced:,} replaced an earlier value, which --history keeps" * bool(done.replaced)
    output.show(asdict(done), changed + replaced if done.values else "No label changed")


@click.command()
@names_argument
@click.option("--as", "name", required=True, metavar="SET", help="The name of the set.")
@where_option
@click.option("--split", metavar="NAME=SHARE,...", help="Add the column `split`, as in train=0.9,val=0.1.")
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed gives the same splits.")
@click.option(
    "--group-by", multiple=True, metavar="COLUMN", help="Keep equal values in one split; `task` is a task."
)
@click.option(
    "--stratify",
    multiple=True,
    metavar="COLUMN",
    help="Put each value in every split, or `none`.  [default: task]",
)
@click.option("--hold-out", metavar="SQL", help="These episodes and their variants become the split `test`.")
@click.option("--note", metavar="TEXT", help="Kept with the set, and shown by `ls SET`.")
@view_options
@job_options
def freeze(
    lake: Lake,
    output: Output,
    names: tuple[str, ...],
    name: str,
    split: str | None,
    stratify: tuple[str, ...],
    **options: Any,
) -> None:
    """Keep a selection under a name, never to change.

    The set then works wherever a collection's name does for reading, and `gc` spares what it needs.
    """
    try:
        shares = split and {
            key: float(text) for key, text in pairs(tuple(split.split(",")), "NAME=SHARE").items()
        }
    except ValueError:
        raise UsageError(f"expected shares as in train=0.9,val=0.1; found {split!r}") from None
    selection = viewed(lake, names, options)
    strata: tuple[str, ...] | None = () if stratify == ("none",) else stratify or None
    table = selection.freeze(name, splits=shares or None, stratify=strata, **options).episodes()
    sizes = (
        {key: int(size) for key, size in table["split"].value_counts().items()} if "split" in table else {}
    )
    frames = int(table["num_frames"].sum())
    text = f"Froze {count(len(table), 'episode')} ({count(frames, 'frame')}) as {name}"
    parts = "".join(f"\n  {key}: {size:,}" for key, size in sizes.items())
    output.show({"name": name, "episodes": len(table), "frames": frames, "splits": sizes}, text + parts)


@click.command()
@click.argument("name")
@click.argument("stored", metavar="STORED...", nargs=-1, required=True)
@lake_options
def forget(lake: Lake, output: Output, name: str, stored: tuple[str, ...]) -> None:
    """Remove computed columns, derived arrays or caches.

    `ls NAME` lists them. NAME may be a set, which keeps all that it was frozen with.
    """
    lake.forget(name, stored)
    output.show({"collection": name, "removed": stored}, f"Removed {', '.join(stored)} from {name}")
