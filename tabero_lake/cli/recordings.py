"""The commands that bring recordings in: ingest and signals."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import Output, job_options, lake_options, stacked
from tabero_lake.cli.text import columns, count

if TYPE_CHECKING:
    from tabero_lake import Lake
    from tabero_lake.ingest.report import IngestReport

_BINDING = "SIGNAL=FIELD[:CONVENTION]"
_SKIPPED_LISTED = 10


def _pairs(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    for text in (text for text in texts if "=" not in text):
        raise click.BadParameter(f"expected {_BINDING}; found {text!r}")
    return {signal.strip(): field for signal, field in (text.split("=", 1) for text in texts)}


ingest_options = stacked(
    click.argument("paths", metavar="PATH...", nargs=-1, required=True),
    click.option("--name", metavar="NAME", help="The collection.  [default: the first path's name]"),
    click.option(
        "--source",
        metavar="FORMAT",
        help="tabero, isaaclab, libero, eden, ur5e or generic.  [default: detected from the content]",
    ),
    click.option("--fps", type=float, metavar="N", help="The rate of episodes that record none."),
    click.option("--task", metavar="TEXT", help="The instruction of episodes that record none."),
    click.option(
        "--signal",
        "signals",
        multiple=True,
        metavar="SIGNAL=FIELD",
        callback=_pairs,
        help="Name a signal's field, as `signals --set` does. May be repeated.",
    ),
)


@click.command()
@ingest_options
@job_options
def ingest(lake: Lake, output: Output, **options: Any) -> None:
    """Add HDF5 and NPZ recordings to a collection.

    A PATH is a file, or a folder to search. Run again, it takes only what is new or changed. A refused file
    or demo does not stop the others, and makes the exit status 1.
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
    skipped = report.with_status("skipped")
    lines = [f"Skipped {outcome}" for outcome in skipped[:_SKIPPED_LISTED]]
    if len(skipped) > _SKIPPED_LISTED:
        lines.append(f"Skipped {len(skipped) - _SKIPPED_LISTED} more; --json lists them")
    lines += [f"Refused {outcome}" for outcome in report.refused]
    for kind, tally in report.counts().items():
        lines.append(
            f"{kind.capitalize()}: " + ", ".join(f"{number} {status}" for status, number in tally.items())
        )
    if replaced := sum(outcome.status == "ingested" and bool(outcome.reason) for outcome in report.demos):
        lines[-1] += f"; {replaced} of those ingested had changed, and replace their episodes"
    if report.version is not None:
        holds = f"{count(report.episodes, 'episode')}, {count(report.frames, 'frame')}"
        lines.append(f"Collection {report.collection}, version {report.version}: {holds}")
    return "\n".join(lines)


@click.command()
@click.argument("name")
@click.option("--set", "named", multiple=True, metavar=_BINDING, callback=_pairs, help="May be repeated.")
@click.option("--unset", multiple=True, metavar="SIGNAL", help="Take an earlier --set back.")
@lake_options
def signals(lake: Lake, output: Output, name: str, named: dict[str, str], unset: tuple[str, ...]) -> None:
    """Show or name the fields that hold a collection's signals.

    Safety, the exports and the graph read signals such as joints, ee_position, ee_rotation, gripper_opening
    and gripper_command. Name one where no adapter knows it:

    \b
      --set joints=obs.robot0_joint_pos
      --set ee_rotation=obs.robot0_eef_quat:xyzw
      --set 'gripper_command=actions[6]:closed=1,open=-1'
    """
    from tabero_lake.tables import json_rows

    if named or unset:
        lake.name_signals(name, {**dict.fromkeys(unset), **named})
    table = lake.signals(name)
    output.show(
        {"collection": name, "signals": json_rows(table)}, columns(list(table), table.to_numpy(), 200)
    )


COMMANDS = [ingest, signals]
