"""Builds a graph from selected episodes: read on Dask, coarsen, then link pool by pool on Dask."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from tabero_lake.errors import Unsupported, UsageError, unknown_name, warn
from tabero_lake.graph.constants import ALIGN, SIBLING, Constants, whole_number
from tabero_lake.graph.edges import EdgeSet, build_edges
from tabero_lake.graph.graph import Graph
from tabero_lake.graph.limits import check_size
from tabero_lake.graph.nodes import NodeTable, Trajectory, build_nodes
from tabero_lake.graph.pools import METHODS, describe_search, make_pools, search_pools
from tabero_lake.graph.tasks import Task, group_tasks, one_or_more, suites_of
from tabero_lake.graph.trajectories import read_all
from tabero_lake.runtime.cluster import Runner, batches

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.selection import Selection

_FRAMES_PER_TASK = 40_000


@dataclass(frozen=True)
class Recipe:
    constants: Constants
    knn: str
    seed: int
    task_by: tuple[str, ...]

    @classmethod
    def from_options(
        cls, knn: str, seed: int, task_by: str | Iterable[str] | None, constants: Mapping[str, Any]
    ) -> Recipe:
        if knn not in METHODS:
            raise UsageError(unknown_name("kNN method", str(knn), METHODS))
        known = [field.name for field in fields(Constants)]
        if unknown := [option for option in constants if option not in known]:
            raise UsageError(unknown_name("graph option", unknown[0], known))
        return cls(
            Constants(**constants), knn, whole_number("seed", seed, 0, 2**63 - 1), one_or_more(task_by)
        )


def build(name: str, selection: Selection, versions: dict[str, int], recipe: Recipe, runner: Runner) -> Graph:
    tasks = group_tasks(selection.table, recipe.task_by)
    frames = np.array([episode.num_frames for episode in selection], np.int64)
    fewest_nodes = -(-frames // recipe.constants.coarsen)
    fewest_edges = sum(2 * np.maximum(fewest_nodes - step, 0).sum() for step in recipe.constants.dilations)
    check_size(tasks=len(tasks), frames=int(frames.sum()), edges=int(fewest_edges))

    nodes, kept, left_out = _read_nodes(list(selection), tasks, recipe.constants, runner)
    edges, searches = link(nodes, recipe, runner)
    demos = {
        "collection": np.array([episode.collection for episode in kept], str),
        "episode_index": np.array([episode.index for episode in kept], np.int64),
        "episode_id": np.array([episode.id for episode in kept], str),
    }
    record = {
        "graph_id": _fingerprint(nodes, edges),
        "versions": versions,
        "suites": suites_of(selection.table),
        "where": selection.condition,
        "task_by": list(recipe.task_by),
        "knn": recipe.knn,
        "seed": recipe.seed,
        "searches": searches,
        "left_out": left_out,
    }
    return Graph(name, nodes, edges, recipe.constants, demos, record)


def link(nodes: NodeTable, recipe: Recipe, runner: Runner) -> tuple[EdgeSet, dict[str, Any]]:
    """All edges, and how `sibling` and `align` were searched."""
    pools = make_pools(nodes, recipe.constants, recipe.seed)
    check_size(edges=sum(pool.fewest_edges for pool in pools))
    searched = search_pools(pools, runner, recipe.knn, recipe.seed, recipe.constants.kernel_bw)
    searches = {"sibling": describe_search(searched[SIBLING]), "align": describe_search(searched[ALIGN])}
    return build_edges(nodes, recipe.constants, searched), searches


def _read_nodes(
    episodes: Sequence[Episode], tasks: Sequence[Task], constants: Constants, runner: Runner
) -> tuple[NodeTable, list[Episode], list[dict[str, Any]]]:
    """The node table, the episode of each of its demos, and the episodes left out."""
    groups = batches(episodes, (episode.num_frames for episode in episodes), _FRAMES_PER_TASK)
    read = partial(read_all, threshold=constants.grip_open_thr)
    readings = [reading for group in runner.map(read, groups, label="Reading") for reading in group]
    usable = {row: reading.trajectory for row, reading in enumerate(readings) if reading.trajectory}
    left_out = [
        {"collection": episode.collection, "episode_index": episode.index, "reason": reading.note}
        for episode, reading in zip(episodes, readings, strict=True)
        if not reading.trajectory
    ]
    if not usable:
        raise Unsupported(f"no selected episode can be part of a graph. The first: {readings[0].note}")
    _check_one_robot(episodes, usable)
    check_size(releases=max(int(demo.stage[-1]) for demo in usable.values()))
    _report("left out of the graph", [reading.note for reading in readings if not reading.trajectory])
    _report("taken as always open (grip 0)", [readings[row].note for row in usable if readings[row].note])

    remaining = [Task(task.name, [row for row in task.rows if row in usable]) for task in tasks]
    remaining = [task for task in remaining if task.rows]
    rows = [row for task in remaining for row in task.rows]
    task_ids = [number for number, task in enumerate(remaining) for _ in task.rows]
    names = [task.name for task in remaining]
    nodes = build_nodes([usable[row] for row in rows], task_ids, names, constants.coarsen)
    return nodes, [episodes[row] for row in rows], left_out


def _check_one_robot(episodes: Sequence[Episode], usable: dict[int, Trajectory]) -> None:
    examples: dict[int, Episode] = {}
    for row, demo in usable.items():
        examples.setdefault(demo.q.shape[1], episodes[row])
    if len(examples) > 1:
        found = "; ".join(f"{episode.label} has {joints} joints" for joints, episode in examples.items())
        raise Unsupported(
            f"robots with different joint counts cannot share a graph: {found}. Name the collections of one "
            "robot, or choose its episodes with --where"
        )


def _report(fate: str, notes: Sequence[str], shown: int = 5) -> None:
    if notes:
        lines = [*notes[:shown], *([f"and {len(notes) - shown} more"] if len(notes) > shown else [])]
        subject = "1 episode is" if len(notes) == 1 else f"{len(notes)} episodes are"
        warn("\n  ".join([f"{subject} {fate}:", *lines]))


def _fingerprint(nodes: NodeTable, edges: EdgeSet) -> str:
    """Tells a pair of files from a mixed one. It follows the content, so equal builds are equal files."""
    digest = xxhash.xxh3_128()
    for array in (nodes.q_raw, nodes.t_raw, nodes.grip, nodes.task_id, edges.src, edges.rel, edges.w):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
