"""Exact statistics of a selection, as it is viewed."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from tabero_lake.episodes import softvtbench, standard
from tabero_lake.episodes.columns import Column, Feature, Rows
from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.selection import Selection
from tabero_lake.episodes.spills import Spill, Spiller, gather
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.physics.statistics import Statistics
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.training.batches import described, labels_of
from tabero_lake.training.conventions import warn_of_conventions
from tabero_lake.training.pictures import is_camera
from tabero_lake.training.relative import Relative, column_labels
from tabero_lake.training.timeline import Timeline

Read = Callable[[Episode], Column]
_TASK_BYTES = 32 * 2**20
_OPENPI = ("mean", "std", "q01", "q99")


def statistics(
    selection: Selection, names: str | Iterable[str] = ("signal.state", "signal.action")
) -> dict[str, Statistics]:
    """For each name, the exact min, max, mean, std, quantiles and count of each column, over all frames."""
    timeline, found = Timeline(selection), {}
    timeline.one_rate()
    for name in [names] if isinstance(names, str) else names:
        if is_camera(timeline, name):
            raise UsageError(f"{name} is a camera, and statistics are of numbers")
        found[name] = statistics_of(timeline, name, partial(_labelled, name))
    warn_of_conventions([timeline], found)
    return found


def openpi_statistics(
    selection: Selection,
    *,
    horizon: int = 50,
    layout: str = "standard",
    align: str = "recorded",
    relative: bool = False,
    vision_only: bool = False,
    gripper_action: str | None = None,
) -> dict[str, Statistics]:
    """What openpi's `compute_norm_stats.py` finds in the LeRobot export with these options."""
    timeline = Timeline(selection)
    timeline.one_rate()
    binary = (gripper_action or ("binary" if vision_only else "measured")) == "binary"
    both = partial(_state_and_actions, layout, align, binary, vision_only)
    found = {
        "state": statistics_of(timeline, "state", partial(_state, both)),
        "actions": statistics_of(timeline, "actions", partial(_chunks, both, horizon, relative), horizon),
    }
    if layout == "softvtbench" and not vision_only:
        found["tactile_prefix"] = statistics_of(
            timeline, "tactile_prefix", partial(_tactile_prefix, align), 3
        )
    warn_of_conventions([timeline], ("signal.state", "signal.action"))
    return {key: {name: one[name] for name in _OPENPI} for key, one in found.items()}


def statistics_of(timeline: Timeline, key: str, read: Read, rows_per_frame: int = 1) -> Statistics:
    """Over the rows that `read` gives. Columns with names draw a warning when they are nearly constant."""
    first = timeline.episode(0)
    column = read(first)
    if column.values.dtype.kind not in "biuf" or not np.prod(column.values.shape[1:]):
        raise UsageError(
            f"{key} holds {column.values.dtype} {column.values.shape[1:]}, and statistics are of numbers"
        )
    features = {key: replace(column.feature, dtype="float64")}
    runner = timeline.selection.runner
    spills: list[Spill] = []
    tasks = batches(
        range(len(timeline)), timeline.frames * rows_per_frame * features[key].nbytes, _TASK_BYTES
    )
    spill = partial(_spill, key, features[key], first.label, read)
    # Workers hand their spills back, a few at a time, since a lake that is trained on is often read-only.
    with tempfile.TemporaryDirectory(prefix="tabero-lake-") as folder:
        for wave in batches(tasks, [1] * len(tasks), 2 * runner.workers):
            episodes = [[timeline.episode(place) for place in task] for task in wave]
            for rows, data in runner.map(spill, episodes, "Statistics"):
                if rows:
                    spills.append(Spill(Location(folder) / str(len(spills)), rows))
                    spills[-1].file.write(data)
        if not spills:
            raise Unsupported(f"the offsets of {key} lie outside every episode, so it has no statistics")
        return gather(Runner(workers=1), features, spills)[key]


def _spill(key: str, expected: Feature, model: str, read: Read, episodes: list[Episode]) -> tuple[int, bytes]:
    spiller, rows, file = Spiller({key: expected}), 0, io.BytesIO()
    for episode in episodes:
        column = read(episode)
        if (found := replace(column.feature, dtype="float64")) != expected:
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
    return f"{feature.shape} {feature.meaning}".strip()


def _labelled(name: str, episode: Episode) -> Column:
    field, values = described(episode, name)
    if not field.per_frame:
        raise UsageError(f"{episode.label}: {name} does not have a row for each frame")
    names = (labels_of(field) or tuple(map(str, range(field.shape[1])))) if len(field.shape) == 2 else None
    return Column(values, f"{field.meaning.description} {field.meaning.units}", names)


def _state_and_actions(
    layout: str, align: str, binary: bool, vision_only: bool, episode: Episode
) -> tuple[Column, Column]:
    signals = episode.signals
    rows = Rows.of(signals, episode.num_frames, align)
    if layout == "softvtbench":
        found = softvtbench.state_and_actions(episode, signals, rows, binary)
        return found["state"], found["actions"]
    action = standard.action(episode, signals, rows)[0]
    return standard.state(episode, signals, rows)[0], action.without("force") if vision_only else action


def _state(both: Callable[[Episode], tuple[Column, Column]], episode: Episode) -> Column:
    return both(episode)[0]


def _chunks(
    both: Callable[[Episode], tuple[Column, Column]], horizon: int, relative: bool, episode: Episode
) -> Column:
    """All rows of all chunks. LeRobot pads them with the last action, and openpi counts the padding too."""
    state, actions = both(episode)
    frames = len(actions.values)
    chunks = actions.values[np.minimum(np.arange(frames)[:, None] + np.arange(horizon), frames - 1)]
    if relative:
        if any(part.relative for part in actions.parts):
            raise Unsupported("the action holds deltas, which are relative already; leave out --relative")
        targets, present = (column_labels(each.parts, each.names or ()) for each in (actions, state))
        rule = Relative.of("the action", targets, "the state", present, "base")
        # Plainly, as openpi will, even where the two lie on different branches of a rotation.
        for own, other in (rule.plain, *rule.poses):
            chunks[..., own] -= state.values[:, None, other]
    return replace(actions, values=chunks.reshape(frames * horizon, -1))


def _tactile_prefix(align: str, episode: Episode) -> Column:
    """The fork flattens each frame of the marker history, and pools them."""
    signals = episode.signals
    history = softvtbench.marker_history(signals, Rows.of(signals, episode.num_frames, align)).values
    return Column(history.reshape(-1, history[0, 0].size))
