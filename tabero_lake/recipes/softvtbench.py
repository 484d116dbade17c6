"""What SoftVTBench's policies observe."""

from __future__ import annotations

import numpy as np

from tabero_lake.errors import MissingSignal
from tabero_lake.model.bindings import CAMERA, SIGNAL
from tabero_lake.model.fields import Meaning
from tabero_lake.physics.pictures import resize_bilinearly
from tabero_lake.recipes.bound import Bound
from tabero_lake.recipes.cameras import Camera, cameras_of
from tabero_lake.recipes.pictures import Fit
from tabero_lake.recipes.recipe import Input, Recipe, made, single
from tabero_lake.recipes.signals import signal
from tabero_lake.recipes.standard import pose_and_finger

SIDE, _GRID, HISTORY = 224, 4, 8
# The benchmark resizes in this way when it evaluates, so a policy sees the same pictures there.
FIT, CELL = (Fit((side, side), resize=resize_bilinearly) for side in (SIDE, SIDE // _GRID))


def state(signals: Bound) -> Recipe:
    return pose_and_finger(signals, signal(signals, "ee_rotvec"))


def marker_history(signals: Bound) -> Recipe:
    """Both sensors are joined along the marker axis."""
    markers = signal(signals, "markers")
    inputs = Input(markers, (-1, 0)), Input(markers, first=1)
    about = Meaning("reference markers at t = 0, current at t - 1 and t")
    return single(made(markers.name, _history, *inputs, shape=(3, markers.width // 4, 2), meaning=about))


def sensor(signals: Bound, side: str) -> Camera:
    found = [one for one in cameras_of(signals).values() if one.kind == "tactile" and side in one.name]
    if not found:
        raise MissingSignal(f"layout softvtbench needs the {side} tactile video")
    # The benchmark trains on the videos with markers, where both kinds were recorded.
    return max(found, key=lambda camera: camera.name.endswith("markers_rgb"))


def mosaic(signals: Bound) -> Recipe:
    """A grid of the last 8 frames of the left sensor and then the right, row by row and oldest first."""
    cameras = (signals.recipe(SIGNAL + CAMERA + sensor(signals, side).name) for side in ("left", "right"))
    cells = (CELL.applied(FIT.applied(camera, False), False) for camera in cameras)
    inputs = (Input(each, tuple(range(1 - HISTORY, 1))) for each in cells)
    return made(f"{SIGNAL}tactile_mosaic", tiled, *inputs, shape=(SIDE, SIDE, 3))


def tiled(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    grid = np.hstack([left, right]).reshape(len(left), _GRID, _GRID, *left.shape[2:])
    return grid.swapaxes(2, 3).reshape(len(left), SIDE, SIDE, 3)


def _history(markers: np.ndarray, first: np.ndarray) -> np.ndarray:
    current = markers[:, :, :, 1].reshape(len(markers), 2, 2 * markers.shape[-2], 2)
    reference = np.broadcast_to(first[:1, :, 0].reshape(-1, 2), current[:, :1].shape)
    return np.hstack([reference, current])
