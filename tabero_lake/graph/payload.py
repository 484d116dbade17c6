"""What a graph keeps beside the joints: the tool's pose and the action, each of one kind in all its demos."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tabero_lake.episodes.signals import Signals
from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported
from tabero_lake.graph.nodes import ACTION_WIDTH, POSE_WIDTH, panda_tool
from tabero_lake.model.agreement import difference
from tabero_lake.model.fields import Meaning
from tabero_lake.model.robots import PANDA
from tabero_lake.physics.rotations import continuous
from tabero_lake.recipes import encodings, standard
from tabero_lake.recipes.recipe import Recipe, to_single
from tabero_lake.recipes.signals import signed_rotvecs

RECORDED, FROM_JOINTS, DELTA, NONE = "recorded", "from_joints", "action_delta", "none"


class Payload(NamedTuple):
    """`a_ahead` says that the command which follows a frame's pose is in the next row of `a`."""

    ee: str
    a: str
    a_ahead: bool

    @classmethod
    def common_to(cls, examples: Sequence[tuple[Track, Signals]]) -> Payload:
        """As recorded where all agree, else converted where all can be, else nothing."""
        posed = [(episode, arm) for episode, arm in examples if arm.has("ee_position")]
        ee = RECORDED
        if not _agree([Meaning(frame=arm.position.frame) for _, arm in posed]):
            ee = FROM_JOINTS if all(episode.row["robot"] == PANDA for episode, _ in posed) else NONE
        recorded = _meanings(examples, _recorded)
        timings = {episode.after_action for episode, _ in examples}
        if _agree(recorded) and len(timings) == 1 and recorded:
            return cls(ee, RECORDED, timings.pop())
        return cls(ee, DELTA if _meanings(examples, _delta) else NONE, False)

    def read(self, episode: Track, arm: Signals, q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """NaN where a demo has nothing of the kind."""
        ee, a = (np.full((len(q), width), np.nan, np.float32) for width in (POSE_WIDTH, ACTION_WIDTH))
        if self.ee == FROM_JOINTS and episode.row["robot"] == PANDA and q.shape[1] == 7:
            ee[:] = panda_tool(q)
        for columns, name in ((slice(3), "ee_position"), (slice(3, 6), "ee_rotvec")):
            with suppress(Unsupported):
                ee[:, columns] = to_single(getattr(arm, name)) if self.ee == RECORDED else ee[:, columns]
        with suppress(Unsupported):
            if self.a != NONE:
                recipe = (_recorded if self.a == RECORDED else _delta)(episode, arm)
                values = _narrowed(recipe, episode.take(recipe, range(len(q))))
                a[:, : values.shape[1]] = to_single(values)
        return ee, a


def _agree(meanings: Sequence[Meaning]) -> bool:
    return not any(difference(meanings[0], other) for other in meanings[1:])


def _meanings(
    examples: Sequence[tuple[Track, Signals]], action: Callable[[Track, Signals], Recipe]
) -> list[Meaning]:
    found = []
    for example in examples:
        with suppress(Unsupported):
            found.append(action(*example).meaning)
    return found


def _recorded(episode: Track, arm: Signals) -> Recipe:
    """An action is never cut short of its gripper."""
    action = standard.recorded_action(arm, episode.peek)
    is_pose = any(part.role == "rotation" for part in action.parts)
    if action.width > ACTION_WIDTH and not is_pose:
        raise Unsupported("it does not fit")
    return action


def _delta(episode: Track, arm: Signals) -> Recipe:
    if len(arm.each_arm) > 1:
        raise Unsupported("it does not fit")
    return encodings.action(arm, "eef_pos", None, int(episode.after_action))[0]


def _narrowed(action: Recipe, values: np.ndarray) -> np.ndarray:
    """With an axis-angle for a quaternion, and without forces."""
    for part in (part for part in action.parts if part.form in ("wxyz", "xyzw")):
        rotvecs = continuous(signed_rotvecs(part.form, values[:, part.columns]))
        values = np.hstack([values[:, : part.start], rotvecs, values[:, part.stop :]])
    return values[:, :ACTION_WIDTH]
