"""An episode's cameras, upright, whether they arrived as arrays or as videos."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabero_lake.sources.fields import Field
from tabero_lake.sources.recorded import Recorded
from tabero_lake.sources.video import VideoReader

_BLOCK_BYTES = 16 * 2**20
_WRIST = ("wrist", "hand")
_FIXED = ("primary", "secondary")
_MAIN = ("agentview", "front", "table")
_TACTILE = ("gsmini", "tactile", "markers")


@dataclass(frozen=True)
class Camera:
    name: str
    kind: str  # "rgb", "depth" or "tactile"
    slot: str | None  # "primary", "secondary" or "wrist"
    height: int
    width: int
    video: str | None
    field: str | None
    upside_down: bool  # as stored; `frames` and `take` return upright pictures
    episode: Recorded

    def frames(self) -> Iterator[np.ndarray]:
        """One picture per step."""
        steps = self.episode.num_frames
        if self.field is None:
            yield from self._decode(range(steps))
            return
        field = self.episode.fields[self.field]
        block = max(1, _BLOCK_BYTES // (math.prod(field.shape[1:]) * field.item_bytes))
        for start in range(0, steps, block):
            yield from self._read(self.field, start, min(steps, start + block))

    def take(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        wanted, order = np.unique(
            np.arange(self.episode.num_frames)[np.asarray(indices)], return_inverse=True
        )
        if self.field is None:
            return np.stack(list(self._decode(wanted.tolist())))[order]
        return np.concatenate([self._read(self.field, index, index + 1) for index in wanted])[order]

    def _decode(self, indices: Sequence[int]) -> Iterator[np.ndarray]:
        with self.episode.open_video(str(self.video)) as file, VideoReader(file) as reader:
            yield from reader.frames(indices)

    def _read(self, name: str, start: int, stop: int) -> np.ndarray:
        # A stream with one row more begins with a reading taken at the reset.
        skip = self.episode.fields[name].shape[0] - self.episode.num_frames
        pictures = self.episode.read(name, start + skip, stop + skip)
        opaque = pictures[..., :3] if pictures.ndim == 4 else pictures
        return np.ascontiguousarray(opaque[:, ::-1] if self.upside_down else opaque)


def picture_kind(field: Field, named: bool = False) -> str | None:
    """ "rgb" or "depth" if each row of the field is a picture. A user's word is taken for depth."""
    if len(field.shape) == 4 and field.shape[3] in (3, 4) and field.type == "|u1":
        return "rgb"
    flat = len(field.shape) == 3 or (len(field.shape) == 4 and field.shape[3] == 1)
    return (
        "depth" if flat and field.dtype.kind in "fiu" and (named or "depth" in field.path.lower()) else None
    )


def cameras_of(episode: Recorded, arrays: Mapping[str, tuple[str, bool]]) -> dict[str, Camera]:
    """`arrays` maps a camera's name to its variable, and whether that is upside down."""
    cameras = []
    for name, (variable, upside_down) in arrays.items():
        field = episode.fields[variable]
        kind = "tactile" if _mentions(name, _TACTILE) else str(picture_kind(field, named=True))
        cameras.append(
            Camera(name, kind, None, field.shape[1], field.shape[2], None, variable, upside_down, episode)
        )
    for name, video in episode.videos.items():
        if video.status == "ok":
            kind = "tactile" if _mentions(name, _TACTILE) else "rgb"
            cameras.append(Camera(name, kind, None, video.height, video.width, name, None, False, episode))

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
    if camera.kind == "tactile":
        return []
    if _mentions(camera.name, _WRIST):
        return ["wrist"]
    return [slot for slot in _FIXED if slot in camera.name.lower()] or list(_FIXED)


def _viewpoint(name: str) -> str:
    return re.sub(r"rgb|depth|colou?r|image|img|[\W_]", "", name.lower())


def _mentions(name: str, words: tuple[str, ...]) -> bool:
    return any(word in name.lower() for word in words)
