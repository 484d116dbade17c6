"""The instruction and the split of each episode, and the one rate of an export. None is ever invented."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from tabero_lake.episodes.splits import SPLIT, TRAIN, VAL, held_out_as, splits_of, training_split
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Unsupported, warn
from tabero_lake.export.options import Options
from tabero_lake.export.survey import listed
from tabero_lake.model.agreement import BLURRED_RATE
from tabero_lake.model.views import SAME_RATE

_OWN_SPLITS = ("source_split", "mask_valid", "mask_val", "mask_test")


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
    of_a_set = SPLIT in selection.table and any(part.frozen for part in selection.scope.parts)
    if lacking and set(named) - {None, *[TRAIN] * (not of_a_set)}:
        column = SPLIT if of_a_set else next(one for one in _OWN_SPLITS if one in selection.table)
        raise Unsupported(
            f"{listed(lacking)}: in no split, beside episodes that are in one; leave them out with "
            f'--where "{column} is not null", or give all a split with `tabero-lake freeze --split`'
        )
    splits = [split or TRAIN for split in named]
    order = sorted(range(len(episodes)), key=lambda place: (splits[place] != TRAIN, splits[place]))
    if validates_on_last and VAL not in splits:
        tasks = selection.table["language"].fillna("").tolist()
        order[: splits.count(TRAIN)] = _with_tasks_last(order[: splits.count(TRAIN)], tasks)
    return [episodes[place] for place in order], [splits[place] for place in order]


def trained_on(selection: Tracks, splits: Sequence[str]) -> list[str]:
    """Those of `splits` that are for training. A set tells which of its own is, even if that is not exported."""
    shares = (part.frozen.table.about.get("splits") for part in selection.scope.parts if part.frozen)
    names = {TRAIN} if TRAIN in splits else {training_split(each) for each in shares if each}
    return [name for name in dict.fromkeys(splits) if (name in names if names else not held_out_as(name))]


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
    timed = [episode for group in by_rate.values() for episode in group]
    jittery = (
        max(high, fps or 0) > min(low, fps or low) * SAME_RATE
        and (fps or len({episode.collection for episode in timed}) == 1)
        and all(episode.signals.wall_clock for episode in timed)
    )
    leeway = BLURRED_RATE if jittery else SAME_RATE
    typical = round(statistics.median_low(rate for rate, group in by_rate.items() for _ in group), 3)
    declared = fps or typical
    furthest = high if high / declared > declared / low else low
    if high > low * leeway:
        blurred = high <= low * BLURRED_RATE and all(episode.signals.wall_clock for episode in timed)
        problems.append(
            f"the rates differ, from {low:g} Hz in {listed(by_rate[low])} to {high:g} Hz in "
            f"{listed(by_rate[high])}; select one with --where, or lower all with --resample {low:g}"
            + "; if only their clocks blur one rate, declare it with --fps N"
            * blurred
        )
    elif max(furthest / declared, declared / furthest) > leeway:
        cure = f"lower the rate with --resample {declared:g}" if declared < furthest else "leave --fps out"
        problems.append(
            f"--fps {declared:g} would change the robot's speed in {listed(by_rate[furthest])}, recorded at "
            f"{furthest:g} Hz; {cure}. If that rate was only assumed, ingest again with --fps {declared:g}"
        )
    return declared
