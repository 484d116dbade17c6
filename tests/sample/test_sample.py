import json
import shutil

import av
import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tabero_lake import Lake, LakeError, write_sample
from tabero_lake.physics.kinematics import panda_pose
from tests.recorders import read_demos

NODES = "states/deformable_object/soft_pastry005/nodal_pos_w"
PUBLISHED_THRESHOLD = 0.813198
TINY = {"tasks": 1, "demos": 1, "frames": 20, "videos": False, "workers": 1}


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    files = write_sample(tmp_path_factory.mktemp("sample"), videos=False, workers=1)
    return [demo for file in files for demo in read_demos(file).values()]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_demos_have_all_fields_and_attributes(demos):
    assert len(demos) == 8
    for demo in demos:
        frames = len(demo.arrays["actions"])
        assert 60 <= frames <= 90
        assert len(demo.arrays) == 76
        for path, values in demo.arrays.items():
            assert len(values) == (1 if path.startswith("initial_state/") else frames), path
            assert values.dtype == (np.int8 if path.endswith("_source") else np.float32), path
            assert np.isfinite(values).all(), path
        assert demo.arrays["obs/gripper_marker_motion"].shape[1:] == (2, 2, 99, 2)
        assert demo.arrays[NODES].shape[1:] == (115, 3)
        assert len(demo.attrs) == 15 and demo.attrs["synthetic"]
        assert demo.attrs["num_frames"] == json.loads(demo.attrs["metadata_json"])["frames"] == frames
        assert demo.attrs["success"] == (demo.attrs["failure_reason"] == "")


def test_extras_equal_their_twins(demos):
    arrays = demos[0].arrays
    twins = {"actions_13d": "actions", "actions_raw": "obs/actions"}
    twins |= {path[4:]: path for path in arrays if path[:4] == "obs/" and f"soft_extras/{path[4:]}" in arrays}
    assert len(twins) == 10
    for name, twin in twins.items():
        np.testing.assert_array_equal(arrays[f"soft_extras/{name}"], arrays[twin])


def test_poses_agree_with_joints_and_follow_the_actions_smoothly(demos):
    for demo in demos:
        joints, pose, actions = (demo.arrays[p] for p in ("obs/arm_joint_pos", "obs/eef_pose", "actions"))
        position, rotation = panda_pose(joints)

        np.testing.assert_allclose(pose[:, :3], position, atol=1e-6)
        assert (Rotation.from_rotvec(pose[:, 3:6]) * rotation.inv()).magnitude().max() < 1e-5
        np.testing.assert_allclose(actions[:-1, :7], pose[1:], atol=1e-3)
        assert np.abs(np.diff(joints, axis=0)).max() < 0.15
        assert np.abs(np.diff(pose[:, 3:6], axis=0)).max() < 0.2
        after = demo.arrays["states/articulation/robot/joint_position"]
        np.testing.assert_array_equal(joints[1:], after[:-1, :7])


def test_the_quaternion_form_holds_the_same_pose(tmp_path):
    [a], [b] = (write_sample(tmp_path / f, pose_form=f, **TINY) for f in ("axis_angle", "quaternion"))
    first, second = (read_demos(path)["demo_0"].arrays["obs/eef_pose"] for path in (a, b))

    np.testing.assert_allclose(np.linalg.norm(second[:, 3:], axis=1), 1, atol=1e-6)
    turn = Rotation.from_rotvec(first[:, 3:6]).inv() * Rotation.from_quat(second[:, 3:], scalar_first=True)
    assert turn.magnitude().max() < 1e-5


def test_stored_deformation_is_that_of_the_nodes(demos):
    arrays = demos[2].arrays
    nodes = arrays[NODES].astype(float)
    rest = nodes[0] - nodes[0].mean(axis=0)
    diagonal = np.linalg.norm(rest.max(axis=0) - rest.min(axis=0))
    for step, frame in enumerate(nodes):
        centred = frame - frame.mean(axis=0)
        turn, _ = Rotation.align_vectors(rest, centred)
        percent = 100 * np.linalg.norm(turn.apply(centred) - rest, axis=1) / diagonal

        assert arrays["obs/fem_deformation_max"][step] == pytest.approx(percent.max(), abs=1e-5)
        assert arrays["obs/fem_deformation_rms"][step] == pytest.approx(np.mean(percent**2) ** 0.5, abs=1e-5)
    assert demos[2].field_attrs["obs/fem_deformation_rms"] == {
        "metric_id": "fem_rms_rigid_aligned_bbox_pct_v1"
    }


def test_three_demos_show_three_outcomes(demos):
    safe = [demo.arrays["obs/fem_deformation_rms"].max() <= PUBLISHED_THRESHOLD for demo in demos[:3]]

    assert safe == [True, True, False]
    assert [demo.attrs["success"] for demo in demos[:3]] == [True, False, True]


def test_success_means_that_the_pastry_lies_on_the_plate(demos):
    for demo in demos:
        plate = demo.arrays["states/rigid_object/plate_1/root_pose"][-1, :3]
        assert (np.linalg.norm(demo.arrays[NODES][-1].mean(axis=0) - plate) < 0.05) == demo.attrs["success"]


def test_forces_and_markers_follow_the_grasp(demos):
    for demo in demos:
        force = np.abs(demo.arrays["obs/gripper_net_force"][:, 0, 0, 2])
        markers = demo.arrays["obs/gripper_marker_motion"][:, 0]
        moved = np.linalg.norm(markers[:, 1] - markers[:, 0], axis=-1).mean(axis=1)

        assert force[0] == force[-1] == 0
        assert (demo.arrays["obs/gripper_pos"][force > 0] < 0.03).all()
        assert np.corrcoef(force, moved)[0, 1] > 0.9
        assert np.corrcoef(force, demo.arrays["obs/fem_deformation_rms"])[0, 1] > 0.9


def test_the_command_writes_the_published_layout(tmp_path, cli):
    options = ["--tasks", "1", "--demos", "1", "--frames", "20", "20", "--image-size", "64", "--workers", "1"]
    result = cli("sample", str(tmp_path), *options, "--json")

    task = tmp_path / "libero_spatial" / "libero_spatial_task0"
    [file] = task.glob("replayed_demos/libero_spatial_task0_pick_up_*_replayed_demo.hdf5")
    assert (result.exit_code, result.json["files"], result.json["demos"]) == (0, [str(file)], 1)
    for name, shape in {
        "videos/demo_0_agentview_rgb": (64, 64, 3),
        "videos/demo_0_eye_in_hand_rgb": (64, 64, 3),
        "tactile_outputs/demo_0_gsmini_left_markers_rgb": (240, 320, 3),
        "tactile_outputs/demo_0_gsmini_right_markers_rgb": (240, 320, 3),
    }.items():
        with av.open(str(task / "video_datasets" / task.name / f"{name}.mp4")) as video:
            assert video.streams.video[0].codec_context.name == "h264"
            frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()], int)
        assert frames.shape == (20, *shape)
        assert np.abs(frames[10] - frames[0]).max() > 50


def test_a_seed_fixes_the_bytes_and_a_larger_sample_contains_a_smaller(tmp_path):
    options = {"a": {}, "b": {}, "other": {"seed": 1}, "larger": {"demos": 2}}
    files = {name: write_sample(tmp_path / name, **TINY | extra)[0] for name, extra in options.items()}
    actions = {name: read_demos(file)["demo_0"].arrays["actions"] for name, file in files.items()}

    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert np.array_equal(actions["a"], actions["larger"])
    assert not np.array_equal(actions["a"], actions["other"])


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    write_sample(folder, **TINY | {"videos": True, "image_size": 16})
    return folder


def test_an_earlier_sample_and_the_remains_of_a_killed_run_are_replaced(tmp_path, earlier):
    folder = shutil.copytree(earlier, tmp_path / "sample")
    shutil.copytree(earlier, folder / ".unfinished-sample-x")

    [file] = write_sample(folder, **TINY)

    assert list(contents(folder)) == [file.relative_to(folder)]


@pytest.mark.parametrize("name", ["notes.txt", "libero_spatial/libero_spatial_task0/notes.txt", None])
def test_a_folder_that_holds_something_else_is_refused_untouched(tmp_path, earlier, name):
    folder = shutil.copytree(earlier, tmp_path / "sample")
    if name:
        (folder / name).write_text("mine")
    else:
        with h5py.File(next(folder.rglob("*.hdf5")), "a") as real_recording:
            del real_recording.attrs["synthetic"]
    before = contents(folder)

    with pytest.raises(LakeError, match=f"{name or 'hdf5'}, which is not part of a sample"):
        write_sample(folder, **TINY)
    assert contents(folder) == before


@pytest.mark.parametrize(
    "option", ["--tasks 0", "--demos -1", "--frames 90 60", "--frames 1 5", "--image-size 33", "--seed -1"]
)
def test_wrong_options_exit_2_and_write_nothing(tmp_path, cli, option):
    result = cli("sample", str(tmp_path / "sample"), *option.split())

    assert result.exit_code == 2
    assert "must be" in result.stderr
    assert not (tmp_path / "sample").exists()


@pytest.mark.parametrize("options", [{"frames": 20}, {"frames": 460, "pose_form": "quaternion"}])
def test_the_audit_finds_no_fault(tmp_path, options):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_sample(tmp_path / "sample", **TINY | {"demos": 3} | options))

    result = lake.audit()

    assert (result.episodes, result.errors, result.warnings) == (3, 0, 0)
