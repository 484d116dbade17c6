"""Evaluations with a row for each episode: CSV, workbooks, Parquet, JSON and JSON Lines."""

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from tabero_lake.errors import LakeError
from tabero_lake.model.attempts import IN_DISTRIBUTION, Attempt, Found, Problem
from tabero_lake.runtime import cells
from tabero_lake.runtime.sheets import Sheet, check_size, folded, read_sheet
from tabero_lake.sources.evaluations.lines import Lines, episode_lines

TABLE = "table"
# The names under which a trial is told from others. The first that is there counts.
ALIASES = {
    "suite": ("suite", "task_suite", "task_suite_name", "task_group"),
    "task": ("task_id", "task", "task_name", "task_description"),
    "episode": ("episode", "episode_id", "episode_index", "trial", "episode_ix", "episode_idx"),
    "seed": ("seed", "episode_seed", "env_seed", "eval_seed"),
}
_TOTALS = {"total", "totals", "overall", "sum", "mean", "average"}  # in front of a row that is no episode
_OUTCOMES = {
    **dict.fromkeys(("success", "successful", "succeeded", "pass", "passed"), True),
    **dict.fromkeys(("fail", "failed", "failure"), False),
    **dict.fromkeys(("crash", "crashed", "error"), None),
}


def key_of(value: Any) -> str:
    """Rows pair whatever their letter case and spacing, and 3.0 with 3."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", str("" if value is None else value).strip().lower())


def read_table(file: Path, encoding: str | None, found: Found) -> None:
    _read(file, read_sheet(file, ["success"], encoding), "row", found)


def read_lines(file: Path, text: str, found: Found) -> None:
    read_records(file, episode_lines(file, text, found), "line", found)


def read_records(file: Path, records: Lines, unit: str, found: Found) -> None:
    if not records:
        return
    header = list(dict.fromkeys(name for _, record in records for name in record))
    if "success" not in map(folded, header):
        raise LakeError(f"no {unit} of {file} has a field named success")
    check_size(file, len(records), len(header))
    rows = [(number, {name: _cell(record.get(name)) for name in header}) for number, record in records]
    _read(file, Sheet(str(file), header, rows, typed=True), unit, found)


def _cell(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, dict | list) else None if value != value else value


def _read(file: Path, sheet: Sheet, unit: str, found: Found) -> None:
    counts: Counter[tuple[Any, ...]] = Counter()
    rows, blanks, home = typed_rows(sheet, unit), [], file.resolve()
    if len(policies := sorted({str(row["policy"]) for _, row in rows if row.get("policy")})) > 1:
        raise LakeError(
            f"{file} holds the policies {' and '.join(policies[:3])}; give each a file and a --name"
        )
    filled = {name for _, row in rows for name, value in row.items() if key_of(value)}
    titles = {key: name for key, names in ALIASES.items() for name in reversed(names) if name in filled}
    for number, row in rows:
        place = f"{file}, {unit} {number}"
        named = {key: key_of(row[name]) for key, name in titles.items()}
        numbers = [named[key] for key in ("episode", "seed") if key in named] or named.values()
        if named and not any(numbers) and row["success"] is None:
            found.problems.append(Problem("row without an episode or an outcome, left out", place))
            continue
        blanks += [f"{unit} {number} has no {titles[key]}" for key, value in named.items() if not value]
        if (row.get("d_peak") or 0) < 0:
            raise LakeError(f"{place}: d_peak is {row['d_peak']}, and a deformation is never below 0")
        known = {"version": TABLE, "task": named.get("task", ""), "suite": named.get("suite")}
        known["condition"] = key_of(row.get("condition")) or IN_DISTRIBUTION
        known |= {"seed": row[titles["seed"]]} if "seed" in titles else {}
        counts[group := tuple(known.values())] += 1
        # Without a column for it, an episode is known only by its row, and pairs only by its seed.
        drawn = f" seed {named['seed']}" if "seed" in named else ""
        known["episode"] = named.get("episode") or f"{home}{drawn}#{counts[group]}"
        known["demo"] = re.sub(r"^(?=\d+$)", "demo_", key_of(row.get("demo"))) or None
        own = {
            f"table_{name}" if name in known and value != known[name] else name: value
            for name, value in row.items()
        }
        found.attempts.append(Attempt(own | known, place))
    sheet.refuse(blanks, "nothing is stored; fill in these cells, or delete their rows")


def _without_totals(rows: Lines) -> Lines:
    words = [_TOTALS.intersection(map(key_of, list(row.values())[:2])) for _, row in rows]
    # A word in front of several numbered episodes is a name, such as the task "sum".
    numbered = Counter(
        word
        for own, (_, row) in zip(words, rows, strict=True)
        for word in own
        if any(
            folded(title) in ALIASES["episode"] and key_of(cell).isdecimal() for title, cell in row.items()
        )
    )
    return [row for own, row in zip(words, rows, strict=True) if all(numbered[word] > 1 for word in own)]


def typed_rows(sheet: Sheet, unit: str = "row", counted: bool = False) -> Lines:
    """In a `counted` table, `success` is a number of successes."""
    problems = []
    kept = _without_totals(sheet.rows)
    sheet = replace(sheet, rows=kept)
    rows: Lines = [(number, {}) for number, _ in kept]
    fixed = {"success": None if counted else "boolean", "d_peak": "number", "task": "text", "episode": "text"}
    for title in sheet.header:
        name, given = folded(title), [row[title] for _, row in kept]
        type_ = fixed.get(name) or sheet.type_of(title)
        for (number, row), cell in zip(rows, given, strict=True):
            cell = _OUTCOMES.get(key_of(cell), cell) if name == "success" else cell
            try:
                row[name] = None if cells.is_missing(cell, type_) else cells.parsed(cell, type_, sheet.mark)
            except cells.BadCell as error:
                problems += [f"{unit} {number}, {title}: {error}"] * (name in ("success", "d_peak"))
                row[name] = str(cell)
    sheet.refuse(problems, "nothing is stored")
    return rows
