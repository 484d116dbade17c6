"""An episode's cameras, whether they arrived as arrays or as videos, and how their pictures become upright RGB."""

from __future__ import annotations

import io
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tabero_lake.errors import MissingSignal
from tabero_lake.model.bindings import CAMERA, SIGNAL, VIDEO, Binding
from tabero_lake.model.clocks import SECOND, Clock
from tabero_lake.model.corrections import video_name
from tabero_lake.model.fields import VIDEO_CODECS, Field, needs_developing, picture_kind
from tabero_lake.recipes.bound import Bound
from tabero_lake.recipes.recipe import BadRows
from tabero_lake.recipes.sourcing import clock_of, lag_of, resolving

MOST_PIXELS = 2**26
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
    field: str | None  # or a derived array
    binding: Binding  # how it is stored, with its lag in frames, or for a stream perhaps in seconds
    clock: Clock | None

    @property
    def timing(self) -> dict[str, Any]:
        """As its recipe has it."""
        return {
            "lag": self.binding.lag,
            "clock": self.clock,
            "delay": round(self.binding.lag_seconds * SECOND),
        }

    @property
    def upside_down(self) -> bool:
        return self.binding.form == "upside_down"

    def decoded(self, encoded: bytes, keeps_grey: bool = False) -> np.ndarray:
        """One JPEG or PNG, before it is `converted`."""
        from PIL import Image

        try:
            formats = ("JPEG", "PNG", "TIFF") if self.kind == "depth" else ("JPEG", "PNG")
            with Image.open(io.BytesIO(encoded), formats=formats) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise BadRows(f"is past the limit of {MOST_PIXELS:,} pixels")
                if self.binding.storage == "encoded_float32":
                    return np.asarray(image.convert("RGBA")).view("<f4")
                if self.kind == "depth":
                    return np.atleast_3d(np.asarray(image, np.uint16 if "I;16" in image.mode else None))
                if image.mode[0] == "I":
                    cure = f"--set camera.{self.name}={self.field}:{self.binding.form},encoded,depth"
                    raise BadRows(
                        f"has 16 bits, which no colour holds; use `tabero-lake signals NAME {cure}`"
                    )
                as_it_is = image.mode == "RGB" or (keeps_grey and image.mode == "L")
                return np.asarray(image if as_it_is else image.convert("RGB"))
        except (OSError, TypeError, ValueError, SyntaxError, Image.DecompressionBombError):
            raise BadRows("is not a whole JPEG or PNG") from None

    def converted(self, pictures: np.ndarray) -> np.ndarray:
        """Upright, with channels last, and colours as uint8 RGB."""
        if self.binding.storage == "channels_first":
            pictures = np.moveaxis(pictures, 1, -1)
        if pictures.ndim == 4:
            pictures = pictures[..., 2::-1] if self.binding.colours == "bgr" else pictures[..., :3]
        if self.binding.unit:
            levels = np.nan_to_num(pictures.astype(np.float32)) * (255 if self.binding.unit == "0..1" else 1)
            pictures = np.clip(np.round(levels), 0, 255).astype(np.uint8)
        return np.ascontiguousarray(pictures[:, ::-1] if self.upside_down else pictures)


def cameras_of(bound: Bound) -> dict[str, Camera]:
    """By name, each with its slot. A video that a user has named is that camera, and no other."""
    said = [signal.removeprefix(CAMERA) for signal in bound.kind.bindings if signal.startswith(CAMERA)]
    cameras: list[Camera] = []
    for name in said:
        # One that cannot be read says why when it is asked for, and must not hide the others.
        with suppress(MissingSignal):
            cameras += filter(None, [_bound_camera(bound, name)])
    named = {camera.name for camera in cameras if CAMERA + camera.name in bound.kind.named}
    taken = {camera.video for camera in cameras if camera.binding.field.startswith(VIDEO)}
    videos = (video_camera(bound, suffix) for suffix in bound.kind.usable_videos if suffix not in taken)
    cameras += [camera for camera in videos if camera.name not in named]
    # A name that spells out its slot comes first, then one that suggests the main view.
    cameras.sort(key=lambda one: (not _mentions(one.name, _FIXED), not _mentions(one.name, _MAIN), one.name))
    slotted: dict[str, Camera] = {}
    for camera in cameras:
        used = [other.slot for other in slotted.values() if other.kind == camera.kind]
        free = [slot for slot in _fitting_slots(camera) if slot not in used]
        slotted[camera.name] = replace(camera, slot=free[0] if free else None)
    # A depth picture belongs with the colour picture of the same camera.
    colour = {_viewpoint(camera.name): camera.slot for camera in slotted.values() if camera.kind == "rgb"}
    depths = [camera for camera in slotted.values() if camera.kind == "depth"]
    if all(_viewpoint(camera.name) in colour for camera in depths):
        slotted |= {camera.name: replace(camera, slot=colour[_viewpoint(camera.name)]) for camera in depths}
    return slotted


def camera_named(bound: Bound, name: str) -> Camera | None:
    """One camera without its slot, which relies on no other camera's binding."""
    camera, kind = _bound_camera(bound, name), bound.kind
    if CAMERA + name in kind.named and camera:
        return camera
    sources = {
        each.field
        for key, each in kind.bindings.items()
        if key.startswith(CAMERA) and isinstance(each, Binding)
    }
    videos = [one for one in kind.usable_videos if video_name(one) == name and VIDEO + one not in sources]
    return video_camera(bound, videos[-1]) if videos else camera


def video_camera(bound: Bound, suffix: str) -> Camera:
    video, kind = bound.kind.videos[suffix], "tactile" if _mentions(suffix, _TACTILE) else "rgb"
    if video.kind == "depth" or suffix.endswith("_depth"):
        kind = "depth" if video.quantisation else "depth_video"
    return Camera(video_name(suffix), kind, None, suffix, None, Binding(suffix), None)


def storage_of(field: Field) -> str:
    """What the shape leaves no doubt of, once the field is known to hold pictures."""
    if (len(field.shape) == 2 and field.type == "|u1") or (
        len(field.shape) == 1 and field.dtype.kind in "OSV"
    ):
        return "encoded"
    first = len(field.shape) == 4 and field.shape[1] in (1, 3, 4) and field.shape[3] not in (1, 3, 4)
    return "channels_first" if first else ""


def _bound_camera(bound: Bound, name: str) -> Camera | None:
    if not (binding := bound.bound(CAMERA + name)):
        return None
    source = bound.name_of(binding.field)
    field = bound.kind.fields.get(source) or bound.kind.derived.get(source, (None,))[0]
    video = bound.kind.videos.get(suffix := source.removeprefix(VIDEO))
    rows = field.shape[0] if field and field.shape else video.frames if video else None
    clock = None if rows is None else clock_of(bound, CAMERA + name, binding, source, rows)
    in_frames = partial(_in_frames, bound, name, binding)
    if field or video:
        binding = in_frames(clock)
    if field:
        return _array_camera(bound, name, source, field, binding, clock)
    if video:
        usable = suffix in bound.kind.usable_videos or (clock and video.status == "wrong_length")
        return (
            replace(video_camera(bound, suffix), name=name, binding=binding, clock=clock) if usable else None
        )
    with resolving(bound, SIGNAL + CAMERA + name):
        other = source.startswith(SIGNAL + CAMERA) and camera_named(
            bound, source.removeprefix(SIGNAL + CAMERA)
        )
    if not other or binding.storage or binding.unit:
        bound.recipe(source)  # says why, if there is no such name
        raise bound.missing(f"{CAMERA}NAME", f"{binding} is not a picture per frame")
    binding, theirs = in_frames(other.clock), other.binding
    form = "upside_down" if (binding.form == "upside_down") != other.upside_down else "upright"
    colours = (
        "bgr"
        if (binding.colours == "bgr") != (theirs.colours == "bgr")
        else theirs.colours.replace("bgr", "")
    )
    both = replace(theirs, field=source, form=form, colours=colours, lag=binding.lag + theirs.lag)
    return replace(
        other, name=name, binding=replace(both, lag_seconds=binding.lag_seconds + theirs.lag_seconds)
    )


def _in_frames(bound: Bound, name: str, binding: Binding, clock: Clock | None) -> Binding:
    return binding if clock else replace(binding, lag=lag_of(bound, CAMERA + name, binding), lag_seconds=0)


def _array_camera(
    bound: Bound, name: str, source: str, field: Field, binding: Binding, clock: Clock | None
) -> Camera:
    extra = source in bound.kind.extra and not clock
    binding = replace(binding, storage=binding.storage or storage_of(field))
    kind = _kind(field, binding)
    if not kind or not (field.per_frame or extra or clock):
        shape = field.with_frames(bound.frames).shape
        raise bound.missing(f"{CAMERA}NAME", f"{source} {shape} is not a picture per frame")
    if kind == "rgb" and field.type != "|u1" and binding.storage != "encoded" and not binding.unit:
        raise bound.missing(
            f"{CAMERA}NAME", f"{source} holds {field.dtype}, so say whether it runs over 0..1 or 0..255"
        )
    timing = (binding.timing or bound.traits.extra_row) if extra else ""
    if extra and not timing:
        option = bound.option(CAMERA + name, "extra_last")
        raise MissingSignal(
            f"{bound.label}: {source} has one row more than steps. If its last picture follows the last action, say "
            f"{option}; if its first is of the reset, say extra_first"
        )
    kind = "tactile" if _mentions(name, _TACTILE) else kind
    # An export may copy what is "encoded" as it is, but a packet is no picture on its own.
    storage = "encoded_video" if field.encoding in VIDEO_CODECS else binding.storage
    return Camera(name, kind, None, None, source, replace(binding, timing=timing, storage=storage), clock)


def _kind(field: Field, binding: Binding) -> str | None:
    if binding.storage.startswith("encoded"):
        depth = binding.colours == "depth" or binding.storage == "encoded_float32"
        depth |= "compressedDepth" in field.encoding
        return ("depth" if depth else "rgb") if storage_of(field) == "encoded" else None
    if needs_developing(field.encoding) and binding.colours != "depth":
        return "rgb"
    if binding.storage == "channels_first":
        field = field._replace(shape=(*field.shape[:1], *field.shape[2:], *field.shape[1:2]))
    if len(field.shape) == 4 and field.shape[3] in (3, 4) and field.dtype.kind in "fiu":
        return "rgb"
    return picture_kind(field, named=True)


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
