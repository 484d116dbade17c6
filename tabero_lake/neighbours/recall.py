"""Plain brute force, and the recall of a neighbour search measured against it."""

import numpy as np

from tabero_lake.neighbours.exact import NONE, lowest

_SCORES_AT_ONCE = 2**20
_LEAST_ROWS = 16


def brute_force(
    points: np.ndarray, labels: np.ndarray, queries: np.ndarray, query_labels: np.ndarray, k: int
) -> np.ndarray:
    """For each query, its `k` nearest points of another label, padded with NONE. `labels` must ascend."""
    # A point of the data, so that one far outlier costs the others no precision.
    centre = np.median(points[:: max(1, len(points) // 100)], axis=0).astype(np.float64)
    centred = points - centre
    squares, lifted = np.einsum("ij,ij->i", centred, centred), -2 * (queries - centre)
    own = np.column_stack([labels.searchsorted(query_labels, side) for side in ("left", "right")])
    found, step = np.empty((len(queries), k), np.int32), max(_LEAST_ROWS, _SCORES_AT_ONCE // len(points))
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        scores = lifted[rows] @ centred.T
        scores += squares
        for row, (left, right) in zip(scores, own[rows].tolist(), strict=True):
            row[left:right] = np.inf
        columns, values = lowest(scores, k)
        found[rows] = np.where(values < np.inf, columns, NONE)
    return found


def distances_to(points: np.ndarray, queries: np.ndarray, found: np.ndarray) -> np.ndarray:
    """From each query to each point that was found for it, in double precision; infinite for NONE."""
    distances = np.full(found.shape, np.inf)
    for rank, column in enumerate(found.T):
        real = column != NONE
        offsets = np.subtract(points[column[real]], queries[real], dtype=np.float64)
        distances[real, rank] = np.linalg.norm(offsets, axis=1)
    return distances


def count_hits(
    points: np.ndarray, labels: np.ndarray, found: np.ndarray, sample: np.ndarray
) -> tuple[int, int]:
    """How many true neighbours of the `sample` rows were found, and how many there are. Ties count."""
    if not len(sample):
        return 0, 0
    queries = points[sample]
    true = brute_force(points, labels, queries, labels[sample], found.shape[1])
    farthest = np.where(true == NONE, -np.inf, distances_to(points, queries, true)).max(axis=1, keepdims=True)
    hits = distances_to(points, queries, found[sample]) <= farthest * (1 + 1e-9)
    hits &= labels[found[sample]] != labels[sample, None]
    return int(hits.sum()), int((true != NONE).sum())
