"""The example that an interface's file carries, which shows at once if another machine would compute other numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tabero_lake.errors import UsageError
from tabero_lake.model.clocks import SECOND
from tabero_lake.physics.pictures import encode
from tabero_lake.robot.wiring import Wiring

_MOST_STEPS, _KEPT_VALUES = 100_000, 32


def example_steps(
    wiring: Wiring, forms: Mapping[str, Any], recorded: Mapping[str, Any]
) -> Iterator[tuple[float, dict[str, Any]]]:
    """One recorded step, a little changed each time. A pattern stands in for each picture."""
    rows: dict[str, Any] = {}
    for name, form in forms.items():
        rows[name] = recorded[name] if name in recorded else np.resize(np.arange(251), form["shape"])
        rows[name] = np.array(rows[name], form["dtype"])
        if (camera := wiring.cameras.get(name)) and camera.binding.unit == "0..1":
            rows[name] = rows[name] / 255
        if camera and (camera.binding.storage, camera.binding.colours) == (
            "encoded",
            "bgr",
        ):
            rows[name] = encode(rows[name], "PNG")
    for number in range(_MOST_STEPS):
        time, factor = number * wiring.period / SECOND, 1 + number % 3 / 1000
        step = {
            name: row * factor if np.asarray(row).dtype.kind == "f" else row for name, row in rows.items()
        }
        for name in wiring.streams:
            count = 1 if number else max(1, wiring.memory.first[name])
            step[name] = np.full(count, time), np.broadcast_to(step[name], (count, *forms[name]["shape"]))
        yield time, step


def summary(found: Mapping[str, Any]) -> dict[str, list[float]]:
    """Of each array of numbers, a few values and the mean size."""
    arrays = {
        key: np.ravel(values) for key, values in found.items() if np.asarray(values).dtype.kind in "biuf"
    }
    return {
        key: np.nan_to_num(
            [*values[:: len(values) // _KEPT_VALUES + 1], np.abs(values, dtype=float).mean()]
        ).tolist()
        for key, values in arrays.items()
    }


def compare(found: Mapping[str, Any], expected: Mapping[str, list[float]]) -> None:
    given = summary(found)
    for key in given | dict(expected):
        ours, theirs = np.array(given.get(key, ())), np.array(expected.get(key, ()))
        slack = 2 if np.asarray(found.get(key)).dtype == np.uint8 else 1e-3 * np.abs(theirs).max(initial=0.01)
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, 0, slack):
            raise UsageError(
                f"{key} comes out differently here than where the interface was made: a recipe uses other values, or "
                "this is another version of tabero-lake than its `origin` names"
            )
