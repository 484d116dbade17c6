"""Improves each point's nearest points of another label, along links that take no notice of labels."""

import numba
import numpy as np

from tabero_lake.neighbours.exact import NONE

_MAX_ROUNDS = 12
_WATCHED_LINKS = 3


def walk(points: np.ndarray, labels: np.ndarray, links: np.ndarray, seeds: np.ndarray, k: int) -> np.ndarray:
    """The `k` best that each point meets, nearest first and padded with NONE. It starts at its row of `seeds`."""
    # One type and layout for each, so that the kernel is compiled once.
    labels, links, seeds = (np.array(each, np.int32, order="C") for each in (labels, links, seeds))
    return _walk(np.array(points, np.float32, order="C"), labels, links, seeds, k)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _walk(points: np.ndarray, labels: np.ndarray, links: np.ndarray, seeds: np.ndarray, k: int) -> np.ndarray:
    count, width = points.shape
    best, distances = np.full((count, k), NONE, np.int32), np.full((count, k), np.inf, np.float32)
    improved_in, met_in = np.zeros(count, np.int32), np.full(count, -1, np.int64)
    offered = np.empty(seeds.shape[1] + links.shape[1] + k * (2 * links.shape[1] + k), np.int32)
    for turn in range(_MAX_ROUNDS):
        for point in range(count):
            latest = improved_in[point]
            for rank in range(_WATCHED_LINKS):
                latest = max(latest, improved_in[links[point, rank]])
            if turn > latest + 1:
                continue
            visit = turn * count + point
            for rank in range(k):
                if best[point, rank] != NONE:
                    met_in[best[point, rank]] = visit
            for number in range(_offer(point, turn, links, seeds, best, offered)):
                other = offered[number]
                if other == NONE or met_in[other] == visit or labels[other] == labels[point]:
                    continue
                met_in[other], distance = visit, np.float32(0)
                for column in range(width):
                    distance += (points[point, column] - points[other, column]) ** 2
                if distance < distances[point, -1] and _keep(best[point], distances[point], other, distance):
                    improved_in[point] = turn
                if distance < distances[other, -1] and _keep(best[other], distances[other], point, distance):
                    improved_in[other] = turn
    return best


@numba.njit(cache=True, nogil=True)
def _offer(
    point: int, turn: int, links: np.ndarray, seeds: np.ndarray, best: np.ndarray, offered: np.ndarray
) -> int:
    """First its seeds and links. Then the links and the best of its best, and the best of its links."""
    size = 0
    if turn == 0:
        return _append(offered, _append(offered, size, seeds, point), links, point)
    for rank in range(best.shape[1]):
        near = best[point, rank]
        if near != NONE:
            size = _append(offered, _append(offered, size, links, near), best, near)
    for rank in range(links.shape[1]):
        size = _append(offered, size, best, links[point, rank])
    return size


@numba.njit(cache=True, nogil=True)
def _append(offered: np.ndarray, size: int, table: np.ndarray, row: int) -> int:
    for column in range(table.shape[1]):
        offered[size + column] = table[row, column]
    return size + table.shape[1]


@numba.njit(cache=True, nogil=True)
def _keep(best: np.ndarray, distances: np.ndarray, other: int, distance: np.float32) -> bool:
    """Put it in its place, unless it is there already."""
    for known in best:
        if known == other:
            return False
    rank = len(best) - 1
    while rank and distances[rank - 1] > distance:
        best[rank], distances[rank] = best[rank - 1], distances[rank - 1]
        rank -= 1
    best[rank], distances[rank] = other, distance
    return True
