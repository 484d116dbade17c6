"""RLDS against TensorFlow Datasets: ingest against only reading, and the export against its writer.

The targets are for our whole processes, start-up included. TFDS is timed without its imports, so the rows that say
"running" show the like of that: a call in a process that has its libraries loaded and its workers started.
"""

import warnings
from functools import partial
from pathlib import Path

from exports import baseline, camera_lake, camera_recordings, exported, need_readers, report
from formats import ALL, compare_ingests
from harness import Bench, Run

from tabero_lake import Lake


def run(bench: Bench) -> None:
    need_readers(bench, "tfds")
    compare_ingests(bench, "rlds", "tfds", counts=(ALL, ALL, ALL), targets=(1.5, 1.5, 1))
    compare_writers(bench, "without images", bench.lake(), bench.recordings(), 100, 5)
    compare_writers(bench, "with cameras", camera_lake(bench), camera_recordings(bench), 4, 2, running=False)


def compare_writers(
    bench: Bench,
    workload: str,
    root: Path,
    recordings: Path,
    demos: int,
    at_least: float,
    running: bool = True,
) -> None:
    out, demos = bench.scratch("rlds") / "soft/1.0.0", 1 if bench.small else demos

    def own() -> Run:
        return baseline(bench, "tfds", "time_tfds.py", out, recordings, demos, bench.scratch("own-rlds"))

    def call() -> Run:
        with warnings.catch_warnings(action="ignore"):
            done = bench.call(partial(Lake(root).export_rlds, "soft", bench.scratch("rlds")))
        return Run(done.seconds / done.result.frames)

    if running:
        call()
    ours, theirs, *called = bench.alternate(partial(exported, bench, "rlds", root), own, *[call] * running)
    report(bench, f"export rlds {workload}; TFDS's writer on {demos} demos", ours, theirs, at_least)
    for each in called:
        report(bench, "the same, running", each, theirs, None)
