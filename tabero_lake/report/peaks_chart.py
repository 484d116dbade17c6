"""The report's chart of each episode's peak deformation against its threshold."""

import base64

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tabero_lake.episodes.verdicts import LIMITS
from tabero_lake.runtime.style import BLUE, GREY, INK, RED, rendered, styled

_MOST_ROWS = 40
_MOST_TASK_ROWS = 20
_AXIS_TITLES = {
    "d_peak": "d_peak: peak RMS deformation, in % of the bounding-box diagonal",
    "fem_max_peak": "fem_max_peak: peak of the stored maximum deformation",
    "fem_rms_peak": "fem_rms_peak: peak of the stored RMS deformation",
}


def peak_charts(table: pd.DataFrame) -> list[dict[str, object]]:
    """A chart for each peak that a stored rule judged: its title, its PNG, and the rows it leaves out."""
    charts: list[dict[str, object]] = []
    for rule, limits in LIMITS.items():
        for peak, limit in limits.items():
            rows = table[(table["safety_rule"] == rule).fillna(False) & table[peak].notna()]
            if len(rows):
                keys = ["collection", "suite", "asset", "task_id"]
                if len(rows.drop_duplicates(keys)) > _MOST_TASK_ROWS:
                    keys = ["collection", "asset"]
                groups = [group for _, group in rows.groupby([*keys, limit], dropna=False)]
                png = base64.b64encode(_chart(groups[:_MOST_ROWS], keys, peak, limit)).decode()
                charts.append({"title": _AXIS_TITLES[peak], "png": png, "left_out": len(groups[_MOST_ROWS:])})
    return charts


def _chart(groups: list[pd.DataFrame], keys: list[str], peak: str, limit: str) -> bytes:
    with styled():
        figure = Figure((9.6, 1 + 0.36 * len(groups)), dpi=160, layout="constrained")
        axis = figure.subplots()
        _draw(axis, groups, peak, limit)
        axis.set_yticks(range(len(groups)), [_label(group[keys].iloc[0].dropna()) for group in groups])
    return rendered(figure, "png")


def _label(keys: pd.Series) -> str:
    return " · ".join(f"task {value}" if key == "task_id" else value[:30] for key, value in keys.items())


def _draw(axis: Axes, groups: list[pd.DataFrame], peak: str, limit: str) -> None:
    rows = pd.concat(groups)
    places = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    spread = places + np.random.default_rng(0).uniform(-0.26, 0.26, len(rows))
    kinds = {
        "safe": (rows["safe"].fillna(False), BLUE, "o"),
        "unsafe": (~rows["safe"].fillna(True), RED, "D"),
        "unknown": (rows["safe"].isna(), GREY, "s"),
    }
    size = 22 if max(map(len, groups)) < 100 else 9
    for name, (chosen, colour, marker) in kinds.items():
        if (mask := chosen.to_numpy(bool)).any():
            values = rows[peak].to_numpy(float)[mask]
            axis.scatter(
                values, spread[mask], size, colour, marker=marker, alpha=0.7, linewidths=0, label=name
            )

    limits = np.array([group[limit].astype(float).iloc[0] for group in groups])
    if (known := np.flatnonzero(~np.isnan(limits))).size:
        axis.vlines(limits[known], known - 0.45, known + 0.45, INK, linewidth=1.8, label="threshold")
    axis.set(ylim=(len(groups) - 0.5, -0.5), xlabel=_AXIS_TITLES[peak])
    axis.set_xlim(left=min(0.0, rows[peak].min()))
    axis.grid(axis="x")
    axis.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0)
