"""drop and copy."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabero_lake import Lake, LakeError, LakeWarning
from tests.ingest.oracle import assert_round_trip, assert_same, assert_verified, catalog, doubled, statuses
from tests.recorders import write_generic, write_tabero


def demo(value, frames=3, of=None):
    """With `of`, a revision of that demo: it has the same joints."""
    joints = np.random.default_rng(of or value).normal(size=(9, 2))[:frames]
    return {"actions": np.full((frames, 2), float(value)), "obs/q": joints}


def values(lake, name="rec"):
    return [episode["actions"][0, 0] for episode in lake.select(name)]


def commits(lake):
    return lake._repository.view().state.commit


@pytest.fixture
def file(lake, folder):
    path = write_generic(folder / "a.hdf5", [demo(1), demo(2, 5), demo(3)])
    lake.ingest(folder)
    return path


@pytest.fixture
def other(tmp_path):
    return Lake(tmp_path / "other", workers=1)


def test_a_drop_keeps_the_other_episodes_with_their_results_and_earlier_versions(lake, file, cli):
    lake.select("rec").map(doubled, store=True)
    ids = lake.episodes()["episode_id"].tolist()

    ran = cli("drop", "rec", "--where", "first = 2", "--root", lake.root, "--workers", 1, "--json")

    assert ran.json == {"episode_ids": {"rec": [ids[1]]}, "versions": {"rec": 2}}
    assert lake.episodes()[["episode_id", "first"]].to_numpy().tolist() == [[ids[0], 1], [ids[2], 3]]
    assert_same(lake.select("rec")[1]["derived.twice"], demo(6)["actions"])
    assert len(lake.collection("rec", version=1)) == 3
    lake.gc(older_than=0)
    assert_round_trip(lake, "rec")
    assert_verified(lake)


def test_a_dropped_episode_stays_out_until_it_is_restored_with_its_labels(lake, file, folder):
    lake.annotate("rec", where="episode_index = 1", note="shaky")
    lake.drop("rec", where="note = 'shaky'")
    lake.gc(older_than=0)

    assert statuses(lake.ingest(folder).demos) == ["unchanged", "skipped", "unchanged"]
    shutil.copy(file, folder / "b.hdf5")
    lake.ingest(folder)
    write_generic(file, [demo(1), demo(2, 5), demo(3), demo(4)])
    lake.ingest(folder)
    assert values(lake) == [1, 3, 4]

    lake.ingest(file, "rec", restore=True)
    assert values(lake) == [1, 3, 4, 2]
    assert lake.episodes(where="note = 'shaky'")["source_demo"].tolist() == ["demo_1"]
    assert set(statuses(lake.ingest(file, "rec").demos)) == {"unchanged"}


def test_a_file_whose_episodes_were_all_dropped_is_no_error(lake, file, folder):
    lake.ingest(second := write_generic(folder / "b.hdf5", [demo(9)]), "rec")
    lake.drop("rec", where="episode_index = 3")

    assert statuses(lake.ingest(second, "rec").demos) == ["skipped"]


def test_an_older_selection_drops_its_episodes_by_id(lake, file):
    first, last = lake.select("rec")[:1], lake.select("rec")[2:]
    lake.drop(first)

    assert lake.drop(first).episode_ids == {}
    lake.drop(last)
    assert values(lake) == [2]


def test_several_collections_change_in_one_commit(lake, file, other):
    lake.ingest(file, "again")
    before = commits(lake)

    lake.drop(["rec", "again"], where="episode_index = 0")
    lake.copy(["rec", "again"], other.root)

    assert (commits(lake), commits(other)) == (before + 1, 1)
    assert values(other, "again") == values(other) == [2, 3]


def test_what_cannot_be_dropped_or_copied_is_refused(lake, file, other):
    lake.select("rec").freeze("v1")
    view, before = lake.select("rec")[:1].resample(5, fps=10), commits(lake)
    for act, message in (
        (lambda: lake.drop("rec"), "every episode.*rm rec"),
        (lambda: lake.drop("v1", where="episode_index = 0"), "frozen set"),
        (lambda: lake.drop(view), "whole episodes"),
        (lambda: lake.copy(view, other.root), "whole episodes"),
        (lambda: lake.copy("rec", lake.root), "this very lake"),
    ):
        with pytest.raises(LakeError, match=message):
            act()
    assert (commits(lake), Path(other.root).exists()) == (before, False)


def test_a_copy_stands_alone_with_videos_attributes_signals_labels_and_results(lake, folder, other, cli):
    write_tabero(folder, lengths=(4, 5, 6), videos=["agentview_rgb"])
    lake.ingest(folder, signals={"net_force": "obs.gripper_net_force"})
    lake.safety(threshold_max=9, threshold_rms=9)
    lake.select("rec").map(doubled, store=True)
    for note in ("first", "second"):
        lake.annotate("rec", note=note)
    where = "episode_index > 0"
    table, history = lake.episodes(where=where), lake.label_history(where=where)
    names = ("video.agentview_rgb", "derived.twice", "actions")
    expected, attrs = [lake.select("rec")[2][name] for name in names], lake["rec"].attrs(2)
    signals = lake.signals("rec")["binding"].tolist()

    ran = cli("copy", "rec", "--where", where, "--to", other.root, "--root", lake.root, "--workers", 1)
    shutil.rmtree(lake.root)

    assert "2 added" in ran.stdout
    places = ["episode_index", "frame_start"]
    pd.testing.assert_frame_equal(
        other.episodes().drop(columns=places), table.drop(columns=places), check_like=True
    )
    assert other.label_history()["time"].tolist() == history["time"].tolist()
    for name, array in zip(names, expected, strict=True):
        assert_same(other.select("rec")[1][name], array)
    assert repr(other["rec"].attrs(1)) == repr(attrs)
    assert other.signals("rec")["binding"].tolist() == signals
    assert catalog(other)["rec.derived.twice"].read().sizes["frame"] == 11
    assert other.verify(sources=True).ok
    assert statuses(other.ingest(folder).demos) == ["ingested", "unchanged", "unchanged"]


def test_a_second_copy_tops_up_and_keeps_what_was_done_at_the_target(lake, file, other):
    lake.select("rec").map(doubled, store=True)
    lake.annotate("rec", note="ours")
    lake.copy("rec", other.root)
    assert (lake.copy("rec", other.root).unchanged, commits(other)) == (3, 1)
    other.annotate("rec", where="episode_index = 0", note="theirs", grade=5)
    other.drop("rec", where="episode_index = 2")
    lake.ingest(write_generic(file, [demo(1), demo(7, 5, of=2), demo(3), demo(4)]), "rec")
    lake.select("rec").map(doubled, store=True)
    lake.annotate("rec", where="episode_index = 1", note="later")

    copied = lake.copy("rec", other.root)

    assert (copied.added, copied.replaced, copied.unchanged, copied.dropped) == (1, 1, 1, 1)
    table = other.episodes()
    assert values(other) == table["first"].tolist() == [1, 7, 4]
    assert (table["note"].tolist(), table["grade"][0]) == (["theirs", "later", pd.NA], 5)
    assert [episode["derived.twice"][0, 0] for episode in other.select("rec")] == [2, 14, 8]
    lake.copy("rec", other.root, restore=True)
    other.gc(older_than=0)
    assert values(other) == [1, 7, 4, 3]
    assert_round_trip(other, "rec")
    assert_verified(other)


def test_an_episode_that_changed_at_the_target_stays(lake, file, other):
    lake.copy("rec", other.root)
    other.ingest(write_generic(file, [demo(8, of=1), demo(2, 5), demo(3)]), "rec")

    with pytest.warns(LakeWarning, match="1 of the episodes were ingested or changed"):
        lake.copy("rec", other.root)

    assert values(other) == [8, 2, 3]


def test_a_top_up_of_some_episodes_leaves_the_file_attributes_of_the_others(lake, file, other):
    lake.copy("rec", other.root)
    lake.ingest(
        write_generic(file, [demo(7, of=1), demo(8, 5, of=2), demo(9, of=3)], data_attrs={"day": 2}), "rec"
    )

    lake.copy("rec", other.root, where="episode_index = 0")

    assert values(other) == [7, 2, 3]
    assert [other["rec"].attrs(n).get("/data", {}).get("day") for n in range(3)] == [2, None, None]


def test_a_copy_that_cannot_be_joined_changes_nothing(lake, file, other, tmp_path):
    other.ingest(write_generic(tmp_path / "b.hdf5", [{"actions": np.array([b"a"])}]), "rec")

    with pytest.raises(LakeError, match="does not fit"):
        lake.copy("rec", other.root)

    assert commits(other) == 1


def test_damage_is_not_copied(lake, file, other):
    (shard,) = Path(lake.root).glob("lake/rec/*/data.zarr/actions/c.*")
    shard.write_bytes(shard.read_bytes()[:-1])

    with pytest.raises(LakeError, match="corrupt"):
        lake.copy("rec", other.root)

    assert list(other) == []


def test_a_newer_correction_is_not_put_on_episodes_that_only_the_target_has(lake, tmp_path):
    values = np.arange(8.0).reshape(4, 2)
    ours, theirs = (
        write_generic(tmp_path / f"{n}.hdf5", [{"actions": -values, "obs/size": values + n}])
        for n in range(2)
    )
    other = Lake(tmp_path / "other", workers=1)
    other.ingest(theirs, "rec", signals={"size": "obs.size:scale=2"})
    lake.ingest(ours, "rec", signals={"size": "obs.size:scale=10"})

    lake.copy("rec", other.root)

    found = [episode["signal.size"] for episode in other.select("rec")]
    np.testing.assert_array_equal(found, [2 * (values + 1), 10 * values])
