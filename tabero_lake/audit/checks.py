"""The checks that a worker runs on each episode."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tabero_lake.audit import behaviour, consistency
from tabero_lake.audit.findings import Fault

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode

_CHECKS = (
    consistency.non_finite,
    consistency.rotation_jump,
    consistency.copy_mismatch,
    consistency.deformation_mismatch,
    consistency.frame_count,
    consistency.timestamps,
    consistency.video_length,
    behaviour.idle,
    behaviour.pose_jump,
    behaviour.dead_sensor,
)


class Inspection(NamedTuple):
    faults: list[Fault]
    fingerprint: tuple[str, str | None] | None


def inspect_all(episodes: list[Episode]) -> list[Inspection]:
    return [_inspect(episode) for episode in episodes]


def _inspect(episode: Episode) -> Inspection:
    # One object for all checks, because it keeps what it has read.
    signals = episode.signals
    faults = [fault for check in _CHECKS for fault in check(episode, signals)]
    return Inspection(faults, behaviour.fingerprint(episode, signals))
