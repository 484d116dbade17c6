"""Forward kinematics of the Franka Emika Panda."""

from __future__ import annotations

import numpy as np
import scipy
from numpy.typing import ArrayLike

# In metres: where a finger is when fully open, and from where it counts as open.
PANDA_FINGER_TRAVEL = 0.04
PANDA_OPEN_FINGER = 0.035

# Modified Denavit-Hartenberg parameters of joints 1 to 7: a (m), d (m), alpha (quarter turns).
_LINKS = (
    (0.0, 0.333, 0),
    (0.0, 0.0, -1),
    (0.0, 0.316, 1),
    (0.0825, 0.0, 1),
    (-0.0825, 0.384, -1),
    (0.0, 0.0, 1),
    (0.088, 0.0, 1),
)
_FLANGE = 0.107
_TOOL_POINT = 0.1034
_HAND_TURN = -np.pi / 4


def panda_pose(joints: ArrayLike) -> tuple[np.ndarray, scipy.spatial.transform.Rotation]:
    """Position (m) and rotation of the point between the fingertips, in the base frame.

    `joints` holds the arm's angles in radians, with shape (N, 7) or (7,), and must be finite.
    """
    angles = np.array(joints, dtype=np.float64)
    if angles.ndim not in (1, 2) or angles.shape[-1] != len(_LINKS):
        raise ValueError(f"expected Panda joints of shape (N, 7) or (7,), found {angles.shape}")
    angles[..., -1] += _HAND_TURN
    cos, sin = np.cos(angles), np.sin(angles)
    position = np.zeros((*angles.shape[:-1], 3))
    # Carrying the frame's three axes is several times cheaper than multiplying 4 x 4 matrices.
    x, y, z = (position + axis for axis in np.eye(3))
    for joint, (a, d, twist) in enumerate(_LINKS):
        if twist:
            y, z = twist * z, -twist * y
        position += a * x + d * z
        c, s = cos[..., joint, None], sin[..., joint, None]
        x, y = c * x + s * y, c * y - s * x
    position += (_FLANGE + _TOOL_POINT) * z
    return position, scipy.spatial.transform.Rotation.from_matrix(np.stack([x, y, z], axis=-1))
