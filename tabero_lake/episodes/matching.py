"""Finds the episodes that the rows of a user's table name."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks, view_of
from tabero_lake.errors import UsageError
from tabero_lake.model.ranges import parse_ranges
from tabero_lake.model.views import ORIGIN, START, STOP, STRETCH
from tabero_lake.runtime import cells
from tabero_lake.runtime.sheets import Sheet, folded

KEYS = ("episode_id", "episode_index")


def positions(selection: Tracks, sheet: Sheet, problems: list[str]) -> list[int | None]:
    """Each row's position in the selection. The id decides where a row has both, since `drop` renumbers."""
    known: dict[tuple[Any, ...], dict[tuple[str, int], int]] = defaultdict(dict)
    table = selection.table
    for position, (name, id_, index) in enumerate(
        zip(*(table[key].tolist() for key in ("collection", *KEYS)), strict=True)
    ):
        for collection in (name.casefold(), ""):
            for key in (id_, index):
                known[collection, key].setdefault((name, index), position)
    found: list[int | None] = []
    for number, row in sheet.rows:
        collection, id_, index = (row.get(sheet.titles.get(key, "")) for key in ("collection", *KEYS))
        collection, id_ = (
            "" if cell is None else str(cells.parsed(cell, "text")).strip() for cell in (collection, id_)
        )
        candidates = [id_] if id_ else [int(each) for each in cells.readings(index) if each == int(each)]
        matches = [
            place for key in candidates for place in known.get((collection.casefold(), key), {}).values()
        ]
        found.append(matches[0] if len(matches) == 1 else None)
        what = f"episode_id {id_[-200:]!r}" if id_ else f"episode_index {index!r:.20}"
        if len(matches) > 1:
            problems.append(
                f"row {number}: {what} matches {len(matches)} episodes; add a column `collection`"
            )
        elif not matches:
            problems.append(
                f"row {number}: no episode has {what}" + f" in {collection!r:.70}" * bool(collection)
            )
    return found


def listed(selection: Tracks, sheet: Sheet) -> Tracks:
    """The episodes of a table, in its order. With `start` and `stop`, those recorded frames of each."""
    problems: list[str] = []
    places = positions(selection, sheet, problems)
    sheet.refuse(problems, "nothing is selected")
    if START in sheet.titles and ORIGIN in sheet.titles and ORIGIN not in selection.table:
        raise UsageError(
            "a table cannot select a resampled view; narrow the view itself, with `where` or a mask"
        )
    ends = (START, STOP) if START in sheet.titles else ("start", "stop")
    # Demos may have attributes by these names, which come back with any table of episodes.
    if not set(ends) <= sheet.titles.keys() or (
        "num_frames" in sheet.titles and set(ends) <= set(map(folded, selection.table))
    ):
        return selection[np.array(list(dict.fromkeys(places)), int)]
    bounds = []
    for number, row in sheet.rows:
        try:
            bounds.append([int(cells.parsed(row[sheet.titles[key]], "integer")) for key in ends])
        except cells.BadCell as error:
            problems.append(f"row {number}, {' or '.join(ends)}: {error}")
    sheet.refuse(problems, "nothing is selected")
    chosen = selection.stretches(
        np.array(places, int), [start for start, _ in bounds], [stop for _, stop in bounds]
    )
    if STRETCH not in sheet.titles:
        return chosen
    return chosen.viewed(
        replace(view_of(episode), stretch=stretch_in(row[sheet.titles[STRETCH]], episode))
        for (_, row), episode in zip(sheet.rows, chosen, strict=True)
    )


def stretch_in(cell: Any, episode: Track) -> tuple[int, int] | None:
    """Of the column that says which stretch a row shows."""
    try:
        return (
            None if cells.is_missing(cell, "text") else next(iter(parse_ranges(cell, episode.length)), None)
        )
    except UsageError as error:
        raise UsageError(f"{STRETCH} of {episode.label}: {error}") from None
