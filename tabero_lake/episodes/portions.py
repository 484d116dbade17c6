"""The table of views and sets: a stretch has labels and results of its own, and a set those that it has gained."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from tabero_lake.episodes.scope import CUT_TO_VIDEOS, Part
from tabero_lake.episodes.track import Track
from tabero_lake.errors import LakeError
from tabero_lake.model.bindings import DERIVED
from tabero_lake.model.columns import DIGEST, RANGE
from tabero_lake.model.fields import INSTRUCTION_FIELDS
from tabero_lake.model.views import (
    IDLE_FROM,
    OF_VIEW,
    ORIGIN,
    RECORDED_FPS,
    START,
    STOP,
    STRETCH,
    Span,
    View,
    holding,
)
from tabero_lake.recipes.names import INSTRUCTION
from tabero_lake.store.derived import FIRST_ROW, DerivedRows, derived_rows
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.history import CHANGES
from tabero_lake.store.lineage import Facts, Tables, emptied, without_stale
from tabero_lake.store.pinned import Pinned, aside
from tabero_lake.store.results import episode_of, filled, looked_up, shown, stretch_of, view_key
from tabero_lake.store.rows import LANGUAGE_LABEL, OVERRIDABLE, RECORDED
from tabero_lake.store.state import COMPUTED, LABELS, is_joined

Views = Sequence[View | None]
_SAME_STRETCH = (
    0.8  # the part of their frames that two stretches share, if one is the other with moved limits
)
_SPAN = "span"  # the recorded frames that a looked-up row was computed for


class Portion:
    """The episodes of a selection that come from one collection of one part.

    `rows` are theirs in the part's table, which shows them as `earlier` and not yet as `views`.
    """

    def __init__(
        self,
        part: Part,
        pinned: Pinned,
        positions: np.ndarray,
        rows: pd.DataFrame,
        earlier: Views,
        views: Views,
    ) -> None:
        self.part, self.pinned, self.positions, self.views = part, pinned, positions, views
        self.collection, self.indices = pinned.snapshot.name, rows["episode_index"].to_numpy()
        self._rows, self._earlier = rows, earlier
        # A stretch that the part's table does not know inherits the labels of its recording, and no results.
        self._new = np.array(
            [_stretch(now) != _stretch(then) for now, then in zip(views, earlier, strict=True)], bool
        )

    @cached_property
    def keys(self) -> list[tuple[str, str]]:
        """Each episode's id and revision."""
        return [self.pinned.snapshot.revisions[index] for index in self.indices]

    @property
    def view_keys(self) -> list[tuple[str, str]]:
        """The same among the results of views."""
        return [
            (view_key(id_, view or ""), revision)
            for (id_, revision), view in zip(self.keys, self.views, strict=True)
        ]

    @cached_property
    def table(self) -> pd.DataFrame:
        return self._joined(self._own)

    def facts(self, more: Mapping[str, str] | None = None) -> Facts:
        return self._facts(self._own, self.table, more)

    def has(self, kind: str) -> np.ndarray:
        """Which episodes have a current result of this kind."""
        whole = self.pinned.results(kind)
        known = np.zeros(len(self.indices), bool) if whole is None else filled(whole)[self.indices]
        known = known & np.array([not _stretch(view) or _inherited(kind) for view in self.views], bool)
        return np.where(self._given[kind], filled(self._own[kind]), known) if kind in self._own else known

    def derived(self, number: int, whole: dict[str, DerivedRows]) -> dict[str, DerivedRows]:
        """Its recording's arrays, with those that were computed for this view or set itself."""
        own = {name: found for name, rows in self._arrays.items() if (found := rows[number])}
        stale = {kind for kind, given in self._given.items() if given[number] and OF_VIEW + kind not in own}
        return {name: rows for name, rows in whole.items() if name not in stale} | own

    @cached_property
    def _arrays(self) -> dict[str, list[DerivedRows | None]]:
        found = {}
        for kind, table in self._own.items():
            if FIRST_ROW in table and kind.startswith(DERIVED):
                rows = derived_rows(self.pinned, OF_VIEW + kind, table)
                pairs = zip(rows, table[_SPAN], strict=True)
                found[OF_VIEW + kind] = [each and each._replace(span=span or None) for each, span in pairs]
        return found

    @cached_property
    def _own(self) -> Tables:
        found = self._stored[0]
        return without_stale(found, lambda own: self._facts(own, self._joined(own)), ()) if found else found

    @property
    def _given(self) -> dict[str, np.ndarray]:
        """By kind, which episodes have had a result of their own. Once stale it is empty, and not the recording's."""
        return self._stored[1]

    @cached_property
    def _stored(self) -> tuple[Tables, dict[str, np.ndarray]]:
        """The results of each episode's very view, or else of the stretch or the set's episode that it shows."""
        found, given = {}, {}
        for kind in self.pinned.view_kinds:
            if (stored := self.pinned.stored(OF_VIEW + kind)) is None:
                continue
            held = set(stored["episode_id"])
            keys, spans = [], []
            for (id_, revision), view, then in zip(self.keys, self.views, self._earlier, strict=True):
                wider = View(*stretch) if (stretch := _stretch(view)) else None
                # Per-frame arrays are only stored at the recorded rate, so they serve a resampled view too.
                choices = [
                    view,
                    View(view.start, view.stop) if view and kind.startswith(DERIVED) else view,
                    wider,
                ]
                choices += [then, None] if _inherited(kind) else [then] * (_stretch(then) == stretch)
                chosen = next((each for each in choices if view_key(id_, each or "") in held), view)
                keys.append((view_key(id_, chosen or ""), revision))
                spans.append(range(chosen.start, chosen.stop) if chosen else range(0))
            rows = looked_up(stored, keys)
            found[kind] = rows.assign(**{_SPAN: pd.Series(spans, dtype=object).where(filled(rows))})
            given[kind] = np.array([key in held for key, _ in keys], bool)
        return found, given

    def _facts(self, own: Tables, table: pd.DataFrame, more: Mapping[str, str] | None = None) -> Facts:
        def digests(name: str) -> pd.Series | None:
            whole = self.pinned.digests(name)
            whole = None if whole is None else whole.iloc[self.indices].reset_index(drop=True)
            return (
                whole
                if name not in own
                else own[name][DIGEST]
                if whole is None
                else own[name][DIGEST].where(self._given[name], whole)
            )

        # A view's own length and rate follow from its key, so they are no facts that could change.
        frames = table["num_frames"].mask(np.array([bool(view) for view in self.views], bool), 0)
        steady = table.drop(columns=[START, STOP, STRETCH], errors="ignore").assign(num_frames=frames)
        return Facts(
            steady, digests, lambda: [self.pinned.snapshot.binding_facts[n] for n in self.indices], more
        )

    def _joined(self, own: Tables) -> pd.DataFrame:
        table = self._labelled
        for kind, rows in own.items():
            if is_joined(kind):
                table = laid_over(
                    table, rows[[name for name in shown(kind, rows) if name != _SPAN]], self._given[kind]
                )
        return self.pinned.snapshot.rules.completed(table) if own or self._new.any() else table

    @cached_property
    def _labelled(self) -> pd.DataFrame:
        table = self._rows
        if any(then and not now for now, then in zip(self.views, self._earlier, strict=True)):
            recorded = self.pinned.snapshot.table.iloc[self.indices].reset_index(drop=True)
            table = table.assign(**{name: recorded[name] for name in ("num_frames", "fps")})
        table = with_views(table, self._earlier, self.views)
        if not self._new.any():
            return table
        for kind in {*self.pinned.kinds, *self.pinned.view_kinds}:
            results = self.pinned.stored(kind if kind in self.pinned.kinds else OF_VIEW + kind)
            if results is not None and is_joined(kind) and kind != LABELS and not _inherited(kind):
                lost = [name for name in shown(kind, results) if name in table]
                table = emptied(table, self._new, [name for name in table if name not in lost])
        table = self._with_instructions(table)
        return table if (labels := self.pinned.stored(LABELS)) is None else self._with_labels(table, labels)

    def _with_instructions(self, table: pd.DataFrame) -> pd.DataFrame:
        """Where a dataset changes the instruction midway, a stretch has the first of its own."""
        column = RECORDED + "language" if RECORDED + "language" in table else "language"
        timed = self._new & table["source_format"].isin(INSTRUCTION_FIELDS) & table[column].notna()
        texts = table[column].copy()
        for number in np.flatnonzero(timed).tolist():
            stored = self.pinned.snapshot.episodes[self.indices[number]]
            texts.iloc[number] = _first_instruction(stored, _stretch(self.views[number]))
        corrected = (
            table[LANGUAGE_LABEL].notna() if LANGUAGE_LABEL in table else table["language"] != table[column]
        )
        return table.assign(
            **{column: texts, "language": table["language"].where(corrected.fillna(True), texts)}
        )

    def _with_labels(self, table: pd.DataFrame, labels: pd.DataFrame) -> pd.DataFrame:
        """A stretch takes each label from the shortest labelled stretch that holds it, and else from its recording."""
        changes = labels[CHANGES].iloc[self.indices].fillna(0).to_numpy(np.int64, copy=True)
        labels = labels.iloc[self.pinned.pin.version.episodes :].reset_index(drop=True)
        spans: dict[str, dict[Span, int]] = defaultdict(dict)
        for row, key in enumerate(labels["episode_id"]):
            if span := stretch_of(key):
                spans[episode_of(key)][span] = row
        moved, around = self._moved_from(table, spans, filled(labels.drop(columns=CHANGES))), []
        for number, (id_, view) in enumerate(zip(table["episode_id"], self.views, strict=True)):
            givers = holding(spans[id_], stretch := _stretch(view) if self._new[number] else None)
            # Its own labels come first, then those that it had, then those around it.
            givers = sorted([*moved.get(number, ()), *givers], key=lambda span: span != stretch)
            around.append([spans[id_][span] for span in givers])
        counts = labels[CHANGES].fillna(0).to_numpy(np.int64)
        totals = {id_: counts[list(rows.values())].sum() for id_, rows in spans.items()}
        changes += [
            totals[id_] * bool(_stretch(view)) for (id_, _), view in zip(self.keys, self.views, strict=True)
        ]
        table = laid_over(table, pd.DataFrame({CHANGES: changes}, dtype="Int64"), self._new)
        labels = labels.drop(columns=CHANGES)
        for name in (name for name in labels if name in (*shown(LABELS, labels), *OVERRIDABLE)):
            known = labels[name].notna().to_numpy()
            rows = [next((row for row in own if known[row]), -1) for own in around]
            values = labels[[name]].reindex(rows).reset_index(drop=True)
            if name in OVERRIDABLE and RECORDED + name not in table:
                table = table.assign(**{RECORDED + name: table[name]})
            if name == "language":
                values[LANGUAGE_LABEL] = values[name]
            table = laid_over(table, values, values[name].notna().to_numpy())
        return table

    def _moved_from(
        self, table: pd.DataFrame, spans: dict[str, dict[Span, int]], has: np.ndarray
    ) -> dict[int, list[Span]]:
        """By row, the labelled stretches that a range or a trimmed part was before its limits moved."""
        ranges, found = table.filter(regex=f"^{RANGE}"), defaultdict(list)
        for number in np.flatnonzero(self._new).tolist():
            own, view = spans[id_ := self.keys[number][0]], self.views[number]
            if not own or not view or not (stretch := view.stretch):
                continue
            named = {tuple(each) for text in ranges.iloc[number].dropna() for each in json.loads(text)}
            # Frames that were asked for by number are no other stretch.
            if stretch not in named and view.idle_from is None:
                continue
            others = (span for span in own.keys() - named - {*holding(own, stretch)} if has[own[span]])
            for share, span in sorted(((_shared(span, stretch), span) for span in others), reverse=True):
                if share >= _SAME_STRETCH:
                    found[number].append(span)
                elif share > 0.5 and stretch not in own and not found[number]:
                    raise LakeError(
                        "the stretch {0}:{1} of {4} may or may not be the one that was labelled as {2}:{3}. Keep those "
                        "labels apart with `annotate --where \"episode_id = '{4}'\" --range former={2}:{3}`, and "
                        "label the new stretch".format(*stretch, *span, id_)
                    )
        return found


def _shared(a: Span, b: Span) -> float:
    """The part of their frames that both have."""
    return (min(a[1], b[1]) - max(a[0], b[0])) / (max(a[1], b[1]) - min(a[0], b[0]))


def with_views(table: pd.DataFrame, earlier: Views, views: Views) -> pd.DataFrame:
    """The table with the columns that show these views. It shows `earlier` so far."""
    if all(now is then for now, then in zip(views, earlier, strict=True)):
        return table
    shows = {
        START: pd.array([view and view.start for view in views], "Int64"),
        STOP: pd.array([view and view.stop for view in views], "Int64"),
        STRETCH: pd.array(
            [json.dumps(span) if (span := _stretch(view)) else None for view in views], "string"
        ),
    }
    rates = [view.rates if view else None for view in views]
    if any(rates):
        shows[ORIGIN] = pd.array([view.origin if view and view.rates else None for view in views], "Int64")
        shows[RECORDED_FPS] = pd.array([each and each[0] for each in rates], "Float64").to_numpy(
            float, na_value=np.nan
        )
    if any(view and view.idle_from is not None for view in views):
        shows[IDLE_FROM] = pd.array([view and view.idle_from for view in views], "Int64")
    counts = zip(views, table["num_frames"].tolist(), strict=True)
    return (table if any(earlier) else aside(table, shows)).assign(
        **shows,
        num_frames=np.array([view.count if view else frames for view, frames in counts], np.int64),
        fps=np.array([own[1] if own else fps for own, fps in zip(rates, table["fps"], strict=True)], float),
        video_status=table["video_status"].mask(
            [bool(view and view.to_videos) for view in views], CUT_TO_VIDEOS
        ),
    )


def _first_instruction(stored: StoredEpisode, stretch: tuple[int, int] | None) -> str:
    """If none is given within the stretch, the one before it holds."""
    recording = Track(stored, stored.row)
    if not stretch or not any(recording.recipe(INSTRUCTION).leaves("field")):
        return stored.row["language"]
    given = Track(stored, stored.row | {"language": ""}, view=View(*stretch))[INSTRUCTION]
    return next(filter(None, given), None) or recording.read(INSTRUCTION, stretch[0], stretch[0] + 1)[0]


def laid_over(table: pd.DataFrame, values: pd.DataFrame, where: np.ndarray) -> pd.DataFrame:
    """These columns, in the rows `where`; elsewhere the table's own, if it has them."""
    from tabero_lake.store.episode_table import concat_tables

    names = [name for name in values if name in table and table[name].notna().any()]
    both = concat_tables([values[names], table[names]]) if names else values[names]
    picked = both.iloc[np.arange(len(table)) + len(table) * ~where].reset_index(drop=True) if names else {}
    return table.assign(
        **{name: picked[name] if name in names else values[name].where(where) for name in values}
    )


def _stretch(view: View | None) -> tuple[int, int] | None:
    return view.stretch if view else None


def _inherited(kind: str) -> bool:
    """Values that belong to frames hold in any stretch of them."""
    return kind.startswith((DERIVED, COMPUTED + RANGE))
