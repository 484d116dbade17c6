"""What the columns of a recorded vector are, going by the signals that are bound to them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tabero_lake.model.actions import Part
from tabero_lake.model.bindings import SIGNAL, TO_BASE, UNITS, Binding
from tabero_lake.recipes.bound import Bound, Cell

_OBSERVED = ("state", "joints", "ee_position", "ee_rotation", "fingers", "gripper_opening")
_SHORT = {"degrees": "deg", "millimetres": "mm"}


def observed_cells(signals: Bound) -> set[Cell]:
    return {cell for holder in signals.holders for name in _OBSERVED for cell in holder.cells(name)}


def recorded_unit(signal: str, binding: Binding) -> str:
    """That of the joints or the position in their source. A scale that is far from 1 changes the unit too."""
    fixed = next(iter(UNITS[signal]))
    unit = _SHORT.get(binding.unit) or binding.units or fixed
    return unit if 0.5 < abs(binding.scale or 1) < 2 else f"{binding.scale:g} {unit}"


def parts_of(signals: Bound, cells: Sequence[Cell], converted: bool) -> tuple[Part, ...]:
    """They cover these cells. Unless they are `converted`, joints and positions have their recorded units."""
    known = []
    for own, part in _bound_parts(signals, cells, converted):
        start = cells.index(own[0]) if own and own[0] in cells else None
        if start is not None and list(cells[start : start + len(own)]) == own:
            known.append(part._replace(start=start, stop=start + len(own)))
    parts, end = [], 0
    for part in sorted(known, key=lambda part: part.start):
        if part.start >= end:
            parts += [Part("unknown", end, part.start), part]
            end = part.stop
    return tuple(part for part in (*parts, Part("unknown", end, len(cells))) if part.stop > part.start)


def _bound_parts(signals: Bound, cells: Sequence[Cell], converted: bool) -> Iterator[tuple[list[Cell], Part]]:
    for source in dict.fromkeys(name for name, _ in cells if name.startswith(SIGNAL)):
        for part in signals.recipe(source).parts:
            yield [(source, at) for at in range(part.start, part.stop)], part
    for arm in signals.holders:
        for name, part in (("joints", arm.joint_part), ("ee_position", arm.position)):
            if binding := arm.bound(name):
                raw = part._replace(unit=recorded_unit(name, binding))
                raw = raw._replace(frame="world") if binding.frame == TO_BASE else raw
                yield arm.cells(name), (part if converted else raw)._replace(arm=arm.arm)
        if (turn := arm.bound("ee_rotation")) and turn.form != "matrix":
            unit = "1" if turn.form in ("wxyz", "xyzw") else "rad"
            yield arm.cells("ee_rotation"), Part("rotation", 0, 0, unit, turn.form, arm=arm.arm)
        for name in ("fingers", "gripper_opening", "gripper_command"):
            if isinstance(gripper := arm.said(name), Binding):
                yield arm.cells(name), Part("gripper", 0, 0, arm=arm.arm, ends=gripper.ends)
