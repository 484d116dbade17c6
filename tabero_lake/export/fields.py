"""Features that both formats take straight from the recording: tactile tensors and included fields."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.columns import Column, Rows, floats
from tabero_lake.episodes.names import is_signal
from tabero_lake.errors import Unsupported, UsageError, unknown_name

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals

_MOST_AXES = 5
_TACTILE = {
    "marker_motion": (
        "markers",
        "tactile marker positions in pixels: finger, reference or current, marker, uv",
    ),
    "net_force": ("net_force", "newest tactile force in each finger's frame: finger, xyz"),
}


def tactile(signals: Signals, rows: Rows, prefix: str) -> dict[str, Column]:
    return {
        prefix + name: floats(rows.observed(getattr(signals, signal)), meaning)
        for name, (signal, meaning) in _TACTILE.items()
        if signals.has(signal)
    }


def included(
    episode: Episode,
    rows: Rows,
    include: Iterable[str],
    taken: Container[str],
    key_for: Callable[[str, str], str],
) -> dict[str, Column]:
    """A column for each `FIELD` or `NAME=FIELD`. `key_for(name, field)` gives its key in the format."""
    columns = {}
    for request in include:
        name, _, field = ("", "", request) if request in episode else request.rpartition("=")
        field = field if field in episode else field.strip("/").replace("/", ".")
        key = key_for(name, field)
        if key in taken or key in columns:
            raise UsageError(
                f"--include {request} clashes with the feature {key}; use --include NAME={field}"
            )
        columns[key] = Column(_per_frame(episode, rows, field), meaning_of(field))
    return columns


def meaning_of(field: str) -> str:
    return f"the field {field}"


def _per_frame(episode: Episode, rows: Rows, field: str) -> np.ndarray:
    if field not in episode and not is_signal(field):
        raise Unsupported(f"--include: {unknown_name('field', field, episode.names)}")
    values = episode.read(field)
    if field not in episode.fields or episode.fields[field].per_frame:
        outcomes = map(episode.signals.field_of, ("action", "reward", "terminal"))
        values = rows.acted(values) if field in outcomes else rows.observed(values)
    elif episode.row["source_format"] == "eden" and values.shape[:1] == (episode.num_frames + 1,):
        # Eden's sensors are also read at the reset.
        values = rows.observed(values[1:])
    elif values.shape[:1] in ((), (1,)):
        values = np.repeat(values.reshape(1, *values.shape[1:]), len(rows), axis=0)
    else:
        raise Unsupported(
            f"--include {field}: it has neither a row for each frame nor a single row to repeat"
        )
    if not values.size or values.ndim - 1 > _MOST_AXES:
        raise Unsupported(
            f"--include {field}: a frame has the shape {values.shape[1:]}, but trainers read only "
            f"shapes that are not empty and have at most {_MOST_AXES} axes"
        )
    if values.dtype.kind in "biuf":
        return values.astype(np.float32) if values.dtype == np.float16 else values
    if values.dtype.kind in "SUOT" and values.size == len(values):
        texts = values.ravel().tolist()
        return np.array([t.decode(errors="replace") if isinstance(t, bytes) else t for t in texts], object)
    raise Unsupported(f"--include {field}: only numbers, or one text for each frame, can be exported")
