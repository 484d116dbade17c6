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
from tabero_lake.recipes.signals import SIGNALS, state_units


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

    def doubts(self, *signals: str) -> list[str]:
        """Also that only one of a dataset's own state and action is converted, if both are asked for."""
        found = super().doubts(*signals)
        if not all(name in signals and self.has(name) for name in ("state", "action")):
            return found
        actions = [binding for holder in (self, *self.arms.values()) if (binding := holder.bound("action"))]
        units = set(state_units(self).values())
        if units and not any(action.unit or action.form for action in actions):
            cure = "; if it is in degrees too, name it with action=FIELD:joint_positions,degrees"
            found.append(
                f"the state is converted from {' and '.join(sorted(units))}, but the recorded action is not"
                + cure * ("degrees" in units)
            )
        elif any(action.unit for action in actions) and not any(arm.has("joints") for arm in self.each_arm):
            found.append(
                "the action is converted from degrees, but the state is not; if it is in degrees too, "
                "name its columns with joints=FIELD[START:STOP]:degrees"
            )
        return found


def readable(signals: Signals, *names: str) -> dict[str, np.ndarray]:
    """Those of the named signals that are recorded in their expected shape, in the order given."""
    found = {}
    for name in filter(signals.has, names):
        with suppress(Unsupported):
            found[name] = getattr(signals, name)
    return found
