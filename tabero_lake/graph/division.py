"""Makes a large pool tractable: identical points are settled at once, and the rest is cut into parts."""

import numpy as np

from tabero_lake.neighbours.exact import NONE

# It does not follow the workers, or their number would change the graph.
PART_NODES = 100_000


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


def divide(points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Halve these rows across their widest direction until the parts are small. Nearby queries share work."""
    if len(rows) <= PART_NODES:
        return [rows]
    sample = points[rng.choice(rows, 1000)].astype(np.float64)
    widest = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][0]
    ordered = rows[np.argsort(points[rows] @ widest.astype(points.dtype), kind="stable")]
    return [part for half in np.array_split(ordered, 2) for part in divide(points, np.sort(half), rng)]
