"""An episode as steps: a state, the command that follows it, and the motion that came of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tabero_lake.episodes.features import read_features
from tabero_lake.errors import Unsupported
from tabero_lake.model.actions import Part
from tabero_lake.physics.rotations import TURN, from_form, unwrapped
from tabero_lake.recipes.recipe import Recipe

if TYPE_CHECKING:
    from tabero_lake.episodes.track import Track

STATE, ACTION = "signal.state", "signal.action"
FEWEST_STEPS = 8
_NO_MOTION = ("force", "padding")  # the force in an action was measured, and not commanded


class Block(NamedTuple):
    """Rows of numbers. Columns of one group, such as a position's, share a unit, and so a scale."""

    values: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, groups: list[np.ndarray], rows: slice) -> Block:
        widths = [group.shape[1] for group in groups]
        return cls(np.hstack(groups)[rows], np.repeat(np.arange(len(groups)), widths))


class Steps(NamedTuple):
    """Nothing in it jumps where a rotation is written anew."""

    frames: np.ndarray  # the recorded one of each step
    state: Block
    action: Block
    motion: Block


def steps_of(episode: Track) -> Steps:
    """Without the frames that a lag leaves empty. Raises Unsupported, naming the episode."""
    recipes = state, action = [episode.described(name, motion=True) for name in (STATE, ACTION)]
    seen, commanded = map(episode.valued, recipes)
    start, stop = max(0, seen.start, commanded.start), min(seen.stop - 1, commanded.stop)
    if stop - start < FEWEST_STEPS:
        raise Unsupported(f"{episode.label} has fewer than {FEWEST_STEPS} steps")
    states = _groups(state, read_features(episode, STATE, start, stop + 1))
    actions = _groups(action, read_features(episode, ACTION, start, stop))
    if not (states and actions):
        raise Unsupported(f"{episode.label} has no motion in its state or its action")
    to_targets = any(_is_orientation(part) for part, _ in actions)
    return Steps(
        episode.recorded_frames[start:stop],
        Block.of([values for _, values in states], slice(-1)),
        Block.of([values for _, values in actions], slice(None)),
        Block.of([_changes(part, values, to_targets) for part, values in states], slice(None)),
    )


def _groups(recipe: Recipe, rows: np.ndarray) -> list[tuple[Part, np.ndarray]]:
    """An orientation becomes its matrix. Columns of no known meaning may each have another unit."""
    found = []
    for part in recipe.parts or (Part("unknown", 0, rows.shape[1]),):
        values = rows[:, part.columns].astype(np.float64)
        if _is_orientation(part):
            if part.form in ("wxyz", "xyzw") and not values.any(axis=1).all():
                raise Unsupported(f"{recipe.name} holds a quaternion of zeros")
            found.append((part, from_form(part.form, values).as_matrix().reshape(-1, 9)))
        elif part.role in ("unknown", "base"):
            found += [(part, column[:, None]) for column in values.T]
        elif part.role not in _NO_MOTION:
            found.append((part, values))
    return found


def _is_orientation(part: Part) -> bool:
    return part.role == "rotation" and not part.relative


def _changes(part: Part, values: np.ndarray, to_targets: bool) -> np.ndarray:
    """In the form that is linear in the command: a matrix follows a target, and a turn about the world a delta."""
    if _is_orientation(part) and not to_targets:
        matrices = values.reshape(-1, 3, 3)
        turns = matrices[1:] @ matrices[:-1].transpose(0, 2, 1)
        return (turns - turns.transpose(0, 2, 1))[:, [2, 0, 1], [1, 2, 0]] / 2
    may_wrap = part.role == "joints" or (part.role == "unknown" and np.abs(values).max() < 1.01 * TURN)
    return unwrapped(np.diff(values, axis=0)) if may_wrap else np.diff(values, axis=0)
