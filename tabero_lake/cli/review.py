"""The command that serves the review page."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import click

from tabero_lake.cli.common import (
    Output,
    during_option,
    job_options,
    named,
    names_argument,
    where_option,
)

if TYPE_CHECKING:
    from tabero_lake import Lake


@click.command()
@names_argument
@where_option
@during_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="[default: 8731, or any free one if that is taken]",
)
@job_options
def review(
    lake: Lake,
    output: Output,
    names: tuple[str, ...],
    where: str | None,
    during: str | None,
    port: int | None,
) -> None:
    """Watch and label episodes in a browser.

    It prints the page's address, and serves on loopback until Ctrl-C. The address holds a secret, so share it
    only with those who may change your labels.
    """
    shown = named(lake, names, during)
    with lake.review(shown, where=where, port=port) as page, suppress(KeyboardInterrupt):
        output.show({"url": page.url}, page.url)
        click.echo("Open that address in a browser. Ctrl-C ends the server.", err=True)
        page.wait()
