"""What an episode's bindings say: its recorder's, overruled by the user's. None of this reads a field."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

from tabero_lake.errors import MissingSignal
from tabero_lake.model import robots
from tabero_lake.model.actions import ACTION_KINDS, ActionKind
from tabero_lake.model.bindings import (
    ARM_SIGNALS,
    CAMERA,
    NO_GRIPPER,
    TRAITS,
    Binding,
    Traits,
    arm_and_signal,
    parse_binding,
    says_no_gripper,
    usage,
)
from tabero_lake.model.fields import Field

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode

# Signals that are derived from another one, unless they are bound themselves.
_DERIVED_FROM = {"ee_rotvec": "ee_rotation", "gripper_opening": "fingers"}
_POSE_WITH_QUATERNION = 8


class Bound:
    """`named` are the user's own bindings; by default, those stored with the collection."""

    def __init__(self, episode: Episode, named: Mapping[str, str] | None = None) -> None:
        self._episode, self.arm = episode, ""
        self._variables = {field.path: name for name, field in episode.fields.items()}
        self._variables |= {name: name for name in episode.fields}
        stored = dict(episode.stored.record.bindings)
        self.traits = cast(Traits, stored.pop(TRAITS, Traits()))
        self.bindings = cast(dict[str, Binding | str], stored)
        for signal, text in (named or episode.stored.storage.signals).items():
            if says_no_gripper(signal, text):
                self.bindings[signal] = NO_GRIPPER
            elif (binding := parse_binding(signal, text)).field in self._variables:
                if signal.startswith(CAMERA):
                    self._drop_cameras_of(self._variables[binding.field])
                self.bindings[signal] = binding
        self._unread = dict(vars(self))

    def has(self, signal: str) -> bool:
        return self.bound(signal) is not None

    def bound(self, signal: str) -> Binding | None:
        binding = self.bindings.get(signal) or self.bindings.get(_DERIVED_FROM.get(signal, ""))
        return binding if isinstance(binding, Binding) else None

    def field_of(self, signal: str) -> str | None:
        """The variable that a signal is read from."""
        return self._variables[binding.field] if (binding := self.bound(signal)) else None

    def fields_of(self, signal: str) -> list[Field]:
        binding = self._binding(signal)
        return [self._episode.fields[self._variables[path]] for path in (binding.field, *binding.joined)]

    def doubts(self, *signals: str) -> list[str]:
        """What the recorder left unsettled about these signals, on any arm."""
        bindings = (arm.bound(signal) for arm in self.each_arm for signal in signals)
        return list(dict.fromkeys(binding.doubt for binding in bindings if binding and binding.doubt))

    @cached_property
    def arms(self) -> dict[str, Self]:
        """The signals of each arm that has a name. Those of no arm, such as cameras, are shared."""
        own: dict[str, dict[str, Binding | str]] = {}
        for name, binding in self.bindings.items():
            arm, signal = arm_and_signal(name)
            own.setdefault(arm, {})[signal] = binding
        shared = {name: binding for name, binding in own.pop("", {}).items() if name not in ARM_SIGNALS}
        shared.pop("state", None)
        arms = {arm: copy.copy(self) for arm in own}
        for arm, signals in arms.items():
            signals.__dict__ = self._unread | {"arm": arm, "bindings": shared | own[arm], "arms": {}}
        return arms

    @property
    def each_arm(self) -> list[Self]:
        return list(self.arms.values()) or [self]

    @property
    def observation_timing(self) -> str:
        return self._episode.row["observation_timing"] or "before_action"

    @property
    def frame(self) -> str:
        """Of the end effector's position: "base", "world", or "" if that is not known."""
        return binding.frame if (binding := self.each_arm[0].bound("ee_position")) else ""

    @property
    def wall_clock(self) -> bool:
        """Its timestamps were measured, so they jitter, and so does the rate that they give."""
        return bool((binding := self.bound("timestamps")) and binding.form == "wall_clock")

    @property
    def robot_type(self) -> str | None:
        return self.traits.robot_type or self._episode.row["robot"]

    @property
    def no_gripper(self) -> bool:
        """It is known to have none, which is more than that none is known."""
        return self.bindings.get("gripper_opening") == NO_GRIPPER

    @property
    def finger_travel(self) -> float | None:
        """In metres: where each of two parallel fingers is when fully open."""
        if fingers := self.bound("fingers"):
            return fingers.ends[1] if fingers.ends else robots.USUAL_FINGER_TRAVEL
        return robots.FINGER_TRAVEL.get(self._episode.row["robot"])

    @property
    def open_from(self) -> float:
        """The least opening that counts as open."""
        return 0.5 if self.finger_travel is None else robots.OPEN_FINGERS

    @property
    def action_kind(self) -> str:
        return ((binding := self.bound("action")) and binding.form.removesuffix("_xyzw")) or "unknown"

    @property
    def action_form(self) -> ActionKind | None:
        """`absolute_pose` holds wxyz in 8 columns, else axis-angle."""
        if not (binding := self.bound("action")) or not binding.form:
            return None
        kind = ACTION_KINDS[binding.form]
        if binding.form == "absolute_pose" and len(self._columns_of("action")) == _POSE_WITH_QUATERNION:
            return kind._replace(rotation="wxyz")
        return kind

    @property
    def action_grippers(self) -> dict[int, tuple[float, float] | None]:
        """The columns of the action that are bound as a gripper's command, with their ends."""
        found: dict[int, tuple[float, float] | None] = {}
        own = self._columns_of("action")
        for arm in (self, *self.arms.values()):
            if (command := arm.bound("gripper_command")) and arm.field_of("gripper_command") == self.field_of(
                "action"
            ):
                found |= {
                    own.index(at): command.ends for at in arm._columns_of("gripper_command") if at in own
                }
        return found

    def _drop_cameras_of(self, variable: str) -> None:
        """A camera that the user names takes its field from the adapter's."""
        for signal in [signal for signal in self.bindings if signal.startswith(CAMERA)]:
            if self.field_of(signal) == variable:
                del self.bindings[signal]

    def _binding(self, signal: str) -> Binding:
        binding = self.bindings.get(signal, "no field is known to hold it")
        if isinstance(binding, Binding):
            return binding
        if arms := [arm for arm, signals in self.arms.items() if signals.has(signal)]:
            names = " or ".join(f"signal.{arm}.{signal}" for arm in arms)
            raise MissingSignal(f"{self._episode.label} has {signal} for each arm: read {names}")
        raise self._missing(signal, binding)

    def _missing(self, signal: str, reason: str) -> MissingSignal:
        name = f"{self.arm}.{signal}" if self.arm and signal in ARM_SIGNALS else signal
        none = f", or say that there is none with `--set {name}=none`" if signal == "gripper_opening" else ""
        if reason == NO_GRIPPER:
            return MissingSignal(f"{self._episode.label} lacks the signal {name}: {reason}")
        return MissingSignal(
            f"{self._episode.label} lacks the signal {name}: {reason}. Name its field with "
            f"`tabero-lake signals {self._episode.collection} --set '{usage(name)}'`{none}"
        )

    def _columns_of(self, signal: str) -> range:
        shape = self.fields_of(signal)[0].shape
        return range(shape[-1] if len(shape) > 1 else 1)[self._binding(signal).columns or slice(None)]
