"""Views of frame ranges. The label `range_NAME` holds an episode's [start, stop) pairs of recorded frames."""

import numpy as np
import pandas as pd

from tabero_lake.episodes.portions import laid_over
from tabero_lake.episodes.query import matching
from tabero_lake.episodes.tracks import Tracks, view_of, words_in
from tabero_lake.errors import LakeError, unknown_name
from tabero_lake.model.columns import RANGE
from tabero_lake.model.views import View
from tabero_lake.store.episode_table import read_table
from tabero_lake.store.history import latest_changes
from tabero_lake.store.state import HISTORY

_KEYS = ["collection", "episode_id"]


def during(selection: Tracks, name: str) -> Tracks:
    column = _column(selection, name)
    _check_current(selection, column)
    return _stretches(selection, column)


def during_where(selection: Tracks, name: str, condition: str | None) -> Tracks:
    """A stretch meets a condition by its own labels and results, or, lacking those, as its recording does."""
    if condition is None:
        return selection.through(during, name)
    column = _column(selection, name)
    stretches = _stretches(selection, column)
    only_theirs = stretches.table[stretches.table.columns.difference(selection.table.columns)]
    recordings = pd.concat([selection.table, only_theirs.iloc[:0].convert_dtypes()], axis=1)
    judged = _with_inherited(stretches, selection, condition)
    kept, undecided = (matching(judged, each) for each in (condition, f"({condition}\n) is null"))
    # Only the recordings that the condition may select need current ranges.
    unranged = matching(recordings, f'"{column}" is null and ({condition}\n) is not false')
    concerned = _among(
        recordings, pd.concat([stretches.table.iloc[kept][_KEYS], recordings.iloc[unranged][_KEYS]])
    )
    keep = np.isin(np.arange(len(stretches)), kept)[_among(stretches.table, recordings[concerned])]
    found = selection[concerned].through(during, name)[keep]
    found.condition = condition
    asked = _among(recordings, stretches.table.iloc[undecided])
    found.note_left_open(condition, selection[asked].undecided(condition, recordings[asked]), len(selection))
    return found.after(f"where {condition}")


def _with_inherited(stretches: Tracks, recordings: Tracks, condition: str) -> pd.DataFrame:
    table = stretches.table
    theirs = table[_KEYS].merge(recordings.table.drop_duplicates(_KEYS), how="left")
    for _, columns, lacking in stretches.results_behind(words_in(condition)):
        table = laid_over(table, theirs.filter(columns), lacking)
    return stretches.repository.rules.completed(table)


def _among(table: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    return pd.MultiIndex.from_frame(table[_KEYS]).isin(pd.MultiIndex.from_frame(others[_KEYS]))


def _column(selection: Tracks, name: str) -> str:
    columns = {
        column.removeprefix(RANGE).lower(): column for column in selection.table if column.startswith(RANGE)
    }
    if (column := columns.get(name.lower().removeprefix(RANGE))) is None:
        raise LakeError(unknown_name("frame range", name, columns))
    return column


def _stretches(selection: Tracks, column: str) -> Tracks:
    labelled = selection[selection.table[column].notna().to_numpy()]
    labelled.chosen_by |= {column}
    stretches: list[tuple[int, View]] = []
    for place, episode in enumerate(labelled):
        views = (view_of(episode).during(*bounds) for bounds in episode.ranges(column))
        stretches += [(place, view) for view in views if view]
    return labelled[np.array([place for place, _ in stretches], int)].viewed(view for _, view in stretches)


def _check_current(selection: Tracks, column: str) -> None:
    for why, mask in selection.lacking({column.lower()}).items():
        raise LakeError(
            f"{int(mask.sum())} of {len(selection)} episodes would be left out only because {why}. To do without "
            f'them, select --where "{column} is not null"'
        )
    revisions = _labelled_revisions(selection, column)
    # What follows a tilde tells how a recording is understood, which moves no frame.
    changed = [
        episode.label
        for episode in selection[selection.table[column].notna().to_numpy()]
        if (then := revisions.get((episode.collection, episode.id)))
        and then.partition("~")[0] != episode.revision.partition("~")[0]
    ]
    if changed:
        raise LakeError(
            f"{len(changed)} episodes were changed or restored after their {column} was set, such as {changed[0]}. "
            "Set their ranges again. If the frames are still right, run `episodes --out ranges.csv` and "
            "`annotate --from ranges.csv --overwrite`"
        )


def _labelled_revisions(selection: Tracks, column: str) -> dict[tuple[str, str], str]:
    found: dict[tuple[str, str], str] = {}
    for name, pinned in selection.pins.items():
        if entry := pinned.pin.results.get(HISTORY):
            changes = latest_changes(read_table(pinned.snapshot.folder, entry))
            changes = changes[changes["label"] == column].dropna(subset="revision")
            found |= {
                (name, id_): each
                for id_, each in zip(changes["episode_id"], changes["revision"], strict=True)
            }
    return found
