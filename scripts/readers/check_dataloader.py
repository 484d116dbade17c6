"""Reads windows and samples through PyTorch's own DataLoader and samplers, and compares what it gives."""

import os
import sys
from pathlib import Path

import av
import numpy as np
import torch
from demos import first_demos

from tabero_lake import Lake, mix, write_sample

FIELDS = {"actions": "action", "obs.gripper_marker_motion": "marker_motion", "video.agentview_rgb": "frames"}
LENGTH, STRIDE = 4, 3


class OnlyBatches(torch.utils.data.Dataset):
    """Has no `__getitem__`, so it fails unless the loader fetches in batches."""

    def __init__(self, windows):
        self.__getitems__, self.count = windows.__getitems__, len(windows)

    def __len__(self):
        return self.count


def plain_windows(recordings):
    windows = []
    for demo in first_demos(recordings, None):
        with av.open(str(demo["videos"]["agentview_rgb"])) as container:
            demo["frames"] = np.array(
                [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
            )
        for first in range(0, len(demo["action"]) - LENGTH + 1, STRIDE):
            windows.append({field: demo[name][first : first + LENGTH] for field, name in FIELDS.items()})
    return windows


def check(label, dataset, expected, **options):
    order = np.random.default_rng(0).permutation(len(expected)).tolist()
    batches = list(torch.utils.data.DataLoader(dataset, batch_size=8, sampler=order, **options))
    for field in FIELDS:
        found = torch.cat([batch[field] for batch in batches]).numpy()
        np.testing.assert_array_equal(
            found, np.array([expected[index][field] for index in order]), strict=True
        )
    print(f"DataLoader of torch {torch.__version__}: {label}: {len(order)} windows agree", flush=True)


def check_ranks(selection):
    """Two ranks of a distributed sampler, each with a worker, see a mix once between them."""
    camera = "signal.camera.agentview_rgb"
    offsets = {camera: 0, "signal.state": [-1, 0], "signal.action": range(8)}
    parts = [part.samples(offsets, image_size=16, cached=True) for part in (selection[:1], selection[1:])]
    mixed, seen = mix(parts, weights=[3, 1], length=200), []
    for rank, method in enumerate(("fork", "spawn")):
        sampler = torch.utils.data.DistributedSampler(mixed, num_replicas=2, rank=rank)
        options = {"num_workers": 1, "multiprocessing_context": method, "timeout": 120}
        batches = list(torch.utils.data.DataLoader(mixed, batch_size=16, sampler=sampler, **options))
        for key, expected in mixed[list(sampler)].items():
            np.testing.assert_array_equal(np.concatenate([batch[key] for batch in batches]), expected)
        seen += [index for batch in batches for index in batch["episode_index"].tolist()]
    assert (len(seen), seen.count(0)) == (200, 150)
    print("DataLoader with DistributedSampler: a mix of samples has its shares", flush=True)


def check_robots(lake):
    """Real Isaac Lab, Bridge, GR00T and ManiSkill files beside the synthetic Tabero ones, where they are at hand."""
    real, datasets = (os.environ.get(f"TABERO_LAKE_{name}") for name in ("REAL_DATA", "DATASETS"))
    if not (real and datasets):
        return print("DataLoader: no real datasets are at hand, so they are not mixed", flush=True)
    paths = [f"{real}/isaaclab/stack_teleop.hdf5", f"{datasets}/rlds/bridge_dataset"]
    paths += [f"{datasets}/lerobot/groot_joined_v3.0", f"{datasets}/maniskill/pick_cube"]

    parts = []
    for name in ["soft", *(lake.ingest(path).collection for path in paths)]:
        demos = lake.select(name)
        cameras = [each for each in demos[0].names if each.startswith("signal.camera.")]
        offsets = {"picture": 0, "signal.state": [-1, 0], "signal.action": range(8), "signal.net_force": 0}
        demos = demos.with_names({"picture": cameras[0]} if cameras else {})
        offsets = {key: steps for key, steps in offsets.items() if key in demos[0]}
        parts.append(demos.samples(offsets, image_size=32, normalize={"signal.action": "quantile"}))
    mixed = mix(parts, weights=[1] * 5, pad=True, length=100)
    batches = list(torch.utils.data.DataLoader(mixed, batch_size=20, num_workers=1))

    for key, expected in mixed[:].items():
        np.testing.assert_array_equal(np.concatenate([batch[key] for batch in batches]), expected)
    widths = {
        int(part): int(mask.sum())
        for one in batches
        for part, mask in zip(one["part"], one["signal.action_mask"], strict=True)
    }
    assert widths == {number: part[0]["signal.action"].shape[1] for number, part in enumerate(parts)}
    assert all(mixed.interface(number).commands for number in range(5))
    print(
        f"DataLoader: five robots batch together, with actions of {sorted(widths.values())} columns",
        flush=True,
    )


def main(work):
    write_sample(work / "recordings", tasks=2, demos=2, frames=(30, 50), image_size=64, workers=1)
    lake = Lake(work / "root", workers=1)
    lake.ingest(work / "recordings", name="soft")
    windows = lake["soft"].windows(list(FIELDS), length=LENGTH, stride=STRIDE)
    expected = plain_windows(work / "recordings")
    assert len(windows) == len(expected)
    # These come first, so that the parent has read before it starts workers.
    check("no workers", windows, expected)
    check("batched fetches", OnlyBatches(windows), expected)
    for method in ("fork", "spawn"):
        check(
            f"{method} workers", windows, expected, num_workers=2, multiprocessing_context=method, timeout=120
        )
    check("the parent again", windows, expected)
    check_ranks(lake.select("soft"))
    check_robots(lake)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
