"""The lake as one commit left it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tabero_lake.errors import LakeError, UsageError, unknown_name
from tabero_lake.runtime.location import Location
from tabero_lake.store.catalog import CATALOG
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.snapshot import Rules, Snapshot
from tabero_lake.store.state import DATA, GRAPHS, Pin, State, VersionEntry

if TYPE_CHECKING:
    import pandas as pd

Names = str | Iterable[str] | None


@dataclass(frozen=True)
class GraphEntry:
    folder: Location
    summary: dict[str, Any]
    stale: bool


class LakeView:
    def __init__(self, root: Location, state: State, rules: Rules) -> None:
        self.root, self.state, self.rules = root, state, rules
        self._snapshots: dict[tuple[str, str], Snapshot] = {}

    def names(self, names: Names = None, *, sets: bool = False) -> list[str]:
        """The named collections, or all of them. With `sets`, a name may also be a set's."""
        if not isinstance(names, Iterable | None):
            raise UsageError(f"expected the names of collections, or a selection; found {names!r:.60}")
        known = [*self.state.collections, *(self.state.sets if sets else ())]
        chosen = (
            [names] if isinstance(names, str) else list(self.state.collections if names is None else names)
        )
        for name in chosen:
            if not isinstance(name, str):
                raise UsageError(f"expected the name of a collection; found {name!r:.60}")
            if name in self.state.sets and not sets:
                raise UsageError(f"{name!r} is a frozen set, and this needs a collection")
            if name not in known:
                self.check_not_empty()
                raise LakeError(unknown_name("collection", name, known))
        return list(dict.fromkeys(chosen))

    def check_not_empty(self) -> None:
        if not self.state.collections:
            what = "the lake holds no collection" if self.state.commit else f"there is no lake ({CATALOG})"
            raise LakeError(f"{what} at {self.root}; run `tabero-lake ingest` first, or give another --root")

    def pinned(self, name: str, version: int | str | None = None) -> Pinned:
        """The current version, or the one with this number or id, with the latest results."""
        (name,) = self.names([name])
        entry = self.state.collections[name]
        found = [
            each for each in entry.versions if version is None or str(version) in (str(each.number), each.id)
        ]
        if not found:
            kept = ", ".join(str(each.number) for each in entry.versions)
            raise LakeError(f"collection {name!r} has no version {version}; the versions kept are {kept}")
        return self.open_pin(name, Pin(found[-1], entry.results, found[-1] is entry.current))

    def open_pin(self, name: str, pin: Pin) -> Pinned:
        snapshot = self.snapshot_of(name, pin.version)
        if pin.frozen and 0 < pin.version.rules < self.rules.version:
            rules = self.rules._replace(version=pin.version.rules)
            snapshot = Snapshot(name, snapshot.folder, snapshot.version, snapshot.home, rules)
        return Pinned(snapshot, pin)

    def snapshot(self, name: str, version: int | str | None = None) -> Snapshot:
        return self.pinned(name, version).snapshot

    def snapshot_of(self, name: str, version: VersionEntry) -> Snapshot:
        snapshot = Snapshot(name, self.root / DATA / name, version.id, version.folder, self.rules)
        return self._snapshots.setdefault((name, version.folder), snapshot)

    def results(self, name: str, kind: str) -> pd.DataFrame | None:
        """A row per current episode, empty where the job has not seen it."""
        return self.pinned(name).results(kind)

    def holding(self, name: str, *, graph: bool = False) -> tuple[str, str]:
        """The kind and the name of what a user calls `name`. NAME.rollouts is always a run."""
        if graph:
            self.graph(name)
            return "graph", name
        if name in self.state.sets:
            return "set", name
        if name not in self.state.collections and (run := name.removesuffix(".rollouts")) in self.state.runs:
            return "run", run
        return "collection", self.names([name], sets=True)[0]

    def protect(self, versions: Iterable[Pinned]) -> None:
        """Keep `gc` from these versions, which may be older than this commit. Only a job can."""

    def graph(self, name: str) -> GraphEntry:
        if name not in self.state.graphs:
            raise LakeError(unknown_name("graph", name, self.state.graphs))
        graph = self.state.graphs[name]
        folder = self.root / DATA / GRAPHS / name / graph.id
        return GraphEntry(folder, graph.summary, self.state.is_stale(name))
