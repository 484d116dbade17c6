"""The few signals that metrics, exports and the graph read, in one convention for every recorder."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy

from tabero_lake.episodes.cameras import Camera, cameras_of
from tabero_lake.errors import MissingSignal, Unsupported
from tabero_lake.model.bindings import CAMERA, Binding, Bindings, gripper_ends, parse_binding, usage
from tabero_lake.model.fields import picture_kind
from tabero_lake.physics import rotations
from tabero_lake.physics.kinematics import PANDA_FINGER_TRAVEL, PANDA_OPEN_FINGER

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

    from tabero_lake.episodes.episode import Episode

_ROTATION_SHAPES = {"wxyz": (4,), "xyzw": (4,), "axis_angle": (3,), "euler_xyz": (3,), "matrix": (3, 3)}
_ACTION_COLUMNS = {"absolute_pose": 6, "absolute_pose_xyzw": 7, "libero_delta": 7, "ik_rel": 6}
# Signals that are derived from another one, unless they are bound themselves.
_DERIVED_FROM = {"ee_rotvec": "ee_rotation", "gripper_opening": "fingers"}


class Signals:
    """Each signal has a row per frame and is read on first use. `named` are the user's own bindings."""

    def __init__(self, episode: Episode, named: Mapping[str, str] | None = None) -> None:
        self._episode = episode
        self._variables = {field.path: name for name, field in episode.fields.items()}
        self._variables |= {name: name for name in episode.fields}
        self.bindings: Bindings = dict(episode.stored.record.bindings)
        for signal, text in (named or episode.stored.storage.signals).items():
            if (binding := parse_binding(signal, text)).field in self._variables:
                if signal.startswith(CAMERA):
                    self._drop_cameras_of(self._variables[binding.field])
                self.bindings[signal] = binding

    def has(self, signal: str) -> bool:
        return self.field_of(signal) is not None

    def field_of(self, signal: str) -> str | None:
        """The variable that a signal is read from."""
        binding = self.bindings.get(signal) or self.bindings.get(_DERIVED_FROM.get(signal, ""))
        return self._variables[binding.field] if isinstance(binding, Binding) else None

    @property
    def observation_timing(self) -> str:
        return self._episode.row["observation_timing"] or "before_action"

    @cached_property
    def joints(self) -> np.ndarray:
        """Arm joints in radians, at the moment of the frame's observation."""
        joints, binding = self._read("joints", (None,)), self._binding("joints")
        if binding.convention == "after_step":
            return np.concatenate([self._initial_joints(binding), joints])[:-1]
        return np.radians(joints) if binding.convention == "degrees" else joints

    @cached_property
    def ee_position(self) -> np.ndarray:
        position = self._read("ee_position", (3,))
        return position / 1000 if self._binding("ee_position").convention == "millimetres" else position

    @cached_property
    def ee_rotation(self) -> Rotation:
        convention = self._binding("ee_rotation").convention
        return self._rotation(
            "ee_rotation", self._read("ee_rotation", _ROTATION_SHAPES[convention]), convention
        )

    @cached_property
    def ee_rotvec(self) -> np.ndarray:
        """Axis-angle on the recorded branch: as it is, or from a quaternion without changing its sign."""
        convention = self._binding("ee_rotation").convention
        recorded = self._read("ee_rotation", _ROTATION_SHAPES[convention])
        if convention in ("wxyz", "xyzw"):
            return rotations.rotvec_from_wxyz(np.roll(recorded, int(convention == "xyzw"), axis=1))
        return recorded if convention == "axis_angle" else rotations.continuous(self.ee_rotation.as_rotvec())

    @cached_property
    def fingers(self) -> np.ndarray:
        """A Panda's two finger joints in metres, with their recorded signs."""
        return self._read("fingers", (2,))

    @cached_property
    def gripper_opening(self) -> np.ndarray:
        """From 0 (closed) to 1 (open)."""
        if "gripper_opening" not in self.bindings and self.has("fingers"):
            return _clipped(np.abs(self.fingers).mean(axis=1) / PANDA_FINGER_TRAVEL)
        opening = self._openness("gripper_opening")
        if (np.abs(opening[np.isfinite(opening)] - 0.5) > 1).any():
            raise self._missing(
                "gripper_opening", f"{self._binding('gripper_opening')} lies far outside those ends"
            )
        return _clipped(opening)

    @property
    def open_from(self) -> float:
        """The least opening that counts as open. A Panda that holds a 5 cm cube is more than half open."""
        panda = self.has("fingers") or self._episode.row["source_format"] == "tabero"
        return PANDA_OPEN_FINGER / PANDA_FINGER_TRAVEL if panda else 0.5

    @cached_property
    def gripper_command(self) -> np.ndarray:
        """1.0 for open and 0.0 for closed. A value that is not finite stays NaN."""
        openness = self._openness("gripper_command")
        return np.where(np.isfinite(openness), openness > 0.5, np.nan)

    @cached_property
    def action(self) -> np.ndarray:
        action, convention = self._read("action", (None,)), self._binding("action").convention
        if action.shape[1] < (needed := _ACTION_COLUMNS.get(convention, 1)):
            raise self._missing("action", f"{convention} needs {needed} columns; found {action.shape[1]}")
        return action

    @property
    def action_kind(self) -> str:
        binding = self.bindings.get("action")
        return (isinstance(binding, Binding) and binding.convention.removesuffix("_xyzw")) or "unknown"

    @cached_property
    def action_target(self) -> tuple[np.ndarray, Rotation]:
        """The pose that an absolute action asks for. `absolute_pose` holds wxyz in 8 columns, else axis-angle."""
        if self.action_kind != "absolute_pose":
            raise self._missing("action", "its action is not known to be an absolute pose")
        order = "xyzw" if self._binding("action").convention.endswith("xyzw") else "wxyz"
        if order == "wxyz" and self.action.shape[1] != 8:
            return self.action[:, :3], self._rotation("action", self.action[:, 3:6], "axis_angle")
        return self.action[:, :3], self._rotation("action", self.action[:, 3:7], order)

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
        has_history = len(self._episode.fields[self._variables[self._binding("net_force").field]].shape) == 4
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
        arrays: dict[str, tuple[str, bool]] = {}
        for signal, binding in self.bindings.items():
            if signal.startswith(CAMERA) and isinstance(binding, Binding):
                variable = self._variables[binding.field]
                field = self._episode.fields[variable]
                extra_rows = field.shape[0] - self._episode.num_frames if field.shape else None
                if not picture_kind(field, named=True) or extra_rows not in (0, 1):
                    reason = f"{variable} {field.shape} is not a picture per frame"
                    raise self._missing(f"{CAMERA}NAME", reason)
                arrays[signal.removeprefix(CAMERA)] = (variable, binding.convention == "upside_down")
        return cameras_of(self._episode, arrays)

    def _drop_cameras_of(self, variable: str) -> None:
        """A camera that the user names takes its field from the adapter's."""
        for signal in [signal for signal in self.bindings if signal.startswith(CAMERA)]:
            if self.field_of(signal) == variable:
                del self.bindings[signal]

    def _binding(self, signal: str) -> Binding:
        binding = self.bindings.get(signal, "no field is known to hold it")
        if isinstance(binding, str):
            raise self._missing(signal, binding)
        return binding

    def _missing(self, signal: str, reason: str) -> MissingSignal:
        return MissingSignal(
            f"{self._episode.label} lacks the signal {signal}: {reason}. Name its field with "
            f"`tabero-lake signals {self._episode.collection} --set '{usage(signal)}'`"
        )

    def _read(self, signal: str, row_shape: tuple[int | None, ...]) -> np.ndarray:
        binding = self._binding(signal)
        values = self._episode.read(self._variables[binding.field])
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
            raise self._missing(
                signal, f"expected numbers {shape} in {binding}, found {values.dtype} {values.shape}"
            )
        return values

    def _initial_joints(self, binding: Binding) -> np.ndarray:
        path = self._episode.fields[self._variables[binding.field]].path
        initial = "initial_state/" + path.removeprefix("states/")
        if initial not in self._variables:
            raise self._missing("joints", f"{path} is recorded after each step, and {initial} is absent")
        return np.atleast_2d(self._episode.read(self._variables[initial]))[:1, binding.columns or slice(None)]

    def _openness(self, signal: str) -> np.ndarray:
        closed, opened = gripper_ends(self._binding(signal).convention) or (0.0, 1.0)
        return (self._read(signal, ()).astype(float) - closed) / (opened - closed)

    def _rotation(self, signal: str, values: np.ndarray, convention: str) -> Rotation:
        values = np.array(values, float)
        valid = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
        fault = "is not finite"
        if valid.all() and convention in ("wxyz", "xyzw"):
            valid, fault = np.abs(np.linalg.norm(values, axis=1) - 1) < 0.05, "is not a unit quaternion"
        elif valid.all() and convention == "matrix":
            valid, fault = np.abs(np.linalg.det(values) - 1) < 0.05, "is not a rotation matrix"
        if not valid.all():
            raise Unsupported(
                f"{self._episode.label}: {self.field_of(signal)} {fault} at frame {valid.argmin()}"
            )
        build = scipy.spatial.transform.Rotation
        match convention:
            case "axis_angle":
                return build.from_rotvec(values)
            case "euler_xyz":
                return build.from_euler("xyz", values)
            case "matrix":
                return build.from_matrix(values)
        return build.from_quat(values, scalar_first=convention == "wxyz")


def readable(signals: Signals, *names: str) -> dict[str, np.ndarray]:
    """Those of the named signals that are recorded in their expected shape, in the order given."""
    found = {}
    for name in names:
        with suppress(Unsupported):
            found[name] = getattr(signals, name)
    return found


def _clipped(opening: np.ndarray) -> np.ndarray:
    """Clipping must not turn an infinite reading into a plausible one."""
    return np.where(np.isfinite(opening), np.clip(opening, 0, 1), np.nan)
