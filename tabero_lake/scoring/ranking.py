"""Turns the measures of a task's demos into a rank, and a reason."""

import numpy as np
import pandas as pd

from tabero_lake.model.columns import LOW_SCORE, QUALITY, RANK, RANKED_BY
from tabero_lake.scoring.runs import FRAMES_OF, IS_REFERENCE

_LEAST_SPREAD = 0.1  # of a logarithm; where demos hardly differ, a few percent must not pass for a fault
_QUARTILE = 0.6745  # standard deviations
_WEIGHTS = [1, 1, 0.5, 0.5]  # of RANKED_BY; to be elsewhere is less sure a fault than to act wrongly
_LATE = 2  # frames from the lag that is usual in its task


def ranked(rows: pd.DataFrame, pools: pd.Series) -> pd.DataFrame:
    """A demo is as bad as its worst measure. `pools` numbers the rows that are ranked together."""
    measures = rows.reindex(columns=[f"score_{name}" for name in RANKED_BY]).set_axis(RANKED_BY, axis=1)
    if (logs := np.log(measures.dropna().astype(float) + 1e-6)).empty:
        return rows
    usual = logs.where(rows[IS_REFERENCE].eq(True), axis=0).groupby(pools)
    # Faults stretch the upper half, so the lower one tells the spread.
    spread = (usual.transform("median") - usual.transform("quantile", 0.25)) / _QUARTILE
    excesses = (logs - usual.transform("median")) / np.hypot(spread, _LEAST_SPREAD) * _WEIGHTS
    excess = excesses.max(axis=1)
    rank = (excess.groupby(pools).rank(ascending=False) - 1) / (excess.groupby(pools).transform("size") - 1)
    worst = excesses.idxmax(axis=1)[rank < 0.5]
    frames = pd.Series({at: rows.at[at, FRAMES_OF + name] for at, name in worst.items()}, dtype="string")
    lags = rows["score_lag"].astype(float)
    late = ((lags - lags.groupby(pools).transform("median")).abs() >= _LATE) & (lags != 0)
    reason = worst.mask(late[worst.index] & worst.isin(RANKED_BY[:2]), "lag")
    return rows.assign(
        **{QUALITY: rank, RANK: rank, LOW_SCORE: frames}, score_excess=excess, score_reason=reason
    )
