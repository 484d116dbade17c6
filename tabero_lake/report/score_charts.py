"""The report's charts of scores: each measure beside length, and where demos start and grasp."""

import base64
from textwrap import shorten

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tabero_lake.episodes.rates import TASK_KEYS, with_task_wording
from tabero_lake.model.columns import RANK, RANKED_BY
from tabero_lake.runtime.style import BLUE, GREY, RED, rendered, styled

_LOW, _ACROSS, _MOST_TASKS = 0.3, 4, 24
_TITLES = {
    RANK: "quality",
    **{f"score_{name}": name.replace("_", " ") for name in (*RANKED_BY, "smoothness", "idle_share")},
    "score_lag": "lag (frames)",
    "score_peak_force": "peak force (N)",
}


def measures_chart(table: pd.DataFrame) -> str | None:
    measures = {title: table[name] for name, title in _TITLES.items() if table[name].notna().any()}
    for unit, rows in table.groupby("score_path_unit"):
        measures[f"path length ({unit})"] = rows["score_path_length"]
    if not measures:
        return None
    with styled():
        figure, axes = _grid(len(measures))
        for axis, (title, column) in zip(axes, measures.items(), strict=True):
            values = column.dropna().astype(float)
            rows = table.loc[values.index]
            _marks(axis, rows, rows["num_frames"], values, "o")
            varies = min(values.nunique(), rows["num_frames"].nunique()) > 1
            r = f", r = {values.rank().corr(rows['num_frames'].rank()):.2f}" if varies else ""
            wide = title.replace(" ", "_") in RANKED_BY and 0 < 20 * values.min() < values.max()
            axis.set(title=title + r, xlabel="frames", yscale="log" if wide else "linear")
    return _png(figure)


def coverage_chart(table: pd.DataFrame) -> dict[str, object] | None:
    if (placed := table.dropna(subset=["score_start_x", "score_start_y"])).empty:
        return None
    tasks = [rows for _, rows in with_task_wording(placed).groupby(TASK_KEYS, dropna=False)]
    with styled():
        figure, axes = _grid(len(tasks[:_MOST_TASKS]))
        for axis, rows in zip(axes, tasks, strict=False):
            for place, marker in (("start", "o"), ("grasp", "^")):
                _marks(axis, rows, rows[f"score_{place}_x"], rows[f"score_{place}_y"], marker, f"{place}, ")
            name, task, language = rows.iloc[0][["collection", "task_id", "language"]]
            words = "" if pd.isna(language) else "\n" + shorten(language, 30, placeholder="...")
            axis.set(
                title=name[:20] + ("" if pd.isna(task) else f", task {task}") + words, xlabel="x", ylabel="y"
            )
            axis.set_aspect("equal", "datalim")
    return {"png": _png(figure), "left_out": len(tasks[_MOST_TASKS:])}


def _grid(count: int) -> tuple[Figure, list[Axes]]:
    down = -(-count // _ACROSS)
    figure = Figure((9.6, 0.4 + 2.2 * down), dpi=130, layout="constrained")
    return figure, [figure.add_subplot(down, _ACROSS, number + 1) for number in range(count)]


def _marks(axis: Axes, rows: pd.DataFrame, x: pd.Series, y: pd.Series, marker: str, prefix: str = "") -> None:
    rank, points = rows[RANK].to_numpy(float), np.array([x.to_numpy(float), y.to_numpy(float)])
    kinds = {
        "no rank": (np.isnan(rank), GREY),
        "best 70%": (rank > _LOW, BLUE),
        "worst 30%": (rank <= _LOW, RED),
    }
    for name, (chosen, colour) in kinds.items():
        if (chosen := chosen & np.isfinite(points).all(axis=0)).any():
            axis.scatter(
                points[0, chosen],
                points[1, chosen],
                12,
                colour,
                marker=marker,
                alpha=0.6,
                linewidths=0,
                label=prefix + name,
            )


def _png(figure: Figure) -> str:
    marks = {each.get_label(): each for axis in figure.axes for each in axis.collections}
    with styled():
        figure.legend(marks.values(), map(str, marks), loc="outside upper right", ncols=len(marks))
    return base64.b64encode(rendered(figure, "png")).decode()
