"""The numbers that SoftVTBench's openpi training reads. The benchmark's arm is a Panda."""

from __future__ import annotations

import numpy as np

from tabero_lake.episodes.columns import Column, Rows
from tabero_lake.episodes.signals import Signals
from tabero_lake.physics.kinematics import PANDA_FINGER_TRAVEL
from tabero_lake.recipes import softvtbench
from tabero_lake.recipes.recipe import shifted
from tabero_lake.recipes.signals import signal

_STATE = "signal.state_softvtbench"


def state_and_actions(signals: Signals, rows: Rows, binary: bool) -> dict[str, Column]:
    """`state` and `actions`. With `binary`, the gripper's target is one of two widths, by its command."""
    state = softvtbench.state(signals)
    targets, meaning = rows.observed(shifted(state, 1)), "the next frame's state"
    if binary:
        closed = signals.gripper_command == 0
        width = np.median(signals.finger[closed].astype(np.float32)) if closed.any() else np.nan
        command = rows.acted(signal(signals, "gripper_command"))
        targets[:, -1] = np.select([command == 1, command == 0], [PANDA_FINGER_TRAVEL, width], np.nan)
        meaning += (
            f", with a gripper of {PANDA_FINGER_TRAVEL} when told to open, else the median closed width"
        )
    actions = Column(targets, meaning, state.labels, about=state.meaning, source=_STATE)
    return {"state": rows.column(state, _STATE), "actions": actions}


def marker_history(signals: Signals, rows: Rows) -> Column:
    """`tactile_marker_motion`."""
    recipe = softvtbench.marker_history(signals)
    return Column(rows.observed(recipe), recipe.meaning.description, source="signal.marker_history")
