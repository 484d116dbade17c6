"""Per-frame values as trainers get them, and how observations are paired with actions."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported
from tabero_lake.model.actions import Part, units_of
from tabero_lake.model.agreement import difference, is_padding
from tabero_lake.model.fields import Axis, Meaning
from tabero_lake.model.views import Frames
from tabero_lake.recipes.recipe import Recipe, shifted, to_single


@dataclass(frozen=True)
class Feature:
    """One frame's worth of a feature. The episodes of an export must agree on its kind, shape and meaning."""

    kind: str  # "numbers", "text", "rgb", "depth", or the name of one of LeRobot's language columns
    shape: tuple[int, ...]
    dtype: str
    about: Meaning = Meaning()  # noqa: RUF009

    @property
    def meaning(self) -> str:
        return self.about.description

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.about.labels or None

    @property
    def is_numeric(self) -> bool:
        return self.kind == "numbers"

    @property
    def is_picture(self) -> bool:
        return self.kind in ("rgb", "depth")

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Column:
    """Values with a row per frame. The vectors that policies learn from have a name for each value."""

    values: np.ndarray
    meaning: str = ""
    names: tuple[str, ...] | None = None
    parts: tuple[Part, ...] = ()  # of a state or an action; they cover its columns, in order
    about: Meaning = Meaning()  # noqa: RUF009 - what else its episodes must agree on

    def without(self, role: str) -> Column:
        kept = [part for part in self.parts if part.role != role]
        if len(kept) == len(self.parts):
            return self
        at = [column for part in kept for column in range(part.start, part.stop)]
        parts = tuple(
            part._replace(start=at.index(part.start), stop=at.index(part.stop - 1) + 1) for part in kept
        )
        names, units = self.names and tuple(self.names[each] for each in at), units_of(parts)
        return Column(self.values[:, at], self.meaning, names, parts, self.about._replace(units=units))

    @property
    def feature(self) -> Feature:
        kind = "text" if self.values.dtype == object else "numbers"
        axes = (Axis("", self.names),) * bool(self.names)
        about = self.about._replace(description=self.meaning, axes=axes, rate=None)
        return Feature(kind, self.values.shape[1:], self.values.dtype.name, about)


@dataclass(frozen=True)
class Rows:
    """The frames of an episode whose observations are exported. Each goes with the action `ahead` frames on."""

    episode: Track
    frames: np.ndarray
    ahead: int

    @classmethod
    def of(cls, episode: Track, align: str) -> Rows:
        ahead, usable = int(episode.after_action and align == "pre-action"), episode.usable
        return cls(episode, np.arange(max(0, usable.start), usable.stop - ahead), ahead)

    def __post_init__(self) -> None:
        if not len(self):
            raise Unsupported("no frame is left to export; leave such episodes out with --where")

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def pairing(self) -> str:
        if self.ahead:
            return "observation t with action t + 1, which follows it"
        return (
            f"as recorded: observation t comes {'after' if self.episode.after_action else 'before'} action t"
        )

    @property
    def timing(self) -> str:
        """Whether a command comes before or after the observation that it goes with."""
        return "before" if self.episode.after_action and not self.ahead else "after"

    @cached_property
    def paired(self) -> Track:
        """The episode, whose names have their commands in these rows."""
        return self.episode.aligned(bool(self.ahead))

    def keep(self, kept: np.ndarray) -> Rows:
        return Rows(self.episode, self.frames[kept], self.ahead)

    def observed(self, recipe: Recipe) -> np.ndarray:
        first, last = self.frames[[0, -1]].tolist()
        frames: Frames = range(first, last + 1) if last - first + 1 == len(self) else self.frames
        return self.episode.take(recipe, frames)

    def acted(self, recipe: Recipe) -> np.ndarray:
        """What a step that is left out earned goes to the kept step before it, so that the return stays the same."""
        if not (recipe.merge and recipe.merge.outcome):
            return self.observed(shifted(recipe, self.ahead))
        first = max(0, self.episode.usable.start) + self.ahead
        earned = self.episode.take(recipe, range(first, self.episode.valued(recipe).stop))
        return recipe.merge.function(
            earned, np.array([0, *(self.frames[1:] + self.ahead - first), len(earned)])
        )

    def column(self, recipe: Recipe) -> Column:
        """Of a state or an action."""
        about = recipe.meaning
        return Column(self.observed(recipe), about.description, recipe.labels, recipe.parts, about)

    def command(self, recipe: Recipe) -> Column:
        """Of an action that is `ahead` already."""
        return replace(self.column(recipe), about=recipe.meaning._replace(timing=self.timing))


def common(variants: Sequence[Feature | None]) -> Feature | None:
    """The feature that holds all these without loss, if they mean the same."""
    present = [variant for variant in variants if variant]
    if len(present) < len(variants) or len({(one.kind, one.shape) for one in present}) > 1:
        return None
    # Where arms of different lengths are padded to one, the longest names the columns.
    fullest = max(present, key=lambda one: sum(not is_padding(name) for name in one.names or ()))
    if any(difference(fullest.about, one.about) for one in present):
        return None
    return replace(fullest, dtype=np.result_type(*(one.dtype for one in present)).name)


def with_usable_frames(episodes: list[Track], read: Callable[[Track], Iterable[Recipe]]) -> list[Track]:
    """Without the frames in which a lag leaves something that `read` takes, or returns, without a value.

    It is tried on one episode of each kind that may have such frames.
    """
    used: dict[object, list[Recipe]] = {}
    found = []
    for episode in episodes:
        if (kind := episode.kind).may_lack_frames and (key := (id(kind), bool(episode.view))) not in used:
            used[key] = []
            with suppress(Unsupported):  # the real work names it
                used[key] = [*read(episode), *episode.used]
        found.append(episode.needing(used[key]) if kind.may_lack_frames else episode)
    return found


def with_real_actions(episode: Track) -> Track:
    """Without the last step of an RLDS episode, if its action only fills the row."""
    cut_short = episode.view and episode.view.stop < episode.length
    if not episode.kind.traits.no_last_action or cut_short:
        return episode
    shorter = copy.copy(episode)
    shorter.usable = range(episode.usable.start, min(episode.usable.stop, episode.num_frames - 1))
    return shorter


def floats(values: np.ndarray, meaning: str = "", names: tuple[str, ...] | None = None) -> Column:
    return Column(to_single(values), meaning, names)
