"""The page that compares policies, and the picture of one rollout."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib.figure import Figure

from tabero_lake.errors import Unsupported
from tabero_lake.model.version import __version__
from tabero_lake.report.curve_chart import curve_chart
from tabero_lake.report.episode import draw_series
from tabero_lake.report.html import render
from tabero_lake.report.panels import Panel, columns_panel
from tabero_lake.report.traces import Trace
from tabero_lake.runtime.files import PathLike, replacing
from tabero_lake.runtime.tables import json_rows

if TYPE_CHECKING:
    from tabero_lake.rollouts.comparing import Comparison
    from tabero_lake.rollouts.run import Rollout

_MOST_LISTED = 500


def write_comparison(comparison: Comparison, out: PathLike) -> None:
    tables = {
        name: json_rows(table) for name, table in vars(comparison).items() if name not in ("curves", "notes")
    }
    page = render(
        "comparison.html",
        version=__version__,
        curve=curve_chart(comparison.curves),
        most=_MOST_LISTED,
        notes=comparison.notes,
        **tables,
    )
    with replacing(out) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def draw_rollout(rollout: Rollout) -> Figure:
    row, panels = rollout.row, []
    if "signal.deformation" in rollout:
        limits = {"RMS": row["online_tau"]} if row.get("online_tau") else {}
        panels.append(
            Panel("Deformation (% of diagonal)", {"RMS": Trace(rollout["signal.deformation"])}, limits)
        )
    if "signal.squeeze" in rollout:
        panels.append(Panel("Force (N)", {"squeeze": Trace(rollout["signal.squeeze"])}))
    if "signal.action" in rollout and rollout["signal.action"].dtype.kind == "f":
        panels.append(columns_panel("Action", rollout["signal.action"]))
    if not panels:
        raise Unsupported(
            f"{row['run']} episode {row['episode_index']} logs no deformation, force or action to draw"
        )
    heading = {"collection": row["run"], "num_frames": row["steps"], "fps": None, "language": row["demo"]}
    return draw_series(row | heading, panels)
