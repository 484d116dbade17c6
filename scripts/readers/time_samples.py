"""The benchmark's baseline for samples: `LeRobotDataset` with `delta_timestamps`, on one core.

time_samples.py EXPORT DECODER REQUEST OUT     REQUEST is JSON: each key's offsets, the indices, and a side or null
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from torchvision.transforms.v2 import Resize


def main(export, decoder, request, out):
    torch.set_num_threads(1)
    offsets, indices, side = json.loads(Path(request).read_text())
    times = {key: [step / 20 for step in steps] for key, steps in offsets.items() if steps != 0}
    dataset = LeRobotDataset(
        "local/ours",
        root=export,
        delta_timestamps=times,
        video_backend=decoder,
        image_transforms=side and Resize((side, side)),
    )
    # One pass first, so that torchcodec has opened every video.
    for start in dataset.meta.episodes["dataset_from_index"]:
        dataset[start]
    start = time.process_time()
    for index in indices:
        item = dataset[index]
    seconds = time.process_time() - start
    np.savez(out, **{key: item[key] for key in offsets})
    return {"count": len(indices), "seconds": seconds}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
