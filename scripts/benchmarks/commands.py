"""Short commands, against a process that only imports the libraries that they need."""

import os
import shutil
import sys

from appending import one_demo
from harness import Bench, Run, duration


def run(bench: Bench) -> None:
    root, demo = bench.lake(), one_demo(bench, 380)

    def append() -> Run:
        shutil.copytree(root, grown := bench.scratch("grown"), copy_function=os.link)
        return bench.command("ingest", demo, "--name", "soft", "--root", grown)

    works = {
        "episodes --where": (
            lambda: bench.command("episodes", "--where", "success", "--root", root),
            "duckdb",
        ),
        "A one-episode append": (append, "h5py, dask"),
    }
    for work, (command, libraries) in works.items():
        imports = [sys.executable, "-c", f"import pandas, pyarrow.parquet, {libraries}"]
        ours, floor = bench.alternate(command, lambda imports=imports: bench.process(imports), repeats=7)
        bench.row(work, f"{duration(ours.seconds)}; its libraries' imports take {duration(floor.seconds)}")
