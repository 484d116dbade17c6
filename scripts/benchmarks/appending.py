"""What a commit writes and asks for: in a large collection, and on S3."""

import os
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from harness import Bench
from ingest import distinct_copy

from tabero_lake import Episode, Lake, LakeWarning, write_sample
from tabero_lake.runtime import location


def run(bench: Bench) -> None:
    with warnings.catch_warnings(action="ignore", category=LakeWarning):
        growing(bench)
        if weed := os.environ.get("TABERO_LAKE_WEED") or shutil.which("weed"):
            on_s3(bench, weed)
        else:
            bench.row("On S3", "skipped, for want of SeaweedFS")


def speed(episode: Episode) -> dict[str, object]:
    return {"speed": episode["actions"][:, :3]}


def one_demo(bench: Bench, frames: int) -> Path:
    folder = bench.generated(
        f"one-demo-{frames}",
        lambda to: write_sample(to, tasks=1, demos=1, frames=frames, videos=False, seed=99),
    )
    return next(folder.rglob("*.hdf5"))


def held(root: Path) -> dict[tuple[int, int], int]:
    """Sizes by file, so that a link counts once and a replaced file anew."""
    found = (file.stat() for file in root.rglob("*") if file.is_file())
    return {(each.st_ino, each.st_mtime_ns): each.st_size for each in found}


def growing(bench: Bench) -> None:
    few, factor = (5, 2) if bench.small else (1000, 10)
    first = bench.generated("brief", lambda to: write_sample(to, tasks=1, demos=few, frames=20, videos=False))
    (source,), root, copies = first.rglob("*.hdf5"), bench.scratch("growing"), bench.scratch("days")
    lake, costs = Lake(root), {}
    for number in range(factor):
        distinct_copy(source, file := copies / f"{number}.hdf5", number)
        lake.ingest(file, "soft")
        file.unlink()
        if number in (0, factor - 1):
            lake.select("soft").map(speed, store=True, missing_only=True)
            lake.annotate("soft", grade=1)
            lake.gc(older_than=0)
            distinct_copy(one_demo(bench, 20), file := copies / f"one{number}.hdf5", number)
            steps = {
                "append": lambda file=file: lake.ingest(file, "soft"),
                "map": lambda: lake.select("soft").map(speed, store=True, missing_only=True),
                "label": lambda: lake.annotate(lake.select("soft")[0], grade=2),
            }
            for step, work in steps.items():
                before = held(root)
                work()
                costs[step, number > 0] = sum(size for key, size in held(root).items() if key not in before)
    large, small = (costs["append", more] + costs["map", more] for more in (True, False))
    sizes = f"{few * factor:,} episodes, against {few:,}"
    measured = f"{large / 1e6:.2f} MB against {small / 1e6:.2f} MB, {large / small:.2f} times"
    bench.row(
        f"Bytes of an append and its derived array to {sizes}", measured, "at most 2", large <= 2 * small
    )
    for step in ("map", "label"):
        bench.row(
            f"Those of one {step} alone",
            f"{costs[step, True] / 1e3:,.0f} kB against {costs[step, False] / 1e3:,.0f} kB",
        )


@contextmanager
def requests() -> Iterator[Counter[str]]:
    """Those of this process, by method, with copies apart."""
    from aiobotocore.httpsession import AIOHTTPSession

    counts, send = Counter[str](), AIOHTTPSession.send

    async def counted(session: object, request: Any) -> object:
        counts["CopyObject" if "x-amz-copy-source" in request.headers else request.method] += 1
        return await send(session, request)

    with mock.patch.object(AIOHTTPSession, "send", counted):
        yield counts


def on_s3(bench: Bench, weed: str) -> None:
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.resilience.servers import seaweedfs

    recordings = bench.recordings()
    size = sum(file.stat().st_size for file in recordings.rglob("*.hdf5"))
    with (
        tempfile.TemporaryDirectory() as folder,
        seaweedfs(weed, Path(folder)) as variables,
        mock.patch.dict(os.environ, variables),
    ):
        (root := location.locate("s3://lakes/bench"))._call("mkdir", "lakes")
        lake = Lake(root.url, workers=1)
        episodes = lake.ingest(recordings, "soft").episodes
        stored, on_disk = root.size(["lake"]), sum(held(bench.lake()).values())
        measured = f"{stored / size:.2f} of the recordings, against {on_disk / size:.2f} on a disk"
        bench.row("The workload's size on S3", measured, "as on a disk", stored <= 1.01 * on_disk)

        with requests() as counts:
            lake.ingest(demo := one_demo(bench, 380), "soft")
        added = f"{(root.size(['lake']) - stored) / 1e6:.1f} MB for {demo.stat().st_size / 1e6:.1f} MB"
        measured = f"{counts.total():,} requests, {counts['CopyObject']} of them copies; {added}"
        bench.row(f"One episode onto {episodes} there", measured, "no copy", not counts["CopyObject"])

        with requests() as counts:
            lake.select("soft").freeze("v1", splits={"train": 0.9, "val": 0.1})
        each = counts.total() / (episodes + 1)
        bench.row(
            "freeze --split there",
            f"{counts.total():,} requests, {each:.2f} an episode",
            "under 1",
            each < 1,
        )
