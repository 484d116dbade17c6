"""The catalog's table of the episodes of all collections."""

from contextlib import suppress

import pandas as pd

from tabero_lake.errors import DamagedLake, warn
from tabero_lake.store.episode_table import concat_tables
from tabero_lake.store.results import read_table
from tabero_lake.store.snapshot import TABLE
from tabero_lake.store.state import ALL_EPISODES, DATA, State, VersionEntry
from tabero_lake.store.view import LakeView


def all_episodes(view: LakeView, state: State, before: dict[str, VersionEntry]) -> pd.DataFrame:
    """`before` has each collection's version in the table that `state` still names."""
    with suppress(DamagedLake):
        if (table := _amended(view, state, before)) is not None:
            return table
    tables = []
    for name, entry in state.collections.items():
        try:
            tables.append(view.snapshot_of(name, entry.current).table)
        except DamagedLake as error:
            warn(f"the catalog's table of all episodes leaves out {name!r}, since {error}")
    return concat_tables(tables)


def _amended(view: LakeView, state: State, before: dict[str, VersionEntry]) -> pd.DataFrame | None:
    """The last table with one collection's rows replaced, unless a column may have gone or changed its type."""
    now = {name: entry.current for name, entry in state.collections.items()}
    changed = [name for name in now if name not in before or now[name].folder != before[name].folder]
    if not state.episodes or len(changed) != 1 or len(now) == 1 or before.keys() - now.keys():
        return None
    # Where it costs next to nothing, look whether a collection has lost its table, so that it is reported.
    files = (view.root / f"{DATA}/{name}/{version.folder}/{TABLE}" for name, version in now.items())
    if view.root.is_local and not all(file.exists() for file in files):
        return None
    (name,) = changed
    last = read_table(view.root / DATA / ALL_EPISODES, state.episodes)
    rows = view.snapshot_of(name, now[name]).table
    if len(last) != sum(version.episodes for version in before.values()):
        return None
    if name in before and not _keeps_columns(view.snapshot_of(name, before[name]).table, rows):
        return None
    start = sum(now[other].episodes for other in list(now)[: list(now).index(name)])
    stop = start + (before[name].episodes if name in before else 0)
    table = concat_tables(part for part in (last.iloc[:start], rows, last.iloc[stop:]) if len(part))
    return table if _keeps_columns(last, table) else None


def _keeps_columns(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    return dict(old.dtypes).items() <= dict(new.dtypes).items()
