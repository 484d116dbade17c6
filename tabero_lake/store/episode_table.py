"""The episode table as a DataFrame and as Parquet."""

import io
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tabero_lake.runtime.location import Location
from tabero_lake.store.lineage import READS, SHARED_TEXT
from tabero_lake.store.listings import PART_ROWS, read_parts, write_parts
from tabero_lake.store.rows import COLUMNS
from tabero_lake.store.state import ResultEntry


def build_table(rows: Sequence[dict[str, Any]], types: Mapping[str, str] = COLUMNS) -> pd.DataFrame:
    columns = {}
    for name in {**types, **{name: None for row in rows for name in row}}:
        values = [row.get(name) for row in rows]
        dtype = types.get(name) or _dtype_of(values)
        columns[name] = pd.Series(
            [_text(value) for value in values] if dtype == "string" else values, dtype=dtype
        )
    return pd.DataFrame(columns)


def concat_tables(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Columns that SQL cannot tell apart become one, as text if no other type holds all their values."""
    spellings: dict[str, str] = {}
    tables = [table.rename(columns=lambda name: spellings.setdefault(name.lower(), name)) for table in tables]
    columns = defaultdict(list)
    for table in tables if len(tables) > 1 else ():
        for name, column in table.items():
            columns[name].append(column)
    mixed = [name for name, parts in columns.items() if not _share_a_type(parts)]
    aligned = [
        table.astype({name: "string" for name in mixed if name in table}) if mixed else table
        for table in tables
    ]
    return pd.concat(aligned or [build_table([])], ignore_index=True)


def write_table(
    folder: Location, path: str, table: pd.DataFrame, *earlier: ResultEntry | None
) -> ResultEntry:
    """In parts of a fixed number of rows. Those that `earlier` tables have are not written again."""
    # The long notes of what was read are mostly one shared text, which Arrow would copy for every row.
    notes = table[READS].to_numpy(object, na_value=None) if READS in table else None
    table = table if notes is None else table.assign(**{READS: pd.array([None] * len(table), "string")})
    whole, parts = pa.Table.from_pandas(table, preserve_index=False, nthreads=1), []
    for start in range(0, max(1, len(table)), PART_ROWS):
        part = whole.slice(start, PART_ROWS).combine_chunks()
        if notes is not None:
            own = pa.array(notes[start : start + PART_ROWS], pa.string())
            part = part.set_column(part.column_names.index(READS), READS, own)
        pq.write_table(part, sink := pa.BufferOutputStream(), compression="zstd")
        parts.append(sink.getvalue().to_pybytes())
    return write_parts(folder, path, parts, *earlier)


def read_table(folder: Location, entry: ResultEntry) -> pd.DataFrame:
    # Read directly: pandas' own route imports pyarrow.dataset, and threads gain nothing at this size.
    parts, notes, shared = [], [], dict[str, str]()
    for data in read_parts(folder, entry):
        part = pq.ParquetFile(io.BytesIO(data)).read(use_threads=False)
        if has_notes := READS in part.column_names:
            notes += [shared.setdefault(text, text) for text in part[READS].to_pylist()]
        parts.append(part.drop_columns(READS) if has_notes else part)
    table = pa.concat_tables(parts).to_pandas(use_threads=False)
    if has_notes:
        table.insert(part.column_names.index(READS), READS, pd.array(notes, SHARED_TEXT))
    return table


def _share_a_type(columns: list[pd.Series]) -> bool:
    kinds = {column.dtype.kind for column in columns}
    if kinds == {"i", "f"}:
        return not any((column.abs() > 2**53).any() for column in columns if column.dtype.kind == "i")
    return len(kinds) == 1


def _dtype_of(values: list[Any]) -> str:
    kinds = {type(value) for value in values if value is not None}
    largest = max((abs(value) for value in values if type(value) is int), default=0)
    if kinds == {bool}:
        return "boolean"
    if kinds == {int} and largest < 2**63:
        return "Int64"
    return "float64" if kinds and kinds <= {int, float} and largest <= 2**53 else "string"


def _text(value: Any) -> str | None:
    return None if value is None else str(value).encode(errors="backslashreplace").decode()
