"""What a version knows about its source files and episodes, apart from their arrays."""

import gzip
import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from tabero_lake.errors import DamagedLake
from tabero_lake.model.bindings import Bindings, bindings_from_json, bindings_to_json
from tabero_lake.model.fields import Layout, layout_from_json, layout_to_json
from tabero_lake.model.videos import Video
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import digest


class Note(NamedTuple):
    """One line of JSON in a gzip file of many, each compressed alone so that it can be read alone."""

    file: str  # from the collection's folder
    offset: int
    length: int
    digest: str

    def read(self, folder: Location) -> Any:
        return json.loads(gzip.decompress(self.packed(folder)))

    def packed(self, folder: Location) -> bytes:
        try:
            (packed,) = (folder / self.file).read_ranges([(self.offset, self.length)])
        except FileNotFoundError:
            raise DamagedLake(f"{folder / self.file} is missing") from None
        if digest(packed) != self.digest:
            raise DamagedLake(f"{folder / self.file} is corrupt: it does not match its checksum")
        return packed


class NoteWriter:
    def __init__(self, folder: Location, file: str) -> None:
        self._folder, self._file = folder, file
        self._data = bytearray()

    def add(self, content: Any) -> Note:
        return self.add_packed(gzip.compress(json.dumps(content).encode() + b"\n", 1, mtime=0))

    def add_packed(self, packed: bytes) -> Note:
        self._data += packed
        return Note(self._file, len(self._data) - len(packed), len(packed), digest(packed))

    def close(self) -> None:
        if self._data:
            (self._folder / self._file).write(bytes(self._data))


@dataclass(frozen=True)
class SourceRecord:
    key: str  # never changes, even when the file moves
    path: str
    digest: str
    stamp: str  # size and times, to skip reading a file that nothing has touched
    format: str
    extras: Note  # the file's attributes, and its arrays outside the demos
    complete: bool = True  # no demo of it was refused
    fps: float | None = None  # --fps
    task: str | None = None  # --task
    forced: bool = False  # `format` came from --source
    earlier: tuple[str, ...] = ()  # digests that the file has had, and whose demos are all still here
    dropped: tuple[str, ...] = ()  # demos that a user took out

    @property
    def is_former(self) -> bool:
        """It is the file as it once was, kept for episodes that the file no longer vouches for."""
        return "/" in self.key


@dataclass(frozen=True)
class EpisodeRecord:
    source: str  # a SourceRecord's key
    demo: str
    revision: str  # the version in which anything about this episode last changed
    num_frames: int
    layout: Layout
    facts: dict[str, Any]
    short_attrs: dict[str, Any]
    attrs: Note
    videos: dict[str, Video] = field(default_factory=dict)
    missing_videos: tuple[str, ...] = ()
    bindings: Bindings = field(default_factory=dict)
    copied: str = ""  # the revision in which it came from another lake

    @property
    def file_key(self) -> str:
        """The key of its file's latest record. A former one's key goes on after a slash."""
        return self.source.partition("/")[0]

    @property
    def id(self) -> str:
        return episode_id(self.file_key, self.demo)


def episode_id(file_key: str, demo: str) -> str:
    return f"{file_key}/{demo}" if demo else file_key


@dataclass
class Records:
    sources: dict[str, SourceRecord] = field(default_factory=dict)
    episodes: list[EpisodeRecord] = field(default_factory=list)

    def keep_apart(self, indices: Iterable[int], source: SourceRecord, version: str) -> None:
        """These episodes keep `source` as it now is, whatever becomes of its file."""
        former = replace(source, key=f"{source.key}/{version}", earlier=(), dropped=())
        for index in indices:
            if self.episodes[index].source == source.key:
                self.sources[former.key] = former
                self.episodes[index] = replace(self.episodes[index], source=former.key)

    def forget_unused_sources(self) -> None:
        used = {episode.source for episode in self.episodes}
        self.sources = {key: each for key, each in self.sources.items() if key in used or not each.is_former}

    def layouts(self) -> tuple[list[Layout], list[int]]:
        """The distinct layouts, and which of them each episode has."""
        numbers: dict[Layout, int] = {}
        # Hashing a layout is slow, and most episodes share the very same object.
        by_identity: dict[int, int] = {}
        for episode in self.episodes:
            if id(episode.layout) not in by_identity:
                by_identity[id(episode.layout)] = numbers.setdefault(episode.layout, len(numbers))
        return list(numbers), [by_identity[id(episode.layout)] for episode in self.episodes]

    def to_bytes(self) -> bytes:
        layouts, numbers = self.layouts()
        distinct: dict[str, int] = {}

        def plain(episode: EpisodeRecord, layout: int) -> dict[str, Any]:
            bindings = distinct.setdefault(json.dumps(bindings_to_json(episode.bindings)), len(distinct))
            videos = {name: video._asdict() for name, video in episode.videos.items()}
            return vars(episode) | {"layout": layout, "bindings": bindings, "videos": videos}

        document = {
            "layouts": [layout_to_json(layout) for layout in layouts],
            "sources": [vars(source) for source in self.sources.values()],
            "episodes": list(map(plain, self.episodes, numbers)),
            "bindings": list(map(json.loads, distinct)),
        }
        return gzip.compress(json.dumps(document).encode(), 1, mtime=0)

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Records":
        layouts = [layout_from_json(layout) for layout in document["layouts"]]
        bindings = [bindings_from_json(each) for each in document.get("bindings", ())]

        def episode(stored: dict[str, Any]) -> EpisodeRecord:
            stored["layout"] = layouts[stored["layout"]]
            stored["bindings"] = bindings[stored["bindings"]] if bindings else {}
            stored["attrs"] = Note(*stored["attrs"])
            stored["videos"] = {name: Video(**video) for name, video in stored["videos"].items()}
            stored["missing_videos"] = tuple(stored["missing_videos"])
            return EpisodeRecord(**stored)

        sources = {each.key: each for each in msgspec.convert(document["sources"], list[SourceRecord])}
        return cls(sources, [episode(stored) for stored in document["episodes"]])
