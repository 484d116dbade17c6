"""Where the values contradict a recorder's rule, the signal is ambiguous until it is named."""

import json
import re
import shlex

import h5py
import numpy as np
import pytest

from tabero_lake import Lake, LakeError
from tests.formats.writers import write_aloha
from tests.recorders import write_generic, write_isaaclab, write_libero, write_tabero, write_ur5e
from tests.recorders.arm import split_states
from tests.sources import one_motion


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


def scaled(path, factor, only=1):
    def edit(number, demo):
        if number == only:
            demo.arrays[path] = demo.arrays[path] * factor

    return edit


def ambiguous(lake):
    table = lake.signals("c")
    return set(table["signal"][table["binding"].str.startswith("ambiguous")])


@pytest.mark.parametrize(
    ("path", "factor", "signal", "named"),
    [
        ("obs/joint_states", 180 / np.pi, "joints", "obs.joint_states:degrees"),
        ("obs/ee_pos", 1000, "ee_position", "obs.ee_pos:world,millimetres"),
    ],
)
def test_one_demo_in_another_unit_is_ambiguous_until_it_is_named(lake, tmp_path, path, factor, signal, named):
    lake.ingest(write_libero(tmp_path / "right", image_size=None), "right")
    lake.ingest(write_libero(tmp_path / "in", image_size=None, edit=scaled(path, factor)), "c")
    assert ambiguous(lake) == {signal}
    assert [
        (each.episode_index, each.severity) for each in lake.audit("c").findings if each.check == "convention"
    ] == [(1, "error")]
    with pytest.raises(LakeError, match="the values contradict") as refusal:
        lake.select("c").samples({f"signal.{signal}": 0})
    assert set(re.search(r"it may be \S+:([\w,]+)", str(refusal.value))[1].split(",")) == set(
        named.split(":")[1].split(",")
    )
    lake.name_signals(lake.select("c")[1:2], {signal: named})
    found, expected = (lake.select(name)[1][f"signal.{signal}"] for name in ("c", "right"))
    np.testing.assert_allclose(found, expected, atol=1e-6)
    with pytest.raises(LakeError, match=r"is in .* but in (deg|mm) in c episode 1"):
        lake.select("c").statistics(path.replace("/", "."))


def test_a_few_faulty_rows_change_no_reading(lake, tmp_path):
    def spike(number, demo):
        demo.arrays["obs/arm_joint_pos"][3] = [np.nan, np.inf, 400, 0, 0, 0, 0]

    lake.ingest(write_tabero(tmp_path / "in", lengths=(20,), edit=spike), "c")
    assert not ambiguous(lake)


@pytest.mark.parametrize(("left", "right", "unknown"), [(0.07, 0.07, True), (0.07, 1, False), (0, 0, False)])
def test_grippers_that_never_open_are_in_another_unit(lake, tmp_path, left, right, unknown):
    write_aloha(path := tmp_path / "in/episode_0.hdf5")
    with h5py.File(path, "a") as file:
        for name in ("action", "observations/qpos"):
            file[name][:, 6::7] = file["observations/qpos"][:, 6::7].astype(bool) * np.array([left, right])
    lake.ingest(path, "c", fps=50)
    assert bool(ambiguous(lake)) == unknown


def test_a_gripper_far_outside_its_ends_is_not_dropped_from_the_state(lake, tmp_path):
    lake.ingest(write_ur5e(tmp_path / "in", lengths=(9,), edit=scaled("gripper_state", 255, 0))[0], "c")
    with pytest.raises(LakeError, match=r"run from \S+ to 255"):
        lake.select("c")[0]["signal.state"]
    lake.name_signals("c", {"gripper_opening": "gripper_state:closed=0,open=255"})
    assert lake.select("c")[0]["signal.state"][:, -1].max() == 1


def other_robot(path, joints, fingers, base=(1.0, 0, 0, 0)):
    rows = one_motion.STEPS + 1
    scene = {"joint_position": joints, "root_pose": np.tile([0, 0, 0, *base], (rows, 1))}
    arrays = split_states({f"articulation/robot/{name}": values for name, values in scene.items()})
    arrays |= {
        "obs/eef_pos": one_motion.P[:-1],
        "obs/eef_quat": one_motion.WXYZ[:-1],
        "obs/gripper_pos": fingers[:-1],
    }
    settings = {
        "env_name": "Isaac-Lift-Other-IK-Rel-v0",
        "type": 2,
        "sim_args": {"dt": 0.01, "decimation": 5},
    }
    arrays["actions"] = np.c_[one_motion.SCALED[:, :6] / 50, one_motion.OPEN]
    return write_generic(path, [arrays], data_attrs={"env_args": json.dumps(settings)})


@pytest.mark.parametrize(("mimics", "known"), [(0, True), (1, False), (5, False)])
def test_a_linkage_is_not_taken_for_the_arm(lake, tmp_path, mimics, known):
    knuckle = one_motion.FINGER[:, None] * 10
    lake.ingest(
        other_robot(tmp_path / "a.hdf5", np.c_[one_motion.Q[:, :6], knuckle.repeat(1 + mimics, 1)], knuckle),
        "c",
    )
    assert ("joints" not in ambiguous(lake)) == known
    with pytest.raises(LakeError, match="gripper_opening=none"):
        lake.select("c")[0]["signal.state"]


@pytest.mark.parametrize(("base", "order"), [((0.6, 0, 0, 0.8), "wxyz"), ((0, 0, 0.8, 0.6), "ambiguous")])
def test_a_turned_base_tells_the_order_only_where_it_stands_upright(lake, tmp_path, base, order):
    knuckle = one_motion.FINGER[:, None] * 10
    lake.ingest(other_robot(tmp_path / "a.hdf5", np.c_[one_motion.Q[:, :6], knuckle], knuckle, base), "c")
    assert lake.episodes("c")["pose_form"].tolist() == [order]


def test_a_controller_in_a_turned_frame_must_be_named_as_one(lake, tmp_path):
    file, _ = one_motion.robomimic(tmp_path / "in", absolute=True)
    with h5py.File(file, "a") as opened:
        del opened["data"].attrs["env_args"]
    lake.ingest(file, "c", signals={"gripper_opening": "none"})
    with pytest.raises(LakeError, match="Add turn=-90"):
        lake.name_signals("c", {"action": "actions:absolute_pose"})
    lake.name_signals("c", {"action": "actions:absolute_pose,turn=-90"})
    assert np.abs(lake.select("c")[0]["signal.action_delta"][:, 3:6]).max() < 0.1
    assert lake.episodes("c")["action_kind"].tolist() == ["absolute_pose"]


def test_a_turned_base_is_not_brought_to_the_base_by_a_shift(lake, tmp_path):
    file, named = one_motion.robomimic(tmp_path / "in", absolute=False)
    with h5py.File(file, "a") as opened:
        opened["data/demo_0/obs/robot0_eef_quat"][...] = one_motion.WXYZ[:-1]
    with pytest.raises(LakeError, match="whose base is not turned"):
        lake.ingest(file, "c", signals=named)


def test_the_command_in_a_refusal_settles_it(lake, tmp_path, cli):
    lake.ingest(one_motion.libero(tmp_path / "a", original=True)[0], "c")
    lake.ingest(write_isaaclab(tmp_path / "b.hdf5"), "d", fps=20)
    with pytest.raises(LakeError) as refusal:
        lake.select().statistics("signal.ee_position")
    assert (
        cli(
            *shlex.split(re.search("`tabero-lake (.*?)`", str(refusal.value))[1]), "--root", lake.root
        ).exit_code
        == 0
    )
    assert lake.select().statistics("signal.ee_position")["signal.ee_position"]["max"][2] < 0.8
