"""The `tabero-lake` command. Nothing heavy is imported until a command runs."""

import click

from tabero_lake import __version__
from tabero_lake.cli import (
    curation,
    episodes,
    exports,
    graphs,
    holdings,
    moving,
    pipeline,
    quality,
    recordings,
    review,
    rollouts,
    sample,
    search,
    signals,
    training,
    upkeep,
)


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(
    cls=_InOrderOfUse, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="tabero-lake")
def main() -> None:
    """A lossless data lake for robot demonstrations.

    Exit status: 0 done, 1 failed or some input refused, 2 wrong usage.
    """


for _module in (
    pipeline,
    sample,
    recordings,
    signals,
    moving,
    holdings,
    episodes,
    quality,
    review,
    curation,
    training,
    exports,
    search,
    graphs,
    rollouts,
    upkeep,
):
    for _command in _module.COMMANDS:
        main.add_command(_command)
