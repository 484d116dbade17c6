"""A stored rank is right or empty, and never hides a column of the user's."""

import re

import numpy as np
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.curation import columns
from tests.logs.writers import MS, START, wrench, write_mcap
from tests.scoring.demos import lake_of, reach


@pytest.fixture
def lake(tmp_path):
    lake_of(tmp_path, map(reach, range(6)))
    return lake_of(tmp_path, map(reach, range(6, 12)), file="b", task="push")


def first(lake):
    return lake.select(where="episode_index = 0")


def ranked_tasks(selection):
    table = selection.episodes()
    return set(table["language"][table["quality"].notna()])


CHANGES = {
    "append": (lambda lake, at: lake_of(at, [reach(20)], file="c"), {"push"}),
    "another task": (lambda lake, at: lake_of(at, [reach(20)], file="c", task="pull"), {"reach", "push"}),
    "drop": (lambda lake, at: lake.drop(first(lake)), {"push"}),
    "correct": (lambda lake, at: lake.name_signals(first(lake), {"action": "actions:lag=1"}), {"push"}),
    "reword": (lambda lake, at: lake.annotate(first(lake), language="push"), set()),
    "label": (lambda lake, at: lake.annotate(first(lake), keep=False), {"reach", "push"}),
    "new name": (lambda lake, at: lake.name_signals("arm", {"extra": "turn"}), {"reach", "push"}),
}


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
@pytest.mark.parametrize("viewed", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_empties_the_ranks_of_its_task_alone(lake, tmp_path, change, viewed):
    def chosen():
        return lake.select().resample(10) if viewed else lake.select()

    lake.score(chosen())
    assert ranked_tasks(chosen()) == {"reach", "push"}
    make, left = CHANGES[change]
    make(lake, tmp_path)
    assert ranked_tasks(chosen()) == left
    again = lake.score(chosen()).table
    assert again["quality"].equals(chosen().episodes()["quality"])
    assert {"reach", "push"} <= ranked_tasks(chosen())


def test_an_unscored_episode_that_joins_a_task_outdates_it(lake):
    lake.score(where="language = 'push'")
    lake.annotate(first(lake), language="push")
    with pytest.warns(LakeWarning, match="run `tabero-lake score`"):
        assert len(lake.select(where="quality > 0.3")) == 0


def test_ranks_among_different_episodes_never_mix(lake):
    lake.score()
    lake.score(where="episode_index between 1 and 5")
    assert lake.episodes()["quality"].isna().tolist() == [True] + [False] * 11
    assert sorted(lake.episodes()["quality"][1:6]) == [0, 0.25, 0.5, 0.75, 1]


def test_scoring_again_changes_nothing(lake, tmp_path):
    before, catalog = lake.score().table, (tmp_path / "root/catalog.yaml").read_text()
    assert lake.score().table.equals(before)
    assert (tmp_path / "root/catalog.yaml").read_text() == catalog


def test_a_set_keeps_its_ranks_and_the_collection_its_own(lake, tmp_path):
    lake.select(where="episode_index between 1 and 5").freeze("early")
    whole = lake.score().table["quality"]
    lake.select().freeze("all")
    lake.score("early")
    assert sorted(lake.episodes("early")["quality"]) == [0, 0.25, 0.5, 0.75, 1]
    assert lake.episodes("arm")["quality"].equals(whole)
    lake_of(tmp_path, [reach(20)], file="c")
    assert lake.episodes("all")["quality"].equals(whole)


def test_a_selection_from_before_an_append_is_not_stored(lake, tmp_path):
    earlier = lake.select()
    lake_of(tmp_path, [reach(20)], file="c")
    with pytest.warns(LakeWarning, match="6 episodes are not stored"):
        assert lake.score(earlier).ranked == 12
    assert ranked_tasks(lake.select()) == {"push"}


def test_a_copy_keeps_the_ranks_of_whole_tasks(lake, tmp_path):
    lake.score()
    lake.copy(lake.select(where="episode_index > 0"), tmp_path / "other")
    assert ranked_tasks(Lake(tmp_path / "other").select()) == {"push"}


def label_as_before(lake, monkeypatch, **labels):
    with monkeypatch.context() as patch:
        patch.setattr(columns, "_OURS", re.compile("split"))
        lake.annotate(first(lake), **labels)


def test_a_label_called_quality_stays(lake, monkeypatch):
    label_as_before(lake, monkeypatch, quality=7)
    with pytest.warns(LakeWarning, match="only in score_rank"):
        lake.score()
    lake.annotate(lake.select(where="episode_index = 1"), quality=3)
    table = lake.episodes()
    assert table["quality"].dropna().tolist() == [7, 3]
    assert table["score_rank"].notna().all()


def test_any_other_clash_is_refused(lake, monkeypatch):
    label_as_before(lake, monkeypatch, score_lag=7)
    with pytest.raises(LakeError, match="its own column score_lag"):
        lake.score()


def test_a_recorded_quality_stands_aside(tmp_path):
    lake = lake_of(tmp_path, map(reach, range(5)), attrs={"quality": 9})
    lake.score()
    assert lake.episodes()["attr_quality"].tolist() == [9] * 5
    assert lake.episodes()["quality"].max() == 1


def test_rewording_one_stretch_outdates_the_others(lake):
    lake.annotate(lake.select(), range_end=(30, 90))
    lake.score(lake.select().during("end"))
    assert "quality" not in lake.episodes()
    lake.annotate(lake.select().during("end")[:1], language="lift")
    assert ranked_tasks(lake.select().during("end")) == {"push"}


def map_as_before(lake, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(columns, "_OURS", re.compile("split"))
        lake.select().map(lambda episode: {"quality": 7}, store=True)


def test_a_computed_quality_can_be_computed_again_but_not_anew(lake, monkeypatch):
    with pytest.raises(LakeError, match="lake's own columns"):
        lake.select().map(lambda episode: {"quality": 7}, store=True)
    map_as_before(lake, monkeypatch)
    lake.select().map(lambda episode: {"quality": 8}, store=True)
    assert set(lake.episodes()["quality"]) == {8}


@pytest.mark.parametrize("column", ["quality", "score_excess"])
def test_a_condition_says_to_score_first(lake, column):
    with pytest.raises(LakeError, match="run `tabero-lake score` first"):
        lake.select(where=f"{column} > 0.3")
    lake.score()
    with pytest.raises(LakeError, match="did you mean 'score_excess'"):
        lake.select(where="score_exces > 0.3")


@pytest.mark.parametrize("own", ["label", "computed"])
def test_a_copy_never_mixes_ranks_with_a_quality_of_the_users(lake, tmp_path, monkeypatch, own):
    (tmp_path / "other").mkdir()
    scored = lake_of(tmp_path / "other", map(reach, range(20, 25)), name="theirs")
    ranks = scored.score().table["quality"].tolist()
    if own == "label":
        label_as_before(lake, monkeypatch, quality=7)
    else:
        map_as_before(lake, monkeypatch)
    with pytest.raises(LakeError, match="would hide what `score` stored for theirs"):
        lake.copy(lake.select(), scored.root)
    assert scored.episodes()["quality"].tolist() == ranks

    scored.copy(scored.select(), lake.root)
    assert set(lake.episodes()["quality"].dropna()) == {7}
    assert lake.episodes("theirs")["score_rank"].tolist() == ranks

    if own == "label":
        lake.annotate(lake.select("arm"), quality=None)
    else:
        lake.forget("arm", "quality")
    lake.copy(lake.select("arm"), scored.root)
    assert scored.episodes("theirs")["quality"].tolist() == ranks


def test_the_peak_force_is_that_of_the_full_rate(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    rows = [
        wrench(START + n * MS, np.array([3, 0, 4, 0, 0, 99]) * (10 if n == 123 else 1)) for n in range(300)
    ]
    lake.ingest(write_mcap(tmp_path / "log", rows), fps=20)
    with pytest.warns(LakeWarning, match="no rank"):
        assert lake.score().table["score_peak_force"].tolist() == [50]


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_no_set_or_export_lacks_episodes_for_want_of_a_score(lake, tmp_path):
    lake.score()
    lake_of(tmp_path, [reach(20)], file="c")
    best = lake.select(where="quality > 0.3")
    for keep in (
        lambda: best.freeze("best"),
        lambda: best[:2].freeze("best"),
        lambda: lake.export_lerobot(best, out=tmp_path / "out"),
        lambda: lake.export_rlds(best, out=tmp_path / "out"),
    ):
        with pytest.raises(LakeError, match=r"leaves out 7 of 13 .* run `tabero-lake score`.* is true"):
            keep()
    lake.select(where="(quality > 0.3) is true").freeze("best")
    assert lake.episodes("best")["language"].tolist() == ["push"] * 4


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_a_set_that_was_frozen_with_stale_scores_says_so(lake, tmp_path):
    lake.score()
    lake_of(tmp_path, [reach(20)], file="c")
    lake.select().freeze("all")
    with pytest.raises(LakeError, match="score arm, and freeze again"):
        lake.score("all")


def test_no_set_of_stretches_lacks_episodes_for_want_of_a_score(lake, tmp_path, cli):
    lake.score()
    lake = lake_of(tmp_path, [reach(20)], file="c")
    lake.annotate(lake.select(), range_mid=(10, 60))
    freeze = ("freeze", "arm", "--as", "best", "--during", "mid", "--root", lake.root, "--where")
    refused = cli(*freeze, "quality > 0.3")
    assert refused.exit_code == 1 and "leaves out 7 of 13" in refused.stderr
    assert cli(*freeze, "(quality > 0.3) is true").exit_code == 0
    assert lake.episodes("best")["language"].tolist() == ["push"] * 4
    assert cli(*freeze[:3], "rest", *freeze[4:], "(quality > 0.3) is not true").exit_code == 0
    assert len(lake.episodes("rest")) == 13 - 4
