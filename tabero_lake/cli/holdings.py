"""The command that says what the lake holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tabero_lake.cli.common import Output, lake_options
from tabero_lake.cli.text import columns

if TYPE_CHECKING:
    from tabero_lake import Lake
    from tabero_lake.store.view import View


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
    versions = [version.summary() for version in entry.versions]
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


COMMANDS = [ls]
