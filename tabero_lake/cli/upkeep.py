"""The commands that look after the lake: verify, gc, rm and rebuild-catalog."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tabero_lake.cli.common import Output, job_options, lake_options
from tabero_lake.cli.text import count, ranges
from tabero_lake.errors import LakeError
from tabero_lake.model.text import printable

if TYPE_CHECKING:
    from tabero_lake import Lake


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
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
    default=1,
    show_default=True,
    metavar="N",
    help="Versions to keep of each collection.",
)
@click.option("--dry-run", is_flag=True, help="Only list what would be freed.")
@lake_options
def gc(lake: Lake, output: Output, keep: int, dry_run: bool) -> None:
    """Free old versions and abandoned work.

    The current version, and whatever a running job reads or writes, always stay. A Dataset or a training run
    that opened an older version is not a job: keep that version with --keep.
    """
    freed = lake.gc(keep=keep, dry_run=dry_run)
    total = f"{'Would free' if dry_run else 'Freed'} {freed.bytes / 1e6:,.1f} MB in {count(len(freed.paths), 'path')}"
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
        what += f" ({count(held.episodes, 'episode')})"
    try:
        confirmed = yes or click.confirm(f"Delete {what}?", err=True)
    except click.Abort:
        confirmed = False
    if not confirmed:
        raise LakeError("nothing was deleted; answer y, or pass --yes")
    lake.remove(name, graph=graph)
    output.show({"removed": name}, f"Deleted {what}")


@click.command("rebuild-catalog")
@lake_options
def rebuild_catalog(lake: Lake, output: Output) -> None:
    """Restore a lost, damaged or forked catalog.yaml."""
    lake.rebuild_catalog()
    names = list(lake)
    output.show({"collections": names}, f"Rebuilt the catalog of {count(len(names), 'collection')}")


COMMANDS = [verify, gc, rm, rebuild_catalog]
