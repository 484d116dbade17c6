"""Approximate nearest neighbours among the points that carry another label. Nothing is compiled.

Nearby points form cells, and a query looks only in those whose centres are nearest to it. How many that takes
depends on the data, so it is measured on a few points that are searched in full.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tabero_lake.neighbours.exact import NONE, as_candidates, as_queries, cells, normalised, row_blocks
from tabero_lake.neighbours.recall import OFFERED_SCORES, Best, brute_force

# By the points' least width, the pool size from which the exact search is slow enough to give up.
FASTER_FROM = {0: 900_000, 16: 60_000, 32: 30_000, 128: 15_000}

_CELLS_PER_ROOT = 2  # smaller cells need fewer candidates, but a query measures its distance to every centre
_PROBES = 400
_AIMED_RECALL = 0.998
_VISITS_AT_ONCE = 2**22


class Index(NamedTuple):
    """Cell `i` holds the points `members[bounds[i]:bounds[i + 1]]`. A query visits `visits` cells."""

    members: np.ndarray
    bounds: np.ndarray
    visits: int


def is_faster(count: int, width: int) -> bool:
    return any(width >= least and count >= size for least, size in FASTER_FROM.items())


def build_index(points: np.ndarray, labels: np.ndarray, k: int, rng: np.random.Generator) -> Index:
    scaled = normalised(points).astype(np.float32)
    groups = cells(scaled, max(4 * k, math.isqrt(len(points)) // _CELLS_PER_ROOT))
    index = Index(np.concatenate(groups, dtype=np.int32), np.cumsum([0, *map(len, groups)]), len(groups))
    cell_of = np.empty(len(points), int)
    cell_of[index.members] = np.repeat(np.arange(len(groups)), np.diff(index.bounds))

    probes = rng.permutation(len(points))[:_PROBES]
    true = brute_force(points, labels, points[probes], labels[probes], k)
    scores = _Cells(scaled, labels, index).scores(as_queries(scaled[probes]), labels[probes])
    ranks = np.take_along_axis(scores.argsort(axis=1).argsort(axis=1), cell_of[true], axis=1)[true != NONE]
    return index._replace(visits=1 + math.ceil(np.quantile(ranks, _AIMED_RECALL)) if len(ranks) else 1)


def approximate(
    points: np.ndarray, labels: np.ndarray, k: int, queries: np.ndarray, index: Index
) -> np.ndarray:
    """As `exact.nearest`, but it misses a few."""
    scaled = normalised(points).astype(np.float32)
    indexed = _Cells(scaled, labels, index)
    batches = np.array_split(queries, -(-len(queries) * index.visits // _VISITS_AT_ONCE))
    return np.concatenate([indexed.search(as_queries(scaled[some]), labels[some], k) for some in batches])


class _Cells:
    def __init__(self, points: np.ndarray, labels: np.ndarray, index: Index) -> None:
        points, starts = points[index.members], index.bounds[:-1]
        self._index, self._points, self._labels = index, as_candidates(points), labels[index.members]
        centres = np.add.reduceat(points, starts) / np.diff(index.bounds)[:, None].astype(np.float32)
        self._centres = as_candidates(centres).T.copy()
        # Labels ascend within a cell.
        self._pure = np.flatnonzero(self._labels[starts] == self._labels[index.bounds[1:] - 1])
        self._pure_labels = self._labels[starts[self._pure]]

    def scores(self, queries: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Of each centre; infinite for a cell that holds only the query's own label."""
        scores = queries @ self._centres
        rows, own = np.nonzero(labels[:, None] == self._pure_labels)
        scores[rows, self._pure[own]] = np.inf
        return scores

    def search(self, queries: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
        """Cell by cell, so that one matrix product serves all the queries that visit it."""
        visited, best = self._visited(queries, labels), Best(labels, k, np.float32)
        # The nearest cell goes first, after which few others improve on a query's best.
        for some in (visited[:, :1], visited[:, 1:]):
            order = np.argsort(some, axis=None, kind="stable")
            visitors = np.split(order // max(1, some.shape[1]), np.bincount(some.ravel()).cumsum()[:-1])
            for rows, (start, stop) in zip(visitors, pairwise(self._index.bounds.tolist()), strict=False):
                for block in row_blocks(len(rows), stop - start, OFFERED_SCORES):
                    # Transposed, as the least of each column is much quicker to find than that of each row.
                    scores = (self._points[start:stop] @ queries.take(rows[block], axis=0).T).T
                    best.offer(rows[block], scores, self._labels[start:stop], start)
        return np.where(best.found == NONE, NONE, self._index.members[best.found])

    def _visited(self, queries: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each query's cells, nearest first, in a type that NumPy sorts by radix."""
        count, visits = self._centres.shape[1], self._index.visits
        visited = np.empty((len(queries), visits), np.min_scalar_type(count))
        for rows in row_blocks(len(queries), count):
            scores = self.scores(queries[rows], labels[rows])
            near = np.argpartition(scores, visits - 1, axis=1)[:, :visits]
            visited[rows] = np.take_along_axis(near, np.take_along_axis(scores, near, 1).argsort(axis=1), 1)
        return visited
