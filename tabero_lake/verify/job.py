"""One run of `verify`."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby

from tabero_lake.errors import DamagedLake, UsageError
from tabero_lake.model.text import listed
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store import damage
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import DATA, RUNS, SET_GROUPS, SETS
from tabero_lake.store.view import LakeView, Names
from tabero_lake.verify.files import (
    Expected,
    episodes_in,
    faults_of,
    group_files,
    result_files,
    run_files,
    version_files,
)
from tabero_lake.verify.problems import Problem, Verification

_FILES_PER_TASK = 256
_COMPARED_BYTES = 128 * 2**20


def verify(
    view: LakeView, runner: Runner, names: Names, sources: bool, held: Sequence[Pinned] = ()
) -> Verification:
    """Current versions and sets, with their results; with no names, the runs and graphs too.

    `held` are the very versions of a selection, which stand in place of their collections' current ones.
    """
    state, data, checker = view.state, view.root / DATA, _Checker(view.root, runner)
    if not state.runs:
        view.check_not_empty()
    if not (asked := listed(names)) and names is not None:
        raise UsageError("the list of names is empty; None verifies the whole lake")
    holdings = [view.holding(name) for name in asked] or [
        *(("collection", name) for name in state.collections),
        *(("set", name) for name in state.sets),
        *(("run", name) for name in state.runs),
    ]
    for kind, name in dict.fromkeys(holdings):
        if kind == "run":
            checker.check(name, run_files(data / RUNS / name, state.runs[name]))
        elif kind == "set":
            frozen = state.sets[name]
            for table in filter(None, (frozen.table, frozen.shown)):
                checker.check(name, result_files(data / SETS / name, table))
            for group in (f"{SETS}/{name}/{frozen.data}/{part}" for part in SET_GROUPS if frozen.data):
                checker.check(name, (each for each in group_files(data, group) if each.file.startswith(SETS)))
            for collection, pin in state.sets[name].pins.items():
                checker.check_version(name, view.open_pin(collection, pin))
        else:
            pinned = next((each for each in held if each.snapshot.name == name), None) or view.pinned(name)
            if shown := state.collections[name].shown:
                checker.check(name, result_files(pinned.snapshot.folder, shown))
            intact = checker.check_version(name, pinned)
            if sources and intact:
                checker.compare(pinned.snapshot)
            elif sources:
                folder = pinned.snapshot.folder.url
                checker.problems.append(
                    Problem(name, "warning", folder, "is damaged, so it was not compared")
                )
    if not asked:
        for name in state.graphs:
            for part in ("nodes.zarr", "edges.zarr"):
                checker.check(name, group_files(view.graph(name).folder, part))
    return Verification(checker.files, checker.compared, tuple(checker.problems))


class _Checker:
    def __init__(self, root: Location, runner: Runner) -> None:
        self._root, self._runner = root, runner
        self.files = self.compared = 0
        self.problems: list[Problem] = []
        # A set shares most files with its collections. Each is read once, and reported for all that need it.
        self._faults: dict[Expected, str | None] = {}

    def check_version(self, name: str, pinned: Pinned) -> bool:
        """Whether its episodes are intact, whatever their results are."""
        for table in pinned.pin.tables:
            self.check(name, result_files(pinned.snapshot.folder, table))
        return self.check(name, version_files(pinned.snapshot), pinned.snapshot)

    def check(self, name: str, listing: Iterable[Expected], snapshot: Snapshot | None = None) -> bool:
        before = len(self.problems)
        expected, unlisted = [], []
        try:
            for each in listing:
                expected.append(each)
        except DamagedLake as error:
            unlisted.append(Problem(name, "error", "", f"{error}; the files that it lists were not checked"))
        unread = [each for each in dict.fromkeys(expected) if each not in self._faults]
        faults = self._runner.in_batches(faults_of, unread, _FILES_PER_TASK, "Verifying")
        self._faults |= zip(unread, faults, strict=True)
        self.files += len(unread)
        faulty = [each for each in expected if self._faults[each]]
        if (
            faulty
            and (owner := faulty[0].folder.url.removeprefix(f"{self._root}/{DATA}/"))[0] != "_"
            and "/" not in owner
        ):
            damage.report(self._root, owner, [each.file for each in faulty])
        for each in faulty:
            if fault := self._faults[each]:
                episodes = each.episodes
                with suppress(DamagedLake):
                    episodes = episodes_in(snapshot, each.file) if snapshot else episodes
                self.problems.append(Problem(name, "error", (each.folder / each.file).url, fault, episodes))
        self.problems += unlisted
        return len(self.problems) == before

    def compare(self, snapshot: Snapshot) -> None:
        from tabero_lake.sources.files import MEMORY
        from tabero_lake.verify.sources import LOST_DEMOS, Batch, compare

        tasks = []
        demos = {key: set(source.repeats) for key, source in snapshot.records.sources.items()}
        for record in snapshot.records.episodes:
            demos[record.source].add(record.demo)
        for dropped in snapshot.records.dropped.values():
            demos.get(dropped.file_key, set()).add(dropped.demo)
        by_file = sorted(snapshot.episodes, key=lambda episode: episode.source.key)
        for key, run in groupby(by_file, lambda episode: episode.source.key):
            episodes = list(run)
            if episodes[0].source.path.startswith(MEMORY):
                continue
            sizes = [sum(field.nbytes for field in episode.fields.values()) for episode in episodes]
            # A log is decoded whole for each batch.
            first, *rest = (
                [episodes] if episodes[0].source.framing else batches(episodes, sizes, _COMPARED_BYTES)
            )
            if (source := episodes[0].source).is_former:
                indices = tuple(episode.index for episode in episodes)
                self.problems.append(Problem(snapshot.name, "warning", source.path, LOST_DEMOS, indices))
            else:
                tasks += [Batch(first, demos[key]), *(Batch(run, None) for run in rest)]
        for compared, problems in self._runner.map(compare, tasks, "Comparing"):
            self.compared += compared
            self.problems += problems
