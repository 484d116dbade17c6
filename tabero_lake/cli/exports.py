"""The `export lerobot` and `export rlds` commands."""

from __future__ import annotations

import dataclasses
import re
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import Command, Output, job_options, where_option
from tabero_lake.errors import UsageError

if TYPE_CHECKING:
    from tabero_lake import Lake


class _ExportCommand(click.Command):
    """Lets `--include` take every word up to the next option, which click cannot express."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for word in args:
            if spread[-2:-1] == ["--include"] and not word.startswith("-"):
                spread.append("--include")
            spread.append(word)
        return super().parse_args(ctx, spread)


def _size(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*([0-9]+)\s*(?:[xX,]\s*([0-9]+)\s*)?", text)):
        raise click.BadParameter(f"expected a side, such as 224, or HEIGHTxWIDTH; found {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _words(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> list[str]:
    return [word.strip() for text in texts for word in text.split(",") if word.strip()]


def _choice(flag: str, choices: str, text: str, default: str | None = None) -> Any:
    kind = click.Choice(choices.split(), case_sensitive=False)
    return click.option(flag, type=kind, default=default, show_default=default is not None, help=text)


def _selection_options(command: Command) -> Command:
    command = where_option(command)
    command = click.option("--out", required=True, metavar="DIR", help="The folder to write to.")(command)
    return click.argument("names", metavar="[NAME]...", nargs=-1)(command)


_SHARED_OPTIONS = (
    click.option("--no-cameras", is_flag=True, help="Leave out all cameras."),
    click.option("--image-size", metavar="N|HxW", callback=_size, help="Resize every camera to this."),
    click.option("--vision-only", is_flag=True, help="Leave out tactile tensors and tactile cameras."),
    click.option(
        "--include",
        metavar="FIELD...",
        multiple=True,
        callback=_words,
        help="Add these fields; NAME=FIELD also renames one.",
    ),
    _choice(
        "--align",
        "recorded pre-action",
        "pre-action pairs an observation made after its action (LIBERO) with the next action.",
        "recorded",
    ),
    click.option("--fps", type=float, metavar="N", help="The rate to declare. Frames are never resampled."),
    click.option("--task", metavar="TEXT", help="The instruction of episodes that have none."),
    click.option("--force", is_flag=True, help="Replace an earlier export, once the new one is complete."),
    job_options,
)


def _shared_options(command: Command) -> Command:
    for option in reversed(_SHARED_OPTIONS):
        command = option(command)
    return command


def _cameras(chosen: Any, no_cameras: bool) -> Any:
    if chosen and no_cameras:
        raise UsageError("give --camera or --no-cameras, not both")
    return chosen or not no_cameras


@click.group()
def export() -> None:
    """Write episodes as a LeRobot or RLDS dataset."""


@export.command(cls=_ExportCommand)
@_selection_options
@_choice("--layout", "standard softvtbench", "Which features to write.", "standard")
@_choice("--codebase-version", "v3.0 v2.1", "openpi needs v2.1.  [default: v3.0; v2.1 for softvtbench]")
@click.option(
    "--repo-id", metavar="OWNER/NAME", help="The dataset's id.  [default: local/ and the first NAME]"
)
@click.option("--robot-type", metavar="TEXT", help="The robot to declare.  [default: the recorder's]")
@_choice(
    "--gripper-action",
    "measured binary",
    "For softvtbench: the next finger position, or two widths.  [default: binary if --vision-only]",
)
@click.option("--reencode", is_flag=True, help="Encode videos for fast random access, instead of copying.")
@click.option("--camera", metavar="NAME", multiple=True, callback=_words, help="Keep only these cameras.")
@_shared_options
def lerobot(
    lake: Lake, output: Output, names: tuple[str, ...], camera: list[str], no_cameras: bool, **options: Any
) -> None:
    """Write a LeRobot dataset at DIR.

    It holds the episodes of the collections NAME, or of all collections.
    """
    done = lake.export_lerobot(names or None, cameras=_cameras(camera, no_cameras), **options)
    hint = f"Open it with LeRobotDataset({done.name!r}, root={str(done.path)!r})"
    output.show(dataclasses.asdict(done), f"{done}\n{hint}")


@export.command(cls=_ExportCommand)
@_selection_options
@_choice("--layout", "standard libero", "Which features to write.", "standard")
@click.option(
    "--dataset-name", metavar="N", help="The name that TFDS knows it by.  [default: the first NAME]"
)
@_choice("--state-encoding", "pos_euler pos_quat joint none", "[default: pos_euler; joint without a pose]")
@_choice("--action-encoding", "eef_pos joint_pos", "[default: eef_pos; joint_pos without a pose]")
@_choice("--action-source", "commanded achieved", "[default: commanded, if the command's meaning is known]")
@click.option("--drop-noops", is_flag=True, help="Drop steps that neither move nor change the gripper.")
@click.option(
    "--camera",
    metavar="SLOT=NAME",
    multiple=True,
    callback=_words,
    help="Put a camera, or none, in a slot: primary, secondary, wrist, or one of those after depth_.",
)
@_shared_options
def rlds(
    lake: Lake, output: Output, names: tuple[str, ...], camera: list[str], no_cameras: bool, **options: Any
) -> None:
    """Write an RLDS dataset at DIR/N/1.0.0.

    It holds the episodes of the collections NAME, or of all collections.
    """
    slots: dict[str, str | None] = {}
    for assignment in camera:
        slot, _, name = (part.strip() for part in assignment.partition("="))
        if not name or slot.lower() in slots:
            raise UsageError(f"--camera takes SLOT=NAME, once for each slot; found {assignment!r}")
        slots[slot.lower()] = None if name.lower() == "none" else name
    done = lake.export_rlds(names or None, cameras=_cameras(slots, no_cameras), **options)
    hints = (
        f"Open it with tfds.builder_from_directory({str(done.path)!r})",
        f"For OpenVLA, import {done.path / 'register_openvla.py'}",
    )
    output.show(dataclasses.asdict(done), "\n".join([str(done), *hints]))


COMMANDS = [export]
