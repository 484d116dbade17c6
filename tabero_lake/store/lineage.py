"""The one rule for going stale: a stored value holds while all that was read for it is as it was.

Its row names the episode's revision, and in `_reads` each column, derived array and binding that it relied on, with
what that was at the time.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabero_lake.model.bindings import DERIVED, ROW
from tabero_lake.model.corrections import BINDING
from tabero_lake.store.rows import COLUMNS, OVERRIDABLE

READS = "_reads"  # no label or computed column starts like it
# Most episodes have read the same. This type holds their long note once; Arrow's would for each row.
SHARED_TEXT = pd.StringDtype("python")
Tables = dict[str, pd.DataFrame]  # by kind, each with a row for each of the same episodes


class Facts:
    """What some episodes' values may have read, as it is now. Without `bindings`, those count as unchanged."""

    def __init__(
        self,
        table: pd.DataFrame,
        digests: Callable[[str], pd.Series | None],
        bindings: Callable[[], Sequence[Mapping[str, str]]] | None,
        more: Mapping[str, str] | None = None,
    ) -> None:
        self._table, self._digests, self._find_bindings = table, digests, bindings
        self._notes: dict[str, str] = {}
        self._known: dict[str, list[Any] | None] = {
            name: [same] * len(table) for name, same in (more or {}).items()
        }

    def of(self, name: str) -> list[Any] | None:
        """For each episode; None if it cannot be told here."""
        if name not in self._known:
            self._known[name] = self._find(name)
        return self._known[name]

    def noted(self, position: int, names: Iterable[str]) -> str:
        note = json.dumps({name: known[position] for name in sorted(names) if (known := self.of(name))})
        return self._notes.setdefault(note, note)

    def stale(self, results: pd.DataFrame) -> np.ndarray:
        stale = np.zeros(len(results), bool)
        for text, positions in results.groupby(READS).indices.items() if READS in results else ():
            for name, then in json.loads(str(text)).items():
                if now := self.of(name):
                    stale[positions] |= [now[position] != then for position in positions]
        return stale

    @cached_property
    def _bindings(self) -> Sequence[Mapping[str, str]] | None:
        return self._find_bindings() if self._find_bindings else None

    def _find(self, name: str) -> list[Any] | None:
        if name.startswith(BINDING):
            return None if self._bindings is None else [each.get(name, "") for each in self._bindings]
        if not name.startswith((ROW, DERIVED)):
            return None
        column = self._digests(name) if name.startswith(DERIVED) else self._table.get(name.removeprefix(ROW))
        return [None] * len(self._table) if column is None else pa.array(column, from_pandas=True).to_pylist()


def without_stale(results: Tables, facts_of: Callable[[Tables], Facts], keys: Sequence[str]) -> Tables:
    """Stale rows are emptied, but for their `keys`, and then those that were computed from them."""
    while True:
        facts = facts_of(results)
        stale = {kind: mask for kind, rows in results.items() if (mask := facts.stale(rows)).any()}
        if not stale:
            return results
        results = results | {kind: emptied(results[kind], mask, keys) for kind, mask in stale.items()}


def emptied(results: pd.DataFrame, mask: np.ndarray, keys: Sequence[str] = ()) -> pd.DataFrame:
    return results.assign(**{name: results[name].mask(mask) for name in results if name not in keys})


def may_change_alone(names: Iterable[str]) -> list[str]:
    """Those that a label or another result can change, with no new version."""
    fixed = {ROW + name for name in COLUMNS if name not in OVERRIDABLE}
    return sorted(name for name in set(names) - fixed if name.startswith((ROW, DERIVED)))


def names_read(results: pd.DataFrame) -> set[str]:
    return {
        name
        for text in (results[READS].dropna().unique() if READS in results else ())
        for name in json.loads(text)
    }
