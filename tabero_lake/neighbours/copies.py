"""Whether one motion is a copy of another, or of a part of it, but for tiny noise or rounding.

A few probes of each motion are sought among the frames of the others. Only what they suggest is compared in full.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

_FEWEST_FRAMES = 32
_STRIDES = 32  # a motion's size is how far it usually gets in one such part of its length
_FEWEST_MOVES = 8  # of those; a gripper that opens and closes is no evidence
_TOLERANCE = 0.05  # of that size, for the root mean square difference in each column
_WINDOW = (0, 4, 8, 12)  # a probe spans these frames, since single rows repeat, as a keyboard's do
_DIRECTIONS = 6
_PROBES, _SOUGHT, _HITS = 8, [1, 4, 6], 16
_REACH = 3  # tolerances


class Sketch(NamedTuple):
    frames: int
    tolerance: float
    places: np.ndarray
    probes: np.ndarray


class Match(NamedTuple):
    """`part` may be the frames of `whole` from `start` on."""

    part: int
    whole: int
    start: int


def sketch(motion: np.ndarray) -> Sketch | None:
    """None if it is too short or too still to tell."""
    if len(motion) < _FEWEST_FRAMES or not motion.size or not np.isfinite(motion).all():
        return None
    strides = np.diff(motion[np.linspace(0, len(motion) - 1, _STRIDES + 1).astype(int)], axis=0)
    moves = np.sort(np.abs(strides).max(axis=1))
    if len(moves := moves[moves > 0]) < _FEWEST_MOVES:
        return None
    windows = _windows(motion)
    # Evenly along its path, so that none lies in a rest, which many motions share.
    way = np.cumsum(np.append(0, np.abs(np.diff(windows, axis=0)).sum(axis=1)))
    places = way.searchsorted(way[-1] * (np.arange(_PROBES) + 0.5) / _PROBES)
    return Sketch(len(motion), _TOLERANCE * float(moves[len(moves) // 2]), places, windows[places])


def suggested(sketches: Sequence[Sketch | None], wholes: Sequence[np.ndarray]) -> Iterator[Match]:
    """Where all the probes of a sketch recur. All motions have the same columns."""
    parts = {number: each for number, each in enumerate(sketches) if each}
    numbers = [n for n, each in enumerate(wholes) if len(each) >= _FEWEST_FRAMES and np.isfinite(each).all()]
    if not parts or not numbers:
        return
    windows = np.concatenate([_windows(wholes[number]) for number in numbers])
    sizes = np.array([len(wholes[number]) for number in numbers])
    firsts = np.cumsum(np.append(0, sizes - _WINDOW[-1]))
    frames, tolerances, places, probes = map(np.array, zip(*parts.values(), strict=True))
    # A tree cannot split equal rows, and would go through all of a rest for each probe.
    moved = np.flatnonzero(np.append(True, np.diff(windows, axis=0).any(axis=1)))
    tree = scipy.spatial.KDTree(windows[moved], 32, compact_nodes=False, balanced_tree=False)
    reach = _REACH * tolerances
    distances, rows = tree.query(probes[:, _SOUGHT], _HITS, p=np.inf, distance_upper_bound=reach.max())
    part, probe, _ = hit = np.nonzero(distances <= reach[:, None, None])
    rows = moved[rows[hit]]
    whole = firsts.searchsorted(rows, "right") - 1
    start = rows - firsts[whole] - places[:, _SOUGHT][part, probe]
    found = np.column_stack([part, whole, start])[(start >= 0) & (start + frames[part] <= sizes[whole])]
    part, whole, start = found.T
    apart = np.abs(windows[(firsts[whole] + start)[:, None] + places[part]] - probes[part])
    sketched = list(parts)
    for one, other, at in np.unique(found[apart.max(axis=(1, 2)) <= reach[part]], axis=0).tolist():
        yield Match(sketched[one], numbers[other], at)


def is_copy(part: np.ndarray, whole: np.ndarray, start: int, tolerance: float) -> bool:
    return bool(np.square(part - whole[start : start + len(part)]).mean(axis=0).max() <= tolerance**2)


def copies_among(motions: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    """Pairs in which the first is a copy of the second."""
    sketches = list(map(sketch, motions))
    for part, whole, start in suggested(sketches, motions):
        own = sketches[part]
        if own and part != whole and is_copy(motions[part], motions[whole], start, own.tolerance):
            yield part, whole


def _windows(motion: np.ndarray) -> np.ndarray:
    """The window that starts at each frame, along a few fixed directions of unit length."""
    count, directions = len(motion) - _WINDOW[-1], _directions(motion.shape[1])
    return np.hstack([motion[offset : offset + count] for offset in _WINDOW]) @ directions


@cache
def _directions(width: int) -> np.ndarray:
    found = np.random.default_rng(0).normal(size=(width * len(_WINDOW), _DIRECTIONS))
    return found / np.linalg.norm(found, axis=0)
