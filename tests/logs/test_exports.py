"""Synthetic logs through the exports and the other jobs, against plain loops over their messages."""

import json

import intake
import numpy as np
import pytest

from tabero_lake import Lake, LakeError, load_interface, seconds
from tests.core.test_streams import DEMOS, held, new_lake
from tests.export.reading import read_lerobot, read_rlds
from tests.logs.test_audit import arm, touch
from tests.logs.test_writers import latest, of_topic, six, stamp_of
from tests.logs.writers import ARM, MS, START, compressed, encoded, joints, session, wrench, write_mcap
from tests.recorders import frame_number, stamped_frames, write_tabero

ACTION = {"action": "joint_states.position[panda_joint1:panda_joint7]:joint_positions"}
pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
NO_GRIPPER = ACTION | {"gripper_opening": "none"}
WRENCH, WINDOW = "observation.tactile.wrench", np.arange(-40, 1, 10)


def filmed(times):
    pictures = stamped_frames(len(times))
    return [
        compressed(START + int(t * MS), "/top", encoded(one)) for t, one in zip(times, pictures, strict=True)
    ]


def ingest(lake, path, *topics, **options):
    messages = sorted((each for own in topics for each in own), key=lambda each: each[2])
    lake.ingest(write_mcap(path, messages), "log", **{"task": "wipe", "signals": ACTION} | options)


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("session")
    ingest(lake := Lake(folder / "root", workers=1), folder / "log", session())
    return lake


@pytest.mark.parametrize("rate", [20, 10])
def test_lerobot_has_the_wrench_a_window_and_any_stream(logged, tmp_path, rate):
    selection = (
        logged.select("log").resample(rate).with_names({"w": ("signal.wrench", seconds(WINDOW / 1000))})
    )
    done = logged.export_lerobot(selection, tmp_path, include=["observation.window=w", "ft.wrench.force"])

    (found,), forces = read_lerobot(tmp_path), of_topic("/ft")
    times = [t for t in map(stamp_of, of_topic("/front/image_raw/compressed")) if t > stamp_of(forces[0])]
    times = times[:: 20 // rate]
    assert done.frames == len(times)
    for frame, time in enumerate(times):
        moments = np.maximum(time + WINDOW * MS, stamp_of(forces[0]))
        window = [six(latest(forces, moment)[1]) for moment in moments]
        np.testing.assert_allclose(found["observation.window"][frame], window)
        np.testing.assert_allclose(found[WRENCH][frame], window[-1], 1e-6)
        np.testing.assert_allclose(found["ft.wrench.force"][frame], window[-1][:3])
        state = latest(of_topic("/joint_states"), time)[1]
        positions = [state["position"][state["name"].index(name)] for name in ARM]
        np.testing.assert_allclose(found["action"][frame], positions, 1e-6)
        picture = found["observation.images.wrist"][frame]
        assert frame_number(picture) == latest(of_topic("/wrist/image_raw"), time)[0]
        assert picture[1, 1, 0] > 150 > picture[1, 1, 2]
    interface = json.loads((tmp_path / "meta/interface.json").read_text())
    assert {WRENCH, "observation.window"} <= interface["observations"].keys() and not interface["left_out"]


def test_each_arms_wrench_is_touch_and_comes_back(lake, tmp_path):
    named = {f"{side}.wrench": f"{side}.wrench.force+{side}.wrench.torque" for side in ("left", "right")}
    for side, own in (
        ("left", "panda_joint1:panda_joint3"),
        ("right", "panda_joint7,panda_joint5,panda_joint6"),
    ):
        named[f"{side}.joints"] = named[f"{side}.action"] = f"joint_states.position[{own}]"
        named[f"{side}.gripper_opening"] = "none"
    topics = (
        arm(range(0, 1000, 10)),
        touch(range(1000), topic="/left"),
        touch(range(0, 1000, 30), topic="/right"),
    )
    ingest(lake, tmp_path / "log", *topics, fps=10, signals=named)

    for export in (lake.export_lerobot, lake.export_rlds):
        done = export("log", tmp_path / (name := export.__name__))
        assert list(done.path.rglob("interface.json"))
        lake.ingest(done.path, name)
        episode = lake.select(name)[0]
        assert episode["signal.left.wrench"][:9, 0].tolist() == list(range(0, 900, 100))
        assert episode["signal.right.wrench"][:9, 0].tolist() == [t - t % 30 for t in range(0, 900, 100)]
        for source in ("log", name):
            blind = export(source, tmp_path / f"{name}-{source}", vision_only=True)
            assert not any("wrench" in key for key in blind.features)


def test_rlds_keeps_the_jpegs_of_a_camera_whose_stamps_go_back(lake, tmp_path):
    times = [0, 250, 150, 350, 450, 550]
    shots = [(*each[:2], START + (300 + n) * MS, each[3]) for n, each in enumerate(filmed(times))]
    ingest(lake, tmp_path / "log", arm(range(0, 510, 10)), shots, fps=10, signals=NO_GRIPPER)
    (found,) = read_rlds(lake.export_rlds("log", tmp_path / "out").path)
    assert list(map(frame_number, found["observation/image"])) == [0, 0, 2, 1, 3, 4]


def test_compressed_depth_and_bayer_are_exported_as_they_are_read(lake, tmp_path):
    depth, mosaic = np.full((32, 48), 1234, np.uint16), np.zeros((32, 48), np.uint8)
    mosaic[::2, ::2] = 250
    forms = {
        "/top/depth": (bytes(12) + encoded(depth, "png"), "16UC1; compressedDepth png"),
        "/top": (encoded(mosaic, "png"), "bayer_rggb8; png compressed"),
    }
    shots = [
        compressed(START + n * 100 * MS, topic, *form) for topic, form in forms.items() for n in range(5)
    ]
    ingest(lake, tmp_path / "log", arm(range(0, 500, 10)), shots, signals=NO_GRIPPER)
    (found,) = read_rlds(lake.export_rlds("log", tmp_path / "rlds").path)
    np.testing.assert_allclose(found["observation/image"][0, 8, 8], [250, 0, 0], atol=4)
    assert (found["observation/depth"] == 1234).all()
    (found,) = read_lerobot(lake.export_lerobot("log", tmp_path / "lerobot").path)
    assert (found["observation.images.top_depth"] == 1234).all()


@pytest.mark.parametrize(("rate", "start"), [(14, 0.12), (20, 0.01), (20, 0)])
def test_a_video_with_its_own_clock_is_copied_only_if_each_frame_has_its_picture(lake, tmp_path, rate, start):
    def add_times(_, demo):
        demo.arrays["shot"] = start + np.arange(12) / rate

    write_tabero(tmp_path / "demos", videos=["agentview_rgb"], lengths=(12,), edit=add_times)
    lake.ingest(tmp_path / "demos", "c", fps=20, signals={"camera.top": "video.agentview_rgb:times=shot"})
    (found,) = read_lerobot(lake.export_lerobot("c", tmp_path / "out").path)
    earlier = [[row for row in range(12) if start + row / rate <= n / 20 + 1e-9] for n in range(12)]
    assert list(map(frame_number, found["observation.images.top"])) == [rows[-1] for rows in earlier if rows]


@pytest.mark.parametrize("lag", ["1", "0.1s"])
@pytest.mark.parametrize("rate", [10, 5])
def test_the_next_state_as_the_action_leaves_the_state_an_observation(lake, tmp_path, lag, rate):
    named = {"action": f"joint_states.position:joint_positions,lag={lag}"}
    ingest(lake, tmp_path / "log", arm(range(0, 1010, 10), speed=1), fps=10, signals=named)
    selection, times = lake.select("log").resample(rate), np.arange(rate) / rate
    for name in ("signal.joints", "joint_states.position"):
        np.testing.assert_allclose(selection[0][name][:rate, 0], times)

    done = lake.export_lerobot(selection, tmp_path / "out")
    (found,) = read_lerobot(done.path)
    np.testing.assert_allclose(found["observation.state"][:, 0], times, 1e-6)
    np.testing.assert_allclose(found["action"][:, 0], times + 1 / rate, 1e-6)
    assert (done.path / "meta/interface.json").exists(), done.notes


def test_trimming_keeps_a_press_at_rest(lake, tmp_path):
    moves = [
        joints(START + t * MS, dict.fromkeys(ARM, np.clip(t, 500, 1000) / 1000)) for t in range(0, 3000, 10)
    ]
    forces = [
        wrench(START + t * MS, [0, 0, 40 + 20 * (1500 <= t < 2000), 0, 0, 0]) for t in range(0, 3000, 10)
    ]
    ingest(lake, tmp_path / "log", moves, forces, fps=10)
    (episode,) = lake.select("log").trim_idle()
    assert episode.recorded_frames[[0, -1]].tolist() == [5, 20]
    assert (episode.stream("signal.wrench").values[:, 2] == 60).sum() == 50


def test_logs_that_tick_with_a_jittering_camera_need_no_option(lake, tmp_path):
    rng = np.random.default_rng(0)
    for name, step in zip("abc", (33.3, 33.9, 34.4), strict=True):
        times = 20 + np.arange(45) * step + rng.uniform(-7, 7, 45)
        times[20] += 18
        ingest(lake, tmp_path / name, arm(range(0, 1500, 10)), filmed(times))
    done = lake.export_lerobot("log", tmp_path / "out")
    assert done.frames == 135 and done.fps == pytest.approx(29.5, abs=0.2)
    assert (tmp_path / "out/meta/interface.json").exists() and not lake.audit().errors


@pytest.mark.parametrize("missed", [1, 8])
def test_a_dropped_picture_never_speeds_the_robot_up(lake, tmp_path, missed):
    topics = arm(range(0, 2000, 10)), filmed(np.delete(np.arange(40) * 50, range(15, 15 + missed)))
    ingest(lake, tmp_path / "log", *topics)
    for export in (lake.export_lerobot, lake.export_rlds):
        with pytest.raises(LakeError, match=r"before frame 15.*ingest --fps 20 --replace"):
            export("log", tmp_path / "out")
    assert ("timestamp_gap", 15) in [(each.check, each.frame) for each in lake.audit().findings]

    ingest(lake, tmp_path / "log", *topics, fps=20, replace=True)
    (found,) = read_lerobot(lake.export_lerobot("log", tmp_path / "out").path)
    np.testing.assert_allclose(np.diff(found["action"][:, 0]), 0.3 / 20, 1e-4)


def test_a_camera_may_be_polled_but_not_change_its_rate(lake, tmp_path):
    ingest(lake, tmp_path / "a", arm(range(0, 3300, 10)), filmed(np.round(np.arange(80) * 2.4) * 50 / 3))
    assert lake.export_lerobot("log", tmp_path / "out").fps == 25
    ingest(lake, tmp_path / "b", arm(range(0, 3300, 10)), filmed(np.cumsum([35] * 40 + [45] * 40)))
    with pytest.raises(LakeError, match=r"episode 1 .* changes its rate"):
        lake.export_lerobot("log", tmp_path / "both")


def test_labels_are_found_in_each_episode(lake, tmp_path):
    for name, others in (("one", {}), ("two", {"a": 9.0, "cc": 9.0})):
        moves = [joints(START + n * 100 * MS, {"b": 1.0, "c": 2.0, "d": 3.0} | others) for n in range(5)]
        ingest(lake, tmp_path / name, moves, fps=10, signals={"joints": "joint_states.position[d, b,c]"})
    selection = lake.select("log").with_names({"c": "joint_states.position[c]", "bc": "signal.joints[b:c]"})
    for episode in selection:
        assert episode["signal.joints"][0].tolist() == [3, 1, 2]
        assert (episode["c"][0], episode["bc"][0].tolist()) == (2, [1, 2])
        assert episode.describe("signal.joints").meaning.order == ("d", "b", "c")
    for columns, message in (("b,x", "no one column 'x'; its labels are b, c, d"), ("d:b", "has b before d")):
        with pytest.raises(LakeError, match=message):
            lake.name_signals("log", {"joints": f"joint_states.position[{columns}]"})


def test_signals_shows_names_and_each_topics_clock(logged):
    table = logged.signals("log").set_index("signal")
    assert table["binding"]["wrench"] == "ft.wrench.force + ft.wrench.torque"
    assert table["binding"]["topic ft"] == "ft.stamp"
    assert "WrenchStamped; timed by its stamps, as" in table["evidence"]["topic ft"]


def test_run_takes_the_options_of_a_log(cli, tmp_path):
    log = write_mcap(tmp_path / "log", arm([*range(0, 500, 10), *range(2000, 2500, 10)]))
    ran = cli(
        "run", log, "--out", tmp_path / "root", "--fps", 10, "--cut", 1, "--clock", "log", "--workers", 1
    )
    assert ran.exit_code == 0, ran.stderr
    assert [each["frame_time"][0] for each in Lake(tmp_path / "root").select("log")] == [
        START + MS,
        START + 2001 * MS,
    ]


def test_a_frozen_stretch_has_its_own_rows_in_the_catalog_and_in_a_copy(logged, tmp_path):
    logged.copy("log", tmp_path / "lake")
    lake = Lake(tmp_path / "lake", workers=1)
    table = lake.episodes("log")[["collection", "episode_index"]].assign(start=4, stop=21)
    lake.select(table).resample(10).freeze("part")
    lake.copy("part", tmp_path / "other")

    start, stop = lake.select("log")[0]["frame_time"][[4, 21]]
    forces = [each for each in of_topic("/ft") if start <= stamp_of(each) < stop]
    for root in ("lake", "other"):
        stock = intake.open_catalog(str(tmp_path / root / "catalog.yaml"))["part"].read()
        for dataset in (stock, Lake(tmp_path / root).select("part").dataset()):
            assert dataset["ft.wrench.force"].values.tolist() == [six(each)[:3] for each in forces]
            assert dataset["ft_time"].values.tolist() == list(map(stamp_of, forces))


def test_an_hdf5_export_gives_its_streams_back(tmp_path):
    lake = new_lake(tmp_path)
    lake.ingest(lake.export_hdf5("c", tmp_path / "out").path, "again")
    for episode, demo in zip(lake.select("again"), DEMOS, strict=True):
        np.testing.assert_array_equal(episode["signal.wrench"], held(demo, demo["t"]))


def test_an_hdf5_export_refuses_a_log(logged, tmp_path):
    with pytest.raises(LakeError, match="not recorded as HDF5"):
        logged.export_hdf5("log", tmp_path)


def test_a_robot_takes_joints_by_label_too(lake, tmp_path):
    moves = [joints(START + n * 100 * MS, {"a": n, "b": n + 0.1, "c": n + 0.2}) for n in range(5)]
    named = {
        "joints": "joint_states.position[c,a]",
        "action": "joint_states.position[c,a]:joint_positions,lag=1",
    }
    ingest(lake, tmp_path / "log", moves, fps=10, signals=named)
    robot = load_interface(lake.export_lerobot("log", tmp_path / "out").path / "meta/interface.json")
    robot.reset()
    assert robot.observe({"joint_states.position": np.array([1.0, 2, 3])})["observation.state"].tolist() == [
        3,
        1,
    ]


def test_the_jobs_see_the_frames_of_a_cut_log(lake, tmp_path):
    times = [*range(0, 1000, 10), *range(3000, 4000, 10)]
    ingest(lake, tmp_path / "log", arm(times), touch(times), fps=10, cut=1)
    selection, frames = lake.select("log"), np.array(times[::10])

    np.testing.assert_allclose(
        selection.statistics("signal.wrench")["signal.wrench"]["mean"][0], frames.mean()
    )
    found = selection.similar(np.add.outer(frames[13:16], np.arange(6)), "signal.wrench", k=1).iloc[0]
    assert found[["episode_index", "start", "stop", "cost"]].tolist() == [1, 3, 6, 0]
    rows = selection.map(lambda episode: {"rows": len(episode.stream("signal.wrench").times)})
    assert rows["rows"].tolist() == [100, 100]
    np.testing.assert_allclose(
        lake.score("log").table["score_path_length"].astype(float), 0.9 * 0.3 * 7**0.5, 1e-5
    )
    selection[[1]].freeze("second")
    stock = intake.open_catalog(f"{lake.root}/catalog.yaml")["second"].read()
    assert stock["ft.wrench.force"].values[:, 0].tolist() == times[100:]
