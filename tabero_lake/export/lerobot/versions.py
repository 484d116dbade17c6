"""Where v3.0 and v2.1 differ: the paths of their files, and their tables of episodes and tasks."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tabero_lake.export.lerobot import tables
from tabero_lake.export.stage import Stage
from tabero_lake.physics.statistics import QUANTILES, Statistics

FILES_PER_CHUNK = 1000


class Row(NamedTuple):
    """An episode in the table of episodes."""

    number: int
    first_frame: int
    length: int
    tasks: list[str]
    notes: dict[str, Any]
    note_types: dict[str, pa.DataType | None]  # of all episodes


class Episodes(NamedTuple):
    """Those of one writing task. Each statistic has a row for each of them."""

    run: int
    rows: Sequence[Row]
    statistics: Mapping[str, Statistics]
    videos: list[str]
    fps: float


class V3:
    """A data file for each writing task. A video for each episode, since joined H.264 may not decode."""

    data_path = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
    video_path = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
    _episodes_path = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"

    def data_file(self, run: int, episode: int) -> str:
        return self.data_path.format(**_place(run))

    def video_file(self, key: str, episode: int) -> str:
        return self.video_path.format(video_key=key, **_place(episode))

    def write_episodes(self, stage: Stage, episodes: Episodes) -> None:
        run, rows, statistics, videos, fps = episodes
        table = pa.Table.from_pylist([_episode_row(row, run, videos, fps) for row in rows])
        for key, kind in rows[0].note_types.items():
            notes = [row.notes.get(key) for row in rows]
            table = table.append_column(key, pa.array(notes if kind else map(json.dumps, notes), kind))
        for key, named in statistics.items():
            for name, values in named.items():
                table = table.append_column(f"stats/{key}/{name}", tables.nested_lists(values))
        _write_table(stage, self._episodes_path.format(**_place(run)), table)

    def finish(
        self, stage: Stage, tasks: list[str], episodes: int, runs: int, videos: list[str]
    ) -> dict[str, Any]:
        """Complete the tables once all runs are written, and return this version's own keys of info.json."""
        _write_table(stage, "meta/tasks.parquet", tables.task_table(tasks))
        return {"data_files_size_in_mb": 100, "video_files_size_in_mb": 200}


class V2:
    """A data file and a video for each episode, and tables as JSON lines."""

    data_path = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
    video_path = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def data_file(self, run: int, episode: int) -> str:
        return self.data_path.format(episode_chunk=episode // FILES_PER_CHUNK, episode_index=episode)

    def video_file(self, key: str, episode: int) -> str:
        chunk = episode // FILES_PER_CHUNK
        return self.video_path.format(episode_chunk=chunk, video_key=key, episode_index=episode)

    def write_episodes(self, stage: Stage, episodes: Episodes) -> None:
        run, rows, statistics = episodes.run, episodes.rows, episodes.statistics

        def own(place: int) -> dict[str, Any]:
            # A reader would merge per-episode quantiles into wrong ones; the exact ones are in stats.json.
            return {
                key: {name: values[place].tolist() for name, values in named.items() if name not in QUANTILES}
                for key, named in statistics.items()
            }

        described = [{"episode_index": row.number, "stats": own(place)} for place, row in enumerate(rows)]
        listed = [_identity(row) | row.notes for row in rows]
        for name, lines in {"episodes": listed, "episodes_stats": described}.items():
            with stage.writing(stage.scratch / f"{name}-{run}.jsonl") as temporary:
                temporary.write_text(_lines(lines))

    def finish(
        self, stage: Stage, tasks: list[str], episodes: int, runs: int, videos: list[str]
    ) -> dict[str, Any]:
        prompts = [{"task_index": number, "task": task} for number, task in enumerate(tasks)]
        stage.write_text("meta/tasks.jsonl", _lines(prompts))
        for name in ("episodes", "episodes_stats"):
            with stage.opened(stage.folder / f"meta/{name}.jsonl") as file:
                file.writelines((stage.scratch / f"{name}-{run}.jsonl").read() for run in range(runs))
        return {"total_videos": episodes * len(videos), "total_chunks": (episodes - 1) // FILES_PER_CHUNK + 1}


VERSIONS: dict[str, V3 | V2] = {"v3.0": V3(), "v2.1": V2()}


def _place(file: int, prefix: str = "") -> dict[str, int]:
    chunk, index = divmod(file, FILES_PER_CHUNK)
    return {f"{prefix}chunk_index": chunk, f"{prefix}file_index": index}


def _identity(row: Row) -> dict[str, Any]:
    return {"episode_index": row.number, "tasks": row.tasks, "length": row.length}


def _episode_row(row: Row, run: int, videos: list[str], fps: float) -> dict[str, Any]:
    found = _identity(row) | _place(run, "data/") | _place(run, "meta/episodes/")
    found |= {"dataset_from_index": row.first_frame, "dataset_to_index": row.first_frame + row.length}
    for key in videos:
        found |= _place(row.number, f"videos/{key}/")
        found |= {f"videos/{key}/from_timestamp": 0.0, f"videos/{key}/to_timestamp": row.length / fps}
    return found


def _write_table(stage: Stage, name: str, table: pa.Table) -> None:
    with stage.writing(stage.folder / name) as temporary:
        pq.write_table(table, temporary, compression="zstd", use_dictionary=False, write_statistics=False)


def _lines(rows: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)
