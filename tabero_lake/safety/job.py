"""Judges episodes: measures on Dask what has not been measured yet, applies a rule and stores the results."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tabero_lake.episodes import values
from tabero_lake.episodes.agreement import check_names
from tabero_lake.episodes.rates import rates, rates_by_task
from tabero_lake.episodes.verdicts import LIMITS
from tabero_lake.errors import Unsupported, UsageError, unknown_name, warn
from tabero_lake.model.text import listed
from tabero_lake.model.views import OF_VIEW, START, STOP, STRETCH
from tabero_lake.runtime.files import PathLike, check_not_input, check_suffix
from tabero_lake.runtime.tables import json_rows
from tabero_lake.safety import calibration
from tabero_lake.safety import peaks as measures
from tabero_lake.safety.calibration import PERCENTILE_METHOD
from tabero_lake.safety.result import SafetyResult
from tabero_lake.safety.rules import (
    NO_RULE,
    PerAssetRule,
    Rule,
    TwoThresholdRule,
    Verdict,
    choose_rule,
    recalled,
)
from tabero_lake.safety.thresholds import PUBLISHED, Thresholds, from_document
from tabero_lake.store.checksums import digest
from tabero_lake.store.lineage import READS
from tabero_lake.store.repository import Repository
from tabero_lake.store.results import COMPUTED_BY, read_kind
from tabero_lake.store.state import MEASURES, State

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track
    from tabero_lake.episodes.tracks import Tracks
    from tabero_lake.store.job import Job

SAFETY = "safety"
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


def measured_peaks(job: Job, selection: Tracks) -> tuple[pd.DataFrame, np.ndarray]:
    """The peaks of the selected episodes, and the positions of those that are not stored yet."""
    return values.materialise(
        job, selection, MEASURES, measures.VERSION, measures.measure_all, measures.COLUMNS, "Measuring"
    )


def judge(job: Job, selection: Tracks, rule: Rule) -> SafetyResult:
    """Without a rule, each verdict that holds is kept, and the rest follow their collection's last rule."""
    episodes = selection.table
    rules = {name: _last_rule(job, selection, name) if rule == NO_RULE else rule for name in selection.pins}
    for names in [list(rules)] if rule != NO_RULE else [[name] for name in rules]:
        if isinstance(own := rules[names[0]], TwoThresholdRule) and own != NO_RULE:
            _check_one_unit([each for each in selection.examples if each.collection in names])
    peaks, new = measured_peaks(job, selection)
    results = values.concat_rows(
        [_judged(each, peaks[episodes["collection"] == name]) for name, each in rules.items()]
    )
    kept = pd.DataFrame()
    if rule == NO_RULE and "safe" in (stored := values.held(job, selection, SAFETY)):
        kept = stored[stored["safe"].notna()].reindex(columns=results.columns).astype(results.dtypes)
    fresh = results.drop(kept.index)
    measured, judged = (
        values.targets(job, selection, *each) for each in ((MEASURES, peaks.iloc[new]), (SAFETY, fresh))
    )
    results = values.concat_rows([fresh, kept]).sort_index()
    # A set gains the verdicts that its collection had already.
    judged = [each for each in judged if not each.owner]
    judged += [each for each in values.targets(job, selection, SAFETY, results) if each.owner]
    judged = [each._replace(rows=_with_success(each.rows, episodes)) for each in judged]

    def change(state: State) -> None:
        values.store(job, state, measured)
        for target, entry in zip(judged, values.store(job, state, judged), strict=True):
            entry.about |= {"rule": own.remembered()} if (own := rules[target.collection]) != NO_RULE else {}

    if rule != NO_RULE and (count := values.others(job, judged, _identity(rule), set(selection.pins))):
        warn(f"{count} other episodes keep a verdict by another rule; judge those too")
    if rule != NO_RULE and not judged and any(part.frozen for part in selection.scope.parts):
        warn("these verdicts are not stored: a set keeps those that it was frozen with. Judge its collection")
    if measured or judged:
        job.commit(change)
    table = episodes[_KEYS + _DESCRIPTION].join(
        _with_success(results, episodes).drop(columns=[COMPUTED_BY, READS])
    )
    table = table.join(episodes.filter([START, STOP, STRETCH])) if any(selection.views) else table
    for each in {_identity(each): each for each in rules.values()}.values():
        own = episodes["collection"].isin([name for name in rules if rules[name] == each]).to_numpy()
        _warn_of_thresholds(each, table[own], selection[own])
        _warn_if_too_strict(each, table[own])
    return _summarise(next((each for each in rules.values() if each != NO_RULE), NO_RULE), table)


def _identity(rule: Rule) -> str:
    return digest(json.dumps(rule.remembered(), sort_keys=True).encode())[:12]


def _judged(rule: Rule, peaks: pd.DataFrame) -> pd.DataFrame:
    verdicts = pd.DataFrame(map(rule.judge, json_rows(peaks)), peaks.index, Verdict._fields).assign(
        **rule.settings()
    )
    verdicts = verdicts.reindex(columns=list(_VERDICT)).astype(_VERDICT)
    found = verdicts.join(peaks[["asset", *measures.SERIES, *measures.DIAGNOSTICS, READS]])
    return values.signed(found, _identity(rule), [SAFETY])


def _with_success(results: pd.DataFrame, episodes: pd.DataFrame) -> pd.DataFrame:
    return results.assign(success=episodes["success"], safe_success=episodes["success"] & results["safe"])


def _last_rule(job: Job, selection: Tracks, name: str) -> Rule:
    """That of the very set or views if they were judged, and else their collection's."""
    held = [selection.pins[name].pin.results] if selection.scope.parts[0].frozen else []
    held += [job.state.collections[name].results] if name in job.state.collections else []
    kinds = (OF_VIEW + SAFETY, SAFETY)[:: 1 if any(selection.views) or held[1:] else -1]
    for entry in (results[kind] for results in held for kind in kinds if kind in results):
        if "rule" in entry.about:
            return recalled(entry.about["rule"])
        # Format 2 kept a rule only in the rows that it judged.
        table = read_kind(selection.pins[name].snapshot.folder, SAFETY, {SAFETY: entry})
        if table is not None and (rows := json_rows(table[table["safe"].notna()])):
            taus = {row["asset"]: row["tau"] for row in rows if row["tau"] is not None}
            published = rows[-1]["thresholds"] == PUBLISHED
            return choose_rule(None, None, PUBLISHED) if published else recalled(rows[-1] | {"tau": taus})
    return NO_RULE


def calibrate(
    repository: Repository,
    chosen: Callable[[Job], Tracks],
    sweeps: PathLike | Iterable[PathLike] | None,
    kappa: float | None,
    percentile: float | None,
    named: bool,
    out: PathLike | None,
) -> Thresholds:
    """`named` says whether the user named collections, which only a percentile takes."""
    files = listed(sweeps)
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
            peaks, _ = measured_peaks(job, selection)
        outcomes = selection.table[["collection", "success"]].reset_index(drop=True)
        document = calibration.from_demos(outcomes.join(peaks), percentile)
    if out is not None:
        calibration.write_document(document, out)
    return from_document(document, "calibrate" if out is None else os.fspath(out))


def _check_one_unit(examples: list[Track]) -> None:
    try:
        check_names(examples, ("signal.fem_max", "signal.fem_rms"))
    except Unsupported as error:
        raise Unsupported(f"{error}. --thresholds measures all alike, from the FEM nodes") from None


def _warn_of_thresholds(rule: Rule, table: pd.DataFrame, selection: Tracks) -> None:
    if not isinstance(rule, PerAssetRule):
        return
    unlisted = table.loc[table["d_peak"].notna() & table["tau"].isna(), "asset"]
    for asset, count in unlisted.value_counts().items():
        hint = unknown_name("asset", str(asset), rule.thresholds.tau)
        warn(f"{rule.thresholds.source} has no threshold for {count} episodes: {hint}")
    if rule.thresholds.method == PERCENTILE_METHOD:
        warn("these thresholds are a percentile of demos, so the rates do not compare with the benchmark's")
    if rule.thresholds.source == PUBLISHED and any(
        _LATER_SERIES in each.fields for each in selection.examples
    ):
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
