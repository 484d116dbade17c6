"""What a safety run returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class SafetyResult:
    """Counts of episodes, with the tables behind them.

    `table` has a row per episode. `overall` and the `by_` tables have counts, and for each of `success`,
    `safe` and `safe_success` a `_rate` over all episodes with the `_low` and `_high` ends of its 95%
    Wilson interval. `rule` names the rule and its thresholds.
    """

    episodes: int
    success: int
    safe: int
    safe_success: int
    unsafe: int
    unknown: int
    rule: dict[str, Any]
    table: pd.DataFrame = field(repr=False)
    overall: pd.DataFrame = field(repr=False)
    by_collection: pd.DataFrame = field(repr=False)
    by_suite: pd.DataFrame = field(repr=False)
    by_task: pd.DataFrame = field(repr=False)
    by_asset: pd.DataFrame = field(repr=False)
