"""What a commit costs: beside many collections, for a label, and in flushing to disk."""

import itertools
import sys
import time
import warnings
from pathlib import Path
from unittest import mock

import intake
from harness import Bench, Run, duration
from ingest import distinct_copy

from tabero_lake import Lake, LakeWarning, write_sample
from tabero_lake.runtime.location import Location

OPEN = "import intake, sys; print(intake.open_catalog(sys.argv[1])['c0'].read().sizes['episode'])"


def run(bench: Bench) -> None:
    with warnings.catch_warnings(action="ignore", category=LakeWarning):
        measure(bench)


def measure(bench: Bench) -> None:
    folder = bench.generated(
        "one-demo", lambda to: write_sample(to, tasks=1, demos=1, frames=40, videos=False)
    )
    (demo,), numbers, copies = folder.rglob("*.hdf5"), itertools.count(), bench.scratch("copies")
    few, many = (2, 4) if bench.small else (10, 200)
    lakes = [Lake(bench.scratch(f"of-{count}"), workers=1) for count in (many, few)]
    for lake, count in zip(lakes, (many, few), strict=True):
        for number in range(count):
            lake.ingest(demo, f"c{number}")

    def append(lake: Lake) -> Run:
        distinct_copy(demo, file := copies / f"{(number := next(numbers))}.hdf5", number)
        return bench.call(lambda: lake.ingest(file, "c1"))

    def label(lake: Lake) -> Run:
        selection = lake.select("c1")[:1]
        return bench.call(lambda: lake.annotate(selection, round=next(numbers)))

    def open_here(lake: Lake) -> Run:
        return bench.call(
            lambda: intake.open_catalog(f"{lake.root}/catalog.yaml")["c0"].read().sizes["episode"]
        )

    def open_anew(lake: Lake) -> Run:
        return bench.process([sys.executable, "-c", OPEN, f"{lake.root}/catalog.yaml"])

    def both(work, repeats: int | None) -> list[Run]:
        return bench.alternate(lambda: work(lakes[0]), lambda: work(lakes[1]), repeats=repeats)

    beside, repeats = f"beside {many} collections, against beside {few}", 1 if bench.small else 7
    bench.within(f"A one-episode append {beside}", *both(append, repeats), 2)
    bench.within(f"A script that opens one through Intake, {beside}", *both(open_anew, None), 2)
    open_here(lakes[1])
    opened = both(open_here, None)
    bench.agree([each.result for each in opened] == [1, 1], "the episodes opened")
    bench.within("The same in a process that has its libraries loaded", *opened, 2)
    opened = both(lambda lake: bench.call(lambda: Lake(lake.root)["c0"].dataset()), repeats)
    bench.within("The same through Lake", *opened, 2)
    bench.within(f"One annotation {beside}", *both(label, 1 if bench.small else 21), 1.5)
    labelled, appended = bench.alternate(lambda: label(lakes[1]), lambda: append(lakes[1]), repeats=repeats)
    bench.within("One annotation against a one-episode append", labelled, appended, 0.2)

    flush_share(bench, "a one-episode append", lambda: append(lakes[1]))
    recordings = bench.recordings()
    flush_share(bench, "ingesting the workload", lambda: ingest(bench, recordings))


def ingest(bench: Bench, recordings: Path) -> Run:
    return bench.call(lambda: Lake(bench.scratch("flushed")).ingest(recordings, "soft"))


def flush_share(bench: Bench, work: str, job) -> None:
    flush, spent = Location.flush, []

    def timed(*arguments) -> None:
        start = time.perf_counter()
        flush(*arguments)
        spent.append(time.perf_counter() - start)

    with mock.patch.object(Location, "flush", timed):
        total = sum(job().seconds for _ in range(bench.repeats))
    each = [duration(seconds / bench.repeats) for seconds in (sum(spent), total)]
    bench.row(f"Flushing to disk, in {work}", f"{each[0]} of {each[1]}")
