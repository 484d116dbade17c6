"""The numbers that SoftVTBench's openpi training reads. The benchmark's arm is a Panda."""

from __future__ import annotations

import numpy as np

from tabero_lake.episodes.columns import Column, Rows, floats
from tabero_lake.episodes.signals import Signals
from tabero_lake.physics.kinematics import PANDA_FINGER_TRAVEL
from tabero_lake.recipes.recipe import Input, made, shifted
from tabero_lake.recipes.signals import signal
from tabero_lake.recipes.standard import pose_and_finger


def state_and_actions(signals: Signals, rows: Rows, binary: bool) -> dict[str, Column]:
    """`state` and `actions`. With `binary`, the gripper's target is one of two widths, by its command."""
    state = pose_and_finger(signals, signal(signals, "ee_rotvec"))
    targets, meaning = rows.observed(shifted(state, 1)), "the next frame's state"
    if binary:
        closed = signals.gripper_command == 0
        width = np.median(signals.finger[closed].astype(np.float32)) if closed.any() else np.nan
        command = rows.acted(signal(signals, "gripper_command"))
        targets[:, -1] = np.select([command == 1, command == 0], [PANDA_FINGER_TRAVEL, width], np.nan)
        meaning += (
            f", with a gripper of {PANDA_FINGER_TRAVEL} when told to open, else the median closed width"
        )
    return {
        "state": rows.column(state),
        "actions": Column(targets, meaning, state.labels, about=state.meaning),
    }


def marker_history(signals: Signals, rows: Rows) -> Column:
    """`tactile_marker_motion`, with both sensors joined along the marker axis."""
    markers = signal(signals, "markers")
    reference = rows.episode.take(markers, range(1))[0, :, 0].reshape(-1, 2)
    current = rows.observed(made(markers.name, _current, Input(markers, (-1, 0))))
    history = np.concatenate([np.broadcast_to(reference, current[:, :1].shape), current], axis=1)
    return floats(history, "reference markers at t = 0, current at t - 1 and t")


def _current(markers: np.ndarray) -> np.ndarray:
    return markers[:, :, :, 1].reshape(len(markers), 2, -1, 2)
