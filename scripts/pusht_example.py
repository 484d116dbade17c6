"""The whole loop in the Push-T simulator: demos, a set, two policies, their rollouts, and a comparison.

    python scripts/pusht_example.py [PUSHT.zarr]      needs the extra `sim`

Without a replay buffer of Push-T demos whose goal is at (356, 356), it records synthetic ones with a crude script.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from gym_pusht.envs import PushTEnv
from scipy.spatial import KDTree

import tabero_lake

GOAL, STEPS, CHUNK = np.array([356, 356, np.pi / 4]), 300, 12
UNSEEN = range(100_000, 100_050)
Policy = Callable[[dict], np.ndarray]


@tabero_lake.recipe(state="state")
def scene(state: np.ndarray) -> np.ndarray:
    """The pusher from the block, and the block, in pixels. Its angle counts as the place of a point on its rim."""
    return np.c_[
        state[:, :2] - state[:, 2:4], state[:, 2:4], 100 * np.cos(state[:, 4]), 100 * np.sin(state[:, 4])
    ]


def played(seed: int, control: Callable[[np.ndarray], np.ndarray]) -> dict:
    world, states, actions, best = PushTEnv(obs_type="state"), [], [], 0.0
    state, _ = world.reset(seed=seed)
    world.goal_pose, success = GOAL, False
    while len(states) < STEPS and not success:
        states.append(state)
        actions.append(control(state).clip(0, 512))
        state, _, success, _, told = world.step(actions[-1])
        best = max(best, told["coverage"])
    return {
        "state": np.array(states),
        "action": np.array(actions),
        "seed": seed,
        "success": success,
        "coverage": best,
    }


def scripted(state: np.ndarray) -> np.ndarray:
    """Goes round behind the block, and pushes it towards the goal."""
    pusher, block = state[:2] @ [1, 1j], state[2:4] @ [1, 1j] + 40j * np.exp(1j * state[4])
    way = GOAL[:2] @ [1, 1j] + 40j * np.exp(1j * GOAL[2]) - block
    off = np.angle((pusher - block) / -way)
    wanted = (
        block
        if abs(off) < 0.4
        else block + 120 * np.exp(1j * (np.angle(pusher - block) - np.sign(off) * 0.5))
    )
    target = pusher + (wanted - pusher) * min(1, 25 / abs(wanted - pusher)) * (abs(way) > 10)
    return np.array([target.real, target.imag])


def fitted(samples) -> Policy:
    """It gives the chunk that followed the nearest scene, turned as the block is."""
    batch = samples[:]
    tree = KDTree(batch["scene"])

    def policy(observation: dict) -> np.ndarray:
        nearest = tree.query(observation["scene"])[1]
        turn = complex(*observation["scene"][4:]) / complex(*batch["scene"][nearest, 4:])
        return batch["signal.action"][nearest] @ [[turn.real, turn.imag], [-turn.imag, turn.real]]

    return policy


def rollouts(file: Path, policy: Policy) -> Iterator[dict]:
    """This is all that runs on a robot."""
    robot = tabero_lake.load_interface(file, recipes=[scene])
    commands: list[np.ndarray] = []

    def control(state: np.ndarray) -> np.ndarray:
        observation = robot.observe({"state": state})
        if not commands:
            commands.extend(robot.act(policy(observation)))
        return commands.pop(0)

    for seed in UNSEEN:
        robot.reset()
        commands.clear()
        yield played(seed, control)


def main(work: Path, recorded: str | None) -> None:
    lake, about = tabero_lake.Lake(work / "lake", workers=1), {"fps": 10, "task": "push the T onto its goal"}
    lake.ingest(recorded or (played(seed, scripted) for seed in range(40)), "demos", **about)
    lake.name_signals("demos", {"action": "action:absolute"})
    demos = lake.select("demos").freeze("v1").with_names({"scene": scene, "block": "state[2:4]"})
    for name, chosen in {"all_demos": demos, "five_demos": demos[:5]}.items():
        offsets = {"scene": 0, "signal.action": range(CHUNK)}
        samples = chosen.samples(offsets, relative={"signal.action": "block"})
        samples.interface().save(work / f"{name}.json")
        lake.ingest(rollouts(work / f"{name}.json", fitted(samples)), name, **about)
    comparison = lake.compare(["all_demos", "five_demos"])
    coverage = lake.episodes(["all_demos", "five_demos"]).groupby("collection")["coverage"].mean()
    print(comparison.runs[["name", "episodes", "success_rate"]], comparison.pairs, coverage, sep="\n\n")
    if comparison.pairs["paired"].tolist() != [len(UNSEEN)] or coverage["all_demos"] < (
        0.9 if recorded else 0.2
    ):
        sys.exit("the policy has not learnt what it should")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), *sys.argv[1:2] or [None])
