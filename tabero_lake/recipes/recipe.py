"""A recipe: a function of other recipes, and which rows of each it needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from tabero_lake.errors import LakeError, Unsupported
from tabero_lake.model.actions import Part, units_of, with_parts
from tabero_lake.model.clocks import Clock, Seconds
from tabero_lake.model.fields import Axis, Meaning

# Where the values of a recipe without a function lie. "once" repeats a single row, and "frame" counts frames.
Holder = Literal["", "field", "once", "derived", "row", "range", "camera", "frame"]
Offsets = int | tuple[int, ...] | Seconds
Function = TypeVar("Function", bound=Callable[..., np.ndarray])


class BadRows(Unsupported):
    """A recipe cannot use its rows. Whoever runs it adds the episode, and the frame of `row`."""

    def __init__(self, problem: str, row: int | None = None, kind: type[LakeError] = Unsupported) -> None:
        super().__init__(problem)
        self.row, self.kind = row, kind


class Input(NamedTuple):
    """For each frame, the rows at `offsets` from it, with an axis for them unless that is an integer.

    Past an episode's ends the edge row stands, but the columns `still` are zero.
    """

    recipe: Recipe
    offsets: Offsets = 0
    still: tuple[int, ...] = ()
    first: int = 0  # in place of those, so many rows from the start of the recording, once for all frames
    guides: bool = False  # it only picks a branch, for which its edge serves where it has no value


class Merge(NamedTuple):
    """How the recorded rows from edges[j] up to edges[j + 1] become frame j of a slower view."""

    function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    outcome: bool = False  # what follows an idle end belongs to the last frame
    still: tuple[int, ...] = ()  # the columns that are zero where nothing was commanded
    origins: tuple[str, ...] = ()  # the field behind each column


class Inverse(NamedTuple):
    """`undo` takes a function's bound arguments, its result and its inputs, and gives the inputs `of`, or all.

    Those come as NaN, which stands for a column that the result says nothing of. The others are as observed now, in
    one row. Where that holds for one step alone, it gives only the first row.
    """

    undo: Callable[..., Any]
    of: tuple[int, ...] | None


def undone_by(undo: Callable[..., Any], of: tuple[int, ...] | None = (0,)) -> Callable[[Function], Function]:
    def note(function: Function) -> Function:
        vars(function)["inverse"] = Inverse(undo, of)
        return function

    return note


def unchanged(*arguments: Any) -> np.ndarray:
    """The inverse of a function of one input that changes no number."""
    return np.reshape(arguments[-2], arguments[-1].shape)


def put_at(index: Any, values: np.ndarray | float, blank: np.ndarray) -> np.ndarray:
    blank.reshape(len(blank), *blank.shape[1:] or (1,))[index] = values
    return blank


def parted(values: np.ndarray, *blanks: np.ndarray) -> list[np.ndarray]:
    """The inverse of joining along the last axis, or of flattened rows."""
    sizes = np.cumsum([one.shape[-1] if values.ndim > 2 else one[0].size for one in blanks])
    return [part.reshape(one.shape) for part, one in zip(np.split(values, sizes, -1), blanks, strict=False)]


@dataclass(frozen=True, eq=False)
class Recipe:
    """`function` takes an array for each input, and gives a row for each frame. It must pickle."""

    name: str
    shape: tuple[int, ...] | None  # of a row; None if only running it tells
    function: Callable[..., np.ndarray] | None = None
    inputs: tuple[Input, ...] = ()
    holder: Holder = ""
    meaning: Meaning = field(default=Meaning(), repr=False)
    parts: tuple[Part, ...] = ()  # what the columns of a state or an action are
    deltas: tuple[int, ...] = ()  # further columns for which zero is standing still
    skip: int = 0  # rows of a field before its first frame
    clock: Clock | None = None  # of a field or a camera that has times of its own
    delay: int = 0  # the nanoseconds by which that stream is late
    framed: bool = False  # it has a value for each frame alone, even if it is made of streams
    lag: int = 0  # it takes its value from so many frames on, and so has none at one end
    ahead: bool = False  # it is the next frame's command, and so has no value in a view's last frame
    short: bool = False  # it has no value in the recording's last frame
    recorded: bool = False  # it runs on the recording, and a view picks or merges its rows
    merge: Merge | None = None
    # Each row follows from all since the episode's first: the form of a continuous rotation, or "text".
    unwraps: str = ""
    given_as: str = ""  # the name under which a robot gives it, which has no recording to make it of
    users: str = ""  # for a user's own function, which may fail in any way: its name

    @cached_property
    def key(self) -> str:
        """Equal, within one process, for recipes that compute the same from the same."""
        return repr(self)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.meaning.labels

    @property
    def width(self) -> int:
        return int(np.prod(self.shape or ()))

    @cached_property
    def still(self) -> tuple[int, ...]:
        """The columns that hold motion, which padding must not repeat."""
        moving = (at for part in self.parts if part.relative for at in range(part.start, part.stop))
        return tuple(sorted({*self.deltas, *moving}))

    @cached_property
    def tree(self) -> tuple[Recipe, ...]:
        """Itself, and all that it is made of."""
        return (self, *(each for one in self.inputs for each in one.recipe.tree))

    @cached_property
    def streams(self) -> tuple[tuple[Recipe, int], ...]:
        """The leaves with clocks that it follows row by row, each with its lag in frames."""
        if self.clock:
            return ((self, self.lag),)
        inputs = [each for each in self.inputs if not each.first]
        if self.framed or any(each.offsets != self.lag for each in inputs):
            return ()
        return tuple((leaf, lag + self.lag) for each in inputs for leaf, lag in each.recipe.streams)

    def leaves(self, *holders: Holder) -> Iterator[Recipe]:
        return (each for each in self.tree if each.holder in holders)

    def then(self, function: Callable[..., np.ndarray], *bound: Any, **changes: Any) -> Recipe:
        """`function(*bound, rows)` of each of its rows, described as it is but for `changes`."""
        described = {"shape": self.shape, "meaning": self.meaning, "parts": self.parts} | changes
        return made(self.name, partial(function, *bound) if bound else function, self, **described)

    def described(self, text: str, labels: tuple[str, ...], parts: tuple[Part, ...]) -> Recipe:
        """As a state or an action, whose parts cover its columns."""
        meaning = Meaning(text, units_of(parts), (Axis("value", labels),))
        return replace(self, meaning=with_parts(meaning, parts), parts=parts)


def called(recipe: Recipe, given: list[np.ndarray], frames: int) -> np.ndarray:
    """Whatever goes wrong in a user's function becomes BadRows."""
    assert recipe.function
    if not recipe.users:
        return recipe.function(*given)
    try:
        # Copies, since the function may write to what others go on reading.
        values = np.asarray(recipe.function(*map(np.array, given)))
    except Exception as error:
        raise BadRows(
            f"the recipe {recipe.users} raised {type(error).__name__}: {error}", kind=LakeError
        ) from error
    if values.shape[:1] != (frames,):
        gave = f"the shape {values.shape}" if values.ndim else repr(values.item())[:40]
        problem = f"the recipe {recipe.users} gave {gave} for {frames} frames"
        raise BadRows(f"{problem}; it must give a row for each frame", kind=LakeError)
    return values


def made(name: str, function: Callable[..., np.ndarray], *inputs: Recipe | Input, **about: Any) -> Recipe:
    needs = tuple(each if isinstance(each, Input) else Input(each) for each in inputs)
    return Recipe(name, about.pop("shape", None), function, needs, **about)


def shifted(recipe: Recipe, frames: int, **about: Any) -> Recipe:
    """Each frame takes the row so many frames on, or the edge."""
    if not frames:
        return recipe
    about = {"shape": recipe.shape, "meaning": recipe.meaning, "parts": recipe.parts} | about
    return made(recipe.name, np.asarray, Input(recipe, frames), **about)


def steps_of(offsets: Offsets) -> int | tuple[int, ...]:
    return offsets.offsets if isinstance(offsets, Seconds) else offsets


def windowed(recipe: Recipe, offsets: Offsets) -> Recipe:
    """Each frame holds its rows at these offsets."""
    steps = steps_of(offsets)
    shape, meaning = recipe.shape, recipe.meaning
    if not isinstance(steps, int):
        shape = None if shape is None else (len(steps), *shape)
        meaning = meaning._replace(axes=meaning.axes and (Axis(f"{recipe.name}_offset"), *meaning.axes))
    return made(recipe.name, np.asarray, Input(recipe, offsets, recipe.still), shape=shape, meaning=meaning)


def following(command: Recipe, frames: int) -> Recipe:
    """The command so many frames on, which is the one that follows an observation made after acting."""
    return shifted(command, frames, ahead=True, deltas=command.deltas)


FRAME_NUMBER = Recipe("frame", (), holder="frame")


def columns_of(*blocks: Recipe) -> Recipe:
    """The numbers of each block's row, side by side."""
    known = all(block.shape is not None for block in blocks)
    return made(
        blocks[0].name, _joined, *blocks, shape=(sum(one.width for one in blocks),) if known else None
    )


def vector(blocks: list[Recipe], text: str, labels: tuple[str, ...], parts: tuple[Part, ...]) -> Recipe:
    return single(columns_of(*blocks)).described(text, labels, parts)


def single(recipe: Recipe) -> Recipe:
    return recipe.then(to_single)


def constant(value: float, *shape: int) -> Recipe:
    return FRAME_NUMBER.then(_filled, value, shape, shape=shape)


def side_by_side(arms: Mapping[str, Recipe]) -> Recipe:
    """One vector of those of several arms. That of a single arm without a name stays as it is."""
    if list(arms) == [""]:
        return arms[""]
    labels: list[str] = []
    parts: list[Part] = []
    for arm, own in arms.items():
        parts += [part.moved(len(labels))._replace(arm=arm) for part in own.parts]
        labels += [f"{arm}_{label}" for label in own.labels]
    text = "; ".join(f"{arm}: {own.meaning.description}" for arm, own in arms.items())
    return columns_of(*arms.values()).described(text, tuple(labels), tuple(parts))


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}_{number}" for number in range(count))


@undone_by(unchanged)
def to_single(values: np.ndarray) -> np.ndarray:
    """A value too large for float32 becomes infinite, which exports and statistics then refuse."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)


@undone_by(put_at)
def indexed(index: Any, values: np.ndarray) -> np.ndarray:
    return values[index]


@undone_by(parted, of=None)
def _joined(*blocks: np.ndarray) -> np.ndarray:
    return np.hstack([block.reshape(len(block), int(np.prod(block.shape[1:]))) for block in blocks])


@undone_by(lambda *_: [], of=())
def _filled(value: float, shape: tuple[int, ...], frames: np.ndarray) -> np.ndarray:
    return np.full((len(frames), *shape), value)
