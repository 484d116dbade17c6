"""Training samples against LeRobot on Lance, from a disk and from S3 behind a relay that adds 20 ms.

Lance gets its best case: videos of the samples' own size with a keyframe at every second frame, only the columns
that are read, pictures as uint8, batched reading, and every decoder open. The S3 server and the relay share the
machine's cores with the loader, and their work counts in its time.
"""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from exports import CHECKOUT
from harness import Bench, Run, duration
from samplers import (
    ACTIONS,
    CHOSEN,
    NO_VIDEO,
    SIDE,
    STATE,
    WITH_VIDEO,
    Keys,
    Sampler,
    apart,
    check_agreement,
    export,
)

from tabero_lake import Lake, write_sample
from tabero_lake.runtime.location import locate

sys.path += [str(CHECKOUT), str(CHECKOUT / "scripts/hosts")]
from link import SlowLink

from tests.resilience.servers import LOOPBACK, seaweedfs

BATCH, WORKERS, ROUND_TRIP = 64, 4, 0.02
_INDICES = ("timestamp", "frame_index", "episode_index", "index", "task_index")


class Link(SlowLink):
    """Counts bytes too."""

    carried = 0

    async def _carry(self, source: Any, sink: Any, seen: Callable[[bytes], None]) -> None:
        def counted(data: bytes) -> None:
            self.carried += len(data)
            seen(data)

        await super()._carry(source, sink, counted)


def run(bench: Bench) -> None:
    with slow_server() as (link, variables):
        ours = Sampler(bench, "dataloader", "s3.txt", variables=variables)
        lance = Sampler(bench, "lerobot3", "torchcodec.txt", "lance.txt", variables=variables)
        with ours.started(), lance.started():
            race = partial(compare, bench, ours, lance, link)
            with_cameras(bench, race)
            without_cameras(bench, race)


@contextmanager
def slow_server() -> Iterator[tuple[Link | None, dict[str, str]]]:
    """This process reaches the server directly, and those with the variables that it yields through the relay."""
    if not (weed := os.environ.get("TABERO_LAKE_WEED") or shutil.which("weed")):
        print("On S3: skipped, for want of SeaweedFS")
        yield None, {}
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        seaweedfs(weed, Path(folder)) as variables,
        mock.patch.dict(os.environ, variables),
    ):
        locate("s3://lakes/ready")._call("mkdir", "lakes")
        locate("s3://lakes/ready").write(b"ready")
        link = Link(LOOPBACK, (LOOPBACK, int(variables["AWS_ENDPOINT_URL"].rpartition(":")[2])), ROUND_TRIP)
        # Given keys and a region, Lance asks no metadata service for them.
        lance = {
            "AWS_ENDPOINT": link.url,
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": variables["AWS_DEFAULT_REGION"],
        }
        yield link, variables | lance | {"AWS_ENDPOINT_URL": link.url}


def with_cameras(bench: Bench, race: Callable[..., None]) -> None:
    # More episodes would overflow Lance's 256 open decoders. In shorter ones, a request would span several videos.
    size = {
        "tasks": 2,
        "demos": 2 if bench.small else 64,
        "frames": (20, 30) if bench.small else (100, 120),
        "image_size": SIDE,
    }
    lake = Lake(root := bench.scratch("camera-lake"))
    lake.ingest(bench.generated("many-cameras", partial(write_sample, **size)), name="soft")
    bench.command("cache", "soft", "--root", root, "--image-size", SIDE, *CHOSEN)
    videos = export(bench, root, "videos", "--vision-only", "--reencode", *CHOSEN)
    race(
        f"Two {SIDE} x {SIDE} cameras and 50 actions, cached",
        root,
        videos,
        WITH_VIDEO,
        24,
        image_size=SIDE,
        cached=True,
    )


def without_cameras(bench: Bench, race: Callable[..., None]) -> None:
    lake = Lake(root := bench.scratch("number-lake"))
    for file in sorted(bench.recordings().rglob("*.hdf5"))[:2]:
        lake.ingest(file, name="soft")
    numbers = export(bench, root, "numbers")
    race("Markers, state and 50 actions", root, numbers, NO_VIDEO, 24)
    race("State and 50 actions, which we keep in a temporary file", root, numbers, [ACTIONS, STATE], 48)


def compare(
    bench: Bench,
    ours: Sampler,
    lance: Sampler,
    link: Link | None,
    work: str,
    root: Path,
    exported: Path,
    keys: Keys,
    count: int,
    **options: object,
) -> None:
    tables = converted(bench, lance, exported, keys)
    frames = Lake(root).select("soft").episodes()["num_frames"].to_numpy(np.int64)
    batches = apart(frames, 3 * WORKERS if bench.small else count, BATCH)
    print(f"{work} ({len(frames)} episodes; for each sample, in batches of {batches.shape[1]})")

    def alternate(*contenders: Callable[[], Run]) -> list[Run]:
        runs = bench.alternate(*contenders)
        ours.close_all()
        lance.close_all()
        return runs

    local, theirs = alternate(ours.open(root, keys, batches, **options), lance.open(tables, keys, batches))
    check_agreement(bench, expected := local.result, theirs.result)
    bench.faster("  CPU time in one process", local, theirs, 2)

    contenders = [
        ours.open(root, keys, batches, WORKERS, **options),
        lance.open(tables, keys, batches, WORKERS),
    ]
    traffic: dict[int, str] = {}

    def far(
        number: int, sampler: Sampler, folder: Path, batches: np.ndarray, **options: object
    ) -> Callable[[], Run]:
        contender = sampler.open(uploaded(folder), keys, batches, WORKERS, **options)

        def counted() -> Run:
            requests, carried, run = link.requests, link.carried, contender()
            kilobytes = (link.carried - carried) / batches.size / 1000
            traffic[number] = (
                f"{(link.requests - requests) / batches.size:.2f} requests and {kilobytes:.0f} kB"
            )
            return run

        return counted

    def share_row(work: str, local: Run, remote: Run) -> None:
        share = local.seconds / remote.seconds
        bench.row(
            work,
            f"{duration(remote.seconds)}, {traffic[0]}, {share:.0%} of our local speed",
            "60%",
            share >= 0.6,
        )

    if link:
        contenders.append(far(0, ours, root, batches, **options))
        if keys == WITH_VIDEO:
            contenders += [far(1, lance, tables, batches, forgetful=True), far(2, lance, tables, batches)]
        else:
            contenders.append(far(1, lance, tables, batches[-len(batches) // 3 :]))  # all would take minutes
    local, theirs, *remote = runs = alternate(*contenders)
    for name, values in expected.items():
        bench.agree(all(np.array_equal(values, run.result[name]) for run in runs[:3:2]), name)
    for run in (theirs, *remote[1:]):
        check_agreement(bench, expected, run.result)
    bench.faster(f"  A DataLoader with {WORKERS} workers", local, theirs, 2)
    if remote:
        share_row("  The same from S3", local, remote[0])
        bench.faster(f"  Against Lance there, with {traffic[1]}", remote[0], remote[1], 1)
    if remote[2:]:
        held = f"  Against Lance with all these videos in its memory, and {traffic[2]}"
        bench.faster(held, remote[0], remote[2])
        few = batches[:WORKERS]
        local, distant = alternate(ours.open(root, keys, few, WORKERS), far(0, ours, root, few))
        bench.agree(
            all(np.array_equal(each, distant.result[name]) for name, each in local.result.items()), "videos"
        )
        share_row("  Ours from S3 without the cache", local, distant)


def converted(bench: Bench, lance: Sampler, exported: Path, keys: Keys) -> Path:
    """Lance reads every column that the dataset declares, so it declares only these."""
    tables, wanted = exported.with_name(f"{exported.name}-{len(keys)}-lance"), {key for _, key, _ in keys}
    shutil.copytree(exported / "meta", tables / "meta")
    info = json.loads((file := tables / "meta/info.json").read_text())
    info["features"] = {key: each for key, each in info["features"].items() if key in {*wanted, *_INDICES}}
    file.write_text(json.dumps(info))
    bench.process(
        [lance.python, "-m", "lerobot_lancedb.convert", "--root", exported, "--out", tables], lance.variables
    )
    return tables


def uploaded(folder: Path) -> str:
    if not (place := locate(f"s3://lakes/{folder.name}")).exists():
        files = [file for file in folder.rglob("*") if file.is_file()]
        place.each(lambda file: (place / str(file.relative_to(folder))).write(file.read_bytes()), files)
    return place.url
