"""The LeRobot layout `standard`: an episode's state and action, its cameras and its tactile tensors."""

import re
from collections.abc import Iterable
from dataclasses import replace

from tabero_lake.episodes.columns import Column, Rows
from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export import fields
from tabero_lake.export.carried import LEROBOT, Carried, shot_of
from tabero_lake.export.clips import Clip, Losses
from tabero_lake.export.lerobot.options import LeRobotOptions
from tabero_lake.export.lerobot.tables import BOOKKEEPING
from tabero_lake.export.pictures import Shot, camera_named, usual_cameras
from tabero_lake.model.bindings import CAMERA, SIGNAL, VIDEO
from tabero_lake.recipes.signals import signal
from tabero_lake.recipes.standard import action as standard_action
from tabero_lake.recipes.standard import state as standard_state


def standard(options: LeRobotOptions, episode: Track) -> Clip:
    rows, losses = Rows.of(episode, options.align), Losses(options.leave_out)
    if (own := Carried(episode, LEROBOT, losses)).source:
        columns, notes, conventions = (
            own.columns(rows, options),
            own.notes(),
            {"action_source": "as recorded"},
        )
        own.tables()
    else:
        (columns, conventions), notes = _vectors(options, rows), {}
    shown = views(options, rows, losses, columns)
    clip = fields.finished(options, rows, columns, shown, conventions, feature_name)
    return replace(clip, tasks=own.tasks(rows), losses=losses, notes=notes)


def views(options: LeRobotOptions, rows: Rows, losses: Losses, taken: Iterable[str] = ()) -> dict[str, Shot]:
    episode, own, found = rows.episode, Carried(rows.episode, LEROBOT), {}
    cameras = usual_cameras(options, episode, losses, own.no_cameras())
    if not isinstance(options.cameras, bool):
        cameras = [camera_named(episode, name) for name in options.cameras if losses.keeps(name)]
    for camera in cameras:
        key = _folder_name(own.camera_key(camera))
        if key in found:
            raise Unsupported(f"two cameras would both be named {key}; choose one with --camera")
        found[key] = shot_of(options, rows, camera)
    for key, view in fields.included_views(options, rows, {*taken, *found}, feature_name).items():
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


def _vectors(options: LeRobotOptions, rows: Rows) -> tuple[dict[str, Column], dict[str, str]]:
    episode, signals = rows.episode, rows.episode.signals
    state, conventions = episode.built(standard_state, standard_state)
    recipe, derivation = standard_action(signals, rows.ahead, episode.peek)
    action = rows.command(recipe, "signal.action")
    columns = {
        "observation.state": rows.column(state, "signal.state"),
        "action": action.without("force") if options.vision_only else action,
    }
    if not options.vision_only:
        columns |= fields.tactile(rows, "observation.tactile.")
    if signals.wall_clock:
        clock = rows.observed(signal(signals, "timestamps")).astype(float)
        # Readers round to float32, which leaves a wall-clock time no seconds.
        columns["measured_time"] = Column(clock - clock[0], "clock seconds since the episode's first frame")
    return columns, conventions | derivation


def _folder_name(key: str) -> str:
    return re.sub(r"[^\w.-]|^\.", "_", key)
