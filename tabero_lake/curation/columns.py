"""Which names a user may give to a column."""

import re
from collections.abc import Iterable

from tabero_lake.errors import UsageError
from tabero_lake.model.columns import RESULT_COLUMN, SCORE_COLUMNS
from tabero_lake.model.text import check_column_name
from tabero_lake.model.views import IDLE_FROM, OF_VIEW, ORIGIN
from tabero_lake.store.labels import label_types
from tabero_lake.store.rows import OVERRIDABLE
from tabero_lake.store.state import COMPUTED
from tabero_lake.store.view import LakeView

# Taken even before the job that fills them has run.
_OURS = re.compile(
    rf"{RESULT_COLUMN.pattern}|(recorded|attr)_.*|{ORIGIN}|{IDLE_FROM}"
    r"|split|first_row|computed_by|label_changes|language_label"
)


class Columns:
    """SQL ignores the case of a column's name, and so does this."""

    def __init__(self, view: LakeView, recorded: Iterable[str]) -> None:
        self.types = label_types(view.state)
        self._labels = {name.lower(): name for name in self.types}
        self._recorded = {name.lower() for name in recorded} - set(OVERRIDABLE)
        self._computed = {
            (name := kind.removeprefix(COMPUTED)).lower(): name
            for entry in view.state.collections.values()
            for kind in (each.removeprefix(OF_VIEW) for each in entry.results)
            if kind.startswith(COMPUTED)
        }

    def owner(self, name: str) -> str | None:
        """Why `name` cannot be a label, if it is another kind of column."""
        if name.lower() in self._labels:
            return None
        return "is computed by `map`" if name.lower() in self._computed else self._ours(name)

    def label(self, name: str) -> str:
        """The label's name, as the lake spells it."""
        if owner := self.owner(name):
            raise UsageError(f"{name} {owner}, so it cannot be a label; choose another name")
        return self._labels.setdefault(check_column_name(name).lower(), name)

    def computed(self, name: str) -> str:
        # The lake may be older than the names of `score`, which leaves such a column alone.
        if name.lower() in SCORE_COLUMNS and name.lower() in self._computed:
            return self._computed[name.lower()]
        if owner := "is a label" if name.lower() in self._labels else self._ours(name):
            raise UsageError(f"{name} {owner}, so `map` cannot store it; choose another name")
        return self._computed.setdefault(check_column_name(name).lower(), name)

    def _ours(self, name: str) -> str | None:
        if name.lower() in ("start", "stop"):
            return "selects frames (label those with --range, or `frames=` in Python)"
        taken = name.lower() in self._recorded and name.lower() not in self._computed
        return "is one of the lake's own columns" if taken or _OURS.fullmatch(name.lower()) else None
