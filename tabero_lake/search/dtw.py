"""Subsequence dynamic time warping, from half to twice the query's speed.

Each query frame is paired with one frame of the episode. From one query frame to the next, that frame advances
by 1 or 2, or stays, but never twice running. So every match sums the same number of distances, and none can
collapse onto a single frame.
"""

import numba
import numpy as np

# Two cells of infinity before each row stand for the frames before the episode.
_PAD = 2


def fewest_frames(query_frames: int) -> int:
    return (query_frames + 1) // 2


def best_match(query: np.ndarray, series: np.ndarray) -> tuple[int, int, float]:
    """The start, stop and cost of the cheapest stretch of `series`. Of equal ones, that which ends first.

    Both are (frames, values). The cost is infinite if the series has under `fewest_frames`.
    """
    # One layout and type, so that the kernel is compiled once.
    return _best_match(np.array(query, np.float64, order="C"), np.array(series.T, np.float64, order="C"))


@numba.njit(cache=True, nogil=True)
def _best_match(query: np.ndarray, columns: np.ndarray) -> tuple[int, int, float]:
    """No cell depends on another of its row, which lets the compiler vectorise every inner loop."""
    frames = columns.shape[1]
    # By the frame that the latest query frame is paired with: the cheapest path, and where it began.
    cost, began = np.full(_PAD + frames, np.inf), np.zeros(_PAD + frames, np.int64)
    next_cost, next_began = cost.copy(), began.copy()
    # The same among the paths that have just advanced, and so may stay.
    moved, moved_began = np.empty(frames), np.arange(frames)
    distance = np.empty(frames)

    _distances(query[0], columns, moved)
    for m in range(frames):
        cost[_PAD + m], began[_PAD + m] = moved[m], m
    for n in range(1, len(query)):
        _distances(query[n], columns, distance)
        for m in range(frames):
            by_one, by_two, stay = cost[m + 1], cost[m], moved[m]
            from_one, from_two, from_stay = began[m + 1], began[m], moved_began[m]
            advance = by_two if by_two < by_one else by_one
            from_advance = from_two if by_two < by_one else from_one
            moved[m], moved_began[m] = advance + distance[m], from_advance
            next_cost[_PAD + m] = (stay if stay < advance else advance) + distance[m]
            next_began[_PAD + m] = from_stay if stay < advance else from_advance
        cost, next_cost, began, next_began = next_cost, cost, next_began, began
    last = int(cost.argmin())
    return began[last], last - _PAD + 1, cost[last]


@numba.njit(cache=True, nogil=True)
def _distances(point: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for m in range(len(out)):
        out[m] = 0.0
    for column in range(len(point)):
        value, values = point[column], columns[column]
        for m in range(len(out)):
            out[m] += (values[m] - value) ** 2
    for m in range(len(out)):
        out[m] = np.sqrt(out[m])
