import pickle

import numpy as np
import pandas as pd
import pytest

from tabero_lake import Episode, Lake, LakeError, LakeWarning, Selection
from tests.recorders import Demo, frame_number, read_demos, write_generic, write_libero, write_tabero

RULE = {"threshold_max": 99, "threshold_rms": 0.7}


def test_episodes_come_in_order_with_their_recorded_values(lake, files):
    good = lake.select("soft", where="success")
    demos = [demo for file in files for demo in read_demos(file).values() if demo.attrs["success"]]
    assert isinstance(good, Selection) and isinstance(good[0], Episode)
    assert good.episodes()["episode_index"].tolist() == [episode.index for episode in good] == [0, 2, 3, 5]
    for episode, demo in zip(good, demos, strict=True):
        markers, forces = demo.arrays["obs/gripper_marker_motion"], demo.arrays["obs/gripper_net_force"]
        np.testing.assert_array_equal(episode["obs.eef_pose"], demo.arrays["obs/eef_pose"])
        np.testing.assert_array_equal(episode["signal.joints"], demo.arrays["obs/arm_joint_pos"])
        np.testing.assert_array_equal(
            episode["signal.marker_displacement"], markers[:, :, 1] - markers[:, :, 0]
        )
        squeeze = [2 * min(abs(left[2]), abs(right[2])) for left, right in forces[:, 0]]
        np.testing.assert_allclose(episode["signal.squeeze"], squeeze)
        np.testing.assert_allclose(
            episode["signal.deformation"], demo.arrays["obs/fem_deformation_rms"], atol=1e-3
        )
        assert episode.row["language"] == demo.attrs["language"]
    assert [episode.index for episode in good.where("task_id = 1")] == [3, 5]
    assert [episode.index for episode in good[::-2]] == [5, 2]
    assert good[-1].index == 5


def test_every_listed_name_can_be_read_and_described(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path / "in", lengths=[5], videos=True), "soft")
    lake.ingest(write_libero(tmp_path / "libero"), "libero")
    for episode in (lake.select("soft")[0], lake.select("libero")[0]):
        assert {"signal.state", "signal.action", "signal.action_delta", "signal.camera.agentview_rgb"} <= set(
            episode.names
        )
        for name in episode.names:
            values, described = episode[name], episode.describe(name)
            assert name in episode and (values.shape, values.dtype) == (described.shape, described.dtype), (
                name
            )
    assert [frame_number(frame) for frame in lake.select("soft")[0].read("video.agentview_rgb", 2, 4)] == [
        2,
        3,
    ]


def test_unknown_names_and_columns_are_answered_with_the_nearest(lake):
    episode = lake.select()[0]
    for wrong, meant in (("signal.joint", "signal.joints"), ("obs.eef_pos", "obs.eef_pose")):
        with pytest.raises(KeyError, match=f"did you mean '{meant}'"):
            episode[wrong]
    with pytest.raises(LakeError, match="did you mean 'task_id'"):
        lake.select(where="taskid = 1")
    with pytest.raises(IndexError, match="episodes are 0 to 5"):
        lake.select()[6]


def test_a_selection_never_changes_and_pickles_small(lake, tmp_path):
    lake.safety(**RULE)
    safe = lake.select(where="safe")
    before, sent = safe.episodes(), pickle.dumps(safe)
    lake.ingest(write_tabero(tmp_path / "more", task=2), "soft")
    lake.safety(threshold_max=0, threshold_rms=0)
    lake.annotate(safe, language="changed")
    assert len(sent) < 3000 and len(before) == 4
    for same in (safe, pickle.loads(sent)):
        pd.testing.assert_frame_equal(same.episodes(), before)
        assert same[0].row["language"] == "do task 0"


def test_episodes_left_out_for_want_of_a_result_are_counted(lake, tmp_path, recwarn):
    lake.safety(**RULE)
    lake.ingest(write_tabero(tmp_path / "more", task=2, success=(1, 0)), "soft")
    with pytest.warns(LakeWarning, match="2 of 8 episodes .* run `tabero-lake safety`"):
        assert len(lake.select(where="safe")) == 4
    with pytest.warns(LakeWarning, match="1 of 8 episodes"):
        lake.select(where="success and safe")
    recwarn.clear()
    lake.select(where="task_id < 2 and safe")
    lake.select(where="language != 'safe'")
    assert not recwarn.list


def test_an_earlier_version_keeps_the_results_of_episodes_that_changed(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    for seed in (0, 1):
        lake.ingest(write_tabero(tmp_path / "in", seed=seed, peaks=[0.5 + seed, 2]), "soft")
        lake.safety(**RULE)
    lake.gc(keep=2)
    assert [len(lake.collection("soft", version=n).select("safe")) for n in (1, 2)] == [1, 0]


def test_a_job_on_a_selection_leaves_the_results_of_the_others(lake):
    lake.safety(**RULE)
    lake.safety(lake.select(where="task_id = 1"), threshold_max=99, threshold_rms=99)
    assert lake.episodes()["safe"].tolist() == [True, False, True, True, True, True]
    assert lake.audit(lake.select()[:2]).episodes == 2
    assert lake.episodes()["audit_errors"].notna().tolist() == [True] * 2 + [False] * 4


def test_an_empty_list_selects_nothing(lake, tmp_path):
    assert len(lake.select([])) == len(lake.select([], where="success")) == 0
    assert len(lake.episodes([])) == 0
    for job in (lake.audit, lake.verify, lake.safety):
        with pytest.raises(LakeError, match="is empty"):
            job([])
    with pytest.raises(LakeError, match="selection is empty"):
        lake.export_lerobot(lake.select([]), tmp_path / "out")
    for wrong in (3, [3]):
        with pytest.raises(LakeError, match="expected the name"):
            lake.select(wrong)
    with pytest.raises(LakeError, match="is of the lake at"):
        Lake(tmp_path / "other").episodes(lake.select())


def test_a_table_selects_episodes_or_stretches(lake):
    whole = lake.select(pd.DataFrame({"collection": "soft", "episode_index": [4, 1]}))
    assert [episode.index for episode in whole] == [4, 1]
    parts = lake.select(pd.DataFrame({"episode_index": [4, 4], "start": [0, 6], "stop": [3, 11]}))
    assert parts.episodes()["num_frames"].tolist() == [3, 5]
    for name in ("actions", "signal.joints", "signal.deformation", "signal.state"):
        np.testing.assert_array_equal(parts[1][name], whole[0][name][6:])
    with pytest.raises(LakeError, match="no frames 6:12"):
        lake.select(pd.DataFrame({"episode_index": [4], "start": [6], "stop": [12]}))


def test_an_odd_value_among_numbers_is_named_and_never_compared_as_text(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    demos = [Demo({"actions": np.zeros((2, 1))}, {"score": score}) for score in (9, 100, "n/a")]
    lake.ingest(write_generic(tmp_path / "in.hdf5", demos), "odd")
    for condition in ("score > '50'", "'50' < score", "score between '50' and '200'"):
        with pytest.raises(LakeError, match="score holds 'n/a' among its numbers"):
            lake.select(where=condition)
    assert [episode.index for episode in lake.select(where="try_cast(score as double) > 50")] == [1]
    assert len(lake.select(where="score <> 'n/a'")) == 2


def test_a_views_table_selects_its_frames_and_no_label_can(lake):
    lake.annotate("soft", range_middle=(2, 5))
    table = lake.select().during("middle").episodes()
    assert [episode.recorded_frames.tolist() for episode in lake.select(table[4:])] == [[2, 3, 4]] * 2
    with pytest.raises(LakeError, match="start selects frames"):
        lake.annotate(pd.DataFrame({"episode_index": [0], "start": [1], "stop": [3]}))


def test_a_sorted_mask_finds_its_own_episodes_and_gaps_are_refused(lake):
    ds, table = lake["soft"].dataset("actions"), lake.episodes().sort_values("num_frames")
    assert pd.unique(ds.tabero.sel(~table["success"])["episode_index"].values).tolist() == [1, 4]
    with pytest.raises(LakeError, match="gaps within an episode"):
        ds.isel(frame=[0, 1, 5]).tabero.diff()
