"""Draws a graph by task and phase. Of a large one, only some evenly spaced demos are read."""

from __future__ import annotations

from os.path import commonprefix
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from tabero_lake.graph.constants import ALIGN, SIBLING
from tabero_lake.runtime.style import BLUE, GREEN, GREY, ORANGE, PINK, Picture, styled

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from tabero_lake.graph.contents import Contents

_MOST_TASKS = 20
_MOST_DEMOS = 120
_MOST_EDGES = 250
_LABEL_CHARACTERS = 40


def draw_graph(graph: Contents) -> Picture:
    """A lane of demos for each task, beside the same nodes on their two principal axes."""
    nodes = graph.nodes
    task_of = nodes.take("task_id", nodes.demo_ptr[:-1])
    tasks = _spaced(np.unique(task_of), _MOST_TASKS)
    lanes = [_spaced(np.flatnonzero(task_of == task), _MOST_DEMOS // len(tasks)) for task in tasks]
    demos = np.concatenate(lanes)
    shown = np.concatenate([np.arange(*nodes.demo_ptr[demo : demo + 2]) for demo in demos])
    strand = demos.searchsorted(nodes.take("owner", shown))
    height = np.concatenate(
        [number + np.linspace(-0.5, 0.5, len(lane) + 2)[1:-1] * 0.9 for number, lane in enumerate(lanes)]
    )
    places = np.column_stack([nodes.take("phase", shown), height[strand]])

    with styled():
        figure = Picture(figsize=(13, 7), layout="constrained")
        panels = figure.subplot_mosaic("LT;LP", width_ratios=(2, 1))
        _draw_lanes(panels["L"], graph, shown, places)
        labels = _labels(nodes.task_names[tasks].tolist())
        panels["L"].set_yticks(
            range(len(tasks)), [f"{task}: {text}" for task, text in zip(tasks, labels, strict=True)]
        )

        x, y = _flattened(nodes.take("embedding" if graph.embedding else "q", shown)).T
        lane = tasks.searchsorted(task_of[demos])[strand]
        colours = 10 if len(tasks) <= 10 else 20
        dots = panels["T"].scatter(x, y, c=lane, s=3, cmap=f"tab{colours}", vmin=-0.5, vmax=colours - 0.5)
        bar = figure.colorbar(dots, label="Task", boundaries=np.arange(len(tasks) + 1) - 0.5)
        bar.set_ticks(range(len(tasks)), labels=[str(task) for task in tasks])
        figure.colorbar(panels["P"].scatter(x, y, c=places[:, 0], s=3, vmin=0, vmax=1), label="Phase")
        for panel in "TP":
            panels[panel].locator_params(nbins=4)
        space = ", ".join(graph.embedding.widths) if graph.embedding else "the joints"
        panels["T"].set_title(f"The two principal axes of {_shortened(space)}")
        figure.suptitle(
            f"Graph {graph.name!r}: {len(demos):,} of {len(task_of):,} demos, in {len(tasks):,} of "
            f"{len(nodes.task_names):,} tasks"
        )
    return figure


def _draw_lanes(axes: Axes, graph: Contents, shown: np.ndarray, places: np.ndarray) -> None:
    edges = graph.edges
    starts, stops = edges.take("indptr", shown), edges.take("indptr", shown + 1)
    rows = np.concatenate([np.arange(start, stop) for start, stop in zip(starts, stops, strict=True)])
    src, dst, rel = (edges.take(name, rows) for name in ("src", "dst", "rel"))
    legend = [Line2D([], [], color=BLUE, marker="o", linestyle="", label="open")]
    legend += [Line2D([], [], color=ORANGE, marker="o", linestyle="", label="closed")]
    for label, chosen, colour, most in (
        ("next", rel == 0, GREY, len(rows)),
        ("some sibling edges", rel == SIBLING, GREEN, _MOST_EDGES),
        ("some align edges", rel == ALIGN, PINK, _MOST_EDGES),
    ):
        if len(some := _spaced(np.flatnonzero(chosen & np.isin(src, shown)), most)):
            ends = np.stack([places[shown.searchsorted(end[some])] for end in (src, dst)], axis=1)
            axes.add_collection(
                LineCollection(list(ends), colors=colour, linewidths=0.5, alpha=0.6, zorder=1)
            )
            legend.append(Line2D([], [], color=colour, label=label))
    axes.scatter(places[:, 0], places[:, 1], c=np.where(graph.nodes.take("grip", shown), ORANGE, BLUE), s=3)
    axes.set(xlabel="Phase", xlim=(-0.01, 1.01), ylim=(places[:, 1].max() + 0.2, places[:, 1].min() - 0.2))
    axes.legend(handles=legend, ncols=len(legend), loc="lower center", bbox_to_anchor=(0.5, 1))


def _spaced(values: np.ndarray, most: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).round().astype(int)]


def _flattened(points: np.ndarray) -> np.ndarray:
    centred = points - points.mean(axis=0, dtype=np.float64)
    flat = centred @ np.linalg.svd(_spaced(centred, 1000), full_matrices=False)[2][:2].T
    return np.pad(flat, ((0, 0), (0, 2 - flat.shape[1])))


def _labels(names: list[str]) -> list[str]:
    """Long names lose the words that all of them start with."""
    shared = max(map(commonprefix(names).rfind, " _")) + 1 if len(names) > 1 else 0  # noqa: RUF071 (no paths)
    return [_shortened(name[shared:] if len(name) > _LABEL_CHARACTERS else name) for name in names]


def _shortened(text: str) -> str:
    return text if len(text) <= _LABEL_CHARACTERS else f"{text[: _LABEL_CHARACTERS - 1]}…"
