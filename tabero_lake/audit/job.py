"""Audits the episodes that have changed, on Dask, and stores the findings."""

from __future__ import annotations

import json
from functools import partial

from tabero_lake.audit.checks import inspect_all
from tabero_lake.audit.duplicates import COLUMNS, with_duplicates
from tabero_lake.audit.findings import AUDIT, AuditResult, Finding
from tabero_lake.audit.loading import equal_arrays
from tabero_lake.audit.near import with_near_links
from tabero_lake.episodes import values
from tabero_lake.episodes.tracks import Tracks
from tabero_lake.store.job import Job

# Raise it when a check changes, and stored findings are sought again.
VERSION = "audit-4"


def audit(job: Job, selection: Tracks) -> AuditResult:
    work = partial(inspect_all, {name: equal_arrays(each) for name, each in selection.snapshots.items()})
    rows, new = values.materialise(job, selection, AUDIT, VERSION, work, COLUMNS, "Auditing")
    rows, linked = with_near_links(job, selection, rows)
    # Views and sets are compared with one another. Whole episodes are compared with the lake, at each commit.
    rows = with_duplicates(rows, selection.table)
    chosen = values.targets(job, selection, AUDIT, rows)
    if chosen := [
        each for each in chosen if each.kind != AUDIT or each.rows.index.isin([*new, *linked]).any()
    ]:
        job.commit(partial(values.store, job, chosen=chosen))
    findings = rows["audit_findings"]
    if not any(selection.views) and not any(part.frozen for part in selection.scope.parts):
        findings = (
            values.held(selection.repository.view(), selection, AUDIT)
            .get("audit_findings", findings)
            .fillna(findings)
        )
    places = selection.table[["collection", "episode_index", "source_file", "source_demo"]].itertuples(
        index=False
    )
    found = [
        Finding(*place, **fault)
        for place, text in zip(places, findings, strict=True)
        for fault in json.loads(text)
    ]
    errors = sum(finding.severity == "error" for finding in found)
    return AuditResult(len(selection), errors, len(found) - errors, tuple(found))
