"""What all containers of recordings have in common."""

import json
import lzma
import math
import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from tabero_lake.errors import Refusal
from tabero_lake.model.fields import Attributes, Field
from tabero_lake.model.text import natural_key
from tabero_lake.model.values import is_number
from tabero_lake.sources import limits

DEMO_NAME = re.compile(r"demo_[0-9]+(?:[_-][\w-]*)?")
META = "/meta"  # the owner, among a source's attributes, of the texts of the files that describe it
SIDECAR = "trajectory.json"  # there, the JSON file beside a ManiSkill recording
SAID = "tabero_lake"  # the attribute of a demo in which an HDF5 export keeps what its lake was told
WHOLE_FILE = ""  # the name of the one demo in a file that has its fields at the top level


# What h5py, PyArrow, zipfile, the codecs and NumPy raise on damaged input.
READ_ERRORS = (
    Refusal,
    OSError,
    RuntimeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    ValueError,
    TypeError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class VideoSource(NamedTuple):
    """An MP4 that holds a demo's pictures. `span`, `kind` and `quantisation` are as in `Video`."""

    path: str
    stamp: str
    span: str = ""
    kind: str = "rgb"
    quantisation: str = ""
    own_rate: bool = False  # it starts with the demo, and has a frame rate of its own
    guessed: bool = False  # it may be another demo's


@dataclass
class Tree:
    """The arrays and attributes below one group, by their paths from it. The group itself is ""."""

    arrays: dict[str, Header] = field(default_factory=dict)
    attrs: Attributes = field(default_factory=dict)
    nbytes: int = 0
    frames: int | None = None  # where the container itself tells
    once: set[str] = field(default_factory=set)  # arrays that it keeps once for the demo
    order: dict[str, int] = field(default_factory=dict)  # each member's place in a group that keeps an order
    said: dict[str, Any] = field(default_factory=dict)  # SAID, which is no part of the recording
    fields: dict[str, Field] = field(default_factory=dict)  # where the container knows them without reading

    def add_array(self, path: str, array: np.ndarray) -> None:
        self.add(path, Header(array.shape, array.dtype))

    def add(self, path: str, header: Header) -> None:
        nbytes, passed = _measured(header)
        self.nbytes += nbytes
        if len(self.arrays) >= limits.FIELDS:
            passed = f"{limits.FIELDS:,} fields in one demo"
        elif path.count("/") >= limits.DEPTH:
            passed = f"{limits.DEPTH} levels of nesting"
        elif self.nbytes > limits.EPISODE_BYTES:
            passed = f"{limits.EPISODE_BYTES:,} bytes in one demo"
        if min(header.shape, default=0) < 0:
            raise Refusal(f"field {path} {header.shape} has a negative size")
        if passed:
            raise Refusal(f"field {path} {header.shape} is past the limit of {passed}")
        self.arrays[path] = header


@lru_cache(1024)
def _measured(header: Header) -> tuple[int, str | None]:
    """An array's bytes, and a limit that it is past. Most arrays of a demo share a few headers."""
    item_bytes = max(1, header.dtype.itemsize)
    # A zero-width axis counts as one, so that the other axes stay bounded too.
    sizes = [max(1, size) for size in header.shape]
    texts = 0 if is_number(header.dtype) else math.prod(sizes)
    measures = (
        (len(sizes), limits.AXES, "axes"),
        (math.prod(sizes[1:]) * item_bytes, limits.ROW_BYTES, "bytes in one frame of a field"),
        (texts, limits.TEXT_ITEMS, "texts in one field"),
        (texts * item_bytes, limits.TEXT_BYTES, "bytes of text in one field"),
    )
    passed = (f"{limit:,} {unit}" for found, limit, unit in measures if found > limit)
    return math.prod(sizes) * item_bytes, next(passed, None)


class Container(ABC):
    """An open recording. `demos` are in numeric order."""

    demos: list[str]
    recorder: str | None = None  # the adapter, where only one recorder writes this layout

    def __init__(self) -> None:
        # What reading has shown so far: declared demos that are not there, and files that could not be read.
        self.absent: dict[str, str] = {}
        self.damage: list[str] = []
        self._gaps: dict[str, dict[str, None]] = {}

    def report(self, gap: str, where: str = "") -> None:
        """Note something that is declared but missing, or that is left out."""
        self._gaps.setdefault(gap, {})[where] = None

    @property
    def gaps(self) -> list[str]:
        """A sentence for each kind of gap, with one place where it is."""
        return [gap + _such_as([*filter(None, places)]) for gap, places in self._gaps.items()]

    def videos(self, demo: str, steps: int) -> dict[str, VideoSource | None]:
        """The MP4s that the recording itself declares, by name. None is a missing one."""
        return {}

    @abstractmethod
    def tree(self, demo: str) -> Tree: ...

    @abstractmethod
    def outside(self) -> Tree:
        """What the file holds besides its demos, under absolute paths such as "/mask/train"."""

    @abstractmethod
    def read(self, demo: str | None, path: str, rows: slice = slice(None)) -> np.ndarray:
        """Rows of an array of a demo, or with `demo` None, of an array outside the demos."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def demos_among(names: list[str]) -> list[str]:
    return sorted(filter(DEMO_NAME.fullmatch, names), key=demo_order)


def demo_order(name: str) -> tuple[list[list[str | int]], str]:
    return natural_key(name), name


def json_in(text: str, file: str) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{file} should hold a JSON object: {error}") from None
    if not isinstance(found, dict):
        raise Refusal(f"{file} should hold a JSON object; found {type(found).__name__}")
    return found


def _such_as(places: list[str]) -> str:
    others = f" and {len(places) - 1:,} more" if len(places) > 1 else ""
    return f" ({places[0]}{others})" if places else ""
