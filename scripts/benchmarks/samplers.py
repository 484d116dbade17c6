"""What the benchmarks of training share: the names that they read, and processes with torch that read them."""

import json
import os
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from exports import CHECKOUT, OFFLINE, READERS, SCRIPTS
from harness import Bench, Run

CAMERAS, SIDE = ("agentview_rgb", "eye_in_hand_rgb"), 224
CHOSEN = [word for name in CAMERAS for word in ("--camera", name)]
# Our name, LeRobot's key, and the offsets.
Keys = list[tuple[str, str, int | list[int]]]
ACTIONS = ("signal.action", "action", list(range(50)))
STATE = ("signal.state", "observation.state", 0)
WITH_VIDEO = [ACTIONS, *((f"signal.camera.{name}", f"observation.images.{name}", 0) for name in CAMERAS)]
NO_VIDEO = [ACTIONS, STATE, ("signal.markers", "observation.tactile.marker_motion", 0)]


class Sampler:
    """`time_samples.py` in one of the readers' environments, with the packages of these lists beside it."""

    def __init__(self, bench: Bench, name: str, *lists: str, variables: Mapping[str, str] = {}) -> None:
        home = READERS / name
        if not home.exists():
            bench.process([CHECKOUT / "scripts/check-readers", "--setup"])
        self.python, self._folder = home / "bin/python", bench.scratch(name)
        self._is_ours, extra, links = name == "dataloader", self._folder / "extra", self._folder / "ffmpeg"
        install = ["pip", "install", "--no-deps", "--python", home, "--target", extra]
        bench.process([sys.executable, "-m", "uv", *install, *(f"-r{SCRIPTS / each}" for each in lists)])
        # torchcodec gets the FFmpeg libraries that PyAV brings, under the names that it looks for.
        (libraries,) = home.glob("lib/*/site-packages/av.libs")
        links.mkdir()
        for file in libraries.glob("lib[as][vw]*"):
            (links / f"{file.name.split('-')[0]}.so.{file.name.split('.')[2]}").symlink_to(file)
        self.variables = OFFLINE | {
            "HF_HOME": str(self._folder / "huggingface"),
            "PYTHONPATH": f"{extra}:{CHECKOUT}",
            "LD_LIBRARY_PATH": f"{links}:{libraries}",
            **variables,
        }

    @contextmanager
    def started(self) -> Iterator["Sampler"]:
        with (
            (self._folder / "log").open("w") as log,
            subprocess.Popen(
                [self.python, SCRIPTS / "time_samples.py"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | self.variables,
                text=True,
                bufsize=1,
            ) as self._process,
        ):
            yield self

    def open(
        self, root: object, keys: Keys, batches: np.ndarray, workers: int = 0, **options: object
    ) -> Callable[[], Run]:
        """A contender that gives the seconds for each sample. Its result is the last batch, by our names."""
        own = {name: name if self._is_ours else key for name, key, _ in keys}
        out = self._folder / f"{uuid.uuid4().hex}.npz"
        case = {
            "reader": "ours" if self._is_ours else "lerobot",
            "root": str(root),
            "offsets": {own[name]: steps for name, _, steps in keys},
            "batches": batches.tolist(),
            "workers": workers,
            "out": str(out),
        }

        def read() -> Run:
            print(json.dumps(case | options), file=self._process.stdin)
            if not (answer := self._process.stdout.readline()):
                raise SystemExit(f"reading {root} failed:\n{(self._folder / 'log').read_text()[-3000:]}")
            with np.load(out) as batch:
                return Run(
                    float(answer) / batches.size, result={name: batch[key] for name, key in own.items()}
                )

        read()
        return read

    def close_all(self) -> None:
        print("null", file=self._process.stdin)


def export(bench: Bench, root: Path, name: str, *options: object) -> Path:
    bench.command("export", "lerobot", "soft", "--root", root, "--out", out := bench.scratch(name), *options)
    return out


def apart(frames: np.ndarray, count: int, size: int) -> np.ndarray:
    """Random batches in which no two samples share an episode, as among the many episodes of a real dataset."""
    random = np.random.default_rng(0)
    episodes = np.array([random.permutation(len(frames))[:size] for _ in range(count)])
    return (np.cumsum(frames) - frames)[episodes] + random.integers(frames[episodes])


def check_agreement(bench: Bench, ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> None:
    for name, found in theirs.items():
        if name.startswith("signal.camera"):
            # Each side may have compressed or resized them in its own way.
            errors = np.abs(_coarse(np.moveaxis(found, 1, -1)) - _coarse(ours[name]))
            bench.agree(errors.max() < 6, f"{name}, by {errors.max():.1f} levels")
        else:
            # A vision-only export leaves the forces out of the action, and a tensor has one axis there.
            own = ours[name][..., : found.shape[-1]] if name == ACTIONS[0] else ours[name]
            bench.agree(np.allclose(found.ravel(), own.ravel(), atol=1e-4), name)


def _coarse(pictures: np.ndarray) -> np.ndarray:
    count, height, width, _ = pictures.shape
    return pictures.reshape(count, 8, height // 8, 8, width // 8, 3).mean(axis=(2, 4))
