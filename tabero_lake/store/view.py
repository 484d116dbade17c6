"""The lake as one commit left it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tabero_lake.errors import DamagedLake, LakeError, unknown_name, warn
from tabero_lake.location import Location
from tabero_lake.store.catalog import CATALOG, JOINED_RESULTS
from tabero_lake.store.episode import Episode
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import DATA, GRAPHS, ResultEntry, State

if TYPE_CHECKING:
    import pandas as pd

Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Selection:
    table: pd.DataFrame
    snapshots: dict[str, Snapshot]
    where: str | None

    @cached_property
    def episodes(self) -> list[Episode]:
        places = zip(self.table["collection"], self.table["episode_index"], strict=True)
        return [self.snapshots[name].episodes[index] for name, index in places]

    @property
    def versions(self) -> dict[str, str]:
        return {name: snapshot.version for name, snapshot in self.snapshots.items()}


@dataclass(frozen=True)
class GraphEntry:
    folder: Location
    summary: dict[str, Any]
    stale: bool


class View:
    def __init__(self, root: Location, state: State) -> None:
        self.root = root
        self.state = state
        self._snapshots: dict[tuple[str, str], Snapshot] = {}

    def names(self, names: Names = None) -> list[str]:
        """The named collections, or all of them."""
        known = self.state.collections
        chosen = list(dict.fromkeys([names] if isinstance(names, str) else names or ()))
        for name in chosen:
            if name not in known:
                self.check_not_empty()
                raise LakeError(unknown_name("collection", name, known))
        return chosen or list(known)

    def check_not_empty(self) -> None:
        if not self.state.collections:
            what = "the lake holds no collection" if self.state.commit else f"there is no lake ({CATALOG})"
            raise LakeError(f"{what} at {self.root}; run `tabero-lake ingest` first, or give another --root")

    def snapshot(self, name: str, version: int | str | None = None) -> Snapshot:
        """The current version, or the one with this number or id."""
        (name,) = self.names([name])
        versions = self.state.collections[name].versions
        found = [
            entry for entry in versions if version is None or str(version) in (str(entry.number), entry.id)
        ]
        if not found:
            kept = ", ".join(str(entry.number) for entry in versions)
            raise LakeError(f"collection {name!r} has no version {version}; the versions kept are {kept}")
        return self._snapshot(name, found[-1].id)

    def results(self, name: str, kind: str) -> pd.DataFrame | None:
        """A row per current episode, empty where the job has not seen it."""
        entry = self.state.collections[name].results.get(kind)
        return self._read_results(name, entry) if entry else None

    def _read_results(self, name: str, entry: ResultEntry) -> pd.DataFrame | None:
        """Results can be computed again, so damage to them must not block the job that would."""
        from tabero_lake.store.results import read_table

        try:
            return read_table(self.root / DATA / name, entry)
        except DamagedLake as error:
            warn(f"results count as missing until their job runs again, since {error}")
            return None

    def joined_table(self, snapshot: Snapshot) -> pd.DataFrame:
        from tabero_lake.store.results import KEYS, aligned

        table = snapshot.table
        for kind in JOINED_RESULTS:
            if (results := self.results(snapshot.name, kind)) is not None:
                if snapshot.version != self.state.collections[snapshot.name].current.id:
                    results = aligned(results, snapshot)
                table = table.join(
                    results[[name for name in results if name not in table and name not in KEYS]]
                )
        return table

    def table(self, names: Names = None, where: str | None = None) -> pd.DataFrame:
        """The episode tables, joined with the latest results."""
        from tabero_lake.store.episode_table import concat_tables

        return filtered(
            concat_tables(self.joined_table(self.snapshot(name)) for name in self.names(names)), where
        )

    def select(self, names: Names = None, where: str | None = None) -> Selection:
        """As `table`, for a job: there must be something to work on."""
        self.check_not_empty()
        chosen = self.names(names)
        table = self.table(chosen, where)
        if table.empty:
            raise LakeError(f"the selection is empty: no episode of {', '.join(chosen)} meets {where!r}")
        return Selection(table, {name: self.snapshot(name) for name in chosen}, where)

    def graph(self, name: str) -> GraphEntry:
        if name not in self.state.graphs:
            raise LakeError(unknown_name("graph", name, self.state.graphs))
        graph = self.state.graphs[name]
        return GraphEntry(
            self.root / DATA / GRAPHS / name / graph.id, graph.summary, self.state.is_stale(name)
        )

    def _snapshot(self, name: str, version: str) -> Snapshot:
        return self._snapshots.setdefault((name, version), Snapshot(name, self.root / DATA / name, version))


def filtered(table: pd.DataFrame, where: str | None) -> pd.DataFrame:
    if where is None:
        return table
    from tabero_lake.store.query import matching

    return table.iloc[matching(table, where)].reset_index(drop=True)
