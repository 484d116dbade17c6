"""Per-frame measures of what the two fingers feel, as Tabero defines them."""

import numpy as np

CONTACT_FORCE = 1e-6


def finger_marker_displacement(markers: np.ndarray) -> np.ndarray:
    """The mean marker displacement (..., finger) of (..., finger, reference/current, marker, uv), in pixels."""
    exact = np.result_type(markers.dtype, np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        shift = np.subtract(markers[..., 1, :, :], markers[..., 0, :, :], dtype=exact)
        shift *= shift
        return np.sqrt(shift[..., 0] + shift[..., 1]).mean(axis=-1).astype(np.float64)


def squeeze(forces: np.ndarray) -> np.ndarray:
    """The force with which the fingers (..., finger, xyz) press against each other."""
    return 2 * np.abs(forces[..., 2].astype(np.float64)).min(axis=-1)


def applied_force(forces: np.ndarray) -> np.ndarray:
    """The force (..., xyz) that the fingers (..., finger, xyz) apply beyond their squeeze."""
    with np.errstate(invalid="ignore"):
        total = forces.sum(axis=-2, dtype=np.float64)
        total[..., 2] -= squeeze(forces) / 2 * np.sign(forces[..., 2]).sum(axis=-1)
    return total


def felt(forces: np.ndarray) -> np.ndarray:
    """The sizes of the forces on both fingers (..., finger, xyz), added up."""
    return np.linalg.norm(forces.astype(np.float64), axis=-1).sum(axis=-1)


def in_contact(forces: np.ndarray) -> np.ndarray:
    return felt(forces) > CONTACT_FORCE
