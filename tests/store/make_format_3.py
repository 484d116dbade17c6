"""Wrote tests/store/format_3, once: python -m tests.store.make_format_3 NEW_FOLDER. Never write over that lake."""

import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

from tabero_lake import Lake
from tabero_lake.store import episode_table, records
from tabero_lake.store.groups import GroupWriter
from tests.recorders import Demo, write_generic

RECORDINGS = Path("/recordings")


def demo(number):
    """Demo n has n + 4 frames. Its actions start at 100 n, and grow by the square of the frame."""
    actions = np.float32(np.arange(number + 4)[:, None] ** 2 + [100 * number, 0])
    return Demo({"actions": actions, "obs/q": actions / 2}, {"take": number})


def running(episode):
    return {"peak": float(episode["actions"].max()), "running": episode["actions"][:, 1].cumsum()}


def make(root, recordings):
    lake, file = Lake(root, workers=1), recordings / "a.hdf5"
    lake.ingest(write_generic(file, [demo(number) for number in range(4)]), "arm", fps=10, task="count")
    lake.annotate("arm", where="take = 2", note="数一数", range_grasp=(1, 5))
    lake.drop("arm", where="take = 1")
    lake.ingest(write_generic(file, [demo(number) for number in (2, 1, 4, 3)]), "arm")
    lake.name_signals("arm", {"joints": "obs.q"})
    lake.name_signals(lake.select("arm", "take = 3"), {"joints": "obs.q:scale=2"})
    lake.select("arm").map(running, store=True)
    lake.select("arm")[::-1].freeze("v1", splits={"train": 0.5, "val": 0.5}, note="frozen")
    lake.select("arm").during("grasp").freeze("grasps").map(
        lambda episode: {"frames": episode.num_frames}, store=True
    )
    lake.gc(older_than=0)
    lake.annotate("arm", where="take = 0", keep=False)


def main(target):
    """With tables in parts, and with shards where they lie, as on S3. Run it where /recordings may be made."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(episode_table, "PART_ROWS", 3),
        mock.patch.object(records, "PART_ROWS", 3),
        mock.patch.object(GroupWriter, "_link"),
    ):
        make(Path(folder, "root"), RECORDINGS)
        shutil.copytree(
            Path(folder, "root"), target, ignore=shutil.ignore_patterns("_lock", "_jobs", "_seen")
        )


if __name__ == "__main__":
    main(sys.argv[1])
