"""The kinds of recorded action, and the parts of a state or an action."""

from typing import Literal, NamedTuple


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

    role: Literal["position", "rotation", "joints", "gripper", "force", "padding", "unknown"]
    start: int
    stop: int
    unit: str = ""  # "" if it is not known
    form: str = ""  # of a rotation: "axis_angle", "euler_xyz", "wxyz" or "xyzw"
    relative: bool | None = False  # a change, for which 0 is standing still; None if that is not known
    arm: str = ""

    @property
    def columns(self) -> slice:
        return slice(self.start, self.stop)
