"""A lake of format version 3, written once by make_format_3.py, opens whole with known values."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabero_lake import Lake
from tests.ingest.oracle import catalog
from tests.recorders import write_generic
from tests.store.make_format_3 import demo
from tests.store.test_upgrade import format_of

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
TAKES = {"arm": [0, 2, 3, 4], "v1": [4, 3, 2, 0]}


@pytest.fixture
def frozen(tmp_path):
    return Lake(shutil.copytree(Path(__file__).with_name("format_3"), tmp_path / "root"), workers=1)


def firsts(takes):
    return [100 * take + frame**2 for take in takes for frame in range(take + 4)]


def assert_whole(lake, name, takes):
    table = catalog(lake)[f"{name}.episodes"].read()
    pd.testing.assert_frame_equal(table, lake.episodes(name))
    assert (table["take"].tolist(), table["note"].dropna().tolist()) == (takes, ["数一数"])
    for entry in (name, f"{name}.direct"):
        assert catalog(lake)[entry].read()["actions"][:, 0].values.tolist() == firsts(takes)
    for take, episode in zip(takes[:4], lake.select(name), strict=False):
        squares = np.arange(take + 4) ** 2
        assert episode.row["peak"] == 100 * take + squares[-1]
        assert episode["derived.running"].tolist() == squares.cumsum().tolist()
        assert episode["signal.joints"][0, 0] == (100 if take == 3 else 50) * take


def test_it_opens_whole(frozen):
    for name, takes in TAKES.items():
        assert_whole(frozen, name, takes)
    assert frozen.episodes("v1")["split"].tolist() == ["train", "train", "val", "val"]
    assert frozen.episodes("grasps")["frames"].tolist() == [4]
    assert catalog(frozen)["grasps"].read()["actions"][:, 0].values.tolist() == [201, 204, 209, 216]
    assert catalog(frozen)["arm.history"].read()["label"].tolist() == ["note", "range_grasp", "keep"]
    assert frozen.verify().problems == ()


def test_it_can_be_added_to_and_remembers_its_drop_and_its_splits(frozen, tmp_path):
    frozen.ingest(
        write_generic(tmp_path / "b.hdf5", [demo(take) for take in (1, 2, 5)]), "arm", fps=10, task="count"
    )
    later = frozen.select("arm").freeze("v2", splits={"train": 0.5, "val": 0.5})
    frozen.gc(older_than=0)
    assert_whole(frozen, "arm", [*TAKES["arm"], 5])
    assert_whole(frozen, "v1", TAKES["v1"])
    assert later.episodes()["split"].tolist()[:4] == ["val", "val", "train", "train"]
    assert frozen.verify().problems == ()


def test_the_repositorys_sample_lake_is_of_this_format_and_sound():
    root = Path(__file__).parents[2]
    lake = Lake(root, workers=1)
    assert (format_of(root), lake.verify().problems) == (3, ())
    pd.testing.assert_frame_equal(catalog(lake)["sample.episodes"].read(), lake.episodes("sample"))
