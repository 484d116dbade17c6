"""Runs a job's Dask tasks in this process, on local worker processes, or on a distributed cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from tabero_lake.errors import LakeError, UsageError
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.location import locate

Item = TypeVar("Item")
Result = TypeVar("Result")
Tasks = dict[tuple[str, int], tuple[Callable[[], Any]]]

PATIENCE_SECONDS = 10
_LOCAL_ATTEMPTS = 3
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # glibc then reuses one task's buffers for the next, instead of faulting their pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
}
_WORKER_DEATHS = "workers died repeatedly, most likely for lack of memory; use fewer workers or more memory"


def batches(items: Sequence[Item], weights: Iterable[float], budget: float) -> list[list[Item]]:
    """Cut `items`, in order, into runs that weigh at most `budget`. A heavier item goes alone."""
    runs: list[list[Item]] = []
    load = 0.0
    for item, weight in zip(items, weights, strict=True):
        if not runs or load + weight > budget:
            runs.append([])
            load = 0.0
        runs[-1].append(item)
        load += weight
    return runs


class Runner:
    """Without `workers`, it uses the current `distributed.Client` if there is one."""

    def __init__(self, workers: int | None = None, progress: bool = False) -> None:
        if workers is not None and workers < 1:
            raise UsageError(f"workers must be 1 or more; found {workers}")
        self._requested = workers
        self._progress = progress

    @property
    def workers(self) -> int:
        client = self._client()
        return max(1, sum(client.nthreads().values())) if client else self._local_workers

    @cached_property
    def _local_workers(self) -> int:
        from tabero_lake.runtime.resources import default_workers

        return self._requested or default_workers()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item], label: str = "") -> list[Result]:
        """`function` of each item, in order. A task may run twice, so it must be idempotent."""
        from tqdm import tqdm

        name = f"{label.lower().replace(' ', '_') or 'task'}-{uuid.uuid4().hex}"
        tasks: Tasks = {(name, number): (partial(function, item),) for number, item in enumerate(items)}
        if not tasks:
            return []
        results: dict[Any, Result] = {}
        # A log file gets a line now and then, and none from a short step.
        pace = {} if sys.stderr.isatty() else {"delay": 5, "mininterval": 5}
        with tqdm(
            total=len(tasks), desc=label, unit="task", leave=False, disable=not self._progress, **pace
        ) as bar:

            def finish(key: Any, result: Result) -> None:
                results[key] = result
                bar.update()

            if client := self._client():
                _run_on_cluster(client, tasks, finish)
            else:
                _run_locally(self._local_workers, tasks, finish)
        return [results[key] for key in tasks]

    def check_visible(self, paths: Iterable[PathLike]) -> None:
        """On a cluster, fail now unless every worker can run our tasks and see every path."""
        if not (client := self._client()):
            return
        _check_workers(client)
        for worker, hidden in client.run(_hidden, [locate(path).url for path in paths]).items():
            if hidden:
                raise LakeError(
                    f"worker {worker} cannot see {hidden[0]}; put the lake, the recordings and the output on "
                    "storage that every worker reaches under the same path"
                )

    def _client(self) -> Any:
        # No client can exist unless distributed is imported, and importing it is slow.
        if self._requested is not None or "distributed" not in sys.modules:
            return None
        from distributed import Client

        try:
            return Client.current()
        except ValueError:
            return None


def connect(address: str | None, scheduler_file: PathLike | None) -> Any:
    """A client of a running scheduler, which is the current one until it is closed."""
    from distributed import Client

    if scheduler_file is not None and not Path(scheduler_file).is_file():
        raise LakeError(f"scheduler file {scheduler_file} does not exist; start the scheduler first")
    file = None if scheduler_file is None else os.fspath(scheduler_file)
    try:
        return Client(address, scheduler_file=file, timeout=PATIENCE_SECONDS)
    except (OSError, ValueError, KeyError) as error:
        raise LakeError(f"cannot reach the Dask scheduler at {address or file}: {error}") from None


def _run_locally(workers: int, tasks: Tasks, finish: Callable[[Any, Any], None]) -> None:
    from dask.local import get_async, get_sync

    pending = dict(tasks)

    def after_task(key: Any, result: Any, *_: Any) -> None:
        del pending[key]
        finish(key, result)

    callbacks = [(None, None, None, after_task, None)]
    if workers == 1 or len(tasks) == 1:
        get_sync(tasks, list(tasks), callbacks=callbacks)
        return

    from loky.process_executor import TerminatedWorkerError

    for _ in range(_LOCAL_ATTEMPTS):
        pool = _local_pool(workers)
        try:
            get_async(pool.submit, workers, dict(pending), list(pending), callbacks=callbacks, chunksize=1)
            return
        except TerminatedWorkerError:
            continue
        except BaseException:
            # No task may go on writing while the job cleans up.
            pool.shutdown(kill_workers=True)
            raise
    raise LakeError(_WORKER_DEATHS)


def _local_pool(workers: int) -> Any:
    """Processes, because h5py holds a global lock; loky's, because they need no __main__ guard."""
    import loky

    return loky.get_reusable_executor(
        workers, timeout=60, initializer=_start_worker, initargs=(os.getpid(),), env=_WORKER_ENVIRONMENT
    )


def _start_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    # Blosc makes a lock. Under any other start method it has a name, and is reported as leaked on a kill.
    multiprocessing.set_start_method("fork", force=True)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _run_on_cluster(client: Any, tasks: Tasks, finish: Callable[[Any, Any], None]) -> None:
    from distributed import CancelledError, KilledWorker, as_completed
    from distributed.comm import CommClosedError

    futures = client.get(tasks, list(tasks), sync=False)
    try:
        for future in as_completed(futures, loop=client.loop):
            finish(future.key, future.result())
    except KilledWorker:
        raise LakeError(_WORKER_DEATHS) from None
    except (CancelledError, CommClosedError):
        raise LakeError(
            "the scheduler was lost or cancelled the job; nothing was published, so run it again"
        ) from None
    finally:
        if client.status == "running":
            client.cancel(futures)


def _check_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
    except TimeoutError:
        raise LakeError(
            f"the scheduler at {client.scheduler.address} has no workers; start some, or wait for queued ones"
        ) from None

    # A nested function travels by value, so it also runs where this package is missing.
    def installed_version() -> str | None:
        try:
            from tabero_lake import __version__
        except ImportError:
            return None
        return __version__

    found = {f"worker {address}": version for address, version in client.run(installed_version).items()}
    found["the scheduler"] = client.run_on_scheduler(installed_version)
    for process, version in found.items():
        if version != installed_version():
            has = f"has tabero-lake {version}" if version else "does not have tabero-lake"
            raise LakeError(f"{process} {has}; install version {installed_version()} in its environment")


def _hidden(urls: list[str]) -> list[str]:
    return [url for url in urls if not locate(url).exists()]
