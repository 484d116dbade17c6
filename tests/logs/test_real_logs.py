"""Logs that other people recorded equal the library's own reading, message for message."""

import dataclasses
from collections import defaultdict

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2

from tabero_lake import seconds
from tests.export.reading import read_lerobot
from tests.logs import oracle
from tests.logs.writers import typestore

LOGS = {
    "reem_wave/wave.bag": 521,
    "pr2_joints/joint_states_indexed.bag": 1598,
    "ur3e_two_wrenches": 12031 + 7027 + 7025,
    "rover_arm_sim": 4712 + 1866,
}


def leaves(name, value):
    if not dataclasses.is_dataclass(value):
        yield name, value
    elif value.__msgtype__.endswith(("/Vector3", "/Quaternion")):
        yield name, [getattr(value, axis) for axis in "xyzw" if hasattr(value, axis)]
    elif value.__msgtype__.endswith("/Time"):
        yield name.replace("header.", ""), value.sec * 10**9 + value.nanosec
    else:
        for field in dataclasses.fields(value):
            yield from (
                () if field.name[0] == "_" else leaves(f"{name}.{field.name}", getattr(value, field.name))
            )


@pytest.mark.parametrize("log", LOGS)
def test_every_message_is_as_rosbags_reads_it(lake, real_logs, log):
    lake.ingest(real_logs / log, "log", fps=30)

    expected, store = defaultdict(list), typestore(ros1 := log.endswith(".bag"))
    with (rosbag1 if ros1 else rosbag2).Reader(real_logs / log) as reader:
        for connection, time, data in reader.messages():
            topic = connection.topic.strip("/").replace("/", ".")
            message = (store.deserialize_ros1 if ros1 else store.deserialize_cdr)(data, connection.msgtype)
            for name, value in [(f"{topic}.log_time", time), *leaves(topic, message)]:
                expected[name].append(value)
    assert sum(len(rows) for name, rows in expected.items() if name.endswith("log_time")) == LOGS[log]

    (episode,) = lake.select("log")
    dataset, attrs, compared = lake["log"].dataset(), lake["log"].attrs(0), {"frame_time"}
    for name, rows in expected.items():
        topic, _, last = name.rpartition(".")
        if last == "frame_id":
            assert set(rows) == {attrs[topic.removesuffix(".header").replace(".", "/")]["header/frame_id"]}
        elif last != "name" and np.size(rows):
            if names := expected.get(f"{topic}.name") if np.ndim(rows) == 2 else None:
                labels = episode.describe(name).meaning.labels
                rows = [
                    [row[own.index(label)] for label in labels] for row, own in zip(rows, names, strict=True)
                ]
            np.testing.assert_array_equal(dataset[name].values, rows, name)
            compared.add(name)
    assert compared == set(dataset.data_vars)
    assert lake.verify(sources=True).problems == ()
    assert lake.audit().findings == ()


def test_simulated_stamps_are_the_clock_where_all_topics_share_them(lake, real_logs):
    for name in ("reem_wave", "rover_arm_sim"):
        lake.ingest(real_logs / name, name, fps=50)
        assert lake.select(name)[0].describe("joint_states.position").clock == "joint_states/stamp"
    assert lake.select("reem_wave")[0].num_frames == pytest.approx(521, abs=2)


def test_of_two_wrenches_the_user_names_one(lake, real_logs):
    topic = "force_torque_sensor_broadcaster.wrench.wrench"
    lake.ingest(real_logs / "ur3e_two_wrenches", "ur", fps=30)
    assert f"{topic}.force + {topic}.torque" in lake.signals("ur").set_index("signal")["binding"]["wrench"]

    lake.name_signals("ur", {"wrench": f"{topic}.force + {topic}.torque"})
    (episode,) = lake.select("ur")
    assert episode.stream("signal.wrench").values.shape == (7025, 6)
    assert np.isfinite(episode["signal.wrench"]).all()


@pytest.mark.parametrize(
    ("log", "joints"),
    [
        ("reem_wave", "arm_right_1_joint:arm_right_7_joint"),
        ("pr2_joints", "r_shoulder_pan_joint,r_shoulder_lift_joint,r_elbow_flex_joint"),
        ("rover_arm_sim", "arm_1_link_joint:arm_3_link_joint"),
    ],
)
def test_real_joints_by_label_have_no_error(lake, real_logs, log, joints):
    lake.ingest(real_logs / log, "log", fps=30, signals={"joints": f"joint_states.position[{joints}]"})
    assert not lake.audit().errors


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_a_real_log_from_the_audit_to_an_export(lake, real_logs, tmp_path):
    expected = oracle.export_real(lake, real_logs, tmp_path / "out")
    assert lake.audit().findings == ()

    samples = lake.select("ur").samples({"signal.wrench": seconds(np.array(oracle.WINDOW_MS) / 1000)})
    for frame in range(0, len(samples), 50):
        np.testing.assert_array_equal(samples[frame]["signal.wrench"], expected["observation.touch"][frame])
    (found,) = read_lerobot(tmp_path / "out")
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, 1e-6, err_msg=key)
    assert (tmp_path / "out/meta/interface.json").exists()
