"""Other people's files, against the plain readers of their containers."""

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr

from tabero_lake.sources.opening import open_container
from tests.formats.checks import fields_of
from tests.ingest.oracle import assert_same, assert_verified
from tests.recorders import read_video

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")]


@pytest.mark.parametrize(
    ("name", "size", "task"),
    [
        ("groot_v2.0", (5, 2096), "pick the pear from"),
        ("groot_joined_v3.0", (3, 246), "pick the pear from"),
        ("rebot_v3.0", (1, 871), "pick and place"),
    ],
)
def test_lerobot(lake, datasets, name, size, task):
    folder = datasets / "lerobot" / name

    report = lake.ingest(folder, "rec")

    assert (report.episodes, report.frames) == size
    episodes = list(lake.select("rec"))
    assert episodes[0].row["language"].startswith(task)
    rows = [row for file in sorted(folder.glob("data/*/*")) for row in pq.read_table(file).to_pylist()]
    found = list(map(fields_of, episodes))
    for column in rows[0]:
        assert [row for each in found for row in each[column].tolist()] == [row[column] for row in rows]
    if "joined" in name:
        pictures = np.concatenate([episode["signal.camera.ego_view"] for episode in episodes])
        assert_same(pictures, read_video(next(folder.rglob("*.mp4"))))
    assert_verified(lake)


def test_rlds(lake, datasets):
    report = lake.ingest(datasets / "rlds" / "bridge_dataset", "rec")

    assert (report.episodes, report.frames) == (50, 500)
    assert lake.episodes()["source_split"].tolist() == ["train"] * 25 + ["val"] * 25
    episode = lake.select("rec")[0]
    assert episode["is_first"].tolist() == [True] + [False] * 9
    assert episode["signal.camera.image_0"].std() > 20 and not episode["signal.camera.image_3"].any()


def test_push_t(datasets):
    """Through the container alone, as its pictures are 680 MB."""
    path = datasets / "zarr" / "pusht.zarr"
    buffer = zarr.open_group(path, mode="r")
    start, stop = buffer["meta/episode_ends"][-2:]

    with open_container(str(path)) as container:
        assert sum(container.tree(demo).frames for demo in container.demos) == 24_644
        for name, array in buffer["data"].arrays():
            assert_same(container.read("episode_150", name), array[start:stop])


def test_maniskill(lake, datasets):
    folder = datasets / "maniskill" / "pick_cube"

    lake.ingest(folder, "rec")

    assert lake.episodes()["success"].tolist() == [False, False]
    with h5py.File(folder / "trajectory.h5") as file:
        # A state observation begins with the joint positions.
        assert_same(lake.select("rec")[1]["signal.joints"], file["traj_1/obs"][:-1, :7])
    assert_verified(lake)
