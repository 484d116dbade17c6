"""Finds the audited episodes, in any collection, whose motion a new one nearly repeats or holds."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tabero_lake.audit.findings import AUDIT, Fingerprint
from tabero_lake.model.columns import DIGEST
from tabero_lake.neighbours.copies import Match, Sketch, is_copy, sketch, suggested
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.store.episode import StoredEpisode, read_together

if TYPE_CHECKING:
    import pandas as pd

    from tabero_lake.episodes.tracks import Tracks
    from tabero_lake.store.job import Job

_FRAMES_PER_TASK = 250_000  # only narrow fields are read
_MOST_LINKS = 16


class _Motion(NamedTuple):
    episode: StoredEpisode
    path: str
    digest: str
    new: bool


def with_near_links(job: Job, selection: Tracks, rows: pd.DataFrame) -> tuple[pd.DataFrame, list[int]]:
    """The rows, in which each whole episode names the motions that are near its own, and those that changed."""
    prints = {at: Fingerprint(*json.loads(text)) for at, text in rows[DIGEST].dropna().items()}
    new = {at: own for at, own in prints.items() if own.near is None and not selection.views[at]}
    if not new:
        return rows, []
    audited = (
        (job.snapshot(name).episodes[index], Fingerprint(*json.loads(text)), False)
        for name in job.state.collections
        if (table := job.results(name, AUDIT)) is not None and DIGEST in table
        for index, text in table[DIGEST].dropna().items()
    )
    links: dict[str, set[str]] = defaultdict(set)
    for motions in _comparable(
        chain(((selection[at].stored, own, True) for at, own in new.items()), audited)
    ):
        for part, whole in _copies(selection.runner, motions):
            links[part.digest].add(whole.digest)
            links[whole.digest].add(part.digest)
    rows = rows.copy()
    rows.loc[list(new), DIGEST] = [
        json.dumps(own._replace(near=sorted(links[own.digest])[:_MOST_LINKS])) for at, own in new.items()
    ]
    return rows, list(new)


def _comparable(episodes: Iterable[tuple[StoredEpisode, Fingerprint, bool]]) -> Iterator[list[_Motion]]:
    """One of each distinct motion, by signal and shape. Recorded values are compared, as they are read fastest."""
    found: dict[object, dict[str, _Motion]] = defaultdict(dict)
    for episode, own, new in episodes:
        field = episode.fields.get(own.field or "")
        if field and field.per_frame and field.nbytes and field.dtype.kind in "biuf":
            kind = own.digest.partition("(")[0], field.shape[1:]
            found[kind].setdefault(own.digest, _Motion(episode, field.path, own.digest, new))
    return (list(each.values()) for each in found.values() if len(each) > 1 and next(iter(each.values())).new)


def _copies(runner: Runner, motions: list[_Motion]) -> list[tuple[_Motion, _Motion]]:
    """Each part with its whole. One of the two is new."""
    runs = batches(motions, (each.episode.num_frames for each in motions), _FRAMES_PER_TASK)
    sketches = list(chain(*runner.map(_sketches, runs, "Sketching")))
    of_new = [own if motion.new else None for own, motion in zip(sketches, motions, strict=True)]
    tasks = [(sketches if run[0].new else of_new, run) for run in runs]
    pairs = [
        (motions[part], run[whole], start, sketches[part])
        for run, matches in zip(runs, runner.map(_suggested, tasks, "Comparing"), strict=True)
        for part, whole, start in matches
        if motions[part] is not run[whole]
    ]
    frames = (2 * whole.episode.num_frames for _, whole, *_ in pairs)
    return runner.in_batches(_confirmed, pairs, _FRAMES_PER_TASK, "Confirming", frames)


def _read(motions: Iterable[_Motion]) -> list[np.ndarray]:
    found = read_together((each.episode, each.path) for each in motions)
    return [each.reshape(len(each), -1).astype(np.float64) for each in found if each is not None]


def _sketches(run: list[_Motion]) -> list[Sketch | None]:
    return list(map(sketch, _read(run)))


def _suggested(task: tuple[list[Sketch | None], list[_Motion]]) -> list[Match]:
    return list(suggested(task[0], _read(task[1])))


def _confirmed(pairs: list[tuple[_Motion, _Motion, int, Sketch | None]]) -> list[tuple[_Motion, _Motion]]:
    values = iter(_read(motion for pair in pairs for motion in pair[:2]))
    return [
        (part, whole)
        for (part, whole, start, own), ours, theirs in zip(pairs, values, values, strict=True)
        if own and is_copy(ours, theirs, start, own.tolerance)
    ]
