"""Timing, rotations and padding in samples follow what the columns are."""

import json
import re
import shlex

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tabero_lake
from tabero_lake import Lake, LakeError
from tests.formats.writers import write_aloha, write_lerobot, write_rlds
from tests.recorders import read_demos, write_generic, write_libero
from tests.sources import one_motion

STATE, ACTION = "signal.state", "signal.action"


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


@tabero_lake.recipe(action=ACTION, position="signal.ee_position")
def goal(action, position):
    return position + 0.05 * action[:, :3]


def test_each_observation_has_the_command_that_follows_it(lake, tmp_path):
    lake.ingest(file := write_libero(tmp_path / "in", lengths=(12,), image_size=None), "c")
    arrays = read_demos(file)["demo_0"].arrays
    lake.select("c").map(
        lambda episode: {"push": episode["actions"][:, :3]}, store=True, kinds={"push": "relative"}
    )
    selection = lake.select("c").with_names({"goal": goal, "move": "actions[:3]"})
    names = (ACTION, "actions", "rewards", "goal", "move", "derived.push", "obs.ee_pos")
    samples = selection.samples(dict.fromkeys(names, 0) | {"signal.gripper_command": [-1, 0, 11]})
    batch = samples[:]
    for name in (ACTION, "actions", "move", "derived.push"):
        np.testing.assert_allclose(batch[name][:, :3], arrays["actions"][1:, :3], atol=1e-6)
    np.testing.assert_array_equal(batch["rewards"], arrays["rewards"][1:])
    np.testing.assert_array_equal(batch["obs.ee_pos"], arrays["obs/ee_pos"][:-1])
    np.testing.assert_allclose(batch["goal"], arrays["obs/ee_pos"][1:], atol=1e-6)
    assert batch["signal.gripper_command_is_pad"][0].tolist() == [True, False, True]
    np.testing.assert_array_equal(samples.episode(0)["actions"], arrays["actions"])
    np.testing.assert_array_equal(
        selection.windows(["actions", "obs.ee_pos"], 4)[-1]["actions"], arrays["actions"][-4:]
    )
    np.testing.assert_array_equal(
        selection.samples({"actions": 0}, align="recorded")[:]["actions"], arrays["actions"]
    )
    assert len(selection.samples({STATE: 0})) == 12

    slower = selection.resample(5).samples({"signal.ee_position": [0, 1], "signal.action_delta": 0})[:]
    reached = slower["signal.ee_position"][:, 0] + slower["signal.action_delta"][:, :3]
    np.testing.assert_allclose(reached, slower["signal.ee_position"][:, 1], atol=1e-6)


def test_both_timings_mix_only_when_they_are_aligned(lake, tmp_path):
    for original in (True, False):
        lake.ingest(one_motion.libero(tmp_path / str(original), original)[0], f"c{original:d}")
    first, second = np.split(lake.select().samples({STATE: 0, ACTION: 0})[:][ACTION], 2)
    np.testing.assert_array_equal(first, second)
    with pytest.raises(LakeError, match='leave out align="recorded"'):
        lake.select().samples({STATE: 0, ACTION: 0}, align="recorded")
    meaning = lake.select("c1")[0].describe(ACTION).meaning
    assert (meaning.timing, meaning.rate, meaning.polarity) == ("before", 20, "-1 open, +1 closed")
    assert lake.select("c1")[0].describe(STATE).meaning.frame == "world"


def labelled(lake, folder, labels, state, action):
    import pyarrow as pa
    import pyarrow.parquet as pq

    write_lerobot(folder, "v2.1", lengths=(len(state),), camera=None)
    (file,) = folder.glob("data/*/*")
    table, info = pq.read_table(file), json.loads((folder / "meta/info.json").read_text())
    for key, values in {"observation.state": state, "action": action}.items():
        table = table.set_column(table.column_names.index(key), key, pa.array(list(values)))
        info["features"][key] = {"dtype": "float64", "shape": [len(labels)], "names": list(labels)}
    pq.write_table(table, file)
    (folder / "meta/info.json").write_text(json.dumps(info))
    lake.ingest(folder, folder.name)
    return lake.select(folder.name)


def relative(selection):
    return selection.samples({STATE: 0, ACTION: range(4)}, relative=True)


def test_a_gripper_is_told_by_the_word_that_says_what_its_column_is(lake, tmp_path):
    labels = (
        "gripper_x",
        "gripper_roll",
        "Gripper",
        "leftGripperWidth",
        "gripper.pos",
        "wrist_force_x",
        "regrip",
    )
    values = np.linspace(1, 2, 8)[:, None].repeat(len(labels), 1)
    chunk = relative(labelled(lake, tmp_path / "c", labels, values, values))[0][ACTION]
    assert chunk[0].tolist() == [0, 0, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("form", ["axis_angle", "euler_xyz", "xyzw", "joint"])
def test_a_turn_across_pi_is_small_or_refused(lake, tmp_path, form):
    angles = np.linspace(3.10, 3.19, 10)
    turns = Rotation.from_rotvec(
        angles[:, None] * ([0.6, 0.8, 0] if form in ("axis_angle", "xyzw") else [1, 0, 0])
    )
    values = {"axis_angle": turns.as_rotvec(), "xyzw": turns.as_quat(canonical=True)}.get(
        form, turns.as_euler("xyz")
    )
    selection = labelled(lake, tmp_path / "c", "abcd"[: values.shape[1]], values, values)
    with pytest.raises(LakeError, match="jumps as an angle does"):
        relative(selection)
    lake.name_signals(
        "c",
        {"joints": "observation.state"} if form == "joint" else {"ee_rotation": f"observation.state:{form}"},
    )
    chunk = relative(lake.select("c"))[3][ACTION]
    sizes = Rotation.from_quat(chunk).magnitude() if form == "xyzw" else np.linalg.norm(chunk, axis=1)
    np.testing.assert_allclose(sizes, [0, 0.01, 0.02, 0.03], atol=1e-6)


def test_columns_in_another_order_are_not_mixed_until_they_are_put_in_one(lake, tmp_path):
    values = np.arange(24.0).reshape(8, 3) / 24
    labelled(lake, tmp_path / "a", "xyz", values, values)
    labelled(lake, tmp_path / "b", "zxy", values[:, [2, 0, 1]], values[:, [2, 0, 1]])
    with pytest.raises(LakeError, match=r"--set 'action=action\[1\]\+action\[2\]\+action\[0\]'"):
        lake.select().samples({ACTION: 0})
    lake.name_signals("b", {"action": "action[1]+action[2]+action[0]"})
    np.testing.assert_array_equal(lake.select().samples({ACTION: 0})[:][ACTION], np.vstack([values, values]))


def test_statistics_of_other_offsets_do_not_scale_a_chunk(lake, tmp_path):
    lake.ingest(one_motion.tabero(tmp_path / "in")[0], "c")
    options = {"relative": True, "normalize": {ACTION: "min_max"}}
    short = lake.select("c").samples({ACTION: range(2)}, **options)
    with pytest.raises(LakeError, match=r"offsets 0 to 1, but .* offsets 0 to 9"):
        lake.select("c").samples({ACTION: range(10)}, statistics=short.statistics, **options)


def test_a_mobile_base_is_commanded_padded_and_resampled(lake, tmp_path):
    write_aloha(path := tmp_path / "in/episode_0.hdf5", steps=12)
    with h5py.File(path, "a") as file:
        file["base_action"] = base = np.arange(24, dtype="f4").reshape(12, 2) + 1
        arms = file["action"][:]
    lake.ingest(path, "c", fps=50)
    np.testing.assert_array_equal(lake.select("c")[0][ACTION], np.c_[arms, base])
    chunk = relative(lake.select("c"))[11][ACTION]
    np.testing.assert_allclose(chunk[0], [*[0.01] * 6, arms[11, 6]] * 2 + [*base[11]], atol=1e-6)
    assert not chunk[1:, 14:].any()
    np.testing.assert_array_equal(
        lake.select("c").resample(25)[0][ACTION], np.c_[arms[1::2], (base[::2] + base[1::2]) / 2]
    )


def test_openpi_is_asked_whether_it_adapts_an_aloha(lake, tmp_path, cli):
    write_aloha(path := tmp_path / "in/episode_0.hdf5", steps=12)
    lake.ingest(path, "c", fps=50)
    command = (
        "stats",
        "c",
        "--format",
        "openpi",
        "--horizon",
        1,
        "--out",
        tmp_path / "s.json",
        "--root",
        lake.root,
    )
    assert "--adapt-to-pi or --no-adapt-to-pi" in cli(*command).stderr
    found = []
    for flag in ("--no-adapt-to-pi", "--adapt-to-pi"):
        assert cli(*command, flag).exit_code == 0
        found.append(json.loads((tmp_path / "s.json").read_text())["norm_stats"])
    for name in ("state", "actions"):
        np.testing.assert_allclose(
            found[1][name]["mean"][7:13], np.array(found[0][name]["mean"][7:13]) * [1, -1, -1, 1, 1, 1]
        )
    # An open gripper: a finger at 58 mm turns the servo by a quarter turn, and its leader's end is at 1.491 rad.
    assert found[1]["state"]["q99"][6] == pytest.approx((np.pi / 2 - 0.5476) / (1.6296 - 0.5476))
    assert found[1]["actions"]["q99"][6] == pytest.approx(1.01 * (1.491 + 0.6213) - 0.6213 - 0.5476, abs=1e-5)


def test_poses_that_serve_as_actions_stay_with_their_frames(lake, tmp_path):
    lake.ingest(one_motion.umi(tmp_path / "in")[0], "c", fps=60)
    episode = lake.select("c").resample(20)[0]
    np.testing.assert_array_equal(episode["robot0_eef_pos"], one_motion.P[:-1:3])
    np.testing.assert_array_equal(episode[ACTION], episode[STATE])


def test_an_array_that_is_called_an_action_is_not_resampled_as_an_observation(lake, tmp_path):
    lake.ingest(write_generic(tmp_path / "a.hdf5"), "c", fps=10)
    lake.select("c").map(
        lambda episode: dict.fromkeys(("action", "traction"), episode["actions"]), store=True
    )
    episode = lake.select("c").resample(5)[0]
    assert len(episode["derived.traction"]) == episode.num_frames
    with pytest.raises(LakeError, match="`kinds` of `map`"):
        episode["derived.action"]


def test_text_is_collated_and_windows_have_a_limit(lake, tmp_path):
    write_rlds(tmp_path / "in")
    lake.ingest(tmp_path / "in", "c")
    assert type(lake.select("c").windows("language_instruction", 2)[1]["language_instruction"]) is list
    with pytest.raises(LakeError, match="at most 10,000 frames"):
        lake.select("c").windows("action", 10**9, pad=True)


ARM = [f"{joint}.pos" for joint in ("pan", "lift", "elbow", "flex", "roll", "gripper")]
WAVE = np.sin(np.arange(20)[:, None] / 5 + np.arange(9))


def arm_signals(unit="", opened=1):
    ends = f"closed=0,open={opened}"
    named = {"joints": f"observation.state[0:5]:{unit}", "action": f"action:joint_positions,{unit}"}
    return named | {"gripper_opening": f"observation.state[5]:{ends}", "gripper_command": f"action[5]:{ends}"}


def pasted(lake, cli, error):
    command = re.search(r"`tabero-lake (signals [^`]*)`", str(error.value))[1]
    assert cli(*shlex.split(command), "--root", lake.root).exit_code == 0


def test_two_arms_in_degrees_and_radians_are_refused_until_all_their_columns_agree(lake, tmp_path, cli):
    radians = np.c_[WAVE[:, :5], (WAVE[:, 5] + 1) / 2]
    degrees = radians * [*[180 / np.pi] * 5, 100]
    for name, values in (("rad", radians), ("deg", degrees)):
        labelled(lake, tmp_path / name, ARM, values, values)
    jobs = (
        lambda: lake.select(["rad", "deg"]).samples({"signal.action": 0}),
        lambda: lake.select(["rad", "deg"]).statistics(),
        lambda: lake.export_lerobot(["rad", "deg"], tmp_path / "out"),
    )
    for job in jobs:
        with pytest.raises(LakeError, match="units seem to differ"):
            job()
    lake.name_signals("rad", arm_signals())
    lake.name_signals("deg", arm_signals("degrees", 100))
    for name in ("signal.state", "signal.action"):
        with pytest.raises(LakeError, match=r"\+100 open") as refusal:
            lake.select(["rad", "deg"]).samples({name: 0})
        pasted(lake, cli, refusal)
        np.testing.assert_allclose(
            lake.select(["rad", "deg"]).samples({name: 0})[20:][name], radians, atol=1e-5
        )


def test_a_bases_velocities_are_neither_degrees_nor_targets(lake, tmp_path):
    labels, values = [*ARM, "x.vel", "y.vel", "theta.vel"], 30 * WAVE + 30
    selection = labelled(lake, tmp_path / "kiwi", labels, values - 1, values)
    np.testing.assert_allclose(relative(selection)[:][ACTION][:, 0, 5:], values[:, 5:], atol=1e-5)
    with pytest.raises(LakeError, match=r"8 columns.*5 joints.*base_command"):
        lake.name_signals("kiwi", arm_signals("degrees", 100))
    lake.name_signals("kiwi", arm_signals("degrees", 100) | {"base_command": "action[6:9]"})
    episode = lake.select("kiwi")[0]
    np.testing.assert_allclose(
        episode["signal.action"], np.c_[np.radians(values[:, :5]), values[:, 5:]], atol=1e-5
    )
    np.testing.assert_allclose(relative(lake.select("kiwi"))[:][ACTION][:, 0, 5:], values[:, 5:], atol=1e-5)
    slower = lake.select("kiwi").resample(episode.row["fps"] / 2, approximate=True)[0]
    np.testing.assert_allclose(
        slower["signal.base_command"], values[:, 6:].reshape(10, 2, 3).mean(1), atol=1e-4
    )


@pytest.mark.parametrize(("recorder", "export"), [("aloha", "lerobot"), ("libero", "rlds"), ("eden", "rlds")])
def test_an_export_that_is_ingested_again_knows_its_actions(lake, tmp_path, recorder, export):
    path, named = one_motion.RECORDERS[recorder][1](tmp_path / "in")
    lake.ingest(path, "first", fps=20, task="lift", signals=named)
    lake.ingest(getattr(lake, f"export_{export}")("first", tmp_path / "out").path, "again")
    slower = lake.select("again").resample(10, approximate=True)[0]["signal.action"]
    every = lake.select("again")[0]["signal.action"][:, :3].reshape(-1, 2, 3)
    np.testing.assert_allclose(slower[:, :3], every[:, 1] if recorder == "aloha" else every.sum(1), atol=1e-6)
