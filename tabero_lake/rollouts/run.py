"""A stored run, and its rollouts."""

from __future__ import annotations

import gzip
import operator
import zlib
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tabero_lake.episodes.query import matching
from tabero_lake.errors import (
    DamagedLake,
    EpisodeIndexError,
    LakeError,
    UnknownName,
    Unsupported,
    unknown_name,
)
from tabero_lake.runtime.location import Location
from tabero_lake.runtime.tables import json_rows
from tabero_lake.sources.evaluations.lines import objects
from tabero_lake.sources.evaluations.softvtbench import STEP_SIGNALS
from tabero_lake.store.checksums import read_checked
from tabero_lake.store.episode_table import read_table
from tabero_lake.store.state import DATA, RUNS
from tabero_lake.store.view import LakeView


class Rollout:
    """One episode of a run. `rollout[name]` is a per-step series, where the evaluation logged its steps."""

    def __init__(self, folder: Location, row: dict[str, Any]) -> None:
        self._folder, self.row = folder, row

    @property
    def names(self) -> list[str]:
        """Every series that can be read."""
        logged = list(dict.fromkeys(name for step in self._steps for name in step))
        return logged + [signal for signal, name in STEP_SIGNALS.items() if name in logged]

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> np.ndarray:
        """Numbers are NaN in the steps that lack them, and other values None."""
        if name not in self:
            raise UnknownName(unknown_name("name", name, self.names))
        values = [step.get(STEP_SIGNALS.get(name, name)) for step in self._steps]
        present = [value for value in values if value is not None]
        if all(isinstance(value, bool) for value in values):
            return np.array(values)
        try:
            numbers = np.array(present)
        except ValueError:
            numbers = np.array([], object)  # lists of different lengths
        if numbers.dtype.kind not in "biuf":
            return np.fromiter(values, object, len(values))
        series = np.full((len(values), *numbers.shape[1:]), np.nan)
        series[[value is not None for value in values]] = numbers
        return series

    @cached_property
    def _steps(self) -> list[dict[str, Any]]:
        if not self.row["log"]:
            raise Unsupported(
                f"{self.row['run']} episode {self.row['episode_index']} has no log of its steps"
            )
        file = self._folder / self.row["log"]
        try:
            return [step for _, step in objects(gzip.decompress(read_checked(file)))[0]]
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DamagedLake(f"{file} is corrupt: {error}") from None


class Run:
    """A policy's evaluation. Get one with `lake.evaluation(name)`; `run[0]` is its first rollout."""

    def __init__(self, view: LakeView, name: str) -> None:
        if name not in view.state.runs:
            raise LakeError(unknown_name("run", name, view.state.runs))
        self.name, self._folder = name, view.root / DATA / RUNS / name
        self._table = read_table(self._folder, view.state.runs[name])

    def __repr__(self) -> str:
        return f"<Run {self.name!r}: {len(self)} episodes>"

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Rollout]:
        return (Rollout(self._folder, row) for row in json_rows(self._table))

    def __getitem__(self, index: int) -> Rollout:
        if not -len(self) <= operator.index(index) < len(self):
            raise EpisodeIndexError(
                f"{self.name} has no episode {index}; its episodes are 0 to {len(self) - 1}"
            )
        return Rollout(self._folder, json_rows(self._table.iloc[[index]])[0])

    def episodes(self, where: str | None = None) -> pd.DataFrame:
        """A row for each episode, with every field that the evaluation wrote. `where` is a SQL condition."""
        table = self._table if where is None else self._table.iloc[matching(self._table, where)]
        return table.reset_index(drop=True).copy()
