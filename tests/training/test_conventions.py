import json
import warnings

import numpy as np
import pyarrow.parquet as pq
import pytest

from tabero_lake import Lake, mix
from tabero_lake.errors import LakeWarning, Unsupported, UsageError
from tabero_lake.recipes.relative import Relative, Vector
from tests.formats.writers import motion, write_lerobot
from tests.recorders import write_libero

STATE, ACTION = "signal.state", "signal.action"
JOINTS = {"joints": "observation.state[0:2]:degrees"}
TARGETS = {"action": "action:joint_positions,degrees", "gripper_command": "action[2]:closed=-1,open=1"}


@pytest.fixture
def arm(tmp_path):
    write_lerobot(tmp_path / "arm", camera=None)
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(tmp_path / "arm", "arm")
    return lake


def test_a_datasets_state_is_converted_with_its_action(arm, tmp_path):
    arm.name_signals("arm", JOINTS | TARGETS)
    scale = [np.pi / 180, np.pi / 180, 1]
    state, action = motion(9, 3, 0) * scale, motion(9, 3, 100, "f8") * scale
    selection = arm.select("arm")
    sample = selection.samples({STATE: 0, ACTION: [0, 1]}, relative=True)[3]
    np.testing.assert_allclose(sample[STATE], state[3], atol=1e-7)
    np.testing.assert_allclose(sample[ACTION], action[3:5] - state[3] * [1, 1, 0], atol=1e-7)
    np.testing.assert_array_equal(selection[0]["observation.state"], motion(9, 3, 0))
    done = arm.export_lerobot("arm", tmp_path / "out")
    assert "joints from degrees to radians, action from degrees to radians" in done.notes[0]
    table = pq.read_table(min((tmp_path / "out").glob("data/*/*.parquet"))).to_pydict()
    np.testing.assert_allclose(table["observation.state"][:9], state, atol=1e-7)


def test_a_position_in_a_datasets_state_becomes_metres(arm):
    arm.name_signals("arm", {"ee_position": "observation.state:millimetres"})
    np.testing.assert_allclose(arm.select("arm")[0][STATE], motion(9, 3, 0) / 1000, rtol=1e-6)


@pytest.mark.parametrize("named", [JOINTS, {"action": "action:absolute,degrees"}])
def test_converting_only_the_state_or_the_action_is_never_silent(arm, named):
    arm.name_signals("arm", named)
    with pytest.raises(Unsupported, match=r"is converted from deg.*--set '.*degrees'"):
        arm.select("arm").samples({STATE: 0, ACTION: 0})


def test_a_gripper_that_never_comes_between_its_ends_is_refused(arm):
    with pytest.raises(UsageError, match="never comes between those ends"):
        arm.name_signals("arm", {"gripper_opening": "observation.state[2]:closed=10,open=100"})
    with warnings.catch_warnings():
        warnings.simplefilter("error", LakeWarning)
        arm.name_signals("arm", {"gripper_opening": "observation.state[2]:closed=-1,open=1"})


def test_statistics_must_be_of_the_same_transform(trained_on):
    selection, options = trained_on[0].select("more"), {"normalize": {ACTION: "mean_std"}}
    offsets = {ACTION: [0, 1]}
    fitted = selection.samples(offsets, relative=True, **options)
    saved = json.loads(json.dumps(fitted.statistics, default=np.ndarray.tolist))
    again = selection.samples(offsets, relative=True, statistics=saved, **options)
    np.testing.assert_array_equal(again[2][ACTION], fitted[2][ACTION])
    for wrong in (
        {"relative": True, "statistics": selection.statistics(ACTION)},
        {"relative": True, "relative_frame": "tool", "statistics": saved},
        {"statistics": fitted.statistics},
    ):
        with pytest.raises(UsageError, match="same offsets and relative options"):
            selection.samples(offsets, **wrong, **options)


def test_mixes_and_statistics_refuse_as_samples_do(trained_on):
    lake, name = trained_on[0], "signal.ee_position"
    parts = [
        lake.select(one).resample(10, approximate=True).samples({name: 0}, normalize={name: "mean_std"})
        for one in ("more", "libero")
    ]
    both = lake.select(["more", "libero"]).resample(10, approximate=True)
    for call in (lambda: both.samples({name: 0}), lambda: both.statistics(name), lambda: mix(parts)):
        with pytest.raises(
            Unsupported, match=r"in the base frame .* in the world frame .*obs.ee_pos:to_base"
        ):
            call()


def test_stats_take_the_training_part(arm, cli, tmp_path):
    table = arm.select("arm").freeze("set", splits={"train": 0.67, "val": 0.33}, stratify=()).episodes()
    command = ("stats", "set", "--out", tmp_path / "s.json", "--root", arm.root, "--workers", 1)
    assert "the split train" in cli(*command).stdout
    frames = table["num_frames"][table["split"] == "train"].sum()
    assert json.loads((tmp_path / "s.json").read_text())[ACTION]["count"] == [frames] and frames < 22
    assert cli(*command, "--where", "split = 'val'", "--json").json["frames"] == frames


def test_a_camera_that_an_assignment_displaces_keeps_its_name(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_libero(tmp_path / "in", lengths=(3,)), "a")
    done = lake.export_rlds("a", tmp_path / "out", cameras={"primary": "eye_in_hand_rgb"})
    assert "observation/agentview_rgb" in done.features


def test_the_refusal_to_resample_names_the_kinds(arm):
    with pytest.raises(Unsupported, match=r"joint_positions.*libero_delta.*joint_deltas means radians"):
        arm.select("arm").resample(5)[0][ACTION]


def test_a_refusal_lists_whole_labels():
    with pytest.raises(Unsupported, match=r"\((shoulder_lift )+\.\.\.\)"):
        Relative.of(Vector(ACTION, (), ("shoulder_lift",) * 20), Vector(STATE, (), ()), "base")
