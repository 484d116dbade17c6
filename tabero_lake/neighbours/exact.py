"""Exact nearest neighbours among the points that carry another label.

KD-trees are slow here, because a node's legal neighbours lie beyond its own demo or task. Instead, nearby
queries form a cell, the triangle inequality discards most candidates of a cell, and a matrix product ranks
the rest. Nothing is compiled, and no matrix is larger than a few rows by the pool.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

NONE = -1

# Measured: below this many candidates, pruning costs more than it saves.
_PRUNE_FROM = 2000
_CELL_SIZE = 96
_BOUNDING_CANDIDATES = 128
# A block of scores stays in the processor's cache, where k passes of argmin beat one of argpartition.
_BLOCK_SCORES = 2**17
_BLOCK_ROWS = 16
_SLICE_MASK_FROM = 400


def one_thread() -> Any:
    """A context for matrix products. They are too small to share, and one thread always rounds the same way."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def nearest(
    points: np.ndarray,
    labels: np.ndarray,
    k: int,
    queries: np.ndarray | None = None,
    among: np.ndarray | None = None,
) -> np.ndarray:
    """For each query, its `k` nearest points of another label, padded with NONE.

    `labels` must ascend, which makes the points of one label a slice. `queries` and `among` are ascending
    point numbers, and default to all.
    """
    queries = np.arange(len(points)) if queries is None else queries
    among = np.arange(len(points)) if among is None else among
    scaled = normalised(points)
    # Single precision is twice as fast. The few queries that its rounding could have misled are redone.
    found, doubtful = _Ranking(scaled, labels, np.float32).search(k, queries, among)
    if doubtful.any():
        found[doubtful], _ = _Ranking(scaled, labels, np.float64).search(k, queries[doubtful], among)
    return found


def middle(points: np.ndarray) -> np.ndarray:
    """A median to measure from, so that one far outlier costs the others no precision."""
    return np.median(points[:: max(1, len(points) // 1000)], axis=0).astype(np.float64)


def normalised(points: np.ndarray) -> np.ndarray:
    """Centred, and scaled by a power of two, which rounds nothing, so that no square overflows."""
    centred = points - middle(points)
    centred *= 2.0 ** -np.frexp(max(centred.max(), -centred.min()))[1]
    return centred


class _Ranking:
    def __init__(self, points: np.ndarray, labels: np.ndarray, dtype: type[np.floating]) -> None:
        self._points, self._labels, self._dtype = points, labels, dtype
        self._as_query = as_queries(points).astype(dtype)
        self._as_candidate = as_candidates(points).astype(dtype)
        self._squares = np.einsum("ij,ij->i", points, points)

    def search(self, k: int, queries: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The neighbours, and whether a query's runner-up is within rounding error of its k-th."""
        blocks: Iterator[tuple[np.ndarray, np.ndarray]]
        if len(among) < max(_PRUNE_FROM, 8 * k):
            blocks = ((rows, among) for rows in row_blocks(len(queries), len(among)))
        else:
            blocks = self._pruned_blocks(k, queries, among)
        found, scores = np.empty((len(queries), k + 1), np.int32), np.empty((len(queries), k + 1))
        for rows, candidates in blocks:
            columns, scores[rows] = lowest(self._scores(queries[rows], candidates), k + 1)
            found[rows] = candidates[columns]
        found[scores == np.inf] = NONE
        squares, runner_up = self._squares[queries], scores[:, k]
        error = self._rounding(2 * np.sqrt(squares) + np.sqrt(np.abs(runner_up + squares)))
        return found[:, :k], (runner_up < np.inf) & (runner_up <= scores[:, k - 1] + 2 * error)

    def _rounding(self, norms: np.ndarray) -> np.ndarray:
        """Twice the most by which a score can be off, if the norms of its two points add up to `norms`."""
        precision = np.finfo(self._dtype)
        return (self._points.shape[1] + 4) * (precision.eps * norms**2 + precision.tiny)

    def _scores(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Squared distances less each query's own squared norm; infinite where the labels are equal."""
        scores = self._as_query[queries] @ self._as_candidate.take(candidates, axis=0).T
        mine, theirs = self._labels[queries], self._labels[candidates]
        if len(candidates) < _SLICE_MASK_FROM:
            np.putmask(scores, mine[:, None] == theirs, np.inf)
            return scores
        labels, tops = np.unique(mine, return_index=True)
        lefts, rights = theirs.searchsorted(labels), theirs.searchsorted(labels, "right")
        edges = tops.tolist(), [*tops[1:].tolist(), len(mine)], lefts.tolist(), rights.tolist()
        for top, bottom, left, right in zip(*edges, strict=True):
            scores[top:bottom, left:right] = np.inf
        return scores

    def _pruned_blocks(
        self, k: int, queries: np.ndarray, among: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Rows of `queries`, each time with candidates that include all their nearest."""
        columns, labels = self._as_candidate[among].T.copy(), self._labels[among]
        allowed = np.zeros(len(self._points), bool)
        allowed[among] = True
        sample = max(_BOUNDING_CANDIDATES, 4 * k)
        slack = self._rounding(2 * np.sqrt(self._squares.max()))
        for cell in cells(self._as_query[queries, :-1], _CELL_SIZE):
            members = queries[cell]
            centre = self._points[members].mean(axis=0)
            from_centre = np.append(centre, 1).astype(self._dtype) @ columns

            # Any k legal points bound a query's k-th distance. Those near the centre bound it tightly.
            usual = self._labels[members[len(members) // 2]]
            foreign = from_centre.copy()
            foreign[labels.searchsorted(usual) : labels.searchsorted(usual, "right")] = np.inf
            if self._labels[members[0]] == self._labels[members[-1]]:
                from_centre = foreign
            closest = np.flatnonzero(foreign <= np.partition(foreign, sample)[sample])
            closest = closest[foreign[closest] < np.inf][:sample]
            near = np.union1d(among[closest], members[allowed[members]])
            kth = lowest(self._scores(members, near), k)[1][:, -1] if len(near) else np.inf
            radius = np.sqrt(kth + self._squares[members] + slack)
            reach = (radius + np.linalg.norm(self._points[members] - centre, axis=1)) ** 2
            reach = (reach + slack - centre @ centre).astype(self._dtype)

            # Widest first: an outlier then widens only its own block.
            order = np.argsort(-reach)
            within, done = np.flatnonzero(from_centre <= reach[order[0]]), 0
            while done < len(order):
                within = within[from_centre[within] <= reach[order[done]]]
                rows = order[done : done + max(_BLOCK_ROWS, _BLOCK_SCORES // len(within))]
                yield cell[np.sort(rows)], among[within]
                done += len(rows)


def as_queries(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points), points.dtype)])


def as_candidates(points: np.ndarray) -> np.ndarray:
    """A query row times a candidate row is `|p|^2 - 2 x.p`, which ranks candidates as distance does."""
    return np.column_stack([-2 * points, np.einsum("ij,ij->i", points, points)])


def row_blocks(rows: int, columns: int, scores: int = _BLOCK_SCORES) -> list[np.ndarray]:
    step = max(_BLOCK_ROWS, scores // columns)
    return [np.arange(start, min(start + step, rows)) for start in range(0, rows, step)]


def lowest(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns and values of each row's `k` lowest scores; of equal ones, the first. Spoils `scores`."""
    flat, row_starts = scores.reshape(-1), np.arange(len(scores)) * scores.shape[1]
    columns, values = np.empty((k, len(scores)), np.intp), np.empty((k, len(scores)), scores.dtype)
    for rank in range(k):
        best = row_starts + flat.reshape(scores.shape).argmin(axis=1, out=columns[rank])
        values[rank] = flat[best]
        flat[best] = np.inf
    return columns.T, values.T


def cells(points: np.ndarray, size: int) -> list[np.ndarray]:
    """Ascending groups of about `size` nearby points, from k-means. Only its last round takes all points."""
    centres = points[np.random.default_rng(0).choice(len(points), max(1, len(points) // size), replace=False)]
    for some in (points[::5], points[::7], points):
        lifted, columns = as_queries(some), as_candidates(centres).T.copy()
        blocks = row_blocks(len(some), len(centres))
        closest = np.concatenate([(lifted[rows] @ columns).argmin(axis=1) for rows in blocks])
        order = np.argsort(closest, kind="stable")
        _, starts, sizes = np.unique(closest[order], return_index=True, return_counts=True)
        centres = np.add.reduceat(some[order], starts) / sizes[:, None].astype(points.dtype)
    # Identical poses all fall in one cell, however many they are.
    whole = np.split(order, starts[1:])
    return [piece for cell in whole for piece in np.array_split(cell, -(-len(cell) // (4 * size)))]
