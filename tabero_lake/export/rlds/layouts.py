"""The steps of an RLDS episode, in the layouts `standard` and `libero`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes import encodings
from tabero_lake.episodes.columns import Column, Rows, floats, numbered
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export import fields
from tabero_lake.export.clips import Clip
from tabero_lake.export.pictures import View, camera_named, convention_of, unusable_pictures
from tabero_lake.export.rlds.options import SLOTS, RldsOptions

if TYPE_CHECKING:
    from tabero_lake.episodes.cameras import Camera
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals

TACTILE = "observation/tactile_"
_LIBERO_SIZE = (256, 256)


def standard(options: RldsOptions, episode: Episode) -> Clip:
    signals = episode.signals
    by_joints = encodings.has_only_joints(signals, episode.row["source_format"])
    state_encoding = options.state_encoding or ("joint" if by_joints else "pos_euler")
    action_encoding = options.action_encoding or ("joint_pos" if by_joints else "eef_pos")
    if action_encoding == "joint_pos" and options.action_source == "commanded":
        raise Unsupported("without an end-effector pose, only --action-source achieved is possible")
    every = Rows.of(signals, episode.num_frames, options.align)
    action, conventions = encodings.action(signals, every, action_encoding, options.action_source)
    kept = _kept(options, action)
    rows = every.keep(kept)

    columns = {"action": replace(action, values=action.values[kept])}
    if state_encoding != "none":
        columns["observation/state"] = encodings.state(signals, rows, state_encoding)
    if not options.vision_only:
        columns |= fields.tactile(signals, rows, TACTILE)
    # What a dropped step earned goes to the kept step before it, so that the return stays the same.
    starts = [0, *kept[1:]]
    succeeded = episode.row["success"] is True
    reward, terminal = (_last(len(rows)) & succeeded,) * 2
    conventions["reward"] = conventions["is_terminal"] = "on the last step, if the episode succeeded"
    if signals.has("reward"):
        reward, conventions["reward"] = (
            np.add.reduceat(every.acted(signals.reward).astype(float), starts),
            "as recorded",
        )
    if signals.has("terminal"):
        terminal = np.logical_or.reduceat(every.acted(signals.terminal).astype(bool), starts)
        conventions["is_terminal"] = "as recorded"
    conventions |= {"state_encoding": state_encoding, "action_encoding": action_encoding}
    views = {
        f"observation/{SLOTS[slot]}": View(camera, rows.observation, options.image_size)
        for slot, camera in _cameras(options, episode, signals).items()
    }
    clip = _clip(options, episode, rows, columns | _outcome(reward, terminal), views, conventions)
    return replace(clip, omissions=_omissions(episode, signals)) if options.cameras is True else clip


def libero(options: RldsOptions, episode: Episode) -> Clip:
    signals = episode.signals
    if signals.action_kind != "libero_delta":
        raise Unsupported(
            f"layout libero holds LIBERO's own commands, but the action is {signals.action_kind}; "
            "use --layout standard"
        )
    every = Rows.of(signals, episode.num_frames, options.align)
    action = floats(every.acted(signals.action), encodings.LIBERO_ACTION, encodings.RELATIVE_COMMAND)
    kept = _kept(options, action)
    rows = every.keep(kept)
    joints = rows.observed(signals.joints)
    columns = {
        "action": replace(action, values=action.values[kept]),
        "observation/state": encodings.libero_state(signals, rows),
        "observation/joint_state": floats(joints, "joint angles", numbered("joint", joints.shape[1])),
    }
    cameras = _cameras(options, episode, signals)
    views = {}
    for slot in ("primary", "wrist"):
        if slot not in cameras:
            raise Unsupported(f"layout libero needs a {slot} camera; name one with --camera {slot}=NAME")
        size = options.image_size or _LIBERO_SIZE
        views[f"observation/{SLOTS[slot]}"] = View(cameras[slot], rows.observation, size, mirrored=True)
    end = _last(len(rows)) & (episode.row["success"] is not False)
    conventions = {"action_source": "as recorded", "reward": "on the last step, unless the episode failed"}
    return _clip(options, episode, rows, columns | _outcome(end, end), views, conventions)


def _clip(
    options: RldsOptions,
    episode: Episode,
    rows: Rows,
    columns: dict[str, Column],
    views: dict[str, View],
    conventions: dict[str, str],
) -> Clip:
    columns |= fields.included(episode, rows, options.include, {*columns, *views}, _observation_key)
    return Clip(
        len(rows), columns, dict(views), conventions | {"pairing": rows.pairing} | convention_of(views)
    )


def _omissions(episode: Episode, signals: Signals) -> list[str]:
    return unusable_pictures(episode, signals) + [
        f"no slot is free for the camera {camera.name}; choose the cameras with --camera SLOT=NAME"
        for camera in signals.cameras.values()
        if camera.slot is None and camera.kind != "tactile"
    ]


def _observation_key(name: str, field: str) -> str:
    if "/" in name or name in SLOTS.values():
        raise UsageError(f"--include: the name {name!r} is a camera's, or has '/' in it; choose another")
    return f"observation/{name or field}"


def _kept(options: RldsOptions, action: Column) -> np.ndarray:
    return encodings.purposeful(action.values) if options.drop_noops else np.arange(len(action.values))


def _last(length: int) -> np.ndarray:
    return np.arange(length) == length - 1


def _outcome(reward: np.ndarray, terminal: np.ndarray) -> dict[str, Column]:
    last = _last(len(reward))
    return {
        "reward": floats(reward),
        "discount": floats(np.ones(len(reward))),
        "is_first": Column(last[::-1]),
        "is_last": Column(last),
        "is_terminal": Column(terminal),
    }


def _cameras(options: RldsOptions, episode: Episode, signals: Signals) -> dict[str, Camera]:
    """The camera in each slot. One that the user assigns leaves its usual slot."""
    if options.cameras is False:
        return {}
    slots = {
        ("depth_" if camera.kind == "depth" else "") + camera.slot: camera
        for camera in signals.cameras.values()
        if camera.slot and camera.name not in options.assigned.values()
    }
    for slot, name in options.assigned.items():
        slots.pop(slot, None)
        if name is not None:
            slots[slot] = camera_named(episode, name)
            if (slots[slot].kind == "depth") != slot.startswith("depth_"):
                raise Unsupported(f"the slot {slot} cannot hold {name}, which is a {slots[slot].kind} camera")
    return {slot: slots[slot] for slot in SLOTS if slot in slots}
