"""The commands drop and copy."""

import click

COMMANDS: list[click.Command] = []
