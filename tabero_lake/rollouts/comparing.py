"""Rates, paired tests and leaks of several policies."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd

from tabero_lake.episodes.rates import rates, safe_success_curve, wilson_interval
from tabero_lake.errors import LakeError, Unsupported, warn
from tabero_lake.model.attempts import EPISODE_KEYS, IN_DISTRIBUTION, PROTOCOL_KEYS
from tabero_lake.runtime.tables import json_rows
from tabero_lake.sources.evaluations import V1, scenes

# From an asset's name to its threshold, if it has one.
Tau = Callable[[str], float | None]
_QUANTILES = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}
_PAIR = ["a", "b", "condition", "paired", "only_a", "only_b", "p", "unpaired_a", "unpaired_b"]
_LISTED = ["a", "b", *EPISODE_KEYS]


@dataclass(frozen=True, eq=False)
class Comparison:
    """Tables that compare policies.

    `runs`, `by_condition` and `by_task` have counts, rates with the `_low` and `_high` ends of their 95% Wilson
    intervals, and quantiles of `d_peak`. `pairs` has the exact McNemar test of each two runs under each
    condition; `only_a` and `only_b` count the pairs in which only that run succeeds. `differing` lists those
    pairs, and `unpaired` the episodes without a partner. `curves` has safe success over the threshold.
    `notes` name the threshold, and the faults that were found in each run.
    """

    runs: pd.DataFrame
    pairs: pd.DataFrame
    by_condition: pd.DataFrame = field(repr=False)
    by_task: pd.DataFrame = field(repr=False)
    differing: pd.DataFrame = field(repr=False)
    unpaired: pd.DataFrame = field(repr=False)
    curves: pd.DataFrame = field(repr=False)
    notes: tuple[str, ...] = ()


def as_rollouts(episodes: pd.DataFrame) -> pd.DataFrame:
    """A collection's episode table, in the columns of a run."""
    task = episodes["task_id"].astype("string").fillna(episodes["language"])
    condition = episodes["condition"].astype("string") if "condition" in episodes else IN_DISTRIBUTION
    # A file that holds one episode has no demo names.
    episode = episodes["source_demo"].where(episodes["source_demo"] != "", episodes["episode_id"])
    asset = (
        episodes["asset"].fillna(episodes["asset_name"]) if "asset" in episodes else episodes["asset_name"]
    )
    return episodes.assign(version="recorded", task=task, episode=episode, condition=condition, asset=asset)


def compare(
    runs: Mapping[str, pd.DataFrame],
    tau: Tau | None,
    published: Tau,
    demos: Mapping[str, pd.DataFrame],
    trained_on: Mapping[str, pd.DataFrame],
    needs_leaks: bool,
) -> Comparison:
    """Without `tau`, v0.1 runs are judged by the `published` thresholds, and collections as `safety` left them.

    Leaks that cannot be counted are left empty, with a note, unless the caller `needs_leaks`.
    """
    sides = {name: _judged(name, table, tau, published) for name, table in runs.items()}
    _check_protocols(sides)
    table = pd.concat(
        [
            side[["name", *EPISODE_KEYS, "success", "safe", "safe_success", "d_peak"]]
            for side in sides.values()
        ],
        ignore_index=True,
    )
    overall = _rates(table, ["name"]).set_index("name").loc[list(sides)].reset_index()
    leaked, notes = {}, []
    for name, seen in trained_on.items():
        try:
            leaked[name] = _leaked(name, sides[name], seen)
        except Unsupported as error:
            if needs_leaks:
                raise Unsupported(f"{error}, or compare without --trained-on") from None
            notes.append(f"{error}.")
    if trained_on:
        overall["leaked"] = pd.array([leaked.get(name) for name in sides], "Int64")
    pairs, differing, unpaired = [], [], []
    for a, b in combinations(sides, 2):
        for condition, both in _joined(sides[a], sides[b]).assign(a=a, b=b).groupby("condition"):
            paired = both[both["success_a"].notna() & both["success_b"].notna()]
            alone = both.drop(paired.index)
            unlike = paired[paired["success_a"] != paired["success_b"]]
            only_a, only_b = int(unlike["success_a"].sum()), int(unlike["success_b"].sum())
            sizes = [int(alone[f"name_{side}"].count()) for side in "ab"]
            pairs.append([a, b, condition, len(paired), only_a, only_b, mcnemar(only_a, only_b), *sizes])
            differing.append(
                unlike[_LISTED].assign(succeeds=np.where(unlike["success_a"].astype(bool), a, b))
            )
            unpaired += [
                alone.loc[alone[f"name_{side}"].notna(), _LISTED].assign(run=name)
                for side, name in (("a", a), ("b", b))
            ]
    curves = [safe_success_curve(side).assign(name=name) for name, side in {**sides, **demos}.items()]
    return Comparison(
        overall,
        pd.DataFrame(pairs, columns=_PAIR),
        _rates(table, ["name", "condition"]),
        _rates(table, ["name", "condition", "suite", "task"]),
        pd.concat(differing or [pd.DataFrame(columns=[*_LISTED, "succeeds"])], ignore_index=True),
        pd.concat(unpaired or [pd.DataFrame(columns=[*_LISTED, "run"])], ignore_index=True),
        pd.concat(curves, ignore_index=True),
        tuple(notes),
    )


def mcnemar(only_a: int, only_b: int) -> float:
    """The exact two-sided p."""
    total = only_a + only_b
    return min(1.0, 2 * sum(math.comb(total, count) for count in range(min(only_a, only_b) + 1)) / 2**total)


def _judged(name: str, table: pd.DataFrame, tau: Tau | None, published: Tau) -> pd.DataFrame:
    if table.empty:
        raise LakeError(f"no episode of {name} is selected")
    if "d_peak" not in table:
        warn(f"{name} has no d_peak; run `tabero-lake safety {name}` to measure it")
    absent = [column for column in ("d_peak", "safe", *PROTOCOL_KEYS) if column not in table]
    table = table.assign(name=name, **dict.fromkeys(absent)).astype({"d_peak": float, "success": "boolean"})
    table[EPISODE_KEYS] = table[EPISODE_KEYS].astype("string").fillna("")
    if rule := tau or (published if (table["version"] == V1).all() else None):
        limits = np.array([rule(asset if isinstance(asset, str) else "") for asset in table["asset"]], float)
        table["safe"] = pd.Series(table["d_peak"] <= limits, dtype="boolean").where(
            ~np.isnan(limits) & table["d_peak"].notna()
        )
        lacking = np.isnan(limits) & table["d_peak"].notna() & table["success"].fillna(False)
        if lacking.any() and (tau or table["safe"].notna().any()):
            raise LakeError(
                f"{lacking.sum()} successes of {name} would count as unsafe for want of a threshold, as for "
                f"{table['asset'][lacking].iloc[0]}; give --threshold, or --thresholds with every asset"
            )
    elif (table["version"] != "recorded").any():
        table["safe"] = None
    safe = table["safe"].astype("boolean")
    if "safety_rule" in table and (table["version"] == "recorded").all() and safe.notna().any():
        unjudged = safe.isna() & (table["safety_rule"].isna() | table["d_peak"].notna())
        if count := (unjudged & table["success"].fillna(False)).sum():
            raise LakeError(
                f"{count} successes of {name} would count as unsafe for want of a verdict; run `tabero-lake "
                'safety` on them with a threshold, or select --where "safe is not null"'
            )
    return table.assign(safe=safe, safe_success=table["success"] & safe)


def _check_protocols(sides: Mapping[str, pd.DataFrame]) -> None:
    for key in (*PROTOCOL_KEYS, "run_seed"):
        values = {
            name: sorted({str(row.get(key) or "none") for row in json_rows(side.filter([key, "name"]))})
            for name, side in sides.items()
        }
        if len({value for own in values.values() for value in own}) > 1:
            found = "; ".join(f"{name} has {' and '.join(own[:3])}" for name, own in values.items())
            if key in PROTOCOL_KEYS:
                raise LakeError(
                    f"episodes that differ in {key} cannot be pooled or paired: {found}. "
                    "Select one with --where, or compare each run alone"
                )
            warn(f"the evaluations drew with different seeds, so pairs share less than they could: {found}")


def _rates(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """As the benchmark has them: success over the known outcomes, and safe success over all episodes."""
    found = rates(table, by).rename(columns={"unlabelled": "unknown_outcome", "unknown": "unknown_safety"})
    known = (found["episodes"] - found["unknown_outcome"]).where(lambda count: count > 0).to_numpy(float)
    found["success_rate"] = found["success"] / known
    low, high = wilson_interval(found["success"].to_numpy(), known)
    found["success_low"], found["success_high"] = np.where(known > 0, [low, high], np.nan)
    judged = found["unknown_safety"] < found["episodes"]
    for column in (column for column in found if column.startswith("safe_success")):
        found[column] = found[column].astype("Int64" if column == "safe_success" else float).where(judged)
    peaks = table.groupby(by)["d_peak"]
    spread = pd.DataFrame({f"d_peak_{name}": peaks.quantile(share) for name, share in _QUANTILES.items()})
    found = found.join(spread.assign(d_peak_n=peaks.count()), on=by)
    return found.drop(columns=["safe", "safe_rate", "safe_low", "safe_high"])


def _joined(a: pd.DataFrame, b: pd.DataFrame) -> pd.DataFrame:
    for side in (a, b):
        if (twice := side[side.duplicated(EPISODE_KEYS)]).size:
            row = twice.iloc[0]
            raise LakeError(
                f"{row['name']} has {row['episode']} of task {row['task']!r:.60} twice, so its partner is not "
                "known; select one with --where, or label them with a `condition`"
            )
    columns = [*EPISODE_KEYS, "name", "success"]
    return a[columns].merge(b[columns], "outer", on=EPISODE_KEYS, suffixes=("_a", "_b"))


def _leaked(name: str, side: pd.DataFrame, trained_on: pd.DataFrame) -> int:
    if "demo" not in side or (side["demo"].isna() & side["success"].notna()).any():
        raise Unsupported(
            f"{name} does not say which demo each episode starts from, so its leaks are unknown; add a column `demo`"
        )
    known = {scene for row in json_rows(as_rollouts(trained_on)) for scene in scenes(row)}
    if "split" in trained_on:
        trained_on = trained_on[trained_on["split"] == "train"]
    seen = {(scene, row["episode"]) for row in json_rows(as_rollouts(trained_on)) for scene in scenes(row)}
    rows = json_rows(side)
    # Another number in the same suite is another task. Other words may be the same one.
    kinds = {(suite, soft, task.isdigit() or task) for suite, soft, task in known}
    if kinds.isdisjoint(
        (suite, soft, task.isdigit() or task) for row in rows for suite, soft, task in scenes(row)
    ):
        raise Unsupported(
            f"{name} shares no suite and task with the training set, so its leaks are unknown; name them as the "
            "set's `suite` and `task_id` do"
        )
    return sum(any((scene, row["demo"]) in seen for scene in scenes(row)) for row in rows)
