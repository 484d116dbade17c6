"""The instruction and the split of each episode, and the one rate of an export. None is ever invented."""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tabero_lake.episodes.splits import TRAIN, VAL, splits_of
from tabero_lake.errors import Unsupported, warn
from tabero_lake.export.options import Options
from tabero_lake.export.survey import listed
from tabero_lake.model.views import SAME_RATE

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track
    from tabero_lake.episodes.tracks import Tracks

_ROUNDED_RATE = 1.1  # --fps may round rates that differ by more than SAME_RATE


def by_split(selection: Tracks, validates_on_last: bool) -> tuple[list[Track], list[str]]:
    """The episodes, split after split with the training part first, and the split of each."""
    episodes = list(selection)
    named = splits_of(selection)
    # A split's name goes into the names of files.
    for split in set(named):
        if split is not None and (split == "all" or not re.fullmatch(r"\w[\w-]{0,63}", split)):
            raise Unsupported(
                f"a dataset cannot have a split named {split!r}; freeze a set with other splits"
            )
    lacking = [episode for episode, split in zip(episodes, named, strict=True) if split is None]
    if lacking and set(named) - {None, TRAIN}:
        warn(f"{listed(lacking)}: in no split, and so exported in {TRAIN}")
    splits = [split or TRAIN for split in named]
    if TRAIN not in splits:
        warn(f"no episode is in the split {TRAIN}, so the statistics are of {', '.join(sorted(set(splits)))}")
    order = sorted(range(len(episodes)), key=lambda place: (splits[place] != TRAIN, splits[place]))
    if validates_on_last and VAL not in splits:
        tasks = selection.table["language"].fillna("").tolist()
        order[: splits.count(TRAIN)] = _with_tasks_last(order[: splits.count(TRAIN)], tasks)
    return [episodes[place] for place in order], [splits[place] for place in order]


def _with_tasks_last(order: list[int], tasks: Sequence[object]) -> list[int]:
    """OpenVLA validates on the last twentieth of a dataset without a split val, so each task gives its share."""
    if len(order) < 20 or len(counts := Counter(tasks[place] for place in order)) < 2:
        return order
    left, turns = counts.copy(), {}
    for place in order:
        left[tasks[place]] -= 1
        turns[place] = left[tasks[place]] / counts[tasks[place]]
    last = set(sorted(order, key=turns.__getitem__)[: math.ceil(len(order) / 20)])
    return sorted(order, key=lambda place: (place in last, -turns[place] * (place in last)))


def label(episodes: Sequence[Track], options: Options, needs_rate: bool) -> tuple[list[str], float | None]:
    problems: list[str] = []
    tasks = _instructions(episodes, options.task, problems)
    fps = _rate(episodes, options.fps, needs_rate, problems)
    if problems:
        raise Unsupported("\n".join(problems))
    return tasks, fps


def _instructions(episodes: Sequence[Track], task: str | None, problems: list[str]) -> list[str]:
    texts = [episode.row["language"] for episode in episodes]
    own = [text if isinstance(text, str) and text.strip() else None for text in texts]
    if task is None and None in own:
        lacking = [episode for episode, text in zip(episodes, own, strict=True) if text is None]
        problems.append(f"no instruction is recorded for {listed(lacking)}; give one with --task TEXT")
    if task is not None and None not in own and set(own) != {task}:
        warn(
            "--task was not used: it is for episodes without an instruction, and all of these have their own"
        )
    return [text or task or "" for text in own]


def _rate(episodes: Sequence[Track], fps: float | None, needed: bool, problems: list[str]) -> float | None:
    by_rate: dict[float, list[Track]] = defaultdict(list)
    lacking = []
    for episode in episodes:
        rate = episode.row["fps"]
        if isinstance(rate, int | float) and rate > 0:
            by_rate[rate].append(episode)
        elif episode.num_frames > 1:
            lacking.append(episode)
    if fps is None and (lacking if by_rate else needed):
        problems.append(f"no rate is recorded for {listed(lacking or episodes)}; give one with --fps N")
    if not by_rate:
        return fps
    low, high = min(by_rate), max(by_rate)
    # One recording session has one nominal rate, which its wall clock blurs.
    jittery = (
        high > low * SAME_RATE
        and len({episode.collection for episode in episodes}) == 1
        and all(episode.signals.wall_clock for episode in episodes)
    )
    typical = round(statistics.median_low(rate for rate, group in by_rate.items() for _ in group), 3)
    if high > low * (_ROUNDED_RATE if fps or jittery else SAME_RATE):
        advice = f"select one with --where, or lower all with --resample {low:g}"
        if high <= low * _ROUNDED_RATE:
            advice = "declare one with --fps N"
        problems.append(
            f"the rates differ, from {low:g} Hz in {listed(by_rate[low])} to {high:g} Hz in "
            f"{listed(by_rate[high])}; {advice}"
        )
    elif max(high / (fps or typical), (fps or typical) / low) > SAME_RATE:
        recorded = f"{low:g}" if low == high else f"{low:g} to {high:g}"
        warn(
            f"episodes recorded at {recorded} Hz are declared as {fps or typical:g} Hz; "
            "their frames are not resampled"
        )
    return fps or typical
