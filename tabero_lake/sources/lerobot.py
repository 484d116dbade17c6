"""LeRobot datasets, v2.0 to v3.0. Episodes are counted from the rows, as totals and tables can be wrong."""

import base64
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from tabero_lake.model.text import natural_key
from tabero_lake.model.values import TEXTS, objects
from tabero_lake.sources import files, limits, templates
from tabero_lake.sources.container import META, READ_ERRORS, Container, Refusal, Tree, VideoSource, json_in
from tabero_lake.sources.parquet import Table, arrays_of
from tabero_lake.sources.pointers import POINTERS, pointers_in

TASK = "task"  # the text of each row, where it changes within an episode
UNFLATTENED = "unflattened_shape"  # in the `info` of a feature that our export has given one axis
_INSTRUCTION = "annotation.human.action.task_description"
_TEMPLATES = {
    "v2": (
        "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
    ),
    "v3": (
        "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
    ),
}
# The tables of episodes and tasks are kept in another form, and each episode's statistics can be computed again.
_KEPT = re.compile(
    r"meta/(?!(?:episodes|episodes_stats|tasks)\.(?:jsonl|parquet)|episodes/.*\.parquet)"
    r"(.*\.(?:jsonl?|ya?ml|txt|md|csv|parquet))"
)
BOOKKEEPING = re.compile(r"episode_index|length|dataset_(from|to)_index|(data|meta|videos)/.*")
_QUANTISATION = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}  # LeRobot's defaults


class LeRobotContainer(Container):
    recorder = "lerobot"

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder
        self._info = json_in(files.read_text(f"{folder}/meta/info.json"), "meta/info.json")
        version = str(self._info.get("codebase_version"))
        if not re.fullmatch(r"v?[23](\.[0-9]+)*", version):
            raise Refusal(
                f"LeRobot v2.0, v2.1 and v3.0 can be read; meta/info.json has the version {version}"
            )
        self._version = f"v{version.removeprefix('v')[0]}"
        self._data_path, self._video_path = (
            str(self._info.get(key) or default)
            for key, default in zip(("data_path", "video_path"), _TEMPLATES[self._version], strict=True)
        )
        features = self._info.get("features")
        listed = features.items() if isinstance(features, dict) else ()
        self._features = {key: each for key, each in listed if isinstance(each, dict)}
        self._open: tuple[str, Table, dict[int, np.ndarray]] | None = None

    def close(self) -> None:
        if self._open:
            self._open[1].close()
        self._open = None

    @cached_property
    def demos(self) -> list[str]:  # type: ignore[override]
        for name in pointers_in(self._folder, self._listing):
            self.report(POINTERS, name)
        for number in sorted(self._declared.keys() - self._files_by_episode.keys()):
            self.absent[f"episode_{number}"] = "it is declared, but no data file holds its rows"
        declared, found = self._info.get("total_episodes"), len(self._files_by_episode)
        if not found:
            raise Refusal(next(iter(self.gaps), f"it has no data files, such as {self._data_path}"))
        if declared not in (None, found + len(self.absent)):
            self.report(f"meta/info.json declares {declared} episodes, and the data files hold {found}")
        return [f"episode_{number}" for number in sorted(self._files_by_episode)]

    def tree(self, demo: str) -> Tree:
        number = _number(demo)
        if len(holders := self._files_by_episode[number]) > 1:
            raise Refusal(f"both {holders[0]} and {holders[1]} hold rows of it; remove the stray file")
        table, rows = self._rows(number, holders[0])
        tree, labels = Tree(frames=len(rows)), {}
        for name in table.names:
            for path, array in self._arrays(table, name, rows).items():
                tree.add_array(path, array)
                if path in ("task_index", _INSTRUCTION):
                    labels[path] = array
        declared = self._declared.get(number, {})
        texts = {path: self._texts(array) for path, array in labels.items()}
        if len(set(texts.get("task_index", ()))) > 1 and TASK not in tree.arrays:
            tree.add_array(TASK, texts["task_index"])
        listed = declared.get("tasks")
        own = listed[:1] if isinstance(listed, list) else [listed]
        language = next(
            filter(None, (*texts.get(_INSTRUCTION, ()), *texts.get("task_index", ()), *own)), None
        )
        plain = {key: value for key, value in declared.items() if isinstance(value, str | int | float)}
        tree.attrs[""] = {key: value for key, value in plain.items() if not BOOKKEEPING.fullmatch(key)}
        tree.attrs[""] |= {"language": str(language)} if language else {}
        tree.attrs["meta"] = {"episode": json.dumps(declared, default=str)}
        for key, feature in self._features.items():
            if feature.get("dtype") != "video" and not any(key == path.split("/")[0] for path in tree.arrays):
                self.report(f"the feature {key} is declared, but has no values", demo)
            elif feature.get("dtype") == "image" and key not in tree.arrays:
                self.report(f"the pictures of {key} are not in the data files", demo)
            if (key, number) in self._disputed:
                self.report(
                    f"several episodes claim the same frames of {key}, so none of them gets any", demo
                )
        if declared.get("length") not in (None, len(rows)):
            self.report("the declared length is not the number of rows", demo)
        return tree

    def outside(self) -> Tree:
        kept = {match[1]: name for name in self._listing if (match := _KEPT.fullmatch(name))}
        if sum(self._listing[name][0] for name in kept.values()) > limits.METADATA_BYTES:
            raise Refusal(f"the files in meta are past the limit of {limits.METADATA_BYTES:,} bytes")
        texts = {key: _as_text(f"{self._folder}/{kept[key]}") for key in sorted(kept)}
        return Tree(attrs={META: texts | {"tasks": json.dumps(self._tasks)}})

    def read(self, demo: str | None, path: str, rows: slice = slice(None)) -> np.ndarray:
        table, own = self._rows(_number(str(demo)))
        name = path if path in table.names else path.split("/")[0]
        if name == TASK and TASK not in table.names:
            return self._texts(self.read(demo, "task_index", rows))
        return self._arrays(table, name, own)[path][rows]

    def videos(self, demo: str, steps: int) -> dict[str, VideoSource | None]:
        number = _number(demo)
        declared = self._declared.get(number, {})
        found: dict[str, VideoSource | None] = {}
        for key, feature in self._features.items():
            if feature.get("dtype") != "video":
                continue
            own = {name.removeprefix(f"videos/{key}/"): value for name, value in declared.items()}
            try:
                name = templates.fill(self._video_path, own | self._place(number) | {"video_key": key})
                span = "" if "{episode_index" in self._video_path else self._span(key, own, steps)
                video = VideoSource(f"{self._folder}/{name}", self._listing[name][1], span, *_depth(feature))
                found[key] = None if (key, number) in self._disputed else video
            except READ_ERRORS:
                found[key] = None
        return found

    def _arrays(self, table: Table, name: str, rows: np.ndarray) -> dict[str, np.ndarray]:
        found = arrays_of(name, table.column(name, rows))
        with suppress(LookupError, TypeError, ValueError):
            found[name] = found[name].reshape(len(rows), *self._features[name]["info"][UNFLATTENED])
        return found

    def _span(self, key: str, declared: dict[str, Any], steps: int) -> str:
        """Offsets carry float error, so both ends lie half a frame early. The next episode is never entered."""
        period = 1 / float(self._info["fps"])
        first, end = self._claim(declared, steps)
        starts = self._claims[key, declared.get("chunk_index"), declared.get("file_index")]
        end += key in self._ending_early and end not in starts
        start = float(declared["from_timestamp"]) - period / 2
        return f"{start:.6f}:{start + (end - first) * period:.6f}"

    def _claim(self, declared: dict[str, Any], steps: int) -> tuple[int, int]:
        """The frames of a joined video that an episode declares as its own."""
        fps = float(self._info["fps"])
        start, stop = float(declared["from_timestamp"]), float(declared.get("to_timestamp") or 0)
        count = min(
            declared.get("length") or steps, round((stop - start) * fps) if stop > start else math.inf
        )
        return round(start * fps), round(start * fps) + int(count)

    @cached_property
    def _claims(self) -> dict[tuple[Any, ...], dict[int, list[tuple[int, int]]]]:
        """By video file, and then by first frame: the end and the number of each episode that starts there."""
        claims: dict[tuple[Any, ...], dict[int, list[tuple[int, int]]]] = defaultdict(dict)
        for key in (key for key, feature in self._features.items() if feature.get("dtype") == "video"):
            for number, row in self._declared.items() if "{episode_index" not in self._video_path else ():
                own = {name.removeprefix(f"videos/{key}/"): value for name, value in row.items()}
                with suppress(*READ_ERRORS):
                    first, end = self._claim(own, 1)
                    starts = claims[key, own.get("chunk_index"), own.get("file_index")]
                    starts.setdefault(first, []).append((end, number))
        return claims

    @cached_property
    def _ending_early(self) -> set[str]:
        """The cameras for which every `to_timestamp` is the time of the last frame, and not of its end."""
        lacking: dict[str, set[int]] = defaultdict(set)
        for (key, *_), starts in self._claims.items():
            for first, claims in starts.items():
                lacking[key] |= {(self._declared[n].get("length") or 0) - (end - first) for end, n in claims}
        return {key for key, frames in lacking.items() if frames == {1}}

    @cached_property
    def _disputed(self) -> set[tuple[str, int]]:
        """Each camera and episode whose frames another episode claims too, as after a bad merge."""
        disputed = set()
        for (key, *_), starts in self._claims.items():
            reach = -math.inf, 0
            for first, claim in sorted((start, each) for start, claims in starts.items() for each in claims):
                if first < reach[0]:
                    disputed |= {(key, claim[1]), (key, reach[1])}
                reach = max(reach, claim)
        return disputed

    def _place(self, number: int) -> dict[str, int]:
        return {
            "episode_index": number,
            "episode_chunk": number // int(self._info.get("chunks_size") or 1000),
        }

    def _texts(self, indices: np.ndarray) -> np.ndarray:
        return objects([self._tasks.get(index, "") for index in indices.ravel().tolist()], TEXTS)

    def _rows(self, number: int, name: str | None = None) -> tuple[Table, np.ndarray]:
        """A worker asks for a few episodes only, and should not have to list or open every file for them."""
        if name is None and not (self._open and number in self._open[2]):
            name = self._declared_file(number) or self._files_by_episode[number][0]
        table, episodes = self._table(name) if name else self._open[1:]  # type: ignore[index]
        if number not in episodes:
            raise Refusal(f"{name} holds no rows of it")
        return table, episodes[number]

    def _declared_file(self, number: int) -> str | None:
        row = self._declared.get(number, {}) if self._version == "v3" else {}
        values = {key.removeprefix("data/"): value for key, value in row.items()} | self._place(number)
        try:
            name = templates.fill(self._data_path, values)
            return name if number in self._table(name)[1] else None
        except READ_ERRORS:
            return None

    def _table(self, name: str) -> tuple[Table, dict[int, np.ndarray]]:
        """An open data file, with the rows of each of its episodes in the order of their frames."""
        if not self._open or self._open[0] != name:
            self.close()
            path, named = f"{self._folder}/{name}", self._number_in(name)
            table = Table(files.place(path))
            try:
                episodes = _indexed(path, files.stamp(path)) if named is None else _episodes_in(table, named)
                self._open = name, table, episodes
            except BaseException:
                table.close()
                raise
        return self._open[1:]

    def _number_in(self, name: str) -> int | None:
        if numbers := templates.numbers_in(self._data_path, name):
            return numbers.get("episode_index")
        match = re.search(r"episode_([0-9]{1,18})\.parquet$", name)
        return int(match[1]) if match else None

    @cached_property
    def _listing(self) -> files.Listing:
        return files.listing(self._folder)

    @cached_property
    def _files_by_episode(self) -> dict[int, list[str]]:
        tables = [
            name for name in self._listing if name.endswith(".parquet") and not name.startswith("meta/")
        ]
        fitting = {name for name in tables if templates.numbers_in(self._data_path, name) is not None}
        found: dict[int, list[str]] = {}
        for name in sorted(tables, key=natural_key):
            if fitting and name not in fitting:
                self.report(f"some Parquet files do not fit {self._data_path}, and were left out", name)
            elif (number := self._number_in(name)) is not None:
                found.setdefault(number, []).append(name)
            else:
                try:
                    for number in self._table(name)[1]:
                        found.setdefault(number, []).append(name)
                except READ_ERRORS as error:
                    self.damage.append(str(error) if name in str(error) else f"{name}: {error}")
        if self.damage and not found:
            raise Refusal(next((gap for gap in self.gaps if gap.startswith(POINTERS)), self.damage[0]))
        return found

    @cached_property
    def _declared(self) -> dict[int, dict[str, Any]]:
        rows = self._table_rows("episodes.jsonl", "episodes/")
        return {int(row["episode_index"]): row for row in rows if row.get("episode_index") is not None}

    @cached_property
    def _tasks(self) -> dict[int, str]:
        return {
            int(row.get("task_index", position)): str(row.get("task", row.get("__index_level_0__")) or "")
            for position, row in enumerate(self._table_rows("tasks.jsonl", "tasks.parquet"))
        }

    def _table_rows(self, lines: str, parquet: str) -> Iterator[dict[str, Any]]:
        """Home-made writers mix the two versions' forms of a table, and a crash leaves one unfinished."""
        meta = files.listing(f"{self._folder}/meta")
        names = sorted(name for name in meta if name.startswith(parquet) and name.endswith(".parquet"))
        if lines in meta and (self._version == "v2" or not names):
            names = [lines]
        if not names:
            self.report(f"meta/{lines if self._version == 'v2' else parquet} is missing")
        for name in names:
            try:
                yield from _rows_in(f"{self._folder}/meta/{name}")
            except READ_ERRORS as error:
                self.report(f"meta/{name} cannot be read to its end: {error}")


def _as_text(path: str) -> str:
    """A table, such as that of subtasks, is kept byte for byte, in base64."""
    if path.endswith(".parquet"):
        return base64.b64encode(files.place(path).read()).decode()
    return files.read_text(path)


def _rows_in(path: str) -> Iterator[dict[str, Any]]:
    if path.endswith(".jsonl"):
        yield from (json_in(line, "a line") for line in files.read_text(path).split("\n") if line.strip())
    else:
        yield from _parquet_rows(path, files.stamp(path))


# A worker opens the dataset anew for each task, so these two are kept for as long as a file's stamp holds.
@lru_cache(8)
def _parquet_rows(path: str, stamp: str) -> list[dict[str, Any]]:
    with files.place(path).open() as stream:
        file = pq.ParquetFile(stream, pre_buffer=False)
        if file.metadata.num_rows > limits.DEMOS:
            raise Refusal(f"it is past the limit of {limits.DEMOS:,} rows")
        wanted = [column for column in file.schema_arrow.names if not column.startswith("stats/")]
        return file.read(wanted, use_threads=False).to_pylist()


@lru_cache(2)
def _indexed(path: str, stamp: str) -> dict[int, np.ndarray]:
    with closing(Table(files.place(path))) as table:
        return _episodes_in(table, None)


def _number(demo: str) -> int:
    return int(demo.removeprefix("episode_"))


def _episodes_in(table: Table, named: int | None) -> dict[int, np.ndarray]:
    if not table.rows:
        return {}
    everything = np.arange(table.rows)

    def index(name: str) -> np.ndarray | None:
        found = arrays_of(name, table.column(name, everything)).get(name) if name in table.names else None
        return None if found is None else found.reshape(table.rows).astype(np.int64)

    numbers, frames = index("episode_index"), index("frame_index")
    if named is not None:
        # The name counts, as it also finds the videos. Some writers leave the column at 0.
        if numbers is not None and numbers.min() != numbers.max():
            raise Refusal(
                f"its file also holds rows of other episodes, from {numbers.min()} to {numbers.max()}"
            )
        numbers = np.full(table.rows, named)
    if numbers is None or numbers.min() < 0:
        raise Refusal("it has no column episode_index of numbers from 0")
    order = np.lexsort((everything if frames is None else frames, numbers))
    runs = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
    return {int(numbers[rows[0]]): rows for rows in runs}


def _depth(feature: dict[str, Any]) -> tuple[str, str]:
    """A video's kind and its quantisation. Before v3.0, a depth map was an ordinary 8-bit video."""
    given = feature.get("info") or feature.get("video_info")
    info = (
        {key.removeprefix("video."): value for key, value in given.items()} if isinstance(given, dict) else {}
    )
    if not info.get("is_depth_map"):
        return "rgb", ""
    settings = {name: type(default)(info.get(name, default)) for name, default in _QUANTISATION.items()}
    return "depth", json.dumps(settings) if "12" in str(info.get("pix_fmt")) else ""
