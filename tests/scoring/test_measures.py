"""What is measured of one episode, against plain loops."""

import json
import math
import shlex

import numpy as np
import pytest

from tabero_lake import Lake
from tests.recorders import write_generic, write_libero, write_tabero
from tests.scoring.demos import lake_of, late, reach

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")


def test_smoothness_is_that_of_the_published_example(tmp_path):
    speeds = np.exp(-5 * np.arange(-1, 1, 0.01) ** 2)
    demo = reach(0, 201)
    demo["position"] = np.append(0, np.cumsum(speeds / 100))[:, None] * [0.6, 0, 0.8]
    row = lake_of(tmp_path, [demo], fps=100).score().table.iloc[0]
    assert row["score_smoothness"] == pytest.approx(-1.41403, abs=1e-5)
    assert row["score_path_length"] == pytest.approx(sum(speeds) / 100)
    assert (row["score_duration"], row["score_path_unit"]) == (2.01, "m")


def test_idle_frames_are_those_that_trimming_takes(tmp_path):
    demo = {
        name: np.concatenate([values[:1].repeat(30, 0), values[5:]]) for name, values in reach(0, 75).items()
    }
    lake = lake_of(tmp_path, [demo, reach(1)])
    assert lake.score().table["score_idle_share"].tolist() == [0.3, 0]
    assert lake.select().trim_idle()[0].recorded_frames[0] == 29  # it keeps one frame at rest


def test_force_path_start_and_grasp_of_tabero_demos(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path / "in", lengths=(40, 55)), "soft")
    lake.score()
    for episode in lake.select():
        row, at = episode.row, episode["signal.ee_position"].astype(float)
        assert row["score_path_length"] == pytest.approx(sum(map(math.dist, at, at[1:])))
        assert row["score_peak_force"] == pytest.approx(max(episode["signal.squeeze"]))
        assert [row[f"score_start_{axis}"] for axis in "xyz"] == at[0].tolist()
        assert [row[f"score_grasp_{axis}"] for axis in "xyz"] == at[row["score_grasp_frame"]].tolist()
        assert episode["signal.gripper_command"].tolist().index(0) == row["score_grasp_frame"]


def test_what_an_episode_does_not_support_is_missing(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_generic(tmp_path / "a.hdf5", [{"actions": np.ones((20, 2))}]), "bare")
    row = lake.score().table.iloc[0]
    assert "signals bare --set" in row["score_note"]
    assert row.filter(regex="^score_|quality").drop("score_note").isna().all()


def test_one_broken_episode_leaves_the_others_their_rank(tmp_path):
    demos = [*map(reach, range(7)), reach(7, 3)]
    demos[2]["actions"][40, 1] = demos[3]["position"][5, 0] = demos[3]["turn"][5, 0] = np.nan
    table = lake_of(tmp_path, demos).score().table
    assert table["quality"].isna().tolist() == [number in (2, 3, 7) for number in range(8)]
    assert "not finite at frame 40" in table["score_note"][2]
    assert table["score_path_length"].isna().tolist() == [number == 3 for number in range(8)]


def test_pasting_the_command_brings_each_lag_to_zero(tmp_path, cli):
    lags = [4, 0, -3, 4, 0, 1]
    lake = lake_of(tmp_path, [late(reach(seed), lag) for seed, lag in enumerate(lags)])
    ran = cli("score", "--root", tmp_path / "root", "--workers", 1)
    assert lake.episodes()["score_lag"].tolist() == lags
    commands = [line for line in ran.stdout.splitlines() if line.startswith("  tabero-lake signals")]
    assert len(commands) == 3
    for command in commands:
        assert cli(*shlex.split(command)[1:]).exit_code == 0
    result = lake.score()
    assert (result.table["score_lag"].tolist(), result.corrections) == ([0] * 6, ())


@pytest.mark.parametrize("said", [2, -2])
def test_a_lag_that_all_share_is_added_to_the_one_that_was_said(tmp_path, cli, said):
    true = 5 * (said > 0)
    lake = lake_of(tmp_path, [late(reach(seed), true) for seed in range(5)])
    lake.name_signals("arm", {"action": f"actions:absolute_pose,lag={said}"})
    table = lake.score().table
    assert table["score_lag"].tolist() == [true - said] * 5
    fix = table["score_lag_fix"][1]
    assert f"lag={true}" in fix
    cli(*shlex.split(fix)[1:], "--root", tmp_path / "root")
    shown = json.loads(cli("score", "--json", "--root", tmp_path / "root", "--workers", 1).stdout)
    assert [row["score_lag"] for row in shown["table"]][:2] == [true - said, 0]
    lake.name_signals(lake.select(), {"action": f"actions:absolute_pose,lag={said}"})
    (for_all,) = lake.score().corrections
    assert cli(*shlex.split(for_all)[1:], "--root", tmp_path / "root").exit_code == 0
    assert lake.score().table["score_lag"].tolist() == [0] * 5


def test_real_demos_have_no_lag(real_data, tmp_path):
    lake = Lake(tmp_path, workers=1)
    lake.ingest(real_data / "isaaclab", "stack")
    assert lake.score().table["score_lag"].tolist() == [0] * 36


def test_a_command_that_is_recorded_before_its_observation_is_not_late(tmp_path):
    def following(number, demo):
        arm = reach(number)
        demo.arrays["obs/ee_states"][:] = np.hstack([arm["position"], arm["turn"]])
        demo.arrays["obs/ee_pos"][:], demo.arrays["obs/ee_ori"][:] = arm["position"], arm["turn"]
        demo.arrays["actions"][1:, :6] = np.diff(demo.arrays["obs/ee_states"], axis=0) / (
            [0.05] * 3 + [0.5] * 3
        )

    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_libero(tmp_path / "in", lengths=[90] * 2, edit=following), "libero")
    assert set(lake.episodes()["observation_timing"]) == {"after_action"}
    assert lake.score().table["score_lag"].tolist() == [0, 0]
