"""The edge set: all relations in one CSR table, sorted by `dst`, `rel` and `src`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tabero_lake.graph.constants import SIBLING, Constants
from tabero_lake.graph.limits import check_size
from tabero_lake.graph.nodes import NodeTable
from tabero_lake.graph.pools import PoolEdges


@dataclass(frozen=True, eq=False, repr=False)
class EdgeSet:
    """The arrays of `g_edges.npz`. The edges into node `i` are rows `indptr[i]:indptr[i + 1]`."""

    src: np.ndarray
    dst: np.ndarray
    rel: np.ndarray
    w: np.ndarray
    indptr: np.ndarray
    log_idf: np.ndarray

    def __len__(self) -> int:
        return len(self.src)

    def __repr__(self) -> str:
        return f"<EdgeSet: {len(self)} edges>"


def temporal_targets(nodes: NodeTable, step: int) -> np.ndarray:
    """The nodes `i` whose demo also holds node `i - step`."""
    source = nodes.t_idx.astype(np.int64) - step
    return np.flatnonzero((source >= 0) & (source < np.diff(nodes.demo_ptr)[nodes.owner]))


def build_edges(
    nodes: NodeTable, constants: Constants, searched: Mapping[int, Sequence[PoolEdges]]
) -> EdgeSet:
    """Count each node's edges first, so that every edge goes straight to its row and none is sorted."""
    targets = {rel: temporal_targets(nodes, step) for rel, step in constants.steps.items()}
    degree = np.zeros(len(nodes), np.int64)
    for dst in targets.values():
        degree[dst] += 1
    for pools in searched.values():
        for pool in pools:
            degree[pool.pool_nodes] += pool.degree
    total = int(degree.sum())
    check_size(edges=total)

    indptr = np.append(0, np.cumsum(degree))
    src, rels, w = np.empty(total, np.int32), np.empty(total, np.int8), np.ones(total, np.float32)
    free = indptr[:-1].copy()
    for rel, dst in targets.items():
        rows = free[dst]
        src[rows], rels[rows] = dst - constants.steps[rel], rel
        free[dst] += 1
    for rel, pools in sorted(searched.items()):
        for pool in pools:
            shift = free[pool.pool_nodes] - (np.cumsum(pool.degree) - pool.degree)
            rows = np.repeat(shift, pool.degree) + np.arange(len(pool.src))
            src[rows], rels[rows], w[rows] = pool.src, rel, pool.w
            free[pool.pool_nodes] += pool.degree

    log_idf = np.zeros(len(nodes), np.float32)
    for pool in searched[SIBLING]:
        log_idf[pool.pool_nodes] = np.log1p(pool.reached / pool.reachable)
    dst = np.repeat(np.arange(len(nodes), dtype=np.int32), degree)
    return EdgeSet(src, dst, rels, w, indptr.astype(np.int32), log_idf)
