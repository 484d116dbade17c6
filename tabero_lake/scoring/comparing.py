"""How far each step of a demo lies from what the other demos of its task do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy

from tabero_lake.neighbours.approx import approximate, is_faster
from tabero_lake.neighbours.copies import copies_among
from tabero_lake.neighbours.exact import nearest
from tabero_lake.scoring.steps import Steps

FEWEST_DEMOS = 5
REFERENCE_STEPS = 2**15  # at most, whatever the size of the task
_NEIGHBOURS = 5
_TRUSTED = 0.6  # the share of demos that a fit rests on, so up to 40% may be faulty
_ROUNDS = 4
_RIDGE = 1e-7
_RESOLUTION = 1e-3  # of a value's spread; what is left of it below this is rounding


def families(demos: Sequence[Steps]) -> np.ndarray:
    """A number for each, which it shares with its copies: those with its states, or with its commands."""
    firsts: dict[bytes, int] = {}
    pairs = [(n, firsts.setdefault(each.state.values.tobytes(), n)) for n, each in enumerate(demos)]
    pairs += copies_among([each.state.values for each in demos])
    pairs += copies_among([each.action.values for each in demos])
    links = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(np.transpose(pairs))), (len(demos),) * 2)
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1]


def deviations(demos: Sequence[Steps], references: int, wanted: range) -> list[dict[str, np.ndarray]] | None:
    """For each `wanted` demo, each measure in each step, against the first `references`. None if those are too few."""
    if references < FEWEST_DEMOS or not wanted:
        return None
    family = families(demos)
    # One of each family is enough, or copies would outvote the rest.
    trusted = np.sort(np.unique(family[:references], return_index=True)[1]).tolist()
    if len(trusted) < FEWEST_DEMOS:
        return None
    # The search wants the labels to ascend.
    order = sorted({*trusted, *wanted}, key=lambda number: (family[number], number))
    task = _Task([demos[number] for number in order], np.isin(order, trusted))
    labels, asked = (np.repeat(each, task.sizes) for each in (family[order], np.isin(order, wanted)))
    found = task.measures(labels, np.flatnonzero(asked))
    listed = [number for number in order if number in wanted]
    edges = np.cumsum([len(demos[number].frames) for number in listed])[:-1]
    split = {name: dict(zip(listed, np.split(values, edges), strict=True)) for name, values in found.items()}
    return [{name: own[number] for name, own in split.items()} for number in wanted]


class _Task:
    """The steps of its demos, end to end. Scales and fits come from the `reference` demos alone."""

    def __init__(self, demos: list[Steps], reference: np.ndarray) -> None:
        self.sizes = np.array([len(each.frames) for each in demos])
        self._demos, self._reference = demos, reference
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._among = np.flatnonzero(np.repeat(reference, self.sizes))

    def measures(self, labels: np.ndarray, queries: np.ndarray) -> dict[str, np.ndarray]:
        state, action, motion = map(self._standard, ("state", "action", "motion"))
        groups = self._demos[0].action.groups, self._demos[0].motion.groups
        # What the state alone says of a command, as it does of a target, would hide the rest.
        command = self._residuals(action, groups[0], state)
        earlier = self._earlier(motion)
        unexplained = self._residuals(motion, groups[1], np.hstack([state, action, earlier]))
        near = self._neighbours(state, labels, queries)
        others = np.median(command[near], axis=1)
        return {
            "disagreement": _size(command[queries] - others, groups[0]),
            "unexplained_motion": _size(unexplained[queries], groups[1]),
            "novelty": _size(state[queries] - state[near[:, 0]], self._demos[0].state.groups),
        }

    def _neighbours(self, points: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
        among = self._among[:: -(-len(self._among) // REFERENCE_STEPS)]
        quicker = len(among) == len(points) and is_faster(*points.shape)
        found = approximate(points, labels, _NEIGHBOURS, np.random.default_rng(0)) if quicker else None
        return nearest(points, labels, _NEIGHBOURS, queries, among) if found is None else found[queries]

    def _earlier(self, rows: np.ndarray) -> np.ndarray:
        """Each step's predecessor. A demo's first stands for its own."""
        before = np.arange(len(rows)) - 1
        before[self._starts] += 1
        return rows[before]

    def _standard(self, name: str) -> np.ndarray:
        rows = np.concatenate([getattr(each, name).values for each in self._demos])
        centre = np.median(rows[self._among[::7]], axis=0)
        # Below single precision, a constant would pass for a value that varies.
        least = np.maximum(1e-5 * np.abs(centre).max(), 1e-9)
        return self._scaled(rows - centre, getattr(self._demos[0], name).groups, least)

    def _scaled(self, rows: np.ndarray, groups: np.ndarray, least: float) -> np.ndarray:
        """So that each group has the size 1 in the median demo. One that only a few demos move weighs little more."""
        squares = self._squares(rows, groups)
        usual = np.maximum(np.median(squares, axis=0), np.quantile(squares, 0.9, axis=0) / 100)
        return rows / np.maximum(np.sqrt(usual), least)[groups]

    def _squares(self, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """The mean square of each group in each reference demo."""
        sums = np.add.reduceat(np.square(rows), self._starts)[self._reference]
        return sums @ np.eye(groups[-1] + 1)[groups] / self.sizes[self._reference, None]

    def _residuals(self, values: np.ndarray, groups: np.ndarray, causes: np.ndarray) -> np.ndarray:
        """What a linear fit leaves, scaled. It is repeated on the demos that it suits best."""
        causes = np.column_stack([causes, np.ones(len(causes))])
        spans = zip(self._starts[self._reference], self.sizes[self._reference], strict=True)
        own = [slice(start, start + size) for start, size in spans]
        grams, products = (np.array([causes[at].T @ each[at] for at in own]) for each in (causes, values))
        # At first each demo weighs the same, however wild its values are.
        weights = 1 / np.trace(grams, axis1=1, axis2=2)
        for _ in range(_ROUNDS):
            gram = np.tensordot(weights, grams, 1)
            ridge = _RIDGE * gram[-1, -1] * np.eye(len(gram))
            left = values - causes @ np.linalg.solve(gram + ridge, np.tensordot(weights, products, 1))
            misfits = np.log(self._squares(left, groups) + _RESOLUTION**2).sum(axis=1)
            weights = 1.0 * (misfits <= np.quantile(misfits, _TRUSTED))
        return self._scaled(left, groups, _RESOLUTION)


def _size(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(rows).sum(axis=1) / (groups[-1] + 1))
