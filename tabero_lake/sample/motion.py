"""A scripted pick and place, as smooth Panda joint trajectories."""

from __future__ import annotations

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.spatial.transform import Rotation

from tabero_lake.physics.kinematics import panda_pose
from tabero_lake.sample.scene import Scene

# Moments of the script, as fractions of the episode.
CLOSE, TOUCH, HOLD, SLIP, OPEN, LET_GO, OPENED = 0.27, 0.32, 0.38, 0.58, 0.80, 0.84, 0.89
_WAYPOINT_PHASES = (0.0, 0.16, CLOSE, HOLD, 0.50, 0.68, OPEN, OPENED, 1.0)
_READY = np.array([0.0, -0.2, 0.0, -2.4, 0.0, 2.2, np.pi / 4])


def ramp(phase: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Rises smoothly from 0 at `start` to 1 at `stop`."""
    s = np.clip((phase - start) / (stop - start), 0, 1)
    return s * s * (3 - 2 * s)


def plan_joints(scene: Scene, goal: np.ndarray, rng: np.random.Generator) -> PchipInterpolator:
    """Joint angles as a function of phase, for carrying the pastry to `goal`."""
    start = np.array([0.44, 0.0, 0.22]) + rng.uniform(-0.03, 0.03, 3)
    approach, lift, lower, leave = np.outer(rng.uniform(0.07, 0.12, 4), [0, 0, 1])
    pick = scene.pastry
    positions = [start, pick + approach, pick, pick, pick + lift, goal + lower, goal, goal, goal + leave]
    first, last = rng.uniform(-0.15, 0.15, 2)
    yaws = np.array([first, *[scene.pastry_yaw] * 4, *[last] * 4])
    tilts = rng.normal(0, 0.01, (2, len(yaws))) + np.array([[np.pi], [0]])
    rotations = Rotation.from_euler("xyz", np.column_stack([*tilts, yaws]))
    return PchipInterpolator(_WAYPOINT_PHASES, _reach(np.array(positions), rotations))


def _reach(positions: np.ndarray, rotations: Rotation) -> np.ndarray:
    """Inverse kinematics of several poses at once, by Newton steps from the ready pose."""
    count, step = len(positions), 1e-6
    joints = np.tile(_READY, (count, 1))
    nudges = np.vstack([np.zeros(7), step * np.eye(7)])
    goal = np.repeat(np.arange(count), len(nudges))
    wanted = rotations[goal]
    for _ in range(5):
        position, rotation = panda_pose((joints[:, None] + nudges).reshape(-1, 7))
        errors = np.hstack([positions[goal] - position, (wanted * rotation.inv()).as_rotvec()])
        errors = errors.reshape(count, len(nudges), 6)
        slopes = (errors[:, :1] - errors[:, 1:]) / step
        joints += (errors[:, :1] @ np.linalg.pinv(slopes))[:, 0]
    return joints
