"""pynndescent, compiled once for an installation. Numba keeps the code on disk, where all workers find it."""

import sys
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tabero_lake.errors import warn
from tabero_lake.runtime.cluster import Runner
from tabero_lake.store.checksums import digest

_TREES = 4


def announce_compilation(runner: Runner) -> None:
    """A worker is asked, since on a cluster the client may have another installation."""
    if not all(runner.map(_is_compiled, [None])):
        warn(
            "compiling pynndescent now, which takes about two minutes and happens once for this installation; "
            "--knn exact needs no compiler"
        )


def neighbour_links(points: np.ndarray, neighbours: int, seed: int) -> np.ndarray:
    _compile()
    return _descend(points, neighbours, seed)


def _descend(points: np.ndarray, neighbours: int, seed: int) -> np.ndarray:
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
            _descend(np.random.default_rng(0).normal(size=(20_000, 4)), 10, 0)
            _stamp().touch()


def _is_compiled(_: None = None) -> bool:
    return _stamp().exists()


@cache
def _stamp() -> Path:
    """In the folder that Numba chooses for this package's cache, which it can write to."""
    import numba
    from llvmlite.binding import get_host_cpu_name  # type: ignore[import-untyped]

    installation = sys.prefix, sys.version, version("numba"), version("pynndescent"), get_host_cpu_name()
    folder = numba.njit(cache=True)(_descend).stats.cache_path
    return Path(str(folder), f"pynndescent-{digest(repr(installation).encode())[:16]}")
