"""The baseline for safety: read each demo's nodes with h5py and align them frame by frame with NumPy.

It prints each demo's peak deformation as JSON. It computes no diagnostics and stores nothing.
"""

import json
import sys
from pathlib import Path

import h5py
import numpy as np


def peak_deformation(nodes: np.ndarray) -> float:
    rest = nodes[0] - nodes[0].mean(axis=0)
    peak = 0.0
    for frame in nodes:
        centred = frame - frame.mean(axis=0)
        u, _, vt = np.linalg.svd(centred.T @ rest)
        rotation = u @ np.diag([1, 1, np.sign(np.linalg.det(u @ vt))]) @ vt
        distances = np.linalg.norm(centred @ rotation - rest, axis=1)
        peak = max(peak, np.sqrt(np.mean(distances**2)))
    return 100 * peak / np.linalg.norm(np.ptp(rest, axis=0))


def main(folder: Path) -> None:
    peaks = {}
    for path in sorted(folder.rglob("*.hdf5")):
        with h5py.File(path) as file:
            for name, demo in file["data"].items():
                nodes = demo[f"states/deformable_object/{demo.attrs['asset_name']}/nodal_pos_w"][()]
                peaks[f"{path}:{name}"] = peak_deformation(nodes.astype(np.float64))
    print(json.dumps(peaks))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
