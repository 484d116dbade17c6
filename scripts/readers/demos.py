"""Tabero demos as the benchmark's baselines take them: arrays in memory, and videos decoded on demand."""

import re
from itertools import islice
from pathlib import Path

import h5py
import numpy as np


def first_demos(folder, count):
    """The first demos of a folder of recordings, in the order in which a lake numbers them."""
    return list(islice(_demos(Path(folder)), count))


def _demos(folder):
    for path in sorted(folder.rglob("*.hdf5")):
        with h5py.File(path) as file:
            for name in sorted(file["data"], key=lambda name: int(name[5:])):
                demo = file["data"][name]
                videos = sorted(path.parent.parent.glob(f"video_datasets/*/*/{name}_*.mp4"))
                yield {
                    "task": demo.attrs["language"],
                    "state": np.column_stack(
                        [demo["obs/eef_pose"][:, :6], np.abs(demo["obs/gripper_pos"][:, 0])]
                    ),
                    "action": demo["actions"][:],
                    "marker_motion": demo["obs/gripper_marker_motion"][:],
                    "net_force": demo["obs/gripper_net_force"][:, 0],
                    "videos": {re.sub(r"demo_\d+_", "", video.stem): video for video in videos},
                }
