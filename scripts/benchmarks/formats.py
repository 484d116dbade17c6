"""Ingest of LeRobot and RLDS datasets, against only reading them through `LeRobotDataset` and TFDS.

The datasets are our own exports. Ours are whole processes, start-up included, on all episodes. A baseline reads
the first rows only, and is timed without its imports. It decodes the pictures, which ingest keeps encoded.
"""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from exports import CHECKOUT, baseline, report
from harness import MIB, Bench, Run

from tabero_lake import Lake, write_sample

READERS = {"lerobot": ("lerobot3", 10), "rlds": ("tfds", 1)}  # with how many times as fast ingest should be
ALL = 10**9


def run(bench: Bench) -> None:
    bench.process([CHECKOUT / "scripts/check-readers", "--setup"])
    size = (
        {"demos": 2, "frames": (20, 30), "image_size": 64}
        if bench.small
        else {"demos": 20, "frames": (100, 140)}
    )
    cameras = bench.generated("cameras", partial(write_sample, tasks=1, **size))

    def camera_lake() -> Path:
        Lake(root := bench.scratch("camera-lake")).ingest(cameras, "soft")
        return root

    def exported(kind: str, name: str, root: Callable[[], Path], *options: str) -> Path:
        def write(out: Path) -> None:
            bench.command("export", kind, "soft", "--root", root(), "--out", out, *options)

        return bench.generated(f"{kind}-{name}", write)

    for kind in READERS:
        whole = exported(kind, "tactile", bench.lake)
        peak = compare(bench, kind, "with tactile arrays", whole, 2000 if kind == "lerobot" else ALL).peak
        plain = exported(kind, "plain", bench.lake, "--vision-only")
        compare(bench, kind, "of states and actions alone", plain, 10_000 if kind == "lerobot" else ALL)
        compare(
            bench,
            kind,
            "with cameras",
            exported(kind, "cameras", camera_lake),
            50 if kind == "lerobot" else ALL,
        )
        tenth = ingest(bench, exported(kind, "tenth", bench.lake, "--where", "task_id = 0")).peak
        measured = f"peak {peak / MIB:,.0f} MiB against {tenth / MIB:,.0f}"
        bench.row(
            f"ingest {kind}, ten times the episodes", measured, "at most 1.5 times", peak <= 1.5 * tenth
        )


def ingest(bench: Bench, dataset: Path) -> Run:
    """Seconds for each frame. The result is the lake."""
    root = bench.scratch("ingested")
    done = bench.command("ingest", dataset, "--name", "back", "--root", root, "--json")
    return Run(done.seconds / json.loads(done.result)["frames"], done.peak, Lake(root, workers=1))


def compare(bench: Bench, kind: str, workload: str, dataset: Path, count: int) -> Run:
    (reader, at_least), actions = READERS[kind], bench.scratch("actions.npy")
    folder = dataset if kind == "lerobot" else dataset / "soft/1.0.0"
    ours, theirs = bench.alternate(
        partial(ingest, bench, dataset),
        partial(baseline, bench, reader, "time_reading.py", kind, folder, count, actions),
    )
    expected = np.load(actions)
    found = ours.result["back"].dataset()["action"][: len(expected)].values
    bench.agree(np.array_equal(found, expected), f"the actions of {dataset.name}")
    report(bench, f"ingest {kind} {workload}; {reader} reading", ours, theirs, at_least)
    return ours
