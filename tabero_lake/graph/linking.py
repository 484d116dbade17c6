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
from tabero_lake.neighbours.approx import approximate, is_faster, is_possible
from tabero_lake.neighbours.compiling import announce_compilation
from tabero_lake.neighbours.exact import NONE, nearest, one_thread
from tabero_lake.neighbours.recall import count_hits
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store.scratch import Spill, Spilled, spilling

_NODES_PER_TASK = 8_000


class Linked(NamedTuple):
    """A pool's edges by block of nodes, and how well it was searched."""

    rel: int
    edges: dict[int, PoolEdges]
    method: str
    sampled: int
    hits: int
    wanted: int


class _Divided(NamedTuple):
    """A pool that waits for its parts. Those number its `searched` rows, which are all but the twins."""

    plan: Plan
    approx: bool
    pool: list[Spilled]
    settled: Spilled
    searched: Spilled
    parts: list[tuple[Spilled, Spilled]]


class _Answer(NamedTuple):
    rows: Spilled
    found: Spilled
    approx: bool


def link(stored: Stored, design: Design, scratch: Location, runner: Runner) -> list[Linked]:
    plans = plan_pools(stored, design, runner)
    groups = batches(plans, [plan.size for plan in plans], _NODES_PER_TASK)
    # Largest first, so that no worker is left alone with a long task at the end.
    groups.sort(key=lambda group: -max(plan.size for plan in group))
    results = [
        each
        for some in runner.map(partial(_start, stored, design, scratch), groups, "Linking")
        for each in some
    ]
    divided = [result for result in results if isinstance(result, _Divided)]
    if any(pool.approx for pool in divided):
        announce_compilation(runner)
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
    wanted = design.knn == "approx" or (design.knn == "auto" and is_faster(*points.shape))
    approx = wanted and is_possible(len(points), plan.k)
    parts = divide(points, labels, plan.k, np.random.default_rng([design.seed, plan.rel, plan.key]), approx)
    if approx or len(parts) > 1:
        places = [(spill(own), spill(among)) for own, among in parts]
        return _Divided(plan, approx, [spill(array) for array in pool], spill(found), spill(searched), places)
    _fill(found, searched, _renumbered(nearest(points, labels, plan.k), searched))
    return _finish(plan, pool, found, "exact", design, spill)


def _search_part(design: Design, scratch: Location, task: tuple[_Divided, int]) -> _Answer:
    divided, number = task
    plan, searched = divided.plan, divided.searched.read()
    _, points, labels, _ = (array.read() for array in divided.pool)
    points, labels = points[searched], labels[searched]
    own, among = (array.read() for array in divided.parts[number])
    found, rng = np.full((len(own), plan.k), NONE, np.int32), [design.seed, plan.rel, plan.key, number]
    with one_thread(), spilling(scratch / f"part-{plan.rel}-{plan.key}-{number}") as spill:
        near = (
            approximate(points[among], labels[among], plan.k, np.random.default_rng(rng))
            if divided.approx
            else None
        )
        if near is not None:
            found = _renumbered(near[among.searchsorted(own)], among)
        # All of them if the search is exact or its recall fell short; else those that met too few neighbours.
        if len(short := np.flatnonzero(found[:, -1] == NONE)):
            found[short] = nearest(points, labels, plan.k, own[short])
        return _Answer(spill(searched[own]), spill(_renumbered(found, searched)), near is not None)


def _join_parts(design: Design, scratch: Location, task: tuple[_Divided, list[_Answer]]) -> Linked:
    divided, answers = task
    plan, found = divided.plan, divided.settled.read().copy()
    for answer in answers:
        _fill(found, answer.rows.read(), answer.found.read())
    method = "approx" if any(answer.approx for answer in answers) else "exact"
    with one_thread(), spilling(scratch / f"joined-{plan.rel}-{plan.key}") as spill:
        return _finish(plan, Pool(*(array.read() for array in divided.pool)), found, method, design, spill)


def _finish(plan: Plan, pool: Pool, found: np.ndarray, method: str, design: Design, spill: Spill) -> Linked:
    hits, wanted = count_hits(pool.points, pool.labels, found, pool.sample)
    edges = pool_edges(plan.rel, pool, found, design.constants.kernel_bw, spill)
    return Linked(plan.rel, edges, method, len(pool.sample), hits, wanted)


def _fill(found: np.ndarray, rows: np.ndarray, answers: np.ndarray) -> None:
    """Twins that stayed as candidates keep the neighbours that they have."""
    unsettled = found[rows, 0] == NONE
    found[rows[unsettled]] = answers[unsettled]


def _renumbered(found: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return np.where(found == NONE, NONE, numbers[found]).astype(np.int32)
