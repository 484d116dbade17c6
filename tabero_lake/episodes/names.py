"""The names that start with `signal.`: the same meaning, unit and polarity from every recorder."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tabero_lake.episodes import encodings, standard
from tabero_lake.episodes.columns import Column, Rows
from tabero_lake.errors import UnknownName, Unsupported, unknown_name
from tabero_lake.model import axes
from tabero_lake.model.actions import Part
from tabero_lake.model.fields import Axis, Meaning
from tabero_lake.physics import deformation, tactile

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals

SIGNAL, CAMERA, VIDEO = "signal.", "signal.camera.", "video."
_MARKER, _UV = Axis("marker"), Axis("uv", ("u", "v"))


class Series(NamedTuple):
    """A row per frame."""

    values: np.ndarray
    meaning: Meaning
    parts: tuple[Part, ...] = ()  # what the columns of a state, an action, a pose or joints are


class _Signal(NamedTuple):
    read: Callable[[Episode, Signals], Series]
    needs: str | None  # the bound signal without which an episode lacks it; None if only reading tells


def signal_names(episode: Episode) -> list[str]:
    """The signals that an episode has, apart from its cameras."""
    of_arms = [f"{SIGNAL}{arm}.{name}" for arm in episode.signals.arms for name in _OF_AN_ARM]
    return [name for name in (*SIGNALS, *of_arms) if has_signal(episode, name)]


def is_signal(name: str) -> bool:
    return _split(name)[1] in SIGNALS


def has_signal(episode: Episode, name: str) -> bool:
    try:
        if needs := SIGNALS[_split(name)[1]].needs:
            return _signals_of(episode, name).has(needs)
        read_signal(episode, name)
    except Unsupported:
        return False
    return True


def read_signal(episode: Episode, name: str) -> Series:
    return SIGNALS[_split(name)[1]].read(episode, _signals_of(episode, name))


def _split(name: str) -> tuple[str, str]:
    """("left", "signal.joints") for "signal.left.joints"."""
    arm, _, signal = name.removeprefix(SIGNAL).partition(".")
    of_an_arm = name.startswith(SIGNAL) and not name.startswith(CAMERA) and signal in _OF_AN_ARM
    return (arm, SIGNAL + signal) if of_an_arm else ("", name)


def _signals_of(episode: Episode, name: str) -> Signals:
    arm, signals = _split(name)[0], episode.signals
    if arm and arm not in signals.arms:
        raise UnknownName(f"{episode.label} has no {name}: {unknown_name('arm', arm, signals.arms)}")
    return signals.arms[arm] if arm else signals


def _bound(
    signal: str,
    description: str,
    units: str,
    *row_axes: Axis,
    then: Callable[[np.ndarray], np.ndarray] = np.asarray,
    part: Part | None = None,
) -> _Signal:
    def read(episode: Episode, signals: Signals) -> Series:
        values = then(getattr(signals, signal))
        parts = (
            (part._replace(stop=math.prod(values.shape[1:]), unit=units, arm=signals.arm),) if part else ()
        )
        return Series(values, Meaning(description, units, row_axes), parts)

    return _Signal(read, signal)


def _vector(axis: str, column: Callable[[Episode, Signals, Rows], tuple[Column, dict[str, str]]]) -> _Signal:
    def read(episode: Episode, signals: Signals) -> Series:
        found, _ = column(episode, signals, Rows.of(signals, episode.num_frames, "recorded"))
        name = f"{signals.arm}_{axis}" if signals.arm else axis
        return Series(
            found.values, Meaning(found.meaning, found.units, (Axis(name, found.names),)), found.parts
        )

    return _Signal(read, None)


def _deformation(episode: Episode, signals: Signals) -> Series:
    """Against the first recorded frame, whichever frames are in view."""
    rms = deformation.aligned_deformation(episode.whole.signals.fem_nodes)[0]
    meaning = Meaning("RMS node displacement after rigid alignment", "% of the bounding-box diagonal")
    return Series(rms[episode.recorded_frames], meaning)


def _displacement(markers: np.ndarray) -> np.ndarray:
    return np.subtract(markers[:, :, 1], markers[:, :, 0], dtype=np.result_type(markers.dtype, np.float32))


_GRIPPER = Part("gripper", 0, 0)
_MARKER_STATE = Axis("marker_state", ("reference", "current"))
SIGNALS = {
    SIGNAL + name: signal
    for name, signal in {
        "joints": _bound(
            "joints", "Arm joint positions", "rad", Axis("signal_joint"), part=Part("joints", 0, 0)
        ),
        "ee_position": _bound(
            "ee_position", "End-effector position", "m", axes.XYZ, part=Part("position", 0, 0)
        ),
        "ee_rotvec": _bound(
            "ee_rotvec",
            "End-effector axis-angle",
            "rad",
            axes.AXIS_ANGLE,
            part=Part("rotation", 0, 0, form="axis_angle"),
        ),
        "gripper_opening": _bound(
            "gripper_opening", "Gripper opening, from 0 (closed) to 1", "1", part=_GRIPPER
        ),
        "gripper_command": _bound(
            "gripper_command", "Gripper command: 1 is open, 0 closed", "1", part=_GRIPPER
        ),
        "markers": _bound("markers", "Marker positions", "pixel", axes.FINGER, _MARKER_STATE, _MARKER, _UV),
        "marker_displacement": _bound(
            "markers",
            "Current minus reference marker",
            "pixel",
            axes.FINGER,
            _MARKER,
            _UV,
            then=_displacement,
        ),
        "net_force": _bound("net_force", "Newest force in each finger's frame", "N", axes.FINGER, axes.XYZ),
        "squeeze": _bound("net_force", "Force of the fingers against each other", "N", then=tactile.squeeze),
        "fem_nodes": _bound("fem_nodes", "World positions of the FEM nodes", "m", Axis("node"), axes.XYZ),
        "deformation": _Signal(_deformation, "fem_nodes"),
        "state": _vector("state_value", standard.state),
        "action": _vector("action_value", standard.action),
        "action_delta": _vector(
            "delta_value", lambda episode, signals, rows: encodings.action(signals, rows, "eef_pos", None)
        ),
    }.items()
}
_OF_AN_ARM = [name.removeprefix(SIGNAL) for name, signal in SIGNALS.items() if signal.needs != "fem_nodes"]
