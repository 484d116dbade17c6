"""Builds a graph from selected episodes, and reports those that cannot be part of it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes.agreement import check_names, one_rate
from tabero_lake.episodes.features import has_widths, warn_of
from tabero_lake.errors import Unsupported, warn
from tabero_lake.graph.assembly import Assembly, Demo, Outcome
from tabero_lake.graph.design import Design
from tabero_lake.graph.embedding import fit
from tabero_lake.graph.layout import REVISIONS
from tabero_lake.graph.limits import check_size
from tabero_lake.graph.tasks import group_tasks, suites_of
from tabero_lake.graph.trajectories import common_payload, note_signals, read_trajectory
from tabero_lake.model.bindings import ROW
from tabero_lake.model.robots import PANDA
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track
    from tabero_lake.episodes.tracks import Tracks

_PROMISED_RECALL = 0.95


def build(folder: Location, selection: Tracks, design: Design, runner: Runner) -> set[str]:
    """Returns what it has read, as a stored value notes it."""
    episodes = list(selection)
    tasks = group_tasks(selection, design.task_by)
    frames = np.array([episode.num_frames for episode in episodes], np.int64)
    fewest_nodes = -(-frames // design.constants.coarsen)
    fewest_edges = sum(2 * np.maximum(fewest_nodes - step, 0).sum() for step in design.constants.dilations)
    check_size(tasks=len(tasks), frames=int(frames.sum()), edges=int(fewest_edges))

    (payload,) = runner.map(partial(common_payload, design=design), [selection.examples])
    embedding = None
    if design.on:
        embedding, spread = fit(episodes, design.on, design.dims, design.seed, runner)
        check_names([each for each in selection.examples if has_widths(each, embedding.widths)], design.on)
        if not design.bandwidth_given:
            design = replace(
                design, constants=replace(design.constants, kernel_bw=design.constants.kernel_bw * spread)
            )
    views = any(episode.view for episode in episodes)
    read = partial(read_trajectory, design=design, embedding=embedding, payload=payload, views=views)

    assembly = Assembly(folder, design, runner)
    order = [(number, row) for number, task in enumerate(tasks) for row in task.rows]
    found = assembly.read([Demo(number, int(frames[row]), episodes[row]) for number, row in order], read)
    outcomes = {row: outcome for (_, row), outcome in zip(order, found, strict=True)}
    left_out = _review([(episode, outcomes[row]) for row, episode in enumerate(episodes)])
    one_rate(selection[[row for row, outcome in outcomes.items() if outcome.nodes]])
    kept = [episodes[row] for _, row in order if outcomes[row].nodes]
    assembly.write_nodes(
        [task.name for task in tasks], _origins(kept) | (embedding.arrays if embedding else {})
    )
    (folder / REVISIONS).write(json.dumps([episode.stored.revision for episode in kept]).encode())
    searches = assembly.link()
    assembly.write_edges()

    options: dict[str, Any] = {
        "on": embedding and embedding.record,
        "one_pool": design.one_pool,
        "arm": design.arm,
    }
    options["other_robots"] = sorted({episode.stored.row["robot"] or "unknown" for episode in kept} - {PANDA})
    record = {
        "versions": {name: pinned.pin.version.number for name, pinned in selection.pins.items()},
        "suites": suites_of(selection.table),
        "where": selection.condition,
        "task_by": list(design.task_by),
        "knn": design.knn,
        "seed": design.seed,
        "searches": searches,
        "left_out": left_out,
        **payload._asdict(),
    }
    assembly.finish(record | {name: value for name, value in options.items() if value})
    for name, search in searches.items():
        if search["recall"] is not None and search["recall"] < _PROMISED_RECALL:
            warn(
                f"the search found only {search['recall']:.1%} of the {name} neighbours; --knn exact finds all"
            )
    reads = {ROW + name for name in (*selection.chosen_by, *(design.task_by or ("language",)))}
    for example in selection.examples:
        note_signals(example, design)
        reads |= example.reads
    return reads


def _review(readings: Sequence[tuple[Track, Outcome]]) -> list[dict[str, Any]]:
    """Refuse what cannot be a graph, and warn of the rest. Returns the episodes that are left out."""
    robots = {outcome.joints: episode for episode, outcome in reversed(readings) if outcome.nodes}
    if not robots:
        raise Unsupported(f"no selected episode can be part of a graph. The first: {readings[0][1].note}")
    if len(robots) > 1:
        found = "; ".join(f"{episode.label} has {joints} joints" for joints, episode in robots.items())
        raise Unsupported(
            f"robots with different joint counts cannot share a graph: {found}. Name the collections of one "
            "robot, or choose its episodes with --where"
        )
    warn_of("left out of the graph", [outcome.note for _, outcome in readings if not outcome.nodes])
    return [
        {"collection": episode.collection, "episode_index": episode.index, "reason": outcome.note}
        for episode, outcome in readings
        if not outcome.nodes
    ]


def _origins(episodes: Sequence[Track]) -> dict[str, np.ndarray]:
    return {
        "demo_collection": np.array([episode.collection for episode in episodes], str),
        "demo_episode_index": np.array([episode.index for episode in episodes], np.int64),
        "demo_episode_id": np.array([episode.id for episode in episodes], str),
    }
