"""Users' own recipes, and the offsets that they and samples take."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from tabero_lake.errors import UsageError
from tabero_lake.model.clocks import MOST_OFFSETS, Seconds
from tabero_lake.recipes.recipe import Offsets, steps_of

FARTHEST_OFFSET = 10**9


class OwnRecipe:
    """A function with its inputs. Called, it is that function."""

    def __init__(self, function: Callable[..., Any], inputs: dict[str, tuple[str, Offsets]]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.inputs = function, inputs

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    def __repr__(self) -> str:
        return (
            f"<recipe {self.name} of {', '.join(name for name, _ in self.inputs.values())} at {id(self):#x}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # The function's own name now stands for this object, so `pickle` could not find it by that.
        import cloudpickle

        return _restored, (cloudpickle.dumps((self.function, self.inputs)),)

    @property
    def name(self) -> str:
        return getattr(self, "__name__", type(self.function).__name__)

    def run(self, *rows: np.ndarray) -> Any:
        return self.function(**dict(zip(self.inputs, rows, strict=True)))


def recipe(
    **inputs: str | tuple[str, int | Iterable[int] | Seconds],
) -> Callable[[Callable[..., Any]], OwnRecipe]:
    """Decorate a function of other names, to give it a name of its own with `Selection.with_names`.

    Each keyword is one of its parameters: a name, or a name and offsets as in `samples`. The function gets arrays
    with a row for each frame that is wanted, and returns such an array. Those may be any frames of any episodes, in
    any order, so each row must follow from its own inputs alone.
    """
    checked = {}
    for parameter, given in inputs.items():
        pair = (given, 0) if isinstance(given, str) else given
        if not isinstance(pair, tuple | list) or len(pair) != 2 or not isinstance(pair[0], str):
            raise UsageError(
                f"the input {parameter} is a name, or a name and its offsets; found {given!r:.60}"
            )
        checked[parameter] = pair[0], checked_offsets(*pair)
    if not checked:
        raise UsageError("a recipe needs an input, as in @recipe(force=('signal.squeeze', [-1, 0]))")
    return functools.partial(OwnRecipe, inputs=checked)


def checked_offsets(name: str, given: Any) -> Offsets:
    if isinstance(given, Seconds):
        return given
    many = (
        isinstance(given, Iterable) and not isinstance(given, Mapping) and getattr(given, "ndim", None) != 0
    )
    steps = list(islice(given, MOST_OFFSETS + 1)) if many else [given]
    if not 0 < len(steps) <= MOST_OFFSETS or not all(
        isinstance(step, int | np.integer)
        and not isinstance(step, bool)
        and abs(int(step)) <= FARTHEST_OFFSET
        for step in steps
    ):
        raise UsageError(
            f"the offsets of {name} are a whole number of frames, or 1 to {MOST_OFFSETS:,} of them, or `seconds`; "
            f"found {given!r:.60}"
        )
    return tuple(map(int, steps)) if many else int(steps[0])


def checked_name(name: object, given: Any) -> str | OwnRecipe | tuple[str, Offsets]:
    """What a name of `with_names` stands for."""
    if isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str):
        return given[0], checked_offsets(*given)
    if not isinstance(given, str | OwnRecipe):
        raise UsageError(
            f"{name} must be text, a name with offsets, or a function under @tabero_lake.recipe; found {given!r:.60}"
        )
    return given


def history_of(offsets: Offsets) -> int:
    """How many places of its time axis come before the present."""
    return 0 if isinstance(steps := steps_of(offsets), int) else sum(step < 0 for step in steps)


def frames_back(offsets: Offsets) -> int:
    """How far they reach into the frames before. Offsets in seconds are read from the recording instead."""
    return 0 if isinstance(offsets, Seconds) else max(0, -int(np.min(offsets)))


def _restored(pickled: bytes) -> OwnRecipe:
    import cloudpickle

    return OwnRecipe(*cloudpickle.loads(pickled))
