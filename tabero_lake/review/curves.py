"""An episode's numbers as curves to plot."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported
from tabero_lake.report.panels import Panel, is_series, named_panel
from tabero_lake.report.traces import Trace, thinned

_AT_ONCE = 16


def is_curve(episode: Track, name: str) -> bool:
    if field := episode.fields.get(name):
        return is_series(field)
    once = name.startswith("derived.") and name in episode and episode.recipe(name).holder == "once"
    return not (
        once or episode.camera(name) or name.startswith(("video.", "signal.camera.", "signal.instruction"))
    )


def named(episode: Track, name: str, column: str | None = None) -> dict[str, Any]:
    if not is_curve(episode, name) and name in episode:
        raise Unsupported(f"{name} has no numbers over time to plot")
    return plain(named_panel(episode, name), episode.num_frames, column)


def plain(panel: Panel, frames: int, column: str | None = None) -> dict[str, Any]:
    """One column, or the first few. Those that are not finite somewhere go before the others."""
    names = list(panel.curves)
    finite = [np.isfinite(curve.values).all() for curve in panel.curves.values()]
    chosen = (
        [column] if column else [names[at] for at in sorted(np.argsort(finite, kind="stable")[:_AT_ONCE])]
    )
    return {
        "title": panel.title
        + f", {len(chosen)} of {len(names)} columns" * (not panel.name and chosen != names),
        "name": panel.name,
        "columns": names if panel.name else [],
        "curves": [{"name": name} | _curve(panel.curves[name], frames) for name in chosen],
        "limits": list(panel.limits.values()),
    }


def _curve(curve: Trace, frames: int) -> dict[str, Any]:
    """`x` and `y` are drawn. `readings` has the latest value at each frame, and none before the first."""
    x, y, faults = thinned(curve)
    latest = curve.places.searchsorted(np.arange(frames), "right") - 1
    return {
        "x": x.round(5).tolist(),
        "y": _listed(y),
        "readings": _listed(np.append(curve.values.astype(float), np.nan)[latest]),
        "faults": faults.tolist(),
        "faulty": int((~np.isfinite(curve.values)).sum()),
    }


def _listed(values: np.ndarray) -> list[float | None]:
    return np.where(np.isfinite(values), values.astype(object), None).tolist()  # type: ignore[call-overload]
