"""Some episodes, in fixed versions and each with its view. Every job takes them in this form."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

import numpy as np

from tabero_lake.episodes.scope import Scope
from tabero_lake.episodes.track import Extras, Track
from tabero_lake.errors import EpisodeIndexError, LakeError, Unsupported, UsageError, unknown_name, warn
from tabero_lake.model.bindings import DERIVED, SIGNAL
from tabero_lake.model.views import OF_VIEW, View
from tabero_lake.runtime.cluster import Runner
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.repository import Repository
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import COMPUTED, LABELS, is_joined

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake.episodes.portions import Portion

Result = TypeVar("Result")
Numbers = Sequence[int] | np.ndarray
Reads = frozenset[str]
ALIGNMENTS = ("pre-action", "recorded")
_FRAMES_PER_TASK = 10_000
_ROWS_AT_ONCE = 1024


class Step(NamedTuple):
    """One thing that a user did to choose episodes. If it made a view, `view` makes the same of other episodes."""

    text: str
    view: Callable[[Tracks], Tracks] | None = None


class Tracks:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.condition: str | None = None
        self.steps: tuple[Step, ...] = ()
        # The columns that decided which episodes and frames it has.
        self.chosen_by: frozenset[str] = frozenset()
        self.left_open = ""  # how a condition left episodes out only for want of a result
        self.own_names: Mapping[str, Any] = {}
        self.aligned = False  # see `Extras`
        # Columns that its table has even if the lake does not, with their types.
        self.blanks: Mapping[str, str] = {}
        self._places: np.ndarray | None = None  # rows of the scope's table; None for all
        self._views: list[View | None] | None = None  # None for those of the scope

    def __getstate__(self) -> dict[str, Any]:
        kept = (
            "scope",
            "condition",
            "steps",
            "chosen_by",
            "left_open",
            "own_names",
            "aligned",
            "blanks",
            "_places",
            "_views",
        )
        return {name: vars(self)[name] for name in kept}

    def __len__(self) -> int:
        return len(self.places)

    def __iter__(self) -> Iterator[Track]:
        return (self._track(position) for position in range(len(self)))

    @overload
    def __getitem__(self, position: int) -> Track: ...
    @overload
    def __getitem__(self, position: slice | Sequence[int] | np.ndarray) -> Tracks: ...
    def __getitem__(self, position: Any) -> Track | Tracks:
        try:
            if isinstance(position, int | np.integer):
                return self._track(range(len(self))[position])
            if isinstance(position, str | tuple):
                raise UsageError(f"a selection is indexed by position; found {position!r:.60}")
            positions = np.arange(len(self))[in_table_order(position)]
        except IndexError:
            held = f"its episodes are 0 to {len(self) - 1}" if len(self) else "it is empty"
            raise EpisodeIndexError(f"{self.title} has no episode {position!r:.60}; {held}") from None
        views = self._views and [self._views[each] for each in positions.tolist()]
        return self.changed(_places=self.places[positions].astype(np.int32), _views=views)

    def changed(self, **attributes: Any) -> Tracks:
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def after(self, text: str) -> Tracks:
        """The same, with a word on how its episodes were picked."""
        return self.changed(steps=(*self.steps, Step(text)))

    def through(self, view: Callable[..., Tracks], *given: Any, **options: Any) -> Tracks:
        """The view that a function makes of it."""
        arguments = [
            *map(repr, given),
            *(f"{key}={each!r}" for key, each in options.items() if each is not None and each is not False),
        ]
        step = Step(f"{view.__name__}({', '.join(arguments)})", partial(_applied, view, given, options))
        return view(self, *given, **options).changed(steps=(*self.steps, step))

    def where(self, condition: str | None) -> Tracks:
        from tabero_lake.episodes.query import matching

        if condition is None:
            return self
        if not isinstance(condition, str):
            raise UsageError(f"a condition is SQL text; found {type(condition).__name__}")
        if not self.scope.parts:
            return self
        narrower = self[matching(self.table, condition)].after(f"where {condition}")
        narrower.condition = f"({self.condition}) and ({condition})" if self.condition else condition
        words = words_in(condition)
        narrower.chosen_by |= {name for name in self.table if name.lower() in words}
        narrower.note_left_open(condition, self.undecided(condition), len(self))
        return narrower

    def note_left_open(self, condition: str, undecided: Mapping[str, int], among: int) -> None:
        for why, count in undecided.items():
            self.left_open = f"{condition!r} leaves out {count} of {among} episodes only because {why}"
            warn(self.left_open)

    def decided(self) -> Tracks:
        """For a set or an export, which would lack those episodes for good."""
        if self.left_open:
            raise Unsupported(
                f"{self.left_open}. To do without them, write the condition as (CONDITION) is true"
            )
        return self

    def undecided(self, condition: str, table: pd.DataFrame | None = None) -> dict[str, int]:
        """By reason, how many episodes neither meet nor fail a condition, for want of a result.

        `table` stands in for its own, where the condition needs more columns.
        """
        from tabero_lake.episodes.query import matching

        if not (lacking := self.lacking(words_in(condition))):
            return {}
        places = matching(self.table if table is None else table, f"({condition}\n) is null")
        return {why: count for why, mask in lacking.items() if (count := int(mask[places].sum()))}

    def results_behind(self, columns: set[str]) -> Iterator[tuple[str, list[str], np.ndarray]]:
        """Each kind that gives one of these lower-case columns, all its columns, and where it is missing or stale."""
        from tabero_lake.store.results import shown

        kinds = {
            own: shown(own, table)
            for pinned in self.scope.pins.values()
            for kind in (*pinned.kinds, *(OF_VIEW + each for each in pinned.view_kinds))
            if is_joined(own := kind.removeprefix(OF_VIEW)) and kind != LABELS
            if (table := pinned.stored(kind)) is not None and columns & set(map(str.lower, shown(own, table)))
        }
        for kind in sorted(kinds):
            mask = np.ones(len(self), bool)
            for portion in self.portions:
                mask[portion.positions] = ~portion.has(kind)
            yield kind, kinds[kind], mask

    def lacking(self, columns: set[str]) -> dict[str, np.ndarray]:
        """By reason, the rows in which one of these lower-case columns has no result behind it."""
        lacking: dict[str, np.ndarray] = {}
        for kind, _, mask in self.results_behind(columns):
            name = kind.removeprefix(COMPUTED)
            cure = f"run `tabero-lake {kind}`" if name == kind else "run `map` again with missing_only=True"
            if any(part.frozen for part in self.scope.parts):
                cure += "; if a set was frozen without them, do so on its collection, and freeze again"
            if any(view and view.stretch for view in self.views):
                cure = f"a stretch has its own, so run `{'map' if name != kind else kind}` on these, or select first"
            lacking |= {f"their {name} results are missing or stale; {cure}": mask} if mask.any() else {}
        return lacking

    @property
    def repository(self) -> Repository:
        return self.scope.repository

    @property
    def runner(self) -> Runner:
        return self.scope.repository.runner

    @property
    def names(self) -> list[str]:
        """The collections and sets that were asked for."""
        return [part.name for part in self.scope.parts]

    @property
    def title(self) -> str:
        return ", ".join(self.names) or "the selection"

    @cached_property
    def pins(self) -> dict[str, Pinned]:
        """The collections that its episodes come from."""
        return {name: self.scope.pins[name] for name in self.table["collection"].unique()}

    @property
    def snapshots(self) -> dict[str, Snapshot]:
        return {name: pinned.snapshot for name, pinned in self.pins.items()}

    @property
    def versions(self) -> dict[str, str]:
        return {name: snapshot.version for name, snapshot in self.snapshots.items()}

    @cached_property
    def places(self) -> np.ndarray:
        return np.arange(len(self.scope.listing.table)) if self._places is None else self._places

    @cached_property
    def views(self) -> list[View | None]:
        return self._views or self._scope_views

    @cached_property
    def table(self) -> pd.DataFrame:
        """Shared, so never change it."""
        import pandas as pd

        from tabero_lake.store.episode_table import concat_tables

        table = self.scope.listing.table
        table = table if self._places is None else table.iloc[self._places].reset_index(drop=True)
        if self._has_own_values and len(self):
            order = np.argsort(np.concatenate([portion.positions for portion in self.portions]))
            own = concat_tables(portion.table for portion in self.portions).iloc[order].reset_index(drop=True)
            spelled = {name.lower() for name in own}
            table = own.join(table[[name for name in table if name.lower() not in spelled]])
        blanks = {
            name: pd.array([None] * len(table), type_)
            for name, type_ in self.blanks.items()
            if name not in table
        }
        return table.assign(**blanks) if blanks else table

    @cached_property
    def portions(self) -> list[Portion]:
        from tabero_lake.episodes.portions import Portion

        listing, found = self.scope.listing, []
        keys = listing.table[["collection"]].iloc[self.places].assign(part=listing.parts[self.places])
        for (name, number), positions in keys.groupby(["collection", "part"], sort=False).indices.items():
            part, rows = (
                self.scope.parts[number],
                listing.tables[number].iloc[listing.rows[self.places[positions]]],
            )
            earlier, views = (
                [each[at] for at in positions.tolist()] for each in (self._scope_views, self.views)
            )
            found.append(
                Portion(part, part.pins[name], positions, rows.reset_index(drop=True), earlier, views)
            )
        return found

    @cached_property
    def frames(self) -> np.ndarray:
        return self.table["num_frames"].to_numpy(np.int64)

    @cached_property
    def kinds(self) -> list[list[int]]:
        """The positions of episodes that have the same recipes, so that one can speak for the rest."""
        kinds: dict[object, list[int]] = {}
        for position, track in enumerate(self):
            viewed = track.view and (track.view.step == 1, track.view.ends_at_rest)
            kinds.setdefault((id(track.kind), viewed), []).append(position)
        return list(kinds.values())

    @property
    def examples(self) -> list[Track]:
        """One episode of each kind."""
        return [self[positions[0]] for positions in self.kinds]

    def not_empty(self) -> Tracks:
        if not len(self):
            why = (
                f"no episode of {self.title} meets {self.condition!r}"
                if self.condition
                else "it has no episode"
            )
            raise LakeError(f"the selection is empty: {why}")
        return self

    def only(self, track: Track) -> Tracks:
        """That episode, in its view."""
        return self[(self.table["episode_id"] == track.id).to_numpy(bool)].not_empty().viewed([track.view])

    def viewed(self, views: Iterable[View | None]) -> Tracks:
        return self.changed(_views=list(views))

    def stretches(self, positions: Numbers, starts: Numbers, stops: Numbers) -> Tracks:
        """Frames from each start up to each stop, as the episode at that position now counts them."""
        chosen, views = self[np.asarray(positions, int)], []
        for track, start, stop in zip(chosen, starts, stops, strict=True):
            if not 0 <= start < stop <= track.num_frames:
                raise UsageError(f"{track.label} has {track.num_frames} frames, so no frames {start}:{stop}")
            views.append(view_of(track).narrowed(int(start), int(stop)).as_stretch())
        return chosen.viewed(views)

    def aligning(self, align: str) -> Tracks:
        """As a trainer reads it: with "pre-action", each observation has the command that follows it."""
        if align not in ALIGNMENTS:
            raise UsageError(unknown_name("alignment", str(align), ALIGNMENTS))
        matters = (each.after_action or each.kind.traits.no_last_action for each in self.examples)
        return self.changed(aligned=True) if align == "pre-action" and any(matters) else self

    @cached_property
    def _scope_views(self) -> list[View | None]:
        views = self.scope.listing.views
        return [views[place] for place in self.places.tolist()] if views else [None] * len(self)

    @property
    def _has_own_values(self) -> bool:
        gained = (
            pinned.view_kinds for part in self.scope.parts if part.frozen for pinned in part.pins.values()
        )
        return bool(self._views) or any(gained)

    @cached_property
    def _extras(self) -> Extras:
        kinds = {kind for pinned in self.scope.pins.values() for kind in (*pinned.kinds, *pinned.view_kinds)}
        computed = frozenset(kind.removeprefix(COMPUTED) for kind in kinds if kind.startswith(COMPUTED))
        extras = Extras(computed=computed, aligned=self.aligned)
        return extras._replace(names=self.own_names) if self.own_names else extras

    @cached_property
    def _own_arrays(self) -> dict[int, tuple[Portion, int]]:
        return {
            position: (portion, number)
            for portion in (self.portions if self._has_own_values else ())
            if any(kind.startswith(DERIVED) for kind in portion.pinned.view_kinds)
            for number, position in enumerate(portion.positions.tolist())
        }

    def _track(self, position: int) -> Track:
        block, offset = divmod(position, _ROWS_AT_ONCE)
        row, place = self._rows(block)[offset], self.places[position]
        pinned = self.scope.parts[self.scope.listing.parts[place]].pins[row["collection"]]
        derived = self.scope.derived(pinned, row["episode_index"])
        if own := self._own_arrays.get(position):
            derived = own[0].derived(own[1], derived)
        return Track(
            pinned.snapshot.episodes[row["episode_index"]], row, derived, self.views[position], self._extras
        )

    def _rows(self, block: int) -> list[dict[str, Any]]:
        """Plain rows. Taking one row from pandas costs as much as converting dozens."""
        import pyarrow as pa

        blocks = vars(self).setdefault("_blocks", {})
        if block not in blocks:
            rows = self.table.iloc[block * _ROWS_AT_ONCE : (block + 1) * _ROWS_AT_ONCE]
            blocks[block] = pa.Table.from_pandas(rows, preserve_index=False, nthreads=1).to_pylist()
        return blocks[block]


def words_in(condition: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"'[^']*'", "", condition.lower())))


def _applied(
    view: Callable[..., Tracks], given: tuple[Any, ...], options: dict[str, Any], tracks: Tracks
) -> Tracks:
    return view(tracks, *given, **options)


def view_of(track: Track) -> View:
    return track.view or View(0, track.length)


def every_row(episode: Track, signal: str) -> tuple[np.ndarray, np.ndarray]:
    """A signal at its own rate, since one value a frame loses peaks, and the frame that each row falls in."""
    recipe = episode.recipe(SIGNAL + signal)
    if recipe.streams:
        times, values = episode.stream(recipe)
        frames = episode.whole.times.searchsorted(times, "right").clip(1) - 1
    else:
        frames, values = episode.recorded_frames, episode.take(recipe, range(episode.num_frames))
    # A trimmed or resampled episode keeps its results, so their frames count alike in all of them.
    return frames - (view_of(episode).stretch or (0,))[0], values


def cut_to_videos(selection: Tracks) -> Tracks:
    """End each episode with its shortest video, taking videos and steps to start together."""
    views = []
    for episode in selection:
        view = episode.view
        if lengths := [video.frames for video in episode.videos.values() if video.status == "wrong_length"]:
            view = view_of(episode)
            if (stop := min(view.count, view.first_from(min(lengths)))) < 1:
                raise UsageError(f"{episode.label} starts after its shortest video ends; leave it out")
            view = replace(view.narrowed(0, stop), to_videos=True)
        views.append(view)
    return selection.viewed(views)


def in_table_order(mask: Any) -> Any:
    """A boolean Series may come from a sorted table, and its index still tells each value's row."""
    if not (hasattr(mask, "sort_index") and getattr(mask.dtype, "kind", "") == "b"):
        return mask
    if not mask.index.is_monotonic_increasing and not np.array_equal(
        np.sort(mask.index), np.arange(len(mask))
    ):
        raise UsageError(
            "the mask's index does not hold the rows of these episodes; take it from their table"
        )
    return mask.sort_index().fillna(False).to_numpy(bool)


def in_runs(
    runner: Runner,
    work: Callable[[list[Track]], list[Result]],
    tracks: Iterable[Track],
    label: str,
    frames_per_task: int | None = None,
) -> list[Result]:
    """`work` gives a result for each of a run of episodes. They are computed on Dask, and come back in order."""
    listed = list(tracks)
    frames = (track.num_frames for track in listed)
    return runner.in_batches(work, listed, frames_per_task or _FRAMES_PER_TASK, label, frames)


def for_each(
    runner: Runner,
    function: Callable[[Track], Result],
    tracks: Iterable[Track],
    label: str,
    frames_per_task: int | None = None,
) -> list[Result]:
    return in_runs(runner, partial(each_of, function), tracks, label, frames_per_task)


def each_of(function: Callable[[Track], Result], tracks: list[Track]) -> list[Result]:
    return [function(track) for track in tracks]


def with_reads(
    work: Callable[[list[Track]], list[Result]], tracks: list[Track]
) -> list[tuple[Result, Reads]]:
    """Episodes that have read the same share one set."""
    results, distinct = work(list(tracks)), dict[Reads, Reads]()
    reads = (frozenset(track.reads) for track in tracks)
    return list(zip(results, (distinct.setdefault(each, each) for each in reads), strict=True))
