"""Demos that resemble each other, or that change after they were dropped, are still told apart."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from tabero_lake import Lake
from tests.ingest.test_content import take, takes
from tests.recorders import Demo, stamped_frames, write_generic, write_tabero, write_video

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")


def delete_the_first(path):
    with h5py.File(path, "a") as file:
        del file["data/demo_0"]
        for number in range(1, len(file["data"]) + 1):
            file.move(f"data/demo_{number}", f"data/demo_{number - 1}")


@pytest.mark.parametrize("dropped", [False, True])
def test_a_renumbered_demo_keeps_its_video_however_often_it_is_ingested(lake, folder, dropped):
    path = write_tabero(folder, lengths=(7, 7, 7), videos=["agentview_rgb"])
    for number, video in enumerate(sorted(folder.rglob("*.mp4"))):
        write_video(video, stamped_frames(7, shade=80 * number))
    lake.ingest(path, "rec")
    if dropped:
        lake.drop("rec", where="episode_index = 0")
    before = [episode["video.agentview_rgb"] for episode in lake.select("rec")]
    delete_the_first(path)

    for _ in range(2):
        lake.ingest(path, "rec")
        np.testing.assert_array_equal([each["video.agentview_rgb"] for each in lake.select("rec")], before)


def test_a_recording_from_the_same_start_is_no_revision(lake, folder):
    def demo(seed, start, frames):
        cube = np.random.default_rng(100 + start).normal(size=3) + 0.5 ** np.arange(frames)[:, None]
        return take(seed, frames) | {"obs/cube": cube}

    lake.ingest(path := write_generic(folder / "a.hdf5", [demo(1 + n, n, 12) for n in range(3)]), "rec")
    lake.annotate("rec", keep=True)
    lake.ingest(write_generic(path, [demo(7 + n, n, frames) for n, frames in enumerate((15, 10, 13))]), "rec")
    assert (takes(lake), takes(lake, "keep")) == ([1, 2, 3, 7, 8, 9], [1, 2, 3])


@pytest.mark.parametrize("dropped", [False, True])
def test_paraphrases_of_one_demo_keep_their_own_labels_and_drops(lake, folder, dropped):
    demos = [
        Demo(take(seed), {"language": words}) for seed, words in ((1, "wrong"), (1, "right"), (2, "other"))
    ]
    lake.ingest(path := write_generic(folder / "a.hdf5", demos), "rec")
    lake.annotate("rec", where="language = 'wrong'", bad=True)
    if dropped:
        lake.drop("rec", where="bad")
    delete_the_first(path)

    lake.ingest([path, write_generic(folder / "b.hdf5", [Demo(take(1), {"language": "third"})])], "rec")

    table = lake.episodes()
    assert table["language"].tolist() == ["wrong", "right", "other", "third"][dropped:]
    assert table["bad"].count() == (not dropped) and takes(lake, "bad AND language != 'wrong'") == []


@pytest.mark.parametrize("files", [1, 3])
def test_a_dropped_demo_stays_out_when_its_file_gains_a_field(lake, folder, files):
    for more in ({}, {"more": np.ones(12)}, {"more": np.zeros(12)}):
        for number, seeds in enumerate(np.split(np.arange(1, 4), files)):
            write_generic(folder / f"{number}.hdf5", [take(seed) | more for seed in seeds])
        lake.ingest(folder, "rec")
        if not more:
            lake.drop("rec", where="episode_index = 1")
        assert takes(lake) == [1, 3]


def test_merged_files_keep_the_rate_and_task_that_each_was_told(lake, folder):
    lake.ingest(write_generic(folder / "a.hdf5", [take(1), take(2)]), "rec", task="A", fps=10)
    lake.ingest(write_generic(folder / "b.hdf5", [take(3)]), "rec", task="B", fps=30)
    for file in folder.glob("*.hdf5"):
        file.unlink()
    lake.ingest(write_generic(folder / "all.hdf5", [take(seed) for seed in (1, 2, 3)]), "rec")
    assert lake.episodes()[["language", "fps"]].to_numpy().tolist() == [["A", 10], ["A", 10], ["B", 30]]


@pytest.mark.parametrize("way", ["beside", "copied"])
def test_a_validation_mask_that_comes_later_keeps_its_demos_out_of_training(lake, folder, tmp_path, way):
    path = write_generic(folder / "a.hdf5", [take(seed) for seed in range(10)])
    lake.ingest(path, "rec")
    lake.copy("rec", (other := Lake(tmp_path / "other", workers=1)).root)
    with h5py.File(shutil.copy(path, folder / "split.hdf5") if way == "beside" else path, "a") as file:
        file["mask/valid"] = np.array([f"demo_{number}" for number in range(4)], "S")
        file["mask/train"] = np.array([f"demo_{number}" for number in range(4, 10)], "S")

    lake.ingest(folder, "rec")
    lake.copy("rec", other.root)

    for each in (lake, other):
        table = each.select("rec").freeze("s", splits={"train": 0.5, "val": 0.5}).episodes()
        assert (len(table), table["split"].tolist()[:4]) == (10, ["val"] * 4)


@pytest.mark.parametrize("change", ["renumbered", "renamed", "merged"])
def test_a_lost_shard_is_mended_from_a_file_that_has_changed(lake, folder, change):
    lake.ingest(path := write_generic(folder / "a.hdf5", [take(seed) for seed in (1, 2, 3)]), "rec")
    lake.annotate("rec", keep=True)
    if change == "merged":
        lake.ingest(write_generic(folder / "b.hdf5", [take(seed) for seed in (1, 2, 3, 4)]), "rec")
        path.unlink()
    elif change == "renamed":
        path.rename(folder / "z.hdf5")
    else:
        write_generic(path, [take(seed) for seed in (3, 1, 2)])
    for shard in list(Path(lake.root).glob("lake/rec/*/data.zarr/obs.q/c.*")):
        shard.unlink()
    assert not lake.verify().ok

    lake.ingest(folder, "rec")

    assert takes(lake, "keep") == [1, 2, 3]
    np.testing.assert_array_equal(lake.select("rec")[2]["obs.q"], take(3)["obs/q"])
