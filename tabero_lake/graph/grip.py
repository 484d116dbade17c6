"""The gripper flag, in which 1 means closed."""

import numpy as np
from numpy.typing import ArrayLike

from tabero_lake.errors import UsageError
from tabero_lake.graph.constants import GRIP_OPEN_THR
from tabero_lake.physics.kinematics import PANDA_FINGER_TRAVEL


def grip_flag(
    fingers: ArrayLike | None = None,
    *,
    opening: ArrayLike | None = None,
    close_command: ArrayLike | None = None,
    threshold: float = GRIP_OPEN_THR,
) -> np.ndarray:
    """1 where the gripper is CLOSED and 0 where it is open, as in a graph's `grip`.

    The first of these that is given decides:

    - `fingers`, shape (..., 2): measured positions in metres. Closed if their mean magnitude is under
      `threshold`.
    - `opening`: a measured fraction from 0 (closed) to 1, which stands for a finger at 0.04 m.
    - `close_command`: closed above 0.5. LIBERO's `actions[:, 6]` fits as it is. Tabero and Isaac Lab
      command the opposite sign, so negate theirs.
    """
    if fingers is not None:
        positions = _finite("fingers", fingers)
        if positions.shape[-1:] not in ((1,), (2,)):
            raise UsageError(f"fingers must have shape (..., 2) or (..., 1); found {positions.shape}")
        closed = np.abs(positions).mean(axis=-1) < threshold
    elif opening is not None:
        closed = _finite("opening", opening) * PANDA_FINGER_TRAVEL < threshold
    elif close_command is not None:
        closed = _finite("close_command", close_command) > 0.5
    else:
        raise UsageError("grip_flag needs fingers, opening or close_command")
    return closed.astype(np.uint8)


def _finite(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if not np.isfinite(array).all():
        raise UsageError(f"{name} holds NaN or infinity, which is neither open nor closed")
    return array
