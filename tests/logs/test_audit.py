"""The audit of streams, on synthetic logs with known faults."""

import json

import numpy as np
import pytest

from tests.core.test_streams import new_lake
from tests.logs.writers import ARM, MS, START, image, joints, plain, session, wrench
from tests.recorders import stamped_frames


def arm(times, names=ARM, speed=0.3, **more):
    return [joints(START + t * MS, dict.fromkeys(names, speed * t / 1000), **more) for t in times]


def touch(times, late=2, **options):
    return [
        wrench(START + t * MS, np.arange(6) + t, logged=START + (t + late) * MS, **options) for t in times
    ]


@pytest.fixture
def findings(lake, ingested):
    def audit(*topics, **options):
        ingested(sorted((each for own in topics for each in own), key=lambda each: each[2]), **options)
        return [(each.check, each.field, each.frame, each.stop) for each in lake.audit().findings]

    return audit


def test_a_gap_in_a_bound_signal_is_an_error_over_its_stale_frames(lake, findings):
    found = findings(session(), fps=20)

    (episode,) = lake.select("log")
    stamps, frames = episode.stream("ft.stamp").values.tolist(), episode["frame_time"].tolist()
    stale = [n for n, time in enumerate(frames) if time - max(t for t in stamps if t <= time) > 100 * MS]
    assert found == [("stale_signal", "ft.wrench.force", stale[0], stale[-1] + 1)]
    (stored,) = json.loads(lake.episodes("log")["audit_findings"][0])
    assert (stored["severity"], stored["stop"]) == ("error", stale[-1] + 1)


def test_a_stream_that_starts_late_or_stops_early(lake, findings):
    other = touch(range(450, 2000, 5), topic="/desired")
    assert findings(arm(range(0, 2000, 10)), touch(range(0, 1400, 5)), other, fps=10) == [
        ("stale_signal", "ft.wrench.force", 15, 20),
        ("stream_gap", "desired.stamp", 0, 5),
    ]
    lake.name_signals("log", {"wrench": "desired.wrench.force + desired.wrench.torque"})
    first = lake.audit().findings[0]
    assert (first.check, first.frame, first.stop) == ("stale_signal", 0, 5) and "0.45 s late" in first.message


def test_what_speaks_only_on_change_is_no_fault(findings):
    times = [*range(0, 200, 10), *range(1500, 1700, 10)]
    grip = [plain("/grip", "Float64", START + t * MS, t / 2000) for t in times]
    named = {"gripper_opening": "grip.data:closed=0,open=1", "action": "cmd.position:joint_positions"}
    named["state"] = "joint_states.position + grip.data"
    assert not findings(arm(range(0, 3000, 10)), grip, arm(times, topic="/cmd"), fps=10, signals=named)


def test_each_publisher_of_joints_has_its_own_rows(lake, findings):
    left = arm([t for t in range(0, 3000, 10) if not 1000 < t < 1500], ["l1", "l2"])
    # Its stamps lie before those of the other's last message.
    right = [(*each[:2], each[2] + 12 * MS, each[3]) for each in arm(range(305, 3000, 10), ["r1", "r2"])]
    named = {"joints": "joint_states.position[r1,r2]"}
    assert findings(left, right, fps=10, signals=named) == [("stream_gap", "joint_states.stamp", 6, 12)]
    assert lake.select("log")[0]["frame_time"][0] == START + 305 * MS

    lake.name_signals("log", {"joints": "joint_states.position[l1:l2]"})
    assert [(each.frame, each.stop) for each in lake.audit().findings if each.severity == "error"] == [
        (8, 12)
    ]


def test_the_row_from_before_a_cut_is_no_gap(findings):
    marks = [plain("/on", "Bool", START + t * MS, on) for t, on in ((0, True), (900, False), (3000, True))]
    moves = arm([*range(0, 1000, 10), *range(3000, 4000, 10)])
    assert not findings(moves, marks, touch([*range(0, 1000, 5), *range(3000, 4000, 5)]), fps=10, cut="/on")


def test_backward_stamps_and_latency(lake, findings):
    forces = touch(range(0, 2000, 5), late=150)
    forces[110] = wrench(START + 520 * MS, np.zeros(6), logged=forces[110][2])
    assert findings(arm(range(0, 2000, 10)), forces, fps=10) == [
        ("backward_stamps", "ft.stamp", 5, 6),
        ("latency", "ft.stamp", None, None),
    ]
    assert "usually 150 ms" in lake.audit().findings[1].message


def test_a_missing_value_is_an_error_only_where_a_signal_reads_it(findings):
    forces, moves = touch(range(0, 2000, 5)), arm(range(0, 2000, 10), effort=[np.nan] * 7, velocity=[1.0] * 7)
    forces[71][3]["wrench"]["torque"]["y"] = np.nan
    moves[150][3]["velocity"] = []
    assert findings(moves, forces, fps=10) == [
        ("non_finite", "ft.wrench.torque", 3, 4),
        ("missing_values", "joint_states.velocity", 15, 16),
    ]


@pytest.mark.parametrize("frozen", [False, True])
def test_streams_that_are_slower_than_the_frames(findings, frozen):
    pictures = stamped_frames(8)[np.arange(8) * (not frozen)]
    shots = [image(START + n * 500 * MS, "/top/image_raw", one, "rgb8") for n, one in enumerate(pictures)]
    found = findings(arm(range(0, 3600, 200), speed=2), shots, fps=50)
    assert [each[0] for each in found] == ["dead_camera"] * frozen


def test_streams_that_a_user_has_timed(tmp_path):
    found = [each for each in new_lake(tmp_path).audit().findings if each.episode_index == 0]
    assert [
        (each.check, each.field, each.frame, each.stop) for each in found if each.check != "pose_jump"
    ] == [
        ("stale_signal", "ft.values", 0, 3),
        ("backward_stamps", "ft.values", 11, 12),
    ]
