"""Views at a lower rate."""

from __future__ import annotations

import math
from dataclasses import replace
from numbers import Real

import numpy as np

from tabero_lake.episodes.signals import readable
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, for_each, view_of
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.model.views import SAME_RATE, View, step_between

_RATES = (0.001, 10_000)


def resample(
    selection: Tracks, rate: float, *, fps: float | None = None, approximate: bool = False
) -> Tracks:
    """See `Selection.resample`."""
    for value in (rate, rate if fps is None else fps):
        if isinstance(value, bool) or not isinstance(value, Real) or not _RATES[0] <= value <= _RATES[1]:
            raise UsageError(f"a rate is a number of Hz from {_RATES[0]} to {_RATES[1]}; found {value!r:.60}")
    rates, cuts = [], []
    for episode in selection:
        rates.append(_recorded_rate(episode, rate, fps))
        cuts.append(_slower(view_of(episode), rates[-1], float(rate)))
    view = selection.viewed(cuts)
    if approximate:
        return view
    cure = "or accept that with approximate=True or --approximate"
    if uneven := [recorded for recorded, cut in zip(rates, cuts, strict=True) if cut.step % 1]:
        raise Unsupported(
            f"{rate:g} Hz does not divide the {uneven[0]:g} Hz of {len(uneven)} episodes, so their steps would "
            f"differ in length by {1000 / min(uneven):.0f} ms; take "
            f"{uneven[0] / math.ceil(uneven[0] / rate):g} Hz, {cure}"
        )
    slower = [episode for episode, cut in zip(view, cuts, strict=True) if cut.step != 1]
    losses = for_each(selection.runner, _loses_gripper_change, slower, "Resampling", 100_000)
    if any(losses):
        raise Unsupported(
            f"at {rate:g} Hz a brief gripper command vanishes from {sum(losses)} episodes, such as "
            f"{slower[losses.index(True)].label}; choose a higher rate, {cure}"
        )
    return view


def _recorded_rate(episode: Track, rate: float, fps: float | None) -> float:
    now = episode.row["fps"] or fps or (rate if episode.num_frames == 1 else None)
    if not now:
        raise Unsupported(f"{episode.label} records no rate; give it with fps= or --fps N")
    if rate > now * SAME_RATE:
        raise UsageError(
            f"{episode.label} has {now:g} Hz, and resampling invents no frames; {rate:g} Hz is above that"
        )
    return (view_of(episode).rates or (now,))[0]


def _slower(now: View, recorded: float, rate: float) -> View:
    return replace(
        now,
        rates=(recorded, rate),
        origin=now.origin if step_between(recorded, rate) == now.step else now.start,
    )


def _loses_gripper_change(episode: Track) -> bool:
    assert episode.view
    return any(
        # A command that only comes sooner, as one at the very start may, is not lost.
        _changes(np.append(commands[episode.view.start], shown.gripper_command))
        < _changes(commands[episode.view.start : episode.view.stop]) - 1
        for shown, whole in zip(episode.signals.each_arm, episode.whole.signals.each_arm, strict=True)
        for commands in readable(whole, "gripper_command").values()
        if episode.num_frames
    )


def _changes(commands: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(commands[np.isfinite(commands)])))
