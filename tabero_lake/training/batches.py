"""Reads the same field from many short runs of frames at once, bypassing xarray and Dask."""

import operator
import os
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tabero_lake.errors import LakeError, unknown_name, warn
from tabero_lake.model.fields import Field
from tabero_lake.model.values import from_stored, is_number
from tabero_lake.model.videos import Video
from tabero_lake.runtime.location import Location
from tabero_lake.store.episode import StoredEpisode
from tabero_lake.store.placement import Variable, rows_shape, unpadded
from tabero_lake.store.shards import StoredArray
from tabero_lake.store.videos import video_frames

_VIDEO = "video."
_THREAD_BYTES = 2**20
_MOST_THREADS = 4


class Runs(NamedTuple):
    """For each window: its episode's place in the selection, its first frame, and how many frames are real."""

    places: list[int]
    firsts: list[int]
    counts: list[int]


class BatchReader:
    """Reads one field of a batch. Decompression releases the GIL, so a large batch is spread over threads."""

    row_shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, runs: Runs, length: int) -> np.ndarray:
        batch = np.empty((len(runs.places), length, *self.row_shape), self.dtype)
        # In stored order, so that each thread gets its own shards or videos.
        order = sorted(zip(runs.places, runs.firsts, range(len(batch)), runs.counts, strict=True))
        requests = [(place, first, batch[number, :count]) for place, first, number, count in order]
        threads = (
            min(batch.nbytes // _THREAD_BYTES, len(batch), _MOST_THREADS, os.cpu_count() or 1)
            if len(batch) > 1
            else 1
        )
        if threads > 1:
            share = -(-len(requests) // threads)
            with ThreadPoolExecutor(threads) as pool:
                list(
                    pool.map(
                        self.fill,
                        [requests[start : start + share] for start in range(0, len(requests), share)],
                    )
                )
        else:
            self.fill(requests)
        for number, count in enumerate(runs.counts):
            if count < length:
                batch[number, count:] = batch[number, count - 1]
        return batch

    def fill(self, requests: list[tuple[int, int, np.ndarray]]) -> None:
        """Each request is an episode's place, a first frame, and the array to fill from there."""
        raise NotImplementedError


class _ArrayReader(BatchReader):
    def __init__(self, array: StoredArray, first_rows: list[int], field: Field) -> None:
        self._array, self._first_rows, self._field = array, first_rows, field
        self.row_shape, self.dtype = array.shape[1:], array.dtype

    def read(self, runs: Runs, length: int) -> np.ndarray:
        batch = super().read(runs, length)
        if self._field.shape[1:] != self.row_shape:
            own = rows_shape(self._field.shape, "frame", self._array.ndim)
            frames = unpadded(batch.reshape(len(batch) * length, *self.row_shape), own)
            batch = np.ascontiguousarray(frames).reshape(len(batch), length, *self._field.shape[1:])
        return from_stored(batch, self._field.type)

    def fill(self, requests: list[tuple[int, int, np.ndarray]]) -> None:
        self._array.read_into((self._first_rows[place] + first, target) for place, first, target in requests)


class _VideoFrames(BatchReader):
    def __init__(self, files: list[tuple[Location, Video]], height: int, width: int) -> None:
        self._files = files
        self.row_shape, self.dtype = (height, width, 3), np.dtype("uint8")

    def fill(self, requests: list[tuple[int, int, np.ndarray]]) -> None:
        for place, windows in groupby(requests, operator.itemgetter(0)):
            targets = defaultdict(list)
            for _, first, target in windows:
                for step, picture in enumerate(target, first):
                    targets[step].append(picture)
            folder, video = self._files[place]
            for step, frame in zip(
                sorted(targets), video_frames(folder, video, sorted(targets)), strict=True
            ):
                for picture in targets[step]:
                    picture[...] = frame


def batch_reader(episodes: Sequence[StoredEpisode], name: str) -> BatchReader:
    variables = {variable.name: (path, variable) for path, variable in episodes[0].storage.variables.items()}
    if name in variables:
        return _array_reader(episodes, name, *variables[name])
    videos = {_VIDEO + suffix for episode in episodes for suffix in episode.videos}
    if name not in videos:
        raise LakeError(unknown_name("field", name, [*variables, *sorted(videos)]))
    found = [episode.videos.get(name.removeprefix(_VIDEO)) for episode in episodes]
    usable = [video for video in found if video and video.status == "ok"]
    if len(usable) < len(found):
        faulty = next(
            e for e, video in zip(episodes, found, strict=True) if not video or video.status != "ok"
        )
        raise LakeError(f"{faulty.label} has no usable {name}; pass where=\"video_status = 'ok'\"")
    _check_one_shape(episodes, name, [(video.height, video.width, 3) for video in usable])
    files = [(episodes[0].storage.folder, video) for video in usable]
    return _VideoFrames(files, usable[0].height, usable[0].width)


def _array_reader(episodes: Sequence[StoredEpisode], name: str, path: str, variable: Variable) -> BatchReader:
    """Fill values and padding never reach a window: every selected episode must have the field, in one shape."""
    layouts = {id(episode.record.layout): episode.record.layout for episode in episodes}
    by_layout = {key: next((f for f in layout if f.path == path), None) for key, layout in layouts.items()}
    fields = []
    for episode in episodes:
        field = by_layout[id(episode.record.layout)]
        if field is None or not field.per_frame or variable.placement not in ("frame", "stream"):
            problem = (
                "has no field" if field is None else "does not have a row per frame in every episode for"
            )
            raise LakeError(
                f"{episode.label} {problem} {name}; windows take per-frame fields, and where= leaves episodes out"
            )
        fields.append(field)
    _check_one_shape(episodes, name, [field.shape[1:] for field in fields])
    variants = {field for field in by_layout.values() if field}
    if len({field.meaning for field in variants}) > 1:
        warn(
            f"the columns of {name} mean different things in these episodes; select one convention with where="
        )
    types = {field.type for field in variants}
    mixed = variable.array.dtype.str if is_number(variable.array.dtype) else "text:str"
    first_rows = [episode.first_row(path) for episode in episodes]
    return _ArrayReader(
        variable.array, first_rows, fields[0]._replace(type=types.pop() if len(types) == 1 else mixed)
    )


def _check_one_shape(episodes: Sequence[StoredEpisode], name: str, shapes: list[tuple[int, ...]]) -> None:
    for episode, shape in zip(episodes, shapes, strict=True):
        if shape != shapes[0]:
            raise LakeError(
                f"a frame of {name} is {shapes[0]} in {episodes[0].label} and {shape} in {episode.label}; "
                "select episodes of one shape with where="
            )
