"""Training windows and a full scan of marker motion, against h5py on the source files."""

from contextlib import ExitStack

import h5py
import numpy as np
from harness import Bench, Run

from tabero_lake import Lake

FIELD, PATH, LENGTH, BATCH = "obs.gripper_marker_motion", "obs/gripper_marker_motion", 16, 256


def run(bench: Bench) -> None:
    soft = Lake(bench.lake())["soft"]
    table = soft.episodes()
    windows = soft.windows([FIELD], LENGTH)
    indices = np.random.default_rng(0).integers(len(windows), size=(2 if bench.small else 16, BATCH))
    with ExitStack() as stack:
        files = {path: stack.enter_context(h5py.File(path)) for path in table["source_file"].unique()}
        demos = [(files[row.source_file], f"data/{row.source_demo}/{PATH}") for row in table.itertuples()]
        places = [[windows.locate(index) for index in batch] for batch in indices]

        def from_hdf5(episode: int, first: int) -> np.ndarray:
            file, path = demos[episode]
            return file[path][first : first + LENGTH]

        def per_window(read) -> Run:
            """Batches are dropped as they come, as in training; the last is kept for comparison."""

            def consume():
                for batch in read():
                    last = batch
                return last

            timed = bench.call(consume)
            return Run(timed.seconds / indices.size, result=timed.result)

        batched, single, baseline = bench.alternate(
            lambda: per_window(lambda: (windows[batch][FIELD] for batch in indices)),
            lambda: per_window(lambda: ([windows[index][FIELD] for index in batch] for batch in indices)),
            lambda: per_window(lambda: ([from_hdf5(*place) for place in batch] for batch in places)),
        )
        bench.agree(
            all(np.array_equal(each.result, baseline.result) for each in (batched, single)), "windows"
        )
        bench.faster(f"A window, in batches of {BATCH}, against h5py", batched, baseline, 8)
        bench.faster("A window, one at a time, against h5py", single, baseline, 2)

        ours, loop = bench.alternate(
            lambda: bench.call(lambda: soft.dataset()[FIELD].max("frame").to_numpy()),
            lambda: bench.call(lambda: np.max([file[path][()].max(axis=0) for file, path in demos], axis=0)),
        )
        bench.agree(np.array_equal(ours.result, loop.result), "the maximum of marker motion")
        bench.faster("Maximum over all marker motion, against an h5py loop", ours, loop, 2)
