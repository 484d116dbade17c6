"""Training samples against `LeRobotDataset` on our own exports, and the memory of a loader's worker.

Times are CPU time, so they are per core whatever threads either side starts. LeRobot does not normalise in
them, it resizes only where a row says so, it reads in batches too, and it has opened every video beforehand.
"""

import json
import multiprocessing
import time
import warnings
from functools import partial

import numpy as np
import psutil
from exports import camera_lake
from harness import MIB, Bench, Run
from samplers import CAMERAS, CHOSEN, NO_VIDEO, SIDE, WITH_VIDEO, Sampler, apart, check_agreement, export

from tabero_lake import Lake

BATCH, FLAT = 256, "flat, within a quarter"


def run(bench: Bench) -> None:
    warnings.filterwarnings("ignore", ".*nearly constant")
    with Sampler(bench, "lerobot3", "torchcodec.txt").started() as lerobot:
        compare_with_video(bench, lerobot)
        compare_without_video(bench, lerobot)
    measure_memory(bench)


def samples_of(selection, keys: list, **options):
    return selection.samples({name: steps for name, _, steps in keys}, **options)


def read(samples, batches: np.ndarray) -> Run:
    """As a `DataLoader` fetches them. The result is the last batch."""
    start = time.process_time()
    for batch in batches:
        items = samples.__getitems__(batch.tolist())
    seconds = (time.process_time() - start) / batches.size
    return Run(seconds, result={name: np.array([item[name] for item in items]) for name in items[0]})


def compare_with_video(bench: Bench, lerobot: Sampler) -> None:
    lake = Lake(root := camera_lake(bench))
    built = bench.command("cache", "soft", "--root", root, "--image-size", SIDE, *CHOSEN, "--json")
    selection = lake.select("soft")
    frames = selection.episodes()["num_frames"].to_numpy(np.int64)
    pictures, held = frames.sum() * len(CAMERAS), json.loads(built.result)["bytes"]
    bench.row(
        "Building the cache",
        f"{pictures / built.seconds:,.0f} pictures/s, {held / pictures / 1000:.1f} kB each",
    )
    small = export(bench, root, "small", "--vision-only", "--reencode", "--image-size", SIDE, *CHOSEN)
    copied = export(bench, root, "copied", "--vision-only", *CHOSEN)
    # Samples of one episode share the decoding of the frames before them, which few do among many episodes.
    shared = np.random.default_rng(0).integers(frames.sum(), size=(1, 4) if bench.small else (16, 32))
    few, alone = shared[:2], apart(frames, 3, 16)
    resizing = {"side": SIDE}
    cases = {
        f"Two {SIDE} x {SIDE} cameras and 50 actions, cached; a re-encoded export": (
            small,
            SIDE,
            {},
            shared,
            5,
        ),
        "The same, not cached; an export of the same videos, and both resize": (
            copied,
            SIDE,
            resizing,
            few,
            1,
        ),
        "The same videos at their own size": (copied, None, {}, few, 1),
        "The same, where only we resize": (copied, SIDE, {}, few, 1.5),
        "The same, where no two samples of a batch share an episode": (copied, SIDE, {}, alone, None),
        "The same, where LeRobot has no video open either": (copied, SIDE, {"forgetful": True}, alone, None),
    }
    for work, (dataset, side, options, batches, target) in cases.items():
        samples = samples_of(selection, WITH_VIDEO, image_size=side, cached=dataset == small)
        samples[0]
        ours, *theirs = bench.alternate(
            partial(read, samples, batches),
            *(
                lerobot.open(dataset, WITH_VIDEO, batches, video_backend=decoder, **options)
                for decoder in ("torchcodec", "pyav")
            ),
        )
        lerobot.close_all()
        for run in theirs:
            check_agreement(bench, ours.result, run.result)
        fastest = min(theirs, key=lambda run: run.seconds)
        bench.faster(f"{work} (with video), against its faster decoder", ours, fastest, target)


def compare_without_video(bench: Bench, lerobot: Sampler) -> None:
    dataset, selection = export(bench, bench.lake(), "numbers"), Lake(bench.lake()).select("soft")
    made = bench.call(
        partial(samples_of, selection, NO_VIDEO, normalize={name: "quantile" for name, _, _ in NO_VIDEO})
    )
    samples = made.result
    bench.row(f"Making {len(samples):,} samples, with exact statistics", f"{made.seconds:.1f} s")
    batches = np.random.default_rng(0).integers(len(samples), size=(1 if bench.small else 32, BATCH))
    singly = batches[-4:].reshape(-1, 1)
    batched, single, theirs, theirs_singly = bench.alternate(
        partial(read, samples, batches),
        partial(read, samples, singly),
        lerobot.open(dataset, NO_VIDEO, batches[-2:]),
        lerobot.open(dataset, NO_VIDEO, singly[-BATCH:]),
    )
    for ours, other in ((batched, theirs), (single, theirs_singly)):
        plain = {name: samples.unnormalize(name, ours.result[name]) for name in other.result}
        check_agreement(bench, plain, other.result)
    work = (
        f"Markers, state and 50 actions, normalised, in batches of {BATCH} (no video), against its faster way"
    )
    bench.faster(work, batched, min(theirs, theirs_singly, key=lambda run: run.seconds), 50)
    bench.faster("The same, one at a time", single, theirs_singly)


def _work(samples, results) -> None:
    marks = []
    for part in np.array_split(np.random.default_rng(0).permutation(len(samples)), 10):
        for first in range(0, len(part), BATCH):
            samples.__getitems__(part[first : first + BATCH].tolist())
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
