"""Warnings: recordings that may be right, but that a policy should probably not learn from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import xxhash
from numpy.lib.stride_tricks import sliding_window_view

from tabero_lake.audit.findings import Fault, counted, runs
from tabero_lake.episodes.gaps import fresh_frames
from tabero_lake.episodes.idleness import observed, still_from
from tabero_lake.episodes.signals import readable
from tabero_lake.physics.tactile import CONTACT_FORCE, finger_marker_displacement
from tabero_lake.recipes.motion import TOUCH_PIXELS

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track

IDLE_SECONDS = 3.0
IDLE_FRAMES_WITHOUT_RATE = 60
# A jump is a step above this size that also dwarfs the steps around it.
JUMP = {"ee_position": (0.05, "m"), "ee_rotvec": (0.5, "rad"), "joints": (0.3, "rad")}
JUMP_RATIO = 4
JUMP_NEIGHBOURHOOD = 9
FROZEN_FRAMES = 20
FINGERS = ("left", "right")


def fingerprint(episode: Track, signals: Signals) -> tuple[str, str | None] | None:
    """A hash of the actions, or of the joints where none were recorded, and the field it came from."""
    sources = [
        (owners, name) for name in ("action", "joints", "state") for owners in ([signals], signals.each_arm)
    ]
    for owners, name in sources if episode.num_frames else ():
        if all(readable(owner, name) for owner in owners):
            # Equal numbers hash alike whatever their dtype; adding zero turns -0.0 into 0.0.
            numbers = np.hstack([getattr(owner, name) for owner in owners]).astype(np.float64) + 0.0
            return f"{name}{numbers.shape}{xxhash.xxh3_128_hexdigest(numbers.tobytes())}", owners[0].field_of(
                name
            )
    return None


def idle(episode: Track, signals: Signals) -> Iterator[Fault]:
    """Every arm must stand still."""
    fps = episode.row["fps"]
    rated = fps is not None and fps > 0
    window = max(2, round(IDLE_SECONDS * fps)) if rated else IDLE_FRAMES_WITHOUT_RATE
    present = {(arm, name): each for arm in signals.each_arm for name, each in observed(arm).items()}
    if episode.num_frames < window or all(name == "gripper_opening" for _, name in present):
        return
    if not (still := still_from(np.column_stack(list(present.values())), window)).any():
        return
    stretches = runs(still)
    start, stop = max(stretches, key=lambda stretch: stretch[1] - stretch[0])
    length = stop - start + window - 1
    seconds = f" ({length / fps:.1f} s)" if rated else ""
    others = f"; it is the longest of {len(stretches)} such stretches" if len(stretches) > 1 else ""
    field = next(arm.field_of(name) for arm, name in present)
    message = f"the robot ({field}) stands still for {length} frames{seconds} from frame {start}{others}"
    yield Fault("idle", field, start, message, start + length)


def pose_jump(episode: Track, signals: Signals) -> Iterator[Fault]:
    if episode.num_frames < 2:
        return
    for signal, values in readable(signals, *JUMP).items():
        # A stream that is slower than the frames stands still between its rows, and then takes a whole step.
        fresh = fresh_frames(episode, signals, signal.replace("rotvec", "rotation"))
        steps, (limit, unit) = _steps(signal, values[fresh]), JUMP[signal]
        if not (large := np.flatnonzero(steps > limit)).size:
            continue
        around = sliding_window_view(np.pad(steps, JUMP_NEIGHBOURHOOD // 2, "reflect"), JUMP_NEIGHBOURHOOD)
        if (jumps := large[steps[large] > JUMP_RATIO * np.median(around[large], axis=1)]).size:
            frames, name = fresh[jumps + 1], signals.field_of(signal)
            message = (
                f"{name} jumps by {steps[jumps[0]]:.3g} {unit} at frame {frames[0]}{counted(frames.size)}"
            )
            yield Fault.at("pose_jump", name, frames, message)
            # One jump shows in the position, the rotation and the joints alike.
            return


def _steps(signal: str, values: np.ndarray) -> np.ndarray:
    """The size of each move between frames; 0 next to a non-finite frame, which is an error of its own."""
    finite = np.isfinite(values).all(axis=1)
    values = np.where(finite[:, None], values, 0).astype(np.float64)
    if signal == "ee_rotvec":
        angles = np.linalg.norm(values, axis=1, keepdims=True)
        quaternions = np.hstack([np.cos(angles / 2), values * np.sinc(angles / (2 * np.pi)) / 2])
        steps = 2 * np.arccos(np.minimum(1, np.abs(np.sum(quaternions[1:] * quaternions[:-1], axis=1))))
    else:
        steps = np.linalg.norm(np.diff(values, axis=0), axis=1, ord=np.inf if signal == "joints" else 2)
    return np.where(finite[1:] & finite[:-1], steps, 0.0)


def dead_sensor(episode: Track, signals: Signals) -> Iterator[Fault]:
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
            yield Fault(
                "dead_sensor", name, 0, f"the {side} finger's markers in {name} are all zero", len(markers)
            )
        elif _should_have_moved(finger, frozen_from, changes, moved, pressed):
            since = f"from frame {frozen_from} on" if frozen_from else "at all"
            message = f"the {side} finger's markers in {name} do not move {since}, despite contact"
            yield Fault("dead_sensor", name, frozen_from, message, len(markers))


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
            yield Fault.at("dead_sensor", name, felt, message)


def _should_have_moved(
    finger: int, frozen_from: int, changes: np.ndarray, moved: np.ndarray, pressed: np.ndarray
) -> bool:
    other = 1 - finger
    if frozen_from == 0:
        return bool(pressed[:, finger].any() or (changes[:, other] & moved[:, other]).any())
    # A steady hold freezes both fingers, and a finger that let go rests undisplaced. Neither is a fault.
    missed = changes[:, other] & (moved[:, finger] | pressed[:, finger])
    return bool(missed[frozen_from + 1 :].sum() >= FROZEN_FRAMES)
