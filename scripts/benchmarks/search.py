"""`similar` against dtaidistance and tslearn. With --small those are not installed; the checks still run."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Bench, Run, duration

from tabero_lake import Lake
from tabero_lake.search.dtw import best_match

HERE = Path(__file__).parent
QUERY = slice(20, 60)


def baselines(bench: Bench, *arguments: object) -> dict[str, Any]:
    def install(folder: Path) -> None:
        bench.process(["uv", "venv", "--quiet", "--python", sys.executable, folder])
        bench.process(["uv", "pip", "install", "--python", folder, "--no-deps", "-r", HERE / "search.txt"])

    python = bench.generated("search-baselines", install) / "bin/python"
    return json.loads(bench.process([python, HERE / "search_baselines.py", *arguments]).result)


def run(bench: Bench) -> None:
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
