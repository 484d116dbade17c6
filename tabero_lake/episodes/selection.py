"""Some episodes, in fixed versions. Every job takes them in this form."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import numpy as np

from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.scope import Scope
from tabero_lake.episodes.views import START, STOP, Cut
from tabero_lake.errors import EpisodeIndexError, LakeError, UsageError, warn
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.repository import Repository
from tabero_lake.store.snapshot import Snapshot

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from tabero_lake.episodes.lazy import Chunks

Result = TypeVar("Result")
Numbers = Sequence[int] | np.ndarray
_FRAMES_PER_TASK = 10_000
_ROWS_AT_ONCE = 1024


class Selection:
    """What the jobs need of a selection. The public class adds the verbs that are jobs."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.condition: str | None = None
        self._places: np.ndarray | None = None  # rows of the scope's table; None for all
        self._columns: dict[str, Any] = {}  # that differ from the scope's, as a view's do

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("scope", "condition", "_places", "_columns")}

    def __len__(self) -> int:
        return len(self.places)

    def __repr__(self) -> str:
        where = f" where {self.condition}" if self.condition else ""
        frames = int(self.table["num_frames"].sum())
        return f"<Selection of {', '.join(self.names) or 'nothing'}{where}: {len(self)} episodes, {frames} frames>"

    def __iter__(self) -> Iterator[Episode]:
        return (self._episode(position) for position in range(len(self)))

    @overload
    def __getitem__(self, position: int) -> Episode: ...
    @overload
    def __getitem__(self, position: slice | Sequence[int] | np.ndarray) -> Self: ...
    def __getitem__(self, position: Any) -> Episode | Self:
        """An integer gives the episode at that position; a slice, a list of positions or a mask, a selection."""
        try:
            if isinstance(position, int | np.integer):
                return self._episode(range(len(self))[position])
            if isinstance(position, str | tuple):
                raise UsageError(f"a selection is indexed by position; found {position!r:.60}")
            positions = np.arange(len(self))[position]
        except IndexError:
            held = f"its episodes are 0 to {len(self) - 1}" if len(self) else "it is empty"
            raise EpisodeIndexError(f"{self._title} has no episode {position!r:.60}; {held}") from None
        narrower = copy.copy(self)
        narrower._places = self.places[positions].astype(np.int32)
        narrower._columns = {name: values[positions] for name, values in self._columns.items()}
        return narrower

    def episodes(self, where: str | None = None) -> pd.DataFrame:
        """The episode table, with results and labels. `where` is a SQL condition."""
        return self.where(where).table.copy()

    def where(self, condition: str | None) -> Self:
        """The episodes that also meet a SQL condition on the table, such as "success and task_id < 5"."""
        from tabero_lake.store.query import matching

        if condition is None:
            return self
        if not isinstance(condition, str):
            raise UsageError(f"a condition is SQL text; found {type(condition).__name__}")
        if not self.scope.parts:
            return self
        narrower = self[matching(self.table, condition)]
        narrower.condition = f"({self.condition}) and ({condition})" if self.condition else condition
        words = set(re.findall(r"\w+", re.sub(r"'[^']*'", "", condition.lower())))
        lacking = {why: mask[self.places] for why, mask in self.scope.lacking(words).items()}
        if any(mask.any() for mask in lacking.values()):
            undecided = matching(self.table, f"({condition}\n) is null")
            for why, mask in lacking.items():
                if count := int(mask[undecided].sum()):
                    warn(f"{condition!r} leaves out {count} of {len(self)} episodes only because {why}")
        return narrower

    def dataset(self, names: str | Iterable[str] | None = None, *, chunks: Chunks = {}) -> xr.Dataset:  # noqa: B006
        """These episodes as one lazy Dataset, joined along `frame`.

        `names` may be fields, signals, videos and derived arrays. `chunks` is as in `xarray.open_dataset`; None
        uses no Dask, which is quickest for small slices. The coordinate `episode_row` gives each frame's row
        of `episodes()`.
        """
        from tabero_lake.episodes.datasets import selection_dataset

        return selection_dataset(self, names, chunks=chunks)

    # The rest serves the jobs, and is not part of the public interface.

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
        return np.arange(len(self.scope.table)) if self._places is None else self._places

    @cached_property
    def table(self) -> pd.DataFrame:
        """Shared, so never change it."""
        table = self.scope.table
        table = table if self._places is None else table.iloc[self._places].reset_index(drop=True)
        return table.assign(**self._columns) if self._columns else table

    def not_empty(self) -> Self:
        if not len(self):
            why = (
                f"no episode of {self._title} meets {self.condition!r}"
                if self.condition
                else "it has no episode"
            )
            raise LakeError(f"the selection is empty: {why}")
        return self

    def only(self, episode: Episode) -> Self:
        """That episode, as far as it is in view."""
        found = self[(self.table["episode_id"] == episode.id).to_numpy(bool)].not_empty()
        return found.stretches([0], [episode.cut.start], [episode.cut.stop]) if episode.cut else found

    def with_columns(self, columns: Mapping[str, Any]) -> Self:
        """Each column is a NumPy or pandas array with a value for each episode."""
        changed = copy.copy(self)
        changed._columns = {**self._columns, **columns}
        return changed

    def stretches(self, positions: Numbers, starts: Numbers, stops: Numbers) -> Self:
        """Frames from each start up to each stop, as the episode at that position now counts them."""
        import pandas as pd

        chosen, cuts = self[np.asarray(positions, int)], []
        for episode, start, stop in zip(chosen, starts, stops, strict=True):
            if not 0 <= start < stop <= episode.num_frames:
                raise UsageError(
                    f"{episode.label} has {episode.num_frames} frames, so no frames {start}:{stop}"
                )
            cuts.append((episode.cut or Cut(0, episode.num_frames)).narrowed(start, stop))
        return chosen.with_columns(
            {
                START: pd.array([cut.start for cut in cuts], "Int64"),
                STOP: pd.array([cut.stop for cut in cuts], "Int64"),
                "num_frames": np.array([len(cut.frames) for cut in cuts], np.int64),
            }
        )

    def _episode(self, position: int) -> Episode:
        block, offset = divmod(position, _ROWS_AT_ONCE)
        return self.scope.episode(self.places[position], dict(self._rows(block)[offset]))

    def _rows(self, block: int) -> list[dict[str, Any]]:
        """Plain rows. Taking one row from pandas costs as much as converting dozens."""
        import pyarrow as pa

        blocks = vars(self).setdefault("_blocks", {})
        if block not in blocks:
            rows = self.table.iloc[block * _ROWS_AT_ONCE : (block + 1) * _ROWS_AT_ONCE]
            blocks[block] = pa.Table.from_pandas(rows, preserve_index=False, nthreads=1).to_pylist()
        return blocks[block]

    @property
    def _title(self) -> str:
        return ", ".join(self.names) or "the selection"


def for_each(
    runner: Runner,
    function: Callable[[Episode], Result],
    episodes: Iterable[Episode],
    label: str,
    frames_per_task: int = _FRAMES_PER_TASK,
) -> list[Result]:
    """`function` of each episode, in order, computed on Dask in runs of episodes."""
    listed = list(episodes)
    runs = batches(listed, (episode.num_frames for episode in listed), frames_per_task)
    return [result for run in runner.map(partial(_apply, function), runs, label) for result in run]


def _apply(function: Callable[[Episode], Result], episodes: list[Episode]) -> list[Result]:
    return [function(episode) for episode in episodes]
