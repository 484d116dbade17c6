"""Camera frames as an export shows them: upright, at its size, in its rows."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from tabero_lake.episodes.cameras import camera_warnings, usable_videos
from tabero_lake.episodes.columns import Feature
from tabero_lake.episodes.names import VIDEO
from tabero_lake.errors import Unsupported, unknown_name
from tabero_lake.physics.pictures import Size, encode, resize_depths, resize_smoothly

if TYPE_CHECKING:
    from tabero_lake.episodes.cameras import Camera
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.export.clips import Pictures

# The JPEGs are as TFDS itself encodes them.
_ENCODINGS = {"jpeg": {"quality": 95}, "png": {"compress_level": 1}}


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
            whole = self.camera.dtype.kind != "f"
            return Feature(
                "depth", (*size, 1), "float32", f"depth, recorded as {'integers' if whole else 'floats'}"
            )
        return Feature("rgb", (*size, 3), "uint8")

    @property
    def is_resized(self) -> bool:
        return self.size not in (None, (self.camera.height, self.camera.width))

    @property
    def is_as_stored(self) -> bool:
        """Whether it shows every stored picture, and changes none."""
        whole = self.camera.episode
        complete = len(self.rows) == (
            whole.videos[self.camera.video].frames if self.camera.video else whole.num_frames
        )
        return complete and not self._changes_pictures

    @property
    def _changes_pictures(self) -> bool:
        return self.is_resized or self.mirrored or self.camera.upside_down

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

    def stored(self) -> Iterator[bytes] | None:
        """The JPEGs or PNGs in which its frames are kept, if it shows them unchanged."""
        camera = self.camera
        plain = (
            camera.binding.storage == "encoded" and camera.binding.colours != "bgr" and camera.kind != "depth"
        )
        if not plain or self._changes_pictures or camera.binding.timing or not camera.field:
            return None
        recorded = self.rows if camera.rows is None else camera.rows[self.rows]
        return map(bytes, camera.episode.read(camera.field)[recorded])

    def _shown(self, frame: np.ndarray) -> np.ndarray:
        height, width, _ = self.feature.shape
        if self.mirrored:
            frame = frame[:, ::-1]
        if self.camera.kind == "depth":
            return resize_depths(frame, (height, width)).astype(np.float32).reshape(height, width, 1)
        frame = np.ascontiguousarray(frame)
        return self.resize(frame, (height, width)) if self.is_resized else frame


def stored_format(pictures: Pictures) -> str | None:
    """ "jpeg" or "png", if the pictures can be taken as they are kept."""
    stored = pictures.stored() if isinstance(pictures, View) else None
    return _format_of(next(stored)) if stored else None


def encoded(pictures: Pictures, frames: Iterable[np.ndarray], form: str) -> Iterator[bytes]:
    """A picture that is kept in this form is not encoded again. Decoding its frame still shows that it is whole."""
    stored = pictures.stored() if isinstance(pictures, View) else None
    for frame, kept in zip(frames, stored or repeat(b""), strict=False):
        yield kept if kept and _format_of(kept) == form else encode(frame, form, **_ENCODINGS[form])


def _format_of(picture: bytes) -> str | None:
    with Image.open(io.BytesIO(picture), formats=("JPEG", "PNG")) as image:
        return str(image.format).lower() if image.mode == "RGB" else None


def camera_named(episode: Episode, name: str) -> Camera:
    cameras = episode.signals.cameras
    if name in cameras:
        return cameras[name]
    if name in episode.videos:
        raise Unsupported(f"video {name} cannot be used, {_fault(episode, name)}")
    raise Unsupported(unknown_name("camera", name, cameras))


def unusable_pictures(episode: Episode, signals: Signals, include: Sequence[str]) -> list[str]:
    """What is unusable in every episode causes no disagreement, and would vanish unnoticed."""
    usable = usable_videos(episode)
    return [
        *(
            f"video {name} is left out, {_fault(episode, name)}"
            for name in episode.videos
            if name not in usable
        ),
        *(
            f"video {camera.name} is left out, as it shows depth in no known unit; "
            f"--include {VIDEO}{camera.video} adds it"
            for camera in signals.cameras.values()
            if camera.kind == "depth_video" and not any(one.endswith(f".{camera.name}") for one in include)
        ),
        *camera_warnings(episode, signals),
    ]


def _fault(episode: Episode, name: str) -> str:
    status = episode.videos[name].status
    cure = "cut the episode to the common length with --cut-to-videos, or " * (status == "wrong_length")
    return f"as its status is {status}; {cure}select with --where \"video_status = 'ok'\""


def convention_of(views: dict[str, View]) -> dict[str, str]:
    return {key: view.convention for key, view in views.items()}
