"""Bytes that a process shares with the workers that it forks or spawns, without a copy in each."""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
import weakref
from multiprocessing import context, reduction
from typing import Any

import numpy as np


class SharedBytes:
    """A temporary file of zeros that has no name, so it goes with its last user, however that ends.

    Pickled for anything but a starting child process, it comes back as new zeros.
    """

    def __init__(self, size: int, inherited: Any = None) -> None:
        self._size = size
        if inherited:
            self._descriptor = inherited.detach()
        else:
            with tempfile.TemporaryFile(prefix="tabero-lake-") as file:
                file.truncate(size)
                self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self.memory = np.frombuffer(mmap.mmap(self._descriptor, size, access=mmap.ACCESS_READ), np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedBytes, (self._size, context.get_spawning_popen() and reduction.DupFd(self._descriptor))

    def write(self, offset: int, data: bytes) -> None:
        """Through the file, so that a full disk raises and does not kill the process."""
        rest = memoryview(data)
        while rest:
            written = os.pwrite(self._descriptor, rest, offset)
            rest, offset = rest[written:], offset + written


def room_for(size: int) -> bool:
    return size <= shutil.disk_usage(tempfile.gettempdir()).free // 2
