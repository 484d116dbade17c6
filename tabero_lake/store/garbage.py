"""Frees old versions, abandoned work, and what a user removes. Nothing goes unless no catalog or job names it."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from tabero_lake.errors import DamagedLake, LakeError, UsageError, warn
from tabero_lake.runtime.location import Location
from tabero_lake.store import catalog, leases
from tabero_lake.store.repository import Repository
from tabero_lake.store.state import (
    ALL_EPISODES,
    DATA,
    GRAPHS,
    KINDS,
    RUNS,
    SEEN,
    SETS,
    Pin,
    State,
    new_job_id,
)
from tabero_lake.store.view import LakeView

_FULL = (errno.ENOSPC, errno.EDQUOT)
_WORTH_A_NOTE = 10**6


@dataclass(frozen=True)
class Freed:
    """`paths` are from the root. `bytes` leaves out shards that a kept version shares."""

    paths: tuple[str, ...]
    bytes: int
    dry_run: bool


def collect(repository: Repository, *, keep: int | None, dry_run: bool, only: str | None = None) -> Freed:
    """Keep each collection's latest `keep` versions, or all. `only` is one folder of lake/ to look in."""
    check_keep(keep)
    if not (view := repository.view()).state.commit:
        if not (repository.root / DATA).exists():
            view.check_not_empty()
        repository.check_not_orphaned()
    try:
        return _sweep(repository, keep, dry_run, only)
    except OSError as error:
        if error.errno not in _FULL:
            raise
    # Letting go of versions takes a commit, and that takes room.
    first = _sweep(repository, None, dry_run, only)
    repository.log.make_room()
    second = _sweep(repository, keep, dry_run, only)
    return Freed(first.paths + second.paths, first.bytes + second.bytes, dry_run)


def remove(repository: Repository, name: str, *, graph: bool = False) -> None:
    """Delete a collection, a set, a run or a graph, and free its files."""
    kind, own_name = repository.view().holding(name, graph=graph)

    def without_new_files(state: State) -> None:
        state.forget(kind, own_name)
        state.episodes = None if kind == "collection" else state.episodes

    try:
        with repository.job(uses_workers=False) as job:
            job.drop(name, graph=graph)
    except OSError as error:
        if error.errno not in _FULL:
            raise
        repository.log.make_room()
        repository.log.commit(without_new_files)
    collect(repository, keep=None, dry_run=False, only=KINDS[kind] + own_name)
    if kind == "collection":
        (repository.root / DATA / SEEN / f"{own_name}.json").remove()
    repository.restore_table()


def tidy(repository: Repository, name: str, keep: int | None) -> None:
    """After a new version: keep only the latest few, or else say so once the old ones outweigh the data."""
    if keep is not None:
        collect(repository, keep=keep, dry_run=False, only=name)
    elif entry := (state := repository.log.state()).collections.get(name):
        frozen = {each.pins[name].version.id for each in state.sets.values() if name in each.pins}
        old = sum(version.own_bytes for version in entry.versions[:-1] if version.id not in frozen)
        if old > max(entry.current.bytes, _WORTH_A_NOTE):
            warn(
                f"earlier versions of {name!r} hold {old / 1e6:,.1f} MB beside its {entry.current.bytes / 1e6:,.1f} MB "
                "of data; `tabero-lake gc` frees them, and `ingest --keep N` keeps only the last few"
            )


def check_keep(keep: int | None) -> None:
    if keep is not None and (not hasattr(keep, "__index__") or keep < 1):
        raise UsageError(f"keep must be 1 or more, since the current version stays; found {keep!r}")


def _sweep(repository: Repository, keep: int | None, dry_run: bool, only: str | None) -> Freed:
    root, log, data = repository.root, repository.log, repository.root / DATA
    forks = [_forked_state(file, dry_run) for file in log.forks()]
    with _announced(root, dry_run):
        # The order matters. A folder listed now has a lease or a commit that the later looks will show, and a
        # job that starts after the last look reads nothing older than the states seen.
        folders = repository.job_folders([only, ALL_EPISODES] if only else None)
        running, abandoned = leases.survey(root)
        # A job that died elsewhere in the lake keeps its lease and its work, from which a rerun goes on.
        elsewhere = {job for job in abandoned if only and f"{only}/{job}" not in folders}
        for job in () if dry_run else abandoned.keys() - elsewhere:
            abandoned[job].remove()
        states = [_drop_old_versions(repository, keep, dry_run, only), *forks]
        running |= leases.survey(root)[0]
        states += [] if dry_run else [log.state()]

        pins = [pin for state in states for pin in state.pins()]
        pins += [pin for claim in running.values() for pin in (*claim.state.pins(history=False), *claim.pins)]
        used = _of_versions(repository, [(name, pin) for name, pin in pins if only in (None, name)]).union(
            *map(_of_others, (*states, *(claim.state for claim in running.values())))
        )
        holding = {path.rsplit("/", depth)[0] for path in used for depth in range(1, path.count("/") + 1)}
        busy = {*running, *elsewhere}
        parts = [folder.rsplit("/", 1) for folder in folders]
        idle = [f"{parent}/{job}" for parent, job in parts if job not in busy and parent not in used]
        garbage = [path for folder in idle for path in _unused(data, folder, used, holding)]
        freed = Freed(tuple(f"{DATA}/{path}" for path in garbage), data.bytes_held_by(garbage), dry_run)
        for path in () if dry_run else garbage:
            (data / path).remove()
    return freed


@contextmanager
def _announced(root: Location, dry_run: bool) -> Iterator[None]:
    """A lease tells `freeze` that files which no catalog names may be going."""
    lease = leases.Lease(root, new_job_id(), collects=True)
    try:
        with suppress(OSError):  # a full disk
            if not dry_run:
                lease.hold(State())
        yield
    finally:
        with suppress(OSError, LakeError):
            lease.release()


def _forked_state(file: Location, dry_run: bool) -> State:
    try:
        return catalog.parse(file.read(), file)[1] or State()
    except catalog.UnreadableCatalog:
        if dry_run:
            return State()
        raise LakeError(
            f"{file} is a damaged commit, so what it published cannot be told from garbage; delete it to give that up"
        ) from None


def _drop_old_versions(repository: Repository, keep: int | None, dry_run: bool, only: str | None) -> State:
    def change(state: State) -> None:
        for name, entry in state.collections.items():
            if keep and only in (None, name):
                del entry.versions[:-keep]

    state = repository.log.state()
    before = len(state.pins())
    change(state)
    if dry_run:
        return state
    if len(state.pins()) < before:
        return repository.log.commit(change)
    with suppress(OSError):  # a full disk
        repository.log.complete()
    return state


def _of_versions(repository: Repository, pins: list[tuple[str, Pin]]) -> set[str]:
    used = {f"{name}/{file}" for name, pin in pins for table in pin.tables for file in table.files}
    view = repository.view()
    for (name, folder), version in {(name, pin.version.folder): pin.version for name, pin in pins}.items():
        try:
            # A view of its own each time, so that the records of one version at most are in memory.
            snapshot = LakeView(view.root, view.state, view.rules).snapshot_of(name, version)
            used |= {f"{name}/{file}" for file in snapshot.files_in_use()}
        except DamagedLake as error:
            # Another gc or rm may have freed it meanwhile, and then it is no longer in the catalog.
            if (name, folder) in {(each, pin.version.folder) for each, pin in repository.log.state().pins()}:
                warn(f"nothing of collection {name!r} is freed, since {error}")
            used.add(name)
    return used


def _of_others(state: State) -> set[str]:
    tables = [(f"{RUNS}/{name}", run) for name, run in state.runs.items()]
    tables += [(f"{SETS}/{name}", frozen.table) for name, frozen in state.sets.items()]
    tables += [(ALL_EPISODES, state.episodes)] if state.episodes else []
    graphs = {f"{GRAPHS}/{name}/{graph.id}" for name, graph in state.graphs.items()}
    return graphs | {f"{folder}/{file}" for folder, table in tables for file in table.files}


def _unused(data: Location, path: str, used: set[str], holding: set[str]) -> list[str]:
    if path in used:
        return []
    if path not in holding:
        return [path]
    return [
        found
        for child in (data / path).children()
        for found in _unused(data, f"{path}/{child}", used, holding)
    ]
