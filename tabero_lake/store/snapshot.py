"""One version of a collection. It never changes, so everything about it is read once."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from tabero_lake.model.corrections import EVERY_NAME, FILE, binding_facts, corrected
from tabero_lake.model.fields import Field, Layout
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import (
    FORMAT_VERSION,
    Checksums,
    check_digest,
    check_format,
    digest,
    read_checked,
    read_json,
    write_checked,
)
from tabero_lake.store.dimensions import FRAME
from tabero_lake.store.episode import Storage, StoredEpisode
from tabero_lake.store.groups import Group
from tabero_lake.store.placement import Placement, Variable, rows_shape
from tabero_lake.store.records import EpisodeRecord, Records
from tabero_lake.store.rows import episode_rows
from tabero_lake.store.shards import ArraySpec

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
    checksums: Checksums = field(default_factory=dict)
    data_checksum: str = ""  # of the group's zarr.json
    format_version: int = FORMAT_VERSION
    rules: int = 0  # the version of the recorders' rules that its records follow
    sparse: dict[str, list[int]] = field(default_factory=dict)  # the shards of arrays that have only some
    # Like `variables`: where a field of `frame` lies in the episodes in which it has no row per frame.
    unaligned: dict[str, tuple[str, Placement]] = field(default_factory=dict)
    # Those that the user named for some episodes: by signal and text, their ids. "" exempts them from `signals`.
    exceptions: dict[str, dict[str, list[str]]] = field(default_factory=dict)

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
        return replace(self, signals=other.signals, exceptions=other.exceptions)


class Rules(NamedTuple):
    """What the store is told of recorders and jobs, since it knows none."""

    version: int  # of the recorders' rules
    reread: Callable[[StoredEpisode], EpisodeRecord]  # applies them to an older episode
    completed: Callable[[pd.DataFrame], pd.DataFrame]  # adds the columns that follow from others in their row
    related: dict[str, Callable[[dict[str, pd.DataFrame]], dict[str, pd.DataFrame]]]  # see `Job._relate`


class Snapshot:
    def __init__(self, name: str, folder: Location, version: str, home: str, rules: Rules) -> None:
        """`home` is the job's folder that holds its manifest, records and table."""
        self.name, self.folder, self.version, self.home, self.rules = name, folder, version, home, rules

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.name, self.folder, self.version, self.home, self.rules)

    def write(self, records: Records, manifest: Manifest) -> Snapshot:
        """Describe a version whose arrays are written. It stays invisible until it is published."""
        from tabero_lake.store.episode_table import build_table, to_parquet

        self.records = records
        self.table = build_table(self.rows)
        home = self.folder / self.home
        files = {RECORDS: records.to_bytes(), TABLE: to_parquet(self.table)}
        self.manifest = replace(
            manifest,
            checksums={file: write_checked(home / file, content) for file, content in files.items()},
            data_checksum=manifest.data_checksum
            or digest((self.folder / manifest.data / "zarr.json").read()),
            format_version=FORMAT_VERSION,
            rules=self.rules.version,
        )
        document = {key: value for key, value in vars(self.manifest).items() if value or key != "exceptions"}
        sealed = document | {"checksum": digest(json.dumps(document).encode())}
        (home / MANIFEST).write(json.dumps(sealed, indent=1).encode())
        return self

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
        return Records.from_json(
            read_json(self.folder / self.home / RECORDS, self.manifest.checksums[RECORDS])
        )

    @cached_property
    def records(self) -> Records:
        stored = self.stored_records
        if not self.is_outdated:
            return stored
        episodes = self._episodes(stored, episode_rows(self.name, stored))
        return Records(stored.sources, [self.rules.reread(episode) for episode in episodes])

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return episode_rows(self.name, self.records)

    @cached_property
    def table(self) -> pd.DataFrame:
        from tabero_lake.store.episode_table import build_table, from_parquet

        if self.is_outdated:
            return build_table(self.rows)
        return from_parquet(read_checked(self.folder / self.home / TABLE, self.manifest.checksums[TABLE]))

    @cached_property
    def group(self) -> Group:
        return Group(self.folder / self.manifest.data, self.manifest.data_checksum, self.manifest.sparse)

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

    def files_in_use(self) -> set[str]:
        """Files and groups of this version, from the collection's folder. Some lie in earlier versions' folders."""
        used = {f"{self.home}/{file}" for file in (MANIFEST, TABLE, RECORDS)}
        used |= {self.manifest.data, f"{self.manifest.data}.checksums.json"}
        used |= {source.extras.file for source in self.stored_records.sources.values()}
        for record in self.stored_records.episodes:
            used |= {record.attrs.file, *(video.file for video in record.videos.values())}
        return used


def _stamp(named: dict[str, str]) -> str:
    return digest(repr(sorted(named.items())).encode())[:8] if named else ""
