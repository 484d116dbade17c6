"""Turns a policy's outputs back into recorded fields, through the inverse of every step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from tabero_lake.errors import Unsupported
from tabero_lake.recipes.bound import Bound
from tabero_lake.recipes.motion import Motion
from tabero_lake.recipes.recipe import Inverse, Recipe, unchanged

_INSTEAD = "To get the output in its own units, for a controller of yours, pass as_recorded=False"


class Commands:
    """`columns` has, for each command's name, its field and the columns of that."""

    def __init__(self, bound: Bound, outputs: Mapping[str, Recipe]) -> None:
        self._outputs = outputs
        self.observed = [each for name, recipe in outputs.items() for each in _observed(name, recipe)]
        self._action = [cell for holder in bound.holders for cell in holder.cells("action")]
        self._is_observed = not Motion(bound).actions
        self.columns: dict[str, tuple[str, list[int] | None]] = {}

    def learn(self, outputs: Mapping[str, np.ndarray], present: Callable[[Recipe], np.ndarray]) -> None:
        """Find from one step which columns the outputs give. Raises unless they give all of the action."""
        fields = self._fields(outputs, present)
        known = {name: np.flatnonzero(~np.isnan(rows[0])).tolist() for name, rows in fields.items()}
        lacking = [cell for cell in dict.fromkeys(self._action) if cell[1] not in known.get(cell[0], ())]
        if lacking and any(name in fields for name, _ in self._action):
            field = lacking[0][0]
            spelled = field + _brackets([column for name, column in lacking if name == field])
            raise Unsupported(f"{' and '.join(outputs)} says nothing of the command {spelled}. {_INSTEAD}")
        for name, columns in known.items():
            whole = len(columns) == fields[name][0].size
            self.columns[name if whole else name + _brackets(columns)] = name, None if whole else columns

    def __call__(
        self, outputs: Mapping[str, np.ndarray], present: Callable[[Recipe], np.ndarray]
    ) -> dict[str, np.ndarray]:
        fields = self._fields(outputs, present)
        return {
            name: fields[field].reshape(len(fields[field]), -1)[:, columns] if columns else fields[field]
            for name, (field, columns) in self.columns.items()
        }

    def _fields(
        self, outputs: Mapping[str, np.ndarray], present: Callable[[Recipe], np.ndarray]
    ) -> dict[str, np.ndarray]:
        found = [
            each for name, rows in outputs.items() for each in _undone(self._outputs[name], rows, present)
        ]
        steps, fields = min(len(rows) for _, rows in found), dict[str, np.ndarray]()
        for name, rows in found:
            fields[name] = np.where(np.isnan(rows[:steps]), fields.get(name, np.nan), rows[:steps])
        return fields


def _inverse(recipe: Recipe) -> tuple[Callable[..., np.ndarray], tuple[int, ...]] | None:
    """With the inputs that it gives."""
    function = recipe.function
    function, bound = (function.func, function.args) if isinstance(function, partial) else (function, ())
    inverse = Inverse(unchanged, (0,)) if function is np.asarray else getattr(function, "inverse", None)
    if not inverse or any(each.first or not isinstance(each.offsets, int) for each in recipe.inputs):
        return None
    return partial(inverse.undo, *bound), tuple(
        range(len(recipe.inputs))
    ) if inverse.of is None else inverse.of


def _observed(name: str, recipe: Recipe) -> Iterator[Recipe]:
    """What undoing it needs to see. Raises if a step has no inverse."""
    if recipe.holder in ("field", "derived"):
        return
    if recipe.holder or not (inverse := _inverse(recipe)):
        why = f"the recipe {recipe.users}" if recipe.users else "what was achieved, or several frames"
        raise Unsupported(f"{name} cannot be turned back into commands, as it is made of {why}. {_INSTEAD}")
    for place, each in enumerate(recipe.inputs):
        if place in inverse[1]:
            yield from _observed(name, each.recipe)
        elif each.recipe.holder != "frame":
            yield each.recipe


def _undone(
    recipe: Recipe, values: np.ndarray, present: Callable[[Recipe], np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    if recipe.holder:
        yield recipe.name, values
        return
    undo, places = _inverse(recipe) or (None, ())
    if not (undo and places):
        return
    given = (
        np.full((len(values), *(each.recipe.shape or ())), np.nan)
        if place in places
        else present(each.recipe)
        for place, each in enumerate(recipe.inputs)
    )
    results = undo(values, *given)
    for place, rows in zip(places, results if isinstance(results, list) else [results], strict=True):
        yield from _undone(recipe.inputs[place].recipe, rows, present)


def _brackets(columns: list[int]) -> str:
    is_run = columns == list(range(columns[0], columns[-1] + 1))
    return f"[{columns[0]}:{columns[-1] + 1}]" if is_run else str(columns)
