"""Seeded splits that cover every task, keep the variants of a demo on one side, and hold as data arrives."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tabero_lake.curation.annotating import subjects
from tabero_lake.curation.remembering import MOTION, WAY, Remembered, way_of
from tabero_lake.curation.variants import groups_of
from tabero_lake.episodes.origins import origins_of
from tabero_lake.episodes.query import matching
from tabero_lake.episodes.rates import TASK_KEYS, with_task_wording
from tabero_lake.episodes.splits import SPLIT, TEST, held_out_as, own_splits, training_split
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import LakeError, UsageError, unknown_name, warn
from tabero_lake.model.text import check_column_name
from tabero_lake.store.checksums import digest
from tabero_lake.store.job import Job

TASK = "task"


def assign(job: Job, selection: Tracks, options: Mapping[str, Any]) -> tuple[list[str], pd.DataFrame]:
    """Each episode's split, and the rows to remember. `options` are as a set records them."""
    shares, table, keys = options["splits"], selection.table, subjects(selection)
    strata, together = _keys(table, options["stratify"]), _keys(table, options["group_by"])
    held = _held_out(selection, options["hold_out"])
    found = origins_of(selection)
    groups = groups_of(selection, found, _keys(table, [TASK]), together if options["group_by"] else None)
    ids = [f"{name}/{key}" for name, key in zip(table["collection"], keys, strict=True)]
    # A hash, unlike a generator, gives the same order whatever the order of the episodes and NumPy's version.
    groups.sort(key=lambda group: digest(f"{options['seed']} {min(ids[place] for place in group)}".encode()))

    splits = {place: TEST for group in groups if not held.isdisjoint(group) for place in group}
    groups, motions = [group for group in groups if group[0] not in splits], [each.motion for each in found]
    theirs, earlier = own_splits(table), Remembered(job, selection.repository, way := way_of(options))
    earlier.link_shortened(found, keys)
    training = training_split(shares)
    settled = Counter[str]()
    for group in groups:
        if own := sorted({split for place in group if held_out_as(split := theirs[place]) and split}):
            splits |= dict.fromkeys(group, _in_shares(own[0], [name for name in shares if name != training]))
            settled["are in a dataset's own validation part, or must stay with those; select the others"] += (
                len(group)
            )
        elif (
            given := {split for place in group for split in earlier.of(keys[place], motions[place])}
            & shares.keys()
        ):
            # New demos may join two groups. Nothing that was trained on may validate.
            splits |= dict.fromkeys(group, training if training and training in given else min(given))
            settled["keep the split that an earlier set gave them; choose another seed"] += len(group)

    count, uncovered = _fill(splits, groups, strata, shares)
    if empty := [name for name in shares if name not in splits.values()]:
        reasons = "".join(f". {number} episodes {why}" for why, number in settled.items())
        raise LakeError(
            f"the split {empty[0]!r} would be empty: {len(groups)} groups of episodes lie in {count} strata. "
            f"Select more episodes, or split across tasks with `--stratify none` (stratify=[]){reasons}"
        )
    if uncovered:
        warn(
            f"{uncovered} of {count} {' and '.join(options['stratify'])} groups lack the demos to be in every split"
        )
    assigned = [splits[place] for place in range(len(table))]
    rows = {
        "collection": table["collection"].tolist(),
        "episode_id": keys,
        WAY: way,
        MOTION: motions,
        SPLIT: assigned,
    }
    return assigned, pd.DataFrame(rows, dtype="string").iloc[
        sorted(place for group in groups for place in group)
    ]


def _held_out(selection: Tracks, condition: str | None) -> set[int]:
    if condition is None:
        return set()
    held = set(matching(selection.table, condition).tolist())
    for why, count in selection.undecided(condition).items():
        raise LakeError(f"{condition!r} would leave {count} episodes in training only because {why}")
    if not held:
        raise LakeError(f"no selected episode meets {condition!r}, so nothing would be held out")
    return held


def _in_shares(own: str, names: Sequence[str]) -> str:
    """The split for what a dataset holds out under this name: one that was asked for, if any means the same."""
    alike = [name for name in names if held_out_as(name) == held_out_as(own)]
    return own if own in names else alike[0] if alike else str(held_out_as(own))


def _fill(
    splits: dict[int, str], groups: list[list[int]], strata: Sequence[Hashable], shares: Mapping[str, float]
) -> tuple[int, int]:
    """Give each open group the split that its stratum lacks most. Counts the strata, and those that lack one."""
    members = defaultdict(list)
    for group in groups:
        for stratum in dict.fromkeys(strata[place] for place in group):
            members[stratum].append(group)
    uncovered = 0
    for stratum, own in sorted(members.items(), key=lambda item: len(item[1])):
        own = [group for group in own if splits.get(group[0], next(iter(shares))) in shares]
        sizes = [sum(strata[place] == stratum for place in group) for group in own]
        counts, total = Counter[str](), sum(sizes)
        for group, size in zip(own, sizes, strict=True):
            if group[0] in splits:
                counts[splits[group[0]]] += size
        for group, size in zip(own, sizes, strict=True):
            if group[0] not in splits:
                split = max(shares, key=lambda name: (not counts[name], shares[name] * total - counts[name]))
                splits |= dict.fromkeys(group, split)
                counts[split] += size
        uncovered += len(+counts) < len(shares)
    return len(members), uncovered


def check_shares(shares: Mapping[str, float]) -> None:
    for name, share in shares.items():
        check_column_name(name)
        if not isinstance(share, int | float | np.floating) or not 0 < share <= 1:
            raise UsageError(f"the share of {name} must be above 0 and at most 1; found {share!r:.40}")
    if not math.isclose(sum(shares.values()), 1, abs_tol=0.011):
        raise UsageError(f"the shares of the splits must add up to 1; found {sum(shares.values()):g}")


def _keys(table: pd.DataFrame, columns: Sequence[str]) -> list[Hashable]:
    wanted = []
    for column in columns:
        if column not in table and column != TASK:
            raise UsageError(unknown_name("column", column, [TASK, *table]))
        # A recorded attribute `task` names the simulator's environment, which all tasks share.
        wanted += TASK_KEYS if column == TASK else [column]
    keyed = (table if "language" in columns else with_task_wording(table))[
        list(dict.fromkeys(wanted))
    ].astype(object)
    return list(map(tuple, keyed.where(keyed.notna(), None).to_numpy().tolist()))
