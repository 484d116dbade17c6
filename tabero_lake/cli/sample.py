"""The `sample` command."""

import shlex
from pathlib import Path
from typing import Any

import click

from tabero_lake.cli.common import json_option, reporting, workers_option


@click.command(context_settings={"show_default": True})
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--tasks", default=2, metavar="N", help="Tasks; each is one HDF5 file.")
@click.option("--demos", default=4, metavar="N", help="Demos of each task.")
@click.option("--frames", type=(int, int), default=(60, 90), metavar="MIN MAX", help="Length of a demo.")
@click.option("--videos/--no-videos", default=True, help="Two camera and two tactile videos for each demo.")
@click.option("--image-size", default=512, metavar="PIXELS", help="Side of the camera videos.")
@click.option(
    "--pose-form",
    type=click.Choice(["axis_angle", "quaternion"]),
    default="axis_angle",
    help="Form of obs/eef_pose.",
)
@click.option("--seed", default=0, metavar="N", help="The same seed gives the same recordings.")
@workers_option
@json_option
def sample(folder: Path, as_json: bool, **options: Any) -> None:
    """Write synthetic Tabero recordings.

    DIR must be new, empty, or hold an earlier sample, which is replaced.
    """
    with reporting(as_json) as output:
        from tabero_lake.sample import write_sample

        files = write_sample(folder, progress=True, **options)
        demos = len(files) * options["demos"]
        size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        output.show(
            {"folder": str(folder), "files": [str(file) for file in files], "demos": demos, "bytes": size},
            f"Wrote {demos} synthetic {'demo' if demos == 1 else 'demos'} ({size / 1e6:.1f} MB) to {folder}\n"
            f"Next: tabero-lake run {shlex.quote(str(folder))} --out my-lake",
        )
