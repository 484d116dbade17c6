"""Wrote tests/store/format_2_views, once, at commit cc21a5c: python -m tests.store.make_format_2_views NEW_FOLDER."""

import sys

import numpy as np

from tabero_lake import Lake
from tests.recorders import Demo, write_generic
from tests.store import make_format_2


def demo(number):
    """Twelve frames, of which the first three and the last three are idle."""
    q = np.clip(np.arange(12, dtype="f4"), 2, 9)[:, None] + np.float32([number, 0])
    eye = np.full((12, 8, 8, 3), 40 * number, "u1")
    arrays = {"obs/q": q, "actions": q, "obs/eye": eye, "obs/dent": np.full(12, number, "f4")}
    return Demo(arrays, {"success": True, "recorded_fps": 30} if number else {"success": True})


def make(root, recordings):
    lake = Lake(root, workers=1)
    signals = {
        "joints": "obs.q",
        "action": "actions:joint_positions",
        "fem_max": "obs.dent",
        "fem_rms": "obs.dent",
    }
    file = write_generic(recordings / "a.hdf5", [demo(0), demo(1), demo(2)])
    lake.ingest(file, "arm", fps=10, task="count", signals=signals)
    lake.safety(threshold_max=1.5, threshold_rms=1.5)
    lake.audit()
    lake.select().map(lambda episode: {"sum": episode["obs.q"].sum(axis=1)}, store=True)
    lake.cache(image_size=8)
    lake.annotate("arm", range_grasp=(4, 8))
    lake.select()[:1].during("grasp").freeze("grasps")
    lake.select().trim_idle().freeze("trimmed")
    lake.select()[:1].trim_idle().resample(5).freeze("slow")
    lake.select().freeze("whole")
    lake.gc()


if __name__ == "__main__":
    make_format_2.make = make
    make_format_2.main(sys.argv[1])
