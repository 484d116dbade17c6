"""Ordering and showing the names of files, demos and fields."""

import re
from pathlib import Path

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


def check_column_name(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r:.80} cannot be a name: use up to 64 letters, digits and '_', and start with a letter"
        )
    return name
