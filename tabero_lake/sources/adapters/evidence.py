"""Holds what a recorder's rules say against the values. A signal that they contradict is left unbound."""

from dataclasses import replace

import numpy as np

from tabero_lake.model.actions import ACTION_KINDS
from tabero_lake.model.bindings import CONTRADICTED, Binding, Bindings, arm_and_signal
from tabero_lake.model.robots import USUAL_FINGER_TRAVEL
from tabero_lake.physics import agreement, rotations
from tabero_lake.sources.adapters.base import Demo

_GRIPPERS = ("gripper_opening", "gripper_command")


def checked(demo: Demo, bindings: Bindings) -> Bindings:
    found = dict(bindings)
    bound = {key: each for key, each in bindings.items() if isinstance(each, Binding) and not each.joined}
    openings = {}
    for key, binding in bound.items():
        arm, signal = arm_and_signal(key)
        if signal in _GRIPPERS and binding.ends:
            openings[key] = (_values(demo, binding) - binding.ends[0]) / (binding.ends[1] - binding.ends[0])
        elif problem := _fault(demo, signal, binding):
            found[key] = f"{CONTRADICTED} {problem}"
        elif signal == "action" and binding.form.startswith("absolute_pose"):
            found[key] = _with_turn(demo, binding, bound.get(f"{arm}.ee_rotation".removeprefix(".")))
    # An arm may hold one tool throughout, so only all grippers together show another unit.
    stuck = agreement.never_open(list(openings.values()))
    for key, opening in openings.items():
        if (stuck or agreement.mostly_beyond(opening - 0.5, 2.5)) and opening.size:
            values = _values(demo, bound[key])
            span = f"{np.nanmin(values):.3g} to {np.nanmax(values):.3g}"
            found[key] = f"{CONTRADICTED} {bound[key]}, as they run from {span}"
    return found


def _values(demo: Demo, binding: Binding) -> np.ndarray:
    """(frame, column); without columns where the field holds anything else."""
    is_series = len(demo.shape(binding.field)) == 1 and demo.tree.arrays[binding.field].dtype.kind != "c"
    values = demo.read(binding.field)[:, None] if is_series else demo.matrix(binding.field)
    return values[:, binding.columns or slice(None)].astype(float)


def _fault(demo: Demo, signal: str, binding: Binding) -> str:
    is_joints = signal == "joints" or (signal == "action" and binding.form == "joint_positions")
    if is_joints and not binding.unit:
        limit, unit, guess = agreement.FARTHEST_JOINT, "radians", "degrees"
    elif signal == "ee_position" and not binding.unit:
        limit, unit, guess = agreement.FARTHEST_TOOL, "metres", "millimetres"
    elif signal == "fingers" and not binding.ends:
        limit, unit, guess = 2 * USUAL_FINGER_TRAVEL, "a Panda's metres", "closed=X,open=Y"
    else:
        return ""
    # An action may end in a gripper, whose unit is its own.
    values = _values(demo, binding)[:, : -1 if signal == "action" else None]
    if not agreement.mostly_beyond(values, limit):
        return ""
    named = replace(binding, field=binding.field.replace("/", "."))
    other = f"{named}{',' if binding.words else ':'}{guess}"
    return f"{unit}, as they reach {np.nanmax(np.abs(values)):.3g}; it may be {other}"


def _with_turn(demo: Demo, action: Binding, rotation: Binding | None) -> Binding | str:
    """A controller may steer a frame that is turned against the one that is observed, as robosuite's does."""
    if not rotation or rotation.form not in rotations.WIDTHS:
        return action
    targets, seen = _values(demo, action), _values(demo, rotation)
    form = ACTION_KINDS[action.form].rotation if targets.shape[1] != 8 or "xyzw" in action.form else "wxyz"
    targets = targets[:, 3 : 3 + rotations.WIDTHS[form]]
    if (targets.shape[1], seen.shape) != (
        rotations.WIDTHS[form],
        (len(targets), rotations.WIDTHS[rotation.form]),
    ):
        return action
    if not (turn := agreement.quarter_turns(form, targets, rotation.form, seen)):
        return action
    return replace(
        action, turn=turn, evidence=f"{action.evidence}; its rotation is the tool's, turned about z"
    )
