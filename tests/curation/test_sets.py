import intake
import numpy as np
import pandas as pd
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tests.recorders import Demo, read_demos, write_generic, write_tabero

SHARES = {"train": 0.75, "val": 0.25}


def test_a_set_gives_the_same_episodes_values_and_table_whatever_happens(tmp_path, cli):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path / "in", lengths=(7, 11, 9)), "soft")
    lake.safety(threshold_max=99, threshold_rms=0.7)
    lake.select().map(lambda episode: {"x": episode["actions"][:, 0]}, store=True)
    frozen = lake.select(where="safe").freeze("v1")
    table, values = frozen.episodes(), [episode["actions"] for episode in frozen]

    lake.ingest(write_tabero(tmp_path / "in", lengths=(5, 5, 5), seed=9), "soft")
    lake.safety(threshold_max=0, threshold_rms=0)
    lake.annotate("soft", language="changed")
    lake.forget("soft", "derived.x")
    lake.gc(older_than=0)

    again = Lake(lake.root, workers=1).select("v1", where="safe")
    pd.testing.assert_frame_equal(again.episodes(), table)
    for episode, actions in zip(again, values, strict=True):
        np.testing.assert_array_equal(episode["actions"], actions)
        np.testing.assert_array_equal(episode["derived.x"], actions[:, 0])
    assert len(lake["v1"]) == len(intake.open_catalog(f"{lake.root}/catalog.yaml")["v1.episodes"].read()) == 2
    assert cli("ls", "--root", lake.root, "--json").json["sets"][0]["name"] == "v1"
    for refused, message in (
        (lambda: lake.remove("soft"), "frozen set 'v1' needs 'soft'"),
        (lambda: lake.select().freeze("v1"), "exists, and never changes"),
        (lambda: lake.select().freeze("soft"), "name of a collection"),
        (lambda: lake.ingest(tmp_path / "in", "v1"), "name of a set"),
        (lambda: lake.select(["v1", "soft"]), "different versions"),
    ):
        with pytest.raises(LakeError, match=message):
            refused()


def test_what_gc_has_freed_cannot_be_frozen(lake, tmp_path):
    old = lake.select()
    lake.ingest(write_tabero(tmp_path / "more", task=2), "soft")
    lake.gc(older_than=0)
    with pytest.raises(LakeError, match="freed"):
        old.freeze("late")


def test_a_set_remembers_its_view(lake):
    lake.annotate("soft", range_middle=(2, 5))
    lake.select().during("middle").freeze("middles")
    np.testing.assert_array_equal(
        lake.select("middles")[4]["actions"], lake.select("soft")[4]["actions"][2:5]
    )


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """Three tasks of eight demos. Demos 0 and 1 of each share their actions, and 1 and 2 their initial state."""
    folder, rng = tmp_path_factory.mktemp("many"), np.random.default_rng(0)
    demos = []
    for task in range(3):
        actions, starts = rng.normal(size=(8, 4, 2)), rng.normal(size=(8, 1, 3))
        actions[1], starts[2] = actions[0], starts[1]
        demos += [
            Demo(
                {"actions": actions[n], "initial_state/x": starts[n]},
                {"language": f"task {task}", "day": n // 4, "task": "env"},
            )
            for n in range(8)
        ]
    lake = Lake(folder / "root", workers=1)
    lake.ingest(write_generic(folder / "in.hdf5", demos), "many")
    return lake


def test_splits_are_seeded_cover_every_task_and_keep_variants_together(many):
    seen = []
    for seed in range(4):
        split = (
            many.select()
            .freeze(f"s{seed}", splits=SHARES, seed=seed)
            .episodes()["split"]
            .to_numpy(str)
            .reshape(3, 8)
        )
        assert all(len(set(task[:3])) == 1 and 1 <= (task == "val").sum() <= 4 for task in split)
        seen.append(split.ravel().tolist())
    assert len(set(map(tuple, seen))) > 1
    backwards = many.select()[::-1].freeze("back", splits=SHARES, seed=2)
    assert backwards.episodes()["split"].tolist()[::-1] == seen[2]


def test_columns_group_and_stratify_and_tasks_are_held_out(many, cli):
    def frozen(name, *options):
        ran = cli(
            "freeze",
            "many",
            "--as",
            name,
            "--split",
            "train=0.7,val=0.3",
            *options,
            "--root",
            many.root,
            "--workers",
            1,
        )
        assert ran.exit_code == 0, ran.stderr
        return many.episodes(name)

    assert frozen("tasks", "--group-by", "task").groupby("language")["split"].nunique().tolist() == [1, 1, 1]
    assert frozen("days", "--stratify", "day").groupby("day")["split"].nunique().tolist() == [2, 2]
    held = frozen("held", "--hold-out", "episode_index = 0 or language = 'task 2'")
    assert held.index[held["split"] == "test"].tolist() == [0, 1, 2, *range(16, 24)]
    with pytest.raises(LakeError, match="add up to 1"):
        many.select().freeze("x", splits={"train": 0.5, "val": 0.2})
    with pytest.raises(LakeError, match="'val' would be empty"):
        many.select()[:3].freeze("x", splits=SHARES)
    with pytest.warns(LakeWarning, match="1 of 2 task groups"):
        many.select()[:9].freeze("few", splits=SHARES)


def test_the_variants_in_real_recordings_stay_together(real_data, tmp_path):
    files = [real_data / "isaaclab" / f"stack_{name}.hdf5" for name in ("teleop", "annotated")]
    lake = Lake(tmp_path, workers=1)
    lake.ingest(files, "stack")
    split = (
        lake.select()
        .freeze("v1", splits={"train": 0.5, "val": 0.5})
        .episodes()
        .set_index(["source_file", "source_demo"])["split"]
    )
    first, second = map(read_demos, files)
    pairs = [
        (a, b)
        for a in first
        for b in second
        if np.array_equal(first[a].arrays["actions"], second[b].arrays["actions"])
    ]
    assert len(pairs) == 10 and split.nunique() == 2
    assert all(split[str(files[0].resolve()), a] == split[str(files[1].resolve()), b] for a, b in pairs)
