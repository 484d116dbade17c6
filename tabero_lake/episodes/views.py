"""Views of an episode: a stretch of its frames, perhaps at a lower rate. Nothing is rewritten."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals

# The columns of a selection's table that say how an episode is viewed. They are missing for a whole one.
START, STOP, RECORDED_FPS = "recorded_start", "recorded_stop", "recorded_fps"
_NOT_PER_FRAME = ("bindings", "has", "field_of", "observation_timing", "open_from", "action_kind")


@dataclass(frozen=True)
class Cut:
    """Recorded frames from `start` up to `stop`, of which one in `step` is kept."""

    COLUMNS = (START, STOP, RECORDED_FPS)

    start: int
    stop: int
    step: float = 1.0

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Cut | None:
        if row.get(START) is None:
            return None
        return cls(row[START], row[STOP], row[RECORDED_FPS] / row["fps"] if row.get(RECORDED_FPS) else 1.0)

    @cached_property
    def frames(self) -> np.ndarray:
        """The recorded frame behind each frame of the view."""
        frames = self.start + np.round(np.arange(0, self.stop - self.start, self.step)).astype(np.int64)
        return frames[frames < self.stop]

    def __str__(self) -> str:
        return f"{self.start}:{self.stop}" + (f":{self.step:g}" if self.step != 1 else "")


class CutSignals:
    """The signals of a view. They are read from the whole episode, since some need its other frames."""

    def __init__(self, whole: Signals, cut: Cut) -> None:
        self._whole, self._cut = whole, cut

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found, frames = getattr(self._whole, name), self._cut.frames
        if name == "cameras":
            return {key: replace(camera, rows=frames) for key, camera in found.items()}
        if name in _NOT_PER_FRAME:
            return found
        return tuple(part[frames] for part in found) if isinstance(found, tuple) else found[frames]
