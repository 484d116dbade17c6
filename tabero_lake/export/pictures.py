"""Camera frames as an export shows them: upright, at its size, in its rows."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import repeat

import numpy as np
from PIL import Image

from tabero_lake.episodes.columns import Feature
from tabero_lake.episodes.footage import Footage
from tabero_lake.episodes.signals import Signals
from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported, unknown_name
from tabero_lake.export.clips import Pictures
from tabero_lake.model.bindings import CAMERA, VIDEO
from tabero_lake.physics.pictures import encode
from tabero_lake.recipes.cameras import storage_of
from tabero_lake.recipes.pictures import Fit

_LEAST_SIDE = 16  # of a field that is suspected of holding pictures
# The JPEGs are as TFDS itself encodes them.
_ENCODINGS = {"jpeg": {"quality": 95}, "png": {"compress_level": 1}}


@dataclass(frozen=True)
class Shot:
    """The frames of one camera."""

    camera: Footage
    rows: np.ndarray
    fit: Fit
    mirrored: bool = False

    @property
    def feature(self) -> Feature:
        size = self.fit.size or (self.camera.height, self.camera.width)
        if self.camera.kind == "depth":
            # Whole numbers are usually millimetres and fractions metres, so the two must not be mixed.
            whole = self.camera.dtype.kind != "f"
            return Feature(
                "depth", (*size, 1), "float32", f"depth, recorded as {'integers' if whole else 'floats'}"
            )
        return Feature("rgb", (*size, 3), "uint8")

    @property
    def cameras(self) -> list[Footage]:
        return [self.camera]

    @property
    def is_resized(self) -> bool:
        return self.fit.size not in (None, (self.camera.height, self.camera.width))

    @property
    def is_as_stored(self) -> bool:
        """Whether it shows every stored picture, and changes none."""
        return len(self.rows) == self.camera.length and not (
            self._changes_pictures or self.camera.binding.lag
        )

    @property
    def _changes_pictures(self) -> bool:
        return (
            self.is_resized
            or self.mirrored
            or self.camera.upside_down
            or self.camera.binding.colours == "bgr"
        )

    @property
    def convention(self) -> str:
        turn = {
            (False, False): "upright as recorded",
            (True, False): "flipped vertically, to be upright",
            (True, True): "turned by 180 degrees",
            (False, True): "mirrored, as an upside-down recording is once turned by 180 degrees",
        }[self.camera.upside_down, self.mirrored]
        resized = f", resized from {self.camera.height} x {self.camera.width}" if self.is_resized else ""
        lag = f", with a lag of {self.camera.binding.lag} frames" * bool(self.camera.binding.lag)
        return f"camera {self.camera.name}, {turn}{resized}{lag}"

    def frames(self) -> Iterator[np.ndarray]:
        return map(self._shown, replace(self.camera, shown=self.camera.shown[self.rows]).frames())

    def stored(self) -> Iterator[bytes] | None:
        """The JPEGs or PNGs in which its frames are kept, if it shows them unchanged."""
        camera = self.camera
        if camera.binding.storage != "encoded" or camera.kind == "depth" or self._changes_pictures:
            return None
        rows = camera.rows(camera.shown[self.rows])
        return map(bytes, camera.read(int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]])

    def _shown(self, frame: np.ndarray) -> np.ndarray:
        depth = self.camera.kind == "depth"
        frame = self.fit(np.ascontiguousarray(frame[:, ::-1] if self.mirrored else frame), depth)
        return frame.astype(np.float32).reshape(self.feature.shape) if depth else frame


def stored_format(pictures: Pictures) -> str | None:
    """ "jpeg" or "png", if the pictures can be taken as they are kept."""
    stored = pictures.stored() if isinstance(pictures, Shot) else None
    return _format_of(next(stored)) if stored else None


def encoded(pictures: Pictures, frames: Iterable[np.ndarray], form: str) -> Iterator[bytes]:
    """A picture that is kept in this form is not encoded again. Decoding its frame still shows that it is whole."""
    stored = pictures.stored() if isinstance(pictures, Shot) else None
    for frame, kept in zip(frames, stored or repeat(b""), strict=False):
        yield kept if kept and _format_of(kept) == form else encode(frame, form, **_ENCODINGS[form])


def _format_of(picture: bytes) -> str | None:
    with Image.open(io.BytesIO(picture), formats=("JPEG", "PNG")) as image:
        return str(image.format).lower() if image.mode == "RGB" else None


def camera_named(episode: Track, name: str) -> Footage:
    cameras = episode.signals.cameras
    if name in cameras:
        return cameras[name]
    if name in episode.videos:
        raise Unsupported(f"video {name} cannot be used, {_fault(episode, name)}")
    raise Unsupported(unknown_name("camera", name, cameras))


def unusable_pictures(episode: Track, signals: Signals, include: Sequence[str]) -> list[str]:
    """What is unusable in every episode causes no disagreement, and would vanish unnoticed."""
    return [
        *(
            f"video {name} is left out, {_fault(episode, name)}"
            for name in episode.videos
            if name not in episode.kind.usable_videos
        ),
        *(
            f"video {camera.name} is left out, as it shows depth in no known unit; "
            f"--include {VIDEO}{camera.video} adds it"
            for camera in signals.cameras.values()
            if camera.kind == "depth_video" and not any(one.endswith(f".{camera.name}") for one in include)
        ),
        *camera_warnings(episode, signals),
    ]


def camera_warnings(episode: Track, signals: Signals) -> list[str]:
    """What is in doubt about its cameras, and the fields that look like pictures but are no camera."""
    cameras = signals.cameras.values()
    warnings = [camera.binding.doubt for camera in cameras if camera.binding.doubt]
    warnings += [
        f"{name} is not exported: {reason}"
        for name, reason in signals.kind.bindings.items()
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
        words = ["upright", storage_of(field), "0..1" * ranged, "extra_last" * extra_rows]
        choices = ["0..255"] * ranged + ["extra_first"] * extra_rows
        name = re.sub(r"\W", "_", field.path.rsplit("/", 1)[-1])
        warnings.append(
            f"{variable} ({field.dtype}, {' x '.join(map(str, field.shape[1:]))}) is not exported as a camera; "
            f"name it with `tabero-lake signals {episode.collection} --set "
            f"{CAMERA}{name}={variable}:{','.join(filter(None, words))}`"
            + (f", or with {' or '.join(choices)}" if choices else "")
        )
    return warnings


def _fault(episode: Track, name: str) -> str:
    status = episode.videos[name].status
    cure = "cut the episode to the common length with --cut-to-videos, or " * (status == "wrong_length")
    return f"as its status is {status}; {cure}select with --where \"video_status = 'ok'\""


def convention_of(views: dict[str, Shot]) -> dict[str, str]:
    return {key: view.convention for key, view in views.items()}
