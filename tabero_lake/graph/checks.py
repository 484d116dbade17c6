"""The invariants that a graph must meet to be loaded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tabero_lake.errors import LakeError
from tabero_lake.graph.constants import ALIGN, SIBLING, Constants
from tabero_lake.graph.edges import EdgeSet, kernel_weights, temporal_targets
from tabero_lake.graph.nodes import NodeTable, phase_bins


class InvalidGraph(Exception):
    """A broken invariant, in words that `validating` completes with the file's name."""


@contextmanager
def validating(place: str) -> Iterator[None]:
    try:
        yield
    except InvalidGraph as error:
        raise LakeError(
            f"{place} is not a valid graph: {error}. Build it again with `tabero-lake graph`"
        ) from None


def require(holds: bool | np.bool_ | np.ndarray, fault: str) -> None:
    """`holds` is one truth value, or one for each row."""
    if not np.all(holds):
        raise InvalidGraph(f"{fault} (first at row {np.argwhere(~holds)[0, 0]})" if np.ndim(holds) else fault)


def check_nodes(nodes: NodeTable, coarsen: int) -> None:
    _check_pointers("demo_ptr", nodes.demo_ptr, len(nodes), least=1)
    _check_pointers("raw_ptr", nodes.raw_ptr, len(nodes.q_raw), least=2)
    counts = np.diff(nodes.demo_ptr)
    require(nodes.owner == np.repeat(np.arange(len(counts)), counts), "owner disagrees with demo_ptr")
    first_node = nodes.demo_ptr[nodes.owner]
    require(nodes.t_idx == np.arange(len(nodes)) - first_node, "t_idx is not the node's index in its demo")
    require((nodes.task_id >= 0) & (nodes.task_id < len(nodes.task_names)), "task_id is not in task_names")
    require(nodes.task_id == nodes.task_id[first_node], "task_id changes inside a demo")
    require(nodes.grip <= 1, "grip is neither 0 nor 1")
    require(np.isfinite(nodes.q_raw), "q_raw is not finite")
    _check_coarsening(nodes, coarsen)

    t_frac = nodes.t_idx / np.maximum(counts - 1, 1)[nodes.owner]
    require(_close(nodes.t_frac, t_frac), "t_frac is not t_idx / (nodes in the demo - 1); is it the phase?")
    # Against raw_ptr, because the last node of a demo need not start at phase 1.
    phase = (nodes.t_raw - nodes.raw_ptr[nodes.owner]) / (np.diff(nodes.raw_ptr) - 1)[nodes.owner]
    require(_close(nodes.phase, phase), "phase is not arange(T)/(T-1) at the node's first frame")


def _check_pointers(name: str, pointers: np.ndarray, total: int, least: int) -> None:
    require(
        len(pointers) > 1 and pointers[0] == 0 and pointers[-1] == total, f"{name} must span 0 to {total}"
    )
    require(np.diff(pointers.astype(np.int64)) >= least, f"{name} must rise by at least {least} at each step")


def _check_coarsening(nodes: NodeTable, coarsen: int) -> None:
    members = nodes.n_members
    require((members >= 1) & (members <= coarsen), f"n_members is not from 1 to {coarsen}")
    bounds = np.append(0, members.cumsum(dtype=np.int64))
    require(nodes.t_raw == bounds[:-1], "t_raw disagrees with n_members")
    require(nodes.raw_ptr == bounds[nodes.demo_ptr], "raw_ptr disagrees with n_members")
    goes_on = (nodes.owner[:-1] == nodes.owner[1:]) & (nodes.grip[:-1] == nodes.grip[1:])
    require(~goes_on | (members[:-1] == coarsen), "a node is cut short without a change of grip")
    first, last = nodes.q_raw[bounds[:-1]], nodes.q_raw[bounds[1:] - 1]
    require(nodes.q == first, "q is not q_raw at the node's first frame")
    require(_close(nodes.qdot, last - first), "qdot is not the net displacement q_raw[last] - q_raw[first]")


def check_edges(nodes: NodeTable, edges: EdgeSet, constants: Constants, record: Mapping[str, Any]) -> None:
    """Phase bins and weights can be checked only against the constants that they were built with."""
    constants_recorded, points = bool(record), nodes.embedding if "on" in record else nodes.q
    require(np.isfinite(points), "embedding is not finite")
    _check_pointers("indptr", edges.indptr, len(edges), least=0)
    by_dst = np.repeat(np.arange(len(nodes), dtype=np.int32), np.diff(edges.indptr))
    require(edges.dst == by_dst, "dst is not sorted as indptr says")
    require((edges.src >= 0) & (edges.src < len(nodes)), "src is not a node")
    require(
        np.isin(edges.rel, np.array(list(constants.relations.values()), np.int8)), "rel is not a relation"
    )
    require((edges.w >= 0) & (edges.w <= 1), "w is not from 0 to 1")
    require(np.isfinite(edges.log_idf) & (edges.log_idf >= 0), "log_idf is negative or not finite")
    bins = phase_bins(nodes, constants.nbins_align)

    for name, rel in constants.relations.items():
        rows = np.flatnonzero(edges.rel == rel)
        src, dst = edges.src[rows], edges.dst[rows]
        if rel in constants.steps:
            step = constants.steps[rel]
            complete = np.array_equal(dst, temporal_targets(nodes, step)) and (dst - src == step).all()
            require(complete, f"{name} does not lead from each node i to i{step:+} of the same demo")
            require((edges.w[rows] == 1).all() or not constants_recorded, f"w is not 1 on {name}")
            continue
        same = {"grip": nodes.grip}
        if rel == SIBLING:
            same["task"] = nodes.task_id
        elif constants_recorded:
            same["phase bin"] = bins
        for what, values in () if record.get("one_pool") else same.items():
            require((values[src] == values[dst]).all(), f"{name} joins nodes that differ in {what}")
        what, values = ("task", nodes.task_id) if rel == ALIGN else ("demo", nodes.owner)
        require((values[src] != values[dst]).all(), f"{name} joins nodes of the same {what}")
        forward, backward = _sorted_pairs(dst, src), _sorted_pairs(src, dst)
        require((forward[1:] != forward[:-1]).all(), f"{name} holds an edge twice")
        require(np.array_equal(forward, backward), f"{name} is not symmetric")
        if constants_recorded:
            weights = kernel_weights(points, src, dst, constants.kernel_bw)
            require(_close(edges.w[rows], weights).all(), f"w on {name} is not the kernel of the distance")


def _sorted_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.sort(first.astype(np.int64) << 32 | second)


def _close(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.abs(found - expected) <= 1e-6
