import json
import shutil

import intake
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.rollouts.comparing import mcnemar
from tests.recorders import write_tabero
from tests.rollouts.made import write_v1, write_v2

# Of 50 pairs, 9 succeed in both, 12 only in the first and 3 only in the second.
TOUCH, SIGHT = [1] * 21 + [0] * 29, [1] * 9 + [0] * 12 + [1] * 3 + [0] * 26


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


@pytest.fixture
def both(lake, tmp_path):
    lake.rollouts(write_v2(tmp_path / "touch", TOUCH, policy="touch"), "touch")
    lake.rollouts(write_v2(tmp_path / "sight", SIGHT), "sight")
    return lake


def test_a_run_has_every_field_and_takes_only_what_is_new(lake, tmp_path, cli):
    first = write_v2(tmp_path / "id", TOUCH)
    assert lake.rollouts(first, "a").added == 50
    shifted = write_v2(
        tmp_path / "heavy",
        SIGHT,
        condition="heavy",
        ood={"ood_level": 2, "ood_actual_parameters": {"mass": 3}},
    )
    done = lake.rollouts([shutil.copytree(first, tmp_path / "moved"), shifted], "a")
    assert (done.episodes, done.added, done.replaced, done.problems) == (100, 50, 0, {})
    lake.gc(older_than=0)
    row = lake.episodes("a", where="condition = 'heavy' and task_id = 7").iloc[0]
    assert (row["ood_level"], json.loads(row["ood_actual_parameters"]), row["run_seed"], row["asset"]) == (
        2,
        {"mass": 3},
        11,
        "soft_stw_cuboid_hq",
    )
    assert intake.open_catalog(f"{lake.root}/catalog.yaml")["a.rollouts"].read()["success"].sum() == 33
    assert cli("episodes", "a", "--where", "success", "--json", "--root", lake.root).json["count"] == 33
    with pytest.raises(LakeError, match="a --name of its own"):
        lake.rollouts(write_v2(tmp_path / "other", TOUCH, policy="other"), "a")


def test_cut_repeated_and_missing_attempts_are_counted_and_named(lake, tmp_path):
    folder = write_v2(tmp_path / "run", [0] * 20)
    shutil.rmtree(folder / "task9")
    (folder / "task8/results.jsonl").unlink()
    cut, repeated = folder / "task0/results.jsonl", folder / "task1/results.jsonl"
    cut.write_text(cut.read_text()[:-30])
    lines = repeated.read_text().splitlines()
    repeated.write_text("\n".join([*lines, lines[0].replace("false", "true")]))
    for added in (15, 0):
        with pytest.warns(LakeWarning):
            done = lake.rollouts(folder, "a")
        assert (done.episodes, done.added, done.successes) == (15, added, 1)
    assert done.problems == {
        "cut or malformed line": [f"{cut}, line 2"],
        "task without results": [str(folder / "task8")],
        "repeated; the last finished attempt counts": ["spatial_soft task 1 episode demo_0 (id)"],
        "missing episodes": ["spatial_soft task 0 (id) has 1 of 2"],
        "missing task": ["spatial_soft task 8 (id)", "spatial_soft task 9 (id)"],
    }


def test_version_1_follows_its_summary_and_keeps_the_steps(lake, tmp_path):
    with pytest.warns(LakeWarning) as caught:
        done = lake.rollouts(write_v1(tmp_path / "v1"), "old")
    assert any(
        "summary.csv's rule is used" in str(each.message) and "episode 2" in str(each.message)
        for each in caught
    )
    assert (done.episodes, done.successes, done.unknown) == (4, 2, 1)
    shutil.rmtree(tmp_path / "v1")
    lake.gc(older_than=0)
    run = lake.evaluation("old")
    assert run.episodes()[["demo", "d_peak", "attempts"]].to_numpy().tolist()[:2] == [
        ["demo_10", 0.4, 2],
        ["demo_11", 0.5, 1],
    ]
    np.testing.assert_array_equal(run[0]["signal.deformation"], [0.1, 0.4, 0.2])
    np.testing.assert_array_equal(run[0]["squeeze_meas"], [np.nan, 1, 2])
    assert run[0]["action"].tolist() == [[0, 0.5], [1, 0.5], [2, 0.5]]
    assert lake.show("old", 0).axes[0].lines[0].get_ydata().tolist() == [0.1, 0.4, 0.2]
    row = lake.compare("old").runs.iloc[0]
    assert (row["success_rate"], row["safe_success_rate"]) == (2 / 3, 1 / 4)


def test_the_statistics_agree_with_scipy(both, cli):
    report = cli("compare", "touch", "sight", "--threshold", 2, "--json", "--root", both.root).json
    touch, (pair,) = report["runs"][0], report["pairs"]
    assert (touch["name"], touch["episodes"], touch["success"], touch["safe_success"]) == ("touch", 50, 21, 9)
    assert touch["success_interval"] == pytest.approx(stats.binomtest(21, 50).proportion_ci(method="wilson"))
    assert [touch[f"d_peak_{name}"] for name in ("min", "median", "max")] == [1, 3, 5]
    assert [pair[key] for key in ("a", "b", "condition", "paired", "only_a", "only_b")] == [
        "touch",
        "sight",
        "id",
        50,
        12,
        3,
    ]
    assert pair["p"] == pytest.approx(stats.binomtest(12, 15).pvalue)
    assert [row["succeeds"] for row in report["differing"]] == ["touch"] * 12 + ["sight"] * 3
    assert [row["success"] for row in report["by_task"] if row["name"] == "touch"] == [
        5,
        5,
        5,
        5,
        1,
        0,
        0,
        0,
        0,
        0,
    ]
    curve = [
        (row["threshold"], row["safe_success_rate"]) for row in report["curves"] if row["name"] == "touch"
    ]
    assert curve == [
        (limit, sum(hit and 1 + n % 5 <= limit for n, hit in enumerate(TOUCH)) / 50) for limit in range(1, 6)
    ]
    for only_a, only_b in np.random.default_rng(0).integers(1, 600, (20, 2)).tolist():
        assert mcnemar(only_a, only_b) == pytest.approx(stats.binomtest(only_a, only_a + only_b).pvalue)
    assert mcnemar(0, 0) == 1


def test_conditions_are_tested_alone_and_other_protocols_are_refused(both, tmp_path):
    both.rollouts(write_v2(tmp_path / "heavy", [1] * 10, condition="heavy"), "sight")
    comparison = both.compare(["touch", "sight"])
    assert comparison.pairs[["condition", "paired", "unpaired_b"]].to_numpy().tolist() == [
        ["heavy", 0, 10],
        ["id", 50, 0],
    ]
    assert comparison.unpaired["run"].tolist() == ["sight"] * 10
    assert comparison.runs["safe_success_rate"].isna().all()
    for name, change in (("evaluation_protocol", "native_env_steps"), ("total_width_tighten_m", 0.002)):
        both.rollouts(write_v2(tmp_path / name, SIGHT, **{name: change}), name)
        with pytest.raises(LakeError, match=f"differ in {name}"):
            both.compare(["touch", name])
    with pytest.warns(LakeWarning):
        both.rollouts(write_v1(tmp_path / "v1"), "old")
    with pytest.raises(LakeError, match="differ in version"):
        both.compare(["touch", "old"])


def test_plain_tables_pair_by_their_columns_and_never_by_their_order(lake, tmp_path):
    (tmp_path / "a.csv").write_text("Results\n\nTask;Episode;Success;D Peak\n<b>;0;yes;1,5\n<b>;1;NO;2,5\n")
    pd.DataFrame({"task": "<b>", "episode": [1, 0], "success": [1, 1]}).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.csv").write_text("success\n1\n1\n")
    for name, suffix in (("a", "csv"), ("b", "parquet"), ("c", "csv")):
        assert lake.rollouts(tmp_path / f"{name}.{suffix}", name).episodes == 2
    pairs = lake.compare(["a", "b", "c"], out=[tmp_path / "page.html", tmp_path / "rates.csv"]).pairs
    assert pairs[["paired", "only_a", "only_b"]].to_numpy().tolist() == [[2, 0, 1], [0, 0, 0], [0, 0, 0]]
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;" in page and "http" not in page.replace("http-equiv", "").split("base64")[0]
    assert pd.read_csv(tmp_path / "rates.csv").query("level == 'run'")["success"].tolist() == [1, 2, 2]
    (tmp_path / "bad.csv").write_text("episode,success\n0,0.7\n")
    with pytest.raises(LakeError, match="row 2, success: expected true or false"):
        lake.rollouts(tmp_path / "bad.csv", "bad")


def test_leaks_and_recorded_rollouts(both, tmp_path):
    demos = [write_tabero(tmp_path / "in", task=task, lengths={1: 7, 3: 8, 60: 9}) for task in (0, 4)]
    demos.append(write_tabero(tmp_path / "in", suite="libero_object", lengths=[7]))
    demos.append(write_tabero(tmp_path / "in", task=5, rigid=True, lengths=[7]))
    both.ingest(demos, "demos")
    both.safety(thresholds={"soft_pastry005": 0.7})
    comparison = both.compare("touch", trained_on="demos", demos="demos")
    assert comparison.runs["leaked"].tolist() == [4]
    assert comparison.curves.query("name == 'demos: demos'")["safe_success_rate"].max() == 7 / 8
    frozen = both.select("demos").freeze("v1", hold_out="source_demo = 'demo_1'")
    assert both.compare("touch", trained_on=frozen).runs["leaked"].tolist() == [2]

    both.ingest(write_tabero(tmp_path / "again", lengths={1: 7, 3: 8}, success=[0, 1], seed=1), "again")
    both.safety("again", thresholds={"soft_pastry005": 0.7})
    recorded = both.compare(["demos", "again"])
    assert recorded.pairs[["paired", "only_a", "unpaired_a"]].to_numpy().tolist() == [[2, 1, 6]]
    assert recorded.runs["safe_success"].tolist() == [5, 0]


def test_an_untidy_table_gives_the_same_episodes_and_leaks(lake, tmp_path):
    header = "suite,task,episode,demo,condition,success\n"
    (tmp_path / "a.csv").write_text(header + "libero_spatial,0,0,0,id,1\nlibero_spatial,0,1,7,id,0\n")
    (tmp_path / "b.csv").write_text(
        header + "Libero_Spatial,0.0,0.0,demo_0,ID ,1\nlibero_spatial,0,1.0,7,id,1\nTotal,,,,,2\n"
    )
    for name in "ab":
        assert lake.rollouts(tmp_path / f"{name}.csv", name).episodes == 2
    lake.ingest(write_tabero(tmp_path / "in"), "demos")
    comparison = lake.compare(["a", "b"], trained_on="demos")
    assert (comparison.pairs["paired"].tolist(), comparison.runs["leaked"].tolist()) == ([2], [1, 1])
    (tmp_path / "c.csv").write_text("policy,success\nA,1\nB,0\n")
    with pytest.raises(LakeError, match="policies A and B"):
        lake.rollouts(tmp_path / "c.csv", "c")


def test_what_is_unknown_is_never_counted_as_unsafe_or_as_no_leak(lake, tmp_path):
    lake.ingest([write_tabero(tmp_path / "in", task=task) for task in (0, 1)], "demos")
    lake.select().freeze("v1")
    header = "suite,task,episode,demo,asset,d_peak,success\n"
    tables = {
        "unseen": "libero_spatial,7,0,0,cup,1,1\nlibero_spatial,7,1,1,egg,1,1\n",
        "worded": "libero_spatial,pick it up,0,0,cup,1,1\n",
        "partly": "libero_spatial,0,0,0,cup,1,1\nlibero_spatial,0,1,,cup,1,1\n",
    }
    for name, rows in tables.items():
        (tmp_path / f"{name}.csv").write_text(header + rows)
        lake.rollouts(tmp_path / f"{name}.csv", name, trained_on="v1")
    comparison = lake.compare(list(tables))
    assert comparison.runs["leaked"].fillna(-1).tolist() == [0, -1, -1]
    assert sum("leaks are unknown" in note for note in comparison.notes) == 2
    for name in ("worded", "partly"):
        with pytest.raises(LakeError, match="leaks are unknown"):
            lake.compare(name, trained_on="v1")
    with pytest.raises(LakeError, match="want of a threshold, as for egg"):
        lake.compare("unseen", thresholds={"cup": 2})
    lake.safety(lake.select("demos", "task_id = 0"), thresholds={"soft_pastry005": 0.7})
    with pytest.raises(LakeError, match="want of a verdict"):
        lake.compare("demos")


def test_a_copy_of_a_table_without_episodes_does_not_count_twice(lake, tmp_path):
    for name, task in (("a", 0), ("b", 1), ("copy", 0)):
        (tmp_path / f"{name}.csv").write_text(f"task,success\n{task},1\n{task},0\n")
    assert lake.rollouts([tmp_path / "a.csv", tmp_path / "b.csv"], "run").episodes == 4
    with pytest.raises(LakeError, match="would count twice"):
        lake.rollouts(tmp_path / "copy.csv", "run")
    assert lake.rollouts(tmp_path / "a.csv", "run").episodes == 4
