"""The jobs that faults are injected into, and what a reader sees of their results."""

import errno
import hashlib
import os
import signal
import sys
import warnings
from pathlib import Path

import intake
import numpy as np

from tabero_lake import Lake
from tabero_lake.cli import main
from tests.recorders import write_tabero

_KEPT = (
    "actions",
    "obs/eef_pose",
    "obs/arm_joint_pos",
    "obs/gripper_pos",
    "obs/fem_deformation_max",
    "obs/fem_deformation_rms",
)
_WRITING = os.O_WRONLY | os.O_RDWR


def few_fields(number, demo):
    demo.arrays = {path: demo.arrays[path] for path in _KEPT}
    demo.field_attrs = {}


def prepare(folder):
    """Recordings, and a lake in "root" on which every job has run once."""
    write_tabero(folder / "first", edit=few_fields)
    write_tabero(folder / "second", task=1, seed=1, lengths=[12], videos=["agentview_rgb"], edit=few_fields)
    lake = Lake(folder / "root", workers=1)
    lake.ingest(folder / "first", "soft")
    lake.safety(threshold_max=9, threshold_rms=9)
    lake.build_graph()
    lake.export_lerobot("soft", folder / "root" / "export", where="episode_index = 0")


def command(job, folder, root):
    arguments = {
        "ingest": ["ingest", folder / "second", "--name", "new"],
        "append": ["ingest", folder / "second", "--name", "soft"],
        "safety": ["safety", "--threshold-max", 9, "--threshold-rms", 0.7],
        "export": ["export", "lerobot", "soft", "--out", root / "export", "--force"],
        "graph": ["graph", "--coarsen", 2],
    }[job]
    return [str(each) for each in (*arguments, "--root", root, "--workers", 1)]


def seen(root):
    """A digest of each catalog entry as stock readers load it, and of the export."""
    catalog = intake.open_catalog(f"{root}/catalog.yaml")
    found = {}
    for name in catalog:
        data = catalog[name].read()
        columns = {
            key: np.asarray(data[key]).tolist()
            for key in list(data.keys())
            if key not in ("revision", "_stored")
        }
        found[name] = hashlib.sha256(repr(sorted(columns.items())).encode()).hexdigest()
    export = Path(root, "export")
    files = sorted(file for file in export.rglob("*") if file.is_file() and "provenance" not in file.name)
    found["export"] = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return found


def run_with_fault(arguments, root, fault, step, log):
    """In a process of its own: log each change to the disk below `root`, and meet `fault` at change `step`."""
    events = []

    def hook(event, details):
        changes = event in ("os.rename", "os.link", "os.remove", "shutil.rmtree") or (
            event == "open" and details[2] & _WRITING
        )
        if not changes or not str(details[0]).startswith(str(root)):
            return
        events.append(f"{event} {details[0]}")
        if fault == "read_only" or (fault == "full" and event == "open" and len(events) > step):
            code = errno.EROFS if fault == "read_only" else errno.ENOSPC
            raise OSError(code, os.strerror(code), str(details[0]))
        if fault in ("SIGKILL", "SIGINT") and len(events) == step + 1:
            signal.raise_signal(signal.Signals[fault])

    warnings.simplefilter("default")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.stdout = sys.stderr = Path(log).open("w", buffering=1)  # noqa: SIM115
    sys.addaudithook(hook)
    try:
        main(arguments)
    finally:
        Path(f"{log}.events").write_text("\n".join(events))
