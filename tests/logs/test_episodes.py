"""Clocks, frames and episodes, and logs that are not whole."""

import shutil
import sqlite3

import numpy as np
import pytest

from tabero_lake import LakeError, LakeWarning
from tests.logs import writers as log
from tests.logs.writers import MS, START


def sensor(topic, stamps):
    return [log.wrench(stamps(n), [n] * 6, topic, START + n * 10 * MS) for n in range(300)]


def on_time(n):
    return START + (n * 10 - 24) * MS


def simulated(n):
    return 1520 * 10**9 + n * 5 * MS


@pytest.mark.parametrize(
    ("stamps", "unstamped", "clock", "expected"),
    [
        ((on_time, on_time), True, None, ("stamp", "stamp")),
        ((on_time, simulated), False, None, ("stamp", "log_time")),
        ((on_time, lambda n: 0), False, None, ("stamp", "log_time")),
        ((on_time, lambda n: on_time(n) * (n != 7)), False, None, ("stamp", "log_time")),
        ((simulated, simulated), False, None, ("stamp", "stamp")),
        ((simulated, simulated), True, None, ("log_time", "log_time")),
        ((simulated, lambda n: simulated(n) + 10**11), False, None, ("log_time", "log_time")),
        ((simulated, simulated), True, "stamp", ("stamp", "stamp")),
        ((on_time, on_time), False, "log", ("log_time", "log_time")),
    ],
)
def test_clocks_are_never_mixed_unasked(ingested, stamps, unstamped, clock, expected):
    flags = [log.plain("/flag", "Bool", START, True)] * unstamped
    (episode,) = ingested(sensor("/a", stamps[0]) + sensor("/b", stamps[1]) + flags, fps=10, clock=clock)

    assert tuple(episode.describe(f"{topic}.wrench.force").clock[2:] for topic in "ab") == expected
    assert episode.stream("b.stamp").values.tolist() == list(map(stamps[1], range(300)))


def test_frames_need_a_rate_and_wait_for_named_signals(lake, tmp_path):
    commands = [log.plain("/command", "Float64MultiArray", START + n * MS, [n, 0]) for n in (255, 600)]
    file = log.write_mcap(tmp_path / "log", log.forces() + commands)
    with pytest.raises(LakeError, match=r"no camera.*--fps"):
        lake.ingest(file)

    lake.ingest(file, fps=10, signals={"action": "command.data"})
    (episode,) = lake.select("log")
    assert episode["frame_time"].tolist() == [START + (255 + 100 * n) * MS for n in range(8)]
    assert episode["signal.action"][[0, -1], 0].tolist() == [255, 600]


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("Bool", [True, True, False, True], [(10, 50), (70, 100)]),
        ("Int32", [1, 0, 0, 1], [(10, 30), (70, 100)]),
        ("Int32", [0, 0, 1, -1], [(10, 50), (50, 70)]),
        ("String", ["start", "start", "stop", "wipe"], [(10, 30), (30, 50), (70, 100)]),
        ("Empty", [None] * 4, [(10, 30), (30, 50), (50, 70), (70, 100)]),
    ],
)
def test_a_marker_cuts_episodes(ingested, kind, values, expected):
    markers = [log.plain("/marker", kind, START + (95 + 200 * n) * MS, each) for n, each in enumerate(values)]
    episodes = ingested(log.forces() + markers, fps=100, cut="/marker")

    for episode, (first, stop) in zip(episodes, expected, strict=True):
        assert episode.stream("ft.wrench.force").values[:, 0].tolist() == list(range(first - 1, stop))
        assert episode["signal.wrench"][:, 0].tolist() == list(range(first - 1, stop - 1))
    assert kind != "String" or episodes[2].row["marker"] == "wipe"


def test_gaps_cut_episodes(ingested):
    late = [log.joints(START + n * MS, dict.fromkeys(log.ARM, n / 1e4)) for n in (0, 900, 5200, 5900)]
    first, second = ingested(log.forces() + log.forces(start=START + 5000 * MS) + late, fps=10, cut="2s")

    assert (first.num_frames, second["frame_time"][0]) == (10, START + 5200 * MS)
    assert len(second.stream("signal.wrench").times) == 100


def test_options_are_remembered_and_others_need_replace(lake, cli, tmp_path):
    messages = log.forces() + log.forces(start=START + 5000 * MS)
    file = log.write_mcap(tmp_path / "log", messages)
    assert cli("ingest", file, "--fps", 10, "--cut", 2, "--root", tmp_path / "root").exit_code == 0
    ids = lake.episodes("log")["episode_id"].tolist()

    assert lake.ingest(file).version == lake.ingest(file, fps=10, cut=2, clock="auto").version == 1
    for options in ({"fps": 20}, {"cut": "none"}, {"clock": "log"}):
        with pytest.raises(LakeError, match=f"another --{min(options)}. Add --replace"):
            lake.ingest(file, **options)
    with pytest.raises(LakeError, match="--cut would be lost"):
        lake.ingest(shutil.copy(file, tmp_path / "copy.mcap"), "log", cut=3, replace=True)

    log.write_mcap(file, messages + log.forces(start=START + 9000 * MS))
    lake.ingest(file)
    assert lake.episodes("log")["episode_id"].tolist()[:2] == ids
    lake.ingest(file, fps=20, replace=True)
    table = lake.episodes("log")
    assert (table["num_frames"].tolist(), set(ids) & set(table["episode_id"])) == ([20] * 3, set())
    assert lake.ingest(file.rename(tmp_path / "moved.mcap"), "log").counts()["demos"]["unchanged"] == 3
    assert lake.verify(sources=True).problems == ()


@pytest.mark.parametrize("storage", ["ros1", "sqlite3", "mcap"])
def test_a_cut_log_is_recovered_only_when_asked_and_marked(lake, tmp_path, storage):
    messages, path = log.forces(2000), tmp_path / "log"
    path = log.write_mcap(path, messages) if storage == "mcap" else log.write_bag(path, messages, storage)
    file = next(path.glob("*.db3")) if path.is_dir() else path
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) * 3 // 10])
    with pytest.raises(LakeError, match="cut short; --recover"):
        lake.ingest(path, fps=10)

    with pytest.warns(LakeWarning, match="only part of it was recovered"):
        lake.ingest(path, fps=10, recover=True)
    (episode,) = lake.select("log", where="recovered")
    found = episode.stream("signal.wrench").values[:, 0].tolist()
    assert len(found) > 300 and found == list(range(len(found)))
    assert lake.verify(sources=True).problems == ()

    file.write_bytes(whole)
    lake.ingest(path)
    assert lake.episodes("log")[["episode_id", "recovered"]].values.tolist() == [[episode.id, False]]


def test_a_bag_that_was_never_closed(lake, tmp_path):
    """ROS writes the sizes of a chunk, and the place of the index, only afterwards."""
    data = bytearray(log.write_bag(tmp_path / "whole", log.forces(20)).read_bytes())
    at = data.index(b"index_pos=") + 10
    data[at : at + 8] = bytes(8)
    at = data.index(b"size=", 4096) + 5
    size, data[at : at + 8] = int.from_bytes(data[at : at + 4], "little"), bytes(8)
    (file := tmp_path / "log.bag.active").write_bytes(data[: at + 8 + size - 9])

    with pytest.raises(LakeError, match="--recover"):
        lake.ingest(file, fps=10)
    with pytest.warns(LakeWarning, match="recovered"):
        lake.ingest(file, fps=10, recover=True)
    assert lake.select("log")[0].stream("signal.wrench").values[:, 0].tolist() == list(range(19))


def test_a_killed_recorders_journal_is_read_and_left_as_it_is(lake, tmp_path):
    bag = log.write_bag(tmp_path / "log", log.forces(), "sqlite3")
    database = sqlite3.connect(bag / "log.db3")
    database.executescript("PRAGMA journal_mode = WAL; DELETE FROM messages WHERE id > 60")
    killed = shutil.copytree(bag, tmp_path / "killed", ignore=shutil.ignore_patterns("*.yaml", "*-shm"))
    database.close()
    before = {file: file.read_bytes() for file in killed.iterdir()}

    with pytest.raises(LakeError, match="never closed; --recover"):
        lake.ingest(killed, fps=10)
    with pytest.warns(LakeWarning, match="recovered"):
        lake.ingest(killed, fps=10, recover=True)
    assert len(lake.select("killed")[0].stream("signal.wrench").times) == 60
    assert {file: file.read_bytes() for file in killed.iterdir()} == before


def test_bad_logs_get_clear_errors_and_the_others_land(lake, tmp_path):
    folder = tmp_path / "logs"
    log.write_mcap(folder / "good", log.forces())
    log.write_mcap(folder / "empty", [])
    log.write_bag(folder / "void", [])
    log.write_mcap(folder / "unknown", [("/skin", log.OWN, START, b"\0\1\0\0")], defined=False)
    log.write_mcap(folder / "flat", [("/a", "A", START, b"?")], "flatbuffer")
    (folder / "text.bag").write_text("no bag at all")
    file = log.write_mcap(folder / "flipped", log.forces(), compression="NONE")
    file.write_bytes(file.read_bytes().replace(np.float64(52).tobytes(), np.float64(53).tobytes(), 1))

    with pytest.warns(LakeWarning, match="refused"):
        report = lake.ingest(folder, fps=10)
    reasons = {each.file.rpartition("/")[2].partition(".")[0]: each.reason for each in report.refused}
    assert report.episodes == 1
    assert reasons["empty"] == reasons["void"] == "the log holds no messages"
    assert "lab_msgs/msg/Skin is unknown" in reasons["unknown"]
    assert "'flatbuffer' is not one of" in reasons["flat"]
    assert "expected an MCAP file" in reasons["text"]
    assert "does not match its checksum; --recover" in reasons["flipped"]

    with pytest.warns(LakeWarning, match="recovered"):
        lake.ingest(file, fps=10, recover=True)
    found = lake.select("flipped")[0].stream("signal.wrench").values
    assert 50 < len(found) < 100 and found[-1, 0] == 99 and (np.diff(found) == 1).all()


def test_verify_sees_a_log_that_differs(lake, tmp_path):
    lake.ingest(file := log.write_mcap(tmp_path / "log", log.forces()), fps=10)
    log.write_mcap(file, [*log.forces()[:-1], log.wrench(START + 990 * MS, [0] * 6)])

    assert "ft/wrench/force differs at row 99" in lake.verify(sources=True).problems[0].message
