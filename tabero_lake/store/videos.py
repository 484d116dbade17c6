"""The one way to read a stored video."""

import io
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from tabero_lake.model.videos import Video
from tabero_lake.runtime.location import Location
from tabero_lake.runtime.video import VideoReader
from tabero_lake.store.checksums import read_checked


def open_video(folder: Location, video: Video) -> BinaryIO:
    """Decoders conceal damage, so the file is checked first, which costs less than decoding a frame."""
    return io.BytesIO(read_checked(folder / video.file, video.digest))


def video_frames(folder: Location, video: Video, frames: Iterable[int]) -> Iterator[np.ndarray]:
    """RGB pictures, by their number in the episode. Ascending numbers are fastest."""
    with VideoReader(open_video(folder, video)) as reader:
        yield from reader.frames(frames)
