"""Makes a large pool tractable: identical points are settled at once, and the rest is cut into parts."""

import numpy as np

from tabero_lake.neighbours.exact import NONE
from tabero_lake.neighbours.recall import brute_force

# It does not follow the workers, or their number would change the graph.
PART_NODES = 100_000

_PROBES_PER_PART = 200
_KEPT_AT_A_CUT = 0.998
_MOST_OVERLAP = 1.7

Part = tuple[np.ndarray, np.ndarray]  # the points that it answers for, and those among which it looks


def settle_twins(points: np.ndarray, labels: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Neighbours for each point that recurs under more than `k` labels, and the points left to search.

    Every frame without contact has the same touch. A search would take long over them, and give them all the
    same few neighbours. Here each takes its twins under the next `k` labels, and `k + 1` stay as candidates.
    """
    found, stays = np.full((len(points), k), NONE, np.int32), np.ones(len(points), bool)
    rows = (
        np.ascontiguousarray(points + 0).view(f"V{points.shape[1] * points.itemsize}").ravel()
    )  # -0 + 0 is 0
    _, kinds, sizes = np.unique(rows, return_inverse=True, return_counts=True)
    common = np.flatnonzero(sizes[kinds] > k)
    common = common[np.argsort(kinds[common], kind="stable")]
    for twins in np.split(common, np.flatnonzero(np.diff(kinds[common])) + 1):
        _, firsts, label, counts = np.unique(labels[twins], True, True, True)
        if len(firsts) > k:
            others = (label[:, None] + np.arange(1, k + 1)) % len(firsts)
            rank = np.arange(len(twins)) - firsts[label]
            found[twins] = twins[firsts[others] + rank[:, None] % counts[others]]
            stays[twins] = False
            stays[twins[firsts[: k + 1]]] = True
    return found, np.flatnonzero(stays)


def divide(
    points: np.ndarray, labels: np.ndarray, k: int, rng: np.random.Generator, overlap: bool
) -> list[Part]:
    """Halve the points across their widest direction, until the parts are small.

    With `overlap`, a part also looks as far beyond each cut as nearly all true neighbours of some probes lie.
    Points that would overlap almost wholly stay together.
    """
    everything = np.arange(len(points))
    if len(points) <= PART_NODES:
        return [(everything, everything)]
    count = min(len(points), _PROBES_PER_PART * -(-len(points) // PART_NODES)) if overlap else 0
    probes = rng.choice(len(points), count, replace=False)
    neighbours = brute_force(points, labels, points[probes], labels[probes], k)

    def halve(own: np.ndarray, among: np.ndarray) -> list[Part]:
        if len(own) <= PART_NODES:
            return [(own, among)]
        sample = points[rng.choice(own, 1000)].astype(np.float64)
        widest = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][0]
        along = points @ widest.astype(points.dtype)
        lower, upper = np.array_split(own[np.argsort(along[own], kind="stable")], 2)
        halves = []
        for half, outward in ((np.sort(lower), along), (np.sort(upper), -along)):
            theirs = neighbours[np.isin(probes, half)]
            reach = np.quantile(outward[theirs[theirs != NONE]], _KEPT_AT_A_CUT) if theirs.size else -np.inf
            halves.append((half, among[outward[among] <= max(reach, outward[half].max())]))
        if overlap and sum(len(seen) for _, seen in halves) > _MOST_OVERLAP * len(among):
            return [(own, among)]
        return [part for half in halves for part in halve(*half)]

    return halve(everything, everything)
