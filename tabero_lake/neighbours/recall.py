"""Plain brute force, and the recall of a neighbour search measured against it."""

import numpy as np

from tabero_lake.neighbours.exact import NONE, as_candidates, as_queries, lowest, middle, row_blocks

OFFERED_SCORES = 2**19  # at once; most are read only once, so they need not stay in the cache
_POINTS_AT_ONCE = 4096


class Best:
    """For each query, the `k` best points of another label that it was offered. Of equal ones, the first."""

    def __init__(self, labels: np.ndarray, k: int, dtype: type[np.floating]) -> None:
        self._labels, self._scores = labels, np.full((len(labels), k), np.inf, dtype)
        self.found = np.full((len(labels), k), NONE, np.int32)

    def offer(self, rows: np.ndarray, scores: np.ndarray, labels: np.ndarray, first: int) -> None:
        """`scores` has a row for each of these queries, and a column for each point from number `first` on."""
        better = np.flatnonzero(scores.min(axis=1) < self._scores[rows, -1])
        rows, k = rows[better], self.found.shape[1]
        offered = np.empty((len(rows), k + len(labels)), self._scores.dtype)
        offered[:, :k], offered[:, k:] = self._scores[rows], scores[better]
        np.copyto(offered[:, k:], np.inf, where=self._labels[rows, None] == labels)
        columns, values = lowest(offered, k)
        kept = self.found[rows[:, None], np.minimum(columns, k - 1)]
        self.found[rows] = np.where(values < np.inf, np.where(columns < k, kept, first + columns - k), NONE)
        self._scores[rows] = values


def brute_force(
    points: np.ndarray, labels: np.ndarray, queries: np.ndarray, query_labels: np.ndarray, k: int
) -> np.ndarray:
    """For each query, its `k` nearest points of another label, padded with NONE."""
    centre, step = middle(points), max(_POINTS_AT_ONCE, 64 * k)
    lifted, best = as_queries(queries - centre), Best(query_labels, k, np.float64)
    for first in range(0, len(points), step):
        candidates = as_candidates(points[first : first + step] - centre)
        for rows in row_blocks(len(queries), len(candidates), OFFERED_SCORES):
            best.offer(rows, lifted[rows] @ candidates.T, labels[first : first + step], first)
    return best.found


def distances_to(points: np.ndarray, queries: np.ndarray, found: np.ndarray) -> np.ndarray:
    """From each query to each point that was found for it, in double precision; infinite for NONE."""
    distances = np.full(found.shape, np.inf)
    for rank, column in enumerate(found.T):
        real = column != NONE
        offsets = np.subtract(points[column[real]], queries[real], dtype=np.float64)
        distances[real, rank] = np.linalg.norm(offsets, axis=1)
    return distances


def count_hits(
    points: np.ndarray, labels: np.ndarray, sample: np.ndarray, found: np.ndarray
) -> tuple[int, int]:
    """How many true neighbours of the `sample` points are in their rows of `found`, and how many there are.

    Ties count.
    """
    if not len(sample):
        return 0, 0
    queries = points[sample]
    true = brute_force(points, labels, queries, labels[sample], found.shape[1])
    farthest = np.where(true == NONE, -np.inf, distances_to(points, queries, true)).max(axis=1, keepdims=True)
    hits = distances_to(points, queries, found) <= farthest * (1 + 1e-9)
    hits &= labels[found] != labels[sample, None]
    return int(hits.sum()), int((true != NONE).sum())
