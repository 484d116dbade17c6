"""Frames that show their own number and which way is up, even after lossy encoding or resizing."""

import av
import numpy as np

_BITS = 8


def stamped_frames(count, height=32, width=48, shade=0):
    """Upright RGB frames. The top left corner is red, and the bottom half is the frame number as bars.

    `shade` (0 to 255) is the blue of the top right corner, to tell one stream from another.
    """
    frames = np.zeros((count, height, width, 3), np.uint8)
    frames[:, : height // 2, : width // 2, 0] = 255
    frames[:, : height // 2, width // 2 :, 2] = shade
    bars = np.arange(count)[:, None] >> (np.arange(width) * _BITS // width) & 1
    frames[:, height // 2 :] = 255 * bars[:, None, :, None]
    return frames


def frame_number(frame):
    """The number, modulo 256, of an upright (height, width, 3) uint8 frame from `stamped_frames`."""
    height, width = frame.shape[:2]
    bars = frame[height * 3 // 4, (2 * np.arange(_BITS) + 1) * width // (2 * _BITS), 1] > 127
    return int(bars @ (1 << np.arange(_BITS)))


def write_video(path, frames, fps=20, **x264):
    """H.264 with B-frames and default keyframe spacing, as Tabero writes it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "x264opts": "cpu-independent=1", **x264}
        stream = container.add_stream("libx264", rate=fps, options=options)
        codec = stream.codec_context
        codec.height, codec.width = frames.shape[1:3]
        codec.pix_fmt, codec.thread_count = "yuv420p", 1
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return path


def read_video(path):
    with av.open(str(path)) as container:
        return np.array([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
