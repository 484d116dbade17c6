"""The way into a lake's storage."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tabero_lake.errors import LakeError
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location
from tabero_lake.store import leases
from tabero_lake.store.checksums import FORMAT_VERSION
from tabero_lake.store.commits import CommitLog
from tabero_lake.store.job import Job
from tabero_lake.store.snapshot import Rules
from tabero_lake.store.state import ALL_EPISODES, DATA, GRAPHS, JOB_ID, RUNS, SETS
from tabero_lake.store.view import LakeView


class Repository:
    def __init__(self, root: Location, runner: Runner, rules: Rules) -> None:
        self.root = root
        self.log = CommitLog(root)
        self.runner, self.rules = runner, rules
        self._holding: ExitStack | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Repository, (self.root, self.runner, self.rules)

    def view(self) -> LakeView:
        if stack := self._holding:
            self._holding, job = None, Job(self.root, self.log, self.rules)
            if job.state.commit:
                stack.callback(job.close)
                job.start()
                return job
        return LakeView(self.root, self.log.state(), self.rules)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """Until it ends, `gc` spares the commit that is viewed first."""
        try:
            with ExitStack() as self._holding:
                yield
        finally:
            self._holding = None

    @contextmanager
    def job(self, *, create: bool = False, uses_workers: bool = True) -> Iterator[Job]:
        """Only a job that may `create` the lake leaves a trace at a root that has none."""
        job = Job(self.root, self.log, self.rules)
        if not job.state.commit:
            self.check_not_orphaned() if create else job.check_not_empty()
        try:
            marker = job.start()
            with self.runner.one_job():
                if uses_workers:
                    self.runner.check_visible([marker.url])
                yield job
        finally:
            job.close()

    def rebuild(self) -> None:
        """The catalog from its copies, and the tables that follow from others."""
        self.log.rebuild()
        if self.log.state().collections:
            with self.job(uses_workers=False) as job:
                job.commit(job.mend_tables)

    def complete(self) -> None:
        """Write what the catalog needs, if a commit had to do without it."""
        state = self.log.state()
        if state.format_version == FORMAT_VERSION and not all(
            each.shown for each in state.collections.values()
        ):
            with self.job(uses_workers=False) as job:
                job.commit(lambda state: None)

    def job_folders(self, parents: list[str] | None = None) -> list[str]:
        """Every job's folder, as a path from lake/. `parents` are the folders of lake/ to look in."""
        data = self.root / DATA
        if parents is None:
            parents = [*(name for name in data.children() if not name.startswith("_")), ALL_EPISODES]
            parents += [
                f"{kind}/{name}" for kind in (GRAPHS, SETS, RUNS) for name in (data / kind).children()
            ]
        return [
            f"{parent}/{job}"
            for parent in parents
            for job in (data / parent).children()
            if JOB_ID.fullmatch(job)
        ]

    def check_not_orphaned(self) -> None:
        """Data without a catalog must not pass for garbage, nor come to do so under a new catalog."""
        folders = self.job_folders()
        leased = set().union(*leases.survey(self.root))
        unleased = [folder for folder in folders if folder.rsplit("/", 1)[1] not in leased]
        if (self.root / DATA).size(unleased) and not self.log.state().commit:
            raise LakeError(
                f"{self.root / DATA} holds data, but the catalog and its copies are gone; restore them, or move that "
                "folder away"
            )
