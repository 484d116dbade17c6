"""Views of an episode: a stretch of its frames, perhaps at a lower rate. Nothing is rewritten.

A frame of a view shows one recorded frame, and stands for an interval of recorded actions and rewards.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes.motion import Motion, cells_of
from tabero_lake.episodes.signals import PER_FRAME
from tabero_lake.errors import warn

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals

# The columns of a selection's table that say how an episode is viewed. They are missing for a whole one.
START, STOP, RECORDED_FPS = "recorded_start", "recorded_stop", "recorded_fps"
ORIGIN, IDLE_FROM = "resampled_from", "idle_from"
# Rates measured from clock times scatter; within this ratio they are one rate.
SAME_RATE = 1.01
_COMMANDS, _OUTCOMES = ("action", "action_target", "gripper_command"), ("reward", "terminal")


def step_between(recorded_fps: float, fps: float) -> float:
    """Recorded frames for each resampled one."""
    step = recorded_fps / fps
    return round(step) if round(step) / SAME_RATE <= step <= round(step) * SAME_RATE else step


def on_grid(origin: Any, step: Any, ticks: Any) -> np.ndarray:
    """The recorded frames that lie nearest to these ticks of a slower clock."""
    return origin + np.floor(ticks * step + 0.5).astype(np.int64)


@dataclass(frozen=True)
class Cut:
    """The recorded frames from `start` up to `stop` that lie on a grid: one in `step`, counted from `origin`."""

    COLUMNS = (START, STOP, RECORDED_FPS, ORIGIN, IDLE_FROM)

    start: int
    stop: int
    step: float = 1
    origin: int = 0
    idle_from: int | None = None  # nothing moves from this recorded frame to the last

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Cut | None:
        if row.get(START) is None:
            return None
        step = step_between(row[RECORDED_FPS], row["fps"]) if row.get(RECORDED_FPS) else 1
        return cls(row[START], row[STOP], step, row.get(ORIGIN) or 0, row.get(IDLE_FROM))

    @property
    def first_tick(self) -> int:
        return round((self.start - self.origin) / self.step)

    @cached_property
    def frames(self) -> np.ndarray:
        """The recorded frame behind each frame of the view."""
        ticks = np.arange(self.first_tick, math.ceil((self.stop - self.origin) / self.step))
        frames = on_grid(self.origin, self.step, ticks)
        return frames[frames < self.stop]

    @property
    def ends_at_rest(self) -> bool:
        return self.stop == self.idle_from

    def narrowed(self, start: int, stop: int) -> Cut:
        """Its own frames from `start` up to `stop`."""
        end = self.stop if stop == len(self.frames) else int(self.frames[stop])
        return replace(self, start=int(self.frames[start]), stop=end)

    def edges(self, timing: str) -> np.ndarray:
        """Frame j stands for the recorded actions from edges[j] up to edges[j + 1].

        They lead from its observation to the next, or, where a recorder observes after acting, to its own.
        """
        if timing != "after_action":
            return np.append(self.frames, self.stop)
        tick = self.first_tick
        before = on_grid(self.origin, self.step, tick - 1) if tick else self.start - 1
        return np.append(before, self.frames) + 1

    def __str__(self) -> str:
        return f"{self.start}:{self.stop}" + (f":{self.step:g}" if self.step != 1 else "")


class CutSignals:
    """The signals of a view. They are read from the whole episode, since some need its other frames."""

    def __init__(self, whole: Signals, cut: Cut) -> None:
        self._whole, self._cut = whole, cut

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._whole, name)
        if name == "cameras":
            return {key: replace(camera, rows=self._cut.frames) for key, camera in found.items()}
        if name == "arms":
            return {key: CutSignals(arm, self._cut) for key, arm in found.items()}
        if name == "each_arm":
            return [CutSignals(arm, self._cut) for arm in found]
        if name not in PER_FRAME:
            return found
        if name == "action" and self._cut.step != 1:
            return Motion(self._whole).merged(found, cells_of(self._whole, name), self._edges)
        if isinstance(found, tuple):
            return tuple(self._merged(name, part) for part in found)
        return self._merged(name, found)

    @property
    def _edges(self) -> np.ndarray:
        return self._cut.edges(self._whole.observation_timing)

    def _merged(self, signal: str, values: Any) -> Any:
        """A row for each frame of the view, from a signal's recorded rows."""
        if signal in _OUTCOMES:
            # The episode's outcome is often written on its very last frame, which a view may not show.
            rows = values[: None if self._cut.ends_at_rest else self._cut.stop]
            return (np.add if signal == "reward" else np.logical_or).reduceat(rows, self._edges[:-1])
        return values[self._edges[1:] - 1 if signal in _COMMANDS else self._cut.frames]


def merging_signals(episode: Episode, name: str) -> list[str]:
    """The signals in a recorded field that a view does not simply pick."""
    cut = episode.cut
    if not cut or (cut.step == 1 and not cut.ends_at_rest):
        return []
    signals = episode.whole.signals
    found = [signal for signal in _OUTCOMES if signals.field_of(signal) == name]
    if cut.step == 1:
        return found
    motion, path = Motion(signals), episode.fields[name].path
    if "action" in name.lower() and not any(field == path for field, _ in motion.actions):
        warn(f"resampling picks rows of {name}, which is wrong for deltas; signal.action combines them")
    return found + ["action"] * any(field == path for field, _ in motion.commands)


def merged_field(episode: Episode, name: str) -> np.ndarray | None:
    """A field that holds commands or outcomes, combined as its signals are. None for any other field."""
    if not (merging := merging_signals(episode, name)):
        return None
    assert episode.cut
    whole, path = episode.whole.signals, episode.fields[name].path
    signals, recorded = CutSignals(whole, episode.cut), episode.whole.read(name)
    rows = recorded.reshape(len(recorded), -1)
    merged = rows[episode.cut.frames]
    for signal in merging:
        if signal == "action":
            motion = Motion(whole)
            cells = sorted(cell for cell in motion.commands if cell[0] == path)
            columns = [column for _, column in cells]
            merged[:, columns] = motion.merged(rows[:, columns], cells, signals._edges)
        else:
            columns = [column for _, column in cells_of(whole, signal)]
            merged[:, columns] = signals._merged(signal, rows[:, columns])
    return merged.reshape(-1, *recorded.shape[1:])
