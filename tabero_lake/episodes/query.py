"""SQL conditions over the episode table."""

import re

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from tabero_lake.errors import LakeError, unknown_name
from tabero_lake.model.columns import LOW_SCORE, QUALITY, RANK

_SEALED = {"enable_external_access": False, "python_enable_replacements": False, "lock_configuration": True}
_ORDERED = re.compile(r'(\w+)"?\s*(?=<(?!>)|>|(?:not\s+)?between\b)|(?:<|(?<!<)>)=?\s*"?(\w+)')
_POSITION = "tabero-lake position"


def matching(table: pd.DataFrame, where: str) -> np.ndarray:
    """The positions of the rows for which the condition is true. A missing value is never true."""
    _check_comparisons(table, where)
    rows = pa.Table.from_pandas(table.assign(**{_POSITION: np.arange(len(table))}), preserve_index=False)
    try:
        with duckdb.connect(config={**_SEALED, "threads": 1}) as connection:
            # filter() parses an expression, so the text cannot become another statement.
            found = connection.from_arrow(rows).filter(where).project(f'"{_POSITION}"').fetchall()
    except duckdb.Error as error:
        raise LakeError(f"cannot apply the condition {where!r}: {_explain(error, where, table)}") from None
    return np.sort(np.array([position for (position,) in found], int))


def _check_comparisons(table: pd.DataFrame, where: str) -> None:
    """One odd value makes a column of numbers text, in which 9 is above 50 and 100 is not."""
    code = re.sub(r"'[^']*'", "''", where.lower())
    compared = {name for pair in _ORDERED.findall(code) for name in pair}
    for name in (name for name in table if name.lower() in compared and table[name].dtype.kind == "O"):
        texts = table[name].dropna().astype(str)
        odd = texts[pd.to_numeric(texts, errors="coerce").isna()]
        if len(odd) and 2 * len(odd) <= len(texts):
            raise LakeError(
                f"{name} holds {odd.iloc[0]!r:.40} among its numbers, so it would be compared as text; write "
                f"try_cast({name} as double) to compare the numbers alone"
            )


def _explain(error: Exception, where: str, table: pd.DataFrame) -> str:
    missing = re.search(r'column "?(.+?)"? (?:was )?not found', str(error))
    if not missing:
        word = re.search(r'near "(\w+)"', str(error))
        reserved = (
            word and word[1] in table and f'; that is a word of SQL, so write the column as "{word[1]}"'
        )
        return str(error).splitlines()[0] + (reserved or "")
    column = missing[1]
    if column.lower() in ("safe", "safe_success") or (
        column.lower().endswith("_peak") and "safe" not in table
    ):
        return f"there is no column {column!r} yet; run `tabero-lake safety` first"
    if column.lower().startswith("audit_") and "audit_errors" not in table:
        return f"there is no column {column!r} yet; run `tabero-lake audit` first"
    if (column.lower() in (QUALITY, LOW_SCORE) or column.lower().startswith("score_")) and RANK not in table:
        return f"there is no column {column!r} yet; run `tabero-lake score` first"
    quoting = " (text goes in single quotes)" if f'"{column}"' in where else ""
    return unknown_name("column", column, table.columns) + quoting
