"""MP4 files in which frame k is shown at exactly k / fps, as LeRobot's readers demand."""

import shutil
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

_ENCODER_OPTIONS = {
    "crf": "18",
    "preset": "veryfast",
    # LeRobot's own writer also puts a keyframe at every second frame.
    "g": "2",
    "bf": "0",
    # These keep the bytes reproducible: x264's vector code for rate control differs between processors.
    "threads": "1",
    "x264-params": "cpu-independent=1",
}


def copy_video(source: BinaryIO, path: Path, fps: float, frames: int) -> str | None:
    """Copy H.264 or AV1 without decoding it, and return its pixel format; None if the readers could not use it."""
    with av.open(source, "r", format="mp4") as container:
        stream = container.streams.video[0]
        if stream.codec_context.codec.canonical_name not in ("h264", "av1") or stream.time_base is None:
            return None
        packets = [(packet.pts, packet.is_keyframe) for packet in container.demux(stream) if packet.size]
        times = [time for time, _ in packets if time is not None]
        pixel_format, tick, alone = (
            stream.codec_context.pix_fmt,
            stream.time_base,
            len(container.streams) == 1,
        )
    if not len(packets) == len(set(times)) == frames:
        return None
    shown_at = np.argsort(np.argsort(times))
    if not _closed_groups(shown_at, [is_keyframe for _, is_keyframe in packets]):
        return None
    source.seek(0)
    period = 1 / _rate(fps)
    if alone and all(time * tick == number * period for number, time in enumerate(sorted(times))):
        with path.open("wb") as file:
            shutil.copyfileobj(source, file)
    else:
        _retime(source, path, period, shown_at)
    return pixel_format


def encode_video(frames: Iterable[np.ndarray], path: Path, fps: float, height: int, width: int) -> str:
    """Encode RGB frames as H.264, and return the pixel format."""
    # Colour at half the resolution needs even sides.
    pixel_format = "yuv444p" if height % 2 or width % 2 else "yuv420p"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=_rate(fps), options=dict(_ENCODER_OPTIONS))
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = height, width, pixel_format
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
    return pixel_format


def _rate(fps: float) -> Fraction:
    return Fraction(fps).limit_denominator(1000)


def _closed_groups(shown_at: np.ndarray, is_keyframe: list[bool]) -> bool:
    """In an open group, frames stored after a keyframe are shown before it, and a seek loses them."""
    keyframes = np.flatnonzero(is_keyframe)
    earliest_to_come = np.minimum.accumulate(shown_at[::-1])[::-1]
    return is_keyframe[0] and bool((earliest_to_come[keyframes] == shown_at[keyframes]).all())


def _retime(source: BinaryIO, path: Path, period: Fraction, shown_at: np.ndarray) -> None:
    # A frame must be decoded no later than it is shown.
    lead = int((np.arange(len(shown_at)) - shown_at).max())
    with av.open(source, "r", format="mp4") as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        stream.time_base = period
        packets = (packet for packet in old.demux(old.streams.video[0]) if packet.size)
        for number, packet in enumerate(packets):
            packet.stream, packet.time_base = stream, period
            packet.pts, packet.dts, packet.duration = int(shown_at[number]), number - lead, 1
            new.mux(packet)
