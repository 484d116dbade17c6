"""Which nodes may be neighbours: the pools of `sibling` and `align`, found by workers in the stored nodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tabero_lake.graph.constants import ALIGN, SIBLING
from tabero_lake.graph.design import Design
from tabero_lake.graph.limits import check_size
from tabero_lake.graph.nodes import NodeTable, phase_bins
from tabero_lake.runtime.cluster import Runner
from tabero_lake.store.shards import StoredArray

BLOCK_NODES = 2**16
_RECALL_SAMPLE = 1000

Stored = Mapping[str, StoredArray]


class Plan(NamedTuple):
    """A pool before it is read. Its `size` nodes have this `key`, and lie from `start` up to `stop`."""

    rel: int
    key: int
    k: int
    size: int
    start: int
    stop: int


class Pool(NamedTuple):
    """Nodes that may be neighbours, if their labels differ. Recall is measured on the `sample` rows."""

    nodes: np.ndarray
    points: np.ndarray
    labels: np.ndarray
    sample: np.ndarray


def node_blocks(start: int, stop: int) -> list[tuple[int, int]]:
    return [(first, min(first + BLOCK_NODES, stop)) for first in range(start, stop, BLOCK_NODES)]


def plan_pools(stored: Stored, design: Design, runner: Runner) -> list[Plan]:
    """The pools of both relations, without those that allow no edge."""
    blocks = node_blocks(0, stored["owner"].shape[0])
    counts = np.concatenate(runner.map(partial(_count, stored, design), blocks, "Counting"))
    counts = counts[np.lexsort(counts[:, 2::-1].T)]
    plans, fewest_edges = [], 0
    for rows in np.split(counts, np.flatnonzero(np.diff(counts[:, :2], axis=0).any(axis=1)) + 1):
        (rel, key), (labels, sizes, firsts) = rows[0, :2].tolist(), rows[:, 2:5].T
        sizes = np.add.reduceat(sizes, np.flatnonzero(np.diff(labels, prepend=-1)))
        k, size = design.constants.k_sibling if rel == SIBLING else design.constants.k_align, int(sizes.sum())
        if k and len(sizes) > 1:
            plans.append(Plan(rel, key, min(k, size - 1), size, int(firsts.min()), int(rows[:, 5].max()) + 1))
            fewest_edges += int(sizes @ np.minimum(k, size - sizes))
    check_size(edges=fewest_edges)
    return plans


def read_pools(stored: Stored, design: Design, plans: Sequence[Plan]) -> Iterator[Pool]:
    """In one pass over the nodes that they span."""
    total = stored["owner"].shape[0]
    sampled = np.random.default_rng(design.seed).choice(total, min(total, _RECALL_SAMPLE), replace=False)
    pieces: list[list[tuple[np.ndarray, ...]]] = [[] for _ in plans]
    for start, stop in node_blocks(min(plan.start for plan in plans), max(plan.stop for plan in plans)):
        points, rules = stored[design.points].read(start, stop), _rules(stored, design, start, stop)
        for plan, own in zip(plans, pieces, strict=True):
            keys, labels = rules[plan.rel]
            rows = np.flatnonzero(keys == plan.key)
            own.append(((start + rows).astype(np.int32), points[rows], labels[rows]))
    while pieces:
        nodes, points, labels = map(np.concatenate, zip(*pieces.pop(0), strict=True))
        yield Pool(nodes, points, labels, np.flatnonzero(np.isin(nodes, sampled)))


def _rules(stored: Stored, design: Design, start: int, stop: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For each relation, the key of each node's pool, and its label."""
    columns = {name: stored[name].read(start, stop) for name in ("owner", "task_id", "grip", "t_raw")}
    nodes = NodeTable(**columns, raw_ptr=stored["raw_ptr"])
    if design.one_pool:
        return {SIBLING: (np.zeros(stop - start, np.int64), nodes.owner)}
    return {
        SIBLING: (2 * nodes.task_id.astype(np.int64) + nodes.grip, nodes.owner),
        ALIGN: (2 * phase_bins(nodes, design.constants.nbins_align) + nodes.grip, nodes.task_id),
    }


def _count(stored: Stored, design: Design, block: tuple[int, int]) -> np.ndarray:
    """Rows of relation, key and label, with the number of such nodes, the first and the last."""
    rows = []
    for rel, (keys, labels) in _rules(stored, design, *block).items():
        pairs = keys << 32 | labels
        kinds, firsts, sizes = np.unique(pairs, return_index=True, return_counts=True)
        lasts = block[1] - 1 - np.unique(pairs[::-1], return_index=True)[1]
        rows.append(
            [np.full(len(kinds), rel), kinds >> 32, kinds & 0xFFFFFFFF, sizes, block[0] + firsts, lasts]
        )
    return np.hstack(rows).T
