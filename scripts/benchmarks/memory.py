"""Memory while ingesting camera arrays, and opening a collection of many small files."""

import json
import shutil
from functools import partial
from pathlib import Path

import h5py
import intake
import numpy as np
from harness import Bench, duration

from tabero_lake import Lake

LIBERO_FRAMES = 130
UR5E_FRAMES = 50
OPENINGS = 15


def pictures(rng: np.random.Generator, frames: int, side: int) -> np.ndarray:
    """A grainy gradient that drifts through the view."""
    ramp = np.add.outer(np.arange(side + frames) % 128, np.linspace(0, 100, side)).astype(np.uint8)
    scene = ramp[..., None] + rng.integers(0, 8, (*ramp.shape, 3), np.uint8)
    return np.stack([scene[frame : frame + side] for frame in range(frames)])


def write_libero_task(path: Path, task: int, demos: int) -> None:
    rng = np.random.default_rng(task)
    widths = {
        "actions": 7,
        "states": 80 + task,
        "obs/joint_states": 7,
        "obs/gripper_states": 2,
        "obs/ee_states": 6,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for number in range(demos):
            demo = file.create_group(f"data/demo_{number}")
            demo.attrs["model_file"] = "<geom/>" * 13_000
            demo.update({name: rng.normal(size=(LIBERO_FRAMES, width)) for name, width in widths.items()})
            for camera in ("agentview_rgb", "eye_in_hand_rgb"):
                demo[f"obs/{camera}"] = pictures(rng, LIBERO_FRAMES, 128)


def cameras(bench: Bench) -> None:
    demos_per_task = 2 if bench.small else 50
    recordings = bench.scratch("libero_spatial")
    for tasks in (1, 2) if bench.small else (2, 20):
        for task in range(tasks):
            write_libero_task(recordings / f"task{task}_demo.hdf5", task, demos_per_task)
        root = bench.scratch("cameras")
        ingested = bench.command("ingest", recordings, "--name", "libero", "--root", root, "--json")

        demos = tasks * demos_per_task
        bench.agree(json.loads(ingested.result)["episodes"] == demos, "episodes ingested")
        with h5py.File(recordings / f"task{tasks - 1}_demo.hdf5") as file:
            recorded = file[f"data/demo_{demos_per_task - 1}/obs/eye_in_hand_rgb"][()]
        stored = Lake(root)["libero"].episode(-1)["obs.eye_in_hand_rgb"].values
        bench.agree(np.array_equal(stored, recorded), "the last episode's frames")
        size = sum(file.stat().st_size for file in recordings.iterdir())
        bench.memory(f"Ingest of {demos:,} LIBERO demos with two cameras ({size / 1e9:.1f} GB)", ingested)
    shutil.rmtree(recordings)
    shutil.rmtree(root)


def write_ur5e(folder: Path, files: int, episodes: int) -> None:
    """The same frames, however many files they are cut into."""
    rng, frames = np.random.default_rng(0), episodes * UR5E_FRAMES
    fields = {
        "timestamps": 1.7e9 + np.arange(frames) / 10,
        "joint_positions": rng.normal(size=(frames, 6)),
        "tcp_poses": rng.normal(size=(frames, 6)),
        "gripper_states": rng.uniform(size=frames),
        "images": pictures(rng, frames, 16),
    }
    folder.mkdir()
    for number, rows in enumerate(np.split(np.arange(frames), files)):
        with h5py.File(folder / f"episode_{number}.hdf5", "w") as file:
            file.update({name: values[rows] for name, values in fields.items()})


def many_files(bench: Bench) -> None:
    episodes = 20 if bench.small else 2000
    roots, ingests = [], []
    for files in (episodes, 1):
        write_ur5e(recordings := bench.scratch("ur5e"), files, episodes)
        roots.append(bench.scratch(f"ur5e-{files}"))
        ingests.append(bench.command("ingest", recordings, "--name", "arm", "--root", roots[-1]))
    measured = f"{duration(ingests[0].seconds)}; as one file, {duration(ingests[1].seconds)}"
    bench.row(f"Ingest of {episodes:,} UR5e files", measured, peak=ingests[0].peak)

    openers = {
        "the catalog": lambda root: intake.open_catalog(str(root / "catalog.yaml"))["arm"].read(),
        "Collection.dataset()": lambda root: Lake(root)["arm"].dataset(),
    }
    for name, opener in openers.items():
        many, one = bench.alternate(
            *(partial(bench.call, partial(opener, root)) for root in roots), repeats=OPENINGS
        )
        bench.agree(many.result["tcp_poses"].variable.equals(one.result["tcp_poses"].variable), "poses")
        bench.within(
            f"Opening {episodes:,} UR5e files through {name}, against one large file", many, one, 1.25
        )


def run(bench: Bench) -> None:
    cameras(bench)
    many_files(bench)
