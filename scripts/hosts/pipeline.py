"""Runs on the host "storage", beside the S3 server: starts the cluster on the others, and checks its work."""

import os
import sys
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import s3fs
from distributed import Client
from link import SlowLink
from network import ADDRESSES, ip

from tabero_lake import Lake, write_sample
from tests.recorders import read_demos
from tests.resilience.servers import LOOPBACK, running, seaweedfs

BEGUN = time.monotonic()
ROUND_TRIP = 0.02
SCHEDULER = f"tcp://{ADDRESSES['scheduler']}:8786"
# The scheduler would otherwise wait five minutes for a silent worker.
IMPATIENT = {"DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL": "10s", "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "15s"}


def check(holds: bool, what: str) -> None:
    print(f"{'ok    ' if holds else 'FAILED'} {time.monotonic() - BEGUN:3.0f} s  {what}", flush=True)
    if not holds:
        sys.exit(1)


def start(stack: ExitStack, prefix: str, folder: Path, host: str, *arguments: str) -> None:
    """The host gets an empty disk in place of the folder that holds the recordings and the server's data."""
    own_disk = ["sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', folder]
    listening = ["--host", ADDRESSES[host], "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    command = [
        "ip",
        "netns",
        "exec",
        prefix + host,
        *own_disk,
        sys.executable,
        "-m",
        "dask",
        *arguments,
        *listening,
    ]
    environment = os.environ | IMPATIENT | {"TMPDIR": str(folder)}
    stack.enter_context(running(command, folder / f"{host}.log", env=environment))


def squeeze(episode):
    return {"peak": episode["signal.squeeze"].max(), "squeeze": episode["signal.squeeze"]}


def pipeline(lake: Lake, exports: str) -> None:
    lake.safety(threshold_max=9, threshold_rms=9)
    lake.audit()
    lake.select().map(squeeze, store=True)
    lake.build_graph()
    lake.export_lerobot("soft", f"{exports}/lerobot")
    lake.export_rlds("soft", f"{exports}/rlds")


def check_values(
    lake: Lake, local: Lake, files: list[Path], bucket: s3fs.S3FileSystem, exports: Path
) -> None:
    demos = [demo for file in files for demo in read_demos(file).values()]
    stored = lake["soft"].dataset().load()
    paths = [path for path in demos[0].arrays if path == "actions" or path.startswith("obs/")]
    recorded = {
        path.replace("/", "."): np.concatenate([demo.arrays[path] for demo in demos]) for path in paths
    }
    same = all(np.array_equal(stored[name], values, equal_nan=True) for name, values in recorded.items())
    check(
        same and lake.verify().problems == (),
        f"all {len(demos)} demos equal the recordings, and verify is clean",
    )

    columns = ["num_frames", "video_status", "safe", "audit_findings", "peak"]
    pd.testing.assert_frame_equal(lake.episodes()[columns], local.episodes()[columns])
    check(
        lake.graph().summary == local.graph().summary,
        "results and graph equal those of one process on a disk",
    )

    data = [
        file for file in exports.rglob("*") if file.suffix in (".parquet", ".mp4") or "tfrecord" in file.name
    ]
    names = [file.relative_to(exports) for file in data]
    odd = [
        str(name)
        for name in names
        if bucket.cat_file(f"lakes/exports/{name}") != (exports / name).read_bytes()
    ]
    check(
        len(data) > 2 and not odd,
        f"so do the {len(data)} data files of the exports, byte for byte" + f": not {odd}" * bool(odd),
    )


def check_overlap(lake: Lake, link: SlowLink) -> None:
    names = ["actions", "obs.eef_pose", "obs.gripper_marker_motion"]
    dataset, windows = lake["soft"].dataset(), lake["soft"].windows(names, 4)
    reads = {
        "a Dataset on 16 threads": lambda: dataset.load(num_workers=16),
        "a batch of windows": lambda: windows[list(range(0, len(windows), 20))],
    }
    for what, read in reads.items():
        link.requests = link.most_at_once = 0
        begun = time.perf_counter()
        read()
        took = time.perf_counter() - begun
        check(
            link.most_at_once > 1,
            f"reading {what} overlaps: {link.requests} requests, up to {link.most_at_once} at once, in {took:.2f} s; "
            f"one by one, the link alone would take {link.requests * ROUND_TRIP:.2f} s",
        )


def main(prefix: str, folder: Path, weed: str) -> None:
    warnings.simplefilter("ignore")
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        del os.environ[name]
    (folder / "server").mkdir()
    with ExitStack() as stack:
        start(stack, prefix, folder, "scheduler", "scheduler", "--port", "8786")
        os.environ |= stack.enter_context(seaweedfs(weed, folder / "server"))
        direct = os.environ["AWS_ENDPOINT_URL"]
        link = SlowLink(ADDRESSES["storage"], (LOOPBACK, urlsplit(direct).port), ROUND_TRIP)
        os.environ["AWS_ENDPOINT_URL"] = link.url
        for host in ("steady", "lost"):
            start(
                stack,
                prefix,
                folder,
                host,
                "worker",
                SCHEDULER,
                "--name",
                host,
                "--nthreads",
                "1",
                "--no-nanny",
            )

        os.environ["AWS_ENDPOINT_URL"] = direct
        files = write_sample(
            folder / "recordings", tasks=2, demos=2, frames=(20, 30), image_size=64, workers=1
        )
        bucket = s3fs.S3FileSystem(endpoint_url=direct, use_listings_cache=False)
        bucket.mkdir("lakes")
        bucket.put(str(folder / "recordings"), "lakes/recordings", recursive=True)
        local = Lake(folder / "local", workers=1)
        # From the same place, since exports name their sources.
        local.ingest("s3://lakes/recordings", "soft")
        pipeline(local, str(folder / "exports"))

        os.environ["AWS_ENDPOINT_URL"] = link.url
        client = Client(SCHEDULER, timeout=30)
        stack.callback(client.close)
        client.wait_for_workers(2, timeout=30)
        check(
            not any(client.run(os.path.exists, files[0]).values()),
            "two workers, who share no data on disk with us",
        )

        cut = []

        def cut_at_first_shard(sender: str, line: str) -> None:
            if not cut and sender == ADDRESSES["lost"] and line.startswith("PUT") and "/data.zarr/" in line:
                cut.append(line)
                ip("-n", f"{prefix}switch", "link", "set", "lost", "down")

        link.watch = cut_at_first_shard
        lake = Lake("s3://lakes/root")
        lake.ingest("s3://lakes/recordings", "soft")
        check(
            bool(cut) and len(client.nthreads()) == 1,
            "ingest ended though a worker was cut off as it wrote a shard",
        )
        # Whatever that worker still had to write may now arrive, after the commit.
        ip("-n", f"{prefix}switch", "link", "set", "lost", "up")
        pipeline(lake, "s3://lakes/exports")
        lake.gc(older_than=0)
        client.close()
        lake = Lake(lake.root, workers=1)
        check_values(lake, local, files, bucket, folder / "exports")
        check_overlap(lake, link)
    print("Nothing was lost.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
