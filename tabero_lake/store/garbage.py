"""Frees old versions, abandoned work, and what a user removes. Nothing goes while a reader may be on it."""

import errno
import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from tabero_lake.errors import DamagedLake, LakeError, UsageError, warn
from tabero_lake.runtime.location import Location
from tabero_lake.store import catalog, leases, past
from tabero_lake.store.groups import Group
from tabero_lake.store.listings import parts_of
from tabero_lake.store.repository import Repository
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import (
    ALL_EPISODES,
    DATA,
    GRAPHS,
    KINDS,
    RUNS,
    SEEN,
    SETS,
    Pin,
    ResultEntry,
    State,
    VersionEntry,
    group_of,
    moment,
    new_job_id,
)

Age = float | str | timedelta
_FULL = (errno.ENOSPC, errno.EDQUOT)
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AGE = re.compile(
    r"(\d+\.?\d*) *(s(?:ec(?:ond)?s?)?|min(?:ute)?s?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)?", re.IGNORECASE
)
_WEEK = 7 * 86400


@dataclass(frozen=True)
class Freed:
    """`paths` are from the root. `bytes` leaves out shards that a kept version shares."""

    paths: tuple[str, ...]
    bytes: int
    dry_run: bool


class Spared(NamedTuple):
    """What stays besides the current commit, the sets, and all that running jobs hold."""

    versions: int | None = None  # so many of each collection's latest; None is all
    seconds: float = _WEEK  # what was current this long ago
    strict: bool = False  # versions past that number go, however recent
    but: Collection[str] = ()  # kinds of results that go at once

    @classmethod
    def of(cls, keep: int | None, older_than: Age | None) -> "Spared":
        if keep is not None and (not hasattr(keep, "__index__") or keep < 1):
            raise UsageError(f"keep must be 1 or more, since the current version stays; found {keep!r}")
        if older_than is None:
            return cls(keep or 1, strict=keep is not None)
        if isinstance(older_than, timedelta):
            older_than = older_than / timedelta(days=1)
        found = _AGE.fullmatch(older_than.strip() if isinstance(older_than, str) else f"{older_than:.9f}")
        if not found:
            raise UsageError(
                f"an age is a number of days, or such as 12h, 30min or 2w; found {older_than!r:.40}"
            )
        unit = next(each for each in _SECONDS if (found[2] or "d").lower().startswith(each))
        return cls(keep or 1, float(found[1]) * _SECONDS[unit])

    def kept(self, versions: list[VersionEntry], now: float) -> list[VersionEntry]:
        first = max(0, len(versions) - (self.versions or len(versions)))
        while first and self.seconds and not self.strict:
            # `created` is cut to a whole second.
            if datetime.fromisoformat(versions[first].created).timestamp() + 1 < now - self.seconds:
                break
            first -= 1
        return versions[first:]


def collect(
    repository: Repository, spared: Spared, *, dry_run: bool = False, only: str | None = None
) -> Freed:
    """`only` is one folder of lake/ to look in."""
    if not (view := repository.view()).state.commit:
        if not (repository.root / DATA).exists():
            view.check_not_empty()
        repository.check_not_orphaned()
    try:
        freed = _sweep(repository, spared, dry_run, only)
    except OSError as error:
        if error.errno not in _FULL:
            raise
        # Letting go of versions takes a commit, and that takes room.
        first = _sweep(repository, spared._replace(versions=None), dry_run, only)
        repository.log.make_room()
        second = _sweep(repository, spared, dry_run, only)
        freed = Freed(first.paths + second.paths, first.bytes + second.bytes, dry_run)
    if not dry_run:
        with suppress(OSError):  # the disk may still be full
            repository.complete()
    return freed


def remove(repository: Repository, name: str, *, graph: bool = False) -> None:
    """Delete a collection, a set, a run or a graph, and free its files."""
    kind, own_name = repository.view().holding(name, graph=graph)
    try:
        with repository.job(uses_workers=False) as job:
            job.drop(name, graph=graph)
    except OSError as error:
        if error.errno not in _FULL:
            raise
        repository.log.make_room()
        repository.log.commit(lambda state: state.forget(kind, own_name))
    collect(repository, Spared(seconds=0), only=KINDS[kind] + own_name)
    for suffix in (".json", ".damaged.json") if kind == "collection" else ():
        (repository.root / DATA / SEEN / (own_name + suffix)).remove()


def _sweep(repository: Repository, spared: Spared, dry_run: bool, only: str | None) -> Freed:
    root, log, data, now = repository.root, repository.log, repository.root / DATA, time.time()
    forks = [_forked_state(file, dry_run) for file in log.forks()]
    with _announced(root, dry_run):
        # The order matters. A folder listed now has a lease or a commit that the later looks will show, and a
        # job that starts after the last look reads nothing older than the states seen.
        folders = repository.job_folders([only] if only else None)
        running, abandoned = leases.survey(root)
        # A job that died elsewhere in the lake keeps its lease and its work, from which a rerun goes on.
        elsewhere = {job for job in abandoned if only and f"{only}/{job}" not in folders}
        for job in () if dry_run else abandoned.keys() - elsewhere:
            abandoned[job].remove()
        states = [_drop_old_versions(repository, spared, now, dry_run, only), *forks]
        running |= leases.survey(root)[0]
        states += [] if dry_run else [log.state()]
        recent, expired = past.since(root, moment(max(0, now - spared.seconds)))

        pins = [pin for state in states for pin in state.pins()]
        pins += [pin for claim in running.values() for pin in (*claim.state.pins(history=False), *claim.pins)]
        used = _Used(repository, only)
        used.add([*states, *(claim.state for claim in running.values())], pins)
        recent = [_still_spared(state, spared, states) for state in recent]
        used.add(recent, [pin for state in recent for pin in state.pins()], may_be_gone=True)

        paths = used.paths
        holding = {path.rsplit("/", depth)[0] for path in paths for depth in range(1, path.count("/") + 1)}
        busy = {*running, *elsewhere}
        parts = [folder.rsplit("/", 1) for folder in folders]
        idle = [f"{parent}/{job}" for parent, job in parts if job not in busy and parent not in paths]
        garbage = [path for folder in idle for path in _unused(data, folder, paths, holding)]
        freed = Freed(tuple(f"{DATA}/{path}" for path in garbage), data.bytes_held_by(garbage), dry_run)
        for path in () if dry_run else garbage:
            (data / path).remove()
        root.each(lambda name: (root / past.PAST / name).discard(), () if dry_run or only else expired)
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


def _drop_old_versions(
    repository: Repository, spared: Spared, now: float, dry_run: bool, only: str | None
) -> State:
    def change(state: State) -> None:
        for name, entry in state.collections.items():
            if only in (None, name):
                entry.versions = spared.kept(entry.versions, now)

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


def _still_spared(gone: State, spared: Spared, states: list[State]) -> State:
    """What a commit let go of, but for what the user has now asked to free."""
    kept = (
        {(name, pin.version.id) for state in states for name, pin in state.pins()} if spared.strict else None
    )
    for name, entry in list(gone.collections.items()):
        if kept is not None and (name, entry.current.id) not in kept:
            del gone.collections[name]
    for frozen in gone.sets.values() if kept is not None else ():
        frozen.pins = {
            name: pin for name, pin in frozen.pins.items() if (name, pin.version.id) in (kept or ())
        }
    for _, pin in gone.pins():
        for results in (pin.results, pin.version.last_results):
            for kind in spared.but:
                results.pop(kind, None)
    return gone


class _Used:
    """Gathers the files and folders that must stay, as paths from lake/."""

    def __init__(self, repository: Repository, only: str | None) -> None:
        self._repository, self._only, self._rules = repository, only, repository.view().rules
        self.paths: set[str] = set()
        self._seen: dict[str, set[str]] = {}  # by owner, the files whose own lists are in `paths`

    def add(self, states: list[State], pins: list[tuple[str, Pin]], *, may_be_gone: bool = False) -> None:
        held: list[tuple[str, VersionEntry | ResultEntry | None]] = [
            (name, pin.version) for name, pin in pins
        ]
        held += [(name, table) for name, pin in pins for table in pin.tables]
        for state in states:
            held += [(name, entry.shown) for name, entry in state.collections.items()]
            held += [(f"{RUNS}/{name}", run) for name, run in state.runs.items()]
            held += [(ALL_EPISODES, state.episodes)]
            for name, frozen in state.sets.items():
                held += [(f"{SETS}/{name}", table) for table in (frozen.table, frozen.shown)]
                self.paths |= {f"{SETS}/{name}/{frozen.data}"}
            self.paths |= {f"{GRAPHS}/{name}/{graph.id}" for name, graph in state.graphs.items()}
        for owner, each in held:
            if each and self._only in (None, owner):
                try:
                    self.paths |= {f"{owner}/{path}" for path in self._paths_of(owner, each)}
                except DamagedLake as error:
                    if not may_be_gone:
                        self._give_up(owner, each, error)

    def _paths_of(self, owner: str, held: VersionEntry | ResultEntry) -> set[str]:
        folder, seen = self._repository.root / DATA / owner, self._seen.setdefault(owner, set())
        if (key := held.folder if isinstance(held, VersionEntry) else " ".join(held.files)) in seen:
            return set()
        if isinstance(held, VersionEntry):
            # No view keeps it, so the records of one version at most are in memory.
            paths = Snapshot(owner, folder, held.id, held.folder, self._rules).paths_in_use(seen)
        else:
            paths = {*held.files, *(part.path for part in parts_of(folder, held))}
            paths |= Group(folder, group).paths_in_use() if (group := group_of(held)) else set()
        seen.add(key)
        return paths

    def _give_up(self, owner: str, held: VersionEntry | ResultEntry, error: DamagedLake) -> None:
        # Another gc or rm may have freed it meanwhile, and then it is no longer in the catalog.
        now = [each for _, pin in self._repository.log.state().pins() for each in (pin.version, *pin.tables)]
        if held in now and owner not in self.paths:
            warn(f"nothing of collection {owner!r} is freed, since {error}")
        self.paths.add(owner)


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
