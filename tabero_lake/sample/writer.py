"""Writes a sample's files in parallel, and puts them in place together."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from tabero_lake.errors import LakeError, UsageError
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.files import PathLike, replacing
from tabero_lake.sample.recording import ENVIRONMENT, SYNTHETIC, write_demo
from tabero_lake.sample.scene import SUITE, instruction, task_name
from tabero_lake.sample.simulation import simulate
from tabero_lake.sample.videos import write_videos

_POSE_FORMS = ("axis_angle", "quaternion")
_FRAME_LIMITS = (20, 10_000)
_IMAGE_LIMITS = (16, 2048)
_STAGING = ".unfinished-sample-"
_VIDEO = re.compile(r"demo_\d+_\w+_rgb\.mp4")


@dataclass(frozen=True)
class _Recipe:
    tasks: int
    demos: int
    frames: tuple[int, int]
    videos: bool
    image_size: int
    pose_form: str
    seed: int

    def __post_init__(self) -> None:
        for name, least in (("tasks", 1), ("demos", 1), ("seed", 0)):
            if getattr(self, name) < least:
                raise UsageError(f"{name} must be {least} or more; found {getattr(self, name)}")
        low, high = _FRAME_LIMITS
        if len(self.frames) != 2 or not low <= self.frames[0] <= self.frames[1] <= high:
            raise UsageError(
                f"frames must be a shortest and a longest length from {low} to {high}; found {self.frames}"
            )
        low, high = _IMAGE_LIMITS
        if self.image_size % 2 or not low <= self.image_size <= high:
            raise UsageError(f"the image size must be even, from {low} to {high}; found {self.image_size}")
        if self.pose_form not in _POSE_FORMS:
            raise UsageError(f"the pose form must be {' or '.join(_POSE_FORMS)}; found {self.pose_form!r}")


def write_sample(
    folder: PathLike,
    *,
    tasks: int = 2,
    demos: int = 4,
    frames: int | tuple[int, int] = (60, 90),
    videos: bool = True,
    image_size: int = 512,
    pose_form: str = "axis_angle",
    seed: int = 0,
    workers: int | None = None,
    progress: bool = False,
) -> list[Path]:
    """Write synthetic Tabero recordings of a Panda that puts a soft pastry on a plate.

    `folder` must be new, empty, or hold an earlier sample, which is replaced. Each of `tasks` tasks gets one
    HDF5 file of `demos` demos; `frames` is their length, or the shortest and the longest. With `videos`,
    each demo has two tactile videos and two camera videos of `image_size` pixels a side. `pose_form`
    ("axis_angle" or "quaternion") is the form of `obs/eef_pose`.

    A demo depends only on `seed`, `frames` and its task and demo numbers, so a larger sample contains a
    smaller one. Returns the HDF5 files.
    """
    lengths = (frames, frames) if isinstance(frames, int) else frames
    recipe = _Recipe(tasks, demos, lengths, videos, image_size, pose_form, seed)
    runner = Runner(workers, progress)
    folder = Path(folder)
    _check_replaceable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    runner.check_visible([folder])
    for abandoned in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder.resolve()) as name:
        staging = Path(name)
        runner.map(partial(_write_task, staging, recipe), range(tasks), label="Simulating")
        if (folder / SUITE).exists():
            (folder / SUITE).rename(staging / "earlier")
        (staging / SUITE).rename(folder / SUITE)
    return [folder / _task_file(task) for task in range(tasks)]


def _task_file(task: int) -> Path:
    name = f"{task_name(task)}_{instruction(task).replace(' ', '_')}_replayed_demo.hdf5"
    return Path(SUITE, task_name(task), "replayed_demos", name)


def _write_task(folder: Path, recipe: _Recipe, task: int) -> None:
    video_folder = folder / SUITE / task_name(task) / "video_datasets" / task_name(task)
    with replacing(folder / _task_file(task)) as path, h5py.File(path, "w", locking=False) as file:
        file.attrs[SYNTHETIC] = True
        data = file.create_group("data")
        total = 0
        for demo in range(recipe.demos):
            rng = np.random.default_rng([recipe.seed, task, demo])
            frames = int(rng.integers(*recipe.frames, endpoint=True))
            simulation = simulate(task, demo, frames, rng)
            write_demo(data, task, demo, simulation, recipe.pose_form, rng)
            if recipe.videos:
                write_videos(video_folder, demo, simulation, recipe.image_size)
            total += frames
        data.attrs.update({"env_args": json.dumps({"env_name": ENVIRONMENT, "type": 2}), "total": total})


def _check_replaceable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise LakeError(f"{folder} is a file; name a new or empty folder for the sample")
    ours = {folder / SUITE, *folder.glob(f"{_STAGING}*")}
    strangers = [path for path in folder.glob("*") if path not in ours and path.name != ".DS_Store"]
    strangers += [path for task in (folder / SUITE).glob("*") for path in _not_sample(task)]
    if (folder / SUITE).is_symlink() or (folder / SUITE).is_file():
        strangers.append(folder / SUITE)
    if strangers:
        raise LakeError(
            f"{folder} holds {min(strangers).relative_to(folder)}, which is not part of a sample; "
            "name a new or empty folder"
        )


def _not_sample(task: Path) -> list[Path]:
    """What would be lost by deleting one task's folder."""
    files = [path for path in (task, *task.rglob("*")) if path.is_symlink() or not path.is_dir()]
    files = [path for path in files if path.name != ".DS_Store"]
    recordings = [path for path in files if path.name.endswith("_replayed_demo.hdf5") and _is_synthetic(path)]
    if not recordings:
        return files
    return [path for path in files if path not in recordings and not _VIDEO.fullmatch(path.name)]


def _is_synthetic(path: Path) -> bool:
    try:
        with h5py.File(path, "r", locking=False) as file:
            return SYNTHETIC in file.attrs
    except OSError:
        return False
