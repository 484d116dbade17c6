"""The LeRobot layout `standard`: an episode's state and action, its cameras and its tactile tensors."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from tabero_lake.episodes.columns import Column, Rows
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export import fields
from tabero_lake.export.carried import LEROBOT, Carried, format_of
from tabero_lake.export.clips import Clip
from tabero_lake.export.lerobot.tables import BOOKKEEPING
from tabero_lake.export.pictures import Shot, camera_named, convention_of, unusable_pictures
from tabero_lake.model.bindings import CAMERA, SIGNAL, VIDEO
from tabero_lake.recipes.pictures import Fit
from tabero_lake.recipes.signals import signal
from tabero_lake.recipes.standard import action as standard_action
from tabero_lake.recipes.standard import state as standard_state

if TYPE_CHECKING:
    from tabero_lake.episodes.footage import Footage
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track
    from tabero_lake.export.lerobot.options import LeRobotOptions


def standard(options: LeRobotOptions, episode: Track) -> Clip:
    signals, tasks, omissions = episode.signals, None, []
    rows = Rows.of(episode, options.align)
    if format_of(episode):
        own = Carried(episode, LEROBOT)
        columns, tasks = own.columns(signals, rows, options.vision_only), own.tasks(rows)
        conventions = {"action_source": "as recorded"}
        omissions += own.omissions(options.include)
    else:
        columns, conventions = _vectors(options, episode, signals, rows)
    shown = views(options, episode, signals, rows, columns)
    columns |= fields.included_columns(options, episode, signals, rows, {*columns, *shown}, feature_name)
    conventions |= fields.circumstances(options, episode, signals, rows) | convention_of(shown)
    omissions += fields.doubts(signals, conventions)
    if options.cameras is True:
        omissions += _omissions(options, episode, signals, columns)
    return Clip(len(rows), flattened(options, columns), dict(shown), conventions, omissions, tasks)


def views(
    options: LeRobotOptions, episode: Track, signals: Signals, rows: Rows, taken: Iterable[str] = ()
) -> dict[str, Shot]:
    if isinstance(options.cameras, bool):
        kinds = () if not options.cameras else ("rgb",) if options.vision_only else ("rgb", "tactile")
        cameras = [camera for camera in signals.cameras.values() if camera.kind in kinds]
    else:
        cameras = [camera_named(episode, name) for name in options.cameras]
    own, found = format_of(episode) and Carried(episode, LEROBOT), {}
    for camera in cameras:
        if camera.kind == "depth":
            raise Unsupported(
                f"a video cannot hold the depths of {camera.name}; use --include {_name(camera)}"
            )
        key = _folder_name(own.camera_key(camera) if own else f"observation.images.{camera.name}")
        if key in found:
            raise Unsupported(f"two cameras would both be named {key}; choose one with --camera")
        found[key] = Shot(camera, rows.frames, Fit(options.image_size))
    for key, view in fields.included_views(options, episode, rows, {*taken, *found}, feature_name).items():
        found[_folder_name(key)] = view
    return {
        key: replace(view, mirrored=options.libero_turn and view.camera.kind == "rgb")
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


def flattened(options: LeRobotOptions, columns: dict[str, Column]) -> dict[str, Column]:
    def flat(column: Column) -> Column:
        meaning = f"{column.meaning}; flattened from {column.values.shape[1:]}".removeprefix("; ")
        return Column(column.values.reshape(len(column.values), -1), meaning)

    return {
        key: flat(one) if options.flatten and one.values.ndim > 2 else one for key, one in columns.items()
    }


def _vectors(
    options: LeRobotOptions, episode: Track, signals: Signals, rows: Rows
) -> tuple[dict[str, Column], dict[str, str]]:
    state, conventions = episode.built(standard_state, standard_state)
    recipe, derivation = standard_action(signals, rows.ahead, episode.peek)
    action = rows.column(recipe)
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


def _name(camera: Footage) -> str:
    return camera.field or SIGNAL + CAMERA + camera.name


def _omissions(
    options: LeRobotOptions, episode: Track, signals: Signals, columns: dict[str, Column]
) -> list[str]:
    meanings = {column.meaning for column in columns.values()}
    return unusable_pictures(episode, signals, options.include) + [
        f"a video cannot hold depth, so {camera.name} is left out; add it with --include {_name(camera)}"
        for camera in signals.cameras.values()
        if camera.kind == "depth"
        and meanings.isdisjoint(map(fields.meaning_of, (_name(camera), SIGNAL + CAMERA + camera.name)))
    ]
