"""The commands drop and copy."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from tabero_lake.cli.common import Output, job_options, where_option
from tabero_lake.cli.text import count

if TYPE_CHECKING:
    from tabero_lake import Lake


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--where", required=True, metavar="SQL", help='The episodes to drop: "not success".')
@job_options
def drop(lake: Lake, output: Output, names: tuple[str, ...], where: str) -> None:
    """Make a new version without some episodes.

    Their labels are kept, and ingesting their files again leaves them out unless you pass --restore. Earlier
    versions hold them until gc.
    """
    dropped = lake.drop(list(names), where=where)
    lines = [
        f"{name}: dropped {count(len(ids), 'episode')}; version {dropped.versions[name]} has {len(lake[name]):,}"
        for name, ids in dropped.episode_ids.items()
    ]
    output.show(asdict(dropped), "\n".join(lines))


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@where_option
@click.option("--to", required=True, metavar="DIR|URL", help="The other lake's folder or s3:// prefix.")
@click.option(
    "--restore", is_flag=True, help="Also bring back episodes that the other lake holds as dropped."
)
@job_options
def copy(
    lake: Lake, output: Output, names: tuple[str, ...], where: str | None, to: str, restore: bool
) -> None:
    """Put episodes into another lake.

    They take their videos, labels and results along, and a set its splits. Run it again to top the copy up.
    """
    copied = lake.copy(list(names), to, where=where, restore=restore)
    lines = [
        f"Episodes: {copied.added:,} added, {copied.replaced:,} replaced, {copied.unchanged:,} unchanged"
        + f", {copied.kept:,} kept as they are there" * bool(copied.kept),
        *(f"The set {name} is there, as it was frozen" for name in copied.sets),
    ]
    if copied.dropped:
        lines.append(f"Left out {count(copied.dropped, 'episode')} dropped there; --restore brings them back")
    lines += [f"{name} is at version {number} in {copied.root}" for name, number in copied.versions.items()]
    output.show(asdict(copied), "\n".join(lines))
