"""The `graph` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import Output, job_options, where_option

if TYPE_CHECKING:
    from tabero_lake import Lake

_COUNTS = ("nodes", "edges", "demos", "tasks", "frames")

knn_option = click.option(
    "--knn",
    type=click.Choice(["auto", "exact", "approx"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="The graph's neighbour search. approx uses pynndescent, which compiles for minutes on first use.",
)


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"expected whole numbers such as 1,2,4,8,16; found {text!r}") from None


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--name", default="graph", metavar="GRAPH", show_default=True, help="Its name in the lake.")
@click.option("--out", metavar="DIR", help="Also write g_nodes.npz and g_edges.npz here.")
@click.option(
    "--suite", multiple=True, metavar="S", help="Only this suite; may be repeated. long means libero_10."
)
@click.option(
    "--per-suite", is_flag=True, help="A graph for each suite: GRAPH_SUITE, with files in DIR/SUITE."
)
@where_option
@click.option(
    "--task-by",
    multiple=True,
    metavar="COLUMN",
    help="What makes a task within a collection; may be repeated.  [default: source file or instruction]",
)
@knn_option
@click.option("--seed", default=0, metavar="N", show_default=True, help="The same seed gives the same graph.")
@click.option("--coarsen", type=int, metavar="N", help="Most frames in a node.  [default: 5]")
@click.option("--dilations", callback=_numbers, metavar="N,...", help="Steps in time.  [default: 1,2,4,8,16]")
@click.option("--k-sibling", type=int, metavar="N", help="Neighbours in other demos.  [default: 8]")
@click.option("--k-align", type=int, metavar="N", help="Neighbours in other tasks.  [default: 4]")
@click.option("--nbins-align", type=int, metavar="N", help="Phase bins.  [default: 20]")
@click.option("--kernel-bw", type=float, metavar="RAD", help="Bandwidth of the weights.  [default: 0.15]")
@click.option(
    "--grip-open-thr", type=float, metavar="M", help="Fingers below it are closed.  [default: 0.035]"
)
@job_options
def graph(lake: Lake, output: Output, names: tuple[str, ...], per_suite: bool, **given: Any) -> None:
    """Build the demonstration graph.

    It is stored in the lake, where it replaces a graph of the same name. No NAME means all collections.
    """
    options = {option: value for option, value in given.items() if value is not None}
    out = options.get("out")
    if not per_suite:
        summary = lake.build_graph(names or None, **options).summary | {"out": out}
        output.show(summary, describe(summary))
        return
    summaries = {
        suite: built.summary | {"out": out and str(Path(out, suite))}
        for suite, built in lake.build_suite_graphs(names or None, **options).items()
    }
    output.show({"graphs": summaries}, "\n\n".join(map(describe, summaries.values())))


def describe(summary: dict[str, Any]) -> str:
    counts = (f"{summary[key]:,} {key[:-1] if summary[key] == 1 else key}" for key in _COUNTS)
    lines = [f"Graph {summary['name']!r}: {', '.join(counts)}", f"{'relation':<10}{'edges':>12}  mean degree"]
    for name, relation in summary["relations"].items():
        line = f"{name:<10}{relation['edges']:>12,}  {relation['mean_degree']:>11.2f}"
        if relation.get("method"):
            line += f"  {_search(relation)}"
        lines.append(line)
    if left_out := len(summary["left_out"]):
        lines.append(f"Episodes left out: {left_out:,}")
    if summary.get("out"):
        lines.append(f"Wrote g_nodes.npz and g_edges.npz to {summary['out']}")
    return "\n".join(lines)


def _search(relation: dict[str, Any]) -> str:
    method = relation["method"]
    if method == "mixed":
        method = "approx in {approx} pools and exact in {exact}".format(**relation["pools"])
    if relation["recall"] is None:
        return method
    return f"{method}, recall {relation['recall']:.3f} on {relation['sampled_nodes']:,} sampled nodes"


COMMANDS = [graph]
