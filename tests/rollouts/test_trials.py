"""Every trial counts once, whichever tool wrote it."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tabero_lake import Lake, LakeError
from tests.recorders import Demo, write_generic
from tests.rollouts.made import write_info, write_log, write_openvla, write_v1, write_v2

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
PAIRED = ["paired", "only_a", "only_b"]


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path / "root", workers=1)


@pytest.fixture
def store(lake, tmp_path):
    def store(name, text, file=None):
        (file := tmp_path / (file or f"{name}.csv")).write_text(text)
        return lake.rollouts(file, name)

    return store


@pytest.fixture
def record(lake, tmp_path):
    rng = np.random.default_rng(0)

    def record(name, attrs):
        demos = [Demo({"actions": rng.random((3, 2)), "obs/q": rng.random((3, 2))}, own) for own in attrs]
        lake.ingest(write_generic(tmp_path / f"{name}.hdf5", demos), name, fps=10)

    return record


def values(table, *columns):
    return table[list(columns)].astype(object).where(table[list(columns)].notna(), None).to_numpy().tolist()


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_runs_with_crashes_and_holes_agree_with_plain_loops(lake, store, seed):
    rng, runs = np.random.default_rng(seed), {}
    keys = [(s, t, n, e) for s in "xy" for t in ("lift", "sum") for n in range(3) for e in range(4)]
    for name in "ab":
        chosen = [keys[index] for index in rng.permutation(len(keys))[:42]]
        runs[name] = {key: [True, False, None][rng.integers(3)] for key in chosen}
    columns = ["suite", "task", "seed", "episode", "success"]
    a, b = (
        [dict(zip(columns, (*key, hit), strict=True)) for key, hit in run.items()] for run in runs.values()
    )
    assert store("a", pd.DataFrame(a).to_csv(index=False)).episodes == 42
    assert store("b", "\n".join(map(json.dumps, b)), "b.jsonl").episodes == 42
    both = [(bool(runs["a"][key]), bool(runs["b"][key])) for key in runs["a"] if key in runs["b"]]
    comparison, only = lake.compare(["a", "b"]), (both.count((True, False)), both.count((False, True)))
    assert values(comparison.runs, "episodes", "left_out", "success_rate") == [
        [len(both), 42 - len(both), sum(hits) / len(both)] for hits in zip(*both, strict=True)
    ]
    assert values(comparison.pairs, *PAIRED) == [[len(both), *only]]
    assert comparison.pairs["p"].item() == pytest.approx(stats.binomtest(only[0], sum(only)).pvalue)


def test_crashes_and_skipped_tasks_give_no_lead(lake, store, cli):
    rows = "task,episode,success\n"
    store("a", rows + "".join(f"easy,{n},{'Success' if n < 3 else 'crash'}\n" for n in range(10)))
    store("b", rows + "".join(f"easy,{n},{int(n < 9)}\nhard,{n},Fail\n" for n in range(10)))
    comparison = lake.compare(["a", "b"])
    assert values(comparison.runs, "success_rate", "unknown_outcome", "left_out") == [
        [0.3, 7, 0],
        [0.9, 0, 10],
    ]
    assert values(comparison.pairs, *PAIRED) == [[10, 0, 6]]
    assert comparison.by_task["task"].tolist() == ["easy", "easy", "hard"]
    assert "b: 10 of 20 episodes are left out" in cli("compare", "a", "b", "--root", lake.root).stdout
    assert lake.compare(["a", "b"], where="success is not null").runs["episodes"].tolist() == [3, 3]


def test_unpaired_runs_are_ranked_only_on_the_same_mix_of_tasks(lake, store):
    store("a", "task,seed,success\neasy,0,1\nhard,0,0\n")
    store("b", "task,seed,success\neasy,1,1\nhard,1,0\neasy,2,1\nhard,2,1\n")
    store("c", "task,seed,success\neasy,3,1\neasy,4,1\nhard,3,0\n")
    store("d", "task,seed,success\nother,0,1\n")
    assert lake.compare(["a", "b"]).runs["success_rate"].tolist() == [0.5, 0.75]
    for other, said in (("c", "different proportions"), ("d", "share no task")):
        with pytest.raises(LakeError, match=said):
            lake.compare(["a", other])


def test_collections_pair_by_seed_with_each_other_and_with_tables(lake, record, store):
    record("a", [{"task": "Push", "seed": seed, "success": seed < 3} for seed in range(5)])
    record("b", [{"task": "Push", "seed": 5 - n, "episode": n, "success": n > 3} for n in range(6)])
    comparison = lake.compare(["a", "b"])
    assert values(comparison.pairs, *PAIRED, "unpaired_b") == [[5, 1, 0, 1]]
    assert values(comparison.differing, "task", "seed", "succeeds") == [["Push", "2", "a"]]
    store("c", "task,seed,success\npush,4,1\npush,0,1\n")
    assert values(lake.compare(["a", "c"]).pairs, *PAIRED) == [[2, 0, 1]]
    record("d", [{"task": "Push", "seed": 100 + n, "success": True} for n in range(5)])
    assert values(lake.compare(["a", "d"]).pairs, *PAIRED) == [[0, 0, 0]]


def test_collections_pair_by_task_and_episode_under_one_seed(lake, record):
    trials = [{"task": task, "seed": 0, "episode": n, "success": n == 0} for task in "xy" for n in range(3)]
    record("a", trials)
    record("b", trials[::-1])
    assert values(lake.compare(["a", "b"]).pairs, *PAIRED) == [[6, 0, 0]]
    with pytest.raises(LakeError, match="run `tabero-lake safety a`"):
        lake.compare(["a", "b"], threshold=1)
    record("untold", [{"seed": 0}])
    with pytest.raises(LakeError, match="has an outcome"):
        lake.compare("untold")


def test_both_layouts_of_lerobot(lake, store, tmp_path):
    file = write_info(tmp_path / "eval/eval_info.json", {("goal", 0): [1, 0], ("object", 0): [0, 1]})
    assert [lake.rollouts(path, "new").added for path in (file.parent, file)] == [4, 0]
    assert values(lake.episodes("new"), "suite", "task", "episode", "success", "sum_reward")[1:3] == [
        ["goal", "0", "1", False, 0],
        ["object", "0", "0", False, 0],
    ]
    with pytest.raises(LakeError, match="--seed N"):
        lake.rollouts(write_info(file, {("goal", 0): [1, 0]}, took=2.0), "new")
    with pytest.raises(LakeError, match="is cut"):
        store("cut", file.read_text()[:-20], "cut.json")
    for name, first in (("a", 1000), ("b", 1002)):
        episodes = [{"episode_ix": n, "success": first + n == 1003, "seed": first + n} for n in range(4)]
        store(name, json.dumps({"per_episode": episodes, "aggregated": {}}), f"{name}.json")
    assert lake.episodes("b")["episode"].tolist() == list("0123")
    assert values(lake.compare(["a", "b"]).pairs, *PAIRED) == [[2, 0, 0]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_logs_of_openvla(lake, tmp_path, encoding):
    tasks = [
        ("open it", [1, "Caught exception: out of memory", 0]),
        ("open it", ["skip", 1, "Episode error: "]),
    ]
    file = write_openvla(tmp_path / "logs/EVAL-libero_90-openvla-1.txt", tasks)
    file.write_text(text := file.read_text(), encoding, newline="\r\n")
    lake.rollouts(file.parent, "a")
    assert values(lake.episodes("a"), "suite", "task", "episode", "success") == [
        ["libero_90", "open it", "0", True],
        ["libero_90", "open it", "1", None],
        ["libero_90", "open it", "2", False],
        ["libero_90", "open it (2)", "1", True],
        ["libero_90", "open it (2)", "2", None],
    ]
    for part, said in (
        (text[: text.rindex("Success:")], "ends within"),
        (text[text.index("Caught") :], "1 of 2|2 of 3"),
    ):
        file.write_text(part)
        with pytest.raises(LakeError, match=f"({said}).*--partial"):
            lake.rollouts(file, "b")


@pytest.mark.parametrize(
    "file, text, said",
    [
        ("a.csv", "level,episode,success\nlow,0,\nhigh,0,1\n", "differ in level.*--rerun"),
        ("a.csv", "task,episode,success\nlift,0,1\n,1,1\n", "row 3 has no task"),
        ("a.csv", "task,episode,success\nlift,0,1\nlift,,0\n", "row 3 has no episode"),
        ("a.jsonl", '{"episode": 0, "success": true}\n{"episode": 1, "succ', "line 2.*--partial"),
        ("a.jsonl", '\n{"episode": 0, "success": 0.5}\n', "line 2, success"),
        ("a.jsonl", '{"episode": 0, "reward": 1}\n', "named success"),
    ],
)
def test_a_trial_is_never_lost_in_silence(store, lake, file, text, said):
    with pytest.raises(LakeError, match=said):
        store("a", text, file)
    assert store("a", "episode,success\n0,1\n").added == 1


@pytest.mark.parametrize(
    "fuller", ["task,episode,success\nlift,0,1", "seed,episode,success\n7,0,1", "success\n1"]
)
def test_a_file_that_gains_or_loses_a_column_does_not_count_twice(store, fuller):
    store("a", "episode,success\n0,1\n")
    with pytest.raises(LakeError, match="would count twice"):
        store("a", fuller)


def test_a_sorted_table_of_seeds_adds_nothing(store):
    store("a", "seed,success\n0,1\n1,0\n")
    assert store("a", "seed,success\n1,0\n0,1\n").episodes == 2


def test_the_seeds_of_softvtbench_all_count_and_a_short_task_is_refused(lake, tmp_path):
    def run(name, **arguments):
        folder = write_v2(tmp_path / name, [1, 0], tasks=1)
        (folder / "task0/run_args.json").write_text(json.dumps(arguments))
        return folder

    lake.rollouts(run("a", seed=1), "a")
    lake.rollouts(run("b", seed=2), "b")
    assert values(lake.compare(["a", "b"]).pairs, *PAIRED) == [[2, 0, 0]]
    assert lake.rollouts(run("c", seed=2), "a").episodes == 4
    assert values(lake.compare(["a", "b"]).pairs, "paired", "unpaired_a") == [[2, 2]]
    with pytest.raises(LakeError, match=r"has 2 of 10.*--partial"):
        lake.rollouts(run("d", seed=1, episodes=10), "d")


def test_a_peak_that_may_have_been_higher_is_not_safe(lake, tmp_path):
    folder = write_v1(tmp_path / "v1")
    next(folder.glob("debug/*/episode_1")).rename(tmp_path / "aside")
    write_log(folder, 1, [0.1, float("nan")], True)
    lake.rollouts(folder, "a")
    assert lake.compare("a").runs["safe_success"].item() == 1


def test_seeds_that_a_log_does_not_tell_are_given(lake, tmp_path, cli):
    logs = [write_openvla(tmp_path / f"logs/EVAL-{n}.txt", [("open it", [1, n])]) for n in range(2)]
    assert "--seed N" in cli("rollouts", tmp_path / "logs", "--name", "a", "--root", lake.root).stderr
    for seed, log in enumerate(logs * 2):
        assert cli("rollouts", log, "--name", "a", "--seed", seed % 2, "--root", lake.root).exit_code == 0
    assert values(lake.compare("a").runs, "episodes", "success") == [[4, 3]]
    with pytest.raises(LakeError, match="only one tells its seed"):
        lake.rollouts(logs[0], "a")


def test_the_last_rerun_counts_even_if_it_equals_an_earlier_one(lake, tmp_path):
    for outcome, counts in (("", None), (0, False), (1, True), (0, False), ("", False)):
        (file := tmp_path / "a.csv").write_text(f"episode,success\n0,{outcome}\n1,1\n")
        lake.rollouts(file, "a", rerun=True)
        assert values(lake.episodes("a"), "success") == [[counts], [True]]


def test_cut_repeated_and_missing_attempts_are_refused_or_named(lake, tmp_path):
    folder = write_v2(tmp_path / "run", [0] * 18, tasks=9)
    (folder / "task8/results.jsonl").unlink()
    cut, repeated = folder / "task0/results.jsonl", folder / "task1/results.jsonl"
    cut.write_text(cut.read_text()[:-30])
    lines = repeated.read_text().splitlines()
    repeated.write_text("\n".join([*lines, lines[0].replace("false", "true")]))
    with pytest.raises(LakeError, match=r"line 2, and 2 more.*--partial"):
        lake.rollouts(folder, "a")
    for added in (15, 0):
        done = lake.rollouts(folder, "a", partial=True)
        assert (done.episodes, done.added, done.successes) == (15, added, 1)
    assert done.problems == {
        "cut or malformed line": [f"{cut}, line 2"],
        "task without results": [str(folder / "task8")],
        "repeated; the last finished attempt counts": ["spatial_soft task 1 episode demo_0 seed 11 (id)"],
        "missing episodes": ["spatial_soft task 0 seed 11 (id) has 1 of 2"],
        "missing task": ["spatial_soft task 8 seed 11 (id)", "spatial_soft task 9 seed 11 (id)"],
    }


def test_rollouts_from_memory_count_once_each(tmp_path):
    lake, steps = Lake(tmp_path, workers=1), {"actions": np.zeros((4, 2))}
    lake.ingest([steps | {"success": np.array([won])} for won in (False, False, False, True)], "alike")
    assert lake.compare("alike").runs["success_rate"].tolist() == [0.25]
    for name, seeds in {"a": [0, 1, 2], "b": [2, 0, 1], "twice": [0, 1, 2, 0]}.items():
        lake.ingest(
            [{"actions": np.full((4, 2), n), "seed": s, "success": s > 0} for n, s in enumerate(seeds)], name
        )
    assert lake.compare(["a", "b"]).pairs[["paired", "only_a", "only_b"]].to_numpy().tolist() == [[3, 0, 0]]
    with pytest.raises(LakeError, match=r"twice has seed 0 .* twice"):
        lake.compare(["a", "twice"])
