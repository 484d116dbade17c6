"""Ordering and showing the names of files, demos and fields."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tabero_lake.errors import UsageError

_NAME = re.compile(r"[^\W\d_]\w{0,63}")


def natural_key(path: str) -> list[list[str | int]]:
    """Orders task2 before task10."""
    return [
        [int(piece) if position % 2 else piece for position, piece in enumerate(re.split(r"([0-9]+)", part))]
        for part in Path(path).parts
    ]


def printable(text: str) -> str:
    """Names come from the recordings: they may not be UTF-8, or may hold what a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def listed(given: Any) -> list[Any]:
    """Of one thing or several. None is none."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if several else [] if given is None else [given]


def names_in(given: str | Iterable[str]) -> tuple[str, ...]:
    """One name or several, each once."""
    names = [] if isinstance(given, Mapping) else listed(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f"give a name or a list of names, such as ['actions', 'signal.squeeze']; found {given!r:.60}"
        )
    return tuple(dict.fromkeys(map(str, names)))


def check_column_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r:.80} cannot be a name: use up to 64 letters, digits and '_', and start with a letter"
        )
    return name
