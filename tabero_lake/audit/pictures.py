"""Warnings: cameras that are black, or frozen while the robot moves.

Decoding every picture would take a hundred times as long as the rest, so a quick look picks the cameras to decode.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from tabero_lake.audit.findings import Fault, runs
from tabero_lake.episodes.signals import readable
from tabero_lake.errors import Unsupported
from tabero_lake.runtime.video import VideoReader

if TYPE_CHECKING:
    from tabero_lake.episodes.footage import Footage
    from tabero_lake.episodes.signals import Signals
    from tabero_lake.episodes.track import Track

LASTING_FRAMES, FEWEST_FRAMES = 20, 5  # half of a shorter episode is lasting too
BLACK, SAME = 16, 3  # levels of 255, in the mean of any 8 x 8 pixels
MOVES = {"ee_position": 0.02, "joints": 0.05}  # m and rad
# An encoder spends next to nothing on a picture that repeats.
_PACKET_BYTES, _PIXELS_PER_BYTE = 60, 2000


def dead_camera(episode: Track, signals: Signals) -> Iterator[Fault]:
    least = min(LASTING_FRAMES, max(FEWEST_FRAMES, episode.num_frames // 2))
    for camera in signals.cameras.values() if episode.num_frames >= least else ():
        name = camera.field or f"video.{camera.video}"
        try:
            if camera.kind == "rgb" and _is_suspect(episode, signals, camera, least):
                yield from _dead_stretch(name, signals, camera, least)
        except Unsupported as error:
            yield Fault("dead_camera", name, None, str(error).removeprefix(f"{episode.label}: "))


def _is_suspect(episode: Track, signals: Signals, camera: Footage, least: int) -> bool:
    if camera.video is None or episode.view or camera.binding.lag:
        frames = range(0, episode.num_frames, least // 2)
        seen = [_blurred(camera.take([frame])[0]) for frame in frames]
        return any(each.max() <= BLACK for each in seen) or any(_same(*pair) for pair in pairwise(seen))
    video = episode.videos[camera.video]
    with VideoReader(episode.open_video(camera.video)) as reader:
        packets = sorted(
            (each.pts, each.size, each.is_keyframe) for each in reader.packets(range(reader.info.frames))
        )
        (first,) = reader.frames([0])
    _, sizes, keys = np.array(packets).T
    tiny = sizes <= _PACKET_BYTES + video.height * video.width // _PIXELS_PER_BYTE
    # Of a video of keyframes alone, equal sizes tell.
    repeats = np.diff(sizes, prepend=0) == 0 if keys.all() else tiny | (keys == 1)
    # The encoder goes on sharpening a frozen picture for some frames.
    stretches = [(start // video.stride, stop // video.stride) for start, stop in runs(repeats)]
    return _blurred(first).max() <= BLACK or any(
        stop - start >= least // 2 and _moves(signals, max(0, start - least // 2), stop)
        for start, stop in stretches
    )


def _dead_stretch(name: str, signals: Signals, camera: Footage, least: int) -> Iterator[Fault]:
    black, repeats, anchor = [], [], None
    for picture in map(_blurred, camera.frames()):
        black.append(picture.max() <= BLACK)
        repeats.append(anchor is not None and _same(picture, anchor))
        anchor = anchor if repeats[-1] else picture
    found = [(start, stop, "is black") for start, stop in runs(np.array(black))] + [
        (start - 1, stop, "is frozen while the robot moves")
        for start, stop in runs(np.array(repeats))
        if _moves(signals, start - 1, stop)
    ]
    for start, stop, fault in [each for each in found if each[1] - each[0] >= least][:1]:
        yield Fault(
            "dead_camera", name, start, f"{name} {fault}, for {stop - start} frames from frame {start}"
        )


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
