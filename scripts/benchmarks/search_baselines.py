"""The other libraries' searches. This runs in the environment of search.txt, and prints its times as JSON."""

import json
import sys
import time
from bisect import bisect_left
from functools import partial
from typing import Any

import numpy as np


def warping(file: str, repeats: str) -> dict[str, float]:
    """Each library gets its own type ready-made, and finds the best match's start and stop in every episode."""
    from dtaidistance.subsequence.dtw import subsequence_alignment
    from tslearn.metrics import dtw_subsequence_path

    query, *episodes = (array.astype(np.float64) for array in np.load(file).values())

    def with_dtaidistance(episode: np.ndarray) -> object:
        alignment = subsequence_alignment(query, episode, penalty=0, use_c=True)
        return alignment.get_match(int(alignment.matching_function().argmin())).segment

    figures = {}
    for name, match in {
        "dtaidistance": with_dtaidistance,
        "tslearn": lambda each: dtw_subsequence_path(query, each),
    }.items():
        match(episodes[0])
        times = []
        for _ in range(int(repeats)):
            start = time.perf_counter()
            for episode in episodes:
                match(episode)
            times.append(time.perf_counter() - start)
        figures[name] = float(np.median(times))
    return figures


class Faiss:
    """An index of the pool in `file`, and the seconds that it took to build."""

    def __init__(self, file: str, threads: str, kind: str, construction: int) -> None:
        import faiss

        faiss.omp_set_num_threads(int(threads))
        with np.load(file) as pool:
            self.points, self.labels, self.sample, self.true = (
                pool[name] for name in ("points", "labels", "sample", "true")
            )
        start = time.perf_counter()
        self.index = faiss.index_factory(self.points.shape[1], kind)
        if kind.startswith("IVF"):
            # Its default k-means takes longer than it saves.
            self.index.cp.niter, self.index.cp.max_points_per_centroid = construction, 40
        else:
            self.index.hnsw.efConstruction = construction
        self.index.train(self.points)
        self.index.add(self.points)
        self.building = time.perf_counter() - start

    def search(self, rows: np.ndarray, effort: int, selector: bool) -> np.ndarray:
        """Neighbours in other demos: faiss is told each demo to leave out, or else asked for enough to spare."""
        import faiss

        k, labels = self.true.shape[1], self.labels
        settings = (
            partial(faiss.SearchParametersIVF, nprobe=effort)
            if hasattr(self.index, "nprobe")
            else partial(faiss.SearchParametersHNSW, efSearch=effort)
        )
        answers, wanted = [], k + int(np.bincount(labels).max())
        cuts = np.flatnonzero(np.diff(labels[rows])) + 1 if selector else range(30_000, len(rows), 30_000)
        for some in np.split(rows, cuts):
            if selector:
                own = faiss.IDSelectorRange(
                    *labels.searchsorted(labels[some[:1]] + np.int32([0, 1])).tolist()
                )
                others = faiss.IDSelectorNot(own)
                answers.append(self.index.search(self.points[some], k, params=settings(sel=others))[1])
            else:
                found = self.index.search(self.points[some], wanted, params=settings())[1]
                barred = (found < 0) | (labels[found] == labels[some, None])
                answers.append(np.take_along_axis(found, np.argsort(barred, axis=1, kind="stable")[:, :k], 1))
        return np.concatenate(answers)

    def recall(self, of_sample: np.ndarray) -> float:
        return float((of_sample[:, :, None] == self.true[:, None]).any(axis=1).mean())


def tune(file: str, threads: str, recall: str) -> dict[str, Any]:
    """The quickest setting that reaches this recall. Finding it is not counted in faiss's time.

    Product quantisation is left out: with a refinement it reaches such recalls later than these do.
    """
    root, tried = int(len(np.load(file)["labels"]) ** 0.5), []
    for kind, construction in (
        (f"IVF{2 * root},Flat", 5),
        (f"IVF{4 * root},Flat", 5),
        ("HNSW16", 24),
        ("HNSW16", 40),
    ):
        pool = Faiss(file, threads, kind, construction)

        def enough(effort: int, pool: Faiss = pool) -> bool:
            return pool.recall(pool.search(pool.sample, effort, selector=False)) >= float(recall)

        if (effort := bisect_left(range(128), True, lo=1, key=enough)) == 128:
            continue
        for selector in (False, True):
            start = time.perf_counter()
            pool.search(np.arange(len(pool.points) // 20), effort, selector)
            setting = {"kind": kind, "construction": construction, "effort": effort, "selector": selector}
            tried.append((pool.building + 20 * (time.perf_counter() - start), setting))
    return min(tried, key=lambda each: each[0])[1]


def neighbours(file: str, threads: str, setting: str) -> dict[str, float]:
    kind, construction, effort, selector = json.loads(setting).values()
    pool, start = Faiss(file, threads, kind, construction), time.perf_counter()
    found = pool.search(np.arange(len(pool.points)), effort, selector)
    return {"seconds": pool.building + time.perf_counter() - start, "recall": pool.recall(found[pool.sample])}


if __name__ == "__main__":
    print(
        json.dumps({"warping": warping, "tune": tune, "neighbours": neighbours}[sys.argv[1]](*sys.argv[2:]))
    )
