"""Ingest of a LeRobot dataset, against only reading it through `LeRobotDataset`. `rlds` does the same with TFDS.

The datasets are our own exports. Ours are whole processes, start-up included, on all episodes. A baseline reads
the first rows only, and is timed without its imports. It decodes the pictures, which ingest keeps encoded.
The rows that say "running" are calls in a process that has its libraries loaded and its workers started.
"""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from exports import baseline, camera_lake, need_readers, report
from harness import MIB, Bench, Run

from tabero_lake import Lake

ALL = 10**9


def run(bench: Bench) -> None:
    need_readers(bench, "lerobot3")
    compare_ingests(bench, "lerobot", "lerobot3", counts=(2000, 10_000, 50), targets=(10, 10, 10))


def compare_ingests(
    bench: Bench, kind: str, reader: str, counts: Sequence[int], targets: Sequence[float]
) -> None:
    """For each workload, how much the baseline reads, and how many times as fast ingest should be."""

    def exported(name: str, root: Callable[[], Path], *options: str) -> Path:
        def write(out: Path) -> None:
            bench.command("export", kind, "soft", "--root", root(), "--out", out, *options)

        return bench.generated(f"{kind}-{name}", write)

    workloads = {
        "with tactile arrays": exported("tactile", bench.lake),
        "of states and actions alone": exported("plain", bench.lake, "--vision-only"),
        "with cameras": exported("cameras", partial(camera_lake, bench)),
    }
    peak, *_ = [
        compare(bench, kind, reader, workload, dataset, count, at_least).peak
        for (workload, dataset), count, at_least in zip(workloads.items(), counts, targets, strict=True)
    ]
    tenth = ingest(bench, exported("tenth", bench.lake, "--where", "task_id = 0")).peak
    measured = f"peak {peak / MIB:,.0f} MiB against {tenth / MIB:,.0f}"
    bench.row(f"ingest {kind}, ten times the episodes", measured, "at most 1.5 times", peak <= 1.5 * tenth)


def ingest(bench: Bench, dataset: Path) -> Run:
    """Seconds for each frame. The result is the lake."""
    root = bench.scratch("ingested")
    done = bench.command("ingest", dataset, "--name", "back", "--root", root, "--json")
    return Run(done.seconds / json.loads(done.result)["frames"], done.peak, Lake(root, workers=1))


def ingest_running(bench: Bench, dataset: Path) -> Run:
    done = bench.call(partial(Lake(bench.scratch("ingested-running")).ingest, dataset, "back"))
    return Run(done.seconds / done.result.frames)


def compare(
    bench: Bench, kind: str, reader: str, workload: str, dataset: Path, count: int, at_least: float
) -> Run:
    folder, actions = dataset if kind == "lerobot" else dataset / "soft/1.0.0", bench.scratch("actions.npy")
    ingest_running(bench, dataset)  # loads the libraries, and starts the workers
    ours, theirs, running = bench.alternate(
        partial(ingest, bench, dataset),
        partial(baseline, bench, reader, "time_reading.py", kind, folder, count, actions),
        partial(ingest_running, bench, dataset),
    )
    expected = np.load(actions)
    found = ours.result["back"].dataset()["action"][: len(expected)].values
    bench.agree(np.array_equal(found, expected), f"the actions of {dataset.name}")
    report(bench, f"ingest {kind} {workload}; {reader} reading", ours, theirs, at_least)
    report(bench, "the same, running", running, theirs, None)
    return ours
