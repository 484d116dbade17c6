"""Replay buffers, ALOHA and ManiSkill."""

import shutil
import sys

import h5py
import numcodecs
import numpy as np
import pytest

from tabero_lake import LakeError, LakeWarning
from tabero_lake.sources.opening import open_container
from tests.formats.checks import assert_holds, reasons, shown
from tests.formats.writers import edit_json, openness, write_aloha, write_buffer, write_maniskill
from tests.ingest.oracle import assert_verified
from tests.recorders import stamped_frames, write_video


@pytest.mark.parametrize("name", ["rec.zarr", "rec.zarr.zip"])
def test_chunks_that_cross_episodes(lake, tmp_path, name):
    written = write_buffer(tmp_path / name, recorder="umi")

    lake.ingest(written.path)

    assert_holds(lake, written.episodes)
    episode, arrays = lake.select("rec")[1], written.episodes[1]
    assert episode["signal.robot1.ee_position"].tolist() == arrays["robot1_eef_pos"].tolist()
    assert episode["signal.action"].tolist() == np.hstack(list(arrays.values())[:6]).tolist()


def test_a_missing_chunk_is_never_read_as_zeros(lake, folder, tmp_path):
    written = write_buffer(folder)
    (folder / "data/state/3.1").rename(tmp_path / "chunk")
    for chunk in folder.glob("data/img/[0-9]*"):
        chunk.unlink()

    with pytest.warns(LakeWarning) as caught:
        report = lake.ingest(folder)

    assert "img is declared, but has no chunks" in str(caught[0].message)
    assert [outcome.demo for outcome in report.refused] == ["episode_1", "episode_2"]
    assert "chunk data/state/3.1 is missing" in reasons(report.refused)
    assert_holds(lake, [{path: values for path, values in written.episodes[0].items() if path != "img"}])


@pytest.mark.parametrize(
    ("array", "change", "cause"),
    [
        ("data/state", {"shape": [21, 5]}, "has 21 rows, and meta/episode_ends ends at 22"),
        ("data/state", {"compressor": {"id": "pickle"}}, "pickle can run code"),
        ("data/state", {"chunks": [2**40, 5]}, "bytes in one chunk"),
        ("data/state", {"chunks": [4, 5]}, "holds 16 values in place of 20"),
        ("meta/episode_ends", {"shape": [2**40]}, "at most 10,000,000"),
        ("data/img", {"compressor": {"id": "imagecodecs_jpegxl"}}, r"\.\[codecs\]"),
    ],
)
def test_a_buffer_that_cannot_be_read_says_why(lake, folder, monkeypatch, array, change, cause):
    write_buffer(folder)
    edit_json(folder / array / ".zarray", lambda spec: spec.update(change))
    monkeypatch.setitem(sys.modules, "imagecodecs", None)

    with pytest.raises(LakeError, match=cause):
        lake.ingest(folder)


@pytest.mark.parametrize("name", ["zlib", "gzip", "bz2", "lzma", "zstd"])
def test_a_chunk_is_never_expanded_beyond_its_size(folder, name):
    state = write_buffer(folder, lengths=(2,)).episodes[0]["state"]
    codec = numcodecs.get_codec({"id": name})
    edit_json(folder / "data/state/.zarray", lambda spec: spec.update(compressor={"id": name}, chunks=[2, 5]))

    def read(content):
        (folder / "data/state/0.0").write_bytes(codec.encode(content))
        with open_container(str(folder)) as container:
            return container.read("episode_0", "state")

    assert read(state.tobytes()).tolist() == state.tolist()
    with pytest.raises(LakeError, match="holds 14 values in place of 10"):
        read(bytes(10**6))


def test_umi_pictures_in_jpeg_xl(lake, folder):
    imagecodecs = pytest.importorskip("imagecodecs")
    written = write_buffer(folder, lengths=(3,), recorder="umi")
    camera = folder / "data/camera0_rgb"
    codec = {"id": "imagecodecs_jpegxl", "level": 99, "numthreads": 1}
    edit_json(camera / ".zarray", lambda spec: spec.update(compressor=codec, chunks=[1, 32, 48, 3]))
    for step, frame in enumerate(stamped_frames(3)):
        (camera / f"{step}.0.0.0").write_bytes(imagecodecs.jpegxl_encode(frame, lossless=True, effort=1))

    lake.ingest(folder)

    assert_holds(lake, written.episodes)


def test_the_real_robot_has_three_frames_for_each_row(lake, folder):
    write_buffer(folder / "replay_buffer.zarr", lengths=(5, 4, 4), recorder="real")
    write_video(folder / "videos/0/1.mp4", stamped_frames(16), 30)
    write_video(folder / "videos/1/1.mp4", stamped_frames(8), 30)

    with pytest.warns(LakeWarning, match="2 episodes"):
        lake.ingest(folder)

    assert lake.episodes()["video_status"].tolist() == ["ok", "wrong_length", "missing"]
    assert shown(lake.select("rec")[0], "signal.camera.camera_1") == [0, 3, 6, 9, 12]
    assert lake.ingest(folder).version == 1
    assert_verified(lake)


def test_aloha_has_two_arms_and_a_colour_order_that_must_be_named(lake, folder):
    [arrays] = write_aloha(folder / "episode_0.hdf5", compress=True).episodes
    option = "camera.cam_high=observations/images/cam_high:upright,bgr"

    with pytest.warns(LakeWarning, match=option):
        lake.ingest(folder)

    assert_holds(lake, [arrays])
    [episode] = lake.select("rec")
    assert episode["signal.right.joints"].tolist() == arrays["observations/qpos"][:, 7:13].tolist()
    assert episode["signal.left.gripper_command"].tolist() == openness(9).tolist()
    with pytest.raises(LakeError):
        episode["signal.camera.cam_high"]
    lake.name_signals("rec", dict([option.split("=")]))
    red, _, blue = lake.select("rec")[0]["signal.camera.cam_high"][0, 4, 4]
    assert red > 200 > 50 > blue


def test_another_robot_in_the_layout_of_aloha_is_not_taken_for_radians(lake, folder):
    with h5py.File(write_aloha(folder / "episode_0.hdf5").path, "a") as file:
        file["observations/qpos"][...] *= 90

    lake.ingest(folder)

    assert not [name for name in lake.select("rec")[0].names if "joints" in name or "gripper" in name]


def test_maniskill_observations_precede_their_actions(lake, folder):
    written = write_maniskill(folder / "trajectory.h5")

    report = lake.ingest(folder)

    assert len(report.files) == 1
    assert_holds(lake, written.episodes)
    assert lake.episodes()["success"].tolist() == [False, True, True]
    episode, states = lake.select("rec")[1], written.episodes[1]["env_states/articulations/panda"]
    assert episode["signal.joints"].tolist() == states[:-1, 13:20].tolist()

    edit_json(folder / "trajectory.json", lambda content: content["episodes"][0].update(success=False))
    assert not lake.verify(sources=True).ok
    lake.ingest(folder)
    assert lake.episodes()["success"].tolist() == [False, True, False]


def test_maniskill_without_its_json_has_the_last_flag_and_no_rate(lake, folder, tmp_path):
    shutil.copy(write_maniskill(folder / "trajectory.h5").path, tmp_path / "alone.h5")

    with pytest.warns(LakeWarning, match="JSON file .* is missing"):
        lake.ingest(tmp_path / "alone.h5")

    assert lake.episodes()["success"].tolist() == [False, True, True]
    assert lake.episodes()["fps"].isna().all()
