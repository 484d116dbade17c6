"""Frees old versions and abandoned work."""

from dataclasses import dataclass

from tabero_lake.errors import DamagedLake, LakeError, UsageError, warn
from tabero_lake.runtime.location import Location
from tabero_lake.store import leases
from tabero_lake.store.repository import Repository
from tabero_lake.store.state import ALL_EPISODES, DATA, GRAPHS, JOB_ID, RUNS, SETS, State
from tabero_lake.store.view import View


@dataclass(frozen=True)
class Freed:
    """`paths` are from the root. `bytes` leaves out shards that a kept version shares."""

    paths: tuple[str, ...]
    bytes: int
    dry_run: bool


def collect(repository: Repository, *, keep: int | None, dry_run: bool, only: str | None = None) -> Freed:
    """Keep each collection's latest `keep` versions, or all. `only` is one folder of lake/ to look in."""
    if keep is not None and keep < 1:
        raise UsageError(f"keep must be 1 or more, since the current version stays; found {keep}")
    data = repository.root / DATA
    if not repository.view().state.commit and not data.exists():
        repository.view().check_not_empty()

    # The order matters. A folder listed now has a lease or a commit that the later looks will show, and a
    # job that starts after the last look reads nothing older than `state`.
    folders = [
        f"{parent}/{job}"
        for parent in ([only] if only else _parents(data))
        for job in (data / parent).children()
        if JOB_ID.fullmatch(job)
    ]
    running, abandoned = leases.survey(repository.root)
    leased = {*running, *(lease.url.removesuffix(".json").rsplit("/", 1)[1] for lease in abandoned)}
    if not repository.view().state.commit and any(
        folder.rsplit("/", 1)[1] not in leased for folder in folders
    ):
        raise LakeError(f"{data} holds data, but the catalog and its copies are gone; restore them before gc")
    for lease in abandoned if not dry_run and not only else ():
        lease.remove()
    state = _drop_old_versions(repository, keep, dry_run)
    running |= leases.survey(repository.root)[0]

    view = repository.view()
    used = _in_use(view, state, history=True).union(
        *(_in_use(view, read, history=False) for read in running.values())
    )
    holding = {path.rsplit("/", depth)[0] for path in used for depth in range(1, path.count("/") + 1)}
    idle = [folder for folder in folders if folder.rsplit("/", 1)[1] not in running]
    garbage = [path for folder in idle for path in _unused(data, folder, used, holding)]
    freed = Freed(tuple(f"{DATA}/{path}" for path in garbage), data.bytes_held_by(garbage), dry_run)
    for path in garbage if not dry_run else ():
        (data / path).remove()
    return freed


def _parents(data: Location) -> list[str]:
    collections = [name for name in data.children() if not name.startswith("_")]
    named = [f"{kind}/{name}" for kind in (GRAPHS, SETS, RUNS) for name in (data / kind).children()]
    return [*collections, ALL_EPISODES, *named]


def _drop_old_versions(repository: Repository, keep: int | None, dry_run: bool) -> State:
    def change(state: State) -> None:
        for entry in state.collections.values():
            entry.versions = entry.versions[-keep:] if keep else entry.versions

    state = repository.log.state()
    before = state.to_dict()
    change(state)
    if dry_run:
        return state
    if state.to_dict() != before:
        repository.log.commit(change)
    return repository.log.complete()


def _in_use(view: View, state: State, history: bool) -> set[str]:
    used = {f"{GRAPHS}/{name}/{graph.id}" for name, graph in state.graphs.items()}
    tables = [(f"{RUNS}/{name}", run) for name, run in state.runs.items()]
    tables += [(f"{SETS}/{name}", frozen.table) for name, frozen in state.sets.items()]
    tables += [(ALL_EPISODES, state.episodes)] if state.episodes else []
    pins = [
        (name, pin.version, pin.results) for each in state.sets.values() for name, pin in each.pins.items()
    ]
    for name, entry in state.collections.items():
        pins += [
            (name, version, entry.results) for version in (entry.versions if history else [entry.current])
        ]
    for name, version, results in pins:
        tables += [(name, result) for result in (*results.values(), *version.last_results.values())]
        try:
            used |= {f"{name}/{file}" for file in view.snapshot_of(name, version).files_in_use()}
        except DamagedLake as error:
            warn(f"nothing of collection {name!r} is freed, since {error}")
            used |= {f"{name}/{folder}" for folder in (view.root / DATA / name).children()}
    return used | {f"{folder}/{file}" for folder, table in tables for file in table.files}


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
