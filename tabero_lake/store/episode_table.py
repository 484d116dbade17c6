"""The episode table as a DataFrame and as Parquet."""

import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from tabero_lake.store.rows import COLUMNS


def build_table(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    columns = {}
    for name in {**COLUMNS, **{name: None for row in rows for name in row}}:
        values = [row.get(name) for row in rows]
        dtype = COLUMNS.get(name) or _dtype_of(values)
        columns[name] = pd.Series(
            [_text(value) for value in values] if dtype == "string" else values, dtype=dtype
        )
    return pd.DataFrame(columns)


def concat_tables(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """A column whose type differs between collections becomes text, unless all hold numbers."""
    tables = list(tables)
    kinds = defaultdict(set)
    for table in tables:
        for name, dtype in table.dtypes.items():
            kinds[name].add("number" if dtype.kind in "iuf" else dtype.kind)
    mixed = [name for name, found in kinds.items() if len(found) > 1]
    aligned = [table.astype({name: "string" for name in mixed if name in table}) for table in tables]
    return pd.concat(aligned or [build_table([])], ignore_index=True)


def to_parquet(table: pd.DataFrame) -> bytes:
    return table.to_parquet(index=False, compression="zstd")


def from_parquet(data: bytes) -> pd.DataFrame:
    # Read directly: pandas' own route imports pyarrow.dataset, and threads gain nothing at this size.
    return pq.ParquetFile(io.BytesIO(data)).read(use_threads=False).to_pandas(use_threads=False)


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
