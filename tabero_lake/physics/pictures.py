"""Resizing and encoding one picture."""

import io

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
