"""Jobs follow Dask's configuration, callbacks and annotations, and Datasets compute on a cluster."""

import os
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from dask.callbacks import Callback
from dask.utils import key_split
from distributed import Client, LocalCluster

from tabero_lake import Lake, LakeError, safety
from tabero_lake.runtime.cluster import Runner
from tests.recorders import read_demos, write_tabero
from tests.resilience.servers import LOOPBACK, dask_scheduler, dask_worker

NOTEBOOK = """
import sys, traceback
from tabero_lake.runtime.cluster import Runner
if sys.argv[1:]:
    from distributed import Client
    client = Client(scheduler_file=sys.argv[1])

class Odd(Exception):
    pass

def helper_of_mine(number):
    if number == 5:
        raise Odd("five")
    return number + OFFSET

OFFSET = 10
runner = Runner(None if sys.argv[1:] else 2, progress=True)
print(runner.map(lambda number: helper_of_mine(number), range(3), "Adding"))
try:
    runner.map(lambda number: helper_of_mine(number), range(6))
except Odd:
    print("in helper_of_mine" in traceback.format_exc())
"""


def place(_):
    return os.getpid(), threading.current_thread().name


def run_notebook(*arguments):
    ran = subprocess.run([sys.executable, "-c", NOTEBOOK, *arguments], capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("[10, 11, 12]\nTrue\n", "")


def test_the_scheduler_and_the_workers_of_dasks_configuration_are_used():
    here = place(0)
    for settings in ({"scheduler": "synchronous"}, {"num_workers": 1}):
        with dask.config.set(settings):
            assert Runner().map(place, range(3)) == [here] * 3
    with ThreadPoolExecutor(1, "mine") as pool, dask.config.set(scheduler=pool):
        assert Runner().map(place, range(2)) == [(here[0], "mine_0")] * 2
        assert Runner(1).map(place, range(2)) == [here] * 2
    with dask.config.set(scheduler="threads"):
        assert Runner().map(lambda number: [number, ("a", 1)], range(2)) == [[0, ("a", 1)], [1, ("a", 1)]]
    with dask.config.set(scheduler="quick"), pytest.raises(LakeError, match="Dask's configuration"):
        Runner().map(place, range(2))


@pytest.mark.parametrize("scheduler", [None, "threads"])
def test_callbacks_see_every_task_under_a_readable_name(scheduler):
    names = []
    with dask.config.set(scheduler=scheduler, num_workers=1):
        with Callback(posttask=lambda key, *_: names.append(key_split(key))):
            assert Runner().map(abs, [-1, 2, -3], "Writing half-size frames") == [1, 2, 3]
        with pytest.raises(ZeroDivisionError) as raised:
            Runner().map(lambda number: 1 / number, [0])
    assert names == ["writing_half_size_frames"] * 3
    assert "1 / number" in "".join(traceback.format_exception(raised.value))


def test_a_progress_bar_is_drawn_only_on_a_terminal(capsys, monkeypatch):
    Runner(1, progress=True).map(abs, range(3), "Counting")
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    Runner(1, progress=True).map(abs, range(3), "Counting")
    assert "Counting" in capsys.readouterr().err


@pytest.mark.slow
def test_a_notebooks_function_and_its_traceback_travel_between_local_processes():
    run_notebook()


@pytest.mark.slow
def test_remote_workers_run_notebook_functions_annotated_jobs_and_datasets(tmp_path, monkeypatch):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(file := write_tabero(tmp_path / "in", videos=["agentview_rgb"]), "soft")
    demos = [demo.arrays for demo in read_demos(file).values()]
    selection = lake.select()[::-1].dataset(["signal.markers", "video.agentview_rgb"])
    lazy = [
        lake["soft"].dataset()["actions"].groupby("episode_index").max(),
        selection["signal.markers"].sel(finger="left").tabero.phase(2),
        selection["video.agentview_rgb"].mean(),
        safety.deformation(lake["soft"].dataset())["rms"],
    ]
    local = dask.compute(*lazy)

    with dask_scheduler(tmp_path) as address, dask_worker(address, "one"), dask_worker(address, "two"):
        run_notebook(address)
        with Client(scheduler_file=str(address)) as client:
            client.wait_for_workers(2, timeout=90)
            for worker, process in client.run(os.getpid).items():
                with dask.annotate(workers=[worker]):
                    assert Runner().map(lambda _: os.getpid(), range(4)) == [process] * 4
            monkeypatch.setattr(
                "numcodecs.blosc.decompress", lambda *_: pytest.fail("the client read frames")
            )
            remote = dask.compute(*(array.data for array in lazy))

    for found, expected in zip(remote, local, strict=True):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(remote[0], [demo["actions"].max(axis=0) for demo in demos])
    np.testing.assert_array_equal(remote[1][0], demos[1]["obs/gripper_marker_motion"][[0, -1], 0])


@pytest.mark.slow
def test_an_adaptive_cluster_starts_from_no_workers(tmp_path):
    options = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
        # Shorter than a worker takes to start, as a queue would make it.
        dask.config.set({"tabero-lake.wait-for-workers": "1s"}),
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=50)
        assert not client.nthreads()
        assert Lake(tmp_path / "root").ingest(write_tabero(tmp_path / "in"), "soft").episodes == 2
    assert Lake(tmp_path / "root", workers=1).verify(sources=True).problems == ()
