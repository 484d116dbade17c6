"""What the list shows: a page of the table, and histograms."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tabero_lake.episodes.query import matching
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import UsageError
from tabero_lake.model.columns import RANK
from tabero_lake.model.views import START
from tabero_lake.report.scores import standing
from tabero_lake.review.session import page_rows, position

PAGE_ROWS = 50
_BINS = 32
_MOST_NOTES = 3
_SCORES = (RANK, "score_excess", "score_reason")
_USUAL = (*_SCORES, "language", "num_frames", "success", "safe", "d_peak", "audit_errors", "note")


def page(everything: Tracks, listed: Tracks, columns: list[str], number: int) -> dict[str, Any]:
    table = listed.table
    usual = [
        name for name in _USUAL if name in table and (name == "note" or everything.table[name].notna().any())
    ]
    shown = [name for name in columns if name in table] or usual
    number = max(0, min(number, (len(table) - 1) // PAGE_ROWS))
    rows = range(len(table))[number * PAGE_ROWS : (number + 1) * PAGE_ROWS]
    unjudged = np.flatnonzero(table["keep"].isna()).tolist()
    scores = standing(table)
    return {
        "all": len(everything),
        "count": len(table),
        "kept": int(everything.table["keep"].sum()),
        "reviewed": int(everything.table["keep"].count()),
        "page": number,
        "pages": -(-len(table) // PAGE_ROWS),
        "columns": list(table),
        "numeric": [name for name in table if table[name].dtype.kind in "iuf" and table[name].notna().any()],
        "shown": shown,
        "rows": page_rows(listed, rows, ["keep", *shown]),
        "start": next(iter(page_rows(listed, (unjudged or list(rows))[:1])), None),
        "fingerprint": fingerprint(listed),
        "scores": {
            "missing": scores["missing"],
            "notes": scores["notes"][:_MOST_NOTES],
            "other": sum(count for _, count in scores["notes"][_MOST_NOTES:]),
            "lags": len(scores["fixes"]),
        },
    }


def fingerprint(listed: Tracks) -> str:
    """Of which episodes these are, and of their verdicts, in whatever order."""
    columns = listed.table.filter(["collection", "episode_id", START, "num_frames", "keep"])
    return str(pd.util.hash_pandas_object(columns, index=False).sum())


def histogram(table: pd.DataFrame, column: str) -> dict[str, Any]:
    if column not in table or table[column].dtype.kind not in "iuf":
        raise UsageError(f"{column!r:.70} is not a column of numbers")
    values = table[column].to_numpy(float, na_value=np.nan)
    values = values[np.isfinite(values)]
    if not len(values):
        return {"edges": [], "counts": []}
    # Round edges make a readable condition.
    span = float(np.ptp(values)) or 1.0
    unit = 10 ** np.floor(np.log10(span / _BINS))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor * _BINS >= span)
    step = max(step, 1) if table[column].dtype.kind != "f" else step
    first, last = np.floor(values.min() / step) - 1, np.floor(values.max() / step) + 2
    edges = np.array([float(f"{edge:.15g}") for edge in np.arange(first, last + 1) * step])
    counts = np.bincount(np.searchsorted(edges, values, "right") - 1, minlength=len(edges) - 1)
    low, high = np.flatnonzero(counts)[[0, -1]]
    return {"edges": edges[low : high + 2].tolist(), "counts": counts[low : high + 1].tolist()}


def neighbours(
    everything: Tracks, table: pd.DataFrame, where: str | None, collection: str, episode_id: str
) -> dict[str, Any]:
    """In the list's order, even if a verdict has just taken this episode off the list."""
    ranks = np.arange(len(everything)) if where is None else matching(table, where)
    own = position(everything, collection, episode_id)
    before, after = ranks[ranks < own], ranks[ranks > own]
    return {
        "previous": next(iter(page_rows(everything, before[-1:].tolist())), None),
        "next": next(iter(page_rows(everything, after[:1].tolist())), None),
        "position": len(before) + 1 if own in ranks else None,
        "count": len(ranks),
        "reviewed": int(everything.table["keep"].count()),
    }
