"""By how many frames a demo's commands are recorded late, and the command that corrects it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.recipes.sourcing import lag_of

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.scoring.steps import Steps

MOST_LAG = 15
_MOST_STEPS = 2000
_RESOLUTION = 1e-4  # of a motion's variance; no fit counts as closer
_EVIDENCE = 20  # in log-likelihood: by how much the best lag must beat the median one, and also no lag


def estimated_lag(steps: Steps) -> int | None:
    """The shift of the commands with which a linear fit best explains the motion. None if none stands out.

    It rests on the demo alone, so it also finds a lag that all demos have.
    """
    state, action, motion = (each.values for each in (steps.state, steps.action, steps.motion))
    most = min(MOST_LAG, len(motion) // 6)
    rows = np.arange(most, len(motion) - most)
    rows = rows[:: -(-len(rows) // _MOST_STEPS)]
    known = _standard(np.hstack([state[rows], motion[rows - 1]]))
    if len(rows) < 1.5 * (known.shape[1] + action.shape[1]):
        return None
    lags = np.arange(-most, most + 1)
    commands = _standard(action)[rows[:, None] + lags].reshape(len(rows), -1)
    both = np.hstack([_standard(motion[rows]), commands - commands.mean(axis=0)])
    # What the state and the last step explain is taken out once, for all lags.
    both -= known @ _solved(known.T @ known, known.T @ both, len(rows))
    moved, commands = np.split(both, [motion.shape[1]], axis=1)
    commands = commands.reshape(len(rows), len(lags), -1).transpose(1, 2, 0).copy()
    products = commands @ moved
    explained = (products * _solved(commands @ commands.transpose(0, 2, 1), products, len(rows))).sum(axis=1)
    left = (np.square(moved).sum(axis=0) - explained) / len(rows)
    # The columns of a group move together, so they are one piece of evidence.
    members = np.eye(steps.motion.groups[-1] + 1)[steps.motion.groups]
    fits = -len(rows) / 2 * np.log(left @ members / members.sum(axis=0) + _RESOLUTION).sum(axis=1)
    best = int(fits.argmax())
    if (lead := fits[best] - np.median(fits)) < _EVIDENCE or best in (0, len(lags) - 1):
        return None
    peaks = (fits > np.roll(fits, 1)) & (fits > np.roll(fits, -1))
    if (peaks & (fits > fits[best] - lead / 4)).sum() > 1:
        return None  # some columns speak for one lag, and some for another
    return int(lags[best]) if fits[best] - fits[most] >= _EVIDENCE else 0


def correction(signals: Signals, lag: int) -> str:
    """The command that adds this lag to each action as it is now read, for a whole collection."""
    words = ["tabero-lake", "signals", signals.kind.collection]
    for holder in signals.holders:
        if binding := holder.bound("action"):
            total, said = lag + lag_of(holder, "action", binding), (*binding.amends, "lag")
            later = holder.as_typed(binding, lag=total, lag_seconds=0, amends=said)
            words += ["--set", f"{holder.key('action')}={later}"]
    return shlex.join(words)


def only_for(command: str, ids: Sequence[str]) -> str:
    listed = ", ".join("'{}'".format(each.replace("'", "''")) for each in ids)
    condition = f"episode_id in ({listed})"
    # Double quotes are easier to read, where a shell leaves all within them as it is.
    quoted = shlex.quote(condition) if set(condition) & set('"$`\\!') else f'"{condition}"'
    return f"{command} --where {quoted}"


def _standard(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), 1e-6 * np.abs(rows).max() + 1e-12)


def _solved(gram: np.ndarray, products: np.ndarray, count: int) -> np.ndarray:
    return np.linalg.solve(gram + 1e-8 * count * np.eye(gram.shape[-1]), products)
