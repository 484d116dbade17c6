"""The report's charts of scores: each measure beside length, and where demos start and grasp."""

import base64
from textwrap import shorten

import pandas as pd
from matplotlib.figure import Figure

from tabero_lake.report import scores
from tabero_lake.runtime.style import BLUE, GREY, RED, rendered, styled
from tabero_lake.runtime.tables import json_rows

_ACROSS, _MOST_TASKS = 4, 24


def measures_chart(scored: pd.DataFrame) -> str | None:
    plots = list(scores.measures(scored))
    return _png(plots) if plots else None


def coverage_chart(scored: pd.DataFrame) -> dict[str, object] | None:
    if (placed := scored.dropna(subset=["score_start_x", "score_start_y"])).empty:
        return None
    (tasks, numbers), plots = scores.tasks(placed), []
    for number, task in enumerate(json_rows(tasks[:_MOST_TASKS])):
        title = task["collection"][:20] + ("" if task["task_id"] is None else f", task {task['task_id']}")
        title += "\n" + shorten(task["language"], 30, placeholder="...") if task["language"] else ""
        plots.append(scores.coverage(placed[numbers == number], title, "y"))
    return {"png": _png(plots), "left_out": len(tasks[_MOST_TASKS:])}


def _png(plots: list[scores.Scatter]) -> str:
    down, marks = -(-len(plots) // _ACROSS), {}
    with styled():
        figure = Figure((9.6, 0.4 + 2.2 * down), dpi=130, layout="constrained")
        for number, plot in enumerate(plots, 1):
            axis = figure.add_subplot(down, _ACROSS, number)
            for (place, kind), points in plot.points.groupby(["place", "kind"]):
                marks[f"{place}, {scores.KINDS[kind]}".lstrip(", ")] = axis.scatter(
                    points["x"],
                    points["y"],
                    12,
                    (GREY, BLUE, RED)[kind],
                    marker="^" if place == "grasp" else "o",
                    alpha=0.6,
                    linewidths=0,
                )
            axis.set(title=plot.title, xlabel=plot.x, ylabel=plot.y, yscale="log" if plot.log else "linear")
            if plot.log:
                # The usual labels are formulas, which are turned off so that users' text stays text.
                axis.yaxis.set(major_formatter="{x:g}", minor_formatter="")
            if plot.y:
                axis.set_aspect("equal", "datalim")
        figure.legend(marks.values(), marks, loc="outside upper right", ncols=len(marks))
    return base64.b64encode(rendered(figure, "png")).decode()
