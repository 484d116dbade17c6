"""What a selection chooses from: versions of collections, and frozen sets."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.views import START, STOP
from tabero_lake.errors import UsageError
from tabero_lake.store.derived import DerivedRows, derived_rows
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.repository import Repository
from tabero_lake.store.state import COMPUTED, DATA, LABELS, SETS, SetEntry, is_joined
from tabero_lake.store.view import View

if TYPE_CHECKING:
    import pandas as pd


class Part(NamedTuple):
    name: str
    pins: dict[str, Pinned]  # by collection
    frozen: SetEntry | None = None

    @classmethod
    def named(cls, view: View, name: str, version: int | str | None = None) -> Part:
        if (frozen := view.state.sets.get(name)) and version is None:
            return cls(name, {each: view.open_pin(each, pin) for each, pin in frozen.pins.items()}, frozen)
        return cls(name, {name: view.pinned(name, version)})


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
    def _joined(self) -> tuple[pd.DataFrame, np.ndarray]:
        from tabero_lake.store.episode_table import concat_tables

        tables = [self._table_of(part) for part in self.parts]
        table = concat_tables(tables)
        parts = np.repeat(np.arange(len(tables)), [len(each) for each in tables])
        if len(self.pins) < sum(len(part.pins) for part in self.parts):
            keys = [name for name in ("collection", "episode_index", START, STOP, "fps") if name in table]
            first = ~table.duplicated(keys).to_numpy()
            table, parts = table[first].reset_index(drop=True), parts[first]
        return table, parts

    @property
    def table(self) -> pd.DataFrame:
        return self._joined[0]

    def episode(self, place: int, row: dict[str, Any]) -> Episode:
        pinned, index = self.parts[self._joined[1][place]].pins[row["collection"]], row["episode_index"]
        if id(pinned) not in self._derived:
            self._derived[id(pinned)] = derived_rows(pinned)
        derived = {name: rows[index] for name, rows in self._derived[id(pinned)].items()}
        return Episode(pinned.snapshot.episodes[index], row, derived)

    def lacking(self, columns: set[str]) -> dict[str, np.ndarray]:
        """For each job that gives one of these lower-case columns, the rows whose result is missing or stale."""
        from tabero_lake.store.results import KEYS, filled

        kinds = {
            kind
            for pinned in self.pins.values()
            for kind in pinned.kinds
            if is_joined(kind) and kind != LABELS and (results := pinned.results(kind)) is not None
            if columns & {name.lower() for name in results if name not in (*KEYS, "success")}
        }
        table, lacking = self.table, {}
        for kind in sorted(kinds):
            mask = np.ones(len(table), bool)
            for number, part in enumerate(self.parts):
                for name, pinned in part.pins.items():
                    if (results := pinned.results(kind)) is not None:
                        own = (self._joined[1] == number) & (table["collection"] == name).to_numpy(bool)
                        mask[own] = ~filled(results)[table["episode_index"].to_numpy()[own]]
            name = kind.removeprefix(COMPUTED)
            cure = f"run `tabero-lake {kind}`" if name == kind else "run `map` again with missing_only=True"
            lacking[f"their {name} results are missing or stale; {cure}"] = mask
        return lacking

    def _table_of(self, part: Part) -> pd.DataFrame:
        from tabero_lake.store.results import read_table

        if part.frozen:
            return read_table(self.repository.root / DATA / SETS / part.name, part.frozen.table)
        return part.pins[part.name].table()
