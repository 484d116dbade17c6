"""Labels from a table, such as one that `episodes --out` wrote and a spreadsheet saved again."""

from __future__ import annotations

from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from tabero_lake.curation.annotating import (
    Annotated,
    Change,
    columns_of,
    history,
    range_value,
    store,
    subjects,
)
from tabero_lake.episodes import matching
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import UsageError, warn
from tabero_lake.model.columns import RANGE
from tabero_lake.model.views import IDLE_FROM, ORIGIN, START, STOP, STRETCH, VIEW_COLUMNS, View, holding
from tabero_lake.runtime import cells
from tabero_lake.runtime.sheets import IN_MEMORY, Sheet, folded
from tabero_lake.runtime.tables import as_text, json_rows
from tabero_lake.store.history import CHANGES
from tabero_lake.store.job import Job
from tabero_lake.store.results import episode_of, stretch_of
from tabero_lake.store.rows import LANGUAGE_LABEL, OVERRIDABLE, RECORDED

# A label that agrees to so many digits was rounded by the spreadsheet, not edited.
_SAVED_DIGITS = 9
# Besides the keys, columns that follow from a drop or from other labels, and so may differ without an edit.
_NOT_READ = (
    "collection",
    *matching.KEYS,
    CHANGES,
    "frame_start",
    LANGUAGE_LABEL,
    *(RECORDED + name for name in OVERRIDABLE),
)
_OVERWRITE = "--overwrite (overwrite=True)"
Row = dict[str, Any]
Shows = Callable[[Any, Any], bool]


class _Case(NamedTuple):
    number: int  # of the row
    cell: Any
    place: int  # in the selection
    now: Any
    then: Any


def annotate_from(job: Job, selection: Tracks, sheet: Sheet, may_be_old: bool) -> Annotated:
    """If the table `may_be_old` and does not say its age, a cell must not bring back a value that was replaced."""
    problems: list[str] = []
    selection, places = _matched(selection, sheet, problems)
    found = [
        (number, row, place)
        for (number, row), place in zip(sheet.rows, places, strict=True)
        if place is not None
    ]
    if may_be_old:
        problems += _renumbered(selection, sheet, found)
    distinct = list({place for *_, place in found})
    held_at = dict(zip(distinct, json_rows(selection.table.iloc[distinct]), strict=True))
    now = [held_at[place] for *_, place in found]
    then = _as_written(selection, sheet, [(row, place) for _, row, place in found], now)
    spellings = {key: name for name in selection.table for key in (folded(name), name)}
    columns = columns_of(job, selection)
    dated = CHANGES in sheet.titles
    # A DataFrame that was not made of the episode table counts as of now.
    undated = may_be_old and not dated and (sheet.source != IN_MEMORY or "num_frames" in sheet.header)
    replaced = _replaced_values(selection) if undated else {}
    keys = list(zip(selection.table["collection"], subjects(selection), strict=True))
    changes: dict[tuple[tuple[str, str], str], Change] = {}
    notes: Counter[str] = Counter()
    unread = (*_NOT_READ, *((*VIEW_COLUMNS, "num_frames", "fps") if any(selection.views) else ()))
    for title in (title for title in sheet.header if folded(title) not in unread):
        name = spellings.get(title) or spellings.get(folded(title)) or folded(title)
        cases = [
            _Case(number, row[title], place, held.get(name), written.get(name))
            for (number, row, place), held, written in zip(found, now, then, strict=True)
        ]
        recorded = name in selection.table and name not in columns.types and "is recorded"
        if owner := columns.owner(name) or recorded:
            # It follows a corrected success.
            corrected = name == "safe_success" and RECORDED + "success" in selection.table
            problems += () if corrected else _edits(name, owner, cases)
            continue
        label = columns.label(name)
        is_range = label.startswith(RANGE)
        type_ = "text" if is_range else columns.types.get(label) or sheet.type_of(title)
        shows = partial(_shows, exactly=sheet.typed and type_ == "text")
        rows_of = defaultdict(list)
        for case in cases:
            rows_of[keys[case.place]].append(case)
        for case in cases:
            try:
                # Giving a range again says that it still holds for a revised demo.
                confirms = (
                    is_range
                    and not (may_be_old or selection.views[case.place])
                    and shows(case.cell, case.now)
                )
                if not confirms and not _is_edited(case, type_, shows, dated and may_be_old, notes):
                    continue
                earlier = replaced.get((*keys[case.place], label), ())
                if any(shows(case.cell, each) for each in earlier):
                    raise cells.BadCell(
                        f"it was {case.cell!r:.40} and is now {case.now!r:.40}, and without {CHANGES} the table may "
                        f"be older than that; {_OVERWRITE} takes it as it is"
                    )
                # Once for each episode, since it may have any number of rows.
                others = [] if confirms else rows_of.pop(keys[case.place], [])
                for other in _contradictions(case, others, type_, shows):
                    raise cells.BadCell(
                        f"row {other} is of the same episode, and lacks this value; rows of stretches need {STRETCH}"
                    )
                value = (
                    range_value(selection, case.place, case.cell)
                    if is_range
                    else cells.parsed(case.cell, type_, sheet.mark)
                )
                if (
                    changes.setdefault((keys[case.place], label), Change(case.place, label, value)).value
                    != value
                ):
                    raise cells.BadCell("an earlier row gives this episode another value")
            except (cells.BadCell, UsageError) as error:
                problems.append(f"row {case.number}, {title}: {error}")
    sheet.refuse(problems, "no label is changed")
    for note, count in (+notes).items():
        warn(note.format(count))
    return store(job, selection, list(changes.values()))


def _renumbered(selection: Tracks, sheet: Sheet, found: list[tuple[int, Row, int]]) -> Iterator[str]:
    """After a `drop`, an index alone may be that of another demo. A set's never changes."""
    moved = {
        place
        for portion in selection.portions
        if not portion.part.frozen and portion.pinned.snapshot.records.dropped
        for place in portion.positions.tolist()
    }

    def has(row: Row, *names: str) -> bool:
        return not any(cells.is_missing(row.get(sheet.titles.get(name, "")), "text") for name in names)

    for number, row, place in found:
        # The source's columns are compared with the episode's, as all of the lake's own are.
        if place in moved and not has(row, "episode_id") and not has(row, "source_file", "source_demo"):
            yield (
                f"row {number} has only an episode_index, which `drop` has renumbered; add episode_id, or pass "
                f"{_OVERWRITE} if the table was made after the last drop"
            )


def _matched(selection: Tracks, sheet: Sheet, problems: list[str]) -> tuple[Tracks, list[int | None]]:
    """A row that shows frames is of that view in the selection, or else of that stretch."""
    places = matching.positions(selection, sheet, problems)
    if not ({START, STOP} <= sheet.titles.keys() or STRETCH in sheet.titles) or problems:
        return selection, places
    keys = zip(selection.table["collection"], selection.table["episode_id"], selection.views, strict=True)
    known = {
        (name, id_, view.start, view.stop): place for place, (name, id_, view) in enumerate(keys) if view
    }
    shown: dict[tuple[Any, View | None], int] = {}
    found: list[int | None] = []
    for (number, row), place in zip(sheet.rows, places, strict=True):
        episode = selection[cast(int, place)]
        start, stop, origin, fps = (
            next(iter(cells.readings(row.get(sheet.titles.get(key, "")))), None)
            for key in (START, STOP, ORIGIN, "fps")
        )
        view, span = episode.view, [int(each) for each in (start, stop) if each is not None]
        if span and (len(span) < 2 or not 0 <= span[0] < span[1] <= episode.length):
            problems.append(f"row {number}: {episode.label} has no frames {':'.join(map(str, span))}")
        elif (key := (episode.collection, episode.id, *span)) in known:
            place = known[key]
            view = selection.views[place]
        elif STRETCH in sheet.titles:
            stretch = matching.stretch_in(row[sheet.titles[STRETCH]], episode)
            frames = span or stretch
            view = View(frames[0], frames[1], stretch=stretch) if frames else None
            if (
                view
                and origin is not None
                and fps
                and 0 < fps <= (recorded := episode.stored.row["fps"] or 0)
            ):
                # Its results are those of that rate.
                view = replace(view, origin=int(origin), rates=(recorded, float(fps)))
        elif span and IDLE_FROM not in sheet.titles:
            view = View(span[0], span[1]).as_stretch()
        found.append(shown.setdefault((place, view), len(shown)))
    sheet.refuse(problems, "no label is changed")
    return selection[np.array([place for place, _ in shown], int)].viewed(view for _, view in shown), found


def _contradictions(edited: _Case, others: list[_Case], type_: str, shows: Shows) -> Iterator[int]:
    """The rows of the same episode that do not share an edit. Most likely they are other stretches of it."""
    for other in others:
        if cells.is_missing(other.cell, type_) or any(
            shows(other.cell, held) for held in (edited.now, edited.then)
        ):
            yield other.number


def _shows(cell: Any, value: Any, exactly: bool) -> bool:
    """A DataFrame that pandas read from our CSV still has its apostrophes."""
    if exactly and isinstance(cell, str):
        return cell in (value, as_text(value))
    return value is not None and cells.shows(cell, value, _SAVED_DIGITS)


def _is_edited(case: _Case, type_: str, shows: Shows, strict: bool, notes: Counter[str]) -> bool:
    """If `strict`, the table says what each cell held when it was written out."""
    if cells.is_missing(case.cell, type_):
        # pandas reads a text such as "n/a" as an empty cell.
        if strict and case.now is not None and not cells.is_missing(case.then, "number"):
            raise cells.BadCell(
                f"it held {case.then!r:.40} and was emptied; take a label off with --unset, or pass {_OVERWRITE} "
                "to pass over empty cells"
            )
        notes["{} empty cells leave their labels as they are; remove a label with --unset"] += (
            case.then is not None
        )
        return False
    if shows(case.cell, case.now):
        return False
    if shows(case.cell, case.then):
        notes["{} cells are as they were written out, so the labels that have changed since are kept"] += 1
        return False
    if strict and case.now != case.then:
        raise cells.BadCell(
            f"it was edited to {case.cell!r:.40}, but has become {case.now!r:.40} in the lake since the table was "
            f"written out; {_OVERWRITE} takes the table's"
        )
    return True


def _replaced_values(selection: Tracks) -> dict[tuple[str, str, str], list[Any]]:
    found = defaultdict(list)
    for change in history(selection, dropped_too=True).itertuples():
        if change.earlier is not None:
            found[change.collection, change.episode_id, change.label].append(change.earlier)
    return found


def _as_written(
    selection: Tracks, sheet: Sheet, rows: list[tuple[Row, int]], now: list[Row]
) -> list[Mapping[str, Any]]:
    """Each episode's labels when `episodes --out` wrote the table. Any other table counts as of now."""
    if CHANGES not in sheet.titles:
        # Written before the first label, or trimmed since: only a recorded value can be told from an edit.
        ours = "num_frames" in sheet.titles or "source_file" in sheet.titles
        return [ChainMap(_recorded(held), held) if ours else held for held in now]
    changes = defaultdict(list)
    for change in history(selection, dropped_too=True).itertuples():
        made = stretch_of(change.episode_id), change.label, change.value, change.time
        changes[change.collection, episode_of(change.episode_id)].append(made)
    written: list[Mapping[str, Any]] = []
    for (row, place), held in zip(rows, now, strict=True):
        seen = int(next(iter(cells.readings(row[sheet.titles[CHANGES]])), 0))
        stretch = view.stretch if (view := selection.views[place]) else None
        own = [each for each in changes[held["collection"], held["episode_id"]] if stretch or not each[0]]
        then = {
            (span, label): value for span, label, value, _ in sorted(own[:seen], key=lambda each: each[3])
        }
        givers = [*holding({span for span, _ in then if span}, stretch), None]
        undone = {
            label: next(
                (value for span in givers if (value := then.get((span, label))) is not None),
                held.get(RECORDED + label),
            )
            for label in {label for span, label, *_ in own[seen:] if not span or holding([span], stretch)}
        }
        written.append(ChainMap(undone, held))
    return written


def _recorded(row: Row) -> Row:
    return {name: row[RECORDED + name] for name in OVERRIDABLE if RECORDED + name in row}


def _edits(name: str, owner: str, cases: list[_Case]) -> Iterator[str]:
    """The lake's own columns may come back as they went out, and only so."""
    for number, cell, _, held, _ in cases:
        if not cells.is_missing(cell, "text") and not cells.shows(cell, held):
            yield f"row {number}: {name} {owner}, and is {held!r:.40}, not {cell!r:.40}; rename or delete that column"
