"""The options that both formats share, checked before any work starts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from tabero_lake.episodes.track import Track
from tabero_lake.errors import UsageError, unknown_name
from tabero_lake.model.text import listed
from tabero_lake.recipes.pictures import Fit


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
    cut_to_videos: bool
    leave_out: tuple[str, ...]

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From the arguments of an export's method, in any of the forms that it takes them."""
        cameras, fps = given["cameras"], given["fps"]
        if not isinstance(cameras, bool):
            cameras = dict(cameras) if isinstance(cameras, Mapping) else tuple(dict.fromkeys(listed(cameras)))
        tidied = {"cameras": cameras, "fps": None if fps is None else float(fps)}
        tidied |= {
            **{name: tuple(dict.fromkeys(listed(given[name]))) for name in ("include", "leave_out")},
            "image_size": Fit.of(given["image_size"]).size,
        }
        return cls(**{field.name: given[field.name] for field in fields(cls)} | tidied)

    def __post_init__(self) -> None:
        check_choice("alignment", self.align, ("recorded", "pre-action"))
        if self.fps is not None and not (math.isfinite(self.fps) and 0.001 <= self.fps <= 10_000):
            raise UsageError(f"--fps must be a rate from 0.001 to 10000; found {self.fps}")
        if self.task is not None and not self.task.strip():
            raise UsageError("--task must not be empty")

    def includes(self, name: str) -> bool:
        return any(one.rpartition("=")[2].strip("/").replace("/", ".") == name for one in self.include)

    def shifts(self, episode: Track) -> bool:
        """Whether each observation is paired with the next action, which costs the episode a frame."""
        return self.align == "pre-action" and episode.after_action


def check_choice(kind: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise UsageError(unknown_name(kind, str(value), choices))
