"""Audits episodes on Dask, compares them with each other, and stores the findings."""

from __future__ import annotations

import json
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import pandas as pd

from tabero_lake.audit.checks import inspect_all
from tabero_lake.audit.findings import SEVERITY, AuditResult, Fault, Finding
from tabero_lake.audit.loading import equal_arrays
from tabero_lake.runtime.cluster import Runner, batches

if TYPE_CHECKING:
    from tabero_lake.episodes.episode import Episode
    from tabero_lake.episodes.selection import Selection
    from tabero_lake.store.job import Job

_FRAMES_PER_TASK = 10_000
_STORED = {
    "audit_errors": "Int64",
    "audit_warnings": "Int64",
    "audit_checks": "string",
    "duplicate_of": "string",
    "audit_findings": "string",
}


def audit(job: Job, runner: Runner, selection: Selection) -> AuditResult:
    episodes = list(selection)
    tasks = batches(episodes, (episode.num_frames for episode in episodes), _FRAMES_PER_TASK)
    inspect = partial(inspect_all, {name: equal_arrays(each) for name, each in selection.snapshots.items()})
    inspections = [inspection for done in runner.map(inspect, tasks, "Auditing") for inspection in done]

    originals: dict[str, Episode] = {}
    findings, rows = [], []
    for episode, (faults, fingerprint) in zip(episodes, inspections, strict=True):
        duplicate_of = None
        # The first of several equal episodes stays clean, so that excluding duplicates keeps one.
        if fingerprint and (original := originals.setdefault(fingerprint[0], episode)) is not episode:
            duplicate_of = f"{original.collection}/{original.index}"
            faults = [*faults, _duplicate(original, fingerprint[1])]
        described = [{**fault._asdict(), "severity": SEVERITY[fault.check]} for fault in faults]
        source = episode.row["source_file"], episode.row["source_demo"]
        findings += [Finding(episode.collection, episode.index, *source, **fault) for fault in described]
        rows.append(_stored_row(described, duplicate_of))

    job.publish_results("audit", episodes, pd.DataFrame(rows).astype(_STORED))
    errors = sum(finding.severity == "error" for finding in findings)
    return AuditResult(len(episodes), errors, len(findings) - errors, tuple(findings))


def _duplicate(original: Episode, field: str | None) -> Fault:
    source = f"{PurePath(original.row['source_file']).name}, {original.row['source_demo']}"
    message = f"{field} is identical to that of {original.collection} episode {original.index} ({source})"
    return Fault("duplicate", field, None, message)


def _stored_row(faults: list[dict[str, Any]], duplicate_of: str | None) -> dict[str, Any]:
    errors = sum(fault["severity"] == "error" for fault in faults)
    return {
        "audit_errors": errors,
        "audit_warnings": len(faults) - errors,
        "audit_checks": ",".join(sorted({fault["check"] for fault in faults})),
        "duplicate_of": duplicate_of,
        "audit_findings": json.dumps(faults),
    }
