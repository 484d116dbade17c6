"""The kinds of recorded action, and the parts of a state or an action."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from tabero_lake.model.fields import Meaning


class ActionKind(NamedTuple):
    space: Literal["pose", "joints", ""]
    relative: bool
    description: str
    rotation: str = ""  # the form of the columns after a pose's position
    scale: tuple[float, float] | None = (1, 1)  # the metres and radians that 1 asks for, if they are known
    columns: int = 1  # at least
    gripper: tuple[float, float] | None = None  # the usual commands to close and to open


ACTION_KINDS = {
    "absolute_pose": ActionKind("pose", False, "absolute target position", "axis_angle", columns=6),
    "absolute_pose_xyzw": ActionKind("pose", False, "absolute target position", "xyzw", columns=7),
    "delta_pose": ActionKind(
        "pose", True, "a move in metres and an axis-angle turn", "axis_angle", columns=6
    ),
    "delta_euler": ActionKind(
        "pose", True, "a move in metres and extrinsic xyz angles", "euler_xyz", columns=6
    ),
    "libero_delta": ActionKind(
        "pose", True, "LIBERO's goal, where 1 is 0.05 m or 0.5 rad", "axis_angle", (0.05, 0.5), 7, (1, -1)
    ),
    "ik_rel": ActionKind(
        "pose", True, "a relative command in the IK-Rel controller's units", "axis_angle", None, 6, (-1, 1)
    ),
    "joint_positions": ActionKind("joints", False, "absolute joint targets in radians"),
    "joint_deltas": ActionKind("joints", True, "joint changes in radians"),
    "absolute": ActionKind("", False, "absolute targets in their controller's units", scale=None),
    "relative": ActionKind("", True, "a relative command in its controller's units", scale=None),
}


class Part(NamedTuple):
    """Columns of a state or an action that belong together."""

    role: Literal["position", "rotation", "joints", "gripper", "force", "base", "padding", "unknown"]
    start: int
    stop: int
    unit: str = ""  # "" if it is not known
    form: str = ""  # of a rotation: "axis_angle", "euler_xyz", "wxyz" or "xyzw"
    relative: bool | None = False  # a change, for which 0 is standing still; None if that is not known
    arm: str = ""
    frame: str = ""  # of a position that is no change: "base", "world" or "unknown"
    ends: tuple[float, float] | None = None  # of a gripper: the values that mean closed and open
    turn: float = 0  # of a rotation: the degrees about the tool's z axis from the tool's frame to its own
    labels: tuple[str, ...] = ()  # the recorder's own names for these columns

    @property
    def columns(self) -> slice:
        return slice(self.start, self.stop)

    def moved(self, by: int) -> "Part":
        return self._replace(start=self.start + by, stop=self.stop + by)


def polarity(ends: tuple[float, float] | None) -> str:
    return f"{ends[1]:+g} open, {ends[0]:+g} closed" if ends else "of unknown polarity"


def units_of(parts: Sequence[Part]) -> str:
    return ", ".join(dict.fromkeys(part.unit or "unknown" for part in parts if part.role != "padding"))


def with_parts(meaning: Meaning, parts: Sequence[Part]) -> Meaning:
    """With what the parts of a vector say of its frame, its grippers and its joints."""
    return meaning._replace(
        frame=" and ".join(dict.fromkeys(part.frame for part in parts if part.frame)),
        polarity=" and ".join(dict.fromkeys(polarity(part.ends) for part in parts if part.ends)),
        order=tuple(label for part in parts if part.role == "joints" for label in part.labels),
    )
