"""The baselines of ingest: a dataset's first rows or episodes, through its own reader. Prints JSON.

    time_reading.py lerobot FOLDER ROWS OUT
    time_reading.py rlds FOLDER EPISODES OUT

The actions that were read go to OUT (.npy). Imports and opening are not timed.
"""

import json
import sys
import time

import numpy as np


def lerobot(folder, count):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    dataset = LeRobotDataset("local/ours", root=folder, video_backend="pyav")
    dataset[0]
    return (dataset[row]["action"].numpy()[None] for row in range(min(count, len(dataset))))


def rlds(folder, count):
    """Each episode's steps in one batch, which is many times as fast as one by one."""
    from offline_tfds import tfds

    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    episodes = tfds.builder_from_directory(folder).as_dataset("train", read_config=in_order).take(count)
    batches = episodes.flat_map(lambda episode: episode["steps"].batch(2**20))
    return (steps["action"] for steps in batches.as_numpy_iterator())


if __name__ == "__main__":
    kind, folder, count, out = sys.argv[1:]
    reading = {"lerobot": lerobot, "rlds": rlds}[kind](folder, int(count))
    start = time.perf_counter()
    actions = np.concatenate(list(reading))
    seconds = time.perf_counter() - start
    np.save(out, actions)
    print(json.dumps({"count": len(actions), "seconds": seconds}))
