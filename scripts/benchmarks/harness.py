"""What every benchmark uses: the workload, timing of whole processes, and the table of results."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

MIB = 2**20


@dataclass(frozen=True)
class Run:
    """`peak` is the largest resident size, in bytes, of any one process; 0 where it was not measured."""

    seconds: float
    peak: int = 0
    result: Any = None
    cpu: float = 0  # seconds, of a process and its workers; a busy machine distorts them less


class Bench:
    """`data` keeps generated recordings between runs. `scratch()` folders go when the benchmark ends."""

    def __init__(self, data: Path, small: bool, repeats: int) -> None:
        self.data = data / ("small" if small else "full")
        self.small = small
        self.repeats = repeats
        self.missed: list[str] = []
        self.data.mkdir(parents=True, exist_ok=True)
        self._scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=self.data))

    def close(self) -> None:
        shutil.rmtree(self._scratch)

    def scratch(self, name: str) -> Path:
        """A path that does not exist (any more), in a folder that does."""
        shutil.rmtree(self._scratch / name, ignore_errors=True)
        return self._scratch / name

    def generated(self, name: str, write: Callable[[Path], object]) -> Path:
        """A folder that `write` fills once."""
        folder, unfinished = self.data / name, self.data / f"{name}.unfinished"
        if not folder.exists():
            print(f"generating {name} ...", file=sys.stderr)
            shutil.rmtree(unfinished, ignore_errors=True)
            write(unfinished)
            unfinished.rename(folder)
        return folder

    def recordings(self) -> Path:
        """The workload: 500 synthetic Tabero demos of 300 to 460 frames (20 short ones with --small)."""
        from tabero_lake import write_sample

        size = (
            {"tasks": 2, "demos": 10, "frames": (60, 90)}
            if self.small
            else {"tasks": 10, "demos": 50, "frames": (300, 460)}
        )
        return self.generated("tabero", lambda folder: write_sample(folder, videos=False, **size))

    def lake(self) -> Path:
        """A root with the workload as the collection "soft", ingested once per run. Copy it to change it."""
        root = self._scratch / "workload-lake"
        if not root.exists():
            self.command("ingest", self.recordings(), "--name", "soft", "--root", root)
        return root

    def command(self, *arguments: object) -> Run:
        return self.process([sys.executable, "-m", "tabero_lake", *arguments])

    def process(self, arguments: Sequence[object], env: Mapping[str, str] | None = None) -> Run:
        """Time a whole process. The result is its stdout, and the peak covers its workers too."""
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            start = time.perf_counter()
            child = subprocess.Popen(
                [str(each) for each in arguments], stdout=out, stderr=err, env={**os.environ, **(env or {})}
            )
            with _Watcher(psutil.Process(child.pid)) as watcher:
                # RUSAGE_CHILDREN would also count the idle workers of ours that end meanwhile.
                _, status, usage = os.wait4(child.pid, 0)
                child.returncode = os.waitstatus_to_exitcode(status)
                seconds = time.perf_counter() - start
            out.seek(0)
            err.seek(0)
            if child.returncode:
                raise SystemExit(f"{' '.join(map(str, arguments))} failed:\n{err.read()[-3000:]}")
            return Run(seconds, watcher.peak, out.read(), usage.ru_utime + usage.ru_stime)

    def call(self, function: Callable[[], Any]) -> Run:
        """Time a call in this process."""
        start = time.perf_counter()
        result = function()
        return Run(time.perf_counter() - start, 0, result)

    def alternate(self, *contenders: Callable[[], Run], repeats: int | None = None) -> list[Run]:
        """Take turns, so that all meet the same machine. Gives each its median time, top peak and last result."""
        rounds = [[contender() for contender in contenders] for _ in range(repeats or self.repeats)]
        return [
            Run(
                statistics.median(run.seconds for run in runs), max(run.peak for run in runs), runs[-1].result
            )
            for runs in zip(*rounds, strict=True)
        ]

    def agree(self, condition: bool, what: str) -> None:
        if not condition:
            raise SystemExit(f"the results disagree: {what}")

    def row(self, work: str, measured: str, target: str = "", met: bool = True, peak: int = 0) -> None:
        memory = f"; peak {peak / MIB:,.0f} MiB" if peak else ""
        verdict = f"  [target {target}: {'met' if met else 'MISSED'}]" if target and not self.small else ""
        print(f"{work}: {measured}{memory}{verdict}", flush=True)
        if not met and not self.small:
            self.missed.append(work)

    def faster(self, work: str, ours: Run, baseline: Run, at_least: float | None = None) -> None:
        ratio = baseline.seconds / ours.seconds
        measured = f"{duration(ours.seconds)} against {duration(baseline.seconds)}, {ratio:.1f} times as fast"
        self.row(
            work, measured, f"{at_least:g} times" if at_least else "", ratio >= (at_least or 0), ours.peak
        )

    def within(self, work: str, ours: Run, baseline: Run, at_most: float) -> None:
        ratio = ours.seconds / baseline.seconds
        measured = f"{duration(ours.seconds)} against {duration(baseline.seconds)}, {ratio:.2f} times as long"
        self.row(work, measured, f"at most {at_most:g}", ratio <= at_most, ours.peak)

    def memory(self, work: str, run: Run, limit: int = 2**30) -> None:
        self.row(work, duration(run.seconds), f"{limit // MIB:,} MiB", run.peak <= limit, run.peak)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.3g} ms"


class _Watcher:
    """Follows the high-water marks that Linux keeps for a process and its descendants."""

    def __init__(self, process: psutil.Process) -> None:
        self.peak = 0
        self._process = process
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> "_Watcher":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(0.1):
            with suppress(psutil.Error, OSError):
                for process in (self._process, *self._process.children(recursive=True)):
                    if mark := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                        self.peak = max(self.peak, int(mark[1]) * 1024)
