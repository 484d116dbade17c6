"""The commands that say what the lake holds, and how that has changed: ls and diff."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import click

from tabero_lake.cli.common import Output, job_options, lake_options
from tabero_lake.cli.text import columns

if TYPE_CHECKING:
    from tabero_lake import Lake
    from tabero_lake.store.view import LakeView

_LISTED = 50


@click.command()
@click.argument("name", required=False)
@lake_options
def ls(lake: Lake, output: Output, name: str | None) -> None:
    """List what the lake holds.

    Without a NAME, its collections, sets, runs and graphs; with one, that collection's names and versions, or
    how that set was chosen and how far its collections have moved on.
    """
    view = lake._repository.view()
    if not view.state.commit:
        view.check_not_empty()
    if name is None:
        _list_lake(view, output)
    elif name in view.state.sets:
        _list_set(lake, view, name, output)
    else:
        _list_collection(lake, view, name, output)


def _list_lake(view: LakeView, output: Output) -> None:
    from tabero_lake.store.state import CACHE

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
    sets = [
        {"name": name, "episodes": each.episodes, "frames": each.frames, "created": each.created}
        for name, each in view.state.sets.items()
    ]
    runs = [{"name": name, "episodes": run.about["episodes"]} for name, run in view.state.runs.items()]
    caches = [
        {"collection": name, "cache": kind, "bytes": result.about.get("bytes")}
        for name, entry in view.state.collections.items()
        for kind, result in entry.results.items()
        if kind.startswith(CACHE)
    ]
    for title, listed in (("set", sets), ("run", runs), ("collection", caches)):
        if listed:
            text += "\n\n" + columns([title, *list(listed[0])[1:]], (row.values() for row in listed))
    held = {"collections": collections, "graphs": graphs, "sets": sets, "runs": runs, "caches": caches}
    output.show({"root": view.root.url, **held}, text)


def _list_set(lake: Lake, view: LakeView, name: str, output: Output) -> None:
    from tabero_lake.curation.differences import moved_on

    frozen, tracks = view.state.sets[name], lake._select(view, name)
    table = tracks.table
    facts = {"name": name, "episodes": frozen.episodes, "frames": frozen.frames, "created": frozen.created}
    facts |= {
        "versions": {each: pin.version.number for each, pin in frozen.pins.items()},
        **{key: said for key, said in frozen.table.about.items() if key != "id"},
    }
    if "split" in table:
        facts["split_sizes"] = {split: int(size) for split, size in table["split"].value_counts().items()}
    since = moved_on(tracks, lake._select(view, list(frozen.pins)))
    rows = [(key, _plain(said)) for key, said in facts.items() if key != "name" and (said or said == 0)]
    rows = [row for row in rows if row[0] != "where" or "chosen" not in facts]
    moved = columns([key.replace("_", " ") for key in since[0]], (row.values() for row in since))
    output.show(facts | {"since": since}, f"{columns(['set', name], rows, 200)}\n\n{moved}")


def _plain(said: object) -> object:
    if isinstance(said, dict):
        return ", ".join(f"{key}={each}" for key, each in said.items())
    return "; ".join(said) if isinstance(said, list) else said


def _list_collection(lake: Lake, view: LakeView, name: str, output: Output) -> None:
    from tabero_lake.runtime.tables import json_rows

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
    stored = json_rows(lake.stored(name).drop(columns="collection"))
    if stored:
        parts.insert(1, columns(list(stored[0]), (row.values() for row in stored)))
    signals = [each for each in lake.select(name)[0].names if each.startswith("signal.")]
    parts.insert(1, textwrap.fill(f"Signals of episode 0: {', '.join(signals) or 'none'}", 100))
    current = {
        "stored": stored,
        "signals": signals,
        "name": name,
        "episodes": entry.current.episodes,
        "frames": entry.current.frames,
        "version": entry.current.number,
    }
    output.show(current | {"fields": fields, "videos": videos, "versions": versions}, "\n\n".join(parts))


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("--out", metavar="FILE", help="Write every row to a .csv, .parquet or .json file.")
@job_options
def diff(lake: Lake, output: Output, old: str, new: str, out: str | None) -> None:
    """Compare two sets, collections or versions.

    A version is NAME@NUMBER. Each row is an episode that was added, removed, changed or relabelled.
    """
    from tabero_lake.runtime.files import TABLE, check_suffix
    from tabero_lake.runtime.tables import json_rows, write_table

    check_suffix(out, *TABLE)
    table = lake.diff(old, new)
    if out:
        write_table(table, out)
    rows, counts = (
        json_rows(table),
        {str(key): int(each) for key, each in table["change"].value_counts().items()},
    )
    lines = [columns(list(table), (row.values() for row in rows[:_LISTED]), 200)] if rows and not out else []
    lines += [f"... and {len(rows) - _LISTED:,} more; --out writes them all"] * bool(lines and rows[_LISTED:])
    total = ", ".join(f"{number:,} {change}" for change, number in counts.items()) or "no differences"
    output.show({"counts": counts, "differences": rows}, "\n".join([*lines, f"From {old} to {new}: {total}"]))
