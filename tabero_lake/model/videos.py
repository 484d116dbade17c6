"""What is known about a video of an episode."""

from typing import NamedTuple


class Video(NamedTuple):
    """An MP4 that was found beside a demo. Only one whose status is "ok" has a frame for every step."""

    status: str  # "ok", "wrong_length", "failed" or "unreadable"
    frames: int
    height: int
    width: int
    codec: str
    fps: float | None
    file: str  # from the collection's folder
    digest: str
    source: str
    stamp: str
