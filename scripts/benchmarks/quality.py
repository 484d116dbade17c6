"""Whether `quality` finds synthetic faults planted in real demos, whether that helps a policy, and its cost."""

import os
import re
import shutil
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pandas as pd
import pusht
import zarr
from harness import Bench, Run
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation

from tabero_lake import Lake

Demo = dict[str, np.ndarray]
_NARROW = ("actions", "obs/eef_pose", "obs/arm_joint_pos", "obs/gripper_pos", "obs/gripper_net_force")
SPOILED = 0.3
FAULTS = ("noise", "bias", "lag", "swapped columns", "wrong task, elsewhere", "wrong task, backwards")


class Dataset(NamedTuple):
    name: str
    demos: list[Demo]
    signals: dict[str, str]
    size: float  # of noise and bias in the columns that move the robot: about that of a usual command
    columns: int
    elsewhere: Callable[[Demo], Demo]
    backwards: Callable[[Demo], Demo]


def run(bench: Bench) -> None:
    for load, variable in ((_pusht, "TABERO_LAKE_DATASETS"), (_isaac_lab, "TABERO_LAKE_REAL_DATA")):
        if not (folder := os.environ.get(variable)) or not Path(folder).is_dir():
            bench.row(
                f"Planted faults in {load.__doc__}", f"skipped: set {variable} (see docs/development.md)"
            )
            continue
        for dataset in load(Path(folder)):
            dataset = dataset._replace(demos=dataset.demos[:30]) if bench.small else dataset
            _detection(bench, dataset)
            if load is _pusht:
                _policy(bench, dataset)
    _cost(bench)


def _pusht(folder: Path) -> list[Dataset]:
    """Push-T"""
    group = zarr.open_group(folder / "zarr" / "pusht.zarr", mode="r")
    ends = group["meta/episode_ends"][:-1]
    states, actions = (np.split(group[f"data/{name}"][:], ends) for name in ("state", "action"))

    def elsewhere(demo: Demo) -> Demo:
        """Turned about the middle of the table, so that the block goes to the opposite corner."""
        angles = (demo["state"][:, 4] + np.pi) % (2 * np.pi)
        return {
            "state": np.column_stack([512 - demo["state"][:, :4], angles]),
            "action": 512 - demo["action"],
        }

    def backwards(demo: Demo) -> Demo:
        """From the goal to the start, with each target as far ahead of the pusher as it was."""
        state, lead = demo["state"][::-1], (demo["action"] - demo["state"][:, :2])[::-1]
        return {"state": state, "action": state[:, :2] - np.roll(lead, -1, axis=0)}

    demos = [{"state": state, "action": action} for state, action in zip(states, actions, strict=True)]
    return [
        Dataset("Push-T", demos, {"state": "state", "action": "action:absolute"}, 25, 2, elsewhere, backwards)
    ]


def _isaac_lab(folder: Path) -> list[Dataset]:
    """Isaac Lab demos"""
    paths = {
        "action": "actions",
        "position": "obs/eef_pos",
        "turn": "obs/eef_quat",
        "fingers": "obs/gripper_pos",
    }
    signals = {
        "action": "action:ik_rel",
        "ee_position": "position",
        "ee_rotation": "turn:wxyz",
        "fingers": "fingers",
    }
    quarter = Rotation.from_euler("z", 90, degrees=True)

    def elsewhere(demo: Demo) -> Demo:
        """Stacking beside the robot, and not in front of it."""
        action, turn = demo["action"].astype(float), Rotation.from_quat(demo["turn"], scalar_first=True)
        return demo | {
            "action": np.hstack([quarter.apply(action[:, :3]), quarter.apply(action[:, 3:6]), action[:, 6:]]),
            "position": quarter.apply(demo["position"]),
            "turn": (quarter * turn).as_quat(scalar_first=True),
        }

    def backwards(demo: Demo) -> Demo:
        """Unstacking."""
        action = np.roll(demo["action"][::-1], -1, axis=0) * [-1, -1, -1, -1, -1, -1, 1]
        return {name: values[::-1] for name, values in demo.items()} | {"action": action}

    found = []
    for name, stem in (("teleoperated", "stack_teleop"), ("generated", "stack_generated_failed")):
        with h5py.File(folder / "isaaclab" / f"{stem}.hdf5") as file:
            demos = [{key: demo[path][:] for key, path in paths.items()} for demo in file["data"].values()]
        size = float(np.concatenate([demo["action"][:, :3] for demo in demos]).std())
        found.append(Dataset(f"Isaac Lab, {name}", demos, signals, size, 3, elsewhere, backwards))
    return found


def _spoiled(dataset: Dataset, demo: Demo, fault: str, rng: np.random.Generator) -> Demo:
    """Each fault has its own strength, from a half to one and a half of the usual."""
    if fault.startswith("wrong task"):
        return dataset.elsewhere(demo) if fault.endswith("elsewhere") else dataset.backwards(demo)
    action, strength = demo["action"].copy(), rng.uniform(0.5, 1.5)
    moving = action[:, : dataset.columns]
    if fault == "noise":
        moving += rng.normal(0, strength * dataset.size, moving.shape)
    elif fault == "bias":
        direction = rng.normal(size=dataset.columns)
        moving += strength * dataset.size * direction / np.linalg.norm(direction)
    elif fault == "lag":
        action = action[np.maximum(np.arange(len(action)) - round(8 * strength), 0)]
    else:
        pair = rng.choice(dataset.columns, 2, replace=False)
        moving[:, pair] = moving[:, pair[::-1]]
    return demo | {"action": action}


def planted(dataset: Dataset, faults: tuple[str, ...], seed: int) -> tuple[list[Demo], np.ndarray]:
    """The demos, and which of them have been spoiled, with these faults in turn."""
    rng, demos = np.random.default_rng(seed), list(dataset.demos)
    chosen = rng.permutation(len(demos))[: round(SPOILED * len(demos)) * bool(faults)]
    for turn, number in enumerate(chosen):
        demos[number] = _spoiled(dataset, demos[number], faults[turn % len(faults)], rng)
    return demos, np.isin(np.arange(len(demos)), chosen)


def scored(bench: Bench, dataset: Dataset, demos: list[Demo]) -> pd.DataFrame:
    (folder := bench.scratch("quality")).mkdir()
    with h5py.File(folder / "demos.hdf5", "w") as file:
        for number, demo in enumerate(demos):
            for name, values in demo.items():
                file[f"data/demo_{number}/{name}"] = values.astype(np.float32)
    lake = Lake(folder / "root", workers=1)
    with warnings.catch_warnings(action="ignore"):
        lake.ingest(folder / "demos.hdf5", "demos", signals=dataset.signals)
    lake.score("demos")
    table = lake.episodes("demos")
    bench.agree(table["source_demo"].tolist() == [f"demo_{n}" for n in range(len(demos))], "the demos' order")
    return table


def auc(goodness: np.ndarray, spoiled: np.ndarray) -> float:
    """The chance that a spoiled demo ranks below one that is not."""
    return float((1 + np.sign(goodness[~spoiled][:, None] - goodness[spoiled])).mean() / 2)


def _detection(bench: Bench, dataset: Dataset) -> None:
    seeds = range(100, 100 + (1 if bench.small else 5))
    for fault in FAULTS:
        found = []
        for seed in seeds:
            demos, spoiled = planted(dataset, (fault,), seed)
            table = scored(bench, dataset, demos)
            chance = np.random.default_rng([seed, 1]).random(len(demos))
            rankings = table["quality"].to_numpy(float), -table["num_frames"].to_numpy(float), chance
            found.append([auc(each, spoiled) for each in rankings])
        (ours, length, by_chance), lowest = np.mean(found, axis=0), min(each[0] for each in found)
        measured = f"AUC {ours:.2f} (lowest seed {lowest:.2f}); length {length:.2f}, chance {by_chance:.2f}"
        bench.row(f"{dataset.name} ({len(dataset.demos)} demos), {fault}", measured, "0.9", ours >= 0.9)


def _policy(bench: Bench, dataset: Dataset) -> None:
    try:
        pusht.simulator()
    except ImportError:
        return bench.row("Push-T simulator", "skipped: pip install '.[sim]', which brings gym-pusht")
    seeds, count = (range(1), 2) if bench.small else (range(100, 103), 200)
    for title, faults, least in (("noise, bias and lag", FAULTS[:3], 0.2), ("nothing", (), 0)):
        shares = []
        for seed in seeds:
            demos, spoiled = planted(dataset, faults, seed)
            table, every = scored(bench, dataset, demos), np.arange(len(demos))
            best = every[table["quality"].to_numpy(float) > SPOILED]
            subsets = {
                "all": every,
                "the best 70%": best,
                "excess below 3": every[table["score_excess"].to_numpy(float) < 3],
                "a random 70%": np.random.default_rng([seed, 1]).permutation(every)[: len(best)],
                "the shortest 70%": np.argsort(table["num_frames"].to_numpy())[: len(best)],
            } | ({"the unspoiled": every[~spoiled]} if faults else {})
            starts = range(seed * count, (seed + 1) * count)
            shares.append(
                {name: pusht.solved([demos[n] for n in own], starts) for name, own in subsets.items()}
            )
        mean = pd.DataFrame(shares).mean()
        bench.row(
            f"Push-T simulator, {title} planted, share of {count * len(seeds)} starts solved",
            ", ".join(f"{name} {share:.2f}" for name, share in mean.items()),
            f"the best 70% at least {100 * least:+.0f} points",
            mean["the best 70%"] - mean["all"] >= least,
        )


def _cost(bench: Bench) -> None:
    def first_run(command: str, lake: Path) -> Run:
        # A fresh lake has no stored results. Its files never change, so links do for a copy.
        root = shutil.copytree(lake, bench.scratch("quality-root"), copy_function=os.link)
        return bench.command(command, "--root", root)

    lake = bench.lake()
    score, audit = bench.alternate(lambda: first_run("score", lake), lambda: first_run("audit", lake))
    bench.within("Score against audit", score, audit, 2)
    # The tasks stay and grow, which is what could make a search slow.
    runs = []
    for times in (1, 10):
        recordings = bench.generated(f"quality-{times}", partial(_write_variants, bench.recordings(), times))
        root = bench.scratch("quality-lake")
        bench.command("ingest", recordings, "--name", "soft", "--root", root)
        runs += bench.alternate(partial(first_run, "score", root), repeats=1)
    ranked = [int(re.findall(r"([\d,]+) ranked", each.result)[-1].replace(",", "")) for each in runs]
    bench.agree(ranked[1] == 10 * ranked[0] > 0, "the number of demos that were ranked")
    bench.within("Score on ten times the demos in each task", runs[1], runs[0], 12)
    bench.memory("Score on ten times the demos, memory", runs[1])


def _write_variants(recordings: Path, times: int, folder: Path) -> None:
    """Each demo at so many speeds, so that none is a copy. FEM nodes and markers would take gigabytes."""
    for source in sorted(recordings.rglob("*.hdf5")):
        (target := folder / source.relative_to(recordings)).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(source) as old, h5py.File(target, "w") as new:
            new.create_group("data").attrs.update(old["data"].attrs)
            for demo in old["data"].values():
                arrays = {path: demo[path][:] for path in _NARROW}
                frames = len(arrays["actions"])
                for count in frames + (np.arange(times) - times // 2) * (frames // 30):
                    group = new.create_group(f"data/demo_{len(new['data'])}")
                    group.attrs.update({**demo.attrs, "num_samples": count})
                    at = np.linspace(0, frames - 1, count)
                    group.update(
                        {
                            path: make_interp_spline(range(frames), rows, 1)(at).astype("f4")
                            for path, rows in arrays.items()
                        }
                    )
