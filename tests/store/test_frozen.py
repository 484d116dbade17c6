"""A lake of format version 1, written once and never regenerated, opens whole with known values."""

import shutil
from pathlib import Path

import intake
import numpy as np
import pytest

from tabero_lake import Lake
from tests.recorders import frame_number, write_generic


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "root")


def test_stock_readers_find_the_known_values(root):
    catalog = intake.open_catalog(str(root / "catalog.yaml"))
    assert sorted(catalog) == [
        *(
            "episodes",
            "graph.edges",
            "graph.nodes",
            "odd",
            "odd.episodes",
            "soft",
            "soft.audit",
            "soft.episodes",
        ),
        "soft.safety",
    ]
    odd = catalog["odd"].read()
    np.testing.assert_array_equal(odd["actions"], [[0, 1], [2, 3], [4, 5], [10, 11], [12, 13]])
    np.testing.assert_array_equal(odd["extra"], [[0.5, 1.5, 2.5, 3.5], [np.nan] * 4])
    assert (odd["frame_start"].values.tolist(), odd["note"].values.tolist()) == ([0, 3], ["把它拿起来", ""])
    assert (
        catalog["soft"].read()["obs.gripper_marker_motion"].sel(finger="left", uv="v").values[5, 1, 0]
        == 5 * 8 + 3
    )
    assert list(catalog["soft.safety"].read()["safe"]) == [True, False]
    assert list(catalog["episodes"].read()["num_frames"]) == [3, 2, 6, 7]
    np.testing.assert_array_equal(catalog["graph.nodes"].read()["q"][:, 0], [0, 0.625, 0, 0.625])


def test_the_lake_opens_it_whole(root):
    lake = Lake(root, workers=1)
    assert lake.verify().problems == ()
    odd = lake["odd"]
    assert (odd.version, len(lake.collection("odd", version=1))) == (3, 1)
    assert [odd.episode(index)["actions"].dtype for index in (0, 1)] == ["float32", "int16"]
    assert "extra" not in odd.episode(1)
    np.testing.assert_array_equal(odd.episode(1)["long"], np.arange(40_000) % 7)
    assert odd.attrs(0)[""]["raw"] == b"caf\xe9"
    assert odd.file_arrays(0)["/mask/train"].tolist() == [b"demo_0"]
    assert lake.signals("odd").set_index("signal")["binding"]["joints"] == "actions"
    assert [frame_number(frame) for frame in lake["soft"].episode(1)["video.agentview_rgb"].values] == list(
        range(7)
    )
    assert list(lake.episodes(where="safe_success and audit_errors = 0")["source_demo"]) == ["demo_0"]
    assert lake.graph().summary["nodes"] == 4


def test_it_can_be_added_to(root, tmp_path):
    lake = Lake(root, workers=1)
    lake.ingest(write_generic(tmp_path / "new.hdf5", [{"actions": np.float32([[20, 21]])}]), "odd")
    lake.gc(older_than=0)
    assert lake["odd"].dataset()["actions"][:, 0].values.tolist() == [0, 2, 4, 10, 12, 20]
    assert lake.verify().problems == ()
