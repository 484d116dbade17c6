"""Subsequence DTW as plain loops."""

import itertools
import math


def plain_match(query, series):
    """(start, stop, cost), from a table of (cost, start) for each query frame, episode frame and last step."""
    nothing = (math.inf, 0)
    moved = [(math.dist(query[0], frame), m) for m, frame in enumerate(series)]
    best = moved
    for point in query[1:]:
        now_moved, now_best = [], []
        for m, frame in enumerate(series):
            distance = math.dist(point, frame)
            advances = [best[m - step] if m >= step else nothing for step in (1, 2)]
            for cells, options in ((now_moved, advances), (now_best, [*advances, moved[m]])):
                cost, start = min(options, key=lambda option: option[0])
                cells.append((cost + distance, start))
        moved, best = now_moved, now_best
    last = min(range(len(series)), key=lambda m: best[m][0])
    return best[last][1], last + 1, best[last][0]


def every_match(query, series):
    """(start, stop, cost) of every allowed pairing."""
    for steps in itertools.product((0, 1, 2), repeat=len(query) - 1):
        if (0, 0) not in itertools.pairwise(steps):
            for start in range(len(series) - sum(steps)):
                frames = list(itertools.accumulate(steps, initial=start))
                cost = sum(math.dist(point, series[m]) for point, m in zip(query, frames, strict=True))
                yield start, frames[-1] + 1, cost
