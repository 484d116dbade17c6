"""The exports against LeRobot's and TFDS's own writers, and `windows` against `LeRobotDataset`.

Ours are whole processes, start-up included, on all episodes. A baseline runs in one process, as its library
does, on the first episodes only, and is timed without its imports or the reading of its input.
With cameras, each side decodes the same videos within its time.
"""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from harness import Bench, Run

from tabero_lake import Lake, write_sample

CHECKOUT = Path(__file__).parents[2]
SCRIPTS = CHECKOUT / "scripts/readers"
WINDOW_FIELDS = {"obs.gripper_marker_motion": "marker_motion", "obs.eef_pose": "state", "actions": "action"}
LENGTH, BATCH = 16, 256


def run(bench: Bench) -> None:
    bench.process([CHECKOUT / "scripts/check-readers", "--setup"])
    export = compare_writers(bench, "without images", bench.lake(), bench.recordings(), (20, 100), (15, 4))
    compare_windows(bench, export)

    size = {"demos": 20, "frames": (100, 140)}
    if bench.small:
        size = {"demos": 2, "frames": (20, 30), "image_size": 64}
    recordings = bench.generated("cameras", partial(write_sample, tasks=1, **size))
    root = bench.scratch("camera-lake")
    names = ["soft", *(f"copy{number}" for number in range(1 if bench.small else 9))]
    for name in names:
        Lake(root, workers=1).ingest(recordings, name=name)
    compare_writers(bench, "with cameras", root, recordings, (2, 4), (None, 1.5))
    for kind in ("lerobot", "rlds"):
        for chosen in (names[:1], names):
            work = f"export {kind}, {len(chosen) * size['demos']} episodes with cameras"
            bench.memory(
                work, bench.command("export", kind, *chosen, "--root", root, "--out", bench.scratch("out"))
            )


def compare_writers(bench, workload, root, recordings, subsets, targets) -> Path:
    """`subsets` and `targets` are for LeRobot and then TFDS. Returns our LeRobot export."""
    lerobot, rlds = bench.scratch("lerobot"), bench.scratch("rlds")
    first, second = (1, 1) if bench.small else subsets

    def ours(kind):
        done = bench.command("export", kind, "soft", "--root", root, "--out", bench.scratch(kind), "--json")
        return Run(done.seconds / json.loads(done.result)["frames"], done.peak)

    def own_lerobot():
        return baseline(
            bench, "lerobot3", "time_lerobot.py", "write", recordings, first, bench.scratch("own")
        )

    def own_tfds():
        return baseline(
            bench, "tfds", "time_tfds.py", rlds / "soft/1.0.0", recordings, second, bench.scratch("own-rlds")
        )

    own = bench.scratch("own")
    runs = bench.alternate(partial(ours, "lerobot"), own_lerobot, partial(ours, "rlds"), own_tfds)
    for key in ("observation.state", "action", "observation.tactile.marker_motion"):
        theirs = numbers(own, key)
        bench.agree(np.array_equal(numbers(lerobot, key, len(theirs)).ravel(), theirs.ravel()), key)
    report(bench, f"export lerobot {workload}; LeRobot's writer on {first} demos", *runs[:2], targets[0])
    report(bench, f"export rlds {workload}; TFDS's writer on {second} demos", *runs[2:], targets[1])
    return lerobot


def compare_windows(bench: Bench, export: Path) -> None:
    lake = Lake(bench.lake())
    windows = lake["soft"].windows(list(WINDOW_FIELDS), length=LENGTH)
    chosen = np.random.default_rng(0).integers(len(windows), size=(2, 16) if bench.small else (16, BATCH))
    starts = lake.episodes("soft")["frame_start"].to_numpy()
    folder = bench.scratch("windows")
    folder.mkdir()
    np.save(
        folder / "starts.npy", [starts[episode] + first for episode, first in map(windows.locate, chosen[0])]
    )

    def ours(indices):
        def read():
            for index in indices:
                windows[index]

        return Run(bench.call(read).seconds / chosen.size)

    arguments = ("time_lerobot.py", "windows", export, folder / "starts.npy", folder / "found.npz")
    batched, single, theirs = bench.alternate(
        partial(ours, chosen), partial(ours, chosen.ravel()), partial(baseline, bench, "lerobot3", *arguments)
    )
    found, batch = np.load(folder / "found.npz"), windows[chosen[0]]
    for field, name in WINDOW_FIELDS.items():
        bench.agree(np.allclose(batch[field].ravel(), found[name].ravel(), rtol=0, atol=1e-6), field)
    bench.faster(
        f"a window of markers, state and action, in batches of {BATCH}; LeRobotDataset", batched, theirs, 20
    )
    bench.faster("the same, one at a time", single, theirs)


def baseline(bench: Bench, reader: str, script: str, *arguments: object) -> Run:
    """Seconds for each frame or window, as the script itself timed them."""
    readers = Path(os.environ.get("TABERO_LAKE_READERS", CHECKOUT / ".cache/readers"))
    offline = dict(line.split("=") for line in (SCRIPTS / "offline.env").read_text().split())
    done = bench.process(
        [readers / reader / "bin/python", SCRIPTS / script, *arguments],
        offline | {"HF_HOME": str(bench.scratch("huggingface"))},
    )
    timed = json.loads(done.result.splitlines()[-1])
    return Run(timed["seconds"] / timed["count"])


def numbers(dataset: Path, key: str, rows: int | None = None) -> np.ndarray:
    """The first rows of a column of a LeRobot dataset."""
    found = []
    for path in sorted(dataset.glob("data/*/*.parquet")):
        found += pq.read_table(path, columns=[key])[key].to_pylist()
        if rows and len(found) >= rows:
            break
    return np.array(found[:rows], np.float32)


def report(bench: Bench, work: str, ours: Run, theirs: Run, at_least: float | None) -> None:
    ratio = theirs.seconds / ours.seconds
    measured = (
        f"{1 / ours.seconds:,.0f} frames/s against {1 / theirs.seconds:,.0f}, {ratio:.1f} times as fast"
    )
    bench.row(work, measured, f"{at_least:g} times" if at_least else "", ratio >= (at_least or 0), ours.peak)
