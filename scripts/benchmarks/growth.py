"""How files and time grow with tasks that each have their own objects, and with many small appends."""

import warnings
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from harness import Bench, duration

from tabero_lake import Lake, LakeWarning

OBJECTS = 5


def write_task(path: Path, task: int, demos: int, frames: int, objects: int = OBJECTS) -> Path:
    rng = np.random.default_rng(task)
    widths = {"actions": 7, "obs/joint_pos": 9}
    for number in range(objects):
        name = f"states/rigid_object/task{task}_object{number}"
        widths |= {f"{name}/root_pose": 7, f"{name}/root_velocity": 6}
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for number in range(demos):
            demo = file.create_group(f"data/demo_{number}")
            for name, width in widths.items():
                demo[name] = values = rng.normal(size=(frames, width)).astype(np.float32)
                if name.startswith("states/"):
                    demo[f"initial_state/{name.removeprefix('states/')}"] = values[:1]
    return path


def holdings(root: Path) -> tuple[int, int]:
    """The number of files, and their bytes on the disk."""
    files = [file.stat() for file in root.rglob("*") if file.is_file()]
    return len(files), sum({file.st_ino: file.st_size for file in files}.values())


def tasks(bench: Bench) -> None:
    demos, frames, counts = (2, 20, (1, 4)) if bench.small else (25, 380, (10, 40))
    recordings, files, runs = bench.scratch("tasks"), [], []
    for count in counts:
        for task in range(count):
            write_task(recordings / f"task{task}.hdf5", task, demos, frames)
        root = bench.scratch("tasks-lake")
        runs.append(bench.command("ingest", recordings, "--name", "tasks", "--root", root))
        files.append(holdings(root)[0])
        field = f"states/rigid_object/task{count - 1}_object0/root_pose"
        with h5py.File(recordings / f"task{count - 1}.hdf5") as file:
            recorded = file[f"data/demo_{demos - 1}/{field}"][()]
        stored = Lake(root).select("tasks")[-1][field.replace("/", ".")]
        bench.agree(np.array_equal(stored, recorded), "the last episode's object")
    work, ratio = f"{counts[1]} tasks with their own objects, against {counts[0]}", files[1] / files[0]
    bench.row(
        f"Files for {work}", f"{files[1]:,} against {files[0]:,}, {ratio:.1f} times", "at most 5", ratio <= 5
    )
    bench.within(f"Ingest of {work}", runs[1], runs[0], 5)


def appends(bench: Bench) -> None:
    count, recordings, root = 4 if bench.small else 200, bench.scratch("days"), bench.scratch("appended")
    lake, seconds = Lake(root, workers=1), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LakeWarning)
        for day in range(count):
            file = write_task(recordings / f"day{day}.hdf5", 0, 1, 380)
            with h5py.File(file, "r+") as opened:
                opened["data/demo_0/actions"][0, 0] = day
            seconds.append(bench.call(partial(lake.ingest, file, "days")).seconds)
    (files, size), part = holdings(root), max(1, count // 10)
    lake.gc(older_than=0)
    bench.agree([episode["actions"][0, 0] for episode in lake.select("days")] == [*range(count)], "episodes")
    first, last = np.median(seconds[:part]), np.median(seconds[-part:])
    kept, kept_size = holdings(root)
    bench.row(
        f"{count} appends of one episode",
        f"{duration(first)} each at first and {duration(last)} at last; {size / 1e6:,.0f} MB in {files:,} files, "
        f"and {kept_size / 1e6:,.0f} MB in {kept:,} after gc",
    )


def run(bench: Bench) -> None:
    tasks(bench)
    appends(bench)
