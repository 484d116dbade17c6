"""Reads, on a worker, the few signals of an episode that a graph keeps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.errors import MissingSignal, Unsupported
from tabero_lake.graph.grip import grip_flag
from tabero_lake.graph.nodes import ACTION_WIDTH, POSE_WIDTH, Trajectory

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals


@dataclass(frozen=True)
class Reading:
    """Without a trajectory, `note` says why the demo is left out. With one, why its gripper is unknown."""

    trajectory: Trajectory | None
    note: str = ""


def read_all(episodes: Sequence[Episode], threshold: float) -> list[Reading]:
    return [_read(episode, threshold) for episode in episodes]


def _read(episode: Episode, threshold: float) -> Reading:
    if (frames := episode.num_frames) < 2:
        return Reading(None, f"{episode.label} has {frames} frame{'s' * (frames != 1)}; a demo needs 2")
    signals = episode.signals
    try:
        q = _single(signals.joints)
    except MissingSignal as error:
        return Reading(None, str(error))
    if not (finite := np.isfinite(q).all(axis=1)).all():
        field = signals.field_of("joints")
        return Reading(None, f"{episode.label}: {field} is not finite at frame {finite.argmin()}")

    commanded, note = None, ""
    if (command := _finite(signals, "gripper_command")) is not None:
        commanded = grip_flag(close_command=1 - command)
    from_fingers = signals.field_of("gripper_opening") == signals.field_of("fingers")
    if from_fingers and (fingers := _finite(signals, "fingers")) is not None:
        grip = grip_flag(fingers, threshold=threshold)
    elif not from_fingers and (opening := _finite(signals, "gripper_opening")) is not None:
        grip = grip_flag(opening=opening, threshold=threshold)
    elif commanded is not None:
        grip = commanded
    elif field := signals.field_of("gripper_opening") or signals.field_of("gripper_command"):
        return Reading(None, f"{episode.label}: {field} does not hold a finite gripper state for each frame")
    else:
        grip = np.zeros(frames, np.uint8)
        note = (
            f"{episode.label} has no known gripper; if it has one, name its field with "
            f"`tabero-lake signals {episode.collection}`"
        )
    closed = grip if commanded is None else commanded
    stage = np.append(0, closed[1:] < closed[:-1]).cumsum(dtype=np.int32)

    ee = np.full((frames, POSE_WIDTH), np.nan, np.float32)
    a = np.full((frames, ACTION_WIDTH), np.nan, np.float32)
    for target, signal in ((ee[:, :3], "ee_position"), (ee[:, 3:], "ee_rotvec"), (a, "action")):
        if (values := _optional(signals, signal)) is not None:
            target[:, : values.shape[1]] = _single(values[:, : target.shape[1]])
    return Reading(Trajectory(q, grip, stage, ee, a), note)


def _single(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


def _optional(signals: Signals, name: str) -> np.ndarray | None:
    try:
        return getattr(signals, name)
    except Unsupported:
        return None


def _finite(signals: Signals, name: str) -> np.ndarray | None:
    values = _optional(signals, name)
    return values if values is not None and np.isfinite(values).all() else None
