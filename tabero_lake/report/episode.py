"""Draws one episode: a camera strip, its signals over time, and both fingers' markers at the peak."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from tabero_lake.episodes.rates import task_label
from tabero_lake.episodes.signals import readable
from tabero_lake.errors import Unsupported
from tabero_lake.model.views import START, STOP
from tabero_lake.report.panels import Panel, story
from tabero_lake.report.traces import thinned
from tabero_lake.runtime.style import BLUE, GREY, INK, RED, Picture, styled

if TYPE_CHECKING:
    from tabero_lake.episodes.footage import Footage
    from tabero_lake.episodes.track import Track

_WIDTH = 11.0
_PANEL_HEIGHT = 1.5
_STRIP_FRAMES = 7
_STRIP_CAMERAS = 3
_ARROW_PIXELS = 24
_MOST_CURVES = 7
_LEGEND_LETTERS = 140  # in a line


def draw_episode(episode: Track) -> Figure:
    row = episode.row
    if not episode.num_frames:
        raise Unsupported(f"{episode.label} has no frames to draw")

    signals = episode.signals
    has_markers = bool(readable(signals, "markers"))
    panels, peaks = story(episode, signals)
    cameras = [camera for camera in signals.cameras.values() if camera.kind == "rgb"]
    cameras = (cameras or list(signals.cameras.values()))[:_STRIP_CAMERAS]
    if not (panels or cameras or has_markers):
        raise Unsupported(f"{episode.label} has no camera and no numeric series to draw")
    peak = next(iter(peaks), None)

    strip = [_WIDTH / _STRIP_FRAMES * min(1.0, camera.height / camera.width) for camera in cameras]
    body = _PANEL_HEIGHT * max(len(panels), 3 * has_markers) + 0.3
    heights = [0.85, sum(strip) + 0.2 if strip else 0.01, body]
    with styled():
        figure = Picture(figsize=(_WIDTH, sum(heights)), dpi=110, layout="constrained")
        head, top, bottom = np.ravel(figure.subfigures(3, 1, squeeze=False, height_ratios=heights))
        _draw_heading(head, row)
        if cameras:
            _draw_strip(top, cameras, strip, episode.num_frames, peak)
        if has_markers:
            grid = bottom.add_gridspec(1, 2, width_ratios=[5, 2])
            bottom, side = bottom.add_subfigure(grid[0]), bottom.add_subfigure(grid[1])
            _draw_markers(side, signals.markers, peak or 0)
        if panels:
            _draw_panels(bottom, panels, peak)
    return figure


def draw_series(row: dict[str, Any], panels: list[Panel]) -> Figure:
    heights = [0.85, _PANEL_HEIGHT * len(panels) + 0.3]
    with styled():
        figure = Picture(figsize=(_WIDTH, sum(heights)), dpi=110, layout="constrained")
        head, body = np.ravel(figure.subfigures(2, 1, squeeze=False, height_ratios=heights))
        _draw_heading(head, row)
        _draw_panels(body, panels, None)
    return figure


def _draw_heading(figure: SubFigure, row: dict[str, Any]) -> None:
    outcome = {True: "succeeded", False: "failed", None: "no success label"}[row["success"]]
    length = f"{row['num_frames']} frames" + (f" at {row['fps']:g} Hz" if row["fps"] else "")
    facts = [task_label(row), row.get("asset") or row.get("asset_name"), length, outcome]
    title = f"{row['collection']}, episode {row['episode_index']}"
    if row.get(STOP):
        title += f", frames {row[START]}:{row[STOP]}"
    figure.text(0.008, 0.92, _cut(title, 50), size=13, weight="bold", va="top")
    lines = [_cut(row["language"] or "", 150), _cut("  ·  ".join(str(fact) for fact in facts if fact), 150)]
    figure.text(0.008, 0.58, "\n".join(filter(None, lines)), va="top", linespacing=1.5)
    if row.get("safety_rule"):
        word, colour = {True: ("safe", BLUE), False: ("unsafe", RED), None: ("safety unknown", GREY)}[
            row["safe"]
        ]
        verdict = word + (f": {row['safety_reason']}" if row["safety_reason"] else "")
        figure.text(0.992, 0.9, _cut(verdict, 72), size=10, weight="bold", color=colour, ha="right", va="top")


def _cut(text: str, width: int) -> str:
    return "".join(textwrap.wrap(text, width, max_lines=1, placeholder="...")) if len(text) > width else text


def _draw_strip(
    figure: SubFigure, cameras: list[Footage], heights: list[float], length: int, peak: int | None
) -> None:
    frames = np.unique(np.linspace(0, length - 1, _STRIP_FRAMES).round().astype(int))
    if peak is not None:
        frames[np.abs(frames - peak).argmin()] = peak
    grid = figure.subplots(len(cameras), _STRIP_FRAMES, squeeze=False, height_ratios=heights)
    for camera, axes in zip(cameras, grid, strict=True):
        images = camera.take(frames.tolist())
        for axis, frame, image in zip(axes, frames, images, strict=False):
            axis.imshow(image, cmap="gray" if camera.kind != "depth" else "viridis")
            axis.set(xticks=[], yticks=[])
            axis.spines[:].set(visible=frame == peak, color=INK, linewidth=2.5)
        for axis in axes[len(frames) :]:
            axis.set_axis_off()
        axes[0].set_ylabel(_cut(camera.name, 22), size=8)
    for axis, frame in zip(grid[0], frames, strict=False):
        at_peak = frame == peak
        axis.set_title(f"frame {frame}{' (peak)' * int(at_peak)}", weight="bold" if at_peak else "normal")


def _draw_panels(figure: SubFigure, panels: list[Panel], peak: int | None) -> None:
    axes = figure.subplots(len(panels), 1, sharex=True, squeeze=False)[:, 0]
    for axis, panel in zip(axes, panels, strict=True):
        _draw_curves(axis, panel)
        if peak is not None:
            axis.axvline(peak, color=INK, linewidth=0.8, linestyle=":")
        some = f", first {_MOST_CURVES} of {len(panel.curves)} columns" * (len(panel.curves) > _MOST_CURVES)
        axis.set_title(panel.title + some, loc="left", weight="bold")
        axis.grid(axis="y")
        axis.margins(x=0, y=0.1)
        labels = axis.get_legend_handles_labels()[1]
        # A recorder's long names would run into the title, so they stand beside the plot.
        letters = sum(len(label) + 6 for label in labels) + len(panel.title + some)
        if letters > _LEGEND_LETTERS * figure.bbox.width / figure.figure.bbox.width:
            axis.legend(loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.1, borderpad=0)
        else:
            axis.legend(
                loc="lower right", bbox_to_anchor=(1, 1), ncols=len(labels), borderpad=0.3, borderaxespad=0
            ).set_in_layout(False)
    axes[-1].set_xlabel("frame")
    axes[-1].xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))


def _draw_curves(axis: Axes, panel: Panel) -> None:
    for name, curve in list(panel.curves.items())[:_MOST_CURVES]:
        frames, values, _ = thinned(curve)
        drawn = np.pad(np.isfinite(values), 1)
        alone = np.flatnonzero(drawn[1:-1] & ~drawn[:-2] & ~drawn[2:]).tolist()
        steps = "steps-post" if name == "command" else "default"
        (line,) = axis.plot(
            frames,
            values,
            label=_cut(name, 40) or "0",
            drawstyle=steps,
            marker="." * bool(alone),
            markevery=alone or None,
        )
        if (limit := panel.limits.get(name)) is not None:
            colour = RED if len(panel.limits) == 1 else line.get_color()
            axis.axhline(limit, color=colour, linestyle="--", linewidth=1.1, label=f"threshold {limit:.4g}")
            axis.fill_between(
                frames,
                limit,
                values,
                where=values > limit,
                interpolate=True,
                color=RED,
                alpha=0.2,
                linewidth=0,
            )


def _draw_markers(figure: SubFigure, markers: np.ndarray, frame: int) -> None:
    fingers = np.ma.masked_invalid(markers[frame].astype(np.float64))
    shifts = fingers[:, 1] - fingers[:, 0]
    lengths = np.ma.hypot(shifts[..., 0], shifts[..., 1])
    longest = float(lengths.filled(0).max()) or 1.0
    # Shifts of a few pixels would not show at their true length.
    gain = int(np.clip(_ARROW_PIXELS / longest, 1, 20))
    axes = figure.subplots(2, 1, sharex=True, sharey=True)
    for finger, (axis, side) in enumerate(zip(axes, ("Left", "Right"), strict=True)):
        rest = fingers[finger, 0].filled(np.nan).T
        axis.scatter(*rest, s=3, color="#cbd2d9", linewidths=0)
        arrows = axis.quiver(
            *rest,
            *shifts[finger].T,
            lengths[finger],
            angles="xy",
            scale_units="xy",
            scale=1 / gain,
            width=0.007,
            cmap="viridis_r",
            clim=(0, longest),
        )
        axis.set_title(f"{side} finger, frame {frame}", loc="left", weight="bold")
        axis.set(aspect="equal", xticks=[], yticks=[], facecolor="#f7f8fa")
        axis.margins(0.1, 0.13)
        axis.spines[:].set_visible(True)
    axes[0].invert_yaxis()
    label = "marker shift (px)" + (f", arrows \N{MULTIPLICATION SIGN}{gain}" if gain > 1 else "")
    figure.colorbar(arrows, ax=axes, location="bottom", shrink=0.75, aspect=28, pad=0.03, label=label)
