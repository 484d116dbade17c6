"""What a squeeze does: the pastry's FEM nodes, the fingers' forces and the tactile markers."""

from __future__ import annotations

import numpy as np

from tabero_lake.sample.scene import PASTRY_RADII

METRIC_ID = "fem_rms_rigid_aligned_bbox_pct_v1"
TACTILE_SIZE = (320, 240)

_STIFFNESS = 1500.0  # N per metre of indentation
_WEIGHT = 0.5  # N
_MARKERS = np.stack(np.meshgrid(np.linspace(30, 290, 11), np.linspace(24, 216, 9)), axis=-1).reshape(-1, 2)


def _sphere(count: int) -> np.ndarray:
    """Evenly spread points on the unit sphere."""
    z = np.linspace(1, -1, count)
    turn = np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z])


_UNIT_NODES = np.vstack([_sphere(90), 0.5 * _sphere(25)])
REST_NODES = _UNIT_NODES * PASTRY_RADII
# Node motion per metre that each finger presses in: a dent along y, and a bulge along x and z.
DENT = _UNIT_NODES * (0.35, -1.0, 0.3) * np.exp(-2 * _UNIT_NODES[:, :1] ** 2)


def deformation(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Largest and RMS node displacement of each frame, as `METRIC_ID` defines them."""
    centred = nodes.astype(np.float64)
    centred -= centred.mean(axis=1, keepdims=True)
    u, _, vt = np.linalg.svd(centred.transpose(0, 2, 1) @ centred[0])
    u[..., 2] *= np.sign(np.linalg.det(u @ vt))[:, None]
    distance = np.linalg.norm(centred @ (u @ vt) - centred[0], axis=2)
    percent = 100 * distance / np.linalg.norm(np.ptp(centred[0], axis=0))
    return percent.max(axis=1), np.sqrt((percent**2).mean(axis=1))


def indentation_for(rms_percent: float, rest_in_world: np.ndarray) -> float:
    """How far (m) each finger must press in to deform the pastry by so much."""
    diagonal = np.linalg.norm(np.ptp(rest_in_world, axis=0))
    return float(rms_percent / 100 * diagonal / np.sqrt((DENT**2).sum(axis=1).mean()))


def finger_forces(indentation: np.ndarray, load: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(T, finger, xyz) in newtons. `load` is the share of the pastry's weight that the fingers bear."""
    forces = rng.normal(0, 0.02, (len(indentation), 2, 3))
    forces[..., 0] += load[:, None] * _WEIGHT / 2
    forces[..., 2] += indentation[:, None] * (-_STIFFNESS, _STIFFNESS)
    forces[indentation <= 0] = 0
    return forces


def marker_motion(forces: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(T, finger, reference/current, marker, uv) in pixels: pressure spreads markers, shear drags them."""
    offsets = _MARKERS - rng.normal(np.divide(TACTILE_SIZE, 2), 12, (2, 1, 2))
    reach = np.exp(-(offsets**2).sum(axis=-1, keepdims=True) / (2 * 70**2))
    spread = 0.04 * np.abs(forces[..., None, 2:]) * offsets
    drag = 10 * forces[..., None, 1::-1]
    current = _MARKERS + reach * (spread + drag)
    # A simulated gel is noisy only while something touches it.
    touched = forces.any(axis=-1)
    current[touched] += rng.normal(0, 0.02, current[touched].shape)
    return np.stack([np.broadcast_to(_MARKERS, current.shape), current], axis=2)
