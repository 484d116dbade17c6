"""Faults of what has a clock of its own: silences, stamps that go back or arrive late, and missing values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.audit.consistency import any_per_row, blocks
from tabero_lake.audit.findings import Fault, counted
from tabero_lake.episodes.gaps import Voice, sibling, streams_of, voices, voices_of
from tabero_lake.errors import Unsupported
from tabero_lake.model.bindings import ARM_SIGNALS, BUILT_IN, CAMERA
from tabero_lake.model.clocks import LOG_TIME, NAMED, SECOND, STAMP
from tabero_lake.model.corrections import EVERY_NAME
from tabero_lake.physics.agreement import STALL

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track

STALE = SECOND // 10  # no younger value is stale, since any recorder stalls for less
STEADY_ROWS, STEADY_SHARE = 10, 0.9
# These may speak only when they change, and so may a name of the user's own.
_EVENTS = ("fingers", "gripper_opening", "gripper_command", "action", "base_command", "reward", "terminal")
_FINGERS = 2  # a narrower part of a state may be its gripper


def _bound(signals: Signals) -> list[tuple[Signals, str]]:
    if not signals.kind.may_lack_frames:
        return []
    signals.reads.add(EVERY_NAME)
    of_arms = [(holder, name) for holder in signals.holders for name in (*ARM_SIGNALS, "state")]
    cameras = [CAMERA + name for name in signals.cameras]
    others = {name for name in (*BUILT_IN, *signals.kind.bindings) if "." not in name} - {
        *ARM_SIGNALS,
        "state",
    }
    every = [*of_arms, *((signals, name) for name in (*cameras, *sorted(others)))]
    return [(holder, name) for holder, name in every if holder.has(name)]


def timing(episode: Track, signals: Signals) -> Iterator[Fault]:
    # The streams of each clock, by the field that a finding names.
    clocks: dict[object, list[Voice]] = {}
    stale: dict[object, Fault] = {}
    for holder, signal in _bound(signals) if episode.num_frames else ():
        own = []
        with suppress(Unsupported):  # as in all checks, a signal that cannot be read is skipped
            own = list(streams_of(episode, holder, signal))
        keys = {name: leaf.clock if leaf.clock and leaf.clock.field else name for leaf, name in own}
        try:
            for voice in voices_of(episode, holder, signal) if own else ():
                if not sibling(episode, voice.field, LOG_TIME):
                    clocks[keys[voice.field]] = [voice]
                if _is_sensor(holder, signal, voice) and (
                    fault := _stale(episode, holder.key(signal), voice)
                ):
                    stale.setdefault(keys[voice.field], fault)
        except Unsupported as error:
            name = own[0][1]
            stale[name] = Fault("stale_signal", name, None, str(error).removeprefix(f"{episode.label}: "))
    yield from stale.values()
    topics = {episode.kind.sources[each.clock] for each in episode.kind.fields.values() if each.clock}
    for name in sorted(topics) if episode.num_frames else ():
        clocks[name] = voices(episode, name, episode.whole.read(name))
        yield from _latency(episode, clocks[name][0].field)
    reported = {*stale, *(getattr(key, "field", key) for key in stale)}
    for key, publishers in clocks.items():
        gaps = [] if key in reported else [_gap(episode, each) for each in publishers]
        for faults in (gaps, [_backward(episode, each) for each in publishers]):
            yield from [fault for fault in faults if fault][:1]


def _is_sensor(holder: Signals, signal: str, voice: Voice) -> bool:
    """Whether its silence means that its values are missing, and not that they stay as they are."""
    if signal != "state":
        return signal.startswith(CAMERA) or (signal in BUILT_IN and signal not in _EVENTS)
    sources = [name for name, _ in holder.cells(signal)]
    return sources.count(voice.field) > _FINGERS or len(set(sources)) == 1


def _frame_times(episode: Track) -> np.ndarray:
    return episode.ticks.times[episode.recorded_frames]


def _frames_of(episode: Track, times: np.ndarray) -> np.ndarray:
    """The frame that each time falls in, or -1."""
    frames = np.maximum.accumulate(_frame_times(episode))
    last = episode.ticks.times[(episode.view.stop if episode.view else episode.length) - 1]
    return np.where(times < last + episode.period, frames.searchsorted(times, "right") - 1, -1)


def _intervals(voice: Voice) -> tuple[np.ndarray, float]:
    """Those between its distinct times, and the usual one."""
    intervals = np.diff(np.unique(voice.times))
    return intervals, float(np.quantile(intervals, 0.5, method="lower")) if intervals.size else 0.0


def _stale(episode: Track, signal: str, voice: Voice) -> Fault | None:
    times, frames, usual = np.sort(voice.times), _frame_times(episode), _intervals(voice)[1]
    if not len(times):
        return Fault("stale_signal", voice.field, 0, f"{signal} has no row in {voice.field}", len(frames))
    rows = times.searchsorted(frames, "right") - 1
    stale = np.abs(frames - times[rows.clip(0)]) > max(STALL * usual, STALE)
    stale |= (rows < 0) & stale[0]
    if not (found := np.flatnonzero(stale)).size:
        return None
    if (row := rows[found[0]]) < 0:
        what = f"starts {(times[0] - frames[0]) / SECOND:.3g} s late"
    elif row == len(times) - 1:
        what = f"stops {(frames[-1] - times[-1]) / SECOND:.3g} s early"
    else:
        what = f"has a gap of {(times[row + 1] - times[row]) / SECOND:.3g} s"
    message = f"{voice.field} {what}, so {signal} has no fresh value at frame {found[0]}{counted(found.size)}"
    return Fault.at("stale_signal", voice.field, found, message)


def _gap(episode: Track, voice: Voice) -> Fault | None:
    """Only in a stream that otherwise keeps a rate, for at least half of the time."""
    (intervals, usual), frames = _intervals(voice), _frame_times(episode)
    if len(intervals) < STEADY_ROWS or np.mean(intervals <= 2 * usual) < STEADY_SHARE:
        return None
    edges = np.unique(np.append(voice.times, frames[[0, -1]]).clip(frames[0], frames[-1]))
    lengths = np.diff(edges)
    gaps = np.flatnonzero(lengths > max(STALL * usual, min(episode.period, STALE)))
    if not gaps.size or 2 * lengths[gaps].sum() > lengths.sum():
        return None
    first, last = _frames_of(episode, edges[gaps[0] : gaps[0] + 2]).tolist()
    message = (
        f"{voice.field} is silent for {lengths[gaps[0]] / SECOND:.3g} s from frame {first}, where "
        f"{usual / SECOND:.3g} s is usual" + f"; it has {gaps.size} such gaps" * (gaps.size > 1)
    )
    return Fault("stream_gap", voice.field, first, message, last + 1)


def _backward(episode: Track, voice: Voice) -> Fault | None:
    name = sibling(episode, voice.field, STAMP)
    steps = np.diff(episode.whole.read(name)[voice.rows] if name else voice.times)
    back = np.flatnonzero(steps < 0)
    frames = _frames_of(episode, voice.times[back])
    if not (back := back[frames >= 0]).size:
        return None
    frames, name = frames[frames >= 0], name or voice.field
    message = (
        f"the time of {name} goes back by {-steps[back[0]] / SECOND:.3g} s in row {voice.rows[back[0] + 1]}"
        + f", and {back.size} times in all" * (back.size > 1)
    )
    return Fault.at("backward_stamps", name, np.unique(frames), message)


def _latency(episode: Track, clock: str) -> Iterator[Fault]:
    """Stamps that are over a second away are of another clock, and tell nothing of it."""
    stamp, logged = (sibling(episode, clock, member) for member in (STAMP, LOG_TIME))
    if not (stamp and logged and len(late := episode.read(logged) - episode.read(stamp)) >= STEADY_ROWS):
        return
    if min(episode.period, STALE) < abs(usual := float(np.median(late))) <= SECOND:
        meaning = "its clock is ahead" if usual < 0 else "a robot would see its values so late"
        message = f"{logged} is usually {usual / 1e6:.3g} ms after {stamp}, at most {late.max() / 1e6:.4g} ms"
        yield Fault(
            "latency", stamp, None, f"{message}: {meaning if clock == stamp else 'its values are as late'}"
        )


def non_finite(episode: Track, signals: Signals) -> Iterator[Fault]:
    """In a log, NaN is also what a message lacks. So it is an error only in the columns that a signal reads."""
    read: dict[str, list[int]] = defaultdict(list)
    for holder, signal in _bound(signals):
        with suppress(Unsupported):
            for name, at in () if signal.startswith(CAMERA) else holder.cells(signal):
                read[name].append(at)
    depths = {camera.field for camera in signals.cameras.values() if camera.kind == "depth"}
    for name, field in episode.fields.items():
        if not field.clock or field.dtype.kind != "f" or not field.nbytes or name in depths:
            continue
        named = sibling(episode, name, NAMED) if field.meaning.labels else None
        found, had, spoke = defaultdict(list), np.zeros(1, bool), np.zeros(1, bool)
        for start, block in blocks(episode, name):
            finite = np.isfinite(block).reshape(len(block), -1)
            had = np.logical_or.accumulate(finite) | had[-1]
            lacking = ~finite
            if named:  # a joint has no value before its own publisher's first message
                spoke = np.logical_or.accumulate(episode.read(named, start, start + len(block))) | spoke[-1]
                lacking &= spoke
            found["non_finite"].append(start + np.flatnonzero(lacking[:, read[name]].any(axis=1)))
            found["missing_values"].append(start + np.flatnonzero(any_per_row(lacking & had)))
        for check, parts in found.items():
            if (rows := np.concatenate(parts)).size:
                times = episode.read(episode.kind.sources[field.clock])[rows]
                frames = np.unique(_frames_of(episode, times.clip(*_frame_times(episode)[[0, -1]])))
                message = f"{name} is not finite in {rows.size} of its rows, from frame {frames[0]}"
                yield Fault.at(check, name, frames, message)
                break
