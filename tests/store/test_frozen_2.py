"""A lake of format version 2, written once by make_format_2.py, opens whole with known values."""

import shutil
from pathlib import Path

import intake
import numpy as np
import pytest

from tabero_lake import Lake
from tests.recorders import write_generic

FIRSTS = [0, 2, 20, 22, 24, 26, 30, 32, 34, 36, 38]
RUNNING = {0: [0, 2], 1: [10, 22, 36], 2: [20, 42, 66, 92]}


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_2"), tmp_path / "root")


def assert_the_set_is_whole(lake):
    frozen = lake.select("v1")
    assert [episode["derived.running"].tolist() for episode in frozen] == list(RUNNING.values())
    assert [(episode.row["note"], episode.row["sum"], episode.row["split"]) for episode in frozen] == [
        ("first", 6, "train"),
        ("first", 75, "train"),
        (None, 188, "test"),
    ]


def test_stock_readers_find_the_known_values(root):
    catalog = intake.open_catalog(str(root / "catalog.yaml"))
    for name in ("arm", "arm.direct"):
        assert catalog[name].read()["actions"][:, 0].values.tolist() == FIRSTS
    assert list(catalog["episodes"].read()["num_frames"]) == [2, 4, 5]
    assert list(catalog["v1.episodes"].read()["num_frames"]) == [2, 3, 4]
    assert catalog["arm.derived.running"].read()["derived.running"].values[:2].tolist() == RUNNING[0]
    assert set(catalog["arm.labels"].read()["note"].dropna()) == {"first", "second"}


def test_the_lake_opens_it_whole(root):
    lake = Lake(root, workers=1)
    assert (lake.verify().problems, [version["number"] for version in lake.versions("arm")]) == ((), [2, 3])
    now = lake.select("arm")
    assert [(each.row["source_demo"], each.row["note"], each.row["language"]) for each in now] == [
        ("demo_0", "second", "数一数"),
        ("demo_2", None, "count"),
        ("demo_0", None, "count"),
    ]
    assert (now[1]["derived.running"].tolist(), now[2]["rare"].tolist()) == (RUNNING[2], [0, 1, 2, 3, 4])
    assert [episode["actions"][:, 0].tolist() for episode in lake.select("v1").during("grasp")] == [
        [0, 2],
        [10, 12],
    ]
    assert_the_set_is_whole(lake)


def test_it_can_be_added_to_and_gc_spares_its_set(root, tmp_path):
    lake = Lake(root, workers=1)
    lake.ingest(write_generic(tmp_path / "new.hdf5", [{"actions": np.float32([[50, 51]])}]), "arm")
    lake.gc()
    assert lake["arm"].dataset()["actions"][:, 0].values.tolist() == [*FIRSTS, 50]
    assert_the_set_is_whole(lake)
    assert lake.verify().problems == ()
