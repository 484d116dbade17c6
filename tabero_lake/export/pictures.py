"""Camera frames as an export shows them: upright, at its size, in its rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.episodes.columns import Feature
from tabero_lake.errors import Unsupported, unknown_name
from tabero_lake.physics.pictures import Size, resize_smoothly

if TYPE_CHECKING:
    from tabero_lake.episodes.cameras import Camera
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals

_SMALLEST_SIDE = 16


@dataclass(frozen=True)
class View:
    """The frames of one camera."""

    camera: Camera
    rows: np.ndarray
    size: Size | None = None
    mirrored: bool = False
    resize: Callable[[np.ndarray, Size], np.ndarray] = resize_smoothly

    @property
    def feature(self) -> Feature:
        size = self.size or (self.camera.height, self.camera.width)
        if self.camera.kind == "depth":
            # Whole numbers are usually millimetres and fractions metres, so the two must not be mixed.
            whole = self.camera.episode.fields[str(self.camera.field)].dtype.kind != "f"
            return Feature(
                "depth", (*size, 1), "float32", f"depth, recorded as {'integers' if whole else 'floats'}"
            )
        return Feature("rgb", (*size, 3), "uint8")

    @property
    def is_resized(self) -> bool:
        return self.size not in (None, (self.camera.height, self.camera.width))

    @property
    def convention(self) -> str:
        turn = {
            (False, False): "upright as recorded",
            (True, False): "flipped vertically, to be upright",
            (True, True): "turned by 180 degrees",
            (False, True): "mirrored, as an upside-down recording is once turned by 180 degrees",
        }[self.camera.upside_down, self.mirrored]
        resized = f", resized from {self.camera.height} x {self.camera.width}" if self.is_resized else ""
        return f"camera {self.camera.name}, {turn}{resized}"

    def frames(self) -> Iterator[np.ndarray]:
        wanted = set(self.rows.tolist())
        return (self._shown(frame) for row, frame in enumerate(self.camera.frames()) if row in wanted)

    def _shown(self, frame: np.ndarray) -> np.ndarray:
        height, width, _ = self.feature.shape
        if self.mirrored:
            frame = frame[:, ::-1]
        if self.camera.kind == "depth":
            # Blending depths would invent surfaces between near and far objects.
            rows = (2 * np.arange(height) + 1) * frame.shape[0] // (2 * height)
            columns = (2 * np.arange(width) + 1) * frame.shape[1] // (2 * width)
            return frame[rows[:, None], columns].astype(np.float32).reshape(height, width, 1)
        frame = np.ascontiguousarray(frame)
        return self.resize(frame, (height, width)) if self.is_resized else frame


def camera_named(episode: Episode, name: str) -> Camera:
    cameras = episode.signals.cameras
    if name in cameras:
        return cameras[name]
    if name in episode.videos:
        raise Unsupported(
            f"video {name} cannot be used, as its status is {episode.videos[name].status}; "
            "select with --where \"video_status = 'ok'\""
        )
    raise Unsupported(unknown_name("camera", name, cameras))


def unusable_pictures(episode: Episode, signals: Signals) -> list[str]:
    """What is unusable in every episode causes no disagreement, and would vanish unnoticed."""
    cameras = {camera.field for camera in signals.cameras.values()}
    return [
        f"video {name} is left out, as its status is {video.status}"
        for name, video in episode.videos.items()
        if video.status != "ok"
    ] + [
        f"{name} ({field.dtype}, {field.shape[1:]}) is not exported as a camera, which is uint8 "
        "(height, width, 3); --include adds it as numbers"
        for name, field in episode.fields.items()
        if field.per_frame
        and name not in cameras
        and not name.startswith("next_obs.")
        and _looks_like_a_picture(field.shape[1:])
    ]


def _looks_like_a_picture(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and min(shape) in (1, 3, 4) and sorted(shape)[1] >= _SMALLEST_SIDE


def convention_of(views: dict[str, View]) -> dict[str, str]:
    return {key: view.convention for key, view in views.items()}
