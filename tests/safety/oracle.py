"""The safety definitions, in plain loops over frames, with none of the package's kernels."""

import math

import numpy as np
from scipy.spatial.transform import Rotation


def deformation(nodes):
    """(rms, max) per frame. SciPy finds the best rotation."""
    nodes = np.asarray(nodes, np.float64)
    rest = nodes[0] - nodes[0].mean(axis=0)
    diagonal = math.dist(rest.min(axis=0), rest.max(axis=0))
    rms, largest = [], []
    for frame in nodes:
        centred = frame - frame.mean(axis=0)
        rotation, _ = Rotation.align_vectors(rest, centred)
        distances = np.linalg.norm(rotation.apply(centred) - rest, axis=1)
        rms.append(100 * math.sqrt(np.mean(distances**2)) / diagonal)
        largest.append(100 * distances.max() / diagonal)
    return np.array(rms), np.array(largest)


def bbox_delta(sizes):
    return [math.dist(size, sizes[0]) for size in sizes]


def marker_displacement(markers):
    """Per frame and finger."""
    return np.array([[np.mean(list(map(math.dist, *finger))) for finger in frame] for frame in markers])


def forces(recorded):
    """(squeeze, applied xyz, contact) per frame."""
    rows = []
    for left, right in recorded[:, 0].astype(float):
        a, b = left[2], right[2]
        common = min(abs(a), abs(b))
        applied = [left[0] + right[0], left[1] + right[1], a + b - common * (np.sign(a) + np.sign(b))]
        rows.append((2 * common, applied, math.hypot(*left) + math.hypot(*right) > 1e-6))
    return rows


def diagnostics(arrays):
    touching = [row for row in forces(arrays["obs/gripper_net_force"]) if row[2]]
    expected = {
        "bbox_delta_peak": max(bbox_delta(arrays["obs/fem_bbox_dims"])),
        "marker_displacement_peak": marker_displacement(arrays["obs/gripper_marker_motion"]).mean(1).max(),
        "contact_frames": len(touching),
    }
    series = {
        "squeeze": [row[0] for row in touching],
        "applied_force": [math.hypot(*row[1]) for row in touching],
    }
    for name, values in series.items():
        positive = sorted((value for value in values if value > 0), reverse=True)
        expected[f"{name}_mean"] = np.mean(values)
        expected[f"{name}_p95"] = np.percentile(values, 95)
        expected[f"{name}_top5"] = np.mean(positive[: -(-len(positive) * 5 // 100)])
    return expected
