"""One version of a collection together with its results. Neither ever changes."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from tabero_lake.model.bindings import DERIVED
from tabero_lake.model.columns import DIGEST
from tabero_lake.model.views import OF_VIEW, START, STOP, STRETCH
from tabero_lake.store.rows import LANGUAGE_LABEL, OVERRIDABLE, RECORDED
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import LABELS, Pin, is_by_episode, is_joined

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake.store.lineage import Facts, Tables


class Pinned:
    def __init__(self, snapshot: Snapshot, pin: Pin) -> None:
        self.snapshot, self.pin = snapshot, pin
        self._read: dict[str, pd.DataFrame | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Pinned, (self.snapshot, self.pin)

    @property
    def kinds(self) -> list[str]:
        """Of the results that have a row for each episode."""
        held = {**self.pin.version.last_results, **self.pin.results}
        return [kind for kind in held if is_by_episode(kind)]

    @property
    def view_kinds(self) -> list[str]:
        return [kind.removeprefix(OF_VIEW) for kind in self.pin.results if kind.startswith(OF_VIEW)]

    def results(self, kind: str) -> pd.DataFrame | None:
        """A row per episode, empty where the result is missing or stale."""
        # Each commit empties the rows that it makes stale, so those of the current version need no check.
        checked = kind == LABELS or (self.pin.current and not self.snapshot.is_outdated)
        return self._by_episode(kind) if checked or kind not in self.kinds else self._fresh.get(kind)

    def stored(self, kind: str) -> pd.DataFrame | None:
        """All its rows: those of views too, and the labels of stretches and of dropped episodes."""
        if kind not in self._read:
            from tabero_lake.store import results

            # An earlier version falls back on the results that it had, for episodes that have changed since.
            held = (self.pin.results, self.pin.version.last_results)
            read = [results.read_kind(self.snapshot.folder, kind, each) for each in held]
            tables = [table for table in read if table is not None]
            in_order = (
                self.pin.current and not self.snapshot.is_outdated and all("collection" in t for t in tables)
            )
            if tables and kind in self.kinds and not in_order:
                tables = [results.aligned(results.merged(*tables), self.snapshot)]
            self._read[kind] = tables[0] if tables else None
        return self._read[kind]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The episode table, joined with results and labels. It is shared, so never change it."""
        return self._joined({kind: self.results(kind) for kind in filter(is_joined, self.kinds)})

    @cached_property
    def facts(self) -> Facts:
        from tabero_lake.store.lineage import Facts

        return Facts(self.table, self.digests, lambda: self.snapshot.binding_facts)

    def digests(self, name: str) -> pd.Series | None:

        return None if (table := self.results(name)) is None else table[DIGEST]

    def stale(self, bindings: bool = True) -> Tables:
        """Each result in which a row is stale, with those rows emptied."""
        from tabero_lake.store.lineage import Facts, without_stale
        from tabero_lake.store.results import KEYS

        def facts(tables: Tables) -> Facts:
            joined = self._joined({kind: table for kind, table in tables.items() if is_joined(kind)})
            digests = {kind: table[DIGEST] for kind, table in tables.items() if kind.startswith(DERIVED)}
            return Facts(joined, digests.get, (lambda: self.snapshot.binding_facts) if bindings else None)

        held = {kind: table for kind in self.kinds if (table := self._by_episode(kind)) is not None}
        return {
            kind: table for kind, table in without_stale(held, facts, KEYS).items() if table is not held[kind]
        }

    @cached_property
    def _fresh(self) -> dict[str, pd.DataFrame | None]:
        return {kind: self._by_episode(kind) for kind in self.kinds} | self.stale()

    def _by_episode(self, kind: str) -> pd.DataFrame | None:
        return None if (table := self.stored(kind)) is None else table.iloc[: self.pin.version.episodes]

    def _joined(self, tables: dict[str, Any]) -> pd.DataFrame:
        from tabero_lake.store.results import shown

        table = aside(
            self.snapshot.table,
            (START, STOP, STRETCH, LANGUAGE_LABEL, *(RECORDED + name for name in OVERRIDABLE)),
        )
        for kind, results in tables.items():
            if results is None:
                continue
            for name in (name for name in OVERRIDABLE if kind == LABELS and name in results):
                table = table.assign(
                    **{RECORDED + name: table[name], name: results[name].fillna(table[name])}
                )
            if kind == LABELS and "language" in results:
                table = table.assign(**{LANGUAGE_LABEL: results["language"]})
            own = shown(kind, results)
            table = aside(table, own).join(results[own])
        return self.snapshot.rules.completed(table)


def aside(table: pd.DataFrame, columns: Any) -> pd.DataFrame:
    """A recorded attribute that has the name of one of these columns must not pass for it."""
    taken = {name.lower() for name in columns}
    clashes = {name: f"attr_{name}" for name in table if name.lower() in taken}
    return table.rename(columns=clashes) if clashes else table
