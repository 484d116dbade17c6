"""Compares `Selection.samples` with `LeRobotDataset` on our export: value for value, and mask for mask.

check_samples.py write FOLDER      with this package: the exports, and our samples of the same selections
check_samples.py compare FOLDER    with LeRobot
"""

import json
import sys
from pathlib import Path

import numpy as np

# Our name, LeRobot's key, and the offsets.
KEYS = [
    ("signal.state", "observation.state", [-1, 0]),
    ("signal.action", "action", list(range(50))),
    ("signal.markers", "observation.tactile.marker_motion", [-4, -2, 0]),
    ("signal.net_force", "observation.tactile.net_force", [3]),
]
BOOKKEEPING = ("task", "episode_index", "frame_index")


def write(folder):
    from tabero_lake import Lake, write_sample

    write_sample(folder / "recordings", tasks=2, demos=1, frames=(40, 70), videos=False, workers=1)
    lake = Lake(folder / "root", workers=1)
    lake.ingest(folder / "recordings", name="soft")
    whole = lake.select("soft")
    for case, selection in {"whole": whole, "trimmed at 10 Hz": whole.trim_idle().resample(10)}.items():
        lake.export_lerobot(selection, folder / "exports" / case, flatten=False)
        batch = selection.samples({name: steps for name, _, steps in KEYS})[:]
        np.savez(
            folder / f"{case}.npz", **batch | {key: batch[key].astype(str) for key in ("task", "episode_id")}
        )


def compare(folder):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    pairs = [(name + end, key + end) for name, key, _ in KEYS for end in ("", "_is_pad")]
    for saved in (folder / "whole.npz", folder / "trimmed at 10 Hz.npz"):
        export, ours = folder / "exports" / saved.stem, dict(np.load(saved))
        fps = json.loads((export / "meta/info.json").read_text())["fps"]
        times = {key: [step / fps for step in steps] for _, key, steps in KEYS}
        dataset = LeRobotDataset("local/ours", root=export, delta_timestamps=times, video_backend="pyav")
        items = [dataset[index] for index in range(len(dataset))]
        for name, key in [*pairs, *zip(BOOKKEEPING, BOOKKEEPING, strict=True)]:
            theirs = np.array([np.asarray(item[key]) for item in items])
            np.testing.assert_array_equal(ours[name], theirs, err_msg=name, strict=True)
        print(f"LeRobotDataset with delta_timestamps: {saved.stem}: {len(items)} samples agree", flush=True)


if __name__ == "__main__":
    {"write": write, "compare": compare}[sys.argv[1]](Path(sys.argv[2]))
