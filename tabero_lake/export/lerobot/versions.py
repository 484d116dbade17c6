"""Where v3.0 and v2.1 differ: the paths of their files, and their tables of episodes and tasks."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabero_lake.export.lerobot import tables
from tabero_lake.export.plan import Entry, Plan, Target
from tabero_lake.export.staging import Stage
from tabero_lake.physics.statistics import QUANTILES, Statistics, as_lists

FILES_PER_CHUNK = 1000
EpisodeStatistics = Sequence[Mapping[str, Statistics]]


class Version(Protocol):
    data_path: str
    video_path: str

    def data_file(self, task: int, entry: Entry) -> str: ...

    def video_file(self, key: str, entry: Entry) -> str: ...

    def write_episodes(
        self,
        target: Target,
        task: int,
        entries: Sequence[Entry],
        statistics: EpisodeStatistics,
        videos: list[str],
    ) -> None:
        """Record the episodes of one writing task."""

    def finish(self, plan: Plan, tasks: int, videos: list[str]) -> dict[str, Any]:
        """Complete the tables once all `tasks` have run, and return this version's own keys of info.json."""


class V3:
    """A data file for each writing task. A video for each episode, since joined H.264 may not decode."""

    data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    _episodes_path = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"

    def data_file(self, task: int, entry: Entry) -> str:
        return self.data_path.format(**_place(task))

    def video_file(self, key: str, entry: Entry) -> str:
        return self.video_path.format(video_key=key, **_place(entry.number))

    def write_episodes(
        self,
        target: Target,
        task: int,
        entries: Sequence[Entry],
        statistics: EpisodeStatistics,
        videos: list[str],
    ) -> None:
        table = pa.Table.from_pylist([_episode_row(entry, task, videos, target.fps) for entry in entries])
        for key, names in statistics[0].items():
            for name in names:
                values = np.stack([episode[key][name] for episode in statistics])
                table = table.append_column(f"stats/{key}/{name}", tables.nested_lists(values))
        _write_table(target.stage, self._episodes_path.format(**_place(task)), table)

    def finish(self, plan: Plan, tasks: int, videos: list[str]) -> dict[str, Any]:
        _write_table(plan.target.stage, "meta/tasks.parquet", tables.task_table(plan.tasks))
        return {"data_files_size_in_mb": 100, "video_files_size_in_mb": 200}


class V2:
    """A data file and a video for each episode, and tables as JSON lines."""

    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def data_file(self, task: int, entry: Entry) -> str:
        return self.data_path.format(
            episode_chunk=entry.number // FILES_PER_CHUNK, episode_index=entry.number
        )

    def video_file(self, key: str, entry: Entry) -> str:
        chunk = entry.number // FILES_PER_CHUNK
        return self.video_path.format(episode_chunk=chunk, video_key=key, episode_index=entry.number)

    def write_episodes(
        self,
        target: Target,
        task: int,
        entries: Sequence[Entry],
        statistics: EpisodeStatistics,
        videos: list[str],
    ) -> None:
        rows = []
        for entry, episode in zip(entries, statistics, strict=True):
            # A reader would merge per-episode quantiles into wrong ones; the exact ones are in stats.json.
            plain = {
                key: {n: v for n, v in one.items() if n not in QUANTILES} for key, one in episode.items()
            }
            rows.append({"episode_index": entry.number, "stats": as_lists(plain)})
        with target.stage.writing(self._statistics_part(target.stage, task)) as temporary:
            temporary.write_text(_lines(rows))

    def finish(self, plan: Plan, tasks: int, videos: list[str]) -> dict[str, Any]:
        stage, entries = plan.target.stage, plan.entries
        prompts = [{"task_index": number, "task": task} for number, task in enumerate(plan.tasks)]
        stage.write_text("meta/tasks.jsonl", _lines(prompts))
        stage.write_text("meta/episodes.jsonl", _lines([_identity(entry) for entry in entries]))
        with (stage.folder / "meta/episodes_stats.jsonl").open("wb") as joined:
            for task in range(tasks):
                with self._statistics_part(stage, task).open("rb") as part:
                    shutil.copyfileobj(part, joined)
        chunks = entries[-1].number // FILES_PER_CHUNK + 1
        return {"total_videos": len(entries) * len(videos), "total_chunks": chunks}

    @staticmethod
    def _statistics_part(stage: Stage, task: int) -> Path:
        return stage.scratch / f"episodes-{task}.jsonl"


VERSIONS: dict[str, Version] = {"v3.0": V3(), "v2.1": V2()}


def _place(file: int, prefix: str = "") -> dict[str, int]:
    chunk, index = divmod(file, FILES_PER_CHUNK)
    return {f"{prefix}chunk_index": chunk, f"{prefix}file_index": index}


def _identity(entry: Entry) -> dict[str, Any]:
    return {"episode_index": entry.number, "tasks": [entry.task], "length": entry.length}


def _episode_row(entry: Entry, task: int, videos: list[str], fps: Any) -> dict[str, Any]:
    row = _identity(entry) | _place(task, "data/") | _place(task, "meta/episodes/")
    row |= {"dataset_from_index": entry.first_frame, "dataset_to_index": entry.first_frame + entry.length}
    for key in videos:
        row |= _place(entry.number, f"videos/{key}/")
        row |= {f"videos/{key}/from_timestamp": 0.0, f"videos/{key}/to_timestamp": entry.length / fps}
    return row


def _write_table(stage: Stage, name: str, table: pa.Table) -> None:
    with stage.writing(stage.folder / name) as temporary:
        pq.write_table(table, temporary, compression="zstd", use_dictionary=False, write_statistics=False)


def _lines(rows: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
