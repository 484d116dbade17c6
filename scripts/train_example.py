"""Trains a small policy on tactile, state and camera input from a frozen split, on the CPU. Needs PyTorch.

    python scripts/train_example.py                          on synthetic demos, in a temporary lake
    python scripts/train_example.py --root LAKE --set v1     on your own set, with splits train and val

It fails unless the validation loss falls below that of predicting the mean action.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

from tabero_lake import Lake, write_sample

TOUCH, STATE, ACTION = "signal.marker_displacement", "signal.state", "signal.action"
HORIZON, SIDE = 8, 32


class Policy(nn.Module):
    def __init__(self, sample, camera):
        super().__init__()
        self.camera, self.chunk = camera, sample[ACTION].shape
        self.sight = nn.Sequential(
            nn.Conv2d(3, 8, 4, 4),
            nn.ReLU(),
            nn.Conv2d(8, 16, 2, 2),
            nn.ReLU(),
            nn.Flatten(),
            nn.LazyLinear(16),
        )
        self.touch = nn.Sequential(nn.Flatten(), nn.LazyLinear(16), nn.Tanh())
        self.head = nn.Sequential(nn.LazyLinear(256), nn.ReLU(), nn.Linear(256, sample[ACTION].size))

    def forward(self, batch):
        pictures = batch[self.camera].permute(0, 3, 1, 2) / 255
        seen = [self.sight(pictures), self.touch(batch[TOUCH]), batch[STATE].flatten(1)]
        return self.head(torch.cat(seen, dim=1)).unflatten(1, self.chunk)


def errors(predicted, batch):
    """The squared error of each step of each chunk that is not padding."""
    return (predicted - batch[ACTION]).square().mean(dim=2)[~batch[f"{ACTION}_is_pad"]]


@torch.no_grad()
def validation_loss(predict, loader):
    return torch.cat([errors(predict(batch), batch) for batch in loader]).mean().item()


def train(lake, name, camera, epochs):
    offsets = {camera: 0, TOUCH: 0, STATE: [-1, 0], ACTION: range(HORIZON)}
    options = {
        "image_size": SIDE,
        "cached": True,
        "normalize": dict.fromkeys((TOUCH, STATE, ACTION), "mean_std"),
    }
    training = lake.select(name, where="split = 'train'").trim_idle().samples(offsets, **options)
    held_out = lake.select(name, where="split = 'val'").trim_idle()
    validation = DataLoader(
        held_out.samples(offsets, statistics=training.statistics, **options), batch_size=256
    )

    torch.manual_seed(0)
    policy = Policy(training[0], camera)
    loss = validation_loss(policy, validation)  # this also gives the lazy layers their sizes
    # The actions are normalised by the training split, so their mean is zero.
    of_mean = validation_loss(lambda batch: 0, validation)
    optimiser = torch.optim.AdamW(policy.parameters(), 2e-3)
    for epoch in range(1, epochs + 1):
        for batch in DataLoader(training, batch_size=32, shuffle=True):
            optimiser.zero_grad()
            errors(policy(batch), batch).mean().backward()
            optimiser.step()
        loss = validation_loss(policy, validation)
        print(
            f"epoch {epoch}: validation loss {loss:.3f}; predicting the mean gives {of_mean:.3f}", flush=True
        )
    return loss < of_mean


def synthetic_lake(folder, name):
    write_sample(folder / "recordings", tasks=1, demos=12, frames=(50, 70), image_size=64, workers=1)
    lake = Lake(folder / "lake", workers=1)
    lake.ingest(folder / "recordings", name="synthetic")
    lake.select("synthetic").freeze(name, splits={"train": 0.75, "val": 0.25}, seed=0)
    return lake


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--root", help="the lake; by default, one of synthetic demos is made")
    parser.add_argument("--set", default="v1", help="a frozen set with the splits train and val")
    parser.add_argument("--camera", default="agentview_rgb")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lake = Lake(arguments.root) if arguments.root else synthetic_lake(Path(folder), arguments.set)
        if not train(lake, arguments.set, f"signal.camera.{arguments.camera}", arguments.epochs):
            sys.exit("The policy is no better than the mean.")


if __name__ == "__main__":
    main()
