"""Conversions between the ways in which recorders write a rotation."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np
import scipy

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

TURN = 2 * np.pi
WIDTHS = {"wxyz": 4, "xyzw": 4, "axis_angle": 3, "euler_xyz": 3, "6d": 6}


def from_form(form: str, values: np.ndarray) -> Rotation:
    """`form` is one of WIDTHS, or "matrix". "6d" is a matrix's first two rows, which need not be orthonormal."""
    build, values = scipy.spatial.transform.Rotation, np.array(values, float)
    if form in ("wxyz", "xyzw"):
        return build.from_quat(values, scalar_first=form == "wxyz")
    if form == "6d":
        first = _unit(values[:, :3])
        third = _unit(np.cross(first, values[:, 3:]))
        return build.from_matrix(np.stack([first, np.cross(third, first), third], axis=1))
    if form == "euler_xyz":
        return build.from_euler("xyz", values)
    return build.from_matrix(values) if form == "matrix" else build.from_rotvec(values)


def to_form(form: str, rotation: Rotation) -> np.ndarray:
    """The shortest way to write it."""
    if form in ("wxyz", "xyzw"):
        return rotation.as_quat(canonical=True, scalar_first=form == "wxyz")
    if form == "6d":
        return rotation.as_matrix()[:, :2].reshape(-1, 6)
    with warnings.catch_warnings():
        # At a pitch of 90 degrees the angles are not unique, but they still give the right rotation.
        warnings.filterwarnings("ignore", "Gimbal lock")
        return rotation.as_euler("xyz") if form == "euler_xyz" else rotation.as_rotvec()


def about_z(degrees: float) -> Rotation:
    return from_form("axis_angle", np.array([0, 0, np.radians(degrees)]))


def unwrapped(changes: np.ndarray) -> np.ndarray:
    """Changes of joint angles in one step. One of about a whole turn is the same angle, written anew."""
    turns = np.round(changes / TURN)
    return np.where(np.abs(changes - turns * TURN) < 1, changes - turns * TURN, changes)


def from_xyzw(quaternions: np.ndarray) -> Rotation:
    return from_form("xyzw", quaternions)


def to_wxyz(rotation: Rotation) -> np.ndarray:
    return rotation.as_quat(scalar_first=True)


def rotvec_from_wxyz(quaternions: np.ndarray) -> np.ndarray:
    """Axis-angle that keeps the quaternion's sign, so the angle runs from 0 to 2 pi."""
    quaternions = np.asarray(quaternions, float)
    sine = np.linalg.norm(quaternions[..., 1:], axis=-1, keepdims=True)
    angle = 2 * np.arctan2(sine, quaternions[..., :1])
    return quaternions[..., 1:] * (angle / np.where(sine == 0, 1, sine))


def nearest_branch(rotvec: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The axis-angle of the same rotation that lies closest to `reference`: whole turns are added."""
    rotvec, reference = np.asarray(rotvec, float), np.asarray(reference, float)
    # No rotation has no axis of its own, so it borrows the reference's.
    direction = np.where(np.linalg.norm(rotvec, axis=-1, keepdims=True) < 1e-9, reference, rotvec)
    axis = direction / np.maximum(np.linalg.norm(direction, axis=-1, keepdims=True), 1e-300)
    turns = np.round(np.sum((reference - rotvec) * axis, axis=-1, keepdims=True) / TURN)
    return rotvec + np.nan_to_num(turns) * TURN * axis


def beside(form: str, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The same rotations, written as near to the reference as they can be."""
    if form == "axis_angle":
        return nearest_branch(values, reference)
    if form == "euler_xyz":
        return values - TURN * np.round((values - reference) / TURN)
    flipped = np.sum(values * reference, axis=-1, keepdims=True) < 0
    return values if form == "6d" else values * np.where(flipped, -1, 1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    if not (sizes := np.linalg.norm(vectors, axis=1, keepdims=True)).all():
        raise ValueError("a 6-D rotation needs two directions")
    return vectors / sizes


def continuous(rotvecs: np.ndarray) -> np.ndarray:
    """The same rotations over time, without jumps between branches. The first row stays as it is."""
    result = np.array(rotvecs, float)
    if (np.linalg.norm(np.diff(result, axis=0), axis=-1) > np.pi).any():
        for frame in range(1, len(result)):
            result[frame] = nearest_branch(result[frame], result[frame - 1])
    return result
