"""The commands that judge recordings and draw them: safety, calibrate, audit, score, report and show."""

from __future__ import annotations

import shlex
from collections import defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import (
    Output,
    during_option,
    job_options,
    lake_options,
    named,
    names_argument,
    selected,
    stacked,
    where_option,
)
from tabero_lake.cli.text import columns, count, cut

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake import Lake
    from tabero_lake.audit import AuditResult
    from tabero_lake.safety import SafetyResult

_LISTED = 10
_GROUPS = ("collection", "suite", "asset", "task")


safety_options = stacked(
    click.option("--threshold-max", type=float, metavar="X", help="Limit on the stored maximum deformation."),
    click.option("--threshold-rms", type=float, metavar="Y", help="Limit on the stored RMS deformation."),
    click.option(
        "--thresholds",
        metavar="FILE|softvtbench-v1",
        help="Use the per-asset rule, which recomputes deformation from the FEM nodes.",
    ),
)


@click.command()
@names_argument
@during_option
@safety_options
@click.option("--out", metavar="FILE", help="Also write a row per episode: .csv, .parquet or .json.")
@job_options
def safety(lake: Lake, output: Output, names: tuple[str, ...], during: str | None, **options: Any) -> None:
    """Judge the safety of episodes, and store the results.

    Give --thresholds, or both --threshold-max and --threshold-rms. With neither, new episodes follow the
    last rule, and without one only the peaks are measured.
    Afterwards --where can select by safe, safe_success, d_peak and the other results.
    """
    result = lake.safety(named(lake, names, during), **options)
    written = f"\n\nWrote {options['out']}" if options["out"] else ""
    output.show(safety_data(result), safety_text(result) + written)


def safety_data(result: SafetyResult) -> dict[str, Any]:
    """What `safety --json` prints."""
    from tabero_lake.runtime.tables import json_rows

    not_safe = result.table[~result.table["safe"].fillna(False)]
    return {
        **json_rows(result.overall)[0],
        "rule": result.rule,
        **{f"by_{group}": json_rows(getattr(result, f"by_{group}")) for group in _GROUPS},
        "not_safe": json_rows(
            not_safe[["collection", "episode_index", "safe", "safety_reason", "peak_frame"]]
        ),
    }


def safety_summary(result: SafetyResult) -> str:
    """The rule and the counts, in two lines."""
    from tabero_lake.episodes.verdicts import describe_rule

    unlabelled = f" ({number:,} have no success label)" if (number := result.overall["unlabelled"][0]) else ""
    return (
        f"{describe_rule(result.rule)}\n{count(result.episodes, 'episode')}{unlabelled}: "
        f"{result.success:,} successful, {result.safe:,} safe, {result.safe_success:,} both; "
        f"{result.unsafe:,} unsafe, {result.unknown:,} unknown"
    )


def safety_text(result: SafetyResult) -> str:
    """The summary, the rates, the episodes that are not safe, and the spread of the peaks."""
    from tabero_lake.episodes.verdicts import unknown_reasons, worst_episodes

    rows = _rate_rows(result.overall, "all")
    for group in _GROUPS:
        if len(table := getattr(result, f"by_{group}")) > 1:
            rows += _rate_rows(table, group)
    rates = columns(["", "", "episodes", "success", "safe", "safe success", "unknown"], rows, 40)
    parts = [safety_summary(result), f"{rates}\nBrackets hold the 95% confidence interval."]

    if result.unsafe:
        unsafe = [
            f"{row.collection} episode {row.episode_index}, frame {row.peak_frame}: {row.safety_reason}"
            for row in worst_episodes(result.table, result.unsafe).itertuples()
        ]
        parts.append(_listing("Unsafe, worst first:", unsafe))
    if result.unknown:
        reasons = [f"{episodes}: {reason}" for reason, episodes in unknown_reasons(result.table)]
        parts.append(_listing("Unknown:", reasons))
    peaks = [
        [name, *(f"{value:.4g}" for value in values.quantile([0, 0.5, 0.95, 1]))]
        for name in ("d_peak", "fem_max_peak", "fem_rms_peak")
        if len(values := result.table[name].dropna())
    ]
    if peaks:
        parts.append(columns(["", "min", "median", "p95", "max"], peaks))
    return "\n\n".join(parts)


def _rate_rows(table: pd.DataFrame, group: str) -> list[list[object]]:
    from tabero_lake.episodes.rates import OUTCOMES, is_known, task_label
    from tabero_lake.runtime.tables import json_rows

    qualified = group == "task" and table["collection"].nunique() > 1
    twins = group == "task" and table.duplicated(["collection", "suite", "task_id", "language"]).any()

    def label(row: dict[str, Any]) -> str:
        if group != "task":
            return row.get(group, " ") or "(none)"
        task = task_label(row) or row["language"] or "(no instruction)"
        task += f", {row['asset_name']}" if twins and row["asset_name"] else ""
        return f"{row['collection']}: {task}" if qualified else task

    def rate(row: dict[str, Any], name: str) -> str:
        interval = f"[{100 * row[f'{name}_low']:.0f}-{100 * row[f'{name}_high']:.0f}]"
        return f"{row[f'{name}_rate']:.1%} {interval}" if is_known(row, name) else "-"

    return [
        [
            "" if number else group,
            label(row),
            row["episodes"],
            *(rate(row, o) for o in OUTCOMES),
            row["unknown"],
        ]
        for number, row in enumerate(json_rows(table))
    ]


@click.command()
@click.argument("inputs", metavar="SWEEP...", nargs=-1)
@click.option("--kappa", type=float, metavar="K", help="Share of the largest stable peak.  [default: 0.5]")
@click.option(
    "--percentile",
    type=float,
    metavar="P",
    help="Calibrate from successful demos instead. The arguments then name collections; none means all.",
)
@click.option("--out", required=True, metavar="FILE.json", help="The file to write, for safety --thresholds.")
@job_options
def calibrate(
    lake: Lake,
    output: Output,
    inputs: tuple[str, ...],
    kappa: float | None,
    percentile: float | None,
    out: str,
) -> None:
    """Derive per-asset safety thresholds.

    A SWEEP is a JSON Lines file of compression trials, each with "asset", "stable" and "d_peak". The threshold
    of an asset is kappa times the largest peak among its stable trials.
    """
    if percentile is None:
        result = lake.calibrate(inputs, kappa=kappa, out=out)
        origin = "compression trials"
    else:
        result = lake.calibrate(names=inputs or None, kappa=kappa, percentile=percentile, out=out)
        origin = (
            f"percentile {percentile:g} of the successful demos, which is not the benchmark's calibration"
        )
    table = columns(["asset", "tau (%)"], ([asset, f"{tau:.6f}"] for asset, tau in result.tau.items()))
    output.show(
        {"out": out, "method": result.method, "thresholds": result.tau},
        f"{table}\n\nWrote {out}, from {origin}",
    )


@click.command()
@names_argument
@during_option
@click.option("--out", metavar="FILE", help="Also write a row per finding: .csv, .parquet or .json.")
@job_options
def audit(lake: Lake, output: Output, names: tuple[str, ...], during: str | None, out: str | None) -> None:
    """Find faults in the recordings; exit 1 on an error.

    The counts are stored, so that --where "audit_errors = 0" leaves faulty episodes out.
    """
    result = lake.audit(named(lake, names, during), out=out)
    output.show(asdict(result), audit_text(result) + (f"\nWrote {out}" if out else ""))
    if result.errors:
        output.fail()


def audit_text(result: AuditResult) -> str:
    """The first findings of each check, errors first, and the counts."""
    checks = defaultdict(list)
    for finding in result.findings:
        line = f"{finding.collection} episode {finding.episode_index}: {finding.message}"
        checks[finding.severity, finding.check].append(line)
    parts = [
        _listing(f"{check}: {count(len(lines), severity)}", lines)
        for (severity, check), lines in sorted(checks.items())
    ]
    counts = f"{count(result.errors, 'error')}, {count(result.warnings, 'warning')}"
    return "\n\n".join([*parts, f"Audited {count(result.episodes, 'episode')}: {counts}"])


@click.command()
@names_argument
@where_option
@during_option
@job_options
def score(lake: Lake, output: Output, names: tuple[str, ...], where: str | None, during: str | None) -> None:
    """Rank demos within their task, and say why.

    The columns are stored, so that --where "quality > 0.3" keeps the best 70%. Nothing is dropped.
    """
    from tabero_lake.runtime.tables import json_rows

    result = lake.score(selected(lake, names, where, during))
    worst = [
        (
            f"{row['collection']} {row['episode_index']}",
            f"{row['score_rank']:.2f}",
            f"{row['score_excess']:.1f}",
            row["score_reason"],
            row["range_low_score"],
        )
        for row in json_rows(result.table.dropna(subset="score_reason").nlargest(_LISTED, "score_excess"))
    ]
    parts = [columns(["episode", "quality", "excess", "pulled down by", "at frames"], worst)] * bool(worst)
    if fixes := [f"{each} --root {shlex.quote(str(lake.root))}" for each in result.corrections]:
        parts.append("\n  ".join(["Commands are out of step with the motion. To correct that:", *fixes]))
    parts.append(
        f"Scored {count(result.episodes, 'episode')}: {result.ranked:,} ranked in {count(result.tasks, 'task')}"
    )
    output.show(vars(result) | {"table": json_rows(result.table)}, "\n\n".join(parts))


@click.command()
@names_argument
@click.option("--out", required=True, metavar="FILE.html", help="The page to write.")
@lake_options
def report(lake: Lake, output: Output, names: tuple[str, ...], out: str) -> None:
    """Write an HTML report that opens offline.

    It shows what the lake holds, with the results that safety, audit and score stored.
    """
    lake.report(names or None, out=out)
    output.show({"out": out}, f"Wrote {out}")


@click.command()
@click.argument("name")
@click.argument("episode", type=int)
@click.option("--out", required=True, metavar="FILE.png", help="The picture to write: .png, .svg or .pdf.")
@lake_options
def show(lake: Lake, output: Output, name: str, episode: int, out: str) -> None:
    """Draw one episode.

    EPISODE is its episode_index in the collection or run NAME, or its position in a set.
    The threshold is the one that safety last stored.
    """
    lake.show(name, episode, out=out)
    output.show({"out": out}, f"Wrote {out}")


def _listing(heading: str, lines: list[str]) -> str:
    more = [f"and {len(lines) - _LISTED:,} more; --json and --out give all"] if len(lines) > _LISTED else []
    return "\n  ".join([heading, *(cut(line, 400) for line in lines[:_LISTED]), *more])
