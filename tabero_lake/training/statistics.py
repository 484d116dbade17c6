"""Exact statistics of a selection, as it is viewed."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from tabero_lake.episodes.agreement import check_names, one_rate
from tabero_lake.episodes.columns import Column, Feature, common
from tabero_lake.episodes.spills import Spill, Spiller, gather
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.model.text import names_in
from tabero_lake.physics.statistics import Statistics
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location

Read = Callable[[Track], Column]
_TASK_BYTES = 32 * 2**20


def statistics(selection: Tracks, names: str | Iterable[str]) -> dict[str, Statistics]:
    """See `Selection.statistics`."""
    one_rate(selection.not_empty())
    check_names(selection.examples, names_in(names))
    found = {}
    for name in names_in(names):
        if selection[0].camera(name):
            raise UsageError(f"{name} is a camera, and statistics are of numbers")
        found[name] = statistics_of(selection.runner, list(selection), name, partial(_labelled, name))
    return found


def statistics_of(
    runner: Runner, episodes: list[Track], key: str, read: Read, rows_per_frame: int = 1
) -> Statistics:
    """Over the rows that `read` gives. Columns with names draw a warning when they are nearly constant."""
    first = episodes[0]
    column = read(first)
    if column.values.dtype.kind not in "biuf" or not np.prod(column.values.shape[1:]):
        raise UsageError(
            f"{key} holds {column.values.dtype} {column.values.shape[1:]}, and statistics are of numbers"
        )
    features = {key: replace(column.feature, dtype="float64")}
    spills: list[Spill] = []
    row_bytes = rows_per_frame * features[key].nbytes
    tasks = batches(episodes, (episode.num_frames * row_bytes for episode in episodes), _TASK_BYTES)
    spill = partial(_spill, key, features[key], first.label, read)
    # Workers hand their spills back, a few at a time, since a lake that is trained on is often read-only.
    with tempfile.TemporaryDirectory(prefix="tabero-lake-") as folder:
        for wave in batches(tasks, [1] * len(tasks), 2 * runner.workers):
            for rows, data in runner.map(spill, wave, "Statistics"):
                if rows:
                    spills.append(Spill(Location(folder) / str(len(spills)), rows))
                    spills[-1].file.write(data)
        if not spills:
            raise Unsupported(f"the offsets of {key} lie outside every episode, so it has no statistics")
        return gather(Runner(workers=1), features, spills)[key]


def _spill(key: str, expected: Feature, model: str, read: Read, episodes: list[Track]) -> tuple[int, bytes]:
    spiller, rows, file = Spiller({key: expected}), 0, io.BytesIO()
    for episode in episodes:
        column = read(episode)
        if not common([found := column.feature, expected]):
            raise Unsupported(
                f"{key} is {_summary(expected)} in {model}, and {_summary(found)} in {episode.label}; "
                "select one convention with --where"
            )
        if not np.isfinite(column.values).all():
            raise Unsupported(
                f"{episode.label}: {key} is not finite everywhere, so it has no statistics; "
                "`tabero-lake audit` finds such episodes, and --where leaves them out"
            )
        if len(column.values):
            spiller.add({key: column.values})
            rows += len(column.values)
    if rows:
        spiller.write(file)
    return rows, file.getvalue()


def _summary(feature: Feature) -> str:
    about = feature.about
    return " ".join(
        filter(None, (str(feature.shape), about.description, about.units, about.frame, about.polarity))
    )


def _labelled(name: str, episode: Track) -> Column:
    episode = episode.aligned(True) if episode.kind.traits.no_last_action else episode
    recipe = episode.described(name)
    valued = episode.valued(recipe)
    values = episode.take(recipe, range(max(0, valued.start), valued.stop) or range(0))
    names = (recipe.labels or tuple(map(str, range(values.shape[1])))) if values.ndim == 2 else None
    return Column(values, recipe.meaning.description, names, about=recipe.meaning._replace(timing=""))
