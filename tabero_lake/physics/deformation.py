"""SoftVTBench's deformation metric: how far a soft body's nodes move once rigid motion is removed."""

import re

import numpy as np

METRIC_ID = "fem_rms_rigid_aligned_bbox_pct_v1"

# Frames are aligned in blocks that stay in the processor's cache.
_BLOCK_VALUES = 2**18
# Down to this determinant of a matrix of norm 1, these steps converge to rounding error.
_SMALLEST_DETERMINANT = 1e-6
_NEWTON_STEPS = 6
# For each entry of a flattened 3 x 3 matrix, the four entries of its minor.
_MINORS = np.array(
    [
        [3 * ((row + down) % 3) + (column + right) % 3 for row in range(3) for column in range(3)]
        for down, right in ((1, 1), (2, 2), (1, 2), (2, 1))
    ]
)


def reference_diagonal(nodes: np.ndarray) -> float:
    """The bounding-box diagonal of the first frame of `nodes` (frame, node, xyz)."""
    first = nodes[0].astype(np.float64)
    with np.errstate(invalid="ignore"):
        return float(np.linalg.norm(first.max(axis=0) - first.min(axis=0)))


def aligned_deformation(nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The RMS and the largest node displacement of each frame, in percent of the first frame's diagonal.

    Each frame of `nodes` (frame, node, xyz) is centred and aligned to the first by a proper rotation.
    A frame with a non-finite node gives NaN; so does every frame if the first has no finite size.
    """
    rms, largest = np.full((2, len(nodes)), np.nan)
    diagonal = reference_diagonal(nodes) if nodes.size else 0.0
    if not 1e-12 < diagonal < np.inf:
        return rms, largest

    count = nodes.shape[1]
    reference = nodes[0].astype(np.float64)
    reference -= reference.mean(axis=0)
    # With a frame as a flat row, one product with `basis` gives its covariance and centroid, and another
    # poses the reference on it. The reference sums to zero, so the frame needs no centring. The products
    # are taken frame by frame, because for a whole block BLAS starts threads that fight with Dask's.
    basis = np.kron(np.vstack([reference.T, np.ones(count)]), np.eye(3)).copy(order="C")
    step = max(1, _BLOCK_VALUES // (3 * count))
    for start in range(0, len(nodes), step):
        block = slice(start, start + step)
        frames = nodes[block].reshape(-1, 3 * count).astype(np.float64)
        with np.errstate(all="ignore"):
            pose = (frames[:, None] @ basis.T).reshape(-1, 4, 3)
            broken = ~np.isfinite(pose).all(axis=(1, 2))
            pose[broken] = 0.0
            pose[:, :3] = _nearest_rotations(pose[:, :3])
            pose[:, 3] /= count
            pose[broken] = np.nan
            frames -= (pose.reshape(-1, 1, 12) @ basis)[:, 0]
            frames *= frames
            squared = frames[:, 0::3] + frames[:, 1::3]
            squared += frames[:, 2::3]
        rms[block] = squared.mean(axis=1)
        largest[block] = squared.max(axis=1)
    return np.sqrt(rms) * (100 / diagonal), np.sqrt(largest) * (100 / diagonal)


def aligned_nodes(first: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two frames (node, xyz), both centred, and the second turned onto the first. NaN if either is not finite."""
    if not (np.isfinite(first).all() and np.isfinite(nodes).all()):
        return np.full_like(first, np.nan, float), np.full_like(nodes, np.nan, float)
    rest, now = (frame - frame.mean(axis=0, dtype=np.float64) for frame in (first, nodes))
    return rest, now @ _kabsch((now.T @ rest)[None])[0]


def _nearest_rotations(covariances: np.ndarray) -> np.ndarray:
    """Kabsch: the proper rotation closest to each 3 x 3 matrix.

    Newton's iteration for the polar factor runs on all matrices at once, several times faster than an SVD of
    each. It would find a mirror image where one fits best, so those frames and flat ones take the SVD.
    """
    matrices = _unit(covariances.reshape(-1, 9).T.copy())
    regular = (matrices[:3] * _cofactors(matrices)[:3]).sum(axis=0) > _SMALLEST_DETERMINANT
    for _ in range(_NEWTON_STEPS):
        matrices = _unit(matrices + _unit(_cofactors(matrices)))
    rotations = np.sqrt(3) * matrices.T.reshape(-1, 3, 3)
    if not regular.all():
        rotations[~regular] = _kabsch(covariances[~regular])
    return rotations


def _kabsch(covariances: np.ndarray) -> np.ndarray:
    u, _, vt = np.linalg.svd(covariances)
    u[np.linalg.det(u @ vt) < 0, :, 2] *= -1
    return u @ vt


def _unit(matrices: np.ndarray) -> np.ndarray:
    return matrices / np.sqrt(np.einsum("it,it->t", matrices, matrices))


def _cofactors(matrices: np.ndarray) -> np.ndarray:
    """Of matrices that are flattened into columns."""
    a, d, b, c = matrices[_MINORS]
    return a * d - b * c


def bbox_change(dimensions: np.ndarray) -> np.ndarray:
    """The Euclidean change of the bounding box's size (frame, xyz) since the first frame."""
    dimensions = dimensions.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.linalg.norm(dimensions - dimensions[:1], axis=1)


def asset_of(field: str) -> str | None:
    """The soft body whose nodes a variable holds, where its name tells."""
    match = re.fullmatch(r"states\.deformable_object\.(.+)\.nodal_pos_w", field)
    return match[1] if match else None
