"""Wrote tests/store/format_2, once: python -m tests.store.make_format_2 NEW_FOLDER. Never write over that lake."""

import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from tabero_lake import Lake
from tabero_lake.store.records import Records
from tabero_lake.store.snapshot import Snapshot
from tests.recorders import Demo, write_generic


def total(episode):
    return {"sum": float(episode["actions"].sum()), "running": episode["actions"][:, 0].cumsum()}


def demo(number, **more):
    """Episode n has n + 2 frames, and its actions count up from 10 n."""
    actions = np.arange(2 * (number + 2), dtype="f4").reshape(-1, 2) + 10 * number
    return Demo({"actions": actions, **more}, {"success": number != 1})


def make(root, recordings):
    lake = Lake(root, workers=1)
    lake.ingest(
        write_generic(recordings / "a.hdf5", [demo(0), demo(1), demo(2)]), "arm", fps=10, task="count"
    )
    lake.select("arm").map(total, store=True)
    lake.annotate("arm", where="episode_index < 2", note="first", range_grasp=(0, 2))
    lake.select("arm").freeze("v1", hold_out="episode_index = 2")
    lake.annotate("arm", where="episode_index = 0", note="second", language="数一数")
    lake.drop("arm", where="episode_index = 1")
    rare = np.arange(5, dtype="i2")
    lake.ingest(write_generic(recordings / "b.hdf5", [demo(3, rare=rare)]), "arm", fps=10, task="count")
    lake.gc(keep=2)


def main(target):
    write = Snapshot.write

    def without_local_paths(snapshot, records, manifest):
        sources = {
            key: replace(source, path=f"/recordings/{Path(source.path).name}")
            for key, source in records.sources.items()
        }
        return write(snapshot, Records(sources, records.episodes), manifest)

    with tempfile.TemporaryDirectory() as folder, mock.patch.object(Snapshot, "write", without_local_paths):
        make(Path(folder, "root"), Path(folder))
        shutil.copytree(
            Path(folder, "root"), target, ignore=shutil.ignore_patterns("_lock", "_jobs", "_seen")
        )


if __name__ == "__main__":
    main(sys.argv[1])
