"""One demonstration, simulated: the arm, the fingers and the pastry over time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from tabero_lake.physics.kinematics import panda_pose
from tabero_lake.sample import contact
from tabero_lake.sample.motion import CLOSE, HOLD, LET_GO, OPEN, OPENED, SLIP, TOUCH, plan_joints, ramp
from tabero_lake.sample.scene import PASTRY_RADII, Scene, arrange

FINGER_OPEN = 0.04
# SoftVTBench's threshold for soft_pastry005, which the sample's grasps fall on both sides of.
_SAFE_PERCENT = 0.813198
_GOLDEN_RATIO = (np.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Simulation:
    """Every array has T + 1 rows: the state before each of the T steps, then the final one."""

    scene: Scene
    failure: str
    joints: np.ndarray
    target_joints: np.ndarray
    fingers: np.ndarray
    target_finger: np.ndarray
    open_command: np.ndarray
    pastry_position: np.ndarray
    pastry_rotation: Rotation
    nodes: np.ndarray
    forces: np.ndarray
    markers: np.ndarray


def simulate(task: int, demo: int, frames: int, rng: np.random.Generator) -> Simulation:
    # Firmness is spread evenly, not drawn, so that any three demos in a row differ in outcome.
    turn = 4 * task + demo
    firmness = (0.5 + turn * _GOLDEN_RATIO) % 1
    slips, misses = firmness < 0.15, turn % 17 == 11
    peak = _SAFE_PERCENT * np.interp(firmness, (0, 0.65, 1), (0.3, 1, 1.7)) * rng.uniform(0.95, 1.05)

    scene = arrange(task, rng)
    goal = scene.objects["plate_1"] + (0.11 * misses, 0, PASTRY_RADII[2])
    phase = np.linspace(0, 1, frames + 1)
    ahead = np.minimum(phase + 1 / frames, 1)
    plan = plan_joints(scene, goal, rng)
    joints = plan(phase) + rng.normal(0, 2e-5, (len(phase), 7))

    release = SLIP if slips else LET_GO
    position, rotation = _carry(scene, joints, phase, release)
    depth = contact.indentation_for(peak, rotation[0].apply(contact.REST_NODES))
    indentation = depth * _squeeze(phase) * (1 - ramp(phase, release - 0.04, release))
    indentation *= 1 + rng.normal(0, 0.005, len(phase))
    shapes = contact.REST_NODES + indentation[:, None, None] * contact.DENT
    nodes = shapes @ rotation.as_matrix().transpose(0, 2, 1) + position[:, None]
    forces = contact.finger_forces(indentation, ramp(phase, HOLD, HOLD + 0.03), rng)

    return Simulation(
        scene=scene,
        failure="object_dropped" if slips else "missed_target" if misses else "",
        joints=joints,
        target_joints=plan(ahead),
        fingers=_finger(phase, depth)[:, None] - np.abs(rng.normal(0, 2e-6, (len(phase), 2))),
        target_finger=_finger(ahead, depth),
        open_command=(ahead <= CLOSE) | (ahead > OPEN),
        pastry_position=position,
        pastry_rotation=rotation,
        nodes=nodes + rng.normal(0, 2e-6, nodes.shape),
        forces=forces,
        markers=contact.marker_motion(forces, rng),
    )


def _squeeze(phase: np.ndarray) -> np.ndarray:
    """The share of the full indentation: it peaks as the grasp closes, then the pastry relaxes."""
    return ramp(phase, TOUCH, HOLD) * (1 - 0.12 * ramp(phase, HOLD, OPEN)) * (1 - ramp(phase, OPEN, LET_GO))


def _finger(phase: np.ndarray, depth: float) -> np.ndarray:
    touching = ramp(phase, CLOSE, TOUCH) - ramp(phase, LET_GO, OPENED)
    return FINGER_OPEN - touching * (FINGER_OPEN - PASTRY_RADII[1]) - depth * _squeeze(phase)


def _carry(scene: Scene, joints: np.ndarray, phase: np.ndarray, end: float) -> tuple[np.ndarray, Rotation]:
    """The pastry's pose: still, then fixed to the hand until phase `end`, then falling to the table."""
    first, last = np.searchsorted(phase, (HOLD, end))
    tool_position, tool_rotation = panda_pose(joints[np.clip(np.arange(len(phase)), first, last)])
    moved = tool_rotation * tool_rotation[0].inv()
    position = tool_position + moved.apply(scene.pastry - tool_position[0])
    position[:, 2] -= (position[-1, 2] - scene.pastry[2]) * ramp(phase, phase[last], phase[last] + 0.05)
    return position, moved * Rotation.from_rotvec([0, 0, scene.pastry_yaw])
