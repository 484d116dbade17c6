"""A simulation, written as Tabero's recorder writes a demo."""

from __future__ import annotations

import json

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from tabero_lake.physics.kinematics import panda_pose
from tabero_lake.physics.rotations import rotvec_from_wxyz, to_wxyz
from tabero_lake.sample import contact
from tabero_lake.sample.scene import ASSET, FPS, SUITE, instruction, task_name
from tabero_lake.sample.simulation import FINGER_OPEN, Simulation

ENVIRONMENT = "Isaac-Libero-Franka-Soft-Tactile-v0"
SYNTHETIC = "synthetic"

_FURNITURE_JOINTS = {"flat_stove_1": 1, "wooden_cabinet_1": 3}
_COPIED_TO_EXTRAS = (
    "arm_joint_pos",
    "gripper_width",
    "gripper_close_norm",
    "gripper_net_force",
    "gripper_marker_motion",
    "fem_bbox_dims",
    "fem_deformation_max",
    "fem_deformation_rms",
)


def write_demo(
    data: h5py.Group, task: int, demo: int, simulation: Simulation, pose_form: str, rng: np.random.Generator
) -> None:
    """Add one demo to a file's `/data` group."""
    fields = _fields(simulation, pose_form, rng)
    group = data.create_group(f"demo_{demo}")
    for path, values in fields.items():
        stored = values.astype(np.float32) if values.dtype.kind == "f" else values
        dataset = group.create_dataset(path, data=stored, compression="gzip")
        if "fem_deformation" in path:
            dataset.attrs["metric_id"] = contact.METRIC_ID
    frames = len(fields["actions"])
    metadata = {
        "frames": frames,
        "gripper_close_norm": round(float(fields["obs/gripper_close_norm"].max()), 4),
        "mode": "script_expert",
        "place_in_target": not simulation.failure,
    }
    group.attrs.update(
        {
            "asset_name": ASSET,
            "demo_id": demo,
            "original_demo_id": demo,
            "task_suite": SUITE,
            "task_id": task,
            "soft_task_kind": f"{SUITE}_soft_task{task}",
            "task": ENVIRONMENT,
            "language": instruction(task),
            "success": not simulation.failure,
            "failure_reason": simulation.failure,
            "num_frames": frames,
            "num_samples": frames,
            "metadata_json": json.dumps(metadata),
            "source_hdf5": f"raw/{task_name(task)}.hdf5",
            SYNTHETIC: True,
        }
    )


def _fields(simulation: Simulation, pose_form: str, rng: np.random.Generator) -> dict[str, np.ndarray]:
    # As in Isaac Lab, `obs` is recorded before each step and `states` after it.
    joints, fingers, forces = simulation.joints[:-1], simulation.fingers[:-1], simulation.forces[:-1]
    position, rotation = panda_pose(joints)
    target, target_rotation = panda_pose(simulation.target_joints[:-1])
    wxyz, target_wxyz = _quaternion(rotation), _quaternion(target_rotation)
    orientation = [wxyz] if pose_form == "quaternion" else [rotvec_from_wxyz(wxyz), fingers[:, 0]]
    nodes = simulation.nodes[1:].astype(np.float32)
    largest, rms = contact.deformation(nodes)
    command = np.where(simulation.open_command[:-1], 1.0, -1.0)
    actions = np.column_stack(
        [target, rotvec_from_wxyz(target_wxyz), simulation.target_finger[:-1], forces.reshape(-1, 6)]
    )
    obs = {
        "actions": np.column_stack([target, target_wxyz, command]),
        "eef_pose": np.column_stack([position, *orientation]),
        "arm_joint_pos": joints,
        "gripper_pos": fingers,
        "gripper_width": fingers.sum(axis=1),
        "gripper_close_norm": 1 - simulation.target_finger[:-1] / FINGER_OPEN,
        "gripper_net_force": forces[:, None],
        "gripper_marker_motion": simulation.markers[:-1],
        "fem_bbox_dims": np.ptp(nodes, axis=1),
        "fem_deformation_max": largest,
        "fem_deformation_rms": rms,
    }
    extras = {name: obs[name] for name in _COPIED_TO_EXTRAS} | {
        "actions_13d": actions,
        "actions_raw": obs["actions"],
        "gripper_net_force_raw": obs["gripper_net_force"],
        "gripper_net_force_source": forces.any(axis=(1, 2)).astype(np.int8),
    }
    states = _states(simulation, rng)
    return {
        "actions": actions,
        **{f"obs/{name}": values for name, values in obs.items()},
        **{f"soft_extras/{name}": values for name, values in extras.items()},
        **{f"states/{name}": values[1:] for name, values in states.items()},
        **{f"initial_state/{name}": values[:1] for name, values in states.items()},
    }


def _states(simulation: Simulation, rng: np.random.Generator) -> dict[str, np.ndarray]:
    rows = len(simulation.joints)
    upright = Rotation.identity(rows)
    robot = np.hstack([simulation.joints, simulation.fingers])
    states = {
        **_joints("articulation/robot", robot),
        **_root("articulation/robot", np.zeros((rows, 3)), upright),
        **_root(
            f"rigid_object/{ASSET}_tactile_proxy", simulation.pastry_position, simulation.pastry_rotation
        ),
        f"deformable_object/{ASSET}/root_pos_w": simulation.nodes.mean(axis=1),
        f"deformable_object/{ASSET}/nodal_pos_w": simulation.nodes,
        f"deformable_object/{ASSET}/bbox_min_w": simulation.nodes.min(axis=1),
        f"deformable_object/{ASSET}/bbox_max_w": simulation.nodes.max(axis=1),
    }
    for name, place in simulation.scene.objects.items():
        if name in _FURNITURE_JOINTS:
            states |= _joints(f"articulation/{name}", rng.normal(0, 1e-7, (rows, _FURNITURE_JOINTS[name])))
            states |= _root(f"articulation/{name}", np.tile(place, (rows, 1)), upright)
        else:
            # A contact solver never leaves a loose object quite still.
            shake, wobble = rng.normal(0, 1e-6, (2, rows, 3))
            states |= _root(f"rigid_object/{name}", place + shake, Rotation.from_rotvec(wobble))
    return states


def _joints(name: str, positions: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{name}/joint_position": positions, f"{name}/joint_velocity": _rate(positions)}


def _root(name: str, position: np.ndarray, rotation: Rotation) -> dict[str, np.ndarray]:
    return {
        f"{name}/root_pose": np.hstack([position, to_wxyz(rotation)]),
        f"{name}/root_velocity": _rate(np.hstack([position, rotation.as_rotvec()])),
    }


def _rate(values: np.ndarray) -> np.ndarray:
    return np.diff(values, axis=0, prepend=values[:1]) * FPS


def _quaternion(tool: Rotation) -> np.ndarray:
    """wxyz of a tool that points down. Its w is near 0, so x decides the sign that stays continuous."""
    wxyz = to_wxyz(tool)
    return wxyz * np.sign(wxyz[:, 1:2])
