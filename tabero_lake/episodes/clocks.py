"""Reads the times of a recording's frames and streams."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress

import numpy as np

from tabero_lake.errors import Unsupported
from tabero_lake.model.clocks import SECOND, TIME_UNITS, Clock, Ticks

_KEPT_BYTES = 64 * 2**20
# Each batch of samples opens its episodes anew, and would otherwise read all their times again.
_kept: OrderedDict[Hashable, Ticks] = OrderedDict()


def remembered(key: Hashable, read: Callable[[], Ticks]) -> Ticks:
    if (ticks := _kept.pop(key, None)) is None:
        ticks = read()
        with suppress(KeyError, RuntimeError):  # another thread is at it too
            while sum(each.times.nbytes for each in _kept.values()) > _KEPT_BYTES:
                _kept.popitem(last=False)
    _kept[key] = ticks
    return ticks


def ticks_of(subject: str, values: np.ndarray, unit: str) -> Ticks:
    if values.dtype.kind not in "fiu" or values.size != len(values) or not np.isfinite(values).all():
        raise Unsupported(f"{subject} does not hold one finite time in each row")
    if np.abs(values, dtype=float).max(initial=0) * TIME_UNITS[unit] > 2**63:
        raise Unsupported(
            f"{subject} is too large for times in {unit}; name it with unit=ns, or time_unit=ns for a stream"
        )
    return Ticks.of(values.ravel(), unit)


def check_one_clock(subject: str, clock: Clock, stream: Ticks, frames: Ticks) -> None:
    """A stream that lies beside its frames, or runs far past them, is on another clock or in another unit."""
    if min(len(stream.times), len(frames.times)) < 2:
        return
    (first, last), (start, end) = (each.ascending[[0, -1]].tolist() for each in (stream, frames))
    shared, step = min(last, end) - max(first, start), (end - start) / (len(frames.times) - 1)
    if clock.rate:
        fits = abs(last - end) <= 0.1 * (end - start) + 2 * step + SECOND / clock.rate
        cure = "check the rate"
    else:
        fits = shared >= 0.1 * (end - start) and last - first <= 100 * (end - start)
        cure = "name the frames' `timestamps` on the same clock, or add time_unit=s, ms, us or ns"
    if not fits:
        raise Unsupported(
            f"{subject} runs from {first / SECOND:.3f} to {last / SECOND:.3f} s, but the frames from "
            f"{start / SECOND:.3f} to {end / SECOND:.3f} s; {cure}"
        )
