"""The one way to read a stored video."""

import io
import json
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


def video_frames(
    folder: Location, video: Video, frames: Iterable[int], pixels: str = "rgb24"
) -> Iterator[np.ndarray]:
    """RGB pictures, or depth in metres, by their number in the episode. Ascending numbers are fastest."""
    numbers = (frame * video.stride for frame in frames)
    with VideoReader(open_video(folder, video)) as reader:
        if video.quantisation:
            metres = _depth_of_each_code(**json.loads(video.quantisation))
            yield from (metres[codes][..., None] for codes in reader.frames(numbers, "gray12le"))
        else:
            yield from reader.frames(numbers, pixels)


def _depth_of_each_code(depth_min: float, depth_max: float, shift: float, use_log: bool) -> np.ndarray:
    if use_log:
        return (np.geomspace(depth_min + shift, depth_max + shift, 2**12) - shift).astype(np.float32)
    return np.linspace(depth_min, depth_max, 2**12, dtype=np.float32)
