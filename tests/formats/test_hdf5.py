import h5py
import numpy as np
import pytest

from tabero_lake import LakeError, LakeWarning
from tests.formats.writers import write_lerobot
from tests.ingest.oracle import assert_verified


def write_groups(path, *names):
    with h5py.File(path, "w") as file:
        for number, name in enumerate(names):
            file[f"data/{name}/actions"] = np.full((3, 2), number)
    return path


def test_demos_with_longer_names_are_episodes(lake, tmp_path):
    lake.ingest(write_groups(tmp_path / "a.hdf5", "demo_10_1", "demo_2_1", "demo_2"))

    assert lake.episodes()["source_demo"].tolist() == ["demo_2", "demo_2_1", "demo_10_1"]
    assert_verified(lake)


def test_a_demo_by_another_name_is_kept_and_named_in_a_warning(lake, tmp_path):
    with pytest.warns(LakeWarning, match=r"not named demo_N.*\(/data/retake\)"):
        lake.ingest(write_groups(tmp_path / "a.hdf5", "demo_0", "retake"))

    assert list(lake["a"].file_arrays(0)) == ["/data/retake/actions"]


@pytest.mark.parametrize(
    "said", ["[", '{"fps": -1}', '{"signals": {"joints": "q:furlongs"}}', '{"source": "x"}']
)
def test_an_exports_attribute_that_makes_no_sense_refuses_its_demo(lake, tmp_path, said):
    write_groups(path := tmp_path / "rec.hdf5", "demo_0")
    with h5py.File(path, "r+") as file:
        file["data/demo_0"].attrs["tabero_lake"] = said

    with pytest.raises(LakeError, match="attribute tabero_lake"):
        lake.ingest(path)


def test_texts_that_a_fill_value_would_blow_up_are_refused_unread(lake, tmp_path):
    with h5py.File(write_groups(tmp_path / "a.hdf5", "demo_0"), "a") as file:
        file.create_dataset("data/demo_0/notes", (3000,), h5py.string_dtype(), fillvalue="x" * 10**6)

    with pytest.raises(LakeError, match="fill value of 1,000,000 bytes, is past the limit of 536,870,912"):
        lake.ingest(tmp_path / "a.hdf5")


def test_a_part_of_a_dataset_or_a_wrong_source_names_the_cure(lake, folder, tmp_path):
    write_lerobot(folder, lengths=(2,), camera=None)

    with pytest.raises(LakeError, match="name the folder"):
        lake.ingest(next(folder.glob("data/*/*")))
    with pytest.raises(LakeError, match="leave out --source"):
        lake.ingest(write_groups(tmp_path / "a.hdf5", "demo_0"), source="lerobot")
