"""Reads, on a worker, the few signals of an episode that a graph keeps."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.features import read_alike
from tabero_lake.errors import Unsupported, unknown_name
from tabero_lake.graph.grip import grip_flag
from tabero_lake.graph.nodes import ACTION_WIDTH, POSE_WIDTH, Trajectory
from tabero_lake.physics.kinematics import PANDA_FINGER_TRAVEL
from tabero_lake.recipes.signals import signal as signal_recipe

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track
    from tabero_lake.graph.design import Design
    from tabero_lake.graph.embedding import Embedding


def read_trajectory(
    episode: Track, design: Design, embedding: Embedding | None, views: bool
) -> tuple[Trajectory | None, str]:
    """Without a trajectory, the text says why the demo is left out. With one, why its gripper is unknown."""
    if (frames := episode.num_frames) < 2:
        return None, f"{episode.label} has {frames} frame{'s' * (frames != 1)}; a demo needs 2"
    signals = episode.signals
    try:
        arms = _chosen_arms(episode, signals, design.arm)
        q = _joints(episode, arms, needed=not embedding)
        grippers = [_gripper(episode, arm, design.constants.grip_open_thr) for arm in arms]
        points = embedding(read_alike(episode, embedding.widths)) if embedding else None
    except Unsupported as error:
        return None, str(error)

    grip, releases, note = np.zeros(frames, np.uint8), np.zeros(frames, np.int32), ""
    for arm, gripper in zip(arms, grippers, strict=True):
        if gripper:
            measured, commanded = gripper
            grip |= measured
            releases[1:] += commanded[1:] < commanded[:-1]
        elif not arm.no_gripper:
            note = (
                f"{episode.label} has no known gripper; if it has one, name its field with "
                f"`tabero-lake signals {episode.collection}`"
            )

    ee = np.full((frames, POSE_WIDTH), np.nan, np.float32)
    a = np.full((frames, ACTION_WIDTH), np.nan, np.float32)
    own = arms[0] if len(arms) == 1 else signals
    for target, signal in ((ee[:, :3], "ee_position"), (ee[:, 3:], "ee_rotvec"), (a, "action")):
        if (values := _optional(own, signal)) is not None:
            target[:, : values.shape[1]] = _single(values[:, : target.shape[1]])
    return Trajectory(
        q, grip, releases.cumsum(), ee, a, points, episode.recorded_frames if views else None
    ), note


def note_signals(episode: Track, design: Design) -> None:
    """Have the episode note all that `read_trajectory` relies on, without reading a value."""
    signals = episode.signals
    kept = ("joints", "fingers", "gripper_opening", "gripper_command", "ee_position", "ee_rotvec", "action")
    for holder, name in product((signals, *signals.arms.values()), kept):
        with suppress(Unsupported):
            signal_recipe(holder, name)
    for name in design.on:
        with suppress(Unsupported):
            episode.recipe(name)


def _chosen_arms(episode: Track, signals: Signals, name: str | None) -> list[Signals]:
    """In order of name, so that all recorders put the same arm's joints first."""
    if name is None:
        return sorted(signals.each_arm, key=lambda arm: arm.arm)
    if name not in signals.arms:
        raise Unsupported(f"{episode.label}: {unknown_name('arm', str(name), signals.arms)}")
    return [signals.arms[name]]


def _joints(episode: Track, arms: Sequence[Signals], needed: bool) -> np.ndarray:
    parts = [np.empty((episode.num_frames, 0), np.float32)]
    for arm in arms:
        if needed or arm.has("joints"):
            parts.append(_single(arm.joints))
            if not (finite := np.isfinite(parts[-1]).all(axis=1)).all():
                raise Unsupported(
                    f"{episode.label}: {arm.field_of('joints')} is not finite at frame {finite.argmin()}"
                )
    return np.hstack(parts)


def _gripper(episode: Track, arm: Signals, threshold: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Where it is closed, as measured and as commanded; each stands in for the other. None if there is none."""
    measured = commanded = None
    if (command := _finite(arm, "gripper_command")) is not None:
        commanded = grip_flag(close_command=1 - command)
    # The threshold is a finger's position on this travel. For any other gripper it is that share of its opening.
    from_fingers = arm.field_of("gripper_opening") == arm.field_of("fingers")
    if from_fingers and arm.finger_travel == PANDA_FINGER_TRAVEL:
        if (fingers := _finite(arm, "fingers")) is not None:
            measured = grip_flag(fingers, threshold=threshold)
    elif (opening := _finite(arm, "gripper_opening")) is not None:
        measured = grip_flag(opening=opening, threshold=threshold)
    if known := [flags for flags in (measured, commanded) if flags is not None]:
        return known[0], known[-1]
    if field := arm.field_of("gripper_opening") or arm.field_of("gripper_command"):
        raise Unsupported(f"{episode.label}: {field} does not hold a finite gripper state for each frame")
    return None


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
