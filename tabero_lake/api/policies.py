"""`Lake.compare`: joins the runs, the safety rule and the page, which know nothing of each other."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from tabero_lake.api.reading import Names, Reading
from tabero_lake.api.selection import tracks_of
from tabero_lake.errors import UsageError, warn
from tabero_lake.model.text import listed
from tabero_lake.rollouts import comparing
from tabero_lake.runtime.files import PathLike, check_suffix
from tabero_lake.runtime.tables import write_table
from tabero_lake.safety.parsing import non_negative
from tabero_lake.safety.rules import PerAssetRule
from tabero_lake.safety.thresholds import PUBLISHED, ThresholdsLike, load_thresholds
from tabero_lake.store.state import State


def compare(
    lake: Reading,
    state: State,
    runs: list[Names],
    where: str | None,
    thresholds: ThresholdsLike | None,
    threshold: float | None,
    demos: Names,
    trained_on: Names,
    out: PathLike | Iterable[PathLike],
) -> comparing.Comparison:
    files, stored = listed(out), state.runs
    for file in files:
        check_suffix(file, ".html", ".csv", ".parquet", ".json")
    if thresholds is not None and threshold is not None:
        raise UsageError("give --threshold or --thresholds, not both")
    tau: comparing.Tau | None = None if thresholds is None else PerAssetRule(load_thresholds(thresholds)).tau
    if threshold is not None:
        limit = non_negative(threshold, "--threshold", UsageError)
        tau = lambda asset: limit  # noqa: E731
    tables = {}
    for run in runs:
        if isinstance(run, str) and run in stored:
            tables[run] = lake.evaluation(run).episodes(where)
        else:
            selection = tracks_of(lake.select(run))
            name = ", ".join(selection.names) + f" where {selection.condition}" * bool(selection.condition)
            tables[name] = comparing.as_rollouts(selection.where(where).table.copy())
    if not tables or len(tables) < len(runs):
        raise UsageError("name the runs to compare, each once")
    shown = (
        {f"demos: {name}": table for name, table in lake.episodes(demos).groupby("collection")}
        if demos
        else {}
    )
    for name in (
        name for name, table in shown.items() if "d_peak" not in table or table["d_peak"].isna().all()
    ):
        warn(f"{name} have no d_peak, so no curve; run `tabero-lake safety` first")
    published = PerAssetRule(load_thresholds(PUBLISHED)).tau
    shown_sets = (
        [name for name in listed(demos) if name in state.sets]
        if isinstance(demos, str | list | tuple)
        else []
    )
    trained = {}
    for name, table in tables.items():
        own = stored[name].about.get("trained_on") if name in stored else None
        knows_starts = "demo" in table and table["demo"].notna().any()
        known = [own] if own in state.sets else shown_sets * bool(knows_starts)
        if trained_on is not None or known:
            trained[name] = lake.episodes(known if trained_on is None else trained_on)
    comparison = comparing.compare(tables, tau, published, shown, trained, trained_on is not None)
    limits = (
        f"{threshold:g}"
        if threshold is not None
        else thresholds and f"its asset's threshold in {load_thresholds(thresholds).source}"
    )
    usual = f"{PUBLISHED} for a run of version 0.1, and what `safety` stored for a collection"
    notes = [f"Safe means that d_peak is at most {limits}." if limits else f"The thresholds are {usual}."]
    notes = notes if comparison.runs["safe_success"].notna().any() else []
    for name in (name for name in tables if name in stored):
        notes += [f"{name}, {count} found: {kind}." for kind, count in stored[name].about["problems"].items()]
    comparison = replace(comparison, notes=(*notes, *comparison.notes))
    for file in files:
        if Path(file).suffix.lower() == ".html":
            from tabero_lake.report.comparison import write_comparison

            write_comparison(comparison, file)
        else:
            levels = {
                "run": comparison.runs,
                "condition": comparison.by_condition,
                "task": comparison.by_task,
            }
            levels["pair"] = comparison.pairs
            rows = pd.concat([table.convert_dtypes().assign(level=level) for level, table in levels.items()])
            first = ["level", "name", "condition", "suite", "task"]
            write_table(rows[[*first, *(column for column in rows if column not in first)]], file)
    return comparison
