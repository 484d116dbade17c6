"""What an episode is, wherever it lies: digests of what was recorded."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xxhash

from tabero_lake.errors import DamagedLake
from tabero_lake.model.fields import FRAME_TIME, Field, Layout
from tabero_lake.model.values import BYTE_RUNS, to_stored
from tabero_lake.store.episode import StoredEpisode, read_together

Read = Callable[[str, slice], np.ndarray]  # rows of the field at a path
MARKED_ROWS = 1024
_NARROW_BYTES = 1024


class Content(NamedTuple):
    values: str
    numbering: str  # of the fields that only number a demo within its dataset


def marked_field(layout: Layout) -> Field | None:
    """A narrow field that differs from demo to demo. It follows from the layout alone, whatever the recorder."""
    narrow = [
        field
        for field in layout
        if field.per_frame and field.dtype.kind == "f" and 0 < field.with_frames(1).nbytes <= _NARROW_BYTES
    ]
    if not narrow and any(field.clock for field in layout):
        narrow = [field for field in layout if field.path == FRAME_TIME]
    return min(
        narrow,
        key=lambda field: (field.path not in ("actions", "action"), len(field.shape) < 2, field.path),
        default=None,
    )


def mark(frames: int, values: np.ndarray | None) -> str:
    """Equal demos have equal marks, so only those need to be compared."""
    data = b"" if values is None else values[:MARKED_ROWS].astype(values.dtype.newbyteorder("<")).tobytes()
    return xxhash.xxh3_64_hexdigest(data, frames)


def marks_of(episodes: Sequence[StoredEpisode]) -> list[str]:
    """Worker side, for episodes of an earlier format. Empty for those that are damaged."""
    fields = [marked_field(episode.record.layout) for episode in episodes]
    with suppress(DamagedLake):
        values = read_together(zip(episodes, (field and field.path for field in fields), strict=True))
        return [mark(episode.num_frames, each) for episode, each in zip(episodes, values, strict=True)]
    return [marks_of([episode])[0] for episode in episodes] if len(episodes) > 1 else [""]


def content_of(fields: Iterable[Field], read: Read, numbering: Collection[str]) -> Content:
    digests = xxhash.xxh3_128(), xxhash.xxh3_128()
    for field in sorted(fields, key=lambda field: field.path):
        digest = digests[field.path in numbering]
        digest.update(ascii((field.path, field.shape, field.type)).encode())
        for rows in field.blocks():
            digest.update(as_bytes(read(field.path, rows), field.type))
    return Content(*(digest.hexdigest() for digest in digests))


def as_bytes(values: np.ndarray, type_: str) -> bytes:
    stored = to_stored(values, type_)
    if type_ == BYTE_RUNS:
        return b"".join(map(xxhash.xxh3_128_digest, stored.flat))
    return "".join(map(ascii, stored.flat)).encode() if stored.dtype.hasobject else stored.tobytes()


def reader_of(episode: StoredEpisode) -> Read:
    return lambda path, rows: episode.read(episode.storage.variables[path].name, rows.start, rows.stop)
