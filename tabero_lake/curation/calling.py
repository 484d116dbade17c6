"""Worker side of `map`: calls the user's function, and writes its arrays where the job will collect them."""

from __future__ import annotations

import json
import traceback
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePath
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.episodes.episode import Episode
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import view_of
from tabero_lake.errors import DamagedLake, LakeError, UsageError
from tabero_lake.model.columns import RANGE
from tabero_lake.model.ranges import parse_ranges
from tabero_lake.model.text import check_column_name
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import digest
from tabero_lake.store.scratch import Spilled

LONGEST_VECTOR = 2**14
_PART_BYTES = 16 * 2**20
_OURS = str(PurePath(__file__).parents[1])


class Call(NamedTuple):
    function: Callable[[Episode], Any]
    skips: bool
    folders: dict[str, Location] | None  # by collection; None if arrays are not kept


class Array(NamedTuple):
    shape: tuple[int, ...]
    digest: str
    rows: Spilled | None  # if it is to be stored
    vector: np.ndarray | None  # if it may be one for the whole episode


class Returned(NamedTuple):
    scalars: dict[str, Any]
    arrays: dict[str, Array]
    failure: str = ""


class Failure(LakeError):
    """The user's function raised. It holds plain values, which survive the way back from any worker."""

    def explained(self, function: Callable[..., Any]) -> LakeError:
        """A function from a script or a notebook travels without its file's name, which is known only here."""
        label, frames, message = self.args
        inner = function.func if isinstance(function, partial) else function
        codes = [
            getattr(each, "__code__", None) for each in (*getattr(inner, "__globals__", {}).values(), inner)
        ]
        files = {code.co_name: code.co_filename for code in codes if isinstance(code, CodeType)}
        stack = traceback.StackSummary.from_list(
            [
                (files.get(name, file) if file.startswith("<") else file, line, name, None)
                for file, line, name in frames
            ]
        )
        return LakeError(
            f'{function_name(function)} failed on {label}; to leave such episodes out, use errors="skip" '
            f"(--skip-errors)\nTraceback (most recent call last):\n{''.join(stack.format())}{message.rstrip()}"
        )


def function_name(function: Callable[..., Any]) -> str:
    name = getattr(function.func if isinstance(function, partial) else function, "__name__", "")
    return name if name.isidentifier() else "value"


def run_calls(call: Call, episodes: list[Track]) -> list[Returned]:
    parts = {name: _Parts(folder) for name, folder in (call.folders or {}).items()}
    results = []
    for episode in episodes:
        try:
            value = call.function(Episode(episode))
        except DamagedLake:
            raise
        except Exception as error:
            if call.skips:
                results.append(Returned({}, {}, f"{type(error).__name__}: {error}"))
                continue
            frames = [
                (each.filename, each.lineno, each.name) for each in traceback.extract_tb(error.__traceback__)
            ]
            # Where the lake itself says what is wrong, only the user's own lines are of interest.
            frames = frames[:1] + [
                each for each in frames[1:] if not (isinstance(error, LakeError) and _OURS in each[0])
            ]
            raise Failure(
                episode.label, frames[1:], "".join(traceback.format_exception_only(error))
            ) from None
        scalars, arrays = _sorted_out(episode, value, function_name(call.function))
        own = parts.get(episode.collection)
        results.append(Returned(scalars, {name: _described(array, own) for name, array in arrays.items()}))
    for each in parts.values():
        each.flush()
    return results


def _sorted_out(episode: Track, returned: Any, default: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    scalars, arrays = {}, {}
    for name, value in (returned if isinstance(returned, Mapping) else {default: returned}).items():
        check_column_name(name)
        if name.startswith(RANGE) and value is not None and not isinstance(value, int | float | np.generic):
            value = _recorded_ranges(episode, name, value)
        array = np.asarray(value)
        if value is None or isinstance(value, str):
            scalars[name] = value and str(value)
        elif array.dtype.kind in "biuf" and not array.ndim:
            scalars[name] = None if np.isnan(array) else array.item()
        elif (
            array.dtype.kind in "biuf"
            and array.size
            and (len(array) == episode.num_frames or _is_vector(array))
        ):
            arrays[name] = array
        else:
            raise UsageError(
                f"{episode.label}: {name} must be a number, a truth value, text, one vector, or numbers with "
                f"a row for each of its {episode.num_frames} frames; found {array.dtype} of shape {array.shape}"
            )
    return scalars, arrays


def _is_vector(array: np.ndarray) -> bool:
    return array.ndim == 1 and len(array) <= LONGEST_VECTOR


def _described(array: np.ndarray, parts: _Parts | None) -> Array:
    stamp = digest(f"{array.dtype}{array.shape}".encode() + array.tobytes())[:16]
    return Array(
        array.shape, stamp, parts.add(array) if parts else None, array if _is_vector(array) else None
    )


def _recorded_ranges(episode: Track, name: str, given: Any) -> str:
    """From pairs of the episode's own frames, or from a truth value for each."""
    if getattr(given, "dtype", None) == np.bool_ and np.shape(given) == (episode.num_frames,):
        given = np.flatnonzero(np.diff(given, prepend=False, append=False))
    try:
        views = [view_of(episode).narrowed(*each) for each in parse_ranges(given, episode.num_frames)]
    except UsageError as error:
        raise UsageError(f"{episode.label}: {name}: {error}") from None
    return json.dumps([[view.start, view.stop] for view in views])


class _Parts:
    """Each file has a name of its own, so a task may run twice."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._file, self._data = folder / uuid.uuid4().hex, bytearray()

    def add(self, array: np.ndarray) -> Spilled:
        rows = Spilled(self._file, len(self._data), array.shape, array.dtype)
        self._data += array.tobytes()
        if len(self._data) > _PART_BYTES:
            self.flush()
        return rows

    def flush(self) -> None:
        if self._data:
            self._file.write(bytes(self._data))
        self._file, self._data = self._folder / uuid.uuid4().hex, bytearray()
