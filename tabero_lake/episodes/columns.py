"""Per-frame values as trainers get them, and how observations are paired with actions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.errors import Unsupported
from tabero_lake.model.actions import Part

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals


@dataclass(frozen=True)
class Feature:
    """One frame's worth of a feature. The episodes of an export must agree on its kind, shape and meaning."""

    kind: str  # "numbers", "text", "rgb" or "depth"
    shape: tuple[int, ...]
    dtype: str
    meaning: str = ""
    names: tuple[str, ...] | None = None

    @property
    def is_numeric(self) -> bool:
        return self.kind == "numbers"

    @property
    def is_picture(self) -> bool:
        return self.kind in ("rgb", "depth")

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Column:
    """Values with a row per frame. The vectors that policies learn from have a name for each value."""

    values: np.ndarray
    meaning: str = ""
    names: tuple[str, ...] | None = None
    parts: tuple[Part, ...] = ()  # of a state or an action; they cover its columns, in order

    @property
    def units(self) -> str:
        return ", ".join(
            dict.fromkeys(part.unit or "unknown" for part in self.parts if part.role != "padding")
        )

    def without(self, role: str) -> Column:
        kept = [part for part in self.parts if part.role != role]
        if len(kept) == len(self.parts):
            return self
        at = [column for part in kept for column in range(part.start, part.stop)]
        parts = tuple(
            part._replace(start=at.index(part.start), stop=at.index(part.stop - 1) + 1) for part in kept
        )
        return Column(
            self.values[:, at], self.meaning, self.names and tuple(self.names[each] for each in at), parts
        )

    @property
    def feature(self) -> Feature:
        kind = "text" if self.values.dtype == object else "numbers"
        return Feature(kind, self.values.shape[1:], self.values.dtype.name, self.meaning, self.names)


@dataclass(frozen=True)
class Rows:
    """For each exported frame, the recorded row of its observation and that of its action."""

    observation: np.ndarray
    action: np.ndarray
    pairing: str

    def __post_init__(self) -> None:
        if not len(self):
            raise Unsupported("no frame is left to export; leave such episodes out with --where")

    @classmethod
    def of(cls, signals: Signals, length: int, align: str) -> Rows:
        rows = np.arange(length)
        if signals.observation_timing != "after_action":
            return cls(rows, rows, "as recorded: observation t comes before action t")
        if align == "pre-action":
            return cls(rows[:-1], rows[1:], "observation t with action t + 1, which follows it")
        return cls(rows, rows, "as recorded: observation t comes after action t")

    def __len__(self) -> int:
        return len(self.observation)

    def keep(self, kept: np.ndarray) -> Rows:
        return Rows(self.observation[kept], self.action[kept], self.pairing)

    def observed(self, values: np.ndarray) -> np.ndarray:
        return values if len(values) == len(self) else values[self.observation]

    def acted(self, values: np.ndarray) -> np.ndarray:
        return values if len(values) == len(self) else values[self.action]


def floats(
    values: np.ndarray, meaning: str = "", names: tuple[str, ...] | None = None, parts: tuple[Part, ...] = ()
) -> Column:
    """A float32 column. A value too large for it becomes infinite, which the survey then refuses."""
    with np.errstate(over="ignore"):
        return Column(values.astype(np.float32, copy=False), meaning, names, parts)


def side_by_side(arms: Mapping[str, Column]) -> Column:
    """One column of those of several arms. That of a single arm without a name stays as it is."""
    if list(arms) == [""]:
        return arms[""]
    names: list[str] = []
    parts: list[Part] = []
    for arm, column in arms.items():
        first = len(names)
        parts += [
            part._replace(start=first + part.start, stop=first + part.stop, arm=arm) for part in column.parts
        ]
        names += [f"{arm}_{name}" for name in column.names or ()]
    meaning = "; ".join(f"{arm}: {column.meaning}" for arm, column in arms.items())
    return Column(np.hstack([column.values for column in arms.values()]), meaning, tuple(names), tuple(parts))


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}_{number}" for number in range(count))


def following(values: np.ndarray) -> np.ndarray:
    """Each row's successor; the last row stands for its own."""
    return np.concatenate([values[1:], values[-1:]])
