"""Which field holds a signal, and in which convention. Adapters and users say it in the same way."""

import re
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import Any, Literal, NamedTuple

from tabero_lake.errors import UsageError, unknown_name
from tabero_lake.model.actions import ACTION_KINDS

CAMERA = "camera."
ENDS = "closed=X,open=Y"
NO_GRIPPER = "the arm has no gripper"  # in place of the binding of gripper_opening
TRAITS = "traits"  # the key of a recorder's Traits among its bindings

_ROTATIONS = ("wxyz", "xyzw", "axis_angle", "euler_xyz", "matrix")
_ORIENTATIONS = ("upright", "upside_down")
_FRAMES = ("base", "world")
_EXTRA_ROW = ("extra_first", "extra_last")
_RANGES = ("0..1", "0..255")
# The words of a convention, by the attribute of a Binding that each sets.
_WORDS = {
    "form": (*_ROTATIONS, *ACTION_KINDS, *_ORIENTATIONS, "wall_clock"),
    "unit": ("degrees", "millimetres", *_RANGES),
    "frame": _FRAMES,
    "timing": ("after_step", "previous", *_EXTRA_ROW),
    "colours": ("rgb", "bgr", "depth"),
    "storage": ("channels_first", "encoded", "encoded_float32"),
}
_ATTRIBUTES = {word: attribute for attribute, words in _WORDS.items() for word in words}


class _Words(NamedTuple):
    """A signal needs one of `required`, and may have `optional` ones. Any may say which row is extra."""

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


ARM_SIGNALS = {
    "joints": _Words((), ("degrees", "after_step")),
    "ee_position": _Words((), ("millimetres", *_FRAMES)),
    "ee_rotation": _Words(_ROTATIONS),
    "fingers": _Words((), (ENDS,)),
    "gripper_opening": _Words((ENDS,)),
    "gripper_command": _Words((ENDS,), ("previous",)),
    "action": _Words((), (*ACTION_KINDS, "degrees")),
    "markers": _Words(),
    "net_force": _Words(),
}
_SIGNALS = {
    **ARM_SIGNALS,
    "timestamps": _Words((), ("wall_clock",)),
    **dict.fromkeys(("state", "reward", "terminal", "fem_nodes", "fem_max", "fem_rms", "fem_bbox"), _Words()),
    f"{CAMERA}NAME": _Words(_ORIENTATIONS, (*_WORDS["colours"], *_WORDS["storage"], *_RANGES)),
}

_END = re.compile(r"(closed|open)=([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)")
_BINDING = re.compile(
    r"(?P<field>[^\[:]+)(?:\[(?P<columns>[-\d\s]*(?::[-\d\s]*)?)\])?\s*(?::(?P<convention>.*))?"
)


@dataclass(frozen=True)
class Binding:
    """Where a signal is, and how to read it. `convention` is the words of `--set`, and sets the attributes.

    A binding's arm is in its key among an episode's bindings, as in "left.joints".
    """

    field: str  # a source path or a variable name
    columns: slice | None = None  # of the last axis
    convention: InitVar[str] = ""
    _: KW_ONLY
    form: str = ""  # of a rotation, the kind of an action, or which way up a picture is
    unit: str = ""  # "" is metres and radians
    ends: tuple[float, float] | None = None  # the polarity: the values that mean closed and open
    frame: str = ""  # of a position
    timing: str = ""  # "" is a row for each frame
    colours: str = ""
    storage: str = ""  # of a picture; "" is height, width and channels
    joined: tuple[str, ...] = ()  # further fields, whose columns follow in a state or an action
    labels: tuple[str, ...] = ()  # of a state's or an action's columns; by default those of its fields
    evidence: str = ""  # why it is read so
    doubt: str = ""  # what could not be settled, and how to; jobs that rely on the binding warn of it

    def __post_init__(self, convention: str) -> None:
        words = convention.split(",") if convention else []
        ends = {match[1]: float(match[2]) for word in words if (match := _END.fullmatch(word))}
        said: dict[str, Any] = {_ATTRIBUTES[word]: word for word in words if word in _ATTRIBUTES}
        if len(said) + len(ends) != len(words) or (ends and len(set(ends.values())) != 2):
            raise ValueError(f"cannot read the convention {convention!r}")
        vars(self).update(said, **({"ends": (ends["closed"], ends["open"])} if ends else {}))

    @property
    def words(self) -> list[str]:
        ends = ["closed={},open={}".format(*map(_number, self.ends))] if self.ends else []
        return ends + [word for attribute in _WORDS if (word := getattr(self, attribute))]

    def __str__(self) -> str:
        bounds = (self.columns.start, self.columns.stop) if self.columns else ()
        columns = "[{}:{}]".format(*("" if end is None else end for end in bounds)) if bounds else ""
        convention = ":" + ",".join(self.words) if self.words else ""
        return " + ".join((self.field + columns, *self.joined)) + convention


class Traits(NamedTuple):
    """What jobs need to know of a recorder, apart from where its signals are."""

    # Its usual state, which needs a pose. By default: the `state` binding, else the pose, else the joints.
    state: Literal["", "pose_finger", "pose_fingers", "pos_euler"] = ""
    verbatim: bool = False  # its state and action keep their recorded type, and do not become float32
    task_per_file: bool = False
    extra_row: Literal["", "extra_first", "extra_last"] = ""  # of any field with one row more than frames
    robot_type: str = ""  # for LeRobot, where that is not the `robot` column
    copies: tuple[tuple[str, str], ...] = ()  # starts of paths: of a copy, and of its original


# A text in place of a binding says why the adapter cannot tell.
Bindings = dict[str, Binding | str | Traits]


def arm_and_signal(name: str) -> tuple[str, str]:
    """("left", "joints") for "left.joints". The arm is "" for a signal of the whole episode."""
    arm, _, signal = name.partition(".")
    is_arm = signal in ARM_SIGNALS and re.fullmatch(r"\w+", arm) and not name.startswith(CAMERA)
    return (arm, signal) if is_arm else ("", name)


def parse_binding(signal: str, text: str) -> Binding:
    """Read FIELD[COLUMNS]:CONVENTION, as in `actions[6]:closed=1,open=-1`."""
    if (kind := _kind(signal)) not in _SIGNALS:
        raise UsageError(unknown_name("signal", signal, _SIGNALS))
    match = _BINDING.fullmatch(text.strip())
    try:
        columns = _parse_columns(match["columns"]) if match and match["columns"] is not None else None
    except ValueError:
        match = None
    if not match:
        raise UsageError(f"cannot read {signal}={text}; expected {usage(signal)}")
    convention = "".join((match["convention"] or "").lower().split())
    required, optional = _SIGNALS[kind]
    words = {ENDS if _END.fullmatch(word) else word for word in convention.split(",") if word}
    found = f"the convention {convention!r}" if convention else "no convention"
    wrong = UsageError(f"{signal}={text} has {found}; expected {usage(signal)}")
    if words - {*required, *optional, *_EXTRA_ROW}:
        raise wrong
    if required and words.isdisjoint(required) and not says_no_gripper(signal, text):
        raise wrong
    try:
        return Binding(match["field"].strip(), columns, convention)
    except ValueError:
        raise wrong from None


def says_no_gripper(signal: str, text: str) -> bool:
    return (_kind(signal), text.strip()) == ("gripper_opening", "none")


def usage(signal: str) -> str:
    required, optional = ("|".join(words) for words in _SIGNALS[_kind(signal)])
    if required:
        return f"{signal}=FIELD:{required}" + (f"[,{optional}]" if optional else "")
    return f"{signal}=FIELD" + (f"[:{optional}]" if optional else "")


def _kind(signal: str) -> str:
    return f"{CAMERA}NAME" if re.fullmatch(r"camera\.\w[\w.-]*", signal) else arm_and_signal(signal)[1]


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _parse_columns(text: str) -> slice:
    start, colon, stop = (part.strip() for part in text.partition(":"))
    if not colon:
        return slice(int(start), int(start) + 1 or None)
    return slice(int(start) if start else None, int(stop) if stop else None)


def bindings_to_json(bindings: Bindings) -> dict[str, Any]:
    def plain(each: Binding | str | Traits) -> Any:
        if isinstance(each, str):
            return each
        said = each._asdict() if isinstance(each, Traits) else vars(each)
        return {
            name: [value.start, value.stop] if isinstance(value, slice) else value
            for name, value in said.items()
            if value
        }

    return {signal: plain(each) for signal, each in bindings.items()}


def bindings_from_json(stored: dict[str, Any]) -> Bindings:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    def typed(signal: str, plain: dict[str, Any]) -> Binding | Traits:
        said = {name: frozen(value) for name, value in plain.items()}
        if signal == TRAITS:
            return Traits(**said)
        columns = said.pop("columns", None)
        return Binding(**said, columns=columns and slice(*columns))

    return {signal: each if isinstance(each, str) else typed(signal, each) for signal, each in stored.items()}
