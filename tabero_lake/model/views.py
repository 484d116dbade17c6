"""Which frames of a recording are meant. A view is held beside the episode table, and rewrites nothing."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

# The columns that show a view in a selection's table. Only a table that a user brings is read back.
START, STOP, RECORDED_FPS = "recorded_start", "recorded_stop", "recorded_fps"
ORIGIN, IDLE_FROM = "resampled_from", "idle_from"
STRETCH = "recorded_stretch"  # whose labels it has, however it is trimmed; empty for those of the recording
VIEW_COLUMNS = (START, STOP, RECORDED_FPS, ORIGIN, IDLE_FROM, STRETCH)
OF_VIEW = "view."  # before a kind of result, or a derived name: that of a view, or one that a set has gained
# Rates measured from clock times scatter; within this ratio they are one rate.
SAME_RATE = 1.01

# Frame numbers: a run, or any frames in any order.
Frames = range | np.ndarray
Span = tuple[int, int]  # recorded frames, from the first up to the second


def as_array(frames: Frames) -> np.ndarray:
    return np.arange(frames.start, frames.stop) if isinstance(frames, range) else frames


def step_between(recorded_fps: float, fps: float) -> float:
    """Recorded frames for each resampled one."""
    step = recorded_fps / fps
    return round(step) if round(step) / SAME_RATE <= step <= round(step) * SAME_RATE else step


def on_grid(origin: Any, step: Any, ticks: Any) -> np.ndarray:
    """The recorded frames that lie nearest to these ticks of a slower clock."""
    return origin + np.floor(ticks * step + 0.5).astype(np.int64)


@dataclass(frozen=True)
class View:
    """The recorded frames from `start` up to `stop` that lie on a grid: one in `step`, counted from `origin`.

    Each of its frames shows one recorded frame, and stands for an interval of recorded actions and rewards.
    """

    start: int
    stop: int
    origin: int = 0
    rates: tuple[float, float] | None = None  # the recorded one and its own, once it is resampled
    history: int = 0  # the first recorded frame that an offset may reach back to
    idle_from: int | None = None  # nothing moves from this recorded frame to the last
    stretch: Span | None = None  # the recorded frames that count as an episode of their own
    to_videos: bool = False  # it ends with the shortest video, so videos of the wrong length can be used

    @cached_property
    def step(self) -> float:
        return step_between(*self.rates) if self.rates else 1

    @cached_property
    def first_tick(self) -> int:
        return round((self.start - self.origin) / self.step)

    @cached_property
    def count(self) -> int:
        return self.first_from(self.stop)

    @property
    def earliest(self) -> int:
        """The frame, 0 or below, at which its history begins."""
        return min(0, self.first_from(self.history))

    @property
    def ends_at_rest(self) -> bool:
        return self.stop == self.idle_from

    def first_from(self, recorded: int) -> int:
        """The first of its frames that shows this recorded frame or a later one."""
        return math.ceil((recorded - self.origin - 0.5) / self.step) - self.first_tick

    def recorded(self, frames: Frames) -> Frames:
        if self.step == 1 and isinstance(frames, range):
            return range(self.start + frames.start, self.start + frames.stop)
        return on_grid(self.origin, self.step, self.first_tick + as_array(frames))

    def narrowed(self, start: int, stop: int) -> View:
        """Its own frames from `start` up to `stop`."""
        first, end = self.recorded(np.array([start, stop]))
        return replace(self, start=int(first), stop=self.stop if stop == self.count else int(end))

    def as_stretch(self) -> View:
        return replace(self, stretch=(self.start, self.stop))

    def during(self, first: int, end: int) -> View | None:
        """Its frames among these recorded ones, as the stretch that those are in any other view too."""
        start, stop = max(0, self.first_from(first)), min(self.count, self.first_from(end))
        if start >= stop:
            return None
        around = self.stretch or (first, end)
        stretch = max(first, around[0]), min(end, around[1])
        return replace(self.narrowed(start, stop), stop=min(end, self.stop), stretch=stretch)

    def edges(self, frames: range, after_action: bool) -> np.ndarray:
        """The j-th of these frames stands for the recorded actions from edges[j] up to edges[j + 1].

        They lead from its observation to the next, or, where a recorder observes after acting, to its own.
        """
        bounds = np.arange(frames.start, frames.stop + 1)
        if after_action:
            return np.maximum(as_array(self.recorded(bounds - 1)) + 1, min(self.history, self.origin))
        return np.minimum(as_array(self.recorded(bounds)), self.stop)

    def __str__(self) -> str:
        """It names the frames, and so keys the values that are stored for them."""
        offset = f"@{self.origin}" * (self.origin != self.start and self.step % 1 != 0)
        return f"{self.start}:{self.stop}" + (f":{self.step:g}{offset}" if self.step != 1 else "")


def subject(episode_id: str, view: View | None) -> str:
    """What a label is of: an episode, or one stretch of it."""
    return "{}[{}:{}]".format(episode_id, *view.stretch) if view and view.stretch else episode_id


def holding(spans: Iterable[Span], stretch: Span | None) -> list[Span]:
    """Those that hold a stretch, in the order in which it takes their labels: the shortest first."""
    found = [span for span in spans if stretch and span[0] <= stretch[0] and stretch[1] <= span[1]]
    return sorted(found, key=lambda span: (span[1] - span[0], span))
