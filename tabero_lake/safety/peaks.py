"""What workers measure in each episode. None of it depends on a threshold, so it is computed once."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes.tracks import every_row
from tabero_lake.errors import MissingSignal, Unsupported
from tabero_lake.physics import deformation, tactile

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track

# Raise it when a measure changes, and stored peaks are computed again.
VERSION = "peaks-3"
MOST_FRAMES = 1_000_000  # signals are read whole
_NOISE_MARGIN = 4

DIAGNOSTICS = {
    "bbox_delta_peak": "Float64",
    "marker_displacement_peak": "Float64",
    "contact_frames": "Int64",
    "wrench_force_peak": "Float64",
    "wrench_torque_peak": "Float64",
    **{
        f"{force}_{statistic}": "Float64"
        for force in ("squeeze", "applied_force")
        for statistic in ("mean", "p95", "top5", "peak")
    },
}
# The column of each deformation peak, with the signal it comes from and that signal's name for users.
SERIES = {
    "d_peak": ("fem_nodes", "FEM nodes"),
    "fem_max_peak": ("fem_max", "fem_deformation_max"),
    "fem_rms_peak": ("fem_rms", "fem_deformation_rms"),
}
COLUMNS = {
    "asset": "string",
    **{
        peak + suffix: dtype
        for peak in SERIES
        for suffix, dtype in (("", "Float64"), ("_frame", "Int64"), ("_problem", "string"))
    },
    **DIAGNOSTICS,
}


def measure_all(episodes: list[Track]) -> list[dict[str, Any]]:
    return [_measure(episode) for episode in episodes]


def _measure(episode: Track) -> dict[str, Any]:
    signals = episode.signals
    row: dict[str, Any] = {
        "asset": _asset(signals.field_of("fem_nodes"), episode.row["asset_name"]),
    }
    if episode.stored.num_frames > MOST_FRAMES:
        return row | {f"{peak}_problem": f"past the limit of {MOST_FRAMES:,} frames" for peak in SERIES}
    for peak, (signal, title) in SERIES.items():
        try:
            # A view's deformation is still against the first recorded frame.
            in_view = episode.view and signal == "fem_nodes"
            signals.binding(signal)
            frames, values = every_row(episode, "deformation" if in_view else signal)
        except MissingSignal as error:
            # A field that is there but unusable deserves the whole explanation.
            row[f"{peak}_problem"] = str(error) if signals.said(signal) else f"no {title}"
        else:
            row |= {peak + key: value for key, value in _deformation_peak(values, frames, title).items()}
    found = {}
    for name in filter(signals.has, ("fem_bbox", "markers", "net_force", "wrench")):
        with suppress(Unsupported):
            found[name] = every_row(episode, name)
    if "fem_bbox" in found:
        row["bbox_delta_peak"] = _peak(deformation.bbox_change(found["fem_bbox"][1]))
    if "markers" in found:
        row["marker_displacement_peak"] = _peak(
            tactile.finger_marker_displacement(found["markers"][1]).mean(1)
        )
    if "wrench" in found:
        sizes = np.linalg.norm(found["wrench"][1].astype(float).reshape(-1, 2, 3), axis=2)
        row |= {"wrench_force_peak": _peak(sizes[:, 0]), "wrench_torque_peak": _peak(sizes[:, 1])}
    if "net_force" in found and np.isfinite(found["net_force"][1]).all():
        row |= _force_statistics(*found["net_force"], _least_contact(episode))
    return row


def _least_contact(episode: Track) -> float:
    """The rows that a sensor is tared by touch nothing, so what it shows there is its noise."""
    if not (rows := episode.signals.binding("net_force").tare):
        return tactile.CONTACT_FORCE
    idle = every_row(episode.whole, "net_force")[1][:rows]
    return max(tactile.CONTACT_FORCE, _NOISE_MARGIN * float(tactile.felt(idle).mean()))


def _asset(nodes_field: str | None, recorded_name: str | None) -> str | None:
    """The object whose nodes are measured, else the recorded name."""
    return deformation.asset_of(nodes_field or "") or recorded_name


def _deformation_peak(values: np.ndarray, frames: np.ndarray, title: str) -> dict[str, Any]:
    """The peak ("") and its frame, or why there is none. `values` is a series, or the nodes."""
    if not values.size:
        return {"_problem": f"no {title}"}
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not finite.all():
        frame = int(frames[finite.argmin()])
        return {"_frame": frame, "_problem": f"non-finite {title} at frame {frame}"}
    series = values if values.ndim == 1 else deformation.aligned_deformation(values)[0]
    if not np.isfinite(series).all():
        return {"_problem": f"the {title} of the first frame have no extent"}
    return {"": float(series.max()), "_frame": int(frames[series.argmax()])}


def _peak(series: np.ndarray) -> float | None:
    return float(series.max()) if series.size and np.isfinite(series).all() else None


def _force_statistics(frames: np.ndarray, forces: np.ndarray, least: float) -> dict[str, float]:
    touching = forces[contact := tactile.felt(forces) > least]
    row: dict[str, float] = {"contact_frames": len(np.unique(frames[contact]))}
    if not len(touching):
        return row
    applied = np.linalg.norm(tactile.applied_force(touching), axis=-1)
    for name, values in (("squeeze", tactile.squeeze(touching)), ("applied_force", applied)):
        positive = np.sort(values[values > 0])
        top = positive[-math.ceil(len(positive) / 20) :]
        row[f"{name}_peak"] = float(values.max())
        row[f"{name}_mean"] = float(values.mean())
        row[f"{name}_p95"] = float(np.percentile(values, 95))
        row[f"{name}_top5"] = float(top.mean()) if len(top) else 0.0
    return row
