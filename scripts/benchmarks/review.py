"""How soon the review page shows its list and the next episode, and the server's memory over all episodes."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import h5py
import numpy as np
import psutil
from harness import MIB, Bench, Run, duration

from tabero_lake import Lake, write_sample

sys.path.append(str(Path(__file__).parents[2]))
from tests.review.browsing import chromium

FLOOR_SECONDS = 0.5
_fetch = build_opener(ProxyHandler({})).open


def run(bench: Bench) -> None:
    size = (
        {"image_size": 64, "frames": (30, 40)} if bench.small else {"image_size": 512, "frames": (300, 460)}
    )
    filmed = bench.generated("filmed", lambda folder: write_sample(folder, tasks=1, demos=3, **size))
    Lake(filmed_root := bench.scratch("filmed-root")).ingest(filmed, "filmed")
    Lake(many_root := bench.scratch("many-root")).ingest(
        bench.generated("many", lambda folder: _write_many(folder, 500 if bench.small else 50_000)), "many"
    )
    with chromium() as browser:
        for title, root, gated in (
            ("the workload", bench.lake(), True),
            ("four videos", filmed_root, True),
            ("many tiny episodes", many_root, False),
        ):
            with _serving(root) as (url, _):
                _time_pages(bench, browser.new_page(), url, title, gated)
    with _serving(bench.lake()) as (url, server):
        sizes = []
        for episode_id in Lake(bench.lake()).episodes()["episode_id"]:
            key = urlencode({"collection": "soft", "id": episode_id})
            frames = json.load(_fetch(f"{url}api/episode?{key}"))["frames"]
            _fetch(f"{url}api/frames?{key}&start=0&stop={min(frames, 40)}").read()
            sizes.append(server.memory_info().rss)
    early, late = max(sizes[: len(sizes) // 10]), max(sizes)
    measured = f"{early / MIB:.0f} MiB after a tenth of the episodes, {late / MIB:.0f} MiB after all"
    bench.row("The server's memory", measured, "flat", late <= 1.25 * early)


def _time_pages(bench: Bench, page, url: str, title: str, gated: bool) -> None:
    def load(address: str, selector: str) -> Run:
        return bench.call(
            lambda: (
                page.goto(address, wait_until="commit"),
                page.wait_for_selector(selector, state="attached"),
            )
        )

    def step(key: str) -> Run:
        shown = page.evaluate_handle("document.querySelector('#clock')")
        arrived = "old => !old?.isConnected && document.querySelector('#clock[data-frame]')"
        return bench.call(lambda: (page.keyboard.press(key), page.wait_for_function(arrived, arg=shown)))

    first = load(url, "tbody tr")
    empty, listed = bench.alternate(
        lambda: load(f"{url}style.css", "body"), lambda: load(url, "tbody tr"), repeats=5
    )
    step("Enter")
    (following,) = bench.alternate(lambda: step("n"), repeats=2 if title == "four videos" else 5)
    limit = max(3 * empty.seconds, FLOOR_SECONDS)
    bench.row(f"The first list of a new server, {title}", duration(first.seconds))
    for work, ours in (("The list", listed), ("The next episode", following)):
        target = f"at most {duration(limit)}" * gated
        bench.row(f"{work}, {title}", duration(ours.seconds), target, not gated or ours.seconds <= limit)
    page.close()


@contextmanager
def _serving(root: Path) -> Iterator[tuple[str, psutil.Process]]:
    command = [sys.executable, "-m", "tabero_lake", "review", "--root", root, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield server.stdout.readline().strip(), psutil.Process(server.pid)
        finally:
            server.terminate()


def _write_many(folder: Path, count: int) -> None:
    folder.mkdir()
    rng = np.random.default_rng(0)
    for part in range(10):
        with h5py.File(folder / f"part{part}.hdf5", "w") as file:
            for demo in range(count // 10):
                file[f"data/demo_{demo}/actions"] = rng.normal(size=(rng.integers(4, 12), 7)).astype("f4")
