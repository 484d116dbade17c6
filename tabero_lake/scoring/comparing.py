"""How far each step of a demo lies from what the other demos of its task do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from tabero_lake.neighbours.copies import copies_among
from tabero_lake.neighbours.exact import nearest
from tabero_lake.scoring.steps import Steps

FEWEST_DEMOS = 5
REFERENCE_STEPS = 2**15  # at most, whatever the size of the task
_NEIGHBOURS = 5
_TRUSTED = 0.6  # the share of demos that a fit rests on, so up to 40% may be faulty
_ROUNDS, _STARTS = 3, 8
_RIDGE = 1e-7
_RESOLUTION = 1e-3  # of a value's spread; what is left of it below this is rounding
_SHORT_WAY = 1 / 3
_PACES = 2  # up to so many times the usual speed, or so much slower, is a matter of style
_SMALL = 0.05  # of a usual size; it is added where a ratio to nearly nothing would decide


class Deviation(NamedTuple):
    value: float
    steps: np.ndarray  # how much each step adds to it


def families(demos: Sequence[Steps]) -> np.ndarray:
    """A number for each, which it shares with its copies: those with its states, or with its commands."""
    firsts: dict[bytes, int] = {}
    pairs = [(n, firsts.setdefault(each.state.values.tobytes(), n)) for n, each in enumerate(demos)]
    pairs += copies_among([each.state.values for each in demos])
    pairs += copies_among([each.action.values for each in demos])
    links = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(np.transpose(pairs))), (len(demos),) * 2)
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1]


class Compared(NamedTuple):
    measures: dict[str, Deviation]
    is_reference: bool  # it is among the distinct demos that say what is usual


def deviations(demos: Sequence[Steps], references: int, wanted: range) -> list[Compared] | None:
    """Of each `wanted` demo, against the first `references`. None if those are too few."""
    if references < FEWEST_DEMOS or not wanted:
        return None
    family = families(demos)
    # One of each family is enough, or copies would outvote the rest.
    trusted = np.unique(family[:references], return_index=True)[1].tolist()
    if len(trusted) < FEWEST_DEMOS:
        return None
    # The search wants the labels to ascend.
    order = sorted({*trusted, *wanted}, key=lambda number: (family[number], number))
    task = _Task([demos[number] for number in order], np.isin(order, trusted))
    found = dict(zip(order, task.measures(family[order], np.isin(order, wanted)), strict=True))
    return [Compared(found[number], number in trusted) for number in wanted]


class _Task:
    """The steps of its demos, end to end. Scales and fits come from the `reference` demos alone."""

    def __init__(self, demos: list[Steps], reference: np.ndarray) -> None:
        self.sizes = np.array([len(each.frames) for each in demos])
        self._demos, self._reference = demos, reference
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._among = np.flatnonzero(np.repeat(reference, self.sizes))

    def measures(self, labels: np.ndarray, wanted: np.ndarray) -> list[dict[str, Deviation]]:
        """Those that need neighbours are 0 for a demo that is not `wanted`."""
        state, action, motion = map(self._standard, ("state", "action", "motion"))
        _, (_, of_state), (_, of_action), (_, of_motion) = self._demos[0]
        queries = np.flatnonzero(np.repeat(wanted, self.sizes))
        near = self._neighbours(state, np.repeat(labels, self.sizes), queries)
        # What the state alone says of a command, as it does of a target, would hide the rest.
        command = self._residuals(action, of_action, state)
        disagreement, novelty = np.zeros((2, len(state)))
        disagreement[queries] = _overall(
            _sizes(command[queries] - np.median(command[near], axis=1), of_action)
        )
        novelty[queries] = _overall(_sizes(state[queries] - state[near[:, 0]], of_state))
        causes = np.hstack([state, action, self._earlier(motion)])
        unexplained = _sizes(self._residuals(motion, of_motion, causes), of_motion)
        # A geometric mean, since no linear fit explains the few steps of a contact.
        lasting = np.exp(self._means(np.log(unexplained + _SMALL)))
        ends = state[self._starts + self.sizes - 1]
        astray = _sizes(ends - np.median(ends[self._reference], axis=0), of_state)
        ending, at_ends = _overall(self._relative(astray + _SMALL)), np.zeros(len(state))
        # A demo that has covered only a small part of the usual way has ended early, wherever that is.
        speed = self._means(_overall(_sizes(motion, of_motion)))
        way = self._relative(speed * self.sizes + _SMALL)
        ending *= np.maximum(1, _SHORT_WAY / way) ** 2
        at_ends[self._starts + self.sizes - 1] = ending
        # Larger steps leave larger misfits, for which a brisk demo would rank below a slow one.
        pace = self._relative(speed + _SMALL).clip(1 / _PACES, _PACES)
        found = {
            "disagreement": (self._means(disagreement) / pace, disagreement),
            "unexplained_motion": (_overall(self._relative(lasting)) / pace, _overall(unexplained)),
            "novelty": (self._means(novelty), novelty),
            "odd_ending": (ending, at_ends),
        }
        return [
            {
                name: Deviation(float(own[n]), steps[start : start + size])
                for name, (own, steps) in found.items()
            }
            for n, (start, size) in enumerate(zip(self._starts, self.sizes, strict=True))
        ]

    def _means(self, rows: np.ndarray) -> np.ndarray:
        """Over the steps of each demo."""
        return (np.add.reduceat(rows, self._starts).T / self.sizes).T

    def _relative(self, of_demos: np.ndarray) -> np.ndarray:
        return of_demos / np.median(of_demos[self._reference], axis=0)

    def _neighbours(self, points: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
        among = self._among[:: -(-len(self._among) // REFERENCE_STEPS)]
        return nearest(points, labels, _NEIGHBOURS, queries, among)

    def _earlier(self, rows: np.ndarray) -> np.ndarray:
        """Each step's predecessor. A demo's first stands for its own."""
        before = np.arange(len(rows)) - 1
        before[self._starts] += 1
        return rows[before]

    def _standard(self, name: str) -> np.ndarray:
        rows = np.concatenate([getattr(each, name).values for each in self._demos])
        centre = np.median(self._means(rows)[self._reference], axis=0)
        # Below single precision, a constant would pass for a value that varies.
        least = np.maximum(1e-5 * np.abs(centre).max(), 1e-9)
        return self._scaled(rows - centre, getattr(self._demos[0], name).groups, least)

    def _scaled(self, rows: np.ndarray, groups: np.ndarray, least: float) -> np.ndarray:
        """So that each group has the size 1 in the median demo. One that only a few demos move weighs little more."""
        squares = self._means(np.square(_sizes(rows, groups)))[self._reference]
        usual = np.maximum(np.median(squares, axis=0), np.quantile(squares, 0.9, axis=0) / 100)
        return rows / np.maximum(np.sqrt(usual), least)[groups]

    def _residuals(self, values: np.ndarray, groups: np.ndarray, causes: np.ndarray) -> np.ndarray:
        """What a linear fit leaves, scaled. It is repeated on the demos that it suits best."""
        causes = np.column_stack([causes, np.ones(len(causes))])
        spans = zip(self._starts[self._reference], self.sizes[self._reference], strict=True)
        own = [slice(start, start + size) for start, size in spans]
        grams, products = (np.array([causes[at].T @ each[at] for at in own]) for each in (causes, values))
        members = np.eye(groups[-1] + 1)[groups] / self.sizes[self._reference, None, None]
        totals = np.array([np.square(values[at]).sum(axis=0) for at in own])

        def refined(chosen: np.ndarray) -> tuple[float, np.ndarray]:
            for _ in range(_ROUNDS):
                gram = grams[chosen].sum(axis=0)
                fit = np.linalg.solve(
                    gram + _RIDGE * gram[-1, -1] * np.eye(len(gram)), products[chosen].sum(axis=0)
                )
                left = np.maximum(totals + (fit * (grams @ fit - 2 * products)).sum(axis=1), 0)
                misfits = np.log((left[:, None] @ members)[:, 0] + _RESOLUTION**2).sum(axis=1)
                chosen = np.argsort(misfits, kind="stable")[: int(np.ceil(_TRUSTED * len(own)))]
            return misfits[chosen].sum(), fit

        # A fit of all demos may ignore the very commands that are wrong in some, so single demos are tried too.
        starts = [np.arange(len(own)), *np.arange(len(own))[:_STARTS, None]]
        _, fit = min(map(refined, starts), key=lambda each: each[0])
        return self._scaled(values - causes @ fit, groups, _RESOLUTION)


def _sizes(rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The length of each group in each row."""
    return np.sqrt(np.square(rows) @ np.eye(groups[-1] + 1)[groups])


def _overall(sizes: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(sizes).mean(axis=1))
