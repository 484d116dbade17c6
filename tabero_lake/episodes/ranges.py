"""Views of frame ranges. The label `range_NAME` holds an episode's [start, stop) pairs of recorded frames."""

import numpy as np
import pandas as pd

from tabero_lake.episodes.query import matching
from tabero_lake.episodes.tracks import Tracks, view_of
from tabero_lake.errors import LakeError, unknown_name, warn
from tabero_lake.model.columns import RANGE
from tabero_lake.model.views import View
from tabero_lake.store.episode_table import read_table
from tabero_lake.store.history import latest_changes
from tabero_lake.store.state import HISTORY


def during(selection: Tracks, name: str) -> Tracks:
    columns = {
        column.removeprefix(RANGE).lower(): column for column in selection.table if column.startswith(RANGE)
    }
    if (column := columns.get(name.lower().removeprefix(RANGE))) is None:
        raise LakeError(unknown_name("frame range", name, columns))
    for why, mask in selection.lacking({column.lower()}).items():
        warn(f"{int(mask.sum())} of {len(selection)} episodes are left out only because {why}")
    labelled = selection[selection.table[column].notna().to_numpy()]
    labelled.chosen_by |= {column}
    revisions = _labelled_revisions(labelled, column)
    stretches: list[tuple[int, View]] = []
    changed = []
    for place, episode in enumerate(labelled):
        if revisions.get((episode.collection, episode.id)) not in (None, episode.stored.record.revision):
            changed.append(episode.label)
        views = (view_of(episode).during(*bounds) for bounds in episode.ranges(column))
        stretches += [(place, view) for view in views if view]
    if changed:
        warn(
            f"{len(changed)} episodes were changed or restored after their {column} was set, such as {changed[0]}"
        )
    return labelled[np.array([place for place, _ in stretches], int)].viewed(view for _, view in stretches)


def during_where(selection: Tracks, name: str, condition: str | None) -> Tracks:
    """A stretch meets a condition by its own labels and results, or, lacking those, as its recording does."""
    stretches = selection.through(during, name)
    if condition is None or not len(stretches):
        return stretches
    keys = ["collection", "episode_id"]
    only_theirs = stretches.table[stretches.table.columns.difference(selection.table.columns)]
    recordings = pd.concat([selection.table, only_theirs.iloc[:0].convert_dtypes()], axis=1)
    met = recordings.iloc[matching(recordings, condition)]
    inherits = pd.MultiIndex.from_frame(stretches.table[keys]).isin(pd.MultiIndex.from_frame(met[keys]))
    undecided = matching(stretches.table, f"({condition}\n) is null")
    kept = stretches[np.union1d(matching(stretches.table, condition), undecided[inherits[undecided]])]
    kept.condition = condition
    return kept.after(f"where {condition}")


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
