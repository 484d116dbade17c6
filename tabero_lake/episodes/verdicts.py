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
    """Unsafe, then safe episodes by the `ratio` of peak to threshold; then unjudged ones by their peak."""
    peaks = ["d_peak", "fem_rms_peak"]
    measured = table[table["safe"].notna() | table[peaks].notna().any(axis=1)]
    # The limits of the other rule are missing, so they take no part.
    ratios = [
        measured[peak] / measured[limit] for limits in LIMITS.values() for peak, limit in limits.items()
    ]
    ratio = pd.concat(ratios, axis=1).astype(float).max(axis=1).fillna(0.0).where(measured["safe"].notna())
    order = {"safe": True, "ratio": False, **dict.fromkeys(peaks, False)}
    return measured.assign(ratio=ratio).sort_values(list(order), ascending=list(order.values())).head(count)


def unknown_reasons(table: pd.DataFrame) -> list[tuple[str, str]]:
    """Why safety is unknown, commonest reason first, each with the episodes it applies to."""
    groups = table[table["safe"].isna()].groupby("safety_reason", sort=False)
    reasons = []
    for reason, rows in sorted(groups, key=lambda group: -len(group[1])):
        places = ", ".join(sorted(rows["collection"].unique()))
        one = f"{places} episode {rows['episode_index'].iloc[0]}"
        reasons.append((str(reason), one if len(rows) == 1 else f"{len(rows)} episodes of {places}"))
    return reasons
