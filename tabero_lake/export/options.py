"""The options that both formats share, checked before any work starts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tabero_lake.errors import UsageError, unknown_name

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode

LARGEST_SIDE = 8192


@dataclass(frozen=True, kw_only=True)
class Options:
    layout: str
    fps: float | None
    task: str | None
    align: str
    include: tuple[str, ...]
    vision_only: bool
    image_size: tuple[int, int] | None
    # True for the usual cameras, False for none, or a choice in the format's own terms.
    cameras: Any
    cut_to_videos: bool = False

    def __post_init__(self) -> None:
        check_choice("alignment", self.align, ("recorded", "pre-action"))
        if self.fps is not None and not (math.isfinite(self.fps) and 0.001 <= self.fps <= 10_000):
            raise UsageError(f"--fps must be a rate from 0.001 to 10000; found {self.fps}")
        if self.task is not None and not self.task.strip():
            raise UsageError("--task must not be empty")

    def shifts(self, episode: Episode) -> bool:
        """Whether each observation is paired with the next action, which costs the episode a frame."""
        return self.align == "pre-action" and episode.signals.observation_timing == "after_action"


def check_choice(kind: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise UsageError(unknown_name(kind, str(value), choices))


def name_list(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def image_size(size: int | Sequence[int] | None) -> tuple[int, int] | None:
    """(height, width) from one side or two."""
    if size is None:
        return None
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(side in range(1, LARGEST_SIDE + 1) for side in sides):
        raise UsageError(f"--image-size is a side, or height and width, of 1 to {LARGEST_SIDE}; found {size}")
    return int(sides[0]), int(sides[1])
