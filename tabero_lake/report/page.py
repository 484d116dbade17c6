"""The HTML report: one file with no script and no outside resource."""

from __future__ import annotations

import json
from collections import defaultdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import pandas as pd

from tabero_lake.episodes.rates import (
    is_known,
    rates,
    rates_by_task,
    safe_success_curve,
    task_label,
    wilson_interval,
)
from tabero_lake.episodes.verdicts import describe_rule, unknown_reasons, worst_episodes
from tabero_lake.errors import warn
from tabero_lake.model.version import __version__
from tabero_lake.report.curve_chart import curve_chart
from tabero_lake.report.holdings import holdings
from tabero_lake.report.html import render
from tabero_lake.report.peaks_chart import peak_charts
from tabero_lake.report.score_charts import coverage_chart, measures_chart
from tabero_lake.report.scores import scored_rows, standing
from tabero_lake.runtime.files import PathLike, replacing
from tabero_lake.runtime.tables import json_rows

if TYPE_CHECKING:
    from tabero_lake.episodes.tracks import Tracks

_WORST, _LOWEST = 10, 20
_MOST_TASKS = 500
_MOST_LISTED = 100


def write_report(selection: Tracks, out: PathLike) -> None:
    table = selection.table.reset_index(drop=True)
    scored, audited = _seen(table, "safety_rule"), _seen(table, "audit_findings")
    for command, seen in (("safety", scored), ("audit", audited)):
        if len(seen) < len(table):
            missing = f"{len(table) - len(seen)} of {len(table)} episodes"
            warn(f"the report has no {command} results for {missing}; run `tabero-lake {command}` first")
    if "safe" not in table:
        unknown = pd.Series(pd.NA, table.index, "boolean")
        table = table.assign(safe=unknown, safe_success=unknown)

    tasks = _over_labelled(rates_by_task(table))
    page = render(
        "report.html",
        version=__version__,
        written=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        collections=holdings(table),
        names=selection.names,
        versions=selection.versions,
        overall=_over_labelled(rates(table, []))[0],
        is_known=is_known,
        tasks=[{**task, "label": task_label(task)} for task in tasks[:_MOST_TASKS]],
        tasks_left_out=len(tasks[_MOST_TASKS:]),
        unscored=len(table) - len(scored),
        unaudited=len(table) - len(audited),
        safety=_safety(scored) if len(scored) else None,
        audit=_audit(audited) if len(audited) else None,
        quality=_quality(table),
        most_listed=_MOST_LISTED,
    )
    with replacing(out) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _over_labelled(counts: pd.DataFrame) -> list[dict[str, Any]]:
    """An unknown outcome is no failure, so it takes no part in the rate of success."""
    hits, known = counts["success"].to_numpy(), (counts["episodes"] - counts["unlabelled"]).to_numpy().clip(1)
    low, high = wilson_interval(hits, known)
    return json_rows(counts.assign(success_rate=hits / known, success_low=low, success_high=high))


def _seen(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """The episodes that have a current result in `column`."""
    return table[table[column].notna()] if column in table else table.iloc[:0]


def _safety(scored: pd.DataFrame) -> dict[str, Any]:
    rules: dict[str, dict[str, None]] = defaultdict(dict)
    settings = [
        "collection",
        "safety_rule",
        "thresholds",
        "thresholds_method",
        "threshold_max",
        "threshold_rms",
    ]
    for row in json_rows(scored.drop_duplicates(settings)):
        rules[describe_rule(row)][row["collection"]] = None
    return {
        "rules": rules,
        "curve": curve_chart(_curves(scored)),
        "charts": peak_charts(scored),
        "worst": json_rows(worst_episodes(scored, _WORST)),
        "unknown": unknown_reasons(scored),
    }


def _curves(scored: pd.DataFrame) -> pd.DataFrame:
    """Of all episodes, and of each asset, since thresholds are set by asset."""
    assets = dict(list(scored[scored["d_peak"].notna()].groupby("asset")))
    groups = {"all episodes": scored} | (assets if len(assets) > 1 else {})
    return pd.concat([safe_success_curve(rows).assign(name=name) for name, rows in groups.items()])


def _quality(table: pd.DataFrame) -> dict[str, Any] | None:
    if (scored := scored_rows(table)).empty:
        return None
    lowest = scored.dropna(subset="score_reason").nlargest(_LOWEST, "score_excess")
    return standing(table) | {
        "lowest": json_rows(lowest),
        "measures": measures_chart(scored),
        "coverage": coverage_chart(scored),
    }


def _audit(audited: pd.DataFrame) -> dict[str, Any]:
    checks = defaultdict(list)
    for row in audited[["collection", "episode_index", "source_demo", "audit_findings"]].itertuples():
        for finding in json.loads(row.audit_findings):
            checks[finding["severity"], finding["check"]].append({**finding, "episode": row})
    return {
        "episodes": len(audited),
        "errors": int(audited["audit_errors"].sum()),
        "warnings": int(audited["audit_warnings"].sum()),
        "checks": sorted(checks.items()),
    }
