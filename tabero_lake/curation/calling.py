"""Worker side of `map`: calls the user's function, and writes its arrays where the job will collect them."""

from __future__ import annotations

import math
import traceback
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tabero_lake.episodes.episode import Episode
from tabero_lake.errors import DamagedLake, LakeError, UsageError
from tabero_lake.model.text import check_column_name
from tabero_lake.runtime.location import Location
from tabero_lake.store.checksums import digest

_PART_BYTES = 16 * 2**20
_OURS = str(PurePath(__file__).parents[1])
_DEEPEST = 12


class Call(NamedTuple):
    function: Callable[[Episode], Any]
    skips: bool
    folders: dict[str, Location] | None  # by collection; None if arrays are not kept


class PartRows(NamedTuple):
    """An episode's array, as plain bytes in a file that its task wrote."""

    file: Location
    offset: int
    row_shape: tuple[int, ...]
    dtype: np.dtype

    def read(self, start: int, stop: int) -> np.ndarray:
        size = math.prod(self.row_shape) * self.dtype.itemsize
        (data,) = self.file.read_ranges([(self.offset + start * size, (stop - start) * size)])
        return np.frombuffer(data, self.dtype).reshape(stop - start, *self.row_shape)


class Returned(NamedTuple):
    scalars: dict[str, Any]
    arrays: dict[str, PartRows | None]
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


def fingerprint(function: Any) -> str:
    """Changes with the function's own code and the plain values that it uses, but not with its line numbers."""
    return f"{function_name(function)}-{digest(repr(_traits(function)).encode())[:12]}"


def run_calls(call: Call, episodes: list[Episode]) -> list[Returned]:
    parts = {name: _Parts(folder) for name, folder in (call.folders or {}).items()}
    results = []
    for episode in episodes:
        try:
            value = call.function(episode)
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
        results.append(
            Returned(scalars, {name: own.add(array) if own else None for name, array in arrays.items()})
        )
    for each in parts.values():
        each.flush()
    return results


def _sorted_out(
    episode: Episode, returned: Any, default: str
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    scalars, arrays = {}, {}
    for name, value in (returned if isinstance(returned, Mapping) else {default: returned}).items():
        check_column_name(name)
        array = np.asarray(value)
        if value is None or isinstance(value, str):
            scalars[name] = value and str(value)
        elif array.dtype.kind in "biuf" and not array.ndim:
            scalars[name] = None if np.isnan(array) else array.item()
        elif array.dtype.kind in "biuf" and len(array) == episode.num_frames and array.size:
            arrays[name] = array
        else:
            raise UsageError(
                f"{episode.label}: {name} must be a number, a truth value, text, or numbers with a row for each of "
                f"its {episode.num_frames} frames; found {array.dtype} of shape {array.shape}"
            )
    return scalars, arrays


class _Parts:
    """Each file has a name of its own, so a task may run twice."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        self._file, self._data = folder / uuid.uuid4().hex, bytearray()

    def add(self, array: np.ndarray) -> PartRows:
        rows = PartRows(self._file, len(self._data), array.shape[1:], array.dtype)
        self._data += array.tobytes()
        if len(self._data) > _PART_BYTES:
            self.flush()
        return rows

    def flush(self) -> None:
        if self._data:
            self._file.write(bytes(self._data))
        self._file, self._data = self._folder / uuid.uuid4().hex, bytearray()


def _traits(thing: Any, depth: int = 0) -> Any:
    """All that can be told of what a function does, in a form that prints alike in every process."""
    inner = partial(_traits, depth=depth + 1)
    if isinstance(thing, bool | int | float | str | bytes | np.generic | PurePath | None):
        return thing
    if isinstance(thing, ModuleType | type) or depth > _DEEPEST:
        return getattr(thing, "__name__", None)
    if isinstance(thing, np.ndarray):
        return thing.shape, digest(
            repr(thing.tolist()).encode() if thing.dtype.hasobject else thing.tobytes()
        )
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_names, inner(thing.co_consts)
    if isinstance(thing, set | frozenset):
        return sorted(repr(inner(item)) for item in thing)
    if isinstance(thing, tuple | list | Mapping):
        return [inner(item) for item in (thing.items() if isinstance(thing, Mapping) else thing)]
    if isinstance(thing, partial):
        return inner((thing.func, thing.args, thing.keywords))
    if isinstance(thing, MethodType):
        return inner((thing.__func__, thing.__self__))
    if not isinstance(thing, FunctionType):
        return type(thing).__qualname__, inner(getattr(thing, "__dict__", None))
    names = _global_names(thing.__code__)
    used = [thing.__globals__.get(name) for name in names] + [
        cell.cell_contents for cell in thing.__closure__ or ()
    ]
    settings = [
        value
        for value in used
        # Neither a library's functions nor a list that the function itself adds to are its settings.
        if not (isinstance(value, FunctionType) and value.__module__ != thing.__module__)
        and not (isinstance(value, list) and "append" in names)
    ]
    return inner((thing.__code__, thing.__defaults__, thing.__kwdefaults__, settings))


def _global_names(code: CodeType) -> list[str]:
    nested = (
        name
        for constant in code.co_consts
        if isinstance(constant, CodeType)
        for name in _global_names(constant)
    )
    return [*code.co_names, *nested]
