"""The `run` command."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import Output, cluster_options, where_option
from tabero_lake.cli.exports import align_option
from tabero_lake.cli.graphs import describe, knn_option
from tabero_lake.cli.quality import safety_data, safety_options, safety_summary
from tabero_lake.cli.recordings import accounting, ingest_data, ingest_options, ingest_text

if TYPE_CHECKING:
    from tabero_lake import Lake


@click.command()
@ingest_options
@click.option(
    "--out",
    "--root",
    "root",
    required=True,
    metavar="DIR",
    help="The root: a new or empty folder, or a lake.",
)
@safety_options
@where_option
@click.option(
    "--codebase-version", type=click.Choice(["v3.0", "v2.1"]), help="LeRobot's format.  [default: v3.0]"
)
@align_option
@knn_option
@click.option(
    "--exports",
    metavar="DIR",
    help="Where the exports and the graph's files go.  [default: exports in the root]",
)
@cluster_options
def run(lake: Lake, output: Output, **options: Any) -> None:
    """Ingest, measure safety, export and build the graph in one go.

    --where selects the episodes of the exports and the graph. A step that the data cannot support is
    skipped, with the reason.
    """
    with accounting(output):
        report = lake.run(**options)
    name = report.ingest.collection
    steps = {
        "ingest": (ingest_data(report.ingest), ingest_text(report.ingest)),
        "safety": (safety_data(report.safety), safety_summary(report.safety)),
        "lerobot": (asdict(report.lerobot), str(report.lerobot)) if report.lerobot else None,
        "rlds": (asdict(report.rlds), str(report.rlds)) if report.rlds else None,
        "graph": None if report.graph is None else (report.graph.summary, describe(report.graph.summary)),
    }
    parts = [
        f"== {step}\n{done[1] if done else 'Skipped: ' + report.skipped[step]}"
        for step, done in steps.items()
    ]
    catalog = f"{lake.root}/catalog.yaml"
    parts.append(
        f"Open it in Python:\n  import intake\n  ds = intake.open_catalog({catalog!r})[{name!r}].read()"
    )
    data = {step: done[0] if done else None for step, done in steps.items()}
    output.show({"root": lake.root, **data, "skipped": report.skipped}, "\n\n".join(parts))
    if report.ingest.refused:
        output.fail()
