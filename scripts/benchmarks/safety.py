"""The per-asset safety rule against a script that aligns frame by frame, and the audit's time and memory."""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from harness import Bench, Run
from ingest import READ_EVERYTHING

BASELINE = Path(__file__).with_name("safety_baseline.py")
TOLERANCE = 1e-5


def run(bench: Bench) -> None:
    unscored, recordings = bench.lake(), bench.recordings()
    root, out = bench.scratch("safety-root"), bench.scratch("safety.json")

    def score() -> Run:
        return bench.command("safety", "--thresholds", "softvtbench-v1", "--out", out, "--root", root)

    def first_run(job: Callable[[], Run]) -> Run:
        # A fresh lake has no stored results. Its files never change, so links do for a copy.
        shutil.copytree(
            unscored, bench.scratch(root.name), copy_function=lambda old, new: Path(new).hardlink_to(old)
        )
        return job()

    ours, baseline = bench.alternate(
        lambda: first_run(score), lambda: bench.process([sys.executable, BASELINE, recordings])
    )
    expected = json.loads(baseline.result)
    found = {
        f"{row['source_file']}:{row['source_demo']}": row["d_peak"] for row in json.loads(out.read_text())
    }
    bench.agree(found.keys() == expected.keys(), "the demos that were scored")
    difference = max(abs(found[demo] - expected[demo]) for demo in expected)
    bench.agree(difference <= TOLERANCE, f"d_peak differs by {difference:g}")

    bench.faster("Per-asset rule with diagnostics, whole process", ours, baseline, at_least=10)
    bench.row("Largest difference in d_peak", f"{difference:.1e}", f"at most {TOLERANCE:g}")
    bench.memory("Per-asset rule, memory", ours)
    bench.faster("The same again, from the stored peaks", bench.alternate(score)[0], baseline)
    read = [sys.executable, "-c", READ_EVERYTHING, *sorted(recordings.rglob("*.hdf5"))]
    audit, reading = bench.alternate(
        lambda: first_run(lambda: bench.command("audit", "--root", root)), lambda: bench.process(read)
    )
    bench.within("Audit against reading with h5py", audit, reading, 0.3)
    bench.memory("Audit", audit)
    score()
    bench.memory("Report", bench.command("report", "--out", bench.scratch("report.html"), "--root", root))
