"""Times batches of samples: ours, or those of `LeRobotDataset` on Parquet and MP4 or on Lance.

Each line on stdin is a case, as JSON, and is answered by a line on stdout. A case is opened and read once before it is
timed, so that every worker and decoder is ready, and stays open until a line of `null` comes.
"""

import json
import multiprocessing
import os
import sys
import time
import warnings

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate


class Forgetful:
    """LeRobot keeps what is all of a small dataset and next to nothing of a large one, so this drops it before each
    batch. On Lance that is 2 GiB of the video bytes fetched, and its decoders stay open. Otherwise it is 100 decoders,
    each at the frame that it read last."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __getitems__(self, indices):
        from lerobot.datasets.video_utils import _default_decoder_cache

        if self.dataset.meta.storage_format == "lance":
            for (_, source), _ in self.dataset.reader._decoder_cache._items.values():
                source._starts, source._chunks, source.buffered = [], [], 0
        else:
            _default_decoder_cache.clear()
        return self.dataset.__getitems__(indices)


def ours(root, offsets, **options):
    from tabero_lake import Lake

    return Lake(root, workers=1).select("soft").samples(offsets, **options)


def lerobot(root, offsets, side=None, forgetful=False, **options):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset
    from torchvision.transforms.v2 import Resize

    dataset = LeRobotDataset(
        "local/ours",
        root=root,
        delta_timestamps={key: [step / 20 for step in steps] for key, steps in offsets.items() if steps != 0},
        image_transforms=side and Resize((side, side)),
        return_uint8=True,
        **options,
    )
    return Forgetful(dataset) if forgetful else dataset


def opened(reader, batches, workers, out, **options):
    """A function that reads all batches, and gives the seconds that it took: by the clock with workers, else of CPU."""
    dataset = {"ours": ours, "lerobot": lerobot}[reader](**options)
    # Lance does not survive a fork, and asks for this way to start.
    context = multiprocessing.get_context("fork" if reader == "ours" else "forkserver")
    loader = workers and DataLoader(
        dataset,
        batch_sampler=batches,
        num_workers=workers,
        persistent_workers=True,
        multiprocessing_context=context,
    )
    clock = time.perf_counter if workers else time.process_time

    def read():
        start = clock()
        for batch in loader if workers else map(dataset.__getitems__, batches):  # noqa: B007
            pass
        seconds = clock() - start
        last = batch if workers else default_collate(batch)
        np.savez(out, **{key: last[key].numpy() for key in options["offsets"]})
        return seconds

    read()
    return read


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    multiprocessing.set_forkserver_preload(
        ["lerobot.datasets.lerobot_dataset", "lerobot.datasets.lance_backend"]
    )
    # Libraries print too.
    answers, cases = os.fdopen(os.dup(1), "w"), {}
    os.dup2(2, 1)
    for line in sys.stdin:
        if (case := json.loads(line)) is None:
            cases.clear()
        elif line not in cases:
            cases[line] = opened(**case)
            print(0, file=answers, flush=True)
        else:
            print(cases[line](), file=answers, flush=True)


if __name__ == "__main__":
    main()
