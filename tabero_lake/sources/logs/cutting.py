"""Where a log's episodes lie, when their frames tick, and which rows of each stream they hold."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.errors import Refusal, UsageError, unknown_name
from tabero_lake.model.bindings import CAMERA, Binding, Bindings, Labelled, parse_binding
from tabero_lake.model.clocks import NAMED
from tabero_lake.model.fields import KEY_FRAME
from tabero_lake.sources import limits
from tabero_lake.sources.logs.framing import Framing
from tabero_lake.sources.logs.streams import Stream
from tabero_lake.sources.spool import Spool

_EVER = 2**63 - 1
_BETWEEN = ("", "stop", "end")  # what a marker says outside the episodes
_STARTS = ("start", "begin", "reset", "next")  # each of these starts one, even after its like


class Cut(NamedTuple):
    """An episode."""

    frames: np.ndarray  # their times
    marker: Any
    rows: dict[str, tuple[int, int]]  # by stream


class _Window(NamedTuple):
    start: int
    stop: int
    marker: Any = None


class Cutter:
    def __init__(
        self, streams: dict[str, Stream], spool: Spool, framing: Framing, bindings: Bindings
    ) -> None:
        self._streams, self._spool, self._framing = streams, spool, framing
        self.latest = ""  # a stream for which the frames of an uncut log wait for most of it
        self._owners = {path: each for each in streams.values() for path in each.paths.values()}
        bound = {name: each for name, each in bindings.items() if isinstance(each, Binding)}
        bound |= self._named(framing.signals)
        self._sources = [
            (self._owners[path], columns)
            for binding in bound.values()
            for path, columns in binding.sources
            if path in self._owners
        ]
        if not self._sources:
            # Whichever of these the user names later should have a value in the first frame.
            sensors = (each for each in streams.values() if each.labels or "Wrench" in each.type)
            self._sources = [(each, None) for each in sensors]
        cameras = (
            (binding.colours == "depth", name, binding.field)
            for name, binding in bound.items()
            if name.startswith(CAMERA) and binding.field in self._owners
        )
        self._camera = next((self._owners[path] for *_, path in sorted(cameras)), None)
        if not framing.fps and not self._camera:
            raise Refusal("it has no camera to give its frames; say how many there are a second with --fps")

    def _named(self, signals: Mapping[str, str]) -> dict[str, Binding]:
        paths = {name: path for path in self._owners for name in (path, path.replace("/", "."))}
        found = {}
        for signal, text in signals.items():
            with suppress(UsageError, KeyError):  # naming it says what is wrong
                (field, columns), *more = (
                    (paths[name], columns) for name, columns in parse_binding(signal, text, paths).sources
                )
                joined, joined_columns = zip(*more, strict=True) if more else ((), ())
                found[signal] = Binding(field, columns, joined=joined, joined_columns=joined_columns)
        return found

    def cuts(self) -> tuple[list[Cut], int]:
        """The episodes, and how many more had no frame."""
        if not (windows := self._windows()):
            return [], 0
        spans = self._spans(windows)
        ticks = None if self._framing.fps else np.unique(self._times(self._camera))
        cuts, kept = [], []
        for window, (first, last) in zip(windows, spans, strict=True):
            if len(frames := self._frames(first, last, ticks)):
                cuts.append(Cut(frames, window.marker, {}))
                kept.append(window)
                if ticks is not None and (unseen := last - int(frames[-1])) > max(10**9, (last - first) / 10):
                    raise Refusal(
                        f"the camera that gives its frames stops {unseen / 1e9:.3g} s before its other signals; say "
                        "how many frames there are a second with --fps"
                    )
        for name, stream in self._streams.items():
            for cut, rows in zip(cuts, self._rows(stream, kept), strict=True):
                cut.rows.update({name: rows} if rows else {})
        return cuts, len(windows) - len(cuts)

    def _times(self, stream: Stream | None) -> np.ndarray:
        assert stream
        return self._spool.read(stream.clock)

    def _windows(self) -> list[_Window]:
        cut = self._framing.said("cut")
        if cut is None:
            return [_Window(-_EVER, _EVER)]
        if isinstance(cut, str):
            return self._marked(cut)
        streams = {each.name: each for each, _ in self._sources} or self._streams
        times = np.unique(np.concatenate([self._times(each) for each in streams.values()]))
        starts = times[1:][np.diff(times) > cut * 1e9].tolist()
        return [_Window(*each) for each in zip([-_EVER, *starts], [*starts, _EVER], strict=True)]

    def _marked(self, topic: str) -> list[_Window]:
        """An episode lasts while the marker keeps one value. A message without any starts the next."""
        stream = self._streams.get(topic) or self._streams.get(topic.replace(".", "/"))
        if not stream:
            raise Refusal(f"--cut: {unknown_name('topic', topic, self._streams)}")
        times = self._times(stream)
        order = np.argsort(times, kind="stable")
        own = [
            path
            for name, path in stream.paths.items()
            if not name.startswith(("header/", "log_time", "stamp", "sim_time"))
        ]
        if len(own) > 1 or any(self._spool.columns[path].form.shape for path in own):
            raise Refusal(
                f"--cut needs a topic of one flag, number or text, or of none; {topic} is {stream.type}"
            )
        values = self._spool.read(own[0])[order].tolist() if own else [None] * len(times)
        changes = [
            (time, value)
            for time, value, before in zip(times[order].tolist(), values, [..., *values], strict=False)
            if value != before or value is None or str(value).lower() in _STARTS
        ]
        # Episodes are counted upwards, so a number that returns from 1 to 0 is a flag.
        is_flag = set(values) == {0, 1} and [value for _, value in changes] != [0, 1]
        stops = [*(time for time, _ in changes[1:]), _EVER]
        return [
            _Window(time, stop, value if not is_flag and value is not True else None)
            for (time, value), stop in zip(changes, stops, strict=True)
            if value is not False
            if not (value.strip().lower() in _BETWEEN if isinstance(value, str) else (value or 0) < is_flag)
        ]

    def _spans(self, windows: list[_Window]) -> list[tuple[int, int]]:
        """In each window: from when every bound signal has spoken, to the last message of any."""
        starts, stops = (np.array([window[end] for window in windows], np.int64) for end in (0, 1))
        names, firsts, lasts, by_gaps = [], [], [], isinstance(self._framing.cut, float)
        for stream, columns in self._sources or [(each, None) for each in self._streams.values()]:
            for times in self._speaking(stream, columns):
                after = np.searchsorted(times, starts)
                first = np.append(times, _EVER)[after]
                # After a gap, what was said before it is stale, unless nothing more is said.
                holds = (after > 0) & ((first >= stops) if by_gaps else True)
                names.append(stream.name)
                firsts.append(np.where(holds, starts, first))
            times = np.sort(self._times(stream))
            lasts.append(np.append(-_EVER, times)[np.searchsorted(times, stops)])
        first = np.max(firsts, axis=0) if self._sources else np.min(firsts, axis=0)
        spans = list(zip(first.tolist(), np.max(lasts, axis=0).tolist(), strict=True))
        if self._framing.said("cut") is None and 2 * spans[0][0] > int(np.min(firsts)) + spans[0][1] + 10**9:
            self.latest = names[np.argmax(firsts)]
        return spans

    def _speaking(self, stream: Stream, columns: Any) -> list[np.ndarray]:
        """The ascending times of a source, or of each of its joints where not all messages have all."""
        times = self._times(stream)
        if NAMED in stream.paths:
            named, runs = self._spool.read(stream.paths[NAMED]), [slice(None) if columns is None else columns]
            if isinstance(columns, Labelled):
                try:
                    runs = [*columns.among(stream.labels)]
                except LookupError:  # naming it says which there are
                    runs = [slice(None)]
            return [np.sort(times[rows]) for run in runs for rows in named[:, run].reshape(len(times), -1).T]
        if KEY_FRAME in stream.paths:
            times = times[np.maximum.accumulate(self._spool.read(stream.paths[KEY_FRAME]))]
        times.sort()
        return [times]

    def _frames(self, first: int, last: int, ticks: np.ndarray | None) -> np.ndarray:
        if ticks is not None:
            return ticks[np.searchsorted(ticks, first) : np.searchsorted(ticks, last, "right")]
        step = 1e9 / float(self._framing.fps or 0)
        count = math.floor((last - first + 0.5) / step) + 1 if first <= last else 0
        if count > limits.FRAMES:
            raise Refusal(
                f"its {count:,} frames are past the limit of {limits.FRAMES:,}; see --clock and --cut"
            )
        return first + np.round(np.arange(count) * step).astype(np.int64)

    def _rows(self, stream: Stream, windows: list[_Window]) -> list[tuple[int, int] | None]:
        """Those in each window, and the one before it where that still holds, from its key frame on."""
        if self._framing.said("cut") is None:
            return [(0, stream.rows)] * len(windows)
        times = self._times(stream)
        order = np.argsort(times, kind="stable")
        keys = np.flatnonzero(self._spool.read(stream.paths[KEY_FRAME])) if KEY_FRAME in stream.paths else ()
        found: list[tuple[int, int] | None] = []
        for low, high in np.searchsorted(times[order], [window[:2] for window in windows]).tolist():
            holds = low > 0 and (low == high or not isinstance(self._framing.cut, float))
            if not len(rows := order[low - holds : high]):
                found.append(None)
                continue
            earlier = np.searchsorted(keys, start := int(rows.min()), "right")
            found.append((int(keys[earlier - 1]) if earlier else start, int(rows.max()) + 1))
        return found
