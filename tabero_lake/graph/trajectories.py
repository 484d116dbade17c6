"""Reads, on a worker, the few signals of an episode that a graph keeps."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.agreement import check_agreement
from tabero_lake.episodes.features import read_alike
from tabero_lake.episodes.signals import readable
from tabero_lake.errors import Unsupported, unknown_name
from tabero_lake.graph.grip import grip_flag
from tabero_lake.graph.nodes import Trajectory
from tabero_lake.graph.payload import Payload
from tabero_lake.model.actions import with_parts
from tabero_lake.model.fields import Meaning
from tabero_lake.physics.kinematics import PANDA_FINGER_TRAVEL
from tabero_lake.recipes.recipe import to_single
from tabero_lake.recipes.signals import signal as signal_recipe

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track
    from tabero_lake.graph.design import Design
    from tabero_lake.graph.embedding import Embedding


def read_trajectory(
    episode: Track, design: Design, embedding: Embedding | None, payload: Payload, views: bool
) -> tuple[Trajectory | None, str]:
    """Without a trajectory, the text says why the demo is left out."""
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

    grip, releases = np.zeros(frames, np.uint8), np.zeros(frames, np.int32)
    for measured, commanded in filter(None, grippers):
        grip |= measured
        releases[1:] += commanded[1:] < commanded[:-1]
    ee, a = payload.read(episode, arms[0] if len(arms) == 1 else signals, q)
    return Trajectory(
        q, grip, releases.cumsum(), ee, a, points, episode.recorded_frames if views else None
    ), ""


def common_payload(examples: Sequence[Track], design: Design) -> Payload:
    """Also refuse episodes whose joints disagree, or whose gripper is unknown."""
    holders, described = [], []
    for episode in examples:
        with suppress(Unsupported):  # it is left out
            arms = _chosen_arms(episode, signals := episode.signals, design.arm)
            holders.append((episode, arms[0] if len(arms) == 1 else signals, arms))
    for episode, _, arms in holders:
        if all(arm.has("joints") for arm in arms):
            described.append((episode, with_parts(Meaning(), [arm.joint_part for arm in arms])))
        for arm in arms:
            known = arm.no_gripper or arm.has("gripper_command") or arm.has("gripper_opening")
            if arm.has("joints") and not known:
                arm.binding("gripper_opening")  # says how to name it
    check_agreement("joints", described)
    return Payload.common_to([(episode, own) for episode, own, _ in holders])


def note_signals(episode: Track, design: Design) -> None:
    """Have the episode note all that `read_trajectory` relies on, without reading a value."""
    signals = episode.signals
    kept = ("joints", "fingers", "gripper_opening", "gripper_command", "ee_position", "ee_rotvec", "action")
    for holder, name in product(signals.holders, kept):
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
            parts.append(to_single(arm.joints))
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


def _finite(signals: Signals, name: str) -> np.ndarray | None:
    values = readable(signals, name).get(name)
    return values if values is not None and np.isfinite(values).all() else None
