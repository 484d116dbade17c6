"""An interface gives what samples and exports hold, and the recorded commands back."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tabero_lake
from tabero_lake import Lake, LakeError, load_interface, seconds
from tests.core.test_streams import DEMOS, EPOCH, FPS, NAMED, new_lake
from tests.export.reading import read_lerobot, read_rlds
from tests.recorders import write_generic, write_libero
from tests.robot.replay import assert_observed, assert_replays, recorded, steps_of
from tests.sources.one_motion import OPEN, RECORDERS, STEPS, P, R

ACTION, STATE = "signal.action", "signal.state"
NAMES = [name.replace(" ", "_") for name in RECORDERS]
# Its state follows the action across half a turn, before the pose gets there.
LOOKS_AHEAD = "tabero"


def drawn(rng, selection, name):
    """Samples with random history, scaling and, where the action allows it, relative chunks."""
    state = {LOOKS_AHEAD: "signal.state_pos_6d", "eden": "signal.joints"}.get(name, STATE)
    offsets = {state: sorted({0, *rng.integers(-4, 1, 2).tolist()}), ACTION: range(rng.integers(1, 6))}
    modes = {key: rng.choice(["mean_std", "min_max", "quantile"]) for key in offsets if rng.random() < 0.7}
    for frame in rng.permutation(["base", "tool", ""]):
        try:
            relative = {"relative": {ACTION: state}, "relative_frame": frame} if frame else {}
            return selection.samples(offsets, normalize=modes, **relative)
        except LakeError:
            continue
    raise AssertionError(name)


def same_commands(found, expected):
    """A rotation may come back on its other branch."""
    differs = ~np.isclose(found, expected, 1e-4, 1e-4)
    if differs.any():
        assert not differs[:, :3].any() and not differs[:, 7:].any()
        build, stop = (Rotation.from_quat, 7) if found.shape[1] == 8 else (Rotation.from_rotvec, 6)
        assert build(found[:, 3:stop]).approx_equal(build(expected[:, 3:stop]), 1e-4).all()
        assert not differs[:, stop:].any()


def test_every_recorder_replays_without_the_lakes_other_libraries(motions, tmp_path):
    rng, cases = np.random.default_rng(0), {}
    for name in NAMES:
        for draw in range(3):
            samples, episode = drawn(rng, motions.select(name), name), motions.select(name)[0]
            robot = samples.interface()
            robot.save(tmp_path / f"{name}{draw}.json")
            cases[f"{name}{draw}"] = robot, episode, (batch := samples[:])
            np.savez(
                tmp_path / f"{name}{draw}",
                output=batch[ACTION],
                **{each: episode[each] for each in robot.inputs},
            )

    subprocess.run([sys.executable, Path(__file__).with_name("bare.py"), tmp_path], check=True)

    for case, (robot, episode, batch) in cases.items():
        found = dict(np.load(tmp_path / f"{case}.found.npz"))
        commands = {name: found.pop(f"command {name}") for name in robot.commands}
        assert_observed(found, batch | {"task": batch["task"].astype(str)})
        real, late = ~batch[f"{ACTION}_is_pad"], episode.row["observation_timing"] == "after_action"
        for name, chunks in commands.items():
            rows = np.add.outer(np.arange(STEPS), np.arange(chunks.shape[1]))[real] + late
            same_commands(chunks[real], recorded(episode, name)[rows])


@pytest.mark.parametrize("action", ["signal.action_delta", "signal.action_pos_6d"])
@pytest.mark.parametrize(
    "name", ["tabero_with_quaternions", "isaac_lab_3", "libero", "robomimic", "robomimic_absolute"]
)
def test_the_common_actions_become_each_recorders_own(motions, name, action):
    relative = {action: "signal.state_pos_6d"} if "6d" in action else False
    samples = motions.select(name).samples({"signal.state_pos_6d": 0, action: range(4)}, relative=relative)
    robot, episode, played = samples.interface(), motions.select(name)[0], []
    for frame, step in enumerate(steps_of(robot, episode)[:STEPS]):
        robot.observe(step)
        played.append((robot.act() if frame % 4 else robot.act(samples[frame][action]))[0])
    same_commands(np.array(played), episode["actions"][-STEPS:])


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("eden", "aloha", "robot_log")])
def test_the_common_state_and_action_are_the_same_for_every_arm(motions, name):
    names = ("signal.state_pos_6d", "signal.action_pos_6d", "signal.action_pos_6d_achieved")
    batch = motions.select(name).samples(dict.fromkeys(names, 0))[: STEPS - 1]
    pose = np.c_[P, R.as_matrix()[:, 0], R.as_matrix()[:, 1]]
    for key, first in zip(names, (0, 1, 1), strict=True):
        np.testing.assert_allclose(batch[key][:, :9], pose[first : STEPS - 1 + first], atol=2e-5)
    if name not in ("ur5e", "umi"):
        assert batch[names[1]][:, 9].tolist() == (OPEN[:-1] > 0).tolist()


@tabero_lake.recipe(force=("signal.squeeze", [-2, 0]))
def squeezing(force):
    return force[:, 1] - force[:, 0]


@pytest.mark.parametrize(
    "pictures", [{}, {"image_size": (20, 24), "letterbox": True}, {"image_size": 16, "cached": True}]
)
def test_touch_cameras_labels_and_recipes(soft, tmp_path, pictures):
    selection = soft.select("soft").with_names({"squeezing": squeezing, "tip": "signal.state[:3]"})
    offsets = {STATE: [-1, 0], "signal.marker_displacement": [-3, 0], "signal.camera.agentview_rgb": [-1, 0]}
    offsets |= {"squeezing": [-1, 0], "tip": 0, "row.task_id": 0, "signal.instruction": 0, ACTION: range(8)}
    samples = selection.samples(offsets, normalize={ACTION: "quantile"}, relative=True, **pictures)
    samples.interface().save(tmp_path / "policy.json")
    robot = load_interface(tmp_path / "policy.json", recipes=[squeezing])
    assert "actions" not in robot.inputs
    assert (robot.rate, robot.commands, robot.warm_up) == (20, ["actions"], 0)
    for episode in selection:
        for frame, chunk in assert_replays(robot, samples, episode).items():
            expected = episode["actions"][frame : frame + 8]
            np.testing.assert_allclose(chunk[: len(expected)], expected, atol=1e-4)


def corrected(tmp_path, named):
    rng = np.random.default_rng(1)
    arrays = {
        "actions": rng.normal(size=(30, 3)),
        "q": rng.normal(size=(30, 3)),
        "f": rng.normal(size=(30, 6)),
    }
    lake = Lake(tmp_path / "root", workers=1)
    usual = {"joints": "q:degrees", "gripper_opening": "none", "action": "actions:joint_positions,degrees"}
    lake.ingest(write_generic(tmp_path / "a.hdf5", [arrays]), "c", fps=10, task="go", signals=usual | named)
    return lake.select("c"), arrays


@pytest.mark.parametrize(
    ("wrench", "offsets", "warm_up"),
    [
        ("f:tare=5,scale=2", [-3, 0], 4),
        ("f:lag=-2,offset=1", [-1, 0], 2),
        ("f:lag=2", [-4, -2], 2),
        ("f", seconds([-0.25, 0]), 0),
    ],
)
def test_corrections(tmp_path, wrench, offsets, warm_up):
    action = "actions[2]+actions[0:2]:joint_positions,degrees,scale=0.5,offset=3,lag=1"
    selection, arrays = corrected(tmp_path, {"wrench": wrench, "action": action})
    samples = selection.samples({STATE: 0, "signal.wrench": offsets, ACTION: [-1, 0, 1]})
    robot = samples.interface()
    commands = assert_replays(robot, samples, selection[0])
    assert robot.warm_up == min(commands) == warm_up
    np.testing.assert_allclose(commands[9], arrays["actions"][10:12], atol=1e-5)


def test_a_lower_rate(soft):
    slower = soft.select("soft").resample(10, approximate=True)
    samples = slower.samples({STATE: [-2, 0], "signal.deformation": 0, ACTION: range(3)})
    robot = samples.interface()
    assert robot.rate == 10
    np.testing.assert_allclose(
        assert_replays(robot, samples, slower[1])[2], slower[1]["actions"][2:5], atol=1e-6
    )


@pytest.mark.parametrize(
    ("correction", "end"), [("", 0), (",tare=300", 0), (",lag=0.03s", -0.03), (",lag=-0.02s", 0)]
)
def test_a_stream_at_its_own_rate(tmp_path, correction, end):
    selection = new_lake(tmp_path, named=NAMED | {"wrench": NAMED["wrench"] + correction}).select("c")
    offsets = {
        "signal.wrench": seconds(np.linspace(-0.3, end, 40)),
        "signal.camera.top": [-1, 0],
        ACTION: range(2),
    }
    samples, demo = selection.samples(offsets), DEMOS[0]
    robot, order = samples.interface(), np.argsort(demo["ft/time"], kind="stable")
    times, values = (demo["ft/time"][order] - EPOCH) / 1e9, demo["ft/values"][order]
    arrived = np.ceil(times * FPS)
    steps = [
        {"ft.values": (times[arrived == frame], values[arrived == frame]), "cam.pictures": picture}
        for frame, picture in enumerate(selection[0]["signal.camera.top"])
    ]
    assert len(assert_replays(robot, samples, selection[0], steps=steps)) > 20
    with pytest.raises(LakeError, match=r"ft.values is read at its own rate, so give \(times, rows\)"):
        robot.observe(steps[0] | {"ft.values": values[0]}, 5)
    assert robot.streams == ["ft.values"] and robot.warm_up is None


def test_a_stream_that_is_read_once_a_frame_takes_one_row(tmp_path):
    robot = new_lake(tmp_path, named=NAMED).select("c").samples({"signal.wrench": 0}).interface()
    assert robot.streams == []
    with pytest.raises(LakeError, match="give its latest row"):
        robot.observe({"ft.values": (np.zeros(3), np.zeros((3, 6)))})


def test_a_long_run_keeps_only_what_it_needs(soft):
    robot = soft.select("soft").samples({STATE: [-3, 0], "signal.camera.agentview_rgb": [-1, 0]}).interface()
    step = steps_of(robot, soft.select("soft")[0])[3]
    for _ in range(1500):
        robot.observe(step)
    assert max(map(len, robot._run._rows.values())) < 10


def assert_exported(file, episode, exported, action="action", recipes=()):
    robot = load_interface(file, recipes)
    for frame, step in enumerate(steps_of(robot, episode)[: len(exported[action])]):
        observation = robot.observe(step)
        observation.pop("task", None)
        for key, found in observation.items():
            expected = np.asarray(exported[key][frame])
            expected = (
                expected.ravel() if "tactile." in key and np.ndim(found) == 1 else expected
            )  # as v3.0 has it
            assert np.shape(found) == expected.shape, key
            if expected.dtype == np.uint8:  # through a video or a JPEG
                assert np.abs(found.astype(int) - expected).mean() < 8, key
            else:
                np.testing.assert_allclose(found, expected, atol=1e-5, err_msg=key)
    return robot, set(observation), robot.act(exported[action][frame:])


@pytest.mark.parametrize("name", [name for name in NAMES if name not in (LOOKS_AHEAD, "eden")])
def test_each_export_comes_with_its_interface(motions, tmp_path, name):
    episode = motions.select(name)[0]
    done = motions.export_lerobot(name, tmp_path / "lerobot")
    (exported,) = read_lerobot(done.path)
    robot, keys, commands = assert_exported(done.path / "meta/interface.json", episode, exported)
    assert keys == {key for key in done.features if key.startswith("observation")}
    commanded = name not in ("ur5e", "umi")
    expected = recorded(episode, robot.commands[0]) if commanded else exported["action"]
    np.testing.assert_allclose(commands, expected[-1:], atol=1e-4)

    done = motions.export_rlds(name, tmp_path / "rlds")
    (exported,) = read_rlds(done.path)
    robot, keys, commands = assert_exported(done.path / "interface.json", episode, exported)
    assert keys == {key for key in done.features if key.startswith("observation")}
    if isinstance(commands, dict) or not commanded:
        np.testing.assert_allclose(commands["action"] if commanded else commands, exported["action"][-1:])
    else:
        same_commands(commands, recorded(episode, robot.commands[0])[-1:])


@pytest.mark.parametrize(
    "options", [{}, {"layout": "softvtbench"}, {"vision_only": True, "image_size": 24}], ids=str
)
def test_exports_with_touch_and_cameras(soft, tmp_path, options):
    done = soft.export_lerobot("soft", tmp_path / "out", where="episode_index = 1", **options)
    action = "actions" if "layout" in options else "action"
    (exported,) = read_lerobot(done.path)
    _, keys, commands = assert_exported(
        done.path / "meta/interface.json", soft.select("soft")[1], exported, action
    )
    assert keys == set(done.features) - {action}
    assert isinstance(commands, dict) == bool(options)
    assert str(tmp_path.parent) not in (done.path / "meta/interface.json").read_text()


def test_liberos_own_layout(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_libero(tmp_path / "in", lengths=(6,)), "a")
    done = lake.export_rlds("a", tmp_path / "out", layout="libero", include="actions")
    _, keys, commands = assert_exported(
        done.path / "interface.json", lake.select("a")[0], read_rlds(done.path)[0]
    )
    assert keys == {f"observation/{key}" for key in ("image", "wrist_image", "state", "joint_state")}
    np.testing.assert_allclose(commands, lake.select("a")[0]["actions"][-1:], atol=1e-6)
    assert list(json.loads((done.path / "interface.json").read_text())["left_out"]) == ["observation/actions"]


def test_an_export_of_two_recorders_has_an_interface_for_each(motions, tmp_path):
    done = motions.export_rlds(["isaac_lab_3", "libero"], tmp_path)
    robots = [load_interface(done.path / f"interface-{number}.json") for number in range(2)]
    assert ["obs.eef_quat" in robot.inputs for robot in robots] == [True, False]


def test_real_isaac_lab_demos(real_data, tmp_path):
    lake = Lake(tmp_path, workers=1)
    lake.ingest(real_data / "isaaclab/stack_teleop.hdf5", "real")
    samples = lake.select().samples(
        {STATE: [-1, 0], "signal.joints": 0, ACTION: range(4)}, normalize={STATE: "mean_std"}
    )
    robot = samples.interface()
    for episode in lake.select()[:3]:
        commands = assert_replays(robot, samples, episode)
        np.testing.assert_allclose([chunk[0] for chunk in commands.values()], episode["actions"], atol=1e-6)
