"""Recall of a neighbour search, measured against plain brute force."""

import numpy as np

from tabero_lake.graph.exact import NONE


def count_hits(
    points: np.ndarray, labels: np.ndarray, found: np.ndarray, sample: np.ndarray
) -> tuple[int, int]:
    """How many true neighbours of the `sample` rows were found, and how many there are. Ties count."""
    columns = np.array(points.T, np.float64, order="C")
    hits = wanted = 0
    for row in sample:
        offsets = columns - columns[:, row, None]
        distances = np.einsum("ij,ij->j", offsets, offsets)
        distances[labels == labels[row]] = np.inf
        if count := min(found.shape[1], int(np.isfinite(distances).sum())):
            kth = np.partition(distances, count - 1)[count - 1]
            hits += int((distances[found[row][found[row] != NONE]] <= kth * (1 + 1e-9)).sum())
            wanted += count
    return hits, wanted
