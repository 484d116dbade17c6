import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export import plan
from tabero_lake.export.lerobot import metadata, versions
from tests import recorders
from tests.export.comparing import assert_episodes, assert_matches
from tests.export.oracle import matrix_of_rotvec, sources
from tests.export.reading import episode_table, read_json, read_lerobot, read_lines

both_versions = pytest.mark.parametrize("version", ["v3.0", "v2.1"])


@both_versions
@pytest.mark.parametrize("name", ["tabero", "libero", "isaaclab", "eden", "ur5e"])
def test_every_recorder_matches_its_source(lake, demos, out, name, version):
    done = lake.export_lerobot(name, out, codebase_version=version, align="recorded")
    expected = [demo.lerobot() for demo in demos[name]]
    found = read_lerobot(out)
    assert_episodes(found, expected)
    assert set(done.features) == set(expected[0])
    assert [episode["task"] for episode in found] == list(lake.episodes(name)["language"])
    assert (done.path, done.episodes, done.frames) == (out, len(expected), sum(map(len, demos[name])))


def test_real_isaac_lab_recordings(real_data, lake_of, out):
    files = sorted((real_data / "isaaclab").glob("*.hdf5"))
    lake_of(stack=files).export_lerobot("stack", out, fps=20, task="stack the cubes")
    state = pq.read_table(out / "data").column("observation.state").to_pylist()
    assert_matches(
        state, np.vstack([demo.lerobot()["observation.state"] for demo in sources("isaaclab", *files)])
    )


@both_versions
def test_scattered_episodes_are_renumbered_across_files_and_chunks(lake, demos, out, version, monkeypatch):
    monkeypatch.setattr(plan, "FILE_BYTES", 1)
    for module in (versions, metadata):
        monkeypatch.setattr(module, "FILES_PER_CHUNK", 2)
    lake.export_lerobot("tabero", out, where="episode_index in (0, 2, 4)", codebase_version=version)
    found, info = read_lerobot(out), read_json(out / "meta/info.json")
    assert_episodes(found, [demos["tabero"][index].lerobot() for index in (0, 2, 4)])
    assert np.concatenate([episode["index"] for episode in found]).tolist() == list(range(22))
    assert_matches(found[2]["timestamp"], np.arange(11) / 20)
    assert [episode["task_index"][0] for episode in found] == [0, 0, 1]
    assert (info["total_episodes"], info["total_frames"], info["total_tasks"]) == (3, 22, 2)
    rows = episode_table(out)
    assert [(row["episode_index"], row["length"]) for row in rows] == [(0, 7), (1, 4), (2, 11)]
    if version == "v3.0":
        assert [(row["dataset_from_index"], row["dataset_to_index"]) for row in rows] == [
            (0, 7),
            (7, 11),
            (11, 22),
        ]
        assert [(row["data/chunk_index"], row["data/file_index"]) for row in rows] == [(0, 0), (0, 1), (1, 0)]


@both_versions
def test_statistics_are_those_of_the_exported_values(lake, out, version, monkeypatch):
    monkeypatch.setattr(plan, "FILE_BYTES", 60_000)
    lake.export_lerobot("tabero", out, codebase_version=version)
    found, statistics = read_lerobot(out), read_json(out / "meta/stats.json")
    assert statistics.keys() == found[0].keys() - {"task"}
    for key, written in statistics.items():
        values = np.concatenate([episode[key] for episode in found]).astype(float)
        # GR00T indexes every entry by column.
        assert written.get("count") == ([len(values)] if version == "v3.0" else None)
        if "images" in key:
            values = values.reshape(-1, 3, 1, 1) / 255
        elif version == "v3.0":
            values = values.reshape(len(values), -1)
        values = values.reshape(len(values), *values.shape[1:] or (1,))
        plain = {name: getattr(values, name)(axis=0) for name in ("min", "max", "mean", "std")}
        plain |= {f"q{share:02}": np.percentile(values, share, axis=0) for share in (1, 10, 50, 90, 99)}
        for name, expected in plain.items():
            assert (np.shape(written[name]), np.array(written[name]).dtype) == (
                expected.shape,
                expected.dtype,
            )
            np.testing.assert_allclose(written[name], expected, atol=1e-9, err_msg=f"{key} {name}")
    if version == "v3.0":
        own = episode_table(out)[1]["stats/action/mean"]
    else:
        own = read_lines(out / "meta/episodes_stats.jsonl")[1]["stats"]["action"]["mean"]
    assert_matches(own, found[1]["action"].astype(float).mean(axis=0))


def test_eden_has_the_converters_names_and_defaults(lake_of, tmp_path, out):
    lake = lake_of(
        one=recorders.write_eden(tmp_path / "1.npz"),
        two=recorders.write_eden(tmp_path / "2.hdf5", entities=2),
    )
    lake.export_lerobot("one", out, task="stack")
    info = read_json(out / "meta/info.json")
    roots = [f"root_pos_{axis}" for axis in "xyz"] + [f"root_quat_{axis}" for axis in "wxyz"]
    joints = [f"{part}_{number}" for part in ("qpos", "dofs_vel") for number in range(9)]
    assert info["features"]["observation.state"]["names"] == joints + roots
    assert (info["fps"], info["robot_type"]) == (50, "eden")

    lake.export_lerobot("two", out, task="stack", robot_type="bimanual", force=True)
    info = read_json(out / "meta/info.json")
    assert info["features"]["observation.state"]["names"][38:40] == ["root0_pos_z", "root1_pos_x"]
    assert info["robot_type"] == "bimanual"
    with pytest.raises(Unsupported, match=r"(?s)observation.state.*\(25,\).*one.*\(50,\).*two"):
        lake.export_lerobot(None, out, task="stack", force=True)


def test_an_episode_of_one_frame_needs_no_rate_of_its_own(lake_of, tmp_path, out):
    file = recorders.write_eden(tmp_path / "in.hdf5", lengths=(1, 5), camera=True)
    done = lake_of(a=file).export_lerobot("a", out, task="stack", include="sensor.imu")
    expected = [demo.lerobot() | {"sensor.imu": demo["sensor/imu"][1:]} for demo in sources("eden", file)]
    assert_episodes(read_lerobot(out), expected)
    assert done.fps == 50


def test_a_recording_whose_signals_the_user_named(lake_of, tmp_path, out):
    file = recorders.write_generic(tmp_path / "in.hdf5")
    lake = lake_of(arm=file)
    lake.name_signals("arm", {"joints": "obs/arm_q", "gripper_opening": "obs/jaw:closed=1,open=0"})
    lake.export_lerobot("arm", out, fps=10, task="reach")
    expected = [
        {"observation.state": np.hstack([demo["obs/arm_q"], 1 - demo["obs/jaw"]]), "action": demo["actions"]}
        for demo in sources("generic", file)
    ]
    assert_episodes(read_lerobot(out), expected)


def test_state_is_on_the_branch_of_the_action(lake_of, tmp_path, out):
    def flip_signs(number, demo):
        demo.arrays["obs/eef_pose"][::2, 3:] *= -1

    file = recorders.write_tabero(tmp_path / "in", pose_form="quaternion", edit=flip_signs)
    lake_of(soft=file).export_lerobot("soft", out)
    for episode, demo in zip(read_lerobot(out), sources("tabero", file), strict=True):
        rotvecs = episode["observation.state"][:, 3:6]
        assert np.abs(episode["action"][:, 3:6] - rotvecs).max() < 0.1
        assert_matches([*map(matrix_of_rotvec, rotvecs)], [*map(matrix_of_rotvec, demo.pose()[1])])


def test_isaac_lab_rotation_does_not_jump_with_the_quaternions_sign(lake_of, tmp_path, out):
    def flip_signs(number, demo):
        demo.arrays["obs/eef_quat"][1::2] *= -1

    file = recorders.write_isaaclab(tmp_path / "in.hdf5", edit=flip_signs)
    lake_of(stack=file).export_lerobot("stack", out, fps=20, task="stack")
    assert_episodes(read_lerobot(out), [demo.lerobot() for demo in sources("isaaclab", file)])


def test_each_observation_is_paired_with_the_action_that_follows_it(lake, demos, out):
    lake.export_lerobot("libero", out, include=["rewards", "robot_states"])
    expected = [
        {key: values[:-1] for key, values in demo.lerobot().items()}
        | {
            "action": demo["actions"][1:],
            "rewards": demo["rewards"][1:],
            "robot_states": demo["robot_states"][:-1],
        }
        for demo in demos["libero"]
    ]
    assert_episodes(read_lerobot(out), expected)
    assert "action t + 1" in read_json(out / "meta/provenance.json")["conventions"][0]["pairing"]

    lake.export_lerobot("isaaclab", out, force=True)
    assert_episodes(read_lerobot(out), [demo.lerobot() for demo in demos["isaaclab"]])


def test_included_fields(lake, demos, out):
    nodes, start = (
        "states/deformable_object/soft_pastry005/nodal_pos_w",
        "initial_state/articulation/robot/root_pose",
    )
    fields = ["obs.fem_deformation_max", nodes, start, "observation.joints=obs.arm_joint_pos", "actions"]
    lake.export_lerobot("tabero", out, include=fields, cameras=False, flatten=False)
    expected = [
        {
            "obs.fem_deformation_max": demo["obs/fem_deformation_max"],
            nodes.replace("/", "."): demo[nodes],
            start.replace("/", "."): demo[start].repeat(len(demo), axis=0),
            "observation.joints": demo["obs/arm_joint_pos"],
            "source.actions": demo["actions"],
        }
        for demo in demos["tabero"]
    ]
    assert_episodes(read_lerobot(out), expected)
    declared = json.loads(pq.read_schema(next(out.glob("data/*/*"))).metadata[b"huggingface"])["info"][
        "features"
    ]
    assert declared["obs.fem_deformation_max"] == {"_type": "Value", "dtype": "float32"}
    assert declared["observation.joints"]["_type"] == "Sequence"
    assert declared[nodes.replace("/", ".")] == {"_type": "Array2D", "shape": [12, 3], "dtype": "float32"}


def test_included_fields_keep_clear_of_lerobots_own_names(lake, demos, out):
    lake.export_lerobot(
        "ur5e", out, include=["timestamp", "language_instruction", "image_primary"], image_size=8
    )
    episode, demo = read_lerobot(out)[0], demos["ur5e"][0]
    assert (episode["source.timestamp"] == demo["timestamp"]).all()
    assert (episode["img_primary"] == demo["image_primary"]).all()
    assert set(episode["language_instruction"]) == {"pick up the red block"}
    for request in ("action=timestamp", "index=timestamp", "my_image=timestamp"):
        with pytest.raises(UsageError, match="--include"):
            lake.export_lerobot("ur5e", out, include=request, force=True)


def test_dtypes_are_widened_across_collections(lake_of, tmp_path, out):
    def with_count(dtype, value):
        return lambda number, demo: demo.arrays.update(
            count=np.full(len(demo.arrays["actions"]), value, dtype)
        )

    small = recorders.write_tabero(tmp_path / "a", edit=with_count(np.uint8, 200))
    large = recorders.write_tabero(tmp_path / "b", edit=with_count(np.int32, -70000))
    lake_of(small=small, large=large).export_lerobot(["small", "large"], out, include="count")
    assert [episode["count"][0] for episode in read_lerobot(out)] == [200, 200, -70000, -70000]


def test_a_choice_of_cameras(lake, out):
    done = lake.export_lerobot("tabero", out, vision_only=True)
    images = ["observation.images.agentview_rgb", "observation.images.eye_in_hand_rgb"]
    assert list(done.features) == ["observation.state", "action", *images]

    done = lake.export_lerobot("tabero", out, cameras="eye_in_hand_rgb", image_size=(33, 49), force=True)
    assert [key for key in done.features if "images" in key] == images[1:]
    frames = read_lerobot(out)[1][images[1]]
    assert frames.shape == (11, 33, 49, 3)
    assert [*map(recorders.frame_number, frames)] == list(range(11))


@pytest.mark.parametrize("vision_only", [False, True])
def test_softvtbench(lake, demos, out, vision_only):
    done = lake.export_lerobot(
        "tabero", out, layout="softvtbench", vision_only=vision_only, where="num_frames > 7"
    )
    assert done.format == "LeRobot v2.1"
    for episode, demo in zip(read_lerobot(out), demos["tabero"][1::3], strict=True):
        expected = demo.softvtbench(vision_only)
        assert set(done.features) == set(expected)
        for key, values in expected.items():
            if "image" not in key:
                assert_matches(episode[key], values, key)
        assert episode["wrist_image"].shape == (11, 224, 224, 3)
        assert [*map(recorders.frame_number, episode["image"])] == list(range(11))
        if not vision_only:
            cells = episode["tactile_image"][5].reshape(4, 56, 4, 56, 3).swapaxes(1, 2).reshape(16, 56, 56, 3)
            assert [*map(recorders.frame_number, cells)] == [0, 0, 0, 1, 2, 3, 4, 5] * 2


def test_softvtbench_puts_the_left_sensor_first_and_prefers_its_markers(lake_of, tmp_path, out):
    file = recorders.write_tabero(tmp_path / "in", lengths=[3], videos=["agentview_rgb", "eye_in_hand_rgb"])
    for suffix, level in {"left_markers": 50, "left_tactile": 120, "right_tactile": 200}.items():
        frames = np.full((3, 24, 32, 3), level, np.uint8)
        recorders.write_video(recorders.video_path(file, 0, f"gsmini_{suffix}_rgb"), frames)
    lake_of(soft=file).export_lerobot("soft", out, layout="softvtbench", gripper_action="binary")
    (episode,) = read_lerobot(out)
    assert episode["tactile_image"].reshape(3, 2, -1).mean(axis=(0, 2)) == pytest.approx([50, 200], abs=3)
    assert episode["actions"][:, 6] == pytest.approx([0.04, 0.04, 0.04])


def test_an_episode_too_long_for_float32_timestamps_is_refused(lake_of, tmp_path, out):
    lake = lake_of(slow=recorders.write_isaaclab(tmp_path / "in.hdf5", lengths=(7, 200)))
    options = {"fps": 0.03, "task": "wait", "codebase_version": "v2.1"}
    with pytest.raises(Unsupported, match=r"^[^,]*episode 1[^,]*: after .* --tolerance-s 8.33"):
        lake.export_lerobot("slow", out, **options)
    assert lake.export_lerobot("slow", out, tolerance_s=0.01, **options).episodes == 2
