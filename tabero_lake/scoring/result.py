"""What `score` returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class ScoreResult:
    """How many episodes were scored, how many of them have a rank, and in how many tasks.

    `corrections` are the commands that correct the lags that were found. `table` has a row for each episode.
    """

    episodes: int
    ranked: int
    tasks: int
    corrections: tuple[str, ...] = field(repr=False)
    table: pd.DataFrame = field(repr=False)
