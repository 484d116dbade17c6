"""Assembles a graph's two Zarr groups on the workers. The client holds only a few numbers for each demo.

Workers coarsen runs of demos into scratch files, and then join those into the stored nodes. They search the
pools in these, sort the edges block by block into scratch files, and join those in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash

from tabero_lake.graph import layout
from tabero_lake.graph.constants import ALIGN, SIBLING, Constants
from tabero_lake.graph.design import Design
from tabero_lake.graph.edges import PoolEdges, block_edges
from tabero_lake.graph.limits import check_size
from tabero_lake.graph.linking import describe_search, link
from tabero_lake.graph.nodes import Trajectory, build_nodes
from tabero_lake.graph.pools import Stored, node_blocks
from tabero_lake.graph.table import blocks
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store.groups import GroupWriter
from tabero_lake.store.scratch import Spilled, spilling, write_joined
from tabero_lake.store.shards import StoredArray

_FRAMES_PER_TASK = 40_000

Arrays = dict[str, Spilled]
# Without a trajectory, the text says why the demo is left out. With one, it is a remark or empty.
Read = Callable[[Any], tuple[Trajectory | None, str]]


class Demo(NamedTuple):
    """`source` is what a worker reads it from."""

    task: int
    frames: int
    source: Any


class Outcome(NamedTuple):
    """What reading made of a demo. One that is left out has no nodes."""

    note: str
    nodes: int = 0
    joints: int = 0
    releases: int = 0


class Assembly:
    """Call `read`, `write_nodes`, `link`, `write_edges` and `finish`, in this order."""

    def __init__(self, folder: Location, design: Design, runner: Runner) -> None:
        self._design, self._runner, self._scratch = design, runner, folder / "scratch"
        self._nodes, self._edges = (GroupWriter(folder, group) for group in layout.GROUPS)
        self._kept: list[tuple[Demo, Outcome]] = []
        self._parts: list[tuple[int, Arrays]] = []  # each with its first demo
        self._blocks: list[Arrays] = []
        self.stored: dict[str, StoredArray] = {}

    def read(self, demos: Sequence[Demo], read: Read) -> list[Outcome]:
        """`demos` are in the graph's order."""
        runs = batches(demos, [demo.frames for demo in demos], _FRAMES_PER_TASK)
        coarsen = partial(_coarsen, read, self._design.constants.coarsen, self._scratch)
        results = self._runner.map(coarsen, list(enumerate(runs)), "Reading")
        for run, (outcomes, arrays) in zip(runs, results, strict=True):
            if arrays:
                self._parts.append((len(self._kept), arrays))
            self._kept += [pair for pair in zip(run, outcomes, strict=True) if pair[1].nodes]
        return [outcome for outcomes, _ in results for outcome in outcomes]

    def write_nodes(self, task_names: Sequence[str], others: Mapping[str, np.ndarray]) -> None:
        """Tasks that kept no demo get no number. `others` are small arrays to store beside the nodes."""
        check_size(releases=max(outcome.releases for _, outcome in self._kept))
        tasks, task_ids = np.unique([demo.task for demo, _ in self._kept], return_inverse=True)
        demo_ptr = np.cumsum([0, *(outcome.nodes for _, outcome in self._kept)]).astype(np.int32)
        raw_ptr = np.cumsum([0, *(demo.frames for demo, _ in self._kept)]).astype(np.int32)
        pieces: dict[str, list[Spilled]] = {}
        for first, arrays in self._parts:
            shifts = {"owner": first, "t_raw": int(raw_ptr[first]), "task_id": int(task_ids[first])}
            for name, array in arrays.items():
                pieces.setdefault(name, []).append(array._replace(shift=shifts.get(name, 0)))
        with spilling(self._scratch / "pointers") as spill:
            pieces |= {"demo_ptr": [spill(demo_ptr)], "raw_ptr": [spill(raw_ptr)]}
        self._join(self._nodes, pieces)
        for name, values in {"task_names": np.array(task_names, str)[tasks], **others}.items():
            dims, attrs = layout.description(name)
            self._nodes.add(name, dims, values, attrs)

    def link(self) -> dict[str, Any]:
        """Find and sort all edges. Returns how `sibling` and `align` were searched."""
        linked = link(self.stored, self._design, self._scratch, self._runner)
        spans = node_blocks(0, self.stored["owner"].shape[0])
        entering: list[list[PoolEdges]] = [[] for _ in spans]
        for pool in linked:
            for block, edges in pool.edges.items():
                entering[block].append(edges)
        sort = partial(_sort, self.stored, self._design.constants, self._scratch)
        self._blocks = self._runner.map(sort, list(zip(spans, entering, strict=True)), "Sorting")
        return {
            name: describe_search([pool for pool in linked if pool.rel == rel])
            for name, rel in (("sibling", SIBLING), ("align", ALIGN))
        }

    def write_edges(self) -> None:
        before = np.cumsum([0, *(block["src"].shape[0] for block in self._blocks)]).tolist()
        check_size(edges=before[-1])
        pieces = {name: [block[name] for block in self._blocks] for name in self._blocks[0]}
        pieces["indptr"] = [pieces["indptr"][0].rows(0, 1)] + [
            own.rows(1, own.shape[0])._replace(shift=shift)
            for own, shift in zip(pieces["indptr"], before, strict=False)
        ]
        self._join(self._edges, pieces)

    def finish(self, record: Mapping[str, Any]) -> None:
        self._scratch.remove()
        (identity,) = self._runner.map(_fingerprint, [self.stored])
        scalars = layout.scalars(self._design.constants, {"graph_id": identity, **record})
        for writer, attrs in zip((self._nodes, self._edges), scalars, strict=True):
            writer.finish(attrs)

    def _join(self, writer: GroupWriter, pieces: Mapping[str, Sequence[Spilled]]) -> None:
        arrays, checksums = write_joined(writer.location, pieces, self._runner)
        writer.wrote(checksums)
        for name, array in arrays.items():
            writer.declare(name, array.spec, *layout.description(name))
        self.stored |= arrays


def _coarsen(
    read: Read, coarsen: int, scratch: Location, task: tuple[int, list[Demo]]
) -> tuple[list[Outcome], Arrays]:
    """The arrays number demos, frames and tasks from 0. Different robots get none, as the build will stop."""
    number, demos = task
    readings = [read(demo.source) for demo in demos]
    kept = [(demo.task, found) for demo, (found, _) in zip(demos, readings, strict=True) if found]
    sizes, arrays = [1] * len(kept), {}
    if len({found.q.shape[1] for _, found in kept}) == 1:
        task_ids = np.unique([task for task, _ in kept], return_inverse=True)[1]
        nodes = vars(build_nodes([found for _, found in kept], task_ids, coarsen))
        sizes = np.diff(nodes["demo_ptr"]).tolist()
        with spilling(scratch / f"nodes-{number}") as spill:
            arrays = {name: spill(array) for name, array in nodes.items() if not name.endswith("_ptr")}
    counts = iter(sizes)
    return [
        Outcome(note, next(counts), found.q.shape[1], int(found.stage[-1])) if found else Outcome(note)
        for found, note in readings
    ], arrays


def _sort(
    stored: Stored, constants: Constants, scratch: Location, task: tuple[tuple[int, int], list[PoolEdges]]
) -> Arrays:
    (start, stop), searched = task
    edges = block_edges(stored, constants, start, stop, searched)
    with spilling(scratch / f"edges-{start}") as spill:
        return {name: spill(array) for name, array in vars(edges).items()}


def _fingerprint(stored: Stored) -> str:
    """Tells a pair of files from a mixed one. It follows the content, so equal builds are equal files."""
    digest = xxhash.xxh3_128()
    for name in ("q_raw", "t_raw", "grip", "task_id", "src", "rel", "w"):
        for block in blocks(stored[name]):
            digest.update(block.tobytes())
    return digest.hexdigest()
