"""The list's plots of scores, for one task at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tabero_lake.episodes.rates import task_label
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.report import scores
from tabero_lake.review.session import page_rows
from tabero_lake.runtime.tables import json_rows

_MOST_TASKS = 500
_CELLS = 60  # along each axis


def of_task(listed: Tracks, number: int) -> dict[str, Any]:
    if (scored := scores.scored_rows(listed.table.reset_index(drop=True))).empty:
        return {"tasks": [], "plots": []}
    tasks, numbers = scores.tasks(scored)
    number = max(0, min(number, len(tasks) - 1, _MOST_TASKS - 1))
    rows = scored[numbers == number]
    views = {"start and grasp, from above": "y", "start and grasp, from the side": "z"}
    plots = [*(scores.coverage(rows, *view) for view in views.items()), *scores.measures(rows)]
    plots = [plot._replace(points=_distinct(plot)) for plot in plots if len(plot.points)]
    drawn = sorted({at for plot in plots for at in plot.points.index})
    return {
        "tasks": [f"{at}. {_title(task)}" for at, task in enumerate(json_rows(tasks[:_MOST_TASKS]), 1)],
        "left_out": len(tasks[_MOST_TASKS:]),
        "number": number,
        "kinds": scores.KINDS,
        "rows": dict(zip(drawn, page_rows(listed, drawn), strict=True)),
        "plots": [
            plot._asdict() | {"points": json_rows(plot.points.reset_index(names="row"))} for plot in plots
        ],
    }


def _title(task: dict[str, Any]) -> str:
    parts = task["collection"], task_label(task), task["asset_name"], task["language"]
    return " · ".join(filter(None, parts))[:200]


def _distinct(plot: scores.Scatter) -> pd.DataFrame:
    """Of a crowd, one point in each cell, so that the size is bounded while holes and outliers stay."""
    points = plot.points.sort_values("kind", kind="stable")
    if len(points) <= _CELLS**2 // 4:
        return points
    at = pd.DataFrame({"x": points["x"], "y": np.log(points["y"]) if plot.log else points["y"]})
    cells = (
        ((at - at.min()) / (at.max() - at.min()) * _CELLS).round().assign(place=points["place"].to_numpy())
    )
    return points[~cells.duplicated(keep="last").to_numpy()]
