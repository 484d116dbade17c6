"""The episodes that must share a split."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence

from scipy.cluster.hierarchy import DisjointSet

from tabero_lake.episodes.origins import Origin, shortened
from tabero_lake.episodes.tracks import Tracks


def groups_of(
    selection: Tracks, found: Sequence[Origin], tasks: Sequence[Hashable], together: Sequence[Hashable] | None
) -> list[list[int]]:
    """Positions, joined by the same source demo, motion or initial state, or by the user's columns."""
    ids, starts = selection.table["episode_id"].tolist(), defaultdict(list)
    for (task, _), origin in dict(zip(zip(tasks, ids, strict=True), found, strict=True)).items():
        starts[task].append(origin.start)
    # A scene that is always reset alike says nothing of where a demo came from.
    fixed = {own[0] for own in starts.values() if len(own) > 2 and len(set(own)) == 1}
    joined = DisjointSet(range(len(ids)))
    firsts: dict[Hashable, int] = {}
    variants, by_motion = defaultdict(list), defaultdict(list)
    for place, (id_, origin, view) in enumerate(zip(ids, found, selection.views, strict=True)):
        motion = origin.motion
        for mark in filter(None, (id_, motion, origin.start not in fixed and origin.start)):
            variants[mark].append((*((view and view.stretch) or (0, math.inf)), place))
        by_motion[motion].append(place)
        if together:
            joined.merge(place, firsts.setdefault(together[place], place))
    # A stretch has a split of its own, unless it shares frames with another.
    for spans in variants.values():
        end, last = 0, 0
        for start, stop, place in sorted(spans):
            if start < end:
                joined.merge(place, last)
            end, last = max(end, stop), place
    holders = list(by_motion.values())
    for part, whole in shortened([found[places[0]].rows for places in holders]):
        for place in (*holders[part], *holders[whole]):
            joined.merge(place, holders[whole][0])
    return [sorted(group) for group in joined.subsets()]
