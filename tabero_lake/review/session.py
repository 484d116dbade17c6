"""The episodes under review, as the latest commit has them."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tabero_lake.curation.annotating import annotate
from tabero_lake.episodes.scope import Part, Scope
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Conflict, LakeError, UsageError, unknown_name
from tabero_lake.runtime.tables import json_rows
from tabero_lake.store.labels import CHANGES
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.repository import Repository
from tabero_lake.store.results import KEYS
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import LABELS, State

_ID = ["collection", "episode_id"]


class Session:
    """Verdicts go to collections, so a set or a selection only limits which of their episodes are shown."""

    def __init__(self, repository: Repository, given: Tracks | None, only_those: bool) -> None:
        self.repository, self.lock = repository, threading.RLock()
        self._names = None if given is None else list(given.scope.pins)
        self._only = pd.MultiIndex.from_frame(given.table[_ID]) if given is not None and only_those else None
        self._state: State | None = None
        self._selection = Tracks(Scope(repository, []))
        self._own_names = {} if given is None else given.own_names
        # A verdict changes no version, and reading a large one's records again would take seconds.
        self._snapshots: dict[tuple[str, str], Snapshot] = {}

    def everything(self) -> Tracks:
        with self.lock:
            view = self.repository.view()
            if view.state != self._state:
                parts, snapshots = [], {}
                for name in (name for name in view.names() if self._names is None or name in self._names):
                    pinned = view.pinned(name)
                    key = name, pinned.snapshot.home
                    snapshots[key] = self._snapshots.get(key, pinned.snapshot)
                    parts.append(Part(name, {name: Pinned(snapshots[key], pinned.pin)}))
                selection = Tracks(Scope(self.repository, parts))
                if self._only is not None:
                    selection = selection[pd.MultiIndex.from_frame(selection.table[_ID]).isin(self._only)]
                # These are columns before the first verdict, so that `keep is null` lists what is left.
                selection = selection.changed(
                    blanks={"keep": "boolean", "note": "string"}, own_names=self._own_names
                )
                self._state, self._selection, self._snapshots = view.state, selection, snapshots
            return self._selection

    def ordered(self, sort: str) -> Tracks:
        """`sort` is a column, with "-" in front for descending order. Missing values come last."""
        selection, column = self.everything(), sort.removeprefix("-")
        if not sort:
            return selection
        if column not in selection.table:
            raise UsageError(unknown_name("column", column, selection.table))
        return selection[
            selection.table[column].sort_values(ascending=sort == column, kind="stable").index.to_numpy()
        ]

    def one(self, collection: str, episode_id: str) -> Tracks:
        selection = self.everything()
        return selection[[position(selection, collection, episode_id)]]

    def save(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """`seen` holds the labels as the page showed them, so that one tab never overwrites another unawares."""
        with self.lock:
            found = self.one(request["collection"], request["id"])
            now, values = labels_of(found), dict(request["values"])
            if not request.get("force"):
                if found[0].revision != request["revision"]:
                    raise Conflict("the episode was ingested again since it was shown")
                for name, value in values.items():
                    if now.get(name) not in (request["seen"].get(name), value):
                        raise Conflict(f"{name} was changed elsewhere, to {now.get(name)!r:.60}")
            with self.repository.job(uses_workers=False) as job:
                annotate(job, found, values, None)
            return {"labels": labels_of(self.one(request["collection"], request["id"]))}


def position(selection: Tracks, collection: str, episode_id: str) -> int:
    table = selection.table
    found = np.flatnonzero(
        ((table["episode_id"] == episode_id) & (table["collection"] == collection)).to_numpy(bool)
    )
    if not len(found):
        raise LakeError(
            f"{collection!r:.70} has no episode {episode_id!r:.120} under review; it may have been dropped"
        )
    return int(found[0])


def labels_of(one: Tracks) -> dict[str, Any]:
    """Only what was labelled, unlike the table, in which `success` and `language` fall back on the recording."""
    (pinned,) = one.pins.values()
    if (labels := pinned.results(LABELS)) is None:
        return {}
    (row,) = json_rows(labels.iloc[[int(one.table["episode_index"].iloc[0])]])
    return {name: value for name, value in row.items() if name not in (*KEYS, CHANGES) and value is not None}
