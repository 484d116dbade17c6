"""The edge set: all relations in one CSR table, sorted by `dst`, `rel` and `src`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tabero_lake.graph import pools
from tabero_lake.graph.constants import SIBLING, Constants
from tabero_lake.graph.nodes import NodeTable
from tabero_lake.graph.table import Table
from tabero_lake.neighbours.exact import NONE
from tabero_lake.store.scratch import Spill, Spilled

_VALUES_AT_ONCE = 2**19


class EdgeSet(Table):
    """The arrays of `g_edges.npz`. The edges into node `i` are rows `indptr[i]:indptr[i + 1]`."""

    src: np.ndarray
    dst: np.ndarray
    rel: np.ndarray
    w: np.ndarray
    indptr: np.ndarray
    log_idf: np.ndarray

    def __len__(self) -> int:
        return self.source("src").shape[0]

    def __repr__(self) -> str:
        return f"<EdgeSet: {len(self)} edges>"


class PoolEdges(NamedTuple):
    """The edges of a pool into some of its `nodes`, in order of `dst` and `src`."""

    rel: int
    nodes: Spilled
    degree: Spilled
    log_idf: Spilled
    src: Spilled
    w: Spilled


def temporal_targets(nodes: NodeTable, step: int) -> np.ndarray:
    """The nodes `i` whose demo also holds node `i - step`."""
    source = nodes.t_idx.astype(np.int64) - step
    return np.flatnonzero((source >= 0) & (source < np.diff(nodes.demo_ptr)[nodes.owner]))


def kernel_weights(points: np.ndarray, src: np.ndarray, dst: np.ndarray, bandwidth: float) -> np.ndarray:
    weights, step = np.empty(len(src), np.float32), max(1, _VALUES_AT_ONCE // points.shape[1])
    for start in range(0, len(src), step):
        block = slice(start, start + step)
        offsets = points.take(src[block], axis=0) - points.take(dst[block], axis=0)
        squared = np.einsum("ij,ij->i", offsets, offsets).astype(np.float64)
        weights[block] = np.exp(squared / bandwidth / (-2 * bandwidth))
    return weights


def pool_edges(
    rel: int, pool: pools.Pool, found: np.ndarray, bandwidth: float, spill: Spill
) -> dict[int, PoolEdges]:
    """The symmetrised edges to each node's `found` neighbours, by the block of nodes that they enter."""
    dst, src = _symmetrise(found)
    degree = np.bincount(dst, minlength=len(found))
    # Labels ascend with `src`, so each new label of a node starts a run.
    starts_run = (np.diff(dst, prepend=-1) != 0) | (np.diff(pool.labels[src], prepend=-1) != 0)
    reached = np.bincount(dst[starts_run], minlength=len(found))
    log_idf = np.log1p(reached / np.count_nonzero(np.diff(pool.labels))).astype(np.float32)
    by_node = [spill(array) for array in (pool.nodes, degree.astype(np.int32), log_idf)]
    by_edge = [spill(pool.nodes[src]), spill(kernel_weights(pool.points, src, dst, bandwidth))]

    blocks, firsts = np.unique(pool.nodes // pools.BLOCK_NODES, return_index=True)
    bounds = np.append(firsts, len(found))
    spans = zip(
        blocks.tolist(), pairwise(bounds.tolist()), pairwise(dst.searchsorted(bounds).tolist()), strict=True
    )
    return {
        block: PoolEdges(
            rel, *(array.rows(*nodes) for array in by_node), *(array.rows(*edges) for array in by_edge)
        )
        for block, nodes, edges in spans
    }


def _symmetrise(found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both directions of every pair, once each and sorted."""
    rows, ranks = np.nonzero(found != NONE)
    others = found[rows, ranks].astype(np.int64)
    pairs = np.sort(np.concatenate([rows << 32 | others, others << 32 | rows]))
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    return pairs >> 32, pairs & 0xFFFFFFFF


def block_edges(
    stored: pools.Stored, constants: Constants, start: int, stop: int, searched: Sequence[PoolEdges]
) -> EdgeSet:
    """All edges into these nodes, with an `indptr` that starts at 0.

    Each node's edges are counted first, so that every edge goes straight to its row and none is sorted.
    """
    columns = {name: stored[name].read(start, stop) for name in ("t_idx", "owner")}
    nodes = NodeTable(**columns, demo_ptr=stored["demo_ptr"])
    targets = {rel: temporal_targets(nodes, step) for rel, step in constants.steps.items()}
    members = [(pool, pool.nodes.read() - start, pool.degree.read()) for pool in searched]
    degree = np.zeros(stop - start, np.int64)
    for dst in targets.values():
        degree[dst] += 1
    for _, dst, counts in members:
        degree[dst] += counts

    indptr = np.append(0, np.cumsum(degree))
    src, rels, w = (
        np.empty(indptr[-1], np.int32),
        np.empty(indptr[-1], np.int8),
        np.ones(indptr[-1], np.float32),
    )
    free, log_idf = indptr[:-1].copy(), np.zeros(stop - start, np.float32)
    for rel, dst in targets.items():
        rows = free[dst]
        src[rows], rels[rows] = start + dst - constants.steps[rel], rel
        free[dst] += 1
    for pool, dst, counts in sorted(members, key=lambda member: member[0].rel):
        rows = np.repeat(free[dst] - (np.cumsum(counts) - counts), counts) + np.arange(pool.src.shape[0])
        src[rows], rels[rows], w[rows] = pool.src.read(), pool.rel, pool.w.read()
        free[dst] += counts
        if pool.rel == SIBLING:
            log_idf[dst] = pool.log_idf.read()
    dst = np.repeat(np.arange(start, stop, dtype=np.int32), degree)
    return EdgeSet(src=src, dst=dst, rel=rels, w=w, indptr=indptr.astype(np.int32), log_idf=log_idf)
