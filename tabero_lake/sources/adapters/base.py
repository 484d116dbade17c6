"""What an adapter states about its recorder."""

import dataclasses
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tabero_lake.model import axes
from tabero_lake.model.bindings import CAMERA, TRAITS, Binding, Bindings, Traits
from tabero_lake.model.fields import Field, Layout, Meaning, picture_kind
from tabero_lake.model.values import is_number, json_object, scalar
from tabero_lake.physics.agreement import stalls
from tabero_lake.sources.container import Attributes, Container, Tree

# Columns of the episode table, by name. None is a missing value. A name that starts with "_" is no column:
# it carries what `facts` found in the data to `meaning` and `bindings`.
Facts = dict[str, Any]
Shape = tuple[int, ...]

_CHECKED_ROWS = 50_000
_PICTURE_STARTS = (b"\xff\xd8\xff", b"\x89PNG")
_SMALLEST_JPEG = 100  # bytes
_TRUTH = dict.fromkeys(("true", "1", "1.0", "yes"), True) | dict.fromkeys(("false", "0", "0.0", "no"), False)


@dataclasses.dataclass(frozen=True)
class Demo:
    """One demo of an open recording. `file` is the path by which it was found."""

    file: Path
    name: str
    tree: Tree
    file_attrs: Attributes
    container: Container
    _matrices: dict[str, np.ndarray] = dataclasses.field(default_factory=dict, init=False)

    def shape(self, path: str) -> Shape:
        """The shape of an array of numbers, or () if there is none."""
        header = self.tree.arrays.get(path)
        return header.shape if header and is_number(header.dtype) else ()

    def read(self, path: str) -> np.ndarray:
        return self.container.read(self.name, path)

    def matrix(self, path: str, rows: int | None = None) -> np.ndarray:
        """The first rows of a (frame, column) array of real numbers, for a check. Any other has no columns."""
        shape = self.shape(path)
        if (
            len(shape) != 2
            or rows not in (None, min(shape[0], _CHECKED_ROWS))
            or self.tree.arrays[path].dtype.kind == "c"
        ):
            return np.empty((rows or 0, 0))
        if path not in self._matrices:
            self._matrices[path] = self.container.read(
                self.name, path, slice(0, min(shape[0], _CHECKED_ROWS))
            )
        return self._matrices[path]

    def attr(self, name: str, of: str = "") -> Any:
        """A scalar attribute of the demo, of one of its arrays, or of "/" or "/data"."""
        return scalar((self.file_attrs if of.startswith("/") else self.tree.attrs).get(of, {}).get(name))

    def text(self, *names: str) -> str | None:
        """The first of these attributes that holds some text."""
        return next(
            (value for name in names if isinstance(value := self.attr(name), str) and value.strip()), None
        )

    def settings(self, name: str) -> dict[str, Any]:
        """A JSON attribute of /data."""
        return json_object(self.attr(name, "/data"))


class Adapter:
    name: ClassVar[str]
    action_path: ClassVar[str] = "actions"
    default_fps: ClassVar[float | None] = None  # what the recorder's documentation says; --fps overrides it
    whole_file: ClassVar[bool] = False  # one demo per file, with its fields at the top level
    # Fields that only number a demo in its dataset. Where there are some, the dataset's record of it does too.
    numbering: ClassVar[tuple[str, ...]] = ()

    def recognises(self, paths: Collection[str], file_attrs: Attributes) -> bool:
        """`paths` are those of the arrays in the file's demos."""
        raise NotImplementedError

    def facts(self, demo: Demo) -> Facts:
        """Task, outcome, rate and conventions. A subclass adds to these."""
        return {
            "success": truth(demo.attr("success")),
            "language": demo.text("language", "language_instruction"),
            "observation_timing": "before_action",
        }

    def meaning(self, path: str, row_shape: Shape, facts: Facts) -> Meaning | None:
        """What a known field holds. Outside `initial_state`, a known field must have a row per frame."""
        return None

    def meaning_in(self, demo: Demo, path: str, facts: Facts) -> Meaning | None:
        """A format whose files describe their own fields overrides this in place of `meaning`."""
        shape = demo.tree.arrays[path].shape
        return self.meaning(path, shape[1:] or shape * is_initial(path), facts)

    def bindings(self, fields: Mapping[str, Field], facts: Mapping[str, Any]) -> Bindings:
        """Where this episode's signals are. `fields` are keyed by source path."""
        raise NotImplementedError

    def traits(self, facts: Facts) -> Traits:
        """What jobs need to know of the recorder, apart from where its signals are."""
        return Traits()

    def video_folder_names(self, file: Path, facts: Facts) -> list[str]:
        """What the folder of this demo's MP4s may be called, under `video_datasets`."""
        return []

    def num_frames(self, tree: Tree) -> int:
        """The length of the actions, or without them the most common length."""
        if (actions := tree.arrays.get(self.action_path)) and actions.shape:
            return actions.shape[0]
        lengths = Counter(
            header.shape[0] for path, header in tree.arrays.items() if header.shape and not is_initial(path)
        )
        return max(lengths, key=lambda length: (lengths[length], length), default=0)


def bindings_of(adapter: Adapter, layout: Layout, facts: Facts, frames: int) -> Bindings:
    fields = {field.path: field.with_frames(frames) for field in layout}
    known = defaultdict(lambda: None, facts, num_frames=frames)
    bindings = {
        signal: dataclasses.replace(each, evidence=f"the {adapter.name} layout")
        if isinstance(each, Binding) and not each.evidence
        else each
        for signal, each in adapter.bindings(fields, known).items()
    }
    return bindings | {TRAITS: adapter.traits(known)}


def on_arm(arm: str, bindings: Bindings) -> Bindings:
    """Bindings of one of several arms. Arms keep the order in which they are first bound."""
    return {f"{arm}.{signal}" if arm else signal: binding for signal, binding in bindings.items()}


def is_initial(path: str) -> bool:
    return path.startswith("initial_state/")


def truth(value: Any) -> bool | None:
    """A success label, however it is spelled. Anything else is no label."""
    return _TRUTH.get(str(value).strip().lower())


def positive(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 < value < math.inf else None


def nested(settings: Any, *keys: str) -> Any:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def rate_from_timestamps(demo: Demo, path: str, unit: float = 1) -> float | None:
    """Frames per second apart from stalls, rounded where it is within 1% of an integer."""
    intervals = np.diff(demo.read(path).astype(float).ravel()) * unit if demo.shape(path) else np.empty(0)
    intervals = intervals[np.isfinite(intervals)]
    steady = intervals[~stalls(np.abs(intervals))]
    if not positive(duration := float(steady.sum())):
        return None
    rate = len(steady) / duration
    return float(round(rate)) if abs(rate - round(rate)) <= 0.01 * round(rate) else rate


def present(fields: Mapping[str, Field], **candidates: Binding | list[Binding]) -> Bindings:
    """For each signal, the first candidate whose field this episode has."""
    found: Bindings = {}
    for signal, choices in candidates.items():
        for binding in reversed(choices) if isinstance(choices, list) else [choices]:
            if binding.field in fields:
                found[signal] = binding
    return found


def encoded_pictures(demo: Demo) -> Facts:
    """The fields whose first row starts as a JPEG or a PNG does, for `array_cameras`."""
    found = []
    for path, (shape, dtype) in demo.tree.arrays.items():
        padded = len(shape) == 2 and dtype == np.uint8 and shape[1] >= _SMALLEST_JPEG
        if (padded or (len(shape) == 1 and dtype.kind in "OSV")) and shape[0]:
            first = demo.container.read(demo.name, path, slice(0, 1))[0]
            start = first.tobytes() if isinstance(first, np.ndarray | np.void) else first
            if isinstance(start, bytes) and start.startswith(_PICTURE_STARTS):
                found.append(path)
    return {"_encoded": found} if found else {}


def array_cameras(
    fields: Mapping[str, Field], orientation: str = "upright", encoded: Collection[str] | None = None
) -> Bindings:
    """A camera for each per-frame picture, named by its path's last part, or its whole path if that is taken."""
    paths = [
        path
        for path, field in fields.items()
        if field.per_frame
        and (picture_kind(field) or path in (encoded or ()))
        and not path.startswith("next_obs/")
    ]
    names = {path: path.rsplit("/", 1)[-1] for path in paths}
    # A camera keeps its name beside its depths, as in images/cam and images_depth/cam.
    twice = {name for name, count in Counter(names.values()).items() if count > 1}
    names = {
        path: name + "_depth" * (name in twice and "depth" in path.lower()) for path, name in names.items()
    }
    taken = Counter(names.values())
    cameras: Bindings = {}
    for path in paths:
        name = CAMERA + (names[path] if taken[names[path]] == 1 else path.replace("/", "_"))
        binding = Binding(path, None, orientation, evidence="a picture per frame")
        if path in (encoded or ()):
            depth = "depth" * ("depth" in path.lower())
            binding = Binding(
                path, None, orientation, storage="encoded", colours=depth, evidence="JPEG or PNG rows"
            )
        cameras[name] = binding
        if "bgr" in path.lower():
            cameras[name] = (
                f"the name of {path} speaks against RGB; say which it is with `tabero-lake signals NAME --set "
                f"{name}={binding},bgr`, or with rgb"
            )
    return cameras


def instruction_in(words: str) -> str | None:
    """The instruction in part of a file's name, less any scene prefix such as KITCHEN_SCENE3_."""
    return re.sub(r"^[A-Z_]+SCENE[0-9]+_", "", words).replace("_", " ").strip() or None


def camera_meaning(description: str = "Camera image") -> Meaning:
    return Meaning(description, axes=axes.IMAGE)


def width(fields: Mapping[str, Field], path: str) -> int:
    return fields[path].shape[-1] if path in fields and len(fields[path].shape) > 1 else 0
