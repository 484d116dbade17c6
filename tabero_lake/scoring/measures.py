"""What can be measured of one episode alone. A measure that its signals do not support is left out."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes import idleness
from tabero_lake.episodes.signals import Signals, readable
from tabero_lake.episodes.tracks import every_row
from tabero_lake.errors import Unsupported
from tabero_lake.physics.rotations import unwrapped
from tabero_lake.physics.tactile import squeeze

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track

PAUSE_SECONDS, PAUSE_FRAMES_WITHOUT_RATE = 0.5, 10
_CUTOFF_HZ, _LEAST_MAGNITUDE, _PADDING_LEVEL = 10, 0.05, 4  # of SPARC, as published


def measured(episode: Track) -> dict[str, Any]:
    signals, fps = episode.signals, episode.row["fps"]
    found: dict[str, Any] = {"duration": episode.num_frames / fps} if fps else {}
    if episode.num_frames:
        with np.errstate(invalid="ignore", over="ignore"):
            found |= _path(signals, fps) | _places(episode, signals)
            found |= {"idle_share": _idle_share(signals, fps), "peak_force": _peak_force(episode, signals)}
    return {
        f"score_{name}": value
        for name, value in found.items()
        if isinstance(value, str) or (value is not None and np.isfinite(value))
    }


def sparc(speeds: np.ndarray, fps: float) -> float | None:
    """The spectral arc length: negative, and nearer to 0 for a smoother movement."""
    size = 2 ** (int(np.ceil(np.log2(len(speeds)))) + _PADDING_LEVEL)
    spectrum = np.abs(np.fft.rfft(speeds, size))[np.arange(size // 2 + 1) * fps / size <= _CUTOFF_HZ]
    if not 0 < spectrum.max() < np.inf:
        return None
    spectrum /= spectrum.max()
    last = np.flatnonzero(spectrum >= _LEAST_MAGNITUDE)[-1]
    return -float(np.hypot(1 / last, np.diff(spectrum[: last + 1])).sum()) if last else None


def _path(signals: Signals, fps: float | None) -> dict[str, Any]:
    """Of the end effectors, or else of the joints; summed over the arms."""
    for name, unit in (("ee_position", "m"), ("joints", "rad")):
        arms = [values for arm in signals.each_arm for values in readable(arm, name).values()]
        if len(arms) == len(signals.each_arm) and signals.frames > 1:
            moves = [np.diff(values.astype(np.float64), axis=0) for values in arms]
            moves = list(map(unwrapped, moves)) if name == "joints" else moves
            steps = np.sum([np.linalg.norm(each, axis=1) for each in moves], axis=0)
            return {"path_length": steps.sum(), "path_unit": unit, "smoothness": fps and sparc(steps, fps)}
    return {}


def _idle_share(signals: Signals, fps: float | None) -> float | None:
    """The share of frames that lie in a pause."""
    window = max(2, round(PAUSE_SECONDS * fps)) if fps else PAUSE_FRAMES_WITHOUT_RATE
    with suppress(Unsupported):
        if signals.frames >= window and np.isfinite(poses := idleness.poses(signals)).all():
            # Markers are costly to read, so they are asked only about a robot that is still.
            if (still := idleness.still_from(poses, window)).any():
                still &= np.convolve(idleness.busy(signals), np.ones(window), "valid") == 0
            return float((np.convolve(still, np.ones(window)) > 0).mean())
    return None


def _peak_force(episode: Track, signals: Signals) -> float | None:
    """In newtons: the largest squeeze, or force of a wrench, at the sensor's own rate."""
    forces = [np.zeros(0)]
    for holder in signals.holders:
        for name in filter(holder.has, ("net_force", "wrench")):
            with suppress(Unsupported):
                _, values = every_row(episode, holder.key(name))
                forces.append(
                    squeeze(values) if name == "net_force" else np.linalg.norm(values[:, :3], axis=1)
                )
    return float(found.max()) if len(found := np.concatenate(forces)) else None


def _places(episode: Track, signals: Signals) -> dict[str, Any]:
    """Where the end effector starts, and where its gripper first closes. Of several arms, the first to close."""
    arms = [
        (_first_grasp(arm), at) for arm in signals.each_arm for at in readable(arm, "ee_position").values()
    ]
    if not arms:
        return {}
    frame, positions = min(arms, key=lambda arm: arm[0] or np.inf)
    places = {"start": 0, "grasp": frame} if frame else {"start": 0}
    found = {
        f"{name}_{axis}": float(positions[at, n])
        for name, at in places.items()
        for n, axis in enumerate("xyz")
    }
    return found | {"grasp_frame": frame and int(episode.recorded_frames[frame])}


def _first_grasp(arm: Signals) -> int | None:
    for name, values in readable(arm, "gripper_command", "gripper_opening").items():
        least = 0.5 if name == "gripper_command" else arm.open_from
        if len(closing := np.flatnonzero((values[:-1] >= least) & (values[1:] < least))):
            return int(closing[0]) + 1
    return None
