"""Success, safe and safe-success rates of a table of episodes, with confidence intervals."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

OUTCOMES = ("success", "safe", "safe_success")
CONFIDENCE = 0.95
# Soft and rigid suites share their names and task numbers, so the collection and the object tell them apart.
TASK_KEYS = ["collection", "suite", "task_id", "asset_name", "language"]


def wilson_interval(hits: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's score interval, which stays meaningful for few trials and for rates of 0 and 1."""
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    centre = (hits + z * z / 2) / (trials + z * z)
    half = z * np.sqrt(hits * (trials - hits) / trials + z * z / 4) / (trials + z * z)
    return np.where(hits == 0, 0.0, centre - half), np.where(hits == trials, 1.0, centre + half)


def rates(table: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """A row of counts and rates for each group, or a single row without `by`.

    Rates are over all episodes: a missing outcome counts as not met.
    """
    tally = pd.DataFrame({"episodes": 1, **{name: table[name].fillna(False) for name in OUTCOMES}})
    tally["unsafe"] = ~table["safe"].fillna(True)
    tally["unknown"] = table["safe"].isna()
    tally["unlabelled"] = table["success"].isna()
    tally = tally.astype("int64")
    if by:
        counts = tally.groupby([table[key] for key in by], dropna=False).sum().reset_index()
    else:
        counts = tally.sum().to_frame().T
    for name in OUTCOMES:
        counts[f"{name}_rate"] = counts[name] / counts["episodes"]
        low, high = wilson_interval(counts[name].to_numpy(), counts["episodes"].to_numpy())
        counts[f"{name}_low"], counts[f"{name}_high"] = low, high
    return counts


def is_known(row: Mapping[str, Any], outcome: str) -> bool:
    """Whether a row of `rates` rests on any episode: without one, its rate of 0 would mislead a reader."""
    missing = {"success": ["unlabelled"], "safe": ["unknown"], "safe_success": ["unlabelled", "unknown"]}
    return all(row[column] < row["episodes"] for column in missing[outcome])


def rates_by_task(table: pd.DataFrame) -> pd.DataFrame:
    found = rates(
        with_task_wording(table if "asset_name" in table else table.assign(asset_name=None)), TASK_KEYS
    )
    return found[[*found.columns.drop("asset_name"), "asset_name"]]


def with_task_wording(table: pd.DataFrame) -> pd.DataFrame:
    """The demos of a numbered task may word its instruction differently; the commonest wording stands for all."""
    task, wording = (
        table.groupby(keys, dropna=False).ngroup().to_numpy() for keys in (TASK_KEYS[:-1], TASK_KEYS)
    )
    uses = pd.Series(np.bincount(wording)[wording] * table["language"].notna().to_numpy())
    usual = table["language"].iloc[uses.groupby(task).transform("idxmax")].set_axis(table.index)
    return table.assign(language=table["language"].where(table["task_id"].isna(), usual))


def task_label(row: Mapping[str, Any]) -> str:
    """The suite and number of a numbered task; empty for any other."""
    return "" if row["task_id"] is None else f"{row['suite'] or ''} task {row['task_id']}".strip()


def safe_success_curve(table: pd.DataFrame) -> pd.DataFrame:
    """For each `threshold` at which it rises, the share of all episodes that succeed with a `d_peak` within it."""
    peaks = table["d_peak"].astype(float) if "d_peak" in table else pd.Series(np.nan, table.index)
    hits = table["success"].fillna(False).astype(int).groupby(peaks.to_numpy()).sum().cumsum()
    return pd.DataFrame(
        {"threshold": hits.index.to_numpy(float), "safe_success_rate": hits.to_numpy() / len(table)}
    )
