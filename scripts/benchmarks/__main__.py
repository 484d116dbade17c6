"""Runs the benchmarks; start it with scripts/benchmark."""

import importlib
import os
import sys
from pathlib import Path

import click
from harness import Bench

NAMES = (
    "commands",
    "ingest",
    "formats",
    "logs",
    "reading",
    "slicing",
    "safety",
    "quality",
    "curation",
    "training",
    "loaders",
    "recipes",
    "robot",
    "exports",
    "rlds",
    "graph",
    "neighbours",
    "search",
    "review",
    "memory",
    "growth",
    "commits",
    "appending",
    "scale",
    "pipeline",
)


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--small", is_flag=True, help="Tiny data, to check that the benchmarks run and agree.")
@click.option(
    "--repeats", type=click.IntRange(min=1), help="Runs per median.  [default: 3, or 1 with --small]"
)
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).parents[2] / ".cache" / "benchmark",
    help="Where generated data is kept.  [default: .cache/benchmark]",
)
def main(names: tuple[str, ...], small: bool, repeats: int | None, data: Path) -> None:
    """Generate synthetic data, run tabero-lake and each baseline in turn, and check that they agree.

    With no name, all benchmarks run. The exit status is 1 if a target is missed.
    """
    bench = Bench(data.resolve(), small, repeats or (1 if small else 3))
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores, medians of {bench.repeats}")
    try:
        for name in names or NAMES:
            print(f"\n== {name}", flush=True)
            importlib.import_module(name).run(bench)
    finally:
        bench.close()
    if bench.missed:
        sys.exit(f"\nMissed: {'; '.join(bench.missed)}")


if __name__ == "__main__":
    main(prog_name="scripts/benchmark")
