"""Approximate nearest neighbours among the points that carry another label, on a pynndescent graph.

pynndescent links each point to its nearest, whatever their label, and those mostly lie in its own demo. So it
links every fifth point at a time, which makes links reach other demos, and each point then walks along the links
to its own answers. Where even those stay within a label, as within a task on `align`, a few scouts are searched
exactly, and the walk starts from their answers.
"""

import math
import sys
import threading
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tabero_lake.errors import warn
from tabero_lake.neighbours.exact import NONE, nearest
from tabero_lake.runtime.cluster import Runner
from tabero_lake.store.checksums import digest

SPARE_LINKS = 10
_FOLDS = 5
_TREES = 4
_SPARE_BEST = 4
_SCOUTS_PER_ROOT = 8
_SEEDS = 4

# Numba's default thread pool aborts the process when two threads enter it, as on a threaded Dask worker.
_NUMBA = threading.Lock()


def announce_compilation(runner: Runner) -> None:
    """A worker is asked, since on a cluster the client may have another installation."""
    if not all(runner.map(_is_compiled, [None])):
        warn(
            "compiling pynndescent now, which takes about two minutes and happens once for this installation; "
            "--knn approx and --knn exact need no compiler"
        )


def descend(points: np.ndarray, labels: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """As `exact.nearest`, but it misses a few. There must be over twice `k + SPARE_LINKS` points."""
    from tabero_lake.neighbours.walk import walk

    links = _link(points, k + SPARE_LINKS, int(rng.integers(2**31)))
    seeds = np.full((len(points), _SEEDS), NONE)
    if len(enclosed := np.flatnonzero((labels[links] == labels[:, None]).all(axis=1))):
        scouts = rng.permutation(enclosed)[: _SCOUTS_PER_ROOT * math.isqrt(len(enclosed))]
        landmarks = np.setdiff1d(nearest(points, labels, k, np.sort(scouts)), NONE)
        if len(landmarks):
            seeds[enclosed] = nearest(points, labels, _SEEDS, enclosed, among=landmarks)
    return walk(points, labels, links, seeds, k + _SPARE_BEST)[:, :k]


def _link(points: np.ndarray, neighbours: int, seed: int) -> np.ndarray:
    """For each point, those before and after it, and its nearest within its fold."""
    rows = np.arange(len(points))
    links, folds = np.empty((len(points), neighbours), np.int64), min(_FOLDS, len(points) // (2 * neighbours))
    for fold in (rows[first::folds] for first in range(folds)):
        with _NUMBA:
            _compile()
            found = _pynndescent(points[fold], neighbours, seed)
        links[fold] = np.where(found < 0, fold[:, None], fold[found])
    return np.hstack([np.clip(rows[:, None] + [-1, 1, -2, 2], 0, len(points) - 1), links])


def _pynndescent(points: np.ndarray, neighbours: int, seed: int) -> np.ndarray:
    # Imported here, because the import alone compiles code.
    from pynndescent import NNDescent

    # One thread, because the result depends on their number. A progressive build would compile more code.
    options = {"n_trees": _TREES, "n_jobs": 1, "progressive_build": False}
    writable = np.array(points, np.float32, order="C")  # Numba would compile again for a read-only array
    return NNDescent(writable, n_neighbors=neighbours, random_state=seed, **options).neighbor_graph[0]


@cache
def _compile() -> None:
    """The first process compiles, while the others wait for it."""
    from filelock import FileLock

    with FileLock(f"{_stamp()}.lock", mode=0o666):
        if not _is_compiled():
            _pynndescent(np.random.default_rng(0).normal(size=(20_000, 4)), 10, 0)
            _stamp().touch()


def _is_compiled(_: None = None) -> bool:
    return _stamp().exists()


@cache
def _stamp() -> Path:
    """In the folder that Numba chooses for this package's cache, which it can write to."""
    import numba
    from llvmlite.binding import get_host_cpu_name  # type: ignore[import-untyped]

    installation = sys.prefix, sys.version, version("numba"), version("pynndescent"), get_host_cpu_name()
    folder = numba.njit(cache=True)(_pynndescent).stats.cache_path
    return Path(str(folder), f"pynndescent-{digest(repr(installation).encode())[:16]}")
