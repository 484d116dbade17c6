"""The tasks of a LeRobot export: an episode's videos, and the data files of a run of episodes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tabero_lake.episodes.spills import Spill, Spiller
from tabero_lake.export.lerobot import tables
from tabero_lake.export.lerobot.versions import Version
from tabero_lake.export.pictures import View
from tabero_lake.export.plan import Entry, Target
from tabero_lake.physics.pictures import encode
from tabero_lake.physics.statistics import Statistics, by_column, describe, describe_histogram, shaped
from tabero_lake.runtime.location import Location

SAMPLED_FRAMES = 16
_ROWS_PER_GROUP = 512


@dataclass
class Tally:
    """The colours of a fixed sample of frames: 16 of each episode, evenly spaced."""

    counts: np.ndarray = field(default_factory=lambda: np.zeros((3, 256), np.int64))
    frames: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.counts + other.counts, self.frames + other.frames)

    def add(self, frame: np.ndarray) -> None:
        self.counts += np.reshape(Image.fromarray(frame).histogram(), (3, 256))
        self.frames += 1

    def watch(self, frames: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
        sample = _sample(length)
        for number, frame in enumerate(frames):
            if number in sample:
                self.add(frame)
            yield frame

    @property
    def statistics(self) -> Statistics:
        return describe_histogram(self.counts, self.frames)


@dataclass(frozen=True)
class Footage:
    """One video as it was written."""

    tally: Tally
    pixel_format: str
    copied: bool


@dataclass(frozen=True)
class Batch:
    number: int
    entries: Sequence[Entry]
    # For each entry, the tallies of its videos.
    filmed: Sequence[dict[str, Tally]]


def write_videos(target: Target, version: Version, reencode: bool, entry: Entry) -> dict[str, Footage]:
    footage = {}
    for key, view in target.layout(entry.episode).pictures.items():
        assert isinstance(view, View)
        with target.stage.writing(target.stage.folder / version.video_file(key, entry)) as temporary:
            footage[key] = _write_video(view, entry, temporary, target, reencode)
    return footage


def _write_video(view: View, entry: Entry, path: Path, target: Target, reencode: bool) -> Footage:
    from tabero_lake.export.lerobot.videos import copy_video, encode_video

    assert target.fps
    tally, camera = Tally(), view.camera
    unchanged = (
        not (view.is_resized or camera.upside_down) and entry.length == entry.episode.stored.num_frames
    )
    if camera.video and unchanged and not reencode:
        with entry.episode.open_video(camera.video) as source:
            pixel_format = copy_video(source, path, target.fps, entry.length)
        if pixel_format:
            for frame in camera.take(_sample(entry.length)):
                tally.add(frame)
            return Footage(tally, pixel_format, copied=True)
    frames = tally.watch(view.frames(), entry.length)
    return Footage(tally, encode_video(frames, path, target.fps, *view.feature.shape[:2]), copied=False)


def write_data(target: Target, version: Version, batch: Batch) -> tuple[Spill, dict[str, Tally]]:
    """Write the batch's frames and its rows of the episode table. Return what the statistics need."""
    stage, videos = target.stage, list(batch.filmed[0])
    features = {key: one for key, one in target.features.items() if key not in videos} | tables.BOOKKEEPING
    schema = tables.schema(features)
    spiller = Spiller(features)
    statistics, totals = [], {key: Tally() for key, one in target.features.items() if one.is_picture}
    pairs = zip(batch.entries, batch.filmed, strict=True)
    for name, group in groupby(pairs, lambda pair: version.data_file(batch.number, pair[0])):
        with stage.writing(stage.folder / name) as temporary, _parquet_writer(temporary, schema) as writer:
            for entry, filmed in group:
                values, pictures, tallies = _convert(target, entry, videos)
                columns = [tables.column((values | pictures)[key], one) for key, one in features.items()]
                writer.write_table(pa.table(columns, schema=schema), row_group_size=_ROWS_PER_GROUP)
                spiller.add(values)
                tallies |= filmed
                totals = {key: total + tallies[key] for key, total in totals.items()}
                numbers = {
                    key: shaped(describe(by_column(values[key])), one.shape, entry.length)
                    for key, one in features.items()
                    if one.is_numeric
                }
                statistics.append(numbers | {key: tally.statistics for key, tally in tallies.items()})
    version.write_episodes(target, batch.number, batch.entries, statistics, videos)
    path = stage.scratch / f"spill-{batch.number}"
    with stage.writing(path) as temporary, temporary.open("wb") as file:
        spiller.write(file)
    return Spill(Location(path), sum(entry.length for entry in batch.entries)), totals


def timestamps(length: int, fps: float) -> np.ndarray:
    return (np.arange(length) / fps).astype(np.float32)


def _convert(
    target: Target, entry: Entry, videos: list[str]
) -> tuple[dict[str, np.ndarray], dict[str, list[bytes]], dict[str, Tally]]:
    assert target.fps
    clip = target.layout(entry.episode)
    frames = np.arange(entry.length)
    values = clip.values(target.features) | {
        "timestamp": timestamps(entry.length, target.fps),
        "frame_index": frames,
        "episode_index": np.full(entry.length, entry.number),
        "index": entry.first_frame + frames,
        "task_index": np.full(entry.length, entry.task_number),
    }
    tallies = {key: Tally() for key in clip.pictures if key not in videos}
    pictures = {
        key: [
            encode(one, "png", compress_level=1)
            for one in tally.watch(clip.pictures[key].frames(), entry.length)
        ]
        for key, tally in tallies.items()
    }
    return values, pictures, tallies


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Readers pick episodes by episode_index; other column statistics and dictionaries only cost time.
    return pq.ParquetWriter(
        path, schema, compression="snappy", use_dictionary=False, write_statistics=["episode_index"]
    )


def _sample(length: int) -> list[int]:
    count = min(length, SAMPLED_FRAMES)
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]
