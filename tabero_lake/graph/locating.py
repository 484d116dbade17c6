"""The nodes nearest to given points, and how well a graph locates its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tabero_lake.episodes.features import given_features
from tabero_lake.errors import Unsupported, UsageError, unknown_name
from tabero_lake.neighbours.exact import NONE, nearest
from tabero_lake.neighbours.recall import brute_force, distances_to

if TYPE_CHECKING:
    from tabero_lake.graph.contents import Contents

PHASE_TOLERANCE, POSE_TOLERANCE = 0.05, 0.10

_BLOCK_NODES = 2**18
# Measured: fewer queries than this do not repay the preparations of the pruned search.
_PRUNE_FROM = 500


def as_points(graph: Contents, given: Any) -> np.ndarray:
    """A row for each query, in the space of the graph's neighbours."""
    widths = graph.embedding.widths if graph.embedding else {"q": graph.nodes.source("q").shape[1]}
    arrays = given if isinstance(given, Mapping) else {next(iter(widths)): given}
    if set(arrays) != set(widths):
        raise UsageError(f"this graph locates by a dict with an array for each of {list(widths)}")
    parts = []
    for name, width in widths.items():
        values = np.asarray(arrays[name])
        values = values.reshape(-1, 1) if width == 1 and values.ndim < 2 else np.atleast_2d(values)
        parts.append(given_features(name, values) if len(values) else np.empty((0, width)))
        if parts[-1].shape[1] != width:
            raise UsageError(f"{name} must have a row of {width} values for each query; found {values.shape}")
    if len({len(part) for part in parts}) > 1:
        raise UsageError(f"the arrays must have equally many rows; found {[len(part) for part in parts]}")
    return graph.embedding(parts) if graph.embedding else parts[0]


def numbers(what: str, given: Any, count: int, least: int = 0) -> np.ndarray:
    """Whole numbers below `count`, in any shape."""
    values = np.asarray(given)
    if values.size and (values.dtype.kind not in "iu" or values.min() < least or values.max() >= count):
        raise UsageError(f"{what} must be whole numbers from {least} to {count - 1}; found {given!r:.60}")
    return values.astype(np.int64)


def for_each_query(what: str, values: np.ndarray, queries: int) -> np.ndarray:
    if values.shape not in ((), (queries,)):
        raise UsageError(
            f"{what} must be one value, or one for each of the {queries} queries; found {values.shape}"
        )
    return np.broadcast_to(values, queries)


def grips(given: Any) -> np.ndarray:
    values = np.asarray(given)
    if values.dtype.kind not in "biuf" or not np.isin(values, (0, 1)).all():
        raise UsageError(
            f"grip must be 1 for closed or 0 for open, as `grip_flag` gives it; found {given!r:.60}"
        )
    return values.astype(np.int64)


def allowed_demos(graph: Contents, task: Any, demo: Any) -> np.ndarray:
    """A mask over the demos."""
    nodes = graph.nodes
    allowed = np.ones(len(nodes.demo_ptr) - 1, bool)
    if demo is not None:
        allowed &= np.isin(np.arange(len(allowed)), numbers("demo", demo, len(allowed)))
    if task is not None:
        names = nodes.task_names
        wanted: list[Any] = []
        for each in task if isinstance(task, Iterable) and not isinstance(task, str) else [task]:
            if isinstance(each, str) and each not in names:
                raise UsageError(unknown_name("task", each, names.tolist()))
            wanted += np.flatnonzero(names == each).tolist() if isinstance(each, str) else [each]
        allowed &= np.isin(nodes.take("task_id", nodes.demo_ptr[:-1]), numbers("task", wanted, len(names)))
    return allowed


def search(
    graph: Contents, queries: np.ndarray, k: int, grip: np.ndarray, allowed: np.ndarray, excluded: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Exact, block by block of nodes. `grip` and `excluded` have a value for each query, or NONE."""
    nodes, name = graph.nodes, "embedding" if graph.embedding else "q"
    best, distances = np.full((len(queries), k), NONE, np.int64), np.full((len(queries), k), np.inf)
    demos = np.flatnonzero(allowed)
    first, end = nodes.demo_ptr[[demos[0], demos[-1] + 1]].tolist() if len(demos) else (0, 0)
    for start in range(first, end, _BLOCK_NODES):
        block = start, min(start + _BLOCK_NODES, end)
        points, owner, closed = (nodes.rows(column, *block) for column in (name, "owner", "grip"))
        for state in np.unique(grip):
            rows = np.flatnonzero(grip == state)
            among = np.flatnonzero(allowed[owner] & ((closed == state) | (state == NONE)))
            if len(among):
                candidates = points[among]
                found = _nearest(candidates, owner[among], queries[rows], excluded[rows], min(k, len(among)))
                offered = np.hstack([best[rows], np.where(found == NONE, NONE, start + among[found])])
                apart = np.hstack([distances[rows], distances_to(candidates, queries[rows], found)])
                order = np.lexsort((offered, apart))[:, :k]
                best[rows], distances[rows] = (
                    np.take_along_axis(each, order, 1) for each in (offered, apart)
                )
    return best, distances


def _nearest(
    points: np.ndarray, labels: np.ndarray, queries: np.ndarray, query_labels: np.ndarray, k: int
) -> np.ndarray:
    if len(queries) < _PRUNE_FROM:
        return brute_force(points, labels, queries, query_labels, k)
    # The pruned search takes queries and candidates as rows of one table, ordered by label.
    both = np.append(labels, query_labels)
    order = np.argsort(both, kind="stable")
    asking, among = np.flatnonzero(order >= len(points)), np.flatnonzero(order < len(points))
    answers = nearest(np.vstack([points, queries])[order], both[order], k, asking, among)
    found = np.empty_like(answers)
    found[order[asking] - len(points)] = np.where(answers == NONE, NONE, order[answers])
    return found


def score(graph: Contents, within_task: bool, sample: int, seed: int) -> dict[str, Any]:
    nodes = graph.nodes
    if not nodes.source("q").shape[1]:
        raise Unsupported("the score compares joints, and the episodes of this graph have none")
    asked = np.sort(np.random.default_rng(seed).choice(len(nodes), min(sample, len(nodes)), replace=False))
    points, grip, owner, task = (
        nodes.take(name, asked)
        for name in ("embedding" if graph.embedding else "q", "grip", "owner", "task_id")
    )
    grip = np.full(len(asked), NONE) if graph.record.get("one_pool") else grip.astype(np.int64)
    found = np.empty(len(asked), np.int64)
    for only in np.unique(task).tolist() if within_task else [None]:
        rows = slice(None) if only is None else task == only
        allowed = allowed_demos(graph, only, None)
        found[rows] = search(graph, points[rows], 1, grip[rows], allowed, owner[rows])[0][:, 0]

    phase, pose = (
        np.subtract(nodes.take(name, np.maximum(found, 0)), nodes.take(name, asked), dtype=np.float64)
        for name in ("phase", "q")
    )
    # The stored phases are single floats, so exactly 0.05 apart may read as a little more.
    phase_right = (found != NONE) & (np.abs(phase) <= PHASE_TOLERANCE + 1e-7)
    pose_right = (found != NONE) & (np.linalg.norm(pose, axis=1) <= POSE_TOLERANCE)
    right = phase_right & pose_right
    asked_of, right_of = np.bincount(task), np.bincount(task, right)
    return {
        "nodes": len(asked),
        "right": float(right.mean()),
        "phase_right": float(phase_right.mean()),
        "pose_right": float(pose_right.mean()),
        "tasks": [
            {"task": str(name), "nodes": int(count), "right": float(hits / count)}
            for name, count, hits in zip(nodes.task_names, asked_of, right_of, strict=False)
            if count
        ],
    }
