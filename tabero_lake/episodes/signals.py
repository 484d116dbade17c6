"""The few signals that metrics, exports and the graph read, in one convention for every recorder."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy

from tabero_lake.episodes.bound import Bound
from tabero_lake.episodes.cameras import Camera, array_camera, cameras_of
from tabero_lake.episodes.motion import cells_of
from tabero_lake.errors import Unsupported
from tabero_lake.model import robots
from tabero_lake.model.bindings import (
    ARM_SIGNALS,
    CAMERA,
    Binding,
)
from tabero_lake.physics import rotations

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation


# What a view cuts to its frames. `arms`, `each_arm` and `cameras` hold more of the same.
PER_FRAME = frozenset(
    {*ARM_SIGNALS, "ee_rotvec", "finger", "action_target", "state", "timestamps", "reward", "terminal"}
    | {"fem_nodes", "fem_max", "fem_rms", "fem_bbox"}
)
_ROTATION_SHAPES = {"wxyz": (4,), "xyzw": (4,), "axis_angle": (3,), "euler_xyz": (3,), "matrix": (3, 3)}
_TO_SI = {"degrees": np.pi / 180, "millimetres": 0.001}
_PAST_AN_END = 0.02  # of a gripper's range; less is noise


class Signals(Bound):
    """Each signal has a row per frame and is read on first use."""

    @cached_property
    def joints(self) -> np.ndarray:
        """Arm joints in radians, at the moment of the frame's observation."""
        joints, binding = self._read("joints", (None,)), self._binding("joints")
        if binding.timing == "after_step":
            joints = np.concatenate([self._initial_joints(binding), joints])[:-1]
        return np.radians(joints) if binding.unit == "degrees" else joints

    @cached_property
    def ee_position(self) -> np.ndarray:
        position = self._read("ee_position", (3,))
        return position / 1000 if self._binding("ee_position").unit == "millimetres" else position

    @cached_property
    def ee_rotation(self) -> Rotation:
        form = self._binding("ee_rotation").form
        return self._rotation("ee_rotation", self._read("ee_rotation", _ROTATION_SHAPES[form]), form)

    @cached_property
    def ee_rotvec(self) -> np.ndarray:
        """Axis-angle on the recorded branch: as it is, or from a quaternion without changing its sign."""
        form = self._binding("ee_rotation").form
        recorded = self._read("ee_rotation", _ROTATION_SHAPES[form])
        if form in ("wxyz", "xyzw"):
            return rotations.rotvec_from_wxyz(np.roll(recorded, int(form == "xyzw"), axis=1))
        return recorded if form == "axis_angle" else rotations.continuous(self.ee_rotation.as_rotvec())

    @cached_property
    def fingers(self) -> np.ndarray:
        """Two finger joints in metres, with their recorded signs."""
        return self._read("fingers", (2,))

    @cached_property
    def finger(self) -> np.ndarray:
        """The first finger's distance from the middle, in metres."""
        if self.has("fingers"):
            return np.abs(self.fingers[:, 0])
        if self.has("finger"):
            return np.abs(self._read("finger", ()))
        if self.finger_travel is None:
            raise self._missing("fingers", "its gripper is not known to have two parallel fingers")
        return self.gripper_opening * self.finger_travel

    @cached_property
    def gripper_opening(self) -> np.ndarray:
        """From 0 (closed) to 1 (open)."""
        if "gripper_opening" not in self.bindings and (fingers := self.bound("fingers")):
            closed, opened = fingers.ends or (0.0, robots.USUAL_FINGER_TRAVEL)
            return _clipped((np.abs(self.fingers).mean(axis=1) - closed) / (opened - closed))
        opening = self._openness("gripper_opening")
        if (np.abs(opening[np.isfinite(opening)] - 0.5) > 1).any():
            raise self._missing(
                "gripper_opening", f"{self._binding('gripper_opening')} lies far outside those ends"
            )
        return _clipped(opening)

    @cached_property
    def gripper_command(self) -> np.ndarray:
        """1.0 for open and 0.0 for closed. A value that is not finite stays NaN."""
        openness = self._openness("gripper_command")
        return np.where(np.isfinite(openness), openness > 0.5, np.nan)

    @cached_property
    def action(self) -> np.ndarray:
        """As recorded, but that degrees become radians."""
        action, binding, kind = self._vector("action"), self._binding("action"), self.action_form
        if kind and action.shape[1] < kind.columns:
            raise self._missing(
                "action", f"{binding.form} needs {kind.columns} columns; found {action.shape[1]}"
            )
        if binding.unit != "degrees":
            return action
        if kind and kind.space == "pose":
            raise self._missing("action", f"only joints can be in degrees, and {binding.form} is a pose")
        return np.where(
            np.isin(range(action.shape[1]), list(self.action_grippers)), action, np.radians(action)
        )

    @cached_property
    def action_target(self) -> tuple[np.ndarray, Rotation]:
        """The pose that an absolute action asks for."""
        if self.action_kind != "absolute_pose" or not (kind := self.action_form):
            raise self._missing("action", "its action is not known to be an absolute pose")
        rotation = self.action[:, 3 : 3 + _ROTATION_SHAPES[kind.rotation][0]]
        return self.action[:, :3], self._rotation("action", rotation, kind.rotation)

    @cached_property
    def state(self) -> np.ndarray:
        """A dataset's own state vector. Columns that are named as joints or a position take their units."""
        state = self._vector("state")
        for column, unit in self._state_units.items():
            state = state.astype(np.result_type(state.dtype, np.float32))
            state[:, column] *= _TO_SI[unit]
        return state

    @cached_property
    def timestamps(self) -> np.ndarray:
        return self._read("timestamps", ())

    @cached_property
    def reward(self) -> np.ndarray:
        return self._read("reward", ())

    @cached_property
    def terminal(self) -> np.ndarray:
        return self._read("terminal", ()).astype(bool)

    @cached_property
    def markers(self) -> np.ndarray:
        """(frame, finger, reference or current, marker, uv), in pixels."""
        return self._read("markers", (2, 2, None, 2))

    @cached_property
    def net_force(self) -> np.ndarray:
        """(frame, finger, xyz): the newest reading of the recorded history."""
        has_history = len(self.fields_of("net_force")[0].shape) == 4
        return self._read("net_force", (None, 2, 3))[:, 0] if has_history else self._read("net_force", (2, 3))

    @cached_property
    def fem_nodes(self) -> np.ndarray:
        return self._read("fem_nodes", (None, 3))

    @cached_property
    def fem_max(self) -> np.ndarray:
        return self._read("fem_max", ())

    @cached_property
    def fem_rms(self) -> np.ndarray:
        return self._read("fem_rms", ())

    @cached_property
    def fem_bbox(self) -> np.ndarray:
        return self._read("fem_bbox", (3,))

    @cached_property
    def cameras(self) -> dict[str, Camera]:
        arrays = []
        for signal, binding in self.bindings.items():
            if signal.startswith(CAMERA) and isinstance(binding, Binding):
                name, variable = signal.removeprefix(CAMERA), self._variables[binding.field]
                camera = array_camera(self._episode, name, variable, binding, self.traits)
                if isinstance(camera, str):
                    raise self._missing(f"{CAMERA}NAME", camera)
                arrays.append(camera)
        return cameras_of(self._episode, arrays)

    def doubts(self, *signals: str) -> list[str]:
        """Also that only one of a dataset's own state and action is converted, if both are asked for."""
        found = super().doubts(*signals)
        if not all(name in signals and self.has(name) for name in ("state", "action")):
            return found
        actions = [binding for holder in (self, *self.arms.values()) if (binding := holder.bound("action"))]
        if self._state_units and not any(action.unit or action.form for action in actions):
            units = set(self._state_units.values())
            cure = "; if it is in degrees too, name it with action=FIELD:joint_positions,degrees"
            found.append(
                f"the state is converted from {' and '.join(sorted(units))}, but the recorded action is not"
                + cure * ("degrees" in units)
            )
        elif any(action.unit for action in actions) and not any(arm.has("joints") for arm in self.each_arm):
            found.append(
                "the action is converted from degrees, but the state is not; if it is in degrees too, "
                "name its columns with joints=FIELD[START:STOP]:degrees"
            )
        return found

    def outside_ends(self, signal: str) -> bool:
        """Whether a gripper's values never come between its closed and open ends, and go well past one."""
        openness = self._openness(signal)
        beyond = np.abs(openness[np.isfinite(openness)] - 0.5) - 0.5
        one_side = len(np.unique(openness[np.isfinite(openness)] > 0.5)) == 1
        return bool(one_side and beyond.min() >= 0 and beyond.max() > _PAST_AN_END)

    @property
    def _state_units(self) -> dict[int, str]:
        units = {
            cell: binding.unit
            for arm in (self, *self.arms.values())
            for signal in ("joints", "ee_position")
            if (binding := arm.bound(signal)) and binding.unit
            for cell in cells_of(arm, signal)
        }
        return {column: units[cell] for column, cell in enumerate(cells_of(self, "state")) if cell in units}

    def _vector(self, signal: str) -> np.ndarray:
        binding = self._binding(signal)
        if not binding.joined:
            return self._read(signal, (None,))
        parts = [self._rows(binding, path) for path in (binding.field, *binding.joined)]
        if any(part.shape[:1] != (self._episode.num_frames,) for part in parts):
            raise self._missing(signal, f"not every field of {binding} has a row for each frame")
        return np.hstack([part.reshape(len(part), int(np.prod(part.shape[1:]))) for part in parts])

    def _rows(self, binding: Binding, path: str) -> np.ndarray:
        values = self._episode.read(self._variables[path])
        if binding.timing == "previous" and values.ndim:
            # Row t + 1 holds step t. That of the last step was never recorded, so the one before it stands.
            return np.concatenate([values[1:], values[-1:]])
        timing = binding.timing or self.traits.extra_row
        if timing.startswith("extra_") and values.shape[:1] == (self._episode.num_frames + 1,):
            return values[1:] if timing == "extra_first" else values[:-1]
        return values

    def _read(self, signal: str, row_shape: tuple[int | None, ...]) -> np.ndarray:
        binding = self._binding(signal)
        values = self._rows(binding, binding.field)
        if columns := binding.columns:
            values = values.reshape(-1, 1) if values.ndim < 2 else values
            # A slice past the end would silently give fewer columns than were asked for.
            if max(abs(columns.start or 0), abs(columns.stop or 0)) > (size := values.shape[-1]):
                raise self._missing(signal, f"{binding} lies outside the field's {size} columns")
            values = values[..., columns]
        if row_shape == () and values.shape[1:] == (1,):
            values = values[:, 0]
        elif row_shape == (None,) and values.ndim == 1:
            values = values[:, None]
        elif row_shape == (3, 3) and values.shape[1:] == (4, 4):
            values = values[:, :3, :3]
        expected = (self._episode.num_frames, *row_shape)
        fits = values.ndim == len(expected) and all(
            size == wanted or (wanted is None and size)
            for size, wanted in zip(values.shape, expected, strict=True)
        )
        if not fits or values.dtype.kind not in "biuf":
            shape = str(expected).replace("None", "n")
            one_more = values.shape[:1] == (self._episode.num_frames + 1,)
            hint = "; add extra_first or extra_last to say which row is the extra one" if one_more else ""
            raise self._missing(
                signal, f"expected numbers {shape} in {binding}, found {values.dtype} {values.shape}{hint}"
            )
        return values

    def _initial_joints(self, binding: Binding) -> np.ndarray:
        path = self.fields_of("joints")[0].path
        initial = "initial_state/" + path.removeprefix("states/")
        if initial not in self._variables:
            raise self._missing("joints", f"{path} is recorded after each step, and {initial} is absent")
        return np.atleast_2d(self._episode.read(self._variables[initial]))[:1, binding.columns or slice(None)]

    def _openness(self, signal: str) -> np.ndarray:
        closed, opened = self._binding(signal).ends or (0.0, 1.0)
        return (self._read(signal, ()).astype(float) - closed) / (opened - closed)

    def _rotation(self, signal: str, values: np.ndarray, form: str) -> Rotation:
        values = np.array(values, float)
        valid = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
        fault = "is not finite"
        if valid.all() and form in ("wxyz", "xyzw"):
            valid, fault = np.abs(np.linalg.norm(values, axis=1) - 1) < 0.05, "is not a unit quaternion"
        elif valid.all() and form == "matrix":
            valid, fault = np.abs(np.linalg.det(values) - 1) < 0.05, "is not a rotation matrix"
        if not valid.all():
            raise Unsupported(
                f"{self._episode.label}: {self.field_of(signal)} {fault} at frame {valid.argmin()}"
            )
        build = scipy.spatial.transform.Rotation
        match form:
            case "axis_angle":
                return build.from_rotvec(values)
            case "euler_xyz":
                return build.from_euler("xyz", values)
            case "matrix":
                return build.from_matrix(values)
        return build.from_quat(values, scalar_first=form == "wxyz")


def readable(signals: Signals, *names: str) -> dict[str, np.ndarray]:
    """Those of the named signals that are recorded in their expected shape, in the order given."""
    found = {}
    for name in filter(signals.has, names):
        with suppress(Unsupported):
            found[name] = getattr(signals, name)
    return found


def _clipped(opening: np.ndarray) -> np.ndarray:
    """Clipping must not turn an infinite reading into a plausible one."""
    return np.where(np.isfinite(opening), np.clip(opening, 0, 1), np.nan)
