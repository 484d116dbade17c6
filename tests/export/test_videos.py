import io
from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest
from PIL import Image

from tabero_lake.export.lerobot import videos
from tabero_lake.export.lerobot.videos import copy_video, encode_video
from tests import recorders
from tests.export.reading import read_json, read_rlds

CAMERA = "videos/observation.images.agentview_rgb/chunk-000/file-001.mp4"


def packets(path):
    """(time, is a keyframe, data) in the order of showing."""
    with av.open(str(path)) as container:
        found = [packet for packet in container.demux(video=0) if packet.size]
        return sorted((packet.pts * packet.time_base, packet.is_keyframe, bytes(packet)) for packet in found)


@pytest.mark.parametrize("size", [(32, 48), (34, 50)])
def test_a_videos_jpegs_are_those_of_its_decoded_frames(lake_of, tmp_path, out, size):
    file = recorders.write_tabero(tmp_path / "in", lengths=[9])
    video = recorders.video_path(file, 0, "agentview_rgb")
    recorders.write_video(video, recorders.stamped_frames(9, *size, shade=90))
    (episode,) = read_rlds(lake_of(soft=file).export_rlds("soft", out).path)
    for found, frame in zip(episode["observation/image"], recorders.read_video(video), strict=True):
        Image.fromarray(frame).save(jpeg := io.BytesIO(), "jpeg", quality=95)
        # FFmpeg's vector code may round otherwise for each form of pixel.
        assert np.abs(found - np.asarray(Image.open(jpeg), int)).mean() < 1


def test_h264_is_copied_byte_for_byte(lake, demos, out):
    lake.export_lerobot("tabero", out)
    assert (out / CAMERA).read_bytes() == recorders.video_path(
        demos["tabero"][1].file, 1, "agentview_rgb"
    ).read_bytes()
    assert set(read_json(out / "meta/provenance.json")["videos_copied_unchanged"].values()) == {5}


@pytest.mark.parametrize("fps", [30, 12.5, 29.97])
def test_another_rate_changes_only_the_times(lake_of, demos, out, fps):
    lake = lake_of()
    lake.ingest(demos["tabero"][1].file, "tabero", fps=fps)
    lake.export_lerobot("tabero", out, cameras="agentview_rgb")
    source = packets(recorders.video_path(demos["tabero"][1].file, 1, "agentview_rgb"))
    assert packets(out / CAMERA) == [(step / Fraction(str(fps)), *old[1:]) for step, old in enumerate(source)]
    assert [*map(recorders.frame_number, recorders.read_video(out / CAMERA))] == list(range(11))


def test_reencoding_makes_every_second_frame_a_keyframe(lake, out):
    lake.export_lerobot("tabero", out, reencode=True, cameras="agentview_rgb")
    times, keyframes, _ = zip(*packets(out / CAMERA), strict=True)
    assert list(times) == [Fraction(step, 20) for step in range(11)]
    assert all(first or second for first, second in pairwise(keyframes))
    assert [*map(recorders.frame_number, recorders.read_video(out / CAMERA))] == list(range(11))


@pytest.mark.parametrize("side", [32, 33, 96])
def test_the_processor_changes_no_byte_of_an_encoded_video(tmp_path, monkeypatch, side):
    blocks = np.random.default_rng(0).integers(0, 256, (side, side, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    frames = [blocks[step : step + side, step : step + side] for step in range(11)]
    encode_video(frames, tmp_path / "vector.mp4", 20, side, side)
    monkeypatch.setitem(videos._ENCODER_OPTIONS, "x264opts", "asm=0")
    encode_video(frames, tmp_path / "plain.mp4", 20, side, side)
    assert packets(tmp_path / "vector.mp4") == packets(tmp_path / "plain.mp4")


@pytest.mark.parametrize(("is_open", "copied"), [(0, True), (1, False)])
def test_open_groups_of_pictures_are_not_copied(tmp_path, is_open, copied):
    options = {"x264-params": f"keyint=10:scenecut=0:bframes=3:b-adapt=0:open-gop={is_open}"}
    source = recorders.write_video(tmp_path / "in.mp4", recorders.stamped_frames(40), **options)
    with source.open("rb") as file:
        assert copy_video(file, tmp_path / "out.mp4", 20, 40) == copied


def test_colours_survive_encoding(lake_of, tmp_path, out):
    def paint(number, demo):
        demo.arrays["obs/agentview_rgb"][...] = 200, 40, 60

    lake = lake_of(a=recorders.write_libero(tmp_path / "in", lengths=[3], image_size=32, edit=paint))
    lake.ingest(lake.export_lerobot("a", out).path, "back")
    assert np.abs(lake.select("back")[0]["signal.camera.agentview_rgb"] - [200, 40, 60]).max() <= 3
