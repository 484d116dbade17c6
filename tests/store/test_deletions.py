"""Nothing is deleted unless it is proved that nothing refers to it."""

import errno
import json
import os
import shutil
import subprocess
import warnings

import intake
import psutil
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tabero_lake import Lake, LakeError, LakeWarning
from tabero_lake.errors import Conflict
from tabero_lake.runtime import location
from tabero_lake.runtime.location import Location
from tabero_lake.store import commits, leases
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import State, new_job_id
from tests.store.small import files, recording, values


@pytest.fixture
def lake(tmp_path, root):
    lake = Lake(root, workers=1)
    lake.ingest(recording(tmp_path, 1), "a")
    lake.ingest(recording(tmp_path, 2), "a")
    return lake


def copy_over(source, target):
    shutil.copytree(source, target, dirs_exist_ok=True)
    return Lake(target, workers=1)


@pytest.mark.parametrize("local_commits", [0, 1, 4])
def test_a_root_copied_over_another_stops_all_work_and_loses_neither_side(
    lake, root, tmp_path, local_commits
):
    local = copy_over(root, tmp_path / "local")
    lake.ingest(recording(tmp_path, 3), "colleague")
    for number in range(local_commits):
        local.annotate("a", round=number)
    copy_over(tmp_path / "local", root)

    for work in (lake.gc, lake.episodes):
        with pytest.raises(LakeError, match="is a fork.*000000003-" if local_commits else "is older"):
            work()
    with warnings.catch_warnings(action="ignore"):
        lake.rebuild_catalog()
    lake.gc(older_than=0)

    assert (values(lake.select()), lake.verify().problems) == ([1, 2, 3], ())
    assert len(intake.open_catalog(str(root / "catalog.yaml"))["episodes"].read()) == 3
    if local_commits:
        assert list(lake.episodes("a")["round"]) == [local_commits - 1] * 2


def test_where_both_sides_changed_a_collection_the_fork_stays_readable_until_it_is_deleted(
    lake, root, tmp_path
):
    local = copy_over(root, tmp_path / "local")
    lake.ingest(recording(tmp_path, 3), "a")
    local.ingest(recording(tmp_path, 4), "a")
    copy_over(tmp_path / "local", root)
    with pytest.warns(LakeWarning, match="its a differ"):
        lake.rebuild_catalog()
    lake.gc(older_than=0)

    (fork,) = root.glob("catalog.fork-*")
    assert intake.open_catalog(str(fork))["a"].read()["actions"][::3, 0].values.tolist() == [1, 2, 3]
    fork.unlink()
    assert lake.gc(older_than=0).bytes > 0
    assert (values(lake.select()), lake.verify().problems) == ([1, 2, 4], ())


def test_a_mirror_that_is_topped_up_is_no_fork(lake, root, tmp_path):
    for number in range(3):
        lake.annotate("a", round=number)
        mirror = copy_over(root, tmp_path / "mirror")
    mirror.gc(older_than=0)
    assert list(mirror.episodes()["round"]) == [2, 2]


def test_a_fork_too_old_for_the_lineage_still_stops_gc(lake, root, tmp_path, monkeypatch):
    monkeypatch.setattr(commits, "_LINEAGE", 3)
    local = copy_over(root, tmp_path / "local")
    lake.ingest(recording(tmp_path, 3), "colleague")
    for _ in range(6):
        local._repository.log.commit(lambda state: None)
    copy_over(tmp_path / "local", root)
    with pytest.raises(LakeError, match="is a fork"):
        lake.gc(older_than=0)


def test_what_a_damaged_commit_published_is_not_taken_for_garbage(lake, root):
    (root / "catalog.yaml").unlink()
    max((root / "lake/_commits").iterdir()).write_text("")
    with pytest.warns(LakeWarning, match="commit 1 is restored"):
        lake.rebuild_catalog()
    with pytest.raises(LakeError, match="is a damaged commit"):
        lake.gc(older_than=0)
    assert len(list(root.glob("lake/a/*/manifest.json"))) == 2


def test_no_new_lake_starts_over_the_data_of_one_that_lost_its_catalog(lake, root, tmp_path):
    (root / "catalog.yaml").unlink()
    shutil.rmtree(root / "lake/_commits")
    with pytest.raises(LakeError, match="the catalog and its copies are gone"):
        lake.ingest(recording(tmp_path, 3), "b")


def test_a_first_commit_that_failed_does_not_pass_for_a_lost_catalog(root, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    lake = Lake(root, workers=1)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Location, "swap", full)
        lake.ingest(recording(tmp_path, 1), "a")
    lake.ingest(recording(tmp_path, 1), "a")
    assert lake.gc(older_than=0).bytes > 0
    assert (values(lake.select()), list((root / "lake/_jobs").iterdir())) == ([1], [])


def test_an_s3_path_is_never_a_pattern(monkeypatch):
    pytest.importorskip("botocore")

    class Bucket(MemoryFileSystem):
        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("s3://"))

    bucket = Bucket(skip_instance_cache=True)
    bucket.store = {}
    monkeypatch.setattr(location, "s3_filesystem", lambda *_: bucket)
    for key in ("run[12]/x/1", "run[12]/xy", "run1/x/1", "run2/x/1"):
        bucket.pipe_file(f"b/{key}", b"1")
    (location.locate("s3://b/run[12]") / "x").remove()
    assert bucket.find("b") == ["/b/run1/x/1", "/b/run2/x/1", "/b/run[12]/xy"]


@pytest.mark.parametrize("rival", ["gc", "rm"])
@pytest.mark.parametrize(
    "moment", [(Snapshot, "paths_in_use"), (Location, "bytes_held_by"), (os, "rmdir")], ids=lambda at: at[1]
)
@pytest.mark.filterwarnings("error::tabero_lake.LakeWarning")
def test_gc_succeeds_while_another_deletes_the_same_files(lake, tmp_path, monkeypatch, rival, moment):
    lake.ingest(recording(tmp_path, 3), "a")
    original = getattr(*moment)

    def overtaken(*arguments, **options):
        monkeypatch.undo()
        lake.gc(older_than=0) if rival == "gc" else lake.remove("a")
        return original(*arguments, **options)

    monkeypatch.setattr(*moment, overtaken)
    lake.gc(keep=2)
    lake.gc(older_than=0)
    assert lake.gc(older_than=0).paths == ()
    assert (values(lake.select()), lake.verify().ok) == ([1, 2, 3], True) if rival == "gc" else not list(lake)


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    command = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    yield folder
    subprocess.run(["umount", folder], check=True)


@pytest.mark.parametrize("command", [["gc", "--older-than", "0"], ["rm", "a", "--yes"]])
def test_a_full_disk_can_be_freed(small_disk, tmp_path, cli, command):
    lake = Lake(small_disk / "root", workers=1)
    for value, name in enumerate("baa"):
        lake.ingest(recording(tmp_path, value), name)
    lake.gc(keep=2)
    with pytest.raises(OSError, match="No space left"):
        (small_disk / "filler").write_bytes(bytes(2**21))

    ran = cli(*command, "--root", lake.root)

    assert ran.exit_code == 0, ran.stderr
    assert shutil.disk_usage(small_disk).free > 0
    assert values(lake.select()) == ([0, 1, 2] if command[0] == "gc" else [0])
    assert len(intake.open_catalog(f"{lake.root}/catalog.yaml")["episodes"].read()) == len(lake.select())
    assert lake.verify().problems == ()


def test_a_job_keeps_gc_from_the_older_version_that_it_was_given(lake):
    first = lake.collection("a", version=1).select()

    def collects_midway(episode):
        lake.gc(older_than=0)
        return episode["actions"][0, 0]

    assert list(first.map(collects_midway)["collects_midway"]) == [1]
    assert any("data.zarr" in path for path in lake.gc(older_than=0).paths)


def test_a_freeze_waits_for_a_gc_that_may_be_freeing_what_it_selected(lake, root, monkeypatch):
    lake.annotate("a", keep=True)
    selection = lake.select("a")
    lake.annotate("a", keep=False)
    collector = leases.Lease(Location(root), new_job_id(), collects=True)
    collector.hold(State())
    with monkeypatch.context() as patch, pytest.raises(Conflict, match="gc is still running"):
        patch.setattr(leases, "PATIENCE_SECONDS", 0)
        selection.freeze("v1")

    monkeypatch.setattr(leases.time, "sleep", lambda _: collector.release())
    selection.freeze("v1")
    lake.gc(older_than=0)
    assert (list(lake.episodes("v1")["keep"]), lake.verify().problems) == ([True, True], ())


@pytest.mark.parametrize("hidden", [psutil.NoSuchProcess, psutil.AccessDenied])
def test_a_job_whose_process_is_hidden_is_not_taken_for_dead(lake, monkeypatch, hidden):
    def of_another_user(*_):
        raise PermissionError

    def unlisted(pid):
        raise hidden(pid)

    with lake._repository.job() as job:
        (work := job.graph_folder("g") / "half").write(b"x")
        monkeypatch.setattr(os, "kill", of_another_user)
        monkeypatch.setattr(psutil, "Process", unlisted)
        lake.gc(older_than=0)
        assert work.exists()


def test_only_a_process_of_this_very_machine_counts_as_gone(lake, root):
    with subprocess.Popen(["true"]) as ended:
        pass
    with lake._repository.job() as job:
        (work := job.graph_folder("g") / "half").write(b"x")
        (file,) = (root / "lake/_jobs").iterdir()
        lease = json.loads(file.read_text()) | {"pid": ended.pid}
        file.write_text(json.dumps(lease | {"machine": lease["machine"].split()[0] + " another boot"}))
        lake.gc(older_than=0)
        assert work.exists()
        file.write_text(json.dumps(lease))
        lake.gc(older_than=0)
        assert not work.exists()


def test_rm_takes_a_set_and_a_run_by_name(lake, root, cli):
    from tabero_lake.store.episode_table import write_table
    from tabero_lake.store.state import RUNS

    lake.select("a").freeze("v1")
    for name in ("a", "baseline"):
        with lake._repository.job() as job:
            job.own(f"{RUNS}/{name}")
            entry = write_table(job.root / "lake" / RUNS / name, f"{job.id}/t.parquet", lake.episodes())
            job.commit(lambda state, run={name: entry}: state.runs.update(run))

    def remove(name):
        ran = cli("rm", name, "--yes", "--root", root)
        return (ran.stdout + ran.stderr).strip()

    assert "the frozen set 'v1' needs 'a'" in remove("a")
    assert [remove(name) for name in ("v1", "baseline", "a.rollouts")] == [
        "Deleted set v1 (2 episodes)",
        "Deleted run baseline",
        "Deleted run a",
    ]
    assert (files(root / "lake/_sets"), files(root / "lake/_runs"), values(lake.select())) == ({}, {}, [1, 2])


def test_keep_frees_the_older_versions_of_that_collection_alone(lake, root, tmp_path):
    for value in range(3, 7):
        lake.ingest(recording(tmp_path, value), "big", keep=2 if value == 6 else None)
    assert [[each["number"] for each in lake.versions(name)] for name in ("a", "big")] == [[1, 2], [3, 4]]
    assert (len(list(root.glob("lake/big/*/manifest.json"))), lake.verify().problems) == (2, ())
    with pytest.raises(LakeError, match="keep must be 1 or more"):
        lake.gc(keep=0)
