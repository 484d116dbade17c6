"""The way into a lake's storage."""

from collections.abc import Iterator
from contextlib import contextmanager

from tabero_lake.cluster import Runner
from tabero_lake.location import Location
from tabero_lake.store.commits import CommitLog
from tabero_lake.store.job import Job
from tabero_lake.store.view import View

# A job on fewer is a task or two, and often needs no worker process at all.
_MANY_FRAMES = 50_000


class Repository:
    def __init__(self, root: Location, runner: Runner) -> None:
        self.root = root
        self.log = CommitLog(root)
        self._runner = runner

    def view(self) -> View:
        return View(self.root, self.log.state())

    @contextmanager
    def job(self, *, create: bool = False, uses_workers: bool = True) -> Iterator[Job]:
        """Only a job that may `create` the lake leaves a trace at a root that has none."""
        job = Job(self.root, self.log)
        if not create and not job.state.commit:
            job.check_not_empty()
        try:
            marker = job.start()
            if uses_workers:
                self._runner.check_visible([marker.url])
                if (
                    not create
                    and sum(entry.current.frames for entry in job.state.collections.values()) > _MANY_FRAMES
                ):
                    self._runner.warm_up("tabero_lake.store.episode")
            yield job
        finally:
            job.close()
