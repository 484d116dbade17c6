"""Several writers at once, on disk and on S3."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import intake
import pytest

from tabero_lake import Lake, LakeWarning
from tabero_lake.errors import Conflict
from tabero_lake.ingest import job as ingest_job
from tabero_lake.runtime.location import locate
from tabero_lake.store.commits import CommitLog
from tabero_lake.store.state import GraphState
from tests.recorders import write_tabero
from tests.resilience.scenarios import few_fields


@pytest.fixture
def files(tmp_path):
    return [write_tabero(tmp_path / "in", task=task, seed=task, edit=few_fields) for task in range(4)]


@pytest.fixture
def overtaken_by(any_root, monkeypatch):
    """Lets a rival run from start to end between our reading the catalog and replacing it."""

    def arrange(rival):
        kind = type(locate(any_root))
        swap = kind.swap

        def late_swap(*arguments):
            monkeypatch.setattr(kind, "swap", swap)
            rival()
            return swap(*arguments)

        monkeypatch.setattr(kind, "swap", late_swap)

    return arrange


def tasks(lake):
    table = intake.open_catalog(f"{lake.root}/catalog.yaml")["episodes"].read()
    assert len(table) == len(lake.episodes())
    return {name: sorted(set(rows)) for name, rows in table.groupby("collection")["task_id"]}


def test_writers_of_different_collections_both_land(any_root, files, overtaken_by):
    lake = Lake(any_root, workers=1)
    overtaken_by(lambda: lake.ingest(files[1], "b"))
    lake.ingest(files[0], "a")
    assert (tasks(lake), lake.verify().problems) == ({"a": [0], "b": [1]}, ())


@pytest.mark.parametrize("exists", [False, True])
def test_the_second_writer_of_one_collection_is_refused_and_can_run_again(
    any_root, files, overtaken_by, exists
):
    lake = Lake(any_root, workers=1)
    if exists:
        lake.ingest(files[2], "a")
    overtaken_by(lambda: lake.ingest(files[1], "a"))
    with pytest.raises(Conflict, match=r"another writer changed collection 'a'.*run the command again"):
        lake.ingest(files[0], "a")
    assert tasks(lake) == {"a": [1, 2] if exists else [1]}
    left = [path for path in lake.gc(keep=9, dry_run=True).paths if path.startswith("lake/a/")]
    assert locate(any_root).bytes_held_by(left) == 0
    lake.ingest(files[0], "a")
    assert (tasks(lake), lake.verify(sources=True).problems) == ({"a": [0, 1, 2] if exists else [0, 1]}, ())


@pytest.mark.parametrize("last", ["safety", "append"])
def test_safety_and_an_append_both_land_and_unseen_episodes_stay_unknown(any_root, files, overtaken_by, last):
    lake = Lake(any_root, workers=1)
    lake.ingest(files[0], "a")
    jobs = {
        "safety": lambda: lake.safety(threshold_max=99, threshold_rms=99),
        "append": lambda: lake.ingest(files[1], "a"),
    }
    overtaken = jobs.pop(last)
    overtaken_by(*jobs.values())
    overtaken()
    assert lake.episodes()["safe"].isna().tolist() == [False, False, True, True]


def test_gc_just_before_a_commit_takes_nothing_from_the_job(any_root, files, overtaken_by):
    lake = Lake(any_root, workers=1)
    lake.ingest(files[0], "a")
    lake.ingest(files[1], "a")
    overtaken_by(lambda: lake.gc(older_than=0))
    lake.ingest(files[2], "a")
    assert ([version["number"] for version in lake.versions("a")], lake.verify(sources=True).problems) == (
        [2, 3],
        (),
    )


def test_no_commit_of_many_racing_ones_is_lost(any_root):
    log = CommitLog(locate(any_root))

    def commit(number):
        log.commit(lambda state: state.graphs.update({f"g{number}": GraphState("id", {}, {})}))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(commit, range(24)))
    assert (log.state().commit, len(log.state().graphs)) == (24, 24)


@pytest.mark.slow
def test_racing_processes_land_or_are_refused_clearly(any_root, files):
    names = ["a", "a", "b", "c"]
    command = [sys.executable, "-m", "tabero_lake", "ingest", "--root", any_root, "--workers", "1"]
    racers = [
        subprocess.Popen(
            [*command, file, "--name", name], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        for file, name in zip(files, names, strict=True)
    ]
    landed = {}
    for task, (name, racer) in enumerate(zip(names, racers, strict=True)):
        message = racer.communicate()[1]
        if racer.returncode:
            assert "another writer changed collection 'a'" in message
        else:
            landed.setdefault(name, []).append(task)
    assert (tasks(Lake(any_root)), sorted(landed)) == (landed, ["a", "b", "c"])


@pytest.mark.parametrize("change", ["rewritten", "deleted"])
def test_a_source_that_changes_during_ingest_is_refused_and_the_others_land(
    tmp_path, files, monkeypatch, change
):
    write_arrays = ingest_job.write_arrays

    def after_the_scan(*arguments, **options):
        monkeypatch.undo()
        files[1].unlink()
        if change == "rewritten":
            write_tabero(tmp_path / "in", task=1, seed=99, edit=few_fields)
        return write_arrays(*arguments, **options)

    monkeypatch.setattr(ingest_job, "write_arrays", after_the_scan)
    lake = Lake(tmp_path / "root", workers=1)
    with pytest.warns(LakeWarning, match="task1.*changed while it was being ingested"):
        lake.ingest(files, "a")
    assert (tasks(lake), lake.verify(sources=True).problems) == ({"a": [0, 2, 3]}, ())


def test_a_slow_safety_job_does_not_erase_the_results_of_newer_episodes(any_root, files, overtaken_by):
    lake = Lake(any_root, workers=1)
    lake.ingest(files[0], "a")
    overtaken_by(lambda: (lake.ingest(files[1], "a"), lake.safety(threshold_max=99, threshold_rms=99)))
    with pytest.raises(Conflict, match="results for newer episodes"):
        lake.safety(threshold_max=0, threshold_rms=0)
    assert lake.episodes()["safe"].tolist() == [True] * 4
