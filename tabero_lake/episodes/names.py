"""The names that start with `signal.`: the same meaning, unit and polarity from every recorder."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tabero_lake.episodes import encodings, standard
from tabero_lake.episodes.columns import Column, Rows
from tabero_lake.errors import Unsupported
from tabero_lake.model import axes
from tabero_lake.model.fields import Axis, Meaning
from tabero_lake.physics import deformation, tactile

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode

SIGNAL, CAMERA, VIDEO = "signal.", "signal.camera.", "video."
_MARKER, _UV = Axis("marker"), Axis("uv", ("u", "v"))


class Series(NamedTuple):
    """A row per frame."""

    values: np.ndarray
    meaning: Meaning


class _Signal(NamedTuple):
    read: Callable[[Episode], Series]
    needs: str | None  # the bound signal without which an episode lacks it; None if only reading tells


def signal_names(episode: Episode) -> list[str]:
    """The signals that an episode has, apart from its cameras."""
    return [name for name in SIGNALS if has_signal(episode, name)]


def is_signal(name: str) -> bool:
    return name in SIGNALS


def has_signal(episode: Episode, name: str) -> bool:
    if needs := SIGNALS[name].needs:
        return episode.signals.has(needs)
    try:
        read_signal(episode, name)
    except Unsupported:
        return False
    return True


def read_signal(episode: Episode, name: str) -> Series:
    return SIGNALS[name].read(episode)


def _bound(
    signal: str,
    description: str,
    units: str,
    *row_axes: Axis,
    then: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> _Signal:
    meaning = Meaning(description, units, row_axes)
    return _Signal(lambda episode: Series(then(getattr(episode.signals, signal)), meaning), signal)


def _vector(axis: str, column: Callable[[Episode, Rows], Column]) -> _Signal:
    def read(episode: Episode) -> Series:
        found = column(episode, Rows.of(episode.signals, episode.num_frames, "recorded"))
        return Series(found.values, Meaning(found.meaning, "", (Axis(axis, found.names),)))

    return _Signal(read, None)


def _deformation(episode: Episode) -> Series:
    """Against the first recorded frame, whichever frames are in view."""
    rms = deformation.aligned_deformation(episode.whole.signals.fem_nodes)[0]
    meaning = Meaning("RMS node displacement after rigid alignment", "% of the bounding-box diagonal")
    return Series(rms[episode.recorded_frames], meaning)


def _displacement(markers: np.ndarray) -> np.ndarray:
    return np.subtract(markers[:, :, 1], markers[:, :, 0], dtype=np.result_type(markers.dtype, np.float32))


_MARKER_STATE = Axis("marker_state", ("reference", "current"))
SIGNALS = {
    SIGNAL + name: signal
    for name, signal in {
        "joints": _bound("joints", "Arm joint positions", "rad", Axis("signal_joint")),
        "ee_position": _bound("ee_position", "End-effector position", "m", axes.XYZ),
        "ee_rotvec": _bound("ee_rotvec", "End-effector axis-angle", "rad", axes.AXIS_ANGLE),
        "gripper_opening": _bound("gripper_opening", "Gripper opening, from 0 (closed) to 1", "1"),
        "gripper_command": _bound("gripper_command", "Gripper command: 1 is open, 0 closed", "1"),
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
        "state": _vector(
            "state_value", lambda episode, rows: standard.state(episode, episode.signals, rows)[0]
        ),
        "action": _vector(
            "action_value", lambda episode, rows: standard.action(episode, episode.signals, rows)[0]
        ),
        "action_delta": _vector(
            "delta_value", lambda episode, rows: encodings.action(episode.signals, rows, "eef_pos", None)[0]
        ),
    }.items()
}
