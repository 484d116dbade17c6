"""Ingest, and opening through the catalog, at ten times the usual size."""

from pathlib import Path

import intake
from harness import Bench, Run
from ingest import distinct_copy


def run(bench: Bench) -> None:
    usual, tenfold = bench.recordings(), bench.scratch("tenfold")
    for number in range(10):
        for file in usual.rglob("*.hdf5"):
            distinct_copy(file, tenfold / str(number) / file.name, number)
    roots = {tenfold: bench.scratch("large"), usual: bench.scratch("usual")}

    def ingest(recordings: Path) -> Run:
        return bench.command(
            "ingest", recordings, "--name", "soft", "--root", bench.scratch(roots[recordings].name)
        )

    def open_lazily(recordings: Path) -> Run:
        return bench.call(
            lambda: intake.open_catalog(str(roots[recordings] / "catalog.yaml"))["soft"].read().sizes
        )

    large, small = bench.alternate(lambda: ingest(tenfold), lambda: ingest(usual), repeats=1)
    opened = bench.alternate(lambda: open_lazily(tenfold), lambda: open_lazily(usual), repeats=15)
    episodes = [each.result["episode"] for each in opened]
    bench.agree(episodes[0] == 10 * episodes[1], "the number of episodes")
    bench.within(f"Ingest of {episodes[0]:,} demos against {episodes[1]}", large, small, 12)
    bench.memory(f"Ingest of {episodes[0]:,} demos", large)
    bench.within("Opening them through the catalog", *opened, 2)
    for name in ("tenfold", "large", "usual"):
        bench.scratch(name)
