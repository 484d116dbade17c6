"""Tables that users ask for with --out."""

import json
from typing import Any

import pandas as pd

from tabero_lake.runtime.files import TABLE, PathLike, check_suffix, replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    check_suffix(path, *TABLE)
    with replacing(path) as temporary:
        match temporary.suffix.lower():
            case ".csv":
                inert = table.astype(object).map(_as_text).rename(columns=_as_text)
                inert.to_csv(temporary, index=False)
            case ".parquet":
                table.to_parquet(temporary, index=False)
            case _:
                temporary.write_text(
                    json.dumps(json_rows(table), indent=1, ensure_ascii=False), encoding="utf-8"
                )


def json_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Rows of plain values, with None for what is missing or not finite."""
    known = table.notna() & ~table.isin([float("inf"), float("-inf")])
    return table.astype(object).where(known, None).to_dict("records")


def _as_text(value: object) -> object:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return "'" + value
    return value


def from_text(value: object) -> object:
    """Takes that apostrophe off again."""
    guarded = isinstance(value, str) and value.startswith("'") and _as_text(value[1:]) == value
    return str(value)[1:] if guarded else value
