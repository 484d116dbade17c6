"""Makes sure that a distributed cluster has workers, and that each can do a job, whenever it joins."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

from tabero_lake.errors import LakeError
from tabero_lake.runtime.location import locate

PATIENCE_SECONDS = 10
_RESTART_SECONDS = 30  # for a nanny to bring a worker back, on a busy machine
_POLL_SECONDS = 0.5
_PATIENCE_KEY = "tabero-lake.wait-for-workers"


class Workers:
    """`needed` has, for each URL that tasks use, the workers that are known to see it."""

    def __init__(self, client: Any, needed: Mapping[str, set[str]]) -> None:
        self._client, self._needed = client, dict(needed)
        self._fit: set[str] = set().union(*self._needed.values())
        self._seen: set[Any] = set()
        self._last_present = time.monotonic()

    def check_first(self) -> None:
        """An adaptive cluster starts a worker only for a task, and keeps it while it holds the task's result."""
        task = self._client.submit(int, key=f"waiting_for_a_worker-{uuid.uuid4().hex}")
        try:
            while not self._look(PATIENCE_SECONDS):
                time.sleep(_POLL_SECONDS / 5)
            _check_version("the scheduler", self._client.run_on_scheduler(_version_finder()))
        finally:
            task.release()

    @contextmanager
    def watched(self, cancel: Callable[[], object]) -> Iterator[None]:
        """Dask would wait for ever without workers, and gives tasks to any that joins."""
        ended = threading.Event()

        def watch() -> None:
            try:
                # Of a lost scheduler, the tasks themselves tell.
                with suppress(OSError):
                    while not ended.wait(_POLL_SECONDS) and self._client.status == "running":
                        self._look(_RESTART_SECONDS)
            except LakeError:
                cancel()
                raise

        with ThreadPoolExecutor(1) as pool:
            watching = pool.submit(watch)
            try:
                yield
            finally:
                ended.set()
                # An unfit worker explains a task's failure, and spoils a success.
                if isinstance(error := watching.exception(), LakeError):
                    raise error from None
                if self._client.status == "running":
                    with suppress(OSError):
                        self._check(set(self._client.nthreads()))

    def _look(self, seconds: float) -> bool:
        """Whether there are workers. Raises if one is unfit, or if none has come in time."""
        import dask
        from dask.utils import parse_timedelta

        self._check(present := set(self._client.nthreads()))
        if self._are_queued() or present:
            self._last_present = time.monotonic()
        elif time.monotonic() - self._last_present > parse_timedelta(dask.config.get(_PATIENCE_KEY, seconds)):
            raise LakeError(
                f"the scheduler at {self._client.scheduler.address} has no workers; start some that have "
                "tabero-lake, or wait longer for queued ones with DASK_TABERO_LAKE__WAIT_FOR_WORKERS=30m"
            )
        return bool(present)

    def _are_queued(self) -> bool:
        """Workers that this process has asked for may wait for any time. A dead one stays asked for."""
        if (cluster := self._client.cluster) is None:
            return False
        # An adaptive cluster asks for a new worker under a dead one's name.
        if getattr(cluster, "_adaptive", None) is None:
            self._seen |= cluster.observed
        return bool(cluster.requested - self._seen)

    def _check(self, present: set[str]) -> None:
        for worker, version in self._asked(present - self._fit, _version_finder()):
            _check_version(f"worker {worker}", version)
            self._fit.add(worker)
        due = {url: new for url, known in self._needed.items() if (new := (present & self._fit) - known)}
        for worker, hidden in self._asked(set().union(*due.values()), _hidden, list(due)):
            # A scratch folder may have gone since.
            for url in (url for url in hidden if locate(url).exists()):
                raise LakeError(
                    f"worker {worker} cannot see {url}; put the lake, the recordings and the output on "
                    "storage that every worker reaches under the same path"
                )
            for url in due:
                self._needed[url].add(worker)

    def _asked(self, workers: set[str], *call: Any) -> Iterator[tuple[str, Any]]:
        """The answers of those that are still there."""
        answers = self._client.run(*call, workers=list(workers), on_error="return") if workers else {}
        for worker, answer in answers.items():
            if not isinstance(answer, Exception):
                yield worker, answer
            elif worker in self._client.nthreads():
                raise LakeError(f"worker {worker} cannot be checked: {answer}")


def _version_finder() -> Callable[[], str | None]:
    # A nested function travels by value, so it also runs where this package is missing.
    def installed_version() -> str | None:
        try:
            from tabero_lake.model.version import __version__
        except ImportError:
            return None
        return __version__

    return installed_version


def _check_version(process: str, version: str | None) -> None:
    if version != (ours := _version_finder()()):
        has = f"has tabero-lake {version}" if version else "does not have tabero-lake"
        raise LakeError(f"{process} {has}; install version {ours} in its environment")


def _hidden(urls: list[str]) -> list[str]:
    return [url for url in urls if not locate(url).exists()]
