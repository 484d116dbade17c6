"""Ingest against merely reading the files, size on disk, appending, dropping, copying, and --help."""

import os
import shutil
import sys
from pathlib import Path

import h5py
from harness import Bench, Run, duration

from tabero_lake import Lake

READ_EVERYTHING = """
import sys, h5py
total = 0
def read(name, node):
    global total
    if isinstance(node, h5py.Dataset):
        total += node[()].nbytes
for path in sys.argv[1:]:
    with h5py.File(path) as file:
        file.visititems(read)
print(total)
"""


def distinct_copy(file: Path, target: Path, number: int) -> None:
    """The same demos with one other action each, so that they count as new."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)
    with h5py.File(target, "r+") as copy:
        for demo in copy["data"].values():
            demo["actions"][0, 0] += (number + 1) * 1e-4


def size(files) -> int:
    """As `du` counts it: linked files once."""
    return sum({file.stat().st_ino: file.stat().st_size for file in files if file.is_file()}.values())


def run(bench: Bench) -> None:
    recordings = bench.recordings()
    files = sorted(recordings.rglob("*.hdf5"))
    root = bench.scratch("ingested")

    def ingest(path: Path, into: Path) -> Run:
        return bench.command("ingest", path, "--name", "soft", "--root", into)

    ours, baseline = bench.alternate(
        lambda: ingest(recordings, bench.scratch("ingested")),
        lambda: bench.process([sys.executable, "-c", READ_EVERYTHING, *files]),
    )
    stored = sum(variable.nbytes for variable in Lake(root)["soft"].dataset().data_vars.values())
    bench.agree(stored == int(baseline.result), "bytes in the lake and in the files")
    bench.agree(Lake(root).verify(sources=True).ok, "values in the lake and in the files")
    bench.within("Ingest against reading with h5py", ours, baseline, 0.8)
    bench.memory("Ingest", ours)
    lake_bytes, source_bytes = size(root.rglob("*")), size(files)
    ratio = lake_bytes / source_bytes
    measured = f"{lake_bytes / 1e6:,.0f} MB against {source_bytes / 1e6:,.0f} MB, {ratio:.3f}"
    bench.row("Size against the gzip HDF5", measured, "at most 0.52", ratio <= 0.52)

    more = bench.generated("more", lambda folder: distinct_copy(files[0], folder / files[0].name, 1))

    def append() -> Run:
        grown = bench.scratch("grown")
        shutil.copytree(root, grown, copy_function=os.link)
        return ingest(more, grown)

    appended, alone = bench.alternate(
        append, lambda: ingest(more, bench.scratch("alone")), repeats=2 * bench.repeats - 1
    )
    lengths = [len(Lake(root.with_name(name))["soft"]) for name in ("grown", "ingested", "alone")]
    bench.agree(lengths[0] == lengths[1] + lengths[2], "episodes after the append")
    bench.within(f"Appending {lengths[2]} demos to {lengths[1]}, against those alone", appended, alone, 1.5)

    copied = bench.scratch("copied")
    bench.memory(
        "Copying them all to another root", bench.command("copy", "soft", "--to", copied, "--root", root)
    )
    dropping = bench.command("drop", "soft", "--where", "episode_index = 0", "--root", copied)
    bench.memory("Dropping the first episode, which moves all others", dropping)
    last = [Lake(each).select("soft")[-1]["actions"].tobytes() for each in (root, copied)]
    bench.agree(last[0] == last[1], "the last episode after the copy and the drop")

    (shown,) = bench.alternate(lambda: bench.command("--help"))
    bench.row("--help", duration(shown.seconds))
