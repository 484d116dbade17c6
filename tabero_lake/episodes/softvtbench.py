"""The numbers that SoftVTBench's openpi training reads. The benchmark's arm is a Panda."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.columns import Column, Rows, floats, following
from tabero_lake.episodes.standard import pose_and_finger
from tabero_lake.physics.kinematics import PANDA_FINGER_TRAVEL

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals


def state_and_actions(episode: Episode, signals: Signals, rows: Rows, binary: bool) -> dict[str, Column]:
    """`state` and `actions`. With `binary`, the gripper's target is one of two widths, by its command."""
    state = pose_and_finger(episode, signals, signals.ee_rotvec)
    targets, meaning = following(state.values), "the next frame's state"
    if binary:
        widths = _two_widths(signals.gripper_command, state.values[:, -1])
        targets[rows.observation, -1] = rows.acted(widths)
        meaning += (
            f", with a gripper of {PANDA_FINGER_TRAVEL} when told to open, else the median closed width"
        )
    return {
        "state": replace(state, values=rows.observed(state.values)),
        "actions": Column(rows.observed(targets), meaning, state.names),
    }


def marker_history(signals: Signals, rows: Rows) -> Column:
    """`tactile_marker_motion`, with both sensors joined along the marker axis."""
    markers = signals.markers
    reference = markers[0, :, 0].reshape(-1, 2)
    current = markers[:, :, 1].reshape(len(markers), -1, 2)
    previous = np.concatenate([current[:1], current[:-1]])
    history = np.stack([np.broadcast_to(reference, current.shape), previous, current], axis=1)
    return floats(rows.observed(history), "reference markers at t = 0, current at t - 1 and t")


def _two_widths(command: np.ndarray, finger: np.ndarray) -> np.ndarray:
    closed = command == 0
    closed_width = np.median(finger[closed]) if closed.any() else np.nan
    return np.select([command == 1, closed], [PANDA_FINGER_TRAVEL, closed_width], np.nan)
