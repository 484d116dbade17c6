"""The ways in which robot logs code pictures, besides RGB, JPEG and PNG. Each raises ValueError on damage."""

import io
from collections.abc import Callable, Iterator
from itertools import chain, groupby
from typing import Any

import numpy as np

from tabero_lake.model.fields import VIDEO_CODECS
from tabero_lake.recipes.cameras import MOST_PIXELS

_PACKETS = 64  # read at once


def developed(pictures: np.ndarray, encoding: str) -> np.ndarray:
    """Grey, Bayer and YUV 4:2:2 pictures as RGB."""
    if encoding == "mono8":
        return pictures.repeat(3, axis=-1)
    import av

    _, height, width, _ = pictures.shape
    even = np.pad(pictures, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), "reflect")
    if encoding.startswith("bayer"):
        planes, format_ = even[..., 0], encoding
    else:
        planes, format_ = even[..., :: -1 if encoding in ("yuv422", "uyvy") else 1], "yuyv422"
    whole = np.empty((len(pictures), height, width, 3), np.uint8)
    for target, plane in zip(whole, planes, strict=True):
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(plane), format_)
        target[...] = frame.to_ndarray(format="rgb24")[:height, :width]
    return whole


def compressed_depth(data: bytes, encoding: str) -> np.ndarray:
    """As its camera gave it: millimetres with 0 for unknown, or for 32FC1 metres with NaN."""
    from PIL.PngImagePlugin import PngImageFile

    if encoding.endswith("rvl"):
        values = _rvl(data[12:])
    else:
        with PngImageFile(io.BytesIO(data[12:])) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError
            values = np.asarray(image, np.uint16)
    if encoding.startswith("32FC1"):
        scale, offset = np.frombuffer(data, "<f4", 2, 4)
        with np.errstate(divide="ignore"):
            values = np.where(values, scale / (values - offset), np.float32("nan"))
    return values[..., None]


def _rvl(data: bytes) -> np.ndarray:
    """Runs of zeros and of differences. Each number has three bits a nibble, and a fourth that says "more"."""
    width, height = np.frombuffer(data, "<u4", 2).tolist()
    if width * height > MOST_PIXELS:
        raise ValueError
    words = np.frombuffer(data, "<u4", offset=8)
    nibbles = (words[:, None] >> np.arange(28, -1, -4) & 15).ravel()
    starts = np.flatnonzero(np.r_[True, nibbles[:-1] < 8])
    places = np.arange(len(nibbles)) - np.repeat(starts, np.diff(starts, append=len(nibbles)))
    numbers = np.add.reduceat((nibbles & 7) << 3 * places, starts)
    steps, known, at, pixel = np.zeros(width * height, np.int64), np.zeros(width * height, bool), 0, 0
    while pixel < len(steps):
        zeros, count = numbers[at : at + 2].tolist()
        run, at, pixel = numbers[at + 2 : at + 2 + count], at + 2 + count, pixel + zeros + count
        steps[pixel - count : pixel], known[pixel - count : pixel] = (run >> 1) ^ -(run & 1), True
    return (np.cumsum(steps) * known).astype(np.uint16).reshape(height, width)


def video_pictures(
    codec: str, read: Callable[[int, int], np.ndarray], keys: np.ndarray, rows: np.ndarray
) -> Iterator[np.ndarray]:
    """Those of ascending rows, each decoded from the key frame before it."""
    import av

    def packets(start: int, stop: int) -> Iterator[av.Packet]:
        for first in range(start, stop, _PACKETS):
            for row, data in enumerate(read(first, min(first + _PACKETS, stop)), first):
                packet = av.Packet(bytes(data))
                packet.pts = row
                yield packet

    for after, run in groupby(rows.tolist(), lambda row: int(keys.searchsorted(row, "right"))):
        wanted = list(run)[::-1]
        if not after:
            raise ValueError(f"row {wanted[-1]} comes before the first key frame")
        decoder: Any = av.CodecContext.create(VIDEO_CODECS[codec], "r")
        try:
            for packet in chain(packets(int(keys[after - 1]), wanted[0] + 1), [None]):
                for frame in decoder.decode(packet):
                    if wanted and frame.pts == wanted[-1] and not frame.is_corrupt:
                        wanted.pop()
                        yield frame.to_ndarray(format="rgb24")
        except av.FFmpegError as error:
            raise ValueError(error.strerror) from None
        if wanted:
            raise ValueError(f"row {wanted[-1]} gives no picture")
