"""The other libraries' searches. This runs in the environment of search.txt, and prints its times as JSON."""

import json
import sys
import time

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


def neighbours(file: str, k: str) -> dict[str, float]:
    """faiss's IVF on all cores, with the fewest probes that reach a recall of 0.95 on the sampled rows."""
    import faiss

    points, labels, sample, true = (np.load(file)[name] for name in ("points", "labels", "sample", "true"))
    # Enough that k are left without the node's own demo.
    wanted = int(k) + int(np.bincount(labels).max())

    def search(rows: np.ndarray) -> np.ndarray:
        found = index.search(points[rows], wanted)[1]
        own = (found < 0) | (labels[found] == labels[rows, None])
        return np.take_along_axis(found, np.argsort(own, axis=1, kind="stable")[:, : int(k)], axis=1)

    start = time.perf_counter()
    index = faiss.index_factory(points.shape[1], f"IVF{2 * int(len(points) ** 0.5)},Flat")
    index.train(points)
    index.add(points)
    building = time.perf_counter() - start
    for index.nprobe in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256):
        if (recall := float((search(sample)[:, :, None] == true[:, None]).any(axis=2).mean())) >= 0.95:
            break
    start = time.perf_counter()
    for rows in np.array_split(np.arange(len(points)), 10):
        search(rows)
    return {"seconds": building + time.perf_counter() - start, "recall": recall, "probes": index.nprobe}


if __name__ == "__main__":
    print(json.dumps({"warping": warping, "neighbours": neighbours}[sys.argv[1]](*sys.argv[2:])))
