"""A smooth Panda motion with one grasp, shared by the recorders."""

import numpy as np

from tabero_lake.physics.kinematics import panda_pose

HOME = np.array([0.0, -0.2, 0.0, -2.4, 0.0, 2.2, np.pi / 4])


def wander(rng, rows, home):
    """Slow sine waves around `home`."""
    speed, offset = rng.uniform(0.03, 0.1, len(home)), rng.uniform(0, 6, len(home))
    return home + 0.15 * np.sin(np.arange(rows)[:, None] * speed + offset)


def closed_steps(frames):
    """Whether each step commands the gripper to close: the middle third does."""
    return np.arange(frames) * 3 // max(frames, 1) == 1


def rotvec(wxyz):
    return wxyz[:, 1:] * (2 * np.arccos(wxyz[:, :1]) / np.linalg.norm(wxyz[:, 1:], axis=1, keepdims=True))


class Motion:
    """`closed` has a row per step. The others have one more: row t is before step t, and t + 1 after it."""

    def __init__(self, rng, frames):
        self.closed = closed_steps(frames)
        self.finger = np.where(np.append(False, self.closed), 0.02, 0.04)
        self.joints = wander(rng, frames + 1, HOME)
        self.position, self.rotation = panda_pose(self.joints)
        wxyz = self.rotation.as_quat(scalar_first=True)
        # The tool points down, so the angle passes through pi; this sign keeps it continuous.
        self.wxyz = wxyz * np.sign(wxyz[:, 1:2])
        self.rotvec = rotvec(self.wxyz)
        self.moves = np.diff(self.position, axis=0)
        self.turns = (self.rotation[1:] * self.rotation[:-1].inv()).as_rotvec()

    def simulator_states(self):
        """The robot's `states/` and `initial_state/` fields, as Isaac Lab's recorder writes them."""
        joints = np.column_stack([self.joints, self.finger, self.finger])
        fields = {
            "joint_position": joints,
            "joint_velocity": np.diff(joints, axis=0, prepend=joints[:1]) * 20,
            "root_pose": np.tile([0, 0, 0, 1.0, 0, 0, 0], (len(joints), 1)),
            "root_velocity": np.zeros((len(joints), 6)),
        }
        return split_states({f"articulation/robot/{name}": rows for name, rows in fields.items()})


def split_states(states):
    initial = {f"initial_state/{name}": rows[:1] for name, rows in states.items()}
    return initial | {f"states/{name}": rows[1:] for name, rows in states.items()}


def single_precision(arrays):
    return {name: values.astype(np.float32) for name, values in arrays.items()}
