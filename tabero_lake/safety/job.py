"""Scores episodes: measures on Dask what has not been measured yet, applies a rule and stores the results."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import pandas as pd

from tabero_lake.episodes.rates import rates, rates_by_task
from tabero_lake.episodes.verdicts import LIMITS
from tabero_lake.errors import UsageError, unknown_name, warn
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.outputs import check_not_input, check_suffix
from tabero_lake.runtime.tables import json_rows
from tabero_lake.safety import calibration
from tabero_lake.safety import peaks as measures
from tabero_lake.safety.calibration import PERCENTILE_METHOD
from tabero_lake.safety.result import SafetyResult
from tabero_lake.safety.rules import PerAssetRule, Rule, Verdict
from tabero_lake.safety.thresholds import PUBLISHED, Thresholds, from_document
from tabero_lake.store.repository import Repository

if TYPE_CHECKING:
    from tabero_lake.episodes.selection import Selection
    from tabero_lake.store.job import Job

_FRAMES_PER_TASK = 10_000
_LATER_SERIES = "obs.fem_kabsch_rms_pct"
_NEARLY_ALL = 0.9
_KEYS = ["collection", "episode_index", "episode_id"]
_DESCRIPTION = ["source_file", "source_demo", "suite", "task_id", "language", "asset_name"]
_VERDICT = {
    "success": "boolean",
    "safe": "boolean",
    "safe_success": "boolean",
    "safety_reason": "string",
    "peak_frame": "Int64",
    "safety_rule": "string",
    "threshold_max": "Float64",
    "threshold_rms": "Float64",
    "thresholds": "string",
    "thresholds_method": "string",
    "tau": "Float64",
}


def measured_peaks(job: Job, runner: Runner, selection: Selection) -> tuple[pd.DataFrame, bool]:
    """The peaks of the selected episodes, in order, and whether any of them is not stored yet."""
    stored = {
        (name, row["episode_id"], row["revision"]): row
        for name in selection.versions.keys() & job.state.collections
        if (results := job.results(name, "peaks")) is not None
        for row in json_rows(results)
        if row["peaks_version"] == measures.VERSION
    }
    episodes = list(selection)
    known = [stored.get((episode.collection, episode.id, episode.revision)) for episode in episodes]
    missing = [episode for episode, row in zip(episodes, known, strict=True) if not row]
    tasks = batches(missing, (episode.num_frames for episode in missing), _FRAMES_PER_TASK)
    fresh = (row for rows in runner.map(measures.measure_all, tasks, "Scoring") for row in rows)
    rows = [row or next(fresh) for row in known]
    return pd.DataFrame(rows, columns=list(measures.COLUMNS)).astype(measures.COLUMNS), bool(missing)


def score(job: Job, runner: Runner, selection: Selection, rule: Rule) -> SafetyResult:
    episodes = selection.table.reset_index(drop=True)
    peaks, new = measured_peaks(job, runner, selection)
    if new:
        job.publish_results("peaks", list(selection), peaks)

    verdicts = pd.DataFrame(map(rule.judge, json_rows(peaks)), columns=Verdict._fields)
    verdicts = verdicts.assign(success=episodes["success"], **rule.settings())
    verdicts = verdicts.reindex(columns=list(_VERDICT)).astype(_VERDICT)
    verdicts["safe_success"] = verdicts["success"] & verdicts["safe"]
    results = verdicts.join(peaks[["asset", *measures.SERIES, *measures.DIAGNOSTICS]])
    job.publish_results("safety", list(selection), results)

    table = episodes[_KEYS + _DESCRIPTION].join(results)
    _warn_of_doubts(rule, table, episodes)
    _warn_if_too_strict(rule, table)
    _warn_of_other_series(rule, selection)
    if any(episode.cut for episode in selection):
        warn("the results of trimmed or resampled episodes are returned, but not stored")
    return _summarise(rule, table)


def calibrate(
    repository: Repository,
    chosen: Callable[[Job], Selection],
    sweeps: PathLike | Iterable[PathLike] | None,
    kappa: float | None,
    percentile: float | None,
    named: bool,
    out: PathLike | None,
) -> Thresholds:
    """`named` says whether the user named collections, which only a percentile takes."""
    files = [sweeps] if isinstance(sweeps, str | os.PathLike) else list(sweeps or [])
    if out is not None:
        check_not_input(out, files)
        check_suffix(out, ".json")
    if percentile is None:
        if not files or named:
            raise UsageError("give files of compression trials, or --percentile to calibrate from demos")
        document = calibration.from_sweeps(files, calibration.DEFAULT_KAPPA if kappa is None else kappa)
    else:
        if files or kappa is not None:
            raise UsageError("--percentile calibrates from demos, so it takes no sweeps and no --kappa")
        calibration.check_percentile(percentile)
        with repository.job() as job:
            selection = chosen(job)
            peaks, _ = measured_peaks(job, repository.runner, selection)
        outcomes = selection.table[["collection", "success"]].reset_index(drop=True)
        document = calibration.from_demos(outcomes.join(peaks), percentile)
    if out is not None:
        calibration.write_document(document, out)
    return from_document(document, "calibrate" if out is None else os.fspath(out))


def _warn_of_doubts(rule: Rule, table: pd.DataFrame, episodes: pd.DataFrame) -> None:
    if isinstance(rule, PerAssetRule):
        unlisted = table.loc[table["d_peak"].notna() & table["tau"].isna(), "asset"]
        for asset, count in unlisted.value_counts().items():
            hint = unknown_name("asset", str(asset), rule.thresholds.tau)
            warn(f"{rule.thresholds.source} has no threshold for {count} episodes: {hint}")
        if rule.thresholds.method == PERCENTILE_METHOD:
            warn(
                "these thresholds are a percentile of demos, so the rates do not compare with the benchmark's"
            )
    elif rule.threshold_max is None:
        if "safe" in episodes and (judged := episodes["safe"].count()):
            warn(f"no thresholds were given, so the stored verdicts of {judged} episodes are now unknown")
    else:
        units = episodes.loc[table["safe"].notna(), "fem_metric_id"].fillna("no declared metric").unique()
        if len(units) > 1:
            warn(
                f"the stored deformation is in different units ({', '.join(units)}), so one pair of thresholds "
                "cannot suit it all; --thresholds recomputes it from the FEM nodes"
            )


def _warn_of_other_series(rule: Rule, selection: Selection) -> None:
    """Episodes that share their bindings share their doubts, so one of each kind is asked."""
    kinds = {id(episode.stored.record.bindings): episode for episode in selection}.values()
    doubts = dict.fromkeys(
        doubt for episode in kinds for doubt in episode.signals.doubts("fem_max", "fem_rms")
    )
    if not isinstance(rule, PerAssetRule):
        for doubt in doubts if rule.threshold_max is not None else ():
            warn(doubt)
    elif rule.thresholds.source == PUBLISHED and any(_LATER_SERIES in episode.fields for episode in kinds):
        warn(
            f"{PUBLISHED} does not fit data of version 0.2: its authors found all their demos 3 to 10 times above "
            "these thresholds, and publish none for it. `tabero-lake calibrate --percentile 95` derives your own"
        )


def _warn_if_too_strict(rule: Rule, table: pd.DataFrame) -> None:
    judged = table[table["safe"].notna()]
    unsafe = judged[~judged["safe"].astype(bool)]
    if unsafe.empty or len(unsafe) < _NEARLY_ALL * len(judged):
        return
    peaks = [
        f"{peak} is {rows[peak].min():.3g} to {rows[peak].max():.3g} against {rows[limit].iloc[0]:.3g}"
        + f" for {asset}" * isinstance(asset, str)
        for peak, limit in LIMITS[rule.settings()["safety_rule"]].items()
        for asset, rows in unsafe.groupby("asset", dropna=False)
    ]
    warn(
        f"the rule rejects {len(unsafe)} of {len(judged)} episodes, so it may not suit these data: "
        f"{'; '.join(peaks[:3])}{'; ...' * (len(peaks) > 3)}. `tabero-lake calibrate --percentile 95` derives "
        "thresholds from the demos"
    )


def _summarise(rule: Rule, table: pd.DataFrame) -> SafetyResult:
    overall = rates(table, [])
    counts = ("episodes", "success", "safe", "safe_success", "unsafe", "unknown")
    taus = {"tau": rule.thresholds.tau} if isinstance(rule, PerAssetRule) else {}
    return SafetyResult(
        **{name: int(overall[name].iloc[0]) for name in counts},
        rule=rule.settings() | taus,
        table=table,
        overall=overall,
        by_collection=rates(table, ["collection"]),
        by_suite=rates(table, ["suite"]),
        by_task=rates_by_task(table),
        by_asset=rates(table, ["asset"]),
    )
