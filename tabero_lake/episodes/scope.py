"""What a selection chooses from: versions of collections, and frozen sets."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
import numpy as np

from tabero_lake.errors import UsageError
from tabero_lake.model.bindings import DERIVED
from tabero_lake.model.views import IDLE_FROM, ORIGIN, RECORDED_FPS, START, STOP, View
from tabero_lake.store.derived import DerivedRows, derived_rows
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.repository import Repository
from tabero_lake.store.state import DATA, SETS, SetEntry
from tabero_lake.store.view import LakeView

if TYPE_CHECKING:
    import pandas as pd

VIEW = "_view"  # in a set's stored table: each row's view, as JSON
CUT_TO_VIDEOS = "cut"  # the video_status of an episode that ends with its shortest video


class Part(NamedTuple):
    name: str
    pins: dict[str, Pinned]  # by collection
    frozen: SetEntry | None = None

    @classmethod
    def named(cls, view: LakeView, name: str, version: int | str | None = None) -> Part:
        if version is None:
            name, at, version = name.partition("@")
            version = version if at else None
        if (frozen := view.state.sets.get(name)) and version is None:
            return cls(name, {each: view.open_pin(each, pin) for each, pin in frozen.pins.items()}, frozen)
        return cls(name, {name: view.pinned(name, version)})


class Listing(NamedTuple):
    """A scope's episodes. For each: the number of its part, its row in that part's table, and its view."""

    table: pd.DataFrame
    tables: list[pd.DataFrame]  # of the parts
    parts: np.ndarray
    rows: np.ndarray
    views: list[View | None] | None  # None if all are whole


class Scope:
    """It pickles as the names of files that never change, and reads them again on first use."""

    def __init__(self, repository: Repository, parts: Sequence[Part]) -> None:
        self.repository, self.parts = repository, parts
        self.pins: dict[str, Pinned] = {}
        for part in parts:
            for name, pinned in part.pins.items():
                if self.pins.setdefault(name, pinned).pin.version.id != pinned.pin.version.id:
                    raise UsageError(
                        f"{' and '.join(each.name for each in parts if name in each.pins)} hold different "
                        f"versions of {name!r}; select them one at a time"
                    )
        self._derived: dict[int, dict[str, list[DerivedRows | None]]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Scope, (self.repository, self.parts)

    @cached_property
    def listing(self) -> Listing:
        from tabero_lake.store.episode_table import concat_tables

        read = [self._read(part) for part in self.parts]
        tables, sizes = [table for table, _ in read], [len(table) for table, _ in read]
        table, views = concat_tables(tables), None
        parts = np.repeat(np.arange(len(tables), dtype=np.int32), sizes)
        rows = np.concatenate([np.arange(size, dtype=np.int32) for size in sizes or [0]])
        if any(own for _, own in read):
            views = [
                view for size, (_, own) in zip(sizes, read, strict=True) for view in own or [None] * size
            ]
        if len(self.pins) < sum(len(part.pins) for part in self.parts):
            keys = table[["collection", "episode_index"]].assign(
                view=list(map(str, views or [None] * len(table)))
            )
            first = np.flatnonzero(~keys.duplicated().to_numpy())
            table, parts, rows = table.iloc[first].reset_index(drop=True), parts[first], rows[first]
            views = views and [views[place] for place in first]
        return Listing(table, tables, parts, rows, views)

    def derived(self, pinned: Pinned, index: int) -> dict[str, DerivedRows]:
        """The arrays that hold for a whole episode."""
        if id(pinned) not in self._derived:
            names = [kind for kind in pinned.kinds if kind.startswith(DERIVED)]
            self._derived[id(pinned)] = {
                name: derived_rows(pinned, name, pinned.results(name)) for name in names
            }
        return {
            name: found for name, rows in self._derived[id(pinned)].items() if rows and (found := rows[index])
        }

    def _read(self, part: Part) -> tuple[pd.DataFrame, list[View | None] | None]:
        from tabero_lake.store.episode_table import read_table

        if not part.frozen:
            return part.pins[part.name].table, None
        table = read_table(self.repository.root / DATA / SETS / part.name, part.frozen.table)
        # Among the set's own frames.
        table["frame_start"] = table["num_frames"].cumsum() - table["num_frames"]
        if VIEW in table:
            return table.drop(columns=VIEW), msgspec.json.decode(
                f"[{','.join(table[VIEW].fillna('null'))}]", type=list[View | None]
            )
        return table, _format_2_views(table)


def view_to_json(view: View | None) -> str | None:
    return json.dumps(asdict(view)) if view else None


def _format_2_views(table: pd.DataFrame) -> list[View | None] | None:
    """Format 2 kept a view in the columns that show it, and gave it no history and no labels of its own."""
    from tabero_lake.runtime.tables import json_rows

    views: list[View | None] = []
    row: dict[str, Any]
    for row in (
        json_rows(table) if START in table or CUT_TO_VIDEOS in table["video_status"].dropna().tolist() else ()
    ):
        whole, to_videos = View(0, row["num_frames"], to_videos=True), row["video_status"] == CUT_TO_VIDEOS
        start, stop, origin = (row.get(name) for name in (START, STOP, ORIGIN))
        view = None
        if isinstance(start, int) and isinstance(stop, int):
            resampled = isinstance(origin, int) and row.get(RECORDED_FPS)
            rates = (row[RECORDED_FPS], row["fps"]) if resampled else None
            view = View(
                start,
                stop,
                row[ORIGIN] if resampled else 0,
                rates,
                start,
                row.get(IDLE_FROM),
                None,
                to_videos,
            )
        # Otherwise they are attributes of the demo.
        views.append(view if view and view.count == row["num_frames"] else whole if to_videos else None)
    return views if any(views) else None
