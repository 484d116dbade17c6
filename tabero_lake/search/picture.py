"""Draws a query above its best matches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.features import read_features
from tabero_lake.runtime.style import GREY, Picture, styled

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track
    from tabero_lake.search.matches import Match, Query

_MOST_MATCHES = 8
_MOST_CURVES = 8


def draw_matches(query: Query, matches: Sequence[Match]) -> Picture:
    """A row for each stretch: a panel for each name, and its first and last picture if there is a camera."""
    matches = matches[:_MOST_MATCHES]
    rows = [(query.episode, query.start, query.stop, "Query")]
    rows += [(*match[:3], f"{rank}. Cost {match.cost:.4g}") for rank, match in enumerate(matches, 1)]
    pictures = [_pictures(episode, start, stop) for episode, start, stop, _ in rows]
    ratios = [3] * len(query.features) + [1] * max(map(len, pictures))
    with styled():
        figure = Picture(figsize=(1.6 * sum(ratios) + 0.6, 1.6 * len(rows) + 0.3), layout="constrained")
        grid = figure.subplots(len(rows), len(ratios), squeeze=False, width_ratios=ratios)
        for row, (episode, start, stop, title) in enumerate(rows):
            frames = episode.recorded_frames[start:stop] if episode else np.arange(start, stop)
            for column, (name, wanted) in enumerate(query.features.items()):
                axes = grid[row, column]
                if row and episode:
                    axes.sharey(grid[0, column])
                    stretched = np.linspace(frames[0], frames[-1], len(wanted))
                    axes.plot(stretched, _curves(wanted), color=GREY, linestyle="--", linewidth=0.8)
                    axes.plot(frames, _curves(read_features(episode, name, start, stop)))
                else:
                    axes.plot(frames, _curves(wanted))
                    axes.set_title(
                        name if wanted.shape[1] <= _MOST_CURVES else f"norm of {name}", loc="right"
                    )
            place = f"{episode.collection} episode {episode.index}" if episode else "an array"
            grid[row, 0].set_ylabel(f"{title}\n{place}", fontsize=8)
            _show(grid[row, len(query.features) :], pictures[row])
        figure.supxlabel(
            "Recorded frame. Dashed: the query, stretched evenly to the match's length", fontsize=9
        )
    return figure


def _curves(rows: np.ndarray) -> np.ndarray:
    return rows if rows.shape[1] <= _MOST_CURVES else np.linalg.norm(rows, axis=1)


def _pictures(episode: Track | None, start: int, stop: int) -> list[np.ndarray]:
    cameras = (
        [camera for camera in episode.signals.cameras.values() if camera.kind == "rgb"] if episode else []
    )
    cameras.sort(key=lambda camera: camera.slot != "primary")
    return list(cameras[0].take([start, stop - 1])) if cameras else []


def _show(cells: np.ndarray, pictures: Sequence[np.ndarray]) -> None:
    for axes in cells:
        axes.set_axis_off()
    for axes, picture in zip(cells, pictures, strict=False):
        axes.imshow(picture)
