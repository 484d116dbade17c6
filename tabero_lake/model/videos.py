"""What is known about a video of an episode."""

from typing import NamedTuple

import numpy as np


class Video(NamedTuple):
    """An episode's MP4. Only one whose status is "ok" has a frame for every step."""

    status: str  # "ok", "wrong_length", "unconfirmed" (it may be another demo's), "failed" or "unreadable"
    frames: int
    height: int
    width: int
    codec: str
    fps: float | None  # step t is shown at t / fps
    file: str  # from the collection's folder
    digest: str
    source: str
    stamp: str
    kind: str = "rgb"  # or "depth"
    quantisation: str = ""  # for depth in 12 bits: JSON of depth_min, depth_max, shift and use_log
    stride: int = 1  # the file has this many frames for each step
    span: str = ""  # the seconds of its source that were cut out, as "START:STOP"; empty for all of it

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one decoded picture."""
        return self.height, self.width, 1 if self.quantisation else 3

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("float32" if self.quantisation else "uint8")
