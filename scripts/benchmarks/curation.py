"""`map` against an h5py loop, its memory at ten times the size, and an annotation against an append."""

import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
from harness import Bench, Run

from tabero_lake import Lake, write_sample

MARKERS = "obs/gripper_marker_motion"
_FUNCTION = """
def reach(episode):
    largest = episode["signal.markers"].max(axis=(1, 2, 3, 4))
    return {"reach": largest.max(), "reach_by_frame": largest}
"""


def run(bench: Bench) -> None:
    recordings, root = bench.recordings(), bench.scratch("curation-root")
    shutil.copytree(bench.lake(), root, copy_function=lambda old, new: Path(new).hardlink_to(old))
    lake = Lake(root)

    def loop() -> list[float]:
        peaks = []
        for file in recordings.rglob("*.hdf5"):
            with h5py.File(file) as opened:
                peaks += [demo[MARKERS][()].max() for demo in opened["data"].values()]
        return peaks

    def mapped() -> list[float]:
        return lake.select().map(lambda episode: episode["signal.markers"].max())["value"].tolist()

    cold = bench.call(mapped)
    ours, baseline = bench.alternate(lambda: bench.call(mapped), lambda: bench.call(loop))
    bench.agree(
        np.array_equal(np.sort(ours.result), np.sort(baseline.result)), "the largest marker positions"
    )
    bench.faster("map over all markers, workers running", ours, baseline, at_least=3)
    bench.faster("The same, starting the workers", cold, baseline)

    seeds, episodes = iter(range(1, 100)), lake.select()

    def append() -> Run:
        seed = next(seeds)
        write_sample(folder := bench.scratch(f"one-{seed}"), tasks=1, demos=1, videos=False, seed=seed)
        return bench.call(lambda: lake.ingest(folder, "soft"))

    label, appended = bench.alternate(
        lambda: bench.call(lambda: lake.annotate(episodes[:1], grade=next(seeds))), append
    )
    bench.within("One annotation against a one-episode append", label, appended, at_most=0.2)

    (script := bench.scratch("reach").with_suffix(".py")).write_text(_FUNCTION)
    command = [
        sys.executable,
        "-m",
        "tabero_lake",
        "map",
        "--function",
        f"{script}:reach",
        "--store",
        "--root",
        root,
    ]
    tenth, whole = (
        bench.process([*command, "--where", where]) for where in ("episode_index % 10 = 0", "true")
    )
    bench.memory("map with --store, a tenth of the episodes", tenth)
    bench.memory("map with --store, all of them", whole, limit=int(1.5 * tenth.peak))
