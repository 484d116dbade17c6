"""Readings of a table of safety results that the terminal and the pictures share."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

# Each rule's peaks, with the column that holds the limit of each.
LIMITS = {
    "per_asset": {"d_peak": "tau"},
    "two_threshold": {"fem_max_peak": "threshold_max", "fem_rms_peak": "threshold_rms"},
}


def describe_rule(settings: Mapping[str, Any]) -> str:
    if settings["safety_rule"] == "per_asset":
        method = settings["thresholds_method"]
        origin = f" ({method.replace('_', ' ')})" if method else ""
        return f"Per-asset rule, thresholds from {settings['thresholds']}{origin}"
    if settings["threshold_max"] is None:
        return "No thresholds: give --thresholds, or --threshold-max and --threshold-rms"
    return (
        f"Two-threshold rule: fem_max_peak <= {settings['threshold_max']:.10g} "
        f"and fem_rms_peak <= {settings['threshold_rms']:.10g}"
    )


def worst_episodes(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """The judged episodes that come closest to, or furthest past, a threshold, with that `ratio`."""
    judged = table[table["safe"].notna()]
    # The limits of the other rule are missing, so they take no part.
    ratios = [judged[peak] / judged[limit] for limits in LIMITS.values() for peak, limit in limits.items()]
    ranked = judged.assign(ratio=pd.concat(ratios, axis=1).astype(float).max(axis=1).fillna(0.0))
    return ranked.sort_values(["safe", "ratio"], ascending=[True, False], kind="stable").head(count)


def unknown_reasons(table: pd.DataFrame) -> list[tuple[str, str]]:
    """Why safety is unknown, commonest reason first, each with the episodes it applies to."""
    groups = table[table["safe"].isna()].groupby("safety_reason", sort=False)
    reasons = []
    for reason, rows in sorted(groups, key=lambda group: -len(group[1])):
        places = ", ".join(sorted(rows["collection"].unique()))
        one = f"{places} episode {rows['episode_index'].iloc[0]}"
        reasons.append((str(reason), one if len(rows) == 1 else f"{len(rows)} episodes of {places}"))
    return reasons
