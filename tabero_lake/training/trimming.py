"""Views without the frames in which nothing happens."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import pairwise
from numbers import Integral

import numpy as np

from tabero_lake.episodes import idleness
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, for_each, view_of
from tabero_lake.errors import UsageError, warn
from tabero_lake.model.views import View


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
    poses, busy = idleness.poses(signals), idleness.busy(signals)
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
