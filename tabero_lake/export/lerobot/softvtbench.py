"""The LeRobot layout `softvtbench`: the features that SoftVTBench's openpi training reads."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.columns import Feature, Rows
from tabero_lake.episodes.softvtbench import marker_history, state_and_actions
from tabero_lake.errors import Unsupported
from tabero_lake.export import fields
from tabero_lake.export.clips import Clip, Pictures
from tabero_lake.export.lerobot.standard import feature_name
from tabero_lake.export.pictures import Shot, convention_of
from tabero_lake.physics.pictures import resize_bilinearly
from tabero_lake.recipes.pictures import Fit

if TYPE_CHECKING:
    from tabero_lake.episodes.footage import Footage
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track
    from tabero_lake.export.lerobot.options import LeRobotOptions

_SIDE, _GRID, _HISTORY = 224, 4, 8
_CELL = _SIDE // _GRID


@dataclass(frozen=True)
class Mosaic:
    """A grid of the last 8 frames of the left sensor and then the right, row by row and oldest first."""

    left: Shot
    right: Shot

    @property
    def feature(self) -> Feature:
        return Feature("rgb", (_SIDE, _SIDE, 3), "uint8")

    @property
    def cameras(self) -> list[Footage]:
        return [self.left.camera, self.right.camera]

    def frames(self) -> Iterator[np.ndarray]:
        history: deque[np.ndarray] = deque(maxlen=_HISTORY)
        for pair in zip(self.left.frames(), self.right.frames(), strict=True):
            cells = np.stack([resize_bilinearly(frame, (_CELL, _CELL)) for frame in pair])
            history.extend([cells] * (1 if history else _HISTORY))
            grid = np.stack(history, axis=1).reshape(_GRID, _GRID, _CELL, _CELL, 3)
            yield grid.swapaxes(1, 2).reshape(_SIDE, _SIDE, 3)


def softvtbench(options: LeRobotOptions, episode: Track) -> Clip:
    signals = episode.signals
    rows = Rows.of(episode, options.align)
    binary = (options.gripper_action or ("binary" if options.vision_only else "measured")) == "binary"
    columns = state_and_actions(signals, rows, binary)

    def view(camera: Footage) -> Shot:
        # The benchmark resizes in this way when it evaluates, so a policy sees the same pictures there.
        fit = Fit((_SIDE, _SIDE), resize=resize_bilinearly)
        return Shot(camera, rows.frames, fit, options.libero_turn and camera.kind == "rgb")

    views = {
        "image": view(_in_slot(episode, signals, "primary")),
        "wrist_image": view(_in_slot(episode, signals, "wrist")),
    }
    pictures: dict[str, Pictures] = dict(views)
    conventions = fields.circumstances(options, episode, signals, rows)
    conventions["state_rotation"] = "axis-angle, with no change of branch"
    if not options.vision_only:
        left, right = _sensor(episode, signals, "left"), _sensor(episode, signals, "right")
        pictures["tactile_image"] = Mosaic(view(left), view(right))
        conventions["tactile_image"] = f"the last {_HISTORY} frames of {left.name}, then of {right.name}"
        columns["tactile_marker_motion"] = marker_history(signals, rows)
    pictures |= fields.included_views(options, episode, rows, {*columns, *pictures}, feature_name)
    columns |= fields.included_columns(options, episode, signals, rows, {*columns, *pictures}, feature_name)
    return Clip(
        len(rows),
        columns,
        pictures,
        conventions | convention_of(views),
    )


def _in_slot(episode: Track, signals: Signals, slot: str) -> Footage:
    for camera in signals.cameras.values():
        if camera.slot == slot and camera.kind == "rgb":
            return camera
    raise Unsupported(f"layout softvtbench needs a {slot} camera; {_cure(episode)}")


def _sensor(episode: Track, signals: Signals, side: str) -> Footage:
    found = [one for one in signals.cameras.values() if one.kind == "tactile" and side in one.name]
    if not found:
        raise Unsupported(
            f"layout softvtbench needs the {side} tactile video; {_cure(episode)}, or use --vision-only"
        )
    # The benchmark trains on the videos with markers, where both kinds were recorded.
    return max(found, key=lambda camera: camera.name.endswith("markers_rgb"))


def _cure(episode: Track) -> str:
    cut = "use --cut-to-videos for videos of the wrong length, or " * (
        episode.row["video_status"] == "wrong_length"
    )
    return f"{cut}select with --where \"video_status = 'ok'\""
