"""Chooses the curves that tell an episode's story, from whatever it recorded."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.signals import readable
from tabero_lake.physics import tactile

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track

_FULL = 3
_MOST_CURVES = 7


@dataclass(frozen=True)
class Panel:
    """`limits` holds the threshold of each curve that has one."""

    title: str
    curves: dict[str, np.ndarray]
    limits: dict[str, float] = field(default_factory=dict)


def deformation_panel(episode: Track, signals: Signals) -> Panel | None:
    """The series that the stored rule judged; without a verdict, the best that the episode has."""
    results = episode.row
    stored = {
        name.removeprefix("fem_"): values for name, values in readable(signals, "fem_max", "fem_rms").items()
    }
    if readable(signals, "fem_nodes") and not (stored and results.get("safety_rule") == "two_threshold"):
        tau = results.get("tau")
        rms = episode["signal.deformation"]
        return Panel("Deformation (% of diagonal)", {"RMS": rms}, {} if tau is None else {"RMS": tau})
    limits = {name: limit for name in stored if (limit := results.get(f"threshold_{name}")) is not None}
    return Panel("Deformation (as stored)", stored, limits) if stored else None


def signal_panels(signals: Signals, room: int) -> list[Panel]:
    """Force and gripper, and then motion until `room` panels are filled."""
    panels = []
    if readable(signals, "net_force"):
        applied = np.linalg.norm(tactile.applied_force(signals.net_force), axis=-1)
        panels.append(Panel("Force (N)", {"squeeze": tactile.squeeze(signals.net_force), "applied": applied}))
    motion = []
    for arm in signals.each_arm:
        of = f", {arm.arm}" if len(signals.each_arm) > 1 else ""
        if gripper := readable(arm, "gripper_opening", "gripper_command"):
            curves = {name.removeprefix("gripper_"): values for name, values in gripper.items()}
            panels.append(Panel(f"Gripper{of} (1 is open)", curves))
        if readable(arm, "ee_position"):
            motion.append(Panel(f"End effector{of} (m)", dict(zip("xyz", arm.ee_position.T, strict=True))))
        motion += [columns_panel(f"Joints{of} (rad)", values) for values in readable(arm, "joints").values()]
    motion += [columns_panel("Action", values) for values in readable(signals, "action").values()]
    return panels + motion[: max(0, room * len(signals.each_arm) - len(panels))]


def field_panels(episode: Track) -> list[Panel]:
    """For a recording in which no signal is known: its first numeric series."""
    names = [
        name
        for name, spec in episode.fields.items()
        if spec.per_frame and len(spec.shape) <= 2 and all(spec.shape) and np.dtype(spec.dtype).kind in "biuf"
    ]
    return [columns_panel(name, episode.read(name)) for name in names[:_FULL]]


def columns_panel(title: str, values: np.ndarray) -> Panel:
    columns = values.reshape(len(values), -1).T
    if len(columns) > _MOST_CURVES:
        title += f", first {_MOST_CURVES} of {len(columns)} columns"
    return Panel(title, {str(number): column for number, column in enumerate(columns[:_MOST_CURVES])})
