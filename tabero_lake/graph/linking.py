"""The search of the pools on Dask. Small ones go several to a task, and a large one is split over many."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.graph.design import Design
from tabero_lake.graph.division import divide, settle_twins
from tabero_lake.graph.edges import PoolEdges, pool_edges
from tabero_lake.graph.pools import Plan, Pool, Stored, plan_pools, read_pools
from tabero_lake.neighbours.approx import Index, approximate, build_index, is_faster
from tabero_lake.neighbours.descent import SPARE_LINKS, announce_compilation, descend
from tabero_lake.neighbours.exact import NONE, nearest, one_thread
from tabero_lake.neighbours.recall import count_hits
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store.scratch import Spill, Spilled, spilling

_NODES_PER_TASK = 8_000
_PROBES = 200
# Above the promised 0.95 by more than the probes' sampling error.
_LEAST_RECALL = 0.97


class Linked(NamedTuple):
    """A pool's edges by block of nodes, and how well it was searched."""

    rel: int
    edges: dict[int, PoolEdges]
    method: str
    sampled: int
    hits: int
    wanted: int


class _Divided(NamedTuple):
    """A pool that waits for its `parts`. Those number its `searched` rows, which are all but the twins."""

    plan: Plan
    pool: list[Spilled]
    settled: Spilled
    searched: Spilled
    parts: list[Spilled]
    cells: tuple[Spilled, Spilled, int] | None


def link(stored: Stored, design: Design, scratch: Location, runner: Runner) -> list[Linked]:
    plans = plan_pools(stored, design, runner)
    if design.knn == "pynndescent":
        announce_compilation(runner)
    groups = batches(plans, [plan.size for plan in plans], _NODES_PER_TASK)
    # Largest first, so that no worker is left alone with a long task at the end.
    groups.sort(key=lambda group: -max(plan.size for plan in group))
    results = [
        each
        for some in runner.map(partial(_start, stored, design, scratch), groups, "Linking")
        for each in some
    ]
    divided = [result for result in results if isinstance(result, _Divided)]
    parts = [(pool, number) for pool in divided for number in range(len(pool.parts))]
    answers = iter(runner.map(partial(_search_part, design, scratch), parts, "Searching"))
    answered = [(pool, [next(answers) for _ in pool.parts]) for pool in divided]
    joined = runner.map(partial(_join_parts, design, scratch), answered, "Joining")
    return [result for result in results if isinstance(result, Linked)] + joined


def describe_search(results: Sequence[Linked]) -> dict[str, Any]:
    """How one relation was searched, and its recall on the sampled nodes."""
    pools = {method: sum(pool.method == method for pool in results) for method in ("exact", "approx")}
    used = [method for method, count in pools.items() if count]
    wanted = sum(pool.wanted for pool in results)
    return {
        "method": "mixed" if len(used) > 1 else next(iter(used), None),
        "pools": pools,
        "recall": sum(pool.hits for pool in results) / wanted if wanted else None,
        "sampled_nodes": sum(pool.sampled for pool in results),
    }


def _start(
    stored: Stored, design: Design, scratch: Location, plans: Sequence[Plan]
) -> list[Linked | _Divided]:
    with one_thread(), spilling(scratch / f"pools-{plans[0].rel}-{plans[0].key}") as spill:
        pools = read_pools(stored, design, plans)
        return [_link_or_divide(plan, pool, design, spill) for plan, pool in zip(plans, pools, strict=True)]


def _link_or_divide(plan: Plan, pool: Pool, design: Design, spill: Spill) -> Linked | _Divided:
    if design.on or design.one_pool:
        found, searched = settle_twins(pool.points, pool.labels, plan.k)
    else:
        found, searched = np.full((plan.size, plan.k), NONE, np.int32), np.arange(plan.size)
    points, labels = pool.points[searched], pool.labels[searched]
    rng, everything = np.random.default_rng([design.seed, plan.rel, plan.key]), np.arange(len(points))
    method = design.knn if len(points) > 2 * (plan.k + SPARE_LINKS) else "exact"
    if method == "auto":
        method = "approx" if is_faster(*points.shape) else "exact"
    index = build_index(points, labels, plan.k, rng) if method == "approx" else None
    near: np.ndarray | None
    if method == "pynndescent":  # which answers for all points at once
        near = descend(points, labels, plan.k, rng)
    elif len(parts := divide(points, everything, rng)) > 1:
        spilled = index and (spill(index.members), spill(index.bounds), index.visits)
        arrays = list(map(spill, pool))
        return _Divided(plan, arrays, spill(found), spill(searched), list(map(spill, parts)), spilled)
    else:
        near = approximate(points, labels, plan.k, everything, index) if index else None
    near, approx = _completed(points, labels, plan.k, everything, near, rng)
    _fill(found, searched, everything, near)
    return _finish(plan, pool, found, approx, design, spill)


def _search_part(design: Design, scratch: Location, task: tuple[_Divided, int]) -> tuple[Spilled, bool]:
    (plan, pool, _, searched, parts, index), number = task
    rows, own = searched.read(), parts[number].read()
    _, points, labels, _ = (array.read() for array in pool)
    points, labels, near = points[rows], labels[rows], None
    rng = np.random.default_rng([design.seed, plan.rel, plan.key, number + 1])
    with one_thread(), spilling(scratch / f"part-{plan.rel}-{plan.key}-{number}") as spill:
        if index:
            near = approximate(points, labels, plan.k, own, Index(index[0].read(), index[1].read(), index[2]))
        near, approx = _completed(points, labels, plan.k, own, near, rng)
        return spill(near), approx


def _completed(
    points: np.ndarray,
    labels: np.ndarray,
    k: int,
    queries: np.ndarray,
    near: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, bool]:
    """The approximate neighbours, `near`, if they are good enough, and else the exact ones; and which it is."""
    if near is not None:
        # A point that met too few legal neighbours must still get those there are.
        if len(short := np.flatnonzero(near[:, -1] == NONE)):
            near[short] = nearest(points, labels, k, queries[short])
        probes = rng.permutation(len(queries))[:_PROBES]
        hits, wanted = count_hits(points, labels, queries[probes], near[probes])
        if hits >= _LEAST_RECALL * wanted:
            return near, True
    return nearest(points, labels, k, queries), False


def _join_parts(
    design: Design, scratch: Location, task: tuple[_Divided, list[tuple[Spilled, bool]]]
) -> Linked:
    (plan, pool, settled, searched, parts, _), answers = task
    found, rows = settled.read().copy(), searched.read()
    for own, (near, _) in zip(parts, answers, strict=True):
        _fill(found, rows, own.read(), near.read())
    approx = any(approx for _, approx in answers)
    with one_thread(), spilling(scratch / f"joined-{plan.rel}-{plan.key}") as spill:
        return _finish(plan, Pool(*(array.read() for array in pool)), found, approx, design, spill)


def _finish(plan: Plan, pool: Pool, found: np.ndarray, approx: bool, design: Design, spill: Spill) -> Linked:
    hits, wanted = count_hits(pool.points, pool.labels, pool.sample, found[pool.sample])
    edges = pool_edges(plan.rel, pool, found, design.constants.kernel_bw, spill)
    return Linked(plan.rel, edges, "approx" if approx else "exact", len(pool.sample), hits, wanted)


def _fill(found: np.ndarray, searched: np.ndarray, queries: np.ndarray, near: np.ndarray) -> None:
    """`queries` and `near` number the `searched` rows. Twins among those keep the neighbours that they have."""
    unsettled = found[searched[queries], 0] == NONE
    found[searched[queries[unsettled]]] = np.where(near == NONE, NONE, searched[near])[unsettled]
