"""Where a signal is, and how to read it. Adapters and users say it in the same way."""

import difflib
import math
import re
from collections.abc import Container, Sequence
from dataclasses import KW_ONLY, InitVar, dataclass, replace
from typing import Any, Literal, NamedTuple

from tabero_lake.errors import UsageError, unknown_name
from tabero_lake.model.actions import ACTION_KINDS
from tabero_lake.model.clocks import TIME_UNITS

# What a name starts with, unless it is a recorded field's.
SIGNAL, VIDEO, DERIVED, ROW, FRAMES_IN = "signal.", "video.", "derived.", "row.", "range."
CAMERA = "camera."
ENDS = "closed=X,open=Y"
NO_GRIPPER = "the arm has no gripper"  # in place of the binding of gripper_opening
CONTRADICTED = "the values contradict"  # starts the text in place of a binding that does not fit them
TRAITS = "traits"  # the key of a recorder's Traits among its bindings

_ROTATIONS = ("wxyz", "xyzw", "axis_angle", "euler_xyz", "matrix")
_ORIENTATIONS = ("upright", "upside_down")
TO_BASE = "to_base"  # a position that is recorded in the world, and converted by a Panda's joints
_FRAMES = ("base", "world", TO_BASE)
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
    "action": _Words((), (*ACTION_KINDS, "degrees", "millimetres")),
    "markers": _Words(),
    "net_force": _Words(),
    "wrench": _Words(),
}
BUILT_IN = {
    **ARM_SIGNALS,
    "timestamps": _Words((), ("wall_clock",)),
    **dict.fromkeys(("state", "base_command", "reward", "terminal"), _Words()),
    **dict.fromkeys(("fem_nodes", "fem_max", "fem_rms", "fem_bbox"), _Words()),
    f"{CAMERA}NAME": _Words(_ORIENTATIONS, (*_WORDS["colours"], *_WORDS["storage"], *_RANGES)),
}

# Signals that follow from another, which is then the one to correct.
_COMPUTED = {
    "ee_rotvec": "ee_rotation",
    "marker_displacement": "markers",
    "marker_history": "markers",
    "tactile_mosaic": "camera.NAME",
    "squeeze": "net_force",
    "deformation": "fem_nodes",
    "action_delta": "action",
    "instruction": "the label `language`",
}
_METRES, _NEWTONS = {"m": 1.0, "cm": 0.01, "mm": 0.001}, {"N": 1.0, "mN": 0.001, "kN": 1000.0}
# What `unit=` may say of a signal whose unit is fixed, each with its size in that unit.
UNITS = {
    **dict.fromkeys(("ee_position", "fingers", "fem_nodes", "fem_bbox"), _METRES),
    "joints": {"rad": 1.0, "deg": math.pi / 180},
    "net_force": _NEWTONS,
    "timestamps": {unit: size / TIME_UNITS["s"] for unit, size in TIME_UNITS.items()},
    "markers": {"pixel": 1.0},
}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_END = re.compile(rf"(closed|open)=({_NUMBER})")
_CORRECTION = re.compile(rf"(lag)=([-+]?\d+|{_NUMBER}s)|(tare)=(\d+)|(scale|offset|turn|rate)=({_NUMBER})")
_WINDOW = re.compile(rf"window=({_NUMBER})s/(\d{{1,4}})")
_CLOCK = ("times", "time_unit", "rate")
_CORRECTIONS = {
    "lag": "whole frames, or seconds, as in lag=2 or lag=0.04s",
    "tare": "a number of rows, as in tare=10",
    "scale": "one number other than 0, as in scale=0.001",
    "offset": "one number, as in offset=-1.5",
    "times": "the field that has each row's time, as in times=ft.time",
    "time_unit": f"one of {', '.join(TIME_UNITS)}",
    "rate": "rows a second, as in rate=1000",
    "window": "seconds back and a number of values, as in window=0.1s/80",
    "turn": "degrees about the tool's z axis, as in turn=-90",
    "unit": "a unit's name, as in unit=kPa",
}
_NUMBERED = r"\s*-?\d+\s*|\s*(?:-?\d+)?\s*:\s*(?:-?\d+)?\s*"
_LABEL = r"\s*[^\s\[\],:][^\[\],:]*"
_SOURCE = re.compile(
    rf"\s*(?P<name>[^\[:]+?)\s*(?:\[(?P<columns>{_NUMBERED}|{_LABEL}(?::{_LABEL}|(?:,{_LABEL})*))\])?\s*"
)


@dataclass(frozen=True)
class Labelled:
    """Columns by their labels, which may lie elsewhere in each episode. A range includes its last."""

    labels: tuple[str, ...]
    is_range: bool
    keeps_axis: bool  # if there is only one

    def among(self, known: Sequence[str]) -> list[slice | int]:
        """Each run of neighbours. A LookupError says why there are none."""
        for label in (label for label in self.labels if known.count(label) != 1):
            there = f"its labels are {', '.join(known)}" if known else "its columns have only numbers"
            raise LookupError(f"has no one column {label!r}; {there}")
        places = [known.index(label) for label in self.labels]
        if self.is_range:
            if places[0] > places[1]:
                raise LookupError("has {1} before {0}".format(*self.labels))
            return [slice(places[0], places[1] + 1)]
        if len(places) == 1 and not self.keeps_axis:
            return [places[0]]
        runs: list[Any] = []
        for at in places:
            runs.append(slice(runs.pop().start if runs and runs[-1].stop == at else at, at + 1))
        return runs


Columns = slice | int | Labelled | None  # of the last axis; an integer also takes that axis away


@dataclass(frozen=True)
class Binding:
    """Where a signal is, and how to read it. `convention` is the words of `--set`, and sets the attributes.

    A binding's arm is in its key among an episode's bindings, as in "left.joints".
    """

    field: str  # a source path, or any name
    columns: Any = None  # Columns; only a user's are ever Labelled
    convention: InitVar[str] = ""
    _: KW_ONLY
    form: str = ""  # of a rotation, the kind of an action, or which way up a picture is
    unit: str = ""  # "" is metres and radians
    ends: tuple[float, float] | None = None  # the polarity: the values that mean closed and open
    frame: str = ""  # of a position
    timing: str = ""  # "" is a row for each frame
    colours: str = ""
    storage: str = ""  # of a picture; "" is height, width and channels
    joined: tuple[str, ...] = ()  # further sources, whose columns follow
    joined_columns: tuple[Columns, ...] = ()
    lag: int = 0  # row t + lag holds moment t
    lag_seconds: float = 0
    tare: int = 0  # the mean of so many first rows is subtracted; `scale` and then `offset` follow
    scale: float | None = None
    offset: float = 0
    units: str = ""  # of the values after that
    turn: float = (
        0  # of an absolute pose: the degrees about the tool's z axis from the tool's frame to its own
    )
    times: str = (
        ""  # the field that has the time of each row, in `time_unit`; by default s, or ns for integers
    )
    time_unit: str = ""
    rate: float = 0  # in place of that: rows a second, from the first frame on
    window: str = ""  # each frame holds so many seconds before it, in so many values: "0.1s/80"
    amends: tuple[str, ...] = ()  # the corrections that were given, if only as 0
    labels: tuple[str, ...] = ()  # of a state's or an action's columns; by default those of its fields
    evidence: str = ""  # why it is read so

    def __post_init__(self, convention: str) -> None:
        words = convention.split(",") if convention else []
        ends = {match[1]: float(match[2]) for word in words if (match := _END.fullmatch(word))}
        said: dict[str, Any] = {_ATTRIBUTES[word]: word for word in words if word in _ATTRIBUTES}
        if len(said) + len(ends) != len(words) or (ends and len(set(ends.values())) != 2):
            raise ValueError(f"cannot read the convention {convention!r}")
        vars(self).update(said, **({"ends": (ends["closed"], ends["open"])} if ends else {}))

    @property
    def sources(self) -> list[tuple[str, Columns]]:
        columns = self.joined_columns or (None,) * len(self.joined)
        return [(self.field, self.columns), *zip(self.joined, columns, strict=True)]

    @property
    def corrections(self) -> list[str]:
        lag = f"{_number(self.lag_seconds)}s" if self.lag_seconds else self.lag
        numbers = {name: _number(value) for name in ("scale", "offset") if (value := getattr(self, name))}
        said = {"lag": lag, "tare": self.tare, "scale": 0, "offset": 0, **numbers, "unit": self.units}
        return [f"{word}={value}" for word, value in said.items() if value or word in self.amends]

    @property
    def words(self) -> list[str]:
        ends = ["closed={},open={}".format(*map(_number, self.ends))] if self.ends else []
        turn = [f"turn={_number(self.turn)}"] * bool(self.turn or "turn" in self.amends)
        timed = {"times": self.times, "time_unit": self.time_unit, "rate": self.rate and _number(self.rate)}
        clock = [f"{word}={value}" for word, value in (timed | {"window": self.window}).items() if value]
        return (
            ends
            + [word for name in _WORDS if (word := getattr(self, name))]
            + turn
            + clock
            + self.corrections
        )

    def keeping(self, earlier: "Binding") -> "Binding":
        """A correction of the same source does not unsay its conventions."""
        kept = [
            *_WORDS,
            "ends",
            *["labels"] * (self.sources[1:] == earlier.sources[1:] and self.columns == earlier.columns),
        ]
        unsaid = [name for name in kept if not getattr(self, name) and not (name == "unit" and self.units)]
        unsaid = unsaid if self.corrections else []
        unsaid += [] if self.times or self.rate else _CLOCK
        # Naming an action's kind again does not turn its controller.
        unsaid += ["turn"] * ("turn" not in self.amends and (not self.form or self.form == earlier.form))
        return replace(self, **{name: getattr(earlier, name) for name in unsaid})

    def __str__(self) -> str:
        convention = ":" + ",".join(words) if (words := self.words) else ""
        return " + ".join(name + _brackets(columns) for name, columns in self.sources) + convention


class Traits(NamedTuple):
    """What jobs need to know of a recorder, apart from where its signals are."""

    # Its usual state, which needs a pose. By default: the `state` binding, else the pose, else the joints.
    state: Literal["", "pose_finger", "pose_fingers", "pos_euler"] = ""
    verbatim: bool = False  # its state and action keep their recorded type, and do not become float32
    task_per_file: bool = False
    extra_row: Literal["", "extra_first", "extra_last"] = ""  # of any field with one row more than frames
    no_last_action: bool = False  # the action in an episode's last row was never carried out
    robot_type: str = ""  # for LeRobot, where that is not the `robot` column
    copies: tuple[tuple[str, str], ...] = ()  # starts of paths: of a copy, and of its original


# A text in place of a binding says why the adapter cannot tell.
Bindings = dict[str, Binding | str | Traits]


def arm_and_signal(name: str) -> tuple[str, str]:
    """("left", "joints") for "left.joints". The arm is "" for a signal of the whole episode."""
    arm, _, signal = name.partition(".")
    is_arm = signal in ARM_SIGNALS and re.fullmatch(r"\w+", arm) and not name.startswith(CAMERA)
    return (arm, signal) if is_arm else ("", name)


def check_signal(signal: str) -> None:
    """Any new name will do, unless it looks like a slip of the pen for one that the jobs read."""
    if _kind(signal) in BUILT_IN:
        return
    encoded = re.match(
        r"(state|action)_(delta_(co|ac)|pos_[6eq]|pose_f|joint(_pos|$)|softv)",
        own := signal.rpartition(".")[2],
    )
    if source := _COMPUTED.get(own) or (encoded and "the arm's pose, joints or action"):
        raise UsageError(f"{signal} follows from {source}, so correct that")
    near = difflib.get_close_matches(signal.lower(), BUILT_IN, 1, 0.8)
    slip = near and not re.fullmatch(rf"{near[0]}[_\d]\w*|\w+_{near[0]}", signal)
    if slip or not re.fullmatch(r"[^\W\d_]\w{0,63}", signal):
        new = (
            "A new name has only letters, digits and '_', and must not look like a slip for one of the lake's"
        )
        raise UsageError(f"{unknown_name('signal', signal, BUILT_IN).removesuffix('?')}. {new}")


def parse_binding(signal: str, text: str, fields: Container[str] = ()) -> Binding:
    """Read SOURCE[COLUMNS]+SOURCE:WORDS, as in `actions[6]:closed=1,open=-1`. One of `fields` may hold a "+"."""
    head, rest = re.fullmatch(r"((?:[^\[:]|\[[^\]]*\])*):?(.*)", text, re.DOTALL).groups()  # type: ignore[union-attr]
    parts = [head] if re.sub(r"\[[^\]]*\]\s*$", "", head).strip() in fields else head.split("+")
    if any(part.strip().startswith((SIGNAL, DERIVED)) and re.search(r"\s[-*/]\s", part) for part in parts):
        raise UsageError(
            f"cannot read {signal}={text}: + joins columns, and there is no arithmetic; use a recipe or `map`"
        )
    if not all(found := [_SOURCE.fullmatch(part) for part in parts]) or rest.startswith("["):
        raise UsageError(f"cannot read {signal}={text}; expected {usage(signal)}")
    kind = _kind(signal)
    names, columns = zip(
        *((each["name"], _parse_columns(each["columns"], kind in BUILT_IN)) for each in found if each),
        strict=True,
    )
    words, said = _parse_words(signal, text, rest)
    required, optional = BUILT_IN.get(kind, _Words())
    if signal.startswith(CAMERA) and names[0].startswith((VIDEO, SIGNAL + CAMERA)):
        words = words if set(words) & set(required) else [*words, "upright"]
    known = {ENDS if _END.fullmatch(word) else word for word in words}
    found_words = f"the convention {','.join(words)!r}" if words else "no convention"
    wrong = UsageError(f"{signal}={text} has {found_words}; expected {usage(signal)}")
    if odd := known - {*required, *optional, *_EXTRA_ROW}:
        near = difflib.get_close_matches(min(odd).partition("=")[0], _CORRECTIONS, 1, 0.7)
        raise UsageError(f"{wrong}; did you mean {near[0]}=?") if near else wrong
    if required and known.isdisjoint(required) and not says_no_gripper(signal, text):
        raise wrong
    if signal.startswith(CAMERA) and (
        names[1:] or columns[0] or said.keys() - {"lag", "lag_seconds", *_CLOCK}
    ):
        raise UsageError(
            f"{signal}={text}: a camera has one whole source, and takes only `lag`, `times` and `rate`"
        )
    if said.keys() >= {"times", "rate"} or ("time_unit" in said and "times" not in said):
        raise UsageError(f"{signal}={text}: give either times=, perhaps with time_unit=, or rate=")
    if kind == "timestamps" and said.keys() & set(_CLOCK):
        raise UsageError(f"{signal}={text}: these are the frames' own times, so they take no others")
    if "window" in said and kind in BUILT_IN:
        raise UsageError(f"{signal}={text}: a window changes the shape, so give it a new name")
    if "turn" in said and kind != "action":
        raise UsageError(f"{signal}={text}: only an action takes turn=")
    if "after_step" in words and isinstance(columns[0], Labelled):
        raise UsageError(f"{signal}={text}: after_step takes its columns by number")
    joined_columns = columns[1:] if any(each is not None for each in columns[1:]) else ()
    try:
        return Binding(
            names[0],
            columns[0],
            ",".join(words),
            joined=names[1:],
            joined_columns=joined_columns,
            amends=tuple(key.removesuffix("_seconds") for key in said),
            **said,
        )
    except ValueError:
        raise wrong from None


def _parse_words(signal: str, text: str, typed: str) -> tuple[list[str], dict[str, Any]]:
    """The words of the convention, and the corrections as a Binding's attributes."""
    words: list[str] = []
    said: dict[str, Any] = {}
    for each in filter(str.strip, typed.split(",")):
        word = "".join(each.lower().split())
        name, value = word.partition("=")[0], each.partition("=")[2].strip()
        if name not in _CORRECTIONS:
            words.append(word)
            continue
        parsed: Any
        if name in ("unit", "times"):
            key, parsed = (
                name.replace("unit", "units"),
                value if value.isprintable() and "=" not in value else "",
            )
        elif name == "time_unit":
            key, parsed = name, value.lower() * (value.lower() in TIME_UNITS)
        elif name == "window":
            found = _WINDOW.fullmatch(word)
            sound = found and 0 < float(found[1]) < 1e6 and int(found[2]) > 1
            key, parsed = name, word.removeprefix("window=") if sound else ""
        elif _CORRECTION.fullmatch(word):
            key, number = (
                name + "_seconds" * word.endswith("s"),
                float(word.partition("=")[2].removesuffix("s")),
            )
            parsed = "" if abs(number) > 1e30 else int(number) if key in ("lag", "tare") else number
        else:
            key, parsed = name, ""
        impossible = parsed == "" or (name == "scale" and not parsed) or (name == "rate" and parsed <= 0)
        if impossible or {name, key, f"{name}_seconds"} & said.keys():
            raise UsageError(
                f"{signal}={text}: cannot read {each.strip()!r}; {name} is given once, and takes {_CORRECTIONS[name]}"
            )
        said[key] = parsed
    kind, unit = _kind(signal), said.get("units")
    fixed = kind in BUILT_IN and kind not in ("state", "reward")
    if unit and fixed and (unit not in UNITS.get(kind, ()) or {"degrees", "millimetres"} & set(words)):
        choice = f"say once that the source is in {' or '.join(UNITS[kind])}, or " if kind in UNITS else ""
        raise UsageError(f"{signal}={text}: the unit of {signal} is fixed; {choice}convert it with scale=")
    return words, said


def corrects(text: str) -> bool:
    """Whether a stored text changes values, and does not merely say where they are."""
    return bool(re.search(r"[:,](lag|tare|scale|offset|unit|times|rate|window)=", text))


def says_no_gripper(signal: str, text: str) -> bool:
    return (_kind(signal), text.strip()) == ("gripper_opening", "none")


def usage(signal: str) -> str:
    required, optional = ("|".join(words) for words in BUILT_IN.get(_kind(signal), _Words()))
    if required:
        return f"{signal}=FIELD:{required}" + (f"[,{optional}]" if optional else "")
    return f"{signal}=FIELD" + (f"[:{optional}]" if optional else "")


def _kind(signal: str) -> str:
    return f"{CAMERA}NAME" if re.fullmatch(r"camera\.\w[\w.-]*", signal) else arm_and_signal(signal)[1]


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _parse_columns(text: str | None, keeps_axis: bool) -> Columns:
    if text is None:
        return None
    if not re.fullmatch(_NUMBERED, text):
        return Labelled(tuple(map(str.strip, re.split("[,:]", text))), ":" in text, keeps_axis)
    start, colon, stop = (part.strip() for part in text.partition(":"))
    if not colon:
        return slice(int(start), int(start) + 1 or None) if keeps_axis else int(start)
    return slice(int(start) if start else None, int(stop) if stop else None)


def _brackets(columns: Columns) -> str:
    if isinstance(columns, Labelled):
        return f"[{(':' if columns.is_range else ',').join(columns.labels)}]"
    if not isinstance(columns, slice):
        return "" if columns is None else f"[{columns}]"
    return "[{}:{}]".format(*("" if end is None else end for end in (columns.start, columns.stop)))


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
        # Earlier rules stored doubts. Their episodes are read again.
        said = {name: frozen(value) for name, value in plain.items() if name != "doubt"}
        if signal == TRAITS:
            return Traits(**said)
        columns = said.pop("columns", None)
        return Binding(**said, columns=columns and slice(*columns))

    return {signal: each if isinstance(each, str) else typed(signal, each) for signal, each in stored.items()}
