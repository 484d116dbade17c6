"""Which field holds a signal, and in which convention. Adapters and users say it in the same way."""

import re
from typing import Any, NamedTuple

from tabero_lake.errors import UsageError, unknown_name

CAMERA = "camera."
ENDS = "closed=X,open=Y"

# The conventions of each signal. One that lists "" needs none.
CONVENTIONS: dict[str, tuple[str, ...]] = {
    "joints": ("", "degrees", "after_step"),
    "ee_position": ("", "millimetres"),
    "ee_rotation": ("wxyz", "xyzw", "axis_angle", "euler_xyz", "matrix"),
    "fingers": ("",),
    "gripper_opening": (ENDS,),
    "gripper_command": (ENDS,),
    "action": ("", "absolute_pose", "absolute_pose_xyzw", "libero_delta", "ik_rel"),
    "timestamps": ("",),
    "reward": ("",),
    "terminal": ("",),
    "markers": ("",),
    "net_force": ("",),
    "fem_nodes": ("",),
    "fem_max": ("",),
    "fem_rms": ("",),
    "fem_bbox": ("",),
    f"{CAMERA}NAME": ("upright", "upside_down"),
}

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_END = re.compile(rf"(closed|open)=({_NUMBER})")
_BINDING = re.compile(
    r"(?P<field>[^\[:]+)(?:\[(?P<columns>[-\d\s]*(?::[-\d\s]*)?)\])?\s*(?::(?P<convention>.*))?"
)


class Binding(NamedTuple):
    field: str  # a source path or a variable name
    columns: slice | None = None  # of the last axis
    convention: str = ""

    def __str__(self) -> str:
        bounds = (self.columns.start, self.columns.stop) if self.columns else ()
        columns = "[{}:{}]".format(*("" if end is None else end for end in bounds)) if bounds else ""
        return self.field + columns + (f":{self.convention}" if self.convention else "")


# A text in place of a binding says why the adapter cannot tell.
Bindings = dict[str, Binding | str]


def parse_binding(signal: str, text: str) -> Binding:
    """Read FIELD[COLUMNS]:CONVENTION, as in `actions[6]:closed=1,open=-1`."""
    kind = f"{CAMERA}NAME" if re.fullmatch(r"camera\.\w+", signal) else signal
    if kind not in CONVENTIONS:
        raise UsageError(unknown_name("signal", signal, CONVENTIONS))
    match = _BINDING.fullmatch(text.strip())
    try:
        columns = _parse_columns(match["columns"]) if match and match["columns"] is not None else None
    except ValueError:
        match = None
    if not match:
        raise UsageError(f"cannot read {signal}={text}; expected {usage(kind)}")
    convention = "".join((match["convention"] or "").lower().split())
    allowed = CONVENTIONS[kind]
    if not (gripper_ends(convention) if allowed == (ENDS,) else convention in allowed):
        found = f"the convention {convention!r}" if convention else "no convention"
        raise UsageError(f"{signal}={text} has {found}; expected {usage(kind)}")
    return Binding(match["field"].strip(), columns, convention)


def usage(signal: str) -> str:
    choices = "|".join(convention for convention in CONVENTIONS[signal] if convention)
    if not choices:
        return f"{signal}=FIELD"
    return f"{signal}=FIELD[:{choices}]" if "" in CONVENTIONS[signal] else f"{signal}=FIELD:{choices}"


def gripper_ends(convention: str) -> tuple[float, float] | None:
    """The values that mean closed and open."""
    matches = [_END.fullmatch(part) for part in convention.split(",")]
    ends = {match[1]: float(match[2]) for match in matches if match}
    if len(matches) != 2 or len(ends) != 2 or ends["closed"] == ends["open"]:
        return None
    return ends["closed"], ends["open"]


def _parse_columns(text: str) -> slice:
    start, colon, stop = (part.strip() for part in text.partition(":"))
    if not colon:
        return slice(int(start), int(start) + 1 or None)
    return slice(int(start) if start else None, int(stop) if stop else None)


def bindings_to_json(bindings: Bindings) -> dict[str, Any]:
    def plain(binding: Binding) -> dict[str, Any]:
        return binding._asdict() | {
            "columns": binding.columns and [binding.columns.start, binding.columns.stop]
        }

    return {signal: each if isinstance(each, str) else plain(each) for signal, each in bindings.items()}


def bindings_from_json(stored: dict[str, Any]) -> Bindings:
    def typed(binding: dict[str, Any]) -> Binding:
        return Binding(**binding)._replace(columns=binding["columns"] and slice(*binding["columns"]))

    return {signal: each if isinstance(each, str) else typed(each) for signal, each in stored.items()}
