"""A rank holds while its task has the same episodes, and all that were ranked together keep their rows."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from tabero_lake.episodes.rates import TASK_KEYS
from tabero_lake.model.columns import DIGEST
from tabero_lake.store.checksums import digest
from tabero_lake.store.lineage import emptied, names_read
from tabero_lake.store.results import KEYS, episode_of
from tabero_lake.store.state import LABELS

if TYPE_CHECKING:
    from tabero_lake.store.pinned import Pinned


class Company(NamedTuple):
    """What each row of a task notes of the others, as JSON in its digest."""

    members: str  # a digest of the episodes that were scored together
    size: int
    task: str  # see `Stamps`


def task_numbers(table: pd.DataFrame) -> np.ndarray:
    """The demos of a numbered task may word its instruction differently."""
    keys = table[TASK_KEYS].assign(language=table["language"].where(table["task_id"].isna()))
    return keys.groupby(TASK_KEYS, dropna=False, sort=False).ngroup().to_numpy()


class Stamps:
    """Digests of a collection's tasks, with all their episodes, whether scored or not."""

    def __init__(self, pinned: Pinned) -> None:
        self._pinned, self._tasks = pinned, task_numbers(pinned.table)
        self._keys = pinned.snapshot.revisions
        self._places = {id_: place for place, (id_, _) in enumerate(self._keys)}

    def of(self, keys: Sequence[str], rows: pd.DataFrame) -> str:
        """Of the tasks of the episodes or views with these keys, whose results are `rows`."""
        places = [self._places.get(episode_of(key), -1) for key in keys]
        if -1 in places:
            return ""
        mates = np.flatnonzero(np.isin(self._tasks, self._tasks[places])).tolist()
        stamp: list[object] = [*sorted(self._keys[at] for at in mates)]
        if episode_of(keys[0]) != keys[0]:
            # No commit empties the row of a view, so what views read, and the tasks of stretches, must show here.
            facts = filter(None, map(self._pinned.facts.of, sorted(names_read(rows))))
            stamp += [[each[at] for at in mates] for each in facts]
            stamp += self._reworded({self._keys[at][0] for at in mates})
        return digest(repr(stamp).encode())[:16]

    def _reworded(self, ids: set[str]) -> list[tuple[str, str]]:
        if (labels := self._pinned.stored(LABELS)) is None or "language" not in labels:
            return []
        labels = labels.dropna(subset="language")
        pairs = zip(labels["episode_id"], labels["language"], strict=True)
        return sorted((key, text) for key, text in pairs if episode_of(key) in ids)


def outdated(rows: pd.DataFrame, pinned: Pinned) -> np.ndarray:
    stamps, found = Stamps(pinned), np.zeros(len(rows), bool)
    for text, positions in rows.groupby(DIGEST).indices.items():
        company, own = Company(*json.loads(str(text))), rows.iloc[positions]
        found[positions] = company.size != len(own) or company.task != stamps.of(
            own["episode_id"].tolist(), own
        )
    return found


def without_outdated(
    tables: dict[str, pd.DataFrame], opened: Callable[[str], Pinned]
) -> dict[str, pd.DataFrame]:
    """Of each collection's results, those that change."""
    changed = {}
    for name, table in tables.items():
        if (mask := outdated(table, opened(name))).any():
            changed[name] = emptied(table, mask, KEYS)
    return changed
