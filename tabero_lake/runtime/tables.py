"""Tables that users ask for with --out."""

import json
from pathlib import Path

import pandas as pd

from tabero_lake.errors import UsageError
from tabero_lake.runtime.files import PathLike, replacing

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def check_table_path(path: PathLike) -> None:
    if Path(path).suffix.lower() not in (".csv", ".parquet", ".json"):
        raise UsageError(f"cannot tell the format of {path}; end its name in .csv, .parquet or .json")


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    check_table_path(path)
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


def json_rows(table: pd.DataFrame) -> list[dict[str, object]]:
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
