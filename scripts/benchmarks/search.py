"""`similar` against dtaidistance and tslearn, and one pool of tactile nodes against brute force and faiss.

With --small the other libraries are not installed and pynndescent is not compiled; the checks still run.
"""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from graph import brute_neighbours, read_nodes, write_nodes
from harness import Bench, Run, duration

from tabero_lake import Lake
from tabero_lake.graph.assembly import Assembly
from tabero_lake.graph.constants import Constants
from tabero_lake.graph.design import Design
from tabero_lake.runtime.cluster import Runner
from tabero_lake.runtime.location import Location
from tabero_lake.sample.contact import marker_motion
from tabero_lake.search.dtw import best_match

HERE = Path(__file__).parent
QUERY = slice(20, 60)
K = Constants().k_sibling
NODES_PER_DEMO, WIDTH = 60, 32
# Brute force does the same work for every node, so it is timed on this many and scaled up.
BRUTE_NODES = 10_000


def run(bench: Bench) -> None:
    measure_similar(bench)
    measure_pool(bench, 3_000 if bench.small else 300_000)


def baselines(bench: Bench, *arguments: object) -> dict[str, float]:
    def install(folder: Path) -> None:
        bench.process(["uv", "venv", "--quiet", "--python", sys.executable, folder])
        bench.process(["uv", "pip", "install", "--python", folder, "--no-deps", "-r", HERE / "search.txt"])

    python = bench.generated("search-baselines", install) / "bin/python"
    return json.loads(bench.process([python, HERE / "search_baselines.py", *arguments]).result)


def measure_similar(bench: Bench) -> None:
    sys.path.append(str(HERE.parents[1] / "tests/search"))
    from oracle import plain_match

    selection = Lake(bench.lake(), workers=1).select("soft")
    for name, checked in (("signal.joints", 50), ("signal.marker_displacement", 5)):
        episodes = [episode[name].reshape(episode.num_frames, -1) for episode in selection]
        query = episodes[0][QUERY] if name == "signal.joints" else contact(episodes[0])
        best_match(query, query)
        repeats = 5 if query.shape[1] < 10 else 1
        search = partial(bench.call, partial(match_all, query, episodes))
        (ours,) = bench.alternate(search, repeats=repeats)
        plain = [plain_match(query.tolist(), episode.tolist()) for episode in episodes[1:checked]]
        bench.agree(
            np.allclose(ours.result[1:checked], plain, rtol=1e-12, atol=0), f"{name}: DTW and a plain loop"
        )

        work = f"similar, 40 frames of {name} ({query.shape[1]} wide) against {len(episodes)} episodes"
        if not bench.small:
            np.savez(file := bench.scratch("warping").with_suffix(".npz"), query, *episodes)
            others = baselines(bench, "warping", file, repeats)
            for library, seconds in others.items():
                target = 2 if seconds == min(others.values()) else None
                bench.faster(f"{work}, in memory, against {library}", ours, Run(seconds), target)
        whole = bench.command("similar", "soft", 0, "--on", name, "--frames", "20:60", "--root", bench.lake())
        bench.row(f"{work}, the whole command", duration(whole.seconds), peak=whole.peak)


def contact(displacement: np.ndarray) -> np.ndarray:
    """40 frames around the first touch."""
    start = min(max(0, int(displacement.any(axis=1).argmax()) - 5), len(displacement) - 40)
    return displacement[start : start + 40]


def match_all(query: np.ndarray, episodes: list[np.ndarray]) -> list[tuple[int, int, float]]:
    return [best_match(query, episode) for episode in episodes]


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

    for method in ["exact"] if bench.small else ["exact", "auto"]:
        recipe = Design.from_options(method, 0, None, {"on": "touch", "one_pool": True})
        # The first approximate run has every worker load pynndescent, and compiles it if that is still to do.
        for state in ["first run", "warm"] if method == "auto" else ["warm"]:
            assembly = Assembly(Location(bench.scratch(f"pool-{method}-{state}")), recipe, runner)
            assembly.stored = dict(stored)
            ours = bench.call(assembly.link)
            search = ours.result["sibling"]
            target = 5 if (method, state) == ("auto", "warm") else None
            bench.faster(f"{work}, --knn {method} ({search['method']}), {state}", ours, baseline, target)
        assembly.write_edges()
        src, rel, indptr = (assembly.stored[name].read() for name in ("src", "rel", "indptr"))
        rows = (slice(*indptr[node : node + 2]) for node in sample)
        recall = np.mean(
            [np.isin(wanted, src[own][rel[own] == 10]) for wanted, own in zip(true, rows, strict=True)]
        )
        bench.agree(recall > 0.995 or method != "exact", f"the exact search has a recall of {recall}")
        text = f"{recall:.3f} of the baseline's neighbours; the graph reports {search['recall']:.3f}"
        bench.row(f"{work}, --knn {method}, recall", text, "0.95", min(recall, search["recall"]) >= 0.95)

    if not bench.small:
        np.savez(
            file := bench.scratch("faiss").with_suffix(".npz"),
            points=points,
            labels=labels,
            sample=sample,
            true=true,
        )
        faiss = baselines(bench, "neighbours", file, K)
        label = (
            f"{work}, faiss IVF with {faiss['probes']} probes (recall {faiss['recall']:.3f}; neighbours only)"
        )
        bench.faster(label, Run(faiss["seconds"]), baseline)
