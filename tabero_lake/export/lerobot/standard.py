"""The LeRobot layout `standard`: each recorder's usual state, its action, its cameras and tactile tensors."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import TYPE_CHECKING

from tabero_lake.episodes.columns import Column, Rows
from tabero_lake.episodes.standard import action as standard_action
from tabero_lake.episodes.standard import state as standard_state
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export import fields
from tabero_lake.export.clips import Clip
from tabero_lake.export.lerobot.tables import BOOKKEEPING
from tabero_lake.export.pictures import View, camera_named, convention_of, unusable_pictures

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.export.lerobot.options import LeRobotOptions


def standard(options: LeRobotOptions, episode: Episode) -> Clip:
    signals, source = episode.signals, episode.row["source_format"]
    rows = Rows.of(signals, episode.num_frames, options.align)
    state, conventions = standard_state(episode, signals, rows)
    action, derivation = standard_action(episode, signals, rows)
    columns = {"observation.state": state, "action": action}
    if not options.vision_only:
        columns |= fields.tactile(signals, rows, "observation.tactile.")
    if source == "ur5e" and signals.has("timestamps"):
        clock = rows.observed(signals.timestamps).astype(float)
        # Readers round to float32, which leaves a wall-clock time no seconds.
        columns["measured_time"] = Column(clock - clock[0], "clock seconds since the episode's first frame")
    views = _views(options, episode, signals, rows)
    columns |= included(options, episode, rows, {*columns, *views})
    conventions |= derivation | {"pairing": rows.pairing} | convention_of(views)
    omissions = _omissions(episode, signals, columns) if options.cameras is True else []
    return Clip(len(rows), columns, dict(views), conventions, omissions)


def included(
    options: LeRobotOptions, episode: Episode, rows: Rows, taken: Container[str]
) -> dict[str, Column]:
    return fields.included(episode, rows, options.include, taken, _feature_name)


def _feature_name(name: str, field: str) -> str:
    """LeRobot takes a name with `image` for a camera, and gives `observation*` and `action*` to policies."""
    if "image" in name or "/" in name or name in BOOKKEEPING:
        raise UsageError(f"--include: LeRobot reserves the name {name!r}, and any with 'image' or '/' in it")
    if name:
        return name
    reserved = field in BOOKKEEPING or field.startswith(("observation", "action", "task"))
    return ("source." if reserved else "") + field.replace("image", "img")


def _omissions(episode: Episode, signals: Signals, columns: dict[str, Column]) -> list[str]:
    meanings = {column.meaning for column in columns.values()}
    return unusable_pictures(episode, signals) + [
        f"a video cannot hold depth, so {camera.name} is left out; add it with --include {camera.field}"
        for camera in signals.cameras.values()
        if camera.kind == "depth" and fields.meaning_of(str(camera.field)) not in meanings
    ]


def _views(options: LeRobotOptions, episode: Episode, signals: Signals, rows: Rows) -> dict[str, View]:
    if isinstance(options.cameras, bool):
        kinds = () if not options.cameras else ("rgb",) if options.vision_only else ("rgb", "tactile")
        cameras = [camera for camera in signals.cameras.values() if camera.kind in kinds]
    else:
        cameras = [camera_named(episode, name) for name in options.cameras]
    views = {}
    for camera in cameras:
        if camera.kind == "depth":
            raise Unsupported(
                f"a video cannot hold the depths of {camera.name}; use --include {camera.field}"
            )
        # The name becomes a folder.
        key = "observation.images." + re.sub(r"[^\w.-]", "_", camera.name)
        if key in views:
            raise Unsupported(f"two cameras would both be named {key}; choose one with --camera")
        views[key] = View(camera, rows.observation, options.image_size)
    return views
