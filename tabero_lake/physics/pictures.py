"""Resizing and encoding one picture."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

Size = tuple[int, int]  # height and width


def resize_smoothly(frame: np.ndarray, size: Size) -> np.ndarray:
    return np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.LANCZOS))


def resize_bilinearly(frame: np.ndarray, size: Size) -> np.ndarray:
    """As OpenCV does by default: from the four nearest pixels, with no smoothing beforehand."""
    values = frame
    for axis, count in enumerate(size):
        last = frame.shape[axis] - 1
        position = np.clip((np.arange(count) + 0.5) * frame.shape[axis] / count - 0.5, 0, last)
        low = position.astype(int)
        weight = (position - low).astype(np.float32).reshape(-1, *(1,) * (2 - axis))
        values = values.take(low, axis) * (1 - weight) + values.take(np.minimum(low + 1, last), axis) * weight
    return (values + 0.5).astype(np.uint8)


def resize_depths(frame: np.ndarray, size: Size) -> np.ndarray:
    """From the nearest pixel: blending depths would invent surfaces between near and far objects."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(frame.shape, size, strict=False)
    )
    return frame[rows[:, None], columns]


def encode(frame: np.ndarray, form: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, form, **options)
    return buffer.getvalue()


def exact_png(frame: np.ndarray) -> bytes:
    """Of 8 or 16 bits in 1 to 4 channels, not all of which Pillow writes. As in TFDS, a float becomes 4 bytes."""
    frame = np.atleast_3d(frame)
    frame = frame.astype("<f4", order="C").view(np.uint8) if frame.dtype.kind == "f" else frame
    height, width, channels = frame.shape
    rows = frame.astype(frame.dtype.newbyteorder(">"), order="C").view(np.uint8).reshape(height, -1)
    # Each row starts with its filter; 2 subtracts the row above.
    filtered = np.insert(np.diff(rows, axis=0, prepend=np.uint8(0)), 0, 2, axis=1)
    header = struct.pack(">IIBB3x", width, height, 8 * frame.itemsize, (0, 4, 2, 6)[channels - 1])
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(filtered.tobytes(), 1), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
