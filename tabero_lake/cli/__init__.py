"""The `tabero-lake` command. Nothing heavy is imported until a command runs."""

import os
import pkgutil
from importlib import import_module

import click

from tabero_lake.model.version import __version__
from tabero_lake.runtime.files import is_unicode

# By what a user is doing, in the order in which they do it.
_SECTIONS = {
    "Start": ("sample", "run"),
    "Bring data in": ("ingest", "signals", "drop", "copy"),
    "Look at it": ("ls", "episodes", "diff", "show", "report", "review"),
    "Judge and label it": ("safety", "calibrate", "audit", "score", "map", "annotate", "forget"),
    "Search it": ("similar", "graph"),
    "Train on it": ("freeze", "stats", "cache", "export"),
    "Judge policies": ("rollouts", "compare"),
    "Keep the lake": ("verify", "gc", "rm", "rebuild-catalog"),
}


class _BySection(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # A file's name may be any bytes.
        for text in (text for text in args if not is_unicode(text) and not os.path.lexists(text)):
            raise click.UsageError(f"{text!a:.80} is not UTF-8; set the terminal or the script to UTF-8", ctx)
        return super().parse_args(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(80)) for name in names]
                )


@click.group(
    cls=_BySection, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="tabero-lake")
def main() -> None:
    """A lossless data lake for robot demonstrations.

    Exit status: 0 done, 1 failed or some input refused, 2 wrong usage.
    """


_COMMANDS = {name for names in _SECTIONS.values() for name in names}
for _module in pkgutil.iter_modules(__path__):
    for _each in vars(import_module(f"{__name__}.{_module.name}")).values():
        if isinstance(_each, click.Command) and _each.name in _COMMANDS:
            main.add_command(_each)
