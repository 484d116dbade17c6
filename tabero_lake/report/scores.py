"""What the report and the review page say and plot of scores."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tabero_lake.episodes.rates import TASK_KEYS, with_task_wording
from tabero_lake.model.columns import RANK, RANKED_BY

KINDS = ("no rank", "best 70%", "worst 30%")
_LOW = 0.3
_TITLES = {
    RANK: "rank",
    **{f"score_{name}": name.replace("_", " ") for name in (*RANKED_BY, "smoothness", "idle_share")},
    "score_lag": "lag (frames)",
    "score_peak_force": "peak force (N)",
}


class Scatter(NamedTuple):
    """`points` has x, y, a `kind` of KINDS and a `place`, under the index of their episodes' rows."""

    title: str
    x: str
    y: str
    points: pd.DataFrame
    log: bool = False  # of y


def scored_rows(table: pd.DataFrame) -> pd.DataFrame:
    """A row with neither a rank nor a note has not been scored, or has gone stale."""
    if not {RANK, "score_note"} <= set(table):
        return table.iloc[:0].reindex(columns=[RANK, "score_note", "score_lag_fix"])
    return table[table[RANK].notna() | table["score_note"].notna()]


def standing(table: pd.DataFrame) -> dict[str, Any]:
    scored = scored_rows(table)
    return {
        "missing": len(table) - len(scored),
        "notes": list(scored["score_note"].value_counts().items()),
        "fixes": scored["score_lag_fix"].dropna().unique().tolist(),
    }


def tasks(scored: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The keys of each task, in order, and the number of each row's."""
    worded = with_task_wording(scored[TASK_KEYS])
    numbers = worded.groupby(TASK_KEYS, dropna=False).ngroup().to_numpy()
    return worded.iloc[np.unique(numbers, return_index=True)[1]], numbers


def measures(scored: pd.DataFrame) -> Iterator[Scatter]:
    """Each beside length, with their rank correlation."""
    columns = {title: scored[name] for name, title in _TITLES.items()}
    for unit, rows in scored.groupby("score_path_unit"):
        columns[f"path length ({unit})"] = rows["score_path_length"]
    for title, column in columns.items():
        if len(points := _points(scored, scored["num_frames"], column)):
            x, y = points["x"], points["y"]
            r = f", r = {y.rank().corr(x.rank()):.2f}" if min(x.nunique(), y.nunique()) > 1 else ""
            wide = title.replace(" ", "_") in RANKED_BY and 0 < 20 * y.min() < y.max()
            yield Scatter(title + r, "frames", "", points, bool(wide))


def coverage(scored: pd.DataFrame, title: str, up: str) -> Scatter:
    """Where demos start and grasp: x across, and the axis `up`."""
    layers = [
        _points(scored, scored[f"score_{place}_x"], scored[f"score_{place}_{up}"], place)
        for place in ("start", "grasp")
    ]
    return Scatter(title, "x (m)", f"{up} (m)", pd.concat(layers))


def _points(scored: pd.DataFrame, x: pd.Series, y: pd.Series, place: str = "") -> pd.DataFrame:
    rank = scored[RANK].astype(float)
    kind = rank.notna().astype(int) + (rank <= _LOW)
    points = pd.DataFrame({"x": x.astype(float), "y": y.astype(float), "kind": kind, "place": place})
    return points[np.isfinite(points[["x", "y"]]).all(axis=1)]
