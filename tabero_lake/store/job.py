"""A job reads one commit, writes aside under its own id, and publishes with a commit of its own."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Protocol

from tabero_lake.errors import Conflict, DamagedLake, LakeError, warn
from tabero_lake.runtime.location import Location
from tabero_lake.store.commits import CommitLog
from tabero_lake.store.leases import Lease
from tabero_lake.store.records import Records
from tabero_lake.store.snapshot import TABLE, Manifest, Rules, Snapshot
from tabero_lake.store.state import (
    ALL_EPISODES,
    DATA,
    GRAPHS,
    HISTORY,
    LABELS,
    CollectionEntry,
    GraphState,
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
        self._lease = Lease(root, self.id)
        self._write_error: OSError | None = None
        self._folders: set[Location] = set()
        self._may_have_committed = False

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

    def close(self) -> None:
        """Remove unpublished work. What cannot be removed now is left to gc."""
        with suppress(OSError, LakeError):
            try:
                if self._folders and not self._may_have_committed and self.id not in repr(self._log.state()):
                    for folder in self._folders:
                        folder.remove()
            finally:
                self._lease.release()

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
        name, base = snapshot.name, self.state.collections.get(snapshot.name)

        def change(state: State) -> None:
            entry = state.collections.get(name)
            if entry and any(version.id == self.id for version in entry.versions):
                return  # S3 took our earlier attempt, and its answer was lost.
            if (entry and entry.current.id) != (base and base.current.id):
                raise Conflict(
                    f"another writer changed collection {name!r} during this job, so nothing of this job was "
                    "published; run the command again"
                )
            state.check_free(name, "collection")
            version = VersionEntry(
                number=entry.current.number + 1 if entry else 1,
                id=self.id,
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                episodes=len(snapshot.table),
                frames=int(snapshot.table["num_frames"].sum()),
                rules=self.rules.version,
            )
            history, results = (entry.versions, entry.results) if entry else ([], {})
            if entry:
                entry.current.last_results = {
                    kind: result for kind, result in results.items() if is_joined(kind) and kind != LABELS
                }
            state.collections[name] = CollectionEntry(
                [*history, version], snapshot.content, snapshot.manifest.data, snapshot.chunks, dict(results)
            )
            self._realign(state, name)
            self._write_all_episodes(state)

        return self.commit(change).collections[name].current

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
        written = results.write_table(self.collection_folder(name), f"{self.id}/{kind}.parquet", table)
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
        (self.graph if graph else self.snapshot)(name)

        def change(state: State) -> None:
            if graph:
                state.graphs.pop(name, None)
            else:
                if needed := [each for each, frozen in state.sets.items() if name in frozen.pins]:
                    raise LakeError(
                        f"the frozen set {needed[0]!r} needs {name!r}; remove that first, with "
                        f"`tabero-lake rm {needed[0]}`"
                    )
                state.collections.pop(name, None)
                self._write_all_episodes(state)

        self.commit(change)

    def commit(self, change: Callable[[State], None]) -> State:
        self._check_writable()
        committed_before = self._may_have_committed

        def guarded(state: State) -> None:
            self._may_have_committed = committed_before
            change(state)
            self._bring_up_to_date(state)
            if not self._lease.file.exists():
                raise Conflict("gc took this job for abandoned and removed its work; run the command again")
            self._may_have_committed = True

        return self._log.commit(guarded)

    def _bring_up_to_date(self, state: State) -> None:
        """Store what newer rules say of older episodes, so that readers need not derive it each time."""
        outdated = [
            name for name, entry in state.collections.items() if entry.current.rules < self.rules.version
        ]
        for name in outdated:
            entry = state.collections[name]
            with suppress(DamagedLake):
                earlier = self.snapshot_of(name, entry.current)
                snapshot = Snapshot(name, self.collection_folder(name), earlier.version, self.id, self.rules)
                self._snapshots[name, self.id] = snapshot.write(earlier.records, earlier.manifest)
                entry.current.home, entry.current.rules = self.id, self.rules.version
                if snapshot.content != entry.content:
                    entry.content = snapshot.content
                    self._realign(state, name)
        if outdated:
            self._write_all_episodes(state)

    def _realign(self, state: State, name: str) -> None:
        results = state.collections[name].results
        for kind in [kind for kind in results if kind != HISTORY]:
            if (rows := self.latest_results(state, name, kind)) is None:
                del results[kind]
            else:
                self.write_results(state, name, kind, rows)

    def _write_all_episodes(self, state: State) -> None:
        from tabero_lake.store import results
        from tabero_lake.store.episode_table import concat_tables

        self.own(ALL_EPISODES)
        tables = []
        for name, entry in state.collections.items():
            try:
                tables.append(self.snapshot_of(name, entry.current).table)
            except DamagedLake as error:
                warn(f"the catalog's table of all episodes leaves out {name!r}, since {error}")
        state.episodes = results.write_table(
            self.root / DATA / ALL_EPISODES, f"{self.id}/{TABLE}", concat_tables(tables)
        )

    def own(self, parent: str) -> Location:
        """This job's own folder below a folder of lake/."""
        self._check_writable()
        self._folders.add(folder := self.root / DATA / parent / self.id)
        return folder

    def _check_writable(self) -> None:
        if self._write_error:
            raise self._write_error
