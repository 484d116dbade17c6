"""Exact nearest neighbours among the points that carry another label.

KD-trees are slow here, because a node's legal neighbours lie beyond its own demo or task. Instead, nearby
queries form a cell, the triangle inequality discards most candidates of a cell, and a matrix product ranks
the rest. Nothing is compiled, and no matrix is larger than a few rows by the pool.
"""

from collections.abc import Iterator

import numpy as np

NONE = -1

# Measured: below this many candidates, pruning costs more than it saves.
_PRUNE_FROM = 2000
_CELL_SIZE = 96
_BOUNDING_CANDIDATES = 128
# A block of scores stays in the processor's cache, where k passes of argmin beat one of argpartition.
_BLOCK_SCORES = 2**16
_BLOCK_ROWS = 16
_SLICE_MASK_FROM = 400


class ExactSearch:
    """`labels` must be in ascending order, which makes the points of one label a slice."""

    def __init__(self, points: np.ndarray, labels: np.ndarray) -> None:
        self._points = points - np.median(points, axis=0).astype(np.float64)
        self._labels = labels
        self._as_query, self._as_candidate = _as_queries(self._points), _as_candidates(self._points)
        self._squares = self._as_candidate[:, -1]

    def nearest(
        self, k: int, queries: np.ndarray | None = None, among: np.ndarray | None = None
    ) -> np.ndarray:
        """For each query, its `k` nearest legal points in order, padded with NONE.

        `queries` and `among` are ascending point numbers, and default to all.
        """
        everything = np.arange(len(self._points))
        queries = everything if queries is None else queries
        among = everything if among is None else among
        found = np.full((len(queries), k), NONE, np.int32)
        blocks: Iterator[tuple[np.ndarray, np.ndarray]]
        if len(among) < max(_PRUNE_FROM, 8 * k):
            blocks = ((rows, among) for rows in _row_blocks(len(queries), len(among)))
        else:
            blocks = self._pruned_blocks(k, queries, among)
        for rows, candidates in blocks:
            found[rows] = lowest(self._scores(queries[rows], candidates), candidates, k)
        return found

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
        # Far above the rounding error of a score, so that rounding never discards a neighbour.
        slack = 1e-12 * self._squares.max()
        for cell in _cells(self._points[queries]):
            members = queries[cell]
            centre = self._points[members].mean(axis=0)
            from_centre = np.append(centre, 1) @ columns

            # Any k legal points bound a query's k-th distance. Those near the centre bound it tightly.
            usual = self._labels[members[len(members) // 2]]
            foreign = from_centre.copy()
            foreign[labels.searchsorted(usual) : labels.searchsorted(usual, "right")] = np.inf
            if self._labels[members[0]] == self._labels[members[-1]]:
                from_centre = foreign
            near = np.union1d(among[np.argpartition(foreign, sample)[:sample]], members[allowed[members]])
            kth = np.partition(self._scores(members, near), k - 1, axis=1)[:, k - 1]
            radius = np.sqrt(kth + self._squares[members] + slack)
            reach = (radius + np.linalg.norm(self._points[members] - centre, axis=1)) ** 2
            reach += slack - centre @ centre

            # Widest first: an outlier then widens only its own block.
            order = np.argsort(-reach)
            within, done = np.flatnonzero(from_centre <= reach[order[0]]), 0
            while done < len(order):
                within = within[from_centre[within] <= reach[order[done]]]
                rows = order[done : done + _rows_per_block(len(within))]
                yield cell[np.sort(rows)], among[within]
                done += len(rows)


def _as_queries(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points))])


def _as_candidates(points: np.ndarray) -> np.ndarray:
    """A query row times a candidate row is `|p|^2 - 2 x.p`, which ranks candidates as distance does."""
    return np.column_stack([-2 * points, (points**2).sum(axis=1)])


def _rows_per_block(columns: int) -> int:
    return max(_BLOCK_ROWS, _BLOCK_SCORES // columns)


def _row_blocks(rows: int, columns: int) -> list[np.ndarray]:
    step = _rows_per_block(columns)
    return np.split(np.arange(rows), range(step, rows, step))


def lowest(scores: np.ndarray, candidates: np.ndarray, k: int) -> np.ndarray:
    """The candidates with each row's `k` lowest finite scores; of equal ones, the first. Spoils `scores`."""
    rows = np.arange(len(scores))
    found = np.full((len(scores), k), NONE)
    choices = np.broadcast_to(candidates, scores.shape)
    for rank in range(min(k, scores.shape[1])):
        best = scores.argmin(axis=1)
        found[:, rank] = np.where(scores[rows, best] < np.inf, choices[rows, best], NONE)
        scores[rows, best] = np.inf
    return found


def _cells(points: np.ndarray) -> Iterator[np.ndarray]:
    """Groups of nearby points, from two rounds of k-means. They affect the speed, never the distances."""
    lifted = _as_queries(points)
    count = max(1, len(points) // _CELL_SIZE)
    centres = points[np.random.default_rng(0).choice(len(points), count, replace=False)]
    for _ in range(2):
        columns = _as_candidates(centres).T.copy()
        blocks = _row_blocks(len(points), len(centres))
        closest = np.concatenate([(lifted[rows] @ columns).argmin(axis=1) for rows in blocks])
        order = np.argsort(closest, kind="stable")
        _, starts, sizes = np.unique(closest[order], return_index=True, return_counts=True)
        centres = np.add.reduceat(points[order], starts) / sizes[:, None]
    for cell in np.split(order, starts[1:]):
        # Identical poses all fall in one cell, however many they are.
        yield from np.array_split(cell, -(-len(cell) // (4 * _CELL_SIZE)))
