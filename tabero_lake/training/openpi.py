"""The statistics that openpi's `compute_norm_stats.py` would find in a LeRobot export."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tabero_lake.episodes import softvtbench
from tabero_lake.episodes.agreement import one_rate
from tabero_lake.episodes.columns import Column, Rows, with_real_actions, with_usable_frames
from tabero_lake.episodes.track import Track
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.errors import Unsupported
from tabero_lake.physics.statistics import Statistics
from tabero_lake.recipes import standard
from tabero_lake.recipes.recipe import Recipe
from tabero_lake.recipes.relative import Relative, Vector
from tabero_lake.training.statistics import statistics_of

Both = Callable[[Track], tuple[Column, Column]]
_KEPT = ("mean", "std", "q01", "q99")

# What openpi's `adapt_to_pi` does to an ALOHA's two arms: each shoulder and elbow turns the other way, and each
# gripper becomes its servo's angle.
_ALOHA_WIDTH, _MIRRORED, _GRIPPERS = 14, [1, 2, 8, 9], [6, 13]
_FINGER_METRES, _SERVO_RADIANS, _PI_RADIANS = (0.01844, 0.058), (-0.6213, 1.491), (0.5476, 1.6296)
_HORN, _LINK = 0.022, 0.036


def openpi_statistics(
    selection: Tracks,
    *,
    horizon: int = 50,
    layout: str = "standard",
    align: str = "pre-action",
    relative: bool = False,
    vision_only: bool = False,
    gripper_action: str | None = None,
    adapt_to_pi: bool | None = None,
) -> dict[str, Statistics]:
    one_rate(selection.not_empty())
    robots = (str(each.signals.robot_type).lower() for each in selection.examples)
    if adapt_to_pi is None and any("aloha" in robot for robot in robots):
        raise Unsupported(
            "openpi changes an ALOHA's joints and grippers unless its config has adapt_to_pi=False; say which "
            "holds with --adapt-to-pi or --no-adapt-to-pi"
        )
    binary = (gripper_action or ("binary" if vision_only else "measured")) == "binary"
    both: Both = partial(_state_and_actions, layout, align, binary, vision_only)
    both = partial(_adapted, both) if adapt_to_pi else both
    reads = {
        "state": (partial(_state, both), 1),
        "actions": (partial(_chunks, both, horizon, relative), horizon),
    }
    if layout == "softvtbench" and not vision_only:
        reads["tactile_prefix"] = partial(_tactile_prefix, align), 3

    def used(episode: Track) -> list[Recipe]:
        for read, _ in reads.values():
            read(episode)
        return [episode.recipe(f"signal.camera.{name}") for name in episode.signals.cameras]

    episodes = list(map(with_real_actions, with_usable_frames(list(selection), used)))
    found = {key: statistics_of(selection.runner, episodes, key, *read) for key, read in reads.items()}
    return {key: {name: one[name] for name in _KEPT} for key, one in found.items()}


def _state_and_actions(
    layout: str, align: str, binary: bool, vision_only: bool, episode: Track
) -> tuple[Column, Column]:
    signals = episode.signals
    rows = Rows.of(episode, align)
    if layout == "softvtbench":
        found = softvtbench.state_and_actions(signals, rows, binary)
        return found["state"], found["actions"]
    action = rows.command(standard.action(signals, rows.ahead, episode.peek)[0])
    return rows.column(standard.state(signals)[0]), action.without("force") if vision_only else action


def _adapted(both: Both, episode: Track) -> tuple[Column, Column]:
    columns = both(episode)
    state, action = (each.values.astype(float) for each in columns)
    if (state.shape[1], action.shape[1]) != (_ALOHA_WIDTH, _ALOHA_WIDTH):
        raise Unsupported(
            f"--adapt-to-pi takes an ALOHA's {_ALOHA_WIDTH} columns, which {episode.label} lacks"
        )
    state[:, _MIRRORED] *= -1
    action[:, _MIRRORED] *= -1
    finger = _FINGER_METRES[0] + state[:, _GRIPPERS] * np.ptp(_FINGER_METRES)
    sine = (_HORN**2 + finger**2 - _LINK**2) / (2 * _HORN * finger)
    state[:, _GRIPPERS] = (np.arcsin(sine.clip(-1, 1)) - _PI_RADIANS[0]) / np.ptp(_PI_RADIANS)
    action[:, _GRIPPERS] = _SERVO_RADIANS[0] + action[:, _GRIPPERS] * np.ptp(_SERVO_RADIANS) - _PI_RADIANS[0]
    return replace(columns[0], values=state), replace(columns[1], values=action)


def _state(both: Both, episode: Track) -> Column:
    return both(episode)[0]


def _chunks(both: Both, horizon: int, relative: bool, episode: Track) -> Column:
    """All rows of all chunks. LeRobot pads them with the last action, and openpi counts the padding too."""
    state, actions = both(episode)
    frames = len(actions.values)
    chunks = actions.values[np.minimum(np.arange(frames)[:, None] + np.arange(horizon), frames - 1)]
    if relative:
        sides = {"the action": actions, "the state": state}
        targets, present = (Vector(name, each.parts, each.names or ()) for name, each in sides.items())
        # Plainly, as openpi will, even where the two lie on different branches of a rotation.
        for own, other, *_ in Relative.of(targets, present, "base").pairs:
            if own != other:
                raise Unsupported("openpi subtracts column from column, but the state's are not the action's")
            chunks[..., own] -= state.values[:, None, other]
    return replace(actions, values=chunks.reshape(frames * horizon, -1))


def _tactile_prefix(align: str, episode: Track) -> Column:
    """The fork flattens each frame of the marker history, and pools them."""
    history = softvtbench.marker_history(episode.signals, Rows.of(episode, align)).values
    return Column(history.reshape(-1, history[0, 0].size))
