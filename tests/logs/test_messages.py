"""What each kind of message becomes."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from tabero_lake import LakeWarning
from tests.logs import writers as log
from tests.logs.writers import MS, START
from tests.recorders import frame_number
from tests.recorders.pictures import stamped_frames


def test_each_publishers_joints_keep_their_latest_values(ingested):
    arm = [
        log.joints(START + n * 10 * MS, dict.fromkeys(log.ARM, n / 100), velocity=[1] * 7) for n in range(50)
    ]
    # They arrive after joints that were measured later.
    times = [START + (95 + n * 100) * MS for n in range(4)]
    hand = [
        log.joints(t, dict.fromkeys(log.FINGERS, n / 100), logged=t + 30 * MS) for n, t in enumerate(times)
    ]
    (episode,) = ingested(sorted(arm + hand, key=lambda message: message[2]), fps=100)

    assert episode["frame_time"][0] == times[0]
    np.testing.assert_allclose(episode["signal.joints"][:, 0], np.arange(9, 49) / 100, 1e-6)
    np.testing.assert_allclose(episode["signal.fingers"][:, 0], np.arange(40) // 10 / 100, 1e-6)
    assert np.isnan(episode.stream("joint_states.position").values[0, :2]).all()
    assert np.isnan(episode["joint_states.velocity"][:, :2]).all()
    assert episode.stream("joint_states.named").values.sum(axis=0).tolist() == [4] * 2 + [50] * 7


def test_other_joints_are_asked_for_and_have_one_order(lake, ingested):
    names = ["shoulder_pan_joint", "shoulder_lift_joint", "elbow_joint", "wrist_1_joint", "wrist_2_joint"]
    messages = [
        log.joints(START + n * MS, {each: names.index(each) for each in sorted(names)}) for n in range(30)
    ]
    commands = [log.joints(START + n * MS, dict.fromkeys(log.ARM, 0), "/joint_commands") for n in range(30)]
    nameless = log.joints(START, {}, position=[1, 2])
    (episode,) = ingested([*messages, *commands, nameless], fps=100)

    assert episode["joint_states.position"][0].tolist() == [0, 1, 2, 3, 4]
    assert episode["joint_states.unnamed.position"][0].tolist() == [1, 2]
    assert (
        "0 shoulder_pan_joint, 1 shoulder_lift"
        in lake.signals("log").set_index("signal")["binding"]["joints"]
    )


def test_tf_gives_a_stream_for_each_pair(ingested):
    def transform(time, parent, child, x):
        pose = {"translation": log.xyz([x, 0, 0]), "rotation": log.xyz([0, 0, 0, 1])}
        return {"header": log.header(time, parent), "child_frame_id": child, "transform": pose}

    def message(topic, time, *transforms):
        return topic, "tf2_msgs/msg/TFMessage", time, {"transforms": list(transforms)}

    messages = [message("/tf_static", START, transform(0, "hand", "tool", 7)), message("/tf", START)]
    for n, time in enumerate(range(START, START + 60 * MS, MS)):
        more = [transform(time - 5, "arm", "hand", -n)] * (n % 2)
        messages.append(message("/tf", time, *more, transform(time, "/base", "arm", n)))
    (episode,) = ingested(messages, fps=100)

    assert episode.stream("tf.base.arm.translation").values[:, 0].tolist() == list(range(60))
    assert episode.stream("tf.arm.hand.stamp").values.tolist() == [
        START + n * MS - 5 for n in range(1, 60, 2)
    ]
    assert episode["tf_static.hand.tool.translation"][-1].tolist() == [7, 0, 0]
    assert episode.describe("tf.arm.hand.rotation").meaning.labels == ("qx", "qy", "qz", "qw")


def skin(n):
    points = [log.xyz([n, point, 0]) for point in range(1 + n % 2)]
    return {
        "on": n % 3 == 0,
        "raw": [n, -n, 1],
        "pads": ["a", "bc"[n % 2]],
        "points": points,
        "count": 2**63 + n,
    }


@pytest.mark.parametrize("little_endian", [True, False])
def test_other_messages_are_read_by_their_definitions(ingested, little_endian):
    raw = [log.serialised(log.OWN, skin(n), little_endian=little_endian) for n in range(80)]
    (episode,) = ingested([("/skin", log.OWN, START + n * MS, data) for n, data in enumerate(raw)], fps=100)

    for name in ("on", "raw", "pads", "count"):
        assert episode.stream(f"skin.{name}").values.tolist() == [skin(n)[name] for n in range(80)]
    points = episode.stream("skin.points").values
    np.testing.assert_array_equal(points[4:6], [[[4, 0, 0], [np.nan] * 3], [[5, 0, 0], [5, 1, 0]]])


def test_what_a_message_lacks_is_never_zero(ingested):
    values = [{"a": 1, "b": [1, 2]}, {"a": 2.5, "b": [3], "c": 2**60}, {"a": None, "text": "x"}]
    (episode,) = ingested([("/own", "Own", START + n, each) for n, each in enumerate(values)], "json", fps=10)

    np.testing.assert_array_equal(episode.stream("own.a").values, [1, 2.5, np.nan])
    np.testing.assert_array_equal(episode.stream("own.b").values, [[1, 2], [3, np.nan], [np.nan] * 2])
    assert episode.stream("own.c").values.tolist() == ["", str(2**60), ""]


def test_an_unknown_type_is_kept_as_bytes_until_its_definition_is_given(lake, tmp_path):
    messages = [("/skin", log.OWN, START + n * MS, skin(n)) for n in range(3)]
    broken = ("/ft", log.WRENCH, START, b"\0\1\0\0short")
    file = log.write_mcap(tmp_path / "log", [*messages, broken, *log.forces()], defined=False)
    with pytest.warns(LakeWarning) as warned:
        lake.ingest(file, fps=10)
    assert "1 messages of ft are kept as bytes" in str(warned[0].message)
    assert "lab_msgs/msg/Skin is unknown; name a folder with its .msg file with --msgs" in str(
        warned[1].message
    )
    kept = lake.select("log")[0].stream("skin.undecoded.data").values
    assert list(map(bytes, kept)) == [log.serialised(log.OWN, skin(n)) for n in range(3)]

    (folder := tmp_path / "src/lab_msgs/msg").mkdir(parents=True)
    (folder / "Skin.msg").write_text(log.DEFINITIONS[log.OWN])
    with pytest.warns(LakeWarning, match="ft are kept"):
        lake.ingest(file, msgs=tmp_path / "src", replace=True)
    (episode,) = lake.select("log")
    assert episode.stream("skin.on").values.tolist() == [True, False, False]
    assert lake.verify(sources=True).problems == ()


def test_raw_pictures_become_rgb(ingested):
    red = np.tile(np.array([[200, 0], [0, 0]], np.uint8), (4, 4))
    luma = np.full((8, 8), 81, np.uint8)
    chroma = np.tile(np.array([90, 240], np.uint8), (8, 4))
    pictures = {
        "bayer_rggb8": (red, [200, 0, 0]),
        "bayer_bggr8": (red, [0, 0, 200]),
        "mono8": (luma, [81] * 3),
        "yuv422": (np.stack([chroma, luma], -1), [255, 0, 0]),
        "yuv422_yuy2": (np.stack([luma, chroma], -1), [255, 0, 0]),
        "bgra8": (np.full((8, 8, 4), [1, 2, 3, 4], np.uint8), [3, 2, 1]),
        "32FC1": (np.full((8, 8), 1.5, np.float32), [1.5]),
    }
    messages = [
        log.image(START, f"/c_{name}/image", pixels, name, 4) for name, (pixels, _) in pictures.items()
    ]
    messages.append(log.compressed(START, "/c_png", log.encoded(red, "png"), "bayer_rggb8; png compressed"))
    (episode,) = ingested(messages, fps=10)

    for name, (_, expected) in (pictures | {"png": (red, [200, 0, 0])}).items():
        np.testing.assert_allclose(
            episode[f"signal.camera.c_{name}"][0, 4, 4], expected, atol=3, err_msg=name
        )


@pytest.mark.parametrize("storage", ["ros1", "mcap", "sqlite3"])
def test_large_pictures_keep_their_bytes(lake, tmp_path, storage):
    rng = np.random.default_rng(0)
    pictures = [log.encoded(rng.integers(0, 255, (64, 96, 3), np.uint8), "png") for _ in range(9)]
    messages = [log.compressed(START + n * 50 * MS, "/cam", each, "png") for n, each in enumerate(pictures)]
    lake.ingest(log.write_bag(tmp_path / "log", messages + log.forces(), storage))

    assert list(map(bytes, lake.select("log")[0].stream("cam.data").values)) == pictures
    assert lake.verify(sources=True).problems == ()


def rvl(depth):
    numbers, before, pixels = [], 0, depth.ravel().tolist()
    while pixels:
        zeros = next((n for n, each in enumerate(pixels) if each), len(pixels))
        count = next((n for n, each in enumerate(pixels[zeros:]) if not each), len(pixels) - zeros)
        numbers += [zeros, count]
        for each in pixels[zeros : zeros + count]:
            numbers.append(2 * (each - before) if each >= before else 2 * (before - each) - 1)
            before = each
        pixels = pixels[zeros + count :]
    digits = ""
    for number in numbers:
        while number > 7:
            digits, number = digits + f"{number & 7 | 8:x}", number >> 3
        digits += str(number)
    words = [int(digits[at : at + 8].ljust(8, "0"), 16) for at in range(0, len(digits), 8)]
    return struct.pack(f"<{2 + len(words)}I", *depth.shape[::-1], *words)


def test_compressed_depth(ingested):
    depth = np.random.default_rng(0).integers(-2000, 5000, (6, 8)).clip(0).astype(np.uint16)
    head, png = struct.pack("<iff", 0, 9000, -9), log.encoded(depth, "png")
    (episode,) = ingested(
        [
            log.compressed(START, "/a/compressedDepth", head + png, "16UC1; compressedDepth"),
            log.compressed(START, "/b/compressedDepth", head + png, "32FC1; compressedDepth png"),
            log.compressed(START, "/c/compressedDepth", head + rvl(depth), "16UC1; compressedDepth rvl"),
        ],
        fps=10,
    )
    for name, expected in {
        "a": depth,
        "b": np.where(depth, 9000 / (depth + 9.0), np.nan),
        "c": depth,
    }.items():
        np.testing.assert_allclose(episode[f"signal.camera.{name}"][0, ..., 0], expected, 1e-6)


ENCODERS = {
    "h264": ("libx264", {"tune": "zerolatency", "x264-params": "keyint=8:scenecut=0"}),
    "h265": ("libx265", {"tune": "zerolatency", "x265-params": "keyint=8:scenecut=0:log-level=none"}),
    "vp9": ("libvpx-vp9", {"g": "8", "lag-in-frames": "0", "deadline": "realtime"}),
    "av1": ("libsvtav1", {"g": "8", "svtav1-params": "pred-struct=1"}),
}


@pytest.mark.parametrize("codec", ENCODERS)
def test_video_is_decoded_from_the_key_frame_before_each_episode(ingested, codec):
    encoder = av.CodecContext.create(ENCODERS[codec][0], "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 96, 64, "yuv420p", Fraction(1, 10)
    encoder.options, encoder.bit_rate = ENCODERS[codec][1], 0 if codec == "av1" else 10**6
    frames = [av.VideoFrame.from_ndarray(each, "rgb24") for each in stamped_frames(30, 64, 96)]
    packets = [bytes(packet) for frame in (*frames, None) for packet in encoder.encode(frame)]
    messages = [
        (
            "/cam",
            log.VIDEO,
            time := START + n * 100 * MS,
            {"timestamp": log.stamp(time), "data": data, "format": codec},
        )
        for n, data in enumerate(packets)
    ]
    markers = [log.plain("/episode", "Int32", START + time * MS, n) for n, time in enumerate([0, 1950])]
    first, second = ingested(messages[3:] + markers, cut="/episode")

    assert list(map(frame_number, first["signal.camera.cam"])) == list(range(8, 20))
    assert list(map(frame_number, second["signal.camera.cam"])) == list(range(20, 30))
    assert frame_number(second.read("signal.camera.cam", 7, 8)[0]) == 27
