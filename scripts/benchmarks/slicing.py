"""Small lazy slices, one episode, and a maximum by episode, against h5py with its files open."""

import sys
from contextlib import ExitStack

import h5py
import intake
import numpy as np
from harness import MIB, Bench, Run, duration

from tabero_lake import Lake

FIELD, PATH, LENGTH = "obs.gripper_marker_motion", "obs/gripper_marker_motion", 16
# What is kept of each episode, how, the same as NumPy's axis, and the target.
MAXIMA = (
    ("of all markers", "markers.max(markers.dims[1:]).groupby('episode_index').max()", None, 3),
    ("of each marker", "markers.groupby('episode_index').max()", 0, None),
)


def run(bench: Bench) -> None:
    root = bench.lake()
    soft, catalog = Lake(root)["soft"], intake.open_catalog(str(root / "catalog.yaml"))
    selection, table = soft.select(), soft.episodes()
    rng = np.random.default_rng(0)
    episodes = rng.integers(len(table), size=10 if bench.small else 100)
    firsts = rng.integers(table["num_frames"].to_numpy()[episodes] - LENGTH)
    starts = (table["frame_start"].to_numpy()[episodes] + firsts).tolist()
    frames = [slice(start, start + LENGTH) for start in starts]

    def each(read, places):
        def timed() -> Run:
            read(places[0])
            run = bench.call(lambda: [read(place)[:LENGTH].copy() for place in places])
            return Run(run.seconds / len(places), result=run.result)

        return timed

    def finger_first(markers):
        return each(lambda part: markers.sel(finger="left").isel(frame=part).values, frames)

    def frames_first(markers):
        return each(lambda part: markers.isel(frame=part).sel(finger="left").values, frames)

    def compare(*contenders):
        runs = bench.alternate(*contenders)
        bench.agree(all(np.array_equal(run.result, runs[0].result) for run in runs), "the values read")
        return runs

    with ExitStack() as stack:
        files = {path: stack.enter_context(h5py.File(path)) for path in table["source_file"].unique()}
        demos = [(files[row.source_file], f"data/{row.source_demo}/{PATH}") for row in table.itertuples()]

        def from_hdf5(episode, key=()):
            file, path = demos[episode]
            return file[path][key]

        places = [
            (episode, np.s_[first : first + LENGTH, 0])
            for episode, first in zip(episodes, firsts, strict=True)
        ]
        h5py_slices = each(lambda place: from_hdf5(*place), places)
        for name, markers, at_most in (
            ("chunks=None", soft.dataset(chunks=None)[FIELD], 1),
            ("the catalog's NAME.direct", catalog["soft.direct"].read()[FIELD], 3),
        ):
            baseline, one, other = compare(h5py_slices, finger_first(markers), frames_first(markers))
            bench.within(f"16 frames of a finger, {name}, finger first, against h5py", one, baseline, at_most)
            bench.within(
                f"16 frames of a finger, {name}, frames first, against h5py", other, baseline, at_most
            )
        markers = soft.dataset()[FIELD]
        baseline, one, other = compare(h5py_slices, finger_first(markers), frames_first(markers))
        bench.row(
            "The same with Dask, finger first; frames first",
            f"{duration(one.seconds)}; {duration(other.seconds)}",
        )

        markers = catalog["soft"].read()[FIELD]
        baseline, one, other = compare(h5py_slices, finger_first(markers), frames_first(markers))
        bench.within("The same through the catalog's NAME, finger first, against h5py", one, baseline, 10)
        bench.within("The same through the catalog's NAME, frames first, against h5py", other, baseline, 10)

        positions = episodes.tolist()
        baseline, ours = compare(
            each(from_hdf5, positions), each(lambda place: selection[place][FIELD], positions)
        )
        bench.within("One episode's markers, selection[i][name], against h5py", ours, baseline, 0.5)

        for name, code, axis, target in MAXIMA:
            # A first, small run pays for the imports, which h5py has behind it too.
            eval(code, {"markers": soft.dataset()[FIELD][:LENGTH]}).compute()
            baseline, ours = compare(
                lambda axis=axis: bench.call(
                    lambda: [from_hdf5(place).max(axis) for place in range(len(demos))]
                ),
                lambda code=code: bench.call(lambda: eval(code, {"markers": soft.dataset()[FIELD]}).values),
            )
            bench.faster(
                f"Each episode's maximum {name}, by groupby, against an h5py loop", ours, baseline, target
            )
            script = (
                f"from tabero_lake import Lake; markers = Lake({str(root)!r})['soft'].dataset()[{FIELD!r}]"
            )
            alone = bench.process([sys.executable, "-c", f"{script}; {code}.compute()"])
            bench.memory("The same in a process of its own, with its imports", alone, 500 * MIB)
