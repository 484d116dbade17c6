"""Wrote tests/store/format_2_runs, once, at commit cc21a5c: python -m tests.store.make_format_2_runs NEW_FOLDER."""

import sys
from pathlib import Path

import numpy as np

from tabero_lake import Lake
from tests.recorders import Demo, write_generic
from tests.store import make_format_2

SIGNALS = {"joints": "obs.q", "action": "actions:joint_positions"}


def make(root, _):
    """Run it where /recordings may be made."""
    lake, recordings = Lake(root, workers=1), Path("/recordings")
    paths = [np.float32(np.c_[np.arange(12), np.full(12, number)]) for number in range(3)]
    file = write_generic(
        recordings / "a.hdf5", [Demo({"obs/q": q, "actions": q}, {"success": True}) for q in paths]
    )
    lake.ingest(file, "arm", fps=10, task="count", signals=SIGNALS)
    lake.select("arm")[:2].freeze("early")
    lake.build_graph("arm")
    (recordings / "touch.csv").write_text("task,episode,success,d_peak\n0,0,1,0.5\n0,1,0,1.5\n")
    lake.rollouts(recordings / "touch.csv", "touch")
    lake.gc()


if __name__ == "__main__":
    make_format_2.make = make
    make_format_2.main(sys.argv[1])
