"""A job reads one commit, writes aside under its own id, and publishes with a commit of its own."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from tabero_lake.errors import Conflict, DamagedLake, LakeError, warn
from tabero_lake.location import Location
from tabero_lake.store.commits import CommitLog
from tabero_lake.store.episode import Episode
from tabero_lake.store.leases import Lease
from tabero_lake.store.snapshot import TABLE, Snapshot
from tabero_lake.store.state import (
    ALL_EPISODES,
    DATA,
    GRAPHS,
    CollectionEntry,
    GraphState,
    State,
    VersionEntry,
    check_name,
    new_job_id,
)
from tabero_lake.store.view import Selection, View

if TYPE_CHECKING:
    import pandas as pd


class Job(View):
    def __init__(self, root: Location, log: CommitLog) -> None:
        super().__init__(root, log.state())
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
        check_name(name, "collection", self.state.collections)
        self._own(name)
        return self.root / DATA / name

    def graph_folder(self, name: str) -> Location:
        check_name(name, "graph", self.state.graphs)
        return self._own(f"{GRAPHS}/{name}")

    def publish_version(self, snapshot: Snapshot) -> VersionEntry:
        name, base = snapshot.name, self.state.collections.get(snapshot.name)
        self._snapshots[name, snapshot.version] = snapshot

        def change(state: State) -> None:
            entry = state.collections.get(name)
            if entry and any(version.id == self.id for version in entry.versions):
                return  # S3 took our earlier attempt, and its answer was lost.
            if (entry and entry.current.id) != (base and base.current.id):
                raise Conflict(
                    f"another writer changed collection {name!r} during this job, so nothing of this job was "
                    "published; run the command again"
                )
            check_name(name, "collection", state.collections)
            version = VersionEntry(
                number=entry.current.number + 1 if entry else 1,
                id=self.id,
                created=datetime.now(UTC).isoformat(timespec="seconds"),
                episodes=len(snapshot.table),
                frames=int(snapshot.table["num_frames"].sum()),
            )
            history, manifest = entry.versions if entry else [], snapshot.manifest
            state.collections[name] = CollectionEntry(
                [*history, version], snapshot.content, manifest.data, snapshot.chunks
            )
            for kind, result in entry.results.items() if entry else ():
                if (rows := self._read_results(name, result)) is not None:
                    self._write_results(state, name, kind, rows)
            self._write_all_episodes(state)

        return self.commit(change).collections[name].current

    def publish_results(self, kind: str, episodes: Sequence[Episode], frame: pd.DataFrame) -> None:
        """Row i belongs to episodes[i]. They replace their collections' earlier results of this kind."""
        keyed = frame.assign(
            collection=[episode.collection for episode in episodes],
            episode_id=[episode.id for episode in episodes],
            revision=[episode.revision for episode in episodes],
        )

        def change(state: State) -> None:
            for name, rows in keyed.groupby("collection", sort=False):
                if name not in state.collections:
                    raise Conflict(f"collection {name!r} was removed during this job")
                seen, now = self.state.collections[name], state.collections[name]
                if now.content != seen.content and self._has_newer_results(name, kind, now, rows):
                    raise Conflict(
                        f"another job has stored {kind} results for newer episodes of {name!r}, which these would "
                        "erase; run the command again"
                    )
                self._write_results(state, name, kind, rows)

        self.commit(change)

    def publish_graph(self, name: str, selection: Selection, summary: dict[str, Any]) -> None:
        built_from = {collection: snapshot.content for collection, snapshot in selection.snapshots.items()}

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
                state.collections.pop(name, None)
                self._write_all_episodes(state)

        self.commit(change)

    def commit(self, change: Callable[[State], None]) -> State:
        self._check_writable()
        committed_before = self._may_have_committed

        def guarded(state: State) -> None:
            self._may_have_committed = committed_before
            change(state)
            if not self._lease.file.exists():
                raise Conflict("gc took this job for abandoned and removed its work; run the command again")
            self._may_have_committed = True

        return self._log.commit(guarded)

    def _has_newer_results(self, name: str, kind: str, entry: CollectionEntry, ours: pd.DataFrame) -> bool:
        from tabero_lake.store.results import covered

        stored = self._read_results(name, entry.results[kind]) if kind in entry.results else None
        return stored is not None and not covered(stored) <= covered(ours)

    def _write_results(self, state: State, name: str, kind: str, rows: pd.DataFrame) -> None:
        from tabero_lake.store import results

        entry = state.collections[name]
        table = results.aligned(rows, self._snapshot(name, entry.current.id))
        entry.results[kind] = results.write_table(
            self.collection_folder(name), f"{self.id}/{kind}.parquet", table
        )

    def _write_all_episodes(self, state: State) -> None:
        from tabero_lake.store import results
        from tabero_lake.store.episode_table import concat_tables

        self._own(ALL_EPISODES)
        tables = []
        for name, entry in state.collections.items():
            try:
                tables.append(self._snapshot(name, entry.current.id).table)
            except DamagedLake as error:
                warn(f"the catalog's table of all episodes leaves out {name!r}, since {error}")
        state.episodes = results.write_table(
            self.root / DATA / ALL_EPISODES, f"{self.id}/{TABLE}", concat_tables(tables)
        )

    def _own(self, parent: str) -> Location:
        self._check_writable()
        self._folders.add(folder := self.root / DATA / parent / self.id)
        return folder

    def _check_writable(self) -> None:
        if self._write_error:
            raise self._write_error
