"""Warnings of what a policy cannot tell from the values that it is given."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import warn
from tabero_lake.model.bindings import SIGNAL

_POSE = ("ee_position", "ee_rotation")
_READ_FROM = {
    "state": ("state", "joints", "gripper_opening", *_POSE),
    "action": ("action", "gripper_command"),
    "action_delta": ("action", "gripper_command", *_POSE),
}
_MOST_DOUBTS = 3


def warn_of_conventions(selections: Sequence[Tracks], wanted: Iterable[str]) -> None:
    timings = (each.table["observation_timing"].fillna("before_action") for each in selections)
    if len({timing for column in timings for timing in column.unique()}) > 1:
        warn("some of these episodes observe before their action and some after; see observation_timing")
    asked = [name.rpartition(".")[2] for name in wanted if name.startswith(SIGNAL)]
    bound = {signal for name in asked for signal in _READ_FROM.get(name, (name,))}
    signals = [model.signals for each in selections for model in each.examples] if bound else []
    if "ee_position" in bound and len({each.frame for each in signals} - {""}) > 1:
        warn("positions are from the robot's base in some of these episodes, and in the world in others")
    for doubt in sorted({doubt for each in signals for doubt in each.doubts(*bound)})[:_MOST_DOUBTS]:
        warn(doubt)
