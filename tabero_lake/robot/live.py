"""Runs recipes over the steps that a robot has taken, and keeps only those that they will need again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tabero_lake.errors import UsageError
from tabero_lake.model.clocks import Ticks
from tabero_lake.model.views import Frames, as_array
from tabero_lake.physics.rotations import beside
from tabero_lake.recipes.evaluation import Evaluation
from tabero_lake.recipes.recipe import Input, Recipe
from tabero_lake.recipes.timing import Moments
from tabero_lake.robot.needs import is_guided

_ENDLESS, _MOST_MISSED = 2**60, 1000


class NotYet(Exception):
    """A row is needed that the robot has not reached."""


@dataclass(frozen=True)
class Memory:
    """What a run has to keep."""

    sources: Mapping[Recipe, str]  # the input behind each leaf
    converters: Mapping[Recipe, Callable[[np.ndarray], np.ndarray]]  # of cameras
    kept: frozenset[Recipe]  # whose rows are computed once
    period: int
    reach: int  # nanoseconds back
    first: Mapping[str, int]  # by input, the rows from the start
    starts: np.ndarray  # pairs of a first rotation, and how the recordings write it


class Live(Evaluation):
    """One run, from its reset."""

    view, length = None, _ENDLESS

    def __init__(self, memory: Memory) -> None:
        self._memory, self.now, self._oldest = memory, -1, 0
        self._times = np.empty(1024, np.int64)
        self._rows: dict[str | Recipe, dict[int, np.ndarray]] = {}
        self._streams: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    @property
    def label(self) -> str:
        return f"step {self.now}"

    @property
    def whole(self) -> Self:
        return self

    @property
    def period(self) -> int:
        return self._memory.period

    @property
    def ticks(self) -> Ticks:
        return Ticks(times := self._times[: self.now + 1], times, None, 1)

    @property
    def after_action(self) -> bool:
        return False

    def add(self, time: int, rows: Mapping[str, np.ndarray], streams: Mapping[str, Any]) -> None:
        """`streams` have their times and their rows since the last step. If it raises, nothing has changed."""
        if self.now >= 0 and time <= self._times[self.now]:
            raise UsageError("the time of a step must come after the last one's; call reset() for a new run")
        last = int(self._times[self.now]) if self.now >= 0 else time
        if (missed := round((time - last) / self.period) - 1) > _MOST_MISSED:
            raise UsageError(f"{missed:,} steps were missed; call reset() for a new run")
        self._streams = self._streams | {
            name: self._extended(name, time, *stream) for name, stream in streams.items()
        }
        # As in the lake, a frame for which nothing came has the latest values.
        for step in range(missed):
            self._append(last + (step + 1) * self.period, {name: self._rows[name][self.now] for name in rows})
        self._append(time, rows)

    def _append(self, time: int, rows: Mapping[str, np.ndarray]) -> None:
        self.now += 1
        self._times = np.resize(self._times, 2 * self.now) if self.now == len(self._times) else self._times
        self._times[self.now] = time
        for name, row in rows.items():
            self._rows.setdefault(name, {})[self.now] = row

    def take_back(self, streams: dict[str, Any]) -> None:
        """The last step, after which these were its `streams`."""
        for rows in self._rows.values():
            rows.pop(self.now, None)
        self._streams, self.now = streams, self.now - 1

    @property
    def streams(self) -> dict[str, Any]:
        return self._streams

    def forget(self) -> None:
        """Whatever no later step can ask for."""
        memory = self._memory
        horizon, steps = int(self._times[self.now]) - memory.reach, memory.reach // memory.period
        while self._oldest < self.now - steps - 1 and self._times[self._oldest + 1] < horizon:
            for name, rows in self._rows.items():
                if self._oldest >= memory.first.get(name, 0):  # type: ignore[arg-type]
                    rows.pop(self._oldest, None)
            self._oldest += 1
        for name, (times, values) in self._streams.items():
            first, start = (
                max(1, memory.first.get(name, 0)),
                times.searchsorted(self._times[self._oldest] - memory.reach) - 1,
            )
            if start > first:
                self._streams[name] = (
                    np.delete(times, np.s_[first:start]),
                    np.delete(values, np.s_[first:start], 0),
                )

    def rows(self, recipe: Recipe, frames: Frames) -> np.ndarray:
        if recipe.given_as:
            return self.fetch(recipe, frames)
        if recipe not in self._memory.kept:
            return super().rows(recipe, frames)
        known, wanted = self._rows.setdefault(recipe, {}), as_array(frames).tolist()
        if recipe.unwraps or is_guided(recipe):
            for frame in range(next(reversed(known), -1) + 1, max(wanted) + 1):
                known[frame] = self._continued(recipe, frame, known.get(frame - 1))
        elif missing := sorted(set(wanted) - known.keys()):
            known.update(zip(missing, super().rows(recipe, np.array(missing)), strict=True))
        return _stacked(known, wanted)

    def at(self, recipe: Recipe, moments: Moments) -> np.ndarray:
        if not (recipe.streams and recipe.unwraps):
            return super().at(recipe, moments)
        # The rows that led to its branch are gone.
        return beside(recipe.unwraps, self._stepped(recipe, moments), self.rows(recipe, np.array([self.now])))

    def first_rows(self, need: Input) -> np.ndarray:
        if len(self.moments(need.recipe).times) < need.first:
            raise NotYet
        return super().first_rows(need)

    def fetch(self, leaf: Recipe, recorded: Frames) -> np.ndarray:
        frames = as_array(recorded)
        if leaf.holder == "frame":
            return frames
        if (frames := np.maximum(frames + leaf.lag * bool(leaf.holder), 0)).max() > self.now:
            raise NotYet
        if (name := self._memory.sources[leaf]) in self._streams:
            if (times := self._times[frames] + leaf.delay).max() > self._times[self.now]:
                raise NotYet
            return self.stream_rows(leaf, self.ticks_of(leaf).latest(times))
        rows = _stacked(self._rows[name], frames.tolist())
        return convert(rows) if (convert := self._memory.converters.get(leaf)) else rows

    def extent(self, leaf: Recipe, commanded: bool = False) -> range:
        if self._memory.sources.get(leaf) not in self._streams:
            return range(_ENDLESS)
        start = int(self.ticks.times.searchsorted(self.ticks_of(leaf).times[0] - leaf.delay - 2))
        return range(start, _ENDLESS)

    def ticks_of(self, leaf: Recipe) -> Ticks:
        if not len(times := self._streams[self._memory.sources[leaf]][0]):
            raise NotYet
        return Ticks(times, times, None, 1)

    def stream_rows(self, leaf: Recipe, rows: np.ndarray) -> np.ndarray:
        values = self._streams[self._memory.sources[leaf]][1][rows]
        return convert(values) if (convert := self._memory.converters.get(leaf)) else values

    def _extended(
        self, name: str, now: int, times: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        earlier = self._streams.get(name, (times[:0], values[:0]))
        times = np.concatenate([earlier[0], times])
        if (np.diff(times) < 0).any() or (times[-1:] > now + self.period).any():
            raise UsageError(
                f"{name} takes the rows since the last step, in order and on the clock of `time`; found times from "
                f"{times[len(earlier[0])] / 1e9:.3f} to {times[-1] / 1e9:.3f} s at {now / 1e9:.3f} s"
            )
        return times, np.concatenate([earlier[1], values])

    def _continued(self, recipe: Recipe, frame: int, last: np.ndarray | None) -> np.ndarray:
        if recipe.unwraps:
            row = self._computed(recipe, np.array([frame]))[0]
            return row if last is None else beside(recipe.unwraps, row, last)
        row = self.rows(recipe.inputs[0].recipe, np.array([frame]))[0]
        return beside("axis_angle", row, usual_start(self._memory.starts, row) if last is None else last)


def usual_start(starts: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    return starts[np.linalg.norm(starts[:, 0] - rotation, axis=1).argmin(), 1]


def _stacked(rows: Mapping[int, np.ndarray], frames: Iterable[int]) -> np.ndarray:
    return np.array([rows[frame] for frame in frames])
