"""The tasks of a LeRobot export: the data files of a run of episodes, an episode's videos, and their table."""

import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tabero_lake.episodes.columns import Feature, Rows
from tabero_lake.episodes.spills import Spiller
from tabero_lake.export.clips import Clip
from tabero_lake.export.lerobot import tables
from tabero_lake.export.lerobot.options import LeRobotOptions
from tabero_lake.export.lerobot.standard import views
from tabero_lake.export.lerobot.versions import VERSIONS, Row
from tabero_lake.export.pictures import Shot, encoded, stored_format
from tabero_lake.export.plan import Entry, Run
from tabero_lake.export.stage import Stage
from tabero_lake.physics.statistics import Statistics, by_column, describe, describe_histogram, shaped

SAMPLED_FRAMES = 16
_ROWS_PER_GROUP = 512


@dataclass
class Tally:
    """The colours of a fixed sample of frames: 16 of each episode, evenly spaced."""

    counts: np.ndarray = field(default_factory=lambda: np.zeros((3, 256), np.int64))
    frames: int = 0

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Tally":
        return cls(np.array(stored[0].split(), np.int64).reshape(3, 256), stored[1])

    def to_json(self) -> list[Any]:
        """As text, which takes a tenth of the memory of a list, for each camera of each episode."""
        return [" ".join(map(str, self.counts.ravel().tolist())), self.frames]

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
class Writer:
    options: LeRobotOptions
    fps: float
    task_numbers: dict[str, int]
    videos: list[str]
    annotations: list[str]  # texts that are stored as their numbers in the table of tasks

    def declared(self, features: Mapping[str, Feature]) -> dict[str, Feature]:
        return {
            **features,
            **dict.fromkeys(self.annotations, tables.BOOKKEEPING["task_index"]),
            **tables.BOOKKEEPING,
        }

    def stored(self, features: Mapping[str, Feature]) -> dict[str, Feature]:
        """The columns of the data files."""
        return {key: one for key, one in self.declared(features).items() if key not in self.videos}

    def frames(self, stage: Stage, features: dict[str, Feature], run: Run, clips: list[Clip]) -> list[Any]:
        """Write the run's data files. For each episode, return its tasks and the tallies of its PNGs."""
        stored, version = self.stored(features), VERSIONS[self.options.codebase_version]
        schema, spiller = tables.schema(stored), Spiller(stored)
        statistics: dict[str, list[np.ndarray]] = {}
        told = []
        pairs = zip(run.entries, clips, strict=True)
        for name, group in groupby(pairs, lambda pair: version.data_file(run.number, pair[0].number)):
            with (
                stage.writing(stage.folder / name) as temporary,
                _parquet_writer(temporary, schema) as writer,
            ):
                for entry, clip in group:
                    tasks = [entry.task] * clip.length if clip.tasks is None else clip.tasks.tolist()
                    values = self._values(features, entry, clip, tasks)
                    tallies = {key: Tally() for key in clip.pictures if key not in self.videos}
                    pictures = {key: _stills(clip, key, tally) for key, tally in tallies.items()}
                    columns = [tables.column((values | pictures)[key], one) for key, one in stored.items()]
                    writer.write_table(pa.table(columns, schema=schema), row_group_size=_ROWS_PER_GROUP)
                    spiller.add(values)
                    for key, one in stored.items():
                        if one.is_numeric:
                            for statistic, found in shaped(
                                describe(by_column(values[key])), one.shape, clip.length
                            ).items():
                                statistics.setdefault(f"{key}/{statistic}", []).append(found)
                    stills = {key: {"tally": tally.to_json()} for key, tally in tallies.items()}
                    told.append({"tasks": list(dict.fromkeys(tasks)), "stills": stills})
        if run.counted:
            run.spill(stage, spiller)
        with stage.writing(stage.scratch / f"statistics-{run.number}.npz") as temporary:
            np.savez(temporary, **{key: np.stack(rows) for key, rows in statistics.items()})  # type: ignore[arg-type]
        return told

    def film(self, stage: Stage, entry: Entry) -> dict[str, Any]:
        """Write an episode's videos, and say how each was written."""
        episode, version = entry.episode, VERSIONS[self.options.codebase_version]
        signals = episode.signals
        shown = views(self.options, episode, signals, Rows.of(episode, self.options.align))
        footage = {}
        for key in self.videos:
            with stage.writing(stage.folder / version.video_file(key, entry.number)) as temporary:
                footage[key] = self._write_video(shown[key], entry, temporary)
        return footage

    def describe(self, stage: Stage, part: tuple[int, list[Row], list[dict[str, Any]]]) -> None:
        """Write a run's rows of the table of episodes, now that its cameras are tallied."""
        run, rows, cameras = part
        statistics: dict[str, Statistics] = {}
        with np.load(io.BytesIO((stage.scratch / f"statistics-{run}.npz").read())) as saved:
            for name, values in saved.items():
                key, _, statistic = name.rpartition("/")
                statistics.setdefault(key, {})[statistic] = values
        for key in cameras[0]:
            found = [Tally.from_json(episode[key]["tally"]).statistics for episode in cameras]
            statistics[key] = {name: np.stack([one[name] for one in found]) for name in found[0]}
        VERSIONS[self.options.codebase_version].write_episodes(
            stage, run, rows, statistics, self.videos, self.fps
        )

    def _values(
        self, features: dict[str, Feature], entry: Entry, clip: Clip, tasks: list[str]
    ) -> dict[str, np.ndarray]:
        assert clip.length == entry.length, (
            "the frames of all episodes were numbered by their planned lengths"
        )
        values, frames = clip.values(features), np.arange(clip.length)
        texts = {key: values[key] for key in self.annotations} | {"task_index": tasks}
        return values | {
            "timestamp": timestamps(clip.length, self.fps),
            "frame_index": frames,
            "episode_index": np.full(clip.length, entry.number),
            "index": entry.first_frame + frames,
            **{key: np.array([self.task_numbers[text] for text in one]) for key, one in texts.items()},
        }

    def _write_video(self, view: Shot, entry: Entry, path: Path) -> dict[str, Any]:
        from tabero_lake.export.lerobot.videos import copy_video, encode_video

        tally, camera, form = Tally(), view.camera, None
        if camera.video and view.is_as_stored and not self.options.reencode:
            with entry.episode.open_video(camera.video) as source:
                pixel_format = copy_video(source, path, self.fps, entry.length)
            form = pixel_format and (entry.episode.videos[camera.video].codec, pixel_format)
        if copied := bool(form):
            for frame in camera.take(_sample(entry.length)):
                tally.add(frame)
        else:
            frames = tally.watch(view.frames(), entry.length)
            form = "h264", encode_video(frames, path, self.fps, *view.feature.shape[:2])
        return {"tally": tally.to_json(), "form": form, "copied": copied}


def timestamps(length: int, fps: float) -> np.ndarray:
    return (np.arange(length) / fps).astype(np.float32)


def _stills(clip: Clip, key: str, tally: Tally) -> list[bytes]:
    pictures = clip.pictures[key]
    return list(
        encoded(pictures, tally.watch(pictures.frames(), clip.length), stored_format(pictures) or "png")
    )


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Readers pick episodes by episode_index; other column statistics and dictionaries only cost time.
    return pq.ParquetWriter(
        path, schema, compression="snappy", use_dictionary=False, write_statistics=["episode_index"]
    )


def _sample(length: int) -> list[int]:
    count = min(length, SAMPLED_FRAMES)
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]
