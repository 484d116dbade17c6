"""An episode's cameras, upright, whether they arrived as arrays or as videos."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.model.fields import picture_kind

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode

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
    episode: Episode  # the whole one
    rows: np.ndarray | None = None  # the recorded frames that are in view; None for all

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one picture."""
        channels = self.episode.fields[self.field].shape[3:] if self.field else (3,)
        return (self.height, self.width, *(min(3, count) for count in channels))

    @property
    def dtype(self) -> np.dtype:
        return self.episode.fields[self.field].dtype if self.field else np.dtype("uint8")

    def frames(self) -> Iterator[np.ndarray]:
        """One picture per step."""
        return self._pictures(self._recorded)

    def take(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        wanted, order = np.unique(self._recorded[np.asarray(indices, int)], return_inverse=True)
        pictures = np.empty((len(wanted), *self.shape), self.dtype)
        for target, picture in zip(pictures, self._pictures(wanted), strict=True):
            target[...] = picture
        return pictures if np.array_equal(order, np.arange(len(wanted))) else pictures[order]

    @property
    def _recorded(self) -> np.ndarray:
        return np.arange(self.episode.num_frames) if self.rows is None else self.rows

    def _pictures(self, frames: np.ndarray) -> Iterator[np.ndarray]:
        """`frames` are recorded ones, ascending."""
        if self.field is None:
            yield from self.episode.stored.video_frames(str(self.video), frames.tolist())
            return
        block = max(1, _BLOCK_BYTES // (math.prod(self.shape) * self.dtype.itemsize))
        for run in np.split(frames, np.flatnonzero(np.diff(frames) != 1) + 1):
            for start in run[::block].tolist():
                yield from self._read(self.field, start, min(int(run[-1]) + 1, start + block))

    def _read(self, name: str, start: int, stop: int) -> np.ndarray:
        # A stream with one row more begins with a reading taken at the reset.
        skip = self.episode.fields[name].shape[0] - self.episode.num_frames
        pictures = self.episode.read(name, start + skip, stop + skip)
        opaque = pictures[..., :3] if pictures.ndim == 4 else pictures
        return np.ascontiguousarray(opaque[:, ::-1] if self.upside_down else opaque)


def video_camera(episode: Episode, name: str, rows: np.ndarray | None = None) -> Camera:
    video, kind = episode.videos[name], "tactile" if _mentions(name, _TACTILE) else "rgb"
    return Camera(name, kind, None, video.height, video.width, name, None, False, episode, rows)


def cameras_of(episode: Episode, arrays: Mapping[str, tuple[str, bool]]) -> dict[str, Camera]:
    """`arrays` maps a camera's name to its variable, and whether that is upside down."""
    cameras = []
    for name, (variable, upside_down) in arrays.items():
        field = episode.fields[variable]
        kind = "tactile" if _mentions(name, _TACTILE) else str(picture_kind(field, named=True))
        cameras.append(
            Camera(name, kind, None, field.shape[1], field.shape[2], None, variable, upside_down, episode)
        )
    cameras += [video_camera(episode, name) for name, video in episode.videos.items() if video.status == "ok"]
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
