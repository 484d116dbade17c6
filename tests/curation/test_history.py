"""Splits that hold as data arrives, `diff`, what a set records, and sets and newer values in `copy`."""

import numpy as np
import pandas as pd
import pytest

from tabero_lake import Lake, LakeError
from tests.ingest.oracle import catalog, doubled
from tests.recorders import Demo, write_generic, write_isaaclab

pytestmark = pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
SHARES = {"train": 0.7, "val": 0.3}


def take(seed, **attrs):
    actions, joints = np.random.default_rng(seed).normal(seed, 1, size=(2, 30, 3))
    return Demo(
        {"actions": actions, "obs/q": joints}, {"language": f"task {seed % 2}", "take": seed, **attrs}
    )


@pytest.fixture
def arm(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_generic(tmp_path / "a.hdf5", [take(seed) for seed in range(12)]), "arm", fps=10)
    return lake


@pytest.fixture
def laptop(tmp_path):
    return Lake(tmp_path / "laptop", workers=1)


def splits(frozen):
    return dict(frozen.episodes()[["take", "split"]].to_numpy().tolist())


@pytest.mark.parametrize("seed", range(3))
def test_an_episode_keeps_its_split_whatever_comes_and_goes(arm, laptop, tmp_path, seed):
    given, rng = {}, np.random.default_rng(seed)
    for number, lake in enumerate((arm, arm, arm, laptop)):
        if lake is laptop:
            arm.copy("arm", laptop.root)
        lake.ingest(
            write_generic(tmp_path / f"{number}.hdf5", [take(20 + 9 * number + n) for n in range(9)]),
            "arm",
            fps=10,
        )
        lake.drop(lake.select("arm")[[int(rng.integers(9))]])
        everything = lake.select("arm")
        now = splits(
            everything[rng.permutation(len(everything))[3:]].freeze(f"v{number}", splits=SHARES, seed=seed)
        )
        lake.remove(f"v{number}")
        assert all(given.setdefault(key, split) == split for key, split in now.items())
        assert 0.2 < list(now.values()).count("val") / len(now) < 0.42
    laptop.ingest(tmp_path / "a.hdf5", "again", fps=10)
    again = splits(laptop.select("again").freeze("other", splits=SHARES, seed=seed))
    assert all(
        given.get(key, again[key]) == again[key] for key in laptop.episodes("arm", where="take < 12")["take"]
    )


@pytest.mark.parametrize("keyboard", [False, True])
def test_copies_that_are_cut_anywhere_stay_with_their_demo_and_no_other(tmp_path, keyboard):
    rng, lake = np.random.default_rng(0), Lake(tmp_path / "root", workers=1)
    cuts = [
        slice(None),
        slice(40),
        slice(15, None),
        slice(10, 50),
        *([] if keyboard else [np.r_[:9, 20:60:2]]),
    ]
    for number in range(8):
        actions = rng.integers(-1, 2, (60, 2)) / 20 if keyboard else rng.normal(size=(60, 2))
        actions[:5] = 0
        demos = [
            Demo({"actions": actions[cut].astype("f4" if n else "f8")}, {"take": number})
            for n, cut in enumerate(cuts)
        ]
        lake.ingest(write_generic(tmp_path / f"{number}.hdf5", demos), "arm")
    table = lake.select().freeze("v1", splits={"train": 0.5, "val": 0.5}).episodes()
    assert (table.groupby("take")["split"].nunique().max(), (table["split"] == "val").mean()) == (1, 0.5)


@pytest.mark.parametrize(
    ("shares", "name"), [(SHARES, "val"), ({"train": 0.5, "valid": 0.5}, "valid"), ({"train": 1.0}, "val")]
)
def test_a_datasets_own_validation_part_never_trains(tmp_path, shares, name):
    lake, masks = Lake(tmp_path / "root", workers=1), {"train": range(8), "valid": [8, 9]}
    lake.ingest(write_generic(tmp_path / "a.hdf5", [take(seed) for seed in range(10)], masks=masks), "arm")
    for seed in range(3):
        found = splits(lake.select("arm").freeze(f"v{seed}", splits=shares, seed=seed))
        assert found[8] == found[9] == name
    assert lake.select("arm").statistics("actions")["actions"]["count"] == 8 * 30


def test_every_statistic_of_a_set_is_of_its_training_part(arm):
    frozen = arm.select("arm").freeze("v1", splits=SHARES)
    train = [take(seed).arrays["obs/q"] for seed, split in splits(frozen).items() if split == "train"]
    for chosen in (
        frozen,
        frozen.where("split = 'val'"),
        frozen.where("split = 'train'")[:2],
        frozen.where("take = 3"),
    ):
        for view, step in ((chosen, 1), (chosen.resample(5), 2)):
            expected, samples = (
                np.vstack([rows[::step] for rows in train]),
                view.samples({"obs.q": 0}, normalize={"obs.q": "mean_std"}),
            )
            for found in (
                view.statistics("obs.q"),
                samples.statistics,
                view.samples({"obs.q": 0}).statistics,
            ):
                np.testing.assert_allclose(found["obs.q"]["mean"], expected.mean(0))
            np.testing.assert_allclose(
                samples[0]["obs.q"], (view[0]["obs.q"][0] - expected.mean(0)) / expected.std(0), 1e-4
            )


def test_each_robot_of_a_mixed_set_has_its_own_training_part(arm, tmp_path):
    arm.ingest(write_isaaclab(tmp_path / "b.hdf5", lengths=(5, 6, 7, 8)), "other", fps=20)
    frozen = arm.select().freeze("v1", splits=SHARES)
    counts = [
        frozen.where(f"collection = 'other' and split = '{split}'").statistics("actions")["actions"]["count"]
        for split in SHARES
    ]
    assert (
        counts[0]
        == counts[1]
        == frozen.episodes("collection = 'other' and split = 'train'")["num_frames"].sum()
    )


def test_openvlas_own_validation_part_has_every_task(tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    for seed, task in enumerate(("stack", "push")):
        lake.ingest(
            write_isaaclab(tmp_path / f"{task}.hdf5", lengths=(3,) * 20, seed=seed), "arm", task=task, fps=20
        )
    lake.ingest(lake.export_rlds("arm", tmp_path / "out", cameras=False).path, "back")
    assert sorted(lake.episodes("back")["language"][38:]) == ["push", "stack"]


def test_leaks_are_counted_unasked_where_the_set_is_known(tmp_path):
    from tests.recorders import write_tabero

    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(write_tabero(tmp_path / "in", lengths=(5, 6, 7)), "soft")
    lake.select("soft").freeze("v1", hold_out="episode_index = 2")
    rows = {"suite": "libero_spatial", "task": 0, "episode": [0, 1, 2], "demo": [0, 1, 2], "success": True}
    pd.DataFrame(rows).to_csv(file := tmp_path / "run.csv", index=False)
    lake.rollouts(file, "told", trained_on="v1")
    lake.rollouts(file, "untold")
    leaked = [
        name for name in lake.compare("told", trained_on="v1").runs if name not in lake.compare("untold").runs
    ]
    assert lake.compare(["told", "untold"]).runs[leaked[0]].tolist() == [2, pd.NA]
    assert lake.compare("untold", demos="v1").runs[leaked[0]].tolist() == [2]


def test_diff_and_ls_say_what_has_happened_since(arm, tmp_path, cli):
    arm.annotate(arm.select("arm")[0], grade=1)
    arm.select("arm", "take < 8")[:7].freeze("v1", note="for the paper", splits=SHARES)
    ids, demos = arm.episodes("arm")["episode_id"].tolist(), [take(seed) for seed in range(13)]
    demos[1].arrays["obs/q"] += 1
    arm.annotate(arm.select("arm")[0], grade=2)
    arm.name_signals(arm.select("arm")[2:3], {"joints": "obs.q:scale=2"})
    arm.drop("arm", where="take in (3, 4)")
    arm.ingest(write_generic(tmp_path / "a.hdf5", demos), "arm")
    arm.ingest(write_generic(tmp_path / "b.hdf5", [take(4)]), "arm", restore=True, fps=10)

    found = arm.diff("v1", "arm")

    assert found[found["change"] != "added"][["episode_id", "change"]].to_numpy().tolist() == [
        [ids[3], "removed"],
        [ids[0], "relabelled"],
        [ids[1], "changed"],
        [ids[2], "changed"],
    ]
    assert found["detail"][1:4].tolist() == [
        "grade: 1 -> 2",
        "values",
        "signal joints: as recorded -> obs.q:scale=2",
    ]
    assert cli("diff", "arm@1", "arm", "--root", arm.root, "--json", "--workers", 1).json["counts"] == {
        "changed": 2,
        "removed": 1,
        "added": 1,
    }
    assert arm.diff("v1", "v1").empty and set(arm.diff(arm.select("v1").resample(5), "v1")["change"]) == {
        "changed"
    }
    listed = cli("ls", "v1", "--root", arm.root, "--json").json
    assert (listed["chosen"], listed["note"]) == (
        ["where take < 8", "7 of 8 episodes, by position"],
        "for the paper",
    )
    assert listed["since"] == [
        {
            "collection": "arm",
            "frozen_at": 1,
            "now_at": 5,
            "new": 1,
            "removed": 1,
            "changed": 2,
            "relabelled": 1,
        }
    ]
    assert "for the paper" in cli("ls", "v1", "--root", arm.root).stdout
    with pytest.raises(LakeError, match="no version 9"):
        arm.diff("arm@9", "arm")


@pytest.mark.parametrize("moved_on", [False, True])
def test_a_set_arrives_as_it_was_frozen_and_reverts_nothing(arm, laptop, tmp_path, moved_on):
    arm.name_signals("arm", {"joints": "obs.q:scale=2"})
    arm.annotate("arm", grade=1, range_grasp=(3, 20))
    arm.select("arm").map(doubled, store=True)
    frozen = arm.select("arm")[::-2].during("grasp").freeze("v1", splits=SHARES, note="first")
    frozen.map(lambda episode: {"gained": episode.num_frames}, store=True)
    if moved_on:
        demos = [take(seed) for seed in range(12)]
        demos[11].arrays["actions"] += 1
        arm.ingest(write_generic(tmp_path / "a.hdf5", demos), "arm")
        arm.name_signals("arm", {"joints": "obs.q:scale=3"})
        arm.annotate("arm", grade=2)
        arm.select("arm").map(lambda episode: {"first": -1.0}, store=True)
        arm.copy("arm", laptop.root)
        before = laptop.episodes("arm")

    assert (
        arm.copy("v1", laptop.root).sets
        == arm.copy("v1", laptop.root).sets
        == laptop.copy("v1", arm.root).sets
        == ("v1",)
    )
    laptop.gc(older_than=0)

    ours, theirs = arm.select("v1"), laptop.select("v1")
    pd.testing.assert_frame_equal(*(each.episodes().drop(columns="episode_index") for each in (ours, theirs)))
    for name in ("actions", "signal.joints", "derived.twice"):
        np.testing.assert_array_equal(*(each.dataset(name)[name] for each in (ours, theirs)))
    np.testing.assert_array_equal(catalog(laptop)["v1"].read()["actions"], ours.dataset()["actions"])
    assert laptop.verify().problems == ()
    if moved_on:
        pd.testing.assert_frame_equal(laptop.episodes("arm"), before)
        np.testing.assert_allclose(laptop.select("arm")[11]["signal.joints"], 3 * take(11).arrays["obs/q"])


def test_what_would_lose_a_split_or_confuse_two_sets_is_refused(arm, laptop):
    arm.select("arm").freeze("v1", splits=SHARES)
    with pytest.raises(LakeError, match="without its splits"):
        arm.copy("v1", laptop.root, where="take < 11")
    arm.copy("arm", laptop.root)
    laptop.select("arm")[:2].freeze("v1")
    with pytest.raises(LakeError, match="has another set called 'v1'"):
        arm.copy("v1", laptop.root)


def test_the_same_demos_under_other_ids_are_merged(arm, laptop, tmp_path):
    laptop.ingest(write_generic(tmp_path / "b.hdf5", [take(seed) for seed in (5, 4, 3, 77)]), "arm", fps=10)
    laptop.drop("arm", where="take = 3")
    arm.annotate("arm", where="take = 4", grade=4)
    arm.select("arm").map(doubled, store=True)

    copied = arm.copy("arm", laptop.root)

    assert (copied.added, copied.unchanged, copied.dropped) == (9, 2, 1)
    episode = laptop.select("arm", "grade = 4")[0]
    assert (episode.index, episode.row["take"]) == (1, 4)
    np.testing.assert_array_equal(episode["derived.twice"], 2 * take(4).arrays["actions"])


@pytest.mark.parametrize("forth_first", [False, True])
def test_two_lakes_that_copy_to_each_other_agree_on_the_newer_values(arm, laptop, forth_first):
    def graded(episode):
        return {"score": episode.row["grade"], "series": np.full(30, episode.row["grade"])}

    def change(lake, where, number):
        chosen = lake.select("arm", where)
        lake.name_signals(chosen, {"joints": f"obs.q:scale={number}"})
        lake.annotate(chosen, grade=number)
        lake.select("arm", where).map(graded, store=True)

    arm.copy("arm", laptop.root)
    change(arm, "take < 9", 2)
    change(laptop, "take between 3 and 11", 3)
    change(arm, "take between 6 and 8", 4)
    for source, target in [(arm, laptop), (laptop, arm)][:: 1 if forth_first else -1]:
        source.copy("arm", target.root)

    for lake in (arm, laptop):
        for episode, number in zip(lake.select("arm"), np.repeat([2, 3, 4, 3], 3), strict=True):
            assert (episode.row["grade"], episode.row["score"], episode["derived.series"][0]) == (number,) * 3
            np.testing.assert_allclose(episode["signal.joints"], number * episode["obs.q"])


def test_a_table_of_unknown_age_does_not_undo_a_newer_label(arm, tmp_path):
    arm.annotate("arm", grade=1)
    arm.episodes("arm")[["episode_id", "grade"]].to_csv(sheet := tmp_path / "grades.csv", index=False)
    arm.annotate(arm.select("arm")[0], grade=2)
    with pytest.raises(LakeError, match=r"it was '1' and is now 2.*--overwrite"):
        arm.annotate(sheet)
    assert arm.annotate(sheet, overwrite=True).values == 1


def test_the_training_part_may_have_another_name(arm):
    frozen = arm.select("arm").freeze("v1", splits={"fit": 0.7, "val": 0.3})
    mean = np.concatenate([episode["actions"] for episode in arm.select("v1", "split = 'fit'")]).mean(axis=0)
    for part in (frozen, arm.select("v1", "split = 'val'")):
        np.testing.assert_allclose(part.statistics("actions")["actions"]["mean"], mean)


def test_shortened_copies_that_come_later_join_their_demos(arm, tmp_path):
    first = splits(arm.select("arm").freeze("v1", splits=SHARES))
    cut = [
        Demo({name: values[:20] for name, values in each.arrays.items()}, each.attrs)
        for each in map(take, range(12))
    ]
    arm.ingest(write_generic(tmp_path / "cut.hdf5", cut), "cut", fps=10)
    assert splits(arm.select("cut").freeze("v2", splits=SHARES)) == first


def test_a_copied_set_binds_the_splits_of_later_ones(arm, laptop, tmp_path):
    arm.copy("arm", laptop.root)
    laptop.ingest(write_generic(tmp_path / "b.hdf5", [take(seed) for seed in range(12, 24)]), "arm", fps=10)
    theirs = splits(laptop.select("arm").freeze("theirs", splits=SHARES))
    laptop.copy("theirs", arm.root)
    assert splits(arm.select("arm").freeze("next", splits=SHARES)) == theirs


def test_demos_merged_under_other_ids_are_not_added_when_they_change(arm, laptop, tmp_path):
    path = write_generic(tmp_path / "a.hdf5", [take(seed) for seed in range(13)])
    laptop.ingest(path, "arm", fps=10)
    laptop.copy("arm", arm.root)
    laptop.ingest(path, "arm", fps=20)
    laptop.copy("arm", arm.root)
    assert arm.episodes("arm")["take"].tolist() == list(range(13))


def test_a_stretch_can_be_taken_after_an_unlabelled_episode_was_dropped(arm):
    arm.annotate("arm", where="take = 2", range_grasp=(1, 5))
    arm.drop("arm", where="take = 1")
    table = arm.select("arm").during("grasp").freeze("grasps").episodes()
    assert table[["take", "num_frames"]].to_numpy().tolist() == [[2, 4]]
