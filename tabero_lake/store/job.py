"""A job reads one commit, writes aside under its own id, and publishes with a commit of its own."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol

from tabero_lake.errors import Conflict, DamagedLake, LakeError
from tabero_lake.runtime.location import Location
from tabero_lake.store import leases
from tabero_lake.store.commits import CommitLog
from tabero_lake.store.pinned import Pinned
from tabero_lake.store.records import Records
from tabero_lake.store.snapshot import MANIFEST, RECORDS, TABLE, Manifest, Rules, Snapshot
from tabero_lake.store.state import (
    ALL_EPISODES,
    DATA,
    GRAPHS,
    HISTORY,
    LABELS,
    CollectionEntry,
    GraphState,
    Pin,
    ResultEntry,
    State,
    VersionEntry,
    check_name,
    is_joined,
    new_job_id,
)
from tabero_lake.store.view import View

if TYPE_CHECKING:
    import pandas as pd


class Revision(Protocol):
    """An episode, as results are keyed."""

    @property
    def collection(self) -> str: ...
    @property
    def id(self) -> str: ...
    @property
    def revision(self) -> str: ...


class Job(View):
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

    def write_snapshot(self, name: str, records: Records, manifest: Manifest) -> Snapshot:
        snapshot = Snapshot(name, self.collection_folder(name), self.id, self.id, self.rules)
        self._snapshots[name, self.id] = snapshot
        return snapshot.write(records, manifest)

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
        size, left_behind = self._sizes(snapshot, base.current if base else None)
        version = VersionEntry(
            number=entry.current.number + 1 if entry else 1,
            id=self.id,
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            episodes=len(snapshot.table),
            frames=int(snapshot.table["num_frames"].sum()),
            rules=self.rules.version,
            bytes=size,
        )
        history, results = (entry.versions, entry.results) if entry else ([], {})
        if entry:
            entry.current.own_bytes = left_behind
            entry.current.last_results = {
                kind: result for kind, result in results.items() if is_joined(kind) and kind != LABELS
            }
        state.collections[name] = CollectionEntry(
            [*history, version], snapshot.content, snapshot.manifest.data, snapshot.chunks, dict(results)
        )
        self._realign(state, name)

    def publish_results(self, kind: str, episodes: Sequence[Revision], frame: pd.DataFrame) -> None:
        self.commit(lambda state: self.store_results(state, kind, episodes, frame))

    def store_results(
        self, state: State, kind: str, episodes: Sequence[Revision], frame: pd.DataFrame
    ) -> None:
        """Within a commit. Row i belongs to episodes[i]; other episodes keep their results of this kind."""
        from tabero_lake.store.results import covered, merged

        keyed = frame.assign(
            collection=[episode.collection for episode in episodes],
            episode_id=[episode.id for episode in episodes],
            revision=[episode.revision for episode in episodes],
        )
        for name, rows in keyed.groupby("collection", sort=False):
            if name not in state.collections or name not in self.state.collections:
                raise Conflict(f"collection {name!r} was removed during this job")
            stored = self.latest_results(state, name, kind)
            overtaken = state.collections[name].content != self.state.collections[name].content
            if overtaken and stored is not None and not covered(stored) <= set(self.snapshot(name).revisions):
                raise Conflict(
                    f"another job has stored {kind} results for newer episodes of {name!r}, which these would "
                    "be mixed with; run the command again"
                )
            self.write_results(state, name, kind, merged(rows, stored))

    def latest_results(self, state: State, name: str, kind: str) -> pd.DataFrame | None:
        from tabero_lake.store.results import read_kind

        entry = state.collections[name].results.get(kind)
        return read_kind(self.root / DATA / name, kind, entry) if entry else None

    def write_results(self, state: State, name: str, kind: str, rows: pd.DataFrame) -> ResultEntry:
        """Within a commit: `rows` become all the results of this kind. What the earlier entry held is kept."""
        from tabero_lake.store import results

        entry = state.collections[name]
        table = rows if kind == HISTORY else results.aligned(rows, self.snapshot_of(name, entry.current))
        written = results.write_table(
            self.collection_folder(name), self._file(name, f"{kind}.parquet"), table
        )
        entry.results[kind] = replace(
            entry.results.get(kind, written), file=written.file, checksum=written.checksum
        )
        return entry.results[kind]

    def publish_graph(self, name: str, snapshots: Mapping[str, Snapshot], summary: dict[str, Any]) -> None:
        built_from = {collection: snapshot.content for collection, snapshot in snapshots.items()}

        def change(state: State) -> None:
            check_name(name, "graph", state.graphs)
            state.graphs[name] = GraphState(self.id, built_from, json.loads(json.dumps(summary)))

        self.commit(change)

    def drop(self, name: str, *, graph: bool) -> None:
        """Take a collection, a set, a run or a graph out of the catalog. Its files are left to gc."""
        kind, name = self.holding(name, graph=graph)
        self.commit(lambda state: state.forget(kind, name))

    def commit(self, change: Callable[[State], None]) -> State:
        """Apply `change` to the latest state, again if another writer comes first, and publish all in one step."""
        self._check_writable()
        committed_before = self._may_have_committed

        def guarded(state: State) -> None:
            # The log asks again only once it has proved that the last attempt was not taken.
            self._may_have_committed = committed_before
            versions = {name: replace(entry.current) for name, entry in state.collections.items()}
            sets, held = dict(state.sets), _files_of(state.pins())
            change(state)
            new_sets = [frozen for name, frozen in state.sets.items() if frozen is not sets.get(name)]
            self._secure([pin for frozen in new_sets for pin in frozen.pins.items()], held)
            self._bring_up_to_date(state)
            self._write_all_episodes(state, versions)
            self.root.flush(sorted(self._folders))
            if not self._lease.file.exists():
                raise Conflict("gc took this job for abandoned and removed its work; run the command again")
            self._may_have_committed = True

        state = self._log.commit(guarded)
        self._commits += 1
        return state

    def _file(self, parent: str, name: str) -> str:
        """A path in this job's folder that none of its earlier commits has published."""
        again = self._written_in.setdefault((parent, name), self._commits) != self._commits
        return f"{self.id}/{self._commits}/{name}" if again else f"{self.id}/{name}"

    def _sizes(self, snapshot: Snapshot, base: VersionEntry | None) -> tuple[int, int]:
        """The bytes of a new version, and those that only the one before it holds."""
        folder, added = snapshot.folder, snapshot.folder.size([self.id])
        if base is None:
            return added, 0
        earlier = self.snapshot_of(snapshot.name, base)
        left = [f"{earlier.home}/{file}" for file in (MANIFEST, RECORDS, TABLE)]
        left += [earlier.manifest.data] * (earlier.manifest.data != snapshot.manifest.data)
        before = base.bytes or folder.size(sorted(earlier.files_in_use()))
        return max(0, before - folder.size(left)) + added, folder.bytes_held_by(left)

    def _secure(self, pins: list[tuple[str, Pin]], held: set[tuple[str, str]]) -> None:
        """A new set may pin what the lake has let go of since it was selected. Prove that it is still there."""
        loose = {(name, file) for name, file in _files_of(pins) - held if not file.startswith(self.id)}
        if not loose:
            return
        self._lease.hold(self.state, pins)
        # A gc that starts from now on sees the lease, and one that has ended shows in the files.
        if any(claim.collects for claim in leases.survey(self.root)[0].values()):
            raise Conflict("gc is running, and may be freeing what was selected; run the command again")
        for name, pin in pins:
            if (name, f"{pin.version.folder}/{MANIFEST}") in loose:
                loose |= {(name, file) for file in self.snapshot_of(name, pin.version).files_in_use()}
        for name, file in sorted(loose):
            if not (self.root / DATA / name / file).exists():
                raise LakeError(
                    f"`gc` or `rm` has freed part of {name!r} since it was selected; select it again"
                )

    def _bring_up_to_date(self, state: State) -> None:
        """Store what newer rules say of older episodes, so that readers need not derive it each time."""
        for name, entry in state.collections.items():
            if entry.current.rules >= self.rules.version:
                continue
            earlier, home = self.snapshot_of(name, entry.current), self._file(name, "reread")
            try:
                records = earlier.records
            except DamagedLake:
                continue  # `verify` names it, and it must not block work on the others
            snapshot = Snapshot(name, self.collection_folder(name), earlier.version, home, self.rules)
            self._snapshots[name, home] = snapshot.write(records, earlier.manifest)
            entry.current.home, entry.current.rules = home, self.rules.version
            if snapshot.content != entry.content:
                entry.content = snapshot.content
                self._realign(state, name)

    def _realign(self, state: State, name: str) -> None:
        results = state.collections[name].results
        for kind in [kind for kind in results if kind != HISTORY]:
            if (rows := self.latest_results(state, name, kind)) is None:
                del results[kind]
            else:
                self.write_results(state, name, kind, rows)

    def _write_all_episodes(self, state: State, before: dict[str, VersionEntry]) -> None:
        now = {name: entry.current.folder for name, entry in state.collections.items()}
        if now == {name: version.folder for name, version in before.items()} and (state.episodes or not now):
            return
        from tabero_lake.store import results
        from tabero_lake.store.all_episodes import all_episodes

        self.own(ALL_EPISODES)
        table = all_episodes(self, state, before)
        state.episodes = results.write_table(
            self.root / DATA / ALL_EPISODES, self._file(ALL_EPISODES, TABLE), table
        )

    def own(self, parent: str) -> Location:
        """This job's own folder below a folder of lake/. All in it is flushed to disk before each commit."""
        self._check_writable()
        self._folders.add(folder := f"{DATA}/{parent}/{self.id}")
        return self.root / folder

    def _check_writable(self) -> None:
        if self._write_error:
            raise self._write_error
        (self.root / DATA).check_swaps()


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
