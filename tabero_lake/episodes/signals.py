"""An episode's signals as attributes, for the jobs that read several of them whole."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from tabero_lake.episodes.footage import Footage
from tabero_lake.errors import Unsupported
from tabero_lake.physics.rotations import from_xyzw
from tabero_lake.recipes.names import Book
from tabero_lake.recipes.signals import SIGNALS


class Signals(Book):
    """`signals.joints`, and each other of SIGNALS, has a row per frame, and is read once."""

    def reading(
        self, read: Callable[[str, str], np.ndarray], cameras: Callable[[], dict[str, Footage]]
    ) -> Signals:
        self._read, self._cameras = read, cameras
        self._values: dict[tuple[str, str], Any] = {}
        return self

    def __getattr__(self, name: str) -> Any:
        if name not in (*SIGNALS, "cameras"):
            raise AttributeError(name)
        if (key := ("" if name == "cameras" else self.arm, name)) not in self._values:
            self._values[key] = self._cameras() if name == "cameras" else self._read(*key)
        values = self._values[key]
        if name == "action_target":
            return values[:, :3], from_xyzw(values[:, 3:])
        return from_xyzw(values) if name == "ee_rotation" else values


def readable(signals: Signals, *names: str) -> dict[str, np.ndarray]:
    """Those of the named signals that are recorded in their expected shape, in the order given."""
    found = {}
    for name in filter(signals.has, names):
        with suppress(Unsupported):
            found[name] = getattr(signals, name)
    return found
