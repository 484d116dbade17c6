"""The checks that a worker runs on each episode."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tabero_lake.audit import behaviour, consistency, conventions, pictures
from tabero_lake.audit.findings import SEVERITY, Fault
from tabero_lake.audit.loading import Loaded, loaded
from tabero_lake.episodes.signals import PER_FRAME

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode

# Signals are read whole, so past these sizes only the checks that work in blocks are run.
MOST_FRAMES, MOST_SIGNAL_BYTES = 500_000, 256 * 2**20

_IN_BLOCKS = (
    consistency.non_finite,
    consistency.copy_mismatch,
    consistency.frame_count,
    consistency.video_length,
)
_OF_THE_EPISODE = (
    consistency.deformation_mismatch,
    consistency.timestamps,
    behaviour.idle,
    pictures.dead_camera,
)
_OF_EACH_ARM = (
    consistency.rotation_jump,
    behaviour.pose_jump,
    behaviour.dead_sensor,
    conventions.quaternion_order,
    conventions.absolute_action,
    conventions.gripper_polarity,
)


class Inspection(NamedTuple):
    faults: list[Fault]
    fingerprint: tuple[str, str | None] | None


def inspect_all(equal: dict[str, dict[str, str]], episodes: list[Episode]) -> list[Inspection]:
    return [_inspect(episode) for episode in loaded(episodes, equal)]


def _inspect(episode: Loaded) -> Inspection:
    # One object for all checks, because it keeps what it has read.
    signals = episode.signals
    faults = [fault for check in _IN_BLOCKS for fault in check(episode, signals)]
    read = {arm.field_of(signal) for arm in (signals, *signals.arms.values()) for signal in PER_FRAME}
    if (
        episode.num_frames > MOST_FRAMES
        or sum(episode.fields[name].nbytes for name in read if name) > MOST_SIGNAL_BYTES
    ):
        message = (
            f"its signals are past the limit of {MOST_FRAMES:,} frames or {MOST_SIGNAL_BYTES >> 20} MiB, so only "
            f"{', '.join(check.__name__ for check in _IN_BLOCKS)} were checked"
        )
        return Inspection([*faults, Fault("too_large", None, None, message)], None)
    faults += [fault for check in _OF_THE_EPISODE for fault in check(episode, signals)]
    faults += [fault for arm in signals.each_arm for check in _OF_EACH_ARM for fault in check(episode, arm)]
    order = list(SEVERITY)
    faults.sort(key=lambda fault: order.index(fault.check))
    found = Inspection(faults, behaviour.fingerprint(episode, signals))
    # Signals and their cameras refer to each other, and would hold the arrays until a garbage collection.
    episode.held.clear()
    return found
