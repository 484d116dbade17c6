"""One name of many episodes as one array, with the rows of each after those of the one before."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np

from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import MissingSignal, UnknownName, Unsupported, UsageError
from tabero_lake.model.bindings import FRAMES_IN, ROW
from tabero_lake.model.fields import Field, Meaning, agreed_meaning
from tabero_lake.model.values import is_number
from tabero_lake.store.placement import Placement, rows_shape
from tabero_lake.store.shards import CHUNK_ROWS, take_runs


class Kinds:
    """The episodes of a selection, sorted into kinds whose names have the same shapes and meanings.

    Only one episode of each kind is asked about a name, since describing a signal reads some of it.
    """

    def __init__(self, selection: Tracks | list[Track], names: Sequence[str] = ()) -> None:
        numbers: dict[object, int] = {}
        self.examples: list[Track] = []
        self.of, self.frames = np.empty((2, len(selection)), np.int64)
        # Whether an episode has one of these depends on its row.
        varying = [
            name for name in names if name.startswith((ROW, FRAMES_IN)) or name in selection[0].kind.names
        ]
        for position, episode in enumerate(selection):
            kind = (id(episode.kind), bool(episode.view), *(name in episode for name in varying))
            self.of[position] = numbers.setdefault(kind, len(numbers))
            self.frames[position] = episode.num_frames
            if len(numbers) > len(self.examples):
                self.examples.append(episode)

    def describe(self, name: str) -> list[Field | None]:
        """For each kind; None where it lacks the name. If all do, the first says why."""
        found: list[Field | None] = [None] * len(self.examples)
        for kind, episode in enumerate(self.examples):
            # Any other failure may be this episode's alone, so it must not pass for its kind's.
            with suppress(MissingSignal, UnknownName):
                found[kind] = episode.describe(name)
        if not any(found):
            self.examples[0].describe(name)
        return found


@dataclass(frozen=True, eq=False)
class Joined:
    """Smaller rows are padded, and the rows of an episode that lacks the name are filled."""

    selection: Tracks
    name: str
    placement: Placement
    fields: list[Field | None]  # by kind
    kinds: np.ndarray  # by episode, as are the next
    ends: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype
    of_times: bool = False  # it gives the times of a stream's rows, in place of their values

    @classmethod
    def of(cls, selection: Tracks, name: str, kinds: Kinds, frame_ends: np.ndarray) -> Joined:
        fields = kinds.describe(name)
        placement = _placement(fields, kinds.examples)
        fields = [
            None if placement == "frame" and field and not field.per_frame else field for field in fields
        ]
        present = [field for field in fields if field]
        ends, shapes = frame_ends, [field.shape for field in present]
        if placement != "frame":
            own = _own_shapes(selection, name, fields, kinds.of, frame_ends)
            shapes = list({shape for shape in own if shape is not None})
            counts = [0 if shape is None else rows_shape(shape, placement)[0] for shape in own]
            ends = np.cumsum(counts) if placement == "stream" else np.arange(len(own)) + 1
        row = map(max, zip_longest(*(rows_shape(shape, placement)[1:] for shape in shapes), fillvalue=1))
        dtype = _common_type(name, present)
        return cls(selection, name, placement, fields, kinds.of, ends, (int(ends[-1]), *row), dtype)

    def true_shapes(self, frame_ends: np.ndarray) -> list[tuple[int, ...] | None] | None:
        """Each episode's own shape, unless nothing is filled or padded."""
        skip = self.placement == "frame"
        distinct = {field and field.shape[skip:] for field in self.fields}
        alike = len(distinct) == 1 and (skip or not any(field and field.per_frame for field in self.fields))
        if alike and self.placement != "stream":
            return None
        return _own_shapes(self.selection, self.name, self.fields, self.kinds, frame_ends)

    @property
    def clocks(self) -> set[str]:
        return {field.clock for field in self.fields if field}

    @property
    def times(self) -> Joined:
        return replace(self, shape=self.shape[:1], dtype=np.dtype(np.int64), of_times=True)

    @property
    def meaning(self) -> Meaning:
        return agreed_meaning(self.name, [field for field in self.fields if field], len(self.shape) - 1)

    def take(self, rows: np.ndarray) -> np.ndarray:
        positions = np.searchsorted(self.ends, rows, "right")
        bounds = [0, *(np.flatnonzero(np.diff(positions)) + 1).tolist(), len(rows)]
        values = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for start, stop in pairwise(bounds):
            position = int(positions[start])
            own = self._rows(position, rows[start:stop] - (self.ends[position - 1] if position else 0))
            if own is None or own.shape[1:] != self.shape[1:]:
                values[start:stop] = _fill(self.dtype)
            if own is not None:
                values[(slice(start, stop), *map(slice, own.shape[1:]))] = own
        return values

    def _rows(self, position: int, rows: np.ndarray) -> np.ndarray | None:
        if (field := self.fields[self.kinds[position]]) is None:
            return None
        episode = self.selection[position]
        if self.of_times:
            return take(episode, episode.kind.sources[field.clock], rows)
        if self.placement == "episode" or not field.shape:
            values = episode.read(self.name)[np.newaxis]
        else:
            values = take(episode, self.name, rows)
            if values.shape[1:] != field.shape[1:]:
                raise Unsupported(
                    f"{episode.label}: {self.name} has rows of {values.shape[1:]}, where episodes like it have "
                    f"{field.shape[1:]}; select it apart from them"
                )
        return values.reshape(values.shape + (1,) * (len(self.shape) - values.ndim))


def take(episode: Track, name: str, rows: np.ndarray) -> np.ndarray:
    """Ascending rows of one episode's name, which need not be frames."""
    field = episode.kind.fields.get(name) or episode.kind.derived.get(episode.recipe(name).name, (None,))[0]
    if field and not field.per_frame:
        return take_runs(partial(episode.read, name), rows, CHUNK_ROWS)
    first, last = int(rows[0]), int(rows[-1])
    return episode.shown(
        episode.recipe(name), range(first, last + 1) if last - first + 1 == len(rows) else rows
    )


def _own_shapes(
    selection: Tracks, name: str, fields: list[Field | None], kinds: np.ndarray, frame_ends: np.ndarray
) -> list[tuple[int, ...] | None]:
    # Each view has its own part of a stream.
    own = (
        selection[position].describe(name) if (field := fields[kind]) and field.clock else field
        for position, kind in enumerate(kinds.tolist())
    )
    pairs = zip(own, np.diff(frame_ends, prepend=0).tolist(), strict=True)
    return [
        field and ((frames, *field.shape[1:]) if field.per_frame else field.shape) for field, frames in pairs
    ]


def _placement(fields: list[Field | None], examples: list[Track]) -> Placement:
    """As in the collections, where they agree."""
    if all(field.per_frame for field in fields if field):
        return "frame"
    stored = {
        variable.placement if (variable := episode.stored.storage.variables.get(field.path)) else "episode"
        for field, episode in zip(fields, examples, strict=True)
        if field
    }
    if "frame" in stored:
        return "frame"
    if stored == {"episode_row"}:
        return "episode_row"
    return "episode" if stored <= {"episode", "episode_row"} else "stream"


def _common_type(name: str, fields: list[Field]) -> np.dtype:
    dtypes = {field.dtype for field in fields}
    if not any(map(is_number, dtypes)):
        return np.dtype(object)
    if all(map(is_number, dtypes)):
        common = np.result_type(*dtypes, np.bool_)
        if common.kind not in "fc" or not any(field.huge_integers for field in fields):
            return common
    raise UsageError(
        f"{name} is {' and '.join(sorted(map(str, dtypes)))} in these episodes, and no type holds both exactly; "
        "name the other variables, or select the collections one at a time"
    )


def _fill(dtype: np.dtype) -> Any:
    return {"O": "", "f": np.nan, "c": complex(np.nan, np.nan)}.get(dtype.kind, 0)
