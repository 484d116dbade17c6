"""Two arms, no gripper, and actions whose unit or polarity differs."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from tabero_lake import Lake, LakeError
from tests.inside import track
from tests.recorders import write_generic
from tests.recorders.arm import Motion

STEPS = 70
MOTIONS = [Motion(np.random.default_rng(seed), STEPS) for seed in (0, 1)]
CONTROLLER = {"type": "OSC_POSE", "output_max": [0.05] * 3 + [0.5] * 3, "control_delta": True}


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


def write_robomimic(path, arms, edit=len, robot="Panda"):
    arrays = {
        "actions": np.hstack(
            [np.c_[m.moves / 0.05, m.turns / 0.5, 2.0 * m.closed - 1] for m in MOTIONS[:arms]]
        )
    }
    for number, motion in enumerate(MOTIONS[:arms]):
        observed = {
            "joint_pos": motion.joints,
            "eef_pos": motion.position + np.array([0, number, 0.9]),
            "eef_quat": motion.rotation.as_quat(),
            "gripper_qpos": motion.finger[:, None] * (1, -1),
        }
        arrays |= {f"obs/robot{number}_{name}": rows[:-1].copy() for name, rows in observed.items()}
    edit(arrays)
    settings = {"robots": [robot] * arms, "controller_configs": CONTROLLER, "control_freq": 20}
    return write_generic(
        path, [arrays], data_attrs={"env_args": json.dumps({"type": 1, "env_kwargs": settings})}
    )


def test_one_robomimic_arm_needs_no_naming(lake, tmp_path):
    lake.ingest(write_robomimic(tmp_path / "lift.hdf5", 1))
    [episode], motion = lake.select("lift"), MOTIONS[0]

    np.testing.assert_array_equal(episode["signal.joints"], motion.joints[:-1])
    assert track(episode).signals.ee_rotation.approx_equal(motion.rotation[:-1]).all()
    np.testing.assert_allclose(episode["signal.gripper_opening"], motion.finger[:-1] / 0.04)
    np.testing.assert_allclose(
        episode["signal.action_delta"][:, [0, 1, 2, 6]], np.c_[motion.moves, ~motion.closed], atol=1e-7
    )
    assert lake.audit().findings == ()


def test_robomimic_settings_are_not_trusted_against_the_data(lake, tmp_path):
    def absolute(arrays):
        arrays["actions"][:, :3] = arrays["obs/robot0_eef_pos"]

    lake.ingest(write_robomimic(tmp_path / "lift.hdf5", 1, absolute, "Sawyer"))
    [episode] = lake.select("lift")

    assert (episode.row["action_kind"], episode.row["robot"]) == ("absolute_pose", None)
    assert "signal.gripper_opening" not in episode


def test_two_arms_lie_side_by_side(lake, tmp_path):
    lake.ingest(write_robomimic(tmp_path / "pair.hdf5", 2))
    [episode] = lake.select("pair")

    np.testing.assert_array_equal(episode["signal.robot1.joints"], MOTIONS[1].joints[:-1])
    assert {"signal.robot0.ee_position", "signal.robot1.action_delta", "signal.state"} <= set(episode.names)
    for name in ("state", "action", "action_delta"):
        arms = [episode[f"signal.robot{arm}.{name}"] for arm in (0, 1)]
        np.testing.assert_array_equal(episode[f"signal.{name}"], np.hstack(arms))
    np.testing.assert_allclose(episode["signal.action_delta"][:, 7:10], MOTIONS[1].moves, atol=1e-7)
    assert episode.describe("signal.state").axes[0].labels[6:8] == ("robot0_gripper", "robot1_x")
    grippers = [(p.arm, p.start) for p in track(episode).recipe("signal.action").parts if p.role == "gripper"]
    assert grippers == [("robot0", 6), ("robot1", 13)]
    with pytest.raises(LakeError, match=r"signal\.robot0\.joints or signal\.robot1\.joints"):
        episode["signal.joints"]
    with pytest.raises(LakeError, match="unknown arm 'left'"):
        episode["signal.left.joints"]


def test_the_audit_looks_at_each_arm_and_one_resting_arm_is_not_idle(lake, tmp_path):
    def edit(arrays):
        for path in (path for path in arrays if "robot0" in path):
            arrays[path][:] = arrays[path][0]
        arrays["obs/robot1_eef_pos"][40:] += 0.2

    lake.ingest(write_robomimic(tmp_path / "pair.hdf5", 2, edit))

    assert [(f.check, f.field, f.frame) for f in lake.audit().findings] == [
        ("pose_jump", "obs.robot1_eef_pos", 40)
    ]


@pytest.mark.parametrize(
    ("signal", "wrong"),
    [
        ("ee_rotation", "obs.robot0_eef_quat:wxyz"),
        ("gripper_command", "actions[6]:closed=-1,open=1"),
        ("action", "actions:absolute_pose"),
        ("action", "actions:joint_positions"),
    ],
)
def test_the_audit_finds_a_convention_that_the_data_contradicts(lake, tmp_path, signal, wrong):
    lake.ingest(write_robomimic(tmp_path / "lift.hdf5", 1), signals={signal: wrong})

    [finding] = [each for each in lake.audit().findings if each.check == "convention"]

    assert wrong.startswith(finding.field)


def test_a_user_names_two_arms_of_which_one_has_no_gripper(lake, tmp_path):
    left, right = (motion.joints[:-1] for motion in MOTIONS)
    arrays = {"actions": np.zeros((STEPS, 3)), "q": np.c_[left, np.degrees(right), np.full(STEPS, 25)]}
    named = {
        "left.joints": "q[:7]",
        "left.gripper_opening": "none",
        "right.joints": "q[7:14]:degrees",
        "right.gripper_opening": "q[14]:closed=0,open=100",
    }
    lake.ingest(write_generic(tmp_path / "pair.hdf5", [arrays]), signals=named)
    [episode] = lake.select("pair")

    np.testing.assert_allclose(episode["signal.state"], np.c_[left, right, np.full(STEPS, 0.25)], atol=1e-6)
    assert lake.signals("pair").set_index("signal")["binding"]["left.gripper_opening"] == "none"


def test_actions_agree_in_meaning_only_in_one_unit_and_polarity(lake, tmp_path):
    joints, command = MOTIONS[0].joints[:-1], 2.0 * MOTIONS[0].closed - 1
    for name, q in {"a": joints, "b": np.degrees(joints)}.items():
        file = write_generic(tmp_path / f"{name}.hdf5", [{"actions": np.c_[q, command], "q": q}])
        lake.ingest(file, signals={"gripper_command": "actions[7]:closed=1,open=-1"})
    with pytest.raises(LakeError, match="add degrees"):
        lake.name_signals("b", {"joints": "q"})
    lake.name_signals("a", {"joints": "q", "action": "actions:joint_positions"})

    def agree(**named):
        lake.name_signals("b", named)
        return len({episode.describe("signal.action").meaning for episode in lake.select(["a", "b"])}) == 1

    with pytest.raises(LakeError, match="action=actions:joint_positions,degrees"):
        agree(joints="q:degrees")
    assert agree(action="actions:joint_positions,degrees")
    np.testing.assert_allclose(lake.select("b")[0]["signal.action"], np.c_[joints, command], atol=1e-6)
    assert not agree(gripper_command="actions[7]:closed=-1,open=1")


def test_a_state_of_unknown_meaning_is_offered_and_kept_as_it_is(lake, tmp_path):
    values = MOTIONS[0].joints[:-1].astype("f4")
    lake.ingest(write_generic(tmp_path / "raw.hdf5", [{"actions": values, "states": values * 2}]))
    with pytest.raises(LakeError, match="state=FIELD"):
        lake.select("raw")[0]["signal.state"]

    lake.name_signals("raw", {"state": "states[1:]"})

    np.testing.assert_array_equal(lake.select("raw")[0]["signal.state"], values[:, 1:] * 2)


def test_the_real_two_arm_handover(lake):
    if not (folder := os.environ.get("TABERO_LAKE_DATASETS")):
        pytest.skip("set TABERO_LAKE_DATASETS to a folder of real datasets")
    named = {}
    for arm, (first, command) in {"left": (1, 6), "right": (10, 13)}.items():
        named[f"{arm}.joints"] = f"states[{first}:{first + 7}]"
        named[f"{arm}.fingers"] = f"states[{first + 7}:{first + 9}]"
        named[f"{arm}.gripper_command"] = f"actions[{command}]:closed=1,open=-1"
    lake.ingest(Path(folder) / "robosuite" / "two_arm_handover.hdf5", "pair", signals=named)
    episode = lake.select("pair")[0]

    assert (episode["signal.state"].shape, episode["signal.action"].shape) == ((641, 16), (641, 14))
    assert "convention" not in {finding.check for finding in lake.audit().findings}
    lake.name_signals("pair", {"right.gripper_command": "actions[13]:closed=-1,open=1"})
    assert "convention" in {finding.check for finding in lake.audit().findings}
