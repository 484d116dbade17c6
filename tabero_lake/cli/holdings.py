"""The commands that say what the lake holds: ls and episodes."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tabero_lake.cli.common import Output, lake_options, where_option
from tabero_lake.cli.text import columns, count

if TYPE_CHECKING:
    from tabero_lake import Lake
    from tabero_lake.store.view import View

_SHOWN = (
    "collection",
    "episode_index",
    "source_demo",
    "suite",
    "task_id",
    "num_frames",
    "success",
    "safe",
    "language",
)


@click.command()
@click.argument("name", required=False)
@lake_options
def ls(lake: Lake, output: Output, name: str | None) -> None:
    """List what the lake holds.

    Without a NAME, its collections and graphs; with one, that collection's fields and versions.
    """
    view = lake._repository.view()
    if not view.state.commit:
        view.check_not_empty()
    if name is None:
        _list_lake(view, output)
    else:
        _list_collection(view, name, output)


def _list_lake(view: View, output: Output) -> None:
    collections = [
        {
            "name": name,
            "episodes": entry.current.episodes,
            "frames": entry.current.frames,
            "version": entry.current.number,
        }
        for name, entry in view.state.collections.items()
    ]
    graphs = [
        {
            "name": name,
            "nodes": graph.summary["nodes"],
            "collections": list(graph.built_from),
            "stale": view.state.is_stale(name),
        }
        for name, graph in view.state.graphs.items()
    ]
    text = columns(["collection", "episodes", "frames", "version"], (row.values() for row in collections))
    if graphs:
        rows = [
            (g["name"], g["nodes"], ", ".join(g["collections"]), "out of date" if g["stale"] else "current")
            for g in graphs
        ]
        text += "\n\n" + columns(["graph", "nodes", "built from", "state"], rows)
    output.show({"root": view.root.url, "collections": collections, "graphs": graphs}, text)


def _list_collection(view: View, name: str, output: Output) -> None:
    snapshot = view.snapshot(name)
    entry = view.state.collections[name]
    fields = {}
    for variable in snapshot.storage.variables.values():
        dims = snapshot.group.metadata[variable.name]["dimension_names"]
        fields[variable.name] = {
            "dtype": variable.array.spec.type,
            "dims": dims,
            "shape": variable.array.shape,
        }
    videos = sorted(
        {
            f"video.{suffix}"
            for e in snapshot.records.episodes
            for suffix, v in e.videos.items()
            if v.status == "ok"
        }
    )
    versions = [asdict(version) for version in entry.versions]
    rows = [
        (key, f["dtype"], ", ".join(f"{d}: {n}" for d, n in zip(f["dims"], f["shape"], strict=True)))
        for key, f in fields.items()
    ]
    parts = [
        columns(["field", "dtype", "axes"], [*rows, *((video, "uint8", "MP4") for video in videos)], 200),
        columns(
            ["version", "id", "created", "episodes", "frames"], (version.values() for version in versions)
        ),
    ]
    current = {
        "name": name,
        "episodes": entry.current.episodes,
        "frames": entry.current.frames,
        "version": entry.current.number,
    }
    output.show(current | {"fields": fields, "videos": videos, "versions": versions}, "\n\n".join(parts))


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@where_option
@click.option("--out", metavar="FILE", help="Write every column to a .csv, .parquet or .json file.")
@lake_options
def episodes(lake: Lake, output: Output, names: tuple[str, ...], where: str | None, out: str | None) -> None:
    """List episodes, with their latest results.

    The main columns are shown; --json and --out give all, and --where can use all.
    """
    from tabero_lake.errors import warn
    from tabero_lake.tables import json_rows, write_table

    table = lake.episodes(names, where=where)
    if table.empty:
        warn(f"the selection is empty: no episode meets {where!r}")
    total = count(len(table), "episode")
    if out:
        write_table(table, out)
    shown = table[[name for name in _SHOWN if name in table and table[name].notna().any()]]
    listing = (
        columns(list(shown), (row.values() for row in json_rows(shown)), 50) + "\n" if len(table) else ""
    )
    data = {"count": len(table), "episodes": json_rows(table) if output.as_json else None}
    output.show(data, f"Wrote {total} to {out}" if out else listing + total)


COMMANDS = [ls, episodes]
