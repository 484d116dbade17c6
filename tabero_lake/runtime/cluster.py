"""Runs a job's Dask tasks in this process, on local worker processes, or on a distributed cluster."""

import atexit
import gc
import multiprocessing
import os
import re
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from tabero_lake.errors import LakeError, UsageError
from tabero_lake.runtime.files import PathLike
from tabero_lake.runtime.location import locate
from tabero_lake.runtime.workers import PATIENCE_SECONDS, Workers

Item = TypeVar("Item")
Result = TypeVar("Result")
Tasks = dict[tuple[str, int], tuple[Callable[[], Any]]]

_LOCAL_ATTEMPTS = 3
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # glibc then reuses one task's buffers for the next, instead of faulting their pages in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
    # A worker that has loaded compiled code or a user's model has not leaked, and must not be restarted.
    "LOKY_MAX_MEMORY_LEAK_SIZE": str(2 * 2**30),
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
    """Without `workers`, it follows Dask: the scheduler in `dask.config`, else the current `distributed.Client`."""

    def __init__(self, workers: int | None = None, progress: bool = False) -> None:
        if workers is not None and workers < 1:
            raise UsageError(f"workers must be 1 or more; found {workers}")
        self._requested = workers
        self._progress = progress
        self._needed: dict[str, set[str]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self._requested, self._progress)

    @property
    def workers(self) -> int:
        client = _client_of(self._scheduler())
        return max(1, sum(client.nthreads().values())) if client else self._local_workers

    @property
    def _local_workers(self) -> int:
        if self._requested:
            return self._requested
        import dask

        from tabero_lake.runtime.resources import default_workers

        return dask.config.get("num_workers", None) or default_workers()

    def map(self, function: Callable[[Item], Result], items: Iterable[Item], label: str = "") -> list[Result]:
        """`function` of each item, in order. A task may run twice, so it must be idempotent."""
        from tqdm import tqdm

        # The dashboard shows a name up to its first hyphen.
        words = re.findall(r"\w+", label.lower()) or ["task"]
        name = f"{'_'.join(words)}-{uuid.uuid4().hex}"
        tasks: Tasks = {(name, number): (partial(function, item),) for number, item in enumerate(items)}
        if not tasks:
            return []
        scheduler = self._scheduler()
        # With None, tqdm draws only on a terminal.
        hidden = None if self._progress else True
        with tqdm(total=len(tasks), desc=label, unit="task", leave=False, disable=hidden) as bar:
            if client := _client_of(scheduler):
                return _run_on_cluster(client, Workers(client, self._needed), tasks, bar.update)
            if scheduler:
                with _callbacks(lambda *_: bar.update()) as callbacks:
                    return list(scheduler(tasks, list(tasks), callbacks=callbacks))
            return _run_locally(self._local_workers, tasks, bar.update)

    def in_batches(
        self,
        work: Callable[[list[Item]], list[Result]],
        items: Sequence[Item],
        budget: float,
        label: str,
        weights: Iterable[float] | None = None,
    ) -> list[Result]:
        """What `work` gives for each of the `batches`, end to end. Without `weights`, an item weighs 1."""
        runs = batches(items, [1] * len(items) if weights is None else weights, budget)
        return [result for run in self.map(work, runs, label) for result in run]

    def check_visible(self, paths: Iterable[PathLike]) -> None:
        """On a cluster, fail now unless every worker can run our tasks and see every path. So must later ones."""
        if client := _client_of(self._scheduler()):
            self._needed |= {locate(path).url: set() for path in paths}
            Workers(client, self._needed).check_first()

    @contextmanager
    def one_job(self) -> Iterator[None]:
        """Workers that join after it need not see its paths."""
        earlier = set(self._needed)
        try:
            yield
        finally:
            self._needed = {url: known for url, known in list(self._needed.items()) if url in earlier}

    def _scheduler(self) -> Callable[..., Any] | None:
        """The `get` function that Dask would use, or None for our own processes."""
        if self._requested is not None:
            return None
        import dask

        # Looking for a client imports distributed, which is slow, and none can exist until it is imported.
        if not dask.config.get("scheduler", None) and "distributed" not in sys.modules:
            return None
        try:
            return dask.base.get_scheduler()
        except (ValueError, RuntimeError) as error:
            raise UsageError(f"cannot use the scheduler in Dask's configuration: {error}") from None


def _client_of(scheduler: Callable[..., Any] | None) -> Any:
    """The client whose `get` it is, if it is one's."""
    owner = getattr(scheduler, "__self__", None)
    return owner if hasattr(owner, "run_on_scheduler") else None


@contextmanager
def _callbacks(after_task: Callable[..., object]) -> Iterator[list[Any]]:
    """Ours beside the user's, such as a `ProgressBar` or a `Profiler`."""
    from dask.callbacks import local_callbacks

    with local_callbacks() as active:
        yield [*active, (None, None, None, after_task, None)]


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


def _run_locally(workers: int, tasks: Tasks, advance: Callable[[], object]) -> list[Any]:
    from dask.local import get_async, get_sync

    pending, results = dict(tasks), {}

    def after_task(key: Any, result: Any, *_: Any) -> None:
        del pending[key]
        results[key] = result
        advance()

    with _callbacks(after_task) as callbacks:
        if workers == 1 or len(tasks) == 1:
            return list(get_sync(tasks, list(tasks), callbacks=callbacks))

        from loky.process_executor import TerminatedWorkerError

        for _ in range(_LOCAL_ATTEMPTS):
            pool = _local_pool(workers)
            try:
                get_async(
                    pool.submit, workers, dict(pending), list(pending), callbacks=callbacks, chunksize=1
                )
                return [results[key] for key in tasks]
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
    atexit.register(gc.freeze)  # the parent waits for its end, which a last search for garbage would delay
    threading.Thread(target=watch, daemon=True).start()


def _run_on_cluster(client: Any, workers: Workers, tasks: Tasks, advance: Callable[[], object]) -> list[Any]:
    from distributed import CancelledError, KilledWorker, as_completed
    from distributed.comm import CommClosedError

    futures, results = client.get(tasks, list(tasks), sync=False), {}
    try:
        with workers.watched(partial(client.cancel, futures)):
            for future in as_completed(futures, loop=client.loop):
                results[future.key] = future.result()
                advance()
        return [results[key] for key in tasks]
    except KilledWorker:
        raise LakeError(_WORKER_DEATHS) from None
    except (CancelledError, CommClosedError):
        raise LakeError(
            "the scheduler was lost or cancelled the job; nothing was published, so run it again"
        ) from None
    finally:
        if client.status == "running":
            client.cancel(futures)
