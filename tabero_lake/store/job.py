"""A job reads one commit, writes aside under its own id, and publishes with a commit of its own."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tabero_lake.errors import Conflict, DamagedLake, LakeError
from tabero_lake.model.bindings import DERIVED, ROW
from tabero_lake.model.views import OF_VIEW
from tabero_lake.runtime.location import Location
from tabero_lake.store import damage, leases, past
from tabero_lake.store.checksums import digest
from tabero_lake.store.commits import CommitLog
from tabero_lake.store.groups import Group
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.records import Records
from tabero_lake.store.rows import COLUMNS
from tabero_lake.store.snapshot import MANIFEST, TABLE, Manifest, Rules, Snapshot
from tabero_lake.store.state import (
    DATA,
    GRAPHS,
    LABELS,
    CollectionEntry,
    GraphState,
    Pin,
    ResultEntry,
    Results,
    State,
    VersionEntry,
    check_name,
    group_of,
    is_by_episode,
    is_joined,
    new_job_id,
    own_stamp,
)
from tabero_lake.store.view import LakeView

if TYPE_CHECKING:
    import pandas as pd


class Job(LakeView):
    def __init__(self, root: Location, log: CommitLog, rules: Rules) -> None:
        super().__init__(root, log.state(), rules)
        self.id = new_job_id()
        self._log = log
        self._lease = leases.Lease(root, self.id)
        self._write_error: OSError | None = None
        self._folders: set[str] = set()
        self._may_have_committed = False
        self._commits = 0
        self._written_in: dict[tuple[str, str], int] = {}  # the commit that first wrote each file

    def start(self) -> Location:
        """Take the lease, and return a file that only workers on this very storage can see."""
        try:
            self._lease.hold(self.state)
            # gc may have run between our reading the state and claiming it.
            while (latest := self._log.complete()) != self.state:
                self.state = latest
                self._lease.hold(latest)
        except OSError as error:
            # A job that only reads goes on without a lease.
            self._write_error = type(error)(error.errno, error.strerror, self.root.url)
            return self.root / DATA
        return self._lease.file

    def protect(self, versions: Iterable[Pinned]) -> None:
        held = self.state.pins(history=False)
        pins = [(each.snapshot.name, each.pin) for each in versions]
        if (older := [pin for pin in pins if pin not in held]) and not self._write_error:
            self._lease.hold(self.state, older)

    def close(self) -> None:
        """Remove unpublished work. What may be published, or cannot be removed now, is left to gc."""
        with suppress(OSError, LakeError):
            try:
                for folder in () if self._may_have_committed else self._folders:
                    (self.root / folder).remove()
            finally:
                # Before a lake's first commit, only a lease tells such work from a lake that lost its catalog.
                self._lease.release(
                    leave=self._may_have_committed and not (self._commits or self.state.commit)
                )

    def collection_folder(self, name: str) -> Location:
        """The collection's folder, in which this job may write below its own id."""
        self.state.check_free(name, "collection")
        self.own(name)
        return self.root / DATA / name

    def graph_folder(self, name: str) -> Location:
        check_name(name, "graph", self.state.graphs)
        return self.own(f"{GRAPHS}/{name}")

    def write_snapshot(self, name: str, records: Records, manifest: Manifest, aside: str = "") -> Snapshot:
        """`aside` is the subfolder of a version that only a set will hold."""
        version = f"{self.id}/{aside}".removesuffix("/")
        snapshot = Snapshot(name, self.collection_folder(name), version, version, self.rules)
        self._snapshots[name, version] = snapshot
        return snapshot.write(
            records, manifest, self.snapshot(name) if name in self.state.collections else None
        )

    def ahead(self, snapshot: Snapshot) -> Pinned:
        """A version that is not yet published, with the results that its collection has."""
        entry = self.state.collections.get(snapshot.name)
        return Pinned(snapshot, Pin(self.version_entry(snapshot, 0), entry.results if entry else {}, False))

    def publish_version(self, snapshot: Snapshot) -> VersionEntry:
        return (
            self.commit(lambda state: self.store_version(state, snapshot)).collections[snapshot.name].current
        )

    def store_version(self, state: State, snapshot: Snapshot) -> None:
        """Within a commit: `snapshot` becomes its collection's current version."""
        name = snapshot.name
        base, entry = self.state.collections.get(name), state.collections.get(name)
        if (entry and entry.current.id) != (base and base.current.id):
            raise Conflict(
                f"another writer changed collection {name!r} during this job, so nothing of this job was "
                "published; run the command again"
            )
        state.check_free(name, "collection")
        version = self.version_entry(snapshot, entry.current.number + 1 if entry else 1)
        history, results = (entry.versions, entry.results) if entry else ([], {})
        if entry:
            entry.current.last_results = {
                kind: result for kind, result in results.items() if is_joined(kind) and kind != LABELS
            }
        state.collections[name] = CollectionEntry(
            [*history, version],
            snapshot.content,
            snapshot.manifest.data,
            snapshot.chunks,
            dict(results),
            entry.shown if entry else None,
        )
        self._realign(state, name)
        if entry and self.snapshot_of(name, entry.current).revisions == snapshot.revisions:
            # Only corrections differ, so what noted its reads still holds unless `_sweep` finds otherwise.
            for result in state.collections[name].results.values():
                if result.about.get("content") == entry.content:
                    result.about = result.about | {"content": snapshot.content}
            for graph in state.graphs.values():
                if graph.reads and graph.built_from.get(name) == entry.content:
                    graph.built_from[name] = snapshot.content

    def version_entry(self, snapshot: Snapshot, number: int) -> VersionEntry:
        created, frames = (
            datetime.now(UTC).isoformat(timespec="seconds"),
            int(snapshot.table["num_frames"].sum()),
        )
        return VersionEntry(
            number, snapshot.version, created, len(snapshot.table), frames, snapshot.rules.version
        )

    def store_results(
        self, state: State, name: str, kind: str, rows: pd.DataFrame, owner: str = ""
    ) -> ResultEntry:
        """Within a commit. Other episodes than those of `rows` keep their results of this kind."""
        from tabero_lake.store.results import covered, dated, merged

        stored = self.latest_results(state, name, kind, owner)
        overtaken = not owner and state.collections[name].content != self.state.collections[name].content
        whole = overtaken and stored is not None and not kind.startswith(OF_VIEW)
        if whole and not covered(stored) <= set(self.snapshot(name).revisions):
            raise Conflict(
                f"another job has stored {kind} results for newer episodes of {name!r}, which these would "
                "be mixed with; run the command again"
            )
        return self.write_results(state, name, kind, merged(dated(rows, stored, self.id), stored), owner)

    def latest_results(self, state: State, name: str, kind: str, owner: str = "") -> pd.DataFrame | None:
        from tabero_lake.store.results import read_kind

        return read_kind(self.root / DATA / name, kind, state.holder(name, owner)[0])

    def write_results(
        self, state: State, name: str, kind: str, rows: pd.DataFrame, owner: str = ""
    ) -> ResultEntry:
        """Within a commit: `rows` become all the results of this kind. What the earlier entry held is kept."""
        from tabero_lake.store import lineage, results
        from tabero_lake.store.episode_table import write_table

        held, version = state.holder(name, owner)
        if is_by_episode(kind):
            rows = results.aligned(rows, self.snapshot_of(name, version))
        file = self.file(name, f"{owner}{'.' * bool(owner)}{kind}.parquet")
        written = write_table(self.collection_folder(name), file, rows, held.get(kind))
        earlier = held.get(kind, written)
        reads = [] if kind == LABELS else lineage.may_change_alone(lineage.names_read(rows))
        about = earlier.about | {"reads": reads, "added": owner in state.sets}
        about = {key: value for key, value in about.items() if value or key not in ("reads", "added")}
        held[kind] = replace(earlier, file=written.file, checksum=written.checksum, about=about)
        return held[kind]

    def publish_graph(
        self, name: str, pins: Mapping[str, Pinned], reads: set[str], summary: dict[str, Any]
    ) -> None:
        stamps = {collection: _stamps(pinned, reads) for collection, pinned in pins.items()}

        def change(state: State) -> None:
            check_name(name, "graph", state.graphs)
            built_from = {collection: pinned.snapshot.content for collection, pinned in pins.items()}
            state.graphs[name] = GraphState(
                self.id, built_from, json.loads(json.dumps(summary)), stamps, True
            )
            for collection in pins.keys() & state.collections.keys():
                if pins[collection].pin.results != state.collections[collection].results:
                    _check_graph(state.graphs[name], self.current(state, collection), reads)

        self.commit(change)

    def mend_tables(self, state: State, names: Iterable[str] | None = None) -> None:
        """Within a commit: write again what is damaged of the labels' table, and of what the catalog shows."""
        for name in state.collections if names is None else names:
            with suppress(DamagedLake):
                if (labels := self.latest_results(state, name, LABELS)) is not None:
                    self.write_results(state, name, LABELS, labels)
                self._show_collection(state, name)
        for name, frozen in state.sets.items() if names is None else ():
            with suppress(DamagedLake):
                frozen.data = ""
                self.rules.show_set(self, state, name)

    def drop(self, name: str, *, graph: bool) -> None:
        """Take a collection, a set, a run or a graph out of the catalog. Its files are left to gc."""
        kind, name = self.holding(name, graph=graph)
        self.commit(lambda state: state.forget(kind, name))

    def commit(self, *changes: Callable[[State], object]) -> State:
        """Apply them to the latest state, again if another writer comes first, and publish all in one step."""
        if not changes:
            return self.state
        self._check_writable()
        committed_before = self._may_have_committed

        def guarded(state: State) -> None:
            # The log asks again only once it has proved that the last attempt was not taken.
            self._may_have_committed = committed_before
            before, sets = past.remembered(state), dict(state.sets)
            versions = {name: entry.current for name, entry in before.collections.items()}
            results = {name: entry.results for name, entry in before.collections.items()}
            for change in changes:
                change(state)
            new_sets = [frozen for name, frozen in state.sets.items() if frozen is not sets.get(name)]
            self._secure([pin for frozen in new_sets for pin in frozen.pins.items()], before)
            self._bring_up_to_date(state)
            for _ in range(2):  # what is related may have been read, and what is stale related
                self._sweep(state, results, versions)
                if not self._relate(state, results, versions):
                    break
            self._show(state, before)
            state.episodes = None
            self.root.flush([*sorted(self._folders), *past.note(self.root, before, state)])
            if not self._lease.file.exists():
                raise Conflict("gc took this job for abandoned and removed its work; run the command again")
            self._may_have_committed = True

        state = self._log.commit(guarded)
        self._commits += 1
        return state

    def file(self, parent: str, name: str) -> str:
        """A path in this job's folder that none of its earlier commits has published."""
        again = self._written_in.setdefault((parent, name), self._commits) != self._commits
        return f"{self.id}/{self._commits}/{name}" if again else f"{self.id}/{name}"

    def _secure(self, pins: list[tuple[str, Pin]], before: State) -> None:
        """A new set may pin what the lake has let go of since it was selected. Prove that it is still there."""
        loose = _files_of(pins) - _files_of(before.pins()) if pins else set()
        loose = {(name, file) for name, file in loose if not file.startswith(self.id)}
        if not loose:
            return
        self._lease.hold(self.state, pins)
        # A gc that starts from now on sees the lease, and one that has ended shows in the files.
        leases.wait_for_collectors(self.root)
        for name, pin in pins:
            folder, files = self.root / DATA / name, {file for each, file in loose if each == name}
            try:
                if f"{pin.version.folder}/{MANIFEST}" in files:
                    files |= self.snapshot_of(name, pin.version).files().keys()
                for entry in (entry for entry in pin.tables if entry.file in files):
                    files |= damage.files_of(folder, entry).keys()
                freed = bool(folder.missing(files - {hold for entry in pin.tables for hold in entry.holds}))
            except DamagedLake:
                freed = True
            if freed:
                raise LakeError(
                    f"`gc` or `rm` has freed part of {name!r} since it was selected; select it again"
                )

    def _bring_up_to_date(self, state: State) -> None:
        """Store what newer rules say of older episodes, so that readers need not derive it each time."""
        for name, entry in state.collections.items():
            snapshot = self._reread(name, entry.current) if entry.current.rules < self.rules.version else None
            if snapshot and snapshot.content != entry.content:
                entry.content = snapshot.content
                self._realign(state, name)
        for frozen in (frozen for frozen in state.sets.values() if not frozen.shown):
            # A set keeps the reading that it was frozen with, so that must be on record.
            for name, pin in frozen.pins.items():
                if not pin.version.rules:
                    pin.version = replace(pin.version)
                    pin.current &= not self._reread(name, pin.version)

    def _reread(self, name: str, version: VersionEntry) -> Snapshot | None:
        earlier, home = self.snapshot_of(name, version), self.file(name, f"reread-{version.number}")
        try:
            records = earlier.records
        except DamagedLake:
            return None  # `verify` names it, and it must not block work on the others
        snapshot = Snapshot(name, self.collection_folder(name), earlier.version, home, self.rules)
        self._snapshots[name, home] = snapshot.write(records, earlier.manifest)
        version.home, version.rules = home, self.rules.version
        return snapshot

    def _realign(self, state: State, name: str) -> None:
        results = state.collections[name].results
        for kind in list(filter(is_by_episode, results)):
            if (rows := self.latest_results(state, name, kind)) is None:
                del results[kind]
            else:
                self.write_results(state, name, kind, rows)

    def current(self, state: State, name: str) -> Pinned:
        """Within a commit: a collection with what has been stored so far."""
        entry = state.collections[name]
        return self.open_pin(name, Pin(replace(entry.current, last_results={}), dict(entry.results), True))

    def _sweep(self, state: State, results: dict[str, Results], versions: dict[str, VersionEntry]) -> None:
        """Empty the rows that this commit makes stale, so that stock readers never meet them."""
        from tabero_lake.store.lineage import may_change_alone

        for name, entry in state.collections.items():
            ours = self.state.collections.get(name)
            seen = [versions.get(name), ours and ours.current]
            moved = any(not version or version.folder != entry.current.folder for version in seen)
            if (
                entry.results == results.get(name)
                and name in versions
                and versions[name].folder == entry.current.folder
            ):
                continue
            if entry.results and (moved or any("reads" in result.about for result in entry.results.values())):
                for kind, table in self.current(state, name).stale(bindings=moved).items():
                    written = self.write_results(state, name, kind, table)
                    written.about |= {"content": ""} if kind.startswith(DERIVED) else {}
            for graph in state.graphs.values():
                if graph.built_from.get(name) == entry.content and (names := graph.reads.get(name)):
                    _check_graph(
                        graph, self.current(state, name), names if moved else may_change_alone(names)
                    )

    def _relate(self, state: State, before: dict[str, Results], versions: dict[str, VersionEntry]) -> bool:
        """What relates episodes follows the whole lake.

        A rule gets a kind's tables and a way to open their collections, and gives the tables that change.
        """

        def watched(kind: str, held: Results, version: VersionEntry) -> object:
            # A label that its rows read also matters on an episode that has no row.
            return held[kind], version.folder, "reads" in held[kind].about and held.get(LABELS)

        changed = False
        for kind, rule in self.rules.related.items():
            now = {
                name: watched(kind, entry.results, entry.current)
                for name, entry in state.collections.items()
                if kind in entry.results
            }
            if now == {
                name: watched(kind, held, versions[name]) for name, held in before.items() if kind in held
            }:
                continue
            tables = {
                name: table for name in now if (table := self.latest_results(state, name, kind)) is not None
            }
            for name, table in rule(tables, partial(self.current, state)).items():
                changed = bool(self.write_results(state, name, kind, table))
        return changed

    def _show(self, state: State, before: State) -> None:
        """Write what stock readers need and this commit has outdated, or an earlier format lacked."""
        for name, entry in state.collections.items():
            was = before.collections.get(name)
            if (
                entry.shown
                and was
                and was.current == entry.current
                and _same_columns(was.results, entry.results)
            ):
                continue
            try:
                self._show_collection(state, name)
            except DamagedLake:
                # An older table must not pass for this commit's. Damage elsewhere must not block the commit.
                if entry.shown:
                    raise
        for name, frozen in state.sets.items():
            if not frozen.shown or name not in before.sets or before.sets[name].pins != frozen.pins:
                with suppress(DamagedLake) if name in before.sets and not frozen.shown else nullcontext():
                    self.rules.show_set(self, state, name)
        for name, graph in (item for item in state.graphs.items() if not item[1].listed):
            with suppress(DamagedLake):
                for part in ("nodes.zarr", "edges.zarr"):
                    Group(self.root / DATA / GRAPHS / name / graph.id, part).write_listing()
                graph.listed = True

    def _show_collection(self, state: State, name: str) -> None:
        from tabero_lake.store.episode_table import write_table
        from tabero_lake.store.results import shown

        entry, pinned = state.collections[name], self.current(state, name)
        if not entry.shown:
            pinned.snapshot.group.write_listing(name, pinned.snapshot.table["episode_id"].tolist())
            for path in filter(None, map(group_of, entry.results.values())):
                with suppress(DamagedLake):
                    Group(pinned.snapshot.folder, path).write_listing()
        # A result's column that follows from others, and so from labels, is the same in its own table.
        for kind in (kind for kind in pinned.kinds if is_joined(kind) and kind != LABELS):
            if (rows := pinned.results(kind)) is not None:
                columns = [each for each in shown(kind, rows) if not rows[each].equals(pinned.table[each])]
                if columns:
                    self.write_results(state, name, kind, rows.assign(**pinned.table[columns]))
        folder, file = self.collection_folder(name), self.file(name, f"shown.{TABLE}")
        written = write_table(folder, file, pinned.table, entry.shown, pinned.snapshot.entry(TABLE))
        kinds = {column: type_.kind for column, type_ in pinned.table.dtypes.items() if column not in COLUMNS}
        entry.shown = replace(written, about={"columns": list(kinds), "kinds": "".join(kinds.values())})

    def own(self, parent: str) -> Location:
        """This job's own folder below a folder of lake/. All in it is flushed to disk before each commit."""
        self._check_writable()
        self._folders.add(folder := f"{DATA}/{parent}/{self.id}")
        return self.root / folder

    def _check_writable(self) -> None:
        if self._write_error:
            raise self._write_error
        (self.root / DATA).check_swaps()


def _same_columns(first: Results, second: Results) -> bool:
    return first == second or all(
        first.get(kind) == second.get(kind) for kind in filter(is_joined, first | second)
    )


def _stamps(pinned: Pinned, names: Iterable[str]) -> dict[str, str]:
    """A digest of each name in all of a collection's episodes, with the labels of their stretches."""
    labels, stamps = pinned.stored(LABELS), {}
    for name in names:
        own = None if labels is None else labels.get(name.removeprefix(ROW))
        others = [] if own is None else own.iloc[pinned.pin.version.episodes :].dropna().tolist()
        others += [stamp] if (stamp := own_stamp(pinned.pin.results, name)) else []
        stamps[name] = digest(repr((pinned.facts.of(name), others)).encode())[:12]
    return dict(sorted(stamps.items()))


def _check_graph(graph: GraphState, pinned: Pinned, names: Iterable[str]) -> None:
    if (names := list(names)) and not _stamps(pinned, names).items() <= graph.reads[
        pinned.snapshot.name
    ].items():
        graph.built_from[pinned.snapshot.name] = ""


def _files_of(pins: list[tuple[str, Pin]]) -> set[tuple[str, str]]:
    """The results of these versions, and the manifests that stand for the rest, by collection."""
    return {
        (name, file)
        for name, pin in pins
        for file in (
            f"{pin.version.folder}/{MANIFEST}",
            *(each for table in pin.tables for each in table.files),
        )
    }
