"""The commands that judge recordings and draw them: safety, calibrate, audit, report and show."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import Output, job_options, lake_options

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake import Lake
    from tabero_lake.audit import AuditResult
    from tabero_lake.safety import SafetyResult

_LISTED = 10
_GROUPS = ("collection", "suite", "asset", "task")
_names = click.argument("names", metavar="[NAME]...", nargs=-1)


def safety_options(command: Any) -> Any:
    """The options that choose a safety rule."""
    options = [
        click.option(
            "--threshold-max", type=float, metavar="X", help="Limit on the stored maximum deformation."
        ),
        click.option("--threshold-rms", type=float, metavar="Y", help="Limit on the stored RMS deformation."),
        click.option(
            "--thresholds",
            metavar="FILE|softvtbench-v1",
            help="Use the per-asset rule, which recomputes deformation from the FEM nodes.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_names
@safety_options
@click.option("--out", metavar="FILE", help="Also write a row per episode: .csv, .parquet or .json.")
@job_options
def safety(lake: Lake, output: Output, names: tuple[str, ...], **options: Any) -> None:
    """Score episodes for safety and store the results.

    Give --thresholds, or both --threshold-max and --threshold-rms. With neither, the peaks are measured and
    safety is unknown. Afterwards --where can select by safe, safe_success, d_peak and the other results.
    """
    result = lake.safety(names or None, **options)
    written = f"\n\nWrote {options['out']}" if options["out"] else ""
    output.show(safety_data(result), safety_text(result) + written)


def safety_data(result: SafetyResult) -> dict[str, Any]:
    """What `safety --json` prints."""
    from tabero_lake.tables import json_rows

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
    from tabero_lake.verdicts import describe_rule

    return (
        f"{describe_rule(result.rule)}\n{_count(result.episodes, 'episode')}: {result.success} successful, "
        f"{result.safe} safe, {result.safe_success} both; {result.unsafe} unsafe, {result.unknown} unknown"
    )


def safety_text(result: SafetyResult) -> str:
    """The summary, the rates, and the episodes that are not safe."""
    from tabero_lake.verdicts import unknown_reasons, worst_episodes

    rows = [["", "episodes", "success", "safe", "safe success", "unknown"], *_rate_rows(result.overall, None)]
    for group in _GROUPS:
        if len(table := getattr(result, f"by_{group}")) > 1:
            rows += [[f"by {group}"], *_rate_rows(table, group)]
    parts = [safety_summary(result), _aligned(rows) + "\nBrackets hold the 95% confidence interval."]

    worst = worst_episodes(result.table, _LISTED)
    if result.unsafe:
        lines = [
            f"  {row.collection} episode {row.episode_index}, frame {row.peak_frame}: {row.safety_reason}"
            for row in worst[~worst["safe"].fillna(True)].itertuples()
        ]
        parts.append("\n".join(["Unsafe, worst first:", *lines, *_more(result.unsafe - len(lines))]))
    if result.unknown:
        reasons = unknown_reasons(result.table)
        lines = [f"  {episodes}: {reason}" for reason, episodes in reasons[:_LISTED]]
        parts.append("\n".join(["Unknown:", *lines, *_more(len(reasons) - len(lines))]))
    peaks = [
        [f"  {name}", *(f"{value:.4g}" for value in values.quantile([0, 0.5, 0.95, 1]))]
        for name in ("d_peak", "fem_max_peak", "fem_rms_peak")
        if len(values := result.table[name].dropna())
    ]
    if peaks:
        parts.append(_aligned([["Peaks", "min", "median", "p95", "max"], *peaks]))
    return "\n\n".join(parts)


def _rate_rows(table: pd.DataFrame, group: str | None) -> list[list[str]]:
    from tabero_lake.rates import OUTCOMES, task_label
    from tabero_lake.tables import json_rows

    def label(row: dict[str, Any]) -> str:
        if group == "task":
            where = f"{row['collection']}: " if table["collection"].nunique() > 1 else ""
            return "  " + _cut(where + (task_label(row) or row["language"] or "(no instruction)"))
        return "all" if group is None else "  " + _cut(row[group] or "(none)")

    def rate(row: dict[str, Any], name: str) -> str:
        return (
            f"{row[f'{name}_rate']:.1%} [{100 * row[f'{name}_low']:3.0f}, {100 * row[f'{name}_high']:3.0f}]"
        )

    return [
        [label(row), str(row["episodes"]), *(rate(row, name) for name in OUTCOMES), str(row["unknown"])]
        for row in json_rows(table)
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
    rows = [["asset", "tau (%)"], *([asset, f"{tau:.6f}"] for asset, tau in result.tau.items())]
    output.show(
        {"out": out, "method": result.method, "thresholds": result.tau},
        f"{_aligned(rows)}\n\nWrote {out}, from {origin}",
    )


@click.command()
@_names
@click.option("--out", metavar="FILE", help="Also write a row per finding: .csv, .parquet or .json.")
@job_options
def audit(lake: Lake, output: Output, names: tuple[str, ...], out: str | None) -> None:
    """Find faults in the recordings; exit 1 on an error.

    The counts are stored, so that --where "audit_errors = 0" leaves faulty episodes out.
    """
    result = lake.audit(names or None, out=out)
    output.show(asdict(result), audit_text(result) + (f"\nWrote {out}" if out else ""))
    if result.errors:
        output.fail()


def audit_text(result: AuditResult) -> str:
    """The first findings of each check, errors first, and the counts."""
    lines = []
    for (severity, check), count in sorted(Counter((f.severity, f.check) for f in result.findings).items()):
        listed = [finding for finding in result.findings if finding.check == check][:_LISTED]
        lines.append(f"{check}: {_count(count, severity)}")
        lines += [f"  {f.collection} episode {f.episode_index}: {f.message}" for f in listed]
        lines += [*_more(count - len(listed)), ""]
    counts = f"{_count(result.errors, 'error')}, {_count(result.warnings, 'warning')}"
    return "\n".join([*lines, f"Audited {_count(result.episodes, 'episode')}: {counts}"])


@click.command()
@_names
@click.option("--out", required=True, metavar="FILE.html", help="The page to write.")
@lake_options
def report(lake: Lake, output: Output, names: tuple[str, ...], out: str) -> None:
    """Write an HTML report that opens offline.

    It shows what the lake holds, with the results that safety and audit stored.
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

    EPISODE is its episode_index in the collection NAME. The threshold is the one that safety last stored.
    """
    lake.show(name, episode, out=out)
    output.show({"out": out}, f"Wrote {out}")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _more(left: int) -> list[str]:
    return [f"  and {left} more; --json and --out give all"] if left else []


def _cut(text: str, width: int = 40) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else text[: width - 3] + "..."


def _aligned(rows: list[list[str]]) -> str:
    """The first column to the left, the others to the right."""
    widths = [max(len(row[column]) for row in rows if column < len(row)) for column in range(len(rows[0]))]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip()
        for first, *rest in rows
    )


COMMANDS = [safety, calibrate, audit, report, show]
