"""Tabero and SoftVTBench recordings."""

import json
import re

import numpy as np

from tests.recorders.arm import Motion, single_precision, split_states
from tests.recorders.containers import Demo, make_demos, write_generic
from tests.recorders.pictures import stamped_frames, write_video

VIDEOS = ("agentview_rgb", "eye_in_hand_rgb", "gsmini_left_markers_rgb", "gsmini_right_markers_rgb")
METRIC_ID = "fem_rms_rigid_aligned_bbox_pct_v1"


def write_tabero(
    folder,
    *,
    lengths=(7, 11),
    suite="libero_spatial",
    task=0,
    language="pick up the pastry",
    success=None,
    pose_form="axis_angle",
    action_width=13,
    attributes=True,
    rigid=False,
    asset="soft_pastry005",
    nodes=12,
    peaks=None,
    metric=True,
    videos=False,
    layout="per_task",
    seed=0,
    edit=None,
):
    """One task's file (with fewer scene objects and copies than a real one) under `folder`. Returns its path.

    `success` and `peaks` (RMS deformation in percent) hold a value per demo, in order; by default all succeed
    and the peaks are 0.5, 1.0, 0.5, ... `pose_form` is "axis_angle" or "quaternion", `action_width` 13, 7 or
    8, `layout` "per_task" or "shared". `videos` is True for all four, or a list of suffixes; their frames are
    `stamped_frames` whose shade is 40 times the demo's number.
    """
    place = iter(range(len(lengths)))

    def make(number, frames, rng):
        index = next(place)
        motion = Motion(rng, frames)
        arrays = _robot(motion, rng, pose_form, action_width)
        if not rigid:
            arrays |= _soft_object(motion, rng, asset, nodes, peaks[index] if peaks else 0.5 + index % 2 / 2)
        succeeded = bool(success[index]) if success else True
        attrs = {
            "demo_id": number,
            "task_suite": suite,
            "task_id": task,
            "task": "Isaac-Libero-Franka-Tactile-v0",
            "language": language,
            "success": succeeded,
            "failure_reason": "" if succeeded else "dropped",
            "num_frames": frames,
            "num_samples": frames,
            "metadata_json": json.dumps({"frames": frames, "mode": "script"}),
        } | ({} if rigid else {"asset_name": asset})
        declared = {name: {"metric_id": METRIC_ID} for name in arrays if metric and "fem_deformation" in name}
        return Demo(single_precision(arrays), *((attrs, declared) if attributes else ()))

    demos = make_demos(lengths, 1000 * seed + task, make, edit)
    home = {"per_task": folder / f"{suite}_task{task}", "shared": folder}[layout]
    words = re.sub(r"\W+", "_", language)[:60]
    path = home / "replayed_demos" / f"{suite}_task{task}_{words}_replayed_demo.hdf5"
    env_args = json.dumps({"env_name": "Isaac-Libero-Franka-Tactile-v0", "type": 2})
    write_generic(path, demos, data_attrs={"env_args": env_args} if attributes else None)
    for number, demo in demos.items():
        for suffix in VIDEOS if videos is True else videos or ():
            size = (24, 32) if "gsmini" in suffix else (32, 48)
            frames = stamped_frames(len(demo.arrays["actions"]), *size, shade=40 * number % 256)
            write_video(video_path(path, number, suffix), frames)
    return path


def video_path(file, number, suffix):
    """Where the video of a demo in `file` belongs."""
    task = re.match(r".+?_task\d+", file.name)[0]
    kind = "tactile_outputs" if "gsmini" in suffix else "videos"
    return file.parent.parent / "video_datasets" / task / kind / f"demo_{number}_{suffix}.mp4"


def _robot(motion, rng, pose_form, action_width):
    frames = len(motion.closed)
    force = motion.closed[:, None, None, None] * (
        rng.normal(0, 0.2, (frames, 1, 2, 3)) + np.array([0, 0, 2.0])
    )
    force[:, :, 0, 2] *= -1
    grid = np.stack(np.meshgrid(np.arange(11) * 26 + 30.0, np.arange(9) * 24 + 24.0), axis=-1).reshape(99, 2)
    markers = np.tile(grid, (frames, 2, 2, 1, 1))
    markers[:, :, 1] += force[:, 0, :, None, 1:] + rng.normal(0, 0.02, (frames, 2, 99, 2))
    poses = {
        "axis_angle": np.column_stack([motion.position, motion.rotvec, motion.finger]),
        "quaternion": np.column_stack([motion.position, motion.wxyz]),
    }
    raw = np.column_stack([poses["quaternion"][1:], np.where(motion.closed, -1, 1)])
    actions = {
        13: np.hstack([poses["axis_angle"][1:], force.reshape(-1, 6)]),
        7: poses["axis_angle"][1:],
        8: raw,
    }
    return motion.simulator_states() | {
        "actions": actions[action_width],
        "obs/actions": raw,
        "obs/eef_pose": poses[pose_form][:-1],
        "obs/arm_joint_pos": motion.joints[:-1],
        "obs/gripper_pos": motion.finger[:-1, None] * (1, -1),
        "obs/gripper_width": 2 * motion.finger[:-1],
        "obs/gripper_net_force": force,
        "obs/gripper_marker_motion": markers,
    }


def _soft_object(motion, rng, asset, count, peak):
    """A cloud that moves with the hand and shrinks evenly in the grasp, so its deformation is known."""
    rest = rng.uniform(-0.03, 0.03, (count, 3))
    rest -= rest.mean(axis=0)
    turned = rest @ motion.rotation.as_matrix().transpose(0, 2, 1)
    percent = 100 * np.linalg.norm(rest, axis=1) / np.linalg.norm(np.ptp(turned[1], axis=0))
    rms = np.sqrt(np.mean(percent**2))
    shrink = np.append(False, motion.closed) * peak / rms
    nodes = turned * (1 - shrink[:, None, None]) + motion.position[:, None]
    series = {
        "fem_bbox_dims": np.ptp(nodes[1:], axis=1),
        "fem_deformation_max": shrink[1:] * percent.max(),
        "fem_deformation_rms": shrink[1:] * rms,
    }
    states = {"nodal_pos_w": nodes, "root_pos_w": motion.position}
    return {
        **split_states({f"deformable_object/{asset}/{name}": rows for name, rows in states.items()}),
        **{f"{group}/{name}": rows for name, rows in series.items() for group in ("obs", "soft_extras")},
    }
