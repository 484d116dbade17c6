"""A format 1 lake: reading leaves it be, and its first write upgrades it."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import intake
import numpy as np
import pytest

from tabero_lake import Lake, LakeWarning
from tests.resilience.scenarios import run_with_fault
from tests.store.small import files, recording, values

RELEASE = "8015a6f"  # the last commit that wrote format 1
FROZEN = Path(__file__).with_name("format_1")


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(FROZEN, tmp_path / "root")


def format_of(root):
    return intake.open_catalog(str(root / "catalog.yaml")).metadata["tabero_lake"]["format_version"]


def everything(root):
    """Every value of every version, result and graph of the frozen lake, as text."""
    lake, found = Lake(root, workers=1), {}
    for name in ("odd", "soft"):
        for version in lake.versions(name):
            collection = lake.collection(name, version=version["number"])
            dataset = collection.dataset().drop_vars(["collection", "episode_id"], errors="ignore")
            arrays = {key: np.asarray(each).tolist() for key, each in dataset.variables.items()}
            found[name, version["id"]] = repr((version, collection.episodes().to_dict("list"), arrays))
    graph = lake.graph()
    edges = intake.open_catalog(str(root / "catalog.yaml"))["graph.edges"].read()
    return found | {"graph": repr((graph.summary, {key: edges[key].values.tolist() for key in edges}))}


def test_reading_changes_no_file(root, tmp_path, cli):
    before = files(root)
    everything(root)
    for command in (
        ["ls"],
        ["episodes"],
        ["verify"],
        ["gc", "--dry-run"],
        ["report", "--out", tmp_path / "r.html"],
    ):
        assert cli(*command, "--root", root).exit_code == 0
    assert files(root) == before


def test_the_first_write_upgrades_in_one_commit_says_so_and_changes_no_value(root, tmp_path):
    lake, before, earlier = Lake(root, workers=1), everything(root), files(root)
    commit = lake._repository.log.state().commit
    with pytest.warns(LakeWarning, match="upgraded from format 1 to 3"):
        lake.ingest(recording(tmp_path, 1), "new")

    assert (format_of(root), lake._repository.log.state().commit) == (3, commit + 1)
    assert not any(lake._repository.view().snapshot(name).is_outdated for name in lake)
    data = {path: content for path, content in earlier.items() if "_commits" not in path and "lake/" in path}
    assert data.items() <= files(root).items()
    with warnings.catch_warnings(record=True, action="always") as later:
        lake.gc(keep=9)
        lake.remove("new")
    assert not [each for each in later if "upgraded" in str(each.message)]
    assert (everything(root), lake.verify().problems) == (before, ())


def killed(frozen, root, *command):
    """The lake after a kill at every third step of a command, each time from the start."""
    multiprocessing.set_forkserver_preload(["tests.resilience.scenarios", "tabero_lake.curation.annotating"])
    for step in range(0, 300, 3):
        shutil.rmtree(root)
        shutil.copytree(frozen, root)
        job = ([*command, "--root", str(root)], root, "SIGKILL", step, root.with_name("log"))
        process = multiprocessing.get_context("forkserver").Process(target=run_with_fault, args=job)
        process.start()
        process.join(120)
        if process.exitcode != -signal.SIGKILL:
            break
        yield Lake(root, workers=1)
    assert process.exitcode == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_a_kill_at_any_step_of_the_upgrade_spoils_nothing(root):
    before, formats = everything(root), []
    for lake in killed(FROZEN, root, "rm", "graph", "--graph", "--yes"):
        formats.append(format_of(root))
        assert bool(lake._repository.log.state().graphs) == (formats[-1] == 1)
        lake.gc(keep=9)
        assert lake.verify().problems == ()
        if formats[-1] == 1:
            assert everything(root) == before
    assert (formats[0], formats[-1]) == (1, 3)


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Starts Python with the earlier release in place of this one."""
    folder = tmp_path_factory.mktemp("released")
    archive = [
        "git",
        "-C",
        Path(__file__).parents[2],
        "archive",
        "-o",
        folder / "old.tar",
        RELEASE,
        "tabero_lake",
    ]
    if not shutil.which("git") or subprocess.run(archive, capture_output=True).returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    subprocess.run(["tar", "-xf", "old.tar"], cwd=folder, check=True)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    environment = os.environ | {"PYTHONPATH": str(folder)}
    return lambda *arguments: subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=folder, env=environment, text=True, **pipes
    )


OVERTAKEN = """
import sys
from tabero_lake import Lake, LakeError
from tabero_lake.location import Location
swap, lake = Location.swap, Lake(sys.argv[1], workers=1)
def late(*arguments):
    print("written", flush=True)
    input()
    return swap(*arguments)
Location.swap = late
for work in (lambda: lake.ingest(sys.argv[2], "odd"), lake.episodes, lake.gc, lake.rebuild_catalog):
    try:
        work()
    except LakeError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
def test_the_earlier_release_refuses_it_and_its_running_job_cannot_spoil_it(root, tmp_path, released):
    lake, before = Lake(root, workers=1), everything(root)
    with released("-c", OVERTAKEN, root, recording(tmp_path, 7)) as old:
        assert old.stdout.readline() == "written\n"
        lake.ingest(recording(tmp_path, 1), "new")
        lake.gc(keep=9)
        refusals = old.communicate("\n")[0].splitlines()
    assert ["has format version 3" in line and "upgrade tabero-lake" in line for line in refusals] == [
        True
    ] * 4

    lake.gc(keep=9)
    assert (everything(root), values(lake.select("new")), lake.verify().problems) == (before, [1], ())

    for number in range(3):
        lake.annotate("new", round=number)
    shutil.copy(FROZEN / "catalog.yaml", root)
    with released("-m", "tabero_lake", "gc", "--root", root) as old:
        assert "is older than the lake" in old.communicate()[1]
