"""The episodes under review, as the latest commit has them."""

from __future__ import annotations

import json
import math
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tabero_lake.curation.annotating import annotate
from tabero_lake.episodes.scope import Part, Scope
from tabero_lake.episodes.splits import SPLIT
from tabero_lake.episodes.tracks import Tracks, view_of
from tabero_lake.errors import LakeError
from tabero_lake.model.columns import RANGE, RANK, SCORE_COLUMNS
from tabero_lake.model.ranges import ranges_text
from tabero_lake.model.views import View, subject
from tabero_lake.runtime.tables import json_rows
from tabero_lake.store.history import CHANGES
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.repository import Repository
from tabero_lake.store.results import KEYS, episode_of, stretch_of
from tabero_lake.store.rows import OVERRIDABLE, RECORDED
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import LABELS, State

Stretches = dict[tuple[str, str], set[tuple[int, ...]]]  # by collection and id; () is the whole episode
_WALKS_KEPT = 32


class Shown(Tracks):
    """Episodes of collections, with the split that each has in the set under review."""

    splits: Mapping[tuple[str, str], str] = {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"splits": self.splits}

    @cached_property
    def table(self) -> pd.DataFrame:
        table = super().table
        if not self.splits:
            return table
        return table.assign(**{SPLIT: pd.array(list(map(self.splits.get, _keys(table, self))), "string")})


class Session:
    """Verdicts go to collections, so a set or a selection only says which of their episodes or stretches are shown."""

    def __init__(self, repository: Repository, given: Tracks | None, only_those: bool) -> None:
        self.repository, self.lock = repository, threading.RLock()
        self._names = None if given is None else list(given.scope.pins)
        self._only = _stretches_by_episode(given) if given is not None and only_those else None
        self._splits = {}
        if given is not None and only_those and SPLIT in given.table:
            self._splits = dict(zip(_keys(given.table, given), given.table[SPLIT], strict=True))
        self._orders: dict[tuple[str, str], np.ndarray] = {}
        self._scores: tuple[object, pd.DataFrame] | None = None
        self._landed: set[str] = set()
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
                selection: Tracks = Shown(Scope(self.repository, parts))
                selection = selection if self._only is None else _limited(selection, self._only)
                # These are columns before the first verdict, so that `keep is null` lists what is left.
                selection = selection.changed(
                    blanks={"keep": "boolean", "note": "string"},
                    own_names=self._own_names,
                    splits=self._splits,
                )
                if list(snapshots) != list(self._snapshots):
                    self._orders.clear()
                self._state, self._selection, self._snapshots = view.state, selection, snapshots
            return self._selection

    def with_first_scores(self, table: pd.DataFrame, walk: str) -> pd.DataFrame:
        """As they were when the walk began. A corrected instruction empties its task's, which must not end the walk."""
        with self.lock:
            key = walk, tuple(table["episode_id"])
            if not self._scores or self._scores[0] != key:
                self._scores = key, table.filter(SCORE_COLUMNS)
            return table.fillna(self._scores[1])

    def ordered(self, sort: str, walk: str) -> Tracks:
        """`sort` is a column, with "-" in front for descending order. Missing values come last.

        One `walk` through the list keeps its first order, so that changing that column brings up no episode twice.
        """
        with self.lock:
            selection, column = self.everything(), sort.removeprefix("-")
            if column not in selection.table:
                return selection
            if (order := self._orders.pop((walk, sort), None)) is None:
                table = selection.table
                if column == RANK and "score_excess" in table:
                    # Every task has a worst demo; those that stand out come first.
                    table = table[[RANK, "score_excess"]].sort_values(
                        "score_excess", ascending=sort != column, kind="stable"
                    )
                order = table[column].sort_values(ascending=sort == column, kind="stable").index.to_numpy()
            self._orders = dict([*self._orders.items(), ((walk, sort), order)][-_WALKS_KEPT:])
            return selection[order]

    def one(self, collection: str, episode_id: str) -> Tracks:
        selection = self.everything()
        return selection[[position(selection, collection, episode_id)]]

    def save(self, change: Mapping[str, Any]) -> dict[str, Any]:
        """Stores `values` if the lake still has that `revision` and the labels `seen`; else says what it has."""
        with self.lock:
            # A request that was given up may still arrive, even after the changes that followed it.
            if change["key"] in self._landed:
                return {}
            found, values = self.one(change["collection"], change["id"]), dict(change["values"])
            held, revision = labels_of(found), found[0].revision
            now = {name: held.get(name) for name in values}
            if revision != change["revision"] or any(
                now[name] not in (change["seen"].get(name), value) for name, value in values.items()
            ):
                return {"conflict": {"seen": now, "revision": revision}}
            with self.repository.job(uses_workers=False) as job:
                annotate(job, found, _shifted(values, view_of(found[0]).start), None)
            self._landed.add(change["key"])
            return {}


def position(selection: Tracks, collection: str, key: str) -> int:
    """`key` is an episode's id, or a stretch's."""
    table = selection.table
    alike = (table["episode_id"] == episode_of(key)) & (table["collection"] == collection)
    for place in np.flatnonzero(alike.to_numpy(bool)).tolist():
        if subject(episode_of(key), selection.views[place]) == key:
            return place
    raise LakeError(f"{collection!r:.70} has no episode {key!r:.120} under review; it may have been dropped")


def page_rows(
    selection: Tracks, positions: Sequence[int], columns: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """The page knows a stretch by an id of its own."""
    wanted = list(dict.fromkeys(["collection", "episode_index", "episode_id", *columns]))
    rows = json_rows(selection.table[wanted].iloc[positions])
    return [
        row | {"episode_id": subject(row["episode_id"], selection.views[place])}
        for row, place in zip(rows, positions, strict=True)
    ]


def labels_of(one: Tracks) -> dict[str, Any]:
    """Only what it was given itself, unlike the table. Its ranges count its own frames, as all on the page does."""
    view, held = view_of(one[0]), _labels_by_subject(one)
    ranges = {
        name: ranges_text(
            [(first, end) for first, end in json.loads(text) if view.start <= first and end <= view.stop]
        )
        for name, text in held.get(one[0].id, {}).items()
        if name.startswith(RANGE)
    }
    own = held.get(subject(one[0].id, view), {})
    return (
        own | _shifted({name: text for name, text in ranges.items() if text}, -view.start)
        if view.stretch
        else own
    )


def fallbacks(one: Tracks) -> dict[str, Any]:
    """What `success` and `language` are without a label of its own."""
    episode, held = one[0], _labels_by_subject(one)
    found = {name: episode.row.get(RECORDED + name, episode.row[name]) for name in OVERRIDABLE}
    if own := view_of(episode).stretch:
        spans = {key: stretch_of(key) or (0, math.inf) for key in held}
        around = [
            key for key, span in spans.items() if span[0] <= own[0] and own[1] <= span[1] and span != own
        ]
        for key in sorted(around, key=lambda key: spans[key][0] - spans[key][1]):
            found |= {name: value for name, value in held[key].items() if name in found}
    return found


def _labels_by_subject(one: Tracks) -> dict[str, dict[str, Any]]:
    """Of its recording, and of each stretch of that."""
    (pinned,) = one.pins.values()
    if (labels := pinned.stored(LABELS)) is None:
        return {}
    keys, id_ = labels["episode_id"], one[0].id
    rows = json_rows(labels[((keys == id_) | keys.str.startswith(f"{id_}[")).to_numpy(bool)])
    return {
        row["episode_id"]: {
            name: value for name, value in row.items() if name not in (*KEYS, CHANGES) and value is not None
        }
        for row in rows
    }


def _shifted(labels: Mapping[str, Any], frames: int) -> dict[str, Any]:
    return dict(labels) | {
        name: ranges_text([(start + frames, stop + frames) for start, stop in json.loads(text)])
        for name, text in labels.items()
        if frames and text and name.startswith(RANGE)
    }


def _keys(table: pd.DataFrame, selection: Tracks) -> list[tuple[str, str]]:
    return list(zip(table["collection"], map(subject, table["episode_id"], selection.views), strict=True))


def _stretches_by_episode(given: Tracks) -> Stretches:
    found: Stretches = defaultdict(set)
    for name, id_, view in zip(
        given.table["collection"], given.table["episode_id"], given.views, strict=True
    ):
        found[name, id_].add((view and view.stretch) or ())
    return found


def _limited(selection: Tracks, only: Stretches) -> Tracks:
    """A demo that was recorded again may have become too short for a stretch."""
    rows = selection.table[["collection", "episode_id", "num_frames"]].itertuples(index=False)
    shown = [
        (place, View(span[0], span[1]).as_stretch() if span else None)
        for place, (name, id_, frames) in enumerate(rows)
        for span in sorted(only.get((name, id_), ()))
        if not span or span[1] <= frames
    ]
    chosen = selection[np.array([place for place, _ in shown], int)]
    return chosen.viewed(view for _, view in shown) if any(view for _, view in shown) else chosen
