"""Isaac Lab recordings."""

import json

import numpy as np

from tests.recorders.arm import HOME, Motion, single_precision
from tests.recorders.containers import Demo, make_demos, write_generic


def write_isaaclab(path, *, lengths=(7, 11), version=2, control="IK-Rel", success=True, seed=0, edit=None):
    """Version 3 records a rate (25 Hz) and xyzw root poses. `control` may be "IK-Abs". Returns `path`."""

    def make(number, frames, rng):
        motion = Motion(rng, frames)
        command = np.where(motion.closed, -1, 1)
        goal = {"IK-Rel": (motion.moves, motion.turns), "IK-Abs": (motion.position[1:], motion.wxyz[1:])}
        actions = np.column_stack([*goal[control], command])
        relative = np.column_stack([motion.joints - HOME, motion.finger - 0.04, motion.finger - 0.04])
        arrays = motion.simulator_states() | {
            "actions": actions,
            "obs/actions": np.vstack([np.zeros_like(actions[:1]), actions[:-1]]),
            "obs/eef_pos": motion.position[:-1],
            "obs/eef_quat": motion.wxyz[:-1],
            "obs/gripper_pos": motion.finger[:-1, None] * (1, -1),
            "obs/joint_pos": relative[:-1],
        }
        for name in arrays:
            if version == 3 and name.endswith("root_pose"):
                arrays[name] = arrays[name][:, [0, 1, 2, 4, 5, 6, 3]]
        label = {} if success is None else {"success": success}
        return Demo(single_precision(arrays), {"num_samples": frames, **label})

    env_args = {"env_name": f"Isaac-Stack-Cube-Franka-{control}-v0", "type": 2}
    if version == 3:
        env_args["sim_args"] = {"dt": 0.01, "decimation": 4, "render_interval": 2, "num_envs": 1}
    return write_generic(
        path,
        make_demos(lengths, seed, make, edit),
        data_attrs={"env_args": json.dumps(env_args), "total": 9999},
        root_attrs={"format_version": 1} if version == 3 else None,
    )
