"""Which audited episodes repeat another. It follows from their stored digests, whenever those change."""

import json
from typing import Any

import pandas as pd

from tabero_lake.audit.findings import findings_row
from tabero_lake.model.columns import DIGEST

AUDIT = "audit"
COLUMNS = {
    "audit_errors": "Int64",
    "audit_warnings": "Int64",
    "audit_checks": "string",
    "duplicate_of": "string",
    "audit_findings": "string",
    DIGEST: "string",  # JSON: a hash of its motion, the field that holds that, and its source
}


def across(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Of each collection's results, those that change."""
    originals: dict[str, Any] = {}
    found = {
        name: with_duplicates(table, table, originals) for name, table in tables.items() if DIGEST in table
    }
    return {name: table for name, table in found.items() if table is not tables[name]}


def with_duplicates(
    rows: pd.DataFrame, places: pd.DataFrame, originals: dict[str, Any] | None = None
) -> pd.DataFrame:
    """The first of several equal episodes stays clean, so that excluding duplicates keeps one."""
    originals, changes = {} if originals is None else originals, {}
    known = rows[rows[DIGEST].notna()]
    cells = (known[DIGEST], known["duplicate_of"].fillna(""), known["audit_findings"])
    where = (places.loc[known.index, name] for name in ("collection", "episode_index"))
    for row, text, now, findings, *place in zip(known.index, *cells, *where, strict=True):
        digest, field, source = json.loads(text)
        name, index, first = original = originals.setdefault(digest, own := (*place, source))
        if (duplicate_of := "" if original is own else f"{name}/{index}") != now:
            faults = [fault for fault in json.loads(findings) if fault["check"] != "duplicate"]
            message = f"{field} is identical to that of {name} episode {index} ({first})"
            fault = {
                "check": "duplicate",
                "field": field,
                "frame": None,
                "message": message,
                "severity": "warning",
            }
            changes[row] = findings_row(faults + [fault] * bool(duplicate_of), duplicate_of or None)
    if not changes:
        return rows
    changed = pd.DataFrame.from_dict(changes, "index").astype(
        {name: COLUMNS[name] for name in findings_row([])}
    )
    rows = rows.copy()
    rows.loc[changed.index, changed.columns] = changed
    return rows
