"""NPZ recordings, read member by member, with no pickle."""

import math
import os
import zipfile
from collections import defaultdict
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from tabero_lake.sources import limits
from tabero_lake.sources.container import WHOLE_FILE, Container, Header, Refusal, Tree, demos_among, json_in

_DEMO_ATTRIBUTES = "__attrs__"
_FILE_ATTRIBUTE = "__meta__"


class _Member(NamedTuple):
    stream: IO[bytes]
    header: Header
    fortran: bool


class NpzContainer(Container):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__()
        self._zip = archive
        self._members = {name.removesuffix(".npy"): name for name in self._zip.namelist() if name[-1:] != "/"}
        self._half_read: dict[tuple[str, int], _Member] = {}  # by key and next row
        self._below: dict[str, list[str]] = defaultdict(list)
        for key in self._members:
            top, slash, rest = key.partition("/")
            if slash:
                self._below[top].append(rest)
        only_metadata = all(key.startswith(_FILE_ATTRIBUTE) for key in self._members)
        self.demos = demos_among(list(self._below)) or ([] if only_metadata else [WHOLE_FILE])

    def close(self) -> None:
        for member in self._half_read.values():
            member.stream.close()
        self._zip.close()

    def tree(self, demo: str) -> Tree:
        tree = Tree()
        for path in sorted(self._below[demo] if demo else self._members):
            if path == _DEMO_ATTRIBUTES:
                key = _key(demo, path)
                tree.attrs[""] = json_in(str(self._attribute(key)), f"member {key}")
            else:
                tree.add(path, self._header(_key(demo, path)))
        return tree

    def outside(self) -> Tree:
        tree = Tree()
        demos = set(self.demos)
        for key in self._members if demos != {WHOLE_FILE} else ():
            if key.startswith(_FILE_ATTRIBUTE):
                tree.attrs.setdefault("/data", {})[key.removeprefix(_FILE_ATTRIBUTE)] = self._attribute(key)
            elif "/" not in key or key.partition("/")[0] not in demos:
                tree.add(f"/{key}", self._header(key))
        return tree

    def read(self, demo: str | None, path: str, rows: slice = slice(None)) -> np.ndarray:
        key = path[1:] if demo is None else _key(demo, path)
        # A member can only be read from its start, so one that is half read stays open for its next rows.
        member, next_row = self._half_read.pop((key, rows.start), None), rows.start
        if member is None:
            member, next_row = self._open(key), 0
        stream, (shape, dtype), fortran = member
        if fortran or not shape:
            with stream:
                whole = _read_array(stream, shape, dtype, fortran)
            return whole[rows] if shape else whole
        start, stop, _ = rows.indices(shape[0])
        stream.seek((start - next_row) * math.prod(shape[1:]) * dtype.itemsize, os.SEEK_CUR)
        array = _read_array(stream, (stop - start, *shape[1:]), dtype, False)
        if stop < shape[0]:
            self._half_read[key, stop] = member
        else:
            stream.close()
        return array

    def _header(self, key: str) -> Header:
        member = self._open(key)
        member.stream.close()
        return member.header

    def _open(self, key: str) -> _Member:
        member = self._zip.open(self._members[key])
        try:
            first_version = npy.read_magic(member) == (1, 0)
            shape, fortran, dtype = (
                npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
            )(member)
        except ValueError as error:
            raise Refusal(f"member {key} is not a NumPy array: {error}") from None
        if dtype.hasobject:
            raise Refusal(f"member {key} is pickled, and pickle can run code; save it as numbers or as text")
        return _Member(member, Header(shape, dtype), fortran)

    def _attribute(self, key: str) -> Any:
        """Eden writes text as an array of UTF-8 bytes, or in older files as one void scalar."""
        if self._zip.getinfo(self._members[key]).file_size > limits.METADATA_BYTES:
            raise Refusal(f"member {key} is past the limit of {limits.METADATA_BYTES:,} bytes of attributes")
        array = self.read(WHOLE_FILE, key)
        if (array.ndim, array.dtype.str[1:]) == (1, "u1") or (array.ndim, array.dtype.kind) == (0, "V"):
            return array.tobytes().decode(errors="surrogateescape")
        return array[()]


def _key(demo: str, path: str) -> str:
    return f"{demo}/{path}" if demo else path


def _read_array(member: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, fortran: bool) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    data = member.read(size)
    if len(data) != size:
        raise Refusal(f"cut short: expected {size:,} bytes, found {len(data):,}")
    return np.ndarray(shape, dtype, data, order="F" if fortran else "C")
