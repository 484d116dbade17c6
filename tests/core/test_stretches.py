import warnings

import numpy as np
import pandas as pd
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tests.core.bench import recordings
from tests.export.reading import read_lerobot
from tests.formats.writers import group, motion, tensor, write_lerobot, write_shards
from tests.recorders import write_generic

pytestmark = pytest.mark.filterwarnings("ignore:.*nearly constant")


@pytest.fixture
def trials(bench):
    bench[0].annotate(bench[0].select("arm")[1], range_trial=[(0, 10), (10, 20), (20, 31)], note="long")
    return lambda: bench[0].select("arm").during("trial")


def test_a_stretch_has_its_own_labels_and_hands_them_to_the_stretches_within_it(bench, trials, tmp_path):
    lake = bench[0]
    lake.annotate(trials()[1], language="rinse", success=True, range_grasp=(12, 15))
    lake.annotate(trials()[2:].resample(5), keep=False, range_grasp=(21, 23))
    lake.copy("arm", tmp_path / "copy")
    for each in (lake, Lake(tmp_path / "copy")):
        table = each.select("arm").during("trial").episodes()
        assert table["language"].tolist() == ["wipe", "rinse", "wipe"] and set(table["note"]) == {"long"}
        assert table["success"].tolist() == [False, True, False] and set(table["recorded_language"]) == {
            "wipe"
        }
        assert table["keep"].isna().tolist() == [True, True, False]
        assert each.select("arm").during("grasp").episodes()["language"].tolist() == ["rinse", "wipe"]
        assert set(each.episodes("arm")["language"]) == {"wipe"} and each.episodes("arm")["keep"].isna().all()
    assert "rinse" in lake.label_history(trials()[1:2])["value"].tolist()
    lake.annotate(trials()[1], language=None)
    assert trials()[1].row["language"] == "wipe"
    with pytest.raises(LakeError, match="outside this stretch"):
        lake.annotate(trials()[1], range_grasp=(2, 5))
    lake.annotate(lake.select("arm")[1], range_trial=[(0, 10), (19, 31)])
    assert trials().episodes()["keep"].isna().tolist() == [True, False]


def test_labels_that_a_computed_range_leaves_behind_follow_it(bench):
    lake = bench[0]
    lake.select().map(lambda episode: {"range_touch": [(4, 14)]}, store=True)
    lake.annotate(lake.select().during("touch")[0], keep=False)
    lake.annotate("arm", range_trial=(3, 15))
    with warnings.catch_warnings(action="error", category=LakeWarning):
        lake.select().during("trial").episodes()
    lake.select().map(lambda episode: {"range_touch": [(3, 13)]}, store=True)
    assert len(lake.select().during("touch").where("keep is false")) == 1


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
@pytest.mark.parametrize("seed", range(4))
def test_a_table_of_stretches_changes_only_its_edited_cells_whatever_was_labelled_since(bench, trials, seed):
    lake, random = bench[0], np.random.default_rng(seed)
    lake.annotate(lake.select("arm")[1], range_half=(0, 20))
    choices = {
        "keep": [True, False, None],
        "success": [True, False, None],
        "language": ["lift", "pour", None],
        "range_grasp": [[(2, 4)], [(3, 5), (22, 25)], None],
    }

    def label_some():
        whole = lake.select("arm")[1:2]
        for _ in range(6):
            name = random.choice(list(choices))
            subjects = [whole, whole.during("half"), *trials()][: 1 if name == "range_grasp" else None]
            lake.annotate(subjects[random.integers(len(subjects))], {name: choices[name][random.integers(3)]})

    label_some()
    written = trials().episodes()
    label_some()
    before = len(lake.label_history())
    lake.annotate(written.assign(grade=[1, 2, 3]))
    assert lake.label_history()["label"].tolist()[before:] == ["grade"] * 3


@pytest.mark.parametrize("rate", [10, 7.5])
def test_the_table_of_a_resampled_view_comes_back_with_its_results(soft, tmp_path, rate):
    soft.annotate(soft.select()[0], range_trial=[(1, 7), (7, 12)])
    for view in (
        lambda: soft.select().resample(rate, approximate=True),
        lambda: soft.select().resample(rate, approximate=True).during("trial"),
    ):
        view().map(lambda episode: {"count": episode.num_frames}, store=True)
        view().episodes().assign(grade=len(view())).to_csv(tmp_path / "view.csv", index=False)
        soft.annotate(tmp_path / "view.csv")
        assert set(view().episodes()["grade"]) == {len(view())}
        with pytest.raises(LakeError, match="count is computed"):
            soft.annotate(view().episodes().assign(count=99))


def test_a_peaks_frame_counts_recorded_frames_from_the_start_of_its_stretch(soft):
    soft.annotate(soft.select()[0], range_trial=(2, 12))
    slow = soft.select().during("trial").resample(10)
    peak = soft.safety(slow, thresholds={"soft_pastry005": 1}).table["peak_frame"][0]
    assert 2 + peak == slow[0].recorded_frames[slow[0]["signal.deformation"].argmax()] > 2


def test_a_trimmed_or_resampled_episode_is_still_that_episode(soft):
    soft.safety(threshold_max=9, threshold_rms=9)
    view = soft.select().trim_idle().resample(10)
    soft.annotate(view[0], keep=False)
    assert soft.episodes()["keep"].notna().tolist() == [True, False, False] and len(view.where("safe")) == 3


def test_stretches_are_labelled_on_the_command_line(bench, trials, cli):
    lake = bench[0]
    command = "annotate", "arm", "--during", "trial", "--root", lake.root
    assert cli(*command, "--where", "recorded_start = 10", "--set", "success=true").exit_code == 0
    assert trials().episodes()["success"].tolist() == [False, True, False]
    assert not lake.select("arm")[1].row["success"]
    assert cli(*command, "--history").exit_code == 2


def test_stretches_are_labelled_in_a_spreadsheet_and_chosen_by_that_on_the_command_line(
    bench, trials, cli, tmp_path
):
    lake, file = bench[0], tmp_path / "trials.csv"
    assert cli("episodes", "arm", "--during", "trial", "--out", file, "--root", lake.root).exit_code == 0
    pd.read_csv(file).assign(keep=[True, False, True], language=["a", "b", "c"])[::-1].to_csv(
        file, index=False
    )
    assert cli("annotate", "--from", file, "--root", lake.root).exit_code == 0
    cli(
        "export",
        "lerobot",
        "--during",
        "trial",
        "--where",
        "keep",
        "--out",
        tmp_path / "out",
        "--root",
        lake.root,
    )
    assert [each["task"] for each in read_lerobot(tmp_path / "out")] == ["a", "c"]


def test_a_stretch_has_its_own_results_and_never_shows_its_recordings(soft):
    whole = soft.safety(threshold_max=99, threshold_rms=1.5).table["fem_rms_peak"].tolist()
    soft.select().map(lambda episode: {"frames": episode.num_frames}, store=True)
    soft.annotate(soft.select()[1], range_trial=[(0, 2), (2, 16)])
    trials = soft.select().during("trial")
    assert trials.episodes()[["safe", "frames"]].isna().all(axis=None)
    with pytest.warns(LakeWarning, match="a stretch has its own"):
        trials.where("safe")
    soft.safety(trials)
    assert soft.audit(trials).errors == 0
    trials.map(
        lambda episode: {"frames": episode.num_frames, "count": np.arange(episode.num_frames)}, store=True
    )
    trials = soft.select().during("trial")
    table = trials.episodes()
    assert (table["safe"].tolist(), table["frames"].tolist(), table["audit_errors"].tolist()) == (
        [1, 0],
        [2, 14],
        [0, 0],
    )
    assert soft.episodes()["fem_rms_peak"].tolist() == whole and soft.episodes()["frames"].tolist() == [
        12,
        16,
        14,
    ]
    assert trials.resample(10)[1]["derived.count"].tolist() == list(range(0, 14, 2))
    sample = trials.samples({"derived.count": [-1, 1]})[2]
    assert (sample["derived.count"].tolist(), sample["derived.count_is_pad"].tolist()) == (
        [0, 1],
        [True, False],
    )
    assert "derived.count" not in soft.select()[1]
    frozen = trials.freeze("parts")
    soft.forget("soft", ["count", "frames"])
    soft.gc(older_than=0)
    assert frozen[1]["derived.count"].tolist() == list(range(14)) and soft.verify().ok
    assert soft.episodes("parts")["frames"].tolist() == [2, 14]


def test_stretches_of_one_recording_are_split_apart_unless_they_share_frames(bench):
    lake = bench[0]
    starts = [0, 4, 8, 12, 16, 18, 24]
    table = pd.DataFrame(
        {"collection": "arm", "episode_index": 1, "start": starts, "stop": np.add(starts, 4)}
    )
    for seed in range(4):
        split = (
            lake.select(table)
            .freeze(f"s{seed}", splits={"train": 0.5, "val": 0.5}, seed=seed)
            .episodes()["split"]
        )
        assert set(split) == {"train", "val"} and split[4] == split[5]


def test_history_reaches_back_before_a_stretch_but_no_chunk_runs_past_its_end(bench, trials):
    q = bench[1][1]["obs/q"]
    samples = trials().samples({"signal.state": [-2, 0, 10]})
    np.testing.assert_array_equal(samples[10]["signal.state"], q[[8, 10, 19]])
    assert samples[10]["signal.state_is_pad"].tolist() == [False, False, True]
    assert samples[1]["signal.state_is_pad"].tolist() == [True, False, True]
    assert (samples[10]["frame_index"], samples[10]["recorded_frame"]) == (0, 10)


def test_other_stretches_of_the_querys_recording_are_searched(trials):
    assert sorted(trials().similar(trials()[0], "signal.joints")["start"] // 10) == [1, 2]


def test_attributes_and_labels_never_pass_for_a_view(tmp_path):
    demos = recordings()
    for demo in demos:
        demo.attrs.update(recorded_start=0, recorded_stop=4, recorded_fps=30, idle_from=2, start=1, stop=3)
        demo.arrays["ft/force"] = np.zeros((len(demo.arrays["actions"]) * 10, 3))
        demo.arrays["calibration"] = np.eye(3)
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_generic(tmp_path / "a.hdf5", demos), "arm", fps=10, signals={"joints": "obs.q"})
    for whole in (lake.select("arm"), lake.select(lake.episodes("arm")), lake.select("arm").freeze("v1")):
        assert [episode.num_frames for episode in whole] == [24, 31, 18]
    view = lake.select("arm").trim_idle().resample(5).freeze("v2")
    np.testing.assert_array_equal(view.samples({"obs.q": 0})[3]["obs.q"], demos[0].arrays["obs/q"][6])
    assert (view[0].row["recorded_fps"], view[0].row["attr_recorded_fps"]) == (10, 30)
    assert view[0]["calibration"].shape == (3, 3) and "ft.force" not in view[0].dataset()
    with pytest.raises(LakeError, match="cannot tell which of them it shows"):
        view[0]["ft.force"]


def test_a_mask_selects_by_its_index(bench):
    selection = bench[0].select("arm")
    table = selection.episodes().sort_values("num_frames")
    assert [episode.index for episode in selection[table["num_frames"] > 20]] == [0, 1]
    with pytest.raises(LakeError, match="index"):
        selection[1:][table["success"][:2]]


def test_an_array_of_the_stretch_alone_takes_no_history_from_other_names(bench, trials):
    trials().map(lambda episode: {"count": np.arange(episode.num_frames)}, store=True)
    sample = trials().samples({"signal.state": [-2, 0], "derived.count": [-2, 0]})[10]
    np.testing.assert_array_equal(sample["signal.state"], bench[1][1]["obs/q"][[8, 10]])
    assert (sample["derived.count"].tolist(), sample["derived.count_is_pad"].tolist()) == (
        [0, 0],
        [True, False],
    )


def test_trials_are_scored_chosen_frozen_and_scored_again_on_the_command_line(soft, cli):
    soft.annotate(soft.select()[1], range_trial=[(0, 2), (2, 16)])
    soft.annotate(soft.select().during("trial")[0], grade=1)
    assert soft.stored().query("name == 'grade'")["episodes"].tolist() == [0, 1]
    for command in (
        ["safety", "--during", "trial", "--threshold-max", "9", "--threshold-rms", "2.9"],
        ["freeze", "soft", "--during", "trial", "--where", "safe", "--as", "gentle"],
        ["safety", "gentle"],
    ):
        ran = cli(*command, "--root", soft.root)
        assert ran.exit_code == 0, ran.stderr
    assert soft.episodes("gentle")[["recorded_stop", "safe"]].to_numpy().tolist() == [[2, True]]


@pytest.mark.parametrize("path", ["language_instruction", "observation/natural_language_instruction"])
def test_a_stretch_has_the_instruction_of_its_own_frames(tmp_path, path):
    said = ["", "open", "", "", "", "close", "close", "", "", ""]
    *groups, key = path.split("/")
    text = {groups[0]: group(**{key: {"text": {}}})} if groups else {key: {"text": {}}}
    record = {"steps/action": motion(10, 7, 0), f"steps/{path}": [each.encode() for each in said]}
    write_shards(tmp_path / "in", {"action": tensor("float32", 7), **text}, {}, {"train": [[record]]})
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(tmp_path / "in", "long", fps=10)
    assert lake.select().samples({"action": 0})[:]["task"].tolist() == ["open"] * 5 + ["close"] * 5

    lake.annotate("long", range_trial=[(0, 4), (4, 8), (8, 10)])
    trials = lake.select().during("trial")
    assert trials.episodes()["language"].tolist() == ["open", "close", "close"]
    assert (
        trials.where("language = 'close'").freeze("closing").samples({"action": 0})[:]["task"].tolist()
        == ["close"] * 6
    )

    # The label repeats the recording's first instruction, and still corrects this stretch.
    lake.annotate(trials[1], language="open")
    trials = lake.select().during("trial")
    assert trials.episodes()["recorded_language"].tolist() == ["open", "close", "close"]
    assert trials.samples({"action": 0})[:]["task"].tolist() == ["open"] * 8 + ["close"] * 2
    lake.export_lerobot(trials, tmp_path / "out")
    assert [episode["task"] for episode in read_lerobot(tmp_path / "out")] == ["open", "open", "close"]


@pytest.mark.parametrize(
    "view",
    [
        lambda whole: whole.during("trial").resample(5),
        lambda whole: whole.resample(5).during("trial"),
        lambda whole: whole.resample(5).freeze("slow").during("trial"),
    ],
)
def test_a_range_is_one_stretch_in_any_view_and_in_the_views_table(bench, view):
    lake, demos = bench
    lake.annotate(lake.select()[0], range_trial=[(0, 7), (7, 20)])
    lake.annotate(lake.select().during("trial")[0], success=False)
    slow = view(lake.select("arm"))
    assert slow.episodes()["success"].tolist() == [False, True]
    np.testing.assert_allclose(slow[0]["signal.action"].sum(0), demos[0]["actions"][:7].sum(0), atol=1e-5)
    lake.annotate(slow.episodes().assign(grade=[1, 2]))
    assert lake.select("arm").during("trial").episodes()["grade"].tolist() == [1, 2]
    assert lake.episodes("arm")["grade"].isna().all()


def test_the_table_of_a_view_of_whole_episodes_labels_those(bench):
    lake, _ = bench
    lake.annotate(lake.select().resample(5).episodes().assign(grade=[1, 2, 3]))
    assert lake.episodes()["grade"].tolist() == [1, 2, 3]


def test_a_narrow_spreadsheet_of_stretches_never_labels_their_recording(soft, cli, tmp_path):
    soft.annotate(soft.select()[0], range_trial=[(0, 6), (6, 12)])
    file = tmp_path / "trials.csv"
    cli("episodes", "--during", "trial", "--columns", "language", "--out", file, "--root", soft.root)
    table = pd.read_csv(file)
    table.loc[0, "language"] = "reach"
    with pytest.raises(LakeError, match="row 3 is of the same episode"):
        soft.annotate(table[["episode_id", "language"]])
    soft.annotate(table)
    recorded = soft.select()[0].row["language"]
    assert (
        soft.select().during("trial").episodes()["language"].tolist() == ["reach", recorded] != ["reach"] * 2
    )
    assert soft.safety(soft.select().during("trial")[[0, 1, 1]]).by_task["language"].tolist() == [recorded]


def test_an_outcome_survives_views_and_lags_and_follows_its_label(tmp_path):
    write_lerobot(tmp_path / "in", lengths=(10,))
    (file,) = (tmp_path / "in").glob("data/*/*.parquet")
    last = np.arange(10) == 9
    outcomes = {"next.success": last, "next.done": last, "next.reward": last * 5.0}
    pd.read_parquet(file).assign(**outcomes).to_parquet(file)
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(tmp_path / "in", "one", signals={"action": "action:joint_positions"})

    def exported(selection):
        lake.export_lerobot(selection, tmp_path / "out", force=True)
        tables = (pd.read_parquet(each) for each in (tmp_path / "out").glob("data/*/*.parquet"))
        return pd.concat(tables).groupby("episode_index")[list(outcomes)].sum().to_numpy().tolist()

    assert exported(lake.select()) == exported(lake.select().resample(5)) == [[1, 1, 5]]
    (video,) = (name for name in lake.select()[0].names if name.startswith("video."))
    lake.name_signals("one", {"camera.late": f"{video}:lag=2"})
    assert exported(lake.select()) == [[1, 1, 5]]
    lake.annotate("one", range_trial=[(0, 5), (5, 10)])
    lake.annotate(lake.select().during("trial")[1], success=False)
    assert exported(lake.select().during("trial")) == [[1, 0, 0], [0, 1, 0]]
