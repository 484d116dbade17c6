"""Messages that have been read and wait to be decoded. They stay in their chunks, as an object for each is slow."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class Channel(NamedTuple):
    topic: str
    type: str
    encoding: str  # of its messages
    definition: bytes  # empty if the log has none


class Messages(NamedTuple):
    """Of one channel, in recorded order."""

    data: bytes
    times: np.ndarray
    starts: np.ndarray  # in `data`
    sizes: np.ndarray
    offsets: np.ndarray  # in `file`; negative where a message does not lie there as it is
    file: str = ""

    @classmethod
    def of(cls, times: Any, messages: list[bytes]) -> "Messages":
        sizes = np.fromiter(map(len, messages), np.int64, len(messages))
        starts = np.cumsum(sizes) - sizes
        return cls(b"".join(messages), np.asarray(times, np.int64), starts, sizes, np.full_like(sizes, -1))

    def one(self, number: int) -> memoryview:
        start = self.starts[number]
        return memoryview(self.data)[start : start + self.sizes[number]]

    def matrix(self, rows: np.ndarray) -> np.ndarray:
        """Messages of one size, each a row of bytes."""
        return rows_at(self.data, self.starts[rows], int(self.sizes[rows[0]]))


def rows_at(data: bytes, starts: np.ndarray, size: int) -> np.ndarray:
    return sliding_window_view(np.frombuffer(data, np.uint8), size)[starts]


class Inbox:
    def __init__(self) -> None:
        self.size = 0  # in bytes
        self._numbers: dict[tuple[str, ...], int] = {}
        self._channels: list[Channel] = []
        self._chunks: list[bytes] = []
        self._columns: list[np.ndarray] = []

    def open(self, topic: str, type_: str, encoding: str, definition: bytes) -> int:
        """A channel's number. The publishers of a topic share one, in all parts of the log."""
        channel = Channel("/".join(filter(None, topic.split("/"))) or "topic", type_, encoding, definition)
        if (number := self._numbers.setdefault(channel[:3], len(self._channels))) == len(self._channels):
            self._channels.append(channel)
        return number

    def put(
        self, data: bytes, offset: int | None, channels: Any, times: Any, starts: Any, sizes: Any
    ) -> None:
        """A chunk's messages. `offset` is where it lies in the file, if it lies there as it is."""
        columns = np.array([channels, times, starts, sizes, starts], np.int64)
        columns[2] += self.size
        columns[4] = -1 if offset is None else columns[4] + offset
        self._chunks.append(data)
        self._columns.append(columns)
        self.size += len(data)

    def take(self, file: str, most: int) -> Iterator[tuple[Channel, Messages]]:
        """All that waits, in batches of at `most` so many."""
        data, columns = b"".join(self._chunks), np.hstack([np.empty((5, 0), np.int64), *self._columns])
        self.size, self._chunks, self._columns = 0, [], []
        for number in np.flatnonzero(np.bincount(columns[0])).tolist():
            own = columns[1:, columns[0] == number]
            for start in range(0, own.shape[1], most):
                times, starts, sizes, offsets = own[:, start : start + most]
                yield self._channels[number], Messages(data, times, starts, sizes, offsets, file)
