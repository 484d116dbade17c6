"""Reads one name at many scattered frames at once, bypassing xarray and Dask."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from tabero_lake.episodes import names
from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.selection import for_each
from tabero_lake.episodes.views import merging_signals
from tabero_lake.errors import Unsupported, warn
from tabero_lake.model.bindings import Binding
from tabero_lake.model.fields import Field
from tabero_lake.model.values import from_stored
from tabero_lake.store.shards import StoredArray
from tabero_lake.store.state import DERIVED
from tabero_lake.training.timeline import Timeline, bindings_of

Task = TypeVar("Task")
# Signals that are wide, and whose every row follows from the same row of a field.
ROW_BY_ROW = ("markers", "marker_displacement", "net_force", "squeeze", "fem_nodes")
KEPT_BYTES = 32 * 2**20
_THREAD_BYTES = 2**20
_MOST_THREADS = 4


class Reader:
    """`field` describes the name. Whatever starts with `_kept` is not pickled, and is found again on use."""

    field: Field

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """A new array with a row for each pair of an episode's place and one of its frames."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_kept")}

    def _empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, *self.field.shape[1:]), self.field.dtype)


def runs(breaks: np.ndarray, length: int) -> Iterable[tuple[int, int]]:
    """The starts and stops of runs. `breaks` says of each row but the first whether it starts one."""
    return pairwise([0, *(breaks.nonzero()[0] + 1).tolist(), length]) if length else ()


def spread(fill: Callable[[Sequence[Task]], object], tasks: Sequence[Task], nbytes: int) -> None:
    """Decompression releases the GIL, so a large batch is shared among threads."""
    threads = min(nbytes // _THREAD_BYTES, len(tasks), _MOST_THREADS)
    if threads < 2 or (threads := min(threads, os.cpu_count() or 1)) < 2:
        fill(tasks)
        return
    share = -(-len(tasks) // threads)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, [tasks[start : start + share] for start in range(0, len(tasks), share)]))


class _Stored(Reader):
    """Rows of one array of the lake. `first_rows` are by place."""

    def __init__(self, timeline: Timeline, field: Field, array: StoredArray, first_rows: np.ndarray) -> None:
        self._timeline, self.field, self._array, self._first_rows = timeline, field, array, first_rows

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        wanted = self._first_rows[places] + self._timeline.recorded(places, frames)
        rows = np.empty((len(wanted), *self.field.shape[1:]), self._array.dtype)
        requests = [
            (int(wanted[start]), rows[start:stop])
            for start, stop in runs(wanted[1:] != wanted[:-1] + 1, len(wanted))
        ]
        # In stored order, so that each thread gets its own shards.
        requests.sort(key=lambda request: request[0])
        spread(self._array.read_into, requests, rows.nbytes)
        return from_stored(rows, self.field.type)


class _Gathered(Episode):
    """Scattered frames of episodes of one kind, posing as one episode so that its signals can be read."""

    def __init__(self, model: Episode, frames: int, read: Callable[[str], np.ndarray]) -> None:
        vars(self).update(vars(model), cut=None, fields=model.fields, _frames=frames, _read=read)

    @property
    def num_frames(self) -> int:
        return self._frames

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> np.ndarray:
        return self._read(name) if name in self.fields else super().read(name)

    _frames: int
    _read: Callable[[str], np.ndarray]


class _RowByRow(Reader):
    """A signal of episodes of one kind, computed from just the rows that are asked for."""

    def __init__(self, timeline: Timeline, name: str, places: list[int]) -> None:
        self._timeline, self._name, self._place = timeline, name, places[0]
        self.field = self._kept_model.describe(name)
        self._sources: dict[str, Reader] = {}

        def find(source: str) -> np.ndarray:
            self._sources[source] = _stored_field(timeline, source, places)
            return self._sources[source].read(np.array(places[:1]), np.array([0]))

        _Gathered(self._kept_model, 1, find).read(name)

    @cached_property
    def _kept_model(self) -> Episode:
        return self._timeline.episode(self._place)

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        if not len(places):
            return self._empty(0)
        gathered = _Gathered(
            self._kept_model, len(places), lambda name: self._sources[name].read(places, frames)
        )
        return np.ascontiguousarray(gathered.read(self._name))


class _Whole(Reader):
    """A name that takes a whole episode to compute. The first episodes are kept, up to a budget, and none is
    evicted: under random access that serves as well as any other choice, and forked workers go on sharing them."""

    def __init__(self, timeline: Timeline, name: str, strict: bool) -> None:
        self._timeline, self._name = timeline, name
        ends, row_bytes = timeline.frames.cumsum(), max(1, timeline.episode(0)[name][:1].nbytes)
        room = int(np.searchsorted(ends, KEPT_BYTES // row_bytes, "right"))
        self._starts = np.append(0, ends[:room])
        survey = partial(for_each, timeline.selection.runner, label="Checking", frames_per_task=200_000)
        kept = survey(partial(_survey, name, True), map(timeline.episode, range(room)))
        rest = survey(partial(_survey, name, False), map(timeline.episode, range(room, len(timeline))))
        self.field = common_field(timeline, name, dict(enumerate(field for field, _ in kept + rest)), strict)
        for place, (_, values) in enumerate(kept):
            self._keep(place, values)

    @cached_property
    def _kept(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and for each episode whether they are there."""
        return self._empty(self._starts[-1]), np.zeros(len(self._timeline), bool)

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        table, present = self._kept
        if (ready := present[places]).all():
            return table.take(self._starts[places] + frames, axis=0)
        rows = self._empty(len(places))
        rows[ready] = table.take(self._starts[places[ready]] + frames[ready], axis=0)
        for place in np.unique(places[~ready]).tolist():
            # Whoever reads in order asks for one episode many times.
            latest, values = vars(self).get("_kept_latest", (None, None))
            if latest != place:
                self._keep(place, values := self._timeline.episode(place)[self._name])
                self._kept_latest = place, values
            rows[places == place] = values[frames[places == place]]
        return rows

    def _keep(self, place: int, values: np.ndarray | None) -> None:
        if place < len(self._starts) - 1:
            table, present = self._kept
            table[self._starts[place] : self._starts[place + 1]], present[place] = values, True


def _survey(name: str, keep: bool, episode: Episode) -> tuple[Field, np.ndarray | None]:
    field, values = described(episode, name)
    return field, values if keep else None


def described(episode: Episode, name: str) -> tuple[Field, np.ndarray]:
    """A name's description and its values. A signal is computed once for both."""
    if not names.is_signal(name):
        return episode.describe(name), episode[name]
    values, meaning, _ = names.read_signal(episode, name)
    return Field(name, values.shape, values.dtype.str, "frame", values.itemsize, meaning=meaning), values


class _Joined(Reader):
    """Several readers, each of some of the episodes."""

    def __init__(self, field: Field, readers: Sequence[Reader], owners: np.ndarray) -> None:
        self.field, self._readers, self._owners = field, readers, owners

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        rows, owners = self._empty(len(places)), self._owners[places]
        for owner in np.unique(owners):
            own = owners == owner
            rows[own] = self._readers[owner].read(places[own], frames[own])
        return rows


def array_reader(timeline: Timeline, name: str, strict: bool) -> Reader:
    """Of any name but a camera's. Fill values and padding never reach it: every episode must have it, in one shape.

    Unless `strict`, a recorded field whose meaning differs between episodes only draws a warning.
    """
    kinds, models = timeline.kinds, timeline.models()
    if any(name in model.fields for model in models):
        for model in models:
            _check_per_frame(model, name)
        if any(merging_signals(model, name) or not _along_frames(model, name) for model in models):
            return _Whole(timeline, name, strict)
        groups = _merged(kinds, [_stored_as(model, name) for model in models])
        readers = [_stored_field(timeline, name, places) for places in groups]
    elif name.startswith(DERIVED):
        groups, readers = _derived(timeline, name)
    elif name.rpartition(".")[2] in ROW_BY_ROW and all(
        sources := [_sources(model, name) for model in models]
    ):
        groups = _merged(kinds, sources)
        readers, strict = [_RowByRow(timeline, name, places) for places in groups], True
    else:
        return _Whole(timeline, name, True)
    fields = {places[0]: reader.field for places, reader in zip(groups, readers, strict=True)}
    field, owners = common_field(timeline, name, fields, strict), np.zeros(len(timeline), np.int32)
    for owner, places in enumerate(groups):
        owners[places] = owner
    return readers[0] if len(readers) == 1 else _Joined(field, readers, owners)


def common_field(timeline: Timeline, name: str, fields: dict[int, Field], strict: bool) -> Field:
    """What the descriptions of a name, by place, have in common."""
    (first, model), *others = sorted(fields.items(), key=lambda item: item[0])
    for place, field in others:
        if field.shape[1:] != model.shape[1:]:
            raise Unsupported(
                f"a frame of {name} is {model.shape[1:]} in {timeline.episode(first).label} and "
                f"{field.shape[1:]} in {timeline.episode(place).label}; select episodes of one shape with where="
            )
    if differing := next((place for place, field in others if field.meaning != model.meaning), None):
        problem = f"the columns of {name} mean different things in these episodes"
        if strict:
            problem += ": " + "; ".join(
                f"in {timeline.episode(place).label}, {_meaning(fields[place])}"
                for place in (first, differing)
            )
            raise Unsupported(f"{problem}. Select one convention with where=")
        warn(f"{problem}; select one convention with where=")
    if len({field.type for field in fields.values()}) == 1:
        return model
    numbers = all(field.dtype.kind in "biufc" for field in fields.values())
    dtypes = {field.dtype for field in fields.values()}
    return model._replace(type=np.result_type(*dtypes).str if numbers else "text:str")


def labels_of(field: Field) -> tuple[str, ...]:
    """The names of its columns, if they have any."""
    return (field.axes and field.axes[-1].labels) or ()


def _meaning(field: Field) -> str:
    units = f" in {field.meaning.units}" if field.meaning.units else ""
    return f"{field.meaning.description or 'no stated meaning'}{units} ({' '.join(labels_of(field)):.80})".removesuffix(
        " ()"
    )


def _check_per_frame(episode: Episode, name: str) -> None:
    field = episode.fields.get(name)
    if field and field.per_frame:
        return
    problem = "has no field" if field is None else "does not have a row per frame for"
    raise Unsupported(
        f"{episode.label} {problem} {name}; training takes per-frame fields, and where= leaves episodes out"
    )


def _along_frames(episode: Episode, name: str) -> bool:
    field = episode.fields[name]
    return field.per_frame and episode.stored.storage.variables[field.path].placement in ("frame", "stream")


def _merged(kinds: list[list[int]], keys: Sequence[object]) -> list[list[int]]:
    groups: dict[object, list[int]] = {}
    for key, places in zip(keys, kinds, strict=True):
        groups.setdefault(key, []).extend(places)
    return list(groups.values())


def _stored_as(episode: Episode, name: str) -> tuple[StoredArray, Field]:
    field = episode.fields[name]
    return episode.stored.storage.variables[field.path].array, field.with_frames(-1)


def _sources(episode: Episode, name: str) -> object:
    """All that a signal's rows depend on: its bindings and its fields. None if those cannot be read by the row."""
    episode.read(name)  # refuses a signal that is lacking, or that has no row per frame
    read = []

    def note(source: str) -> np.ndarray:
        read.append(source)
        return episode.read(source, 0, 1)

    _Gathered(episode, 1, note).read(name)
    bindings = [binding for binding in episode.signals.bindings.values() if isinstance(binding, Binding)]
    shifted = {binding.field for binding in bindings if binding.timing}
    if not all(_along_frames(episode, one) and not shifted & {one, episode.fields[one].path} for one in read):
        return None
    return bindings_of(episode), *(_stored_as(episode, source) for source in read)


def _stored_field(timeline: Timeline, name: str, places: list[int]) -> Reader:
    model = timeline.episode(places[0])
    field, first_rows = model.fields[name], np.zeros(len(timeline), np.int64)
    first_rows[places] = [timeline.selection[place].stored.first_row(field.path) for place in places]
    return _Stored(timeline, field, model.stored.storage.variables[field.path].array, first_rows)


def _derived(timeline: Timeline, name: str) -> tuple[list[list[int]], list[Reader]]:
    groups: dict[StoredArray, list[int]] = {}
    first_rows = np.zeros(len(timeline), np.int64)
    for place, episode in enumerate(timeline.selection):
        if name not in episode:
            episode.read(name)  # says why
        array, first_rows[place] = episode._rows(name)
        groups.setdefault(array, []).append(place)
    return list(groups.values()), [
        _Stored(timeline, timeline.episode(places[0]).describe(name), array, first_rows)
        for array, places in groups.items()
    ]
