"""The LeRobot layout `softvtbench`: the features that SoftVTBench's openpi training reads."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabero_lake.episodes.columns import Feature, Rows
from tabero_lake.episodes.footage import Footage
from tabero_lake.episodes.signals import Signals
from tabero_lake.episodes.softvtbench import marker_history, state_and_actions
from tabero_lake.episodes.track import Track
from tabero_lake.errors import MissingSignal, Unsupported
from tabero_lake.export import fields
from tabero_lake.export.clips import Clip, Pictures
from tabero_lake.export.lerobot.options import LeRobotOptions
from tabero_lake.export.lerobot.standard import feature_name
from tabero_lake.export.pictures import Shot
from tabero_lake.recipes.softvtbench import CELL, FIT, HISTORY, SIDE, sensor, tiled


@dataclass(frozen=True)
class Mosaic:
    """`signal.tactile_mosaic`, with each frame decoded once."""

    left: Shot
    right: Shot

    @property
    def feature(self) -> Feature:
        return Feature("rgb", (SIDE, SIDE, 3), "uint8")

    @property
    def cameras(self) -> list[Footage]:
        return [self.left.camera, self.right.camera]

    @property
    def source(self) -> dict[str, Any]:
        return {"name": "signal.tactile_mosaic"}

    def frames(self) -> Iterator[np.ndarray]:
        history: deque[np.ndarray] = deque(maxlen=HISTORY)
        for pair in zip(self.left.frames(), self.right.frames(), strict=True):
            history.extend([np.stack([CELL(frame) for frame in pair])] * (1 if history else HISTORY))
            yield tiled(*np.stack(history, axis=1)[:, None])[0]


def softvtbench(options: LeRobotOptions, episode: Track) -> Clip:
    signals = episode.signals
    rows = Rows.of(episode, options.align)
    binary = (options.gripper_action or ("binary" if options.vision_only else "measured")) == "binary"
    columns = state_and_actions(signals, rows, binary)

    def view(camera: Footage) -> Shot:
        return Shot(camera, rows.frames, FIT, options.libero_turn and camera.kind == "rgb")

    pictures: dict[str, Pictures] = {
        "image": view(_in_slot(episode, signals, "primary")),
        "wrist_image": view(_in_slot(episode, signals, "wrist")),
    }
    conventions = {"state_rotation": "axis-angle, with no change of branch"}
    if not options.vision_only:
        left, right = _sensor(episode, signals, "left"), _sensor(episode, signals, "right")
        pictures["tactile_image"] = Mosaic(view(left), view(right))
        conventions["tactile_image"] = f"the last {HISTORY} frames of {left.name}, then of {right.name}"
        columns["tactile_marker_motion"] = marker_history(signals, rows)
    pictures |= fields.included_views(options, rows, {*columns, *pictures}, feature_name)
    return fields.finished(options, rows, columns, pictures, conventions, feature_name)


def _in_slot(episode: Track, signals: Signals, slot: str) -> Footage:
    for camera in signals.cameras.values():
        if camera.slot == slot and camera.kind == "rgb":
            return camera
    raise Unsupported(f"layout softvtbench needs a {slot} camera; {_cure(episode)}")


def _sensor(episode: Track, signals: Signals, side: str) -> Footage:
    try:
        return signals.cameras[sensor(signals, side).name]
    except MissingSignal as error:
        raise Unsupported(f"{error}; {_cure(episode)}, or use --vision-only") from None


def _cure(episode: Track) -> str:
    cut = "use --cut-to-videos for videos of the wrong length, or " * (
        episode.row["video_status"] == "wrong_length"
    )
    return f"{cut}select with --where \"video_status = 'ok'\""
