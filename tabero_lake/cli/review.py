"""The commands review."""

import click

COMMANDS: list[click.Command] = []
