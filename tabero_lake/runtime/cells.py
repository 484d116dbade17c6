"""Values as people type them and as spreadsheets save them."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

_TRUTH = {
    **dict.fromkeys(
        ("true", "yes", "y", "t", "wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro"), True
    ),
    **dict.fromkeys(("false", "no", "n", "f", "falsch", "faux", "falso", "onwaar"), False),
}
_MISSING = ("", "n/a", "na", "#n/a", "nan", "null", "none", "-")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", re.IGNORECASE)
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(([,' ])\d{3})(\2\d{3})*(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(([.' ])\d{3})(\2\d{3})*(,\d*)?"),
}
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
# 007 and a serial number that no integer holds.
_CODE = re.compile(r"0\d|\d{19,}$")
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d*)?(\.(0+|\d*[1-9]))?(e[-+]?\d+)?")
_EXPECTED = {"boolean": "true or false", "integer": "a number", "number": "a number"}


class BadCell(ValueError):
    """The caller adds which one."""


def is_missing(cell: Any, type_: str) -> bool:
    """In a column of text, only an empty cell is."""
    return cell is None or (
        isinstance(cell, str) and cell.strip().lower() in (_MISSING if type_ != "text" else ("",))
    )


def decimal_mark(cells: Iterable[Any]) -> str | None:
    """The mark that the unmistakable numbers of a file use, if they agree."""
    texts = (cell.strip() for cell in cells if isinstance(cell, str))
    found = {
        match[1]
        for text in texts
        if (match := re.fullmatch(r"[-+]?\d+([.,])\d+", text)) and not _EITHER_WAY.fullmatch(text)
    }
    return found.pop() if len(found) == 1 else None


def readings(cell: Any, mark: str | None = None) -> list[Decimal]:
    """The numbers that a cell may stand for: 1,234 has two, unless the decimal `mark` is known."""
    if not isinstance(cell, str):
        return [Decimal(str(cell))] if type(cell) in (int, float) and math.isfinite(cell) else []
    text = re.sub(r"\s", " ", cell.strip()).replace("\u2212", "-").replace("\u2019", "'")
    percent, text = text.endswith("%"), text.removesuffix("%").strip()
    found = []
    for each in mark if mark and _EITHER_WAY.fullmatch(text) else ".,":
        plain = re.sub(rf"[^-+\d{each}]", "", text) if _GROUPED[each].fullmatch(text) else text
        if (each == "." or "." not in plain) and _NUMBER.fullmatch(plain := plain.replace(each, ".")):
            found.append(Decimal(plain).scaleb(-2 * percent))
    return list(dict.fromkeys(found))


def parsed(cell: Any, type_: str, mark: str | None = None) -> bool | int | float | str:
    """A cell that is not missing, as a "boolean", "integer", "number" or "text"."""
    if type_ == "text":
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    if type_ == "boolean" and (word := str(cell).strip().lower()) in _TRUTH:
        return _TRUTH[word]
    numbers = readings(cell, mark)
    if type_ == "boolean" and numbers in ([0], [1]):
        return bool(numbers[0])
    if type_ == "boolean" or not numbers or not math.isfinite(numbers[0]):
        raise BadCell(f"expected {_EXPECTED[type_]}, found {cell!r:.40}")
    if len(numbers) > 1:
        raise BadCell(
            f"{cell} may be {numbers[0]:f} or {numbers[1]:f}; write it without a thousands mark, or add a 0"
        )
    whole = type_ == "integer" and numbers[0] == int(numbers[0]) and abs(numbers[0]) < 2**63
    return int(numbers[0]) if whole else float(numbers[0])


def column_type(cells: Iterable[Any]) -> str:
    """That of most of its cells, so that a slip among numbers is reported and does not turn them into text."""
    given = Counter(str(cell).strip().lower() for cell in cells if not is_missing(cell, "number"))
    kinds = Counter[str]()
    # F may be a grade and N a direction, unless the rest of the column says otherwise.
    truths = given.keys() & _TRUTH.keys()
    letters = {word for word in given if len(word) == 1 and word.isalpha()}
    spelt = letters in ({"y", "n"}, {"t", "f"}) or any(len(word) > 1 for word in truths)
    for word, count in given.items():
        # As numbers, the versions 1.10 and 1.1 would become one.
        merges = re.fullmatch(r"\d+\.\d*[1-9]0+", word) and word.rstrip("0") in given
        kinds["code" if merges else "boolean" if spelt and word in truths else _kind(word)] += count
    numbers = kinds["integer"] + kinds["number"]
    if kinds["code"] or 2 * kinds["text"] >= kinds.total():
        return "text"
    return "boolean" if kinds["boolean"] >= numbers else "number" if kinds["number"] else "integer"


def argument_type(text: str) -> str:
    """One value has no column to judge it by, so it is text unless nothing of it would be lost."""
    if text.lower() in ("true", "false") or text in ("yes", "no"):
        return "boolean"
    return column_type([text]) if _PLAIN_NUMBER.fullmatch(text) else "text"


def shows(cell: Any, value: Any, digits: int = 1) -> bool:
    """Whether a spreadsheet may have made `cell` of `value`, rounding a number to `digits` digits or more."""
    if value is None:
        return is_missing(cell, "number")
    if str(cell).split() == str(value).split():
        return True
    if (word := str(value).lower()) in ("true", "false"):
        return _TRUTH.get(str(cell).strip().lower()) == _TRUTH[word] or readings(cell) == [_TRUTH[word]]
    if isinstance(value, float) and not math.isfinite(value):
        return str(cell).lower().lstrip("'") == str(value)
    for exact in readings(value, "."):
        for number in readings(cell):
            _, written, exponent = number.as_tuple()
            slack = Decimal(5).scaleb(int(exponent) - 1) if len(written) >= digits else 0
            if abs(number - exact) <= slack + abs(exact) * Decimal("1e-14"):
                return True
    return isinstance(value, str) and _same_moment(str(cell), value)


def _kind(word: str) -> str:
    numbers = readings(word)
    if not numbers or _CODE.match(word):
        return "code" if numbers else "text"
    return "integer" if all(number == int(number) for number in numbers) else "number"


def _same_moment(cell: str, value: str) -> bool:
    """Spreadsheets write a date again in their own spelling, to the minute."""
    from dateutil import parser

    if not re.match(r"\d{4}-\d\d-\d\d", value):
        return False
    try:
        moments = [parser.parse(cell, dayfirst=first, ignoretz=True) for first in (False, True)]
        return any(
            abs((moment - parser.parse(value, ignoretz=True)).total_seconds()) < 60 for moment in moments
        )
    except (ValueError, OverflowError):
        return False
