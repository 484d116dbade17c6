"""Flat drawings of a simulation from two cameras and two tactile sensors, as H.264 files."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from tabero_lake.physics.kinematics import panda_pose
from tabero_lake.sample.contact import TACTILE_SIZE
from tabero_lake.sample.scene import FPS
from tabero_lake.sample.simulation import Simulation

# (points (N, 3) in the base frame, step) -> (N, 2) in units of the picture's side, from its top left.
Projection = Callable[[np.ndarray, int], np.ndarray]

_WALL, _TABLE, _PASTRY, _ARM, _FINGER = "#dfe5ea", "#b99668", "#e8a13c", "#f4f4f2", "#33373d"
_GEL, _DOT, _OUTLINE = "#86a7b8", "#14181c", "#4a4036"
# Colour, radius, height and number of sides.
_OBJECTS = {
    "plate_1": ("#fbfbf8", 0.07, 0.004, 20),
    "akita_black_bowl_1": ("#26262a", 0.05, 0.04, 16),
    "glazed_rim_porcelain_ramekin_1": ("#a9bfd6", 0.035, 0.035, 16),
    "cookies_1": ("#b5402f", 0.05, 0.025, 4),
}


def write_videos(folder: Path, demo: int, simulation: Simulation, size: int) -> None:
    """Write a demo's four videos into its task's folder under `video_datasets`."""
    position, rotation = panda_pose(simulation.joints)
    axes = rotation.as_matrix()

    def agent_view(points: np.ndarray, step: int) -> np.ndarray:
        return points @ [[0, 0.95], [1.5, 0], [0, -1.2]] + (0.5, 0.25)

    def wrist_view(points: np.ndarray, step: int) -> np.ndarray:
        x, y, z = ((points - position[step]) @ axes[step]).T
        return 0.5 + 0.7 * np.column_stack([y, -x]) / np.maximum(z + 0.14, 0.02)[:, None]

    def hand(step: int) -> list[tuple[str, np.ndarray]]:
        left, right = simulation.fingers[step]
        parts = [
            (_FINGER, _box((-0.009, left, -0.05), (0.009, left + 0.012, 0.008))),
            (_FINGER, _box((-0.009, -right - 0.012, -0.05), (0.009, -right, 0.008))),
            (_ARM, _box((-0.02, -0.075, -0.10), (0.02, 0.075, -0.05))),
            (_ARM, _box((-0.025, -0.035, -0.7), (0.025, 0.035, -0.10))),
        ]
        return [(colour, corners @ axes[step].T + position[step]) for colour, corners in parts]

    def camera(project: Projection, wall: float, hand_parts: int) -> Iterator[Image.Image]:
        props = [(_OBJECTS[name][0], _prism(name) + simulation.scene.objects[name]) for name in _OBJECTS]
        for step in range(len(position) - 1):
            picture = Image.new("RGB", (size, size), _TABLE)
            draw = ImageDraw.Draw(picture)
            if wall:
                draw.rectangle((0, 0, size, wall * size), _WALL)
            for colour, points in [*props, (_PASTRY, simulation.nodes[step]), *hand(step)[:hand_parts]]:
                pixels = project(points, step) * size
                draw.polygon(pixels[ConvexHull(pixels).vertices].ravel().tolist(), colour, _OUTLINE)
            yield picture

    _encode(folder / "videos" / f"demo_{demo}_agentview_rgb.mp4", camera(agent_view, 0.4, 4), (size, size))
    _encode(folder / "videos" / f"demo_{demo}_eye_in_hand_rgb.mp4", camera(wrist_view, 0, 2), (size, size))
    for finger, side in enumerate(("left", "right")):
        path = folder / "tactile_outputs" / f"demo_{demo}_gsmini_{side}_markers_rgb.mp4"
        _encode(path, map(_gel, simulation.markers[:-1, finger, 1]), TACTILE_SIZE)


def _box(low: tuple[float, ...], high: tuple[float, ...]) -> np.ndarray:
    return np.where(np.arange(8)[:, None] & (1, 2, 4), high, low)


def _prism(name: str) -> np.ndarray:
    _, radius, height, sides = _OBJECTS[name]
    turns = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    return np.array([(radius * np.cos(a), radius * np.sin(a), z) for a in turns for z in (0, height)])


def _gel(markers: np.ndarray) -> Image.Image:
    picture = Image.new("RGB", TACTILE_SIZE, _GEL)
    draw = ImageDraw.Draw(picture)
    for u, v in markers.round().tolist():
        draw.ellipse((u - 3, v - 3, u + 3, v + 3), _DOT)
    return picture


def _encode(path: Path, pictures: Iterator[Image.Image], size: tuple[int, int]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=FPS, options={"preset": "ultrafast", "crf": "26"})
        codec = stream.codec_context
        codec.width, codec.height = size
        codec.pix_fmt = "yuv420p"
        # Tasks already run in parallel, and one thread makes the bytes the same on every machine.
        codec.thread_count = 1
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture), format="rgb24")))
        container.mux(stream.encode())
