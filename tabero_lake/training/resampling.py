"""Views at a lower rate."""

from __future__ import annotations

import math
from numbers import Real
from typing import TypeVar

import numpy as np

from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.selection import Selection, for_each
from tabero_lake.episodes.signals import readable
from tabero_lake.episodes.views import ORIGIN, RECORDED_FPS, SAME_RATE, START, STOP, Cut, step_between
from tabero_lake.errors import Unsupported, UsageError, warn

AnySelection = TypeVar("AnySelection", bound=Selection)
_RATES = (0.001, 10_000)


def resample(selection: AnySelection, rate: float, *, fps: float | None = None) -> AnySelection:
    """A view at a lower `rate`, in Hz. `fps` is the recorded rate of episodes that record none.

    Each frame shows the recorded frame nearest in time, starting with the first. Its action stands for all the
    recorded ones up to the next frame: deltas are composed, and targets and gripper commands are the last.
    """
    import pandas as pd

    for value in (rate, rate if fps is None else fps):
        if isinstance(value, bool) or not isinstance(value, Real) or not _RATES[0] <= value <= _RATES[1]:
            raise UsageError(f"a rate is a number of Hz from {_RATES[0]} to {_RATES[1]}; found {value!r:.60}")
    rates, cuts = [], []
    for episode in selection:
        rates.append(_recorded_rate(episode, rate, fps))
        cuts.append(_slower(episode, step_between(rates[-1], rate)))
    view = selection.with_columns(
        {
            START: pd.array([cut.start for cut in cuts], "Int64"),
            STOP: pd.array([cut.stop for cut in cuts], "Int64"),
            ORIGIN: pd.array([cut.origin for cut in cuts], "Int64"),
            RECORDED_FPS: np.array(rates, float),
            "fps": np.full(len(cuts), float(rate)),
            "num_frames": np.array([len(cut.frames) for cut in cuts], np.int64),
        }
    )
    if uneven := [recorded for recorded, cut in zip(rates, cuts, strict=True) if cut.step % 1]:
        warn(
            f"{rate:g} Hz does not divide the {uneven[0]:g} Hz of {len(uneven)} episodes, so their frames lie up "
            f"to {500 / min(uneven):.0f} ms off their times; {uneven[0] / math.ceil(uneven[0] / rate):g} Hz would"
        )
    slower = [episode for episode, cut in zip(view, cuts, strict=True) if cut.step != 1]
    losses = for_each(selection.runner, _loses_gripper_change, slower, "Resampling", 100_000)
    if any(losses):
        warn(
            f"at {rate:g} Hz a brief gripper command vanishes from {sum(losses)} episodes, such as "
            f"{slower[losses.index(True)].label}; choose a higher rate to keep it"
        )
    return view


def _recorded_rate(episode: Episode, rate: float, fps: float | None) -> float:
    now = episode.row["fps"] or fps or (rate if episode.num_frames == 1 else None)
    if not now:
        raise Unsupported(f"{episode.label} records no rate; give it with fps= or --fps N")
    if rate > now * SAME_RATE:
        raise UsageError(
            f"{episode.label} has {now:g} Hz, and resampling invents no frames; {rate:g} Hz is above that"
        )
    return episode.row.get(RECORDED_FPS) or now


def _slower(episode: Episode, step: float) -> Cut:
    now = episode.cut or Cut(0, episode.num_frames)
    return now if step == now.step else Cut(now.start, now.stop, step, now.start)


def _loses_gripper_change(episode: Episode) -> bool:
    assert episode.cut
    return any(
        _changes(shown.gripper_command) < _changes(commands[episode.cut.start : episode.cut.stop])
        for shown, whole in zip(episode.signals.each_arm, episode.whole.signals.each_arm, strict=True)
        for commands in readable(whole, "gripper_command").values()
    )


def _changes(commands: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(commands[np.isfinite(commands)])))
