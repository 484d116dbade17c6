"""Pillow's Lanczos filter to the last bit, compiled so that it runs on vectors. Importing this loads Numba."""

from functools import lru_cache

import numba
import numpy as np

from tabero_lake.physics.pictures import Size, resize_smoothly

_BITS = 22  # of a weight's fraction
_BAND = 64  # rows that are turned at once, so that they stay in the processor's cache


def resize(frame: np.ndarray, size: Size) -> np.ndarray:
    """As `resize_smoothly`."""
    suits = frame.dtype == np.uint8 and frame.shape[2:] == (3,) and _agrees(frame.shape, size)
    return _compiled(frame, size) if suits else resize_smoothly(frame, size)


@lru_cache(maxsize=64)
def _agrees(shape: tuple[int, ...], size: Size) -> bool:
    """Pillow has the last word, since a robot resizes with it, and a later one may round in another way."""
    noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return np.array_equal(_compiled(noise, size), resize_smoothly(noise, size))


def _compiled(frame: np.ndarray, size: Size) -> np.ndarray:
    rows = np.require(frame, requirements=["C", "W"]).reshape(len(frame), -1)
    return _resized(rows, *_taps(frame.shape[1], size[1]), *_taps(len(frame), size[0])).reshape(*size, 3)


@lru_cache(maxsize=64)
def _taps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel, the old ones that it blends and their weights."""
    centres, stretch = (np.arange(new)[:, None] + 0.5) * (old / new), max(old / new, 1)
    first, stop = ((centres + side * stretch + 0.5).astype(int).clip(0, old) for side in (-3, 3))
    sources = first + np.arange(-(-(stop - first).max() // 2) * 2)
    distances = (sources - centres + 0.5) * (1 / stretch)
    weights = np.sinc(distances) * np.sinc(distances / 3) * (sources < stop) * (abs(distances) < 3)
    weights *= 2**_BITS / weights.sum(axis=1, keepdims=True)
    return sources.clip(max=old - 1), (weights + np.copysign(0.5, weights)).astype(np.int32)


@numba.njit(cache=True, nogil=True)
def _resized(
    rows: np.ndarray, columns: np.ndarray, across: np.ndarray, lines: np.ndarray, down: np.ndarray
) -> np.ndarray:
    """Across and then down, with whole levels in between."""
    height, width = len(rows), 3 * len(columns)
    narrow, resized = np.empty((height, width), np.uint8), np.empty((len(lines), width), np.uint8)
    turned, blended = (
        np.zeros((rows.shape[1] // 3, 3 * _BAND), np.uint8),
        np.empty((width // 3, 3 * _BAND), np.uint8),
    )
    for top in range(0, height, _BAND):
        _turn(rows[top : top + _BAND], turned.reshape(-1, _BAND))
        _blend(turned, columns, across, blended)
        _turn(blended.reshape(-1, _BAND), narrow[top : top + _BAND])
    _blend(narrow, lines, down, resized)
    return resized


@numba.njit(cache=True, nogil=True)
def _turn(source: np.ndarray, target: np.ndarray) -> None:
    for row in range(min(len(target), source.shape[1])):
        for column in range(min(len(source), target.shape[1])):
            target[row, column] = source[column, row]


@numba.njit(cache=True, nogil=True)
def _blend(rows: np.ndarray, sources: np.ndarray, weights: np.ndarray, target: np.ndarray) -> None:
    sums = np.empty(rows.shape[1], np.int32)
    for row in range(len(target)):
        sums[:] = 1 << (_BITS - 1)
        for tap in range(0, sources.shape[1], 2):
            one, other = rows[sources[row, tap]], rows[sources[row, tap + 1]]
            first, second = weights[row, tap], weights[row, tap + 1]
            for place in range(len(sums)):
                sums[place] += one[place] * first + other[place] * second
        for place in range(len(sums)):
            target[row, place] = min(max(sums[place] >> _BITS, 0), 255)
