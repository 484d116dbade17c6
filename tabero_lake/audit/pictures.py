"""Errors: videos that are damaged, and cameras that are black, or frozen while the robot moves."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tabero_lake.audit.findings import Fault, runs
from tabero_lake.episodes.signals import readable
from tabero_lake.errors import Refusal, Unsupported
from tabero_lake.runtime.video import VideoReader

if TYPE_CHECKING:
    import av

    from tabero_lake.episodes.footage import Footage
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track

LASTING_FRAMES, FEWEST_FRAMES = 20, 5  # half of a shorter episode is lasting too
BLACK, SAME = 16, 3  # levels of 255, in the mean of any 8 x 8 pixels
MOVES = {"ee_position": 0.02, "joints": 0.05}  # m and rad
_MAY_BE_ABSENT = "absent"  # in the evidence of a recorder that leaves a camera blank where it was not there


class _Seen(NamedTuple):
    """For each picture."""

    black: np.ndarray
    scene: np.ndarray  # the same number until the picture changes


def cameras(episode: Track, signals: Signals) -> Iterator[Fault]:
    filmed = {}
    for suffix, video in episode.videos.items():
        name = f"video.{suffix}"
        if video.status == "unreadable":
            yield Fault("damaged_video", name, None, f"{name} is not a readable MP4")
        elif video.status != "failed" and video.frames:
            seen = _seen(_undamaged(episode, suffix))
            if (frame := len(seen.black)) < video.frames:
                message = f"{name} cannot be decoded from about frame {frame} on"
                yield Fault("damaged_video", name, frame, message, video.frames)
            else:
                filmed[suffix] = seen
    yield from _dead_cameras(episode, signals, filmed)


def _dead_cameras(episode: Track, signals: Signals, filmed: dict[str, _Seen]) -> Iterator[Fault]:
    least = min(LASTING_FRAMES, max(FEWEST_FRAMES, episode.num_frames // 2))
    colour = [camera for camera in signals.cameras.values() if camera.kind == "rgb" and episode.num_frames]
    faults: list[Fault] = []
    blank = set()
    for camera in colour:
        name = camera.field or f"video.{camera.video}"
        try:
            if camera.video in filmed:
                seen = _Seen(*(each[camera.rows(camera.shown)] for each in filmed[camera.video]))
            elif not camera.video and _is_suspect(episode, camera, least):
                seen = _seen(map(_blurred, camera.frames()))
            else:
                continue
            faults += _dead_stretch(name, camera, signals, seen, least)
            if seen.black.all() and _MAY_BE_ABSENT in camera.binding.evidence:
                blank.add(name)
        except Unsupported as error:
            faults.append(Fault("dead_camera", name, None, str(error).removeprefix(f"{episode.label}: ")))
    one_works = len(faults) < len(colour)
    for fault in faults:
        yield fault._replace(check="absent_camera") if one_works and fault.field in blank else fault


def _undamaged(episode: Track, suffix: str) -> Iterator[np.ndarray]:
    """A blurred picture for each step, up to the first damage, which a decoder would otherwise paint over."""
    import av

    video, scaler = episode.videos[suffix], av.video.reformatter.VideoReformatter()
    size = -(-video.width // 8), -(-video.height // 8)
    with suppress(av.FFmpegError, Refusal), VideoReader(episode.open_video(suffix)) as reader:
        for frame in islice(_strictly_decoded(reader), 0, video.frames * video.stride, video.stride):
            yield scaler.reformat(frame, *size, "rgb24", interpolation="AREA").to_ndarray().astype(np.int16)


def _strictly_decoded(reader: VideoReader) -> Iterator[av.VideoFrame]:
    codec: Any = None
    for packet in reader.packets(range(reader.info.frames)):
        if codec is None:
            codec = packet.stream.codec_context
            codec.options, codec.thread_count = {"err_detect": "explode"}, 1
        yield from codec.decode(packet)
    yield from codec.decode(None) if codec else ()


def _is_suspect(episode: Track, camera: Footage, least: int) -> bool:
    """Of a field, a few pictures show any lasting fault. Encoded ones may each be damaged."""
    if camera.binding.storage.startswith("encoded"):
        return True
    seen = [_blurred(camera.take([frame])[0]) for frame in range(0, episode.num_frames, least // 2)]
    return any(each.max() <= BLACK for each in seen) or any(_same(*pair) for pair in pairwise(seen))


def _seen(pictures: Iterable[np.ndarray]) -> _Seen:
    black, changes, anchor = [], [], None
    for picture in pictures:
        black.append(picture.max() <= BLACK)
        changes.append(anchor is None or not _same(picture, anchor))
        anchor = picture if changes[-1] else anchor
    return _Seen(np.array(black), np.cumsum(changes))


def _dead_stretch(name: str, camera: Footage, signals: Signals, seen: _Seen, least: int) -> Iterator[Fault]:
    # Frames repeat the pictures of a slower camera, which is frozen only if new ones show the same.
    rows = camera.rows(camera.shown) if camera.clock else camera.shown
    pictures = min(least, max(FEWEST_FRAMES, len(np.unique(rows)) // 2))
    found = [(start, stop, "is black") for start, stop in runs(seen.black)] + [
        (start - 1, stop, "is frozen while the robot moves")
        for start, stop in runs(np.diff(seen.scene, prepend=0) == 0)
        if len(np.unique(rows[start - 1 : stop])) >= pictures and _moves(signals, start - 1, stop)
    ]
    for start, stop, fault in [each for each in found if each[1] - each[0] >= least][:1]:
        message = f"{name} {fault}, for {stop - start} frames from frame {start}"
        yield Fault("dead_camera", name, start, message, stop)


def _moves(signals: Signals, start: int, stop: int) -> bool:
    known = [
        (values, MOVES[name]) for arm in signals.each_arm for name, values in readable(arm, *MOVES).items()
    ]
    # A state of unknown units moves if it covers a good part of its range.
    vectors = known or [
        (values, np.ptp(values.astype(float), axis=0).max() / 4)
        for values in readable(signals, "state").values()
    ]
    with np.errstate(invalid="ignore"):
        return any(
            len(part := values[start:stop]) and (np.ptp(part, axis=0) > far).any() for values, far in vectors
        )


def _blurred(picture: np.ndarray) -> np.ndarray:
    from PIL import Image

    return np.asarray(Image.fromarray(picture).reduce(8), np.int16)


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.abs(one - other).max() <= SAME)
