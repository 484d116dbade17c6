"""An episode as the jobs read it: a stored recording, a view of it, and its row of the table."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from tabero_lake.episodes import clocks
from tabero_lake.episodes.footage import Footage
from tabero_lake.episodes.kinds import kind_of
from tabero_lake.episodes.signals import Signals
from tabero_lake.errors import MissingSignal, UnknownName, Unsupported, unknown_name
from tabero_lake.model.bindings import CAMERA, DERIVED, FRAMES_IN, ROW, SIGNAL, VIDEO
from tabero_lake.model.clocks import SECOND, Clock, Stream, Ticks
from tabero_lake.model.columns import RANGE
from tabero_lake.model.corrections import CAMERAS
from tabero_lake.model.fields import Attributes, Field, Meaning
from tabero_lake.model.videos import Video
from tabero_lake.model.views import OF_VIEW, VIEW_COLUMNS, Frames, View, as_array
from tabero_lake.recipes.bound import Kind
from tabero_lake.recipes.cameras import Camera, cameras_of
from tabero_lake.recipes.evaluation import Evaluation
from tabero_lake.recipes.names import Book
from tabero_lake.recipes.recipe import Recipe
from tabero_lake.recipes.signals import signal
from tabero_lake.recipes.sourcing import sourced
from tabero_lake.recipes.timing import Moments
from tabero_lake.store.derived import DerivedRows
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.placement import read_field
from tabero_lake.store.rows import LANGUAGE_LABEL, RECORDED
from tabero_lake.store.shards import CHUNK_ROWS, take_runs

Built = TypeVar("Built")
_SMALL_TABLE = 16  # rows; a field of unknown timing with more may be a stream


class Extras(NamedTuple):
    """What the episodes of a selection have beside their recordings."""

    names: Mapping[str, Any] = {}  # of `with_names`
    computed: frozenset[str] = frozenset()  # columns in which an empty cell is a missing result
    aligned: bool = False  # a command is the one that follows its frame's observation


class Noting(dict[str, Any]):
    """Tells `note` of each key that is read, for the values that are stored."""

    def __init__(self, values: Mapping[str, Any], note: Callable[[object], None]) -> None:
        super().__init__(values)
        self._note = note

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)

    def __getitem__(self, name: str) -> Any:
        self._note(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self._note(name)
        return super().get(name, default)

    def __contains__(self, name: object) -> bool:
        self._note(name)
        return super().__contains__(name)

    def __iter__(self) -> Any:
        """With this method of its own, `dict(row)` and `**row` read each value by name."""
        return super().__iter__()

    def copy(self) -> dict[str, Any]:
        return {name: self[name] for name in self}

    def items(self) -> Any:
        return self.copy().items()

    def values(self) -> Any:
        return self.copy().values()


class Track(Evaluation):
    """`reads` gathers the columns, derived arrays and bindings that have been relied on."""

    def __init__(
        self,
        stored: StoredEpisode,
        row: Mapping[str, Any],
        derived: Mapping[str, DerivedRows] | None = None,
        view: View | None = None,
        extras: Extras = Extras(),  # noqa: B008
    ) -> None:
        self.stored, self.view, self.length = stored, view, stored.num_frames
        self._row, self.derived, self._extras = row, derived or {}, extras
        self.reads: set[str] = set()
        self.used: set[Recipe] = set()  # those whose values have been asked for
        self.held: dict[str, np.ndarray] = {}  # whole fields that need not be fetched
        self.room = 0  # bytes of further fields to hold
        self.usable = range(self.num_frames)  # the frames that samples and exports keep

    def __reduce__(self) -> tuple[Any, ...]:
        return Track, (self.stored, self._row, self.derived, self.view, self._extras), {"usable": self.usable}

    @property
    def row(self) -> dict[str, Any]:
        reads = self.reads
        return Noting(self._row, lambda name: reads.add(f"{ROW}{name}"))

    @property
    def collection(self) -> str:
        return self.stored.collection

    @property
    def index(self) -> int:
        return self.stored.index

    @property
    def id(self) -> str:
        return self.stored.id

    @property
    def revision(self) -> str:
        return self.stored.revision

    @property
    def label(self) -> str:
        return self.stored.label + (f", frames {self.view}" if self.view else "")

    @property
    def videos(self) -> dict[str, Video]:
        return self.stored.videos

    @property
    def recorded_frames(self) -> np.ndarray:
        return as_array(self.recorded(range(self.num_frames)))

    @property
    def after_action(self) -> bool:
        return self.stored.row["observation_timing"] == "after_action"

    @property
    def whole(self) -> Track:
        return self._whole if self.view else self

    @property
    def relabelled(self) -> bool:
        """Whether a label has corrected its instruction."""
        row = self._row
        return (
            bool(row.get(LANGUAGE_LABEL))
            or row.get(RECORDED + "language", row["language"]) != row["language"]
        )

    @cached_property
    def kind(self) -> Kind:
        to_videos = bool(self.view and self.view.to_videos)
        return kind_of(self.stored, self.relabelled, self.derived, self._extras.names, to_videos)

    @cached_property
    def fields(self) -> dict[str, Field]:
        """In a view, without those whose rows cannot be placed in time."""
        return {name: self._field(name) for name in self.kind.fields if name in self}

    @property
    def signals(self) -> Signals:
        """Keep the result while you use it: it holds what it has read, and the episode does not."""
        return Signals(self.kind, self.label, self.num_frames, self.reads).reading(
            self._signal, self._cameras
        )

    @property
    def names(self) -> list[str]:
        signals = self.signals
        videos = [VIDEO + suffix for suffix in self.kind.usable_videos]
        cameras = [SIGNAL + CAMERA + camera for camera in signals.cameras]
        derived = [name.removeprefix(OF_VIEW) for name in self.derived]
        ranges = [FRAMES_IN + name.removeprefix(RANGE) for name in self._row if name.startswith(RANGE)]
        others = [name for name in (*ranges, *self._extras.names) if name in self]
        return list(
            dict.fromkeys(
                [
                    *self.fields,
                    *videos,
                    *filter(self._can_merge, signals.signal_names()),
                    *cameras,
                    *derived,
                    *others,
                ]
            )
        )

    def __contains__(self, name: str) -> bool:
        if field := self.kind.fields.get(name):
            return not self.view or (self._suits_view(field) and not self._cannot_combine(name))
        if name.startswith(SIGNAL) and not name.startswith(SIGNAL + CAMERA):
            return self.signals.has_signal(name.removeprefix(SIGNAL)) and self._can_merge(name)
        try:
            for leaf in self.recipe(name).leaves("row", "range"):
                self.fetch(leaf, range(0))
        except Unsupported:
            return False
        return True

    def __getitem__(self, name: str) -> np.ndarray:
        return self.read(name)

    def attrs(self) -> Attributes:
        return self._attrs

    def open_video(self, suffix: str) -> BinaryIO:
        return self.stored.open_video(suffix)

    def recipe(self, name: str, motion: bool = False) -> Recipe:
        """With `motion`, a field's also says what its columns are, and a command's when it comes."""
        how = self.manner(motion)
        return self.built(("recipe", name, *how.values()), lambda book: _told(book, how).recipe(name))

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> np.ndarray:
        if (field := self.kind.fields.get(name)) and not field.per_frame:
            return self._irregular(name, field, slice(start, stop))
        recipe = self.recipe(name)
        if recipe.holder == "once":
            return self.fetch(recipe, range(1))[0][start:stop]
        return self.shown(recipe, range(self.num_frames)[start:stop] or range(0))

    def shown(self, recipe: Recipe, frames: Frames) -> np.ndarray:
        """As `take`, but a frame that comes before a stream's first row is NaN, and not that later value."""
        values = self.take(recipe, frames)
        first = max(
            (self.extent(leaf, commanded).start - lag for leaf, lag, commanded in _clocked(recipe)), default=0
        )
        if first > 0 and (early := as_array(self.recorded(frames)) < first).any():
            if values.dtype.kind != "f":
                raise Unsupported(
                    f"{self.label}: {recipe.name} has no value before the recorded frame {first}, and {values.dtype} "
                    "cannot say so; read from there, or use `stream`"
                )
            values[early] = np.nan
        return values

    @property
    def times(self) -> np.ndarray:
        return self._seconds(self.ticks.times[self.recorded_frames])

    def stream(self, name: str | Recipe) -> Stream:
        """Every row from its first frame up to the one after its last."""
        recipe = self.recipe(name) if isinstance(name, str) else name
        if not recipe.streams:
            return Stream(self.times, self.take(recipe, range(self.num_frames)))
        times, clock, _ = self.moments(recipe)
        rows = self._in_view(times)
        return Stream(self._seconds(times[rows]), self.recorded_at(recipe, Moments(times[rows], clock, rows)))

    @cached_property
    def ticks(self) -> Ticks:
        if self.view:
            return self.whole.ticks
        if binding := self.signals.bound("timestamps"):
            recipe = self.built("ticks", lambda book: sourced(book, "timestamps", binding))
            subject = f"{self.label}: {recipe.name}"
            key = (self.id, recipe.key, *map(self._place_of, recipe.leaves("field", "derived")))
            read = partial(self.rows, recipe, range(self.length))
            return clocks.remembered(key, lambda: clocks.ticks_of(subject, read(), binding.units or "s"))
        if not (rate := self.row["fps"]):
            raise Unsupported(
                f"{self.label} records no rate, so its frames have no times; ingest it with --fps"
            )
        return Ticks.regular(self.length, rate)

    def ticks_of(self, leaf: Recipe) -> Ticks:
        assert leaf.clock
        clock, camera = leaf.clock, leaf.holder == "camera" and self.camera(leaf.name)
        if camera and camera.video:
            rows = self.videos[camera.video].frames
        else:
            rows = (
                self.kind.fields[str(camera.field if camera else leaf.name)].with_frames(self.length).shape[0]
            )
        found = (
            Ticks.regular(rows, clock.rate, int(self.ticks.times[0])) if clock.rate else self._stamps(clock)
        )
        if not rows or rows != len(found.times):
            raise MissingSignal(f"{self.label}: {leaf.name} has {rows} rows, and {len(found.times)} times")
        if clock.said:
            clocks.check_one_clock(f"{self.label}: {leaf.name}", clock, found, self.ticks)
        return found

    def stream_rows(self, leaf: Recipe, rows: np.ndarray) -> np.ndarray:
        if leaf.holder == "camera":
            return self.camera(leaf.name).of_rows(rows)  # type: ignore[union-attr]
        variable = self.stored.storage.variables[self.kind.fields[leaf.name].path]
        return _fetched(partial(self._recorded, leaf.name), rows, 0, variable.array.spec.chunk)

    def take(self, what: str | Recipe, frames: Frames) -> np.ndarray:
        """A new array with a row for each of these frames."""
        recipe = self.recipe(what) if isinstance(what, str) else what
        self.used.add(recipe)
        return self.rows(recipe, frames)

    def describe(self, name: str) -> Field:
        """The shape, type and meaning of a name. Of a computed one, a frame is read to find them."""
        if field := self.kind.fields.get(name):
            fits = not self.view or self._suits_view(field)
            return self._field(name) if fits else self._refuse_in_view(name, field)
        recipe = self.described(name)
        if recipe.holder == "once":
            return self.kind.derived[recipe.name][0]
        if camera := self.camera(name):
            shape, dtype = camera.shape, camera.dtype
        else:
            first = self.rows(recipe, range(min(1, self.num_frames)))
            shape, dtype = first.shape[1:], first.dtype
        meaning = (
            recipe.meaning if len(recipe.meaning.axes) == len(shape) else recipe.meaning._replace(axes=())
        )
        type_ = "text:str" if dtype.kind in "OU" else dtype.str
        return Field(name, (self.num_frames, *shape), type_, "frame", dtype.itemsize, meaning=meaning)

    def described(self, name: str, motion: bool = False) -> Recipe:
        """Its recipe, with a meaning that may depend on this episode's values."""
        if ("settled", name) in self.kind.built:
            return self.recipe(name, motion)
        peeked: list[Recipe] = []
        book = _told(Book(self.kind, self.label, self.num_frames, self.reads), self.manner(motion))
        book.peek = lambda recipe: peeked.append(recipe) or self.peek(recipe)  # type: ignore[func-returns-value]
        found = book.recipe(name)
        if peeked:
            return found
        self.kind.built["settled", name] = True
        return self.recipe(name, motion)

    def meaning(self, name: str) -> Meaning:
        """All that must agree for its values to stand beside those of another episode."""
        if (field := self.kind.fields.get(name)) and not (field.per_frame or field.clock):
            return field.meaning
        recipe = self.described(name, motion=True)
        changes = f"; columns {list(recipe.deltas)} are changes" * bool(recipe.deltas)
        text = (recipe.meaning.description + changes).removeprefix("; ")
        return recipe.meaning._replace(description=text, rate=self._row["fps"])

    def peek(self, recipe: Recipe) -> np.ndarray:
        return self.whole.rows(recipe, range(self.length))

    def camera(self, name: str) -> Footage | None:
        """The camera that a name stands for, if it is one."""
        if name in self._extras.names:
            return self.camera(recipe.name) if (recipe := self.recipe(name)).holder == "camera" else None
        camera = self.built(
            ("camera", name), lambda book: None if name in self.kind.fields else book.camera(name)
        )
        return self._footage(camera) if camera else None

    def with_names(self, names: Mapping[str, Any]) -> Track:
        """With these too, where it has no name of its own like them."""
        extras = self._extras._replace(names={**names, **self._extras.names}) if names else self._extras
        return Track(self.stored, self._row, self.derived, self.view, extras)

    def aligned(self, aligned: bool) -> Track:
        """The same, with each command after its frame's observation, or else in its recorded row."""
        other = Track(self.stored, self._row, self.derived, self.view, self._extras._replace(aligned=aligned))
        vars(other).update(kind=self.kind, reads=self.reads, held=self.held)
        return other

    def needing(self, recipes: Iterable[Recipe]) -> Track:
        """The same, where only the frames in which all these have a value are `usable`."""
        narrower, spans = (
            copy.copy(self),
            [self.usable, *(self.valued(each, paired=False) for each in recipes)],
        )
        narrower.usable = range(max(span.start for span in spans), min(span.stop for span in spans))
        return narrower

    def fetch(self, leaf: Recipe, recorded: Frames) -> np.ndarray:
        match leaf.holder:
            case "field" if leaf.clock:
                return self.stream_rows(leaf, self._latest(leaf, as_array(recorded)))
            case "field":
                variable = self.stored.storage.variables[self.kind.fields[leaf.name].path]
                return _fetched(
                    partial(self._recorded, leaf.name), recorded, leaf.skip, variable.array.spec.chunk
                )
            case "derived":
                rows, span = self._rows_of(leaf.name), self.extent(leaf)
                if rows.span:
                    recorded = np.clip(as_array(recorded), span.start, span.stop - 1)
                return _fetched(rows.read, recorded, -span.start, CHUNK_ROWS)
            case "camera":
                return self.camera(leaf.name).at(as_array(recorded))  # type: ignore[union-attr]
            case "frame":
                return as_array(recorded)
            case "range":
                frames, inside = as_array(recorded), np.zeros(len(recorded), bool)
                for start, stop in self.ranges(RANGE + leaf.name.removeprefix(FRAMES_IN)):
                    inside |= (start <= frames) & (frames < stop)
                return inside
            case "row":
                value = self._cell(leaf.name.removeprefix(ROW), True)
                return np.full(len(recorded), value, object if isinstance(value, str) else None)
        derived = leaf.name.removeprefix(OF_VIEW).startswith(DERIVED) and leaf.name not in self.kind.fields
        first = (
            self._rows_of(leaf.name).read(0, 1) if derived else np.atleast_2d(self._recorded(leaf.name))[:1]
        )
        return first.repeat(len(recorded), axis=0)

    def located(self, leaf: Recipe) -> Any:
        """The array that has a row for each of its recorded frames, the type of those, and its first row there."""
        if leaf.holder == "derived":
            rows = self._rows_of(leaf.name)
            return rows.of.array, rows.dtype.str, rows.first_row - self.extent(leaf).start
        if leaf.holder != "field" or leaf.clock:
            return None
        field = self.kind.fields[leaf.name]
        _, placement, array = self.stored.storage.variables[field.path]
        return placement in ("frame", "stream") and (
            array,
            field.type,
            self.stored.first_row(field.path) + leaf.skip,
        )

    def extent(self, leaf: Recipe, commanded: bool = False) -> range:
        if leaf.clock:
            own, times = self.ticks_of(leaf), self.ticks.times + leaf.delay
            end = max(own.ascending[-1], self.ticks.ascending[-1])
            slack = own.slack + self.ticks.slack
            reach = np.append(times[1:], times[-1:] + self.period) - slack - 1 if commanded else times + slack
            valued = np.flatnonzero((reach >= own.ascending[0]) & (times <= end))
            return range(valued[0], valued[-1] + 1) if len(valued) else range(self.length, self.length)
        if leaf.holder == "camera" and (camera := self.camera(leaf.name)):
            return range(camera.length)
        return (leaf.holder == "derived" and self._rows_of(leaf.name).span) or range(self.length)

    def ranges(self, column: str) -> list[list[int]]:
        """The pairs of recorded frames in a column of ranges."""
        if column not in self._row:
            known = [FRAMES_IN + name.removeprefix(RANGE) for name in self._row if name.startswith(RANGE)]
            raise UnknownName(
                f"{self.label}: {unknown_name('range', FRAMES_IN + column.removeprefix(RANGE), known)}"
            )
        found = json.loads(self._cell(column, column in self._extras.computed) or "[]")
        for bounds in (bounds for bounds in found if bounds[1] > self.length):
            raise Unsupported(f"{self.label} has become too short for its {column} {bounds}; label it again")
        return found

    @cached_property
    def _whole(self) -> Track:
        row = {name: value for name, value in self._row.items() if name not in VIEW_COLUMNS}
        row |= {name: self.stored.row[name] for name in ("num_frames", "fps")}
        whole = Track(self.stored, row, self.derived, None, self._extras)
        vars(whole).update(kind=self.kind, reads=self.reads, held=self.held)
        return whole

    @cached_property
    def _attrs(self) -> Attributes:
        return self.stored.attrs()

    def built(self, key: object, build: Callable[[Book], Built]) -> Built:
        """Once for each kind. A failure is not kept, since its message names the episode."""
        if key not in self.kind.built:
            reads: set[str] = set()
            try:
                self.kind.built[key] = build(Book(self.kind, self.label, self.num_frames, reads)), reads
            finally:
                self.reads |= reads
        found, reads = self.kind.built[key]
        self.reads |= reads
        return found

    def manner(self, motion: bool) -> dict[str, bool]:
        resampled, aligned = bool(self.view and self.view.step != 1), self._extras.aligned
        motion = motion or resampled or aligned or bool(self.view and self.view.ends_at_rest)
        return {"motion": motion, "resampled": resampled, "aligned": aligned}

    def _cannot_combine(self, name: str) -> bool:
        resampled = self.view and self.view.step != 1 and self.kind.fields[name].per_frame
        return bool(resampled and self.built(("commands", name), lambda book: book.may_hold_commands(name)))

    def _signal(self, arm: str, name: str) -> np.ndarray:
        recipe = self.built(("signal", arm, name), lambda book: signal(book.on(arm), name))
        return self.take(recipe, range(self.num_frames))

    def _cameras(self) -> dict[str, Footage]:
        self.reads.add(CAMERAS)
        return {name: self._footage(camera) for name, camera in self.built("cameras", cameras_of).items()}

    def _footage(self, camera: Camera) -> Footage:
        name = str(camera.field)
        if camera.field and name not in self.kind.fields:
            self.reads.add(name)
        read = self._rows_of(name).read if name in self.derived else partial(self._recorded, name)
        leaf = Recipe(SIGNAL + CAMERA + camera.name, None, holder="camera", **camera.timing)
        latest = partial(self._latest, leaf) if camera.clock else None
        return Footage(
            **vars(camera), stored=self.stored, read=read, shown=self.recorded_frames, latest=latest
        )

    def _latest(self, leaf: Recipe, recorded: np.ndarray) -> np.ndarray:
        return self.ticks_of(leaf).latest(self.ticks.times[recorded] + leaf.delay + self.ticks.slack)

    def _stamps(self, clock: Clock) -> Ticks:
        key = (self.id, self._place_of(Recipe(clock.field, None, holder="field")), clock.unit)
        subject = f"{self.label}: {clock.field}"
        return clocks.remembered(
            key, lambda: clocks.ticks_of(subject, self._recorded(clock.field), clock.unit)
        )

    def _place_of(self, leaf: Recipe) -> object:
        """An array never changes, so its place stands for its values."""
        if leaf.holder == "derived":
            return self._rows_of(leaf.name).of.array.location
        return self.stored.storage.variables[self.kind.fields[leaf.name].path].array.location

    def _seconds(self, times: np.ndarray) -> np.ndarray:
        return (times - self.ticks.times[:1].sum()) / SECOND

    def _in_view(self, times: np.ndarray) -> np.ndarray:
        """The rows of these times that its view covers. Those outside all frames go with the frames at that end."""
        inside, frames = np.ones(len(times), bool), self.ticks.times - self.ticks.slack
        if self.view and self.view.start:
            inside &= times >= frames[self.view.start]
        if self.view and self.view.stop < self.length:
            inside &= times < frames[self.view.stop]
        return np.flatnonzero(inside)

    def rows_in_view(self, name: str) -> np.ndarray:
        """Of a field that is a stream."""
        return self._in_view(self._stamps(Clock(self.kind.sources[self.kind.fields[name].clock])).times)

    def _field(self, name: str) -> Field:
        field = self.kind.fields[name]
        if self.view and field.clock:
            return field._replace(shape=(len(self.rows_in_view(name)), *field.shape[1:]))
        if self.view and name in self.kind.extra and self.kind.traits.extra_row:
            return field._replace(shape=(self.num_frames + 1, *field.shape[1:]))
        return field.with_frames(self.num_frames)

    def _recorded(self, name: str, start: int | None = None, stop: int | None = None) -> np.ndarray:
        field = self.kind.fields[name].with_frames(self.length)
        if name not in self.held:
            whole = 0 < field.nbytes <= self.room
            variable, first = self.stored.storage.variables[field.path], self.stored.first_row(field.path)
            values = read_field(variable, field, first, slice(None) if whole else slice(start, stop))
            if not whole:
                return values
            self.held[name], self.room = values, self.room - field.nbytes
        return self.held[name][start:stop] if field.shape else self.held[name]

    def _can_merge(self, name: str) -> bool:
        """A resampled view has no action whose kind is unknown."""
        try:
            merging = self.view and self.view.step != 1 and any(each.merge for each in self.recipe(name).tree)
            return not merging or self.rows(self.recipe(name), range(1)) is not None
        except Unsupported:
            return False

    def _suits_view(self, field: Field) -> bool:
        if field.role != "other" or field.shape[:1] in ((), (0,), (1,)):
            return True
        if field.shape[0] == self.length + 1:
            return bool(self.kind.traits.extra_row)
        return field.shape[0] <= _SMALL_TABLE and field.shape[0] < self.length - 1

    def _refuse_in_view(self, name: str, field: Field) -> Field:
        raise Unsupported(
            f"{self.label}: {name} has {field.shape[0]} rows for {self.length} recorded frames, so a view cannot "
            "tell which of them it shows; read it from the whole episode"
        )

    def _irregular(self, name: str, field: Field, rows: slice) -> np.ndarray:
        """A field without a row for each frame."""
        if self.view and not self._suits_view(field):
            self._refuse_in_view(name, field)
        if self.view and field.clock:
            return _fetched(partial(self._recorded, name), self.rows_in_view(name)[rows], 0, CHUNK_ROWS)
        if not (self.view and name in self.kind.extra and self.kind.traits.extra_row):
            return self._recorded(name, rows.start, rows.stop)
        frames = self.recorded_frames
        first = self.kind.traits.extra_row == "extra_first"
        wanted = np.append(frames[0], frames + 1) if first else np.append(frames, self.view.stop)
        return _fetched(partial(self._recorded, name), wanted[rows], 0, CHUNK_ROWS)

    def _rows_of(self, name: str) -> DerivedRows:
        if name not in self.derived:
            raise UnknownName(f"{self.label}: {name} is missing or stale")
        return self.derived[name]

    def _cell(self, column: str, needed: bool) -> Any:
        if column not in self._row:
            raise UnknownName(f"{self.label}: {unknown_name('column', column, self._row)}")
        if (value := self.row[column]) is None and needed:
            raise MissingSignal(
                f'{self.label} has no {column}; where="{column} is not null" leaves such episodes out'
            )
        return value


def _clocked(recipe: Recipe, lag: int = 0, commanded: bool = False) -> Iterator[tuple[Recipe, int, bool]]:
    """Every leaf with a clock, its lag in frames, and whether its rows are merged as commands."""
    commanded = (commanded or bool(recipe.merge)) and bool(recipe.streams)
    if recipe.clock:
        yield recipe, lag + recipe.lag, commanded
    for each in recipe.inputs:
        yield from () if each.first else _clocked(each.recipe, lag + recipe.lag, commanded)


def _told(book: Book, manner: Mapping[str, bool]) -> Book:
    vars(book).update(manner)
    return book


def _fetched(read: Callable[[int, int], np.ndarray], frames: Frames, skip: int, gap: int) -> np.ndarray:
    if isinstance(frames, range) or not len(frames):
        return read(frames[0] + skip, frames[-1] + 1 + skip) if len(frames) else read(0, 0)
    if (np.diff(frames) > 0).all():
        return take_runs(read, frames + skip, gap)
    ascending, order = np.unique(frames, return_inverse=True)
    return take_runs(read, ascending + skip, gap)[order]
