"""The few signals that metrics, exports and the graph read, in one convention for every recorder."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from tabero_lake.errors import MissingSignal, Unsupported
from tabero_lake.model import robots
from tabero_lake.model.bindings import SIGNAL, TO_BASE, UNITS, Binding, arm_and_signal
from tabero_lake.physics import rotations
from tabero_lake.physics.agreement import SAME_ROTATION
from tabero_lake.physics.kinematics import panda_pose
from tabero_lake.recipes.bound import Bound
from tabero_lake.recipes.motion import LAST, OUTCOMES, Motion
from tabero_lake.recipes.parts import observed_cells
from tabero_lake.recipes.recipe import (
    FRAME_NUMBER,
    BadRows,
    Input,
    Recipe,
    indexed,
    made,
    put_at,
    shifted,
    unchanged,
    undone_by,
)
from tabero_lake.recipes.sourcing import lag_of, sourced

Shape = tuple[int | None, ...]
_ROTATION_SHAPES = {form: (width,) for form, width in rotations.WIDTHS.items()} | {"matrix": (3, 3)}
_TO_SI = {"degrees": np.pi / 180, "millimetres": 0.001}
# The shape of a frame of each signal that needs no conversion. None is any size.
_PLAIN: dict[str, Shape] = {
    **dict.fromkeys(("timestamps", "reward", "fem_max", "fem_rms"), ()),
    "fingers": (2,),  # in metres, with their recorded signs
    "markers": (2, 2, None, 2),  # finger, reference or current, marker, uv
    "wrench": (6,),
    "base_command": (None,),
    "fem_nodes": (None, 3),
    "fem_bbox": (3,),
}


def signal(bound: Bound, name: str) -> Recipe:
    """It runs on the recording. A view picks its rows, or merges them if it is a command or an outcome."""
    recipe = _read(bound, name, _PLAIN[name]) if name in _PLAIN else _CONVERTED[name](bound)
    merge = OUTCOMES.get(name) or (LAST if name in ("gripper_command", "action_target") else None)
    if name in ("action", "base_command"):
        merge = Motion(bound).merge(cells := bound.cells(name))
        if merge and recipe.streams:
            merge = merge._replace(origins=tuple(_origin(bound, *cell) for cell in cells))
    if merge and recipe.streams and set(bound.cells(name.removesuffix("_target"))) <= observed_cells(bound):
        # A measured state that serves as a command is still measured at the frames.
        recipe = recipe.then(np.asarray, framed=True).then(np.asarray)
    if recipe.holder and not merge:
        return recipe
    recipe = recipe.then(np.asarray) if recipe.holder else recipe
    return replace(recipe, recorded=True, merge=merge, parts=(), deltas=())


def _origin(bound: Bound, source: str, column: int) -> str:
    """The field that a cell is read from, through any signals."""
    arm, name = arm_and_signal(source.removeprefix(SIGNAL))
    cells = bound.on(arm).cells(name) if source.startswith(SIGNAL) else []
    return _origin(bound, *cells[min(column, len(cells) - 1)]) if cells else source


def openness(bound: Bound, name: str) -> Recipe:
    """0 at its closed end and 1 at its open one."""
    return (
        _read(bound, name, ())
        .then(partial(np.asarray, dtype=float))
        .then(_between, *(bound.binding(name).ends or (0.0, 1.0)))
    )


def _state_units(bound: Bound) -> dict[int, str]:
    """The columns of a dataset's own state that are named as joints or a position in another unit."""
    units = {
        cell: binding.unit
        for arm in bound.holders
        for name in ("joints", "ee_position")
        if (binding := arm.bound(name)) and binding.unit
        for cell in arm.cells(name)
    }
    return {column: units[cell] for column, cell in enumerate(bound.cells("state")) if cell in units}


def _read(bound: Bound, name: str, *shapes: Shape, binding: Binding | None = None) -> Recipe:
    """A binding's values, in the first of these shapes that they fit."""
    binding = binding or bound.binding(name)
    recipe = sourced(bound, name, _in_step(bound, name, binding))
    if binding.timing == "previous":
        # Row t + 1 holds step t. That of the last step was never recorded, so the one before it stands.
        recipe = shifted(recipe, 1)
    if (factor := UNITS.get(name, {}).get(binding.units, 1)) != 1:
        recipe = recipe.then(_times, factor)
    found = recipe.shape or ()
    fields = [bound.kind.fields.get(bound.name_of(source)) for source, _ in binding.sources]
    texts = [field.dtype for field in fields if field and field.dtype.kind not in "biuf"]
    for shape in () if texts else shapes:
        if len(found) == len(shape) and all(
            has == (size or has or -1) for has, size in zip(found, shape, strict=True)
        ):
            return recipe
        if shape == (3, 3) and found == (4, 4):
            return recipe.then(indexed, np.s_[:, :3, :3], shape=shape)
        sizes = tuple(size or 1 for size in shape)
        stacked = binding.joined and None not in shape and np.prod(sizes) == recipe.width
        if stacked or (found, shape) in (((1,), ()), ((), (None,))):
            return recipe.then(_reshaped, sizes, shape=sizes)
    expected = str((bound.frames, *shapes[0])).replace("None", "n")
    dtype = texts[0] if texts else fields[0].dtype if fields[0] else "values"
    raise bound.missing(
        name, f"expected numbers {expected} in {binding}, found {dtype} {(bound.frames, *found)}"
    )


def _in_step(bound: Bound, name: str, binding: Binding) -> Binding:
    """A gripper's command that is a column of the action is as late as the action."""
    if name != "gripper_command" or binding.lag or binding.lag_seconds:
        return binding
    for holder in (bound, bound.on("")):
        if (action := holder.bound("action")) and set(bound.cells(name)) <= set(holder.cells("action")):
            return replace(binding, lag=action.lag, lag_seconds=action.lag_seconds)
    return binding


def _joints(bound: Bound) -> Recipe:
    """Arm joints in radians, at the moment of the frame's observation."""
    binding = bound.binding("joints")
    if binding.timing != "after_step":
        joints = _read(bound, "joints", (None,))
        return joints.then(np.radians) if binding.unit == "degrees" else joints
    field = bound.kind.fields.get(bound.name_of(binding.field))
    path = field.path if field else binding.field
    initial = "initial_state/" + path.removeprefix("states/")
    if initial not in bound.kind.sources or binding.joined or binding.tare:
        absent = f"{initial} is absent" if initial not in bound.kind.sources else "takes neither + nor tare"
        raise bound.missing("joints", f"{path} is recorded after each step, and {absent}")
    after = _read(bound, "joints", (None,), binding=replace(binding, lag=0, lag_seconds=0))
    start = partial(_before_step, binding, UNITS["joints"].get(binding.units, 1))
    first = Recipe(bound.name_of(initial), None, holder="once")
    joints = made(after.name, start, Input(after, -1), first, FRAME_NUMBER, shape=after.shape)
    joints = shifted(joints, lag := lag_of(bound, "joints", binding), lag=lag)
    joints = joints.then(np.radians) if binding.unit == "degrees" else joints
    return replace(joints, given_as=SIGNAL + bound.key("joints"))


def _ee_position(bound: Bound) -> Recipe:
    if bound.binding("ee_position").frame != TO_BASE:
        return _recorded_position(bound)
    joints = _joints(bound)
    if joints.width != 7:
        raise bound.missing("ee_position", f"{TO_BASE} takes a Panda's seven joints; found {joints.width}")
    return made(joints.name, _from_base, joints, _ee_rotation(bound), shape=(3,))


def _recorded_position(bound: Bound) -> Recipe:
    position = _read(bound, "ee_position", (3,))
    return position.then(_over, 1000) if bound.binding("ee_position").unit == "millimetres" else position


def _ee_rotation(bound: Bound) -> Recipe:
    """As xyzw quaternions of unit length."""
    form = bound.binding("ee_rotation").form
    recorded = _read(bound, "ee_rotation", _ROTATION_SHAPES[form])
    return recorded.then(_quaternions, bound.field_of("ee_rotation"), form, shape=(4,))


def _ee_rotvec(bound: Bound) -> Recipe:
    """Axis-angle on the recorded branch: as it is, or from a quaternion without changing its sign."""
    form = bound.binding("ee_rotation").form
    if form in ("euler_xyz", "matrix"):
        return _ee_rotation(bound).then(_continuous_rotvecs, shape=(3,), unwraps="axis_angle")
    recorded = _read(bound, "ee_rotation", _ROTATION_SHAPES[form])
    return recorded if form == "axis_angle" else recorded.then(signed_rotvecs, form, shape=(3,))


def _finger(bound: Bound) -> Recipe:
    """The first finger's distance from the middle, in metres."""
    if bound.has("fingers"):
        return signal(bound, "fingers").then(indexed, np.s_[:, 0], shape=()).then(np.abs)
    if bound.has("finger"):
        return _read(bound, "finger", ()).then(np.abs)
    if bound.finger_travel is None:
        raise bound.missing("fingers", "its gripper is not known to have two parallel fingers")
    return _gripper_opening(bound).then(_times, bound.finger_travel)


def _gripper_opening(bound: Bound) -> Recipe:
    """From 0 (closed) to 1 (open)."""
    if bound.said("gripper_opening") is None and (fingers := bound.bound("fingers")):
        spread = signal(bound, "fingers").then(_mean_distance, shape=())
        return spread.then(_between, *(fingers.ends or (0.0, robots.USUAL_FINGER_TRAVEL))).then(_clipped, "")
    far = bound.missing("gripper_opening", f"{bound.binding('gripper_opening')} lies far outside those ends")
    return openness(bound, "gripper_opening").then(_clipped, "it" + str(far).removeprefix(bound.label))


def _gripper_command(bound: Bound) -> Recipe:
    """Its ends tell open from closed. What a controller is sent may lie beyond them: to LIBERO's, 0 means "stay"."""
    ends, kind = bound.binding("gripper_command").ends or (0.0, 1.0), bound.action_form
    usual = (
        kind
        and kind.gripper
        and bound.action_grippers
        and (kind.gripper[0] < kind.gripper[1]) == (ends[0] < ends[1])
    )
    return _read(bound, "gripper_command", ()).then(_is_open, ends, kind.gripper if kind and usual else ends)


def _action(bound: Bound) -> Recipe:
    """As recorded, but in radians, metres and the position's frame. A gripper follows its command's corrections."""
    action, binding, kind = _read(bound, "action", (None,)), bound.binding("action"), bound.action_form
    if kind and action.width < kind.columns:
        raise bound.missing("action", f"{binding.form} needs {kind.columns} columns; found {action.width}")
    for arm in bound.holders:
        command = arm.bound("gripper_command")
        columns = [
            at for at, cell in enumerate(bound.cells("action")) if cell in arm.cells("gripper_command")
        ]
        if not (command and command.corrections and columns):
            continue
        if command.tare or command.scale or command.offset:
            values = _read(arm, "gripper_command", ())
        else:
            timed = replace(binding, lag=command.lag, lag_seconds=command.lag_seconds)
            values = _read(bound, "action", (None,), binding=timed).then(indexed, np.s_[:, columns])
        action = made(action.name, partial(_with_columns, columns), action, values, shape=action.shape)
    is_pose = bool(kind and kind.space == "pose")
    if binding.unit and is_pose != (binding.unit == "millimetres"):
        raise bound.missing("action", "only joints can be in degrees, and only a pose in millimetres")
    if binding.unit == "degrees":
        return action.then(_radians_but, _not_joints(bound))
    if binding.unit:
        action = action.then(_scaled_columns, dict.fromkeys(range(3), _TO_SI[binding.unit]))
    position = bound.bound("ee_position") if bound.action_kind == "absolute_pose" else None
    frames = (
        {bound.frame_of(name) for name in ("action", "ee_position")}
        if position and not position.frame
        else set()
    )
    if len(frames := frames - {""}) > 1:
        raise Unsupported(
            f"{bound.label}: the action and the position are in the frames {' and '.join(sorted(frames))}; name "
            f"topics of one frame, or if these are one, say so with {bound.option('ee_position', 'base')}"
        )
    if position and position.frame == TO_BASE:
        sides = _recorded_position(bound), _ee_position(bound)
        return made(action.name, _moved_along, action, *sides, shape=action.shape)
    return action


def _not_joints(bound: Bound) -> list[bool]:
    """Which columns of an action in degrees stay as they are. All others must be the arms' joints."""
    cells, base = bound.cells("action"), bound.cells("base_command")
    kept = [at in bound.action_grippers or cell in base for at, cell in enumerate(cells)]
    if 0 < (joints := sum(len(arm.cells("joints")) for arm in bound.each_arm)) < kept.count(False):
        field = bound.field_of("action")
        raise Unsupported(
            f"{bound.label}: {kept.count(False)} columns of the action would be taken for degrees, but there are "
            f"{joints} joints. Name the others with `tabero-lake signals {bound.kind.collection} --set "
            f"'base_command={field}[START:STOP]'`, or `gripper_command={field}[COLUMN]:closed=X,open=Y`"
        )
    return kept


def _action_target(bound: Bound) -> Recipe:
    """The position and the xyzw quaternion that an absolute action asks for."""
    if bound.action_kind != "absolute_pose" or not (kind := bound.action_form):
        raise bound.missing("action", "its action is not known to be an absolute pose")
    turn = bound.binding("action").turn
    return _action(bound).then(_target, bound.field_of("action"), kind.rotation, turn, shape=(7,))


def _state(bound: Bound) -> Recipe:
    """A dataset's own vector. Its columns that are named as joints or a position are converted as those are."""
    state, cells = _read(bound, "state", (None,)), bound.cells("state")
    if units := _state_units(bound):
        state = state.then(_scaled_columns, {column: _TO_SI[unit] for column, unit in units.items()})
    if bound.binding("state").corrections:
        return state
    for arm in bound.holders:
        for name in ("joints", "ee_position", "ee_rotation", "fingers", "gripper_opening"):
            binding = arm.said(name)
            if (
                isinstance(binding, Binding)
                and (binding.corrections or binding.frame == TO_BASE)
                and set(own := arm.cells(name)) <= set(cells)
            ):
                converted = name in ("joints", "ee_position")
                values = signal(arm, name) if converted else sourced(arm, name, binding)
                overlay = partial(_with_columns, [cells.index(cell) for cell in own])
                state = made(state.name, overlay, state, values, shape=state.shape)
    return state


def _net_force(bound: Bound) -> Recipe:
    """Finger and xyz: the newest reading of the recorded history."""
    force = _read(bound, "net_force", (2, 3), (None, 2, 3))
    return force if force.shape == (2, 3) else force.then(indexed, np.s_[:, 0], shape=(2, 3))


def signed_rotvecs(form: str, quaternions: np.ndarray) -> np.ndarray:
    return rotations.rotvec_from_wxyz(np.roll(quaternions, int(form == "xyzw"), axis=1))


def _continuous_rotvecs(quaternions: np.ndarray) -> np.ndarray:
    return rotations.continuous(rotations.from_xyzw(quaternions).as_rotvec())


def _quaternions(name: str, form: str, values: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.empty((0, 4))
    values = np.array(values, float)
    valid, fault = np.isfinite(values).all(axis=tuple(range(1, values.ndim))), "is not finite"
    if valid.all() and form in ("wxyz", "xyzw"):
        valid, fault = np.abs(np.linalg.norm(values, axis=1) - 1) < 0.05, "is not a unit quaternion"
    elif valid.all() and form == "matrix":
        valid, fault = np.abs(np.linalg.det(values) - 1) < 0.05, "is not a rotation matrix"
    if not valid.all():
        raise BadRows(f"{name} {fault}", int(valid.argmin()))
    return rotations.from_form(form, values).as_quat()


def _untarget(name: str, form: str, turn: float, target: np.ndarray, action: np.ndarray) -> np.ndarray:
    rotation = rotations.to_form(form, rotations.from_xyzw(target[:, 3:]) * rotations.about_z(turn))
    return put_at(np.s_[:, : 3 + rotation.shape[1]], np.hstack([target[:, :3], rotation]), action)


@undone_by(_untarget)
def _target(name: str, form: str, turn: float, action: np.ndarray) -> np.ndarray:
    rotation = _quaternions(name, form, action[:, 3 : 3 + rotations.WIDTHS[form]])
    if turn and len(action):
        rotation = (rotations.from_xyzw(rotation) * rotations.about_z(-turn)).as_quat()
    return np.hstack([action[:, :3], rotation])


def _from_base(joints: np.ndarray, recorded: np.ndarray) -> np.ndarray:
    if not len(joints):
        return np.empty((0, 3))
    if not (finite := np.isfinite(joints).all(axis=1)).all():
        raise BadRows("the joints are not finite", int(finite.argmin()))
    position, rotation = panda_pose(joints)
    # Only then do the world and the base differ by a shift alone, which leaves rotations and deltas as they are.
    if (apart := (rotation * rotations.from_xyzw(recorded).inv()).magnitude() > SAME_ROTATION).any():
        raise BadRows(
            f"{TO_BASE} needs a Panda whose base is not turned, but its tool is", int(apart.argmax())
        )
    return position


@undone_by(
    lambda action, _, recorded, converted: put_at(
        np.s_[:, :3], action[:, :3] + recorded - converted, action.copy()
    )
)
def _moved_along(action: np.ndarray, recorded: np.ndarray, converted: np.ndarray) -> np.ndarray:
    return _with_columns([0, 1, 2], action, action[:, :3] + (converted - recorded))


def _before_step(
    binding: Binding, factor: float, earlier: np.ndarray, initial: np.ndarray, frames: np.ndarray
) -> np.ndarray:
    initial = initial.reshape(len(frames), initial.shape[-1])[:, binding.columns or slice(None)]
    if binding.scale or binding.offset or factor != 1:
        initial = (initial * (binding.scale or 1) + binding.offset) * factor
    return np.where((frames == 0)[:, None], initial, earlier)


def _clipped(complaint: str, opening: np.ndarray) -> np.ndarray:
    """Clipping must not turn an infinite reading, or one in another unit, into a plausible one."""
    finite = np.isfinite(opening)
    if complaint and (np.abs(opening[finite] - 0.5) > 1).any():
        raise BadRows(complaint, kind=MissingSignal)
    return np.where(finite, np.clip(opening, 0, 1), np.nan)


@undone_by(lambda ends, commands, opens, _: np.where(opens > 0.5, commands[1], commands[0]))
def _is_open(ends: tuple[float, float], commands: tuple[float, float], values: np.ndarray) -> np.ndarray:
    """1.0 for open and 0.0 for closed. A value that is not finite stays NaN."""
    return np.where(np.isfinite(values), _between(*ends, values.astype(float)) > 0.5, np.nan)


@undone_by(lambda closed, opened, values, _: closed + values * (opened - closed))
def _between(closed: float, opened: float, values: np.ndarray) -> np.ndarray:
    return (values - closed) / (opened - closed)


def _mean_distance(fingers: np.ndarray) -> np.ndarray:
    return np.abs(fingers).mean(axis=1)


@undone_by(lambda factor, values, _: values / factor)
def _times(factor: float, values: np.ndarray) -> np.ndarray:
    return values * factor


def _over(divisor: float, values: np.ndarray) -> np.ndarray:
    return values / divisor


@undone_by(unchanged)
def _reshaped(shape: tuple[int, ...], values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), *shape)


@undone_by(lambda kept, values, _: np.where(kept, values, np.degrees(values)))
def _radians_but(kept: list[bool], values: np.ndarray) -> np.ndarray:
    return np.where(kept, values, np.radians(values))


@undone_by(lambda factors, values, _: values / [factors.get(at, 1) for at in range(values.shape[1])])
def _scaled_columns(factors: dict[int, float], values: np.ndarray) -> np.ndarray:
    values = values.astype(np.result_type(values.dtype, np.float32))
    for column, factor in factors.items():
        values[:, column] *= factor
    return values


@undone_by(
    lambda columns, values, *_: [put_at(np.s_[:, columns], np.nan, values.copy()), values[:, columns]], None
)
def _with_columns(columns: list[int], values: np.ndarray, others: np.ndarray) -> np.ndarray:
    values = values.astype(np.result_type(values.dtype, np.float32))
    values[:, columns] = others.reshape(len(values), len(columns))
    return values


_CONVERTED: dict[str, Callable[[Bound], Recipe]] = {
    "joints": _joints,
    "ee_position": _ee_position,
    "ee_rotation": _ee_rotation,
    "ee_rotvec": _ee_rotvec,
    "finger": _finger,
    "gripper_opening": _gripper_opening,
    "gripper_command": _gripper_command,
    "action": _action,
    "action_target": _action_target,
    "state": _state,
    "net_force": _net_force,
    "terminal": lambda bound: _read(bound, "terminal", ()).then(np.not_equal, 0),
}
SIGNALS = (*_PLAIN, *_CONVERTED)
