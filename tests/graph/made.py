"""Demos as (task, joints, grip), made up or read from files, and graphs built from them without a lake."""

import tempfile

import numpy as np

from tabero_lake.graph.assembly import Assembly, Demo
from tabero_lake.graph.design import Design
from tabero_lake.graph.job import open_graph
from tabero_lake.graph.nodes import Trajectory
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location
from tests.recorders import read_demos


def clustered(tasks, demos, frames, seed=0):
    """Demos that follow their task's own path, so that a pose's nearest are all in its task."""
    rng, made = np.random.default_rng(seed), []
    for task in range(tasks):
        waypoints = rng.normal(0, 0.35, (5, 7))
        for _ in range(demos):
            phase = np.linspace(0, 1, frames + rng.integers(frames // 4))
            own = waypoints + rng.normal(0, 0.05, waypoints.shape)
            joints = np.column_stack([np.interp(phase, np.linspace(0, 1, 5), joint) for joint in own.T])
            made.append((task, joints, (phase > rng.uniform(0.3, 0.4)) & (phase < 0.8)))
    return made


def irregular(seed):
    """A few short demos with a flickering gripper. Odd seeds put the poses on a grid, which makes ties."""
    rng, made = np.random.default_rng(seed), []
    joints = rng.choice([1, 6, 7])
    for task in range(rng.integers(1, 4)):
        for _ in range(rng.integers(1, 5)):
            frames = rng.choice([2, 3, 6, 21, 45, 90])
            q = rng.integers(0, 2, (frames, joints)) / 4 if seed % 2 else rng.normal(0, 0.1, (frames, joints))
            made.append((task, q, (rng.random(frames) < 0.1).cumsum() % 2))
    return made


def graph_of(demos, *, knn="exact", seed=0, workers=1, **options):
    recipe = Design.from_options(knn, seed, None, options)
    origins = {
        "demo_collection": np.full(len(demos), "made"),
        "demo_episode_index": np.arange(len(demos)),
        "demo_episode_id": np.arange(len(demos)).astype(str),
    }
    with tempfile.TemporaryDirectory() as folder:
        assembly = Assembly(Location(folder), recipe, Runner(workers))
        assembly.read([Demo(task, len(q), (q, grip)) for task, q, grip in demos], _trajectory)
        assembly.write_nodes([f"task {n}" for n in range(demos[-1][0] + 1)], origins)
        searches = assembly.link()
        assembly.write_edges()
        assembly.finish({"searches": searches, "one_pool": recipe.one_pool})
        return open_graph("made", Location(folder)).load()


def _trajectory(source):
    q, grip = source
    stage, ee, a = np.zeros(len(q)), np.zeros((len(q), 6)), np.zeros((len(q), 7))
    return Trajectory(q, np.array(grip, np.uint8), stage, ee, a), ""


def assert_same(one, other):
    for table in ("nodes", "edges"):
        for name, array in vars(getattr(one.load(), table)).items():
            np.testing.assert_array_equal(getattr(getattr(other, table), name), array, name, strict=True)


def closed(fingers):
    return [(abs(left) + abs(right)) / 2 < 0.035 for left, right in fingers]


def libero_demos(files):
    """Each file is a task."""
    found = [(task, demo.arrays) for task, path in enumerate(files) for demo in read_demos(path).values()]
    return [(task, d["obs/joint_states"], closed(d["obs/gripper_states"])) for task, d in found]


def isaac_demos(files):
    """Each file is a task. The joints of a frame are those before its step."""
    field, demos = "articulation/robot/joint_position", []
    for task, path in enumerate(files):
        for demo in read_demos(path).values():
            joints = np.vstack([demo.arrays[f"initial_state/{field}"], demo.arrays[f"states/{field}"][:-1]])
            demos.append((task, joints[:, :7], closed(demo.arrays["obs/gripper_pos"])))
    return demos
