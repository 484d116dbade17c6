"""A lake of format version 2, written once by make_format_2.py, opens whole with known values."""

import shutil
from pathlib import Path

import intake
import numpy as np
import pytest

from tabero_lake import Lake
from tests.recorders import write_generic
from tests.store.make_format_2_views import demo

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
    lake.gc(older_than=0)
    assert lake["arm"].dataset()["actions"][:, 0].values.tolist() == [*FIRSTS, 50]
    assert_the_set_is_whole(lake)
    assert lake.verify().problems == ()


@pytest.fixture
def viewed(tmp_path):
    return Lake(shutil.copytree(Path(__file__).with_name("format_2_views"), tmp_path / "views"), workers=1)


def assert_the_views_are_whole(lake):
    assert [episode.recorded_frames.tolist() for episode in lake.select("slow")] == [[2, 4, 6, 8]]
    assert [episode.recorded_frames.tolist() for episode in lake.select("trimmed")] == [[*range(2, 10)]] * 3
    assert lake.select("slow")[0]["signal.action"][:, 1].tolist() == [3, 5, 7, 9]
    assert lake.select("slow")[0]["derived.sum"].tolist() == [4, 8, 12, 16]
    assert [episode.num_frames for episode in lake.select("whole")] == [12] * 3
    sample = lake.select("grasps").samples({"signal.joints": [-1, 0]})[0]
    assert (sample["signal.joints"][:, 1].tolist(), sample["recorded_frame"]) == ([4, 4], 4)
    assert lake.episodes("trimmed")["safe"].tolist() == [True, True, False]


def test_its_views_named_signals_results_and_caches_hold(viewed, tmp_path):
    assert_the_views_are_whole(viewed)
    assert viewed.cache(image_size=8).built == 0
    viewed.ingest(write_generic(tmp_path / "new.hdf5", [demo(3)]), "arm", fps=10, task="count")
    assert viewed.episodes("arm")["audit_errors"].notna().tolist() == [True, True, True, False]
    assert viewed.safety().table["safe"].tolist() == [True, True, False, False]
    assert viewed.select("arm")[2]["derived.sum"][0] == 6 and viewed.cache(image_size=8).built == 1
    # What they read was not noted, so any correction makes them stale.
    viewed.name_signals(viewed.select("arm")[:1], {"extra": "obs.dent"})
    assert ["derived.sum" in episode for episode in viewed.select("arm")] == [False, True, True, False]
    viewed.gc(older_than=0)
    assert_the_views_are_whole(viewed)
    assert viewed.verify().ok
