"""The LeRobot export against LeRobot's own writer, and `windows` against `LeRobotDataset`.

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
READERS = Path(os.environ.get("TABERO_LAKE_READERS", CHECKOUT / ".cache/readers"))
OFFLINE = dict(line.split("=") for line in (SCRIPTS / "offline.env").read_text().split())
WINDOW_FIELDS = {"obs.gripper_marker_motion": "marker_motion", "obs.eef_pose": "state", "actions": "action"}
LENGTH, BATCH = 16, 256


def run(bench: Bench) -> None:
    need_readers(bench, "lerobot3")
    compare_windows(bench, compare_writers(bench, "without images", bench.lake(), bench.recordings(), 20, 15))

    recordings, root = camera_recordings(bench), camera_lake(bench)
    compare_writers(bench, "with cameras", root, recordings, 2, None)
    lake, names = Lake(root, workers=1), ["soft", *(f"copy{n}" for n in range(1 if bench.small else 9))]
    for name in names[1:]:
        lake.ingest(recordings, name=name)
    for kind in ("lerobot", "rlds"):
        for chosen in (names[:1], names):
            work = f"export {kind}, {len(chosen) * len(lake['soft'])} episodes with cameras"
            bench.memory(
                work, bench.command("export", kind, *chosen, "--root", root, "--out", bench.scratch("out"))
            )


def need_readers(bench: Bench, *readers: str) -> None:
    """Builds the environments, unless these are as their pins say."""
    for reader in readers:
        built = READERS / reader / "built-from"
        if not built.exists() or built.read_bytes() != (SCRIPTS / f"{reader}.txt").read_bytes():
            bench.process([CHECKOUT / "scripts/check-readers", "--setup"])


def camera_recordings(bench: Bench) -> Path:
    size = {"demos": 20, "frames": (100, 140)}
    if bench.small:
        size = {"demos": 2, "frames": (20, 30), "image_size": 64}
    return bench.generated("cameras", partial(write_sample, tasks=1, **size))


def camera_lake(bench: Bench) -> Path:
    Lake(root := bench.scratch("camera-lake"), workers=1).ingest(camera_recordings(bench), "soft")
    return root


def exported(bench: Bench, kind: str, root: Path) -> Run:
    """Seconds for each frame. The export goes to the scratch folder `kind`."""
    done = bench.command("export", kind, "soft", "--root", root, "--out", bench.scratch(kind), "--json")
    return Run(done.seconds / json.loads(done.result)["frames"], done.peak)


def compare_writers(
    bench: Bench, workload: str, root: Path, recordings: Path, demos: int, at_least: float | None
) -> Path:
    """Returns our export."""
    ours, own, demos = bench.scratch("lerobot"), bench.scratch("own"), 1 if bench.small else demos

    def own_writer() -> Run:
        return baseline(
            bench, "lerobot3", "time_lerobot.py", "write", recordings, demos, bench.scratch("own")
        )

    runs = bench.alternate(partial(exported, bench, "lerobot", root), own_writer)
    for key in ("observation.state", "action", "observation.tactile.marker_motion"):
        theirs = numbers(own, key)
        bench.agree(np.array_equal(numbers(ours, key, len(theirs)).ravel(), theirs.ravel()), key)
    report(bench, f"export lerobot {workload}; LeRobot's writer on {demos} demos", *runs, at_least)
    return ours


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
    done = bench.process(
        [READERS / reader / "bin/python", SCRIPTS / script, *arguments],
        OFFLINE | {"HF_HOME": str(bench.scratch("huggingface"))},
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
