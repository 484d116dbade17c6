"""The table-top scene of each task: where things stand and what the robot is told."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

SUITE = "libero_spatial"
ASSET = "soft_pastry005"
FPS = 20
PASTRY_RADII = np.array([0.036, 0.028, 0.018])

# Instruction, the object that it refers to, and that object's offset (m) from the pastry.
_PLACES = (
    ("next to the ramekin", "glazed_rim_porcelain_ramekin_1", (0.10, -0.03)),
    ("next to the cookie box", "cookies_1", (0.11, -0.02)),
    ("next to the black bowl", "akita_black_bowl_1", (0.11, -0.04)),
    ("in front of the ramekin", "glazed_rim_porcelain_ramekin_1", (-0.11, 0.0)),
    ("in front of the cookie box", "cookies_1", (-0.11, 0.0)),
    ("in front of the black bowl", "akita_black_bowl_1", (-0.12, 0.0)),
    ("behind the ramekin", "glazed_rim_porcelain_ramekin_1", (0.11, 0.0)),
    ("behind the cookie box", "cookies_1", (0.11, 0.01)),
    ("behind the black bowl", "akita_black_bowl_1", (0.12, 0.0)),
    ("left of the cookie box", "cookies_1", (0.0, 0.11)),
)
_HOMES = {
    "akita_black_bowl_1": (0.68, 0.05),
    "cookies_1": (0.30, 0.26),
    "glazed_rim_porcelain_ramekin_1": (0.66, 0.22),
    "plate_1": (0.50, 0.14),
    "flat_stove_1": (0.25, -0.42),
    "wooden_cabinet_1": (0.35, 0.48),
}


@dataclass(frozen=True)
class Scene:
    """Positions are in metres in the robot's base frame, whose z = 0 is the table."""

    pastry: np.ndarray
    pastry_yaw: float
    objects: dict[str, np.ndarray]


def task_name(task: int) -> str:
    return f"{SUITE}_task{task}"


def instruction(task: int) -> str:
    return f"pick up the pastry {_PLACES[task % len(_PLACES)][0]} and place it on the plate"


def arrange(task: int, rng: np.random.Generator) -> Scene:
    """A task's layout, disturbed a little as at every reset of a simulator."""
    x, y, yaw = np.random.default_rng(task).uniform((0.42, -0.18, -0.5), (0.54, -0.08, 0.5))
    _, landmark, (dx, dy) = _PLACES[task % len(_PLACES)]
    places = {**_HOMES, landmark: (x + dx, y + dy)}
    objects = {name: np.append(place + rng.uniform(-0.01, 0.01, 2), 0.0) for name, place in places.items()}
    pastry = np.append(rng.uniform(-0.02, 0.02, 2) + np.array([x, y]), PASTRY_RADII[2])
    return Scene(pastry, yaw + rng.uniform(-0.15, 0.15), objects)
