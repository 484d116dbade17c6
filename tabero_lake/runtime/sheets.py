"""Tables that users bring: CSV as spreadsheets save it, workbooks, Parquet and JSON."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from tabero_lake.errors import LakeError
from tabero_lake.runtime import cells
from tabero_lake.runtime.files import PathLike, read_text
from tabero_lake.runtime.tables import from_text, json_rows

MAX_MIB, MAX_ROWS, MAX_CELLS = 256, 250_000, 10_000_000
_TYPED = (".parquet", ".json")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
IN_MEMORY = "the table"  # the source of a DataFrame
_TITLE_ROWS = 50
_LISTED = 5
_OR_NAME_IT = ", or name its encoding, as in --encoding cp1252"

Grid = list[tuple[int, list[Any]]]


@dataclass(frozen=True)
class Sheet:
    """`rows` are the rows that are not empty, each with its number as a spreadsheet shows it."""

    source: str
    header: list[str]
    rows: list[tuple[int, dict[str, Any]]]
    separator: str = ""
    typed: bool = False  # its source tells text from numbers, and no spreadsheet has respelt it

    @cached_property
    def titles(self) -> dict[str, str]:
        """By their `folded` spelling."""
        return {folded(title): title for title in self.header}

    def type_of(self, title: str) -> str:
        given = [row[title] for _, row in self.rows if row[title] is not None]
        is_text = self.typed and all(isinstance(cell, str) for cell in given)
        return "text" if is_text else cells.column_type(given)

    @cached_property
    def mark(self) -> str | None:
        """The decimal mark, where the file tells. With semicolons, a point may group thousands."""
        found = cells.decimal_mark(cell for _, row in self.rows for cell in row.values())
        points = not any("," in cell for cell in self._numbers) and self.separator != ";"
        return found or ("." if points else "," if self.separator == ";" and not self._has_points else None)

    @cached_property
    def _numbers(self) -> list[str]:
        texts = (cell for _, row in self.rows for cell in row.values() if isinstance(cell, str))
        return [text for text in texts if re.fullmatch(r"\s*[-+]?\d+[.,]\d{3}\s*", text)]

    @property
    def _has_points(self) -> bool:
        return any("." in cell for cell in self._numbers)

    def refuse(self, problems: list[str], advice: str) -> None:
        if problems:
            more = [f"and {len(problems) - _LISTED} more; --json lists all"] * (len(problems) > _LISTED)
            error = LakeError(
                "\n  ".join([f"{self.source} is refused, and {advice}:", *problems[:_LISTED], *more])
            )
            error.details = {"problems": problems}
            raise error


def folded(name: object) -> str:
    """Headers match whatever their letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def read_sheet(source: PathLike | pd.DataFrame, keys: Collection[str], encoding: str | None = None) -> Sheet:
    """The header is the first row that holds one of `keys`, so a title may stand above it."""
    name = IN_MEMORY if isinstance(source, pd.DataFrame) else str(source)
    found, typed = None, isinstance(source, pd.DataFrame) or Path(source).suffix.lower() in _TYPED
    for separator, grid in _grids(source, encoding):
        headers = (
            place
            for place, (_, row) in enumerate(grid[:_TITLE_ROWS])
            if not set(keys).isdisjoint(map(folded, row))
        )
        if (position := next(headers, None)) is None:
            continue
        if found:
            raise LakeError(f"{name} has several sheets with such a table; save each as a file of its own")
        found = _sheet(name, grid[position:], separator, typed)
        if separator:
            break
    if found:
        return found
    raise LakeError(f"{name} has no column named {' or '.join(keys)}")


def _grids(source: PathLike | pd.DataFrame, encoding: str | None) -> Iterator[tuple[str, Grid]]:
    if isinstance(source, pd.DataFrame):
        body = json_rows(source.set_axis(range(source.shape[1]), axis=1))
        yield "", list(_numbered([list(source), *(list(row.values()) for row in body)]))
        return
    path = Path(source)
    if path.stat().st_size > MAX_MIB * 2**20:
        raise LakeError(f"{path} is past the limit of {MAX_MIB} MiB for a table")
    if (suffix := path.suffix.lower()) in _WORKBOOKS:
        yield from (("", _saved(path, sheet)) for sheet in _workbook(path))
        return
    try:
        if suffix == ".parquet":
            stored = pq.read_metadata(path)
            check_size(path, stored.num_rows, stored.num_columns)
            yield from _grids(pd.read_parquet(path), None)
            return
        text = read_text(path, encoding, _OR_NAME_IT)
        if suffix == ".json":
            table = pd.DataFrame(json.loads(text), dtype=object)
            check_size(path, *table.shape)
            yield from _grids(table, None)
            return
        csv.field_size_limit(MAX_MIB * 2**20)
        for separator in ",;\t|":
            rows = csv.reader(
                io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=separator != "\t"
            )
            yield separator, _saved(path, rows)
    except (ValueError, csv.Error) as error:
        raise LakeError(f"cannot read {path} as a table: {error}") from None


def _workbook(path: Path) -> list[list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_path(str(path))
        return [book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names]
    except CalamineError as error:
        raise LakeError(f"cannot read {path} as a workbook: {error}") from None


def _numbered(rows: Iterable[list[Any]]) -> Iterator[tuple[int, list[Any]]]:
    for number, row in enumerate(rows, 1):
        if not all(cells.is_missing(cell, "text") for cell in row):
            yield number, row


def _saved(path: Path, rows: Iterable[list[Any]]) -> Grid:
    """The rows of a spreadsheet's file, which is refused as soon as they are too many."""
    grid: Grid = []
    widest = 0
    for number, row in _numbered(rows):
        check_size(path, len(grid), widest := max(widest, len(row)))
        grid.append((number, [from_text(cell) for cell in row]))
    return grid


def check_size(path: Path, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise LakeError(
            f"{path} is past the limit of {MAX_ROWS:,} rows and {MAX_CELLS:,} cells for a table; split it, or "
            "delete the columns that you do not need"
        )


def _sheet(name: str, grid: Grid, separator: str, typed: bool) -> Sheet:
    (_, titles), *body = grid
    header = {
        place: str(title).strip() for place, title in enumerate(titles) if not cells.is_missing(title, "text")
    }
    spellings = Counter(title.lower() for title in header.values())
    if twice := [title for title in header.values() if spellings[title.lower()] > 1]:
        raise LakeError(f"{name} has two columns named {twice[0]}; keep one")
    rows = []
    for number, row in body:
        # A first column without a title is the index that pandas writes.
        stray = [
            cell
            for place, cell in enumerate(row)
            if place and place not in header and not cells.is_missing(cell, "text")
        ]
        if stray:
            raise LakeError(f"{name}, row {number}: {stray[0]!r:.40} stands in a column without a name")
        if row != titles:
            rows.append(
                (number, {title: row[place] if place < len(row) else None for place, title in header.items()})
            )
    return Sheet(name, list(header.values()), rows, separator, typed)
