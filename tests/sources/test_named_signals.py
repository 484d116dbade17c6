"""A user names the fields of a recorder that no adapter knows."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from tabero_lake import Lake, LakeError
from tests.ingest.oracle import stored_episodes
from tests.inside import track
from tests.recorders import frame_number, stamped_frames, write_generic, write_tabero

TURNS = Rotation.from_rotvec(np.random.default_rng(0).normal(size=(6, 3)))
JOINTS = np.random.default_rng(1).normal(size=(6, 6))
FIELDS = {
    "actions": np.column_stack([JOINTS, [-1, -1, 1, 1, -1, -1]]),
    "obs/degrees": np.degrees(JOINTS),
    "obs/pose": np.hstack([1000 * JOINTS[:, :3], TURNS.as_quat()]),
    "obs/wxyz": TURNS.as_quat(scalar_first=True),
    "obs/axis_angle": TURNS.as_rotvec(),
    "obs/euler_xyz": TURNS.as_euler("xyz"),
    "obs/matrix": TURNS.as_matrix(),
    "obs/jaw": np.array([0, 0, 255, 51, 0, 0], "u1"),
    "obs/cam": stamped_frames(6, 16, 16)[:, ::-1],
    "one_more": np.ones((7, 6)),
}


@pytest.fixture
def lake(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_generic(tmp_path / "arm.hdf5", [FIELDS]))
    return lake


def signals_of(lake):
    return track(stored_episodes(lake, "arm")[0]).signals


def test_named_signals_arrive_in_the_common_conventions(lake, cli):
    named = [
        "joints=obs.degrees:degrees",
        "ee_position=obs/pose[:3]:millimetres",
        "ee_rotation = obs.pose[3:] : XYZW",
        "gripper_opening=obs.jaw:closed=255, open=0",
        "gripper_command=actions[-1]:open=-1,closed=1",
        "camera.wrist=obs.cam:upside_down",
    ]

    result = cli("signals", "arm", *(f"--set={text}" for text in named), "--root", lake.root, "--json")

    assert {"signal": "joints", "binding": "obs.degrees:degrees", "episodes": 1} in result.json["signals"]
    signals = signals_of(lake)
    np.testing.assert_allclose(signals.joints, JOINTS)
    np.testing.assert_allclose(signals.ee_position, JOINTS[:, :3])
    assert signals.ee_rotation.approx_equal(TURNS).all()
    np.testing.assert_allclose(signals.gripper_opening, [1, 1, 0, 0.8, 1, 1])
    assert signals.gripper_command.tolist() == [1, 1, 0, 0, 1, 1]
    [camera] = signals.cameras.values()
    assert (camera.slot, frame_number(camera.take([5])[0])) == ("wrist", 5)
    assert "camera.cam" not in lake.signals("arm")["signal"].tolist()


def test_every_rotation_convention(lake):
    for convention in ("wxyz", "axis_angle", "euler_xyz", "matrix"):
        lake.name_signals("arm", {"ee_rotation": f"obs.{convention}:{convention}"})

        assert signals_of(lake).ee_rotation.approx_equal(TURNS).all()
        assert Rotation.from_rotvec(signals_of(lake).ee_rotvec).approx_equal(TURNS).all()


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        ("ee_rotation=obs.wxyz", 2, "no convention; expected ee_rotation=FIELD:wxyz|xyzw"),
        ("gripper_command=actions[6]", 2, "closed=X,open=Y"),
        ("gripper_command=actions[6]:closed=1,open=1", 2, "closed=X,open=Y"),
        ("joints=actions[a]", 1, "no one column"),
        ("joints=actions[a:b:c]", 2, "cannot read"),
        ("jionts=actions", 2, "unknown signal"),
        ("joints=obs.degree", 1, "did you mean 'obs.degrees'"),
        ("ee_position=actions", 1, "(6, 3)"),
        ("joints=actions[0:9]", 1, "7 columns"),
        ("joints=actions[7]", 1, "7 columns"),
        ("joints=one_more", 1, "(7, 6)"),
        ("ee_rotation=obs.pose[0:4]:xyzw", 1, "unit quaternion"),
        ("gripper_opening=obs.jaw:closed=1,open=0", 1, "far outside"),
        ("camera.top=actions:upright", 1, "not a picture"),
        ("action=obs.wxyz:libero_delta", 1, "columns"),
    ],
)
def test_a_wrong_binding_is_refused_and_changes_nothing(lake, cli, text, code, message):
    result = cli("signals", "arm", "--set", text, "--root", lake.root)

    assert (result.exit_code, lake["arm"].version) == (code, 1)
    assert message in result.stderr


def test_a_job_says_which_signal_it_lacks_and_runs_once_it_is_named(lake):
    with pytest.raises(LakeError, match=r"joints.*tabero-lake signals arm --set"):
        lake.build_graph()

    lake.name_signals("arm", {"joints": "actions[:6]", "gripper_command": "actions[6]:closed=1,open=-1"})

    np.testing.assert_allclose(lake.build_graph().nodes.q_raw, JOINTS, rtol=1e-6)


def test_names_given_at_ingest_hold_for_later_files_until_they_are_unset(lake, tmp_path, cli):
    lake.ingest(tmp_path / "arm.hdf5", signals={"joints": "actions[:6]"})
    lake.ingest(write_generic(tmp_path / "more.hdf5", [{"actions": np.ones((2, 7))}]), "arm")
    assert track(stored_episodes(lake, "arm")[1]).signals.joints.shape == (2, 6)

    assert cli("signals", "arm", "--unset", "joints", "--root", lake.root).exit_code == 0
    assert not signals_of(lake).has("joints")


def test_naming_a_signal_withdraws_results_made_without_it(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path), "soft")
    lake.safety(threshold_max=9, threshold_rms=9)

    lake.name_signals("soft", {"fem_rms": "obs.fem_deformation_max"})

    assert lake.episodes()["safe"].tolist() == [pd.NA, pd.NA]
