"""Seeded splits that cover every task, and keep the variants of a demo on one side."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from tabero_lake.curation.annotating import subjects
from tabero_lake.episodes.origins import START, origins
from tabero_lake.episodes.query import matching
from tabero_lake.episodes.rates import TASK_KEYS, with_task_wording
from tabero_lake.episodes.tracks import Tracks, for_each
from tabero_lake.errors import LakeError, UsageError, unknown_name, warn
from tabero_lake.model.text import check_column_name
from tabero_lake.store.checksums import digest

TASK, HELD_OUT = "task", "test"


def assign(
    selection: Tracks,
    shares: Mapping[str, float],
    seed: int,
    group_by: Sequence[str],
    stratify: Sequence[str],
    hold_out: str | None,
) -> list[str]:
    """Each episode's split."""
    _check_shares(shares)
    table = selection.table
    strata, together = _keys(table, stratify), _keys(table, group_by)
    held = set() if hold_out is None else set(matching(table, hold_out).tolist())
    if hold_out is not None and not held:
        raise LakeError(f"no selected episode meets {hold_out!r}, so nothing would be held out")
    groups = _groups(selection, together if group_by else None)
    ids = [f"{name}/{key}" for name, key in zip(table["collection"], subjects(selection), strict=True)]
    # A hash, unlike a generator, gives the same order whatever the order of the episodes and NumPy's version.
    groups.sort(key=lambda group: digest(f"{seed} {min(ids[place] for place in group)}".encode()))
    splits = {place: HELD_OUT for group in groups if not held.isdisjoint(group) for place in group}
    groups = [group for group in groups if group[0] not in splits]
    members = defaultdict(list)
    for group in groups:
        for stratum in dict.fromkeys(strata[place] for place in group):
            members[stratum].append(group)
    uncovered = 0
    for stratum, own in sorted(members.items(), key=lambda item: len(item[1])):
        sizes = [sum(strata[place] == stratum for place in group) for group in own]
        counts: Counter[str] = Counter()
        for group, size in zip(own, sizes, strict=True):
            if group[0] in splits:
                counts[splits[group[0]]] += size
        for group, size in zip(own, sizes, strict=True):
            if group[0] not in splits:
                split = max(
                    shares, key=lambda name: (not counts[name], shares[name] * sum(sizes) - counts[name])
                )
                splits |= dict.fromkeys(group, split)
                counts[split] += size
        uncovered += len(+counts) < len(shares)
    if empty := [name for name in shares if name not in splits.values()]:
        raise LakeError(
            f"the split {empty[0]!r} would be empty: {len(groups)} groups of episodes lie in {len(members)} strata. "
            "Select more episodes, or split across tasks with `--stratify none` (stratify=[])"
        )
    if uncovered:
        warn(
            f"{uncovered} of {len(members)} {' and '.join(stratify)} groups lack the demos to be in every split"
        )
    return [splits[place] for place in range(len(table))]


def _check_shares(shares: Mapping[str, float]) -> None:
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


def _groups(selection: Tracks, together: list[Hashable] | None) -> list[list[int]]:
    """Episodes joined by the same source demo, actions or initial state, or by the user's columns."""
    table, found = selection.table, for_each(selection.runner, origins, selection, "Finding variants")
    tasks = _keys(table, [TASK])
    starts = defaultdict(list)
    for (task, _), origin in dict(
        zip(zip(tasks, table["episode_id"], strict=True), found, strict=True)
    ).items():
        starts[task].append(origin.get(START))
    # A scene that is always reset alike says nothing of where a demo came from.
    fixed = {own[0] for own in starts.values() if len(own) > 2 and len(set(own)) == 1}
    joined = DisjointSet(range(len(table)))
    firsts: dict[Hashable, int] = {}
    variants = defaultdict(list)
    for place, (id_, origin, view) in enumerate(
        zip(table["episode_id"], found, selection.views, strict=True)
    ):
        for mark in (id_, *(mark for mark in origin.items() if mark[1] not in fixed)):
            variants[mark].append((*((view and view.stretch) or (0, math.inf)), place))
        if together:
            joined.merge(place, firsts.setdefault(together[place], place))
    # A stretch has a split of its own, unless it shares frames with another.
    for spans in variants.values():
        end, last = 0, 0
        for start, stop, place in sorted(spans):
            if start < end:
                joined.merge(place, last)
            end, last = max(end, stop), place
    return [sorted(group) for group in joined.subsets()]
