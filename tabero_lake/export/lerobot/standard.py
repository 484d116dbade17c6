"""The LeRobot layout `standard`: an episode's state and action, its cameras and its tactile tensors."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from tabero_lake.episodes.columns import Column, Rows
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export import fields
from tabero_lake.export.carried import LEROBOT, Carried, format_of, shot_of
from tabero_lake.export.clips import Clip
from tabero_lake.export.lerobot.tables import BOOKKEEPING
from tabero_lake.export.losses import Losses
from tabero_lake.export.pictures import Shot, camera_named, convention_of, usual_cameras
from tabero_lake.model.bindings import CAMERA, SIGNAL, VIDEO
from tabero_lake.recipes.signals import signal
from tabero_lake.recipes.standard import action as standard_action
from tabero_lake.recipes.standard import state as standard_state

if TYPE_CHECKING:
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track
    from tabero_lake.export.lerobot.options import LeRobotOptions


def standard(options: LeRobotOptions, episode: Track) -> Clip:
    signals, tasks, notes, losses = episode.signals, None, {}, Losses(options.leave_out)
    rows = Rows.of(episode, options.align)
    if format_of(episode):
        own = Carried(episode, LEROBOT, losses)
        columns, tasks, notes = own.columns(signals, rows, options), own.tasks(rows), own.notes()
        conventions = {"action_source": "as recorded"}
        own.tables()
    else:
        columns, conventions = _vectors(options, episode, signals, rows)
    shown = views(options, episode, signals, rows, losses, columns)
    columns |= fields.included_columns(options, episode, signals, rows, {*columns, *shown}, feature_name)
    conventions |= fields.circumstances(options, episode, signals, rows) | convention_of(shown)
    return Clip(len(rows), columns, dict(shown), conventions, tasks, losses, notes)


def views(
    options: LeRobotOptions,
    episode: Track,
    signals: Signals,
    rows: Rows,
    losses: Losses,
    taken: Iterable[str] = (),
) -> dict[str, Shot]:
    own, found = format_of(episode) and Carried(episode, LEROBOT), {}
    cameras = usual_cameras(options, episode, signals, losses, own.no_cameras() if own else ())
    if not isinstance(options.cameras, bool):
        cameras = [camera_named(episode, name) for name in options.cameras if losses.keeps(name)]
    for camera in cameras:
        key = _folder_name(own.camera_key(camera) if own else f"observation.images.{camera.name}")
        if key in found:
            raise Unsupported(f"two cameras would both be named {key}; choose one with --camera")
        found[key] = shot_of(options, episode, rows, camera)
    for key, view in fields.included_views(options, episode, rows, {*taken, *found}, feature_name).items():
        found[_folder_name(key)] = view
    return {
        key: replace(view, mirrored=options.libero_turn and view.camera.kind != "tactile")
        for key, view in found.items()
    }


def feature_name(alias: str, name: str) -> str:
    """LeRobot takes a name with `image` for a camera, and gives `observation*` and `action*` to policies."""
    is_camera = name.startswith((SIGNAL + CAMERA, VIDEO))
    if ("image" in alias and not is_camera) or "/" in alias or alias in BOOKKEEPING or alias == "task":
        raise UsageError(f"--include: LeRobot reserves the name {alias!r}, and any with 'image' or '/' in it")
    if alias:
        return alias
    reserved = name in BOOKKEEPING or name.startswith(("observation", "action", "task"))
    return ("source." if reserved else "") + name.replace("image", "img")


def _vectors(
    options: LeRobotOptions, episode: Track, signals: Signals, rows: Rows
) -> tuple[dict[str, Column], dict[str, str]]:
    state, conventions = episode.built(standard_state, standard_state)
    recipe, derivation = standard_action(signals, rows.ahead, episode.peek)
    action = rows.command(recipe)
    columns = {
        "observation.state": rows.column(state),
        "action": action.without("force") if options.vision_only else action,
    }
    if not options.vision_only:
        columns |= fields.tactile(signals, rows, "observation.tactile.")
    if signals.wall_clock:
        clock = rows.observed(signal(signals, "timestamps")).astype(float)
        # Readers round to float32, which leaves a wall-clock time no seconds.
        columns["measured_time"] = Column(clock - clock[0], "clock seconds since the episode's first frame")
    return columns, conventions | derivation


def _folder_name(key: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", key)
