"""The commands that look after the lake: verify, gc, rm and rebuild-catalog."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import Output, job_options, lake_options, names_argument
from tabero_lake.cli.text import count, ranges
from tabero_lake.errors import DamagedLake, LakeError
from tabero_lake.model.text import printable

if TYPE_CHECKING:
    from tabero_lake import Lake
    from tabero_lake.store.view import LakeView


@click.command()
@names_argument
@click.option("--sources", is_flag=True, help="Also read the recordings again, and compare every value.")
@job_options
def verify(lake: Lake, output: Output, names: tuple[str, ...], sources: bool) -> None:
    """Check the lake against its checksums; exit 1 on damage."""
    result = lake.verify(names or None, sources=sources)
    lines = [
        f"{problem.severity}: {problem.name}: {problem.file} {problem.message}"
        + (f" (episodes {ranges(problem.episodes)})" if problem.episodes else "")
        for problem in result.problems
    ]
    compared = f" and compared {count(result.episodes_compared, 'episode')} with their recordings" * sources
    errors = sum(problem.severity == "error" for problem in result.problems)
    found = f"{count(errors, 'error')}, {count(len(result.problems) - errors, 'warning')}"
    lines.append(f"Checked {count(result.files, 'file')}{compared}: {found}")
    output.show({"ok": result.ok, **asdict(result)}, "\n".join(map(printable, lines)))
    if not result.ok:
        output.fail()


@click.command()
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    metavar="N",
    help="Free all but each collection's latest N versions, however recent. With --older-than, spare them too.",
)
@click.option(
    "--older-than", metavar="AGE", help="Spare what was current since then: 30d, 12h or 0.  [default: 7d]"
)
@click.option("--dry-run", is_flag=True, help="Only list what would be freed.")
@lake_options
def gc(lake: Lake, output: Output, dry_run: bool, **spared: Any) -> None:
    """Free old versions and abandoned work.

    What was current in the last 7 days stays, since a Dataset or a training run may still be on it. So does all
    that a set or a running command needs.
    """
    freed = lake.gc(dry_run=dry_run, **spared)
    total = f"{'Would free' if dry_run else 'Freed'} {freed.bytes / 1e6:,.1f} MB in {count(len(freed.paths), 'path')}"
    if spared == {"keep": None, "older_than": None}:
        total += "\nWhat was current in the last 7 days stays; `--older-than 0` frees that too"
    output.show(asdict(freed), "\n".join([*(freed.paths if dry_run else ()), total]))


@click.command()
@click.argument("name")
@click.option("--graph", is_flag=True, help="NAME is a graph.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@lake_options
def rm(lake: Lake, output: Output, name: str, graph: bool, yes: bool) -> None:
    """Delete a collection, a frozen set or a run of rollouts.

    A collection goes with all its versions, results and labels. It asks first. The recordings that it came from
    are not touched. If a run shares its name with a collection or a set, call it NAME.rollouts.
    """
    view = lake._repository.view()
    kind, own_name = view.holding(name, graph=graph)
    what = f"{kind} {own_name}"
    if kind in ("collection", "set"):
        held = view.state.sets[name] if kind == "set" else view.state.collections[name].current
        labels = _label_count(view, name) if kind == "collection" and not yes else 0
        what += (
            f" ({count(held.episodes, 'episode')}"
            + f", and {count(labels, 'label')} with their history" * bool(labels)
            + ")"
        )
    try:
        confirmed = yes or click.confirm(f"Delete {what}?", err=True)
    except click.Abort:
        confirmed = False
    if not confirmed:
        raise LakeError("nothing was deleted; answer y, or pass --yes")
    lake.remove(name, graph=graph)
    output.show({"removed": name}, f"Deleted {what}")


def _label_count(view: LakeView, name: str) -> int:
    from tabero_lake.store.results import read_kind
    from tabero_lake.store.state import DATA, LABELS

    held = view.state.collections[name].results
    with suppress(DamagedLake):
        if (table := read_kind(view.root / DATA / name, LABELS, held)) is not None:
            return int(table[list(held[LABELS].about["types"])].count().sum())
    return 0


@click.command("rebuild-catalog")
@lake_options
def rebuild_catalog(lake: Lake, output: Output) -> None:
    """Restore a lost, damaged or forked catalog.yaml, and its tables."""
    lake.rebuild_catalog()
    names = list(lake)
    output.show({"collections": names}, f"Rebuilt the catalog of {count(len(names), 'collection')}")
