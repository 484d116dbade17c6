"""The `export` commands."""

from __future__ import annotations

import dataclasses
import re
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import (
    Output,
    job_options,
    names_argument,
    stacked,
    view_options,
    viewed,
    where_option,
)
from tabero_lake.errors import UsageError

if TYPE_CHECKING:
    from tabero_lake import Lake
    from tabero_lake.export.summary import ExportSummary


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


_selection_options = stacked(
    names_argument,
    click.option("--out", required=True, metavar="DIR|URL", help="The folder or s3:// prefix to write to."),
    where_option,
)
align_option = _choice(
    "--align",
    "pre-action recorded",
    "pre-action pairs an observation made after its action (LIBERO) with the next action.",
    "pre-action",
)
_force_option = click.option(
    "--force", is_flag=True, help="Replace an earlier export, once the new one is complete."
)
_shared_options = stacked(
    click.option("--no-cameras", is_flag=True, help="Leave out all cameras."),
    click.option("--image-size", metavar="N|HxW", callback=_size, help="Resize every camera to this."),
    click.option("--vision-only", is_flag=True, help="Leave out tactile tensors, cameras and forces."),
    click.option(
        "--include",
        metavar="NAME...",
        multiple=True,
        callback=_words,
        help="Add these fields, signals or derived arrays; ALIAS=NAME also renames one.",
    ),
    click.option(
        "--leave-out",
        metavar="NAME",
        multiple=True,
        help="Export without this camera, field, note or table; may be repeated.",
    ),
    view_options,
    click.option(
        "--cut-to-videos",
        is_flag=True,
        help="Where a video has the wrong length, keep the frames that both have.",
    ),
    align_option,
    click.option("--fps", type=float, metavar="N", help="The rate of recordings that have none."),
    click.option("--task", metavar="TEXT", help="The instruction of episodes that have none."),
    _force_option,
    job_options,
)


def _show(output: Output, done: ExportSummary, *hints: str) -> None:
    splits = ", ".join(f"{count:,} in {name}" for name, count in done.splits.items())
    lines = [
        str(done) + f" ({splits})" * (len(done.splits) > 1),
        *hints,
        *(f"Note: {one}" for one in done.notes),
    ]
    output.show(dataclasses.asdict(done), "\n".join(lines))


def _cameras(chosen: Any, no_cameras: bool) -> Any:
    if chosen and no_cameras:
        raise UsageError("give --camera or --no-cameras, not both")
    return chosen or not no_cameras


@click.group()
def export() -> None:
    """Write episodes as a LeRobot, RLDS or HDF5 dataset."""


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
@click.option(
    "--flatten/--no-flatten",
    default=None,
    help="Give every tensor one axis, as LeRobot's own tools need.  [default: in v3.0]",
)
@click.option(
    "--tolerance-s",
    type=float,
    default=1e-4,
    metavar="S",
    help="The tolerance_s that you will open the dataset with; long episodes need more than 0.0001.",
)
@click.option(
    "--libero-turn",
    is_flag=True,
    help="Show cameras as openpi's LIBERO data does: the simulator's picture turned by 180 degrees.",
)
@click.option("--camera", metavar="NAME", multiple=True, callback=_words, help="Keep only these cameras.")
@_shared_options
def lerobot(
    lake: Lake, output: Output, names: tuple[str, ...], camera: list[str], no_cameras: bool, **options: Any
) -> None:
    """Write a LeRobot dataset at DIR.

    It holds the episodes of the collections or sets NAME, or of all collections.
    """
    cameras, selection = _cameras(camera, no_cameras), viewed(lake, names, options)
    done = lake.export_lerobot(selection, cameras=cameras, **options)
    then = "Download it, and open" if isinstance(done.path, str) else "Open"
    root = "FOLDER" if isinstance(done.path, str) else repr(str(done.path))
    train = f", episodes=list(range({done.splits['train']}))" if {"train"} < done.splits.keys() else ""
    _show(output, done, f"{then} it with LeRobotDataset({done.name!r}, root={root}{train})")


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

    It holds the episodes of the collections or sets NAME, or of all collections.
    """
    slots: dict[str, str | None] = {}
    for assignment in camera:
        slot, _, name = (part.strip() for part in assignment.partition("="))
        if not name or slot.lower() in slots:
            raise UsageError(f"--camera takes SLOT=NAME, once for each slot; found {assignment!r}")
        slots[slot.lower()] = None if name.lower() == "none" else name
    cameras, selection = _cameras(slots, no_cameras), viewed(lake, names, options)
    done = lake.export_rlds(selection, cameras=cameras, **options)
    hint = f"Open it with tfds.builder_from_directory({str(done.path)!r})"
    _show(output, done, hint, f"For OpenVLA, import {done.path}/register_openvla.py")


@export.command()
@_selection_options
@click.option("--renumber", is_flag=True, help="Number each file's demos from 0, without gaps.")
@_force_option
@job_options
def hdf5(lake: Lake, output: Output, names: tuple[str, ...], **options: Any) -> None:
    """Write HDF5 demos in their own layout at DIR.

    Each source file becomes one that holds only the chosen demos, with their attributes, masks and videos.
    """
    _show(output, lake.export_hdf5(names or None, **options))
