"""The `similar` command."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import click

from tabero_lake.cli.common import Output, job_options, where_option
from tabero_lake.cli.text import columns
from tabero_lake.errors import UsageError
from tabero_lake.runtime.files import TABLE, check_suffix

if TYPE_CHECKING:
    from tabero_lake import Lake

Frames = tuple[int | None, int | None]


def _frames(context: click.Context, parameter: click.Parameter, text: str) -> Frames:
    if not (bounds := re.fullmatch(r"(\d{0,12}):(\d{0,12})", text.strip())):
        raise click.BadParameter(
            f"expected the first frame and the one after the last, as 40:80; found {text!r}"
        )
    start, stop = (int(bound) if bound else None for bound in bounds.groups())
    return start, stop


@click.command()
@click.argument("name")
@click.argument("episode", type=int)
@click.option(
    "--on",
    multiple=True,
    required=True,
    metavar="NAME",
    help="What to compare, as signal.joints; may be repeated.",
)
@click.option(
    "--frames",
    default=":",
    callback=_frames,
    metavar="A:B",
    help="The query: frames A up to B.  [default: all]",
)
@click.option("-k", default=10, metavar="N", show_default=True, help="How many matches.")
@click.option(
    "--in",
    "among",
    multiple=True,
    metavar="NAME",
    help="The collection or set to search; may be repeated.  [default: the query's]",
)
@where_option
@click.option(
    "--resample", type=float, metavar="HZ", help="Compare at this rate, at which frames are then counted."
)
@click.option("--out", metavar="FILE", help="Also write the table: .csv, .parquet or .json.")
@click.option("--plot", metavar="FILE", help="Draw the best matches below the query: .png, .svg or .pdf.")
@job_options
def similar(
    lake: Lake,
    output: Output,
    name: str,
    episode: int,
    on: tuple[str, ...],
    frames: Frames,
    k: int,
    among: tuple[str, ...],
    where: str | None,
    resample: float | None,
    out: str | None,
    plot: str | None,
) -> None:
    """Find stretches that are like a given one.

    EPISODE is the query's episode_index in NAME. A match may be up to twice as fast or as slow. Each other
    episode gives at most one, and --where narrows those that are searched.
    """
    from tabero_lake.runtime.tables import json_rows, write_table

    check_suffix(out, *TABLE)
    own = lake.select(name)
    found = own[own.episodes()["episode_index"].to_numpy() == episode]
    if not len(found):
        raise UsageError(f"{name} has no episode {episode}; `tabero-lake episodes {name}` lists them")
    if len(found) > 1 or found[0].row.get("recorded_start") is not None:
        raise UsageError(
            f"the set {name!r} does not hold one whole episode {episode}; name its collection, with --in {name}"
        )
    searched = (lake.select(among) if among else own).where(where)
    if resample is not None:
        found, searched = found.resample(resample), searched.resample(resample)
    table = searched.similar(found[0], on, start=frames[0], stop=frames[1], k=k, plot=plot)
    if out is not None:
        write_table(table, out)
    rows = table.assign(cost=table["cost"].map("{:.6g}".format)).itertuples(index=False)
    lines = [columns(list(table.columns), rows), *(f"Wrote {file}" for file in (out, plot) if file)]
    output.show({"matches": json_rows(table), "out": out, "plot": plot}, "\n".join(lines))
