"""The default scheduler, which needs no set-up."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tabero_lake import Lake, LakeError
from tabero_lake.runtime import resources
from tabero_lake.runtime.cluster import Runner, batches
from tests.recorders import write_tabero
from tests.resilience.servers import wait_until


def test_a_script_without_a_main_guard_runs_once_and_opens_no_port(tmp_path):
    for task in range(2):
        write_tabero(tmp_path / "in", task=task, seed=task)
    (tmp_path / "script.py").write_text(
        "import psutil\nfrom tabero_lake import Lake\n"
        "episodes = Lake('root', workers=2).ingest('in').episodes\n"
        "family = [psutil.Process(), *psutil.Process().children(recursive=True)]\n"
        "print(episodes, len(family) > 2, sum(len(process.net_connections('inet')) for process in family))"
    )
    ran = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("4 True 0\n", "")
    assert Lake(tmp_path / "root", workers=1).verify(sources=True).problems == ()


def test_a_killed_worker_is_replaced_and_endless_deaths_are_explained(tmp_path):
    def square(number, deaths):
        marker = Path(tmp_path, f"died-{deaths}")
        if number == 3 and (deaths == "always" or not marker.exists()):
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    assert Runner(2).map(lambda number: square(number, "once"), range(8)) == [n**2 for n in range(8)]
    assert (tmp_path / "died-once").exists()
    with pytest.raises(LakeError, match="workers died repeatedly"):
        Runner(2).map(lambda number: square(number, "always"), range(8))


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_workers_do_not_outlive_their_job(tmp_path, how):
    script = (
        "import os, pathlib, signal, time\nfrom tabero_lake.runtime.cluster import Runner\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "Runner(2).map(lambda _: pathlib.Path(str(os.getpid())).touch() or time.sleep(600), range(2))"
    )
    job = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL)
    wait_until(lambda: len(list(tmp_path.iterdir())) == 2, "both workers")
    workers = [psutil.Process(int(file.name)) for file in tmp_path.iterdir()]
    job.send_signal(how)
    job.wait(60)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, timeout=5)[1])


@pytest.mark.parametrize(
    ("variables", "cgroup_gib", "expected"),
    [
        ({}, 500, 16),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_NODE": "0"}, 500, 4),
        ({"SLURM_CPUS_PER_TASK": "8", "SLURM_MEM_PER_NODE": "4096"}, 500, 3),
        ({"SLURM_CPUS_ON_NODE": "6", "SLURM_MEM_PER_CPU": "512"}, 500, 2),
        ({}, 6, 5),
        ({}, 0.5, 1),
    ],
)
def test_the_default_respects_what_a_batch_job_was_given(monkeypatch, variables, cgroup_gib, expected):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(resources.loky, "cpu_count", lambda: 16)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: SimpleNamespace(total=2**40))
    monkeypatch.setattr(resources, "_cgroup_memory_limits", lambda: [int(cgroup_gib * 2**30)])
    assert resources.default_workers() == expected


def test_batches_keep_the_order_and_the_budget():
    assert batches("abcdef", [1, 2, 9, 1, 1, 2], 3) == [["a", "b"], ["c"], ["d", "e"], ["f"]]
