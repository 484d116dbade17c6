"""A throwaway policy in the Push-T simulator: it plays what the nearest recorded state did next."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

GOAL = (356, 356, np.pi / 4)
_CHUNK, _STEPS = 8, 300
_BLOCK_RADIUS = 100  # pixels; it weighs the block's angle against positions
_AGENT_WEIGHT = 0.5


def simulator():
    """Raises ImportError without gym-pusht."""
    from gym_pusht.envs import PushTEnv

    return PushTEnv(obs_type="state")


def solved(demos: Sequence[dict[str, np.ndarray]], starts: range) -> float:
    """The share of these seeded starts from which the block comes to cover 95% of the goal."""
    tree = KDTree(_features(np.concatenate([demo["state"] for demo in demos])))
    places = [(demo, frame) for demo in demos for frame in range(len(demo["state"]))]
    world = simulator()

    def solves(seed: int) -> bool:
        state, _ = world.reset(seed=seed)
        world.goal_pose = np.array(GOAL)
        for _ in range(_STEPS // _CHUNK):
            demo, frame = places[tree.query(_features(state[None])[0])[1]]
            then = demo["state"][frame]
            # Each target keeps its place relative to the block.
            offsets = (demo["action"][frame : frame + _CHUNK] - then[2:4]) @ [1, 1j]
            for target in offsets * np.exp(1j * (state[4] - then[4])) + state[2:4] @ [1, 1j]:
                state, _, done, _, _ = world.step(np.clip([target.real, target.imag], 0, 512))
                if done:
                    return True
        return False

    return float(np.mean([solves(seed) for seed in starts]))


def _features(states: np.ndarray) -> np.ndarray:
    turn = _BLOCK_RADIUS * np.column_stack([np.cos(states[:, 4]), np.sin(states[:, 4])])
    return np.hstack([_AGENT_WEIGHT * states[:, :2], states[:, 2:4], turn])
