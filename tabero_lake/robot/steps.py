"""Checks what a robot gives for one step, and copies it, since a driver may reuse its buffers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tabero_lake.errors import UsageError
from tabero_lake.model.clocks import Ticks
from tabero_lake.recipes.cameras import Camera
from tabero_lake.recipes.recipe import BadRows


def row_of(name: str, given: Any, form: Mapping[str, Any], camera: Camera | None) -> np.ndarray:
    if isinstance(given, tuple) and [getattr(each, "ndim", 0) for each in given] == [1, 2]:
        raise UsageError(f"{name} is read once a step, so give its latest row, and not (times, rows)")
    if camera and camera.binding.storage in ("encoded", "encoded_float32"):
        given = _decoded(name, given, camera)
    row = numbers(name, given, tuple(form["shape"]), form["dtype"], finite=not camera)
    if camera and row.dtype.kind == "f":
        is_beyond = camera.binding.unit == "0..1" and row.max() > 2
        if is_beyond or (np.asarray(given).dtype.kind != "f" and camera.binding.unit != "0..255"):
            raise UsageError(
                f"{name} was recorded as {row.dtype} {camera.binding.unit}, so these values are in another unit"
            )
    return row


def stream_of(name: str, given: Any, form: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(given, tuple) or len(given) != 2:
        raise UsageError(
            f"{name} is read at its own rate, so give (times, rows) for all its rows since the last step"
        )
    times = numbers(f"the times of {name}", given[0], (np.size(given[0]),), "float64")
    rows = given[1] if len(times) else np.empty((0, *form["shape"]), form["dtype"])
    return nanoseconds(times), numbers(name, rows, (len(times), *form["shape"]), form["dtype"])


def nanoseconds(seconds: np.ndarray) -> np.ndarray:
    if (np.abs(seconds) > 9e9).any():
        raise UsageError(f"times are in seconds; found {np.abs(seconds).max():g}")
    return Ticks.of(seconds, "s").times


def numbers(name: str, given: Any, shape: tuple[int, ...], dtype: Any, finite: bool = True) -> np.ndarray:
    dtype = np.dtype(dtype)
    try:
        values = np.asarray(given, object if dtype.hasobject else None)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"{name} must be an array of the shape {shape}: {error}") from None
    if values.shape != shape and not (values.size == np.prod(shape) == 1):
        raise UsageError(f"{name} must have the shape {shape}; found {values.shape}")
    if dtype.hasobject:
        return values.reshape(shape).copy()[()]
    if values.dtype.kind not in "biuf":
        raise UsageError(f"{name} must hold numbers; found {given!r:.40}")
    with np.errstate(over="ignore", invalid="ignore"):
        typed = values.astype(dtype).reshape(shape)
    if dtype.kind == "f" and finite and not np.isfinite(typed).all():
        raise UsageError(
            f"{name} is not finite at {np.argwhere(~np.isfinite(np.atleast_1d(typed)))[0].tolist()}"
        )
    if dtype.kind != "f" and values.dtype != dtype and (typed != values.reshape(shape)).any():
        raise UsageError(f"{name} was recorded as {dtype}, which cannot hold these {values.dtype} values")
    return typed


def _decoded(name: str, given: Any, camera: Camera) -> Any:
    if not isinstance(given, bytes) and np.ndim(given) != 1:
        if camera.binding.colours == "bgr":
            raise UsageError(
                f"{name} was recorded with red and blue swapped in its JPEGs, so give such a JPEG"
            )
        return given
    try:
        return camera.decoded(bytes(given))
    except BadRows as error:
        raise UsageError(f"{name} {error}") from None
