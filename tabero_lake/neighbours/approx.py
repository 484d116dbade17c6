"""Approximate nearest neighbours among the points that carry another label, on a pynndescent graph.

pynndescent links each point to its nearest, whatever their label, and those mostly lie in its own demo. So it
links every fifth point at a time, which makes links reach other demos, and each point then walks along the links
to its own answers. Where even those stay within a label, as within a task on `align`, a few scouts are searched
exactly, and the walk starts from their answers.
"""

import math
import threading

import numpy as np

from tabero_lake.neighbours.compiling import neighbour_links
from tabero_lake.neighbours.exact import NONE, nearest
from tabero_lake.neighbours.recall import count_hits

# By the points' least width, the pool size from which this clearly beats the exact search on synthetic touch.
# On joints the exact search prunes so well that the figure is extrapolated.
# Whether pynndescent is compiled yet must not count, or the same seed would give different graphs.
FASTER_FROM = {0: 900_000, 16: 60_000, 32: 30_000, 128: 15_000}

_FOLDS = 5
_SPARE_LINKS = 10
_SPARE_BEST = 4
_SCOUTS_PER_ROOT = 8
_SEEDS = 4
_PROBES = 200
# Above the promised 0.95 by more than the probes' sampling error.
_LEAST_RECALL = 0.97

# Numba's default thread pool aborts the process when two threads enter it, as on a threaded Dask worker.
_NUMBA = threading.Lock()


def is_faster(count: int, width: int) -> bool:
    return any(width >= least and count >= size for least, size in FASTER_FROM.items())


def is_possible(count: int, k: int) -> bool:
    return count > 2 * (k + _SPARE_LINKS)


def approximate(
    points: np.ndarray, labels: np.ndarray, k: int, rng: np.random.Generator
) -> np.ndarray | None:
    """As `exact.nearest`, or None if the pool is too small for an index or the recall falls short."""
    from tabero_lake.neighbours.walk import walk

    count = len(points)
    if not is_possible(count, k):
        return None
    links = _link(points, k + _SPARE_LINKS, int(rng.integers(2**31)))
    seeds = np.full((count, _SEEDS), NONE)
    if len(enclosed := np.flatnonzero((labels[links] == labels[:, None]).all(axis=1))):
        scouts = rng.permutation(enclosed)[: _SCOUTS_PER_ROOT * math.isqrt(len(enclosed))]
        landmarks = np.setdiff1d(nearest(points, labels, k, np.sort(scouts)), NONE)
        if len(landmarks):
            seeds[enclosed] = nearest(points, labels, _SEEDS, enclosed, among=landmarks)
    found = walk(points, labels, links, seeds, k + _SPARE_BEST)[:, :k]
    # A point that met too few legal neighbours must still get those there are.
    if len(short := np.flatnonzero(found[:, -1] == NONE)):
        found[short] = nearest(points, labels, k, short)
    hits, wanted = count_hits(points, labels, found, rng.permutation(count)[:_PROBES])
    return found if hits >= _LEAST_RECALL * wanted else None


def _link(points: np.ndarray, neighbours: int, seed: int) -> np.ndarray:
    """For each point, those before and after it, and its nearest within its fold."""
    rows = np.arange(len(points))
    links, folds = np.empty((len(points), neighbours), np.int64), min(_FOLDS, len(points) // (2 * neighbours))
    for fold in (rows[first::folds] for first in range(folds)):
        with _NUMBA:
            found = neighbour_links(points[fold], neighbours, seed)
        links[fold] = np.where(found < 0, fold[:, None], fold[found])
    return np.hstack([np.clip(rows[:, None] + [-1, 1, -2, 2], 0, len(points) - 1), links])
