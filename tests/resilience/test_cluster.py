"""Jobs on `dask scheduler` and `dask worker` processes."""

import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import dask
import pytest
from distributed import Client, LocalCluster

from tabero_lake import Lake, LakeError
from tabero_lake.runtime import cluster, workers
from tabero_lake.store.shards import StoredArray
from tests.recorders import write_tabero
from tests.resilience.scenarios import seen
from tests.resilience.servers import LOOPBACK, dask_scheduler, dask_worker, free_ports, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scheduler_file(tmp_path_factory):
    with dask_scheduler(tmp_path_factory.mktemp("cluster")) as file:
        yield file


@pytest.fixture
def start_workers(scheduler_file):
    with Client(scheduler_file=str(scheduler_file), set_as_default=False) as client, ExitStack() as stack:
        wait_until(lambda: not client.nthreads(), "earlier workers to leave")

        def start(*names, **options):
            expected = len(client.nthreads()) + len(names)
            processes = [stack.enter_context(dask_worker(scheduler_file, name, **options)) for name in names]
            client.wait_for_workers(expected, timeout=90)
            return processes

        yield start


@pytest.fixture
def recordings(tmp_path):
    for task in range(4):
        write_tabero(tmp_path / "in", task=task, seed=task, videos=True)
    return tmp_path / "in"


def exported(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and "provenance" not in file.name)
    # An interface names the version that it was made from, and its checksum covers that.
    named = re.compile(rb'\d{8}T\d{6}Z-\w{8}|"checksum": "\w+"')
    return {
        file.relative_to(folder): named.sub(b"", file.read_bytes()) for file in files if file.suffix != ".npz"
    }


def test_every_job_gives_the_local_result_and_the_client_reads_no_frames(
    scheduler_file, start_workers, recordings, tmp_path, cli, monkeypatch
):
    def run_all(root, *choices):
        commands = (["run", recordings, "--thresholds", "softvtbench-v1"], ["audit"], ["verify", "--sources"])
        for command, choice in zip(commands, choices, strict=True):
            ran = cli(*command, "--root", root, *choice)
            assert ran.exit_code == 0, ran.stderr

    run_all(tmp_path / "local", *[["--workers", 1]] * 3)
    start_workers("one", "two")
    address = json.loads(scheduler_file.read_text())["address"]
    with monkeypatch.context() as patch:
        read_into = StoredArray.read_into
        patch.setattr(
            StoredArray,
            "read_into",
            lambda array, requests: (
                pytest.fail("frames") if "data.zarr" in array.location.url else read_into(array, requests)
            ),
        )
        patch.setattr("h5py.File", lambda *_, **__: pytest.fail("the client opened a recording"))
        run_all(
            tmp_path / "remote",
            ["--scheduler", address],
            ["--scheduler-file", scheduler_file],
            ["--scheduler", address],
        )

    assert seen(tmp_path / "remote") == seen(tmp_path / "local")
    assert exported(tmp_path / "remote/exports") == exported(tmp_path / "local/exports")


def test_a_worker_killed_in_mid_job_changes_nothing(scheduler_file, start_workers, recordings, tmp_path):
    def die_while_writing():
        import signal

        from tabero_lake.runtime.location import Location

        def write_half(file, data, write=Location.write):
            write(file, data[: len(data) // 2] if "/c." in file.url else data)
            if "/c." in file.url:
                os.kill(os.getpid(), signal.SIGKILL)

        Location.write = write_half

    (doomed,) = start_workers("doomed")
    with Client(scheduler_file=str(scheduler_file)) as client, ThreadPoolExecutor(1) as pool:
        client.run(die_while_writing)
        # The replacement arrives only after the death, so the fault cannot be missed.
        replaced = pool.submit(lambda: doomed.wait(120) and start_workers("replacement"))
        Lake(tmp_path / "remote").ingest(recordings)
        assert (doomed.returncode, len(replaced.result())) == (-9, 1)

    Lake(tmp_path / "local", workers=1).ingest(recordings)
    assert seen(tmp_path / "remote") == seen(tmp_path / "local")
    assert Lake(tmp_path / "remote", workers=1).verify(sources=True).problems == ()


def test_an_unreachable_scheduler_and_one_without_workers(
    scheduler_file, start_workers, recordings, tmp_path, cli, monkeypatch
):
    for module in (cluster, workers):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 2)
    dead = f"tcp://{LOOPBACK}:{free_ports(1)[0]}"
    for choice, message in (
        (["--scheduler", dead], f"cannot reach the Dask scheduler at {dead}"),
        (["--scheduler-file", tmp_path / "absent.json"], "absent.json does not exist"),
        (["--scheduler-file", scheduler_file], "has no workers"),
    ):
        ran = cli("ingest", recordings, "--root", tmp_path / "root", *choice)
        assert (ran.exit_code, message in ran.stderr) == (1, True), ran.stderr
    assert not (tmp_path / "root" / "catalog.yaml").exists()


def test_a_worker_without_the_package(scheduler_file, start_workers, recordings, tmp_path, cli):
    (tmp_path / "tabero_lake.py").write_text("raise ModuleNotFoundError('No module named tabero_lake')")
    start_workers("bare", cwd=tmp_path)
    ran = cli("ingest", recordings, "--root", tmp_path / "root", "--scheduler-file", scheduler_file)
    assert (ran.exit_code, "does not have tabero-lake" in ran.stderr) == (1, True), ran.stderr


@pytest.mark.parametrize("hidden", ["in", "root", "out"])
def test_a_path_that_a_worker_cannot_see(scheduler_file, start_workers, recordings, tmp_path, hidden):
    def hide(folder):
        from tabero_lake.runtime.location import Location

        exists = Location.exists
        Location.exists = lambda place: exists(place) and not place.url.startswith(folder)

    start_workers("elsewhere")
    with Client(scheduler_file=str(scheduler_file)) as client:
        client.run(hide, str(tmp_path / hidden))
        with pytest.raises(LakeError, match=f"worker tcp://.* cannot see {tmp_path / hidden}"):
            Lake(tmp_path / "root").run(recordings, exports=tmp_path / "out")


def test_a_scheduler_that_dies_in_mid_job_gives_a_message(tmp_path):
    with (
        dask_scheduler(tmp_path) as file,
        dask_worker(file, "one"),
        Client(scheduler_file=str(file)) as client,
    ):
        scheduler = client.run_on_scheduler(os.getpid)
        with pytest.raises(LakeError, match="the scheduler was lost"):
            cluster.Runner().map(lambda pid: os.kill(pid, 9), [scheduler])


def test_a_job_that_loses_all_its_workers_ends(scheduler_file, start_workers, recordings, tmp_path):
    lake = Lake(tmp_path / "root", workers=1)
    lake.ingest(recordings, "soft")
    start_workers("only")
    with (
        Client(scheduler_file=str(scheduler_file)),
        dask.config.set({"tabero-lake.wait-for-workers": "1s"}),
        pytest.raises(LakeError, match="has no workers"),
    ):
        Lake(lake.root).select().map(lambda episode: os.kill(os.getpid(), 9), store=True)
    assert lake.stored().empty


def test_a_job_waits_for_a_nanny_to_restart_its_only_worker(tmp_path):
    def die_once(file):
        if not file.exists():
            file.touch()
            os._exit(1)
        return "done"

    options = {"host": LOOPBACK, "dashboard_address": f"{LOOPBACK}:0", "local_directory": tmp_path}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options) as own, Client(own):
        assert cluster.Runner().map(die_once, [tmp_path / "died"]) == ["done"]


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("import tabero_lake.model.version as v; v.__version__ = '0.0'", "has tabero-lake 0.0"),
        (
            "from tabero_lake.runtime.location import Location; Location.exists = lambda _: False",
            "cannot see",
        ),
    ],
)
def test_a_late_worker_is_checked_as_the_first_were(
    scheduler_file, start_workers, recordings, tmp_path, setup, message
):
    lake, started = Lake(tmp_path / "root", workers=1), tmp_path / "started"
    lake.ingest(recordings, "soft")
    (tmp_path / "sitecustomize.py").write_text(setup)
    unfit = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    (first,) = start_workers("first")

    def die_once(episode):
        if not started.exists():
            started.touch()
            os.kill(os.getpid(), 9)
        return 1

    with Client(scheduler_file=str(scheduler_file)), ThreadPoolExecutor(1) as pool:
        late = pool.submit(lambda: first.wait(120) and start_workers("late", env=unfit))
        with pytest.raises(LakeError, match=message):
            Lake(lake.root).select().map(die_once, store=True)
        late.result()
    assert lake.stored().empty
