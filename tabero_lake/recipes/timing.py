"""Runs recipes at any times of one whole recording, so that each stream is read at its own rate."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabero_lake.model.clocks import SECOND, Clock, Ticks
from tabero_lake.model.views import Frames
from tabero_lake.recipes.recipe import Input, Recipe, called


class Moments(NamedTuple):
    """Some times. Where they are those of a clock's `rows`, rows that share a time stay apart."""

    times: np.ndarray
    clock: Clock | None = None
    rows: np.ndarray | None = None

    def later(self, by: int) -> Moments:
        return self._replace(times=self.times + by)


class Timed:
    """A subclass says where the times and the rows lie."""

    @property
    def ticks(self) -> Ticks:
        """Of the recorded frames."""
        raise NotImplementedError

    def ticks_of(self, leaf: Recipe) -> Ticks:
        raise NotImplementedError

    def stream_rows(self, leaf: Recipe, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def rows(self, recipe: Recipe, frames: Frames) -> np.ndarray:
        raise NotImplementedError

    @property
    def period(self) -> int:
        """The usual time from one recorded frame to the next."""
        steps = np.diff(self.ticks.ascending[:1024])
        return int(np.median(steps)) if len(steps) else SECOND

    def moments(self, recipe: Recipe, origin: str = "") -> Moments:
        """Each row of its streams, or of the one `origin`, as recorded, and at the time that it tells of."""
        clocks = {
            (leaf.clock, leaf.delay, lag): leaf for leaf, lag in recipe.streams if origin in ("", leaf.name)
        }
        each = [
            self.ticks_of(leaf).times - delay - (lag and lag * self.period)
            for (_, delay, lag), leaf in clocks.items()
        ]
        if len(each) == 1:
            return Moments(each[0], next(iter(clocks))[0], np.arange(len(each[0])))
        # Whenever one of them speaks, once all have.
        times = np.unique(np.concatenate(each))
        times = times[times >= max(own.min() for own in each)]
        return Moments(times, None, np.arange(len(times)))

    def in_order(self, recipe: Recipe, origin: str = "") -> tuple[np.ndarray, np.ndarray]:
        """Its times, ascending, and all its values."""
        times, clock, _ = self.moments(recipe, origin)
        order = np.argsort(times, kind="stable")
        return times[order], self._stepped(recipe, Moments(times[order], clock, order))

    def at(self, recipe: Recipe, moments: Moments) -> np.ndarray:
        """The latest value at or before each moment."""
        if not recipe.streams:
            return self.rows(recipe, self.ticks.latest(moments.times + 2))  # two roundings to a nanosecond
        if not recipe.unwraps:
            return self._stepped(recipe, moments)
        times, values = self.in_order(recipe)
        return values[np.maximum(times.searchsorted(moments.times, "right") - 1, 0)]

    def first_rows(self, need: Input) -> np.ndarray:
        times, clock, rows = self.moments(need.recipe)
        assert rows is not None
        return self.at(need.recipe, Moments(times[: need.first], clock, rows[: need.first]))

    def commands(self, recipe: Recipe, frames: np.ndarray) -> np.ndarray:
        """What was commanded from each of these frames up to the next, as one command."""
        assert recipe.merge
        clocks, origins = {leaf.name: leaf.clock for leaf, _ in recipe.streams}, recipe.merge.origins
        # Each column goes by its own stream. At another's moments, a delta would count again.
        by_clock = {clocks.get(name): name for name in origins or [""]}
        if list(by_clock.values()) == [""]:
            return self._commanded(recipe, frames, "")
        found = {
            clock: self._commanded(recipe, frames, name)
            if clock
            else self._stepped(recipe, Moments(self.ticks.times[frames]))
            for clock, name in by_clock.items()
        }
        merged, *others = found.values()
        for column, name in enumerate(origins if others else ()):
            merged[:, column] = found[clocks.get(name)][:, column]
        return merged

    def _commanded(self, recipe: Recipe, frames: np.ndarray, origin: str) -> np.ndarray:
        assert recipe.merge
        (times, values), starts = (
            self.in_order(recipe, origin),
            self.ticks.times[frames.min() : frames.max() + 2],
        )
        starts = (
            starts
            if frames.max() + 1 < len(self.ticks.times)
            else np.append(starts, starts[-1] + self.period)
        )
        edges = times.searchsorted(np.maximum.accumulate(starts) - self.ticks.slack)
        merged, given = values[np.maximum(edges[1:] - 1, 0)], np.diff(edges) > 0
        if recipe.merge.outcome:
            merged[~given] = 0
        elif recipe.merge.still:
            merged[np.ix_(~given, np.array(recipe.merge.still))] = 0
        # Single commands need no combining, and so no known kind.
        if (np.diff(edges) > 1).any():
            inner = np.append(edges[:-1][given], edges[-1]) - edges[0]
            merged[given] = recipe.merge.function(values[edges[0] : edges[-1]], inner)
        return merged[frames - frames.min()]

    def _stepped(self, recipe: Recipe, moments: Moments) -> np.ndarray:
        if recipe.clock:
            late = recipe.delay + (recipe.lag and recipe.lag * self.period)
            own = moments.rows if moments.clock == recipe.clock else None
            rows = self.ticks_of(recipe).latest(moments.times + late) if own is None else own
            return self.stream_rows(recipe, rows)
        moments = moments.later(recipe.lag * self.period) if recipe.lag else moments
        given = [
            (self.first_rows(each) if each.recipe.streams else self.rows(each.recipe, range(each.first)))
            if each.first
            else self.at(each.recipe, moments)
            for each in recipe.inputs
        ]
        return called(recipe, given, len(moments.times))
