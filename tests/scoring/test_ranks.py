"""`quality` puts planted faults last, says why and where, and compares only what may be compared."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.transform import Rotation

from tabero_lake import Lake, LakeWarning
from tabero_lake.scoring import comparing
from tests.recorders import write_generic
from tests.scoring.demos import lake_of, late, reach, with_actions


def noisy(demo, frames=slice(None)):
    demo["actions"][frames, :3] += np.random.default_rng(0).normal(0, 0.03, demo["actions"][frames, :3].shape)
    return demo


FAULTS = {
    "noise": (noisy, "unexplained_motion"),
    "bias": (lambda demo: with_actions(demo, lambda a: a + np.eye(6)[0] * 0.02), "unexplained_motion"),
    "swap": (lambda demo: with_actions(demo, lambda a: a[:, [1, 0, 2, 3, 4, 5]]), None),
    "lag": (lambda demo: late(demo, 5), "lag"),
    "task": (lambda demo: reach(len(demo["actions"]), goal=(0.1, -0.4, 0.4)), None),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_best_70_percent_leave_out_the_spoiled(tmp_path, fault):
    spoil, reason = FAULTS[fault]
    demos = [reach(seed, 80 + seed) for seed in range(10)]
    lake = lake_of(tmp_path, [spoil(demo) if n in (1, 4, 8) else demo for n, demo in enumerate(demos)])
    result = lake.score()
    assert (result.episodes, result.ranked, result.tasks) == (10, 10, 1)
    assert [each.index for each in lake.select("arm", where="quality > 0.3")] == [0, 2, 3, 5, 6, 7, 9]
    table = lake.episodes()
    assert sorted(table["quality"]) == pytest.approx([n / 9 for n in range(10)])
    assert not reason or set(table["score_reason"][[1, 4, 8]]) == {reason}


def test_the_frames_behind_a_low_score_are_recorded_ones(tmp_path):
    lake = lake_of(tmp_path, [noisy(reach(0), slice(50, 70)), *map(reach, range(1, 8))])
    lake.annotate(lake.select(), range_late=(30, 90))
    for chosen in (lake.select(), lake.select().during("late")):
        row = lake.score(chosen).table.iloc[0]
        assert row["quality"] == 0
        assert all(47 <= start < stop <= 73 for start, stop in json.loads(row["range_low_score"]))
    assert 47 <= lake.select(where="quality = 0").during("low_score")[0].recorded_frames[0] < 70


def test_copies_do_not_vouch_for_each_other(tmp_path):
    odd, rng = reach(9, goal=(0.1, -0.4, 0.4)), np.random.default_rng(0)
    copies = [
        {name: values + rng.normal(0, 1e-5, values.shape) for name, values in odd.items()} for _ in range(5)
    ]
    copies += [odd, {name: values[10:] for name, values in odd.items()}]
    alone = lake_of(tmp_path / "alone", [*map(reach, range(6)), odd]).score().table
    table = lake_of(tmp_path, [*map(reach, range(6)), *copies]).score().table
    assert table["score_novelty"][6:12].tolist() == pytest.approx([alone["score_novelty"][6]] * 6, rel=0.01)
    assert table["quality"][6:].max() < table["quality"][:6].min()


def test_novelty_is_the_mean_distance_to_the_nearest_state_of_another_demo(tmp_path):
    rng = np.random.default_rng(0)
    demos = [{"q": rng.normal(size=(30, 3)).cumsum(0), "actions": rng.normal(size=(30, 3))} for _ in range(6)]
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(
        write_generic(tmp_path / "a.hdf5", demos),
        "arm",
        signals={"joints": "q", "action": "actions:joint_deltas"},
    )
    states = [demo["q"][:-1] for demo in demos]
    expected = [
        np.mean(
            [min(np.linalg.norm(row - other) for o in states if o is not own for other in o) for row in own]
        )
        for own in states
    ]
    ratios = lake.score().table["score_novelty"].to_numpy(float) / expected
    assert ratios == pytest.approx(ratios[0], rel=1e-4)


def test_a_rotation_that_is_written_another_way_changes_nothing(tmp_path):
    def other_branch(turns):
        turns[40:] *= 1 - 2 * np.pi / np.linalg.norm(turns[40:], axis=1, keepdims=True)

    demos = list(map(reach, range(6)))
    before = lake_of(tmp_path / "before", demos).score().table
    turn = Rotation.from_rotvec(demos[2]["turn"].copy())
    other_branch(demos[2]["turn"]), other_branch(demos[3]["actions"][:, 3:])
    assert turn.approx_equal(Rotation.from_rotvec(demos[2]["turn"])).all()
    after = lake_of(tmp_path, demos).score().table
    assert after["score_excess"].tolist() == pytest.approx(before["score_excess"].tolist(), abs=0.01)


def test_too_few_demos_that_agree_get_no_rank_and_say_so(tmp_path):
    lake = lake_of(tmp_path, map(reach, range(6)))
    lake_of(tmp_path, map(reach, range(6, 9)), file="faster", fps=50)
    lake_of(tmp_path, map(reach, range(9, 13)), file="other", task="push")
    lake.name_signals(lake.select(where="episode_index = 0"), {"action": "actions:delta_pose"})
    with pytest.warns(LakeWarning, match="8 of 13 episodes have no rank: its task has fewer than 5"):
        table = lake.score().table
    assert np.flatnonzero(table["quality"].notna()).tolist() == [1, 2, 3, 4, 5]
    assert table["score_note"].notna().equals(table["quality"].isna())
    assert table["score_duration"].notna().all()


def test_a_task_that_outgrows_its_reference_is_ranked_alike_by_any_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(comparing, "REFERENCE_STEPS", 1100)
    demos = [noisy(reach(seed)) if seed % 10 == 0 else reach(seed) for seed in range(60)]
    lake_of(tmp_path, demos)
    shutil.copytree(tmp_path / "root", tmp_path / "again")
    one, two = (Lake(tmp_path / root, workers=n).score().table for root, n in (("root", 1), ("again", 2)))
    pd.testing.assert_frame_equal(one, two, check_exact=True)
    assert sorted(one.nsmallest(6, "quality").index) == [0, 10, 20, 30, 40, 50]


def test_ranks_follow_from_the_demos_and_not_from_their_file(tmp_path, monkeypatch):
    monkeypatch.setattr(comparing, "REFERENCE_STEPS", 1200)
    demos = [reach(seed) for seed in range(24)]
    one, other = (lake_of(tmp_path / name, demos, file=name).score().table for name in ("a", "renamed"))
    assert one["score_excess"].tolist() == other["score_excess"].tolist()


@pytest.mark.parametrize("rows", [slice(0, 12), slice(-12, None), [-1] * 90], ids=["start", "end", "still"])
def test_a_demo_that_covers_little_of_the_way_is_among_the_worst(tmp_path, rows):
    part = {name: values[rows] for name, values in reach(20).items()}
    assert lake_of(tmp_path, [part, *map(reach, range(9))]).score().table["quality"][0] < 0.2


def test_the_rank_of_real_demos_does_not_follow_their_length(tmp_path, datasets):
    lake = Lake(tmp_path, workers=1)
    lake.ingest(datasets / "zarr" / "pusht.zarr", "demos", signals={"action": "action:absolute"})
    lake.score()
    table = lake.episodes()
    assert abs(table["quality"].corr(table["num_frames"], method="spearman")) < 0.2
