"""The ways in which one recorder's files differ from each other."""

import numpy as np
import pytest

from tabero_lake import Lake
from tabero_lake.errors import MissingSignal
from tabero_lake.physics.kinematics import panda_pose
from tests.ingest.oracle import assert_same, stored_episodes
from tests.inside import track
from tests.recorders import (
    frame_number,
    read_demos,
    stamped_frames,
    write_eden,
    write_isaaclab,
    write_libero,
    write_tabero,
    write_ur5e,
)

NODES = "states/deformable_object/{}/nodal_pos_w"


@pytest.fixture
def episodes_of(tmp_path):
    def ingest(paths):
        lake = Lake(tmp_path / "root", workers=1)
        assert lake.ingest(paths, "rec").refused == ()
        return stored_episodes(lake, "rec")

    return ingest


def test_the_pose_form_is_decided_per_episode(tmp_path, episodes_of):
    def edit(number, demo):
        pose = demo.arrays["obs/eef_pose"]
        if number in (1, 2):
            pose[:, 3:] = demo.arrays["obs/actions"][:, 3:7]
        if number == 2:
            pose[3] = np.nan
        if number == 3:
            # A steady turn of one radian, whose norm with the finger is within 0.1% of 1.
            pose[:, 3:6] = (1, 0, 0)

    episodes = episodes_of(write_tabero(tmp_path, lengths=(9,) * 4, edit=edit))

    assert [episode.row["pose_form"] for episode in episodes] == ["axis_angle", "wxyz", "wxyz", "axis_angle"]


@pytest.mark.parametrize("faulty", [1, 3])
def test_rows_of_zeros_do_not_turn_quaternions_into_axis_angles(tmp_path, episodes_of, faulty):
    def edit(number, demo):
        demo.arrays["obs/eef_pose"][:faulty] = 0

    [episode] = episodes_of(write_tabero(tmp_path, lengths=(7,), pose_form="quaternion", edit=edit))

    assert episode.row["pose_form"] == "wxyz"


def test_bytes_attributes_and_series_only_under_soft_extras(tmp_path, episodes_of):
    def edit(number, demo):
        demo.attrs = {name: np.bytes_(str(value).encode()) for name, value in demo.attrs.items()}
        demo.arrays = {path: values for path, values in demo.arrays.items() if "obs/fem" not in path}
        demo.field_attrs = {"soft_extras/fem_deformation_rms": {"metric_id": np.bytes_(b"v1")}}

    [episode] = episodes_of(write_tabero(tmp_path, lengths=(6,), task=3, success=[False], edit=edit))

    columns = ("success", "task_id", "suite", "asset_name", "fem_metric_id")
    assert [episode.row[name] for name in columns] == [False, 3, "libero_spatial", "soft_pastry005", "v1"]
    assert track(episode).signals.fem_rms.max() == pytest.approx(0.5)


def test_asset_name_chooses_among_deformable_objects(tmp_path, episodes_of):
    def edit(number, demo):
        demo.arrays[NODES.format("a_sponge")] = np.zeros((6, 4, 3), "f4")
        if number:
            del demo.attrs["asset_name"]

    named, unnamed = episodes_of(write_tabero(tmp_path, lengths=(6, 6), edit=edit))

    assert track(named).signals.fem_nodes.shape == (6, 12, 3)
    with pytest.raises(MissingSignal, match="a_sponge, soft_pastry005"):
        track(unnamed).signals.fem_nodes  # noqa: B018


def test_the_newest_force_of_a_history_is_used(tmp_path, episodes_of):
    def edit(number, demo):
        demo.arrays["obs/gripper_net_force"] = np.arange(108, dtype="f4").reshape(6, 3, 2, 3)

    [episode] = episodes_of(write_tabero(tmp_path, lengths=(6,), edit=edit))

    assert_same(track(episode).signals.net_force, np.arange(108, dtype="f4").reshape(6, 3, 2, 3)[:, 0])


def test_isaac_lab_3_quaternions_are_told_apart_by_kinematics_or_not_at_all(tmp_path, episodes_of):
    def edit(number, demo):
        recorded = demo.arrays["obs/eef_quat"]
        demo.arrays["obs/eef_quat"] = [recorded, np.roll(recorded, -1, axis=1), recorded * 0 + 0.5][number]

    converted, native, neither = episodes_of(
        write_isaaclab(tmp_path / "a.hdf5", lengths=(6,) * 3, version=3, edit=edit)
    )

    for signals in (track(converted).signals, track(native).signals):
        assert signals.ee_rotation.approx_equal(panda_pose(signals.joints)[1], 1e-5).all()
    with pytest.raises(MissingSignal, match=r"do not tell which.*ee_rotation=FIELD:wxyz\|xyzw"):
        track(neither).signals.ee_rotation  # noqa: B018


def test_an_isaac_lab_robot_without_a_gripper(tmp_path, episodes_of):
    def edit(number, demo):
        del demo.arrays["obs/gripper_pos"]
        for path, values in demo.arrays.items():
            demo.arrays[path] = values[:, :6] if "joint" in path or "actions" in path else values

    [episode] = episodes_of(write_isaaclab(tmp_path / "a.hdf5", lengths=(6,), edit=edit))

    assert track(episode).signals.joints.shape == (6, 6)
    assert not track(episode).signals.has("gripper_opening") and not track(episode).signals.has(
        "gripper_command"
    )


def test_libero_takes_suite_instruction_and_success_from_the_file(tmp_path, episodes_of):
    def edit(number, demo):
        demo.arrays["rewards"][-1] = 1 - number

    episodes = episodes_of(write_libero(tmp_path, suite="libero_goal", language="open the drawer", edit=edit))

    rows = [(each.row["suite"], each.row["language"], each.row["success"]) for each in episodes]
    assert rows == [("libero_goal", "open the drawer", True), ("libero_goal", "open the drawer", False)]


@pytest.mark.parametrize("suffix", [".hdf5", ".npz"])
def test_unlabelled_eden_episodes_are_missing_even_in_a_failed_file(tmp_path, episodes_of, suffix):
    def edit(number, demo):
        demo.attrs = {} if number == 2 else demo.attrs

    path = write_eden(
        tmp_path / f"pick_failed{suffix}", lengths=(4,) * 3, success=[False, None, None], edit=edit
    )

    assert [episode.row["success"] for episode in episodes_of(path)] == [False, None, None]


def test_an_eden_camera_that_is_also_read_at_the_reset(tmp_path, episodes_of):
    def edit(number, demo):
        demo.arrays["sensor/camera"] = stamped_frames(5, 16, 16)

    [episode] = episodes_of(write_eden(tmp_path / "a.hdf5", lengths=(4,), edit=edit))

    assert [frame_number(frame) for frame in track(episode).signals.cameras["camera"].frames()] == [
        1,
        2,
        3,
        4,
    ]


@pytest.mark.parametrize(("fps", "expected"), [(29.8, 30), (29.5, 29.5), (0.4, 0.4)])
def test_a_rate_from_timestamps_is_rounded_within_one_percent(tmp_path, episodes_of, fps, expected):
    long, single = episodes_of(write_eden(tmp_path / "a.hdf5", lengths=(9, 1), fps=fps))

    assert (long.row["fps"], single.row["fps"]) == (pytest.approx(expected), None)


def test_both_ur5e_name_sets_give_the_same_signals(tmp_path, episodes_of):
    paths = [write_ur5e(tmp_path / names, lengths=(6,), names=names)[0] for names in ("published", "spec")]

    published, spec = episodes_of(paths)

    assert (published.row["language"], spec.row["language"]) == (None, "pick up the red block")
    assert list(track(published).signals.cameras) == list(track(spec).signals.cameras)
    for episode in (published, spec):
        assert_same(track(episode).signals.ee_rotvec, read_demos(paths[1])[""].arrays["tcp_pose_ur"][:, 3:])
