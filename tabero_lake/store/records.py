"""What a version knows about its source files and episodes, apart from their arrays."""

import gzip
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from tabero_lake.errors import DamagedLake
from tabero_lake.model.bindings import Bindings, bindings_from_json, bindings_to_json
from tabero_lake.model.fields import Layout, layout_from_json, layout_to_json
from tabero_lake.model.videos import Video
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import check_digest, digest
from tabero_lake.store.listings import PART_ROWS

_GAP_BYTES = 2**16


class Note(NamedTuple):
    """One line of JSON in a gzip file of many, each compressed alone so that it can be read alone."""

    file: str  # from the collection's folder
    offset: int
    length: int
    digest: str

    def read(self, folder: Location) -> Any:
        return next(read_notes(folder, [self]))


def packed_notes(folder: Location, notes: Sequence[Note]) -> list[bytes]:
    """Notes that lie close together in a file are fetched in one request."""
    runs: list[list[Note]] = []
    for note in sorted(set(notes)):
        last = runs[-1][-1] if runs else None
        if not last or last.file != note.file or note.offset - last.offset - last.length > _GAP_BYTES:
            runs.append([])
        runs[-1].append(note)

    def fetch(run: list[Note]) -> list[tuple[Note, bytes]]:
        file, start = folder / run[0].file, run[0].offset
        try:
            (data,) = file.read_ranges([(start, run[-1].offset + run[-1].length - start)])
        except FileNotFoundError:
            raise DamagedLake(f"{file} is missing") from None
        found = [(note, data[note.offset - start : note.offset - start + note.length]) for note in run]
        for note, packed in found:
            check_digest(packed, note.digest, file)
        return found

    packed = dict(chain.from_iterable(folder.each(fetch, runs) if len(runs) > 1 else map(fetch, runs)))
    return [packed[note] for note in notes]


def read_notes(folder: Location, notes: Sequence[Note]) -> Iterator[Any]:
    return (json.loads(gzip.decompress(packed)) for packed in packed_notes(folder, notes))


class NoteWriter:
    def __init__(self, folder: Location, file: str, held: Iterable[Note] = ()) -> None:
        """The notes that are `held` already are not written again."""
        self._folder, self._file, self._held = folder, file, {note.digest: note for note in held}
        self._data = bytearray()

    def add(self, content: Any) -> Note:
        return self.add_packed(gzip.compress(json.dumps(content).encode() + b"\n", 1, mtime=0))

    def add_packed(self, packed: bytes) -> Note:
        if (checksum := digest(packed)) not in self._held:
            self._held[checksum] = Note(self._file, len(self._data), len(packed), checksum)
            self._data += packed
        return self._held[checksum]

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
    videos_in_order: bool = False  # --videos-in-order
    earlier: tuple[str, ...] = ()  # digests that the file has had, and whose demos are all still here
    # By demo, the id of the episode that it is a copy of.
    repeats: dict[str, str] = field(default_factory=dict)
    framing: dict[str, Any] = field(default_factory=dict)  # of a log: the options that made its episodes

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
    own_id: str = ""  # left out while it is that of its place
    mark: str = ""  # a digest of its motion, by which the same demo is found elsewhere
    # What its other places gave it, and this one does not: a rate, a task, and that it is held out of training.
    told: dict[str, Any] = field(default_factory=dict)
    other_ids: tuple[str, ...] = ()  # those that it has in lakes that it was copied from
    # What an HDF5 export brought along: named signals, a rate, a task, and labels on its instruction and outcome.
    said: dict[str, Any] = field(default_factory=dict)

    @property
    def file_key(self) -> str:
        """The key of its file's latest record. A former one's key goes on after a slash."""
        return self.source.partition("/")[0]

    @property
    def id(self) -> str:
        return self.own_id or episode_id(self.file_key, self.demo)

    def placed(self, source: str, demo: str) -> "EpisodeRecord":
        """The same episode, found in this place."""
        usual = episode_id(source.partition("/")[0], demo)
        return replace(self, source=source, demo=demo, own_id=self.id * (self.id != usual))


@dataclass(frozen=True)
class DroppedRecord:
    """Enough of a dropped episode to know its demo again. Format 2 knew only its place."""

    id: str
    file_key: str
    demo: str
    mark: str = ""
    content: str = ""
    job: str = ""  # the one that dropped it
    copied: bool = False  # it was dropped in another lake
    description: str = ""  # a digest of its attributes
    language: str | None = None
    videos: tuple[str, ...] = ()  # digests


def episode_id(file_key: str, demo: str) -> str:
    return f"{file_key}/{demo}" if demo else file_key


@dataclass
class Records:
    sources: dict[str, SourceRecord] = field(default_factory=dict)
    episodes: list[EpisodeRecord] = field(default_factory=list)
    dropped: dict[str, DroppedRecord] = field(default_factory=dict)  # by id

    @property
    def live_sources(self) -> list[SourceRecord]:
        return [source for source in self.sources.values() if not source.is_former]

    def copy(self) -> "Records":
        return Records(dict(self.sources), list(self.episodes), dict(self.dropped))

    def keep_apart(self, indices: Iterable[int], source: SourceRecord, version: str) -> None:
        """These episodes keep `source` as it now is, whatever becomes of its file."""
        former = replace(source, key=f"{source.key}/{version}", earlier=(), repeats={})
        for index in indices:
            if self.episodes[index].source == source.key:
                self.sources[former.key] = former
                self.episodes[index] = replace(self.episodes[index], source=former.key)

    def files(self) -> dict[str, str | None]:
        """The files of notes, and the videos with their checksums."""
        notes = (*(each.extras for each in self.sources.values()), *(each.attrs for each in self.episodes))
        videos = {video.file: video.digest for each in self.episodes for video in each.videos.values()}
        return {**dict.fromkeys(note.file for note in notes), **videos}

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

    def to_parts(self) -> list[bytes]:
        """Each stands alone, so that an append changes only the last."""
        lists: tuple[list[Any], ...] = list(self.sources.values()), self.episodes, list(self.dropped.values())
        starts = range(0, max(map(len, lists)), PART_ROWS)
        return [_part(*(each[start : start + PART_ROWS] for each in lists)) for start in starts]

    @classmethod
    def from_parts(cls, documents: Iterable[dict[str, Any]]) -> "Records":
        # Equal ones become one object, which makes comparing them quick.
        layout_of, bindings_of = (
            cache(lambda text, parse=parse: parse(json.loads(text)))
            for parse in (layout_from_json, bindings_from_json)
        )
        records = cls()
        for document in documents:
            layouts = [layout_of(json.dumps(each)) for each in document["layouts"]]
            bindings = [bindings_of(json.dumps(each)) for each in document.get("bindings", ())]
            for stored in document["episodes"]:
                stored["layout"] = layouts[stored["layout"]]
                stored["bindings"] = bindings[stored["bindings"]] if bindings else {}
                stored["attrs"] = Note(*stored["attrs"])
                stored["videos"] = {name: Video(**video) for name, video in stored["videos"].items()}
                stored |= {name: tuple(stored.get(name, ())) for name in ("missing_videos", "other_ids")}
                records.episodes.append(EpisodeRecord(**stored))
            records.sources |= {
                each.key: each for each in msgspec.convert(document["sources"], list[SourceRecord])
            }
            places = [(each["key"], demo) for each in document["sources"] for demo in each.get("dropped", ())]
            dropped = [DroppedRecord(episode_id(*place), *place) for place in places]
            dropped += msgspec.convert(document.get("dropped", ()), list[DroppedRecord])
            records.dropped |= {each.id: each for each in dropped}
        return records


def _part(sources: list[SourceRecord], episodes: list[EpisodeRecord], dropped: list[DroppedRecord]) -> bytes:
    layouts, numbers = Records({}, episodes).layouts()
    distinct: dict[str, int] = {}

    def plain(episode: EpisodeRecord, layout: int) -> dict[str, Any]:
        bindings = distinct.setdefault(json.dumps(bindings_to_json(episode.bindings)), len(distinct))
        videos = {name: video._asdict() for name, video in episode.videos.items()}
        return vars(episode) | {"layout": layout, "bindings": bindings, "videos": videos}

    document = {
        "layouts": [layout_to_json(layout) for layout in layouts],
        "sources": list(map(vars, sources)),
        "episodes": list(map(plain, episodes, numbers)),
        "bindings": list(map(json.loads, distinct)),
        "dropped": list(map(vars, dropped)),
    }
    return gzip.compress(json.dumps(document).encode(), 1, mtime=0)
