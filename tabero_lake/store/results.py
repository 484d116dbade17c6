"""Per-episode results, which hold only for the revisions that they were computed from."""

import pandas as pd

from tabero_lake.location import Location
from tabero_lake.store.checksums import read_checked, write_checked
from tabero_lake.store.episode_table import from_parquet, to_parquet
from tabero_lake.store.snapshot import Snapshot
from tabero_lake.store.state import ResultEntry

KEYS = ["collection", "episode_index", "episode_id", "revision"]


def read_table(folder: Location, entry: ResultEntry) -> pd.DataFrame:
    return from_parquet(read_checked(folder / entry.file, entry.checksum))


def write_table(folder: Location, file: str, table: pd.DataFrame) -> ResultEntry:
    return ResultEntry(file, write_checked(folder / file, to_parquet(table)))


def covered(results: pd.DataFrame) -> set[tuple[str, str]]:
    """The episodes, by id and revision, whose rows are not empty."""
    filled = results[results.drop(columns=KEYS, errors="ignore").notna().any(axis=1)]
    return set(zip(filled["episode_id"], filled["revision"], strict=True))


def aligned(results: pd.DataFrame, snapshot: Snapshot) -> pd.DataFrame:
    """A row for each episode of `snapshot`: its result, or nothing if it is new or has changed."""
    seen = {key: row for row, key in enumerate(zip(results["episode_id"], results["revision"], strict=True))}
    values = results.drop(columns=KEYS, errors="ignore").reset_index(drop=True)
    nullable = {
        name: "boolean" if dtype.kind == "b" else "Int64"
        for name, dtype in values.dtypes.items()
        if dtype.kind in "biu"
    }
    values = values.astype(nullable).reindex([seen.get(key, -1) for key in snapshot.revisions])
    ids, revisions = zip(*snapshot.revisions, strict=True)
    keys = pd.DataFrame(dict(zip(KEYS, (snapshot.name, range(len(ids)), ids, revisions), strict=True)))
    return pd.concat([keys, values.reset_index(drop=True)], axis=1)
