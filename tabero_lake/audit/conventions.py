"""Errors: data that contradicts the convention it is read in, whether an adapter or a user named that."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.audit.findings import Fault, counted
from tabero_lake.episodes.signals import readable
from tabero_lake.model.bindings import CONTRADICTED
from tabero_lake.physics import agreement

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track

# Of the gripper's travel. Fingers lag their command, so a little less than nothing proves no inversion.
INVERTED_GAIN = -0.15
_CURE = "see `tabero-lake signals`"
_MOST_ANGLE = 4 * np.pi  # some wrists turn past a full circle


def contradictions(episode: Track, signals: Signals) -> Iterator[Fault]:
    for signal in signals.kind.bindings:
        if isinstance(reason := signals.said(signal), str) and reason.startswith(CONTRADICTED):
            yield Fault("convention", f"signal.{signal}", None, f"signal.{signal} cannot be read: {reason}")


def joint_range(episode: Track, signals: Signals) -> Iterator[Fault]:
    if not (found := readable(signals, "joints")) or not found["joints"].size:
        return
    binding, name = signals.binding("joints"), signals.field_of("joints")
    angles = np.abs(np.nan_to_num(found["joints"].astype(float), posinf=0, neginf=0)).max(axis=1)
    if (frames := np.flatnonzero(angles > _MOST_ANGLE)).size:
        first = int(frames[0])
        message = f"{name} is read as a joint angle of {angles[first]:.4g} rad at frame {first}{counted(frames.size)}"
        yield Fault.at("convention", name, frames, f"{message}; {_CURE}")
    elif (binding.unit == "degrees" or binding.units == "deg") and 0 < np.degrees(angles.max()) <= 2 * np.pi:
        message = f"{name} is read as degrees, but no joint ever passes {np.degrees(angles.max()):.2g}, as in radians"
        yield Fault("convention", name, None, f"{message}; {_CURE}")


def quaternion_order(episode: Track, signals: Signals) -> Iterator[Fault]:
    binding, name = signals.bound("ee_rotation"), signals.field_of("ee_rotation")
    if (
        not binding
        or binding.form not in ("wxyz", "xyzw")
        or len(readable(signals, "joints", "ee_rotvec")) < 2
    ):
        return
    if agreement.is_in_other_order(episode.row["robot"], signals.joints, signals.ee_rotvec, binding.form):
        message = (
            f"{name} is read as {binding.form}, but only the other order agrees with the joints; {_CURE}"
        )
        yield Fault("convention", name, None, message)


def absolute_action(episode: Track, signals: Signals) -> Iterator[Fault]:
    kind = signals.action_form
    if not kind or kind.relative or not kind.space:
        return
    signal, limit = (
        ("ee_position", agreement.NEAR_POSITION)
        if kind.space == "pose"
        else ("joints", agreement.NEAR_JOINTS)
    )
    if len(found := readable(signals, "action", signal)) < 2:
        return
    width = min(values.shape[1] for values in found.values())
    apart = agreement.distances(*(values[:, :width] for values in found.values()))
    if apart.size and apart.min() > limit:
        name = signals.field_of("action")
        message = f"{name} is read as absolute, but never comes within {apart.min():.2g} of {signals.field_of(signal)}"
        yield Fault("convention", name, None, f"{message}; {_CURE}")


def gripper_polarity(episode: Track, signals: Signals) -> Iterator[Fault]:
    found = readable(signals, "gripper_command", "gripper_opening")
    if len(found) == 2 and agreement.opening_gain(*found.values()) < INVERTED_GAIN:
        name, measured = map(signals.field_of, found)
        yield Fault(
            "convention", name, None, f"the gripper ({measured}) closes when {name} says open; {_CURE}"
        )
