"""Rows that a process shares with the workers that it forks or spawns, without a copy in each."""

from __future__ import annotations

import math
import mmap
import os
import shutil
import tempfile
import weakref
from multiprocessing import context, reduction
from typing import Any

import numpy as np


class SharedRows:
    """Groups of rows, each kept by whoever first needs it, in a temporary file that has no name and so goes with its
    last user, however that ends. The file starts with a flag for each group.

    Pickled for anything but a starting child process, it comes back with no group kept.
    """

    def __init__(
        self, sizes: np.ndarray, dtype: np.dtype, row: tuple[int, ...] = (), inherited: Any = None
    ) -> None:
        self._form, self.starts = (sizes, dtype, row), np.cumsum(sizes) - sizes
        self._header, self._row_bytes = -(-len(sizes) // 64) * 64, math.prod(row) * dtype.itemsize
        size = self._header + int(sizes.sum()) * self._row_bytes
        if inherited:
            self._descriptor = inherited.detach()
        else:
            with tempfile.TemporaryFile(prefix="tabero-lake-") as file:
                file.truncate(size)
                self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._memory = np.frombuffer(mmap.mmap(self._descriptor, size, access=mmap.ACCESS_READ), np.uint8)
        self.rows = self._memory[self._header :].view(dtype).reshape(sizes.sum(), *row)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedRows, (*self._form, context.get_spawning_popen() and reduction.DupFd(self._descriptor))

    def lacking(self, groups: np.ndarray) -> list[int]:
        return [] if (kept := self._memory[groups]).all() else np.unique(groups[kept == 0]).tolist()

    def keep(self, group: int, rows: np.ndarray) -> None:
        data = rows.astype(self.rows.dtype, copy=False).tobytes()
        self._write(self._header + int(self.starts[group]) * self._row_bytes, data)
        self._write(group, b"\1")

    def _write(self, offset: int, data: bytes) -> None:
        """Through the file, so that a full disk raises and does not kill the process."""
        rest = memoryview(data)
        while rest:
            written = os.pwrite(self._descriptor, rest, offset)
            rest, offset = rest[written:], offset + written


def room_for(size: int) -> bool:
    return size <= shutil.disk_usage(tempfile.gettempdir()).free // 2
