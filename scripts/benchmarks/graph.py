"""Linking a node table, against masked, blocked brute force on the same pools and workers.

Each measurement is a new process that runs this file. Cold is its first build, which starts the workers and
imports everything; warm is its second. pynndescent caches its compiled code on disk, so that is timed once.
"""

import json
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from harness import Bench, Run, duration

from tabero_lake.graph import NodeTable, grip_flag
from tabero_lake.graph.build import Recipe, link
from tabero_lake.graph.constants import ALIGN, SIBLING, Constants
from tabero_lake.graph.nodes import Trajectory, build_nodes
from tabero_lake.graph.pools import Pool, kernel_weights, make_pools
from tabero_lake.runtime.cluster import Runner, batches

RELATIONS = {"sibling": SIBLING, "align": ALIGN}
HOME = np.array([0, -0.16, 0, -2.44, 0, 2.23, 0.79])
TASK_SPREAD = np.array([0.3, 0.35, 0.25, 0.35, 0.3, 0.3, 0.6])
DEMO_SPREAD = 0.05
MEMORY_LIMIT = 2 * 2**30


def run(bench: Bench) -> None:
    sizes = [(3, 6), (12, 6), (2, 40)] if bench.small else [(10, 50), (130, 50), (2, 2000)]
    # The small run leaves pynndescent out, because its compilation alone takes minutes.
    methods = ["exact"] if bench.small else ["exact", "approx"]
    environment = {"NUMBA_CACHE_DIR": str(bench.scratch("numba"))}
    for size in sizes:
        label, headline = "{} tasks x {} demos".format(*size), size == sizes[1]
        folder = bench.generated("graph-{}x{}".format(*size), partial(write_nodes, *size))
        measure = partial(measure_process, bench, folder, environment)
        if size == sizes[0] and "approx" in methods:
            first = measure("approx")
            bench.row(f"{label}, approx, first use (compiles)", duration(first.seconds), peak=first.peak)
        contenders = [partial(measure, method) for method in ("brute", *methods)]
        baseline, *runs = bench.alternate(*contenders, repeats=None if size == sizes[0] else 1)
        for method, ours in zip(methods, runs, strict=True):
            work = f"{label} ({ours.result['nodes']:,} nodes), {method}"
            report(bench, work, method, ours, baseline, headline)
    measure_command(bench, *sizes[1])


def report(bench: Bench, work: str, method: str, ours: Run, baseline: Run, headline: bool) -> None:
    """The speed targets bind the default, which is exact at all these sizes."""
    target = (5 if headline else 1) if method == "exact" else None
    bench.faster(f"{work}, cold", ours, baseline, target)
    bench.faster(f"{work}, warm", Run(ours.result["warm"]), Run(baseline.result["warm"]), target)
    with np.load(ours.result["pairs"]) as found, np.load(baseline.result["pairs"]) as true:
        recalls = {name: np.isin(true[name], found[name], assume_unique=True).mean() for name in RELATIONS}
    text = ", ".join(f"{name} {recall:.4f}" for name, recall in recalls.items())
    if method == "exact":
        # The baseline ranks in float32, so it swaps a few near ties.
        bench.agree(min(recalls.values()) > 0.995, f"{work} has a recall of {text}")
        bench.row(f"{work}, share of the baseline's edges", text)
    else:
        least = 0.98 if headline else 0.95
        text += f"; {ours.result['exact_pools']} pools searched exactly"
        bench.row(f"{work}, recall", text, f"{least}", min(recalls.values()) >= least)
    if headline:
        bench.memory(f"{work}, memory", ours, MEMORY_LIMIT)


def measure_process(bench: Bench, folder: Path, environment: dict[str, str], method: str) -> Run:
    pairs = bench.scratch(f"pairs-{method}").with_suffix(".npz")
    process = bench.process([sys.executable, __file__, method, folder / "nodes.npz", pairs], environment)
    result = json.loads(process.result) | {"pairs": pairs}
    return Run(result["cold"], process.peak, result)


def measure_command(bench: Bench, tasks: int, demos: int) -> None:
    recordings = bench.generated(f"graph-libero-{tasks}x{demos}", partial(write_libero, tasks, demos))
    root, out = bench.scratch("graph-lake"), bench.scratch("graph-files")
    bench.command("ingest", recordings, "--name", "libero", "--root", root)
    command = bench.command("graph", "--root", root, "--out", out, "--json")
    summary = json.loads(command.result)
    bench.agree(
        all(summary["relations"][name]["method"] == "exact" for name in RELATIONS), "auto is not exact"
    )
    work = f"whole graph command with --out, {summary['nodes']:,} nodes and {summary['edges']:,} edges"
    bench.memory(work, command, MEMORY_LIMIT)


def synthetic_demos(tasks: int, demos: int) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Task, joints and fingers. From one home pose, each follows its task's waypoints at its own pace."""
    from scipy.interpolate import PchipInterpolator

    rng = np.random.default_rng(0)
    for task in range(tasks):
        waypoints = np.vstack([HOME, HOME + rng.normal(size=(6, 7)) * TASK_SPREAD])
        for _ in range(demos):
            phase = np.linspace(0, 1, rng.integers(220, 330))
            knots = np.append(0, rng.uniform(0.75, 1.25, 6).cumsum())
            knots /= knots[-1]
            joints = PchipInterpolator(knots, waypoints + rng.normal(0, DEMO_SPREAD, (7, 7)))(phase)
            finger = np.where((phase > knots[2]) & (phase < knots[5]), 0.015, 0.04)
            yield task, joints, np.outer(finger, [1, -1])


def write_nodes(tasks: int, demos: int, folder: Path) -> None:
    trajectories, task_ids = [], []
    for task, joints, fingers in synthetic_demos(tasks, demos):
        unused = np.empty((len(joints), 0))
        trajectories.append(Trajectory(joints, grip_flag(fingers), np.zeros(len(joints)), unused, unused))
        task_ids.append(task)
    folder.mkdir()
    nodes = build_nodes(trajectories, task_ids, [str(task) for task in range(tasks)], Constants().coarsen)
    np.savez(folder / "nodes.npz", **vars(nodes))


def write_libero(tasks: int, demos: int, folder: Path) -> None:
    from tabero_lake.physics.kinematics import panda_pose

    folder.mkdir()
    for number, (task, joints, fingers) in enumerate(synthetic_demos(tasks, demos)):
        position, rotation = panda_pose(joints)
        pose = np.hstack([position, rotation.as_rotvec()])
        with h5py.File(folder / f"task_{task}_demo.hdf5", "a") as file:
            demo = file.create_group(f"data/demo_{number % demos}")
            demo["actions"] = np.column_stack(
                [np.gradient(pose, axis=0), np.where(grip_flag(fingers), 1, -1)]
            )
            demo["obs/joint_states"], demo["obs/gripper_states"] = joints, fingers
            demo["obs/ee_pos"], demo["obs/ee_ori"] = pose[:, :3], pose[:, 3:]


def brute_force(pools: list[Pool]) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """The baseline: each pool's relation, symmetrised pairs and weights. It builds no CSR table."""
    results = []
    for pool in pools:
        points, labels = pool.points - pool.points.mean(axis=0), pool.labels
        columns, squares = -2 * points.T.copy(), (points**2).sum(axis=1)
        step, keys = max(16, 2**18 // len(points)), []
        for start in range(0, len(points), step):
            scores = points[start : start + step] @ columns
            scores += squares
            np.putmask(scores, labels[start : start + step, None] == labels, np.inf)
            nearest = np.argpartition(scores, pool.k - 1, axis=1)[:, : pool.k]
            rows, ranks = np.nonzero(np.take_along_axis(scores, nearest, axis=1) < np.inf)
            keys += [
                pair_keys(start + rows, nearest[rows, ranks]),
                pair_keys(nearest[rows, ranks], start + rows),
            ]
        pairs = np.sort(np.concatenate(keys))
        dst, src = np.divmod(pairs[np.diff(pairs, prepend=-1) != 0], 2**32)
        weights = kernel_weights(pool.points, src, dst, Constants().kernel_bw)
        results.append((pool.rel, pair_keys(pool.nodes[dst], pool.nodes[src]), weights))
    return results


def pair_keys(dst: np.ndarray, src: np.ndarray) -> np.ndarray:
    return dst.astype(np.int64) << 32 | src


def time_baseline(nodes: NodeTable, runner: Runner) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """One run serves as both cold and warm: the workers start on a trivial pool, which is timed apart."""
    start = time.perf_counter()
    two = np.arange(2)
    runner.map(brute_force, [[Pool(SIBLING, 0, 1, two, nodes.q[:2], two, two)]] * (2 * runner.workers))
    started = time.perf_counter()
    pools = sorted(make_pools(nodes, Constants(), 0), key=lambda pool: -len(pool.nodes))
    tasks = batches(pools, [len(pool.nodes) for pool in pools], 8000)
    results = [result for batch in runner.map(brute_force, tasks) for result in batch]
    end = time.perf_counter()
    pairs = {
        name: np.concatenate([keys for rel, keys, _ in results if rel == wanted])
        for name, wanted in RELATIONS.items()
    }
    return {"cold": end - start, "warm": end - started}, pairs


def time_ours(
    nodes: NodeTable, runner: Runner, method: str
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    figures = {}
    for state in ("cold", "warm"):
        start = time.perf_counter()
        edges, searches = link(nodes, Recipe.from_options(method, 0, None, {}), runner)
        figures[state] = time.perf_counter() - start
    figures["exact_pools"] = sum(search["pools"]["exact"] for search in searches.values())
    rows = {name: edges.rel == rel for name, rel in RELATIONS.items()}
    return figures, {name: pair_keys(edges.dst[chosen], edges.src[chosen]) for name, chosen in rows.items()}


def main(method: str, nodes_file: str, pairs_file: str) -> None:
    nodes, runner = NodeTable(**np.load(nodes_file)), Runner()
    figures, pairs = time_baseline(nodes, runner) if method == "brute" else time_ours(nodes, runner, method)
    np.savez(pairs_file, **pairs)
    print(json.dumps(figures | {"nodes": len(nodes)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
