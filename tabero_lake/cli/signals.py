"""The command that shows and names signals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from tabero_lake.cli.common import (
    Output,
    as_pairs,
    lake_options,
    selected,
    where_option,
)
from tabero_lake.cli.text import columns
from tabero_lake.errors import UsageError

if TYPE_CHECKING:
    from tabero_lake import Lake


@click.command()
@click.argument("name")
@click.option(
    "--set",
    "named",
    multiple=True,
    metavar="SIGNAL=SOURCE[:WORDS]",
    callback=as_pairs,
    help="May be repeated.",
)
@click.option("--unset", multiple=True, metavar="SIGNAL", help="Take an earlier --set back.")
@where_option
@lake_options
def signals(
    lake: Lake, output: Output, name: str, named: dict[str, str], unset: tuple[str, ...], where: str | None
) -> None:
    """Show, name or correct a collection's signals.

    Jobs read signals such as joints, ee_position, ee_rotation, gripper_opening and gripper_command. Each is
    shown with the evidence for reading it so. Name one that is unknown or misread:

    \b
      --set joints=obs.robot0_joint_pos
      --set ee_rotation=obs.robot0_eef_quat:xyzw
      --set 'gripper_command=actions[6]:closed=1,open=-1'
      --set 'left.joints=obs.q[:6]:degrees'
      --set 'right.joints=joint_states.position[right_1:right_6]'
      --set camera.table=obs.table_cam:upright,bgr

    A source is any name, or several joined by +. lag, tare, scale, offset and unit correct it, for every job:

    \b
      --set camera.wrist=video.wrist:lag=2
      --set net_force=obs.force:tare=10,scale=0.001 --where "day = 'monday'"
    """
    from tabero_lake.runtime.tables import json_rows

    if named or unset:
        lake.name_signals(
            name if where is None else selected(lake, (name,), where), dict.fromkeys(unset) | named
        )
    elif where is not None:
        raise UsageError("--where chooses the episodes for --set or --unset")
    table = lake.signals(name)
    rows = [{key: value for key, value in row.items() if value is not None} for row in json_rows(table)]
    output.show(
        {"collection": name, "signals": rows}, columns(list(table), table.fillna("").to_numpy(), 10_000)
    )
