"""UR5e DemoRecorder recordings."""

import h5py
import numpy as np
from scipy.spatial.transform import Rotation

from tests.recorders.arm import closed_steps, wander
from tests.recorders.containers import Demo, fill_group, make_demos
from tests.recorders.pictures import stamped_frames

_PUBLISHED_NAMES = {
    "timestamp": "timestamps",
    "image_primary": "images",
    "joint_positions": "joint_positions",
    "tcp_pose_ur": "tcp_poses",
    "gripper_state": "gripper_states",
}


def write_ur5e(
    folder,
    *,
    lengths=(7, 11),
    suffix=".hdf5",
    names="spec",
    language="pick up the red block",
    fps=10,
    image_size=16,
    seed=0,
    edit=None,
):
    """A file `episode_N<suffix>` for each demo. Returns their paths.

    `names` is "spec" or "published" (which has no instruction or command). The tool's roll passes through pi
    and its axis-angle flips there, as a UR controller's does. `image_size=None` leaves the camera out.
    """

    def make(number, frames, rng):
        pose = wander(rng, frames, np.array([0.4, 0.1, 0.3, 0, 0, 0]))
        pose[:, 3] = np.pi + np.linspace(-0.03, 0.03, frames)
        pose[:, 3:] = Rotation.from_euler("xyz", pose[:, 3:]).as_rotvec()
        arrays = {
            "timestamp": 1.7e9 + 60 * number + (np.arange(frames) + rng.uniform(-0.01, 0.01, frames)) / fps,
            "joint_positions": wander(rng, frames, np.array([0, -1.6, 1.6, -1.6, -1.6, 0])),
            "tcp_pose_ur": pose,
            "gripper_state": 1.0 - closed_steps(frames),
        }
        if image_size:
            arrays["image_primary"] = stamped_frames(frames, image_size, image_size)
        if names == "published":
            return Demo({_PUBLISHED_NAMES[name]: values for name, values in arrays.items()})
        instruction = np.array([language] * frames)
        return Demo(
            arrays | {"language_instruction": instruction, "commanded_action": rng.normal(size=(frames, 7))}
        )

    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for number, demo in make_demos(lengths, seed, make, edit).items():
        paths.append(folder / f"episode_{number}{suffix}")
        if suffix == ".npz":
            np.savez(paths[-1], **demo.arrays)
        else:
            with h5py.File(paths[-1], "w") as file:
                fill_group(file, demo)
    return paths
