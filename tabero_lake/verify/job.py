"""One run of `verify`."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby

from tabero_lake.errors import DamagedLake
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import ALL_EPISODES, DATA
from tabero_lake.store.view import Names, View
from tabero_lake.verify.files import Expected, episodes_in, faults_of, group_files, version_files
from tabero_lake.verify.problems import Problem, Verification

_FILES_PER_TASK = 256
_COMPARED_BYTES = 128 * 2**20


def verify(view: View, runner: Runner, names: Names, sources: bool) -> Verification:
    """Current versions and their results; with no names, the graphs too."""
    view.check_not_empty()
    checker = _Checker(runner)
    for name in view.names(names):
        snapshot = view.snapshot(name)
        results = view.state.collections[name].results.values()
        checker.check(name, [Expected(snapshot.folder, result.file, result.checksum) for result in results])
        intact = checker.check(name, version_files(snapshot), snapshot)
        if sources and intact:
            checker.compare(snapshot)
        elif sources:
            checker.problems.append(
                Problem(name, "warning", snapshot.folder.url, "is damaged, so it was not compared")
            )
    if not names:
        for name in view.state.graphs:
            for part in ("nodes.zarr", "edges.zarr"):
                checker.check(name, group_files(view.graph(name).folder, part))
        if table := view.state.episodes:
            checker.check("episodes", [Expected(view.root / DATA / ALL_EPISODES, table.file, table.checksum)])
    return Verification(checker.files, checker.compared, tuple(checker.problems))


class _Checker:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.files = self.compared = 0
        self.problems: list[Problem] = []

    def check(self, name: str, listing: Iterable[Expected], snapshot: Snapshot | None = None) -> bool:
        before = len(self.problems)
        expected = []
        try:
            for each in listing:
                expected.append(each)
        except DamagedLake as error:
            self.problems.append(
                Problem(name, "error", "", f"{error}; the files that it lists were not checked")
            )
        runs = batches(expected, [1] * len(expected), _FILES_PER_TASK)
        faults = [fault for run in self._runner.map(faults_of, runs, "Verifying") for fault in run]
        self.files += len(expected)
        for each, fault in zip(expected, faults, strict=True):
            if fault:
                episodes: tuple[int, ...] = ()
                with suppress(DamagedLake):
                    episodes = episodes_in(snapshot, each.file) if snapshot else ()
                self.problems.append(Problem(name, "error", (each.folder / each.file).url, fault, episodes))
        return len(self.problems) == before

    def compare(self, snapshot: Snapshot) -> None:
        from tabero_lake.verify.sources import Batch, compare

        tasks = []
        by_file = sorted(snapshot.episodes, key=lambda episode: episode.source.key)
        for _, run in groupby(by_file, lambda episode: episode.source.key):
            episodes = list(run)
            sizes = [sum(field.nbytes for field in episode.fields.values()) for episode in episodes]
            first, *rest = batches(episodes, sizes, _COMPARED_BYTES)
            tasks += [
                Batch(first, {episode.record.demo for episode in episodes}),
                *(Batch(run, None) for run in rest),
            ]
        for compared, problems in self._runner.map(compare, tasks, "Comparing"):
            self.compared += compared
            self.problems += problems
