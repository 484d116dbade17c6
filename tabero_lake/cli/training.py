"""The commands stats and cache."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tabero_lake.cli.common import Output, job_options, view_options, viewed, where_option
from tabero_lake.cli.exports import _size
from tabero_lake.cli.text import count
from tabero_lake.errors import UsageError

if TYPE_CHECKING:
    from tabero_lake import Lake

_LONGEST_HORIZON = 1000


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The JSON file.")
@where_option
@view_options
@click.option(
    "--fps", type=float, metavar="N", help="With --resample: the rate of episodes that record none."
)
@click.option(
    "--on", metavar="NAME", multiple=True, help="What to describe.  [default: signal.state and signal.action]"
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["plain", "openpi"]),
    default="plain",
    show_default=True,
    help="openpi writes norm_stats.json for a LeRobot export, and takes the options below.",
)
@click.option(
    "--horizon",
    type=click.IntRange(1, _LONGEST_HORIZON),
    metavar="H",
    help="Actions in a chunk.  [default: 50]",
)
@click.option("--relative", is_flag=True, help="Subtract the state from the chunk, as DeltaActions does.")
@click.option("--layout", type=click.Choice(["standard", "softvtbench"]), help="As for the export.")
@click.option("--align", type=click.Choice(["recorded", "pre-action"]), help="As for the export.")
@click.option("--gripper-action", type=click.Choice(["measured", "binary"]), help="As for the export.")
@click.option("--vision-only", is_flag=True, help="As for the export.")
@click.option("--adapt-to-pi/--no-adapt-to-pi", default=None, help="For an ALOHA: as in openpi's config.")
@job_options
def stats(
    lake: Lake,
    output: Output,
    names: tuple[str, ...],
    out: Path,
    on: tuple[str, ...],
    form: str,
    **openpi: Any,
) -> None:
    """Write exact normalisation statistics as JSON.

    Of a set with splits they are those of its whole training part. A dataset's own validation part is left out.
    """
    from tabero_lake.api.selection import tracks_of
    from tabero_lake.episodes.splits import TRAIN, of_training_part
    from tabero_lake.physics.statistics import as_lists
    from tabero_lake.runtime.files import replacing
    from tabero_lake.training.openpi import openpi_statistics
    from tabero_lake.training.statistics import statistics

    if openpi["fps"] is not None and openpi["resample"] is None:
        raise UsageError("--fps needs --resample")
    chosen = tracks_of(viewed(lake, names, openpi))
    openpi = {
        name: value
        for name, value in openpi.items()
        if value or (name == "adapt_to_pi" and value is not None)
    }
    if openpi and form != "openpi":
        raise UsageError(f"--{next(iter(openpi)).replace('_', '-')} needs --format openpi")
    if on and form == "openpi":
        raise UsageError("openpi's file has keys of its own, so leave out --on")
    if "gripper_action" in openpi and openpi.get("layout") != "softvtbench":
        raise UsageError("--gripper-action needs --layout softvtbench")

    def measure(part: Any) -> tuple[Any, Any]:
        names = on or ("signal.state", "signal.action")
        return part, as_lists(
            openpi_statistics(part, **openpi) if form == "openpi" else statistics(part, names)
        )

    selection, found = of_training_part(chosen, measure)
    split = None if selection is chosen else TRAIN
    with replacing(out) as temporary:
        temporary.write_text(json.dumps({"norm_stats": found} if form == "openpi" else found, indent=1))
    episodes, frames = len(selection), int(selection.table["num_frames"].sum())
    part = f" (the split {split})" if split else ""
    written = {"path": str(out), "format": form, "keys": list(found)}
    output.show(
        written | {"episodes": episodes, "frames": frames, "split": split},
        f"Wrote statistics of {', '.join(found)} over {count(episodes, 'episode')}{part} to {out}",
    )


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option(
    "--image-size", required=True, metavar="N|HxW", callback=_size, help="The size that samples take."
)
@click.option("--letterbox", is_flag=True, help="Keep the pictures' proportions, and centre them on black.")
@click.option("--camera", metavar="NAME", multiple=True, help="Only these cameras.  [default: all but depth]")
@where_option
@job_options
def cache(
    lake: Lake,
    output: Output,
    names: tuple[str, ...],
    image_size: tuple[int, int],
    letterbox: bool,
    camera: tuple[str, ...],
    where: str | None,
) -> None:
    """Build the picture cache ahead of training.

    It holds lossy JPEGs, which only `samples(..., cached=True)` reads. Running this again builds what is
    missing. `ls` shows the caches, and `forget` removes one.
    """
    done = lake.cache(names, where=where, image_size=image_size, letterbox=letterbox, cameras=camera or None)
    output.show(
        vars(done),
        f"Cached {', '.join(done.cameras)}: built {done.built:,} of {count(done.videos, 'video')}, "
        f"{done.bytes / 1e6:,.1f} MB in all",
    )
