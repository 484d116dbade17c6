"""However a camera is stored, it reads as upright RGB, or it says what must be named."""

import io
import re
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from tabero_lake import Lake, LakeError
from tests.inside import track
from tests.recorders import frame_number, stamped_frames, video_path, write_generic, write_tabero, write_video

STEPS = 6
MORE = stamped_frames(STEPS + 1, 32, 48)
PICTURES = MORE[:-1]
pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


def with_camera(lake, stored, name="cam"):
    path = write_generic(Path(str(lake.root)).with_name("rec.hdf5"), [{"actions": np.ones((STEPS, 2))}])
    with h5py.File(path, "a") as file:
        file[f"data/demo_0/obs/{name}"] = stored
    lake.ingest(path)
    return lake.select("rec")[0]


def encoded(pictures, padded, kind="PNG"):
    rows = np.empty(len(pictures), h5py.vlen_dtype("u1"))
    for step, picture in enumerate(pictures):
        Image.fromarray(picture).save(file := io.BytesIO(), kind, quality=95)
        rows[step] = np.frombuffer(file.getvalue(), "u1")
    return np.array([np.pad(row, (0, 4000 - len(row))) for row in rows]) if padded else rows


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("cam_bgr", PICTURES[..., ::-1]),
        ("cam", (PICTURES / 255).astype("f4")),
        ("cam", PICTURES.transpose(0, 3, 1, 2)),
        ("cam", PICTURES.transpose(0, 3, 1, 2) / 255),
        ("cam", MORE),
    ],
    ids=["bgr", "float", "channels first", "both", "extra row"],
)
def test_the_option_in_the_refusal_gives_the_true_pictures(lake, name, stored):
    with_camera(lake, stored, name)
    lake.name_signals("rec", {"state": "actions"})
    export = partial(lake.export_lerobot, "rec", f"{lake.root}/out", fps=10, task="look")
    with pytest.raises(LakeError, match="would lose") as refusal:
        export()

    lake.name_signals("rec", dict([re.search(r"--set (\S+?)=([^`\s]+)", str(refusal.value)).groups()]))

    np.testing.assert_array_equal(lake.select("rec")[0][f"signal.camera.{name}"], PICTURES)
    assert f"observation.images.{name}" in export().features


def test_the_extra_row_is_the_users_choice(lake):
    with_camera(lake, MORE)
    with pytest.raises(LakeError, match=r"upright,extra_last.*extra_first"):
        lake.name_signals("rec", {"camera.cam": "obs.cam:upright"})
    for word, expected in (("extra_first", MORE[1:]), ("extra_last", PICTURES)):
        lake.name_signals("rec", {"camera.cam": f"obs.cam:upright,{word}"})
        np.testing.assert_array_equal(lake.select("rec")[0]["signal.camera.cam"], expected)


def test_a_float_camera_needs_its_range(lake):
    with_camera(lake, PICTURES.astype("f4"))
    with pytest.raises(LakeError, match=r"0\.\.1 or 0\.\.255"):
        lake.name_signals("rec", {"camera.cam": "obs.cam:upright"})

    lake.name_signals("rec", {"camera.cam": "obs.cam:upside_down,0..255"})

    np.testing.assert_array_equal(lake.select("rec")[0]["signal.camera.cam"], PICTURES[:, ::-1])


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_encoded_rows_are_a_camera(lake, padded, kind):
    pictures = with_camera(lake, encoded(PICTURES, padded, kind))["signal.camera.cam"]

    assert [frame_number(picture) for picture in pictures] == list(range(STEPS))
    assert np.abs(pictures.astype(int) - PICTURES).mean() < (4 if kind == "JPEG" else 1e-9)


def test_encoded_depth_keeps_its_16_bits(lake):
    depth = np.arange(STEPS * 16 * 16, dtype="u2").reshape(STEPS, 16, 16) * 40

    episode = with_camera(lake, encoded(depth, False), "depth")

    np.testing.assert_array_equal(episode["signal.camera.depth"], depth[..., None])


def test_a_cut_picture_is_refused_by_its_row_and_found_by_the_audit(lake):
    rows = encoded(PICTURES, False, "JPEG")
    rows[4] = rows[4][:-200]

    with pytest.raises(LakeError, match=r"row 4 of obs\.cam is not a whole JPEG"):
        with_camera(lake, rows)["signal.camera.cam"]
    assert [finding.check for finding in lake.audit().findings] == ["dead_camera"]


def test_a_depth_video_takes_no_slot(lake, tmp_path):
    lake.ingest(
        write_tabero(tmp_path, lengths=[STEPS], rigid=True, videos=["agentview_depth", "agentview_rgb"]),
        "rec",
    )

    found = {
        name: (each.kind, each.slot) for name, each in track(lake.select("rec")[0]).signals.cameras.items()
    }

    assert found == {"agentview_depth": ("depth_video", None), "agentview_rgb": ("rgb", "primary")}


def test_a_short_video_is_a_camera_only_once_the_episode_is_cut_to_it(lake, tmp_path):
    file = write_tabero(tmp_path, lengths=[STEPS] * 2, rigid=True, videos=["agentview_rgb"])
    write_video(video_path(file, 1, "agentview_rgb"), PICTURES[:-1])
    lake.ingest(file, "rec")
    assert "signal.camera.agentview_rgb" not in lake.select("rec")[1]

    whole, cut = lake.select("rec").cut_to_videos()

    assert (whole.num_frames, len(cut["signal.action"])) == (STEPS, STEPS - 1)
    assert [frame_number(each) for each in cut["signal.camera.agentview_rgb"]] == list(range(STEPS - 1))
