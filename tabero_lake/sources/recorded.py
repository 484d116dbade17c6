"""What signals and cameras need from a stored episode."""

from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple, Protocol

import numpy as np

from tabero_lake.sources.fields import Field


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


class Recorded(Protocol):
    @property
    def label(self) -> str: ...
    @property
    def collection(self) -> str: ...
    @property
    def num_frames(self) -> int: ...
    @property
    def row(self) -> Mapping[str, Any]: ...
    @property
    def fields(self) -> Mapping[str, Field]: ...
    @property
    def videos(self) -> Mapping[str, Video]: ...
    def read(self, name: str, start: int | None = None, stop: int | None = None) -> np.ndarray: ...
    def open_video(self, suffix: str) -> BinaryIO: ...
