"""Linking stored nodes, against masked, blocked brute force on the same pools and workers; and the client's memory.

Each measurement is a new process that runs this file. Cold is its first build, which starts the workers and
imports everything; warm is its second.
"""

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

import h5py
import numpy as np
from harness import Bench, Run

from tabero_lake.graph import grip_flag
from tabero_lake.graph.assembly import Assembly, Demo
from tabero_lake.graph.constants import ALIGN, SIBLING, Constants
from tabero_lake.graph.design import Design
from tabero_lake.graph.edges import kernel_weights
from tabero_lake.graph.nodes import Trajectory
from tabero_lake.graph.pools import Plan, Pool, Stored, plan_pools, read_pools
from tabero_lake.runtime.cluster import Runner, batches
from tabero_lake.runtime.location import Location
from tabero_lake.store.groups import Group

RELATIONS = {"sibling": SIBLING, "align": ALIGN}
HOME = np.array([0, -0.16, 0, -2.44, 0, 2.23, 0.79])
TASK_SPREAD = np.array([0.3, 0.35, 0.25, 0.35, 0.3, 0.3, 0.6])
DEMO_SPREAD = 0.05
MEMORY_LIMIT = 2 * 2**30


def run(bench: Bench) -> None:
    sizes = [(3, 6), (12, 6), (2, 40)] if bench.small else [(10, 50), (130, 50), (2, 2000)]
    methods = ["auto", "approx"]
    for size in sizes:
        folder = bench.generated("graph-nodes-{}x{}".format(*size), partial(write_joint_nodes, *size))
        contenders = [partial(measure_process, bench, folder, method) for method in ("brute", *methods)]
        baseline, *runs = bench.alternate(*contenders, repeats=None if size == sizes[0] else 1)
        for method, ours in zip(methods, runs, strict=True):
            work = "{} tasks x {} demos ({:,} nodes), {}".format(*size, ours.result["nodes"], method)
            report(bench, work, method, ours, baseline, headline=size == sizes[1])
    measure_command(bench, *((4, 6) if bench.small else (1070, 50)))


def report(bench: Bench, work: str, method: str, ours: Run, baseline: Run, headline: bool) -> None:
    """The speed targets bind the default, which is exact at all these sizes."""
    target = (5 if headline else 1) if method == "auto" else None
    bench.faster(f"{work}, cold", ours, baseline, target)
    bench.faster(f"{work}, warm", Run(ours.result["warm"]), Run(baseline.result["warm"]), target)
    with np.load(ours.result["pairs"]) as found, np.load(baseline.result["pairs"]) as true:
        recalls = {name: np.isin(true[name], found[name], assume_unique=True).mean() for name in RELATIONS}
    text = ", ".join(f"{name} {recall:.4f}" for name, recall in recalls.items())
    if method == "auto":
        # The baseline ranks in float32, so it swaps a few near ties.
        bench.agree(min(recalls.values()) > 0.995, f"{work} has a recall of {text}")
        bench.row(f"{work}, share of the baseline's edges", text)
    else:
        least = 0.98 if headline else 0.95
        bench.row(f"{work}, recall", text, f"{least}", min(recalls.values()) >= least)
    if headline:
        bench.memory(f"{work}, memory", ours, MEMORY_LIMIT)


def measure_process(bench: Bench, folder: Path, method: str) -> Run:
    scratch = bench.scratch(f"linked-{method}")
    process = bench.process([sys.executable, __file__, method, folder, scratch])
    result = json.loads(process.result) | {"pairs": scratch / "pairs.npz"}
    return Run(result["cold"], process.peak, result)


def measure_command(bench: Bench, tasks: int, demos: int) -> None:
    recordings = bench.generated(f"graph-libero-{tasks}x{demos}", partial(write_libero, tasks, demos))
    root, out = bench.scratch("graph-lake"), bench.scratch("graph-files")
    bench.command("ingest", recordings, "--name", "libero", "--root", root)
    options = ["--root", root, "--out", out, "--workers", 2, "--json"]
    command = bench.process([sys.executable, __file__, "graph", *options])
    printed, client = command.result.rsplit(maxsplit=1)
    summary = json.loads(printed)
    bench.agree(all(summary["relations"][name]["recall"] == 1 for name in RELATIONS), "auto is not exact")
    work = f"whole graph command with --out, {summary['nodes']:,} nodes and {summary['edges']:,} edges"
    bench.memory(f"{work}, the client", Run(command.seconds, int(client)))
    bench.memory(f"{work}, any one process", command, MEMORY_LIMIT)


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


def write_joint_nodes(tasks: int, demos: int, folder: Path) -> None:
    made = synthetic_demos(tasks, demos)
    write_nodes(((task, joints, grip_flag(fingers), None) for task, joints, fingers in made), 5, folder)


def write_nodes(
    made: Iterable[tuple[int, np.ndarray, np.ndarray, np.ndarray | None]], coarsen: int, folder: Path
) -> None:
    """A graph with no neighbours, from each demo's task, joints, grip and embedding."""
    demos = [
        Demo(task, len(q), Trajectory(q, grip, np.zeros(len(q)), q[:, :0], q[:, :0], embedding))
        for task, q, grip, embedding in made
    ]
    recipe = Design.from_options("exact", 0, None, {"coarsen": coarsen, "k_sibling": 0, "k_align": 0})
    assembly = Assembly(Location(folder), recipe, Runner(1))
    assembly.read(demos, lambda trajectory: (trajectory, ""))
    assembly.write_nodes([str(task) for task in range(demos[-1].task + 1)], {})
    assembly.link()
    assembly.write_edges()
    assembly.finish({})


def read_nodes(folder: Path) -> Stored:
    return Group(Location(folder), "nodes.zarr").arrays


def write_libero(tasks: int, demos: int, folder: Path) -> None:
    from tabero_lake.physics.kinematics import panda_pose

    folder.mkdir()
    for task, made in groupby(synthetic_demos(tasks, demos), lambda demo: demo[0]):
        with h5py.File(folder / f"task_{task}_demo.hdf5", "w") as file:
            for number, (_, joints, fingers) in enumerate(made):
                position, rotation = panda_pose(joints)
                pose = np.hstack([position, rotation.as_rotvec()])
                demo = file.create_group(f"data/demo_{number}")
                demo["actions"] = np.column_stack(
                    [np.gradient(pose, axis=0), np.where(grip_flag(fingers), 1, -1)]
                )
                demo["obs/joint_states"], demo["obs/gripper_states"] = joints, fingers
                demo["obs/ee_pos"], demo["obs/ee_ori"] = pose[:, :3], pose[:, 3:]


def brute_neighbours(
    points: np.ndarray, labels: np.ndarray, k: int, queries: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The baseline's search: pairs of a query and one of its `k` nearest points of another label."""
    points = points - points.mean(axis=0)
    columns, squares = -2 * points.T.copy(), (points**2).sum(axis=1)
    step, pairs = max(16, 2**18 // len(points)), []
    for block in np.split(queries, range(step, len(queries), step)):
        scores = points[block] @ columns
        scores += squares
        np.putmask(scores, labels[block, None] == labels, np.inf)
        nearest = np.argpartition(scores, k - 1, axis=1)[:, :k]
        rows, ranks = np.nonzero(np.take_along_axis(scores, nearest, axis=1) < np.inf)
        pairs.append((block[rows], nearest[rows, ranks]))
    return tuple(map(np.concatenate, zip(*pairs, strict=True)))


def brute_force(pools: list[tuple[Plan, Pool]]) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """The baseline: each pool's relation, symmetrised pairs and weights. It builds no CSR table."""
    results = []
    for plan, pool in pools:
        rows, others = brute_neighbours(pool.points, pool.labels, plan.k, np.arange(plan.size))
        pairs = np.sort(np.concatenate([pair_keys(rows, others), pair_keys(others, rows)]))
        dst, src = np.divmod(pairs[np.diff(pairs, prepend=-1) != 0], 2**32)
        weights = kernel_weights(pool.points, src, dst, Constants().kernel_bw)
        results.append((plan.rel, pair_keys(pool.nodes[dst], pool.nodes[src]), weights))
    return results


def pair_keys(dst: np.ndarray, src: np.ndarray) -> np.ndarray:
    return dst.astype(np.int64) << 32 | src


def time_baseline(stored: Stored, runner: Runner) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """One run serves as both cold and warm: the workers start on no pool, which is timed apart."""
    recipe = Design.from_options("exact", 0, None, {})
    plans = sorted(plan_pools(stored, recipe, Runner(1)), key=lambda plan: -plan.size)
    pools = list(zip(plans, read_pools(stored, recipe, plans), strict=True))
    start = time.perf_counter()
    runner.map(brute_force, [[]] * (2 * runner.workers))
    started = time.perf_counter()
    tasks = batches(pools, [plan.size for plan in plans], 8000)
    results = [result for batch in runner.map(brute_force, tasks) for result in batch]
    end = time.perf_counter()
    pairs = {
        name: np.concatenate([keys for rel, keys, _ in results if rel == wanted])
        for name, wanted in RELATIONS.items()
    }
    return {"cold": end - start, "warm": end - started}, pairs


def time_ours(
    stored: Stored, runner: Runner, method: str, scratch: Path
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    figures = {}
    for state in ("cold", "warm"):
        assembly = Assembly(Location(scratch / state), Design.from_options(method, 0, None, {}), runner)
        assembly.stored = dict(stored)
        start = time.perf_counter()
        assembly.link()
        figures[state] = time.perf_counter() - start
    assembly.write_edges()
    src, dst, rels = (assembly.stored[name].read() for name in ("src", "dst", "rel"))
    return figures, {name: pair_keys(dst[rels == rel], src[rels == rel]) for name, rel in RELATIONS.items()}


def link(method: str, folder: str, scratch: str) -> None:
    stored, runner = read_nodes(Path(folder)), Runner()
    Path(scratch).mkdir()
    figures, pairs = (
        time_baseline(stored, runner)
        if method == "brute"
        else time_ours(stored, runner, method, Path(scratch))
    )
    np.savez(Path(scratch, "pairs.npz"), **pairs)
    print(json.dumps(figures | {"nodes": stored["owner"].shape[0]}))


def command(*arguments: str) -> None:
    """Run it here, and then print this process's own peak in bytes."""
    from tabero_lake.cli import main

    main(arguments, standalone_mode=False)
    print(1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]))


if __name__ == "__main__":
    (command if sys.argv[1] == "graph" else link)(*sys.argv[1:])
