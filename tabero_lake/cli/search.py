"""The commands similar."""

import click

COMMANDS: list[click.Command] = []
