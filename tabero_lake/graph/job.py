"""Graphs in the lake: choosing their episodes, publishing them and reading them back."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tabero_lake.episodes.selection import Selection
from tabero_lake.errors import Unsupported, UsageError, warn
from tabero_lake.graph.build import Recipe, build
from tabero_lake.graph.graph import Graph
from tabero_lake.graph.layout import VARIABLES, flatten, restore
from tabero_lake.graph.npz import output_folder, save_npz
from tabero_lake.graph.tasks import match_suites, one_or_more, suites_of
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.files import PathLike
from tabero_lake.store.groups import Group, GroupWriter
from tabero_lake.store.job import Job
from tabero_lake.store.view import GraphEntry

_GROUPS = ("nodes.zarr", "edges.zarr")


def in_suites(selection: Selection, suite: str | Iterable[str] | None) -> Selection:
    asked = one_or_more(suite)
    return _narrow(selection, match_suites(asked, suites_of(selection.table))) if asked else selection


def run(
    job: Job, runner: Runner, name: str, selection: Selection, recipe: Recipe, out: PathLike | None
) -> Graph:
    folder = _check_destination(job, name, out)
    versions = {used: pinned.pin.version.number for used, pinned in selection.pins.items()}
    graph = build(name, selection, versions, recipe, runner)
    _publish(job, selection, graph)
    if folder:
        save_npz(graph, folder)
    return graph


def run_per_suite(
    job: Job, runner: Runner, name: str, selection: Selection, recipe: Recipe, out: PathLike | None
) -> dict[str, Graph]:
    top = _check_destination(job, name, out)
    suites = _suite_names(selection)
    for safe in suites:
        _check_destination(job, f"{name}_{safe}", top and top / safe)
    return {
        safe: run(job, runner, f"{name}_{safe}", _narrow(selection, [suite]), recipe, top and top / safe)
        for safe, suite in suites.items()
    }


def load(name: str, entry: GraphEntry) -> Graph:
    nodes, edges = (_read_group(Group(entry.folder / group)) for group in _GROUPS)
    graph = restore(name, nodes, edges, f"the graph {name!r} at {entry.folder}", entry.stale)
    if graph.stale:
        warn(f"the graph {name!r} is stale: its collections have changed since it was built; build it again")
    return graph


def _check_destination(job: Job, name: str, out: PathLike | None) -> Path | None:
    """Fail before any work on a bad name, a read-only lake or an unusable folder."""
    job.graph_folder(name)
    return None if out is None else output_folder(out)


def _suite_names(selection: Selection) -> dict[str, str]:
    """The selected suites, under names that suit a graph and a folder."""
    if not (suites := suites_of(selection.table)):
        raise Unsupported("no selected episode records a suite; build one graph, without --per-suite")
    if without := int(selection.table["suite"].isna().sum()):
        warn(f"{without} of the selected episodes record no suite, so they are in none of the graphs")
    safe: dict[str, str] = {}
    for suite in suites:
        if (other := safe.setdefault(re.sub(r"[^\w-]+", "_", suite.lower()), suite)) != suite:
            raise UsageError(f"the suites {other!r} and {suite!r} would share a name; use --where for each")
    return safe


def _narrow(selection: Selection, suites: Sequence[str]) -> Selection:
    return selection[selection.table["suite"].isin(suites).to_numpy(bool)]


def _publish(job: Job, selection: Selection, graph: Graph) -> None:
    for group, stored in zip(_GROUPS, flatten(graph), strict=True):
        writer = GroupWriter(job.graph_folder(graph.name) / group)
        for name, (dims, _, meaning) in VARIABLES.items():
            if name in stored:
                writer.add(name, dims, stored.pop(name), {"long_name": meaning})
        writer.finish(stored)
    counts = {"nodes": len(graph.nodes), "edges": len(graph.edges), "demos": len(graph.nodes.demo_ptr) - 1}
    job.publish_graph(graph.name, selection.snapshots, counts | {"tasks": len(graph.nodes.task_names)})


def _read_group(group: Group) -> dict[str, Any]:
    return group.attrs | {name: array.read() for name, array in group.arrays.items()}
