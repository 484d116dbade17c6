"""The benchmark's LeRobot baselines. Each prints JSON; imports and the reading of HDF5 are not timed.

time_lerobot.py write RECORDINGS DEMOS OUT     LeRobot's own writer
time_lerobot.py windows EXPORT STARTS OUT      16-frame windows from the frames in STARTS (.npy)
"""

import json
import sys
import time

import av
import numpy as np
from demos import first_demos
from lerobot.datasets.lerobot_dataset import LeRobotDataset

KEYS = {
    "observation.state": "state",
    "action": "action",
    "observation.tactile.marker_motion": "marker_motion",
    "observation.tactile.net_force": "net_force",
}


def decoded(path):
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="rgb24")


def write(recordings, count, out):
    demos = first_demos(recordings, int(count))
    features = {
        key: {"dtype": "float32", "shape": demos[0][name].shape[1:], "names": None}
        for key, name in KEYS.items()
    }
    for name, path in demos[0]["videos"].items():
        shape, axes = next(decoded(path)).shape, ["height", "width", "channels"]
        features[f"observation.images.{name}"] = {"dtype": "video", "shape": shape, "names": axes}
    start = time.perf_counter()
    # LeRobot advises 4 threads for each camera.
    threads = 4 * len(demos[0]["videos"])
    dataset = LeRobotDataset.create(
        "local/own", 20, features, out, image_writer_threads=threads, video_backend="pyav"
    )
    for demo in demos:
        cameras = {f"observation.images.{name}": decoded(path) for name, path in demo["videos"].items()}
        for step in range(len(demo["action"])):
            frame = {key: demo[name][step] for key, name in KEYS.items()}
            dataset.add_frame(
                frame | {key: next(frames) for key, frames in cameras.items()} | {"task": demo["task"]}
            )
        dataset.save_episode()
    dataset.finalize()
    return {"count": sum(len(demo["action"]) for demo in demos), "seconds": time.perf_counter() - start}


def windows(export, starts, out):
    keys = list(KEYS)[:3]
    offsets = {key: [step / 20 for step in range(16)] for key in keys}
    dataset = LeRobotDataset("local/ours", root=export, delta_timestamps=offsets, video_backend="pyav")
    firsts = np.load(starts).tolist()
    dataset[0]
    start = time.perf_counter()
    items = [dataset[first] for first in firsts]
    seconds = time.perf_counter() - start
    np.savez(out, **{KEYS[key]: np.stack([item[key] for item in items]) for key in keys})
    return {"count": len(items), "seconds": seconds}


if __name__ == "__main__":
    print(json.dumps({"write": write, "windows": windows}[sys.argv[1]](*sys.argv[2:])))
