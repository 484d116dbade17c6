"""Graphs in the lake: choosing their episodes, publishing them and reading them back."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import DamagedLake, Unsupported, UsageError, warn
from tabero_lake.graph.build import build
from tabero_lake.graph.design import Design
from tabero_lake.graph.graph import Graph
from tabero_lake.graph.layout import GROUPS, REVISIONS, restore
from tabero_lake.graph.npz import output_folder, save_npz
from tabero_lake.graph.tasks import match_suites, suites_of
from tabero_lake.model.text import listed
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import read_json
from tabero_lake.store.groups import Group
from tabero_lake.store.job import Job
from tabero_lake.store.repository import Repository
from tabero_lake.store.state import own_stamp
from tabero_lake.store.view import GraphEntry


def in_suites(selection: Tracks, suite: str | Iterable[str] | None) -> Tracks:
    asked = listed(suite)
    return _narrow(selection, match_suites(asked, suites_of(selection.table))) if asked else selection


def run(
    job: Job, runner: Runner, name: str, selection: Tracks, design: Design, out: PathLike | None
) -> Graph:
    folder = _check_destination(job, name, out)
    place = job.graph_folder(name)
    reads = build(place, selection, design, runner)
    graph = replace(open_graph(name, place), repository=selection.repository)
    _publish(job, selection, graph, reads)
    if folder:
        save_npz(graph, folder)
    return graph


def run_per_suite(
    job: Job, runner: Runner, name: str, selection: Tracks, design: Design, out: PathLike | None
) -> dict[str, Graph]:
    top = _check_destination(job, name, out)
    suites = _suite_names(selection)
    for safe in suites:
        _check_destination(job, f"{name}_{safe}", top and top / safe)
    return {
        safe: run(job, runner, f"{name}_{safe}", _narrow(selection, [suite]), design, top and top / safe)
        for safe, suite in suites.items()
    }


def open_graph(name: str, folder: Location) -> Graph:
    """Reads the metadata and what there is for each demo, and sees that no shard is missing."""
    nodes, edges = (Group(folder, group) for group in GROUPS)
    if missing := folder.missing([file.path for group in (nodes, edges) for file in group.shards.values()]):
        raise DamagedLake(f"shard {folder / min(missing)} is missing; build the graph again")
    place = f"the graph {name!r} at {folder}"
    graph = restore(name, nodes.attrs | nodes.arrays, edges.attrs | edges.arrays, place)
    return replace(graph, revisions=read_json(folder / REVISIONS)) if (folder / REVISIONS).exists() else graph


def load(name: str, entry: GraphEntry, repository: Repository, allow_stale: bool) -> Graph:
    graph = replace(open_graph(name, entry.folder), stale=entry.stale, repository=repository)
    if not entry.stale or allow_stale:
        return graph
    nodes, edges = (cast(Any, _Withheld(name, len(table))) for table in (graph.nodes, graph.edges))
    return replace(graph, nodes=nodes, edges=edges)


@dataclass(frozen=True)
class _Withheld:
    """In place of a stale graph's arrays, so that it can say that it is stale, and answers nothing."""

    graph: str
    rows: int

    def __len__(self) -> int:
        return self.rows

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unsupported(
            f"the graph {self.graph!r} is stale: its episodes, or something that it read of them, have changed; "
            "build it again, or open it as it was with allow_stale=True"
        )


def _check_destination(job: Job, name: str, out: PathLike | None) -> Path | None:
    """Fail before any work on a bad name, a read-only lake or an unusable folder."""
    job.graph_folder(name)
    return None if out is None else output_folder(out)


def _suite_names(selection: Tracks) -> dict[str, str]:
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


def _narrow(selection: Tracks, suites: Sequence[str]) -> Tracks:
    return selection[selection.table["suite"].isin(suites).to_numpy(bool)]


def _publish(job: Job, selection: Tracks, graph: Graph, reads: set[str]) -> None:
    counts = {"nodes": len(graph.nodes), "edges": len(graph.edges), "demos": len(graph.nodes.demo_ptr) - 1}
    parts, frozen = selection.scope.parts, dict[str, Any]()
    if all(part.frozen for part in parts):
        gained = [
            (part.name, collection, name, stamp)
            for part in parts
            for collection, pinned in part.pins.items()
            for name in sorted(reads)
            if (stamp := own_stamp(pinned.pin.results, name))
        ]
        frozen = {"sets": selection.names} | ({"gained": gained} if gained else {})
    job.publish_graph(
        graph.name, selection.pins, reads, counts | {"tasks": len(graph.nodes.task_names)} | frozen
    )
