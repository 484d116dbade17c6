import ast

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export import plan
from tabero_lake.export.rlds import records
from tests import recorders
from tests.export.comparing import assert_episodes, assert_matches
from tests.export.oracle import matrix_of_euler, matrix_of_rotvec, sources
from tests.export.reading import read_json, read_rlds

RECORDERS = ["tabero", "libero", "isaaclab", "eden", "ur5e"]


def exported(lake, name, out, **options):
    """Row for row as recorded, which is what the oracle gives."""
    return read_rlds(lake.export_rlds(name, out, force=True, align="recorded", **options).path)


@pytest.mark.parametrize("name", RECORDERS)
def test_every_recorder_matches_its_source(lake, demos, out, name, monkeypatch):
    monkeypatch.setattr(plan, "FILE_BYTES", 50_000)
    done = lake.export_rlds(name, out, align="recorded")
    found, expected = read_rlds(done.path), [demo.rlds() for demo in demos[name]]
    assert done.path == out / name / "1.0.0"
    assert_episodes(found, expected)
    assert set(done.features) == set(expected[0])
    for episode, demo, language in zip(found, demos[name], lake.episodes(name)["language"], strict=True):
        assert episode["language_instruction"] == [language] * len(demo)
        assert episode["episode_metadata/file_path"] == [demo.file.name]
    actions = np.vstack([episode["action"] for episode in found]).astype(float)
    assert_matches(
        read_json(done.path / "statistics.json")["action"]["q99"], np.quantile(actions, 0.99, axis=0)
    )


def test_episodes_that_are_read_together_get_their_own_rows(lake_of, tmp_path, out):
    # The wider actions of the second file pad those of the first in the lake, and 256 rows make a chunk.
    files = [
        recorders.write_tabero(tmp_path / "in", lengths=(5, 300, 9, 270, 2, 40), action_width=7),
        recorders.write_tabero(tmp_path / "in", lengths=(8, 6, 11), task=1, seed=1, pose_form="quaternion"),
    ]
    lake, demos, order = lake_of(soft=files), sources("tabero", *files), [4, 0, 5, 1, 1, 3, 8, 6, 7, 2, 0]
    found = exported(lake, lake.select("soft")[order], out, vision_only=True)
    expected = [{"action": one.oxe_action(), "observation/state": one.oxe_state()} for one in demos]
    assert_episodes(found, [expected[place] for place in order])


@pytest.mark.parametrize("name", RECORDERS)
def test_joint_encodings(lake, demos, out, name):
    found = exported(lake, name, out, state_encoding="joint", action_encoding="joint_pos", cameras=False)
    expected = [
        {"observation/state": one.oxe_state(True), "action": one.oxe_action(True)} for one in demos[name]
    ]
    assert_episodes(found, expected)


@pytest.mark.parametrize("name", ["tabero", "libero", "isaaclab"])
def test_achieved_actions_with_quaternion_states(lake, demos, out, name):
    found = exported(lake, name, out, state_encoding="pos_quat", action_source="achieved", cameras=False)
    assert_episodes(found, [{"action": demo.oxe_action(achieved=True)} for demo in demos[name]])
    state, demo = found[0]["observation/state"], demos[name][0]
    assert_matches(Rotation.from_quat(state[:, 3:7]).as_matrix(), [*map(matrix_of_rotvec, demo.pose()[1])])
    assert_matches(state[:, [0, 1, 2, 7]], np.column_stack([demo.pose()[0], demo.opening()]))


def test_absolute_commands_of_every_form_mix(lake_of, tmp_path, out):
    short = recorders.write_tabero(tmp_path / "7", action_width=7)
    quaternion = recorders.write_tabero(tmp_path / "8", action_width=8)
    absolute = recorders.write_isaaclab(tmp_path / "abs.hdf5", control="IK-Abs")
    lake = lake_of(a=short, b=quaternion, c=absolute)
    demos = sources("tabero", short, quaternion) + sources("isaaclab", absolute)
    found = exported(lake, None, out, vision_only=True, task="stack", fps=20)
    assert_episodes(found, [{"action": demo.oxe_action()} for demo in demos])


def test_arms_of_six_and_seven_joints_mix(lake_of, tmp_path, out):
    six, seven = recorders.write_ur5e(tmp_path / "six", fps=20), recorders.write_tabero(tmp_path / "seven")
    lake = lake_of(six=six, seven=seven)
    found = exported(
        lake,
        ["six", "seven"],
        out,
        state_encoding="joint",
        action_encoding="joint_pos",
        cameras=False,
        vision_only=True,
    )
    demos = sources("ur5e", *six) + sources("tabero", seven)
    assert_episodes(found, [{"action": demo.oxe_action(joints=True)} for demo in demos])


def test_no_state(lake, out):
    assert "observation/state" not in exported(lake, "ur5e", out, state_encoding="none")[0]


def test_libero_gripper_is_open_then_closed(lake_of, tmp_path, out):
    def close(number, demo):
        demo.arrays["actions"][:, 6] = [-1, 1]
        demo.arrays["obs/gripper_states"][:] = [[0.04, -0.04], [0.0002, -0.0002]]

    (episode,) = exported(lake_of(a=recorders.write_libero(tmp_path, lengths=[2], edit=close)), "a", out)
    assert episode["action"][:, 6].tolist() == [1, 0]
    assert episode["observation/state"][:, 7] == pytest.approx([1, 0.005])


def test_libero_corner_is_flipped_in_standard_and_turned_in_libero(lake, demos, out):
    def red_corner(frame):
        corners = frame[[2, 2, -3, -3], [2, -3, 2, -3]].astype(int)
        return ["top left", "top right", "bottom left", "bottom right"][
            np.argmax(corners[:, 0] - corners[:, 1])
        ]

    assert red_corner(demos["libero"][0]["obs/agentview_rgb"][0]) == "bottom left"
    for layout, corner, word in (("standard", "top left", "flipped"), ("libero", "top right", "180")):
        assert red_corner(exported(lake, "libero", out, layout=layout)[0]["observation/image"][0]) == corner
        assert word in read_json(out / "libero/1.0.0/provenance.json")["conventions"][0]["observation/image"]


def test_sign_flips_and_crossing_pi_give_small_deltas(lake_of, tmp_path, out):
    def turn(number, demo):
        poses = Rotation.from_euler("z", [[3.13], [3.13], [-3.13], [-3.13]])
        demo.arrays["obs/eef_quat"][:] = poses.as_quat(scalar_first=True) * [[1], [-1], [1], [1]]

    lake = lake_of(a=recorders.write_isaaclab(tmp_path / "in.hdf5", lengths=[4], edit=turn))
    (episode,) = exported(lake, "a", out, action_source="achieved", task="turn", state_encoding="pos_quat")
    assert_matches(episode["action"][:, 3:6], np.outer([0, 2 * np.pi - 6.26, 0, 0], [0, 0, 1]))
    assert np.abs(np.diff(episode["observation/state"][:, 3:7], axis=0)).max() < 0.02


@pytest.mark.parametrize("seed", range(3))
def test_applying_the_deltas_reproduces_the_poses(lake_of, tmp_path, out, seed):
    def tumble(number, demo):
        demo.arrays["tcp_pose_ur"][:, 3:] = np.random.default_rng(seed).uniform(-2, 2, (20, 3))

    (file,) = recorders.write_ur5e(tmp_path / "in", lengths=[20], image_size=None, edit=tumble)
    (episode,) = exported(lake_of(a=file), "a", out)
    position, rotation = (
        episode["observation/state"][0, :3],
        matrix_of_euler(episode["observation/state"][0, 3:6]),
    )
    for pose, action in zip(sources("ur5e", file)[0]["tcp_pose_ur"], episode["action"], strict=True):
        assert position == pytest.approx(pose[:3], abs=1e-5)
        assert rotation == pytest.approx(matrix_of_rotvec(pose[3:]), abs=1e-5)
        position, rotation = position + action[:3], matrix_of_euler(action[3:6]) @ rotation


def test_layout_libero(lake, demos, out):
    found = exported(lake, "libero", out, layout="libero", dataset_name="libero_10_no_noops")
    expected = [demo.rlds_libero() for demo in demos["libero"]]
    assert_episodes(found, expected)
    assert found[0].keys() == expected[0].keys() | {"language_instruction", "episode_metadata/file_path"}
    assert found[0]["observation/image"].shape == (7, 256, 256, 3)


@pytest.mark.parametrize("layout", ["standard", "libero"])
def test_dropping_noops(lake_of, tmp_path, out, layout):
    def idle(number, demo):
        actions = demo.arrays["actions"]
        actions[:, :6] = np.outer([0, 0, 0.3, 0, 0, 0, 0.3, 1e-5], np.ones(6))
        actions[:, 6] = [-1, 1, -1, -1, 1, 1, 1, 1]

    file = recorders.write_libero(tmp_path, lengths=[8], image_size=32, edit=idle)
    (episode,) = exported(lake_of(a=file), "a", out, layout=layout, drop_noops=True)
    (demo,) = sources("libero", file)
    whole = demo.rlds() if layout == "standard" else demo.rlds_libero()
    for key in ("action", "observation/state", "observation/image"):
        assert_matches(episode[key], whole[key][[2, 4, 6]], key)
    for key in ("reward", "is_last", "is_terminal"):
        assert episode[key].tolist() == [0, 0, 1]


@pytest.mark.parametrize("layout", ["standard", "libero"])
def test_an_observation_goes_with_the_action_that_follows_it(lake, demos, out, layout):
    whole = demos["libero"][0].rlds() if layout == "standard" else demos["libero"][0].rlds_libero()
    episode = read_rlds(lake.export_rlds("libero", out, layout=layout).path)[0]
    for key in ("action", "reward", "is_terminal"):
        assert_matches(episode[key], whole[key][1:], key)
    for key in ("observation/state", "observation/wrist_image"):
        assert_matches(episode[key], whole[key][:-1], key)


def test_cameras_can_be_assigned_and_resized(lake, demos, out):
    slots = {"primary": "eye_in_hand_rgb", "secondary": "agentview_rgb"}
    episode, cameras = (
        exported(lake, "libero", out, cameras=slots, image_size=64)[0],
        demos["libero"][0].cameras(),
    )
    assert episode["observation/image"].shape == (7, 64, 64, 3)
    assert_matches(episode["observation/image"], cameras["eye_in_hand_rgb"])
    assert_matches(episode["observation/secondary_image"], cameras["agentview_rgb"])
    assert "observation/wrist_image" not in episode
    assert "observation/wrist_image" not in exported(lake, "libero", out, cameras={"wrist": None})[0]
    with pytest.raises(Unsupported, match="did you mean 'agentview_rgb'"):
        lake.export_rlds("libero", out, cameras={"primary": "agentview"}, force=True)
    with pytest.raises(Unsupported, match="depth_wrist cannot hold agentview_rgb"):
        lake.export_rlds("libero", out, cameras={"depth_wrist": "agentview_rgb"}, force=True)


def test_depth_is_upright_exact_and_never_blended(lake_of, tmp_path, out):
    depths = np.random.default_rng(0).uniform(0.2, 3, (7, 6, 6, 1)).astype(np.float32)

    def add(number, demo):
        demo.arrays |= {"obs/agentview_depth": depths.copy(), "obs/eye_in_hand_depth": 2 * depths[..., 0]}
        if number:
            demo.arrays["obs/agentview_depth"][3, 0, 0] = np.inf

    lake = lake_of(a=recorders.write_libero(tmp_path, lengths=[7, 7], edit=add))
    (episode,) = exported(lake, "a", out, where="episode_index = 0")
    assert (episode["observation/depth"] == depths[:, ::-1]).all()
    assert (episode["observation/wrist_depth"] == 2 * depths[:, ::-1]).all()
    (episode,) = exported(lake, "a", out, where="episode_index = 0", image_size=2)
    assert (episode["observation/depth"] == depths[:, ::-1][:, 1::3, 1::3]).all()
    with pytest.raises(Unsupported, match=r"episode 1.*depth is non-finite at frame 3"):
        lake.export_rlds("a", out, force=True)


def test_included_float64_is_not_rounded(lake, demos, out):
    episode = exported(lake, "ur5e", out, include="clock=timestamp")[0]
    assert (episode["observation/clock"] == demos["ur5e"][0]["timestamp"]).all()


def test_a_new_name_comes_with_both_openvla_entries(lake, out):
    done = lake.export_rlds("tabero", out, dataset_name="my_pastry")
    module = ast.parse((done.path / "register_openvla.py").read_text())
    entries = {
        ast.unparse(line.targets[0]): line.value for line in module.body if isinstance(line, ast.Assign)
    }
    assert ast.unparse(entries["OXE_STANDARDIZATION_TRANSFORMS['my_pastry']"]) == "my_pastry_transform"
    config = entries["OXE_DATASET_CONFIGS['my_pastry']"]
    assert {key.value: ast.unparse(value) for key, value in zip(config.keys, config.values, strict=True)} == {
        "image_obs_keys": "{'primary': 'image', 'secondary': None, 'wrist': 'wrist_image'}",
        "depth_obs_keys": "{'primary': None, 'secondary': None, 'wrist': None}",
        "state_obs_keys": "['state']",
        "state_encoding": "StateEncoding.POS_EULER",
        "action_encoding": "ActionEncoding.EEF_POS",
    }


def test_dataset_names(lake_of, tmp_path, out):
    lake = lake_of(**{"3-Soft": recorders.write_tabero(tmp_path / "in")})
    assert lake.export_rlds(None, out).name == "dataset_3_soft"
    for name in ("../up", "Soft", 'a"]; import os', ""):
        with pytest.raises(UsageError, match="lower-case"):
            lake.export_rlds(None, out, dataset_name=name)
    with pytest.raises(Unsupported, match="invert the gripper"):
        lake.export_rlds(None, out, dataset_name="libero_goal_no_noops")


@pytest.mark.parametrize("limit", [500, 2000])
def test_an_episode_beyond_the_size_of_a_record_is_refused(lake, out, monkeypatch, limit):
    monkeypatch.setattr(records, "LARGEST_RECORD", limit)
    with pytest.raises(Unsupported, match="2 GiB"):
        lake.export_rlds("libero", out)
    assert not out.parent.exists()
