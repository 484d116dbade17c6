"""The tasks of a LeRobot export: the data files of a run of episodes, an episode's videos, and their table."""

import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabero_lake.episodes.columns import Feature, Rows
from tabero_lake.episodes.spills import Spiller
from tabero_lake.errors import Unsupported
from tabero_lake.export.clips import Clip, Losses
from tabero_lake.export.lerobot import tables
from tabero_lake.export.lerobot.options import LeRobotOptions
from tabero_lake.export.lerobot.standard import views
from tabero_lake.export.lerobot.tally import Tally, sample
from tabero_lake.export.lerobot.versions import VERSIONS, Episodes, Row
from tabero_lake.export.pictures import Shot, encoded, stored_format
from tabero_lake.export.plan import Entry, Run
from tabero_lake.export.stage import Stage
from tabero_lake.physics.pictures import encode, exact_png
from tabero_lake.physics.statistics import Statistics, by_column, describe, shaped

_ROWS_PER_GROUP = 512
_DEEPEST_IN_V2 = 2**15 - 1  # its reader takes a PNG's 16 bits for signed


@dataclass(frozen=True)
class Writer:
    options: LeRobotOptions
    fps: float
    task_numbers: dict[str, int]
    videos: list[str]
    annotations: list[str]  # texts that are stored as their numbers in the table of tasks
    flat: bool  # every tensor gets one axis

    def declared(self, features: Mapping[str, Feature]) -> dict[str, Feature]:
        return {
            **{key: self._as_written(key, feature) for key, feature in features.items()},
            **dict.fromkeys(self.annotations, tables.BOOKKEEPING["task_index"]),
            **tables.BOOKKEEPING,
        }

    def stored(self, features: Mapping[str, Feature]) -> dict[str, Feature]:
        """The columns of the data files."""
        return {key: one for key, one in self.declared(features).items() if key not in self.videos}

    def frames(self, stage: Stage, features: dict[str, Feature], run: Run, clips: list[Clip]) -> list[Any]:
        """Write the run's data files. For each episode, return its tasks, its notes and the tallies of its PNGs."""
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
                    pictures = {
                        key: self._stills(clip, key, features[key], one) for key, one in tallies.items()
                    }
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
                    told.append({"tasks": list(dict.fromkeys(tasks)), "stills": stills, "notes": clip.notes})
        run.spill(stage, spiller)
        with stage.writing(stage.scratch / f"statistics-{run.number}.npz") as temporary:
            np.savez(temporary, **{key: np.stack(rows) for key, rows in statistics.items()})  # type: ignore[arg-type]
        return told

    def film(self, stage: Stage, entry: Entry) -> dict[str, Any]:
        """Write an episode's videos, and say how each was written."""
        rows, version = Rows.of(entry.episode, self.options.align), VERSIONS[self.options.codebase_version]
        shown = views(self.options, rows, Losses(self.options.leave_out))
        footage = {}
        for key in self.videos:
            with stage.writing(stage.folder / version.video_file(key, entry.number)) as temporary:
                footage[key] = self._write_video(shown[key], entry, temporary)
        return footage

    def describe(self, stage: Stage, part: tuple[int, bool, list[Row], list[dict[str, Any]]]) -> None:
        """Write a run's rows of the table of episodes, now that its cameras are tallied."""
        run, described, rows, cameras = part
        statistics: dict[str, Statistics] = {}
        with np.load(io.BytesIO((stage.scratch / f"statistics-{run}.npz").read())) as saved:
            for name, values in saved.items():
                key, _, statistic = name.rpartition("/")
                statistics.setdefault(key, {})[statistic] = values
        for key in cameras[0]:
            found = [self.statistics(Tally.from_json(episode[key]["tally"])) for episode in cameras]
            statistics[key] = {name: np.stack([one[name] for one in found]) for name in found[0]}
        listed = Episodes(run, rows, statistics if described else {}, self.videos, self.fps)
        VERSIONS[self.options.codebase_version].write_episodes(stage, listed)

    def statistics(self, tally: Tally) -> Statistics:
        """The v2.1 reader wants three channels of every camera."""
        if self.options.is_v2:
            tally = replace(tally, counts=np.broadcast_to(tally.counts, (3, len(tally.levels))))
        return tally.statistics

    def _as_written(self, key: str, feature: Feature) -> Feature:
        if key in tables.RECORDS and feature.kind == "text" and not self.options.is_v2:
            return replace(feature, kind=key)
        deep = feature.is_numeric and len(feature.shape) > 1
        return replace(feature, shape=(math.prod(feature.shape),)) if deep and self.flat else feature

    def _stills(self, clip: Clip, key: str, feature: Feature, tally: Tally) -> list[bytes]:
        """Depths are written as LeRobot's own writer does: whole ones as PNGs, and others as TIFFs."""
        pictures = clip.pictures[key]
        frames = tally.watch(pictures.frames(), clip.length)
        if feature.kind != "depth":
            return list(encoded(pictures, frames, stored_format(pictures) or "png"))
        if feature.dtype not in ("uint8", "uint16"):
            return [encode(frame[..., 0].astype(np.float32), "tiff") for frame in frames]
        stills = []
        for frame in frames:
            if self.options.is_v2 and frame.max() > _DEEPEST_IN_V2:
                raise Unsupported(
                    f"{key} holds the depth {frame.max()}, which the v2.1 reader would turn negative; use "
                    f"--codebase-version v3.0, or --leave-out {pictures.cameras[0].name}"
                )
            stills.append(exact_png(frame.astype(np.uint16)))
        return stills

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
        from tabero_lake.export.lerobot.videos import copy_video, encode_video, form_of

        tally, camera, copied = Tally(), view.camera, False
        if camera.video and view.is_as_stored and not self.options.reencode:
            with entry.episode.open_video(camera.video) as source:
                copied = copy_video(source, path, self.fps, entry.length, view.has_depths)
        if copied:
            for frame in camera.take(sample(entry.length)):
                tally.add(frame)
        else:
            height, width, _ = view.feature.shape
            encode_video(
                tally.watch(view.frames(), entry.length), path, self.fps, height, width, view.quantisation
            )
        return {"tally": tally.to_json(), "form": form_of(path), "copied": copied}


def timestamps(length: int, fps: float) -> np.ndarray:
    return (np.arange(length) / fps).astype(np.float32)


def _parquet_writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    # Readers pick episodes by episode_index; other column statistics and dictionaries only cost time.
    return pq.ParquetWriter(
        path, schema, compression="snappy", use_dictionary=False, write_statistics=["episode_index"]
    )
