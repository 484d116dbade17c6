"""The steps of an RLDS episode, in the layouts `standard` and `libero`."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from tabero_lake.episodes.columns import Column, Rows, floats, picked
from tabero_lake.episodes.footage import Footage
from tabero_lake.episodes.signals import Signals
from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported, UsageError
from tabero_lake.export import fields
from tabero_lake.export.carried import METADATA, RLDS, Carried, shot_of
from tabero_lake.export.clips import Clip, Losses
from tabero_lake.export.pictures import Shot, camera_named, usual_cameras
from tabero_lake.export.provenance import source_name
from tabero_lake.export.rlds.options import SLOTS, RldsOptions
from tabero_lake.model.actions import Part
from tabero_lake.model.fields import Meaning
from tabero_lake.recipes import encodings
from tabero_lake.recipes.bound import Bound
from tabero_lake.recipes.pictures import Fit
from tabero_lake.recipes.recipe import numbered, to_single
from tabero_lake.recipes.signals import signal

TACTILE = "observation/tactile_"
RECORDED = "as recorded"
OTHERS = "other_commands"  # the columns of a recorded action that move neither an arm nor its gripper
ONE_ARM = 8  # the most columns that one arm's action has
# The column of the episode table behind each entry of `episode_metadata`.
_METADATA = {"demo": "source_demo", "collection": "collection", "episode_id": "episode_id"}
_LIBERO_SIZE = (256, 256)


def standard(options: RldsOptions, episode: Track) -> Clip:
    signals, losses = episode.signals, Losses(options.leave_out)
    every = Rows.of(episode, options.align)
    own = Carried(episode, RLDS, losses)
    verbatim = bool(own.source) and not options.encodes
    if verbatim or (_is_opaque(signals) and not options.encodes):
        rows, (columns, conventions) = every, _recorded(options, every, own)
    else:
        rows, columns, conventions = _encoded(options, every, losses)
    if not (verbatim or options.vision_only):
        columns |= fields.tactile(rows, TACTILE)
    # A dataset's own rewards and flags stand.
    outcome = _rewarded(episode, signals, rows, conventions, losses)
    columns = outcome | columns | _metadata(episode, _METADATA) | (own.metadata() if verbatim else {})
    clip = _clip(options, rows, columns, _views(options, rows, verbatim, losses, columns), conventions)
    return replace(clip, tasks=own.tasks(rows), losses=losses)


def _is_opaque(signals: Signals) -> bool:
    """Whether it has a state, but neither a pose nor joints from which to make another."""
    return signals.has("state") and not any(
        arm.has("ee_position") or arm.has("joints") for arm in signals.each_arm
    )


def _recorded(options: RldsOptions, rows: Rows, own: Carried) -> tuple[dict[str, Column], dict[str, str]]:
    if options.drop_noops:
        raise Unsupported("--drop-noops needs actions whose meaning is known; choose an --action-encoding")
    if own.source:
        columns = own.columns(rows, options)
        own.tables()
    else:
        names = {"action": "signal.action", "observation/state": "signal.state"}
        columns = {key: fields.column(rows, name) for key, name in names.items()}
    if options.state_encoding == "none":
        columns.pop("observation/state", None)
    return columns, dict.fromkeys(("state_encoding", "action_encoding"), RECORDED)


def _encoded(
    options: RldsOptions, every: Rows, losses: Losses
) -> tuple[Rows, dict[str, Column], dict[str, str]]:
    by_joints = encodings.has_only_joints(signals := every.episode.signals)
    state_encoding = options.state_encoding or ("joint" if by_joints else "pos_euler")
    action_encoding = options.action_encoding or ("joint_pos" if by_joints else "eef_pos")
    if action_encoding == "joint_pos" and options.action_source == "commanded":
        raise Unsupported("without an end-effector pose, only --action-source achieved is possible")
    how = action_encoding, options.action_source, every.ahead
    recipe, conventions = every.episode.built(how, lambda book: encodings.action(book, *how))
    name = f"signal.action_{action_encoding.replace('eef_pos', 'delta')}_{conventions['action_source']}"
    action = every.command(recipe, name)
    if others := _other_commands(options, signals, every, losses):
        action, conventions = _joined(action, others), conventions | {OTHERS: "as recorded, after the arms'"}
    rows, action = _kept(options, every, action)
    columns = {"action": action}
    if state_encoding != "none":
        state = every.episode.built(
            ("state", state_encoding), lambda book: encodings.state(book, state_encoding)
        )
        columns["observation/state"] = rows.column(state, f"signal.state_{state_encoding}")
    return rows, columns, conventions | {"state_encoding": state_encoding, "action_encoding": action_encoding}


def _other_commands(options: RldsOptions, signals: Signals, rows: Rows, losses: Losses) -> Column | None:
    """The columns of the recorded action that no encoding has a place for, such as those of a mobile base."""
    if (others := rows.episode.built(_unplaced, _unplaced)) is None:
        if not options.includes(name := str(signals.field_of("action"))):
            reason = f"{name} has more columns than an arm and its gripper take; --include {name} keeps all"
            losses.add(OTHERS, reason)
        return None
    # Forces are measured, and are among the tactile tensors.
    parts = rows.paired.recipe("signal.action", motion=True).parts if others else ()
    forces = {at for part in parts if part.role == "force" for at in range(part.start, part.stop)}
    if not (others := [at for at in others if at not in forces]) or not losses.keeps(OTHERS):
        return None
    recorded = fields.column(rows, "signal.action")
    names = recorded.names or numbered("action", len(signals.cells("action")))
    return floats(
        recorded.values[:, others],
        names=tuple(names[at] for at in others),
        source=picked("signal.action", others),
    )


def _unplaced(signals: Bound) -> list[int] | None:
    """The columns of the action that move neither an arm nor its gripper; None if it is not known which."""
    cells, kind, arms = signals.cells("action"), signals.action_form, signals.arms.values()
    if arms:
        placed = {cell for arm in arms for name in ("action", "gripper_command") for cell in arm.cells(name)}
        return [at for at, cell in enumerate(cells) if cell not in placed and placed]
    joints = len(signals.cells("joints"))
    space = kind.space if kind and (kind.space == "pose" or joints) else ""
    moved = 6 + (kind.rotation in ("wxyz", "xyzw")) if kind and space == "pose" else joints
    # Each of two fingers may have a command.
    if len(cells) <= (moved if space else max(ONE_ARM - 1, joints)) + 2 - (space == "pose"):
        return []
    grippers = signals.action_grippers or [moved] * (not signals.no_gripper)
    return [at for at in range(moved, len(cells)) if at not in grippers] if space else None


def _joined(action: Column, others: Column) -> Column:
    start, values = action.values.shape[1], np.hstack([action.values, others.values])
    return replace(
        action,
        values=values,
        source=f"{action.source}+{others.source}",
        meaning=f"{action.meaning}; then other commands, as recorded",
        names=(*(action.names or ()), *(others.names or ())),
        parts=(*action.parts, Part("unknown", start, values.shape[1], relative=None)),
    )


def _rewarded(
    episode: Track, signals: Signals, rows: Rows, conventions: dict[str, str], losses: Losses
) -> dict[str, Column]:
    reward = terminal = _last(len(rows)) & (episode.row["success"] is True)
    conventions["reward"] = conventions["is_terminal"] = "on the last step, if the episode succeeded"
    if (name := signals.field_of("reward")) and losses.keeps(name):
        reward = fields.rewards_as_labelled(episode, name, rows.acted(signal(signals, "reward")))
        conventions["reward"] = "as recorded"
    if signals.has("terminal"):
        terminal, conventions["is_terminal"] = rows.acted(signal(signals, "terminal")), "as recorded"
    return _outcome(reward, terminal)


def _views(
    options: RldsOptions, rows: Rows, verbatim: bool, losses: Losses, taken: Container[str]
) -> dict[str, Shot]:
    """A camera without a slot keeps its name, as do all of an RLDS dataset unless slots are assigned."""
    episode, own = rows.episode, Carried(rows.episode, RLDS)
    unused = {name for name in own.no_cameras() if verbatim or name not in episode.fields}
    usual = usual_cameras(options, episode, losses, unused)
    slotted = (
        {} if options.cameras is True and verbatim and own.source == RLDS else _cameras(options, episode)
    )
    cameras = {f"observation/{SLOTS[slot]}": one for slot, one in slotted.items() if losses.keeps(one.name)}
    names = {camera.name for camera in cameras.values()}
    emptied = {slot for slot, name in options.assigned.items() if name is None}
    # OpenVLA finds a slot by its key.
    reserved = {f"observation/{SLOTS[slot]}" for slot in SLOTS if slotted or options.assigned}
    for camera in usual:
        if camera.name not in names and _usual_slot(camera) not in emptied:
            key = own.camera_key(camera) if verbatim else f"observation/{camera.name}"
            while key in cameras or key in taken or key in reserved:
                key += "_camera"
            cameras[key] = camera
    return {key: shot_of(options, rows, camera) for key, camera in cameras.items()}


def _metadata(episode: Track, columns: dict[str, str]) -> dict[str, Column]:
    texts = {"file_path": source_name(episode)} | {
        key: episode.row[name] or "" for key, name in columns.items()
    }
    return {METADATA + key: Column(np.array([text], object)) for key, text in texts.items()}


def libero(options: RldsOptions, episode: Track) -> Clip:
    signals = episode.signals
    if signals.action_kind != "libero_delta":
        raise Unsupported(
            f"layout libero holds LIBERO's own commands, but the action is {signals.action_kind}; "
            "use --layout standard"
        )
    every = Rows.of(episode, options.align)
    commands = to_single(every.acted(signal(signals, "action")))
    action = Column(
        commands,
        encodings.LIBERO_ACTION,
        encodings.RELATIVE_COMMAND,
        about=Meaning(timing=every.timing),
        source="signal.action",
    )
    rows, action = _kept(options, every, action)
    joints = rows.observed(signal(signals, "joints"))
    columns = {
        "action": action,
        "observation/state": rows.column(encodings.pose_and_fingers(signals), "signal.state_pose_fingers"),
        "observation/joint_state": floats(
            joints, "joint angles", numbered("joint", joints.shape[1]), "signal.joints"
        ),
    }
    cameras, views = _cameras(options, episode), {}
    for slot in ("primary", "wrist"):
        if slot not in cameras:
            raise Unsupported(f"layout libero needs a {slot} camera; name one with --camera {slot}=NAME")
        size = options.image_size or _LIBERO_SIZE
        views[f"observation/{SLOTS[slot]}"] = Shot(cameras[slot], rows.frames, Fit(size), mirrored=True)
    end = _last(len(rows)) & (episode.row["success"] is not False)
    conventions = {"action_source": "as recorded", "reward": "on the last step, unless the episode failed"}
    columns |= _outcome(end, end) | _metadata(episode, {})
    return _clip(options, rows, columns, views, conventions)


def _clip(
    options: RldsOptions, rows: Rows, columns: dict[str, Column], views: dict[str, Shot], used: dict[str, str]
) -> Clip:
    views |= fields.included_views(options, rows, {*columns, *views}, _observation_key)
    clip = fields.finished(options, rows, columns, views, used, _observation_key)
    if used.get("state_encoding") in ("joint", "none"):
        clip.conventions.pop("position_frame", None)
    return clip


def _observation_key(name: str, field: str) -> str:
    if "/" in name or name in SLOTS.values():
        raise UsageError(f"--include: the name {name!r} is a camera's, or has '/' in it; choose another")
    return f"observation/{name or field}"


def _kept(options: RldsOptions, every: Rows, action: Column) -> tuple[Rows, Column]:
    if not options.drop_noops:
        return every, action
    grippers = [part.start for part in action.parts if part.role == "gripper"] or [-1]
    kept = encodings.purposeful(action.values, grippers)
    return every.keep(kept), replace(action, values=action.values[kept])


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


def _usual_slot(camera: Footage) -> str:
    return ("depth_" if camera.kind == "depth" else "") + (camera.slot or "")


def _cameras(options: RldsOptions, episode: Track) -> dict[str, Footage]:
    """The camera in each slot. One that the user assigns leaves its usual slot."""
    if options.cameras is False:
        return {}
    slots = {
        _usual_slot(camera): camera
        for camera in episode.signals.cameras.values()
        if camera.slot and camera.name not in options.assigned.values()
    }
    for slot, name in options.assigned.items():
        slots.pop(slot, None)
        if name is not None:
            slots[slot] = camera_named(episode, name)
            if (slots[slot].kind == "depth") != slot.startswith("depth_"):
                raise Unsupported(f"the slot {slot} cannot hold {name}, which is a {slots[slot].kind} camera")
    return {slot: slots[slot] for slot in SLOTS if slot in slots}
