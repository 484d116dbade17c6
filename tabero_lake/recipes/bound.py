"""What an episode's bindings say. None of this reads a value, and every binding that is asked for is noted."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from tabero_lake.errors import MissingSignal
from tabero_lake.model import robots
from tabero_lake.model.actions import ACTION_KINDS, ActionKind, Part
from tabero_lake.model.bindings import (
    ARM_SIGNALS,
    NO_GRIPPER,
    TO_BASE,
    Binding,
    Columns,
    Labelled,
    Traits,
    arm_and_signal,
    parse_binding,
    usage,
)
from tabero_lake.model.corrections import ARMS, BINDING, Resolved
from tabero_lake.model.fields import Field
from tabero_lake.model.videos import Video
from tabero_lake.recipes.recipe import Recipe

# Signals that are derived from another one, unless they are bound themselves.
_DERIVED_FROM = {"ee_rotvec": "ee_rotation", "gripper_opening": "fingers"}
_POSE_WITH_QUATERNION = 8

OWN = "name."  # before a name of `with_names`, where it might pass for a signal
Cell = tuple[str, int]  # a name, and one of its columns


@dataclass(eq=False)
class Kind:
    """All that decides an episode's recipes. Episodes that agree in it share one, and what is built from it."""

    collection: str
    fields: dict[str, Field]
    sources: dict[str, str]  # the name of each field and video, by path and by name
    extra: set[str]  # the fields with one row more than frames
    videos: dict[str, Video]
    usable_videos: list[str]
    derived: dict[str, tuple[Field, str]]  # each with its kind of action, if it has one
    bindings: Resolved
    traits: Traits
    named: Mapping[str, str]  # the user's corrections
    names: Mapping[str, Any]  # those of `with_names`
    may_lack_frames: bool  # it has a stream, or one of those texts has a lag
    facts: dict[str, Any]  # columns of the episode table
    built: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(arm for name in self.bindings if (arm := arm_and_signal(name)[0])))


def runs_of(source: Recipe, columns: Columns) -> list[slice | int | None]:
    """The columns by number. Of a signal, the labels are the recorder's own names for its joints."""
    if not isinstance(columns, Labelled):
        return [columns]
    order = source.meaning.order
    return [*columns.among(source.labels or order * (len(order) == source.width))]


class Bound:
    """`label` and `frames` serve messages alone. `reads` gathers what has been relied on."""

    def __init__(self, kind: Kind, label: str, frames: int, reads: set[str]) -> None:
        self.kind, self.label, self.frames, self.reads = kind, label, frames, reads
        self.traits, self.arm = kind.traits, ""
        self.pending: list[str] = []  # the names that are being resolved, outermost first
        self._measuring: tuple[str, ...] = ()

    def recipe(self, name: str) -> Recipe:
        """Of any name that may be a source."""
        raise NotImplementedError

    def key(self, signal: str) -> str:
        return f"{self.arm}.{signal}" if self.arm and signal in (*ARM_SIGNALS, "state") else signal

    def said(self, signal: str) -> Binding | str | None:
        """Its binding, or why the recorder cannot tell."""
        self.reads.add(BINDING + (key := self.key(signal)))
        return self.kind.bindings.get(key)

    def has(self, signal: str) -> bool:
        return self.bound(signal) is not None

    def bound(self, signal: str) -> Binding | None:
        binding = self.said(signal) or (signal in _DERIVED_FROM and self.said(_DERIVED_FROM[signal]))
        return binding if isinstance(binding, Binding) else None

    def binding(self, signal: str) -> Binding:
        binding = self.said(signal) or "no field is known to hold it"
        if isinstance(binding, Binding):
            return binding
        if arms := [arm for arm, signals in self.arms.items() if signals.has(signal)]:
            names = " or ".join(f"signal.{arm}.{signal}" for arm in arms)
            raise MissingSignal(f"{self.label} has {signal} for each arm: read {names}")
        raise self.missing(signal, binding)

    def missing(self, signal: str, reason: str) -> MissingSignal:
        if signal.startswith(OWN):
            return MissingSignal(f"{self.label} lacks {signal.removeprefix(OWN)}: {reason}")
        name = self.key(signal)
        none = f", or say that there is none with `--set {name}=none`" if signal == "gripper_opening" else ""
        cure = (
            f". Name its field with `tabero-lake signals {self.kind.collection} --set '{usage(name)}'`{none}"
        )
        return MissingSignal(f"{self.label} lacks the signal {name}: {reason}{cure * (reason != NO_GRIPPER)}")

    def name_of(self, source: str) -> str:
        return self.kind.sources.get(source, source)

    def field_of(self, signal: str) -> str | None:
        """The name that a signal is read from, or the first of several."""
        return self.name_of(binding.field) if (binding := self.bound(signal)) else None

    def cells(self, signal: str) -> list[Cell]:
        """Where each column of a signal lies."""
        cells: list[Cell] = []
        for source, columns in binding.sources if (binding := self.bound(signal)) else ():
            name = self.name_of(source)
            field = self.kind.fields.get(name)
            row = Recipe(name, field.shape[1:], meaning=field.meaning) if field else self._apart(signal, name)
            own = [(name, column) for column in range(row.width)]
            with suppress(LookupError):  # reading it says which label is unknown
                for run in runs_of(row, columns):
                    cells += own[run:][:1] if isinstance(run, int) else own[run or slice(None)]
        return cells

    def _apart(self, signal: str, source: str) -> Recipe:
        """A source may ask where this very signal lies, with no circle of values. It then learns of fields alone."""
        if (key := self.key(signal)) in self._measuring:
            return Recipe(source, (0,))
        apart = copy.copy(self)
        apart.pending, apart._measuring = [], (*self._measuring, key)
        return apart.recipe(source)

    def labels(self, signal: str) -> tuple[str, ...]:
        """The recorder's own names for a signal's columns, if it has them for all."""
        own = {name: field.axes[0].labels for name, field in self.kind.fields.items() if len(field.axes) == 1}
        cells = self.cells(signal)
        found = tuple(labels[at] for source, at in cells if (labels := own.get(source)))
        labels = ((binding := self.bound(signal)) and binding.labels) or found
        return labels if len(labels) == len(cells) else ()

    def is_named(self, signal: str) -> bool:
        """Whether a user has said where it is."""
        binding, text = self.bound(signal), self.kind.named.get(self.key(signal))
        return bool(binding and text) and parse_binding(signal, str(text), self.kind.sources).sources == (
            binding and binding.sources
        )

    def as_typed(self, binding: Binding, **changes: Any) -> Binding:
        """With the names that a user types, in place of its sources' paths."""
        field, *joined = (self.name_of(source) for source, _ in binding.sources)
        return replace(binding, field=field, joined=tuple(joined), **changes)

    def option(self, signal: str, *words: str, **changes: Any) -> str:
        """The command that names a signal as it is now read, with these words in place of their like."""
        named = self.as_typed(self.bound(signal) or Binding("FIELD"), convention=",".join(words), **changes)
        text = f"{self.key(signal)}={named}".replace("'", "'\\''")
        return f"`tabero-lake signals {self.kind.collection} --set '{text}'`"

    @property
    def holders(self) -> tuple[Self, ...]:
        """Itself, and its arms."""
        return (self, *self.arms.values())

    @property
    def arms(self) -> dict[str, Self]:
        """The same for each arm that has a name. The signals of no arm, such as cameras, are shared."""
        self.reads.add(ARMS)
        return {arm: self.on(arm) for arm in (() if self.arm else self.kind.arms)}

    def on(self, arm: str) -> Self:
        other = copy.copy(self)
        other.arm = arm
        return other

    @property
    def each_arm(self) -> list[Self]:
        return list(self.arms.values()) or [self]

    @property
    def observation_timing(self) -> str:
        return self.kind.facts["observation_timing"] or "before_action"

    @property
    def frame(self) -> str:
        """Of the end effector's position: "base", "world", a log's own name for it, or "" if that is not known."""
        binding = self.each_arm[0].bound("ee_position")
        return (
            (binding.frame.replace(TO_BASE, "base") or self.each_arm[0].frame_of("ee_position"))
            if binding
            else ""
        )

    def frame_of(self, signal: str) -> str:
        """As its messages call it."""
        own = self.kind.fields.get(self.field_of(signal) or "")
        return own.frame if own else ""

    @property
    def position(self) -> Part:
        return Part("position", 0, 3, "m", frame=self.frame or "unknown")

    @property
    def joint_part(self) -> Part:
        return Part("joints", 0, len(self.cells("joints")), "rad", labels=self.labels("joints"))

    @property
    def wall_clock(self) -> bool:
        """Its timestamps were measured, so they jitter, and so does the rate that they give."""
        return bool((binding := self.bound("timestamps")) and binding.form == "wall_clock")

    @property
    def robot_type(self) -> str | None:
        return self.traits.robot_type or self.kind.facts["robot"]

    @property
    def no_gripper(self) -> bool:
        """It is known to have none, which is more than that none is known."""
        return self.said("gripper_opening") == NO_GRIPPER

    @property
    def finger_travel(self) -> float | None:
        """In metres: where each of two parallel fingers is when fully open."""
        if fingers := self.bound("fingers"):
            return fingers.ends[1] if fingers.ends else robots.USUAL_FINGER_TRAVEL
        return robots.FINGER_TRAVEL.get(self.kind.facts["robot"])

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
        if binding.form == "absolute_pose" and len(self.cells("action")) == _POSE_WITH_QUATERNION:
            return kind._replace(rotation="wxyz")
        return kind

    @property
    def action_grippers(self) -> dict[int, tuple[float, float] | None]:
        """The columns of the action that are bound as a gripper's command, with their ends."""
        own = self.cells("action")
        return {
            own.index(cell): command.ends
            for arm in self.holders
            if (command := arm.bound("gripper_command"))
            for cell in arm.cells("gripper_command")
            if cell in own
        }
