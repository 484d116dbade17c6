"""One session, from each real writer, gives the values of a plain loop."""

import intake
import numpy as np
import pytest

from tabero_lake import Lake
from tests.logs.writers import ARM, FINGERS, MS, START, forces, session, write_bag, write_mcap
from tests.recorders import frame_number

SESSION = session()
WRITERS = {
    "ros1": write_bag,
    "ros1 bz2": lambda *given: write_bag(*given, compression="BZ2"),
    "ros1 lz4": lambda *given: write_bag(*given, compression="LZ4"),
    "sqlite3": lambda *given: write_bag(*given, "sqlite3"),
    "sqlite3, compressed whole": lambda *given: write_bag(*given, "sqlite3", "FILE"),
    "sqlite3, each message compressed": lambda *given: write_bag(*given, "sqlite3", "MESSAGE"),
    "ros2 mcap": lambda *given: write_bag(*given, "mcap"),
    "mcap without chunks": lambda *given: write_mcap(*given, use_chunking=False, enable_data_crcs=True),
    "mcap json": lambda *given: write_mcap(*given, "json", compression="LZ4"),
    "mcap protobuf": lambda *given: write_mcap(*given, "protobuf"),
}


def stamp_of(fields):
    return fields["header"]["stamp"]["sec"] * 10**9 + fields["header"]["stamp"]["nanosec"]


def of_topic(topic):
    return [fields for own, _, _, fields in SESSION if own == topic]


def latest(messages, time):
    found = None
    for number, fields in enumerate(messages):
        if stamp_of(fields) <= time:
            found = number, fields
    return found


def six(fields):
    return [fields["wrench"][part][axis] for part in ("force", "torque") for axis in "xyz"]


def assert_is_the_session(lake, fps):
    topics = {topic: of_topic(topic) for topic in {message[0] for message in SESSION}}
    first = max(stamp_of(own[0]) for own in topics.values())
    last = max(stamp_of(own[-1]) for own in topics.values())
    ticks = [time for time in map(stamp_of, topics["/front/image_raw/compressed"]) if time >= first]
    if fps:
        ticks = [time for n in range(999) if (time := first + round(n * 10**9 / fps)) <= last]

    (episode,) = lake.select("log")
    assert (episode["frame_time"].tolist(), episode.row["fps"]) == (ticks, fps or 20)
    assert (episode.row["robot"], episode.row["recovered"]) == ("panda", False)
    names = ("joints", "fingers", "wrench", "camera.front", "camera.wrist", "camera.front_depth")
    for time, *found in zip(ticks, *(episode[f"signal.{name}"] for name in names), strict=True):
        state = latest(topics["/joint_states"], time)[1]
        positions = dict(zip(state["name"], state["position"], strict=True))
        np.testing.assert_allclose(found[0], [positions[name] for name in ARM], 1e-6)
        np.testing.assert_allclose(found[1], [positions[name] for name in FINGERS], 1e-6)
        np.testing.assert_allclose(found[2], six(latest(topics["/ft"], time)[1]), 1e-6)
        for picture, topic in zip(
            found[3:5], ("/front/image_raw/compressed", "/wrist/image_raw"), strict=True
        ):
            assert frame_number(picture) == latest(topics[topic], time)[0]
            assert picture[1, 1, 0] > 200 > picture[1, 1, 2], "the corner is red"
        depth = latest(topics["/front/depth/image_raw"], time)[1]["data"]
        assert found[5].astype(">u2").tobytes() == depth
    assert episode.stream("ft.wrench.force").values.tolist() == [six(each)[:3] for each in topics["/ft"]]
    assert episode.stream("ft.log_time").values.tolist() == [each[2] for each in SESSION if each[0] == "/ft"]
    jpegs = episode.stream("front.image_raw.compressed.data").values
    assert list(map(bytes, jpegs)) == [each["data"] for each in topics["/front/image_raw/compressed"]]
    assert lake.verify(sources=True).problems == ()


@pytest.mark.filterwarnings("error::tabero_lake.LakeWarning")
@pytest.mark.parametrize("writer", WRITERS)
def test_a_session_is_what_a_plain_loop_gives(lake, tmp_path, writer):
    fps = None if writer in ("ros1", "mcap json") else 30
    lake.ingest(WRITERS[writer](tmp_path / "log", SESSION), "log", fps=fps)

    assert_is_the_session(lake, fps)
    signals = lake.signals("log").set_index("signal")
    assert "timed by its stamps" in signals["evidence"]["wrench"]
    assert signals["binding"]["action"].startswith("ambiguous")
    assert not list((tmp_path / "root").rglob("spools"))


@pytest.mark.parametrize("write", [write_bag, write_mcap])
def test_parts_are_one_log_and_numbered_episodes_are_not(lake, tmp_path, write):
    for number, part in enumerate(np.array_split(np.arange(len(SESSION)), 11)):
        write(tmp_path / "split" / f"run_{number}", [SESSION[n] for n in part])
    for number in range(3):
        write(tmp_path / "apart" / f"episode_{number}", forces(start=START + 3000 * MS * number))

    assert lake.ingest(tmp_path / "split", "log").counts()["files"]["ingested"] == 1
    assert_is_the_session(lake, None)
    assert lake.ingest(tmp_path / "apart", fps=10).episodes == 3


def test_a_ros_2_bag_is_the_parts_that_it_lists(lake, tmp_path):
    bag = write_bag(tmp_path / "log", SESSION[:900], "sqlite3")
    next(write_bag(tmp_path / "more", SESSION[900:], "sqlite3").glob("*.db3")).rename(bag / "rest.db3")
    about = bag / "metadata.yaml"
    about.write_text(about.read_text().replace("  - log.db3\n", "  - log.db3\n  - rest.db3\n"))

    lake.ingest(bag)
    assert_is_the_session(lake, None)


@pytest.mark.filterwarnings("error")
def test_stock_readers_slice_a_stream_by_time(lake, tmp_path):
    lake.ingest(write_mcap(tmp_path / "a", SESSION), "log")
    lake.ingest(write_mcap(tmp_path / "b", forces(start=START + 10**12)), "log", fps=10, clock="log")

    stock = intake.open_catalog(str(tmp_path / "root/catalog.yaml"))["log"].read()
    for dataset in (
        stock,
        lake["log"].dataset(),
        lake.select("log", where="episode_index >= 0")[::-1].dataset(),
    ):
        force = dataset["ft.wrench.force"]
        assert force.dims == dataset["ft.wrench.torque"].dims == ("ft_row", "xyz")
        part = force[(force.ft_time >= START + 500 * MS) & (force.ft_time < START + 510 * MS)]
        assert part.values.tolist() == [six(each)[:3] for each in of_topic("/ft")[200:210]]
        later = force.ft_time[force.ft_episode == 1]
        assert later.values.tolist() == [time for _, _, time, _ in forces(start=START + 10**12)]
    jpeg = stock["front.image_raw.compressed.data"][3].values.item()
    assert jpeg == of_topic("/front/image_raw/compressed")[3]["data"]
    assert stock["joint_states.position"].sel(joint="panda_joint3").shape == (200,)


def test_a_set_of_stretches_has_their_parts_of_each_stream(lake, tmp_path):
    lake.ingest(write_mcap(tmp_path / "a", SESSION), "log")
    lake.annotate(lake.select("log")[0], range_part=[(2, 9), (20, 30)])
    stretches = lake.select("log").during("part")
    stretches.freeze("parts")

    expected = np.concatenate([each.stream("ft.wrench.force").values for each in stretches])
    stock = intake.open_catalog(str(tmp_path / "root/catalog.yaml"))["parts"].read()
    for dataset in (stock, stretches.dataset()):
        np.testing.assert_array_equal(dataset["ft.wrench.force"], expected)
        np.testing.assert_array_equal(dataset["ft_time"], dataset["ft.stamp"])


def test_streams_grow_are_dropped_copied_and_mended(lake, tmp_path):
    logs = [forces(20000, START + n * 10**12, MS) for n in range(3)]
    for number, messages in enumerate(logs):
        lake.ingest(write_bag(tmp_path / f"log{number}", messages, "mcap"), "log", fps=10)
    for file in (tmp_path / "root").rglob("ft.stamp/c.0"):
        file.write_bytes(file.read_bytes()[:-9])
    assert not lake.verify().ok

    lake.ingest(tmp_path / "log2", "log")
    assert lake.verify(sources=True).problems == ()
    lake.drop(lake.select("log", where="episode_index = 1"))
    lake.copy("log", tmp_path / "other")
    for each in (lake, Lake(tmp_path / "other", workers=1)):
        dataset = each["log"].dataset()
        assert dataset["ft_time"].values.tolist() == [stamp_of(one[3]) for one in logs[0] + logs[2]]
        assert dataset["ft_episode"].values.tolist() == [0] * 20000 + [1] * 20000


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["sqlite3", "ros1", "mcap protobuf"])
def test_logs_and_the_lake_may_lie_on_s3(s3, s3_root, tmp_path, writer):
    WRITERS[writer](tmp_path / "logs/log", SESSION)
    s3.put(str(tmp_path / "logs"), folder := s3_root.replace("my lake", "logs"), recursive=True)

    (lake := Lake(s3_root, workers=2)).ingest(folder, "log")
    assert_is_the_session(lake, None)
    assert not [name for name in s3.find(s3_root) if "spools" in name]
