"""One version of a collection. It never changes, so everything about it is read once."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tabero_lake.model.bindings import Binding
from tabero_lake.model.corrections import EVERY_NAME, FILE, binding_facts, corrected
from tabero_lake.model.fields import Field, Layout
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import (
    FORMAT_VERSION,
    Checksums,
    check_digest,
    check_format,
    digest,
    parse_json,
    read_json,
)
from tabero_lake.store.dimensions import FRAME, ROWS_OF
from tabero_lake.store.episode import Storage, StoredEpisode
from tabero_lake.store.groups import METADATA, Group
from tabero_lake.store.listings import parts_of, read_parts, write_parts
from tabero_lake.store.placement import Placement, Variable, rows_shape
from tabero_lake.store.records import EpisodeRecord, Records
from tabero_lake.store.rows import episode_rows
from tabero_lake.store.shards import ArraySpec
from tabero_lake.store.state import ResultEntry, State

if TYPE_CHECKING:
    import pandas as pd

MANIFEST = "manifest.json"
TABLE = "episodes.parquet"
RECORDS = "records.json.gz"


@dataclass(frozen=True)
class Manifest:
    data: str  # the Zarr group, from the collection's folder; a version with the same arrays shares it
    frame_chunk: int  # frames per Dask chunk
    variables: dict[str, tuple[str, Placement]]  # name and placement, by source path
    signals: dict[str, str] = field(default_factory=dict)  # those that the user named
    checksums: Checksums = field(default_factory=dict)  # of RECORDS and TABLE
    data_checksum: str = ""  # of the group's zarr.json
    format_version: int = FORMAT_VERSION
    rules: int = 0  # the version of the recorders' rules that its records follow
    sparse: dict[str, list[int]] = field(default_factory=dict)  # the shards of arrays that have only some
    # Like `variables`: where a field of `frame` lies in the episodes in which it has no row per frame.
    unaligned: dict[str, tuple[str, Placement]] = field(default_factory=dict)
    # Those that the user named for some episodes: by signal and text, their ids. "" exempts them from `signals`.
    exceptions: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    # When each was last named or taken back, for `copy`: by signal and job, the ids. None is the whole collection.
    named_in: dict[str, dict[str, list[str] | None]] = field(default_factory=dict)
    paths: dict[str, str] = field(default_factory=dict)  # of RECORDS and TABLE, unless they lie beside it

    def excepted(self, signal: str) -> dict[str, str]:
        return {id_: text for text, ids in self.exceptions.get(signal, {}).items() for id_ in ids}

    def excepting(self, signal: str, texts: dict[str, str]) -> Manifest:
        """With these texts for these episodes."""
        own: dict[str, list[str]] = {}
        for id_, text in sorted((self.excepted(signal) | texts).items()):
            if text != self.signals.get(signal, ""):
                own.setdefault(text, []).append(id_)
        return replace(
            self, exceptions={key: each for key, each in (self.exceptions | {signal: own}).items() if each}
        )

    def named_as(self, other: Manifest) -> Manifest:
        return replace(self, signals=other.signals, exceptions=other.exceptions, named_in=other.named_in)

    def dates(self, signal: str) -> dict[str | None, str]:
        """The job that last named a signal: for the whole collection (None), and for single episodes since."""
        dates: dict[str | None, str] = {}
        for job, ids in sorted(self.named_in.get(signal, {}).items()):
            dates |= dict.fromkeys(ids, job) if ids else {None: job}
        return dates

    def dating(self, signal: str, dates: dict[str | None, str]) -> Manifest:
        whole, by_job = dates.get(None, ""), dict[str, Any]()
        for id_, job in dates.items():
            if id_ and job > whole:
                by_job.setdefault(job, []).append(id_)
        by_job = {job: sorted(ids) for job, ids in by_job.items()} | ({whole: None} if whole else {})
        return replace(
            self, named_in={key: each for key, each in (self.named_in | {signal: by_job}).items() if each}
        )


class Rules(NamedTuple):
    """What the store is told of recorders and jobs, since it knows none."""

    version: int  # of the recorders' rules
    reread: Callable[[StoredEpisode], EpisodeRecord]  # applies them to an older episode
    completed: Callable[[pd.DataFrame], pd.DataFrame]  # adds the columns that follow from others in their row
    related: dict[str, Callable[..., dict[str, pd.DataFrame]]]  # see `Job._relate`
    # Within a job's commit, gives a set its entries in the catalog.
    show_set: Callable[[Any, State, str], None]


class Snapshot:
    def __init__(self, name: str, folder: Location, version: str, home: str, rules: Rules) -> None:
        """`home` is the job's folder that holds its manifest, records and table."""
        self.name, self.folder, self.version, self.home, self.rules = name, folder, version, home, rules

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.name, self.folder, self.version, self.home, self.rules)

    def write(self, records: Records, manifest: Manifest, base: Snapshot | None = None) -> Snapshot:
        """Describe a version whose arrays are written. It stays invisible until it is published."""
        from tabero_lake.store.episode_table import build_table, write_table

        self.records, self.manifest = records, manifest
        self.table = build_table(self.rows)
        entries = {
            RECORDS: write_parts(
                self.folder,
                f"{self.home}/{RECORDS}",
                records.to_parts(),
                base.entry(RECORDS) if base else None,
            ),
            TABLE: write_table(
                self.folder, f"{self.home}/{TABLE}", self.table, base.entry(TABLE) if base else None
            ),
        }
        self.manifest = replace(
            manifest,
            checksums={name: entry.checksum for name, entry in entries.items()},
            paths={name: entry.file for name, entry in entries.items()},
            format_version=FORMAT_VERSION,
            rules=self.rules.version,
        )
        sealed = vars(self.manifest) | {"checksum": digest(json.dumps(vars(self.manifest)).encode())}
        (self.folder / self.home / MANIFEST).write(json.dumps(sealed).encode())
        return self

    def entry(self, name: str) -> ResultEntry:
        """That of its RECORDS or its TABLE."""
        return ResultEntry(
            self.manifest.paths.get(name, f"{self.home}/{name}"), self.manifest.checksums[name]
        )

    @property
    def is_outdated(self) -> bool:
        """Its stored records follow older rules, so they are read again from the stored fields."""
        return self.manifest.rules < self.rules.version

    @cached_property
    def manifest(self) -> Manifest:
        file = self.folder / self.home / MANIFEST
        document = read_json(file)
        check_format(document.get("format_version"), file)
        checksum = document.pop("checksum", None)
        check_digest(json.dumps(document).encode(), checksum, file)
        return Manifest(**document)

    @cached_property
    def stored_records(self) -> Records:
        parts = read_parts(self.folder, self.entry(RECORDS))
        return Records.from_parts(parse_json(part, self.folder / self.home / RECORDS) for part in parts)

    @cached_property
    def records(self) -> Records:
        stored = self.stored_records
        if not self.is_outdated:
            return stored
        episodes = self._episodes(stored, episode_rows(self.name, stored))
        return Records(stored.sources, [self.rules.reread(episode) for episode in episodes], stored.dropped)

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        rows = episode_rows(self.name, self.records)
        if "action" in self.manifest.signals or "action" in self.manifest.exceptions:
            names = {each: own for path, (own, _) in self.manifest.variables.items() for each in (path, own)}
            for row, record in zip(rows, self.records.episodes, strict=True):
                own = {field.path for field in record.layout}
                sources = {each: names[each] for path in own & names.keys() for each in (path, names[path])}
                if isinstance(
                    action := corrected(record.bindings, self.named(record.id), sources).get("action"),
                    Binding,
                ):
                    row["action_kind"] = action.form.removesuffix("_xyzw") or "unknown"
        return rows

    @cached_property
    def table(self) -> pd.DataFrame:
        from tabero_lake.store.episode_table import build_table, read_table

        if self.is_outdated:
            return build_table(self.rows)
        return read_table(self.folder, self.entry(TABLE))

    @cached_property
    def group(self) -> Group:
        return Group(self.folder, self.manifest.data, self.manifest.data_checksum, self.manifest.sparse)

    @property
    def chunks(self) -> dict[str, int]:
        """Rows per Dask chunk along each leading dimension: outside `frame`, a shard of its widest variable."""
        chunks: dict[str, int] = {}
        for name, _ in (*self.manifest.variables.values(), *self.manifest.unaligned.values()):
            dim, spec = self.group.metadata[name]["dimension_names"][0], self.group.arrays[name].spec
            # A tiled array's shards follow its real values, and a Dask chunk holds the padding too.
            padded = ArraySpec.sized(spec.shape, spec.type, spec.dtype.itemsize, shard=spec.shard)
            rows = padded.shard if spec.tile else spec.shard
            chunks[dim] = min(rows, chunks.get(dim, rows))
        return chunks | {FRAME: self.manifest.frame_chunk}

    @cached_property
    def storage(self) -> Storage:
        variables = {
            path: Variable(name, placement, self.group.arrays[name])
            for path, (name, placement) in self.manifest.variables.items()
        }
        return Storage(self.name, self.folder, variables)

    @cached_property
    def episodes(self) -> list[StoredEpisode]:
        return self._episodes(self.records, self.rows)

    def _episodes(self, records: Records, rows: list[dict[str, Any]]) -> list[StoredEpisode]:
        layouts, numbers = records.layouts()
        storages = [self._storage_of(layout) for layout in layouts]
        ends: Counter[str] = Counter()
        episodes = []
        for index, (record, row, number) in enumerate(zip(records.episodes, rows, numbers, strict=True)):
            storage, streams = storages[number]
            starts = {stream.path: ends[stream.path] for stream in streams}
            for stream in streams:
                ends[stream.path] += rows_shape(stream.with_frames(record.num_frames).shape, "stream")[0]
            source = records.sources[record.source]
            named = self.named(record.id)
            episodes.append(
                StoredEpisode(storage, index, row["frame_start"], starts, record, source, row, named)
            )
        return episodes

    def _storage_of(self, layout: Layout) -> tuple[Storage, list[Field]]:
        """The arrays that hold a layout's fields, and which of those lie in streams."""
        storage, unaligned = self.storage, {}
        for each in layout:
            if each.path in self.manifest.unaligned and not each.per_frame:
                name, placement = self.manifest.unaligned[each.path]
                own_name = storage.variables[each.path].name
                unaligned[each.path] = Variable(own_name, placement, self.group.arrays[name])
        if unaligned:
            storage = replace(storage, variables=storage.variables | unaligned)
        return storage, [each for each in layout if storage.variables[each.path].placement == "stream"]

    @cached_property
    def revisions(self) -> list[tuple[str, str]]:
        """Each episode's id and revision. A result is current while these match."""
        return [(record.id, record.revision) for record in self.records.episodes]

    @property
    def content(self) -> str:
        """Stays the same when only the path of a source file changes."""
        stamped = [
            (id_, f"{revision}+{_stamp(self.named(id_))}".removesuffix("+"))
            for id_, revision in self.revisions
        ]
        return digest(json.dumps(stamped).encode())

    def named(self, episode_id: str) -> dict[str, str]:
        """The user's corrections of an episode. Episodes with the same share one object."""
        return self._exceptions.get(episode_id, self.manifest.signals)

    @cached_property
    def _exceptions(self) -> dict[str, dict[str, str]]:
        own: dict[str, dict[str, str]] = defaultdict(lambda: dict(self.manifest.signals))
        for signal in self.manifest.exceptions:
            for id_, text in self.manifest.excepted(signal).items():
                own[id_][signal] = text
        shared: dict[str, dict[str, str]] = {}
        kept = {id_: {signal: text for signal, text in named.items() if text} for id_, named in own.items()}
        return {id_: shared.setdefault(repr(named), named) for id_, named in kept.items()}

    @cached_property
    def binding_facts(self) -> list[dict[str, str]]:
        """For each episode, how its signals are read."""
        shared: dict[Any, dict[str, str]] = {}
        found = []
        for record in self.records.episodes:
            named, file = self.named(record.id), self.records.sources[record.source].extras.digest
            key = id(record.bindings), id(named), file, (id(record.layout), *record.videos) if named else ()
            if key not in shared:
                bindings = corrected(record.bindings, named, self.storage.sources(record) if named else {})
                shared[key] = binding_facts(bindings) | {EVERY_NAME: _stamp(named), FILE: file}
            found.append(shared[key])
        return found

    def files(self) -> dict[str, str | None]:
        """All that this version needs, from the collection's folder, with the checksum of each that has one."""
        return {**dict(self.group.files.values()), **self.table_files(), **self.stored_records.files()}

    def table_files(self) -> dict[str, str]:
        entries = [self.entry(RECORDS), self.entry(TABLE)]
        parts = (part for entry in entries for part in parts_of(self.folder, entry))
        return {entry.file: entry.checksum for entry in entries} | dict(parts)

    def episodes_in(self, key: str) -> tuple[int, ...]:
        """The episodes that have recorded values in a file of the group."""
        name, _, file = key.rpartition("/")
        if file == METADATA:
            return ()
        array, found = self.group.arrays[name], []
        low, size = array.spec.rows_at(key).start, array.spec.shard
        if path := self.group.metadata[name]["attributes"].get(ROWS_OF):
            array = self.storage.variables[path].array
        for episode in self.episodes:
            variables = episode.storage.variables
            for own in (each for each in episode.record.layout if variables[each.path].array is array):
                start = episode.first_row(own.path)
                rows = rows_shape(own.with_frames(episode.num_frames).shape, variables[own.path].placement)[0]
                found += [episode.index] * (max(start, low) < min(start + rows, low + size))
        return tuple(found)

    def paths_in_use(self, seen: set[str]) -> set[str]:
        """As `files`, with whole folders where it can. Parts of records that were `seen` are not read again."""
        records, table = (parts_of(self.folder, self.entry(name)) for name in (RECORDS, TABLE))
        used = {f"{self.home}/{MANIFEST}", *(self.entry(name).file for name in (RECORDS, TABLE))}
        used |= {part.path for part in (*records, *table)} | self.group.paths_in_use()
        for part in (part for part in records if part.path not in seen):
            used |= Records.from_parts([read_json(self.folder / part.path, part.checksum)]).files().keys()
        seen |= {part.path for part in records}
        return used


def _stamp(named: dict[str, str]) -> str:
    return digest(repr(sorted(named.items())).encode())[:8] if named else ""
