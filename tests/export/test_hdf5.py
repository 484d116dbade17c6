"""`export hdf5` gives the recorder's own files again, with fewer demos."""

import json

import h5py
import numpy as np
import pytest

from tabero_lake import Lake
from tabero_lake.errors import LakeError, Unsupported
from tests import recorders
from tests.export.reading import files_of
from tests.formats.writers import write_aloha, write_maniskill
from tests.inside import track

PLACE = ["collection", "episode_index", "episode_id", "source_file", "frame_start"]


def contents(node):
    """Everything below a group, with its types, as h5py itself reads it."""

    def plain(value):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return [plain(item) if isinstance(item, np.ndarray) else item for item in array.flat]
        return array.dtype.str, array.shape, array.tobytes()

    attrs = {name: (type(value), plain(value)) for name, value in node.attrs.items()}
    if isinstance(node, h5py.Dataset):
        return attrs, node.dtype, node.dtype.metadata, plain(node[()])
    return attrs, {name: contents(child) for name, child in node.items()}


def assert_same_episodes(lake, selection, folder, tmp_path):
    again = Lake(tmp_path / "again", workers=1)
    again.ingest(folder, name="again")
    found = again.select("again")
    columns = [name for name in found.episodes() if name not in PLACE]
    assert (
        found.episodes()[columns].astype(str).to_dict() == selection.episodes()[columns].astype(str).to_dict()
    )
    for ours, theirs in zip(found, selection, strict=True):
        assert ours.names == theirs.names
        for name in [*track(ours).fields, *(f"video.{suffix}" for suffix in track(ours).videos)]:
            np.testing.assert_array_equal(ours[name], theirs[name], strict=True, err_msg=name)


@pytest.mark.parametrize("name", ["tabero", "libero", "isaaclab", "eden", "ur5e"])
def test_a_subset_ingests_to_the_same_episodes(lake, out, tmp_path, name):
    selection = lake.select(name)[1:]
    done = lake.export_hdf5(selection, out)
    assert (done.format, done.episodes) == ("HDF5", len(selection))
    assert_same_episodes(lake, selection, out, tmp_path)


def test_real_recordings_are_the_same_to_h5py(real_data, lake_of, out):
    source = real_data / "isaaclab/stack_teleop.hdf5"
    lake_of(stack=source).export_hdf5("stack", out, where="episode_index in (1, 4)")
    with h5py.File(source) as theirs, h5py.File(out / "isaaclab" / source.name) as ours:
        assert len(ours["data"]) == 2
        for name, demo in ours["data"].items():
            assert contents(demo) == contents(theirs["data"][name])
        assert ours["data"].attrs["env_args"] == theirs["data"].attrs["env_args"]
        assert ours["data"].attrs["total"] == sum(len(demo["actions"]) for demo in ours["data"].values())


def test_odd_types_and_attributes(lake_of, tmp_path, out):
    source = recorders.write_generic(tmp_path / "in/odd.hdf5")
    with h5py.File(source, "r+") as file:
        demo = file["data/demo_0"]
        demo["words"] = np.array([f"étape {n}" for n in range(7)], h5py.string_dtype())
        demo["fixed"], demo["scalar"], demo["nothing"] = np.array([b"ab"] * 7), 2.5, np.zeros((0, 3))
        demo["big_endian"] = np.arange(7, dtype=">i2")
        demo["phase"] = np.array([0, 1] * 3 + [0], h5py.enum_dtype({"reach": 0, "lift": 1}, "u1"))
        ragged = demo.create_dataset("ragged", (7,), h5py.vlen_dtype("u1"))
        for row in range(7):
            ragged[row] = np.arange(3, dtype="u1") + row
        demo.attrs.update(names=["a", "é"], count=np.uint8(3), raw=np.bytes_(b"xy"), empty=h5py.Empty("f"))
        demo["obs"].attrs["note"] = "of a group"
        file["calibration"] = np.eye(3)
        file["calibration"].attrs["by"] = "ann"
    lake_of(odd=source).export_hdf5("odd", out)
    with h5py.File(source) as theirs, h5py.File(out / "in/odd.hdf5") as ours:
        assert contents(ours) == contents(theirs)


def masks_of(path):
    with h5py.File(path) as file:
        return list(file["data"]), {name: mask.asstr()[:].tolist() for name, mask in file["mask"].items()}


def test_masks_follow_the_demos_and_a_set_replaces_the_splits(lake_of, tmp_path, out):
    demos = [{"actions": np.random.default_rng(n).normal(size=(5, 2))} for n in range(4)]
    masks = {"train": [0, 1, 2], "valid": [3], "good": [1, 3]}
    lake, path = (
        lake_of(a=recorders.write_generic(tmp_path / "in/a.hdf5", demos, masks=masks)),
        out / "in/a.hdf5",
    )
    lake.export_hdf5(lake.select()[[2, 3, 3]], out)
    twice = ["demo_3", "demo_4"]
    assert masks_of(path) == (["demo_2", *twice], {"train": ["demo_2"], "valid": twice, "good": twice})
    lake.export_hdf5(lake.select()[2:], out, renumber=True, force=True)
    assert masks_of(path) == (
        ["demo_0", "demo_1"],
        {"train": ["demo_0"], "valid": ["demo_1"], "good": ["demo_1"]},
    )

    table = lake.select().freeze("v1", splits={"train": 0.5, "val": 0.5}).episodes()
    assert lake.export_hdf5("v1", out, force=True).splits == {"train": 2, "val": 2}
    train, val = (list(table["source_demo"][table["split"] == name]) for name in ("train", "val"))
    assert masks_of(path)[1] == {"train": train, "val": val, "valid": val, "good": ["demo_1", "demo_3"]}


def test_renumbered_demos_keep_their_videos_and_labels_are_written(cli, lake_of, tmp_path, out):
    lake = lake_of(soft=recorders.write_tabero(tmp_path / "in", videos=["agentview_rgb"]))
    lake.annotate("soft", where="num_frames = 11", language="squeeze it", success=False)
    options = ["--where", "num_frames = 11", "--renumber", "--out", out, "--root", lake.root, "--workers", 1]
    assert cli("export", "hdf5", *options).exit_code == 0
    lake.ingest(out, name="again")
    (episode,) = lake.select("again")
    assert [episode.row[name] for name in ("source_demo", "language", "success")] == [
        "demo_0",
        "squeeze it",
        False,
    ]
    np.testing.assert_array_equal(
        episode["video.agentview_rgb"], lake.select("soft")[1]["video.agentview_rgb"]
    )


def test_other_takes_stay_behind_wherever_they_were_set_aside(lake_of, tmp_path, out):
    source = recorders.write_generic(
        tmp_path / "in/a.hdf5", [{"actions": np.full((5, 2), n)} for n in range(4)]
    )
    with h5py.File(source, "r+") as file:
        file.move("data/demo_2", "data/bad")
        file.move("data/demo_3", "discarded/demo_3")
        file["data/bad"].attrs["why"] = "dropped it"
        file["mean/actions"], file["data/calibration/camera"] = np.zeros(2), np.eye(3)
    lake_of(a=source).export_hdf5("a", out, where="episode_index = 1")
    with h5py.File(out / "in/a.hdf5") as file:
        assert (list(file), list(file["data"])) == (["data", "mean"], ["calibration", "demo_1"])


def test_what_the_lake_was_told_comes_back(tmp_path, out):
    joints = np.random.default_rng(0).normal(size=(2, 6, 3))
    source = recorders.write_generic(tmp_path / "in/a.hdf5", [{"actions": q + 1, "obs/q": q} for q in joints])
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(source, "a", fps=15, task="wave", signals={"joints": "obs.q:degrees"})
    lake.name_signals(lake.select("a")[1:], {"joints": "obs.q:offset=2,unit=rad"})
    lake.export_hdf5("a", out, renumber=True)

    lake.ingest(out, "back")
    assert lake.episodes("back")[["fps", "language"]].to_numpy().tolist() == [[15, "wave"]] * 2
    found = [episode["signal.joints"] for episode in lake.select("back")]
    np.testing.assert_allclose(found, [np.radians(joints[0]), joints[1] + 2], atol=1e-6)
    assert lake.verify("back", sources=True).problems == ()
    assert lake.ingest(out, "a").episodes == 2

    # The user's word stands over the file's, also when the file is read again.
    lake.name_signals("back", {"joints": None})
    lake.ingest(out, "back", fps=30, signals={"joints": "obs.q"})
    lake.ingest(out, "back", source="generic")
    assert lake.episodes("back")["fps"].tolist() == [30, 30]
    np.testing.assert_allclose(lake.select("back")[1]["signal.joints"], joints[1], atol=1e-6)


@pytest.mark.parametrize("write", [write_aloha, write_maniskill])
def test_labels_come_back_where_the_recorder_has_no_such_attribute(lake_of, tmp_path, out, write):
    lake = lake_of(a=write(tmp_path / "in/episode_0.h5").path)
    lake.annotate("a", where="episode_index = 0", language="push it", success=True)
    lake.export_hdf5("a", out, where="episode_index = 0")
    lake.ingest(out, "back")
    assert lake.episodes("back")[["language", "success"]].to_numpy().tolist() == [["push it", True]]
    assert lake.verify("back", sources=True).problems == ()


@pytest.mark.parametrize("home", ["data/demo_0/", ""])
def test_groups_keep_their_recorded_order(lake_of, tmp_path, out, home):
    (tmp_path / "in").mkdir()
    with h5py.File(tmp_path / "in/a.hdf5", "w", track_order=True) as file:
        demo = file.create_group(home, track_order=True) if home else file
        tracked, plain = demo.create_group("observations", track_order=True), demo.create_group("extra")
        for name in ("z", "a", "qpos"):
            tracked[name] = plain[name] = np.ones((4, 14))
        demo["action"] = np.ones((4, 14))
    lake_of(a=tmp_path / "in").export_hdf5("a", out)
    with h5py.File(out / "in/a.hdf5") as file:
        found = [list(file[f"/{home}{group}"]) for group in ("", "observations", "extra")]
    assert found == [["observations", "extra", "action"], ["z", "a", "qpos"], ["a", "qpos", "z"]]


def test_files_from_far_apart_do_not_spell_out_their_paths(real_data, lake_of, tmp_path, out):
    near = recorders.write_generic(tmp_path / "in/a.hdf5")
    lake_of(a=[near, real_data / "isaaclab/stack_teleop.hdf5"]).export_hdf5("a", out)
    files = {each["file"] for each in json.loads((out / "provenance.json").read_text())["episodes"]}
    assert not any(tmp_path.name in file for file in files)


def test_what_is_refused(lake, lake_of, demos, tmp_path, out):
    with pytest.raises(Unsupported, match="only whole demos"):
        lake.export_hdf5(lake.select("tabero").resample(10, approximate=True), out)
    with pytest.raises(Unsupported, match="not recorded as HDF5"):
        lake_of(eden=recorders.write_eden(tmp_path / "in.npz")).export_hdf5("eden", out)
    assert not out.parent.exists()
    recordings = demos["libero"][0].file.parent
    before = files_of(recordings)
    with pytest.raises(LakeError, match="something other than an HDF5 export"):
        lake.export_hdf5("libero", recordings, force=True)
    assert files_of(recordings) == before
