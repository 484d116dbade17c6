"""The part of reading a recording that HDF5 and NPZ have in common."""

import math
import re
import zipfile
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from tabero_lake.errors import Refusal
from tabero_lake.model.fields import Attributes
from tabero_lake.model.values import is_number
from tabero_lake.sources import limits

DEMO_NAME = re.compile(r"demo_([0-9]+)")
WHOLE_FILE = ""  # the name of the one demo in a file that has its fields at the top level


# What h5py, zipfile and NumPy raise on damaged input.
READ_ERRORS = (
    Refusal,
    OSError,
    RuntimeError,
    KeyError,
    ValueError,
    TypeError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
)


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass
class Tree:
    """The arrays and attributes below one group, by their paths from it. The group itself is ""."""

    arrays: dict[str, Header] = field(default_factory=dict)
    attrs: Attributes = field(default_factory=dict)
    nbytes: int = 0

    def add(self, path: str, header: Header) -> None:
        if min(header.shape, default=0) < 0:
            raise Refusal(f"field {path} {header.shape} has a negative size")
        item_bytes = max(1, header.dtype.itemsize)
        # A zero-width axis counts as one, so that the other axes stay bounded too.
        sizes = [max(1, size) for size in header.shape]
        texts = 0 if is_number(header.dtype) else math.prod(sizes)
        self.nbytes += math.prod(sizes) * item_bytes
        for found, limit, unit in (
            (len(self.arrays) + 1, limits.FIELDS, "fields in one demo"),
            (path.count("/") + 1, limits.DEPTH, "levels of nesting"),
            (len(sizes), limits.AXES, "axes"),
            (self.nbytes, limits.EPISODE_BYTES, "bytes in one demo"),
            (math.prod(sizes[1:]) * item_bytes, limits.ROW_BYTES, "bytes in one frame of a field"),
            (texts, limits.TEXT_ITEMS, "texts in one field"),
            (texts * item_bytes, limits.TEXT_BYTES, "bytes of text in one field"),
        ):
            if found > limit:
                raise Refusal(f"field {path} {header.shape} is past the limit of {limit:,} {unit}")
        self.arrays[path] = header


class Container(ABC):
    """An open recording. `demos` are in numeric order."""

    demos: list[str]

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


def demo_order(name: str) -> tuple[int, str]:
    return int(name.removeprefix("demo_") or 0), name
