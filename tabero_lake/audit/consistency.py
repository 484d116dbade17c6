"""Errors: values that cannot be right, and parts of a recording that contradict each other."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.audit.findings import Fault, counted
from tabero_lake.episodes.gaps import uneven_frames
from tabero_lake.episodes.signals import readable
from tabero_lake.model.values import json_object, scalar
from tabero_lake.physics.agreement import stalls
from tabero_lake.physics.deformation import METRIC_ID, aligned_deformation, reference_diagonal
from tabero_lake.physics.rotations import nearest_branch
from tabero_lake.recipes.signals import SIGNALS

if TYPE_CHECKING:
    from tabero_lake.audit.loading import Loaded
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track

_BLOCK_VALUES = 2**22


def non_finite(loaded: Loaded, signals: Signals) -> Iterator[Fault]:
    episode, equal, finite = loaded
    # A depth camera writes infinity where its ray hits nothing.
    depth = {camera.field for camera in signals.cameras.values() if camera.kind == "depth"}
    for name, field in episode.fields.items():
        if equal.get(name, name) in finite or field.dtype.kind not in "fc" or not math.prod(field.shape):
            continue
        if field.clock:
            continue  # see `streams.non_finite`
        is_fine = (lambda values: values == values) if name in depth else np.isfinite
        first, count, frames = None, 0, []
        for start, block in blocks(episode, name):
            if not (fine := is_fine(block)).all():
                place = np.unravel_index(fine.argmin(), fine.shape)
                first = (
                    [int(at) + start * (axis == 0) for axis, at in enumerate(place)]
                    if first is None
                    else first
                )
                count += int((wrong := any_per_row(~fine) if field.per_frame else ~fine).sum())
                frames += [start + np.flatnonzero(wrong)] if field.per_frame else []
        if first is None:
            finite |= {name} - depth
            continue
        if field.per_frame:
            message = f"{name} is not finite at frame {first[0]}{counted(count)}"
            yield Fault.at("non_finite", name, np.concatenate(frames), message)
        else:
            where = f", first at index {first}" if first else ""
            yield Fault("non_finite", name, None, f"{name} has {count} non-finite values{where}")


def blocks(episode: Track, name: str) -> Iterator[tuple[int, np.ndarray]]:
    shape = episode.fields[name].shape
    step = max(1, _BLOCK_VALUES // max(1, math.prod(shape[1:])))
    for start in range(0, shape[0] if shape else 1, step):
        yield start, episode.read(name, start, start + step) if shape else episode.read(name)


def non_finite_signals(episode: Track, signals: Signals) -> Iterator[Fault]:
    """Of those that a user has named from something other than a field, which `non_finite` never reads."""
    for holder in signals.holders:
        computed = [
            name for name in SIGNALS if (source := holder.field_of(name)) and source not in episode.fields
        ]
        for name, values in readable(holder, *set(computed) - {"ee_rotation"}).items():
            if len(values) and (frames := np.flatnonzero(any_per_row(~np.isfinite(values)))).size:
                source, first = holder.field_of(name), int(frames[0])
                message = f"{source} is not finite at frame {first}{counted(frames.size)}"
                yield Fault.at("non_finite", source, frames, message)


def rotation_jump(episode: Track, signals: Signals) -> Iterator[Fault]:
    """Training subtracts the state from the action, so their axis-angles must be on one branch."""
    if signals.action_kind != "absolute_pose" or len(readable(signals, "action", "ee_rotvec")) < 2:
        return
    # A quaternion, in the state or in an action of eight columns, has no branches.
    binding, kind = signals.bound("ee_rotation"), signals.action_form
    if not (binding and kind and binding.form == kind.rotation == "axis_angle"):
        return
    action, state = signals.action[:, 3:6].astype(np.float64), signals.ee_rotvec
    with np.errstate(invalid="ignore"):
        gap = np.linalg.norm(action - state, axis=1)
        true_gap = np.linalg.norm(nearest_branch(action, state) - state, axis=1)
        frames = np.flatnonzero((gap > np.pi) & (gap - true_gap > np.pi / 2))
    if frames.size:
        first, name = int(frames[0]), signals.field_of("action")
        message = (
            f"the rotation in {name} is {gap[first]:.2f} rad from that in {signals.field_of('ee_rotvec')} at "
            f"frame {first}{counted(frames.size)}: a 2 pi jump between axis-angle branches"
        )
        yield Fault.at("rotation_jump", name, frames, message)


def copy_mismatch(loaded: Loaded, signals: Signals) -> Iterator[Fault]:
    episode, equal, _ = loaded
    names = {field.path: name for name, field in episode.fields.items()}
    for path, name in names.items():
        originals = (
            to + path.removeprefix(start) for start, to in signals.traits.copies if path.startswith(start)
        )
        if (twin := names.get(next(originals, ""))) is None:
            continue
        if equal.get(name, name) == equal.get(twin, twin):
            continue
        if (shape := episode.fields[name].shape) != episode.fields[twin].shape:
            message = f"{name} has shape {shape}, but its twin {twin} has {episode.fields[twin].shape}"
            yield Fault("copy_mismatch", name, None, message)
            continue
        example, found = "", []
        for (start, copy), (_, original) in zip(blocks(episode, name), blocks(episode, twin), strict=True):
            if copy.dtype.kind == original.dtype.kind == "f":
                narrower = min(copy.dtype, original.dtype, key=lambda dtype: dtype.itemsize)
                copy, original = copy.astype(narrower, copy=False), original.astype(narrower, copy=False)
            if not (differs := copy != original).any():
                continue
            # A value that is NaN in both is the same; `non_finite` reports it.
            differs &= (copy == copy) | (original == original)
            if (frames := np.flatnonzero(any_per_row(np.atleast_1d(differs)))).size:
                example = example or f"{copy[differs][0]!s} against {original[differs][0]!s}"
                found.append(start + frames)
        if found:
            frames = np.concatenate(found)
            message = f"{name} differs from {twin} at frame {frames[0]}{counted(frames.size)}: {example}"
            yield Fault.at("copy_mismatch", name, frames, message)


def deformation_mismatch(episode: Track, signals: Signals) -> Iterator[Fault]:
    attributes = episode.attrs()
    declared = {
        signal: name
        for signal in readable(signals, "fem_rms", "fem_max")
        if (name := signals.field_of(signal)) in episode.fields
        and scalar(attributes.get(episode.fields[name].path, {}).get("metric_id")) == METRIC_ID
    }
    if not declared or not readable(signals, "fem_nodes") or not signals.fem_nodes.size:
        return
    # Recorders compare with the first frame of the recording.
    nodes = (
        np.concatenate([episode.whole.read("signal.fem_nodes", 0, 1), signals.fem_nodes])
        if episode.view
        else signals.fem_nodes
    )
    series = (each[bool(episode.view) :] for each in aligned_deformation(nodes))
    recomputed = dict(zip(("fem_rms", "fem_max"), series, strict=True))
    if np.isnan(recomputed["fem_rms"]).all():
        return
    # Recorders align in float32, whose rounding grows with the distance from the world's origin.
    rounding = 400 * np.finfo(np.float32).eps * np.abs(nodes[0]).max() / reference_diagonal(nodes)
    for signal, name in declared.items():
        stored, true = getattr(signals, signal), recomputed[signal]
        wrong = np.isfinite(stored) & (np.abs(stored - true) > 1e-3 + 1e-3 * true + rounding)
        if (frames := np.flatnonzero(wrong)).size:
            first = int(frames[0])
            message = (
                f"{name} declares the rigid-aligned metric, but is {stored[first]:.4g} where the nodes give "
                f"{true[first]:.4g}, at frame {first}{counted(frames.size)}"
            )
            yield Fault.at("deformation_mismatch", name, frames, message)


def frame_count(episode: Track, signals: Signals) -> Iterator[Fault]:
    episode = episode.whole  # what the recorder claims is of the recording
    attributes = episode.attrs().get("", {})
    claims = {name: attributes.get(name) for name in ("num_frames", "num_samples")}
    claims["metadata_json.frames"] = json_object(attributes.get("metadata_json")).get("frames")
    for name, value in claims.items():
        if (claim := scalar(value)) is not None and _number(claim) != episode.num_frames:
            message = f"attribute {name} is {claim!s:.40}, but the arrays have {episode.num_frames} frames"
            yield Fault("frame_count", name, None, message)


def empty(episode: Track, signals: Signals) -> Iterator[Fault]:
    if not episode.num_frames:
        yield Fault("empty", None, None, "the demo has no frames")


def timestamps(episode: Track, signals: Signals) -> Iterator[Fault]:
    if not readable(signals, "timestamps"):
        return
    times, name = signals.timestamps, signals.field_of("timestamps")
    if (frames := np.flatnonzero(times[1:] <= times[:-1]) + 1).size:
        first = int(frames[0])
        message = (
            f"{name} does not increase at frame {first}{counted(frames.size)}: "
            f"{times[first]!s} follows {times[first - 1]!s}"
        )
        yield Fault.at("timestamps", name, frames, message)
        return
    intervals = np.diff(times.astype(float))
    if (frames := np.union1d(np.flatnonzero(stalls(intervals)) + 1, uneven_frames(episode))).size:
        first = int(frames[0])
        message = (
            f"{name} has a gap of {intervals[first - 1]:.3g} s before frame {first}{counted(frames.size)}, "
            f"where {np.nanmedian(intervals):.3g} s is usual"
        )
        yield Fault.at("timestamp_gap", name, frames, message)


def video_length(episode: Track, signals: Signals) -> Iterator[Fault]:
    for suffix, video in episode.videos.items():
        if video.status == "wrong_length" and not any(
            camera.clock and camera.video == suffix for camera in signals.cameras.values()
        ):
            name = f"video.{suffix}"
            message = f"{name} has {video.frames} frames, but the episode has {episode.length}"
            yield Fault("video_length", name, None, message)


def any_per_row(flags: np.ndarray) -> np.ndarray:
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))


def _number(value: Any) -> float | None:
    """Recorders write a count as a number or as text."""
    try:
        return float(value)
    except (ValueError, OverflowError):
        return None
