"""The checks that a worker runs on each episode."""

from __future__ import annotations

import json
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from tabero_lake.audit import behaviour, consistency, conventions, pictures, streams
from tabero_lake.audit.findings import SEVERITY, Fault, findings_row
from tabero_lake.audit.loading import Loaded, loaded
from tabero_lake.model.columns import DIGEST
from tabero_lake.recipes.signals import SIGNALS

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track

# Signals are read whole, so past these sizes only the checks that work in blocks are run.
MOST_FRAMES, MOST_SIGNAL_BYTES = 500_000, 256 * 2**20

Fingerprint = tuple[str, str | None] | None

_IN_BLOCKS = (consistency.non_finite, consistency.copy_mismatch)
_OF_SIZES = (consistency.frame_count, consistency.empty, consistency.video_length)
_OF_THE_EPISODE = (
    consistency.non_finite_signals,
    consistency.deformation_mismatch,
    consistency.timestamps,
    streams.timing,
    behaviour.idle,
    pictures.cameras,
    conventions.contradictions,
)
_OF_EACH_ARM = (
    consistency.rotation_jump,
    behaviour.pose_jump,
    behaviour.dead_sensor,
    conventions.joint_range,
    conventions.quaternion_order,
    conventions.absolute_action,
    conventions.gripper_polarity,
)


def inspect_all(equal: dict[str, dict[str, str]], episodes: list[Track]) -> list[dict[str, Any]]:
    """A row of results for each."""
    return [_row(each.episode, *_inspect(each)) for each in loaded(episodes, equal)]


def _row(episode: Track, faults: list[Fault], fingerprint: Fingerprint) -> dict[str, Any]:
    source = f"{PurePath(episode.stored.row['source_file']).name}, {episode.stored.row['source_demo']}"
    found = findings_row([{**fault._asdict(), "severity": SEVERITY[fault.check]} for fault in faults])
    return found | {DIGEST: fingerprint and json.dumps([*fingerprint, source])}


def _inspect(loaded: Loaded) -> tuple[list[Fault], Fingerprint]:
    # One object for all checks, because it keeps what it has read.
    episode, signals = loaded.episode, loaded.episode.signals
    faults = [fault for check in _IN_BLOCKS for fault in check(loaded, signals)]
    faults += streams.non_finite(episode, signals)
    faults += [fault for check in _OF_SIZES for fault in check(episode, signals)]
    read = {arm.field_of(signal) for arm in signals.holders for signal in SIGNALS}
    if (
        episode.num_frames > MOST_FRAMES
        or sum(episode.fields[name].nbytes for name in read if name in episode.fields) > MOST_SIGNAL_BYTES
    ):
        message = (
            f"its signals are past the limit of {MOST_FRAMES:,} frames or {MOST_SIGNAL_BYTES >> 20} MiB, so only "
            f"{', '.join(check.__name__ for check in (*_IN_BLOCKS, *_OF_SIZES))} were checked"
        )
        return [*faults, Fault("too_large", None, None, message)], None
    faults += [fault for check in _OF_THE_EPISODE for fault in check(episode, signals)]
    faults += [fault for arm in signals.each_arm for check in _OF_EACH_ARM for fault in check(episode, arm)]
    order = list(SEVERITY)
    faults.sort(key=lambda fault: order.index(fault.check))
    found = faults, behaviour.fingerprint(episode, signals)
    # The run goes on holding its episodes.
    episode.held.clear()
    return found
