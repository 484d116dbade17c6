"""Approximate nearest neighbours among the points that carry another label, on a pynndescent graph.

pynndescent links each point to its nearest, whatever their label. That settles a point with enough legal
links. For the others, as on `align`, where all links stay inside the task, the graph serves as a map: a few
scouts are searched exactly, and every point then walks from the scouts' answers to its own.
"""

import math
import threading

import numpy as np

from tabero_lake.graph.exact import NONE, lowest, nearest
from tabero_lake.graph.recall import count_hits

_SPARE_LINKS = 12
_TREES = 4
_SCOUTS_PER_ROOT = 20
_MAX_ROUNDS = 8
_CANDIDATES_AT_ONCE = 2**16
_PROBES = 200
# Above the promised 0.95 by more than the probes' sampling error.
_LEAST_RECALL = 0.97

# Numba's default thread pool aborts the process when two threads enter it, as on a threaded Dask worker.
_NUMBA = threading.Lock()


def approximate(
    points: np.ndarray, labels: np.ndarray, k: int, rng: np.random.Generator
) -> np.ndarray | None:
    """As `exact.nearest`, or None if the pool is too small for an index or the recall falls short."""
    count = len(points)
    if count <= 2 * (k + _SPARE_LINKS):
        return None
    links = _link(points, k + _SPARE_LINKS, int(rng.integers(2**31)))
    everything = np.arange(count)
    walk = _Walk(points, labels, links, k)
    walk.offer(everything, links)
    unsettled = np.flatnonzero((labels[links] != labels[:, None]).sum(axis=1) < k)
    if len(unsettled):
        scouts = min(_SCOUTS_PER_ROOT * math.isqrt(count), count // 4, len(unsettled))
        answers = nearest(points, labels, k, np.sort(rng.choice(unsettled, scouts, replace=False)))
        walk.offer(unsettled, nearest(points, labels, k, unsettled, among=np.setdiff1d(answers, NONE)))
        walk.descend(unsettled)
        # A point that met too few legal neighbours must still get those there are.
        if len(short := np.flatnonzero(walk.best[:, -1] == NONE)):
            walk.offer(short, nearest(points, labels, k, short))
    hits, wanted = count_hits(points, labels, walk.best, rng.permutation(count)[:_PROBES])
    return walk.best if hits >= _LEAST_RECALL * wanted else None


def _link(points: np.ndarray, neighbours: int, seed: int) -> np.ndarray:
    with _NUMBA:
        # Imported here, because the import alone compiles code.
        from pynndescent import NNDescent

        # One thread, because the result depends on their number.
        index = NNDescent(points, n_neighbors=neighbours, n_trees=_TREES, random_state=seed, n_jobs=1)
    links = index.neighbor_graph[0]
    return np.where(links < 0, np.arange(len(points))[:, None], links)


class _Walk:
    """The best legal neighbours met so far, and their improvement along the links."""

    def __init__(self, points: np.ndarray, labels: np.ndarray, links: np.ndarray, k: int) -> None:
        self._points, self._labels, self._links = points, labels, links
        self.best = np.full((len(points), k), NONE, np.int32)

    def offer(self, rows: np.ndarray, candidates: np.ndarray) -> None:
        for block in _blocks(len(rows), candidates.shape[1]):
            self._keep_best(rows[block], candidates[block])

    def descend(self, rows: np.ndarray) -> None:
        """Try the links of a point's best, and the best of its links, until nothing improves."""
        active = rows
        for _ in range(_MAX_ROUNDS):
            before = self.best.copy()
            for block in _blocks(len(active), 2 * self.best.shape[1] * self._links.shape[1]):
                some = active[block]
                onward, shared = self._links[self.best[some]], self.best[self._links[some]]
                self._keep_best(
                    some, np.hstack([onward.reshape(len(some), -1), shared.reshape(len(some), -1)])
                )
            improved = (self.best != before).any(axis=1)
            active = rows[improved[rows] | improved[self._links[rows, :5]].any(axis=1)]

    def _keep_best(self, rows: np.ndarray, offered: np.ndarray) -> None:
        candidates = np.sort(np.hstack([self.best[rows], offered]), axis=1)
        offsets = self._points.take(candidates, axis=0)
        offsets -= self._points[rows, None]
        distances = np.einsum("ijk,ijk->ij", offsets, offsets)
        unusable = (candidates == NONE) | (self._labels[candidates] == self._labels[rows, None])
        unusable[:, 1:] |= candidates[:, 1:] == candidates[:, :-1]
        distances[unusable] = np.inf
        columns, distances = lowest(distances, self.best.shape[1])
        self.best[rows] = np.where(distances < np.inf, np.take_along_axis(candidates, columns, axis=1), NONE)


def _blocks(rows: int, width: int) -> list[slice]:
    step = max(1, _CANDIDATES_AT_ONCE // width)
    return [slice(start, start + step) for start in range(0, rows, step)]
