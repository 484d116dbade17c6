"""Warnings: recordings that may be right, but that a policy should probably not learn from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from scipy import ndimage

from tabero_lake.audit.findings import Fault, counted
from tabero_lake.episodes.signals import readable
from tabero_lake.physics.rotations import from_rotvec
from tabero_lake.physics.tactile import CONTACT_FORCE, finger_marker_displacement

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals

IDLE_SECONDS = 3.0
IDLE_FRAMES_WITHOUT_RATE = 60
# How far each value of a signal may wander while the robot counts as still: rad, m, rad and opening.
STILL = {"joints": 0.002, "ee_position": 0.001, "ee_rotvec": 0.005, "gripper_opening": 0.02}
# A jump is a step above this size that also dwarfs the steps around it.
JUMP = {"ee_position": (0.05, "m"), "ee_rotvec": (0.5, "rad"), "joints": (0.3, "rad")}
JUMP_RATIO = 4
JUMP_NEIGHBOURHOOD = 9
TOUCH_PIXELS = 0.1
FROZEN_FRAMES = 20
FINGERS = ("left", "right")


def fingerprint(episode: Episode, signals: Signals) -> tuple[str, str | None] | None:
    """A hash of the actions, or of the joints where none were recorded, and the field it came from."""
    found = readable(signals, "action") or readable(signals, "joints")
    if not found or not episode.num_frames:
        return None
    signal, values = found.popitem()
    # Equal numbers hash alike whatever their dtype; adding zero turns -0.0 into 0.0.
    numbers = np.ascontiguousarray(values, np.float64) + 0.0
    return f"{signal}{numbers.shape}{xxhash.xxh3_128_hexdigest(numbers.tobytes())}", signals.field_of(signal)


def idle(episode: Episode, signals: Signals) -> Iterator[Fault]:
    fps = episode.row["fps"]
    rated = fps is not None and fps > 0
    window = max(2, round(IDLE_SECONDS * fps)) if rated else IDLE_FRAMES_WITHOUT_RATE
    present = list(readable(signals, *STILL))
    if episode.num_frames < window or present in ([], ["gripper_opening"]):
        return
    # still[t]: nothing moves in the window that starts at frame t.
    still = np.ones(episode.num_frames - window + 1, bool)
    for name in present:
        values = getattr(signals, name).reshape(episode.num_frames, -1).astype(np.float64)
        finite = np.isfinite(values)
        highest = _window_max(np.where(finite, values, np.inf), window)
        lowest = -_window_max(np.where(finite, -values, np.inf), window)
        still &= (highest - lowest <= STILL[name]).all(axis=1)
    if not still.any():
        return

    edges = np.flatnonzero(np.diff(still, prepend=False, append=False))
    starts, lengths = edges[0::2], edges[1::2] - edges[0::2] + window - 1
    start, length = int(starts[lengths.argmax()]), int(lengths.max())
    seconds = f" ({length / fps:.1f} s)" if rated else ""
    others = f"; it is the longest of {len(starts)} such stretches" if len(starts) > 1 else ""
    field = signals.field_of(present[0])
    message = f"the robot ({field}) stands still for {length} frames{seconds} from frame {start}{others}"
    yield Fault("idle", field, start, message)


def _window_max(values: np.ndarray, window: int) -> np.ndarray:
    return ndimage.maximum_filter1d(values, window, axis=0)[window // 2 :][: len(values) - window + 1]


def pose_jump(episode: Episode, signals: Signals) -> Iterator[Fault]:
    if episode.num_frames < 2:
        return
    for signal, values in readable(signals, *JUMP).items():
        steps, (limit, unit) = _steps(signal, values), JUMP[signal]
        usual = ndimage.median_filter(steps, JUMP_NEIGHBOURHOOD, mode="mirror")
        if (frames := np.flatnonzero((steps > limit) & (steps > JUMP_RATIO * usual)) + 1).size:
            first, name = int(frames[0]), signals.field_of(signal)
            message = f"{name} jumps by {steps[first - 1]:.3g} {unit} at frame {first}{counted(frames.size)}"
            yield Fault("pose_jump", name, first, message)
            # One jump shows in the position, the rotation and the joints alike.
            return


def _steps(signal: str, values: np.ndarray) -> np.ndarray:
    """The size of each move between frames; 0 next to a non-finite frame, which is an error of its own."""
    finite = np.isfinite(values).all(axis=1)
    values = np.where(finite[:, None], values, 0).astype(np.float64)
    if signal == "ee_rotvec":
        rotations = from_rotvec(values)
        steps = (rotations[1:] * rotations[:-1].inv()).magnitude()
    else:
        steps = np.linalg.norm(np.diff(values, axis=0), axis=1, ord=np.inf if signal == "joints" else 2)
    return np.where(finite[1:] & finite[:-1], steps, 0.0)


def dead_sensor(episode: Episode, signals: Signals) -> Iterator[Fault]:
    """A silent sensor is dead only if another one shows that there was something to feel."""
    found = readable(signals, "net_force", "markers")
    if episode.num_frames < 2 or not found:
        return
    pressed = moved = np.zeros((episode.num_frames, len(FINGERS)), bool)
    if "net_force" in found:
        pressed = np.linalg.norm(found["net_force"], axis=-1) > CONTACT_FORCE
    if "markers" in found:
        moved = finger_marker_displacement(found["markers"]) > TOUCH_PIXELS
        yield from _dead_markers(signals.field_of("markers"), found["markers"], moved, pressed)
    if "net_force" in found:
        yield from _dead_forces(signals.field_of("net_force"), found["net_force"], moved, pressed)


def _dead_markers(
    name: str | None, markers: np.ndarray, moved: np.ndarray, pressed: np.ndarray
) -> Iterator[Fault]:
    changes = np.zeros_like(moved)
    changes[1:] = (markers[1:] != markers[:-1]).any(axis=(2, 3, 4))
    for finger, side in enumerate(FINGERS):
        frozen_from = int(np.flatnonzero(changes[:, finger]).max(initial=0))
        if not markers[:, finger].any():
            yield Fault("dead_sensor", name, 0, f"the {side} finger's markers in {name} are all zero")
        elif _should_have_moved(finger, frozen_from, changes, moved, pressed):
            since = f"from frame {frozen_from} on" if frozen_from else "at all"
            message = f"the {side} finger's markers in {name} do not move {since}, despite contact"
            yield Fault("dead_sensor", name, frozen_from, message)


def _dead_forces(
    name: str | None, forces: np.ndarray, moved: np.ndarray, pressed: np.ndarray
) -> Iterator[Fault]:
    # The other finger may brush something alone, but not for long.
    lasting = min(FROZEN_FRAMES, len(forces) // 4 + 1)
    for finger, side in enumerate(FINGERS):
        felt = np.flatnonzero(moved[:, finger] | pressed[:, 1 - finger])
        if not forces[:, finger].any() and felt.size >= lasting:
            message = (
                f"the {side} finger's force in {name} is always zero, despite contact from frame {felt[0]}"
            )
            yield Fault("dead_sensor", name, int(felt[0]), message)


def _should_have_moved(
    finger: int, frozen_from: int, changes: np.ndarray, moved: np.ndarray, pressed: np.ndarray
) -> bool:
    other = 1 - finger
    if frozen_from == 0:
        return bool(pressed[:, finger].any() or (changes[:, other] & moved[:, other]).any())
    # A steady hold freezes both fingers, and a finger that let go rests undisplaced. Neither is a fault.
    missed = changes[:, other] & (moved[:, finger] | pressed[:, finger])
    return bool(missed[frozen_from + 1 :].sum() >= FROZEN_FRAMES)
