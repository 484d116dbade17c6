"""Checks of a convention against the data. Adapters decide by them, and the audit reports by them.

Each ignores rows that are not finite, and is a quantile or a mean, so that a few faulty rows change nothing.
"""

from collections.abc import Sequence

import numpy as np

from tabero_lake.model.robots import FINGER_TRAVEL, PANDA
from tabero_lake.physics import rotations
from tabero_lake.physics.kinematics import panda_pose

NEAR_POSITION, NEAR_JOINTS = 0.1, 0.2  # how far a target may lead the arm, in metres and radians
SAME_ROTATION = 0.09  # radians
STALL = 3.5  # times the median interval; a dropped frame or two is no stall
FARTHEST_JOINT = 2.1 * np.pi  # few joints go past a whole turn, and none is still in radians at 161
FARTHEST_TOOL = 100  # metres
_ROWS = 64
_ELBOW = (-3.08, -0.06)  # a Panda's fourth joint never straightens
_OVERSHOOT = 1.125


def sampled(*series: np.ndarray) -> list[np.ndarray]:
    """Evenly spaced rows that are finite in all of these (frame, column) arrays."""
    step = max(1, len(series[0]) // _ROWS)
    rows = [np.asarray(each[::step], float) for each in series]
    finite = np.all([np.isfinite(each).all(axis=1) for each in rows], axis=0)
    return [each[finite] for each in rows]


def distances(target: np.ndarray, measured: np.ndarray) -> np.ndarray:
    target, measured = sampled(target, measured)
    return np.linalg.norm(target - measured, axis=1)


def is_near(target: np.ndarray, measured: np.ndarray, limit: float) -> bool:
    apart = distances(target, measured)
    return bool(apart.size and np.median(apart) < limit)


def is_switch(values: np.ndarray) -> bool:
    return bool(np.isin(values[np.isfinite(values)], (-1, 1)).all())


def mostly_beyond(values: np.ndarray, limit: float) -> bool:
    """Whether over a quarter of these (frame, column) rows have a value that is finite and larger."""
    return bool(((np.abs(values) > limit) & np.isfinite(values)).any(axis=1).sum() > len(values) / 4)


def never_open(openings: Sequence[np.ndarray]) -> bool:
    """Whether grippers move, but only within a small share of the way from 0 (closed) to 1."""
    finite = [values for each in openings if (values := each[np.isfinite(each)]).size]
    return any(np.ptp(each) > 0.02 for each in finite) and all(np.abs(each).max() < 0.15 for each in finite)


def quarter_turns(form: str, targets: np.ndarray, seen_form: str, seen: np.ndarray) -> float:
    """The degrees about the tool's z axis by which its targets are turned throughout: 0, 90, -90 or 180."""
    targets, seen = sampled(targets, seen)
    if not len(seen) or not all(
        np.linalg.norm(each, axis=1).all() for each in (targets, seen) if each.shape[1] == 4
    ):
        return 0
    if form == seen_form == "axis_angle" and is_near(targets, seen, np.pi / 6):
        return 0  # the rotations lie nearer still, and SciPy takes longer to import than a demo to ingest
    offset = rotations.from_form(seen_form, seen).inv() * rotations.from_form(form, targets)
    for degrees in (0, 90, -90, 180):
        if np.median((rotations.about_z(-degrees) * offset).magnitude()) < np.pi / 6:
            return degrees
    return 0


def within_panda_fingers(positions: np.ndarray) -> bool:
    """A simulated finger may overshoot now and then, and must not make one episode another robot's."""
    return bool(np.count_nonzero(np.abs(positions) > _OVERSHOOT * FINGER_TRAVEL[PANDA]) <= positions.size / 4)


def moves_like_a_panda(joints: np.ndarray, position: np.ndarray) -> bool:
    """The tool goes as far as these joints take a Panda's, wherever its base stands and however long its tool."""
    joints, position = sampled(joints, position)
    if not len(joints) or not _ELBOW[0] < np.median(joints[:, 3]) < _ELBOW[1]:
        return False
    expected, turned = panda_pose(joints)
    far, found = (np.linalg.norm(each - each[0], axis=1) for each in (expected, position))
    allowed = 0.001 + 0.06 * (turned * turned[0].inv()).magnitude()
    return bool(np.quantile(np.abs(found - far) - allowed, 0.8) < 0)


def panda_rotation_error(joints: np.ndarray, wxyz: np.ndarray, base: np.ndarray | None = None) -> float:
    """Radians between recorded rotations and a Panda's, whose base is turned by the wxyz quaternion `base`."""
    joints, wxyz = sampled(joints, wxyz)
    if not len(joints):
        return np.nan
    expected = panda_pose(joints)[1]
    expected = expected if base is None else rotations.from_form("wxyz", base) * expected
    return float(2 * np.arccos(min(1, np.median(np.abs(np.sum(wxyz * rotations.to_wxyz(expected), axis=1))))))


def is_in_other_order(robot: str | None, joints: np.ndarray, rotvec: np.ndarray, order: str) -> bool:
    """Whether the quaternions that gave `rotvec` fit the robot's kinematics only if they are not in `order`."""
    if robot != PANDA or joints.shape[1] != 7:
        return False
    joints, rotvec = sampled(joints, rotvec)
    if not len(joints):
        return False
    wxyz = rotations.to_wxyz(rotations.from_form("axis_angle", rotvec))
    other = np.roll(wxyz, 1 if order == "wxyz" else -1, axis=1)
    return panda_rotation_error(joints, other) < SAME_ROTATION < panda_rotation_error(joints, wxyz)


def opening_gain(command: np.ndarray, opening: np.ndarray) -> float:
    """How much more open the gripper is after commands of 1 than of 0. NaN unless both were given."""
    after = [opening[1:][(command[:-1] == level) & np.isfinite(opening[1:])] for level in (1, 0)]
    return float(after[0].mean() - after[1].mean()) if after[0].size and after[1].size else np.nan


def stalls(intervals: np.ndarray) -> np.ndarray:
    """Which intervals between timestamps are far above the usual one."""
    forward = intervals[intervals > 0]
    # The lower median, so that one stall among two intervals shows.
    return intervals > STALL * np.quantile(forward, 0.5, method="lower") if forward.size else intervals > 0
