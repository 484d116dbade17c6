"""Results of any kind: labels, what jobs have found, computed columns, derived arrays and caches.

Each is a table by episode id and revision. A row holds while both match; one without a revision, such as a
label, holds for every revision, and stays even while its episode is dropped.
"""

import json
import re

import numpy as np
import pandas as pd

from tabero_lake.errors import DamagedLake, UsageError, warn
from tabero_lake.model.bindings import DERIVED
from tabero_lake.model.columns import DIGEST
from tabero_lake.model.corrections import EVERY_NAME
from tabero_lake.runtime.location import Location
from tabero_lake.store.episode_table import read_table
from tabero_lake.store.history import latest_labels
from tabero_lake.store.lineage import READS, SHARED_TEXT
from tabero_lake.store.rows import OVERRIDABLE
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import COMPUTED, HISTORY, LABELS, ResultEntry, Results

KEYS = ["collection", "episode_index", "episode_id", "revision"]
COMPUTED_BY = "computed_by"  # the function behind a row, and all that it returned
STORED = "_stored"  # the id of the job that gave a row its values


def read_kind(folder: Location, kind: str, held: Results) -> pd.DataFrame | None:
    """Labels follow from their history. The others can be computed again, so damage must not block that job."""
    if kind not in held:
        return None
    try:
        return _as_of_today(kind, held[kind], read_table(folder, held[kind]))
    except DamagedLake as error:
        if kind == LABELS:
            return latest_labels(read_table(folder, held[HISTORY]))[0]
        if kind == HISTORY:
            raise
        warn(f"results count as missing until their job runs again, since {error}")
        return None


def _as_of_today(kind: str, entry: ResultEntry, table: pd.DataFrame) -> pd.DataFrame:
    """Formats 1 and 2 noted no reads and no date. A result's revision ended in a digest of all named signals."""
    if "revision" not in table or kind == HISTORY or {READS, STORED} <= set(table):
        return table
    added, held = {STORED: [entry.file.partition("/")[0]] * len(table)}, filled(table)
    if READS not in table:
        parts = [revision.partition("+") for revision in table["revision"]]
        texts = {stamp: json.dumps({EVERY_NAME: stamp}) for stamp in {stamp for *_, stamp in parts}}
        added |= {READS: [texts[stamp] for *_, stamp in parts]}
        added |= {DIGEST: [entry.about["checksum"]] * len(table)} if kind.startswith(DERIVED) else {}
        table = table.assign(revision=[revision for revision, *_ in parts])
    return table.assign(
        **{name: pd.Series(values, dtype=SHARED_TEXT).where(held) for name, values in added.items()}
    )


def dated(rows: pd.DataFrame, earlier: pd.DataFrame | None, job: str) -> pd.DataFrame:
    """With the job that stored each row. One that is as it was keeps its date, so that it never passes for newer."""
    rows = rows.drop(columns=STORED, errors="ignore")
    columns = [name for name in rows if name not in KEYS[:2]]
    known = {}
    if earlier is not None and set(columns) <= set(earlier):
        earlier = earlier[earlier["episode_id"].isin(rows["episode_id"])]
        known = dict(zip(fingerprints(earlier[columns]), earlier[STORED], strict=True))
    dates = [known.get(each, job) for each in fingerprints(rows[columns])] if known else job
    return rows.assign(**{STORED: pd.Series(dates, rows.index, "string").where(filled(rows))})


def fingerprints(rows: pd.DataFrame) -> list[int]:
    return pd.util.hash_pandas_object(rows.astype(object).where(rows.notna(), None), index=False).tolist()


def shown(kind: str, results: pd.DataFrame) -> list[str]:
    """The columns that it adds to the episode table."""
    if kind.startswith(COMPUTED):
        return [kind.removeprefix(COMPUTED)]
    hidden = (*KEYS, *OVERRIDABLE, *(() if kind == LABELS else (COMPUTED_BY, READS, DIGEST, STORED)))
    return [name for name in results if name not in hidden]


def view_key(episode_id: str, frames: object = "") -> str:
    """What stands for `episode_id` among the results of views."""
    return f"{episode_id}[{frames}]"


def episode_of(key: str) -> str:
    """The id in the key of a view or a stretch; any other id as it is."""
    return re.sub(r"\[[\d:.@e+]*\]$", "", key)


def stretch_of(key: str) -> tuple[int, int] | None:
    """The recorded frames in the key of a stretch."""
    found = re.search(r"\[(\d+):(\d+)\]$", key)
    return (int(found[1]), int(found[2])) if found else None


def filled(results: pd.DataFrame) -> np.ndarray:
    """Which rows hold a result."""
    return results.drop(columns=KEYS, errors="ignore").notna().any(axis=1).to_numpy()


def covered(results: pd.DataFrame) -> set[tuple[str, str]]:
    """The episodes, by id and revision, whose rows are not empty."""
    rows = results[filled(results)]
    return set(zip(rows["episode_id"], rows["revision"], strict=True))


def merged(newer: pd.DataFrame, older: pd.DataFrame | None = None) -> pd.DataFrame:
    """The rows of `newer`, and those of `older` for the episodes and revisions that it lacks."""
    if older is None:
        return newer
    seen = covered(newer)
    wanted = [key not in seen for key in zip(older["episode_id"], older["revision"], strict=True)]
    kept = older[filled(older) & np.array(wanted, bool)]
    if kept.empty:
        return newer
    newer = newer[filled(newer)].copy()
    for name in newer.columns.intersection(kept.columns).difference(KEYS):
        kinds = {"number" if (kind := each[name].dtype.kind) in "iuf" else kind for each in (newer, kept)}
        if len(kinds) > 1 and newer[name].count() and kept[name].count():
            raise UsageError(
                f"{name} is stored with another type for other episodes; `tabero-lake forget` removes it"
            )
        if len(kinds) > 1:
            like = (newer if newer[name].count() else kept)[name].dtype
            newer, kept = newer.astype({name: like}), kept.astype({name: like})
    return pd.concat([newer, kept], ignore_index=True)


def looked_up(results: pd.DataFrame, keys: list[tuple[str, str]]) -> pd.DataFrame:
    """The values of the rows with these ids and revisions; an empty row where there is none."""
    held = results[filled(results)]
    places = {key: row for row, key in enumerate(zip(held["episode_id"], held["revision"], strict=True))}
    return _at(held, [places.get(key, -1) for key in keys])


def aligned(results: pd.DataFrame, snapshot: Snapshot) -> pd.DataFrame:
    """A row for each episode of `snapshot`: its result, or nothing. Lasting rows of other episodes follow."""
    lasting = "revision" not in results
    ids = snapshot.table["episode_id"].tolist()
    keys = {"collection": snapshot.name, "episode_index": range(len(ids)), "episode_id": ids}
    if lasting:
        seen = {id_: row for row, id_ in enumerate(results["episode_id"])}
        rows = [seen.pop(id_, -1) for id_ in ids] + list(seen.values())
        indices = pd.array([*range(len(ids)), *[None] * len(seen)], "Int64")
        keys |= {"episode_index": indices, "episode_id": [*ids, *seen]}
    else:
        pairs = zip(results["episode_id"], results["revision"], strict=True)
        places = {key: row for row, key in enumerate(pairs)}
        rows = [places.get(key, -1) for key in snapshot.revisions]
        keys["revision"] = [revision for _, revision in snapshot.revisions]
    return pd.concat([pd.DataFrame(keys), _at(results, rows)], axis=1)


def _at(results: pd.DataFrame, rows: list[int]) -> pd.DataFrame:
    values = results.drop(columns=KEYS, errors="ignore").reset_index(drop=True)
    nullable = {
        name: "boolean" if dtype.kind == "b" else "Int64"
        for name, dtype in values.dtypes.items()
        if dtype.kind in "biu"
    }
    return values.astype(nullable).reindex(rows).reset_index(drop=True)
