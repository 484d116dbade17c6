"""Encoded video, decoded on demand so that frame t is exactly the t-th frame shown."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np

from tabero_lake.errors import DamagedLake, Refusal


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
                if packet.pts is not None
            ]
        except (av.FFmpegError, IndexError) as error:
            raise Refusal(f"not a readable MP4 video: {error}") from None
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

    def frames(self, indices: Iterable[int]) -> Iterator[np.ndarray]:
        """RGB frames. Ascending indices are fastest: each group of pictures is then decoded once."""
        import av

        decoded: Iterator[av.VideoFrame] = iter(())
        previous = None
        # PyAV's shared reformatter has threads that are gone after a fork, and would wait for them forever.
        reformatter = av.video.reformatter.VideoReformatter()
        for index in indices:
            time = self._times[index]
            keyframe = self._keyframes[max(0, np.searchsorted(self._keyframes, time, "right") - 1)]
            try:
                if previous is None or index <= previous or keyframe > self._times[previous + 1]:
                    self._container.seek(int(keyframe), stream=self._stream)
                    decoded = self._container.decode(self._stream)
                frame = next(
                    (frame for frame in decoded if frame.pts is not None and frame.pts >= time), None
                )
            except av.FFmpegError as error:
                raise DamagedLake(f"frame {index} of a video cannot be decoded: {error}") from None
            if frame is None or frame.pts != time:
                raise DamagedLake(f"frame {index} of a video cannot be decoded")
            previous = index
            yield reformatter.reformat(frame, format="rgb24").to_ndarray()

    def __enter__(self) -> "VideoReader":
        return self

    def __exit__(self, *_: object) -> None:
        self._container.close()
