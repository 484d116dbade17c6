"""Scores the tasks whose results do not hold any more, on Dask, ranks their episodes and stores the columns."""

from __future__ import annotations

import json
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from tabero_lake.episodes import values
from tabero_lake.episodes.agreement import described_in
from tabero_lake.episodes.rates import TASK_KEYS
from tabero_lake.errors import Unsupported, UsageError, warn
from tabero_lake.model.agreement import BLURRED_RATE, difference
from tabero_lake.model.bindings import ROW
from tabero_lake.model.columns import DIGEST, QUALITY, RANK, SCORE_COLUMNS
from tabero_lake.model.views import SAME_RATE, START, STOP
from tabero_lake.runtime.cluster import batches
from tabero_lake.scoring import comparing
from tabero_lake.scoring.lag import only_for
from tabero_lake.scoring.ranking import ranked
from tabero_lake.scoring.result import ScoreResult
from tabero_lake.scoring.runs import Run, score_runs
from tabero_lake.scoring.staleness import Company, Stamps, outdated, task_numbers
from tabero_lake.scoring.steps import ACTION, STATE
from tabero_lake.store.checksums import digest
from tabero_lake.store.labels import own_columns
from tabero_lake.store.lineage import READS
from tabero_lake.store.results import COMPUTED_BY, view_key

if TYPE_CHECKING:
    from tabero_lake.episodes.tracks import Tracks
    from tabero_lake.model.fields import Meaning
    from tabero_lake.store.job import Job

SCORE = "score"
# Raise it when a measure changes, and stored scores are computed again.
VERSION = "score-3"
_FRAMES_PER_TASK = 10_000
_FEWEST_REFERENCES = 12  # demos, however long they are
_IDS_PER_COMMAND = 200  # a shell limits the length of an argument
_READ_BY_ALL = {ROW + name for name in (*TASK_KEYS, "fps") if name != "collection"}


def score(job: Job, selection: Tracks) -> ScoreResult:
    types = _free_columns(job) | {DIGEST: "string"}
    function = VERSION if QUALITY in types else f"{VERSION} as {RANK}"
    table, keys = selection.table, _keys(selection)
    tasks = list(table.groupby(task_numbers(table)).indices.values())
    known = values.held(job, selection, SCORE).reindex(columns=[*types, COMPUTED_BY, READS])
    # A stored rank serves only among the very same episodes.
    members = [digest(repr(sorted(keys[at] for at in task)).encode())[:16] for task in tasks]
    noted = [
        json.loads(text)[0] if by == function else None
        for text, by in zip(known[DIGEST], values.made_by(known), strict=True)
    ]
    missing = [
        (task, own) for task, own in zip(tasks, members, strict=True) if {noted[at] for at in task} != {own}
    ]
    fresh = values.signed(_computed(selection, [task for task, _ in missing]), function, [SCORE])
    stamps = {name: Stamps(pinned) for name, pinned in selection.pins.items()}
    for task, own in missing:
        stamp = stamps[table["collection"].iloc[task[0]]].of([keys[at] for at in task], fresh.loc[task])
        fresh.loc[task, DIGEST] = json.dumps(Company(own, len(task), stamp))
    rows = [known.drop(fresh.index), fresh.reindex(columns=known.columns)]
    found = values.concat_rows([each.astype(types) for each in rows]).sort_index()
    for portion in (each for each in selection.portions if each.part.frozen):
        if (
            values.was_frozen_with(portion.part.pins[portion.collection], SCORE)
            and not portion.has(SCORE).all()
        ):
            raise Unsupported(
                f"the set {portion.part.name} was frozen with missing or stale scores, and never changes; score "
                f"{portion.collection}, and freeze again"
            )
    _store(job, selection, found, fresh.index)
    for note, count in found["score_note"].value_counts().head(5).items():
        warn(f"{count} of {len(found)} episodes have no rank: {note}")
    shown = table.filter(["collection", "episode_index", "episode_id", START, STOP, "language", "num_frames"])
    shown = shown.join(found.filter(SCORE_COLUMNS))
    has_rank = shown[RANK].notna().to_numpy()
    counts = len(shown), int(has_rank.sum()), sum(bool(has_rank[task].any()) for task in tasks)
    return ScoreResult(*counts, _corrections(selection, shown), shown)


def _free_columns(job: Job) -> dict[str, str]:
    """The lake may be older than these names. What a user has stored or recorded under one stays as it is."""
    taken = own_columns(job.state)
    for name in job.state.collections:
        taken |= set(map(str.lower, job.snapshot(name).table))
    if clashes := sorted(taken & SCORE_COLUMNS.keys() - {QUALITY}):
        raise UsageError(
            f"the lake has its own column {clashes[0]}, which `score` would hide; remove that first"
        )
    if QUALITY in taken:
        warn(f'the lake keeps its own column {QUALITY}, so the rank is only in {RANK}: where="{RANK} > 0.3"')
    return {name: type_ for name, type_ in SCORE_COLUMNS.items() if name not in taken}


def _keys(selection: Tracks) -> list[str]:
    ids = selection.table["episode_id"].tolist()
    keys = [view_key(id_, view) if view else id_ for id_, view in zip(ids, selection.views, strict=True)]
    if len(set(zip(selection.table["collection"], keys, strict=True))) < len(keys):
        raise UsageError("the selection holds an episode twice, so it would have two ranks")
    return keys


def _computed(selection: Tracks, tasks: list[np.ndarray]) -> pd.DataFrame:
    """A row for each episode of these tasks, by its position."""
    if not tasks:
        return pd.DataFrame()
    aligned = selection.aligning("pre-action")
    pools = _pools(aligned, tasks)
    plans = [plan for pool in pools for plan in _plans(selection, pool)]
    runs = [Run(*([aligned[at] for at in each] for each in plan)) for plan in plans]
    frames = (selection.frames[own].sum() for own, _ in plans)
    scored = selection.runner.in_batches(score_runs, runs, _FRAMES_PER_TASK, "Scoring", frames)
    done = [row for run in scored for row in run]
    positions = [at for own, _ in plans for at in own]
    rows = pd.DataFrame([row for row, _ in done], positions)
    reads = {at: names | _READ_BY_ALL for at, (_, names) in zip(positions, done, strict=True)}
    numbers = pd.Series({at: number for number, pool in enumerate(pools) for at in pool})
    return ranked(rows, numbers).assign(**{READS: values.noted(selection, reads), DIGEST: ""})


def _pools(selection: Tracks, tasks: list[np.ndarray]) -> list[list[int]]:
    """Each task's episodes, apart where their rates, states or actions do not agree."""
    described: dict[int, tuple[list[Meaning], float]] = {}
    for kind in selection.kinds:
        episode = selection[kind[0]]
        try:
            meanings = [meaning for name in (STATE, ACTION) for _, meaning in described_in([episode], name)]
        except Unsupported:
            meanings = []  # each of its episodes gets a note
        described |= dict.fromkeys(
            kind, (meanings, BLURRED_RATE if episode.signals.wall_clock else SAME_RATE)
        )
    rates, pools = selection.table["fps"].to_numpy(float, na_value=0), []

    def agree(first: int, other: int) -> bool:
        (ours, within), (theirs, too) = described[first], described[other]
        if ours is theirs and rates[first] == rates[other]:
            return True
        return len(ours) == len(theirs) and not any(
            difference(one._replace(rate=rates[first]), two._replace(rate=rates[other]), (), min(within, too))
            for one, two in zip(ours, theirs, strict=True)
        )

    for task in tasks:
        own: list[list[int]] = []
        for position in sorted(task.tolist(), key=rates.__getitem__):
            if pool := next((each for each in own if agree(each[0], position)), None):
                pool.append(position)
            else:
                own.append([position])
        pools += own
    return pools


def _plans(selection: Tracks, pool: list[int]) -> list[tuple[list[int], list[int]]]:
    """Runs, each with its reference. That sample follows from their content, and not from their names or order."""
    hashes = [digest(f"{selection[at].stored.record.mark} {selection.views[at]}".encode()) for at in pool]
    pool = [position for _, position in sorted(zip(hashes, pool, strict=True))]
    steps = comparing.REFERENCE_STEPS
    count = max(_FEWEST_REFERENCES, int(np.cumsum(selection.frames[pool]).searchsorted(steps, "right")))
    reference, rest = pool[:count], pool[count:]
    return [(reference, []), *((run, reference) for run in batches(rest, selection.frames[rest], 3 * steps))]


def _store(job: Job, selection: Tracks, rows: pd.DataFrame, new: pd.Index) -> None:
    """A rank among a set's episodes, or among those of an earlier version, is not the collection's."""
    frozen = np.zeros(len(selection), bool)
    for portion in selection.portions:
        frozen[portion.positions] = bool(portion.part.frozen)
    chosen = [each for each in values.targets(job, selection, SCORE, rows[frozen]) if each.owner]
    for each in values.targets(job, selection, SCORE, rows.loc[new.difference(np.flatnonzero(frozen))]):
        if len(kept := each.rows[~outdated(each.rows, job.pinned(each.collection))]):
            chosen.append(each._replace(rows=kept))
    if lost := len(new.difference([at for each in chosen for at in each.rows.index])):
        warn(
            f"the scores of {lost} episodes are not stored: a set keeps those that it was frozen with, and a task "
            "that has changed since it was selected must be selected again"
        )
    if chosen:
        job.commit(partial(values.store, job, chosen=chosen))


def _corrections(selection: Tracks, table: pd.DataFrame) -> tuple[str, ...]:
    """Episodes that need the same share a command."""
    late, commands = table.dropna(subset="score_lag_fix"), []
    corrections = late["score_lag_fix"].map(lambda fix: fix.rpartition(" --where ")[0])
    for command, rows in late.groupby(corrections):
        ids = rows["episode_id"].unique().tolist()
        if len(ids) == selection.pins[rows["collection"].iloc[0]].pin.version.episodes:
            # Unlike a correction of the collection, this also replaces those of single episodes.
            commands.append(f"{command} --where true")
        else:
            commands += [
                only_for(str(command), some) for some in batches(ids, [1] * len(ids), _IDS_PER_COMMAND)
            ]
    return tuple(commands)
