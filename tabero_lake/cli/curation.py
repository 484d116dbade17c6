"""The commands annotate and freeze."""

import click

COMMANDS: list[click.Command] = []
