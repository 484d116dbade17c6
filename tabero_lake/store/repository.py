"""The way into a lake's storage."""

from collections.abc import Iterator
from contextlib import contextmanager

from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location
from tabero_lake.store.commits import CommitLog
from tabero_lake.store.job import Job
from tabero_lake.store.snapshot import Rules
from tabero_lake.store.view import View


class Repository:
    def __init__(self, root: Location, runner: Runner, rules: Rules) -> None:
        self.root = root
        self.log = CommitLog(root)
        self.runner, self._rules = runner, rules

    def view(self) -> View:
        return View(self.root, self.log.state(), self._rules)

    @contextmanager
    def job(self, *, create: bool = False, uses_workers: bool = True) -> Iterator[Job]:
        """Only a job that may `create` the lake leaves a trace at a root that has none."""
        job = Job(self.root, self.log, self._rules)
        if not create and not job.state.commit:
            job.check_not_empty()
        try:
            marker = job.start()
            if uses_workers:
                self.runner.check_visible([marker.url])
            yield job
        finally:
            job.close()
