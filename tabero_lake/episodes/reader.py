"""Reads names at scattered frames of many episodes at once. An episode's `place` is its position in the selection."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from tabero_lake.episodes.agreement import check_agreement
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, for_each, view_of
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.model.bindings import CAMERA, SIGNAL, VIDEO
from tabero_lake.model.clocks import Seconds
from tabero_lake.model.fields import Field, picture_kind
from tabero_lake.model.values import from_stored
from tabero_lake.model.views import on_grid
from tabero_lake.physics.pictures import Size, resize_smoothly
from tabero_lake.recipes.evaluation import at_offsets
from tabero_lake.recipes.own import OwnRecipe, frames_back
from tabero_lake.recipes.pictures import Fit
from tabero_lake.recipes.recipe import BadRows, Input, Recipe, called
from tabero_lake.runtime.cluster import batches
from tabero_lake.runtime.shared import SharedRows, room_for
from tabero_lake.store.shards import StoredArray

Task = TypeVar("Task")
NARROW_BYTES = 512  # of a frame; computed names up to this width are kept
_MOST_HISTORY = 256  # frames before a stretch that are kept
_THREAD_BYTES, _MOST_THREADS = 2**20, 4
_WAITING = 8  # episodes at once from a server: enough to hide its delay, and each may hold a whole video
_COMPILED_BYTES = 2**17
_SURVEY_FRAMES = 200_000


class Bounds(NamedTuple):
    """By place: the frames, from `low` up to `high`, that have a value. Those below 0 are a stretch's history."""

    low: np.ndarray
    high: np.ndarray


class Grid:
    """The views of a selection as arrays, so that a batch is located without opening an episode."""

    def __init__(self, tracks: Tracks) -> None:
        views = (
            [view or view_of(tracks[place]) for place, view in enumerate(tracks.views)]
            if any(tracks.views)
            else []
        )
        columns = [(view.origin, view.step, view.first_tick, view.earliest) for view in views]
        self._origins, self._steps, self._ticks, low = map(np.array, zip(*columns or [(0,) * 4], strict=True))
        self._whole = not views
        self.bounds = Bounds(low if views else np.zeros(len(tracks), np.int64), tracks.frames)

    def recorded(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        if self._whole:
            return frames
        return on_grid(self._origins[places], self._steps[places], self._ticks[places] + frames)


class Reader:
    """One name. Every episode must have it, in one shape and meaning, so fill values never reach a sample."""

    field: Field
    bounds: Bounds
    example: Recipe  # the first episode's
    is_picture = is_depth = False
    _tracks: Tracks
    _name: str

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        """A new array with a row for each pair of a place and a frame."""
        raise NotImplementedError

    def in_seconds(
        self, offsets: Seconds, places: np.ndarray, frames: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows at these times from each frame, and which of them are padding."""
        padded = np.empty((len(places), *np.shape(offsets.offsets)), bool)
        rows = self.empty(padded.size).reshape(*padded.shape, *self.field.shape[1:])
        for place in np.unique(places).tolist():
            own, track = places == place, self._tracks[place]
            rows[own], padded[own] = track.around(Input(self._recipe(track), offsets), frames[own])
        return rows, padded

    def _recipe(self, track: Track) -> Recipe:
        return track.recipe(self._name, motion=True)

    def empty(self, rows: int) -> np.ndarray:
        return np.empty((rows, *self.field.shape[1:]), self.field.dtype)


def reader(tracks: Tracks, grid: Grid, name: str, fit: Fit = Fit(), reach: int = 0) -> Reader:  # noqa: B008
    """Pictures are brought to `fit`. Samples may look `reach` frames back."""
    examples = tracks.examples
    if name.startswith((SIGNAL + CAMERA, VIDEO)) and any(name in example for example in examples):
        for example in (example for example in examples if name not in example):
            video = name.removeprefix(SIGNAL + CAMERA).removeprefix(VIDEO)
            cure = "where=\"video_status = 'ok'\"" if video in example.videos else "where= to leave it out"
            raise Unsupported(f"{example.label} has no usable {name}; pass {cure}")
    recipes = [example.recipe(name, motion=True) for example in examples]
    found = _chosen(tracks, grid, name, recipes, fit, reach)
    found.example, (low, high) = recipes[0], (each.copy() for each in grid.bounds)
    for places, recipe in zip(tracks.kinds, recipes, strict=True):
        if any(
            each.lag or each.ahead or each.short or each.clock or each.holder in ("derived", "camera")
            for each in recipe.tree
        ):
            spans = [tracks[place].valued(recipe) for place in places]
            low[places], high[places] = [span.start for span in spans], [span.stop for span in spans]
    found.bounds = Bounds(low, high)
    return found


def sampled(readers: Iterable[Reader]) -> Bounds:
    """A frame in which a lag leaves one name without a value is no sample. Other names' offsets may reach it."""
    lows, highs = zip(*(each.bounds for each in readers), strict=True)
    return Bounds(np.max(lows, axis=0, initial=0), np.min(highs, axis=0))


def composed(
    need: Input,
    readers: Mapping[str, Reader],
    places: np.ndarray,
    frames: np.ndarray,
    padded: list[np.ndarray] | None = None,
) -> np.ndarray:
    """The rows of a recipe whose leaves stand for readers. `padded` gathers which rows of each are padding."""
    recipe = need.recipe
    if not recipe.holder:
        given = [composed(each, readers, places, frames, padded) for each in recipe.inputs]
        return called(recipe, given, len(frames))
    source = readers[recipe.name]
    if isinstance(need.offsets, Seconds):
        rows, pad = source.in_seconds(need.offsets, places, frames)
    else:
        low, high = (each[places, None] for each in source.bounds)
        many = places if isinstance(need.offsets, int) else places.repeat(len(need.offsets))
        rows, pad = at_offsets(partial(source.read, many), need, frames, low, high - 1)
    if padded is not None:
        padded.append(pad)
    return rows


def spread(fill: Callable[[Sequence[Task]], object], tasks: Sequence[Task], nbytes: int) -> None:
    """Decompression releases the GIL, so a large batch is shared among threads."""
    threads = min(nbytes // _THREAD_BYTES, len(tasks), _MOST_THREADS)
    if threads < 2 or (threads := min(threads, os.cpu_count() or 1)) < 2:
        fill(tasks)
        return
    share = -(-len(tasks) // threads)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, [tasks[start : start + share] for start in range(0, len(tasks), share)]))


def resize_quickly(picture: np.ndarray, size: Size) -> np.ndarray:
    """The pixels of `resize_smoothly`. Small pictures do not repay loading Numba."""
    return (_lanczos() if picture.size >= _COMPILED_BYTES else resize_smoothly)(picture, size)


@cache
def _lanczos() -> Callable[[np.ndarray, Size], np.ndarray]:
    try:
        from tabero_lake.physics.lanczos import resize
    except RuntimeError:  # Numba has no folder to write in
        return resize_smoothly
    return resize


def _chosen(tracks: Tracks, grid: Grid, name: str, recipes: list[Recipe], fit: Fit, reach: int) -> Reader:
    examples, firsts = tracks.examples, [places[0] for places in tracks.kinds]
    if examples[0].camera(name):
        return _Pictures(tracks, name, fit)
    field = common_field(tracks, name, {place: _per_frame(tracks[place], name) for place in firsts})
    own = tracks.own_names.get(name)
    if name not in examples[0].fields and picture_kind(field) and any(recipes[0].leaves("camera")):
        return _Pictures(tracks, name, fit)
    if isinstance(own, OwnRecipe):
        return _Own(tracks, grid, name, field, own, recipes[0], reach)
    computed = name not in examples[0].fields and not any(one.users for each in recipes for one in each.tree)
    if computed and (field.dtype.kind == "O" or all(each.holder in ("row", "once") for each in recipes)):
        return _Runs(tracks, name, field, reach)
    size = math.prod(field.shape[1:]) * field.dtype.itemsize
    by_row = all(_is_by_row(each, example) for each, example in zip(recipes, examples, strict=True))
    narrow = size <= NARROW_BYTES and field.dtype.kind in "biufc" and not any(recipes[0].leaves("camera"))
    if narrow and (computed or not (by_row or own)) and room_for(size * int(tracks.frames.sum())):
        return _Kept(tracks, grid, name, field, min(reach, _MOST_HISTORY))
    return _ByRow(tracks, grid, name, field, recipes) if by_row else _ByEpisode(tracks, name, field)


class _ByEpisode(Reader):
    """Any name, from just the rows that each episode's recipe needs."""

    def __init__(self, tracks: Tracks, name: str, field: Field) -> None:
        self._tracks, self._name, self.field = tracks, name, field

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        rows = self.empty(len(places))

        def fill(chosen: Sequence[Track]) -> None:
            for track in chosen:
                own = places == episodes[track]
                wanted, order = np.unique(frames[own], return_inverse=True)
                values = track.take(self._recipe(track), wanted)
                if values.shape[1:] != rows.shape[1:]:
                    raise Unsupported(
                        f"a frame of {self._name} is {values.shape[1:]} in {track.label}, not {rows.shape[1:]}"
                    )
                rows[own] = values[order]

        episodes = {self._tracks[place]: place for place in np.unique(places).tolist()}
        if (root := self._tracks.repository.root).is_local:
            spread(fill, list(episodes), rows.nbytes * self.is_picture)
        else:
            root.each(fill, (list(episodes)[first::_WAITING] for first in range(_WAITING)[: len(episodes)]))
        return rows


class _Pictures(_ByEpisode):
    is_picture = True

    def __init__(self, tracks: Tracks, name: str, fit: Fit) -> None:
        fields, cameras = {}, []
        for places in tracks.kinds:
            cameras.append(camera := tracks[places[0]].camera(name))
            # The size of encoded pictures is told only by reading one.
            for place in places if camera and camera.binding.storage.startswith("encoded") else places[:1]:
                field = tracks[place].describe(name)
                fields[place] = field._replace(shape=(-1, *(fit.size or field.shape[1:3]), *field.shape[3:]))
        self._fit = fit._replace(resize=resize_quickly)
        self.is_depth = any(each and each.kind in ("depth", "depth_video") for each in cameras)
        if self.is_depth and len({field.dtype.kind == "f" for field in fields.values()}) > 1:
            raise Unsupported(
                f"{name} holds whole numbers and fractions, whose units differ; select one with where="
            )
        try:
            super().__init__(tracks, name, common_field(tracks, name, fields))
        except Unsupported as error:
            raise Unsupported(f"{error}, or give samples an image_size") from None

    def _recipe(self, track: Track) -> Recipe:
        return self._fit.applied(track.recipe(self._name), self.is_depth)


class _ByRow(_ByEpisode):
    """A field, or a wide name whose every row follows from the same row of fields: all episodes in one pass."""

    def __init__(self, tracks: Tracks, grid: Grid, name: str, field: Field, recipes: list[Recipe]) -> None:
        super().__init__(tracks, name, field)
        self._grid, self._owners = grid, np.zeros(len(tracks), np.int32)
        self._groups: list[tuple[Recipe, dict[str, tuple[StoredArray, str]]]] = []
        self._first_rows: dict[str, np.ndarray] = {}
        numbers: dict[object, int] = {}
        for places, recipe in zip(tracks.kinds, recipes, strict=True):
            arrays = {}
            for leaf in recipe.leaves("field", "derived"):
                located = [tracks[place].located(leaf) for place in places]
                first_rows = self._first_rows.setdefault(leaf.name, np.zeros(len(tracks), np.int64))
                arrays[leaf.name], first_rows[places] = located[0][:2], [first for *_, first in located]
            self._owners[places] = numbers.setdefault((recipe.key, *arrays.values()), len(numbers))
            self._groups += [(recipe, arrays)] * (len(numbers) > len(self._groups))

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        recorded, owners = self._grid.recorded(places, frames), self._owners[places]
        try:
            if len(self._groups) == 1 and len(places):
                return np.ascontiguousarray(self._rows(*self._groups[0], places, recorded))
            rows = self.empty(len(places))
            for owner in np.unique(owners).tolist():
                own = owners == owner
                recipe, arrays = self._groups[owner]
                rows[own] = self._rows(recipe, arrays, places[own], recorded[own])
        except BadRows:
            return super().read(places, frames)  # names the episode
        return rows

    def _rows(
        self,
        recipe: Recipe,
        arrays: dict[str, tuple[StoredArray, str]],
        places: np.ndarray,
        recorded: np.ndarray,
    ) -> np.ndarray:
        if not recipe.holder:
            return called(
                recipe, [self._rows(each.recipe, arrays, places, recorded) for each in recipe.inputs], 0
            )
        (array, type_), wanted = arrays[recipe.name], self._first_rows[recipe.name][places] + recorded
        rows = np.empty((len(wanted), *(recipe.shape or ())), array.dtype)
        edges = [0, *((wanted[1:] != wanted[:-1] + 1).nonzero()[0] + 1).tolist(), len(wanted)]
        # In stored order, so that each thread gets its own shards.
        requests = sorted(((int(wanted[a]), rows[a:b]) for a, b in pairwise(edges)), key=lambda each: each[0])
        spread(array.read_into, requests, rows.nbytes)
        return from_stored(rows, type_)


class _Kept(_ByEpisode):
    """A narrow name, computed once for each episode. It lies in a temporary file that all workers share."""

    def __init__(self, tracks: Tracks, grid: Grid, name: str, field: Field, reach: int) -> None:
        super().__init__(tracks, name, field)
        self._lows = np.maximum(grid.bounds.low, -reach)
        sizes = tracks.frames - self._lows
        self._kept = SharedRows(sizes, field.dtype, field.shape[1:])
        self._zeros = self._kept.starts - self._lows
        fields: dict[Field, int] = {}
        for wave in batches(range(len(tracks)), sizes, 8 * _SURVEY_FRAMES):
            chosen = (tracks[place] for place in wave)
            found = for_each(
                tracks.runner, partial(_surveyed, name, reach), chosen, "Checking", _SURVEY_FRAMES
            )
            for place, (described, values) in zip(wave, found, strict=True):
                fields.setdefault(described.with_frames(-1), place)
                if values.shape[1:] == field.shape[1:]:
                    self._kept.keep(place, values)
        common_field(tracks, name, {place: each for each, place in fields.items()})

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        for place in self._kept.lacking(places):
            track = self._tracks[place]
            self._kept.keep(place, track.take(self._name, range(self._lows[place], track.num_frames)))
        if frames.min(initial=0) < -_MOST_HISTORY:
            return super().read(places, frames)
        return self._kept.rows.take(self._zeros[places] + frames, axis=0)


class _Runs(Reader):
    """A value that seldom changes, such as an instruction, held once for each run of frames."""

    def __init__(self, tracks: Tracks, name: str, field: Field, reach: int) -> None:
        from_table = all(not any(each.recipe(name).leaves("field")) for each in tracks.examples)
        work = partial(_changes, name, reach)
        found = (
            list(map(work, tracks))
            if from_table
            else for_each(tracks.runner, work, tracks, "Checking", _SURVEY_FRAMES)
        )
        self._tracks, self._name = tracks, name
        self._span, self._reach = int(tracks.frames.max()) + reach, reach
        self._starts = np.concatenate(
            [place * self._span + reach + starts for place, (starts, _) in enumerate(found)]
        )
        self._values, self.field = np.concatenate([values for _, values in found]), field

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        return self._values[
            self._starts.searchsorted(places * self._span + self._reach + frames, "right") - 1
        ]


class _Own(_ByEpisode):
    """A user's recipe, called once for a batch."""

    def __init__(
        self, tracks: Tracks, grid: Grid, name: str, field: Field, own: OwnRecipe, recipe: Recipe, reach: int
    ) -> None:
        super().__init__(tracks, name, field)
        further = reach + max(frames_back(offsets) for _, offsets in own.inputs.values())
        sources = [source for source, _ in own.inputs.values()]
        self._readers = {source: reader(tracks, grid, source, reach=further) for source in sources}
        leaves = (Recipe(source, None, holder="field") for source in sources)
        inputs = tuple(each._replace(recipe=leaf) for each, leaf in zip(recipe.inputs, leaves, strict=True))
        self._batched = Input(Recipe(name, None, recipe.function, inputs, users=recipe.users))
        self._check_rows_are_apart()

    def _check_rows_are_apart(self) -> None:
        """A function such as `x - x.mean(0)` would give a frame another value in each batch."""
        frames = np.unique(np.linspace(0, max(0, self._tracks.frames[0] - 1), 3).astype(np.int64))
        with suppress(BadRows, Unsupported):  # reading says why
            together, again, alone = (
                self._tracks[0].take(self._name, each) for each in (frames, frames, frames[-1:])
            )
            # One that is random may differ as it likes.
            if together.dtype.kind == "f" and np.array_equal(together, again, equal_nan=True):
                slack = 1e-3 * np.abs(np.nan_to_num(together)).max(initial=0)
                if not np.allclose(together[-1:], alone, 0, slack, equal_nan=True):
                    raise UsageError(
                        f"a frame of {self._name} depends on the other frames that its recipe is given; ask for those "
                        "with offsets, or compute it for whole episodes with `map`"
                    )

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        if not len(places):
            return self.empty(0)
        try:
            rows = composed(self._batched, self._readers, places, frames)
        except BadRows as error:
            super().read(places, frames)  # names the episode, if one alone fails
            raise error.kind(
                f"{error}, on frames of several episodes such as {self._tracks[int(places[0])].label}"
            ) from error
        return rows if rows.shape[1:] == self.field.shape[1:] else super().read(places, frames)


def common_field(tracks: Tracks, name: str, fields: dict[int, Field]) -> Field:
    """What the descriptions of a name, by place, have in common."""
    (first, model), *others = sorted(fields.items(), key=lambda item: item[0])
    for place, field in others:
        if field.shape[1:] != model.shape[1:]:
            raise Unsupported(
                f"a frame of {name} is {model.shape[1:]} in {tracks[first].label} and "
                f"{field.shape[1:]} in {tracks[place].label}; select episodes of one shape with where="
            )
    check_agreement(name, [(tracks[place], tracks[place].meaning(name)) for place in sorted(fields)])
    if len({field.type for field in fields.values()}) == 1:
        return model
    numbers = all(field.dtype.kind in "biufc" for field in fields.values())
    return model._replace(
        type=np.result_type(*{one.dtype for one in fields.values()}).str if numbers else "text:str"
    )


def _per_frame(track: Track, name: str) -> Field:
    field = track.describe(name)
    row = field.shape[1:] if field.per_frame or field.clock else field.shape
    return field._replace(shape=(-1, *row), role="frame")


def _is_by_row(recipe: Recipe, track: Track) -> bool:
    merges = track.view and (track.view.step != 1 or track.view.ends_at_rest)
    return all(
        track.located(each) if each.holder else not (each.unwraps or each.users or (merges and each.merge))
        for each in recipe.tree
    ) and not any(one.offsets or one.first for each in recipe.tree for one in each.inputs)


def _surveyed(name: str, reach: int, track: Track) -> tuple[Field, np.ndarray]:
    values = track.take(name, range(max(-reach, view_of(track).earliest), track.num_frames))
    meaning = track.described(name).meaning
    return Field(name, values.shape, values.dtype.str, "frame", values.itemsize, meaning=meaning), values


def _changes(name: str, reach: int, track: Track) -> tuple[np.ndarray, np.ndarray]:
    """The frames at which a name takes a new value, and those values."""
    low, varies = max(-reach, view_of(track).earliest), any(track.recipe(name).leaves("field"))
    values = track.take(name, range(low, track.num_frames if varies else low + 1))
    flat = values.reshape(len(values), -1) if len(values) else values
    starts = np.flatnonzero(np.append(True, (flat[1:] != flat[:-1]).any(axis=-1))[: len(values)])
    return starts + low, values[starts]
