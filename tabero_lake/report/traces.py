"""Puts a name's rows on the axis of the frames, at their own rate, and thins them for drawing."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tabero_lake.physics.agreement import stalls

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track

COLUMNS = 1500  # no plot is much wider, in pixels


class Trace(NamedTuple):
    """A row for each frame, or a stream's rows with their places in frames: 3.5 is midway from frame 3 to 4."""

    values: np.ndarray
    at: np.ndarray | None = None
    gaps: np.ndarray = np.zeros(0, int)  # the rows that follow one

    @property
    def places(self) -> np.ndarray:
        return np.arange(len(self.values)) if self.at is None else self.at

    def of(self, values: np.ndarray) -> Trace:
        return self._replace(values=values)

    def columns(self, names: list[str]) -> dict[str, Trace]:
        columns = self.values.reshape(len(self.values), len(names)).T
        return dict(zip(names, map(self.of, columns), strict=True))


def trace(episode: Track, name: str) -> Trace:
    if not episode.recipe(name).streams:
        return Trace(episode[name])
    times, values = episode.stream(name)
    if (np.diff(times) < 0).any():
        order = np.argsort(times, kind="stable")
        times, values = times[order], values[order]
    ticks = np.maximum.accumulate(episode.times)
    ticks = np.append(
        ticks, ticks[-1] + (np.median(np.diff(ticks)) if len(ticks) > 1 else 1 / (episode.row["fps"] or 1))
    )
    # Rows outside all frames stand at that end, since `safety` counts their peaks too.
    at = np.interp(times, ticks, np.arange(len(ticks)))
    return Trace(values, at, np.flatnonzero(stalls(np.diff(times))) + 1)


def thinned(curve: Trace) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places and values of each pixel column's lowest and highest row, with NaN where the line must break.

    The third array has the places of values that are not finite, one for each column.
    """
    at, values = curve.places, curve.values.astype(float)
    width, finite = max(1, at.max(initial=0)) / COLUMNS, np.isfinite(values)
    gaps = curve.gaps[at[curve.gaps] - at[curve.gaps - 1] >= width]
    rows = np.arange(len(values))
    if len(rows) > 2 * COLUMNS:
        starts = np.flatnonzero(np.diff(at // width, prepend=-1))
        kept = [0, len(rows) - 1, *gaps, *(gaps - 1)]
        low, high = np.where(finite, values, np.inf), np.where(finite, values, -np.inf)
        for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
            own = slice(start, stop)
            kept += [start + low[own].argmin(), start + high[own].argmax()]
            kept += [start + finite[own].argmin()] * (not finite[own].all())
        rows = np.unique(kept)
    breaks = rows.searchsorted(gaps)
    places = np.insert(at[rows].astype(float), breaks, at[gaps])
    return (
        places,
        np.insert(np.where(finite[rows], values[rows], np.nan), breaks, np.nan),
        at[rows[~finite[rows]]],
    )
