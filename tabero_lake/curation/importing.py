"""Labels from a table, such as one that `episodes --out` wrote and a spreadsheet saved again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tabero_lake.curation.annotating import Annotated, Change, columns_of, range_value, store
from tabero_lake.episodes import matching
from tabero_lake.episodes.selection import Selection
from tabero_lake.errors import UsageError, warn
from tabero_lake.runtime import cells
from tabero_lake.runtime.sheets import Sheet, folded
from tabero_lake.runtime.tables import json_rows
from tabero_lake.store.job import Job
from tabero_lake.store.labels import RANGE

# A label that agrees to so many digits was rounded by the spreadsheet, not edited.
_SAVED_DIGITS = 9
_KEYS = ("collection", *matching.KEYS)


def annotate_from(job: Job, selection: Selection, sheet: Sheet) -> Annotated:
    problems: list[str] = []
    places = matching.positions(selection, sheet, problems)
    matched = [
        (number, row, place)
        for (number, row), place in zip(sheet.rows, places, strict=True)
        if place is not None
    ]
    now = json_rows(selection.table.iloc[[place for *_, place in matched]])
    spellings = {key: name for name in selection.table for key in (folded(name), name)}
    columns = columns_of(job, selection)
    changes: dict[tuple[int, str], Change] = {}
    emptied = 0
    for title in (title for title in sheet.header if folded(title) not in _KEYS):
        name = spellings.get(title) or spellings.get(folded(title)) or folded(title)
        cases = [
            (number, row[title], place, held.get(name))
            for (number, row, place), held in zip(matched, now, strict=True)
        ]
        if owner := columns.owner(name) or (
            name in selection.table and name not in columns.types and "is recorded"
        ):
            problems += _edits(name, owner, cases)
            continue
        label = columns.label(name)
        type_ = (
            "text"
            if label.startswith(RANGE)
            else columns.types.get(label) or cells.column_type(case[1] for case in cases)
        )
        for number, cell, place, held in cases:
            if cells.is_missing(cell, type_):
                emptied += held is not None
            elif not cells.shows(cell, held, _SAVED_DIGITS):
                try:
                    is_range = label.startswith(RANGE)
                    value = (
                        range_value(selection, place, cell)
                        if is_range
                        else cells.parsed(cell, type_, sheet.mark)
                    )
                    if changes.setdefault((place, label), Change(place, label, value)).value != value:
                        raise cells.BadCell("an earlier row gives this episode another value")
                except (cells.BadCell, UsageError) as error:
                    problems.append(f"row {number}, {title}: {error}")
    sheet.refuse(problems, "no label is changed")
    if emptied:
        warn(f"{emptied} empty cells leave their labels as they are; remove a label with --unset")
    return store(job, selection, list(changes.values()))


def _edits(name: str, owner: str, cases: list[tuple[int, Any, int, Any]]) -> Iterator[str]:
    """The lake's own columns may come back as they went out, and only so."""
    for number, cell, _, held in cases:
        if not cells.is_missing(cell, "text") and not cells.shows(cell, held):
            yield f"row {number}: {name} {owner}, and is {held!r:.40}, not {cell!r:.40}; rename or delete that column"
