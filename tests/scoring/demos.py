"""Demos of a small arm that follows its targets, each on its own way to one goal."""

import numpy as np

from tabero_lake import Lake
from tests.recorders import Demo, write_generic

SIGNALS = {"ee_position": "position", "ee_rotation": "turn:axis_angle", "action": "actions:absolute_pose"}


def reach(seed, frames=90, goal=(0.5, 0.2, 0.1)):
    rng = np.random.default_rng(seed)
    phase = np.linspace(0, 1, frames)[:, None]
    start = np.append(rng.normal([0.3, 0, 0.3], 0.03), rng.normal([0.5, 0, 0], 0.1))
    end = np.append(rng.normal(goal, 0.005), rng.normal([0, 0.5, 0], 0.03))
    targets = start + (end - start) * phase + np.sin(np.pi * phase) * rng.normal(0, 0.03, 6)
    targets += rng.normal(0, 0.003, targets.shape)
    poses = [start]
    for target in targets[:-1]:
        poses.append(poses[-1] + 0.5 * (target - poses[-1]) + rng.normal(0, 1e-4, 6))
    return {"actions": targets, "position": np.array(poses)[:, :3], "turn": np.array(poses)[:, 3:]}


def with_actions(demo, change):
    return demo | {"actions": change(demo["actions"].copy())}


def late(demo, frames):
    count = len(demo["actions"])
    return with_actions(demo, lambda actions: actions[np.clip(np.arange(count) - frames, 0, count - 1)])


def lake_of(folder, demos, *, file="a", task="reach", name="arm", fps=20, workers=1, attrs=None):
    """Ingests into the lake in `folder`, which may exist."""
    lake = Lake(folder / "root", workers=workers)
    path = write_generic(folder / f"{file}.hdf5", [Demo(demo, dict(attrs or {})) for demo in demos])
    lake.ingest(path, name, fps=fps, task=task, signals=SIGNALS)
    return lake
