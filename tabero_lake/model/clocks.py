"""When things were recorded. All times are int64 nanoseconds, since float seconds lose them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.errors import UsageError

SECOND = 10**9
MOST_OFFSETS = 10_000
TIME_UNITS = {"s": SECOND, "ms": 10**6, "us": 1000, "ns": 1}
LOG_TIME, STAMP = "log_time", "stamp"  # among the fields of a log's topic
NAMED = "named"  # of joints: which of them each message had, where that is not always all
_FARTHEST = 10**6  # seconds


class Clock(NamedTuple):
    """Where a stream's times come from: a field in one of TIME_UNITS, or else a rate from the first frame on."""

    field: str = ""
    unit: str = "ns"
    rate: float = 0
    said: bool = False  # by a user, so that it may not be the frames' clock at all


class Ticks(NamedTuple):
    """The times of some rows. `slack` is how much too late their number type may have made them."""

    times: np.ndarray  # as recorded
    ascending: np.ndarray
    order: np.ndarray | None  # the rows in order of time, unless they are recorded so
    slack: int = 0

    @classmethod
    def of(cls, values: np.ndarray, unit: str) -> Ticks:
        """`values` are finite."""
        size, slack = TIME_UNITS[unit], 0
        if values.dtype.kind == "f":
            slack = int(np.spacing(np.abs(values).max(initial=0)) * size) * (values.itemsize < 8)
            whole = np.floor(values.astype(float))
            times = whole.astype(np.int64) * size + np.round((values - whole) * size).astype(np.int64)
        else:
            times = values.astype(np.int64) * size
        order = np.argsort(times, kind="stable") if (np.diff(times) < 0).any() else None
        return cls(times, times if order is None else times[order], order, slack)

    @classmethod
    def regular(cls, rows: int, rate: float, start: int = 0) -> Ticks:
        times = start + np.round(np.arange(rows) * (SECOND / rate)).astype(np.int64)
        return cls(times, times, None, 1)

    def latest(self, times: np.ndarray) -> np.ndarray:
        """For each time, the last row at or before it; where there is none, the first."""
        places = np.maximum(self.ascending.searchsorted(times + self.slack, "right") - 1, 0)
        return places if self.order is None else self.order[places]


class Stream(NamedTuple):
    """A name at its own rate. `times` are seconds on the clock of `Episode.times`, one for each row of `values`."""

    times: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Seconds:
    """Offsets from a frame, in nanoseconds. Make them with `seconds`."""

    offsets: int | tuple[int, ...]


def seconds(offsets: Any) -> Seconds:
    """Offsets in seconds, for `samples`, `recipe` and `with_names`: one number, or a list for a time axis.

    Each gives the latest value at or before the frame's time plus the offset, at the name's own rate.
    """
    try:
        given = np.asarray(offsets)
        fits = given.dtype.kind in "fiu" and given.ndim < 2 and 0 < given.size <= MOST_OFFSETS
    except ValueError:
        fits = False
    if not fits or not (np.abs(given) <= _FARTHEST).all():
        raise UsageError(f"seconds takes a number, or 1 to {MOST_OFFSETS:,} of them; found {offsets!r:.60}")
    found = np.round(given.astype(float) * SECOND).astype(np.int64).tolist()
    return Seconds(tuple(found) if given.ndim else found)
