"""One version of a collection together with its results. Neither ever changes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import LABELS, Pin, is_joined

if TYPE_CHECKING:
    import pandas as pd

OVERRIDABLE = ("language", "success")
RECORDED = "recorded_"


class Pinned:
    def __init__(self, snapshot: Snapshot, pin: Pin) -> None:
        self.snapshot, self.pin = snapshot, pin
        self._results: dict[str, pd.DataFrame | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Pinned, (self.snapshot, self.pin)

    @property
    def kinds(self) -> list[str]:
        return list({**self.pin.version.last_results, **self.pin.results})

    def results(self, kind: str) -> pd.DataFrame | None:
        """A row per episode, empty where the result is missing or stale."""
        if kind not in self._results:
            self._results[kind] = self._read(kind)
        return self._results[kind]

    def table(self) -> pd.DataFrame:
        """The episode table, joined with results and labels."""
        from tabero_lake.store.results import COMPUTED_BY, KEYS

        table = self.snapshot.table
        for kind in filter(is_joined, self.kinds):
            if (results := self.results(kind)) is None:
                continue
            for name in (name for name in OVERRIDABLE if kind == LABELS and name in results):
                table = table.assign(
                    **{RECORDED + name: table[name], name: results[name].fillna(table[name])}
                )
            # A recorded attribute that arrived after a user took its name must not pass for the user's column.
            own = [name for name in results if name not in (*KEYS, *OVERRIDABLE, COMPUTED_BY)]
            taken = {name.lower() for name in own}
            table = table.rename(columns={name: f"attr_{name}" for name in table if name.lower() in taken})
            table = table.join(results[own])
        if "safe" in table:
            # Success may have been corrected since the episode was scored.
            table = table.assign(
                safe_success=(table["success"] & table["safe"]).where(table["safety_rule"].notna())
            )
        return table

    def _read(self, kind: str) -> pd.DataFrame | None:
        from tabero_lake.store import results

        # An earlier version falls back on the results that it had, for episodes that have changed since.
        entries = [self.pin.results.get(kind), self.pin.version.last_results.get(kind)]
        read = [results.read_kind(self.snapshot.folder, kind, entry) for entry in entries if entry]
        if not (tables := [table for table in read if table is not None]):
            return None
        if self.pin.current and not self.snapshot.is_outdated:
            return tables[0].iloc[: self.pin.version.episodes]
        return results.aligned(results.merged(*tables), self.snapshot).iloc[: self.pin.version.episodes]
