"""The commands stats and cache."""

import click

COMMANDS: list[click.Command] = []
