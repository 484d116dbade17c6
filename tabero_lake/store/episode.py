"""A handle on one stored episode, small enough to send to a worker."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np

from tabero_lake.errors import LakeError, unknown_name
from tabero_lake.model.bindings import VIDEO
from tabero_lake.model.fields import Attributes, Field
from tabero_lake.model.values import from_stored, unpack
from tabero_lake.model.videos import Video
from tabero_lake.runtime.location import Location
from tabero_lake.store import videos
from tabero_lake.store.placement import Variable, read_field, rows_shape
from tabero_lake.store.records import EpisodeRecord, SourceRecord
from tabero_lake.store.shards import Block, StoredArray


@dataclass(frozen=True)
class Storage:
    """What the episodes of one version share."""

    collection: str
    folder: Location
    variables: dict[str, Variable]  # by source path
    shared: dict[Any, Any] = field(default_factory=dict, compare=False)  # what readers have worked out

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.collection, self.folder, self.variables)

    def sources(self, record: EpisodeRecord) -> dict[str, str]:
        """The name of each of an episode's fields and videos, by path and by name."""
        names = {each.path: self.variables[each.path].name for each in record.layout}
        videos = [VIDEO + suffix for suffix in record.videos]
        return names | {name: name for name in (*videos, *names.values())}


@dataclass(frozen=True, eq=False, repr=False)
class StoredEpisode:
    storage: Storage
    index: int
    frame_start: int
    stream_starts: dict[str, int]  # by source path
    record: EpisodeRecord
    source: SourceRecord
    row: dict[str, Any]
    named: Mapping[str, str]  # the user's corrections

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "fields"}

    @property
    def collection(self) -> str:
        return self.storage.collection

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def revision(self) -> str:
        return self.record.revision

    @property
    def num_frames(self) -> int:
        return self.record.num_frames

    @property
    def videos(self) -> dict[str, Video]:
        return self.record.videos

    @property
    def label(self) -> str:
        return f"{self.collection} episode {self.index} ({self.id})"

    @cached_property
    def fields(self) -> dict[str, Field]:
        variables = self.storage.variables
        return {
            variables[field.path].name: field.with_frames(self.num_frames) for field in self.record.layout
        }

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> np.ndarray:
        if name not in self.fields:
            raise LakeError(f"{self.label}: {unknown_name('field', name, self.fields)}")
        field = self.fields[name]
        return read_field(
            self.storage.variables[field.path], field, self.first_row(field.path), slice(start, stop)
        )

    def first_row(self, path: str) -> int:
        placement = self.storage.variables[path].placement
        return (
            self.stream_starts[path]
            if placement == "stream"
            else self.frame_start
            if placement == "frame"
            else self.index
        )

    def attrs(self) -> Attributes:
        """Of the demo (""), of its arrays and groups (their paths), and of the file ("/", "/data")."""
        packed = self.source.extras.read(self.storage.folder)["attrs"] | self.record.attrs.read(
            self.storage.folder
        )
        attrs = {
            path: {name: unpack(value) for name, value in named.items()} for path, named in packed.items()
        }
        return {"": {}} | attrs

    def file_arrays(self) -> dict[str, np.ndarray]:
        return {
            path: unpack(array)
            for path, array in self.source.extras.read(self.storage.folder)["arrays"].items()
        }

    def open_video(self, suffix: str) -> BinaryIO:
        return videos.open_video(self.storage.folder, self.videos[suffix])

    def video_frames(self, suffix: str, frames: Iterable[int]) -> Iterator[np.ndarray]:
        return videos.video_frames(self.storage.folder, self.videos[suffix], frames)


def read_together(wanted: Iterable[tuple[StoredEpisode, str | None]]) -> list[np.ndarray | None]:
    """Fields of numbers, by path. Each array is asked once for all its episodes, which on S3 is a request a shard."""
    found: list[tuple[np.ndarray, Field] | None] = []
    requests: dict[StoredArray, list[Block]] = defaultdict(list)
    for episode, path in wanted:
        if path is None:
            found.append(None)
            continue
        _, placement, array = episode.storage.variables[path]
        own = next(each for each in episode.record.layout if each.path == path).with_frames(
            episode.num_frames
        )
        rows = np.empty(rows_shape(own.shape, placement, array.ndim), array.dtype)
        requests[array].append((episode.first_row(path), rows))
        found.append((rows, own))
    if requests:
        next(iter(requests)).location.each(lambda array: array.read_into(requests[array]), requests)
    return [each and from_stored(each[0].reshape(each[1].shape), each[1].type) for each in found]
