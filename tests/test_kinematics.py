import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tabero_lake.physics.kinematics import panda_pose


def test_the_ready_pose_points_the_tool_straight_down():
    position, rotation = panda_pose([0, -np.pi / 4, 0, -3 * np.pi / 4, 0, np.pi / 2, np.pi / 4])

    np.testing.assert_allclose(position, [0.30689, 0, 0.48688], atol=1e-5)
    np.testing.assert_allclose(rotation.as_matrix(), np.diag([1, -1, -1]), atol=1e-12)


def test_a_batch_equals_its_rows_and_is_left_unchanged():
    joints = np.random.default_rng(0).uniform(-2, 2, (20, 7))
    before = joints.copy()

    positions, rotations = panda_pose(joints)

    np.testing.assert_array_equal(joints, before)
    for row, position, rotation in zip(joints, positions, rotations, strict=True):
        np.testing.assert_allclose(panda_pose(row)[0], position, atol=1e-12)
        assert panda_pose(row)[1].approx_equal(rotation)


def test_another_joint_count_is_refused():
    with pytest.raises(ValueError, match=r"found \(4, 9\)"):
        panda_pose(np.zeros((4, 9)))


@pytest.mark.parametrize("name", ["stack_teleop", "stack_annotated", "stack_generated_failed"])
def test_poses_equal_those_that_isaac_lab_recorded(real_data, name):
    with h5py.File(real_data / "isaaclab" / f"{name}.hdf5") as file:
        for demo in file["data"].values():
            # The observation of step t + 1 belongs to the state after step t.
            position, rotation = panda_pose(demo["states/articulation/robot/joint_position"][:-1, :7])
            recorded = Rotation.from_quat(demo["obs/eef_quat"][1:], scalar_first=True)

            np.testing.assert_allclose(position, demo["obs/eef_pos"][1:], atol=2e-6, rtol=0)
            assert (rotation * recorded.inv()).magnitude().max() < 5e-6
