"""Labelled frame ranges. The label `range_NAME` holds an episode's [start, stop) pairs of recorded frames."""

import json
import re
from typing import Any, TypeVar

import numpy as np

from tabero_lake.episodes.selection import Selection
from tabero_lake.errors import LakeError, UsageError, unknown_name, warn
from tabero_lake.store.labels import RANGE, latest_changes
from tabero_lake.store.results import read_table
from tabero_lake.store.state import HISTORY

Chosen = TypeVar("Chosen", bound=Selection)
Ranges = list[tuple[int, int]]


def parse_ranges(value: Any, frames: int) -> Ranges:
    """From "10:20 40:50", from JSON, or from one pair or several. Those that overlap are joined."""
    text = str(np.asarray(value, object).tolist() if isinstance(value, np.ndarray) else value)
    text = re.sub(r"np\.u?int\d+", "", text)
    numbers = [int(number) for number in re.findall(r"\d{1,12}", text)]
    if not re.fullmatch(r"[\d\s:,;()\[\]]*", re.sub(r"(?<=\d)-(?=\d)", ":", text)) or len(numbers) % 2:
        raise UsageError(f"expected frame ranges such as 10:20 or [[10, 20], [40, 50]]; found {value!r:.60}")
    joined: Ranges = []
    for start, stop in sorted(zip(numbers[::2], numbers[1::2], strict=True)):
        if not start < stop <= frames:
            raise UsageError(f"the episode has {frames} frames, so it has no range {start}:{stop}")
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(stop, joined[-1][1])
        else:
            joined.append((start, stop))
    return joined


def ranges_text(ranges: Ranges) -> str | None:
    """JSON, because a spreadsheet would take 10:20 for a time of day."""
    return json.dumps(ranges) if ranges else None


def during(selection: Chosen, name: str) -> Chosen:
    columns = {
        column.removeprefix(RANGE).lower(): column for column in selection.table if column.startswith(RANGE)
    }
    if (column := columns.get(name.lower().removeprefix(RANGE))) is None:
        raise LakeError(unknown_name("frame range", name, columns))
    labelled = selection[selection.table[column].notna().to_numpy()]
    revisions = _labelled_revisions(labelled, column)
    stretches, changed = [], []
    for place, episode in enumerate(labelled):
        if revisions.get((episode.collection, episode.id)) not in (None, episode.stored.record.revision):
            changed.append(episode.label)
        for bounds in json.loads(episode.row[column]):
            if bounds[1] > episode.stored.num_frames:
                raise LakeError(
                    f"{episode.label} has become too short for its {column} {bounds}; label it again"
                )
            start, stop = np.searchsorted(episode.recorded_frames, bounds).tolist()
            if start < stop:
                stretches.append((place, start, stop))
    if changed:
        warn(
            f"{len(changed)} episodes were changed or restored after their {column} was set, such as {changed[0]}"
        )
    return labelled.stretches(*np.array(stretches, int).reshape(-1, 3).T)


def _labelled_revisions(selection: Selection, column: str) -> dict[tuple[str, str], str]:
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
