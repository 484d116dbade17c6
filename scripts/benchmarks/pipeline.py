"""`run` on demos of full length with their four full-size videos: at two sizes, and on a cluster with a root on S3."""

import json
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

from harness import MIB, Bench, Run, duration
from scale import ten_variants

from tabero_lake import Lake, write_sample
from tabero_lake.runtime import location
from tabero_lake.store.checksums import digest

WORKERS = 3
# They name the lake's version, or the time.
DATED = (".json", ".npz", ".md")


def run(bench: Bench) -> None:
    size = (
        {"demos": 1, "frames": (20, 30), "image_size": 64}
        if bench.small
        else {"demos": 10, "frames": (300, 460)}
    )
    few = bench.generated("whole", partial(write_sample, tasks=2, **size))
    many = bench.generated("whole-tenfold", partial(ten_variants, few))
    small = pipeline(bench, few, root := bench.scratch("few"), exports := bench.scratch("few-exports"))
    if weed := os.environ.get("TABERO_LAKE_WEED") or shutil.which("weed"):
        on_a_cluster(bench, weed, few, root, exports)
    else:
        bench.row("On a cluster and S3", "skipped, for want of SeaweedFS")
    large = pipeline(bench, many, bench.scratch("many"), bench.scratch("many-exports"))
    demos, frames = (
        [each.result["ingest"][key] for each in (large, small)] for key in ("episodes", "frames")
    )
    bench.agree(frames[0] == 10 * frames[1], "the number of frames")
    bench.within(f"{demos[0]} demos of {frames[0]:,} frames, against {demos[1]}", large, small, 11)
    measured = f"{large.peak / MIB:.0f} MiB against {small.peak / MIB:.0f}"
    bench.row("Their memory", measured, "the same, within a tenth", large.peak <= 1.1 * small.peak)


def pipeline(bench: Bench, recordings: Path, root: object, exports: Path, *options: object) -> Run:
    given = ("--name", "soft", "--thresholds", "softvtbench-v1", "--exports", exports, "--json", *options)
    done = bench.command("run", recordings, "--out", root, *given)
    report = json.loads(done.result)
    bench.agree(not report["skipped"], f"the steps, since {report['skipped']} were skipped")
    return Run(done.seconds, done.peak, report)


def on_a_cluster(bench: Bench, weed: str, recordings: Path, local_root: Path, local_exports: Path) -> None:
    """One worker is killed while it writes the RLDS export, which is the longest step."""
    sys.path.append(str(Path(__file__).parents[2]))
    from distributed import Client

    from tests.resilience.servers import dask_scheduler, dask_worker, seaweedfs

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.dict(os.environ, stack.enter_context(seaweedfs(weed, folder))))
        (root := location.locate("s3://lakes/pipeline"))._call("mkdir", "lakes")
        file = stack.enter_context(dask_scheduler(folder))
        workers = {
            f"w{number}": stack.enter_context(dask_worker(file, f"w{number}")) for number in range(WORKERS)
        }
        watcher = stack.enter_context(Client(scheduler_file=file, set_as_default=False))
        watcher.wait_for_workers(WORKERS)
        exports, killed = bench.scratch("cluster-exports"), None
        job = stack.enter_context(ThreadPoolExecutor(1)).submit(
            pipeline, bench, recordings, root.url, exports, "--scheduler-file", file
        )
        while not (killed or job.done()):
            time.sleep(0.05)
            busy = [address for address, tasks in watcher.processing().items() if tasks]
            if busy and any((exports / "rlds").rglob("*tfrecord*")):
                killed = watcher.scheduler_info(-1)["workers"][busy[0]]["name"]
                workers[killed].kill()
        done = job.result()
        bench.agree(bool(killed) or bench.small, "no worker was busy when one was to be killed")
        bench.agree(Lake(root.url, workers=1).verify(sources=True).ok, "the lake on S3 and its recordings")
        peaks = (Lake(each).episodes()["d_peak"].tolist() for each in (root.url, local_root))
        bench.agree(next(peaks) == next(peaks), "the peaks")
    bench.agree((found := digests(exports)) == digests(local_exports), "the exported files")
    measured = f"{duration(done.seconds)}; {len(found)} exported files are those of the local run"
    bench.row(f"On S3 and {WORKERS} workers of `distributed`, one of them killed", measured)


def digests(folder: Path) -> dict[Path, str]:
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix not in DATED)
    return {file.relative_to(folder): digest(file.read_bytes()) for file in files}
