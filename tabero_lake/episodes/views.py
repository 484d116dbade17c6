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

from tabero_lake.errors import Unsupported, warn
from tabero_lake.model.bindings import Binding
from tabero_lake.physics.rotations import from_rotvec

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals

# The columns of a selection's table that say how an episode is viewed. They are missing for a whole one.
START, STOP, RECORDED_FPS = "recorded_start", "recorded_stop", "recorded_fps"
ORIGIN, IDLE_FROM = "resampled_from", "idle_from"
# Rates measured from clock times scatter; within this ratio they are one rate.
SAME_RATE = 1.01
_NOT_PER_FRAME = ("bindings", "has", "field_of", "observation_timing", "open_from", "action_kind")
_COMMANDS, _OUTCOMES = ("action", "gripper_command"), ("reward", "terminal")
_RADIANS = {"libero_delta": 0.5, "ik_rel": 1.0}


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
        if name in _NOT_PER_FRAME:
            return found
        if isinstance(found, tuple):
            return tuple(self.merged(name, part) for part in found)
        return self.merged(name, found)

    def merged(self, signal: str, values: Any) -> Any:
        """A row for each frame of the view, from a signal's recorded rows."""
        edges = self._cut.edges(self._whole.observation_timing)
        if signal in _OUTCOMES:
            # The episode's outcome is often written on its very last frame, which a view may not show.
            rows = values[: None if self._cut.ends_at_rest else self._cut.stop]
            return (np.add if signal == "reward" else np.logical_or).reduceat(rows, edges[:-1])
        if signal == "action" and self._cut.step != 1:
            return self._action(values, edges)
        return values[edges[1:] - 1 if signal in (*_COMMANDS, "action_target") else self._cut.frames]

    def _action(self, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
        kind, merged = self._whole.action_kind, values[edges[1:] - 1]
        if kind == "unknown":
            raise Unsupported(
                f"{self._whole._episode.label}: {self._whole.field_of('action')} cannot be resampled, as it is not known to "
                "hold targets or deltas; say which with `tabero-lake signals NAME --set action=FIELD:KIND`"
            )
        if kind in _RADIANS:
            merged[:, :3] = np.add.reduceat(values[: edges[-1], :3], edges[:-1], dtype=float)
            merged[:, 3:6] = _composed(values[:, 3:6] * _RADIANS[kind], edges) / _RADIANS[kind]
        return merged


def _composed(turns: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Each interval's axis-angle turns about the world's axes, as one turn."""
    finite = np.isfinite(turns).all(axis=1)
    total = from_rotvec(np.zeros((len(edges) - 1, 3)))
    for offset in range(np.diff(edges).max()):
        rows = np.minimum(edges[:-1] + offset, len(turns) - 1)
        inside = (edges[:-1] + offset < edges[1:]) & finite[rows]
        total = from_rotvec(np.where(inside[:, None], turns[rows], 0)) * total
    sound = np.logical_and.reduceat(finite[: edges[-1]], edges[:-1])
    return np.where(sound[:, None], total.as_rotvec(), np.nan)


def merging_signals(episode: Episode, name: str) -> list[str]:
    """The signals in a recorded field that a view does not simply pick."""
    cut = episode.cut
    if not cut or (cut.step == 1 and not cut.ends_at_rest):
        return []
    signals = episode.whole.signals
    merging = (*_COMMANDS, *_OUTCOMES) if cut.step != 1 else _OUTCOMES
    found = [signal for signal in merging if signals.field_of(signal) == name]
    if "action" not in found and cut.step != 1 and "action" in name.lower():
        warn(
            f"resampling picks rows of {name}, which is wrong if they are deltas; signal.action combines them"
        )
    return found


def merged_field(episode: Episode, name: str) -> np.ndarray | None:
    """A field that holds actions or outcomes, combined as its signals are. None for any other field."""
    if not (merging := merging_signals(episode, name)):
        return None
    assert episode.cut
    whole = episode.whole
    signals, recorded = CutSignals(whole.signals, episode.cut), whole.read(name)
    rows = recorded.reshape(len(recorded), 1) if recorded.ndim == 1 else recorded
    merged = rows[episode.cut.frames]
    for signal in merging:
        binding = signals.bindings[signal]
        assert isinstance(binding, Binding)
        columns = binding.columns or slice(None)
        merged[..., columns] = signals.merged(signal, rows[..., columns])
    return merged.reshape(-1, *recorded.shape[1:])
