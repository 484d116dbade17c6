"""The checks that a worker runs on each episode."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from tabero_lake.audit import behaviour, consistency, conventions, pictures
from tabero_lake.audit.findings import SEVERITY, Fault
from tabero_lake.audit.loading import Loaded, loaded
from tabero_lake.recipes.signals import SIGNALS

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track

# Signals are read whole, so past these sizes only the checks that work in blocks are run.
MOST_FRAMES, MOST_SIGNAL_BYTES = 500_000, 256 * 2**20

_IN_BLOCKS = (consistency.non_finite, consistency.copy_mismatch)
_OF_SIZES = (consistency.frame_count, consistency.video_length)
_OF_THE_EPISODE = (
    consistency.non_finite_signals,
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


def inspect_all(equal: dict[str, dict[str, str]], episodes: list[Track]) -> list[Inspection]:
    return [_inspect(episode) for episode in loaded(episodes, equal)]


def _inspect(loaded: Loaded) -> Inspection:
    # One object for all checks, because it keeps what it has read.
    episode, signals = loaded.episode, loaded.episode.signals
    faults = [fault for check in _IN_BLOCKS for fault in check(loaded, signals)]
    faults += [fault for check in _OF_SIZES for fault in check(episode, signals)]
    read = {arm.field_of(signal) for arm in (signals, *signals.arms.values()) for signal in SIGNALS}
    if (
        episode.num_frames > MOST_FRAMES
        or sum(episode.fields[name].nbytes for name in read if name in episode.fields) > MOST_SIGNAL_BYTES
    ):
        message = (
            f"its signals are past the limit of {MOST_FRAMES:,} frames or {MOST_SIGNAL_BYTES >> 20} MiB, so only "
            f"{', '.join(check.__name__ for check in (*_IN_BLOCKS, *_OF_SIZES))} were checked"
        )
        return Inspection([*faults, Fault("too_large", None, None, message)], None)
    faults += [fault for check in _OF_THE_EPISODE for fault in check(episode, signals)]
    faults += [fault for arm in signals.each_arm for check in _OF_EACH_ARM for fault in check(episode, arm)]
    order = list(SEVERITY)
    faults.sort(key=lambda fault: order.index(fault.check))
    found = Inspection(faults, behaviour.fingerprint(episode, signals))
    # The run goes on holding its episodes.
    episode.held.clear()
    return found
