"""Runs recipes over one recording, as a view shows it, and fetches only the rows that they need."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

import numpy as np

from tabero_lake.errors import LakeError, Unsupported
from tabero_lake.model.clocks import Seconds
from tabero_lake.model.views import Frames, View, as_array
from tabero_lake.recipes.recipe import BadRows, Input, Recipe, called
from tabero_lake.recipes.timing import Moments, Timed


class Evaluation(Timed):
    """A subclass says where the recorded values lie."""

    view: View | None
    length: int  # of the recording

    @property
    def label(self) -> str:
        raise NotImplementedError

    @property
    def whole(self) -> Self:
        """The same without its view."""
        raise NotImplementedError

    @property
    def after_action(self) -> bool:
        raise NotImplementedError

    def fetch(self, leaf: Recipe, recorded: Frames) -> np.ndarray:
        raise NotImplementedError

    def extent(self, leaf: Recipe, commanded: bool = False) -> range:
        """The recorded frames in which it has a value. A stream's commands count for the frame before them."""
        raise NotImplementedError

    @property
    def num_frames(self) -> int:
        return self.view.count if self.view else self.length

    def recorded(self, frames: Frames) -> Frames:
        return self.view.recorded(frames) if self.view else frames

    def rows(self, recipe: Recipe, frames: Frames) -> np.ndarray:
        """A row for each of these frames. Those below 0 are a stretch's history."""
        if recipe.holder:
            return self.fetch(recipe, self.recorded(frames))
        if (view := self.view) and recipe.recorded:
            merges = recipe.merge and (view.step != 1 or (recipe.merge.outcome and view.ends_at_rest))
            if merges and len(frames):
                return self._merged(recipe, view, as_array(frames))
            return self.whole.rows(recipe, view.recorded(frames))
        if recipe.merge and recipe.streams and len(frames):
            try:
                return self.commands(recipe, as_array(frames))
            except BadRows as error:
                raise error.kind(f"{self.label}: {error}") from None
        if not recipe.unwraps or not len(frames):
            return self._computed(recipe, frames)
        frames = as_array(frames)
        values = self._computed(recipe, range(max(0, frames.max()) + 1))
        if (earliest := frames.min()) < 0:
            # Backwards from the first frame, so that its history lies on its own branch.
            values = np.concatenate([values, self._computed(recipe, np.arange(0, earliest - 1, -1))[:0:-1]])
        return values[frames]

    def around(self, need: Input, frames: Frames, exact: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """An input's rows for these frames, and which of them are padding."""
        bounds = range(self.view.earliest if self.view else 0, self.num_frames)
        if exact and len(valued := self.valued(need.recipe)):
            bounds = valued
        if isinstance(need.offsets, Seconds):
            return self._in_seconds(need.recipe, need.offsets, as_array(frames), bounds)

        def read(wanted: np.ndarray) -> np.ndarray:
            distinct, order = np.unique(wanted, return_inverse=True)
            return self.rows(need.recipe, distinct)[order]

        return at_offsets(read, need, as_array(frames), bounds.start, bounds.stop - 1)

    def recorded_at(self, recipe: Recipe, moments: Moments) -> np.ndarray:
        """`at` of the whole recording, whose errors name the episode."""
        try:
            return self.whole.at(recipe, moments)
        except BadRows as error:
            raise error.kind(f"{self.label}: {error}") from error.__cause__

    def _in_seconds(
        self, recipe: Recipe, offsets: Seconds, frames: np.ndarray, bounds: range
    ) -> tuple[np.ndarray, np.ndarray]:
        if recipe.still or (recipe.merge and recipe.merge.outcome):
            raise Unsupported(
                f"{recipe.name} holds changes per step, so its offsets count frames and not seconds"
            )
        whole, times = self.whole, self.ticks.times
        first, last = as_array(self.recorded(np.array([bounds.start, bounds.stop - 1]))).tolist()
        stop = min(self.view.stop, self._recorded_span(recipe).stop) if self.view else last + 1
        low, high = int(times[first]), int(times[stop] if stop < len(times) else times[-1] + whole.period) - 3
        if recipe.streams and not (self.view and self.view.history):
            # A sensor that ran before the first frame has that history too.
            low = min(
                low,
                max(
                    int(self.ticks_of(leaf).ascending[0]) - leaf.delay - lag * whole.period
                    for leaf, lag in recipe.streams
                ),
            )
        wanted = times[as_array(self.recorded(frames))][:, None] + offsets.offsets
        inside = wanted.clip(low, max(low, high))
        rows = self.recorded_at(recipe, Moments(inside.ravel()))
        rows, padded = rows.reshape(*inside.shape, *rows.shape[1:]), (wanted < low - 2) | (wanted > high)
        return (rows[:, 0], padded[:, 0]) if isinstance(offsets.offsets, int) else (rows, padded)

    def valued(self, recipe: Recipe, paired: bool = True) -> range:
        """Its frames, with their history, but for those that a lag leaves without a value.

        Unless it is `paired`, the last frame counts even if no command follows it.
        """
        span, ahead = self._recorded_span(recipe), paired and any(each.ahead for each in recipe.tree)
        if not (view := self.view):
            return range(span.start, span.stop - ahead)
        stop = view.first_from(span.stop) if span.stop < self.length else view.count
        return range(max(view.earliest, view.first_from(span.start)), min(view.count, stop) - ahead)

    def _recorded_span(self, recipe: Recipe, slack: int = 0, commanded: bool = False) -> range:
        commanded = (commanded or bool(recipe.merge)) and bool(recipe.streams)
        if recipe.recorded and recipe.merge and self.view:
            slack = int(np.ceil(self.view.step)) - 1  # the rest of a frame's interval needs values too
        spans = [
            self._recorded_span(each.recipe, slack, commanded)
            for each in recipe.inputs
            if not (each.first or each.guides)
        ]
        spans = [self.extent(recipe, commanded)] if recipe.holder else spans
        start, stop = max(span.start for span in spans), min(span.stop for span in spans)
        if recipe.short:
            stop = min(stop, self.length - 1 - slack)
        if recipe.lag > 0:
            stop -= slack * (not self.after_action)
        elif recipe.lag < 0:
            start += slack * self.after_action
        return range(max(0, start - recipe.lag), min(self.length, stop - recipe.lag))

    def _computed(self, recipe: Recipe, frames: Frames) -> np.ndarray:
        assert recipe.function
        given = [self._input(each, frames, bool(recipe.users)) for each in recipe.inputs]
        try:
            return called(recipe, given, len(frames))
        except BadRows as error:
            raise self._explained(error, frames) from error.__cause__

    def _input(self, need: Input, frames: Frames, exact: bool) -> np.ndarray:
        if need.first and need.recipe.streams:
            return self.whole.first_rows(need)
        if need.first:
            return self.whole.rows(need.recipe, range(min(need.first, self.length)))
        return self.rows(need.recipe, frames) if need.offsets == 0 else self.around(need, frames, exact)[0]

    def _merged(self, recipe: Recipe, view: View, frames: np.ndarray) -> np.ndarray:
        assert recipe.merge
        run = range(frames.min(), frames.max() + 1)
        edges = view.edges(run, self.after_action)
        if recipe.merge.outcome and run.stop == view.count:
            # An episode's outcome is often written on its very last frame, which a view may not show.
            edges[-1] = self.length if view.ends_at_rest else view.stop
        recorded = self.whole.rows(recipe, range(edges[0], edges[-1]))
        try:
            return recipe.merge.function(recorded, edges - edges[0])[frames - run.start]
        except BadRows as error:
            raise self.whole._explained(error, frames) from None

    def _explained(self, error: BadRows, frames: Frames) -> LakeError:
        where = "" if error.row is None else f" at frame {frames[error.row]}"
        return error.kind(f"{self.label}: {error}{where}")


def at_offsets(
    read: Callable[[np.ndarray], np.ndarray],
    need: Input,
    frames: np.ndarray,
    low: int | np.ndarray,
    high: int | np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """An input's rows for these frames, and which of them are padding. `read` gives a new array, and takes
    each frame's wanted frames in a row. Bounds that differ by frame are columns."""
    assert not isinstance(need.offsets, Seconds)
    wanted = frames[:, None] + need.offsets
    inside = np.minimum(np.maximum(wanted, low), high)
    rows, padded = read(inside.ravel()), inside != wanted
    if need.still:
        rows[np.flatnonzero(padded)[:, None], need.still] = 0
    rows = rows.reshape(*inside.shape, *rows.shape[1:])
    return (rows[:, 0], padded[:, 0]) if isinstance(need.offsets, int) else (rows, padded)
