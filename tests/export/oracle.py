"""What an export must hold, computed from the source files with plain loops and rotation matrices."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.recorders import Demo, read_demos, read_video, video_path
from tests.recorders.tabero import VIDEOS


def matrix_of_rotvec(rotvec):
    angle = np.linalg.norm(np.array(rotvec, float))
    x, y, z = np.array(rotvec, float) / (angle or 1)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross


def rotvec_of_wxyz(quaternion):
    w, *axis = np.array(quaternion, float) / np.linalg.norm(np.array(quaternion, float))
    return np.array(axis) * 2 * math.acos(w) / (np.linalg.norm(axis) or 1)


def matrix_of_euler(angles):
    x, y, z = (matrix_of_rotvec(angle * axis) for angle, axis in zip(angles, np.eye(3), strict=True))
    return z @ y @ x


def euler_of(matrix):
    roll, yaw = math.atan2(matrix[2, 1], matrix[2, 2]), math.atan2(matrix[1, 0], matrix[0, 0])
    return [roll, -math.asin(matrix[2, 0]), yaw]


@dataclass
class Source:
    """One demo of a recording, and what each layout makes of it."""

    recorder: str
    file: Path
    name: str
    demo: Demo

    def __getitem__(self, path):
        return self.demo.arrays[path]

    def __len__(self):
        return len(self[{"eden": "action", "ur5e": "joint_positions"}.get(self.recorder, "actions")])

    def pose(self):
        """Positions and axis-angles."""
        if self.recorder == "libero":
            return self["obs/ee_pos"], self["obs/ee_ori"]
        if self.recorder == "isaaclab":
            quaternions = [self["obs/eef_quat"][0]]
            for quaternion in self["obs/eef_quat"][1:]:
                quaternions.append(quaternion if quaternion @ quaternions[-1] > 0 else -quaternion)
            return self["obs/eef_pos"], np.array([rotvec_of_wxyz(one) for one in quaternions])
        pose = self["tcp_pose_ur" if self.recorder == "ur5e" else "obs/eef_pose"]
        if self.recorder == "tabero" and np.allclose(np.linalg.norm(pose[:, 3:], axis=1), 1):
            return pose[:, :3], np.array([rotvec_of_wxyz(one) for one in pose[:, 3:]])
        return pose[:, :3], pose[:, 3:6]

    def joints(self):
        if self.recorder == "isaaclab":
            path = "articulation/robot/joint_position"
            return np.vstack([self[f"initial_state/{path}"], self[f"states/{path}"][:-1]])[:, :7]
        paths = {"tabero": "obs/arm_joint_pos", "libero": "obs/joint_states", "eden": "state/qpos"}
        joints = self[paths.get(self.recorder, "joint_positions")][:, :7]
        return np.pad(joints, ((0, 0), (0, 7 - joints.shape[1])))

    def opening(self):
        if self.recorder == "ur5e":
            return self["gripper_state"]
        path = {"libero": "obs/gripper_states", "eden": "state/qpos"}.get(self.recorder, "obs/gripper_pos")
        return np.array([min(1, (abs(left) + abs(right)) / 2 / 0.04) for left, right in self[path][:, -2:]])

    def is_told_to_open(self):
        if self.recorder in ("eden", "ur5e"):
            return np.append(self.opening()[1:], self.opening()[-1]) >= (
                0.5 if self.recorder == "ur5e" else 0.875
            )
        command = self["obs/actions" if self.recorder == "tabero" else "actions"][:, -1]
        return command < 0 if self.recorder == "libero" else command > 0

    def oxe_state(self, joints=False):
        if joints or self.recorder == "eden":
            return np.column_stack([self.joints(), self.opening()])
        rows = zip(*self.pose(), self.opening(), strict=True)
        state = np.array(
            [[*xyz, *euler_of(matrix_of_rotvec(turn)), 0, gripper] for xyz, turn, gripper in rows]
        )
        # Each angle starts near its usual value, and then stays near the one before.
        near = np.array([-3, 0, 1]) * np.pi / 8
        for row in state:
            row[3:6] = near = row[3:6] + 2 * np.pi * np.round((near - row[3:6]) / (2 * np.pi))
        return state

    def oxe_action(self, joints=False, achieved=False):
        motions, last = [], len(self) - 1
        by_joints = joints or self.recorder == "eden"
        angles, (position, rotvec) = self.joints(), (None, None) if by_joints else self.pose()
        for step in range(len(self)):
            later = min(step + 1, last)
            if by_joints:
                motions.append(angles[later] - angles[step])
                continue
            current = matrix_of_rotvec(rotvec[step])
            in_own_units = self.recorder == "isaaclab" and self["actions"].shape[1] == 7
            if achieved or in_own_units or self.recorder == "ur5e":
                turn = matrix_of_rotvec(rotvec[later]) @ current.T
                motions.append([*(position[later] - position[step]), *euler_of(turn)])
                continue
            action = self["actions"][step]
            if self.recorder == "libero":
                motions.append([*action[:3] * 0.05, *euler_of(matrix_of_rotvec(action[3:6] * 0.5))])
            else:
                target = matrix_of_rotvec(rotvec_of_wxyz(action[3:7]) if len(action) == 8 else action[3:6])
                motions.append([*(action[:3] - position[step]), *euler_of(target @ current.T)])
        return np.column_stack([motions, self.is_told_to_open()])

    def tactile(self, prefix):
        if self.recorder != "tabero":
            return {}
        return {
            f"{prefix}marker_motion": self["obs/gripper_marker_motion"],
            f"{prefix}net_force": self["obs/gripper_net_force"][:, 0],
        }

    def cameras(self):
        """Upright frames by the camera's name, the primary one first and then the wrist's."""
        if self.recorder == "tabero":
            paths = {suffix: video_path(self.file, int(self.name[5:]), suffix) for suffix in VIDEOS}
            return {suffix: read_video(path) for suffix, path in paths.items() if path.exists()}
        return {
            path.rsplit("/")[-1]: frames[:, ::-1] if self.recorder == "libero" else frames
            for path, frames in sorted(self.demo.arrays.items())
            if frames.dtype == np.uint8 and frames.ndim == 4
        }

    def lerobot(self):
        if self.recorder == "ur5e":
            state, action = self.oxe_state(), self.oxe_action()
        elif self.recorder == "eden":
            state = np.hstack([self[f"state/{part}"] for part in ("qpos", "dofs_vel", "pos", "quat")])
            action = self["action"]
        else:
            fingers = (
                self["obs/gripper_states"] if self.recorder == "libero" else self["obs/gripper_pos"][:, :1]
            )
            state, action = np.hstack([*self.pose(), fingers]), self["actions"]
        values = {"observation.state": state, "action": action} | self.tactile("observation.tactile.")
        if self.recorder == "ur5e":
            values["measured_time"] = self["timestamp"] - self["timestamp"][0]
        return values | {f"observation.images.{name}": frames for name, frames in self.cameras().items()}

    def softvtbench(self, vision_only=False):
        """The pictures keep their recorded size; `tactile_image` has the 16 frames of each grid."""
        state = self.lerobot()["observation.state"]
        image, wrist, *sensors = self.cameras().values()
        values = {"state": state, "actions": np.vstack([state[1:], state[-1:]])}
        if vision_only:
            told = self.is_told_to_open()
            values["actions"][:, 6] = np.where(told, 0.04, np.median(state[~told, 6]))
        else:
            markers, steps = self["obs/gripper_marker_motion"], range(len(self))
            history = [[markers[0, :, 0], markers[max(t - 1, 0), :, 1], markers[t, :, 1]] for t in steps]
            values["tactile_marker_motion"] = np.reshape(history, (len(self), 3, 198, 2))
            values["tactile_image"] = np.array(
                [[frames[max(t - age, 0)] for frames in sensors for age in range(7, -1, -1)] for t in steps]
            )
        return values | {"image": image, "wrist_image": wrist}

    def steps(self):
        last = np.arange(len(self)) == len(self) - 1
        ended = last & bool(self.demo.attrs.get("success"))
        paths = {"libero": ("rewards", "dones"), "eden": ("reward", "terminated")}.get(self.recorder)
        reward, terminal = (self[path].ravel() for path in paths) if paths else (ended, ended)
        return {
            "reward": reward.astype(float),
            "discount": np.ones(len(self)),
            "is_first": last[::-1],
            "is_last": last,
            "is_terminal": terminal.astype(bool),
        }

    def rlds(self):
        pictures = zip(
            ("observation/image", "observation/wrist_image"), self.cameras().values(), strict=False
        )
        values = {"observation/state": self.oxe_state(), "action": self.oxe_action()}
        spare = {f"observation/{name}": frames for name, frames in [*self.cameras().items()][2:]}
        return values | self.steps() | self.tactile("observation/tactile_") | dict(pictures) | spare

    def rlds_libero(self):
        return self.steps() | {
            "action": self["actions"],
            "observation/state": self.lerobot()["observation.state"],
            "observation/joint_state": self["obs/joint_states"],
            "observation/image": self["obs/agentview_rgb"][:, ::-1, ::-1],
            "observation/wrist_image": self["obs/eye_in_hand_rgb"][:, ::-1, ::-1],
        }


def sources(recorder, *files):
    return [Source(recorder, file, name, demo) for file in files for name, demo in read_demos(file).items()]
