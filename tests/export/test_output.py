"""An export appears whole or not at all, replaces only its own kind, and is the same on any workers."""

import errno
import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import pytest

from tabero_lake import Lake
from tabero_lake.episodes import spills
from tabero_lake.errors import Conflict, LakeError, UsageError
from tabero_lake.export import plan, staging
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import locate
from tests.export.reading import digest, files_of


@pytest.fixture(params=["lerobot", "rlds"])
def kind(request):
    return request.param


@pytest.fixture
def export(kind, lake, out):
    return lambda on=lake, **options: getattr(on, f"export_{kind}")("tabero", out, **options)


@pytest.fixture
def owned(kind, out):
    return out if kind == "lerobot" else out / "tabero"


def test_an_empty_folder_is_used_and_an_export_needs_force(export, owned):
    owned.mkdir(parents=True)
    export(cameras=False)
    first = files_of(owned)
    with pytest.raises(LakeError, match="--force"):
        export()
    assert files_of(owned) == first
    export(force=True)
    export(force=True, cameras=False)
    assert files_of(owned) == first
    assert list(owned.parent.iterdir()) == [owned]


def test_force_never_replaces_other_files(export, owned):
    owned.mkdir(parents=True)
    (owned / "thesis.tex").write_text("mine")
    with pytest.raises(LakeError, match="something other than"):
        export(force=True)
    (owned / "thesis.tex").unlink()
    export()
    (owned / "checkpoints").mkdir()
    with pytest.raises(LakeError, match="holds checkpoints beside"):
        export(force=True)


def test_force_does_not_replace_the_other_format(lake, out):
    lake.export_rlds("eden", out)
    with pytest.raises(LakeError, match="something other than a LeRobot dataset"):
        lake.export_lerobot("eden", out / "eden", force=True)


def test_rlds_datasets_share_a_folder_and_lose_stale_statistics(lake, out):
    lake.export_rlds("eden", out)
    other = files_of(out / "eden")
    cached = lake.export_rlds("ur5e", out).path / "dataset_statistics_abc.json"
    cached.write_text("{}")
    lake.export_rlds("ur5e", out, force=True)
    assert not cached.exists()
    assert files_of(out / "eden") == other


def test_places_that_cannot_hold_an_export(lake, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(LakeError, match="is a file"):
        lake.export_lerobot("eden", tmp_path / "file/out", force=True)
    with pytest.raises(UsageError, match="not a URL"):
        lake.export_lerobot("eden", "gs://bucket/out")
    with pytest.raises(UsageError, match="inside the lake"):
        lake.export_lerobot("eden", Path(lake.root, "lake/out"))
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with pytest.raises(LakeError, match="working folder"):
        lake.export_lerobot("eden", ".")


def test_a_linked_folder_with_an_unusual_name(lake, tmp_path):
    (tmp_path / "数据 {0} [a]").mkdir()
    (tmp_path / "link").symlink_to("数据 {0} [a]")
    lake.export_lerobot("tabero", tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "数据 {0} [a]/meta/info.json").exists()


@pytest.mark.parametrize(
    ("fault", "raised", "message"),
    [
        (OSError(errno.ENOSPC, "full"), LakeError, "No space left.*unchanged"),
        (KeyboardInterrupt(), KeyboardInterrupt, None),
    ],
)
def test_a_full_disk_or_ctrl_c_keeps_the_old_export(export, owned, monkeypatch, fault, raised, message):
    def fail(*args, **options):
        raise fault

    export(cameras=False)
    old = files_of(owned.parent)
    monkeypatch.setattr(Path, "write_text", fail)
    with pytest.raises(raised, match=message):
        export(force=True)
    assert files_of(owned.parent) == old


def test_a_second_export_to_the_same_folder_is_refused(export, owned):
    with staging.staged(
        Runner(1), locate(owned), staging.Kind("a test", "marker", frozenset()), False, "job"
    ) as stage:
        stage.write_text("marker", "first")
        with pytest.raises(Conflict, match="another export"):
            export()
    assert files_of(owned) == {Path("marker"): digest(b"first")}


def test_replacing_on_a_disk_that_cannot_swap_folders(export, owned, monkeypatch):
    monkeypatch.setattr(staging, "_exchange", lambda *_: False)
    export(cameras=False)
    old = files_of(owned)
    # What a kill between the two renames leaves.
    work = owned.with_name(f".{owned.name}.partial")
    work.mkdir()
    owned.rename(work / "displaced")
    with pytest.raises(LakeError, match="--force"):
        export()
    assert files_of(owned) == old
    export(force=True)
    assert files_of(owned) != old
    assert list(owned.parent.iterdir()) == [owned]


def test_tasks_may_run_twice_and_in_any_order(export, owned, lake, monkeypatch):
    def run_twice(function, items, label=""):
        items = list(items)
        for item in reversed(items):
            function(item)
        return [function(item) for item in items]

    monkeypatch.setattr(plan, "FILE_BYTES", 1)
    export()
    once = files_of(owned)
    monkeypatch.setattr(lake._runner, "map", run_twice)
    export(force=True)
    assert files_of(owned) == once


@pytest.mark.slow
def test_the_number_of_workers_changes_no_byte(export, owned, lake, monkeypatch):
    monkeypatch.setattr(plan, "FILE_BYTES", 1)
    export(image_size=32)
    alone = files_of(owned)
    export(on=Lake(lake.root, workers=2), image_size=32, force=True)
    assert files_of(owned) == alone


@pytest.mark.slow
def test_a_worker_killed_while_it_writes_changes_no_byte(export, owned, lake, tmp_path, monkeypatch):
    def die_once_in(function, item):
        def add(spiller, values):
            if not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            original(spiller, values)

        original = spills.Spiller.add
        with mock.patch.object(spills.Spiller, "add", add):
            return function(item)

    monkeypatch.setattr(plan, "FILE_BYTES", 1)
    export()
    undisturbed = files_of(owned)
    shaky = Lake(lake.root, workers=2)
    run = shaky._runner.map
    shaky._runner.map = lambda function, items, label="": run(partial(die_once_in, function), items, label)
    export(on=shaky, force=True)
    assert (tmp_path / "died").exists()
    assert files_of(owned) == undisturbed


# An export that kills itself in the given phase.
KILLER = """
import os, signal, sys, warnings
from tabero_lake import Lake
from tabero_lake.episodes import spills
from tabero_lake.export import plan, staging

kind, root, out, phase = sys.argv[1:]
owner, name, after = {
    "checking": (plan, "_first", True),
    "writing": (spills.Spiller, "add", True),
    "statistics": (spills, "_describe_block", True),
    "complete": (staging, "_publish", False),
    "published": (staging, "_publish", True),
}[phase]
original = getattr(owner, name)

def die(*args):
    if after:
        original(*args)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(owner, name, die)
getattr(Lake(root, workers=1), "export_" + kind)("tabero", out, force=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["checking", "writing", "statistics", "complete", "published"])
def test_sigkill_leaves_the_old_export_or_the_new(export, kind, lake, out, owned, phase):
    export()
    new = files_of(owned)
    export(cameras=False, force=True)
    old = files_of(owned)
    killed = subprocess.run([sys.executable, "-c", KILLER, kind, lake.root, out, phase], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr.decode()
    assert files_of(owned) == (new if phase == "published" else old)
    assert list(owned.parent.iterdir()) != [owned]
    export(force=True)
    assert files_of(owned) == new
    assert list(owned.parent.iterdir()) == [owned]
