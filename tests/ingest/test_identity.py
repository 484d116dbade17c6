"""What a second ingest takes."""

import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from tabero_lake import LakeError, LakeWarning
from tabero_lake.ingest import scan
from tests.ingest.oracle import (
    assert_round_trip,
    assert_verified,
    catalog,
    editing,
    recorded_demos,
    statuses,
)
from tests.recorders import write_eden, write_generic, write_isaaclab, write_tabero, write_ur5e


def demo(value, frames=3, of=None):
    """With `of`, a revision of that demo: it has the same joints."""
    joints = np.random.default_rng(of or value).normal(size=(9, 2))[:frames]
    return {"actions": np.full((frames, 2), float(value)), "obs/q": joints}


def values(lake):
    joined = lake["rec"].dataset()
    return joined["actions"].values[joined["frame_start"].values, 0].tolist()


def test_files_come_in_natural_order_and_demos_in_numeric_order(lake, folder):
    later = write_generic(folder / "task10" / "a.hdf5", {1: demo(4)})
    earlier = write_generic(folder / "task2" / "a.hdf5", {10: demo(3), 2: demo(2), 1: demo(1)})

    lake.ingest([later, earlier, folder], "rec")

    assert values(lake) == [1, 2, 3, 4]
    assert lake.episodes()["episode_id"].is_unique


@pytest.mark.parametrize("touch", [False, True])
def test_an_unchanged_file_adds_and_writes_nothing(lake, folder, tmp_path, touch):
    path = write_tabero(folder, videos=["agentview_rgb"])
    lake.ingest(folder)
    before = sorted((tmp_path / "root" / "lake" / "rec").rglob("*"))
    for file in folder.rglob("*") if touch else ():
        os.utime(file, (1, 1))

    report = lake.ingest(path, "rec")

    assert (report.version, set(statuses(report.files + report.demos))) == (1, {"unchanged"})
    assert sorted((tmp_path / "root" / "lake" / "rec").rglob("*")) == before


def test_a_moved_file_adds_nothing_and_is_followed(lake, folder, tmp_path):
    write_tabero(folder, videos=["agentview_rgb"])
    lake.ingest(folder)
    lake.safety(threshold_max=9, threshold_rms=9)
    before = lake.episodes()
    moved = shutil.move(folder, tmp_path / "moved")

    report = lake.ingest(moved, "rec")

    assert set(statuses(report.files + report.demos)) == {"unchanged"}
    pd.testing.assert_frame_equal(
        lake.episodes().drop(columns="source_file"), before.drop(columns="source_file")
    )
    assert_verified(lake)
    next(moved.rglob("demo_1*.mp4")).write_bytes(b"changed")
    assert [problem.episodes for problem in lake.verify(sources=True).problems] == [(1,)]


def test_a_copy_or_a_link_adds_nothing(lake, folder):
    path = write_generic(folder / "a.hdf5", [demo(1)])
    shutil.copy(path, folder / "b.hdf5")
    (folder / "c.hdf5").symlink_to(path)

    reports = [
        lake.ingest(folder),
        lake.ingest(folder / "b.hdf5", "rec"),
        lake.ingest(folder / "c.hdf5", "rec"),
    ]

    assert values(lake) == [1]
    assert [statuses(report.files) for report in reports] == [
        ["ingested", "unchanged", "skipped"],
        ["unchanged"],
        ["unchanged"],
    ]
    assert statuses(reports[1].demos) == ["unchanged"]


def test_a_copy_of_a_refused_file_is_not_called_unchanged(folder, ingest):
    def shorten(number, recorded):
        recorded.arrays["obs/eef_pos"] = recorded.arrays["obs/eef_pos"][1:]

    shutil.copy(write_isaaclab(folder / "a.hdf5", edit=shorten), folder / "b.hdf5")

    result = ingest(folder, "--json")

    assert [each["status"] for each in result.json["files"]] == ["refused", "refused"]
    assert "nothing was ingested" in result.json["error"]


@pytest.mark.parametrize("suffix", [".hdf5", ".npz"])
def test_a_resumed_file_adds_only_its_new_demos(lake, folder, suffix):
    lake.ingest(write_eden(folder / f"a{suffix}", lengths=(4, 5)), "rec")
    ids = lake.episodes()["episode_id"].tolist()

    report = lake.ingest(write_eden(folder / f"a{suffix}", lengths=(4, 5, 6)), "rec")

    assert statuses(report.demos) == ["unchanged", "unchanged", "ingested"]
    assert lake.episodes()["episode_id"].tolist()[:2] == ids
    assert_round_trip(lake, "rec")
    assert_verified(lake)


@pytest.mark.parametrize("frames", [3, 9])
def test_a_changed_demo_replaces_its_episode(lake, folder, frames):
    lake.ingest(write_generic(folder / "a.hdf5", [demo(1), demo(2), demo(3)]), "rec")
    ids, earlier = lake.episodes()["episode_id"].tolist(), lake["rec"].dataset()

    report = lake.ingest(write_generic(folder / "a.hdf5", [demo(1), demo(7, frames, of=2), demo(3)]), "rec")

    assert statuses(report.demos) == ["unchanged", "ingested", "unchanged"]
    assert (values(lake), lake.episodes()["episode_id"].tolist()) == ([1, 7, 3], ids)
    assert earlier["actions"].values[::3, 0].tolist() == [1, 2, 3]
    assert_round_trip(lake, "rec")


def test_a_change_that_keeps_size_and_time_is_seen(lake, folder):
    path = write_generic(folder / "a.hdf5", [demo(1)])
    lake.ingest(folder)
    before = path.stat()
    with editing(path) as file:
        file["data/demo_0/actions"][0, 0] = 5
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    lake.ingest(folder)

    assert values(lake) == [5]


def test_relabelling_and_new_masks_reach_the_table(lake, folder):
    path = write_generic(folder / "a.hdf5", [demo(1), demo(2)])
    lake.ingest(folder)
    with editing(path) as file:
        file["data/demo_0"].attrs["success"] = True
        file["mask/valid"] = [b"demo_1"]

    lake.ingest(folder)

    assert lake.episodes(where="success")["source_demo"].tolist() == ["demo_0"]
    assert lake.episodes(where="mask_valid")["source_demo"].tolist() == ["demo_1"]


def test_a_different_file_of_the_same_name_is_new_even_when_the_first_has_gone(lake, folder):
    first = write_generic(folder / "monday" / "a.hdf5", [demo(1)])
    lake.ingest(folder)
    first.unlink()
    write_generic(folder / "tuesday" / "a.hdf5", [demo(2)])

    lake.ingest(folder)

    assert values(lake) == [1, 2]


def test_a_file_moved_aside_for_a_new_recording_keeps_its_episodes(lake, folder):
    path = write_generic(folder / "a.hdf5", [demo(1)])
    lake.ingest(folder)
    path.rename(folder / "b.hdf5")
    write_generic(path, [demo(2)])

    lake.ingest(folder)

    assert values(lake) == [1, 2]
    assert_verified(lake)


def test_episodes_outlive_their_demos_and_files(lake, folder):
    path = write_generic(folder / "a.hdf5", [demo(1), demo(2)])
    lake.ingest(folder)
    demos = recorded_demos(lake["rec"])
    write_generic(path, {1: demo(2)})
    lake.ingest(folder)
    path.unlink()
    write_generic(folder / "b.hdf5", [{"actions": np.ones((2, 5))}])

    lake.ingest(folder)

    widened = [*demos, type(demos[0])({"actions": np.ones((2, 5))})]
    assert_round_trip(lake, "rec", widened)


def test_a_refused_demo_is_reported_again_until_it_is_mended(lake, folder, ingest):
    path = write_generic(folder / "a.hdf5", [demo(1), {"actions": np.array([b"a"])}])

    codes = [ingest(folder).exit_code, ingest(folder).exit_code]
    assert lake["rec"].version == 1
    write_generic(path, [demo(1), demo(2)])

    assert [*codes, ingest(folder).exit_code] == [1, 1, 0]
    assert values(lake) == [1, 2]


def test_a_demo_that_turns_bad_keeps_its_episode(lake, folder, ingest):
    lake.ingest(write_generic(folder / "a.hdf5", [demo(1), demo(2)]), "rec")
    write_generic(folder / "a.hdf5", [demo(1), {"actions": np.array([b"a"])}])

    assert ingest(folder).exit_code == 1
    assert values(lake) == [1, 2]


def test_an_append_writes_in_proportion_to_the_new_data(lake, folder, tmp_path):
    def stored():
        return {
            path.stat().st_ino: path.stat().st_size
            for path in (tmp_path / "root").rglob("*")
            if path.is_file()
        }

    rng = np.random.default_rng(0)
    lake.ingest(write_generic(folder / "a.hdf5", [{"actions": rng.normal(size=(50_000, 8))}] * 4), "rec")
    before = stored()
    lake.ingest(write_generic(folder / "b.hdf5", [{"actions": rng.normal(size=(10, 8))}]), "rec")

    written = sum(size for inode, size in stored().items() if inode not in before)
    assert written < 0.05 * sum(before.values())
    assert_verified(lake)


def test_results_are_never_shown_for_episodes_that_they_did_not_see(lake, folder):
    lake.ingest(write_tabero(folder, peaks=(0.5, 0.5)), "rec")
    lake.safety(threshold_max=9, threshold_rms=1)
    assert not lake.build_graph().stale

    lake.ingest(write_tabero(folder, lengths=(7, 11, 5), peaks=(0.5, 3.0, 0.5)), "rec")

    assert lake.episodes()["safe"].tolist() == [True, pd.NA, pd.NA]
    assert lake.episodes(where="safe")["episode_index"].tolist() == [0]
    assert catalog(lake)["rec.safety"].read()["safe"].isna().tolist() == [False, True, True]
    assert lake.graph().stale


def test_a_rate_and_a_task_fill_in_only_what_is_not_recorded_and_are_remembered(lake, folder):
    write_isaaclab(folder / "a.hdf5", lengths=(4,))
    write_ur5e(folder, lengths=(4,), language="its own", fps=10)
    write_tabero(folder, lengths=(4,), language="its own")
    lake.ingest(folder)
    assert lake.episodes()[["fps", "language"]].isna().to_numpy().tolist()[0] == [True, True]

    with pytest.warns(LakeWarning, match="fills in only what is not recorded"):
        lake.ingest(folder, fps=30, task="stack")
    write_isaaclab(folder / "a.hdf5", lengths=(4, 5))
    lake.ingest(folder)

    assert lake.episodes()["fps"].tolist() == [30, 10, 30, 30]
    assert lake.episodes()["language"].tolist() == ["stack", "its own", "its own", "stack"]


def test_source_overrides_detection_and_is_remembered(lake, folder):
    lake.ingest(write_isaaclab(folder / "a.hdf5", lengths=(4,)), "rec")
    lake.ingest(folder, source="generic")
    lake.ingest(write_isaaclab(folder / "a.hdf5", lengths=(4, 5)), "rec")

    assert lake.episodes()["source_format"].tolist() == ["generic"] * 2
    assert lake.episodes()["action_kind"].tolist() == ["unknown"] * 2


@pytest.mark.parametrize("recorder", ["the same", "another"])
def test_episodes_that_a_rewritten_file_lacks_keep_its_old_attributes(lake, folder, recorder):
    path = write_isaaclab(folder / "a.hdf5", lengths=(4, 5))
    original = path.read_bytes()
    lake.ingest(folder)
    before, attrs = lake.episodes().iloc[1], lake["rec"].attrs(1)
    if recorder == "another":
        write_generic(path, [demo(1, 4)], data_attrs={"env_args": '{"env_name": "Lift", "type": 1}'})
    else:
        write_isaaclab(path, lengths=(4,), version=3, control="IK-Abs", seed=1)

    lake.ingest(folder, replace=True)
    lake.gc(older_than=0)

    assert lake.episodes().iloc[1][before.index].equals(before)
    assert lake["rec"].attrs(1)["/data"] == attrs["/data"] != lake["rec"].attrs(0)["/data"]
    assert [(each.severity, each.episodes) for each in lake.verify(sources=True).problems] == [
        ("warning", (1,))
    ]
    path.write_bytes(original)
    lake.ingest(folder, replace=True, restore=True)
    assert lake.episodes()["episode_id"][1] == before["episode_id"]
    assert lake.verify(sources=True).ok


def test_a_demo_that_turns_bad_keeps_the_attributes_of_its_file(lake, folder, ingest):
    write_generic(folder / "a.hdf5", [demo(1), demo(2)], data_attrs={"day": 1})
    ingest(folder)
    write_generic(folder / "a.hdf5", [demo(1), {"actions": np.array([b"a"])}], data_attrs={"day": 2})

    ingest(folder)

    assert [lake["rec"].attrs(index)["/data"]["day"] for index in (0, 1)] == [2, 1]


@pytest.mark.parametrize(
    ("backup", "seen_before"), [("a_backup.hdf5", True), ("a_backup.hdf5", False), ("a copy.hdf5", True)]
)
def test_a_file_that_grows_beside_its_backup_adds_only_its_new_demo(lake, folder, backup, seen_before):
    path = write_generic(folder / "a.hdf5", [demo(1), demo(2)])
    shutil.copy(path, folder / backup)
    lake.ingest(folder if seen_before else path, "rec")
    with editing(path) as file:
        for name, array in demo(3).items():
            file[f"data/demo_2/{name}"] = array

    reports = [lake.ingest(folder), lake.ingest(folder), lake.ingest(folder / backup, "rec")]

    assert values(lake) == [1, 2, 3]
    assert [report.version for report in reports] == [2, 2, 2]
    assert statuses(reports[2].files) == ["unchanged"]
    assert_verified(lake)


def test_the_backup_of_a_file_whose_demos_were_replaced_since_is_new(lake, folder, tmp_path):
    lake.ingest(path := write_generic(folder / "a.hdf5", [demo(1)]), "rec")
    shutil.copy(path, tmp_path / "backup.hdf5")
    for demos in ([demo(1), demo(2)], [demo(7, of=1), demo(2)]):
        lake.ingest(write_generic(path, demos), "rec")

    lake.ingest(tmp_path / "backup.hdf5", "rec")

    assert values(lake) == [7, 2, 1]


@pytest.mark.parametrize(("overwrite", "status"), [(shutil.copy, "skipped"), (shutil.move, "unchanged")])
@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_a_file_overwritten_with_another_ingested_one_is_reported(lake, folder, overwrite, status):
    first, second = (write_generic(folder / f"{n}.hdf5", [demo(n)]) for n in (1, 2))
    lake.ingest(folder)
    overwrite(second, first)

    report = lake.ingest(first, "rec")

    assert re.search("2.hdf5.*the recording that was at this path is gone", report.files[0].reason)
    assert (statuses(report.files), values(lake)) == ([status], [1, 2])


def test_a_changed_rate_or_task_is_reported(lake, folder):
    lake.ingest(write_isaaclab(folder / "a.hdf5", lengths=(4,)), "rec", fps=20)

    changed, again = lake.ingest(folder, fps=10, task="stack"), lake.ingest(folder, fps=10)

    assert statuses(changed.files + changed.demos) == ["ingested"] * 2
    assert "fps from 20.0 to 10.0" in changed.demos[0].reason
    assert "language from None to 'stack'" in changed.demos[0].reason
    assert statuses(again.files + again.demos) == ["unchanged"] * 2


def test_changed_attributes_of_a_file_are_reported(lake, folder):
    lake.ingest(path := write_generic(folder / "a.hdf5", [demo(1)]), "rec")
    with editing(path) as file:
        file["data"].attrs["operator"] = "kim"

    assert statuses(lake.ingest(folder).files) == ["ingested"]


def test_a_touched_file_and_a_copy_are_hashed_once(lake, folder, monkeypatch):
    lake.ingest(path := write_generic(folder / "a.hdf5", [demo(1)]), "rec")
    shutil.copy(path, folder / "b.hdf5")
    os.utime(path, (1, 1))
    hashed, digest_file = [], scan.digest_file
    monkeypatch.setattr(scan, "digest_file", lambda file: hashed.append(file) or digest_file(file))

    counts = [(lake.ingest(folder).version, len(hashed)) for _ in range(2)]

    assert counts == [(1, 2), (1, 2)]
    with editing(path) as file:
        file["data/demo_0/actions"][0, 0] = 5
    (folder / "b.hdf5").unlink()
    lake.ingest(folder)
    assert values(lake) == [5]


def test_a_rate_given_for_a_mere_copy_is_refused(lake, folder):
    lake.ingest(path := write_isaaclab(folder / "a.hdf5", lengths=(4,)), "rec")

    with pytest.raises(LakeError, match=r"same content as .*a\.hdf5, so --fps would be lost"):
        lake.ingest(shutil.copy(path, folder / "b.hdf5"), "rec", fps=10)
