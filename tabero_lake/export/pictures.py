"""Camera frames as an export shows them: upright, at its size, in its rows."""

import io
import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np
from PIL import Image

from tabero_lake.episodes.columns import Feature
from tabero_lake.episodes.footage import Footage
from tabero_lake.episodes.signals import Signals
from tabero_lake.episodes.track import Track
from tabero_lake.errors import Unsupported, unknown_name
from tabero_lake.export.clips import Losses, Pictures
from tabero_lake.export.options import Options
from tabero_lake.model.bindings import CAMERA, SIGNAL
from tabero_lake.model.corrections import video_name
from tabero_lake.model.fields import Meaning
from tabero_lake.physics.pictures import encode
from tabero_lake.recipes.cameras import storage_of
from tabero_lake.recipes.pictures import Fit
from tabero_lake.robot.entries import picture_to_json
from tabero_lake.sources.pairing import FAILED
from tabero_lake.store.videos import video_frames

_LEAST_SIDE = 16  # of a field that is suspected of holding pictures
_READ_ROWS = 256
_TACTILE = re.compile("gsmini|tactile|markers", re.IGNORECASE)
# The JPEGs are as TFDS itself encodes them.
_ENCODINGS = {"jpeg": {"quality": 95}, "png": {"compress_level": 1}}


@dataclass(frozen=True)
class Shot:
    """The frames of one camera."""

    camera: Footage
    rows: np.ndarray
    fit: Fit
    mirrored: bool = False
    unit: str = ""  # of depths, where their dataset states it

    @property
    def feature(self) -> Feature:
        size = self.fit.size or (self.camera.height, self.camera.width)
        if not self.has_depths:
            return Feature("rgb", (*size, 3), "uint8")
        # Whole numbers are usually millimetres and fractions metres, so the two must not be mixed.
        recorded = f"recorded as {'floats' if self.camera.dtype.kind == 'f' else 'integers'}"
        meaning = f"depth, {f'in {self.unit}' if self.unit else recorded} {self.quantisation}".strip()
        return Feature("depth", (*size, 1), self.camera.dtype.name, Meaning(meaning))

    @property
    def has_depths(self) -> bool:
        """A depth picture of three channels is a colouring or a packing of them."""
        return self.camera.kind == "depth" and self.camera.shape[2:] != (3,)

    @property
    def quantisation(self) -> str:
        return self.camera.stored.videos[self.camera.video].quantisation if self.camera.video else ""

    @property
    def cameras(self) -> list[Footage]:
        return [self.camera]

    @property
    def source(self) -> dict[str, Any]:
        picture = picture_to_json(self.fit, depth=self.camera.kind == "depth", mirrored=self.mirrored)
        return {"name": SIGNAL + CAMERA + self.camera.name, "picture": picture}

    @property
    def is_resized(self) -> bool:
        return self.fit.size not in (None, (self.camera.height, self.camera.width))

    @property
    def is_as_stored(self) -> bool:
        """Whether it shows each picture of a video once, in order, and changes none."""
        if not self.camera.video or self._changes_pictures:
            return False
        every = np.arange(self.camera.stored.videos[self.camera.video].frames)
        return np.array_equal(self._stored_rows, every)

    @property
    def _stored_rows(self) -> np.ndarray:
        return self.camera.rows(self.camera.shown[self.rows])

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
        binding = self.camera.binding
        late = f"{binding.lag} frames" if binding.lag else f"{binding.lag_seconds:g} s"
        lag = f", with a lag of {late}" * bool(binding.lag or binding.lag_seconds)
        return f"camera {self.camera.name}, {turn}{resized}{lag}"

    def frames(self) -> Iterator[np.ndarray]:
        return map(self._shown, replace(self.camera, shown=self.camera.shown[self.rows]).frames())

    def stored(self) -> Iterator[bytes] | None:
        """The JPEGs or PNGs in which its frames are kept, if it shows them unchanged."""
        if not self.camera.has_plain_files or self._changes_pictures:
            return None
        # A camera with its own clock repeats rows, skips them, and may go back.
        rows = self._stored_rows
        return (
            bytes(picture)
            for run in np.split(rows, np.flatnonzero(np.diff(rows // _READ_ROWS)) + 1)
            for picture in self.camera.read(int(run.min()), int(run.max()) + 1)[run - run.min()]
        )

    def _shown(self, frame: np.ndarray) -> np.ndarray:
        frame = np.ascontiguousarray(frame[:, ::-1] if self.mirrored else frame)
        frame = self.fit(frame, self.camera.kind == "depth")
        return frame.reshape(*frame.shape[:2], -1)


def stored_format(pictures: Pictures) -> str | None:
    """ "jpeg" or "png", if the pictures are kept so, or must lose nothing."""
    if not isinstance(pictures, Shot):
        return None
    if stored := pictures.stored():
        return _format_of(next(stored)) or "png"
    return "png" if pictures.camera.kind == "depth" else None


def encoded(
    pictures: Pictures, frames: Iterable[np.ndarray], form: str, any_form: bool = False
) -> Iterator[bytes]:
    """A picture that is kept in this form is not encoded again. Decoding its frame still shows that it is whole."""
    stored = pictures.stored() if isinstance(pictures, Shot) else None
    for frame, kept in zip(frames, stored or repeat(b""), strict=False):
        fits = kept and (any_form or _format_of(kept) == form)
        yield kept if fits else encode(frame, form, **_ENCODINGS[form])


def jpegs_of_video(shot: Shot) -> Iterator[bytes]:
    """Of one that is as stored. FFmpeg makes pixels of four bytes faster, and Pillow need not copy them."""
    stored = shot.camera.stored
    video = stored.videos[str(shot.camera.video)]
    for frame in video_frames(stored.storage.folder, video, range(video.frames), "rgba"):
        picture = Image.frombuffer(
            "RGBX", frame.shape[1::-1], np.ascontiguousarray(frame), "raw", "RGBX", 0, 1
        )
        picture.save(file := io.BytesIO(), "jpeg", **_ENCODINGS["jpeg"])
        yield file.getvalue()


def _format_of(picture: bytes) -> str | None:
    with Image.open(io.BytesIO(picture), formats=("JPEG", "PNG", "TIFF")) as image:
        return str(image.format).lower() if image.mode == "RGB" and image.format != "TIFF" else None


def camera_named(episode: Track, name: str) -> Footage:
    cameras = episode.signals.cameras
    if name in cameras:
        return cameras[name]
    if name in episode.videos:
        raise Unsupported(f"video {name} cannot be used, {_fault(episode, name)}")
    raise Unsupported(unknown_name("camera", name, cameras))


def usual_cameras(options: Options, episode: Track, losses: Losses, unused: Container[str]) -> list[Footage]:
    """All that are not left out. One that cannot be used is a loss, unless the cameras are chosen by name, or its
    dataset has it `unused` or as a column."""
    signals, chosen = episode.signals, options.cameras is False or isinstance(options.cameras, tuple)
    for name, reason in _unusable(episode, signals):
        spared = name in unused or options.includes(name) or (options.vision_only and _TACTILE.search(name))
        if losses.keeps(name) and not (chosen or spared):
            losses.add(name, reason)
    kept = [camera for camera in signals.cameras.values() if losses.keeps(camera.name) and not chosen]
    return [camera for camera in kept if not (options.vision_only and camera.kind == "tactile")]


def _unusable(episode: Track, signals: Signals) -> Iterator[tuple[str, str]]:
    """What is unusable in every episode causes no disagreement, and would vanish unnoticed."""
    shown = {camera.video for camera in signals.cameras.values()}
    for suffix in (one for one in episode.videos if one not in shown):
        name = video_name(suffix.removeprefix(FAILED))
        if suffix not in episode.kind.usable_videos and name not in signals.cameras:
            yield name, f"the video cannot be used, {_fault(episode, suffix)}"
    # A recorder's files are whole without any video.
    for suffix in (one for one in episode.stored.record.missing_videos if one != "all videos"):
        yield video_name(suffix), "its video is missing; put it in place, and ingest again"
    for name, reason in signals.kind.bindings.items():
        if name.startswith(CAMERA) and isinstance(reason, str):
            yield name.removeprefix(CAMERA), reason
    taken = {camera.field for camera in signals.cameras.values()}
    for variable, field in episode.kind.fields.items():
        sides = sorted(field.shape[1:])
        if len(sides) != 3 or sides[0] not in (1, 3, 4) or sides[1] < _LEAST_SIDE:
            continue
        extra_rows = field.with_frames(episode.length).shape[0] - episode.length
        if variable in taken or field.clock or field.path.startswith("next_obs/") or extra_rows not in (0, 1):
            continue
        ranged = field.type != "|u1" and sides[0] > 1
        words = ["upright", storage_of(field), "0..1" * ranged, "extra_last" * extra_rows]
        choices = ["0..255"] * ranged + ["extra_first"] * extra_rows
        name = re.sub(r"\W", "_", field.path.rsplit("/", 1)[-1])
        yield (
            variable,
            (
                f"it is no camera ({field.dtype}, {' x '.join(map(str, field.shape[1:]))}); add its numbers with "
                f"--include {variable}, or name it with `tabero-lake signals {episode.collection} --set "
                f"{CAMERA}{name}={variable}:{','.join(filter(None, words))}`"
                + (f", or with {' or '.join(choices)}" if choices else "")
            ),
        )


def _fault(episode: Track, name: str) -> str:
    status = episode.videos[name].status
    cure = "cut the episode to the common length with --cut-to-videos, or " * (status == "wrong_length")
    cure += "if the videos follow the demos' order, ingest with --videos-in-order, or " * (
        status == "unconfirmed"
    )
    return f"as its status is {status}; {cure}select with --where \"video_status = 'ok'\""
