"""What is known about one array of a demo."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tabero_lake.model.values import numpy_type

_BLOCK_BYTES = 16 * 2**20

# By the path of their owner, then by name.
Attributes = dict[str, dict[str, Any]]
FRAME_TIME = "frame_time"  # the field that has the time of each of a log's frames
KEY_FRAME = "key_frame"  # beside a stream of compressed video: the rows from which it can be decoded
VIDEO_CODECS = {"h264": "h264", "h265": "hevc", "vp9": "vp9", "av1": "libdav1d"}  # with FFmpeg's decoders
# By format, the paths at which a dataset may keep each frame's instruction. The first that has one holds.
INSTRUCTION_FIELDS = {
    "lerobot": ("task",),
    "rlds": (
        "language_instruction",
        "observation/natural_language_instruction",
        "observation/language_instruction",
        "observation/instruction",
        "natural_language_instruction",
    ),
}


class Axis(NamedTuple):
    name: str
    labels: tuple[str, ...] | None = None


class Meaning(NamedTuple):
    """What a name holds. `axes` are the last axes of the array; the frame axis is not among them."""

    description: str = ""
    units: str = ""
    axes: tuple[Axis, ...] = ()
    # The rest follows from an episode's bindings, and is not stored.
    frame: str = ""  # of its positions: "base", "world" or "unknown"; "" if it holds none
    polarity: str = ""  # of its grippers
    order: tuple[str, ...] = ()  # the recorder's own names for its joints
    timing: str = ""  # of a command: whether it comes "after" or "before" the observation of its row
    rate: float | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the columns, if they have any."""
        return (self.axes and self.axes[-1].labels) or ()


Role = Literal["frame", "episode", "stream", "other"]


class Field(NamedTuple):
    """One source array. In a `Layout`, a per-frame field's first size is -1, so that demos can share it."""

    path: str
    shape: tuple[int, ...]
    type: str
    role: Role  # "episode" is what its recorder writes once per demo; "other" is of unknown timing
    item_bytes: int  # for text, an upper bound
    huge_integers: bool = False  # it holds integers that float64 would round
    meaning: Meaning = Meaning()
    clock: str = ""  # of a stream: the path of the field that has each row's time, in nanoseconds
    encoding: str = ""  # of pictures, as their log names it: "bayer_rggb8", "h264", "32FC1; compressedDepth"
    frame: str = ""  # of positions, as their log names it

    @property
    def dtype(self) -> np.dtype:
        return numpy_type(self.type)

    @property
    def per_frame(self) -> bool:
        return self.role == "frame"

    @property
    def axes(self) -> tuple[Axis, ...]:
        return self.meaning.axes

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.item_bytes

    def blocks(self) -> list[slice]:
        """Runs of rows that are small enough to hold in memory together."""
        if not self.shape:
            return [slice(None)]
        step = max(1, _BLOCK_BYTES * self.shape[0] // max(1, self.nbytes))
        return [slice(start, min(start + step, self.shape[0])) for start in range(0, self.shape[0], step)]

    def described(self, meaning: Meaning | None) -> "Field":
        """An array of an unexpected shape keeps its description and loses the labels."""
        meaning = meaning or Meaning()
        sizes = (
            self.shape[1:]
            if self.role in ("frame", "stream") or len(self.shape) > len(meaning.axes)
            else self.shape
        )
        fits = len(sizes) == len(meaning.axes) and all(
            axis.labels is None or len(axis.labels) == size
            for axis, size in zip(meaning.axes, sizes, strict=True)
        )
        return self._replace(meaning=meaning if fits else meaning._replace(axes=()))

    def with_frames(self, frames: int) -> "Field":
        return self._replace(shape=(frames, *self.shape[1:])) if self.per_frame else self


Layout = tuple[Field, ...]


def agreed_meaning(name: str, variants: Sequence[Field], row_axes: int) -> Meaning:
    """Only what holds for the field in every episode."""

    def agreed(choices: Iterable[str]) -> str:
        return found.pop() if len(found := set(choices)) == 1 else ""

    axes: tuple[Axis, ...] = ()
    if (
        len({(len(field.shape), len(field.axes)) for field in variants}) == 1
        and len(variants[0].axes) <= row_axes
    ):
        first = row_axes - len(variants[0].axes)
        by_position = enumerate(zip(*(field.axes for field in variants), strict=True), first)
        axes = tuple(
            each[0] if len(set(each)) == 1 else Axis(f"{name}_dim{number}") for number, each in by_position
        )
    meanings = [field.meaning for field in variants]
    description = agreed(meaning.description for meaning in meanings)
    if not description and any(meaning.description for meaning in meanings):
        description = "Its meaning differs between episodes; see the conventions in the episode table"
    return Meaning(description, agreed(meaning.units for meaning in meanings), axes)


def layout_to_json(layout: Layout) -> list[dict[str, Any]]:
    stored = ("description", "units", "axes")
    return [
        # Left out where empty, so that a lake without streams stays as earlier releases wrote it.
        {
            key: value
            for key, value in field._asdict().items()
            if value or key not in ("clock", "encoding", "frame")
        }
        | {"meaning": {key: getattr(field.meaning, key) for key in stored}}
        for field in layout
    ]


def layout_from_json(fields: list[dict[str, Any]]) -> Layout:
    def meaning(stored: dict[str, Any]) -> Meaning:
        axes = tuple(Axis(name, None if labels is None else tuple(labels)) for name, labels in stored["axes"])
        return Meaning(stored["description"], stored["units"], axes)

    return tuple(
        Field(**{**field, "shape": tuple(field["shape"]), "meaning": meaning(field["meaning"])})
        for field in fields
    )


def needs_developing(encoding: str) -> bool:
    """Whether pictures that a log encodes so are grey, Bayer or YUV ones of 8 bits, which can become RGB."""
    return bool(re.fullmatch(r"mono8|bayer_(rggb|bggr|gbrg|grbg)8|yuv422(_yuy2)?|uyvy|yuyv", encoding))


def picture_kind(field: Field, named: bool = False) -> str | None:
    """ "rgb" or "depth" if each row of the field is a picture. A user's word is taken for depth."""
    if len(field.shape) == 4 and field.shape[3] in (3, 4) and field.type == "|u1":
        return "rgb"
    flat = len(field.shape) == 3 or (len(field.shape) == 4 and field.shape[3] == 1)
    return (
        "depth" if flat and field.dtype.kind in "fiu" and (named or "depth" in field.path.lower()) else None
    )
