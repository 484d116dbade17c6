"""When the streams behind an episode's signals spoke, and where its frames are uneven."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tabero_lake.episodes.signals import Signals
from tabero_lake.episodes.track import Track
from tabero_lake.model.bindings import CAMERA, SIGNAL
from tabero_lake.model.clocks import NAMED
from tabero_lake.physics.agreement import stalls
from tabero_lake.recipes.recipe import Recipe
from tabero_lake.recipes.sourcing import sourced

_AROUND = 5  # frames on each side, in which a picture that is merely late has been made up for
_MISSED, _DOUBLE = 0.6, 1.75  # of a frame's period
_STRETCH, _DRIFT = 30, 0.08  # frames, and how far their rate may lie from the episode's


class Voice(NamedTuple):
    """The rows of a stream, or of one of several publishers of joints."""

    field: str
    rows: np.ndarray  # as recorded
    times: np.ndarray  # of those, as the frames see them


def sibling(episode: Track, name: str, member: str) -> str | None:
    """The name of another field of the same topic."""
    clock = field.clock if (field := episode.kind.fields.get(name)) else ""
    return episode.kind.sources.get(f"{clock.rpartition('/')[0]}/{member}") if clock else None


def voices(episode: Track, name: str, times: np.ndarray, joints: Iterable[int] | None = None) -> list[Voice]:
    if not (named := sibling(episode, name, NAMED)):
        return [Voice(name, np.arange(len(times)), times)]
    spoke = episode.whole.read(named).T
    own = {each.tobytes(): each for each in (spoke if joints is None else spoke[list(joints)])}
    return [Voice(name, np.flatnonzero(each), times[each]) for each in own.values()]


def streams_of(episode: Track, holder: Signals, signal: str) -> Iterator[tuple[Recipe, str]]:
    """The streams that its binding names, each with that name. Those behind another signal are that one's."""
    if not (episode.kind.may_lack_frames and (binding := holder.bound(signal))):
        return
    if signal.startswith(CAMERA):
        if (camera := episode.camera(SIGNAL + signal)) and camera.clock:
            yield episode.recipe(SIGNAL + signal), camera.field or f"video.{camera.video}"
        return
    sources = {holder.name_of(source) for source, _ in binding.sources}
    leaves = {leaf.name: leaf for leaf in sourced(holder, signal, binding).tree if leaf.clock}
    yield from ((leaf, name) for name, leaf in leaves.items() if name in sources)


def voices_of(episode: Track, holder: Signals, signal: str) -> Iterator[Voice]:
    for leaf, name in streams_of(episode, holder, signal):
        cells = holder.cells(signal) if sibling(episode, name, NAMED) else ()
        joints = [at for source, at in cells if source == name]
        yield from voices(episode, name, episode.ticks_of(leaf).times - leaf.delay, joints)


def fresh_frames(episode: Track, holder: Signals, signal: str) -> np.ndarray:
    """Those that show a new row of the signal's slowest stream."""
    found = [np.arange(episode.num_frames)]
    for voice in voices_of(episode, holder, signal):
        rows = np.sort(voice.times).searchsorted(episode.ticks.times[episode.recorded_frames], "right")
        found.append(np.flatnonzero(np.diff(rows, prepend=-1)))
    return min(found, key=len)


def uneven_frames(episode: Track) -> np.ndarray:
    """Where a log's frames tick with a camera: those before which it dropped a picture, or else ran at another rate."""
    if not episode.stored.record.facts.get("_by_camera") or episode.num_frames < 2 or episode.length < 3:
        return np.zeros(0, int)
    intervals = np.diff(times := episode.ticks.times)
    # A camera that is polled has two intervals by turns, and neither is its own.
    usual = intervals[intervals <= _DOUBLE * np.quantile(intervals, 0.5, method="lower")].mean()
    behind = np.pad((times - times[0]) / usual - np.arange(len(times)), _AROUND - 1, "edge")
    level = np.median(sliding_window_view(behind, _AROUND), axis=1)
    lasting = (level[_AROUND:] - level[:-_AROUND] > _MISSED) & (intervals > (2 - _MISSED) * usual)
    if not (found := np.flatnonzero(lasting | stalls(intervals)) + 1).size:
        drift = np.abs(level[_STRETCH:] - level[:-_STRETCH]) / _STRETCH
        found = np.flatnonzero(drift > _DRIFT) + (_STRETCH - _AROUND) // 2
    after = episode.recorded_frames.searchsorted(found)
    return np.unique(after[(after > 0) & (after < episode.num_frames)])
