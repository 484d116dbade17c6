"""MP4 files in which frame k is shown at exactly k / fps, as LeRobot's readers demand."""

import hashlib
import json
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
_DEPTH_OPTIONS = {
    "x265-params": "lossless=1:keyint=2:bframes=0:open-gop=0:pools=none:frame-threads=1:info=0:log-level=none"
}
_LARGEST_CODE = 2**12 - 1


def copy_video(source: BinaryIO, path: Path, fps: float, frames: int, depth: bool = False) -> bool:
    """Copy H.264 or AV1, or the HEVC of depths, without decoding it, unless the readers could not use it."""
    codecs = ("hevc",) if depth else ("h264", "av1")
    with av.open(source, "r", format="mp4") as container:
        stream = container.streams.video[0]
        if stream.codec_context.codec.canonical_name not in codecs or stream.time_base is None:
            return False
        packets = [(packet.pts, packet.is_keyframe) for packet in container.demux(stream) if packet.size]
        times = [time for time, _ in packets if time is not None]
        tick, alone = stream.time_base, len(container.streams) == 1
    if not len(packets) == len(set(times)) == frames:
        return False
    shown_at = np.argsort(np.argsort(times))
    if not _closed_groups(shown_at, [is_keyframe for _, is_keyframe in packets]):
        return False
    source.seek(0)
    period = 1 / _rate(fps)
    if alone and all(time * tick == number * period for number, time in enumerate(sorted(times))):
        with path.open("wb") as file:
            shutil.copyfileobj(source, file)
    else:
        _retime(source, path, period, shown_at)
    return True


def encode_video(
    frames: Iterable[np.ndarray], path: Path, fps: float, height: int, width: int, quantisation: str = ""
) -> None:
    """Encode RGB frames as H.264, or depths as the very codes that they were decoded from."""
    # Colour at half the resolution needs even sides.
    given, pixel_format = "rgb24", "yuv444p" if height % 2 or width % 2 else "yuv420p"
    encoder, options = "libx264", _ENCODER_OPTIONS
    if quantisation:
        encoder, options, given, pixel_format = "libx265", _DEPTH_OPTIONS, "gray12le", "gray12le"
        frames = (_codes(frame[..., 0], **json.loads(quantisation)) for frame in frames)
    with av.open(str(path), "w") as container:
        stream: av.VideoStream = container.add_stream(encoder, rate=_rate(fps), options=dict(options))  # type: ignore[assignment]
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = height, width, pixel_format
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), given)))
        container.mux(stream.encode())


def form_of(path: Path) -> list[str]:
    """Its codec, its pixel format, and a digest of the parameters that videos must share to be joined."""
    with av.open(str(path), "r", format="mp4") as container:
        codec = container.streams.video[0].codec_context
        digest = hashlib.sha256(codec.extradata or b"").hexdigest()[:16]
        return [codec.codec.canonical_name, str(codec.pix_fmt), digest]


def _codes(metres: np.ndarray, depth_min: float, depth_max: float, shift: float, use_log: bool) -> np.ndarray:
    values, low, high = (
        np.log(np.add(each, shift, dtype=float)) if use_log else each
        for each in (metres, depth_min, depth_max)
    )
    return np.rint((values - low) / (high - low) * _LARGEST_CODE).astype(np.uint16)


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
