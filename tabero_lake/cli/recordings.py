"""The command that brings recordings in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import Output, as_pairs, job_options, stacked
from tabero_lake.cli.text import count

if TYPE_CHECKING:
    from tabero_lake import Lake
    from tabero_lake.ingest.report import IngestReport

_SKIPPED_LISTED = 10


ingest_options = stacked(
    click.argument("paths", metavar="PATH...", nargs=-1, required=True),
    click.option("--name", metavar="NAME", help="The collection.  [default: the first path's name]"),
    click.option(
        "--source",
        metavar="FORMAT",
        help="tabero, isaaclab, libero, eden, ur5e, aloha, maniskill, lerobot, rlds, replay_buffer or generic.  "
        "[default: detected from the content]",
    ),
    click.option(
        "--fps", type=float, metavar="N", help="The rate of episodes that record none, and of a log's frames."
    ),
    click.option("--task", metavar="TEXT", help="The instruction of episodes that record none."),
    click.option(
        "--signal",
        "signals",
        multiple=True,
        metavar="SIGNAL=FIELD",
        callback=as_pairs,
        help="Name a signal's field, as `signals --set` does. May be repeated.",
    ),
    click.option(
        "--cut", metavar="TOPIC|SECONDS", help="Cut logs into episodes by a marker topic, or at gaps."
    ),
    click.option("--clock", metavar="auto|stamp|log", help="Which times of a log count.  [default: auto]"),
    click.option("--msgs", metavar="FOLDER", help="The .msg definitions that logs lack."),
    click.option("--recover", is_flag=True, help="Take what can be read of logs that are cut or damaged."),
)


@click.command()
@ingest_options
@click.option("--restore", is_flag=True, help="Bring back episodes of these files that were dropped.")
@click.option(
    "--replace", is_flag=True, help="Drop each episode whose place in its file now holds another demo."
)
@click.option(
    "--videos-in-order", is_flag=True, help="The replay ran one environment: its k-th video is demo k's."
)
@click.option(
    "--keep", type=click.IntRange(min=1), metavar="N", help="Then free all but the latest N versions."
)
@job_options
def ingest(lake: Lake, output: Output, **options: Any) -> None:
    """Add recordings and datasets to a collection.

    A PATH is an HDF5 or NPZ file, a LeRobot, RLDS or Zarr dataset, an MCAP file or a ROS bag, or a folder to
    search, on a disk or at s3://. Run again, it takes only what is new or changed. A refused file or demo
    does not stop the others, and makes the exit status 1.
    """
    with accounting(output):
        report = lake.ingest(**options)
    output.show(ingest_data(report), ingest_text(report))
    if report.refused:
        output.fail()


@contextmanager
def accounting(output: Output) -> Iterator[None]:
    """An ingest that took nothing still accounts for every file."""
    from tabero_lake.ingest.report import NothingIngested

    try:
        yield
    except NothingIngested as error:
        output.show(ingest_data(error.report) | {"error": str(error)}, ingest_text(error.report))
        raise


def ingest_data(report: IngestReport) -> dict[str, Any]:
    return asdict(report) | {"counts": report.counts()}


def ingest_text(report: IngestReport) -> str:
    from tabero_lake.ingest.report import REVISED

    skipped = report.with_status("skipped")
    lines = [f"Skipped {outcome}" for outcome in skipped[:_SKIPPED_LISTED]]
    if len(skipped) > _SKIPPED_LISTED:
        lines.append(f"Skipped {len(skipped) - _SKIPPED_LISTED} more; --json lists them")
    lines += [f"Refused {outcome}" for outcome in report.refused]
    lines += [
        f"Note: {outcome}" for outcome in report.files if outcome.left_behind and outcome.status != "skipped"
    ]
    for kind, tally in report.counts().items():
        lines.append(
            f"{kind.capitalize()}: " + ", ".join(f"{number} {status}" for status, number in tally.items())
        )
    if revised := sum(outcome.reason == REVISED for outcome in report.demos):
        lines[-1] += f"; {revised} of those ingested had changed, and replace their episodes"
    if report.version is not None:
        holds = f"{count(report.episodes, 'episode')}, {count(report.frames, 'frame')}"
        lines.append(f"Collection {report.collection}, version {report.version}: {holds}")
    return "\n".join(lines)
