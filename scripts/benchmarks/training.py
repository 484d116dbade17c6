"""Training samples against `LeRobotDataset` on our own exports, and the memory of a loader's worker.

Times are CPU time, so they are per core whatever threads either side starts. LeRobot does not normalise in
them, it resizes only where a row says so, and it has opened every video beforehand.
"""

import json
import multiprocessing
import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from exports import CHECKOUT, SCRIPTS
from harness import MIB, Bench, Run

from tabero_lake import Lake, write_sample

CAMERAS = ("agentview_rgb", "eye_in_hand_rgb")
# Our name, LeRobot's key, and the offsets.
WITH_VIDEO = [
    ("signal.action", "action", list(range(50))),
    *((f"signal.camera.{name}", f"observation.images.{name}", 0) for name in CAMERAS),
]
NO_VIDEO = [
    WITH_VIDEO[0],
    ("signal.state", "observation.state", 0),
    ("signal.markers", "observation.tactile.marker_motion", 0),
]
SIDE, BATCH, FLAT = 224, 256, "flat, within a quarter"


def run(bench: Bench) -> None:
    warnings.filterwarnings("ignore", ".*nearly constant")
    reader = LeRobot(bench)
    compare_with_video(bench, reader)
    compare_without_video(bench, reader)
    measure_memory(bench)


class LeRobot:
    """With torchcodec, which gets the FFmpeg libraries that PyAV brings, under the names that it looks for."""

    def __init__(self, bench: Bench) -> None:
        home = Path(os.environ.get("TABERO_LAKE_READERS", CHECKOUT / ".cache/readers")) / "lerobot3"
        self._bench, self._python = bench, home / "bin/python"
        if not home.exists():
            bench.process([CHECKOUT / "scripts/check-readers", "--setup"])
        extra, links = bench.scratch("torchcodec"), bench.scratch("ffmpeg")
        install = ["pip", "install", "--no-deps", "--python", home, "--target", extra]
        bench.process([sys.executable, "-m", "uv", *install, "--requirement", SCRIPTS / "torchcodec.txt"])
        (libraries,) = home.glob("lib/*/site-packages/av.libs")
        links.mkdir()
        for file in libraries.glob("lib[as][vw]*"):
            (links / f"{file.name.split('-')[0]}.so.{file.name.split('.')[2]}").symlink_to(file)
        self._environment = dict(
            line.split("=") for line in (SCRIPTS / "offline.env").read_text().split()
        ) | {
            "HF_HOME": str(bench.scratch("huggingface")),
            "PYTHONPATH": str(extra),
            "LD_LIBRARY_PATH": f"{links}:{libraries}",
        }

    def read(
        self, export: Path, decoder: str, keys: list, indices: np.ndarray, side: int | None = None
    ) -> Run:
        """Seconds for each sample. The result is the last of them, by our names."""
        folder = self._bench.scratch("request")
        folder.mkdir()
        request, found = folder / "request.json", folder / "found.npz"
        request.write_text(json.dumps([{key: steps for _, key, steps in keys}, indices.tolist(), side]))
        command = [self._python, SCRIPTS / "time_samples.py", export, decoder, request, found]
        timed = json.loads(self._bench.process(command, self._environment).result.splitlines()[-1])
        with np.load(found) as item:
            return Run(timed["seconds"] / timed["count"], result={name: item[key] for name, key, _ in keys})


def samples_of(selection, keys: list, **options):
    return selection.samples({name: steps for name, _, steps in keys}, **options)


def read(samples, indices: np.ndarray, batch: int) -> Run:
    """As a `DataLoader` fetches them."""
    start = time.process_time()
    for first in range(0, len(indices), batch):
        items = samples.__getitems__(indices[first : first + batch].tolist())
    return Run((time.process_time() - start) / len(indices), result=items[-1])


def export(bench: Bench, root: Path, name: str, *options: object) -> Path:
    bench.command("export", "lerobot", "soft", "--root", root, "--out", out := bench.scratch(name), *options)
    return out


def compare_with_video(bench: Bench, lerobot: LeRobot) -> None:
    size = (
        {"demos": 2, "frames": (20, 30), "image_size": 64}
        if bench.small
        else {"demos": 20, "frames": (100, 140)}
    )
    lake = Lake(root := bench.scratch("camera-lake"))
    lake.ingest(bench.generated("cameras", partial(write_sample, tasks=1, **size)), name="soft")
    chosen = [word for name in CAMERAS for word in ("--camera", name)]
    built = bench.command("cache", "soft", "--root", root, "--image-size", SIDE, *chosen, "--json")
    selection = lake.select("soft")
    frames = int(selection.episodes()["num_frames"].sum())
    pictures, held = frames * len(CAMERAS), json.loads(built.result)["bytes"]
    bench.row(
        "Building the cache",
        f"{pictures / built.seconds:,.0f} pictures/s, {held / pictures / 1000:.1f} kB each",
    )
    small = export(bench, root, "small", "--vision-only", "--reencode", "--image-size", SIDE, *chosen)
    copied = export(bench, root, "copied", "--vision-only", *chosen)
    cases = {
        f"Two {SIDE} x {SIDE} cameras and 50 actions, cached; a re-encoded export": (small, SIDE, 512, 5),
        "The same, not cached; an export of the same videos, and both resize": (copied, SIDE, 64, 1),
        "The same videos at their own size": (copied, None, 64, 1),
    }
    for work, (dataset, side, count, target) in cases.items():
        options = {"image_size": side, "cached": dataset == small}
        indices = np.random.default_rng(0).integers(frames, size=4 if bench.small else count)
        samples = samples_of(selection, WITH_VIDEO, **options)
        samples[0]
        ours, *theirs = bench.alternate(
            partial(read, samples, indices, 32),
            *(
                partial(
                    lerobot.read, dataset, decoder, WITH_VIDEO, indices, side if dataset == copied else None
                )
                for decoder in ("torchcodec", "pyav")
            ),
        )
        for name, found in theirs[0].result.items():
            if found.ndim == 3:
                means = 255 * found.mean(axis=(1, 2)), ours.result[name].mean(axis=(0, 1))
                bench.agree(np.allclose(*means, atol=3), name)
            else:
                # A vision-only export leaves the forces out of the action.
                bench.agree(np.array_equal(found, ours.result[name][:, : found.shape[1]]), name)
        bench.faster(
            f"{work} (with video), against its faster decoder",
            ours,
            min(theirs, key=lambda run: run.seconds),
            target,
        )


def compare_without_video(bench: Bench, lerobot: LeRobot) -> None:
    dataset, selection = export(bench, bench.lake(), "numbers"), Lake(bench.lake()).select("soft")
    made = bench.call(
        partial(samples_of, selection, NO_VIDEO, normalize={name: "quantile" for name, _, _ in NO_VIDEO})
    )
    samples = made.result
    bench.row(f"Making {len(samples):,} samples, with exact statistics", f"{made.seconds:.1f} s")
    indices = np.random.default_rng(0).integers(len(samples), size=BATCH * (1 if bench.small else 32))
    batched, single, theirs = bench.alternate(
        partial(read, samples, indices, BATCH),
        partial(read, samples, indices[-4 * BATCH :], 1),
        partial(lerobot.read, dataset, "pyav", NO_VIDEO, indices[-BATCH:]),
    )
    for name, found in theirs.result.items():
        ours = samples.unnormalize(name, batched.result[name])
        bench.agree(np.allclose(ours.ravel(), found.ravel(), atol=1e-4), name)
    bench.faster(
        f"Markers, state and 50 actions, normalised, in batches of {BATCH} (no video)", batched, theirs, 50
    )
    bench.faster("The same, one at a time", single, theirs)


def _work(samples, results) -> None:
    marks = []
    for part in np.array_split(np.random.default_rng(0).permutation(len(samples)), 10):
        read(samples, part, BATCH)
        marks.append(psutil.Process().memory_info().rss)
    results.put((marks[0], marks[-1]))


def measure_memory(bench: Bench) -> None:
    """The resident size of a spawned worker, which shares nothing, a tenth into an epoch and at its end."""
    context, ends = multiprocessing.get_context("spawn"), []
    tenth = Lake(bench.scratch("tenth"), workers=1)
    tenth.ingest(min(bench.recordings().rglob("*.hdf5")), name="soft")
    for selection in (tenth.select("soft"), Lake(bench.lake(), workers=1).select("soft")):
        results = context.Queue()
        worker = context.Process(target=_work, args=(samples_of(selection, NO_VIDEO), results))
        worker.start()
        early, end = results.get(timeout=600)
        worker.join()
        ends.append(end)
        work = f"A worker over an epoch of {len(selection)} episodes (no video)"
        bench.row(work, f"{early / MIB:.0f} MiB, then {end / MIB:.0f} MiB", FLAT, end < 1.25 * early)
    bench.row(
        f"At {len(selection) // len(tenth.select())} times the episodes",
        f"{ends[1] / ends[0]:.2f} times as much",
        FLAT,
        ends[1] < 1.25 * ends[0],
    )
