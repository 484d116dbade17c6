"""One pool of tactile nodes against brute force and faiss, and the first approximate search on a machine.

Ours is all of linking: it also reads the nodes, measures its recall, and weighs and sorts the edges. The
baselines only find the neighbours of nodes in memory. With --small, faiss is not installed.
"""

import json
import sys
from collections.abc import Iterator
from functools import partial
from unittest import mock

import numpy as np
from graph import brute_neighbours, read_nodes, write_nodes
from harness import Bench, Run, duration
from search import baselines

from tabero_lake.graph import linking
from tabero_lake.graph.assembly import Assembly
from tabero_lake.graph.constants import Constants
from tabero_lake.graph.design import Design
from tabero_lake.graph.pools import Stored
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location
from tabero_lake.sample.contact import marker_motion

K = Constants().k_sibling
NODES_PER_DEMO, WIDTH = 60, 32
# Brute force does the same work for every node, so it is timed on this many and scaled up.
BRUTE_NODES = 10_000


def run(bench: Bench) -> None:
    measure_pool(bench, 3_000 if bench.small else 300_000)
    measure_first_search(bench)


def tactile_demos(nodes: int, width: int) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
    """The sample's gel under smoothly varying forces, projected. All touch, as untouched nodes are trivial."""
    rng, phase = np.random.default_rng(0), np.linspace(0, 1, NODES_PER_DEMO)[:, None, None]

    def touch() -> np.ndarray:
        waves = sum(
            rng.normal(0, 1 / n, (2, 3)) * np.sin(np.pi * n * phase + rng.uniform(0, 7, (2, 3)))
            for n in (1, 2, 3)
        )
        markers = marker_motion(waves * (0.2, 0.2, 1.5) + (0.25, 0, rng.uniform(4, 10)), rng)
        return (markers[:, :, 1] - markers[:, :, 0]).reshape(NODES_PER_DEMO, -1)

    sample = np.vstack([touch()[::4] for _ in range(200)])
    basis = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)[2][:width].T
    for demo in range(nodes // NODES_PER_DEMO):
        yield (
            demo // 50,
            np.zeros((NODES_PER_DEMO, 0)),
            np.ones(NODES_PER_DEMO),
            (touch() @ basis).astype(np.float32),
        )


def link(bench: Bench, stored: Stored, method: str, runner: Runner) -> Run:
    """The result is the graph's own account, and each node's neighbours before edges are made symmetric."""
    design = Design.from_options(method, 0, None, {"on": "touch", "one_pool": True})
    assembly = Assembly(Location(bench.scratch("pool")), design, runner)
    assembly.stored = dict(stored)
    # A single pool is finished in this process.
    with mock.patch.object(linking, "pool_edges", wraps=linking.pool_edges) as finished:
        timed = bench.call(assembly.link)
    return Run(timed.seconds, result=(timed.result["sibling"], finished.call_args.args[2]))


def measure_pool(bench: Bench, nodes: int) -> None:
    folder = bench.generated(
        f"tactile-{nodes}", lambda folder: write_nodes(tactile_demos(nodes, WIDTH), 1, folder)
    )
    stored, runner = read_nodes(folder), Runner()
    points, labels = stored["embedding"].read(), stored["owner"].read()
    work = f"one pool of {nodes:,} tactile nodes, {WIDTH} wide"

    sample = np.sort(np.random.default_rng(1).permutation(nodes)[:BRUTE_NODES])
    brute = partial(runner.map, partial(brute_neighbours, points, labels, K))
    brute(np.array_split(sample[:64], 2 * runner.workers))  # starts the workers
    timed = bench.call(partial(brute, np.array_split(sample, runner.workers)))
    baseline = Run(timed.seconds * nodes / len(sample))
    true = np.concatenate([others for _, others in timed.result]).reshape(-1, K)

    for method, least, target in (("exact", 0.995, None), ("approx", 0.95, 5)):
        ours = link(bench, stored, method, runner)
        search, found = ours.result
        recall = float((found[sample][:, :, None] == true[:, None]).any(axis=1).mean())
        bench.agree(search["method"] == method and recall >= least, f"{method} gave {search} and {recall}")
        bench.faster(f"{work}, --knn {method}, against brute force", ours, baseline, target)
        bench.row(
            f"{work}, --knn {method}, recall", f"{recall:.4f}; the graph reports {search['recall']:.4f}"
        )
    if bench.small:
        return

    file = bench.scratch("faiss").with_suffix(".npz")
    np.savez(file, points=points, labels=labels, sample=sample, true=true)
    setting = baselines(bench, "tune", file, runner.workers, recall)

    def faiss() -> Run:
        figures = baselines(bench, "neighbours", file, runner.workers, json.dumps(setting))
        return Run(figures["seconds"], result=figures["recall"])

    ours, theirs = bench.alternate(partial(link, bench, stored, "approx", runner), faiss)
    bench.row(f"{work}, faiss's quickest setting", f"{setting}, with a recall of {theirs.result:.4f}")
    bench.within(f"{work}, --knn approx, against faiss at that recall", ours, theirs, 1)


def measure_first_search(bench: Bench) -> None:
    """The whole command, which also reads and projects the markers, with an empty cache of compiled code."""
    options = [
        "--on",
        "signal.marker_displacement",
        "--one-pool",
        "--coarsen",
        7,
        "--knn",
        "approx",
        "--json",
    ]
    command = [sys.executable, "-m", "tabero_lake", "graph", "soft", *options, "--root", bench.lake()]
    cache = {"NUMBA_CACHE_DIR": str(bench.scratch("numba"))}
    cold, warm = (bench.process(command, cache) for _ in range(2))
    summary = json.loads(cold.result)
    bench.agree(summary["relations"]["sibling"]["method"] == "approx", "the search was not approximate")
    measured = f"{duration(cold.seconds)}; the second takes {duration(warm.seconds)}"
    work = f"the first approximate search, {summary['nodes']:,} nodes"
    bench.row(work, measured, "20 s", cold.seconds <= 20, cold.peak)
