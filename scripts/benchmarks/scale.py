"""Ten times the usual size; every command at 4,000 demos with videos; and a million tiny episodes."""

import os
import shutil
import sys
from pathlib import Path

import h5py
import intake
import numpy as np
from harness import Bench, Run, duration
from ingest import distinct_copy

from tabero_lake import Lake, write_sample

# With the recorder's copies of them, which the audit compares.
NUDGED = ("actions", "soft_extras/actions_13d", "obs/arm_joint_pos", "soft_extras/arm_joint_pos")
SLIP = """
def slip(episode):
    moved = abs(episode["signal.marker_displacement"]).mean(axis=(1, 2, 3))
    return {"slip_peak": moved.max(), "slip": moved}
"""


def run(bench: Bench) -> None:
    ten_times(bench)
    every_command(bench)
    a_million(bench)


def ten_times(bench: Bench) -> None:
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


def every_command(bench: Bench) -> None:
    """The demos are short and their pictures small, so the cost of each episode and file shows, not that of bytes."""
    size = {"tasks": 1, "demos": 2} if bench.small else {"tasks": 10, "demos": 40}
    few = bench.generated("short", lambda to: write_sample(to, frames=20, image_size=32, **size))
    many = bench.generated("short-tenfold", lambda to: ten_variants(few, to))
    count = size["tasks"] * size["demos"]
    folders = {many: bench.scratch("many"), few: bench.scratch("few")}
    (function := bench.scratch("slip.py")).write_text(SLIP)

    def commands(recordings: Path, out: Path) -> list[list[object]]:
        return [
            ["ingest", recordings, "--name", "soft"],
            ["ls"],
            ["episodes", "--where", "success"],
            ["signals", "soft"],
            ["safety", "--thresholds", "softvtbench-v1"],
            ["calibrate", "--percentile", 95, "--out", out / "thresholds.json"],
            ["audit"],
            ["map", "--function", f"{function}:slip", "--store"],
            ["annotate", "soft", "--where", "task_id = 0", "--set", "keep=true"],
            ["freeze", "soft", "--as", "v1", "--split", "train=0.9,val=0.1"],
            ["stats", "soft", "--out", out / "stats.json"],
            ["similar", "soft", 0, "--on", "signal.joints"],
            ["graph"],
            ["report", "--out", out / "report.html"],
            ["show", "soft", 0, "--out", out / "episode.png"],
            ["verify"],
            ["export", "hdf5", "soft", "--out", out / "hdf5"],
            ["export", "lerobot", "soft", "--out", out / "lerobot"],
            ["export", "rlds", "soft", "--out", out / "rlds"],
            ["cache", "soft", "--image-size", 16],
            ["copy", "soft", "--to", out / "copy"],
            ["drop", "soft", "--where", "episode_index = 1"],
            ["gc"],
            ["rm", "v1", "--yes"],
        ]

    def timed(arguments: list[object], out: Path) -> Run:
        return bench.command(*arguments, "--root", out / "root")

    print(f"{10 * count:,} demos of 20 frames with four videos each, against {count}:")
    for pair in zip(*(commands(*item) for item in folders.items()), strict=True):
        large, small = map(timed, pair, folders.values())
        name = " ".join(map(str, pair[0][: 2 if pair[0][0] == "export" else 1]))
        ratio = large.seconds / small.seconds
        measured = f"{duration(large.seconds)} against {duration(small.seconds)}, {ratio:.1f} times as long"
        measured += f" (CPU {large.cpu:.1f} s against {small.cpu:.1f} s)"
        bench.row(name, measured, "12 times, in 1 GiB", ratio <= 12 and large.peak <= 2**30, large.peak)
    for name in ("many", "few"):
        bench.scratch(name)


def ten_variants(source: Path, target: Path) -> None:
    """Each copy's actions and joints differ a little, and its videos end in a box of its own, so that no job
    takes it for a duplicate."""
    for number in range(10):
        folder = shutil.copytree(source, target / str(number))
        for video in folder.rglob("*.mp4"):
            video.write_bytes(video.read_bytes() + b"\0\0\0\x09free" + bytes([number]))
        for copy in folder.rglob("*.hdf5"):
            with h5py.File(copy, "r+") as opened:
                for demo in opened["data"].values():
                    for name in NUDGED:
                        demo[name][:, 0] += number * 1e-5


def a_million(bench: Bench) -> None:
    """One collection is ingested, and the others are made of links to its arrays, with records of their own."""
    collections, each = (3, 50) if bench.small else (20, 50_000)
    recordings = bench.generated("tiny", lambda to: tiny_demos(to, range(each)))
    root = bench.scratch("million")
    ran = bench.command("ingest", recordings, "--name", "c0", "--root", root)
    bench.memory(f"Ingest of {each:,} episodes of 2 frames (CPU {ran.cpu:.1f} s)", ran)
    clone(Lake(root), "c0", [f"c{number}" for number in range(1, collections)])
    tiny_demos(extra := bench.scratch("extra"), range(each, each + 1))

    total, wanted = collections * each, "score = 7"
    works = {
        "Opening one collection and slicing it": ("int(lake['c1'].dataset()['actions'][-1, 0])", each - 1),
        "The same through Intake": ("int(catalog()['c1'].read()['actions'][-1, 0])", each - 1),
        "A query of one collection": (f"len(lake.episodes('c1', where='{wanted}'))", each // 10),
        "A query of all": (f"len(lake.episodes(where='{wanted}'))", total // 10),
        "Selecting from all, and reading an episode": (
            f"int(lake.select(where='{wanted}')[-1]['actions'][0, 0])",
            each - 3,
        ),
        "A one-episode append": (f"lake.ingest({str(extra)!r}, 'c1').episodes", each + 1),
    }
    print(f"{total:,} episodes in {collections} collections, each row as a script of its own:")
    for work, (expression, expected) in works.items():
        script = (
            f"from tabero_lake import Lake; lake = Lake({str(root)!r})\n"
            "catalog = lambda: __import__('intake').open_catalog(lake.root + '/catalog.yaml')\n"
            f"print({expression})"
        )
        ran = bench.process([sys.executable, "-c", script])
        bench.agree(int(ran.result) == expected, work)
        bench.row(work, f"{duration(ran.seconds)} (CPU {ran.cpu:.1f} s)", peak=ran.peak)
    bench.scratch("million")


def tiny_demos(folder: Path, numbers: range) -> None:
    folder.mkdir(parents=True)
    for first in numbers[::1000]:
        with h5py.File(folder / f"{first}.hdf5", "w") as file:
            for number in range(first, min(first + 1000, numbers.stop)):
                demo = file.create_group(f"data/demo_{number}")
                demo["actions"], demo.attrs["score"] = np.full((2, 2), number, "f4"), number % 10


def clone(lake: Lake, source: str, names: list[str]) -> None:
    with lake._repository.job(uses_workers=False) as job:
        base, snapshots = job.snapshot(source), []
        for name in names:
            shutil.copytree(base.folder.url, job.collection_folder(name).url, copy_function=os.link)
            snapshots.append(job.write_snapshot(name, base.records, base.manifest))
            vars(snapshots[-1]).pop("rows", None)
        job.commit(lambda state: [job.store_version(state, snapshot) for snapshot in snapshots])
