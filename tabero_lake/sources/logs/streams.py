"""A log's streams, and the clock that each goes by."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from tabero_lake.model.clocks import LOG_TIME, STAMP
from tabero_lake.sources.spool import Spool

UNDECODED = "undecoded"
_SECOND = 1_000_000_000
_LATENCY, _STRAY = _SECOND, 10 * _SECOND  # a stamp that is usually or ever farther off is of another clock
_SAMPLES = 1024


@dataclass
class Stream:
    name: str
    type: str
    encoding: str  # of its pictures
    of: str  # the name that it would have, were that not taken
    paths: dict[str, str] = field(default_factory=dict)  # of its fields, by their names in a message
    rows: int = 0
    labels: list[str] = field(default_factory=list)  # of its joints
    undecoded: bool = False
    clock: str = ""
    reason: str = ""  # for that clock


def choose_clocks(streams: Collection[Stream], spool: Spool, asked: str) -> None:
    """Unless `asked` otherwise, all times are of one clock: the recorder's, or one that all stamps share."""
    samples, reasons, steady = {}, {}, set()
    for stream in streams:
        if STAMP not in stream.paths:
            reasons[stream.name] = "it has no stamps"
            continue
        logged, stamps = (spool.read(stream.paths[name]) for name in (LOG_TIME, STAMP))
        step = -(-len(stamps) // _SAMPLES)
        samples[stream.name] = sample = logged[::step].copy(), logged[::step] - stamps[::step]
        stands_still = len(stamps) > 1 and stamps.min() == stamps.max()
        if not stands_still and stamps.any() and np.diff(stamps).min(initial=0) > -_LATENCY:
            steady.add(stream.name)
        if stands_still or not stamps.any():
            reasons[stream.name] = "its stamps are not set, or stand still"
        elif abs(np.median(sample[1])) > _LATENCY:
            reasons[stream.name] = "its stamps are of another clock than the log's"
        elif stamps.min() < logged.min() - _STRAY or (logged - stamps).min() < -_STRAY:
            reasons[stream.name] = "some of its stamps are not set, or are far from the log's times"
    # A static transform holds whenever it was stamped.
    moving = {each.name for each in streams if "tf_static" not in each.name.split("/")}
    shared = bool(moving & reasons.keys()) and moving <= steady and _agree([samples[each] for each in moving])
    for stream in streams:
        if asked == "log" or (asked == "stamp" and STAMP in stream.paths):
            name, reason = STAMP if asked == "stamp" else LOG_TIME, f"--clock {asked} says so"
        elif shared and STAMP in stream.paths:
            name, reason = STAMP, "all topics' stamps share a clock, which is not the log's"
        elif stream.name in reasons:
            name, reason = LOG_TIME, reasons[stream.name]
        else:
            name, reason = STAMP, "its stamps are of the log's clock"
        stream.clock = stream.paths[name]
        stream.reason = f"timed by {'its stamps' if name == STAMP else 'the log'}, as {reason}"


def _agree(samples: list[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Whether the stamps are behind the log by as much at the same moment. A simulation's fall ever farther."""
    times, offsets = max(samples, key=lambda sample: int(np.ptp(sample[0])))
    order = np.argsort(times)
    apart = (own - np.interp(logged, times[order], offsets[order]) for logged, own in samples)
    return all(np.median(np.abs(each)) < _LATENCY for each in apart)
