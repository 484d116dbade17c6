"""Synthetic recordings of a rig whose fields no adapter knows."""

import numpy as np

from tests.recorders import Demo, stamped_frames

LENGTHS = (24, 31, 18)


def recordings(lengths=LENGTHS, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"obs/q": (4,), "obs/width": (), "obs/force": (2, 3), "obs/skin": (5,), "actions": (4,)}
    return [
        Demo(
            {path: rng.normal(size=(frames, *shape)).astype("f4") for path, shape in shapes.items()}
            | {"obs/eye": np.array(stamped_frames(frames))},
            {"success": number != 1, "day": "monday" if number < 2 else "friday"},
        )
        for number, frames in enumerate(lengths)
    ]
