"""What a recipe needs of a robot, and from how long ago. Times are nanoseconds from the present step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tabero_lake.model.clocks import Seconds
from tabero_lake.recipes.recipe import Input, Recipe


class Need(NamedTuple):
    leaf: Recipe
    earliest: int = 0
    latest: int = 0
    first: int = 0  # in place of those, so many rows from the start
    between: bool = False  # it is read between the steps too
    lags: bool = False  # by recorded frames


def needs(given: Input, period: int, above: Need | None = None) -> Iterator[Need]:
    recipe, offsets = given.recipe, given.offsets
    need = above or Need(recipe)
    times = np.array(offsets.offsets) if isinstance(offsets, Seconds) else np.array(offsets) * period
    times = times + recipe.delay + recipe.lag * period * bool(recipe.holder)
    need = Need(
        recipe,
        need.earliest + int(times.min()),
        need.latest + int(times.max()),
        need.first or given.first,
        need.between or isinstance(offsets, Seconds) or bool(recipe.delay or given.first),
        need.lags or bool(recipe.lag and not recipe.given_as),
    )
    if recipe.holder or recipe.given_as:
        yield need._replace(earliest=0, latest=0) if need.first else need
        return
    for each in recipe.inputs:
        yield from () if each.guides else needs(each, period, need)


def live_tree(recipe: Recipe) -> Iterator[Recipe]:
    """Itself, and all that a robot makes it of."""
    yield recipe
    for each in () if recipe.given_as else recipe.inputs:
        yield from () if each.guides else live_tree(each.recipe)


def is_guided(recipe: Recipe) -> bool:
    """Whether it is a rotation on the branch of an action, which a robot has yet to choose."""
    return any(each.guides for each in recipe.inputs)
