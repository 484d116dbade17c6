"""What single options and odd selections change."""

import json
from functools import partial

import numpy as np
import pytest

from tabero_lake.errors import LakeError, LakeWarning, Unsupported
from tests import recorders
from tests.export.comparing import assert_matches
from tests.export.reading import read_json, read_lerobot, read_rlds

MARKERS = "observation.tactile.marker_motion"


def test_vision_only_leaves_the_forces_out_of_the_action(lake, demos, out):
    lake.export_lerobot("tabero", out, vision_only=True, cameras=False)
    assert_matches(read_lerobot(out)[0]["action"], demos["tabero"][0]["actions"][:, :7])


def test_touch_is_flat_in_v3_and_gets_its_shape_back(lake, lake_of, demos, out):
    def shape(**options):
        done = lake.export_lerobot("tabero", out, cameras=False, force=True, **options)
        declared = read_json(out / "meta/info.json")["features"][MARKERS]["shape"]
        assert ("--flatten" in str(done.notes)) == (len(declared) > 1)
        return declared

    assert shape(flatten=False) == shape(codebase_version="v2.1") == [2, 2, 99, 2]
    assert shape(codebase_version="v2.1", flatten=True) == shape() == [792]
    # LeRobot's tools do not copy this file.
    (out / "meta/provenance.json").unlink()
    assert_matches(
        lake_of(back=out).select("back")[0][MARKERS], demos["tabero"][0]["obs/gripper_marker_motion"]
    )


def test_liberos_turn_in_lerobot(lake, demos, out):
    lake.export_lerobot("libero", out, libero_turn=True)
    recorded = demos["libero"][0]["obs/agentview_rgb"][:-1]
    assert_matches(read_lerobot(out)[0]["observation.images.agentview_rgb"], recorded[:, ::-1, ::-1])
    assert "180 degrees" in str(read_json(out / "meta/provenance.json")["conventions"])
    # A video that could be copied must not be.
    lake.export_lerobot("tabero", out, libero_turn=True, cameras="agentview_rgb", force=True)
    assert not any(read_json(out / "meta/provenance.json")["videos_copied_unchanged"].values())


def test_v2_has_groots_modality_file(lake, out):
    lake.export_lerobot("tabero", out, codebase_version="v2.1", cameras="agentview_rgb")
    pose = {
        "position": {"start": 0, "end": 3},
        "rotation": {"start": 3, "end": 6},
        "gripper": {"start": 6, "end": 7},
    }
    assert read_json(out / "meta/modality.json") == {
        "state": pose,
        "action": pose | {"force": {"start": 7, "end": 13}},
        "video": {"agentview_rgb": {"original_key": "observation.images.agentview_rgb"}},
        "annotation": {"human.action.task_description": {"original_key": "task_index"}},
    }
    statistics = read_json(out / "meta/stats.json")
    for key, feature in read_json(out / "meta/info.json")["features"].items():
        assert "float" not in feature["dtype"] or statistics[key].keys() >= {
            "mean",
            "std",
            "min",
            "max",
            "q01",
            "q99",
        }


def test_mixed_frames_and_timings_are_refused(lake, out):
    export = partial(lake.export_rlds, ["libero", "tabero"], out, vision_only=True, cameras=False)
    with pytest.raises(Unsupported, match=r"before its row's observation in libero.*--align recorded"):
        export(align="recorded", state_encoding="none")
    with pytest.raises(Unsupported, match=r"in the world frame in libero.*to_base"):
        export()
    assert export(state_encoding="none").episodes == len(lake.episodes(["libero", "tabero"]))


def test_two_collections_with_one_name_in_tfds(lake_of, tmp_path, out):
    lake = lake_of(**{name: recorders.write_tabero(tmp_path / name) for name in ("task-1", "task_1")})
    lake.export_rlds("task-1", out)
    for force in (False, True):
        with pytest.raises(LakeError, match=r"export of 'task-1'.*--dataset-name"):
            lake.export_rlds("task_1", out, force=force)
    assert lake.export_rlds("task-1", out, force=True).name == "task_1"


def test_videos_of_the_wrong_length_are_explained_and_can_be_cut_to(lake_of, tmp_path, out):
    file = recorders.write_tabero(tmp_path / "in", lengths=[7, 7, 7], videos=["agentview_rgb"])
    for number, frames in {1: 6, 2: 9}.items():
        recorders.write_video(
            recorders.video_path(file, number, "agentview_rgb"), recorders.stamped_frames(frames)
        )
    lake = lake_of(soft=file)
    with pytest.raises(Unsupported, match=r"(?s)6 frames for 7 steps.*--cut-to-videos") as refusal:
        lake.export_lerobot("soft", out)
    assert "missing" not in str(refusal.value)
    lerobot = read_lerobot(lake.export_lerobot("soft", out / "a", cut_to_videos=True).path)
    rlds = read_rlds(lake.export_rlds("soft", out / "b", cut_to_videos=True).path)
    for episode, steps, length in zip(lerobot, rlds, (7, 6, 7), strict=True):
        for frames in (episode["observation.images.agentview_rgb"], steps["observation/image"]):
            assert [*map(recorders.frame_number, frames)] == list(range(length))
        assert len(episode["action"]) == len(steps["action"]) == length


def test_depth_videos_take_no_colour_slot(lake_of, tmp_path, out):
    file = recorders.write_tabero(tmp_path / "in", lengths=[3], videos=["agentview_rgb", "eye_in_hand_rgb"])
    for name in ("agentview_depth", "eye_in_hand_depth"):
        recorders.write_video(recorders.video_path(file, 0, name), np.full((3, 32, 48, 3), 99, np.uint8))
    lake = lake_of(soft=file)
    (steps,) = read_rlds(lake.export_rlds("soft", out).path)
    assert np.abs(steps["observation/agentview_depth"] - 99.0).max() < 3
    lake.export_lerobot("soft", out / "b")
    copied = next(out.glob("b/videos/*agentview_depth/*/*.mp4"))
    assert copied.read_bytes() == recorders.video_path(file, 0, "agentview_depth").read_bytes()
    (episode,) = read_lerobot(
        lake.export_lerobot("soft", out / "a", layout="softvtbench", vision_only=True).path
    )
    for frames in (
        steps["observation/image"],
        steps["observation/wrist_image"],
        episode["image"],
        episode["wrist_image"],
    ):
        assert [*map(recorders.frame_number, frames)] == [0, 1, 2]


def arms_lake(lake_of, tmp_path, signals):
    rng = np.random.default_rng(0)
    arrays = {"obs/q": rng.uniform(-1, 1, (9, 14)), "obs/jaws": rng.uniform(0, 1, (9, 2))}
    arrays["actions"] = rng.uniform(-1, 1, (9, 14))
    lake = lake_of(arms=recorders.write_generic(tmp_path / "in.hdf5", [arrays]))
    lake.name_signals("arms", signals)
    return lake, arrays


def test_two_arms(lake_of, tmp_path, out):
    signals = {"left.joints": "obs/q[0:7]", "right.joints": "obs/q[7:14]"}
    signals |= {
        f"{arm}.gripper_opening": f"obs/jaws[{n}]:closed=0,open=1" for n, arm in enumerate(("left", "right"))
    }
    lake, arrays = arms_lake(lake_of, tmp_path, signals)
    joints, jaws = arrays["obs/q"], arrays["obs/jaws"]
    state = np.hstack([joints[:, :7], jaws[:, :1], joints[:, 7:], jaws[:, 1:]])
    lake.export_lerobot("arms", out / "a", fps=10, task="fold", codebase_version="v2.1")
    assert_matches(read_lerobot(out / "a")[0]["observation.state"], state)
    assert read_json(out / "a/meta/modality.json")["state"]["right_gripper"] == {"start": 15, "end": 16}
    with pytest.warns(LakeWarning, match="one arm, so OpenVLA skips"):
        (steps,) = read_rlds(lake.export_rlds("arms", out / "b", task="fold").path)
    assert_matches(steps["observation/state"], state)
    assert_matches(steps["action"][:-1, 8:15], np.diff(joints[:, 7:], axis=0))
    assert steps["action"][:-1, 15].tolist() == (jaws[1:, 1] >= 0.5).tolist()


def test_an_arm_without_a_gripper(lake_of, tmp_path, out):
    lake, arrays = arms_lake(lake_of, tmp_path, {"joints": "obs/q[0:7]", "gripper_opening": "none"})
    lake.export_lerobot("arms", out / "a", fps=10, task="push")
    assert_matches(read_lerobot(out / "a")[0]["observation.state"], arrays["obs/q"][:, :7])
    with pytest.raises(Unsupported, match=r"(?s)more columns than an arm.*--leave-out other_commands"):
        lake.export_rlds("arms", out / "b", task="push")
    (steps,) = read_rlds(lake.export_rlds("arms", out / "b", task="push", leave_out="other_commands").path)
    assert (steps["action"][:, 7] == 1).all()


def test_a_refusal_is_short_and_its_list_is_in_the_json(cli, lake_of, tmp_path, out):
    def spoil(number, demo):
        demo.arrays["actions"][number, 0] = np.nan

    lake = lake_of(soft=recorders.write_tabero(tmp_path / "in", lengths=[8] * 8, edit=spoil))
    ran = cli("export", "lerobot", "--out", out, "--root", lake.root, "--workers", 1, "--json")
    assert (ran.exit_code, len(ran.stderr.splitlines())) == (1, 3)
    assert [one["episodes"][0]["episode_index"] for one in json.loads(ran.stdout)["problems"]] == list(
        range(8)
    )
    assert not out.parent.exists()
