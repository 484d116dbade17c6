"""What a computed name costs as a selection or a recording grows."""

import multiprocessing
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import psutil
from harness import MIB, Bench, Run
from training import BATCH, read

from tabero_lake import Lake

OFFSETS = {"signal.state": 0, "signal.action": range(50)}
FIELD, SIGNAL = "obs.gripper_marker_motion", "signal.marker_displacement"
FRAMES, WINDOW = 400, 16


def run(bench: Bench) -> None:
    compare_selections(bench)
    compare_slices(bench)


def write_copies(bench: Bench, paths: list[str], demos: int, frames: int, folder: Path) -> None:
    """These fields of a demo of the workload, repeated to this length, with noise that tells the copies apart."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    with (
        h5py.File(min(bench.recordings().rglob("*.hdf5"))) as source,
        h5py.File(folder / "a.hdf5", "w") as target,
    ):
        target.create_group("data").attrs.update(source["data"].attrs)
        arrays = {path: source[f"data/demo_0/{path}"][...] for path in paths}
        for number in range(demos):
            for path, values in arrays.items():
                rows = values[np.arange(frames) % len(values)]
                target[f"data/demo_{number}/{path}"] = rows + rng.normal(0, 1e-4, rows.shape).astype(
                    rows.dtype
                )


def lake_of(bench: Bench, name: str, paths: list[str], demos: int, frames: int) -> Lake:
    lake = Lake(bench.scratch(name))
    lake.ingest(
        bench.generated(name, partial(write_copies, bench, paths, demos, frames)), "soft", source="tabero"
    )
    return lake


def _epoch(samples, results) -> None:
    before = psutil.Process().memory_info()
    read(samples, np.resize(np.arange(0, len(samples), 25), (-(-len(samples) // (25 * BATCH)), BATCH)))
    after = psutil.Process().memory_info()
    results.put((after.rss - after.shared) - (before.rss - before.shared))


def compare_selections(bench: Bench) -> None:
    few, many = (5, 50) if bench.small else (500, 5000)
    selection = lake_of(bench, "copies", ["actions", "obs/eef_pose", "obs/gripper_pos"], many, FRAMES).select(
        "soft"
    )
    made = [bench.call(partial(each.samples, OFFSETS)) for each in (selection[:few], selection)]
    bench.row(
        f"Making samples of {few:,} and of {many:,} episodes",
        " and ".join(f"{each.seconds:.1f} s" for each in made),
    )
    samples, rng = made[1].result, np.random.default_rng(0)
    last = samples[len(samples) - 60]["signal.action"]
    bench.agree(np.array_equal(last, selection[-1]["actions"][-60:-10]), "the last episode's actions")
    small, large = bench.alternate(
        *(partial(read, each.result, rng.integers(len(each.result), size=(64, BATCH))) for each in made)
    )
    bench.within(f"A state and 50 actions among {many:,} episodes, against among {few:,}", large, small, 10)
    held = samples[0]["signal.state"].nbytes + last[0].nbytes
    for method in ("fork", "spawn"):
        context = multiprocessing.get_context(method)
        worker = context.Process(target=_epoch, args=(samples, results := context.Queue()))
        worker.start()
        own = results.get(timeout=600)
        worker.join()
        measured = f"{own / MIB:.0f} MiB of its own, for {held * len(samples) / MIB:.0f} MiB of values"
        bench.row(
            f"A worker ({method}) that has read all episodes",
            measured,
            "no copy",
            own < held * len(samples) / 10,
        )


def compare_slices(bench: Bench) -> None:
    frames = 600 if bench.small else 24_000
    lake = lake_of(bench, "long", ["actions", "obs/eef_pose", FIELD.replace(".", "/")], 1, frames)
    dataset = lake.select("soft").dataset([FIELD, SIGNAL], chunks=None)
    starts = np.random.default_rng(0).integers(frames - WINDOW, size=300).tolist()

    def slices(name: str) -> Run:
        done = bench.call(
            lambda: [dataset[name].isel(frame=slice(start, start + WINDOW)).values for start in starts]
        )
        return Run(done.seconds / len(starts), result=done.result[-1])

    signal, field = bench.alternate(partial(slices, SIGNAL), partial(slices, FIELD))
    bench.agree(np.array_equal(signal.result, field.result[:, :, 1] - field.result[:, :, 0]), SIGNAL)
    bench.within(f"{WINDOW} frames of {SIGNAL} in {frames:,}, against those of its field", signal, field, 2)
