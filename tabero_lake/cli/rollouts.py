"""The commands rollouts and compare."""

import click

COMMANDS: list[click.Command] = []
