"""One name of many episodes as one array, with the rows of each after those of the one before."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.lazy import take_runs
from tabero_lake.episodes.names import is_signal
from tabero_lake.errors import MissingSignal, UnknownName, Unsupported, UsageError, warn
from tabero_lake.model.fields import Axis, Field, Meaning
from tabero_lake.model.values import is_number
from tabero_lake.store.placement import Placement, rows_shape

if TYPE_CHECKING:
    from tabero_lake.episodes.selection import Selection


def take(episode: Episode, name: str, rows: np.ndarray) -> np.ndarray:
    """Ascending rows of one episode's name."""
    if field := episode.stored.fields.get(name):
        gap = episode.stored.storage.variables[field.path].array.spec.chunk
    elif camera := episode.camera(name):
        return camera.take(rows)
    else:
        # A signal is computed for the whole episode, however little of it is wanted.
        gap = episode.num_frames
    return take_runs(partial(episode.read, name), rows, gap)


class Kinds:
    """The episodes of a selection, sorted into kinds whose names have the same shapes and meanings.

    Only one episode of each kind is asked about a name, since describing a signal reads it.
    """

    def __init__(self, selection: Selection | list[Episode], derived: Sequence[str]) -> None:
        numbers: dict[object, int] = {}
        self.examples: list[Episode] = []
        self.of, self.frames = np.empty((2, len(selection)), np.int64)
        for position, episode in enumerate(selection):
            record = episode.stored.record
            kind = (
                id(episode.stored.storage),
                id(record.layout),
                str(record.bindings),
                *((suffix, video.status, video.shape) for suffix, video in record.videos.items()),
                *(name in episode for name in derived),
            )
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
                found[kind] = episode.describe(name) if is_signal(name) or name in episode else None
        if not any(found):
            self.examples[0].describe(name)
        return found


@dataclass(frozen=True, eq=False)
class Joined:
    """Smaller rows are padded, and the rows of an episode that lacks the name are filled."""

    selection: Selection
    name: str
    placement: Placement
    fields: list[Field | None]  # by kind
    kinds: np.ndarray  # by episode, as are the next
    ends: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def of(cls, selection: Selection, name: str, kinds: Kinds, frame_ends: np.ndarray) -> Joined:
        fields = kinds.describe(name)
        placement = _placement(fields, kinds.examples)
        odd = [placement == "frame" and field is not None and not field.per_frame for field in fields]
        if count := int(np.array(odd)[kinds.of].sum()):
            warn(
                f"{name} has no row per frame in {count} episodes, so it is filled there; read those one at a time"
            )
            fields = [None if left_out else field for field, left_out in zip(fields, odd, strict=True)]
        present = [field for field in fields if field]
        if is_signal(name) and len(meanings := {field.meaning.description for field in present}) > 1:
            first, second = sorted(meanings)[:2]
            warn(f"{name} is {first!r} in some episodes and {second!r} in others; select one kind")
        ends, shapes = frame_ends, [field.shape for field in present]
        if placement != "frame":
            own = _own_shapes(fields, kinds.of, frame_ends)
            shapes = list({shape for shape in own if shape is not None})
            counts = [0 if shape is None else rows_shape(shape, placement)[0] for shape in own]
            ends = np.cumsum(counts) if placement == "stream" else np.arange(len(own)) + 1
        row = map(max, zip_longest(*(rows_shape(shape, placement)[1:] for shape in shapes), fillvalue=1))
        dtype = _common_type(name, present)
        return cls(selection, name, placement, fields, kinds.of, ends, (int(ends[-1]), *row), dtype)

    @property
    def lacking(self) -> int:
        return int(np.array([field is None for field in self.fields])[self.kinds].sum())

    def true_shapes(self, frame_ends: np.ndarray) -> list[tuple[int, ...] | None] | None:
        """Each episode's own shape, unless nothing is filled or padded."""
        skip = self.placement == "frame"
        distinct = {field and field.shape[skip:] for field in self.fields}
        alike = len(distinct) == 1 and (skip or not any(field and field.per_frame for field in self.fields))
        return (
            None if alike and self.placement != "stream" else _own_shapes(self.fields, self.kinds, frame_ends)
        )

    @property
    def meaning(self) -> Meaning:
        """Only what holds for every episode."""
        present = [field for field in self.fields if field]
        descriptions, units, _ = map(set, zip(*(field.meaning for field in present), strict=True))
        axes: tuple[Axis, ...] = ()
        if len({(len(field.shape), len(field.axes)) for field in present}) == 1:
            first = len(self.shape) - 1 - len(present[0].axes)
            choices = enumerate(zip(*(field.axes for field in present), strict=True), first)
            axes = tuple(
                each[0] if len(set(each)) == 1 else Axis(f"{self.name}_dim{n}") for n, each in choices
            )
            axes = axes if first >= 0 else ()
        differs = "Its meaning differs between episodes; see the conventions in the episode table"
        return Meaning(
            descriptions.pop() if len(descriptions) == 1 else differs,
            units.pop() if len(units) == 1 else "",
            axes,
        )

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


def _own_shapes(
    fields: list[Field | None], kinds: np.ndarray, frame_ends: np.ndarray
) -> list[tuple[int, ...] | None]:
    pairs = zip((fields[kind] for kind in kinds), np.diff(frame_ends, prepend=0).tolist(), strict=True)
    return [
        field and ((frames, *field.shape[1:]) if field.per_frame else field.shape) for field, frames in pairs
    ]


def _placement(fields: list[Field | None], examples: list[Episode]) -> Placement:
    """As in the collections, where they agree."""
    if all(field.per_frame for field in fields if field):
        return "frame"
    stored = {
        episode.stored.storage.variables[field.path].placement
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
