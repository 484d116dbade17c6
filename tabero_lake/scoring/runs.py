"""What a worker does: it measures a run of one task's episodes against a bounded sample of that task."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tabero_lake.errors import Unsupported
from tabero_lake.neighbours.exact import one_thread
from tabero_lake.scoring.comparing import FEWEST_DEMOS, deviations
from tabero_lake.scoring.lag import correction, estimated_lag, only_for
from tabero_lake.scoring.measures import measured
from tabero_lake.scoring.steps import Steps, steps_of

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track

FRAMES_OF = "frames_of_"  # before a measure: the ranges in which it is highest
IS_REFERENCE = "is_reference"
TOO_FEW = (
    f"its task has fewer than {FEWEST_DEMOS} demos that agree in rate, state and action, not counting copies"
)
_SMOOTHED, _MOST_RANGES = 5, 5
_HIGH = 0.5  # of the way from a measure's median in an episode to its peak


class Run(NamedTuple):
    """Without a `reference`, the episodes are their own."""

    episodes: list[Track]
    reference: list[Track]


def score_runs(runs: list[Run]) -> list[list[tuple[dict[str, Any], frozenset[str]]]]:
    """For each episode, its values and the names that it read."""
    with one_thread():
        return [
            [(row, frozenset(episode.reads)) for row, episode in zip(_rows(run), run.episodes, strict=True)]
            for run in runs
        ]


def _rows(run: Run) -> list[dict[str, Any]]:
    reference = [steps for episode in run.reference if isinstance(steps := _read(episode), Steps)]
    rows, usable = [], []
    for episode in run.episodes:
        episode.room = 2**22  # several signals come from one field
        rows.append(row := measured(episode))
        if isinstance(steps := _read(episode), str):
            row["score_note"] = steps
        else:
            usable.append((row, steps))
            row |= _lag(episode, steps)
        episode.room = 0
        episode.held.clear()
    demos = [*reference, *(steps for _, steps in usable)]
    found = deviations(
        demos, len(reference) if run.reference else len(demos), range(len(reference), len(demos))
    )
    for number, (row, steps) in enumerate(usable):
        if found is None:
            row["score_note"] = TOO_FEW
            continue
        row[IS_REFERENCE] = found[number].is_reference
        for name, own in found[number].measures.items():
            row |= {f"score_{name}": own.value, FRAMES_OF + name: _highest(own.steps, steps.frames)}
    return rows


def _read(episode: Track) -> Steps | str:
    try:
        return steps_of(episode)
    except Unsupported as error:
        # The note is stored, and an episode's number changes with each drop.
        return str(error).removeprefix(episode.label).lstrip(": ")


def _lag(episode: Track, steps: Steps) -> dict[str, Any]:
    """A correction counts recorded frames, which a resampled view cannot tell."""
    lag = None if episode.view and episode.view.step != 1 else estimated_lag(steps)
    fix = only_for(correction(episode.signals, lag), [episode.id]) if lag else None
    return {"score_lag": lag, "score_lag_fix": fix}


def _highest(values: np.ndarray, frames: np.ndarray) -> str:
    """The few ranges of recorded frames around its highest values."""
    smooth = np.convolve(values, np.ones(_SMOOTHED), "same")
    high = np.flatnonzero(smooth >= min(smooth.max(), (1 - _HIGH) * np.median(smooth) + _HIGH * smooth.max()))
    stretches = np.split(high, np.flatnonzero(np.diff(high) > _SMOOTHED) + 1)
    strongest = sorted(stretches, key=lambda each: -smooth[each].sum())[:_MOST_RANGES]
    return json.dumps(sorted([int(frames[each[0]]), int(frames[each[-1]]) + 1] for each in strongest))
