"""A log's streams, and the clock that each goes by."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from tabero_lake.model.clocks import LOG_TIME, SECOND, STAMP
from tabero_lake.sources.spool import Spool

UNDECODED = "undecoded"
_LATENCY, _STRAY = SECOND, 10 * SECOND  # a stamp that is usually or ever farther off is of another clock
_WANDER = SECOND // 10  # by how much a latency may differ from one part of a log to another
_SAMPLES, _PARTS = 1024, 8
SIM_TIME = "sim_time"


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
        if not stands_still and stamps.any() and np.diff(stamps).min(initial=0) > -_WANDER:
            steady.add(stream.name)
        if stands_still or not stamps.any():
            reasons[stream.name] = "its stamps are not set, or stand still"
        elif abs(np.median(sample[1])) > _LATENCY:
            reasons[stream.name] = "its stamps are of another clock than the log's"
        elif stamps.min() < logged.min() - _STRAY or (logged - stamps).min() < -_STRAY:
            reasons[stream.name] = "some of its stamps are not set, or are far from the log's times"
        elif (
            len(sample[1]) >= 4 * _PARTS
            and np.ptp(list(map(np.median, np.array_split(sample[1], _PARTS)))) > _WANDER
        ):
            reasons[stream.name] = "its stamps drift or jump against the log's times"
    # A static transform holds whenever it was stamped.
    moving = {each.name for each in streams if "tf_static" not in each.name.split("/")}
    # A simulation's /clock tells its time for the topics that have no stamps.
    simulated = next(
        (each.name for each in streams if each.type.endswith("/Clock") and each.name in steady), None
    )
    moving = moving & samples.keys() if simulated else moving
    shared = bool(moving & reasons.keys()) and moving <= steady and _agree([samples[each] for each in moving])
    for stream in streams:
        if simulated and STAMP not in stream.paths and (asked == "stamp" or (shared and asked != "log")):
            name, reason = (
                _with_sim_time(stream, spool, next(each for each in streams if each.name == simulated)),
                "it has no stamps",
            )
        elif asked == "log" or (asked == "stamp" and STAMP in stream.paths):
            name, reason = STAMP if asked == "stamp" else LOG_TIME, f"--clock {asked} says so"
        elif shared and STAMP in stream.paths:
            name, reason = STAMP, "all topics' stamps share a clock, which is not the log's"
        elif stream.name in reasons:
            name, reason = LOG_TIME, reasons[stream.name]
        else:
            name, reason = STAMP, "its stamps are of the log's clock"
        stream.clock = stream.paths[name]
        by = {STAMP: "its stamps", LOG_TIME: "the log"}.get(name, "the simulation's clock")
        stream.reason = f"timed by {by}, as {reason}"
    spool.flush()


def _with_sim_time(stream: Stream, spool: Spool, clock: Stream) -> str:
    logged, (ticked, stamps) = (
        spool.read(stream.paths[LOG_TIME]),
        (spool.read(clock.paths[name]) for name in (LOG_TIME, STAMP)),
    )
    since = np.interp(logged - ticked[0], np.maximum.accumulate(ticked) - ticked[0], stamps - stamps[0])
    stream.paths[SIM_TIME] = f"{stream.name}/{SIM_TIME}"
    spool.append(stream.paths[SIM_TIME], stamps[0] + since.round().astype(np.int64))
    return SIM_TIME


def _agree(samples: list[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Whether the stamps are behind the log by as much at the same moment. A simulation's fall ever farther."""
    times, offsets = max(samples, key=lambda sample: int(np.ptp(sample[0])))
    order = np.argsort(times)
    apart = (own - np.interp(logged, times[order], offsets[order]) for logged, own in samples)
    return all(np.median(np.abs(each)) < _LATENCY for each in apart)
