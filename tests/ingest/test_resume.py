"""An ingest goes on from what a killed one has finished."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabero_lake import Lake
from tabero_lake.ingest import arrays, scanning
from tabero_lake.sources.hdf5 import Hdf5Container
from tests.ingest.oracle import assert_round_trip, assert_verified, editing
from tests.recorders import write_generic


@pytest.fixture
def killed(lake, folder, tmp_path, monkeypatch):
    """A root as a kill would leave it once two of three shards are written. `lake` is the unbroken run."""
    for number in range(3):
        actions = np.random.default_rng(number).normal(size=(8192, 2))
        write_generic(folder / f"{number}.hdf5", [{"actions": actions}], data_attrs={"day": number})
    run_tasks = arrays.run_tasks
    calls = []

    def snapshotting(tasks):
        calls.append(tasks[0].segments[0].episode_index)
        if len(calls) == 3:
            shutil.copytree(lake.root, tmp_path / "killed")
        return run_tasks(tasks)

    with monkeypatch.context() as patch:
        patch.setattr(arrays, "_RUN_BYTES", 0)
        patch.setattr(arrays, "run_tasks", snapshotting)
        lake.ingest(folder)
    return Lake(tmp_path / "killed", workers=1)


@pytest.fixture
def work(killed, monkeypatch):
    """The scans and the arrays read from here on."""
    done, scan_files, read = {"scans": 0, "arrays": 0}, scanning.scan_files, Hdf5Container.read

    def counted(kind, function, when=lambda *_: True):
        def call(*arguments):
            done[kind] += when(*arguments)
            return function(*arguments)

        return call

    monkeypatch.setattr(scanning, "scan_files", counted("scans", scan_files))
    # A scan may read whole arrays too; the writer asks for rows.
    by_rows = counted("arrays", read, lambda *given: given[3:] == (slice(0, 8192),))
    monkeypatch.setattr(Hdf5Container, "read", by_rows)
    return done


def shards(lake):
    group = Path(lake.root, "lake", "rec", lake.versions("rec")[-1]["id"], "data.zarr")
    return {path.parts[-2:]: path.read_bytes() for path in group.glob("*/*")}


def test_only_the_unfinished_work_is_done_and_the_result_is_the_same(lake, killed, folder, work):
    report = killed.ingest(folder)

    assert work == {"scans": 0, "arrays": 1}
    assert report.counts()["demos"]["ingested"] == 3
    assert shards(killed) == shards(lake)
    pd.testing.assert_frame_equal(killed.episodes(), lake.episodes())
    assert [killed["rec"].attrs(n)["/data"]["day"] for n in range(3)] == [0, 1, 2]
    assert not list(Path(lake.root).rglob("done"))
    assert_verified(killed)


def test_work_that_a_power_cut_spoilt_is_done_again(lake, killed, folder, work):
    for pattern in ("data.zarr/actions/c.*", "attrs/*"):
        min(Path(killed.root).glob(f"lake/rec/*/{pattern}")).write_bytes(b"")

    killed.ingest(folder)

    assert work == {"scans": 1, "arrays": 2}
    assert shards(killed) == shards(lake)


def test_files_that_changed_after_the_kill_are_read_again(killed, folder):
    for path in folder.iterdir():
        with editing(path) as file:
            file["data/demo_0/actions"][0] = 5

    killed.ingest(folder)

    assert_round_trip(killed, "rec")
