"""Views without the frames in which nothing happens."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import pairwise
from numbers import Integral

import numpy as np

from tabero_lake.episodes.signals import Signals, readable
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, for_each, view_of
from tabero_lake.errors import Unsupported, UsageError, warn
from tabero_lake.model.views import View
from tabero_lake.physics.rotations import continuous
from tabero_lake.physics.tactile import finger_marker_displacement, in_contact
from tabero_lake.recipes.motion import STILL, TOUCH_PIXELS, Motion

NO_COMMAND = 1e-4


def trim_idle(selection: Tracks, *, pauses: int | None = None) -> Tracks:
    """See `Selection.trim_idle`."""
    if pauses is not None and (isinstance(pauses, bool) or not isinstance(pauses, Integral) or pauses < 2):
        raise UsageError(f"pauses is a number of frames, 2 or more; found {pauses!r:.60}")
    episodes = list(selection)
    found = for_each(selection.runner, partial(_busy_parts, pauses), episodes, "Trimming")
    if idle := [episode for episode, parts in zip(episodes, found, strict=True) if not parts]:
        warn(f"nothing happens in {len(idle)} episodes, such as {idle[0].label}; they are left out")
    kept = [(place, part) for place, parts in enumerate(found) for part in parts]
    views = (_trimmed(episodes[place], *part, found[place]) for place, part in kept)
    return selection[np.array([place for place, _ in kept], int)].viewed(views)


def _trimmed(episode: Track, start: int, stop: int, parts: list[tuple[int, int]]) -> View:
    """A robot that starts from rest has no history, so none reaches back into what is cut."""
    view = replace(view_of(episode).narrowed(start, stop), idle_from=_idle_from(episode, parts[-1][1]))
    view = replace(view, history=view.start) if start else view
    return view.as_stretch() if parts[1:] else view


def _idle_from(episode: Track, stop: int) -> int | None:
    """The recorded frame from which nothing moves until the recording ends, if the view can tell."""
    cut = episode.view
    if stop == episode.num_frames or (cut and not cut.ends_at_rest and cut.stop < episode.whole.num_frames):
        return cut.idle_from if cut else None
    return int(episode.recorded_frames[stop])


def _busy_parts(pauses: int | None, episode: Track) -> list[tuple[int, int]]:
    """Each part starts and ends with one frame at rest, so that its first and last movements are whole."""
    signals, frames = episode.signals, episode.num_frames
    poses = np.hstack([_poses(episode, arm) for arm in signals.each_arm])
    busy = np.any([_busy(each, frames) for each in (signals, *signals.arms.values())], axis=0)
    first = _rest(poses, busy)
    if first == frames:
        return []
    start, stop = max(first - 1, 0), frames - max(_rest(poses[::-1], busy[::-1]) - 1, 0)
    if start >= stop - 1 and frames > 1:
        # It drifts so little that the rests at its two ends overlap.
        return [(min(start, stop - 1), min(frames, max(start + 2, stop)))]
    edges, frame = [start], start + 1
    while pauses and frame < stop - pauses:
        length = _rest(poses[frame : frame + pauses], busy[frame : frame + pauses])
        if length == pauses:
            length = _rest(poses[frame:stop], busy[frame:stop])
            edges += [frame + 1, frame + length - 1]
            frame += length - 1
        frame += 1
    return [
        (begin, end) for begin, end in list(pairwise([*edges, stop]))[::2] if end - begin > 1 or frames == 1
    ]


def _rest(poses: np.ndarray, busy: np.ndarray) -> int:
    """How many frames pass before the robot leaves its first pose. Slow motion adds up, and noise does not."""
    with np.errstate(invalid="ignore"):
        still = (np.abs(poses - poses[0]) <= 1).all(axis=1) & ~busy
    return len(still) if still.all() else int(still.argmin())


def _poses(episode: Track, signals: Signals) -> np.ndarray:
    """Where the robot is and is told to be, in units of how far each value may wander."""
    found = readable(signals, *STILL)
    if not found.keys() - {"gripper_opening"}:
        raise Unsupported(
            f"{episode.label} has no known joints or pose to tell idle frames by; name them with "
            f"`tabero-lake signals {episode.collection} --set joints=FIELD`"
        )
    if "ee_rotvec" in found:
        found["ee_rotvec"] = continuous(found["ee_rotvec"])
    columns = [values / STILL[name] for name, values in found.items()]
    if signals.action_kind == "absolute_pose":
        position, rotation = signals.action_target
        columns += [position / STILL["ee_position"], continuous(rotation.as_rotvec()) / STILL["ee_rotvec"]]
    elif signals.action_kind == "joint_positions":
        moving = [at for at in range(signals.action.shape[1]) if at not in signals.action_grippers]
        columns.append(signals.action[:, moving] / STILL["joints"])
    if not (signals.no_gripper or "gripper_opening" in found or signals.has("gripper_command")):
        # A gripper that nobody has named may still be in the action.
        holders = (readable(each, "action") for each in (signals, episode.signals))
        columns += [values / STILL["joints"] for held in holders for values in held.values()]
    return np.column_stack(columns)


def _busy(signals: Signals, frames: int) -> np.ndarray:
    """The frames with a contact, a commanded move, or a change of the gripper's command just before or after."""
    found, busy = readable(signals, "net_force", "gripper_command"), np.zeros(frames, bool)
    if "net_force" in found:
        busy |= in_contact(found["net_force"])
    for markers in readable(signals, "markers").values():
        busy |= (finger_marker_displacement(markers) > TOUCH_PIXELS).any(axis=1)
    if "gripper_command" in found:
        changes = np.diff(found["gripper_command"]) != 0
        busy |= np.append(changes, False) | np.append(False, changes)
    if (kind := signals.action_form) and kind.relative and kind.space:
        deltas = Motion(signals).deltas
        moving = [at for at, cell in enumerate(signals.cells("action")) if cell in deltas]
        busy |= ~(np.linalg.norm(signals.action[:, moving], axis=1) < NO_COMMAND)
    return busy
