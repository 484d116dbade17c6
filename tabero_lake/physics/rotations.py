"""Conversions between the ways in which recorders write a rotation."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np
import scipy

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

TURN = 2 * np.pi
WIDTHS = {"wxyz": 4, "xyzw": 4, "axis_angle": 3, "euler_xyz": 3}


def from_form(form: str, values: np.ndarray) -> Rotation:
    """`form` is one of WIDTHS, or "matrix"."""
    build, values = scipy.spatial.transform.Rotation, np.array(values, float)
    if form in ("wxyz", "xyzw"):
        return build.from_quat(values, scalar_first=form == "wxyz")
    if form == "euler_xyz":
        return build.from_euler("xyz", values)
    return build.from_matrix(values) if form == "matrix" else build.from_rotvec(values)


def to_form(form: str, rotation: Rotation) -> np.ndarray:
    """The shortest way to write it."""
    if form in ("wxyz", "xyzw"):
        return rotation.as_quat(canonical=True, scalar_first=form == "wxyz")
    with warnings.catch_warnings():
        # At a pitch of 90 degrees the angles are not unique, but they still give the right rotation.
        warnings.filterwarnings("ignore", "Gimbal lock")
        return rotation.as_euler("xyz") if form == "euler_xyz" else rotation.as_rotvec()


def about_z(degrees: float) -> Rotation:
    return from_rotvec(np.array([0, 0, np.radians(degrees)]))


def unwrapped(changes: np.ndarray) -> np.ndarray:
    """Changes of joint angles in one step. One of about a whole turn is the same angle, written anew."""
    turns = np.round(changes / TURN)
    return np.where(np.abs(changes - turns * TURN) < 1, changes - turns * TURN, changes)


def from_wxyz(quaternions: np.ndarray) -> Rotation:
    return scipy.spatial.transform.Rotation.from_quat(np.array(quaternions, float), scalar_first=True)


def from_xyzw(quaternions: np.ndarray) -> Rotation:
    return scipy.spatial.transform.Rotation.from_quat(np.array(quaternions, float))


def from_rotvec(rotvecs: np.ndarray) -> Rotation:
    return scipy.spatial.transform.Rotation.from_rotvec(np.array(rotvecs, float))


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


def continuous(rotvecs: np.ndarray) -> np.ndarray:
    """The same rotations over time, without jumps between branches. The first row stays as it is."""
    result = np.array(rotvecs, float)
    if (np.linalg.norm(np.diff(result, axis=0), axis=-1) > np.pi).any():
        for frame in range(1, len(result)):
            result[frame] = nearest_branch(result[frame], result[frame - 1])
    return result
