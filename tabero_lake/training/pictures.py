"""Camera frames for training: decoded, and brought to one size."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from tabero_lake.episodes import names
from tabero_lake.episodes.cameras import Camera
from tabero_lake.episodes.episode import Episode
from tabero_lake.errors import Unsupported, UsageError, warn
from tabero_lake.physics.pictures import Size, resize_depths, resize_smoothly
from tabero_lake.training.batches import Reader, common_field, spread
from tabero_lake.training.timeline import Timeline

LARGEST_SIDE = 4096


class Fit(NamedTuple):
    """How pictures are brought to a size: stretched, or scaled evenly and centred on black."""

    size: Size | None = None
    letterbox: bool = False

    @classmethod
    def of(cls, image_size: Any, letterbox: bool) -> Fit:
        if image_size is None:
            if letterbox:
                raise UsageError("letterboxing needs an image size")
            return cls()
        sides = tuple(image_size) if isinstance(image_size, tuple | list) else (image_size, image_size)
        if len(sides) != 2 or not all(
            isinstance(side, Integral) and side is not True and 1 <= int(side) <= LARGEST_SIDE
            for side in sides
        ):
            raise UsageError(
                f"an image size is a side, or a height and a width, from 1 to {LARGEST_SIDE}; found {image_size!r:.60}"
            )
        return cls((int(sides[0]), int(sides[1])), bool(letterbox))

    def __call__(self, picture: np.ndarray, depth: bool = False) -> np.ndarray:
        if self.size is None or picture.shape[:2] == self.size:
            return picture
        if not self.letterbox:
            return resize_depths(picture, self.size) if depth else resize_smoothly(picture, self.size)
        # As openpi does it, so that a policy sees the same pixels when it is served.
        ratio = max(side / wanted for side, wanted in zip(picture.shape, self.size, strict=False))
        height, width = (max(1, int(side / ratio)) for side in picture.shape[:2])
        top, left = (self.size[0] - height) // 2, (self.size[1] - width) // 2
        boxed = np.zeros((*self.size, *picture.shape[2:]), picture.dtype)
        boxed[top : top + height, left : left + width] = (
            resize_depths(picture, (height, width))
            if depth
            else Image.fromarray(picture).resize((width, height), Image.Resampling.BILINEAR)
        )
        return boxed


def shows_depth(camera: Camera) -> bool:
    return camera.kind in ("depth", "depth_video")


def is_camera(timeline: Timeline, name: str) -> bool:
    return name.startswith((names.CAMERA, names.VIDEO)) and name not in timeline.episode(0).fields


def camera_of(episode: Episode, name: str) -> Camera:
    if camera := episode.camera(name):
        return camera
    video = name.removeprefix(names.CAMERA).removeprefix(names.VIDEO)
    cure = "where=\"video_status = 'ok'\"" if video in episode.videos else "where= to leave it out"
    raise Unsupported(f"{episode.label} has no usable {name}; pass {cure}")


class Pictures(Reader):
    """One camera, decoded from its video or its array."""

    def __init__(self, timeline: Timeline, name: str, fit: Fit) -> None:
        self._timeline, self._name, self._fit = timeline, name, fit
        if not any(episode.camera(name) for episode in timeline):
            timeline.episode(0).read(name)  # says what there is instead
        fields, doubts = {}, set()
        for place, episode in enumerate(timeline):
            camera = camera_of(episode, name)
            self.is_depth = shows_depth(camera)
            doubts.add(camera.binding.doubt)
            field = episode.describe(name)
            fields[place] = field._replace(shape=(-1, *(fit.size or field.shape[1:3]), *field.shape[3:]))
        for doubt in sorted(doubts - {""})[:1]:
            warn(doubt)
        if self.is_depth and len({field.dtype.kind == "f" for field in fields.values()}) > 1:
            raise Unsupported(
                f"{name} holds whole numbers and fractions, whose units differ; select one with where="
            )
        try:
            self.field = common_field(timeline, name, fields, strict=True)
        except Unsupported as error:
            raise Unsupported(f"{error}, or give samples an image_size") from None

    def read(self, places: np.ndarray, frames: np.ndarray) -> np.ndarray:
        rows = self._empty(len(places))

        def fill(chosen: Sequence[tuple[int, Camera]]) -> None:
            for place, camera in chosen:
                targets = np.flatnonzero(places == place)
                wanted = np.unique(frames[targets])
                for frame, picture in zip(wanted, camera.take(wanted), strict=True):
                    rows[targets[frames[targets] == frame]] = self._fit(picture, self.is_depth)

        episodes = {place: self._timeline.episode(place) for place in np.unique(places).tolist()}
        spread(fill, [(place, camera_of(each, self._name)) for place, each in episodes.items()], rows.nbytes)
        return rows
