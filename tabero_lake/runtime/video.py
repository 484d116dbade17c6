"""Encoded video, decoded on demand so that frame t is exactly the t-th frame shown."""

import io
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from tabero_lake.errors import DamagedLake, Refusal

if TYPE_CHECKING:
    import av

_BT709, _BT601, _FULL_RANGE = 1, 5, 2  # FFmpeg's numbers


class VideoInfo(NamedTuple):
    frames: int
    height: int
    width: int
    codec: str
    fps: float | None


class VideoReader:
    """Counts and numbers frames from the packets' own times, never from the header or the rate."""

    def __init__(self, file: BinaryIO) -> None:
        import av

        try:
            # Naming the format stops a playlist with an .mp4 name from opening other files.
            self._container = av.open(file, "r", format="mp4")
            self._stream = self._container.streams.video[0]
            packets = [
                (packet.pts, packet.is_keyframe, packet.is_discard)
                for packet in self._container.demux(self._stream)
                if packet.pts is not None and not packet.is_corrupt
            ]
        except (av.FFmpegError, IndexError) as error:
            raise Refusal(f"not a readable MP4 video: {error}") from None
        self._stored_order = np.array([time for time, _, _ in packets], np.int64)
        self._times = np.sort([time for time, _, hidden in packets if not hidden])
        self._keyframes = np.sort([time for time, key, _ in packets if key])

    @property
    def info(self) -> VideoInfo:
        codec, rate = self._stream.codec_context, self._stream.average_rate
        return VideoInfo(
            len(self._times),
            codec.height,
            codec.width,
            codec.codec.canonical_name,
            float(rate) if rate else None,
        )

    def between(self, span: str) -> range:
        """The frames that are shown in the seconds "START:STOP", counted from the first frame."""
        seconds = (self._times - self._times[:1]) * float(self._stream.time_base or 0)
        return range(*np.searchsorted(seconds, list(map(float, span.split(":")))))

    def packets(self, frames: range) -> Iterator["av.Packet"]:
        """All that decoding these frames takes, from the keyframe before them, in the order stored."""
        shown = self._times[frames.start : frames.stop]
        keyframe = self._keyframe_for(shown[0])
        needed = np.flatnonzero(np.isin(self._stored_order, [keyframe, *shown]))
        self._container.seek(keyframe, stream=self._stream)
        packets = dropwhile(lambda packet: packet.pts != keyframe, self._container.demux(self._stream))
        return islice(packets, needed[-1] - needed[0] + 1)

    def cut(self, frames: range) -> bytes:
        """An MP4 that begins with these frames, not encoded again. Packets that only lead up to them are hidden."""
        import av

        start = int(self._times[frames.start])
        # Without the library's version in it, the same frames always give the same file.
        options = {"fflags": "+bitexact"}
        try:
            with av.open(file := io.BytesIO(), "w", format="mp4", container_options=options) as piece:
                stream = piece.add_stream_from_template(self._stream, opaque=True)
                for packet in self.packets(frames):
                    packet.stream = stream
                    packet.pts, packet.dts = (packet.pts or 0) - start, (packet.dts or 0) - start
                    piece.mux_one(packet)
        except av.FFmpegError as error:
            raise Refusal(f"frames {frames.start} to {frames.stop} cannot be copied: {error}") from None
        return file.getvalue()

    def _keyframe_for(self, time: int) -> int:
        return int(self._keyframes[max(0, int(np.searchsorted(self._keyframes, time, "right")) - 1)])

    def frames(self, indices: Iterable[int], pixels: str = "rgb24") -> Iterator[np.ndarray]:
        """Ascending indices are fastest: each group of pictures is then decoded once."""
        import av

        decoded: Iterator[av.VideoFrame] = iter(())
        previous = None
        # PyAV's shared reformatter has threads that are gone after a fork, and would wait for them forever.
        reformatter = av.video.reformatter.VideoReformatter()
        indices = list(indices)
        wanted = set(self._times[indices].tolist())
        for index in indices:
            time = self._times[index]
            keyframe = self._keyframe_for(time)
            try:
                if previous is None or index <= previous or keyframe > self._times[previous + 1]:
                    self._container.seek(keyframe, stream=self._stream)
                    decoded = self._decoded(wanted)
                frame = next(
                    (frame for frame in decoded if frame.pts is not None and frame.pts >= time), None
                )
            except av.FFmpegError as error:
                raise DamagedLake(f"frame {index} of a video cannot be decoded: {error}") from None
            if frame is None or frame.pts != time:
                raise DamagedLake(f"frame {index} of a video cannot be decoded")
            previous = index
            yield _converted(reformatter, frame, pixels)

    def _decoded(self, wanted: set[int]) -> Iterator["av.VideoFrame"]:
        """H.264 marks the frames that no other depends on, so those are decoded only at the times wanted."""
        codec = self._stream.codec_context
        for packet in self._container.demux(self._stream):
            if codec.name == "h264":
                codec.skip_frame = "DEFAULT" if packet.pts in wanted or packet.pts is None else "NONREF"
            yield from packet.decode()

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()


def _converted(reformatter: Any, frame: "av.VideoFrame", pixels: str) -> np.ndarray:
    if pixels == "gray12le" and frame.format.name.endswith("12le"):
        # These are codes for depths, which some versions of FFmpeg would change in converting them.
        rows = np.frombuffer(frame.planes[0], "<u2").reshape(frame.height, -1)  # type: ignore[call-overload]
        return rows[:, : frame.width].copy()
    # Before 17, PyAV follows a video's colour tags only if it is asked for another matrix, which RGB ignores.
    return reformatter.reformat(
        frame,
        format=pixels,
        dst_colorspace=_BT601 if frame.colorspace == _BT709 else _BT709,
        src_color_range=frame.color_range,
        dst_color_range=_FULL_RANGE,
    ).to_ndarray()
