"""The `sibling` and `align` relations, searched pool by pool on Dask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from tabero_lake.graph.approx import approximate
from tabero_lake.graph.constants import ALIGN, SIBLING, Constants
from tabero_lake.graph.exact import NONE, nearest
from tabero_lake.graph.nodes import NodeTable, phase_bins
from tabero_lake.graph.recall import count_hits
from tabero_lake.runtime.cluster import Runner, batches

METHODS = ("auto", "exact", "approx")
# The pool size from which pynndescent wins even though it must compile first (100 s), extrapolated from
# sibling pools of 224,000 nodes (exact 14 s, approx 10 s) and 672,000 (94 s, 38 s). It gains less on an align
# pool, but those come twenty at a time. Whether it is already compiled must not count, or the same seed would
# give different graphs.
APPROX_FROM = 900_000

_RECALL_SAMPLE = 1000
_NODES_PER_TASK = 8_000
_EDGES_AT_ONCE = 2**16


@dataclass(frozen=True)
class Pool:
    """Nodes that may be neighbours, if their labels differ. Recall is measured on the `sample` rows."""

    rel: int
    number: int
    k: int
    nodes: np.ndarray
    points: np.ndarray
    labels: np.ndarray
    sample: np.ndarray

    @property
    def fewest_edges(self) -> int:
        """The edges before symmetrisation."""
        _, sizes = np.unique(self.labels, return_counts=True)
        return int(sizes @ np.minimum(self.k, len(self.nodes) - sizes))


@dataclass(frozen=True)
class PoolEdges:
    """A pool's symmetrised edges in order of `dst` and `src`, and how many labels each node reaches."""

    pool_nodes: np.ndarray
    degree: np.ndarray
    src: np.ndarray
    w: np.ndarray
    reached: np.ndarray
    reachable: int
    method: str
    sampled: int
    hits: int
    wanted: int


def make_pools(nodes: NodeTable, constants: Constants, seed: int) -> list[Pool]:
    """The pools of both relations, without those that allow no edge."""
    rules = [
        (SIBLING, constants.k_sibling, nodes.task_id.astype(np.int64), nodes.owner),
        (ALIGN, constants.k_align, phase_bins(nodes, constants.nbins_align), nodes.task_id),
    ]
    sampled = np.random.default_rng(seed).permutation(len(nodes)) < _RECALL_SAMPLE
    pools = []
    for rel, k, group, labels in rules:
        keys = 2 * group + nodes.grip
        order = np.argsort(keys, kind="stable").astype(np.int32)
        for number, members in enumerate(np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)):
            if k and labels[members[0]] != labels[members[-1]]:
                sample = np.flatnonzero(sampled[members])
                most = min(k, len(members) - 1)
                pools.append(Pool(rel, number, most, members, nodes.q[members], labels[members], sample))
    return pools


def search_pools(
    pools: Sequence[Pool], runner: Runner, method: str, seed: int, bandwidth: float
) -> dict[int, list[PoolEdges]]:
    # Largest first, so that no worker is left alone with a long task at the end.
    ordered = sorted(pools, key=lambda pool: -len(pool.nodes))
    tasks = batches(ordered, [len(pool.nodes) for pool in ordered], _NODES_PER_TASK)
    search = partial(_search_batch, method=method, seed=seed, bandwidth=bandwidth)
    results = [edges for batch in runner.map(search, tasks, label="Linking") for edges in batch]
    by_relation: dict[int, list[PoolEdges]] = {SIBLING: [], ALIGN: []}
    for pool, edges in zip(ordered, results, strict=True):
        by_relation[pool.rel].append(edges)
    return by_relation


def describe_search(results: Sequence[PoolEdges]) -> dict[str, Any]:
    """How one relation was searched, and its recall on the sampled nodes."""
    pools = {method: sum(edges.method == method for edges in results) for method in ("exact", "approx")}
    used = [method for method, count in pools.items() if count]
    wanted = sum(edges.wanted for edges in results)
    return {
        "method": "mixed" if len(used) > 1 else next(iter(used), None),
        "pools": pools,
        "recall": sum(edges.hits for edges in results) / wanted if wanted else None,
        "sampled_nodes": sum(edges.sampled for edges in results),
    }


def kernel_weights(q: np.ndarray, src: np.ndarray, dst: np.ndarray, bandwidth: float) -> np.ndarray:
    weights = np.empty(len(src), np.float32)
    for start in range(0, len(src), _EDGES_AT_ONCE):
        block = slice(start, start + _EDGES_AT_ONCE)
        offsets = q.take(src[block], axis=0) - q.take(dst[block], axis=0)
        squared = np.einsum("ij,ij->i", offsets, offsets).astype(np.float64)
        weights[block] = np.exp(squared / bandwidth / (-2 * bandwidth))
    return weights


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _search_batch(pools: Sequence[Pool], method: str, seed: int, bandwidth: float) -> list[PoolEdges]:
    # The products are too small to share among threads, and one thread always rounds the same way.
    with _thread_pools().limit(limits=1, user_api="blas"):
        return [_search(pool, method, seed, bandwidth) for pool in pools]


def _search(pool: Pool, method: str, seed: int, bandwidth: float) -> PoolEdges:
    found = None
    if method == "approx" or (method == "auto" and len(pool.nodes) >= APPROX_FROM):
        rng = np.random.default_rng([seed, pool.rel, pool.number])
        found = approximate(pool.points, pool.labels, pool.k, rng)
    used = "exact" if found is None else "approx"
    if found is None:
        found = nearest(pool.points, pool.labels, pool.k)
    hits, wanted = count_hits(pool.points, pool.labels, found, pool.sample)

    dst, src = _symmetrise(found)
    # Labels ascend with `src`, so each new label of a node starts a run.
    starts_run = (np.diff(dst, prepend=-1) != 0) | (np.diff(pool.labels[src], prepend=-1) != 0)
    return PoolEdges(
        pool_nodes=pool.nodes,
        degree=np.bincount(dst, minlength=len(found)).astype(np.int32),
        src=pool.nodes[src],
        w=kernel_weights(pool.points, src, dst, bandwidth),
        reached=np.bincount(dst[starts_run], minlength=len(found)).astype(np.int32),
        reachable=int(np.count_nonzero(np.diff(pool.labels))),
        method=used,
        sampled=len(pool.sample),
        hits=hits,
        wanted=wanted,
    )


def _symmetrise(found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both directions of every pair, once each and sorted."""
    rows, ranks = np.nonzero(found != NONE)
    others = found[rows, ranks].astype(np.int64)
    pairs = np.sort(np.concatenate([rows << 32 | others, others << 32 | rows]))
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    return pairs >> 32, pairs & 0xFFFFFFFF
