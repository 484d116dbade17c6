"""The `graph` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import Output, job_options, names_argument, view_options, viewed, where_option
from tabero_lake.runtime.files import PICTURE, check_suffix

if TYPE_CHECKING:
    from tabero_lake import Lake
    from tabero_lake.graph import Graph

_COUNTS = ("nodes", "edges", "demos", "tasks", "frames")
_CONVERTED = {
    "from_joints": "the pose in the base's frame",
    "action_delta": "signal.action_delta",
    "none": "NaN",
}

knn_option = click.option(
    "--knn",
    type=click.Choice(["auto", "exact", "approx", "pynndescent"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="The graph's neighbour search. pynndescent is approximate too, and compiles for minutes, once.",
)


def _numbers(context: click.Context, parameter: click.Parameter, text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(part) for part in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"expected whole numbers such as 1,2,4,8,16; found {text!r}") from None


@click.command()
@names_argument
@click.option("--name", default="graph", metavar="GRAPH", show_default=True, help="Its name in the lake.")
@click.option("--out", metavar="DIR", help="Also write g_nodes.npz and g_edges.npz here.")
@click.option(
    "--suite", multiple=True, metavar="S", help="Only this suite; may be repeated. long means libero_10."
)
@click.option(
    "--per-suite", is_flag=True, help="A graph for each suite: GRAPH_SUITE, with files in DIR/SUITE."
)
@where_option
@view_options
@click.option(
    "--task-by",
    multiple=True,
    metavar="COLUMN",
    help="What makes a task within a collection; may be repeated.  [default: source file or instruction]",
)
@click.option(
    "--on", multiple=True, metavar="NAME", help="Find neighbours in this, not in the joints; may be repeated."
)
@click.option(
    "--dims",
    type=int,
    metavar="N",
    help="Project --on to N values.  [default: where 99% of the variance stays]",
)
@click.option("--one-pool", is_flag=True, help="A sibling may be any node of another demo; no align edges.")
@click.option("--arm", metavar="ARM", help="Only this arm of a robot with several.")
@knn_option
@click.option("--seed", default=0, metavar="N", show_default=True, help="The same seed gives the same graph.")
@click.option("--coarsen", type=int, metavar="N", help="Most frames in a node.  [default: 5]")
@click.option("--dilations", callback=_numbers, metavar="N,...", help="Steps in time.  [default: 1,2,4,8,16]")
@click.option("--k-sibling", type=int, metavar="N", help="Neighbours in other demos.  [default: 8]")
@click.option("--k-align", type=int, metavar="N", help="Neighbours in other tasks.  [default: 4]")
@click.option("--nbins-align", type=int, metavar="N", help="Phase bins.  [default: 20]")
@click.option(
    "--kernel-bw",
    type=float,
    metavar="RAD",
    help="Bandwidth of the weights.  [default: 0.15; with --on, 0.15 of its spread]",
)
@click.option(
    "--grip-open-thr", type=float, metavar="M", help="Fingers below it are closed.  [default: 0.035]"
)
@click.option("--score", is_flag=True, help="Also score how well a node is located without its own demo.")
@click.option("--plot", metavar="FILE", help="Also draw it by task and phase: .png, .svg or .pdf.")
@job_options
def graph(
    lake: Lake,
    output: Output,
    names: tuple[str, ...],
    per_suite: bool,
    score: bool,
    plot: str | None,
    **given: Any,
) -> None:
    """Build the demonstration graph.

    It is stored in the lake, where it replaces a graph of the same name. No NAME means all collections.
    """
    view = {option: given.pop(option) for option in ("during", "trim_idle", "resample", "approximate")}
    chosen = (
        viewed(lake, names, view | {"where": given.pop("where")}) if any(view.values()) else names or None
    )
    options = {option: value for option, value in given.items() if value not in (None, ())}
    out = options.get("out")
    check_suffix(plot, *PICTURE)

    def summarise(built: Graph, folder: str | None, picture: str | None) -> dict[str, Any]:
        summary = built.summary | {"out": folder} | ({"score": built.score()} if score else {})
        if picture:
            built.plot(picture)
            summary["plot"] = picture
        return summary

    if not per_suite:
        summary = summarise(lake.build_graph(chosen, **options), out, plot)
        output.show(summary, describe(summary))
        return
    summaries = {
        suite: summarise(
            built,
            out and str(Path(out, suite)),
            plot and str(Path(plot).with_stem(f"{Path(plot).stem}_{suite}")),
        )
        for suite, built in lake.build_suite_graphs(chosen, **options).items()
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
    if on := summary.get("on"):
        values = sum(on["widths"].values())
        kept = f", projected to {on['dims']} that keep {on['variance_kept']:.1%} of the variance"
        lines.append(
            f"Neighbours in {', '.join(on['widths'])}: {values:,} values{kept * (on['dims'] < values)}"
        )
    for array, held in (("ee_raw", summary.get("ee")), ("a_raw", summary.get("a"))):
        if held in _CONVERTED:
            lines.append(
                f"{array} holds {_CONVERTED[held]}, as the recorded values differ in kind or do not fit"
            )
    if score := summary.get("score"):
        lines.append(
            "Leaving out its own demo, {right:.1%} of {nodes:,} nodes are located right: {phase_right:.1%} in "
            "phase, {pose_right:.1%} in pose".format(**score)
        )
    if left_out := len(summary["left_out"]):
        lines.append(f"Episodes left out: {left_out:,}")
    if summary.get("out"):
        lines.append(f"Wrote g_nodes.npz and g_edges.npz to {summary['out']}")
    if summary.get("plot"):
        lines.append(f"Wrote {summary['plot']}")
    return "\n".join(lines)


def _search(relation: dict[str, Any]) -> str:
    method = relation["method"]
    if method == "mixed":
        method = "approx in {approx} pools and exact in {exact}".format(**relation["pools"])
    if relation["recall"] is None:
        return method
    return f"{method}, recall {relation['recall']:.3f} on {relation['sampled_nodes']:,} sampled nodes"
