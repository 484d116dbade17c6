"""Tables that users ask for with --out."""

import json
import re
from typing import Any

import pandas as pd

from tabero_lake.runtime.files import TABLE, PathLike, check_suffix, replacing

# Text that only looks guarded is guarded too, so that taking one apostrophe off always gives it back.
_FORMULA = re.compile(r"[' ]*[-=+@\t\r\n]")


def write_table(table: pd.DataFrame, path: PathLike) -> None:
    check_suffix(path, *TABLE)
    with replacing(path) as temporary:
        match temporary.suffix.lower():
            case ".csv":
                inert = table.astype(object).map(as_text).rename(columns=as_text)
                text = inert.to_csv(index=False, lineterminator="\n")
                # A cell with a carriage return is quoted only where lines end in one.
                text = inert.to_csv(index=False, lineterminator="\r\n") if "\r" in text else text
                temporary.write_bytes(text.encode())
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


def as_text(value: object) -> object:
    """A leading apostrophe stops a spreadsheet from running a cell as a formula."""
    return "'" + value if isinstance(value, str) and _FORMULA.match(value) else value


def from_text(value: object) -> object:
    """Takes that apostrophe off again."""
    return value.removeprefix("'") if isinstance(value, str) and _FORMULA.match(value) else value
