"""The commands that judge policies: rollouts and compare."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import Output, lake_options, where_option
from tabero_lake.cli.text import columns, count

if TYPE_CHECKING:
    from tabero_lake import Lake

_LISTED = 5
_TRIAL = ("task", "episode", "seed", "condition")
_MOST_TASK_ROWS = 60


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--name", required=True, metavar="RUN", help="The run: one policy, on any suites and conditions."
)
@click.option("--encoding", metavar="NAME", help="Of a CSV file that is not Unicode, such as cp1252.")
@click.option(
    "--trained-on",
    metavar="SET",
    help="The set that the policy learnt from; `compare` then checks for leaks.",
)
@click.option("--seed", type=int, metavar="N", help="The evaluation's seed, where its files do not tell it.")
@click.option(
    "--rerun", is_flag=True, help="Of a trial that is there twice, count the last finished attempt."
)
@click.option("--partial", is_flag=True, help="Count what is there, though lines or episodes are lost.")
@lake_options
def rollouts(lake: Lake, output: Output, **options: Any) -> None:
    """Store a policy's evaluation.

    A PATH is the output of SoftVTBench, lerobot-eval or OpenVLA, or a table or JSON Lines file with a column
    `success`. Run again, it adds what is new.
    """
    done = lake.rollouts(**options)
    unknown = f", {done.unknown:,} unknown" * bool(done.unknown)
    text = f"{done.added:,} added, {done.replaced:,} replaced\nRun {done.name}: {count(done.episodes, 'episode')}"
    output.show(asdict(done), f"{text}, {done.successes:,} successful{unknown}")


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@where_option
@click.option(
    "--thresholds", metavar="FILE|softvtbench-v1", help="Per-asset limits on d_peak, as for safety."
)
@click.option("--threshold", type=float, metavar="X", help="One limit on d_peak for all assets, in percent.")
@click.option(
    "--demos", multiple=True, metavar="NAME", help="Draw this collection's or set's curve beside the runs'."
)
@click.option("--trained-on", metavar="SET", help="Count the episodes that start from one of its demos.")
@click.option(
    "--out", multiple=True, metavar="FILE", help="Write an .html page, or the rates as .csv. May be repeated."
)
@lake_options
def compare(lake: Lake, output: Output, **options: Any) -> None:
    """Compare policies: rates, deformation and paired tests.

    A RUN is what `rollouts` stored, or a collection of recorded rollouts.
    """
    from tabero_lake.runtime.tables import json_rows

    comparison = lake.compare(**options)
    data = {name: json_rows(table) for name, table in vars(comparison).items() if name != "notes"}
    for row in (*data["runs"], *data["by_condition"], *data["by_task"]):
        for name in ("success", "safe_success"):
            row[f"{name}_interval"] = (
                None if row[f"{name}_rate"] is None else [row[f"{name}_low"], row[f"{name}_high"]]
            )
    written = "".join(f"\nWrote {out}" for out in options["out"])
    output.show(
        {**data, "notes": comparison.notes}, "\n".join([_comparison_text(data), *comparison.notes]) + written
    )


def _comparison_text(data: dict[str, list[dict[str, Any]]]) -> str:
    parts = [_rates_text(data["runs"], ["name"])]
    if len(data["by_condition"]) > len(data["runs"]):
        parts.append(_rates_text(data["by_condition"], ["condition", "name"]))
    if len(data["by_condition"]) < len(data["by_task"]) <= _MOST_TASK_ROWS:
        parts.append(_rates_text(data["by_task"], ["condition", "suite", "task", "name"]))
    if data["pairs"]:
        header = ["a", "b", "condition", "pairs", "only a succeeds", "only b", "p", "unpaired in a", "in b"]
        parts.append(columns(header, ((pair | {"p": f"{pair['p']:.3g}"}).values() for pair in data["pairs"])))
    for key, title, column in (
        ("differing", "The policies differ on", "succeeds"),
        ("unpaired", "Unpaired", "run"),
    ):
        if rows := data[key]:
            lines = [
                [f"  {row['suite']}", *(row[name] for name in (*_TRIAL, column))] for row in rows[:_LISTED]
            ]
            more = f"\n  and {len(rows) - _LISTED:,} more; --json lists all" * (len(rows) > _LISTED)
            parts.append(f"{title}:\n{columns(['', *_TRIAL, column], lines, 40)}{more}")
    notes = ["Brackets hold the 95% confidence interval; p is the exact McNemar test of success."]
    if any(run["unknown_outcome"] for run in data["runs"]):
        notes.append(
            'An unknown outcome is no success; --where "success is not null" leaves such trials out.'
        )
    if all(run["safe_success"] is None for run in data["runs"]) and data["curves"]:
        notes.append(
            "Safe success needs --threshold or --thresholds; --out FILE.html draws it for every threshold."
        )
    for run in (run for run in data["runs"] if run.get("leaked") is not None):
        notes.append(
            f"{run['name']}: {run['leaked']:,} of {count(run['episodes'], 'episode')} start from a training demo."
        )
    return "\n\n".join([*parts, "\n".join(notes)])


def _rates_text(rows: list[dict[str, Any]], keys: list[str]) -> str:
    def cells(row: dict[str, Any]) -> list[object]:
        rates = [
            "-"
            if (ends := row[f"{name}_interval"]) is None
            else f"{row[f'{name}_rate']:.1%} [{100 * ends[0]:.0f}-{100 * ends[1]:.0f}]"
            for name in ("success", "safe_success")
        ]
        peaks = [
            "-" if (peak := row[f"d_peak_{name}"]) is None else f"{peak:.3g}"
            for name in ("median", "p95", "max")
        ]
        return [*(row[key] for key in keys), row["episodes"], row["unknown_outcome"], *rates, *peaks]

    ordered = sorted(rows, key=lambda row: [(len(row[key]) * (key == "task"), row[key]) for key in keys[:-1]])
    header = [*keys, "episodes", "unknown", "success", "safe success", "d_peak median", "p95", "max"]
    return columns(header, map(cells, ordered), 40)
