"""Signals that are made of several topics, each on its own clock and in its own frame."""

import numpy as np
import pytest

from tabero_lake import LakeError
from tests.logs import writers as log
from tests.logs.writers import MS, START


def arrays(topic, times, row):
    return [log.plain(topic, "Float64MultiArray", START + at * MS, row(at)) for at in times]


ARM = [log.joints(START + at * MS, {"a": 0.0, "b": 0.0}) for at in range(0, 4000, 10)]
NAMED = {"joints": "joint_states.position", "gripper_opening": "none"}


@pytest.mark.parametrize("gripper", ["g.data", "signal.gripper_command"])
def test_each_topic_of_an_action_counts_once(ingested, lake, gripper):
    moves = arrays("/d", [*range(30, 1000, 25), *range(3000, 4000, 200)], lambda _: [0.001, 0, 0, 0, 0, 0])
    grip = arrays("/g", [0, 1500, 2500, *range(3000, 4000, 20)], lambda at: [float(at != 1500)])
    ingested(ARM + moves + grip, fps=10, signals=NAMED)
    lake.name_signals(
        "log", {"gripper_command": "g.data:closed=0,open=1", "action": f"d.data+{gripper}:delta_pose"}
    )
    for rate in (10, 2):
        action = lake.select("log").resample(rate)[0]["signal.action"]
        assert action[:, 0].sum() == pytest.approx(0.001 * len(moves))
        assert action[:, 6].tolist() == [not 1.5 <= frame / rate < 2.5 for frame in range(4 * rate)]


def test_a_peak_in_the_slower_of_two_topics_counts(ingested, lake):
    force = arrays("/f", range(0, 4000, 10), lambda at: [90.0 * (at == 2020), 0, 0])
    torque = arrays("/t", [*range(2000), *range(2040, 4000)], lambda _: [0.0] * 3)
    (episode,) = ingested(force + torque, fps=10, signals={"wrench": "f.data+t.data"})
    times, values = episode.stream("signal.wrench")
    assert (values.max(), times[values[:, 0].argmax()]) == (90, 2.02)


@pytest.mark.parametrize(
    "stamp", [lambda at: at - 600 * (at >= 2000), lambda at: at * 4 // 5], ids=["step", "drift"]
)
def test_stamps_that_wander_show_no_later_value(ingested, stamp):
    forces = [
        log.wrench(START + stamp(at) * MS, [at] * 6, logged=START + at * MS) for at in range(0, 4000, 10)
    ]
    (episode,) = ingested([*forces, log.plain("/flag", "Bool", START, True)], fps=10)
    assert episode["signal.wrench"][:, 0].tolist() == list(range(0, 4000, 100))


def test_a_simulations_clock_times_the_topics_without_stamps(ingested):
    """It runs at half the speed of the wall's."""
    ticks = [(START + 2 * at * MS, 10**9 + at * MS, at) for at in range(0, 4000, 10)]
    messages = [
        ("/clock", "rosgraph_msgs/msg/Clock", wall, {"clock": log.stamp(own)}) for wall, own, _ in ticks
    ]
    messages += [log.wrench(own, [at] * 6, logged=wall) for wall, own, at in ticks]
    messages += [log.plain("/count", "Float64", wall, float(at)) for wall, _, at in ticks]
    (episode,) = ingested(messages, fps=10)
    assert episode["signal.wrench"][:, 0].tolist() == list(range(0, 4000, 100))
    times, counts = episode.stream("count.data")
    np.testing.assert_allclose(times, counts / 1000, atol=1e-6)


def poses(topic, frame):
    pose = {"position": log.xyz([0.3, 0, 0.2]), "orientation": log.xyz([1, 0, 0, 0])}
    times = range(START, START + 1000 * MS, 50 * MS)
    return [
        (topic, "geometry_msgs/msg/PoseStamped", at, {"header": log.header(at, frame), "pose": pose})
        for at in times
    ]


def test_poses_in_two_frames_are_not_combined(lake, tmp_path):
    named = {"ee_position": "tool.pose.position", "ee_rotation": "tool.pose.orientation:xyzw"}
    for name, frame in (("a", "link0"), ("b", "world")):
        file = log.write_mcap(tmp_path / name, poses("/tool", frame) + poses("/goal", "table"))
        lake.ingest(file, name, fps=10, signals=named)
    with pytest.raises(LakeError, match=r"in the link0 frame.*in the world frame"):
        lake.select().samples({"signal.ee_position": 0})
    target = {"action": "goal.pose.position+goal.pose.orientation:absolute_pose_xyzw"}
    with pytest.raises(LakeError, match="in the frames link0 and table"):
        lake.name_signals("a", target)
    lake.name_signals("a", target | {"ee_position": "tool.pose.position:base"})
    assert lake.select("a")[0]["signal.action"].shape == (10, 7)


def test_a_log_goes_back_to_an_earlier_rate(lake, tmp_path):
    file = log.write_mcap(tmp_path / "log", log.forces())
    for fps in (10, 20, 10):
        lake.ingest(file, "log", fps=fps, replace=True)
        assert lake.episodes()[["fps", "num_frames"]].to_numpy().tolist() == [[fps, fps]]


def test_a_camera_that_stops_early_does_not_end_the_episode(ingested):
    jpeg = log.encoded(np.zeros((16, 16, 3), np.uint8))
    pictures = [log.compressed(START + at * MS, "/cam", jpeg) for at in range(0, 1000, 100)]
    with pytest.raises(LakeError, match=r"stops 3.09 s before.*--fps"):
        ingested(pictures + log.forces(400))
