"""Every name that an episode has, as a recipe."""

from __future__ import annotations

import copy
import difflib
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tabero_lake.errors import UnknownName, Unsupported, unknown_name
from tabero_lake.model import axes
from tabero_lake.model.actions import Part, with_parts
from tabero_lake.model.bindings import (
    BUILT_IN,
    CAMERA,
    DERIVED,
    FRAMES_IN,
    ROW,
    SIGNAL,
    VIDEO,
    Binding,
    arm_and_signal,
    parse_binding,
)
from tabero_lake.model.columns import RANGE
from tabero_lake.model.corrections import EVERY_NAME
from tabero_lake.model.fields import INSTRUCTION_FIELDS, Axis, Meaning
from tabero_lake.model.views import OF_VIEW
from tabero_lake.physics import deformation, rotations, tactile
from tabero_lake.recipes import encodings, softvtbench, standard
from tabero_lake.recipes.bound import OWN, Bound
from tabero_lake.recipes.cameras import Camera, camera_named, video_camera
from tabero_lake.recipes.motion import (
    Motion,
    command_fields,
    field_merge,
    is_called_an_action,
    unknown_commands,
)
from tabero_lake.recipes.own import OwnRecipe
from tabero_lake.recipes.parts import parts_of
from tabero_lake.recipes.recipe import Input, Recipe, following, made, windowed
from tabero_lake.recipes.signals import signal
from tabero_lake.recipes.sourcing import clock_of, resolving, sourced

INSTRUCTION = f"{SIGNAL}instruction"
_MARKER, _UV = Axis("marker"), Axis("uv", ("u", "v"))
_MARKER_STATE = Axis("marker_state", ("reference", "current"))
_WRENCH = Axis("wrench", ("fx", "fy", "fz", "tx", "ty", "tz"))


class _Signal(NamedTuple):
    source: str
    meaning: Meaning
    part: Part | None = None


def _about(source: str, text: str, units: str, *row: Axis, role: str = "", form: str = "") -> _Signal:
    return _Signal(source, Meaning(text, units, row), Part(role, 0, 0, units, form) if role else None)  # type: ignore[arg-type]


_SIGNALS = {
    "joints": _about("joints", "Arm joint positions", "rad", Axis("signal_joint"), role="joints"),
    "ee_position": _about("ee_position", "End-effector position", "m", axes.XYZ, role="position"),
    "ee_rotvec": _about(
        "ee_rotvec", "End-effector axis-angle", "rad", axes.AXIS_ANGLE, role="rotation", form="axis_angle"
    ),
    "gripper_opening": _about(
        "gripper_opening", "Gripper opening, from 0 (closed) to 1", "1", role="gripper"
    ),
    "gripper_command": _about("gripper_command", "Gripper command: 1 is open, 0 closed", "1", role="gripper"),
    "markers": _about("markers", "Marker positions", "pixel", axes.FINGER, _MARKER_STATE, _MARKER, _UV),
    "marker_displacement": _about(
        "markers", "Current minus reference marker", "pixel", axes.FINGER, _MARKER, _UV
    ),
    "net_force": _about("net_force", "Newest force in each finger's frame", "N", axes.FINGER, axes.XYZ),
    "squeeze": _about("net_force", "Force of the fingers against each other", "N"),
    "wrench": _about("wrench", "Force, then torque", "N, N m", _WRENCH),
    "fem_nodes": _about("fem_nodes", "World positions of the FEM nodes", "m", Axis("node"), axes.XYZ),
    "deformation": _about(
        "fem_nodes", "RMS node displacement after rigid alignment", "% of the bounding-box diagonal"
    ),
}
_VECTORS = {"state": "state_value", "action": "action_value", "action_delta": "delta_value"}
_OF_AN_ARM = [*(name for name, each in _SIGNALS.items() if each.source != "fem_nodes"), *_VECTORS]
# A state and an action in one encoding, whatever the recorder. Like the next, they are not listed.
_STATES: dict[str, Callable[[Bound], Recipe]] = {
    **{
        f"state_{one}": partial(encodings.state, encoding=one)
        for one in ("pos_euler", "pos_quat", "pos_6d", "joint")
    },
    "state_pose_fingers": encodings.pose_and_fingers,
    "state_softvtbench": softvtbench.state,
}
_ACTION = re.compile(r"action_(delta|pos_6d|joint_pos)(?:_(commanded|achieved))?")
_SOFTVTBENCH = {"marker_history": softvtbench.marker_history, "tactile_mosaic": softvtbench.mosaic}
# These can be read by name too, but are not listed: another signal says the same, or a job sums them up.
_UNLISTED = {
    "fingers": "m",
    "timestamps": "s",
    "reward": "",
    "terminal": "",
    "base_command": "m/s, rad/s",
    "fem_max": None,  # in the unit of its field
    "fem_rms": None,
    "fem_bbox": "m",
}


class Book(Bound):
    """With `motion`, a field's recipe also says how a view merges it, and what its columns are.

    If it is `aligned`, a command is the one that follows its frame's observation, whichever was recorded first.
    """

    motion = resampled = aligned = False
    peek: standard.Peek = None

    def recipe(self, name: str) -> Recipe:
        """Raises Unsupported, and says why, if the episode has nothing by this name."""
        if self.arm:
            return self.on("").recipe(name)
        found = self._recipe(name)
        if not (self.motion and self._is_asked and self._is_command(name, found)):
            return found
        if not _is_encoded_action(name):
            found = following(found, self._ahead)
        if self.aligned and self.traits.no_last_action and self._is_action(found):
            found = found.then(np.asarray, short=True, deltas=found.deltas)
        late = self.observation_timing == "after_action" and not self.aligned
        return replace(found, meaning=found.meaning._replace(timing="before" if late else "after"))

    def may_hold_commands(self, name: str) -> bool:
        """Whether a field or a derived array is called an action, and nothing says what it holds."""
        actions = {source for source, _ in Motion(self).actions}
        return (
            is_called_an_action(name) and name not in actions and not self.kind.derived.get(name, (0, ""))[1]
        )

    @property
    def _is_asked(self) -> bool:
        """A user wants this name. What is stored is made of recorded rows, and of no name that is not stored."""
        return all(each.startswith(OWN) for each in self.pending)

    @property
    def _moving(self) -> Book:
        moving = copy.copy(self)
        moving.motion = True
        return moving

    @property
    def _ahead(self) -> int:
        return int(self.aligned and self.observation_timing == "after_action")

    def _is_action(self, recipe: Recipe) -> bool:
        return not {source for source, _ in Motion(self).actions}.isdisjoint(
            each.name for each in recipe.tree
        )

    def _is_command(self, name: str, recipe: Recipe) -> bool:
        """Or an outcome. A name of the user's own is made of others, which have been asked."""
        if name in self.kind.names or recipe.holder in ("camera", "row", "range", "once"):
            return False
        if name.startswith(SIGNAL) and (_is_encoded_action(name) or name.endswith(".gripper_command")):
            return True
        leaves = {leaf.name for leaf in recipe.leaves("field", "derived")}
        of_kind = {key for key, (_, form) in self.kind.derived.items() if form}
        return bool(leaves) and leaves <= command_fields(self) | of_kind

    def _recipe(self, name: str) -> Recipe:
        kind = self.kind
        if name in kind.names and self._is_asked:
            return self._own(name)
        if name in kind.fields:
            return self._field(name)
        if camera := self.camera(name):
            shows = Meaning("Camera image", axes=() if camera.kind == "depth" else axes.IMAGE)
            return Recipe(name, None, holder="camera", meaning=shows, **camera.timing)
        if name.startswith(SIGNAL) and (found := self._signal(name.removeprefix(SIGNAL))):
            return found
        if name.startswith(DERIVED) or name in kind.derived:
            return self._derived(name)
        if name.startswith(ROW):
            self.reads.add(name)
            return Recipe(name, (), holder="row")
        if name.startswith(FRAMES_IN):
            self.reads.add(ROW + RANGE + name.removeprefix(FRAMES_IN))
            return Recipe(name, (), holder="range", meaning=Meaning("Whether the frame lies in the range"))
        raise UnknownName(f"{self.label}: {self._why_not(name)}")

    def camera(self, name: str) -> Camera | None:
        """The camera behind `signal.camera.NAME` or `video.NAME`."""
        if name.startswith(SIGNAL + CAMERA):
            return camera_named(self, name.removeprefix(SIGNAL + CAMERA))
        usable = name.startswith(VIDEO) and name.removeprefix(VIDEO) in self.kind.usable_videos
        return video_camera(self, name.removeprefix(VIDEO)) if usable else None

    def signal_names(self) -> list[str]:
        """Those that it has, apart from its cameras."""
        self.reads.add(EVERY_NAME)
        of_arms = [f"{arm}.{name}" for arm in self.kind.arms for name in _OF_AN_ARM]
        new = [name for name in self.kind.bindings if name in self.kind.named and is_new(name)]
        timed = ["instruction"] * bool(self._instruction_fields)
        return [
            SIGNAL + name for name in (*_SIGNALS, *_VECTORS, *of_arms, *new, *timed) if self.has_signal(name)
        ]

    def has_signal(self, name: str) -> bool:
        """A signal that is bound counts even if it cannot be read, so that reading it says why."""
        arm, own = _arm_and_name(name)
        if own in _SIGNALS:
            return (not arm or arm in self.arms) and self.on(arm).has(_SIGNALS[own].source)
        try:
            return self._signal(name) is not None
        except Unsupported:
            return False

    def _field(self, name: str) -> Recipe:
        field = self.kind.fields[name]
        if name in self.kind.extra and not (field.per_frame or field.clock):
            raise Unsupported(
                f"{self.label} has one row more than frames for {name}; say which is extra, as with "
                f'with_names({{"NAME": "{name}:{self.traits.extra_row or "extra_last"}"}})'
            )
        if not (field.per_frame or field.clock):
            raise Unsupported(
                f"{self.label} does not have a row per frame for {name}; if it has a clock of its own, name it with "
                f"`tabero-lake signals {self.kind.collection} --set NAME={name}:times=FIELD`, or with rate=HZ"
            )
        clock = clock_of(self, name, Binding(name), name, -1)
        leaf = Recipe(name, field.shape[1:], holder="field", meaning=field.meaning, clock=clock)
        if not self.motion:
            return leaf
        deltas = tuple(sorted(column for source, column in Motion(self).deltas if source == name))
        leaf, merge = replace(leaf, deltas=deltas), field_merge(self, name, self.resampled or bool(clock))
        if self._is_asked and len(field.shape) <= 2:
            parts = parts_of(self, [(name, at) for at in range(leaf.width)], converted=False)
            units = [part.unit for part in parts if part.unit not in ("", "1", "m", "rad")]
            meaning = with_parts(field.meaning._replace(units=", ".join(units) or field.meaning.units), parts)
            leaf = replace(leaf, parts=parts, meaning=meaning)
        if self._is_asked and self.resampled and self.may_hold_commands(name):
            merge = unknown_commands(self.kind.collection, name)
        return leaf.then(np.asarray, recorded=True, merge=merge, deltas=deltas) if merge else leaf

    def _signal(self, name: str) -> Recipe | None:
        arm, own = _arm_and_name(name)
        if arm and arm not in self.arms:
            raise UnknownName(f"{self.label} has no {SIGNAL}{name}: {unknown_name('arm', arm, self.arms)}")
        bound = self.on(arm)
        if own in _VECTORS or own in _STATES or _ACTION.fullmatch(own):
            if match := _ACTION.fullmatch(own):
                how = match[1].replace("delta", "eef_pos"), match[2], self._ahead * self._is_asked
                found = encodings.action(bound, *how)[0]
            elif own in _STATES:
                found = _STATES[own](bound)
            else:
                found = (standard.state(bound) if own == "state" else standard.action(bound, 0, self.peek))[0]
            axis = Axis(f"{arm}_{_VECTORS.get(own, own + '_value')}".removeprefix("_"), found.labels)
            return replace(found, meaning=found.meaning._replace(axes=(axis,)))
        if own in _SIGNALS:
            source, meaning, part = _SIGNALS[own]
            found = _computed(own, signal(bound, source))
            part = bound.joint_part if own == "joints" else bound.position if own == "ee_position" else part
            parts = (part._replace(stop=found.width, arm=arm),) if part else ()
            return replace(found, meaning=with_parts(meaning, parts), parts=parts)
        if own in _SOFTVTBENCH:
            return _SOFTVTBENCH[own](bound)
        if own in _UNLISTED:
            found, units = signal(bound, own), _UNLISTED[own]
            units = found.meaning.units if units is None else units
            return replace(found, meaning=Meaning(own.replace("_", " ").capitalize(), units))
        if SIGNAL + name == INSTRUCTION:
            self.reads.update((f"{ROW}language", f"{ROW}language_label"))
            fields = self._instruction_fields
            episodes = [Recipe(f"{ROW}language", (), holder="row")] * (
                self.kind.facts["instructed"] or not fields
            )
            about = {
                "shape": (),
                "meaning": Meaning("The instruction"),
                "unwraps": "text" * bool(fields),
                "given_as": INSTRUCTION,
            }
            return made(INSTRUCTION, partial(_instructions, len(fields)), *fields, *episodes, **about)
        if is_new(name) and (binding := self.bound(name)):
            return _named(SIGNAL + name, sourced(self, name, binding))
        return None

    @property
    def _instruction_fields(self) -> list[Recipe]:
        """A corrected instruction holds for every frame."""
        kind = self.kind
        paths = () if kind.facts["relabelled"] else INSTRUCTION_FIELDS.get(kind.facts["source_format"], ())
        return [
            Recipe(name, (), holder="field")
            for name in filter(None, map(kind.sources.get, paths))
            if (field := kind.fields[name]).per_frame
            and field.dtype.kind in "OSUT"
            and set(field.shape[1:]) <= {1}
        ]

    def _derived(self, name: str) -> Recipe:
        self.reads.add(name)
        stored_source = not self._is_asked
        key = OF_VIEW + name if OF_VIEW + name in self.kind.derived and not stored_source else name
        if key not in self.kind.derived:
            near = difflib.get_close_matches(name, self.kind.derived, 1, 0.85)
            cure = (
                f"did you mean {near[0]!r}?"
                if near
                else "check the name, or run `map` with store=True and missing_only=True"
            )
            raise UnknownName(f"{self.label}: {name} is missing or stale; {cure}")
        field, form = self.kind.derived[key]
        if not field.per_frame:
            return Recipe(key, field.shape, holder="once", meaning=field.meaning)
        leaf = Recipe(key, field.shape[1:], holder="derived", meaning=field.meaning)
        # An array of this very view has its frames already.
        if key == name and self.resampled and not stored_source and self.may_hold_commands(name):
            return leaf.then(np.asarray, recorded=True, merge=unknown_commands(self.kind.collection, name))
        if self._ahead and not stored_source and self.may_hold_commands(key):
            raise Unsupported(
                f"{self.label} observes after it acts, and {name} is not known to be an action; say so with the "
                '`kinds` of `map`, or pass align="recorded"'
            )
        if not form or stored_source:
            return leaf
        # An array with a kind is read as an episode's action of that kind would be.
        alone = copy.copy(self)
        alone.kind = replace(
            self.kind, derived={key: (field, "")}, bindings={"action": Binding(key, None, form)}
        )
        alone.reads, alone.pending, alone.motion = set(), [], False
        action = standard.recorded_action(alone, None)
        return replace(
            action, meaning=action.meaning._replace(units=field.meaning.units or action.meaning.units)
        )

    def _own(self, name: str) -> Recipe:
        given = self.kind.names[name]
        self.reads.add(OWN + name)
        if isinstance(given, tuple):
            with resolving(self, OWN + name):
                return _named(name, windowed(self._moving.recipe(given[0]), given[1]))
        if not isinstance(given, OwnRecipe):
            return _named(name, sourced(self, OWN + name, parse_binding("own", given, self.kind.sources)))
        inputs = []
        with resolving(self, OWN + name):
            for source, offsets in given.inputs.values():
                found = (self if offsets == 0 else self._moving).recipe(source)
                inputs.append(Input(found, offsets, found.still))
        return made(name, given.run, *inputs, users=given.name)

    def _why_not(self, name: str) -> str:
        if name.startswith(VIDEO) and (video := self.kind.videos.get(name.removeprefix(VIDEO))):
            cure = ", or use cut_to_videos()" * (video.status == "wrong_length")
            cure += ", or see its video_note" * (video.status == "unconfirmed")
            return f"{name} cannot be used, as its status is {video.status}; select where video_status = 'ok'{cure}"
        if isinstance(reason := self.kind.bindings.get(name.removeprefix(SIGNAL)), str):
            return f"{name} cannot be read: {reason}"
        if self.pending and not name.startswith(SIGNAL):
            return unknown_name("field", name, [*self.kind.fields, *self.kind.derived])
        quiet = copy.copy(self)
        quiet.reads = set()
        signals = [SIGNAL + each for each in self.kind.bindings] if self.pending else quiet.signal_names()
        cameras = [SIGNAL + key for key in self.kind.bindings if key.startswith(CAMERA)]
        cameras += [each + suffix for suffix in self.kind.usable_videos for each in (VIDEO, SIGNAL + CAMERA)]
        known = [*self.kind.fields, *cameras, *signals, *self.kind.derived, *self.kind.names]
        what = "name" if name.startswith((SIGNAL, VIDEO)) else "field"
        return unknown_name(what, name, (each for each in known if each != name))


def is_new(signal: str) -> bool:
    """Whether a user has made this signal up."""
    return not signal.startswith(CAMERA) and arm_and_signal(signal)[1] not in BUILT_IN


def _is_encoded_action(name: str) -> bool:
    return name.startswith(SIGNAL) and bool(_ACTION.fullmatch(name.rpartition(".")[2]))


def _arm_and_name(name: str) -> tuple[str, str]:
    """("left", "joints") for "left.joints"."""
    arm, _, own = name.partition(".")
    return (arm, own) if own in (*_OF_AN_ARM, "fingers") and not name.startswith(CAMERA) else ("", name)


def _named(name: str, recipe: Recipe) -> Recipe:
    return recipe if recipe.holder else replace(recipe, name=name)


def _computed(name: str, source: Recipe) -> Recipe:
    if name == "marker_displacement":
        return source.then(_displacement, shape=(2, *(source.shape or ())[2:]))
    if name == "ee_rotvec":
        return source.then(rotations.continuous, unwraps="axis_angle", recorded=True)
    if name == "squeeze":
        return source.then(tactile.squeeze, shape=())
    if name == "deformation":
        return made(name, _deformation, source, Input(source, first=1), shape=(), recorded=True)
    return source


def _displacement(markers: np.ndarray) -> np.ndarray:
    return np.subtract(markers[:, :, 1], markers[:, :, 0], dtype=np.result_type(markers.dtype, np.float32))


def _deformation(nodes: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Against the first recorded frame, whichever frames are in view."""
    return deformation.aligned_deformation(np.concatenate([first, nodes]))[0][1:]


def _instructions(fields: int, *columns: np.ndarray) -> np.ndarray:
    """An instruction holds until another is given. After the `fields` may come the episode's, which holds at first."""
    texts, last = [], ""
    for row in zip(*(each.ravel().tolist() for each in columns), strict=True):
        given = (text.decode(errors="replace") if isinstance(text, bytes) else text for text in row[:fields])
        last = next((text for text in given if text.strip()), last if fields else "")
        texts.append(last or "".join(row[fields:]))
    return np.array(texts, object)
