"""An episode's cameras, upright, whether they arrived as arrays or as videos."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tabero_lake.errors import Unsupported
from tabero_lake.model.bindings import CAMERA, Binding, Traits
from tabero_lake.model.fields import Field, picture_kind

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.selection import Selection
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.model.videos import Video

AnySelection = TypeVar("AnySelection", bound="Selection")
CUT_TO_VIDEOS = "cut"  # the video_status of an episode that ends with its shortest video
_BLOCK_BYTES = 16 * 2**20
_MOST_PIXELS = 2**26
_LEAST_SIDE = 16  # of a field that is suspected of holding pictures
_WRIST = ("wrist", "hand")
_FIXED = ("primary", "secondary")
_MAIN = ("agentview", "front", "table")
_TACTILE = ("gsmini", "tactile", "markers")


@dataclass(frozen=True)
class Camera:
    name: str
    kind: str  # "rgb", "depth", "tactile", or "depth_video", which is neither colour nor metric
    slot: str | None  # "primary", "secondary" or "wrist"
    video: str | None
    field: str | None
    binding: Binding  # how it is stored; `frames` and `take` return upright pictures, RGB ones as uint8
    episode: Episode  # the whole one
    rows: np.ndarray | None = None  # the recorded frames that are in view; None for all

    @property
    def upside_down(self) -> bool:
        return self.binding.form == "upside_down"

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one picture."""
        return self._form[0]

    @property
    def dtype(self) -> np.dtype:
        return self._form[1]

    @property
    def height(self) -> int:
        return self.shape[0]

    @property
    def width(self) -> int:
        return self.shape[1]

    def frames(self) -> Iterator[np.ndarray]:
        """One picture per step."""
        return self._pictures(self._recorded)

    def take(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        wanted, order = np.unique(self._recorded[np.asarray(indices, int)], return_inverse=True)
        pictures = np.empty((len(wanted), *self.shape), self.dtype)
        for target, picture in zip(pictures, self._pictures(wanted), strict=True):
            target[...] = picture
        return pictures if np.array_equal(order, np.arange(len(wanted))) else pictures[order]

    @cached_property
    def _form(self) -> tuple[tuple[int, ...], np.dtype]:
        if self.field is None:
            video = self.episode.videos[str(self.video)]
            return video.shape, video.dtype
        field = self.episode.fields[self.field]
        if self.binding.storage.startswith("encoded"):
            first = self._converted(self._decoded(self.episode.read(self.field, 0, 1)[0], 0)[None])
        else:
            first = self._converted(np.empty((0, *field.shape[1:]), field.dtype))
        return first.shape[1:], first.dtype

    @property
    def _recorded(self) -> np.ndarray:
        return np.arange(self.episode.num_frames) if self.rows is None else self.rows

    def _pictures(self, frames: np.ndarray) -> Iterator[np.ndarray]:
        """`frames` are recorded ones, ascending."""
        if self.field is None:
            yield from self.episode.stored.video_frames(str(self.video), frames.tolist())
            return
        block = max(1, _BLOCK_BYTES // (math.prod(self.shape) * self.dtype.itemsize))
        rows = frames + (self.binding.timing == "extra_first")
        for run in np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1):
            for start in run[::block].tolist():
                stored = self.episode.read(self.field, start, min(int(run[-1]) + 1, start + block))
                if not self.binding.storage.startswith("encoded"):
                    yield from self._converted(stored)
                    continue
                for row, encoded in enumerate(stored, start):
                    (picture,) = self._converted(self._decoded(encoded, row)[None])
                    if picture.shape != self.shape:
                        raise self._fault(row, f"is {picture.shape}, but the first is {self.shape}")
                    yield picture

    def _converted(self, pictures: np.ndarray) -> np.ndarray:
        if self.binding.storage == "channels_first":
            pictures = np.moveaxis(pictures, 1, -1)
        if pictures.ndim == 4:
            pictures = pictures[..., 2::-1] if self.binding.colours == "bgr" else pictures[..., :3]
        if self.binding.unit:
            levels = np.nan_to_num(pictures.astype(np.float32)) * (255 if self.binding.unit == "0..1" else 1)
            pictures = np.clip(np.round(levels), 0, 255).astype(np.uint8)
        return np.ascontiguousarray(pictures[:, ::-1] if self.upside_down else pictures)

    def _decoded(self, encoded: Any, row: int) -> np.ndarray:
        from PIL import Image

        try:
            with Image.open(io.BytesIO(bytes(encoded)), formats=("JPEG", "PNG")) as image:
                if image.width * image.height > _MOST_PIXELS:
                    raise self._fault(row, f"is past the limit of {_MOST_PIXELS:,} pixels")
                if self.binding.storage == "encoded_float32":
                    return np.asarray(image.convert("RGBA")).view("<f4")
                if self.kind == "depth":
                    return np.atleast_3d(np.asarray(image, np.uint16 if image.mode[0] == "I" else None))
                return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        except (OSError, TypeError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise self._fault(row, "is not a whole JPEG or PNG") from None

    def _fault(self, row: int, problem: str) -> Unsupported:
        return Unsupported(f"{self.episode.label}: the picture in row {row} of {self.field} {problem}")


def usable_videos(episode: Episode) -> dict[str, Video]:
    """Those with a picture for each frame in view."""
    fit = ("ok", "wrong_length") if episode.row["video_status"] == CUT_TO_VIDEOS else ("ok",)
    return {name: video for name, video in episode.videos.items() if video.status in fit}


def cut_to_videos(selection: AnySelection) -> AnySelection:
    """End each episode with its shortest video, taking videos and steps to start together."""
    import pandas as pd

    status, stops = selection.table["video_status"].to_numpy(object, copy=True), []
    for position, episode in enumerate(selection):
        lengths = [video.frames for video in episode.videos.values() if video.status == "wrong_length"]
        stops.append(int(np.searchsorted(episode.recorded_frames, min(lengths, default=math.inf))))
        if lengths:
            status[position] = CUT_TO_VIDEOS
    if stops != selection.table["num_frames"].tolist():
        selection = selection.stretches(range(len(stops)), [0] * len(stops), stops)
    return selection.with_columns({"video_status": pd.array(status, "string")})


def video_camera(episode: Episode, name: str, rows: np.ndarray | None = None) -> Camera:
    video, kind = episode.videos[name], "tactile" if _mentions(name, _TACTILE) else "rgb"
    if video.kind == "depth" or name.endswith("_depth"):
        kind = "depth" if video.quantisation else "depth_video"
    return Camera(
        re.sub(r"^observation\.(images\.)?", "", name), kind, None, name, None, Binding(name), episode, rows
    )


def array_camera(
    episode: Episode, name: str, variable: str, binding: Binding, traits: Traits
) -> Camera | str:
    """The camera, or why the field is none."""
    field = episode.fields[variable]
    extra_rows = field.shape[0] - episode.num_frames if field.shape else None
    binding = replace(binding, storage=binding.storage or _storage(field))
    kind = _kind(field, binding)
    if not kind or extra_rows not in (0, 1):
        return f"{variable} {field.shape} is not a picture per frame"
    if kind == "rgb" and field.type != "|u1" and binding.storage != "encoded" and not binding.unit:
        return f"{variable} holds {field.dtype}, so say whether it runs over 0..1 or 0..255"
    timing = (binding.timing or traits.extra_row) if extra_rows else ""
    if extra_rows and not timing:
        doubt = (
            f"{variable} has one row more than steps, and its last is left out; add extra_first or extra_last"
        )
        binding = replace(binding, doubt=f"{doubt} to the camera's convention to settle which")
    kind = "tactile" if _mentions(name, _TACTILE) else kind
    return Camera(name, kind, None, None, variable, replace(binding, timing=timing), episode)


def camera_warnings(episode: Episode, signals: Signals) -> list[str]:
    """What is in doubt about its cameras, and the fields that look like pictures but are no camera."""
    cameras = signals.cameras.values()
    warnings = [camera.binding.doubt for camera in cameras if camera.binding.doubt]
    warnings += [
        f"{name} is not exported: {reason}"
        for name, reason in signals.bindings.items()
        if name.startswith(CAMERA) and isinstance(reason, str)
    ]
    whole, taken = episode.whole, {camera.field for camera in cameras}
    for variable, field in whole.fields.items():
        sides = sorted(field.shape[1:])
        if len(sides) != 3 or sides[0] not in (1, 3, 4) or sides[1] < _LEAST_SIDE:
            continue
        extra_rows = field.shape[0] - whole.num_frames
        if variable in taken or field.path.startswith("next_obs/") or extra_rows not in (0, 1):
            continue
        ranged = field.type != "|u1" and sides[0] > 1
        words = ["upright", _storage(field), "0..1" * ranged, "extra_last" * extra_rows]
        choices = ["0..255"] * ranged + ["extra_first"] * extra_rows
        name = re.sub(r"\W", "_", field.path.rsplit("/", 1)[-1])
        warnings.append(
            f"{variable} ({field.dtype}, {' x '.join(map(str, field.shape[1:]))}) is not exported as a camera; "
            f"name it with `tabero-lake signals {episode.collection} --set "
            f"{CAMERA}{name}={variable}:{','.join(filter(None, words))}`"
            + (f", or with {' or '.join(choices)}" if choices else "")
        )
    return warnings


def _storage(field: Field) -> str:
    """What the shape leaves no doubt of, once the field is known to hold pictures."""
    if (len(field.shape) == 2 and field.type == "|u1") or (
        len(field.shape) == 1 and field.dtype.kind in "OSV"
    ):
        return "encoded"
    first = len(field.shape) == 4 and field.shape[1] in (1, 3, 4) and field.shape[3] not in (1, 3, 4)
    return "channels_first" if first else ""


def _kind(field: Field, binding: Binding) -> str | None:
    if binding.storage.startswith("encoded"):
        depth = binding.colours == "depth" or binding.storage == "encoded_float32"
        return ("depth" if depth else "rgb") if _storage(field) == "encoded" else None
    if binding.storage == "channels_first":
        field = field._replace(shape=(*field.shape[:1], *field.shape[2:], *field.shape[1:2]))
    if len(field.shape) == 4 and field.shape[3] in (3, 4) and field.dtype.kind in "fiu":
        return "rgb"
    return picture_kind(field, named=True)


def cameras_of(episode: Episode, arrays: Sequence[Camera]) -> dict[str, Camera]:
    cameras = [*arrays, *(video_camera(episode, name) for name in usable_videos(episode))]
    # A name that spells out its slot comes first, then one that suggests the main view.
    cameras.sort(
        key=lambda camera: (
            not _mentions(camera.name, _FIXED),
            not _mentions(camera.name, _MAIN),
            camera.name,
        )
    )
    slotted: dict[str, Camera] = {}
    for camera in cameras:
        taken = [other.slot for other in slotted.values() if other.kind == camera.kind]
        free = [slot for slot in _fitting_slots(camera) if slot not in taken]
        slotted[camera.name] = replace(camera, slot=free[0] if free else None)
    # A depth picture belongs with the colour picture of the same camera.
    colour = {_viewpoint(camera.name): camera.slot for camera in slotted.values() if camera.kind == "rgb"}
    depths = [camera for camera in slotted.values() if camera.kind == "depth"]
    if all(_viewpoint(camera.name) in colour for camera in depths):
        slotted |= {camera.name: replace(camera, slot=colour[_viewpoint(camera.name)]) for camera in depths}
    return slotted


def _fitting_slots(camera: Camera) -> list[str]:
    if camera.kind in ("tactile", "depth_video"):
        return []
    if _mentions(camera.name, _WRIST):
        return ["wrist"]
    return [slot for slot in _FIXED if slot in camera.name.lower()] or list(_FIXED)


def _viewpoint(name: str) -> str:
    return re.sub(r"rgb|depth|colou?r|image|img|[\W_]", "", name.lower())


def _mentions(name: str, words: tuple[str, ...]) -> bool:
    return any(word in name.lower() for word in words)
