"""Which audited episodes repeat another. It follows from their stored digests, whenever those change."""

import json
from typing import NamedTuple

import pandas as pd

from tabero_lake.audit.findings import Fingerprint, findings_row
from tabero_lake.model.columns import DIGEST

COLUMNS = {
    "audit_errors": "Int64",
    "audit_warnings": "Int64",
    "audit_checks": "string",
    "duplicate_of": "string",
    "audit_findings": "string",
    DIGEST: "string",  # a Fingerprint
}


class _Original(NamedTuple):
    name: str
    episode_index: int
    fingerprint: Fingerprint


def across(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Of each collection's results, those that change."""
    tables = {name: table for name, table in tables.items() if DIGEST in table}
    own = {name: _places(table, table) for name, table in tables.items()}
    originals = _originals([each for places in own.values() for each in places])
    found = {name: _marked(table, own[name], originals) for name, table in tables.items()}
    return {name: table for name, table in found.items() if table is not tables[name]}


def with_duplicates(rows: pd.DataFrame, places: pd.DataFrame) -> pd.DataFrame:
    own = _places(rows, places)
    return _marked(rows, own, _originals(own))


def _places(rows: pd.DataFrame, places: pd.DataFrame) -> list[_Original]:
    texts = rows[DIGEST].dropna()
    where = (places.loc[texts.index, name] for name in ("collection", "episode_index"))
    return [
        _Original(name, index, Fingerprint(*json.loads(text)))
        for text, name, index in zip(texts, *where, strict=True)
    ]


def _originals(episodes: list[_Original]) -> dict[str, tuple[_Original, _Original]]:
    """For each motion, the first episode that has it, and the one that this repeats, which may be itself.

    Of several, the longest and then the first stays clean, so that excluding duplicates keeps one.
    """
    firsts = {each.fingerprint.digest: each for each in reversed(episodes)}
    ranked = sorted(episodes, key=lambda each: -each.fingerprint.frames)
    ranks = {
        digest: rank for rank, digest in enumerate(dict.fromkeys(each.fingerprint.digest for each in ranked))
    }
    best = {digest: digest for digest in ranks}
    for own in (each.fingerprint for each in episodes):
        for other in filter(ranks.__contains__, own.near or ()):
            earlier, later = sorted((own.digest, other), key=ranks.__getitem__)
            best[later] = min(best[later], earlier, key=ranks.__getitem__)
    return {digest: (first, firsts[best[digest]]) for digest, first in firsts.items()}


def _marked(
    rows: pd.DataFrame, episodes: list[_Original], originals: dict[str, tuple[_Original, _Original]]
) -> pd.DataFrame:
    known, changes = rows[rows[DIGEST].notna()], {}
    cells = (known["duplicate_of"].fillna(""), known["audit_findings"])
    for row, own, now, findings in zip(known.index, episodes, *cells, strict=True):
        first, near = originals[own.fingerprint.digest]
        name, index, theirs = original = near if first is own else first
        duplicate_of, field = "" if original is own else f"{name}/{index}", own.fingerprint.field
        if not (duplicate_of or now):
            continue
        part = "a part of " * (theirs.frames > own.fingerprint.frames)
        relation = f"nearly equals {part}" if first is own else "is identical to "
        message = f"{field} {relation}that of {name} episode {index} ({theirs.source})"
        fault = {
            "check": "duplicate",
            "field": field,
            "frame": None,
            "message": message,
            "stop": None,
            "severity": "warning",
        }
        faults = [fault for fault in json.loads(findings) if fault["check"] != "duplicate"]
        changed_row = findings_row(faults + [fault] * bool(duplicate_of), duplicate_of or None)
        if changed_row["audit_findings"] != findings:
            changes[row] = changed_row
    if not changes:
        return rows
    changed = pd.DataFrame.from_dict(changes, "index").astype(
        {name: COLUMNS[name] for name in findings_row([])}
    )
    rows = rows.copy()
    rows.loc[changed.index, changed.columns] = changed
    return rows
