"""Jobs that are killed, interrupted or starved of disk at each phase."""

import multiprocessing
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

from tabero_lake import Lake
from tests.resilience import scenarios

pytestmark = pytest.mark.slow


@dataclass
class Case:
    job: str
    folder: Path
    old: dict
    new: dict | None = None
    events: list | None = None

    def run(self, fault, step):
        """On a fresh copy of the lake. Returns its root, the exit code and the output."""
        root, log = self.folder / "trial", self.folder / "log"
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(self.folder / "root", root)
        context = multiprocessing.get_context("forkserver")
        arguments = (scenarios.command(self.job, self.folder, root), root, fault, step, log)
        process = context.Process(target=scenarios.run_with_fault, args=arguments)
        process.start()
        process.join(120)
        return root, process.exitcode, log.read_text()

    def phases(self):
        """Both sides of each step that readers could notice, and a few steps of the bulk writing."""
        telling = [
            n
            for n, event in enumerate(self.events)
            if any(part in event for part in ("catalog", "manifest", "_commits"))
        ]
        spread = range(0, len(self.events), max(1, len(self.events) // 4))
        return sorted({*telling, *spread, len(self.events) - 1})


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    # A fork server that has imported the libraries starts each victim in milliseconds.
    modules = ["ingest.job", "safety.job", "export.lerobot.job", "graph.job", "sources.hdf5", "store.results"]
    multiprocessing.set_forkserver_preload(
        ["tests.resilience.scenarios", *(f"tabero_lake.{name}" for name in modules)]
    )
    folder = tmp_path_factory.mktemp("crashes")
    scenarios.prepare(folder)
    return folder, scenarios.seen(folder / "root")


@pytest.fixture(scope="module", params=["ingest", "append", "safety", "export", "graph"])
def case(request, prepared):
    case = Case(request.param, *prepared)
    root, code, output = case.run(None, 0)
    assert code == 0, output
    case.new, case.events = scenarios.seen(root), (case.folder / "log.events").read_text().splitlines()
    assert case.new != case.old
    return case


def test_sigkill_leaves_the_old_state_or_the_new_and_a_rerun_finishes(case, cli):
    outcomes = []
    for step in case.phases():
        root, code, _ = case.run("SIGKILL", step)
        assert code == -signal.SIGKILL
        outcomes.append(scenarios.seen(root))
        assert outcomes[-1] in (case.old, case.new), case.events[step]

        assert cli(*scenarios.command(case.job, case.folder, root)).exit_code == 0
        lake = Lake(root, workers=1)
        lake.gc(older_than=0)
        (root / "catalog.yaml").unlink()
        lake.rebuild_catalog()
        assert scenarios.seen(root) == case.new, case.events[step]
        assert (
            lake.verify().problems,
            lake.gc(older_than=0).paths,
            list((root / "lake/_jobs").glob("*Z-*[!p].json")),
        ) == ((), (), [])
    assert (outcomes[0], outcomes[-1]) == (case.old, case.new)


@pytest.mark.parametrize(
    ("fault", "message"), [("full", "No space left on device"), ("SIGINT", "interrupted")]
)
def test_a_full_disk_and_ctrl_c_give_a_message_and_leave_the_lake_intact(case, fault, message):
    commit = next((n for n, event in enumerate(case.events) if "catalog" in event), len(case.events) // 2)
    for step in (commit // 2, commit):
        root, code, output = case.run(fault, step)
        assert (code, message in output, "Traceback" in output) == (1, True, False), output
        assert scenarios.seen(root) == case.old
        assert not list((root / "lake/_jobs").iterdir())
        if step < commit:
            assert Lake(root).gc(dry_run=True).paths == Lake(case.folder / "root").gc(dry_run=True).paths


def test_a_read_only_root_gives_a_message(case):
    root, code, output = case.run("read_only", 0)
    assert (code, f"Read-only file system: {root}" in output, "Traceback" in output) == (1, True, False), (
        output
    )
    assert scenarios.seen(root) == case.old


def test_a_read_only_root_can_still_be_exported_and_verified(prepared, tmp_path):
    root = prepared[0] / "root"
    for arguments in (["verify", "--sources"], ["export", "rlds", "soft", "--out", str(tmp_path / "out")]):
        job = ([*arguments, "--root", str(root), "--workers", "1"], root, "read_only", 0, tmp_path / "log")
        process = multiprocessing.get_context("forkserver").Process(target=scenarios.run_with_fault, args=job)
        process.start()
        process.join(120)
        assert process.exitcode == 0, (tmp_path / "log").read_text()
